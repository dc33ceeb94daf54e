"""A joined host's etcd clusters, and the errors that prevent adding members to them. Runs on Python 3.9."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._common.errors import PreconditionError
from .._common.waiting import Pending
from .._etcd.membership import find_unreachable_urls
from .._etcd.model import EtcdCluster, EtcdMember, find_version_error
from .._etcd.observe import observe_cluster
from .._etcd.plan import are_local_urls, validate_member_addition
from .api_server_settings import read_api_server_settings
from .host import ControlPlaneHost, get_member_name, get_peer_urls
from .orphaned_members import find_orphaned_members
from .static_pods import StaticPod

_UNSUPPORTED_FLAGS = ("config-file", "discovery", "discovery-srv", "wal-dir")
_REQUIRED_FLAGS = ("name", "data-dir", "initial-advertise-peer-urls", "advertise-client-urls")


def gather_etcd_facts(host: ControlPlaneHost, addresses: Collection[str]) -> dict[str, Any]:
    """Errors are returned, not raised, so that the controller reports them together with those from AWS.

    `addresses` has those of all control-plane instances. Each cluster is validated without its orphaned members.
    """
    provisioner = host.detect_provisioner()
    pods = host.read_etcd_pods() if provisioner.has_etcd_manifests else {}
    validate = validate_etcd_manifest if provisioner.joins_by_manifest_rewrite else _find_force_new_cluster_errors
    manifest_errors = {name: validate(pod) for name, pod in pods.items()}
    errors = [error for pod_errors in manifest_errors.values() for error in pod_errors]
    clusters = []
    for name, endpoints in host.read_etcd_endpoints().items():
        if manifest_errors.get(name):
            continue
        gateway = host.create_gateway(endpoints)
        cluster = observe_cluster(gateway)
        orphans = find_orphaned_members(cluster, addresses) if name in pods else []
        cluster = replace(cluster, members=tuple(member for member in cluster.members if member not in orphans))
        cluster_errors = [
            error for member in cluster.members if (error := find_version_error(member.display_name, member.version))
        ]
        if name in pods:
            unreachable_urls = find_unreachable_urls(gateway, cluster.voters[0].peer_urls)
            url_errors = _validate_advertised_urls(pods[name], cluster)
            cluster_errors += url_errors or validate_member_addition(cluster, unreachable_urls)
        elif (local_member := _find_local_member(cluster, endpoints)) and local_member.health_error:
            cluster_errors.append(
                f"{local_member.display_name} is not healthy: it {local_member.health_error}. Read etcd-manager's "
                "log on this host."
            )
        errors += [f"etcd {name}: {error}" for error in cluster_errors]
        orphaned_members = [member.describe() for member in orphans]
        clusters.append(
            {"name": name, "endpoints": endpoints, "orphaned_members": orphaned_members, **cluster.describe()}
        )
    api_server = read_api_server_settings(host) if provisioner.has_etcd_manifests else None
    return {"provisioner": provisioner.name, "etcd": clusters, "api_server": api_server, "errors": errors}


def probe_stable_etcd_facts(host: ControlPlaneHost, addresses: Collection[str]) -> dict[str, Any] | Pending:
    """While a node joins, etcd may temporarily list a voter that has not started."""
    facts = gather_etcd_facts(host, addresses)
    for etcd in facts["etcd"]:
        for member in etcd["members"]:
            # A started member that reports no version may only be unreachable from this host.
            if member["role"] == "voter" and member["problem"] and (member["version"] or not member["started"]):
                label = member["name"] or member["peer_urls"][0]
                return Pending(f"the voters of etcd {etcd['name']} to be healthy ({label} {member['problem']})")
    return facts


def validate_etcd_manifest(pod: StaticPod) -> list[str]:
    errors = [
        f"{pod.path} uses --{flag}, so its member list or data cannot be set safely. Use plain flags or variables."
        for flag in _UNSUPPORTED_FLAGS
        if pod.is_flag_set(flag)
    ]
    errors += [
        f"{pod.path} gives --{flag} no literal value. Have the host's start-up script write the value itself."
        for flag in _REQUIRED_FLAGS
        if "$" in (pod.get_flag(flag) or "$")
    ]
    if not errors and not pod.resolve_host_path(pod.get_flag("data-dir") or ""):
        errors.append(f"{pod.path} keeps etcd's data outside any hostPath volume. Move it to one.")
    return errors + _find_force_new_cluster_errors(pod)


def _find_force_new_cluster_errors(pod: StaticPod) -> list[str]:
    error = f"{pod.path} uses --force-new-cluster, so its next start would drop every other member. Remove the flag."
    return [error] if pod.is_flag_set("force-new-cluster") else []


def _validate_advertised_urls(pod: StaticPod, cluster: EtcdCluster) -> list[str]:
    errors = []
    if are_local_urls(tuple(pod.get_flag_urls("advertise-client-urls"))):
        errors.append(f"{pod.path} advertises a client URL that other hosts cannot reach. Use the host's address.")
    registered = next((member for member in cluster.members if member.name == get_member_name(pod)), None)
    if registered and registered.peer_urls != get_peer_urls(pod):
        errors.append(
            f"{registered.name} is registered at {','.join(registered.peer_urls)}, but {pod.path} says "
            f"{','.join(get_peer_urls(pod))}. Correct it with etcd_member name={registered.name} peer_urls=... first."
        )
    return errors


def probe_local_members(
    host: ControlPlaneHost, clusters: Sequence[Mapping[str, Any]], voter_count: int
) -> Pending | None:
    """Return None once this host's members are healthy voters of `clusters`, each of which has `voter_count` voters.

    etcd-manager's members advertise names that resolve only inside its pods, so a host cannot query the others.
    """
    for etcd in clusters:
        name, endpoints = etcd["name"], host.read_etcd_endpoints().get(etcd["name"])
        if not endpoints:
            return Pending(f"manifests for etcd {name} and the API server in {host.active_manifest_directory}")
        try:
            cluster = observe_cluster(host.create_gateway(endpoints))
        except PreconditionError as error:
            return Pending(f"this host's certificates ({error})")
        member = _find_local_member(cluster, endpoints)
        if member is None or f"{cluster.id:x}" != etcd["cluster_id"]:
            return Pending(f"this host's etcd {name} to answer as part of cluster {etcd['cluster_id']}")
        if member.health_error:
            return Pending(f"{member.display_name} to be healthy in etcd {name} (it {member.health_error})")
        if len(cluster.voters) < voter_count:
            return Pending(f"etcd {name} to have {voter_count} voters (it has {len(cluster.voters)})")
    return None


def _find_local_member(cluster: EtcdCluster, endpoints: Sequence[str]) -> EtcdMember | None:
    return next((member for member in cluster.voters if member.endpoint in endpoints), None)
