"""Chooses the surge for max_surge=auto: as wide as the drains can use and the account's pools allow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from ..._drift import sum_capacity_by_zone
from ..capacity.group_state import GroupState
from ..capacity.surge import allocate_surge, count_balancing_slots, count_desired_slots, count_uncapped_slots
from ..model.spec import RolloutSpec
from ..model.surge_limit import SurgeLimit, SurgeLimitKind, SurgePool
from .estimate import count_usable_surge

MAX_AUTOMATIC_SURGE = 100


def choose_surge_limit(states: Sequence[GroupState], spec: RolloutSpec) -> SurgeLimit:
    """Return the limit that follows from the cluster alone. A resumed run counts the surge that it already has."""
    workers = [state for state in states if state.strategy.shares_run_limits]
    balancing_counts = [count_balancing_slots(state) if _has_uneven_zones(state) else 0 for state in workers]
    slot_counts = [
        max(0, state.surge_slots + count_uncapped_slots(state)) + balancing_count
        for state, balancing_count in zip(workers, balancing_counts, strict=True)
    ]
    capped_count = sum(
        slot_count if state.target.surge_cap is None else min(slot_count, state.target.surge_cap)
        for state, slot_count in zip(workers, slot_counts, strict=True)
    )
    suffix = f", plus {sum(balancing_counts)} in case the zones need balancing" if any(balancing_counts) else ""
    limits = [
        SurgeLimit(sum(slot_counts), SurgeLimitKind.NODES, f"the number of nodes to replace{suffix}"),
        SurgeLimit(capped_count, SurgeLimitKind.ROLLING_UPDATE, "the rollingUpdate.maxSurge of the kops groups"),
        SurgeLimit(
            count_usable_surge(workers, spec),
            SurgeLimitKind.DRAIN_RATE,
            f"the rate of drains that max_concurrent_drains={spec.options.max_concurrent_drains} and the disruption "
            "budgets allow",
        ),
        SurgeLimit(MAX_AUTOMATIC_SURGE, SurgeLimitKind.CEILING, f"the ceiling of {MAX_AUTOMATIC_SURGE} for auto"),
    ]
    limit = min(limits, key=attrgetter("count"))
    return replace(limit, count=max(1, limit.count))


def apply_pools(spec: RolloutSpec, states: Sequence[GroupState], pools: Sequence[SurgePool]) -> RolloutSpec:
    """Return `spec` with `pools`, and with its surge lowered to what they allow."""
    used_slots = Counter({state.name: state.surge_slots for state in states})
    new_slots = allocate_surge(states, used_slots, spec.max_surge, pools)
    total_slots, limit = used_slots + new_slots, spec.surge_limit
    exhausted_pools = (
        pool
        for state in states
        if new_slots[state.name] < count_desired_slots(state)
        for pool in pools
        if not pool.allows_slot(state.name, total_slots)
    )
    if total_slots.total() < limit.count and (exhausted_pool := next(exhausted_pools, None)):
        limit = SurgeLimit(total_slots.total(), exhausted_pool.kind, exhausted_pool.description)
    return replace(spec, surge_limit=limit, surge_pools=tuple(pools))


def _has_uneven_zones(state: GroupState) -> bool:
    capacity_by_zone = sum_capacity_by_zone(state.instances_to_remove)
    return len({capacity_by_zone[zone] for zone in state.group.launch.zones}) > 1
