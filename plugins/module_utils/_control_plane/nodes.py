"""A cluster's control-plane nodes, as AWS, Kubernetes and the inventory show them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .._aws.control_plane_tags import JOINING_TAG, has_joined
from .._aws.model import Group, Instance, Role, is_api_server_only
from .._common.errors import PreconditionError
from .._kubernetes.client import KubernetesClient
from .._kubernetes.model import Node, parse_node
from .member_placement import MemberPlacement
from .request import MigrationRequest


@dataclass(frozen=True)
class ControlPlaneNode:
    placement: MemberPlacement
    group: Group | None = None

    @property
    def name(self) -> str:
        return self.placement.group_name

    @property
    def instance(self) -> Instance | None:
        return self.group.current_instances[0] if self.group and self.group.current_instances else None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.instance.id if self.instance else 'no instance yet'})"

    @property
    def is_joined(self) -> bool:
        return self.group is not None and has_joined(self.group)

    @property
    def is_launched(self) -> bool:
        return self.group is not None and self.group.sizes.desired > 0

    @property
    def is_new(self) -> bool:
        """Whether the group is planned, or has never had a joined instance."""
        return self.group is None or JOINING_TAG in self.group.tags

    @property
    def is_joining(self) -> bool:
        """Whether the group has launched and has never had a joined instance."""
        return self.is_launched and self.is_new


def list_control_plane_nodes(cluster_name: str, groups: Iterable[Group]) -> list[ControlPlaneNode]:
    """Return the joined nodes, oldest group first, then the launched ones, then the rest."""
    nodes = []
    for group in sorted(groups, key=lambda group: (group.raw["CreatedTime"], group.name)):
        if group.role is Role.CONTROL_PLANE and not is_api_server_only(group.tags):
            zone = group.current_instances[0].zone if group.current_instances else min(group.launch.zones)
            nodes.append(ControlPlaneNode(MemberPlacement(group.name, zone), group))
    nodes.sort(key=_get_join_order_key)
    if not nodes:
        raise PreconditionError(
            f"Cluster {cluster_name} has no Auto Scaling group tagged k8s.io/role/control-plane. Tag the "
            "control-plane group. A control plane that EKS runs cannot be migrated."
        )
    errors = [
        f"Control-plane group {node.name} has {len(node.group.current_instances)} instances, and the migration needs "
        "exactly one in each. Wait until it has one, or delete the group if it is unused."
        for node in nodes
        if node.group and node.is_joined and len(node.group.current_instances) != 1
    ]
    if errors:
        raise PreconditionError(*errors)
    return nodes


def _get_join_order_key(node: ControlPlaneNode) -> tuple[bool, bool, bool, float]:
    """etcd allows one learner, so a partially joined node must precede any later replacement."""
    launched_at = 0 if node.is_joined else (node.instance and node.instance.launched_at) or math.inf
    return not node.is_joined, not node.is_launched, not node.is_joining, launched_at


def resolve_inventory_host(addresses: Mapping[str, str], request: MigrationRequest) -> dict[str, object]:
    """Return the inventory host that has one of an instance's `addresses`, or else a host to add."""
    for name, address in request.inventory.items():
        if (address or name) in addresses.values():
            return {"name": name, "listed": True}
    if request.host_address not in addresses:
        raise PreconditionError(
            f"Instance {addresses.get('instance_id')} has no {request.host_address}. Set another host_address."
        )
    return {"name": addresses["instance_id"], "address": addresses[request.host_address], "listed": False}


def find_kubernetes_node(kube: KubernetesClient, instance: Instance) -> Node | None:
    """Without a cloud provider a Node has no providerID, so it is matched by address."""
    for raw in kube.list_items("/api/v1/nodes"):
        node = parse_node(raw)
        if node.instance_id == instance.id or (
            not raw["spec"].get("providerID") and instance.address in node.addresses
        ):
            return node
    return None


def format_join_status(nodes: Sequence[ControlPlaneNode]) -> str:
    names_by_status = {
        "Joined": [node.name for node in nodes if node.is_joined],
        "Launched, but not confirmed and not behind the load balancer": [
            node.label for node in nodes if node.is_launched and not node.is_joined
        ],
        "Not launched": [node.name for node in nodes if not node.is_launched],
    }
    return " ".join(f"{status}: {', '.join(names)}." for status, names in names_by_status.items() if names)
