"""Strategies that terminate one instance at a time, and let Auto Scaling launch its replacement."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._aws.control_plane_tags import MEMBER_TAG, has_joined, is_pinned_to_instance
from ..._aws.model import Group, Instance, is_api_server_only
from ..._kubernetes.lease import CONTROL_PLANE_SUBJECT
from ..gates.control_plane import ControlPlaneComponentsGate, QuorumGate
from ..gates.gate import Blocker, Gate
from ..model.snapshot import ClusterSnapshot
from ..model.spec import Mode, RolloutSpec
from .base import GroupContext, ReplacementStrategy


class TerminateFirstStrategy(ReplacementStrategy):
    shares_run_limits = False

    def can_surge(self, context: GroupContext) -> bool:
        return False

    def get_max_concurrent_drains(self, spec: RolloutSpec) -> int:
        return 1

    def allows_unavailable(self, context: GroupContext, group_count: int, total_count: int) -> bool:
        return total_count <= 1


class BastionStrategy(TerminateFirstStrategy):
    order = 0
    runs_kubelet = False

    def list_termination_gates(self, context: GroupContext) -> list[Gate]:
        return []


class ControlPlaneStrategy(TerminateFirstStrategy):
    """Adds etcd's membership to every stage: a node is healthy with its members, and leaves only with a quorum."""

    order = 1
    runs_control_plane = True
    deletes_nodes_at_completion = False

    def get_lease_subject(self, asg_name: str) -> str:
        return CONTROL_PLANE_SUBJECT

    def needs_handover(self, context: GroupContext) -> bool:
        """A group that has the member tag and resumed AddToLoadBalancer declares that successors join by themselves."""
        group = context.group
        if not context.spec.options.handover:
            return False
        is_one_of_several = group.sizes.desired == 1 and context.spec.voter_count > 2
        is_adoptable = is_one_of_several and MEMBER_TAG not in group.tags and not context.target.durable_etcd_data
        return is_pinned_to_instance(group) or is_adoptable

    def waits_for_launch(self, context: GroupContext) -> bool:
        """The instance that is being launched may be the one that restores the quorum."""
        return context.spec.mode is Mode.UPDATE

    def must_stay_registered(self, spec: RolloutSpec) -> bool:
        """The drain of the only API server goes through its load balancer."""
        return spec.voter_count <= 1

    def list_availability_gates(self, context: GroupContext) -> list[Gate]:
        components_gate = ControlPlaneComponentsGate(is_api_server_only(context.group.tags))
        join_gates = [_JoinGate(context.group)] if self.needs_handover(context) else []
        return [*join_gates, *super().list_availability_gates(context), components_gate]

    def list_drain_gates(self, context: GroupContext, placement_gate: Gate) -> list[Gate]:
        return [*super().list_drain_gates(context, placement_gate), QuorumGate(context.spec)]

    def list_termination_gates(self, context: GroupContext) -> list[Gate]:
        """The quorum is checked again, as another member may have failed during the drain."""
        gates = super().list_termination_gates(context)
        if _destroys_data(context):
            gates.append(QuorumGate(context.spec))
        elif context.spec.mode is Mode.UPDATE:
            gates.append(QuorumGate(context.spec, context.target.stale_bootstrap_instances))
        return gates

    def find_etcd_data_risk(self, context: GroupContext) -> str | None:
        reported_counts = (etcd.voter_count for etcd in context.snapshot.etcd if etcd.voter_count)
        member_count = min([max(context.spec.voter_count, 1), *reported_counts])
        if member_count > 2 or not _destroys_data(context):
            return None
        return f"it is a control-plane group, and etcd has {member_count} member{'s' * (member_count > 1)}"

    def find_preflight_errors(self, context: GroupContext, instances: Sequence[Instance]) -> list[str]:
        blockers = [QuorumGate(context.spec).check(context.snapshot, instance) for instance in instances]
        # An unhealthy node is replaced first, and the others may be waiting for its replacement.
        if not all(blockers) or _is_replacing_missing_member(context):
            return []
        return [
            f"The control-plane instances of group {context.group.name} cannot be replaced: that requires "
            f"{blocker.condition}. {blocker.advice}"
            for blocker in filter(None, blockers[:1])
        ]


@dataclass(frozen=True)
class _JoinGate:
    group: Group

    def check(self, snapshot: ClusterSnapshot, instance: Instance) -> Blocker | None:
        return None if has_joined(self.group) else Blocker("to join etcd")


def _destroys_data(context: GroupContext) -> bool:
    """Whether a termination destroys a copy of etcd's data, with no loss accepted."""
    return not (context.target.durable_etcd_data or context.spec.options.allow_etcd_data_loss)


def _is_replacing_missing_member(context: GroupContext) -> bool:
    """Whether the unhealthy member is one that this change replaces, or has just replaced."""
    snapshot, spec = context.snapshot, context.spec
    nodes = snapshot.workloads.nodes
    for name, target in spec.targets.items():
        if target.role is context.target.role:
            journal = snapshot.journals[name]
            instance_ids = (instance.id for instance in snapshot.groups[name].current_instances)
            unready_ids = (key for key in instance_ids if key not in nodes or not nodes[key].ready)
            is_selected = any(target.replaces_drifted or key in journal.replacement_reasons for key in unready_ids)
            if journal.terminated_ids or journal.pending_write or is_selected:
                return spec.voter_count > 2 or spec.options.allow_api_downtime
    return False
