"""One group's instances, partitioned into retained and removed ones, and the capacity figures that follow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..._aws.model import Instance
from ..._drift import ReasonsByInstance, count_balanced_capacity, sum_capacity, sum_capacity_by_zone
from ..._kubernetes.model import Node, Pod
from ..gates.gate import Blocker, Gate, find_blocker
from ..gates.readiness import InServiceGate
from ..model.removal_reason import RemovalReason
from ..model.spec import REMOVAL_REASONS, Mode
from ..strategies.base import GroupContext, ReplacementStrategy
from ..strategies.selection import get_strategy

DRAINING = "draining"
"""The Node marker that records the start of a drain."""


@dataclass(frozen=True, eq=False)
class GroupState(GroupContext):
    drift_reasons: ReasonsByInstance
    """The instances that differ from the group's definition."""
    postponed_ids: frozenset[str] = frozenset()
    """Instances that count as retained until all others are terminated."""
    has_stale_read: bool = False
    """Whether the last read of the group may be stale, so that its capacity must not be changed."""

    @property
    def name(self) -> str:
        return self.group.asg_name

    @cached_property
    def strategy(self) -> ReplacementStrategy:
        return get_strategy(self.target.role)

    def get_node(self, instance: Instance) -> Node | None:
        return self.snapshot.workloads.nodes.get(instance.id)

    def list_pods_to_evict(self, instance: Instance) -> list[Pod]:
        return self.snapshot.workloads.list_pods_to_evict(self.get_node(instance))

    def is_draining(self, instance: Instance) -> bool:
        node = self.get_node(instance)
        return node is not None and DRAINING in node.markers

    @cached_property
    def instances(self) -> list[Instance]:
        terminated_ids = set(self.journal.terminated_ids)
        return [instance for instance in self.group.current_instances if instance.id not in terminated_ids]

    @cached_property
    def active_instances(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.is_active]

    @cached_property
    def termination_reasons(self) -> Mapping[str, str]:
        """By instance id, for every instance that this change replaces or removes."""
        reasons = dict(self.journal.replacement_reasons) if self.is_replacing else {}
        if self.is_replacing and self.target.replaces_drifted:
            drifted_ids = (instance.id for instance in self.active_instances if instance.id in self.drift_reasons)
            reasons |= {instance_id: ", ".join(self.drift_reasons[instance_id]) for instance_id in drifted_ids}
        removals = {instance_id: reason.description for instance_id, reason in self.journal.removal_reasons.items()}
        if self.spec.mode is Mode.CLEANUP:
            # A cleanup keeps an instance that cannot be drained, as it keeps one that has pods.
            for instance in filter(self.find_unregistered_risk, self.instances):
                removals.pop(instance.id, None)
        reasons |= removals
        reasons.pop(self.snapshot.workloads.own_instance_id or "", None)
        if self.is_stopped:
            instance_ids = {instance.id for instance in self.instances if self._is_removed_after_stop(instance)}
            return {instance_id: reason for instance_id, reason in reasons.items() if instance_id in instance_ids}
        return reasons

    @property
    def excess_reason(self) -> RemovalReason:
        """Why the instances above the target capacity are removed."""
        return RemovalReason.STOPPED_SURGE if self.is_stopped else REMOVAL_REASONS[self.spec.mode]

    @cached_property
    def has_nodes(self) -> bool:
        """Whether the group's instances are Nodes, or were until this change terminated them."""
        if any(map(self.get_node, self.instances)):
            return True
        # A run that was killed during a termination has journaled it only as a pending write.
        terminated_ids = self.journal.commit_write().terminated_ids
        has_terminated_node = not self.journal.registered_ids.isdisjoint(terminated_ids)
        return has_terminated_node and not any(map(self._has_lost_node, self.instances))

    def find_unregistered_risk(self, instance: Instance) -> str | None:
        """Return why terminating `instance` needs allow_unregistered_instances, unless that is set."""
        if self.get_node(instance) or not self.strategy.runs_kubelet or self.spec.options.allow_unregistered_instances:
            return None
        if self._has_lost_node(instance):
            return "the Node was deleted, and its pods may still be running"
        if instance.id in self.journal.launched_ids or self.has_nodes:
            return None
        return "no instance of the group is a Node, so the group may run something else, or belong to another cluster"

    @property
    def is_shrinking(self) -> bool:
        return self.target.bounds is not None and self.spec.mode is Mode.UPDATE

    @property
    def is_launching(self) -> bool:
        return bool(self.starting_instances or self.unlaunched_capacity)

    @property
    def can_surge(self) -> bool:
        return self.strategy.can_surge(self)

    @cached_property
    def instances_to_remove(self) -> list[Instance]:
        instance_ids = self.termination_reasons.keys() - self.postponed_ids
        return [instance for instance in self.instances if instance.id in instance_ids]

    @cached_property
    def retained_instances(self) -> list[Instance]:
        removed_ids = self.termination_reasons.keys() - self.postponed_ids
        return [instance for instance in self.active_instances if instance.id not in removed_ids]

    @cached_property
    def draining_instances(self) -> list[Instance]:
        return list(filter(self.is_draining, self.instances_to_remove))

    @cached_property
    def unregistered_instances(self) -> list[Instance]:
        """Instances to remove that should be Nodes, and are not."""
        instances = self.instances_to_remove if self.strategy.runs_kubelet else []
        return [instance for instance in instances if not self.get_node(instance)]

    @cached_property
    def new_instances(self) -> list[Instance]:
        preexisting_ids = self.journal.preexisting_instance_ids
        return [instance for instance in self.retained_instances if instance.id not in preexisting_ids]

    @cached_property
    def starting_instances(self) -> dict[str, Blocker]:
        """By instance id: why a new instance cannot receive pods yet."""
        gates, blockers = self.strategy.list_startup_gates(self), self._availability_blockers
        return {
            instance.id: blocker
            for instance in self.new_instances
            if (blocker := blockers[instance.id] or find_blocker(gates, self.snapshot, instance))
        }

    @cached_property
    def available_ids(self) -> frozenset[str]:
        return frozenset(instance_id for instance_id, blocker in self._availability_blockers.items() if not blocker)

    @cached_property
    def node_weight(self) -> int:
        """The capacity that counts as one node in max_surge and max_unavailable."""
        weights = self.group.launch.weights.values() or [instance.weight for instance in self.active_instances]
        return max(weights, default=1)

    @property
    def baseline_capacity(self) -> int:
        """The desired capacity without this change's surge."""
        return self.journal.observed_sizes.desired - self.journal.surge

    @cached_property
    def target_capacity(self) -> int:
        if self.target.bounds and self.is_shrinking:
            capacity = self.target.bounds.desired
            if self.is_stopped:  # The shrink ends with the drains that are in progress.
                reasons = self.journal.removal_reasons
                removed = (item for item in self.draining_instances if reasons.get(item.id) is RemovalReason.SCALE_IN)
                capacity = max(capacity, self.capacity_without_shrink - sum_capacity(removed))
            return min(self.baseline_capacity, capacity)
        return self.capacity_without_shrink

    @cached_property
    def unlaunched_capacity(self) -> int:
        return max(0, self.journal.observed_sizes.desired - sum_capacity(self.active_instances))

    @cached_property
    def surge_slots(self) -> int:
        """The group's use of max_surge."""
        pending_write = self.journal.pending_write
        desired = max(self.journal.observed_sizes.desired, pending_write.sizes.desired if pending_write else 0)
        excess_count = max(0, sum_capacity(self.active_instances) - desired) // self.node_weight
        return math.ceil((desired - self.capacity_without_shrink) / self.node_weight) + excess_count

    @cached_property
    def keeps_removed_zone(self) -> bool:
        """Whether the selection ends a move between zones partway. Balancing the zones would exceed the selection."""
        zones = self.group.launch.zones
        return self.target.is_partial and any(instance.zone not in zones for instance in self.retained_instances)

    def get_shortfall(self, *, balance_zones: bool) -> int:
        """Return the capacity that is still to be requested. It is negative if too much was requested."""
        retained = sum_capacity(self.retained_instances)
        if balance_zones and not (self.is_stopped or self.keeps_removed_zone):
            capacity_by_zone = sum_capacity_by_zone(self.retained_instances)
            balanced = count_balanced_capacity(self.group.launch.zones, capacity_by_zone, self.target_capacity)
            # Weighted instances cannot be balanced to the last unit of capacity.
            retained = min(retained, self.target_capacity)
            retained -= (retained - balanced) // self.node_weight * self.node_weight
        return self.target_capacity - retained - self.unlaunched_capacity

    @cached_property
    def required_launch_capacity(self) -> int:
        """The capacity that must still be launched to replace `instances_to_remove`."""
        has_replacements = any(instance.id not in self.journal.removal_reasons for instance in self.instances_to_remove)
        return self.get_shortfall(balance_zones=has_replacements and self.spec.mode is Mode.UPDATE)

    @property
    def has_working_new_instance(self) -> bool:
        return len(self.starting_instances) < len(self.new_instances)

    @cached_property
    def is_launch_verified(self) -> bool:
        """Whether pods may be evicted: a new instance works, or the group needs none."""
        if self.journal.launch_verified or self.has_working_new_instance or self.spec.mode is not Mode.UPDATE:
            return True
        return sum_capacity(self.retained_instances) - sum_capacity(self.new_instances) >= self.target_capacity

    def get_spare_capacity(self, *, for_pods: bool) -> int:
        """Return the available capacity above the required one. `for_pods` also applies the startup gates."""
        usable_ids = self.available_ids - self.starting_instances.keys() if for_pods else self.available_ids
        exempt_ids = self.journal.initially_unavailable_ids - usable_ids
        exempt = sum_capacity(instance for instance in self.active_instances if instance.id in exempt_ids)
        retained = sum_capacity(instance for instance in self.retained_instances if instance.id in usable_ids)
        usable = sum_capacity(instance for instance in self.active_instances if instance.id in usable_ids)
        # Replace first, shrink last.
        required = self.target_capacity if retained >= self.target_capacity - exempt else self.capacity_without_shrink
        return usable - max(0, required - exempt)

    @property
    def capacity_without_shrink(self) -> int:
        return min(self.baseline_capacity, self.journal.final_maximum)

    @cached_property
    def _availability_blockers(self) -> dict[str, Blocker | None]:
        strategy = self.strategy
        node_gates = strategy.list_availability_gates(self)
        other_gates: list[Gate] = [InServiceGate()]
        return {
            instance.id: find_blocker(
                node_gates if strategy.expects_node(self, instance) else other_gates, self.snapshot, instance
            )
            for instance in self.active_instances
        }

    def _is_removed_after_stop(self, instance: Instance) -> bool:
        if self.is_draining(instance):
            return True
        if self.journal.removal_reasons.get(instance.id) is RemovalReason.STOPPED_SURGE:
            return not self.list_pods_to_evict(instance)
        return instance.id in self.target.stale_bootstrap_instances and not self.get_node(instance)

    def _has_lost_node(self, instance: Instance) -> bool:
        """Pods stay bound to a deleted Node, which reveals one that was registered while no run was watching."""
        if self.get_node(instance):
            return False
        return instance.id in self.journal.registered_ids or self.snapshot.workloads.has_pods_on(instance.node_names)
