"""The order of terminations. AWS launches into the emptiest zone, so this order decides the final zone balance."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from ..._aws.model import Instance
from ..._drift import get_on_demand_share, sum_capacity, sum_capacity_by_zone
from ..gates.eviction import has_eviction_blocker
from ..gates.workloads import SuccessorGate
from ..model.spec import Mode
from .group_state import GroupState
from .window import must_keep_zones_balanced, sum_ready_capacity_by_zone


def order_candidates(
    state: GroupState, candidates: Iterable[Instance], draining_ids: Collection[str] = ()
) -> Iterator[Instance]:
    """Yield `candidates`, starting in the zone with the least retained capacity.

    The zones that received the surge come last, so that removing the surge leaves the zones balanced. Shortly
    before stop_at the fullest zones come first instead, so that the zones are balanced after every termination.
    """
    launch, workloads = state.group.launch, state.snapshot.workloads
    capacity_by_zone = sum_capacity_by_zone([*state.retained_instances, *state.draining_instances])
    if must_keep_zones_balanced(state):
        ready_capacity = sum_ready_capacity_by_zone(state, draining_ids)
        capacity_by_zone = Counter({zone: ready_capacity.total() - ready_capacity[zone] for zone in launch.zones})
    prefers_pods = bool(state.spec.options.soak_time) and not state.journal.soak_completed
    on_demand_share = get_on_demand_share(launch, state.target_capacity)
    shortfall_by_market = {
        is_spot: share - sum_capacity(instance for instance in state.retained_instances if instance.spot == is_spot)
        for is_spot, share in ((False, on_demand_share), (True, state.target_capacity - on_demand_share))
    }
    remaining = {instance.id: instance for instance in candidates}
    owners = {key: [pod.owner for pod in state.list_pods_to_evict(instance)] for key, instance in remaining.items()}
    queued_by_owner = Counter(
        pod.owner
        for instance_id in draining_ids
        for pod in workloads.list_pods_to_evict(workloads.nodes.get(instance_id))
    )

    def get_rank(instance: Instance) -> tuple[bool, int, int, bool, int]:
        zone_capacity = capacity_by_zone[instance.zone] if instance.zone in launch.zones else -1
        is_available = instance.id in state.available_ids
        pod_count = len(owners[instance.id])
        return (
            is_available,
            zone_capacity,
            -shortfall_by_market[instance.spot],
            prefers_pods and not pod_count,
            pod_count,
        )

    def get_queue_length(instance: Instance) -> tuple[int, int, str]:
        """A PodDisruptionBudget serialises the evictions of one owner's pods."""
        lengths = [queued_by_owner[owner] + owners[instance.id].count(owner) for owner in owners[instance.id]]
        return max(lengths, default=0), sum(lengths), instance.id

    while remaining:
        ranks = {instance_id: get_rank(instance) for instance_id, instance in remaining.items()}
        best_rank = min(ranks.values())
        instance = min((remaining[key] for key, rank in ranks.items() if rank == best_rank), key=get_queue_length)
        del remaining[instance.id]
        capacity_by_zone[instance.zone] += instance.weight
        shortfall_by_market[instance.spot] -= instance.weight
        queued_by_owner.update(owners[instance.id])
        yield instance


def select_excess_instances(state: GroupState) -> list[Instance]:
    """Return the retained instances to remove, from the fullest zones, to reach the target capacity."""
    retained = list(state.retained_instances)
    excess = sum_capacity(retained) - state.target_capacity
    if excess <= 0:
        return []
    launch, mode = state.group.launch, state.spec.mode
    capacity_by_zone = sum_capacity_by_zone(retained)
    on_demand_capacity = sum_capacity(instance for instance in retained if not instance.spot)
    on_demand_excess = on_demand_capacity - get_on_demand_share(launch, state.target_capacity)
    # A drained node counts as loaded while the successor of one of its pods may need it back.
    successor_gate = SuccessorGate(state.journal.unscheduled_baselines, state.spec.options.allow_pending_pods)
    pod_counts = {
        instance.id: len(state.list_pods_to_evict(instance)) + bool(successor_gate.check(state.snapshot, instance))
        for instance in retained
    }
    can_evict = mode is not Mode.CLEANUP and not state.is_stopped
    is_ending = mode is not Mode.UPDATE or state.is_stopped
    if state.is_stopped or (mode is Mode.CLEANUP and state.spec.options.has_gates_or_hooks):
        # Removing an old node, even an empty one, would bypass stop_at, the gates or the hooks.
        for instance in retained:
            pod_counts[instance.id] += instance.id not in state.journal.launched_ids
    disruption_costs = {instance.id: _get_disruption_cost(state, instance) for instance in retained}
    failed_ids = set(state.starting_instances) if is_ending else set()

    def get_rank(instance: Instance) -> tuple[object, ...]:
        return (
            instance.id not in failed_ids,
            instance.zone in launch.zones,
            -capacity_by_zone[instance.zone],
            instance.spot == (on_demand_excess > 0),
            -get_rebalance_priority(state, instance) if state.target.at_risk_reasons and not is_ending else 0,
            disruption_costs[instance.id],
            # The preview listed every old instance that is terminated, so an extra launch is removed instead.
            state.is_replacing and not state.is_shrinking and instance.id in state.journal.preexisting_instance_ids,
            instance.protected and instance.id not in state.journal.protected_ids,
            instance.id in state.available_ids,
            # Draining the outdated nodes of a wide surge instead would continue the change that is being ended.
            pod_counts[instance.id] if is_ending else 0,
            instance.id not in state.drift_reasons,
            pod_counts[instance.id],
            instance.id,
        )

    retained = [instance for instance in retained if instance.id != state.snapshot.workloads.own_instance_id]
    selected, spare_capacity = [], state.get_spare_capacity(for_pods=False)
    # Once a fullest zone keeps an instance, the others keep their share, so that the group can still end balanced.
    min_zone_capacity = 0
    while candidates := [instance for instance in retained if instance.weight <= excess]:
        instance = min(candidates, key=get_rank)
        retained.remove(instance)
        available_capacity = instance.weight if instance.id in state.available_ids else 0
        if not can_evict and (pod_counts[instance.id] or available_capacity > max(0, spare_capacity)):
            if instance.id not in failed_ids:
                min_zone_capacity = math.ceil(state.target_capacity / len(launch.zones))
            continue
        if capacity_by_zone[instance.zone] - instance.weight < min_zone_capacity:
            continue
        spare_capacity -= available_capacity
        selected.append(instance)
        excess -= instance.weight
        capacity_by_zone[instance.zone] -= instance.weight
        on_demand_excess -= 0 if instance.spot else instance.weight
    return selected


def get_rebalance_priority(state: GroupState, instance: Instance) -> int:
    """A rebalance takes the change's own launches first, and then the instances that its preview listed."""
    return 2 if instance.id in state.journal.launched_ids else int(instance.id in state.target.at_risk_reasons)


def _get_disruption_cost(state: GroupState, instance: Instance) -> tuple[bool, bool]:
    workloads = state.snapshot.workloads
    budgets = (
        budget for pod in state.list_pods_to_evict(instance) for budget in workloads.list_disruption_budgets(pod)
    )
    has_exhausted_budget = any(not budget.disruptions_allowed for budget in budgets)
    is_blocked = has_eviction_blocker(state.get_node(instance), state.snapshot, state.spec.options)
    return is_blocked, has_exhausted_budget and instance.id in state.journal.preexisting_instance_ids
