"""The end of a group's change: final removals, final sizes, the release of all safeguards, and the journal's close."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..._aws.consistency import STALE_READ_SECONDS
from ..._aws.model import Instance, Sizes
from ..._common.errors import NodeopsError
from ..._drift import find_imbalanced_instances, sum_capacity, sum_capacity_by_zone
from ..capacity.candidates import get_rebalance_priority, select_excess_instances
from ..capacity.group_state import GroupState
from ..capacity.surge import count_balancing_slots
from ..drain.traffic import add_deregistration_delay, list_reregistration_waits
from ..model.actions import CloseJournal, DeleteTag, SetAutoscalerAllowances
from ..model.decision import Effect, UpdateJournal
from ..model.journal import REBALANCING, Journal
from ..model.size_request import SIZE_REQUEST_TAG
from ..model.spec import Mode
from ..model.waits import Wait, WaitKey, WaitReason
from .launches import get_reduced_sizes, plan_resize
from .safeguards import list_detached_nodes, release_group, unmark_nodes
from .terminations import plan_node_deletions


def select_final_removals(state: GroupState) -> Journal:
    """Once the selected instances are terminated, select the excess, and those that AWS would rebalance."""
    journal = state.journal
    _reject_conflicting_size_request(state)
    if state.has_stale_read or not state.snapshot.definitions_written:
        return journal
    if retained := _find_removal_to_cancel(state):
        reasons = {
            instance_id: reason for instance_id, reason in journal.removal_reasons.items() if instance_id != retained.id
        }
        return replace(journal, removal_reasons=reasons)
    if excess := _select_excess(state):
        reasons = {instance.id: state.excess_reason for instance in excess}
        return replace(journal, removal_reasons={**journal.removal_reasons, **reasons})
    if state.instances_to_remove or state.is_stopped:
        return journal
    if state.spec.mode is not Mode.UPDATE or state.target.is_partial or state.postponed_ids or state.is_launching:
        return journal
    candidates = find_rebalance_candidates(state)
    # Retry only if the last rebalance reduced the imbalance: a zone may be out of capacity.
    has_improved = journal.last_imbalance is None or len(candidates) < journal.last_imbalance
    if len(candidates) > journal.initial_imbalance and has_improved:
        replacements = {**journal.replacement_reasons, **candidates}
        return replace(journal, replacement_reasons=replacements, last_imbalance=len(candidates))
    return journal


def find_rebalance_candidates(state: GroupState) -> dict[str, str]:
    """Return the instances, with reasons, that AWS would replace without a drain once the group is released."""
    launch, rebalances_zones = state.group.launch, bool(state.journal.suspended_processes & REBALANCING)
    removed_zone_reasons = {
        instance.id: f"zone {instance.zone} is no longer allowed"
        for instance in state.active_instances
        if rebalances_zones and instance.zone not in launch.zones
    }
    imbalanced = find_imbalanced_instances(
        launch,
        [instance for instance in state.active_instances if instance.id not in removed_zone_reasons],
        sum_capacity(state.active_instances) + state.unlaunched_capacity,
        even_zones=rebalances_zones,
        by_purchase=launch.is_mixed,
        get_priority=partial(get_rebalance_priority, state),
    )
    return {instance_id: reasons[0] for instance_id, reasons in imbalanced.items()} | removed_zone_reasons


def plan_completion(state: GroupState) -> Iterator[Effect]:
    """Yield the next stage for a group that has no instance left to remove or to wait for."""
    journal, snapshot = state.journal, state.snapshot
    has_excess = sum_capacity(state.active_instances) - state.node_weight >= state.target_capacity
    launched_sizes = get_reduced_sizes(state, journal.observed_sizes.desired - state.unlaunched_capacity)
    terminating_ids = [key for key in journal.terminated_ids if key not in state.group.retained_ids]
    detachment_key = WaitKey(WaitReason.DETACHMENT, state.name)
    if (sizes := launched_sizes if has_excess else _get_final_sizes(state)) != journal.observed_sizes:
        yield from plan_resize(state, sizes)
    elif journal.scale_in_pending:
        # If a launch raced the scale-in, AWS must select an instance while those with pods are still protected.
        key = WaitKey(WaitReason.SCALE_IN, state.name)
        yield Wait(key, f"{state.group.name}: AWS to apply the lower desired capacity")
        if snapshot.get_wait_duration(key) >= STALE_READ_SECONDS:
            yield UpdateJournal(state.name, lambda stored: replace(stored, scale_in_pending=False))
    elif actions := [*unmark_nodes(state), *plan_node_deletions(state, is_completing=True)]:
        yield from actions
    elif instance_id := next((key for key in terminating_ids if key in snapshot.workloads.nodes), None):
        yield Wait(
            WaitKey(WaitReason.TERMINATION, instance_id),
            f"instance {snapshot.workloads.format_instance(instance_id)} to terminate",
            add_deregistration_delay(state.spec.options.get_ready_timeout(), state),
            f"Check the lifecycle hooks of group {state.group.name}, then rerun.",
        )
    elif waits := list_reregistration_waits(state):
        yield from waits
    elif list_detached_nodes(state) and snapshot.get_wait_duration(detachment_key) < STALE_READ_SECONDS:
        # A stale read also omits an instance, which would then stay protected.
        yield Wait(detachment_key, f"{state.group.name}: AWS to confirm a detachment")
    else:
        unfinished_reason = _find_unfinished_reason(state, has_excess)
        if SIZE_REQUEST_TAG in state.group.tags:
            yield DeleteTag(state.name, SIZE_REQUEST_TAG)
        if state.target.autoscaler_allowance is not None and not has_excess:
            yield SetAutoscalerAllowances({state.name: 0})
        yield from release_group(state, keep_protection=bool(unfinished_reason))
        # AWS may have to be kept from rebalancing the node of this run's own pod.
        is_partial = state.target.is_partial or snapshot.workloads.own_instance_id in find_rebalance_candidates(state)
        remainder = _describe_stopped_selection(state)
        yield CloseJournal(
            state.name,
            unfinished_reason or remainder,
            may_be_unfinished=is_partial or state.is_stopped or state.spec.mode is not Mode.UPDATE,
            keeps_selection=bool(remainder),
            is_released=not unfinished_reason,
        )


def _select_excess(state: GroupState) -> list[Instance]:
    if not state.is_stopped:
        return _select_surplus_launches(state) if state.instances_to_remove else select_excess_instances(state)
    # A new definition is verified or reverted even after stop_at, as the autoscaler would launch from it.
    is_verifying = state.journal.revertible and not state.journal.launch_verified and state.starting_instances
    return [] if is_verifying else select_excess_instances(state)


def _describe_stopped_selection(state: GroupState) -> str | None:
    """Only the journal can tell the next run which of these are left, as they need not be outdated."""
    options = state.spec.options
    count = sum(instance.id in state.journal.replacement_reasons for instance in state.instances)
    if not (state.is_stopped and count and (options.replace_all or options.instances)):
        return None
    return f"The journal of group {state.group.name} keeps the selection of the instances that remain ({count})."


def _select_surplus_launches(state: GroupState) -> list[Instance]:
    """Return the launches that balancing the zones has made unnecessary, before they receive pods."""
    if not count_balancing_slots(state) or state.unlaunched_capacity or state.required_launch_capacity > 0:
        return []
    excess = select_excess_instances(state)
    is_unused = all(instance.id in state.starting_instances and instance.state == "InService" for instance in excess)
    return excess if is_unused else []


def _reject_conflicting_size_request(state: GroupState) -> None:
    """The later request wins. The error makes the loop release the group, and keeps the caller from deleting it."""
    request, shrink_sizes = state.journal.get_new_size_request(state.group), state.journal.shrink_sizes
    if state.is_shrinking and request and shrink_sizes and request.exceeds_sizes(shrink_sizes):
        raise NodeopsError(
            f"The shrink of group {state.group.name} was stopped, as another run has since requested "
            f"{request.describe_sizes()}. To shrink the group nevertheless, run this command again."
        )


def _find_removal_to_cancel(state: GroupState) -> Instance | None:
    """The group may have lost an instance, been scaled up or become imbalanced since the excess was selected."""
    reason = state.excess_reason
    candidates = [
        instance
        for instance in state.instances_to_remove
        if instance.is_active and state.journal.removal_reasons.get(instance.id) is reason
    ]
    if not candidates:
        return None
    capacity_by_zone, zones = sum_capacity_by_zone(state.retained_instances), state.group.launch.zones
    instance = min(candidates, key=lambda candidate: (candidate.zone not in zones, capacity_by_zone[candidate.zone]))
    if state.get_shortfall(balance_zones=False) >= instance.weight:
        return instance
    is_unweighted = all(other.weight == 1 for other in state.active_instances)
    is_plain_shrink = state.spec.mode is Mode.UPDATE and not (state.is_replacing or state.is_stopped) and is_unweighted
    highest_capacity = max(capacity_by_zone.values(), default=0)
    is_imbalanced = instance.zone in zones and capacity_by_zone[instance.zone] + 1 < highest_capacity
    return instance if is_plain_shrink and is_imbalanced else None


def _get_final_sizes(state: GroupState) -> Sizes:
    capacity = state.target_capacity
    if (bounds := state.target.bounds) and state.is_shrinking and capacity <= bounds.desired:
        return Sizes(bounds.minimum, bounds.maximum, max(capacity, bounds.minimum))
    return Sizes(min(state.journal.final_minimum, capacity), state.journal.final_maximum, capacity)


def _find_unfinished_reason(state: GroupState, has_excess: bool) -> str | None:
    if has_excess:
        return (
            f"Group {state.group.name} still has a capacity of {sum_capacity(state.active_instances)} instead of "
            f"{state.target_capacity}, as removing the surge would evict pods. The abort playbook drains it."
        )
    candidates = find_rebalance_candidates(state)
    if len(candidates) > state.journal.initial_imbalance:
        return (
            f"Group {state.group.name} keeps AZRebalance suspended and its instances protected from scale-in, as AWS "
            f"would replace {len(candidates)} of them without a drain ({'; '.join(sorted(set(candidates.values())))}). "
            "Run the rolling_update playbook to replace them."
        )
    return None
