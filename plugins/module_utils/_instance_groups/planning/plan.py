"""Plans one instance_group call, without any write: each group's change, and the instances to remove."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..._aws.model import Sizes
from ..._common.errors import PreconditionError
from ..._common.mappings import compute_patch
from ..._drift import ReasonsByInstance, find_outdated_instances
from ..._kubernetes.lease import LeaseStatus
from ..._rollout.model.journal import REBALANCING
from ..._rollout.model.request import GroupRequest
from ..._session import Session
from ..backends.selection import select_backend
from ..definition.backend import AutoscalerSpecs, GroupBackend
from ..definition.change import GroupChange
from ..discovery.bootstrap import find_stale_bootstrap_instances
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.kubernetes_view import KubernetesView
from ..discovery.request import InstanceGroupRequest
from ..spec.fields import LAUNCH_FIELDS, SIZE_FIELDS
from ..validation import capacity, policy_checks, spot
from . import rollback
from .deletion import GroupDeletion, plan_deletion
from .planner import plan_change
from .selection import GroupSelection, needs_group_roles, select_groups
from .size_requests import plan_size_request
lazy from ..._rollout.planning.cloud_only import CloudOnlyPlan
lazy from ..._rollout.planning.gate_checks import find_gate_errors, report_passed_stop_time
lazy from ..._rollout.planning.plan import RolloutPlan, plan_rollout

type _Rollout = RolloutPlan | CloudOnlyPlan
"""A dataclass evaluates its annotations, which without this alias would import the engine."""


@dataclass
class InstanceGroupPlan:
    cluster: ClusterGroups
    backend: GroupBackend
    """The cluster's. Each change and deletion has its group's."""
    request: InstanceGroupRequest
    unlisted_names: list[str] = field(default_factory=list)
    changes: list[GroupChange] = field(default_factory=list)
    deletions: list[GroupDeletion] = field(default_factory=list)
    postponed_deletions: set[str] = field(default_factory=set)
    """Set by the run: the Auto Scaling groups of `deletions` that still had instances at stop_at."""
    group_requests: list[GroupRequest] = field(default_factory=list)
    rollout: _Rollout | None = None
    leases: LeaseStatus | None = None
    """Of the groups that are not in `rollout`, but for which a killed run may have left a Lease."""
    autoscaler_diff_lines: list[str] = field(default_factory=list)

    @property
    def kubernetes(self) -> KubernetesView:
        return self.cluster.kubernetes

    @property
    def autoscaler_specs(self) -> AutoscalerSpecs:
        """The specs that the cluster-autoscaler add-on must match."""
        specs: AutoscalerSpecs = {}
        for change in self.changes:
            specs |= change.backend.build_autoscaler_specs(change.asg_name, change.resolved)
        for deletion in self.deletions:
            specs |= deletion.backend.build_autoscaler_specs(deletion.asg_name, None)
        return specs

    def is_in_rollout(self, asg_name: str) -> bool:
        return any(request.group.asg_name == asg_name for request in self.group_requests)

    def find_outdated_instances(self, change: GroupChange) -> ReasonsByInstance:
        return find_outdated_instances(change.updated_group, self.kubernetes.nodes) if change.updated_group else {}


def plan_groups(session: Session, request: InstanceGroupRequest) -> InstanceGroupPlan:
    cluster = ClusterGroups(session, request.cluster, request.state_store)
    plan, is_rollback = InstanceGroupPlan(cluster, select_backend(cluster), request), request.state == "rolled_back"
    reads_records = is_rollback or request.resumed_edits is not None
    if reads_records or (cluster.list_untagged_groups() and needs_group_roles(plan.backend, request)):
        _connect_kubernetes(plan, is_required=reads_records)
    selection = select_groups(plan.backend, request)
    plan.unlisted_names = selection.unlisted_names
    errors = _plan_selected_groups(plan, selection)
    if not plan.kubernetes.client and not errors and _needs_kubernetes(plan):
        _connect_kubernetes(plan, is_required=request.roll)
        if cluster.inferred_control_plane_groups or plan.kubernetes.journals:  # Roles or baseline sizes have changed.
            errors = _plan_selected_groups(plan, selection)
    if request.roll and plan.kubernetes.client and not errors and any(map(plan.find_outdated_instances, plan.changes)):
        cluster.cache.resources.start_loading_workloads()
    errors += [*selection.errors, *request.options.validate_values(), *_find_policy_errors(plan)]
    if not errors or plan.kubernetes.client:
        errors += _plan_instance_removals(plan)
    if plan.kubernetes.client and (asg_names := _find_partly_finalized_groups(plan)):
        plan.leases = session.check_leases((), if_present=asg_names)
        errors += plan.leases.errors
    if errors:
        raise PreconditionError(*errors)
    stop_time = request.options.get_stop_time(time.time())
    if stop_time is not None and stop_time <= time.time() and not _continues_handover(plan):
        # Without its roll, nothing would verify a new definition before the autoscaler launches from it.
        report_passed_stop_time(session.progress, request.options, stop_time)
        rollout = None if plan.rollout and plan.rollout.has_work else plan.rollout
        return InstanceGroupPlan(cluster, plan.backend, request, plan.unlisted_names, rollout=rollout)
    plan.changes = [
        change if plan.is_in_rollout(change.asg_name) else plan_size_request(cluster, change) for change in plan.changes
    ]
    if plan.kubernetes.client and (specs := plan.autoscaler_specs):
        plan.autoscaler_diff_lines = plan.backend.format_autoscaler_diff(specs)
    for warning in _list_plan_warnings(plan):
        session.progress.warn(warning)
    return plan


def _plan_selected_groups(plan: InstanceGroupPlan, selection: GroupSelection) -> list[str]:
    """Set `plan.changes` and `plan.deletions`, and return the errors."""
    cluster, errors = plan.cluster, list[str]()

    def plan_each_group[Planned](names: Iterable[str], plan_group: Callable[[str], Planned]) -> Iterator[Planned]:
        for name in names:
            try:
                policy_checks.check_not_managed(cluster.find_group(name))
                yield plan_group(name)
            except PreconditionError as error:
                errors.extend(error.errors)

    def plan_group_change(name: str) -> GroupChange:
        if plan.request.state != "rolled_back":
            return plan_change(cluster, name, selection.edits[name])
        [group] = cluster.load_groups([name])
        return plan_change(cluster, name, rollback.build_rollback_edit(cluster, group))

    plan.changes = list(plan_each_group(selection.edits, plan_group_change))
    plan.deletions = list(plan_each_group(selection.names_to_delete, lambda name: plan_deletion(cluster, name)))
    return errors


def _continues_handover(plan: InstanceGroupPlan) -> bool:
    handover = plan.request.options.handover
    return bool(handover and handover.is_started and plan.rollout and plan.rollout.has_work)


def _needs_kubernetes(plan: InstanceGroupPlan) -> bool:
    """Importing its client takes as long as the rest of a run that changes nothing."""

    def may_have_work(change: GroupChange) -> bool:
        may_be_rolling = change.observed_group and change.observed_group.suspended_processes & REBALANCING
        return bool(change.has_writes or may_be_rolling or plan.find_outdated_instances(change))

    return bool(plan.request.roll or plan.autoscaler_specs or plan.deletions or any(map(may_have_work, plan.changes)))


def _connect_kubernetes(plan: InstanceGroupPlan, *, is_required: bool) -> None:
    try:
        plan.cluster.connect_kubernetes()
    except PreconditionError as error:
        # Another cluster's kubeconfig blocks a change of definition, but never an emergency scale-up.
        if (
            is_required
            or any(deletion.has_writes for deletion in plan.deletions)
            or any(change.is_lowering_sizes or rollback.build_rollback_record(change) for change in plan.changes)
        ):
            raise
        plan.cluster.kubernetes = KubernetesView(error=error)
    if is_required and plan.kubernetes.error and not plan.request.options.cloud_only:
        raise plan.kubernetes.error


def _find_policy_errors(plan: InstanceGroupPlan) -> Iterator[str]:
    for change in plan.changes:
        yield from policy_checks.validate_change(change, plan.request)
        if not plan.request.allow_undrained_spot and (plan.kubernetes.client or plan.kubernetes.error):
            yield from spot.find_undrained_spot_errors(change, plan.kubernetes.client)
    for deletion in plan.deletions:
        if deletion.has_writes:
            yield from policy_checks.validate_deletion(deletion.name, deletion.group, plan.request)


def _plan_instance_removals(plan: InstanceGroupPlan) -> list[str]:
    """Set `plan.group_requests` and `plan.rollout`, and return the errors."""
    options = plan.request.options
    requests = [request for change in plan.changes if (request := _build_group_request(plan, change))]
    requests += [
        # AWS rejects a maximum below the on-demand base.
        GroupRequest(group, replace=False, sizes=Sizes(0, group.launch.on_demand_base, 0))
        for deletion in plan.deletions
        if (group := deletion.group) and (group.current_instances or group.asg_name in plan.kubernetes.journals)
    ]
    if not requests:
        return []
    if options.validate_values():
        return list(find_gate_errors(plan.cluster.cache, options))
    moved_names = {change.name for change in plan.changes if change.moves_instances}
    rolled_names = {request.group.name for request in requests if request.replace}
    if plan.request.roll and (names := ", ".join(sorted(moved_names - rolled_names))):
        return [
            f"The zones or the on-demand share of {names} change, which needs a roll, but rolling_update has "
            "drainAndTerminate=false. Make the change in a call that names the group."
        ]
    if options.cloud_only and (shrinking_names := [request.group.name for request in requests if request.sizes]):
        return [
            "cloud_only replaces named instances, and can neither shrink nor delete a group. Do that for "
            f"{', '.join(shrinking_names)} in a call without cloud_only."
        ]
    if plan.kubernetes.error and not options.cloud_only:
        names = ", ".join(request.group.name for request in requests)
        return [f"Removing instances of {names} needs a drain. {plan.kubernetes.error}"]
    rollout = plan_rollout(plan.cluster.cache, requests, options)
    if rollout.blockers and not any(request.replace or request.sizes for request in requests):
        # A definition can be changed even while the instances that it invalidates cannot be replaced.
        plan.cluster.session.progress.warn(format_stale_bootstrap_warning(requests, rollout.blockers))
        return []
    plan.group_requests, plan.rollout = requests, rollout
    new_names = ", ".join(change.name for change in plan.changes if not change.observed_group)
    if rollout.blockers and new_names and plan.deletions:
        advice = f"New groups do not count as capacity for evicted pods. Create {new_names} first, without prune."
        return [*rollout.blockers, advice]
    return list(rollout.blockers)


def format_stale_bootstrap_warning(requests: Sequence[GroupRequest], blockers: Sequence[str]) -> str:
    instance_ids = sorted(instance_id for request in requests for instance_id in request.stale_bootstrap_instances)
    return (
        f"{', '.join(instance_ids)} booted with an earlier node config, and can no longer join. They cannot be "
        f"replaced now: {' '.join(blockers)}"
    )


def _build_group_request(plan: InstanceGroupPlan, change: GroupChange) -> GroupRequest | None:
    resolved, group = change.resolved, change.observed_group
    if not group:
        return None
    changes_launch = resolved.scope.has_any_field(*LAUNCH_FIELDS) or (
        change.template_change and change.template_change.has_writes
    )
    stale_ids = frozenset[str]()
    if plan.kubernetes.client and changes_launch:
        stale_ids = find_stale_bootstrap_instances(group, change.definition.template_data, plan.kubernetes.nodes)
    if not (plan.request.roll or change.is_scale_in or stale_ids or _is_resuming_scale_in(plan, change)):
        return None
    record = plan.kubernetes.rollback_records.get(group.asg_name)
    is_revert = change.launch != group.launch and (
        plan.request.state == "rolled_back" or rollback.is_revert(change, record)
    )
    request = GroupRequest(
        group,
        replace=plan.request.roll,
        launch=change.launch if change.launch != group.launch else None,
        sizes=change.sizes if change.is_lowering_sizes else None,
        stale_bootstrap_instances=stale_ids,
        subnet_ids=change.definition.group.get("VPCZoneIdentifier"),
        launched_ids=rollback.list_reverted_instances(change.backend, group, record) if is_revert else frozenset(),
    )
    request = change.backend.add_group_readers(request, change.definition)
    is_named = bool(plan.request.name or plan.request.names or plan.request.options.instances)
    return change.backend.apply_rollout_limits(request, resolved.spec, is_named=is_named)


def _find_partly_finalized_groups(plan: InstanceGroupPlan) -> set[str]:
    """Return the groups whose removal has only its last writes left, for which a killed run may have a Lease."""
    asg_names = {deletion.asg_name for deletion in plan.deletions} | {
        change.asg_name
        for change in plan.changes
        if change.resolved.group
        and not change.is_lowering_sizes
        and change.resolved.spec.get("maxSize", 0) < change.resolved.source_spec.get("maxSize", 0)
    }
    return {asg_name for asg_name in asg_names if not plan.is_in_rollout(asg_name)}


def _is_resuming_scale_in(plan: InstanceGroupPlan, change: GroupChange) -> bool:
    """A scale-in interrupted at its end has no size left to lower, but still has its suspensions and protection."""
    edit, group = change.resolved.edit, change.resolved.group
    if not (journal := plan.kubernetes.journals.get(change.asg_name)):
        return False
    if plan.request.resumed_edits is not None:
        return True
    if journal.shrink_sizes and change.sizes.desired > journal.shrink_sizes.desired:
        return False  # The call requests more instances than that scale-in would leave.
    sets_sizes = edit.values.keys() & SIZE_FIELDS or edit.desired_capacity is not None
    return bool(journal.removal_reasons and sets_sizes and group and change.sizes == group.sizes)


def _list_plan_warnings(plan: InstanceGroupPlan) -> Iterator[str]:
    for change in plan.changes:
        yield from policy_checks.list_change_warnings(change, plan.request)
    yield from capacity.list_capacity_warnings(plan.cluster.session, plan.changes)
    yield from plan.cluster.validate_names([deletion.name for deletion in plan.deletions if not deletion.has_writes])
    if not plan.kubernetes.error:
        return
    running = [
        (change, group) for change in plan.changes if (group := change.observed_group) and group.current_instances
    ]
    consequences = {
        "no rollback record is kept": any(map(rollback.build_rollback_record, plan.changes)),
        "running Nodes keep their labels": any(
            compute_patch(*(spec.get("nodeLabels", {}) for spec in change.aws_specs)) for change, _ in running
        ),
        "instances that are booting now may never join": any(
            find_stale_bootstrap_instances(group, change.definition.template_data, ()) for change, group in running
        ),
        "the cluster-autoscaler add-on keeps its old bounds": plan.autoscaler_specs,
    }
    if applicable := [consequence for consequence, applies in consequences.items() if applies]:
        yield f"Without Kubernetes, {'; '.join(applicable)}. {plan.kubernetes.error}"
