"""Finds evidence that a group runs etcd."""

import re
import zlib

from ..._aws.model import Group
from ..._launch_templates.data import decompress_user_data, get_user_data
from ..model.workloads import Workloads
from ..strategies.selection import get_strategy

_ROLE_TAG_PREFIX = "k8s.io/role/"
_MEMBER_TAGS = frozenset({"nodeops.aws/member", "nodeops.aws/joining", _ROLE_TAG_PREFIX + "etcd"})
_CONTROL_PLANE_NAME = re.compile(r"(?<![a-z])(masters?|control[-_]?planes?|etcd)(?![a-z])", re.IGNORECASE)
_CONTROL_PLANE_USER_DATA = re.compile(
    rb"kubeadm\s+init|--control-plane|controlPlane:|node-role\.kubernetes\.io/(control-plane|master)|\betcd"
)
_WORKER_USER_DATA = re.compile(rb"/etc/eks/bootstrap\.sh|node\.eks\.aws|kubeadm\s+join|\[settings\.kubernetes\]")


def find_aws_evidence(group: Group, cluster_name: str) -> str | None:
    """What in AWS suggests that the group runs etcd."""
    if get_strategy(group.role).runs_control_plane:
        return "it is a control-plane group"
    if tags := sorted(_MEMBER_TAGS & group.tags.keys()):
        return f"it has the tag {tags[0]}"
    if _has_worker_tag(group):
        return None
    role_tags = (value for key, value in group.tags.items() if key == "Name" or key.lower().endswith("role"))
    for name in (group.name, *role_tags):
        if _CONTROL_PLANE_NAME.search(name.replace(cluster_name, "")):
            return f"it is named or tagged {name}"
    if any(map(_CONTROL_PLANE_USER_DATA.search, _read_user_data(group))):
        return "its user data refers to etcd or to a control plane"
    return None


def find_node_evidence(group: Group, workloads: Workloads) -> str | None:
    """What shows that a group of Nodes without a control-plane label runs etcd."""
    for node in filter(None, (workloads.nodes.get(instance.id) for instance in group.current_instances)):
        static_pods = (pod.name for pod in workloads.list_pods_on_node(node) if pod.is_static)
        if "node-role.kubernetes.io/etcd" in node.labels or any(name.startswith("etcd") for name in static_pods):
            return f"node {node.name} has etcd's role label or static pod"
    return None


def is_worker_group(group: Group) -> bool:
    """Whether a tag or the user data identifies a group for which `find_aws_evidence` found nothing."""
    return _has_worker_tag(group) or all(map(_WORKER_USER_DATA.search, _read_user_data(group)))


def _has_worker_tag(group: Group) -> bool:
    return not get_strategy(group.role).runs_kubelet or _ROLE_TAG_PREFIX + "node" in group.tags


def _read_user_data(group: Group) -> set[bytes]:
    """Of the running instances. It is empty for a deleted template version, or if it cannot be decompressed."""
    try:
        return {
            decompress_user_data(get_user_data(instance.launch_source.data)) for instance in group.current_instances
        }
    except OSError, EOFError, zlib.error:
        return {b""}
