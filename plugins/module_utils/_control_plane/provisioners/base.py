"""The interface between the migration and the tool that provisioned the control plane."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import ClassVar

from ..._common.json_types import Json
from ..._common.waiting import Pending, wait_until
from ..._instance_groups.definition.change import GroupChange
from ..nodes import ControlPlaneNode, find_kubernetes_node
from ..reports import EtcdTraits, HostReport
from ..request import MigrationStep
from ..shared_address import SharedAddressCheck
from ..state import ControlPlaneState


class Provisioner:
    """The defaults suit a control plane that has no resources outside its Auto Scaling groups."""

    name: ClassVar[str]
    """As hosts report it. The role selects its join tasks by this name."""
    description: ClassVar[str]
    """Completes "etcd is run ..."."""
    boots_together: ClassVar[bool] = True
    """Whether the role joins the hosts, so that it boots all of them first, and checks their API servers."""
    boot_step_templates: ClassVar[Sequence[str]] = ()
    join_step_templates: ClassVar[Sequence[str]]
    """The preview of the role's join tasks, with the fields {name} for the group and {etcd} for the clusters."""
    etcd_traits: ClassVar[EtcdTraits] = EtcdTraits()
    needs_snapshot: ClassVar[bool] = True
    pins_instances: ClassVar[bool] = True
    """Whether each group suspends AddToLoadBalancer, so that a replacement instance gets no traffic before it joins."""
    keeps_identity_tag: ClassVar[bool] = True
    """Whether the identity tag stays on the groups after the migration."""
    rollback_warning: ClassVar[str] = ""
    """Appended to a failure message once a second node has launched."""

    def __init__(self, state: ControlPlaneState) -> None:
        self._state = state

    @property
    def publishes_api_dns(self) -> bool:
        """Whether the API's DNS name resolves to new nodes without a load balancer."""
        return False

    def validate_migration(self, reports: Sequence[HostReport]) -> Iterable[str]:
        """A client's address is checked only when the control plane grows, so that it never blocks a repair."""
        is_growing = any(node.is_new for node in self._state.pending_nodes)
        return self._shared_address.find_errors() if is_growing and self.boots_together else ()

    def find_health_errors(self) -> Iterable[str]:
        """Check a complete control plane whose hosts were not inspected."""
        return ["The etcd members were not inspected. Set reports, or use the migrate_to_multi_master role."]

    def verify_own_backups(self) -> list[str] | None:
        """Verify the provisioner's latest backups, and return a line for each. Return None if it makes none."""
        return None

    def find_subnet_zone(self, name: str) -> str | None:
        """`name` is an entry of the subnets option."""
        subnets = self._state.cluster.catalog.subnets.values()
        return next((subnet.zone for subnet in subnets if name in (subnet.id, subnet.name)), None)

    def update_node_config(self, document: Json) -> Json:
        return dict(document)

    def plan_user_data_steps(self) -> Iterable[MigrationStep]:
        """Return the steps that must precede the launch of any instance, including a replacement."""
        return ()

    def plan_steps_before_groups(self) -> Iterable[MigrationStep]:
        return ()

    def plan_steps_after_groups(self) -> Iterable[MigrationStep]:
        return ()

    def plan_steps_before_launch(self, node: ControlPlaneNode) -> Iterable[MigrationStep]:
        return ()

    def plan_steps_after_joins(self) -> Iterable[MigrationStep]:
        return ()

    def plan_final_changes(self) -> Iterable[GroupChange]:
        """Return the changes that outdate running nodes. They are written after every node has joined."""
        return ()

    def revert_unstarted_growth(self) -> str | None:
        """After a failure, undo what would harm a cluster that stays at one node. Return a sentence if so."""
        return None

    def wait_until_joined(self, node: ControlPlaneNode) -> None:
        session = self._state.session
        # If the first instance has no Node, the control-plane hosts run no kubelet that registers.
        if find_kubernetes_node(session.kube, self._state.first_instance):
            wait_until(lambda: self._probe_readiness(node), session.progress, self._state.request.ready_timeout)

    @cached_property
    def _shared_address(self) -> SharedAddressCheck:
        follows_nodes = self._state.request.api_is_routed or self.publishes_api_dns
        return SharedAddressCheck(self._state, resolves_names=not follows_nodes)

    def _probe_readiness(self, node: ControlPlaneNode) -> Pending | None:
        assert node.instance
        kubernetes_node = find_kubernetes_node(self._state.session.kube, node.instance)
        if kubernetes_node is None:
            return Pending(f"{node.label} to register a Node")
        return None if kubernetes_node.ready else Pending(f"Node {kubernetes_node.name} of {node.label} to be Ready")
