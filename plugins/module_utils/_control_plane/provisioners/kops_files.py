"""Reads and edits the etcd members in the files of a kops state store."""

import copy
import json
from collections.abc import Sequence
from datetime import datetime

from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._kops.state import KopsState
from ..._kops.store import StateFile
from ..backups.etcd_manager import require_recent_backup
from ..member_placement import MemberPlacement, derive_name_for_zone


def get_etcd_clusters(config: Json) -> dict[str, Json]:
    return {cluster["name"]: cluster for cluster in config.get("spec", {}).get("etcdClusters", ())}


def get_member_names(cluster: Json) -> dict[str, str]:
    """Return the member names by instance group."""
    return {member["instanceGroup"]: member["name"] for member in cluster["etcdMembers"]}


def add_etcd_members(document: Json, placements: Sequence[MemberPlacement]) -> Json:
    """Return the Cluster with a copy of the first placement's member for each placement, in every etcd cluster."""
    result = copy.deepcopy(document)
    first = placements[0]
    for name, cluster in get_etcd_clusters(result).items():
        members = cluster["etcdMembers"]
        source_member = next((member for member in members if member["instanceGroup"] == first.group_name), None)
        if source_member is None:
            raise PreconditionError(
                f"The cluster spec has no member of etcd {name} on {first.group_name}. Add it with kops edit cluster."
            )
        for placement in placements:
            if placement.group_name not in get_member_names(cluster):
                member = derive_name_for_zone(
                    source_member["name"], first.zone, placement.zone, get_member_names(cluster).values()
                )
                members.append(source_member | {"instanceGroup": placement.group_name, "name": member})
    if result != document:
        result["metadata"]["generation"] = document["metadata"].get("generation", 0) + 1
    return result


def add_members_to_completed_spec(completed: Json, config: Json, placements: Sequence[MemberPlacement]) -> Json:
    result = add_etcd_members(completed, placements)
    if result != completed and "kubeAPIServer" in result["spec"]:
        result["spec"]["kubeAPIServer"]["apiServerCount"] = get_api_server_count(config, len(placements))
    return result


def get_api_server_count(config: Json, node_count: int) -> int:
    return int(config["spec"].get("kubeAPIServer", {}).get("apiServerCount", node_count))


def set_api_server_count(node_config: Json, count: int) -> Json:
    result = copy.deepcopy(node_config)
    if "apiServerCount" in (server := result.get("APIServerConfig", {}).get("KubeAPIServer", {})):
        server["apiServerCount"] = count
    return result


def get_manifest_key(etcd: str, group: str) -> str:
    return f"manifests/etcd/{etcd}-{group}.yaml"


def read_etcd_cluster_spec(state: KopsState, etcd: str) -> StateFile:
    return state.read_file(f"{_get_backup_prefix(state, etcd)}/control/etcd-cluster-spec")


def set_member_count(file: StateFile, count: int) -> bytes | None:
    spec = file.document
    return (
        file.content
        if spec.get("memberCount") == count
        else json.dumps(spec | {"memberCount": count}, indent=2).encode()
    )


def validate_backups(state: KopsState, etcd: str, now: datetime, max_age: int) -> list[str]:
    prefix = _get_backup_prefix(state, etcd)
    url, keys = f"{state.store.base_url}/{prefix}", state.store.list_keys(f"{prefix}/")
    errors = [
        f"{url}/control/{name} is missing, so etcd-manager on a new node could bootstrap a new cluster. Read "
        "etcd-manager's log on the first control-plane node."
        for name in ("etcd-cluster-spec", "etcd-cluster-created")
        if f"{prefix}/control/{name}" not in keys
    ]
    try:
        require_recent_backup(url, keys, now, max_age)
    except PreconditionError as error:
        errors += error.errors
    return errors


def get_backup_url(state: KopsState, etcd: str) -> str:
    cluster = get_etcd_clusters(state.read_file("config").document)[etcd]
    url: str = cluster.get("backups", {}).get("backupStore") or f"{state.store.base_url}/backups/etcd/{etcd}"
    return url.rstrip("/")


def _get_backup_prefix(state: KopsState, etcd: str) -> str:
    url = get_backup_url(state, etcd)
    if not url.startswith(f"{state.store.base_url}/"):
        raise PreconditionError(
            f"etcd {etcd} keeps its member count and backups in {url}, outside the state store. Add the nodes with "
            "kops update cluster instead."
        )
    return url.removeprefix(f"{state.store.base_url}/")
