"""The one place that decides whether a group is a kops group or a plain one."""

from ..._aws.model import KOPS_GROUP_TAG, Group
from ..definition.backend import GroupBackend
from ..discovery.cluster_groups import ClusterGroups
from .kops import KopsBackend
from .plain import PlainBackend


def select_backend(cluster: ClusterGroups, group: Group | None = None) -> GroupBackend:
    """Without `group`, return the cluster's backend, which new groups get. A kops cluster can have plain groups."""
    if group:
        return _get_backend_type(group)(cluster)
    is_kops_cluster = cluster.cache.state_store or cluster.cache.has_kops_groups
    return KopsBackend(cluster) if is_kops_cluster else PlainBackend(cluster)


def find_external_owner(group: Group) -> str | None:
    """Return the tool that would revert changes to `group`, if any."""
    return _get_backend_type(group).find_external_owner(group)


def _get_backend_type(group: Group) -> type[GroupBackend]:
    return KopsBackend if KOPS_GROUP_TAG in group.tags else PlainBackend
