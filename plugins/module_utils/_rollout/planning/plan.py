"""Reads everything that a run depends on, and returns what it would do. Check mode stops here."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

from ..._aws.auto_scaling import AutoScaling
from ..._aws.catalog import Catalog, InstanceType
from ..._aws.client import map_in_parallel, parse_tags
from ..._aws.control_plane_tags import has_joined, is_pinned_to_instance
from ..._aws.model import is_api_server_only
from ..._common.errors import PreconditionError, format_suggestions
from ..._common.json_types import Json
from ..._drift import ReasonsByInstance
from ..._kubernetes import lease
from ..._kubernetes.model import Node
from ..._kubernetes.own_pod import find_own_pod_uid
from ..._kubernetes.resources import KubernetesResources
from ..capacity.group_state import GroupState
from ..model.handover import Handover, HandoverStep
from ..model.impact import Impact
from ..model.request import GroupRequest, RolloutOptions
from ..model.snapshot import ClusterSnapshot, EtcdHealth
from ..model.spec import GroupTarget, Mode, RolloutSpec
from ..model.surge_limit import SurgeLimitKind
from ..model.workloads import Workloads
from ..strategies.selection import get_strategy
from . import etcd_data, preflight
from .account_pools import read_surge_pools
from .automatic_surge import apply_pools, choose_surge_limit
from .autoscaler_allowance import add_autoscaler_allowances, list_allowance_notes
from .batches import find_expired_instances
from .cloud_only import CloudOnlyPlan, plan_cloud_only
from .cluster_cache import ClusterCache
from .estimate import RolloutEstimate, estimate_rollout
from .etcd_health import read_api_server_health, read_etcd_health
from .gate_checks import find_gate_errors, list_gate_notes, report_passed_stop_time
from .identity import find_provider_id_errors, get_tagged_strategy, has_node, index_nodes_by_instance
from .impact import add_pending_workloads, assess_impact, find_permission_errors
from .initial_state import InitialState, build_initial_state
from .launch_checks import find_launch_errors
from .load_balancers import discover_load_balancers
from .own_node import find_own_node_errors, list_own_node_warnings
from .pod_fit import find_unschedulable_pods
from .rebalancing import may_relaunch_for_share
from .result import RolloutResult, build_outdated_rows, build_row

_SCHEDULED_ACTION_HORIZON = timedelta(hours=2)


@dataclass(frozen=True)
class RolloutPlan:
    requests: Sequence[GroupRequest]
    initial_state: InitialState
    leases: lease.LeaseStatus
    blockers: tuple[str, ...] = ()
    load_balancer_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    estimate: RolloutEstimate | None = None
    """None unless workers are launched."""
    impact: Impact = field(default_factory=Impact)

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self.initial_state.workloads.nodes

    @property
    def has_work(self) -> bool:
        return bool(self.initial_state.group_states or self.leases.expired_leases)

    def build_result(self) -> RolloutResult:
        replaced: list[Json] = []
        removed: list[Json] = []
        for state in self.initial_state.group_states:
            for instance in sorted(state.instances_to_remove, key=lambda instance: (instance.zone, instance.id)):
                row = build_row(
                    state.group.name, instance, state.get_node(instance), state.termination_reasons[instance.id]
                )
                (removed if instance.id in state.journal.removal_reasons else replaced).append(row)
        outdated = (
            row
            for request in self.requests
            for row in build_outdated_rows(
                request.group, self.initial_state.outdated[request.group.asg_name], self.nodes
            )
        )
        estimate = self.estimate.to_dict() if self.estimate else None
        at_risk = [
            build_row(state.group.name, instance, state.get_node(instance), reason)
            for state in self.initial_state.group_states
            for instance in sorted(state.instances, key=lambda instance: (instance.zone, instance.id))
            if (reason := state.target.at_risk_reasons.get(instance.id))
        ]
        result = RolloutResult(at_risk=at_risk, blockers=self.blockers, estimate=estimate, impact=self.impact.to_dict())
        if states := [state for state in self.initial_state.group_states if state.strategy.needs_handover(state)]:
            is_resumed = any(state.draining_instances or not has_joined(state.group) for state in states)
            handover = Handover(HandoverStep.START, len(states), is_resumed=is_resumed)
            result = replace(result, handover=handover.to_dict())
        return result.replace_rows(replaced, removed, outdated)

    def list_requested_reasons(self, asg_name: str) -> ReasonsByInstance:
        """Return the group's instances that only this run's options make outdated, such as max_node_age."""
        state = next(state for state in self.initial_state.group_states if state.name == asg_name)
        selected = {instance_id: (reason,) for instance_id, reason in state.journal.replacement_reasons.items()}
        return selected | find_expired_instances(state)

    def format_preview(self) -> str:
        states = self.initial_state.group_states
        lines = self.build_result().format_preview_lines()
        lines += self.estimate.format_lines() if self.estimate else []
        if any(state.target.is_partial and len(state.group.launch.zones) > 1 for state in states):
            lines.append("AWS picks the zone of a launch. A new node that leaves the zones uneven is drained again")
        if any(map(may_relaunch_for_share, states)):
            lines.append("AWS picks the purchase option of a launch. A new node with the wrong one is drained again")
        return "".join(f"{line}\n" for line in (*lines, *self.notes))


def plan_rollout(
    cache: ClusterCache, requests: Sequence[GroupRequest], options: RolloutOptions, mode: Mode = Mode.UPDATE
) -> RolloutPlan | CloudOnlyPlan:
    manager_errors = [
        f"Group {request.group.name} is managed by {request.group.manager}, which replaces its nodes itself. "
        "Change it there."
        for request in requests
        if request.group.manager
    ]
    if errors := [*options.validate_values(), *manager_errors, *_validate_timeline_file(options.timeline_file)]:
        raise PreconditionError(*errors, *find_gate_errors(cache, options))
    if options.cloud_only and mode is Mode.ABORT:
        raise PreconditionError(
            "state is aborted, but cloud_only=true would terminate instances without a drain. Remove cloud_only: an "
            "abort needs Kubernetes, and a cloud_only run leaves nothing to abort."
        )
    if options.cloud_only:
        return plan_cloud_only(cache, requests, options)
    workloads, journals = Workloads(cache.nodes), cache.stored_journals
    requests = [_attribute_stale_bootstraps(cache, request, options) for request in requests]
    initial_state = build_initial_state(requests, journals, workloads, options, mode, time.time())
    if initial_state.group_states:  # A run with nothing to do lists no pods.
        cache.resources.load_workloads()
        workloads = get_workloads(cache.resources)
        initial_state = build_initial_state(requests, journals, workloads, options, mode, time.time())
    stop_time = initial_state.spec.stop_time
    if stop_time is not None and stop_time <= time.time() and not initial_state.group_states:
        report_passed_stop_time(cache.session.progress, options, stop_time)
        return RolloutPlan(requests, initial_state, lease.LeaseStatus((), {}), tuple(find_gate_errors(cache, options)))
    subjects = {state.strategy.get_lease_subject(state.name) for state in initial_state.group_states}
    all_subjects = {get_strategy(request.group.role).get_lease_subject(request.group.asg_name) for request in requests}
    leases = cache.session.check_leases(subjects, if_present=all_subjects - subjects)
    errors = [
        *leases.errors,
        *find_gate_errors(cache, options),
        *_validate_instance_names(cache, requests, initial_state),
        *_find_record_errors(cache, requests, initial_state),
        *find_unjoined_group_errors(requests, initial_state),
    ]
    for warning in list_own_node_warnings(requests, initial_state):
        cache.session.progress.warn(warning)
    plan = RolloutPlan(requests, initial_state, leases, tuple(errors))
    return _run_preflight(cache, plan) if initial_state.group_states else plan


def find_unjoined_group_errors(requests: Sequence[GroupRequest], initial_state: InitialState) -> list[str]:
    """A node that is lost after its replacement has an up-to-date successor, so a rerun would report nothing to do."""
    spec = initial_state.spec
    if initial_state.group_states or spec.mode is not Mode.UPDATE or not spec.options.handover:
        return []
    return [
        f"No node is outdated, but control-plane group {request.group.name} has no instance that has joined etcd. "
        "Run repair_control_plane."
        for request in requests
        if request.group.role in request.roles
        and is_pinned_to_instance(request.group)
        and not has_joined(request.group)
    ]


def get_workloads(resources: KubernetesResources) -> Workloads:
    return Workloads(
        own_pod_uid=find_own_pod_uid(),
        pods=resources.pods.list_objects(),
        disruption_budgets=resources.disruption_budgets.list_objects(),
        volumes=resources.volumes.list_objects(),
        attachments=resources.attachments.list_objects(),
        nodes=index_nodes_by_instance(resources.nodes.list_objects()),
        daemon_sets=resources.daemon_sets.list_objects(),
        controllers={item.owner: item for informer in resources.controllers for item in informer.list_objects()},
        jobs={job.owner: job for job in resources.jobs.list_objects()},
    )


def read_relevant_etcd_health(spec: RolloutSpec) -> tuple[EtcdHealth, ...]:
    return read_etcd_health(spec.options.etcd) if _affects_control_plane(spec) else ()


def _affects_control_plane(spec: RolloutSpec) -> bool:
    return any(get_strategy(target.role).runs_control_plane for target in spec.targets.values())


def _run_preflight(cache: ClusterCache, plan: RolloutPlan) -> RolloutPlan:
    initial_state, auto_scaling = plan.initial_state, AutoScaling(cache.session.aws)
    requests = {request.group.asg_name: request for request in plan.requests}
    load_balancer_names, spec = discover_load_balancers(cache, initial_state)
    spec = replace(
        spec,
        voter_count=_count_voters(cache) if _affects_control_plane(spec) else 0,
        targets={
            state.name: _locate_etcd_data(cache, requests[state.name], state, spec.targets[state.name])
            for state in initial_state.group_states
        },
    )
    if spec.options.is_surge_automatic:
        spec = _limit_automatic_surge(cache, plan, spec)
    spec = add_autoscaler_allowances(cache, initial_state.group_states, spec)
    groups, workloads = {state.name: state.group for state in initial_state.group_states}, initial_state.workloads
    snapshot = ClusterSnapshot(
        time.time(),
        groups,
        initial_state.journals,
        workloads,
        etcd=read_relevant_etcd_health(spec),
        api_servers=read_api_server_health(cache.session.kube, spec.voter_count),
    )
    states = tuple(
        replace(state, snapshot=snapshot, spec=spec, target=spec.targets[state.name])
        for state in initial_state.group_states
    )
    unregistered_instances = [instance for state in states for instance in state.unregistered_instances]
    errors = [*plan.blockers, *preflight.find_blockers(states)]
    errors += find_provider_id_errors(cache.resources.nodes.list_objects(), unregistered_instances)
    scheduling_errors: Mapping[str | None, str] = {}
    if spec.mode is Mode.UPDATE:
        errors += [
            f"Group {group.name} has an Instance Refresh in progress. Wait for it, or run "
            "`aws autoscaling cancel-instance-refresh`."
            for group, is_refreshing in zip(
                groups.values(), map_in_parallel(auto_scaling.has_instance_refresh, groups), strict=True
            )
            if is_refreshing
        ]
        errors += [*find_launch_errors(cache, plan.requests, states), *find_own_node_errors(states)]
        scheduling_errors = find_unschedulable_pods(
            states, requests, workloads, _read_instance_types(cache.catalog, states)
        )
        errors += () if spec.options.allow_pending_pods else scheduling_errors.values()
    notes = [_format_resume_note(state) for state in states if state.name in initial_state.stored_journals]
    impact = assess_impact(states)
    errors += find_permission_errors(impact, cache.resources)
    impact = add_pending_workloads(impact, scheduling_errors if spec.options.allow_pending_pods else ())
    notes += preflight.list_notes(states, impact)
    notes += list_allowance_notes(states)
    notes += list_gate_notes(spec)
    notes += [
        f"Scheduled action {action} of {groups[name].name} is skipped if it falls due during the change"
        for name, action in auto_scaling.list_due_actions(_SCHEDULED_ACTION_HORIZON)
        if name in groups
    ]
    initial_state = replace(initial_state, spec=spec, group_states=states)
    is_launching = any(state.strategy.shares_run_limits and state.required_launch_capacity > 0 for state in states)
    estimate = estimate_rollout(states, spec) if is_launching and spec.mode is Mode.UPDATE else None
    return RolloutPlan(
        plan.requests, initial_state, plan.leases, tuple(errors), load_balancer_names, notes, estimate, impact
    )


def _limit_automatic_surge(cache: ClusterCache, plan: RolloutPlan, spec: RolloutSpec) -> RolloutSpec:
    """The limit is chosen again, as `spec` has the deregistration delay. No pool can lower a surge of 1."""
    states = [state for state in plan.initial_state.group_states if state.can_surge and state.instances_to_remove]
    spec = replace(spec, surge_limit=choose_surge_limit(states, spec))
    if spec.max_surge == 1:
        return spec
    requests = {request.group.asg_name: request for request in plan.requests}
    spec = apply_pools(spec, states, read_surge_pools(cache, states, requests))
    if spec.surge_limit.kind is SurgeLimitKind.UNKNOWN_QUOTA:
        cache.session.progress.warn(f"The surge of {spec.max_surge} is limited by {spec.surge_limit.description}.")
    return spec


def _attribute_stale_bootstraps(cache: ClusterCache, request: GroupRequest, options: RolloutOptions) -> GroupRequest:
    """A new config hash explains a missing Node only for an instance that was still booting, in the right cluster."""
    if not request.stale_bootstrap_instances:
        return request
    control_plane_groups = (group for group in cache.described_groups if get_tagged_strategy(group).runs_control_plane)
    if not any(has_node(group, cache.nodes) for group in control_plane_groups):
        return request
    now = time.time()
    max_age = max(options.ready_timeout, RolloutOptions.ready_timeout)
    booting_ids = {
        instance.id for instance in request.group.current_instances if now - (instance.launched_at or now) < max_age
    }
    return replace(request, launched_ids=request.launched_ids | (request.stale_bootstrap_instances & booting_ids))


def _find_record_errors(
    cache: ClusterCache, requests: Sequence[GroupRequest], initial_state: InitialState
) -> list[str]:
    """An invalid record blocks only a group that has work. A group with an invalid journal may have work to abort."""
    asg_names = [state.name for state in initial_state.group_states]
    errors = cache.get_record_errors(asg_names) if asg_names else []
    for error in cache.journal_listing.get_errors(request.group.asg_name for request in requests):
        if initial_state.spec.mode is Mode.ABORT:
            errors.append(error)
        elif error not in errors:
            cache.session.progress.warn(error)
    return errors


def _validate_timeline_file(path: str | None) -> list[str]:
    if not path:
        return []
    file = Path(path)
    is_writable = not file.is_dir() and os.access(file if file.exists() else file.parent, os.W_OK)
    return [] if is_writable else [f"Cannot write timeline_file {path}. Give a file in a writable directory."]


def _validate_instance_names(
    cache: ClusterCache, requests: Sequence[GroupRequest], initial_state: InitialState
) -> list[str]:
    """A name that no longer exists may be one that an earlier run replaced, which is not an error."""
    nodes = cache.nodes
    instance_ids = {instance.id for request in requests for instance in request.group.instances}
    known_names = instance_ids | {nodes[instance_id].name for instance_id in instance_ids & nodes.keys()}
    other_names = {name for node in nodes.values() for name in (node.name, node.instance_id)} - known_names
    is_resumed = any(
        state.journal.replacement_reasons and state.name in initial_state.stored_journals
        for state in initial_state.group_states
    )
    errors = []
    for name in initial_state.spec.options.instances:
        if name in known_names or (is_resumed and name not in other_names):
            continue
        if AutoScaling(cache.session.aws).was_terminated(name) or (
            name not in other_names and cache.resources.has_node_events(name)
        ):
            cache.session.progress.warn(f"{name} is already terminated, so there is nothing to replace.")
        else:
            suggestions = format_suggestions(name, known_names)
            errors.append(
                f"instances has {name}, which is not an instance or node of the selected groups. {suggestions}"
            )
    return errors


def _locate_etcd_data(
    cache: ClusterCache, request: GroupRequest, state: GroupState, target: GroupTarget
) -> GroupTarget:
    if state.strategy.runs_control_plane:
        return replace(target, durable_etcd_data=request.has_durable_etcd_data())
    if state.has_nodes:
        return replace(target, etcd_evidence=etcd_data.find_node_evidence(state.group, state.snapshot.workloads))
    if all(instance.id in state.journal.launched_ids for instance in state.instances_to_remove):
        return target
    return replace(target, etcd_evidence=etcd_data.find_aws_evidence(state.group, cache.name))


def _count_voters(cache: ClusterCache) -> int:
    control_plane_ids = {instance_id for instance_id, node in cache.nodes.items() if node.is_control_plane}
    instance_count = sum(
        group["DesiredCapacity"]
        for group in cache.described_groups
        if not is_api_server_only(parse_tags(group.get("Tags")))
        and (get_tagged_strategy(group).runs_control_plane or has_node(group, control_plane_ids))
    )
    return max(instance_count, AutoScaling(cache.session.aws).count_etcd_members(cache.name))


def _read_instance_types(catalog: Catalog, states: Sequence[GroupState]) -> dict[str, InstanceType]:
    """Return the types of the groups that launch instances, before and after the change."""
    names = {
        name
        for state in states
        if state.instances_to_remove and state.target_capacity
        for name in (*state.group.launch.instance_types, *(instance.type for instance in state.active_instances))
    }
    return {
        instance_type.name: instance_type
        for instance_type in map_in_parallel(catalog.find_instance_type, names)
        if instance_type
    }


def _format_resume_note(state: GroupState) -> str:
    verb = "Finishes" if state.spec.mode is Mode.UPDATE else "Aborts"
    return f"{verb} the change of {state.group.name} that began at {state.journal.build_summary()['started']}"
