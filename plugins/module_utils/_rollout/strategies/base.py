"""The interface through which the engine treats worker, control-plane and bastion groups differently."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..._aws.model import Group, Instance
from ..gates.etcd_data import EtcdDataGate
from ..gates.eviction import PodCompletionGate
from ..gates.gate import Gate
from ..gates.readiness import DaemonSetGate, NodeReadyGate, StartupTaintGate, TargetHealthGate
from ..gates.workloads import ClusterHealthGate, SuccessorGate
from ..model.journal import Journal
from ..model.snapshot import ClusterSnapshot
from ..model.spec import GroupTarget, Mode, RolloutSpec


@dataclass(frozen=True, eq=False)
class GroupContext:
    """The inputs of a decision for one group."""

    snapshot: ClusterSnapshot
    spec: RolloutSpec
    group: Group
    target: GroupTarget
    journal: Journal

    @property
    def is_replacing(self) -> bool:
        has_selection = self.target.replaces_drifted or bool(self.journal.replacement_reasons)
        return self.spec.mode is Mode.UPDATE and has_selection

    @property
    def is_stopped(self) -> bool:
        """Whether stop_at has passed, so that only the drains in progress and the removal of empty surge remain."""
        return self.spec.get_seconds_to_stop(self.snapshot.now) <= 0


class ReplacementStrategy(ABC):
    """Stateless. The `list_*_gates` methods are where a new gate is added."""

    order: ClassVar[int]
    """An update finishes all groups of a lower order first."""
    shares_run_limits: ClassVar[bool]
    """Whether max_surge and max_unavailable apply. Otherwise instances are replaced one at a time."""
    runs_kubelet: ClassVar[bool] = True
    runs_control_plane: ClassVar[bool] = False
    """For planning, which looks for etcd's members and data. The loop's decisions use the other members."""
    deletes_nodes_at_completion: ClassVar[bool] = True
    """Whether a completing change deletes the Nodes of instances that are still terminating."""

    @abstractmethod
    def can_surge(self, context: GroupContext) -> bool: ...

    @abstractmethod
    def get_max_concurrent_drains(self, spec: RolloutSpec) -> int: ...

    @abstractmethod
    def allows_unavailable(self, context: GroupContext, group_count: int, total_count: int) -> bool:
        """Whether `group_count` nodes of this group, and `total_count` in the whole run, may be unavailable."""

    def terminates_first(self, context: GroupContext) -> bool:
        """Whether a replacement instance is launched only after the termination of the old one."""
        return context.is_replacing and not self.can_surge(context)

    def get_lease_subject(self, asg_name: str) -> str:
        return asg_name

    def expects_node(self, context: GroupContext, instance: Instance) -> bool:
        return self.runs_kubelet

    def needs_handover(self, context: GroupContext) -> bool:
        """Whether the run pauses before each termination and for each successor, for a step on the hosts."""
        return False

    def waits_for_launch(self, context: GroupContext) -> bool:
        """Whether a launch in progress delays the termination of every instance that has no Node."""
        return False

    def must_stay_registered(self, spec: RolloutSpec) -> bool:
        """Whether a draining instance stays in its load balancers."""
        return False

    def list_availability_gates(self, context: GroupContext) -> list[Gate]:
        """An instance that is expected to be a Node counts as available when it passes these."""
        preexisting_ids = context.journal.preexisting_instance_ids
        return [NodeReadyGate(), TargetHealthGate(context.target.required_load_balancers, preexisting_ids)]

    def list_startup_gates(self, context: GroupContext) -> list[Gate]:
        """A new, available instance can receive evicted pods when it passes these."""
        return [StartupTaintGate(), DaemonSetGate()]

    def list_drain_gates(self, context: GroupContext, placement_gate: Gate) -> list[Gate]:
        """Checked before a drain starts. `placement_gate` depends on the other groups, so the caller builds it."""
        options = context.spec.options
        checks_health = context.spec.mode is Mode.UPDATE and not options.allow_unhealthy_cluster
        return [*([ClusterHealthGate()] if checks_health else []), PodCompletionGate(options), placement_gate]

    def list_termination_gates(self, context: GroupContext) -> list[Gate]:
        """Checked after the drain, in the decision that would terminate the instance."""
        evidence = self.find_etcd_data_risk(context)
        gates: list[Gate] = [EtcdDataGate(context.group, evidence)] if evidence else []
        if context.spec.mode is not Mode.CLEANUP:
            accepts_unschedulable = context.spec.options.allow_pending_pods or self.terminates_first(context)
            gates.append(SuccessorGate(context.journal.unscheduled_baselines, accepts_unschedulable))
        return gates

    def find_etcd_data_risk(self, context: GroupContext) -> str | None:
        """Return why any termination in this group needs allow_etcd_data_loss, unless that is set."""
        return None if context.spec.options.allow_etcd_data_loss else context.target.etcd_evidence

    def find_preflight_errors(self, context: GroupContext, instances: Sequence[Instance]) -> list[str]:
        """Return why `instances` cannot be replaced, beyond the checks that apply to every group."""
        return []
