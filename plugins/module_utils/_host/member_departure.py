"""Prepares the etcd members of a drained host for its termination. Runs on Python 3.9."""

from __future__ import annotations

from functools import partial

from .._common.errors import PreconditionError
from .._common.waiting import Pending, wait_until
from .._etcd.gateway import EtcdGateway
from .._etcd.observe import observe_cluster
from .host import get_peer_urls
from .member_recovery import RecoveringHost

_MIN_VOTER_COUNT = 3


def transfer_leadership(recovering: RecoveringHost) -> None:
    """Fail unless every cluster keeps its quorum without this host. Otherwise an election would stall writes."""
    host = recovering.host
    for name, pod in host.read_etcd_pods().items():
        gateway = host.create_gateway(pod.get_flag_urls("advertise-client-urls"))
        probe = partial(_probe_follower, gateway, name, get_peer_urls(pod))
        wait_until(probe, recovering.progress, recovering.timeout)


def _probe_follower(gateway: EtcdGateway, name: str, peer_urls: tuple[str, ...]) -> Pending | None:
    cluster = observe_cluster(gateway)
    member = cluster.find_member_by_peer_urls(peer_urls)
    if cluster.voter_health_errors or len(cluster.voters) < _MIN_VOTER_COUNT or member is None:
        cause = cluster.voter_health_errors or f"its members are {cluster.format_initial_cluster()}"
        raise PreconditionError(
            f"etcd {name} needs {_MIN_VOTER_COUNT} or more voters, all healthy, so this instance was not terminated: "
            f"{cause}. Run the abort playbook, and then repair_control_plane."
        )
    if not member.is_leader:
        return None
    successor = next(voter for voter in cluster.voters if voter is not member)
    gateway.call(member.endpoint, "maintenance/transfer-leadership", targetID=str(successor.id))
    return Pending(f"{successor.display_name} to lead etcd {name}")
