"""Reads the health of etcd: from the clusters in option `etcd`, and through the API servers."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..._common.errors import UnavailableError
from ..._kubernetes.api_servers import list_stalled_hostnames, probe_api_servers
from ..._kubernetes.client import KubernetesClient
from ..model.snapshot import ApiServerHealth, EtcdHealth
lazy from ..._etcd.observe import read_cluster


def read_etcd_health(connections: Sequence[Mapping[str, Any]]) -> tuple[EtcdHealth, ...]:
    return tuple(map(_read_cluster_health, connections))


def read_api_server_health(kube: KubernetesClient, voter_count: int) -> ApiServerHealth | None:
    """`voter_count` is 0 for a run that does not affect the control plane."""
    if not voter_count:
        return None
    try:
        failed_checks = probe_api_servers(kube, voter_count)
        is_conclusive = len(failed_checks) >= voter_count
        return ApiServerHealth(failed_checks, frozenset() if is_conclusive else list_stalled_hostnames(kube))
    except UnavailableError:
        return ApiServerHealth({}, frozenset())


def _read_cluster_health(connection: Mapping[str, Any]) -> EtcdHealth:
    name = f"at {connection['endpoints'][0]}" if connection["endpoints"] else ""
    try:
        cluster = read_cluster(connection)
    except UnavailableError:
        return EtcdHealth(name, voter_count=0, healthy_count=0)
    return EtcdHealth(name, len(cluster.voters), len(cluster.healthy_voters))
