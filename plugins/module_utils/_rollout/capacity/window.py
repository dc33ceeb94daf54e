"""Limits launches and drains before `stop_at`, so that the run can end then with no surge and with balanced zones."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ..._aws.model import Instance
from ..._drift import sum_capacity_by_zone
from ..model.snapshot import ClusterSnapshot
from ..model.spec import RolloutSpec
from ..model.waits import Wait, WaitKey, WaitReason
from .group_state import GroupState
from .surge import count_balancing_slots


def has_time_to_launch(snapshot: ClusterSnapshot, spec: RolloutSpec) -> bool:
    return spec.get_seconds_to_stop(snapshot.now) > _get_boot_seconds(snapshot, spec)


def limit_surge_to_window(snapshot: ClusterSnapshot, spec: RolloutSpec, max_surge: int) -> int:
    """A new node that is still queued for its drain at stop_at may have received pods, and could not be removed."""
    if spec.stop_time is None:
        return max_surge
    if not has_time_to_launch(snapshot, spec):
        return 0
    queue_seconds = spec.get_seconds_to_stop(snapshot.now) - _get_boot_seconds(snapshot, spec)
    return int(min(max_surge, spec.options.max_concurrent_drains * (1 + queue_seconds // spec.options.drain_timeout)))


def list_window_waits(states: Sequence[GroupState]) -> Iterator[Wait]:
    if not states or states[0].is_stopped:
        return
    snapshot, spec = states[0].snapshot, states[0].spec
    if not has_time_to_launch(snapshot, spec) or all(map(may_launch_in_finished_zone, states)):
        description = f"stop_at={spec.options.stop_at}, before which no further launch could be used"
        yield Wait(WaitKey(WaitReason.STOP_TIME, ""), description)


def must_keep_zones_balanced(state: GroupState) -> bool:
    """Whether a drain that starts now could be the last, and should therefore be in a fullest zone."""
    if state.spec.stop_time is not None and state.is_shrinking:
        return True  # No launch corrects the zones of a scale-in.
    if state.spec.may_end_early and state.surge_slots > count_balancing_slots(state) > 0:
        return True  # Without balancing slots, this order would cost extra replacements at the end.
    return state.surge_slots > 0 and _is_stop_within(state, state.spec.options.drain_timeout)


def would_leave_zones_uneven(state: GroupState, instance: Instance, draining_ids: Collection[str]) -> bool:
    """Whether draining `instance` needs a later drain in a fuller zone, for which no time is left."""
    zones = state.group.launch.zones
    if state.surge_slots <= 0 or not _is_stop_within(state, _get_two_drains_seconds(state)):
        return False
    if instance.zone not in zones or instance.id in state.journal.removal_reasons:
        return False
    capacity_by_zone = sum_ready_capacity_by_zone(state, draining_ids)
    return capacity_by_zone[instance.zone] < max(capacity_by_zone[zone] for zone in zones)


def may_launch_in_finished_zone(state: GroupState) -> bool:
    """Whether AWS may launch into a zone with no node to replace, too late for `would_leave_zones_uneven`."""
    if not _is_stop_within(state, _get_two_drains_seconds(state) + _get_boot_seconds(state.snapshot, state.spec)):
        return False
    instances = [instance for instance in state.active_instances if not state.is_draining(instance)]
    capacity_by_zone = sum_capacity_by_zone(instances)
    capacities = {zone: capacity_by_zone[zone] for zone in state.group.launch.zones}
    lowest_capacity = min(capacities.values())
    if max(capacities.values()) - lowest_capacity > state.node_weight:
        return False  # The launch is what balances the zones.
    unfinished_zones = {instance.zone for instance in instances if instance.id in state.termination_reasons}
    # The drain must be in a zone that is among the fullest after the launch.
    has_fuller_zone = any(capacities.get(zone, math.inf) > lowest_capacity for zone in unfinished_zones)
    emptiest_zones = {zone for zone, capacity in capacities.items() if capacity == lowest_capacity}
    return not (has_fuller_zone or emptiest_zones <= unfinished_zones)


def sum_ready_capacity_by_zone(state: GroupState, draining_ids: Collection[str]) -> Counter[str]:
    """Return the capacity that would remain if the run stopped now."""
    return sum_capacity_by_zone(
        instance
        for instance in state.active_instances
        if instance.id not in state.starting_instances and instance.id not in draining_ids
    )


def _get_two_drains_seconds(state: GroupState) -> float:
    return 2 * state.snapshot.pace.drain_seconds if state.snapshot.pace else 0


def _is_stop_within(state: GroupState, seconds: float) -> bool:
    """Whether less time is left than `seconds`, a deregistration and two boots."""
    spec, snapshot = state.spec, state.snapshot
    if spec.stop_time is None:
        return False
    return spec.get_seconds_to_stop(snapshot.now) < seconds + spec.deregistration_delay + 2 * _get_boot_seconds(
        snapshot, spec
    )


def _get_boot_seconds(snapshot: ClusterSnapshot, spec: RolloutSpec) -> float:
    return snapshot.pace.boot_seconds if snapshot.pace else spec.expected_boot_seconds
