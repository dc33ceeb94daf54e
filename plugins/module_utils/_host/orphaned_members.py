"""The etcd members of instances that Auto Scaling has replaced. Runs on Python 3.9."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from .._common.errors import NodeopsError
from .._common.progress import Progress
from .._etcd.membership import MembershipReconciler
from .._etcd.model import EtcdCluster, EtcdMember
from .._etcd.observe import observe_cluster
from .._etcd.plan import DesiredMember
from .host import ControlPlaneHost


def find_orphaned_members(cluster: EtcdCluster, addresses: Collection[str]) -> list[EtcdMember]:
    """Return the unresponsive members outside `addresses`. One at a listed address may only be down temporarily."""

    def has_listed_address(member: EtcdMember) -> bool:
        return any(urlsplit(url).hostname in addresses for url in member.peer_urls)

    # Members that advertise DNS names or secondary interfaces cannot be matched to instances by address.
    are_addresses_comparable = all(has_listed_address(member) for member in cluster.members if member.endpoint)
    if cluster.failure_tolerance < 0 or not are_addresses_comparable:
        return []
    return [member for member in cluster.members if not has_listed_address(member)]


def remove_orphaned_members(
    host: ControlPlaneHost, clusters: Sequence[Mapping[str, Any]], progress: Progress, timeout: int
) -> bool:
    """`clusters` comes from the etcd_facts step. Return whether a member was removed."""
    changed = False
    for etcd in clusters:
        gateway = host.create_gateway(etcd["endpoints"])
        for orphan in etcd["orphaned_members"]:
            peer_urls, cluster = tuple(orphan["peer_urls"]), observe_cluster(gateway)
            member = cluster.find_member_by_peer_urls(peer_urls)
            if member and member.endpoint:  # The facts predate the lock and the snapshot.
                raise NodeopsError(
                    f"Member {member.display_name} of etcd {etcd['name']} answers again, from an instance that is in "
                    "no control-plane group. Stop that instance or remove the member with etcd_member, then run again.",
                    changed=changed,
                )
            reconciler = MembershipReconciler(gateway, DesiredMember("absent", peer_urls=peer_urls), cluster, progress)
            reconciler.reconcile_member(timeout, "ready_timeout")
            changed |= reconciler.has_written
    return changed
