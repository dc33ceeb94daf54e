"""The control-plane nodes that exist, and those that the request adds."""

from collections.abc import Sequence
from functools import cached_property

from .._aws.control_plane_tags import IDENTITY_TAG
from .._aws.model import Group, Instance, Role
from .._common.errors import PreconditionError
from .._common.json_types import Json
from .._instance_groups.discovery.cluster_groups import ClusterGroups
from .._session import Session
from .member_placement import plan_new_placements
from .nodes import ControlPlaneNode, list_control_plane_nodes
from .request import MigrationRequest


class ControlPlaneState:
    """Read from AWS once for each module call. A migration stores no plan, so any run can resume it."""

    def __init__(self, session: Session, request: MigrationRequest) -> None:
        self.session, self.request = session, request
        self.cluster = ClusterGroups(session, request.cluster, request.state_store)
        groups = self.cluster.load_groups(self.cluster.list_group_names(Role.CONTROL_PLANE))
        self.existing_nodes = list_control_plane_nodes(request.cluster, groups)

    @property
    def existing_groups(self) -> list[Group]:
        return [node.group for node in self.existing_nodes if node.group]

    @property
    def joined_count(self) -> int:
        return sum(node.is_joined for node in self.existing_nodes)

    @property
    def launched_count(self) -> int:
        return sum(node.is_launched for node in self.existing_nodes)

    @property
    def first_node(self) -> ControlPlaneNode:
        """The source of the new groups' settings and of the new members' data."""
        if not self.existing_nodes[0].is_joined:
            raise PreconditionError(
                f"No control-plane group of {self.request.cluster} still has the instance that joined etcd. Terminate "
                "no control-plane instance. Run migrate_to_multi_master with control_plane_hosts and --check to "
                "locate the data."
            )
        return self.existing_nodes[0]

    @property
    def first_group(self) -> Group:
        assert self.first_node.group
        return self.first_node.group

    @property
    def first_instance(self) -> Instance:
        assert self.first_node.instance
        return self.first_node.instance

    @property
    def zones(self) -> Sequence[str]:
        """One for each desired node."""
        zones = self.request.zones
        return [node.placement.zone for node in self.existing_nodes] if zones is None else zones

    @cached_property
    def desired_nodes(self) -> list[ControlPlaneNode]:
        if self.request.zones is None:
            return self.existing_nodes
        placements = [node.placement for node in (self.first_node, *self.existing_nodes[1:])]
        new_placements = plan_new_placements(
            placements, self.request.zones, self.cluster.list_group_names(), self.request.allow_shared_zone
        )
        return [*self.existing_nodes, *map(ControlPlaneNode, new_placements)]

    @property
    def pending_nodes(self) -> list[ControlPlaneNode]:
        return [node for node in self.desired_nodes if not node.is_joined]

    @property
    def identity_tags(self) -> dict[str, str]:
        """The value of the identity tag, by group name."""
        return {group.name: value for group in self.existing_groups if (value := group.tags.get(IDENTITY_TAG))}

    @property
    def etcd_clusters(self) -> list[Json]:
        """Empty without the first node's etcd facts."""
        return list((self.request.etcd_facts or {}).get("etcd", ()))
