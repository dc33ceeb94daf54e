"""The cluster identity of a control-plane host's etcd data, and its members' health. Runs on Python 3.9."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._common.errors import PreconditionError, UnavailableError
from .._etcd.observe import observe_local_member
from .._etcd.write_ahead_log import parse_varint
from .etcd_facts import validate_etcd_manifest
from .host import ControlPlaneHost, get_member_name
from .static_pods import API_SERVER, StaticPod

MEMBER_ID_ANNOTATION = "nodeops.aws/etcd-member-id"
# metadata.uid as protobuf (field 5, length 36) or as JSON.
_UID_PATTERN = re.compile(rb'(?:\x2a\x24|"uid":")([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})')


def inspect_host(host: ControlPlaneHost) -> dict[str, Any]:
    """Needs neither quorum nor an API server. A member that does not answer is reported, not raised."""
    provisioner = host.detect_provisioner()
    pods = host.read_etcd_pods() if provisioner.has_etcd_manifests else {}
    clusters = {}
    for name, endpoints in host.read_etcd_endpoints().items():
        if name in pods and "$" in ("".join(endpoints) or "$"):
            raise PreconditionError(*validate_etcd_manifest(pods[name]))
        clusters[name] = _inspect_member(host, endpoints, pods.get(name), read_uid=name == "main")
    return {"provisioner": provisioner.name, "etcd": clusters}


def parse_namespace_uid(value: bytes) -> str | None:
    """Return None if the API server encrypts namespaces at rest."""
    match = _UID_PATTERN.search(value)
    return match[1].decode() if match else None


def require_no_replicated_data(host: ControlPlaneHost, pod: StaticPod) -> None:
    """Only the data of a single-member cluster that this host bootstrapped may be archived or reset."""
    member = _inspect_member(host, pod.get_flag_urls("advertise-client-urls"), pod, read_uid=False)
    if member["replicated"]:
        raise PreconditionError(
            f"{member['data_directory']} on this host contains data that etcd member {member['name']} replicated from "
            "other members, and the source cluster does not list that member. It may be the only copy: do not "
            "terminate or reset this instance. Run migrate_to_multi_master with --check to compare all hosts. If "
            "the data is obsolete, stop this etcd, move the directory away, and run again."
        )


def _inspect_member(
    host: ControlPlaneHost, endpoints: Sequence[str], pod: StaticPod | None, *, read_uid: bool
) -> dict[str, Any]:
    member: dict[str, Any] = {"cluster_id": None, "member_id": None, "is_learner": False, "members": []}
    for url in endpoints:
        try:
            observed = observe_local_member(host.create_gateway([url]), url)
            member = {**observed, "kube_system_uid": read_kube_system_uid(host, url) if read_uid else None}
            break
        except UnavailableError as error:
            member["problem"] = f"does not answer ({error})"
    listed_name = next((entry["label"] for entry in member["members"] if entry["id"] == member["member_id"]), None)
    data_directory = pod.resolve_host_path(pod.get_flag("data-dir") or "") if pod else None
    has_peers = member["is_learner"] or sum(entry["started"] for entry in member["members"]) > 1
    has_log = bool(data_directory and host.resolve_path(f"{data_directory}/member/wal").exists())
    return {
        **member,
        "name": listed_name or (get_member_name(pod) if pod else None),
        "data_directory": data_directory,
        "replicated": has_peers or bool(pod and has_log and _was_started_as_joiner(pod, member)),
    }


def _was_started_as_joiner(pod: StaticPod, member: Mapping[str, Any]) -> bool:
    """A kubelet may start the original manifest after it was rewritten. That etcd has another member id."""
    expected_id = pod.annotations.get(MEMBER_ID_ANNOTATION)
    is_other_member = expected_id and member["member_id"] not in (None, expected_id)
    return pod.get_flag("initial-cluster-state") == "existing" and not is_other_member


def get_etcd_prefix(host: ControlPlaneHost) -> str:
    prefix = next(
        filter(None, (server.get_flag("etcd-prefix") for server in host.list_static_pods(API_SERVER))), "/registry"
    )
    return f"/{prefix.strip('/')}"


def read_kube_system_uid(host: ControlPlaneHost, url: str) -> str | None:
    return parse_namespace_uid(_read_object(host, url, "namespaces/kube-system"))


def read_config_map_entry(host: ControlPlaneHost, url: str, name: str, key: str) -> str | None:
    """Read a ConfigMap in kube-system without an API server. Return None if it is missing or encrypted at rest."""
    value = _read_object(host, url, f"configmaps/kube-system/{name}")
    # An entry of a protobuf map has its key as field 1, and its value as field 2.
    _, separator, rest = value.partition(b"\x0a" + bytes([len(key)]) + key.encode() + b"\x12")
    if not separator:
        return None
    size, offset = parse_varint(rest, 0)
    return rest[offset : offset + size].decode()


def _read_object(host: ControlPlaneHost, url: str, path: str) -> bytes:
    key = base64.b64encode(f"{get_etcd_prefix(host)}/{path}".encode()).decode()
    entries = host.create_gateway([url]).call(url, "kv/range", key=key, serializable=True).get("kvs")
    return base64.b64decode(entries[0]["value"]) if entries else b""
