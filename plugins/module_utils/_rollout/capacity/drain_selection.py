"""Selects the instances whose drain starts in this decision, within max_unavailable and the drain gates."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from functools import cached_property

from ..._aws.model import Instance
from ..._kubernetes.topology import Topology
from ..gates.external import are_gates_open
from ..gates.gate import Blocker, find_blocker
from ..gates.placement import PlacementGate, build_topology
from ..model.spec import Mode
from ..model.waits import Wait, WaitKey, WaitReason
from .candidates import order_candidates
from .group_state import GroupState
from .window import has_time_to_launch, would_leave_zones_uneven


@dataclass(frozen=True)
class DrainSelection:
    draining_ids: set[str]
    """Includes the drains that are already in progress."""
    waits: list[Wait] = field(default_factory=list)
    zone_blocked_groups: set[str] = field(default_factory=set)
    """Groups in which no drain can start until a node exists in the zone that a volume or a pod needs."""
    gated_groups: set[str] = field(default_factory=set)
    """Groups in which a drain waits only for gate_command and gate_alarms."""


def select_drains(
    states: Sequence[GroupState],
    eligible_states: Sequence[GroupState],
    surging_groups: Container[str],
    passive_ids: AbstractSet[str],
    queueable_ids: AbstractSet[str],
    *,
    has_unschedulable_pods: bool,
    max_total_drains: int | None = None,
) -> DrainSelection:
    """All of `states` count against the limits, but drains start only in `eligible_states`.

    The drains of `passive_ids` do not count against the number of concurrent drains. Those of `queueable_ids` may
    start beyond it, and the caller then delays their evictions. `max_total_drains` has no exceptions.
    """
    selector = _DrainSelector(states, passive_ids, queueable_ids, has_unschedulable_pods)
    for state in eligible_states:
        selector.select_in_group(state, max_total_drains, is_surging=state.name in surging_groups)
    return selector.selection


def build_gate_wait(state: GroupState, key: WaitKey, blocker: Blocker) -> Wait:
    """`key.subject` is the id of the blocked instance."""
    description = f"{state.snapshot.workloads.format_instance(key.subject)}: {blocker.condition}"
    timeout = blocker.timeout or state.spec.options.get_ready_timeout()
    return Wait(key, description, timeout, blocker.advice, timeline_label=blocker.condition)


def is_held_by_gates(state: GroupState, instance: Instance) -> bool:
    """A closed gate never keeps the empty surge of an ended change."""
    if not state.spec.options.has_gates or state.is_stopped or state.spec.mode is Mode.CLEANUP:
        return False
    is_empty_surge = instance.id in state.journal.launched_ids and not state.list_pods_to_evict(instance)
    return (state.spec.mode is Mode.UPDATE or not is_empty_surge) and not are_gates_open(state.snapshot)


class _DrainSelector:
    def __init__(
        self,
        states: Sequence[GroupState],
        passive_ids: AbstractSet[str],
        queueable_ids: AbstractSet[str],
        has_unschedulable_pods: bool,
    ) -> None:
        self._passive_ids = passive_ids
        self._unlimited_ids = passive_ids | queueable_ids
        self._states = states
        self._has_unschedulable_pods = has_unschedulable_pods
        self._selected_capacity: Counter[str] = Counter()
        self._spare_capacity = {
            (state.name, for_pods): state.get_spare_capacity(for_pods=for_pods)
            for state in states
            for for_pods in (False, True)
        }
        self.selection = DrainSelection({instance.id for state in states for instance in state.draining_instances})

    def select_in_group(self, state: GroupState, max_total_drains: int | None, *, is_surging: bool) -> None:
        draining_ids, max_drains = self.selection.draining_ids, state.strategy.get_max_concurrent_drains(state.spec)
        if len(draining_ids - self._passive_ids) >= max_drains and self._unlimited_ids <= draining_ids:
            return
        skipped_ids = {instance.id for instance in (*state.draining_instances, *state.unregistered_instances)}
        candidates = [instance for instance in state.instances_to_remove if instance.id not in skipped_ids]
        blocked_count = 0
        for instance in order_candidates(state, candidates, draining_ids):
            if max_total_drains is not None and len(draining_ids) >= max_total_drains:
                break
            has_slot = instance.id in self._unlimited_ids or len(draining_ids - self._passive_ids) < max_drains
            if not has_slot or not self._is_within_limits(state, instance, is_surging):
                break
            if would_leave_zones_uneven(state, instance, draining_ids):
                break
            gates = state.strategy.list_drain_gates(state, self._build_placement_gate(state))
            if blocker := find_blocker(gates, state.snapshot, instance):
                # The timer restarts whenever anything else in the group progresses.
                progress = (len(state.instances_to_remove), state.journal.relaunch_count)
                key = WaitKey(WaitReason.DRAIN_GATE, instance.id, progress)
                self.selection.waits.append(build_gate_wait(state, key, blocker))
                if blocker.is_cluster_wide:
                    return
                blocked_count += 1
                continue
            if is_held_by_gates(state, instance):
                self.selection.gated_groups.add(state.name)
                return
            draining_ids.add(instance.id)
            self._selected_capacity[state.name] += instance.weight if instance.id in state.available_ids else 0
        if blocked_count == len(state.instances_to_remove) > 0 and has_time_to_launch(state.snapshot, state.spec):
            placement_gate = self._build_placement_gate(state)
            if any(placement_gate.needs_node_in_zone(state.snapshot, instance) for instance in candidates):
                self.selection.zone_blocked_groups.add(state.name)

    def _is_within_limits(self, state: GroupState, instance: Instance, is_surging: bool) -> bool:
        has_pods = bool(state.list_pods_to_evict(instance))
        if has_pods and self._has_unschedulable_pods:
            return False
        if not (state.is_launch_verified or state.is_stopped or self._can_drain_unverified(state, is_surging)):
            return False
        if instance.id not in state.available_ids:
            return True
        if not (group_count := self._count_unavailable(state, instance.weight, for_pods=has_pods)):
            return True
        other_states = (other for other in self._states if other is not state)
        other_count = sum(self._count_unavailable(other, 0, for_pods=False) for other in other_states)
        return state.strategy.allows_unavailable(state, group_count, group_count + other_count)

    def _count_unavailable(self, state: GroupState, added_capacity: int, *, for_pods: bool) -> int:
        shortfall = self._selected_capacity[state.name] + added_capacity - self._spare_capacity[state.name, for_pods]
        return max(0, math.ceil(shortfall / state.node_weight))

    def _can_drain_unverified(self, state: GroupState, is_surging: bool) -> bool:
        """If no surge instance can verify the definition, a single node is replaced first to verify it."""
        if is_surging or state.is_launching or (state.can_surge and not state.surge_slots):
            return False
        verified_ids = state.available_ids - state.postponed_ids
        if state.surge_slots and any(instance.id in verified_ids for instance in state.retained_instances):
            return True  # After a rollback, the nodes that were never replaced verify the definition.
        unverified_states = (other for other in self._states if not other.is_launch_verified and not other.surge_slots)
        return not self.selection.draining_ids and not any(other.is_launching for other in unverified_states)

    def _build_placement_gate(self, state: GroupState) -> PlacementGate:
        starting_ids = {instance_id for other in self._states for instance_id in other.starting_instances}
        unschedulable_ids = starting_ids | self.selection.draining_ids
        if state.can_surge:
            volume_excluded_ids = starting_ids.union(*(other.termination_reasons for other in self._states))
            surged_ids = state.termination_reasons.keys() - state.journal.removal_reasons.keys()
        else:  # No new node can be launched first, so an outdated one must attach the volume.
            volume_excluded_ids, surged_ids = unschedulable_ids, set()
        zones = state.group.launch.zones  # If one of them has no instance, AWS launches there.
        return PlacementGate(
            state.spec.options,
            volume_excluded_ids,
            unschedulable_ids,
            surged_ids,
            zones if state.target_capacity >= len(zones) * state.node_weight else (),
            lambda: self._topology,
        )

    @cached_property
    def _topology(self) -> Topology:
        return build_topology(self._states[0].snapshot.workloads)
