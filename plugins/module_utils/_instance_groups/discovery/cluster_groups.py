"""A cluster's groups by name and role, derived from the reads of a ClusterCache."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..._aws.catalog import Catalog
from ..._aws.client import parse_tags
from ..._aws.inventory import get_group_names, validate_group_names
from ..._aws.model import Group, Role, get_role
from ..._rollout.planning.cluster_cache import ClusterCache
from ..._session import Session
from .kubernetes_view import KubernetesView, open_kubernetes_view


class ClusterGroups:
    def __init__(self, session: Session, name: str, state_store: str | None = None) -> None:
        self.session, self.name = session, name
        self.cache = ClusterCache(session, name, state_store)
        self.kubernetes = KubernetesView()
        """Empty until `connect_kubernetes` succeeds."""
        self.non_node_groups: set[str] = set()
        """The groups with no role tag whose running instances are not Nodes, such as one for etcd."""
        self.inferred_control_plane_groups: set[str] = set()
        """The groups with no role tag whose Nodes are control-plane nodes."""

    @property
    def catalog(self) -> Catalog:
        return self.cache.catalog

    def reload_cluster(self) -> ClusterGroups:
        """Return the same cluster with an empty cache."""
        return ClusterGroups(self.session, self.name, self.cache.state_store)

    def connect_kubernetes(self) -> None:
        """Set `kubernetes`, and infer the roles of untagged groups from their Nodes."""
        self.kubernetes = open_kubernetes_view(self.cache)
        nodes = self.kubernetes.nodes
        for raw in self.list_untagged_groups() if self.kubernetes.client else ():
            name, instances = get_group_names(raw)[0], raw["Instances"]
            group_nodes = [nodes[instance["InstanceId"]] for instance in instances if instance["InstanceId"] in nodes]
            if any(node.is_control_plane for node in group_nodes):
                self.inferred_control_plane_groups.add(name)
            elif not group_nodes and any(instance["LifecycleState"] == "InService" for instance in instances):
                self.non_node_groups.add(name)

    def list_group_names(self, *roles: str) -> list[str]:
        """Return the names of the groups that have one of `roles`, or of all groups."""
        matching = (raw for raw in self.cache.described_groups if not roles or self._get_role(raw) in roles)
        return sorted(get_group_names(raw)[0] for raw in matching)

    def list_untagged_groups(self) -> list[Mapping[str, Any]]:
        """Return the running groups that count as node groups only because they have no role tag."""
        return [
            raw
            for raw in self.cache.described_groups
            if raw.get("Instances") and not any(key.startswith("k8s.io/role/") for key in parse_tags(raw.get("Tags")))
        ]

    def validate_names(self, names: Iterable[str]) -> list[str]:
        """Return an error for each name that no group has."""
        return validate_group_names(self.name, self.cache.described_groups, names)

    def get_short_name(self, name: str) -> str:
        """Return `Group.name` for either that name or the Auto Scaling group name, or `name` if neither exists."""
        name_pairs = map(get_group_names, self.cache.described_groups)
        return next((names[0] for names in name_pairs if name in names), name)

    def load_groups(self, names: Iterable[str]) -> list[Group]:
        """Return those of the named groups that exist, with inferred roles."""
        return [
            replace(group, role=Role.CONTROL_PLANE) if group.name in self.inferred_control_plane_groups else group
            for group in self.cache.load_groups(names)
        ]

    def find_group(self, name: str) -> Group | None:
        return next(iter(self.load_groups([name])), None)

    def get_baseline_group(self, group: Group) -> Group:
        """Return `group` without the surge and suspensions of an unfinished rollout."""
        journal = self.kubernetes.journals.get(group.asg_name)
        return journal.get_baseline_group(group) if journal else group

    def _get_role(self, raw: Mapping[str, Any]) -> Role:
        if get_group_names(raw)[0] in self.inferred_control_plane_groups:
            return Role.CONTROL_PLANE
        return get_role(parse_tags(raw.get("Tags")))
