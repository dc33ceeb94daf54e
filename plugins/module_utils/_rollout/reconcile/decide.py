"""The decision function: a pure mapping from a snapshot and a spec to the next actions.

Replacement, scale-in, zone changes and deletion differ only in the instances to remove and the capacity to retain.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..capacity.drain_selection import select_drains
from ..capacity.group_state import GroupState
from ..capacity.journal_sync import reconcile_journal, replace_journal
from ..capacity.surge import allocate_surge, count_excess_slots, get_paced_surge
from ..capacity.window import limit_surge_to_window, list_window_waits, may_launch_in_finished_zone
from ..drain.concurrency import can_deregister_early, is_drain_passive, list_queued_drains
from ..drain.drain_ahead import plan_drain_ahead
from ..drain.evictions import EvictionPlanner
from ..drain.hooks import list_hook_waits
from ..drain.released_pods import plan_pod_restorations
from ..drain.soak import SoakStatus, plan_soak
from ..drain.workload_health import WorkloadHealth
from ..gates.eviction import find_completion_reason
from ..gates.external import wait_for_gates
from ..model.actions import SetAutoscalerAllowances, WriteDefinitions
from ..model.decision import Decision, DrainSlots, Effect, build_decision
from ..model.snapshot import ClusterSnapshot
from ..model.spec import Mode, RolloutSpec
from .completion import plan_completion, select_final_removals
from .launches import (
    build_progress_wait,
    find_next_sizes,
    list_launch_waits,
    plan_relaunch,
    plan_resize,
    plan_warm_pool_refresh,
)
from .safeguards import mark_nodes, protect_group
from .terminations import has_gated_termination, plan_node_deletions, plan_removals


def decide_actions(snapshot: ClusterSnapshot, spec: RolloutSpec) -> Decision:
    node_instance_ids = snapshot.workloads.nodes.keys()
    journals = {
        name: journal.record_instances(snapshot.groups[name], node_instance_ids)
        for name, journal in snapshot.journals.items()
    }
    snapshot = replace(snapshot, journals=journals)
    reconciled = [reconcile_journal(name, snapshot, spec) for name in journals]
    states = _postpone_protected_nodes([state for state, _ in reconciled], snapshot, spec)
    states = [replace_journal(state, select_final_removals(state)) for state in states]
    effects = [effect for _, group_effects in reconciled for effect in group_effects]
    if snapshot.definitions_written:
        effects += _plan_groups(states, snapshot, spec)
    else:
        effects += [
            *(effect for state in states for effect in protect_group(state)),
            *_plan_autoscaler_allowances(spec),
            WriteDefinitions(),
        ]
    remaining_count = sum(instance.id in state.termination_reasons for state in states for instance in state.instances)
    return build_decision({state.name: state.journal for state in states}, effects, remaining_count)


def _plan_autoscaler_allowances(spec: RolloutSpec) -> Iterator[Effect]:
    """One action for all groups, as each restarts the autoscaler."""
    targets = spec.targets.items()
    if allowances := {name: target.autoscaler_allowance for name, target in targets if target.autoscaler_allowance}:
        yield SetAutoscalerAllowances(allowances)


def _postpone_protected_nodes(
    states: list[GroupState], snapshot: ClusterSnapshot, spec: RolloutSpec
) -> list[GroupState]:
    """Nodes with pods that are left to finish are replaced last, and use none of the shared surge until then."""
    pods = (pod for pod in snapshot.workloads.pods if pod.do_not_disrupt or not pod.is_long_running)
    node_names = {pod.node for pod in pods if find_completion_reason(pod, snapshot.workloads, spec.options)}
    if not node_names:
        return states
    postponed_ids = frozenset(
        instance.id
        for state in states
        if state.strategy.shares_run_limits
        for instance in state.instances_to_remove
        if (node := state.get_node(instance))
        and node.name in node_names
        and instance.id not in state.journal.removal_reasons
    )
    if all(instance.id in postponed_ids for state in states for instance in state.instances_to_remove):
        return states
    return [replace(state, postponed_ids=postponed_ids & state.termination_reasons.keys()) for state in states]


def _plan_groups(states: Sequence[GroupState], snapshot: ClusterSnapshot, spec: RolloutSpec) -> Iterator[Effect]:
    if spec.mode is Mode.CLEANUP and snapshot.commands.running_hooks:
        yield from list_hook_waits(snapshot)  # Killing one could interrupt a failover.
        return
    health = WorkloadHealth(snapshot, spec)
    yield from health.list_waits()
    first_order = min((state.strategy.order for state in states), default=0)
    soak = plan_soak([state for state in states if state.strategy.order == first_order], health)
    yield from soak.effects
    active_states = []
    for state in states:
        is_queued = spec.mode is Mode.UPDATE and state.strategy.order > first_order
        restorations = plan_pod_restorations(state)
        yield from restorations
        if not (is_queued or state.name in soak.watched_groups or _has_work(state, health)):
            yield from () if restorations else plan_completion(state)
            continue
        yield from protect_group(state)
        if not is_queued:
            active_states.append(state)
    used_slots = {state.name: state.surge_slots for state in states}
    yield from _plan_active_groups(active_states, used_slots, health, soak, snapshot, spec)


def _has_work(state: GroupState, health: WorkloadHealth) -> bool:
    if state.instances_to_remove or state.postponed_ids or state.has_stale_read:
        return True
    if state.is_replacing and state.is_launching:
        return True
    return any(owner in health.degraded_workloads for owner in state.journal.unready_baseline_by_owner)


def _plan_active_groups(
    states: Sequence[GroupState],
    used_slots: Mapping[str, int],
    health: WorkloadHealth,
    soak: SoakStatus,
    snapshot: ClusterSnapshot,
    spec: RolloutSpec,
) -> Iterator[Effect]:
    refreshes = {
        state.name: action for state in states if state.is_replacing and (action := plan_warm_pool_refresh(state))
    }
    yield from refreshes.values()
    writable_states = [state for state in states if not state.has_stale_read and state.name not in refreshes]
    max_surge = limit_surge_to_window(snapshot, spec, get_paced_surge(spec, snapshot.pace))
    max_surge = max_surge if soak.max_drains is None else min(max_surge, 1)
    closing_groups = {state.name for state in states if may_launch_in_finished_zone(state)}
    launchable_states = [state for state in writable_states if state.name not in closing_groups]
    new_slots = allocate_surge(launchable_states, used_slots, max_surge, spec.surge_pools)
    passive_ids = {
        instance.id for state in states for instance in state.instances_to_remove if is_drain_passive(state, instance)
    }
    draining_ids = {instance.id for state in states for instance in state.draining_instances}
    queueable_ids = {
        instance.id
        for state in states
        for instance in state.instances_to_remove
        if can_deregister_early(state, instance, draining_ids)
    }
    selection = select_drains(
        states,
        writable_states,
        new_slots,
        passive_ids,
        queueable_ids,
        has_unschedulable_pods=health.has_unschedulable_pods,
        max_total_drains=soak.max_drains,
    )
    yield from selection.waits
    if selection.gated_groups or any(map(has_gated_termination, writable_states)):
        yield from wait_for_gates(snapshot, spec.options)
    yield from list_window_waits(states)
    # Launches come first, as everything else waits for them. A group gets one capacity write in a decision.
    terminable_groups = set()
    for state in writable_states:
        if sizes := find_next_sizes(state, new_slots[state.name]):
            yield from plan_resize(state, sizes)
        else:
            terminable_groups.add(state.name)
    is_progressing = bool(selection.draining_ids) or any(state.starting_instances for state in states)
    for state in states:
        yield from mark_nodes(state, selection.draining_ids)
        yield from plan_node_deletions(state, is_completing=False)
        yield build_progress_wait(state, states)
        yield from list_launch_waits(state, is_run_progressing=is_progressing)
    planner, queued_ids = EvictionPlanner(snapshot, spec, health), set(list_queued_drains(states, passive_ids))
    yield DrainSlots(frozenset(selection.draining_ids - passive_ids - queued_ids))
    for state in states:
        yield from plan_removals(
            state,
            selection.draining_ids,
            queued_ids,
            planner,
            can_terminate=state.name in terminable_groups,
            excess_slot_count=count_excess_slots(state, used_slots, 0 if state.name in closing_groups else max_surge),
        )
        if state.name in selection.zone_blocked_groups and state.name not in new_slots:
            yield from plan_relaunch(state)
    can_drain_ahead = (
        spec.options.drain_ahead and soak.max_drains is None and spec.get_seconds_to_stop(snapshot.now) > 0
    )
    if can_drain_ahead and spec.mode is Mode.UPDATE and not health.has_unschedulable_pods:
        yield from plan_drain_ahead(states, selection.draining_ids, planner, snapshot)
