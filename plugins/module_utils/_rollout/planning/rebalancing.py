"""Finds the up-to-date instances that a run may have to remove, as AWS picks each launch's zone and purchase option.

A run removes its own launches where that restores the balance, and otherwise takes these, which the preview lists.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._aws.model import Instance
from ..._drift import count_balanced_capacity, get_on_demand_share, sum_capacity, sum_capacity_by_zone
from ..capacity.group_state import GroupState
from ..gates.eviction import has_eviction_blocker
from ..model.spec import Mode


def add_at_risk_instances(state: GroupState) -> GroupState:
    if state.spec.mode is not Mode.UPDATE or not _has_replacements(state):
        return state
    candidates = sorted(
        (instance for instance in state.retained_instances if instance.id not in state.journal.launched_ids),
        key=lambda instance: (
            has_eviction_blocker(state.get_node(instance), state.snapshot, state.spec.options),
            len(state.list_pods_to_evict(instance)),
            instance.id,
        ),
    )
    reasons = dict([*_list_zone_risks(state, candidates), *_list_purchase_risks(state, candidates)])
    return replace(state, target=replace(state.target, at_risk_reasons=reasons)) if reasons else state


def may_relaunch_for_share(state: GroupState) -> bool:
    """Whether a replacement may get the wrong purchase option: AWS also counts the instances that are to go."""
    launch, capacity = state.group.launch, state.target_capacity
    return launch.is_mixed and 0 < get_on_demand_share(launch, capacity) < capacity and _has_replacements(state)


def _has_replacements(state: GroupState) -> bool:
    return any(instance.id not in state.journal.removal_reasons for instance in state.instances_to_remove)


def _list_zone_risks(state: GroupState, candidates: Sequence[Instance]) -> Iterator[tuple[str, str]]:
    """The launches even out the zones, which leaves a surplus where the retained instances already exceed a share."""
    if state.keeps_removed_zone:
        return
    zones, capacity, counts = (
        state.group.launch.zones,
        state.target_capacity,
        sum_capacity_by_zone(state.retained_instances),
    )
    if min(counts.total(), capacity) - count_balanced_capacity(zones, counts, capacity) < state.node_weight:
        return
    for zone, count in counts.items():
        surplus = count - (capacity // len(zones) if zone in zones else 0)
        for instance in _take_capacity([instance for instance in candidates if instance.zone == zone], surplus):
            yield instance.id, f"{zone} has more than its share of the instances"


def _list_purchase_risks(state: GroupState, candidates: Sequence[Instance]) -> Iterator[tuple[str, str]]:
    """An instance of a scarce purchase option is kept in whichever zone it is launched, and displaces another there."""
    if not may_relaunch_for_share(state):
        return
    launch, capacity = state.group.launch, state.target_capacity
    share = get_on_demand_share(launch, capacity)
    on_demand_capacity = sum_capacity(instance for instance in state.retained_instances if not instance.spot)
    spot_capacity = sum_capacity(state.retained_instances) - on_demand_capacity
    # Only a percentage makes a surge launch more on-demand instances than the final size needs.
    missing_spot = capacity - share - spot_capacity if launch.on_demand_percent else 0
    for is_spot, missing_capacity in ((True, share - on_demand_capacity), (False, missing_spot)):
        reason = f"{'spot, if an on-demand' if is_spot else 'on-demand, if a spot'} instance must take its place"
        for zone in launch.zones:
            instances = [instance for instance in candidates if (instance.zone, instance.spot) == (zone, is_spot)]
            yield from ((instance.id, reason) for instance in _take_capacity(instances, missing_capacity))


def _take_capacity(instances: Sequence[Instance], capacity: int) -> Sequence[Instance]:
    weight = min((instance.weight for instance in instances), default=1)
    return instances[: max(0, math.ceil(capacity / weight))]
