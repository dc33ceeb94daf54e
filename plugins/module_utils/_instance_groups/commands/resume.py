"""Finishes unfinished changes from their records, and closes the records of those that are aborted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._common.errors import NodeopsError, PreconditionError
from ..._common.json_types import Json
from ..._rollout.model.change_record import ChangeKind
from ..._rollout.model.request import RolloutOptions
from ..._rollout.model.stored_options import DATA_LOSS_OPTIONS, encode_options, select_changed_options
from ..._rollout.planning.result import RolloutResult
from ..._rollout.runtime.change_recorder import forget_groups
from ..backends.selection import select_backend
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.request import InstanceGroupRequest
from ..discovery.unfinished_changes import UnfinishedChange, list_unfinished_changes
from ..planning.plan_digest import digest_abort
from ..planning.resumption import build_repair_edit, build_resume_edit, build_resume_options, find_resume_errors
from ..spec.edit import SpecEdit
from .change_status import format_options
from .group_change import run_group_change
from .review import PlanReview, ReviewedPlan, ReviewOptions, record_precondition_error
from .rolling_update import run_rolling_update

type _Step = Callable[[ReviewOptions], Json]
"""Plans from new reads, and outside check mode executes the plan."""

_RESULT_KEYS = (*RolloutResult().to_dict(), "changed", "diff", "plan_id")
_ROW_KEYS = ("replaced", "removed", "at_risk", "outdated")


def run_resume(
    cluster: ClusterGroups, names: Sequence[str], overrides: Mapping[str, Any], review: ReviewOptions
) -> Json:
    """`overrides` are the fields of `RolloutOptions` that the task gave."""
    with record_precondition_error(cluster.session.progress, cluster.name, review):
        steps = _plan_steps(cluster, names, overrides)
        if len(steps) > 1 and (review.plan_id or review.plan_file):
            raise PreconditionError(
                f"plan_id and plan_file cover one change, but {len(steps)} are unfinished. Select one with group."
            )
    if not steps:
        return _review_empty_plan(cluster, review)
    if len(steps) == 1:
        return steps[0](review)
    # Every change is checked before the first write, and planned again when its turn comes.
    results = [step(replace(review, check_mode=True)) for step in steps]
    if not review.check_mode:
        results = []
        for step in steps:
            try:
                results.append(step(review))
            except NodeopsError as error:
                if results:
                    error.result.update(_merge_rows([*results, error.result]), changed=True)
                raise
    return _merge_results(results)


def run_abort(cluster: ClusterGroups, names: Sequence[str], options: RolloutOptions, review: ReviewOptions) -> Json:
    """A change that failed or was killed may have a record and no journal, which the engine would not notice."""
    result = run_rolling_update(cluster, names, (), options, review, abort=True)
    cache, short_names = cluster.cache, set(map(cluster.get_short_name, names))
    recorded_names = {
        asg_name: change.operation.groups[asg_name].name
        for asg_name, change in cache.changes_by_group.items()
        if asg_name not in cache.stored_journals
        and (not names or change.operation.groups[asg_name].name in short_names)
    }
    if not recorded_names:
        return result
    verb = "would clear" if review.check_mode else "clearing"
    message = f"{verb} the record of the last change of {', '.join(sorted(recorded_names.values()))}"
    cluster.session.progress.report_event("close", message)
    if not review.check_mode:
        forget_groups(cache, recorded_names)
    return result | {"changed": True}


def _plan_steps(cluster: ClusterGroups, names: Sequence[str], overrides: Mapping[str, Any]) -> list[_Step]:
    if overrides.get("cloud_only"):
        raise PreconditionError("state is resumed, which needs Kubernetes, but cloud_only is true. Remove cloud_only.")
    # max_surge=0 may rely on a stored max_unavailable, so the merged options are validated again for each change.
    if errors := RolloutOptions(**{"max_unavailable": "1", **overrides}).validate_values():
        raise PreconditionError(*errors)
    cluster.connect_kubernetes()
    if cluster.kubernetes.error:
        raise cluster.kubernetes.error
    cache, changes = cluster.cache, list[UnfinishedChange]()
    for change in list_unfinished_changes(cluster, names):
        if change.record.outcome and change.record.outcome.is_reverted:
            cluster.session.progress.warn(
                f"The change {change.describe_origin()} failed and was undone, so it is not resumed."
            )
        else:
            changes.append(change)
    recorded_names = {name for change in changes for name in change.group_names}
    errors = cluster.validate_names(name for name in names if name not in recorded_names)
    errors += [error for change in changes for error in find_resume_errors(cluster, change, overrides)]
    groups = cluster.load_groups(map(cluster.get_short_name, names) if names else cluster.list_group_names())
    errors += cache.journal_listing.get_errors(group.asg_name for group in groups)
    # An invalid record may be the one that says that a journal's change had gates or hooks.
    if not changes or any(change.change_id is None for change in changes):
        errors += cache.change_listing.errors.values()
    if errors:
        raise PreconditionError(*errors)
    steps: list[_Step] = [partial(_resume_change, cluster, change, overrides) for change in changes]
    unrecorded_groups = [group for group in groups if group.name not in recorded_names and not group.manager]
    mismatches = select_backend(cluster).find_hash_mismatches(unrecorded_groups)
    if edits := {group.name: build_repair_edit(cluster, group) for group in groups if mismatches.get(group.name)}:
        request = InstanceGroupRequest(
            cluster.name, state_store=cache.state_store, options=RolloutOptions(**overrides), resumed_edits=edits
        )
        steps.append(lambda review: _select_result_keys(run_group_change(cluster.session, request, review)))
    return steps


def _resume_change(
    cluster: ClusterGroups, change: UnfinishedChange, overrides: Mapping[str, Any], review: ReviewOptions
) -> Json:
    session, operation = cluster.session, change.record.operation
    options, replaces_nodes = build_resume_options(change, overrides)
    settings = format_options(select_changed_options(encode_options(options)))
    session.progress.report_event(
        "resume", f"resuming the change {change.describe_origin()}, with {settings or 'default options'}"
    )
    if not change.change_id and "max_surge" not in overrides:
        session.progress.warn(
            f"The options of the change {change.describe_origin()} are not recorded. It is resumed with the surge that "
            f"it has (max_surge={options.max_surge}), and otherwise with the defaults."
        )
    if dropped := [
        name for name in change.record.unstored_options if name in DATA_LOSS_OPTIONS and name not in overrides
    ]:
        session.progress.warn(f"The change ran with {', '.join(dropped)}, which applies only if it is given again.")
    current = cluster.reload_cluster()
    if operation.kind is ChangeKind.ABORT:
        result = run_rolling_update(current, change.group_names, (), options, review, abort=True)
    elif operation.kind is not ChangeKind.ROLL:
        request = InstanceGroupRequest(
            cluster.name,
            "rolled_back" if operation.kind is ChangeKind.ROLLBACK else "present",
            cluster.cache.state_store,
            # Naming a group overrides kops's drainAndTerminate=false.
            names=change.group_names
            if all(item.replaces_nodes or item.is_deleted for item in operation.groups.values())
            else (),
            roll=replaces_nodes,
            options=options,
            allow_external_owner=operation.allow_external_owner,
            allow_undrained_spot=operation.allow_undrained_spot,
            resumed_edits=_build_edits(cluster, change),
        )
        result = _select_result_keys(run_group_change(session, request, review))
    elif replaces_nodes:
        result = run_rolling_update(current, change.group_names, (), options, review, abort=False)
    else:
        result = _review_empty_plan(cluster, review)
    _close_record(cluster, change, check_mode=review.check_mode, has_run=result["changed"])
    return result | {"changed": True}


def _build_edits(cluster: ClusterGroups, change: UnfinishedChange) -> dict[str, SpecEdit | None]:
    edits = {
        operation.name: build_resume_edit(cluster, operation) for operation in change.record.operation.groups.values()
    }
    groups = [group for group in change.groups.values() if edits[group.name] == SpecEdit()]
    mismatches = select_backend(cluster).find_hash_mismatches(groups)
    return edits | {group.name: build_repair_edit(cluster, group) for group in groups if mismatches.get(group.name)}


def _close_record(cluster: ClusterGroups, change: UnfinishedChange, *, check_mode: bool, has_run: bool) -> None:
    """The engine replaces the record only for the groups that still had work."""
    session = cluster.session
    if check_mode and has_run:
        return
    leases = session.check_leases((), if_present=change.lease_subjects)
    if leases.errors:
        raise PreconditionError(*leases.errors)
    if not check_mode:
        with session.hold_leases(leases):
            forget_groups(cluster.cache, change.record.operation.groups.keys() - change.journals.keys())


def _review_empty_plan(cluster: ClusterGroups, review: ReviewOptions) -> Json:
    result = RolloutResult().to_dict() | {"changed": False}
    digest = digest_abort((cluster.session.aws.region, cluster.name), (), {})
    cluster.session.progress.report_event("resume", "no node or definition is left to change")
    plan = ReviewedPlan(cluster.cache, result, "", lambda: digest, lambda: result, True)
    return PlanReview(cluster.session, cluster.name, review, RolloutOptions()).run_plan(plan)


def _select_result_keys(result: Json) -> Json:
    return {key: result[key] for key in _RESULT_KEYS if key in result}


def _merge_rows(results: Sequence[Json]) -> Json:
    return {key: [row for result in results for row in result.get(key, ())] for key in _ROW_KEYS}


def _merge_results(results: Sequence[Json]) -> Json:
    """An estimate and a plan id each describe one change."""
    return _merge_rows(results) | {
        "changed": True,
        "blockers": [],
        "estimate": None,
        "plan_id": None,
        "impact": {key: [item for result in results for item in result["impact"][key]] for key in results[0]["impact"]},
        "diff": {"prepared": "".join(result.get("diff", {}).get("prepared", "") for result in results)},
    }
