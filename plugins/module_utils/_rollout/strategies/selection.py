"""The only place where the engine maps a group's role to behaviour."""

from collections.abc import Mapping

from ..._aws.model import Group, Role
from ..._kubernetes.model import Node
from .base import ReplacementStrategy
from .surge_first import SurgeFirstStrategy
from .terminate_first import BastionStrategy, ControlPlaneStrategy

_STRATEGIES: Mapping[Role, ReplacementStrategy] = {
    Role.BASTION: BastionStrategy(),
    Role.CONTROL_PLANE: ControlPlaneStrategy(),
    Role.NODE: SurgeFirstStrategy(),
}


def get_strategy(role: Role) -> ReplacementStrategy:
    return _STRATEGIES[role]


def infer_role(group: Group, nodes: Mapping[str, Node]) -> Role:
    """A control-plane group with no role tag shows its role only in the labels of its Nodes."""
    group_nodes = (nodes[instance.id] for instance in group.current_instances if instance.id in nodes)
    return Role.CONTROL_PLANE if any(node.is_control_plane for node in group_nodes) else group.role
