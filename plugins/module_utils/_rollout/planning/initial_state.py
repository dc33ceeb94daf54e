"""Derives a run's spec and first journals from its requests: which instances are terminated, within which limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from ..._aws.model import Group
from ..._drift import ReasonsByInstance, find_drifted_instances, find_imbalanced_instances, sum_capacity
from ..capacity.candidates import get_rebalance_priority, select_excess_instances
from ..capacity.group_state import DRAINING, GroupState
from ..capacity.journal_sync import record_launch_spec
from ..model.journal import REBALANCING, Journal, create_journal
from ..model.removal_reason import RemovalReason
from ..model.request import GroupRequest, RolloutOptions, resolve_count
from ..model.size_request import read_size_request
from ..model.snapshot import ClusterSnapshot
from ..model.spec import REMOVAL_REASONS, GroupTarget, Mode, RolloutSpec, compute_fingerprint
from ..model.surge_limit import SurgeLimit
from ..model.workloads import Workloads
from ..strategies.selection import get_strategy, infer_role
from .automatic_surge import choose_surge_limit
from .batches import find_expired_instances, get_newest_launch_time, select_batch
from .estimate import BOOT_SECONDS
from .rebalancing import add_at_risk_instances

_STALE_BOOTSTRAP_REASON = "booting with a node config that has been replaced"


@dataclass(frozen=True)
class InitialState:
    spec: RolloutSpec
    group_states: tuple[GroupState, ...]
    """The groups that have work, as they will be once their definitions are written."""
    outdated: Mapping[str, ReasonsByInstance]
    """For every request, by Auto Scaling group name."""
    stored_journals: Mapping[str, Journal]
    workloads: Workloads

    @property
    def journals(self) -> dict[str, Journal]:
        return {state.name: state.journal for state in self.group_states}


def build_initial_state(
    requests: Sequence[GroupRequest],
    stored_journals: Mapping[str, Journal],
    workloads: Workloads,
    options: RolloutOptions,
    mode: Mode,
    now: float,
) -> InitialState:
    snapshot, spec = ClusterSnapshot(now, {}, stored_journals, workloads), RolloutSpec(options, {}, mode=mode)
    spec = replace(spec, stop_time=options.get_stop_time(now)) if mode is Mode.UPDATE else spec
    resumable_journals = {
        request.group.asg_name: journal
        for request in requests
        if (journal := stored_journals.get(request.group.asg_name)) and journal.is_for_group(request.group)
    }
    # No instance is terminated before the definitions are written, so until then the selection can be repeated.
    resumed_journals = [
        journal
        for journal in resumable_journals.values()
        if journal.selection_key == _build_selection_key(options) and not any(request.launch for request in requests)
    ]
    outdated: dict[str, ReasonsByInstance] = {}
    requests_by_name = {request.group.asg_name: request for request in requests}
    states = []
    for request in sorted(requests, key=lambda request: (get_strategy(request.group.role).order, request.group.name)):
        name = request.group.asg_name
        journal = _build_journal(request, resumable_journals.get(name), snapshot, spec)
        state = _build_group_state(request, journal, snapshot, spec)
        if state.target.role not in request.roles:
            outdated[name] = {}
            continue
        imbalanced = _find_imbalance(request, state, is_resumed=name in resumable_journals)
        outdated[name] = find_expired_instances(state) | state.drift_reasons | imbalanced
        states.append(state)
    if spec.get_seconds_to_stop(now) <= 0:
        # A handover splits one run into several calls. A later call must finish the replacement that is in progress.
        is_continued = options.handover is not None and options.handover.is_started
        states = [state for state in states if is_continued and state.name in resumable_journals]
    if mode is Mode.UPDATE:
        states = _select_replacements(requests_by_name, states, outdated, resumed_journals, options)
    states = [state for state in map(_select_removals, states) if _has_work(requests_by_name[state.name], state)]
    states = list(map(add_at_risk_instances, states))
    node_count = sum(
        math.ceil(state.baseline_capacity / state.node_weight) for state in states if state.strategy.shares_run_limits
    )
    max_surge = options.resolve_max_surge(node_count)
    spec = replace(
        spec,
        targets={state.name: state.target for state in states},
        surge_limit=choose_surge_limit(states, spec) if max_surge is None else SurgeLimit(max_surge),
        max_unavailable=options.resolve_max_unavailable(node_count),
        expected_boot_seconds=0 if spec.stop_time is None else _estimate_boot_seconds(states),
    )
    return InitialState(
        spec, tuple(replace(state, spec=spec) for state in states), outdated, stored_journals, workloads
    )


def build_cleanup_journal(state: GroupState, *, is_reverted: bool) -> Journal:
    """Return the journal for the cleanup after a failure. It also removes a reverted definition's failed launches."""
    failed_ids = [
        instance.id
        for instance in (() if state.strategy.needs_handover(state) else state.new_instances)  # It may be a voter.
        if is_reverted and instance.id in state.starting_instances and not state.list_pods_to_evict(instance)
    ]
    return replace(
        state.journal,
        removal_reasons=dict.fromkeys(failed_ids, RemovalReason.FAILED_LAUNCH),
        revertible=state.journal.revertible and not is_reverted,
    )


def _has_work(request: GroupRequest, state: GroupState) -> bool:
    has_markers = any(node.markers for node in filter(None, map(state.get_node, state.instances)))
    is_unfinished = state.name in state.snapshot.journals or has_markers
    return bool(state.instances_to_remove or is_unfinished or request.sizes or _triggers_rebalance(request))


def _estimate_boot_seconds(states: Sequence[GroupState]) -> float:
    """Return the median time that the groups' instances took to register, plus a half for becoming Ready."""
    durations = sorted(
        datetime.fromisoformat(node.creation_timestamp).timestamp() - instance.launched_at
        for state in states
        for instance in state.active_instances
        if (node := state.get_node(instance)) and node.creation_timestamp and instance.launched_at
    )
    # A Node that was deleted and registered again tells nothing about its boot.
    durations = [max(0, seconds) for seconds in durations if seconds < RolloutOptions.ready_timeout]
    return 1.5 * durations[len(durations) // 2] if durations else BOOT_SECONDS


def _build_selection_key(options: RolloutOptions) -> str:
    return f"instances={','.join(sorted(options.instances))} replace_all={options.replace_all} max={options.max_nodes}"


def _triggers_rebalance(request: GroupRequest) -> bool:
    """Whether AWS might replace instances by itself after this change, so that the group must be protected first."""
    before, after = (
        (launch.zones, launch.is_mixed, launch.on_demand_base, launch.on_demand_percent)
        for launch in (request.group.launch, request.launch or request.group.launch)
    )
    return before != after and bool(request.group.current_instances)


def _build_journal(
    request: GroupRequest, stored: Journal | None, snapshot: ClusterSnapshot, spec: RolloutSpec
) -> Journal:
    group, options, node_instance_ids = request.group, spec.options, snapshot.workloads.nodes.keys()
    journal = stored or replace(
        create_journal(group, snapshot.now),
        initial_imbalance=_count_imbalanced(group),
        initial_unschedulable_by_owner=snapshot.workloads.unschedulable_counts_by_owner,
    )
    # A size request that predates a new change, or a shrink, must not override it.
    if (size_request := read_size_request(group)) and not stored:
        journal = replace(journal, applied_request=size_request.format_tag_value())
    elif request.sizes:
        journal = journal.apply_size_request(group)
    launched_ids = stored.record_instances(group, node_instance_ids).launched_ids if stored else frozenset()
    if journal.launch_fingerprint != compute_fingerprint(group.launch):
        journal = record_launch_spec(journal, group, snapshot)
    journal = replace(journal, launched_ids=launched_ids | request.launched_ids).record_instances(
        group, node_instance_ids
    )
    is_continuing = spec.mode is Mode.UPDATE and request.launch is None
    selection_key = _build_selection_key(options)
    keeps_selection = journal.selection_key == selection_key or not (options.instances or options.max_nodes)
    return replace(
        journal,
        created_at=group.created_at,
        shrink_sizes=request.sizes,
        selection_key=selection_key,
        replacement_reasons=journal.replacement_reasons if is_continuing and keeps_selection else {},
        removal_reasons={},
        initially_unavailable_ids=_list_exempt_ids(journal, group, snapshot.workloads, is_resumed=stored is not None),
        unready_baseline_by_owner=journal.unready_baseline_by_owner if is_continuing else {},
        pod_count_by_owner=journal.pod_count_by_owner if is_continuing else {},
        revertible=request.launch is not None or (journal.revertible and is_continuing),
        initial_imbalance=0 if _triggers_rebalance(request) else journal.initial_imbalance,
        last_imbalance=None,
        relaunch_count=0,
        soak_completed=journal.soak_completed and is_continuing,
    )


def _list_exempt_ids(journal: Journal, group: Group, workloads: Workloads, *, is_resumed: bool) -> frozenset[str]:
    """Return the instances that do not count against max_unavailable until they have been seen available.

    One that this change cordoned, or that lost its Node during it, does count.
    """

    def is_exempt(instance_id: str) -> bool:
        node = workloads.nodes.get(instance_id)
        is_unavailable_by_change = DRAINING in node.markers if node else is_resumed
        return instance_id in journal.initially_unavailable_ids or not is_unavailable_by_change

    instance_ids = journal.preexisting_instance_ids & {instance.id for instance in group.current_instances}
    return frozenset(filter(is_exempt, instance_ids))


def _count_imbalanced(group: Group) -> int:
    instances = [instance for instance in group.current_instances if instance.is_active]
    imbalanced = find_imbalanced_instances(
        group.launch, instances, sum_capacity(instances), even_zones=True, by_purchase=group.launch.is_mixed
    )
    return len(imbalanced)


def _build_group_state(
    request: GroupRequest, journal: Journal, snapshot: ClusterSnapshot, spec: RolloutSpec
) -> GroupState:
    options, nodes = spec.options, snapshot.workloads.nodes
    group = replace(request.group, launch=request.launch or request.group.launch)
    capacity = journal.get_baseline_group(request.group).sizes.desired
    bounds = request.sizes
    if bounds and bounds.desired >= capacity:
        bounds = replace(bounds, desired=bounds.maximum)  # Only the maximum was lowered.
    is_partial = bool(options.instances or options.max_nodes) or not (request.replace or request.sizes)
    is_redefined = compute_fingerprint(group.launch) != journal.launch_fingerprint
    max_surge, max_unavailable = request.max_surge, request.max_unavailable
    target = GroupTarget(
        role=infer_role(group, nodes),
        replaces_drifted=request.replace and not is_partial,
        is_partial=is_partial,
        bounds=bounds,
        stale_bootstrap_instances=request.stale_bootstrap_instances,
        superseded_fingerprint=journal.launch_fingerprint if is_redefined else None,
        surge_cap=None if max_surge is None else resolve_count(max_surge, capacity, math.ceil),
        unavailable_cap=None if max_unavailable is None else resolve_count(max_unavailable, capacity, math.floor),
    )
    return GroupState(snapshot, spec, group, target, journal, find_drifted_instances(group, nodes))


def _find_imbalance(request: GroupRequest, state: GroupState, *, is_resumed: bool) -> ReasonsByInstance:
    journal = state.journal
    has_new_zones = state.group.launch.zones != request.group.launch.zones
    was_balanced = not journal.initial_imbalance
    owes_rebalance = is_resumed and was_balanced and bool(journal.suspended_processes & REBALANCING)
    selected_ids = state.drift_reasons.keys() | journal.replacement_reasons.keys()
    return find_imbalanced_instances(
        state.group.launch,
        [instance for instance in state.active_instances if instance.id not in selected_ids],
        state.target_capacity,
        even_zones=has_new_zones or (owes_rebalance and not journal.surge),
        get_priority=partial(get_rebalance_priority, state),
    )


def _select_replacements(
    requests: Mapping[str, GroupRequest],
    states: Sequence[GroupState],
    outdated: Mapping[str, ReasonsByInstance],
    resumed_journals: Sequence[Journal],
    options: RolloutOptions,
) -> list[GroupState]:
    """Journal by id the instances that a comparison with the definition would not keep selecting."""
    newest_launches = {state.name: get_newest_launch_time(state) for state in states if options.replace_all}
    for journal in resumed_journals:
        newest_launches.update(journal.newest_launch_by_group)
    requested = {
        state.name: _list_requested_replacements(state, outdated[state.name], newest_launches.get(state.name, 0))
        if requests[state.name].replace
        else {}
        for state in states
    }
    if options.max_nodes:
        batch_ids = set() if resumed_journals else select_batch(states, requested, outdated, options.max_nodes)
        requested = {
            name: {key: reasons[key] for key in reasons if key in batch_ids} for name, reasons in requested.items()
        }
    return [
        _record_replacements(requests[state.name], state, requested[state.name], newest_launches) for state in states
    ]


def _record_replacements(
    request: GroupRequest, state: GroupState, selected: Mapping[str, str], newest_launches: Mapping[str, float]
) -> GroupState:
    stale_bootstrap = {
        instance.id: _STALE_BOOTSTRAP_REASON
        for instance in state.active_instances
        if instance.id in request.stale_bootstrap_instances and not state.get_node(instance)
    }
    reasons = {**state.journal.replacement_reasons, **stale_bootstrap, **selected}
    journal = replace(state.journal, replacement_reasons=reasons, newest_launch_by_group=newest_launches)
    return replace(state, journal=journal)


def _list_requested_replacements(
    state: GroupState, outdated: ReasonsByInstance, newest_launch: float
) -> dict[str, str]:
    """replace_all omits the instances launched after `newest_launch`, by an earlier run of the same change."""
    options, journal = state.spec.options, state.journal
    reasons = {instance_id: ", ".join(instance_reasons) for instance_id, instance_reasons in outdated.items()}
    if names := set(options.instances):
        return {
            instance.id: reasons.get(instance.id, "named in instances")
            for instance in state.instances
            if instance.id in names or ((node := state.get_node(instance)) and node.name in names)
        }
    has_selection = (
        journal.replacement_reasons and state.snapshot.journals[state.name].selection_key == journal.selection_key
    )
    if options.replace_all and not has_selection:
        return {
            instance.id: reasons.get(instance.id, "replace_all")
            for instance in state.active_instances
            if instance.id in reasons or (instance.launched_at or 0) <= newest_launch
        }
    drifted_ids = state.drift_reasons.keys() if state.target.replaces_drifted else set()
    instance_ids = reasons.keys() - drifted_ids
    return {instance.id: reasons[instance.id] for instance in state.active_instances if instance.id in instance_ids}


def _select_removals(state: GroupState) -> GroupState:
    """Select a scale-in's instances at planning time, so that the preview lists the same ones as the run."""
    if not state.is_shrinking and state.spec.mode is Mode.UPDATE:
        return state
    journal = state.journal.reconcile_with_group(state.group)
    current = replace(state, journal=journal if state.is_shrinking else journal.limit_surge_to_minimum())
    is_emptied = state.target.bounds is not None and state.target.bounds.maximum == 0
    instances = state.instances if is_emptied else select_excess_instances(current)
    reasons = {instance.id: REMOVAL_REASONS[state.spec.mode] for instance in instances}
    return replace(state, journal=replace(state.journal, removal_reasons=reasons))
