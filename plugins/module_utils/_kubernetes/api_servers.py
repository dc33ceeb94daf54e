"""Asks the API servers behind the cluster's address whether their etcd members answer.

An API server uses the etcd members on its own node, and a load balancer selects a server for each connection. So each
probe opens a new connection, and /api says which server it reached.
"""

import json
import re
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

lazy from urllib3 import Timeout
lazy from urllib3.exceptions import HTTPError

from .._common.json_types import Json
from .client import KubernetesClient
from .transport import Transport

_CONNECTIONS_PER_SERVER = 8
_REQUEST_TIMEOUT_SECONDS = 5
_TOTAL_TIMEOUT_SECONDS = 15
_MAX_RENEWAL_LAG_SECONDS = 60
_READINESS_PATH = "/readyz?verbose"
_LEASES_PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
# These may have etcd clusters of their own, which /readyz checks only since Kubernetes 1.34.
_QUORUM_READ_PATHS = {"events": "/api/v1/events", "leases": _LEASES_PATH}


def probe_api_servers(kube: KubernetesClient, expected_count: int) -> dict[str, tuple[str, ...]]:
    """Return the failed etcd checks of each server that answered, by its advertised address."""
    transport, deadline = kube.create_probe_transport(), time.monotonic() + _TOTAL_TIMEOUT_SECONDS
    failures: dict[str, tuple[str, ...]] = {}
    for attempt_count in range(1, _CONNECTIONS_PER_SERVER * expected_count + 1):
        with suppress(HTTPError, OSError, ValueError, LookupError):
            [entry, *_] = json.loads(_send_request(transport, f"{kube.host}/api").data)["serverAddressByClientCIDRs"]
            address = entry["serverAddress"].rpartition(":")[0].strip("[]")
            if address not in failures:
                failures[address] = _list_failed_checks(transport, kube.host)
        transport.close_connections()
        reaches_one_server = len(failures) <= 1 and attempt_count > 2 * expected_count
        if len(failures) >= expected_count or reaches_one_server or time.monotonic() > deadline:
            break
    return failures


def list_stalled_hostnames(kube: KubernetesClient) -> frozenset[str]:
    """Each API server renews a Lease every 10 seconds through its own etcd member, even if it gets no traffic."""
    selector = "apiserver.kubernetes.io/identity=kube-apiserver"
    return find_stalled_hostnames(list(kube.list_items(_LEASES_PATH, labelSelector=selector)))


def find_stalled_hostnames(leases: list[Json]) -> frozenset[str]:
    """The times are compared with each other, so the controller's clock does not matter."""
    times: dict[str, float] = {}
    for lease in leases:
        hostname, renewed_at = lease["metadata"]["labels"].get("kubernetes.io/hostname"), lease["spec"].get("renewTime")
        if hostname and renewed_at:
            times[hostname] = max(times.get(hostname, 0), datetime.fromisoformat(renewed_at).timestamp())
    return frozenset(name for name, value in times.items() if max(times.values()) - value > _MAX_RENEWAL_LAG_SECONDS)


def _list_failed_checks(transport: Transport, url: str) -> tuple[str, ...]:
    """Stops at the first failure, as the next request after a timeout would have another connection."""
    paths = {"/readyz": _READINESS_PATH} | {
        f"a read of {name}": f"{path}?limit=1" for name, path in _QUORUM_READ_PATHS.items()
    }
    for label, path in paths.items():
        try:
            response = _send_request(transport, url + path)
            text = response.data.decode(errors="replace")
        except HTTPError, OSError:
            return (label,)
        if path == _READINESS_PATH:
            if names := re.findall(r"(?m)^\[-\](etcd\S*)", text):
                return tuple(f"the check {name}" for name in names)
        elif response.status >= 500:
            return (label,)
    return ()


def _send_request(transport: Transport, url: str) -> Any:
    timeout = Timeout(connect=3, read=_REQUEST_TIMEOUT_SECONDS)
    return transport.request("GET", url, body=None, headers={"User-Agent": "nodeops.aws"}, timeout=timeout)
