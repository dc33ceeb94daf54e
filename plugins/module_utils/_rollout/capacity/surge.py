"""Divides the run's max_surge among its groups, within the account's pools and at the pace of its drains."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from ..._drift import sum_capacity
from ..model.pace import Pace
from ..model.spec import RolloutSpec
from ..model.surge_limit import SurgePool
from .group_state import GroupState


def allocate_surge(
    states: Sequence[GroupState], used_slots: Mapping[str, int], max_surge: int, pools: Sequence[SurgePool]
) -> Counter[str]:
    """Return the new surge slots by group. A slot goes to the group with the most removals per slot.

    `used_slots` is by group too, and includes the run's groups that are not in `states`.
    """
    allocated: Counter[str] = Counter()
    total_slots = Counter(used_slots)
    desired = {state.name: count_desired_slots(state) for state in states}

    def can_add_slot(state: GroupState) -> bool:
        is_desired = allocated[state.name] < desired[state.name]
        return is_desired and all(pool.allows_slot(state.name, total_slots) for pool in pools)

    def get_priority(state: GroupState) -> float:
        return len(state.instances_to_remove) / (total_slots[state.name] + 0.5)

    for _ in range(max_surge - total_slots.total()):
        if not (selected := next(filter(can_add_slot, sorted(states, key=get_priority, reverse=True)), None)):
            break
        allocated[selected.name] += 1
        total_slots[selected.name] += 1
    return allocated


def count_desired_slots(state: GroupState) -> int:
    """Return the slots that the group can use in addition to those that it has, within its own cap."""
    surge_cap, slot_count = state.target.surge_cap, count_uncapped_slots(state)
    return slot_count if surge_cap is None else min(slot_count, surge_cap - state.surge_slots)


def count_excess_slots(state: GroupState, used_slots: Mapping[str, int], max_surge: int) -> int:
    """Return the group's slots above a limit, which pacing or the options of a resumed run may have lowered."""
    surge_cap = state.target.surge_cap
    group_excess = 0 if surge_cap is None else state.surge_slots - surge_cap
    return min(state.surge_slots, max(group_excess, sum(used_slots.values()) - max_surge))


def count_uncapped_slots(state: GroupState) -> int:
    if not state.can_surge:
        return 0
    # An instance with no Node provides no capacity, so it is replaced without surge.
    return min(
        math.ceil((state.required_launch_capacity - sum_capacity(state.unregistered_instances)) / state.node_weight),
        len(state.instances_to_remove)
        + count_balancing_slots(state)
        - len(state.unregistered_instances)
        - state.surge_slots,
    )


def count_balancing_slots(state: GroupState) -> int:
    """Return the launches beyond the replacements that can be needed to end with balanced zones.

    AWS balances old and new instances together, so the new ones alone may be uneven. Correcting that at once saves a
    second boot.
    """
    if not state.spec.options.is_surge_automatic or state.target.is_partial or state.target_capacity <= 1:
        return 0
    return len(state.group.launch.zones) - 1 if state.can_surge and state.instances_to_remove else 0


def get_paced_surge(spec: RolloutSpec, pace: Pace | None) -> int:
    """Return the surge to keep. An automatic one follows the measured drains, so that new nodes are not idle."""
    if not (spec.options.is_surge_automatic and pace):
        return spec.max_surge
    max_drains = spec.options.max_concurrent_drains
    lead_seconds = pace.boot_seconds + spec.deregistration_delay
    return min(spec.max_surge, max_drains + round(pace.get_drain_rate(max_drains) * lead_seconds))
