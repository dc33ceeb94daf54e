"""Executes a plan while holding the Leases of its groups."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..._aws.model import Group
from ..._common.errors import CancelledError, NodeopsError, PreconditionError
from ..._common.json_types import Json
from ..._drift import find_outdated_instances
from ..._kubernetes import lease
from ..._kubernetes.cluster_identity import LeaseLostError
from ..gates.control_plane import describe_control_plane_health
from ..model.change_record import ChangeOperation, EndState, Outcome
from ..model.handover import HandoverPause
from ..model.request import DefinitionHooks
from ..planning.cloud_only import CloudOnlyPlan
from ..planning.cluster_cache import ClusterCache
from ..planning.next_command import format_advice
from ..planning.plan import RolloutPlan
from ..planning.result import RolloutResult, build_outdated_rows
from .cancellation import CancellationCleanup
from .change_recorder import ChangeRecorder, forget_groups
from .cloud_only import run_cloud_only
from .cluster_client import ApiClusterClient
from .definitions import DefinitionTracker
from .diagnosis import FailureDiagnosis
from .loop import ReconcileLoop
from .reporter import Reporter


def run_rollout(
    cache: ClusterCache,
    plan: RolloutPlan | CloudOnlyPlan,
    hooks: DefinitionHooks,
    *,
    redefined_groups: Collection[str] = (),
    verify_definitions: Callable[[Sequence[Group] | None], None] = lambda _: None,
    operation: ChangeOperation | None = None,
) -> RolloutResult:
    """`cache` is the one that `plan` was made from. `redefined_groups` are those that `hooks` gives a new definition.

    `verify_definitions` raises if one of the given groups, or with None any group, does not launch what was requested.
    """
    if plan.blockers:
        raise PreconditionError(*plan.blockers)
    if isinstance(plan, RolloutPlan) and plan.initial_state.group_states:
        recorder = ChangeRecorder(cache, plan, operation or ChangeOperation())

        def write_definitions() -> None:
            hooks.write_definitions()
            recorder.record_written_definitions()

        definitions = DefinitionTracker(
            cache, plan, replace(hooks, write_definitions=write_definitions), redefined_groups
        )
        return _run_loop(cache, plan, definitions, recorder, verify_definitions)
    if isinstance(plan, RolloutPlan) and plan.has_work:
        # Deletes the Leases of a run that was killed after closing its journals.
        with cache.session.hold_leases(plan.leases):
            _forget_finished_rolls(cache, plan)
    hooks.write_definitions()
    if isinstance(plan, CloudOnlyPlan):
        run_cloud_only(cache, plan)
    hooks.finish_change()
    return plan.build_result()


def _run_loop(
    cache: ClusterCache,
    plan: RolloutPlan,
    definitions: DefinitionTracker,
    recorder: ChangeRecorder,
    verify_definitions: Callable[[Sequence[Group] | None], None],
) -> RolloutResult:
    session, spec, hooks = cache.session, plan.initial_state.spec, definitions.build_hooks()
    holder_identity = lease.create_holder_identity()
    reporter = Reporter(session.progress, spec, {row["instance"] for row in plan.build_result().replaced})
    client = ApiClusterClient(cache, plan, hooks, reporter)
    cache.resources.start_watches()
    with session.hold_leases(plan.leases, holder_identity):
        journals, planned_journals = client.read_journals(), plan.initial_state.stored_journals
        if changed_names := [name for name in spec.targets if journals.get(name) != planned_journals.get(name)]:
            raise PreconditionError(
                f"Another run changed {', '.join(changed_names)} while this one was planning. Run the command again."
            )
        loop = ReconcileLoop(
            client,
            spec,
            definitions.build_journals(),
            journals,
            verify_definitions=verify_definitions,
            revert_unjournaled_groups=definitions.revert_unjournaled_groups,
        )
        recorder.record_start()
        try:
            loop.run()
            if errors := [
                group.unfinished_reason or "" for group in loop.unfinished_groups if not group.may_be_unfinished
            ]:
                raise NodeopsError(" ".join(errors))
            hooks.finish_change()
            verify_definitions(None)
        except HandoverPause as pause:
            pause.result = _collect_result(plan, reporter).to_dict() | {"handover": pause.handover.to_dict()}
            raise
        except NodeopsError as error:
            cleanup = (
                CancellationCleanup(cache, plan, client, holder_identity) if isinstance(error, CancelledError) else None
            )
            if cleanup:
                outcomes = [cleanup.restore_nodes_and_scaling(loop.get_open_journals())]
                session.progress.report_event("cancel", f"cancelled. {outcomes[0]}")
            else:
                outcomes = definitions.describe_outcomes()
            outdated_ids = {state.name: state.drift_reasons.keys() for state in plan.initial_state.group_states}
            diagnosis = FailureDiagnosis(error, loop.snapshot_before_cleanup, spec, outdated_ids)
            outcomes += describe_control_plane_health(reporter.snapshot, spec) if reporter.snapshot else []
            message = " ".join([str(error), *outcomes, *diagnosis.describe_workloads()])
            outcome = diagnosis.build_outcome(
                message,
                recorder.record.operation.kind,
                _list_revertible_groups(cache, plan, definitions),
                is_reverted=definitions.is_reverted and not loop.unfinished_groups and not loop.get_open_journals(),
            )
            if not isinstance(error, LeaseLostError):
                _record_outcome(cache, recorder, outcome, cleanup)
                message += f"\n{format_advice(cache, replace(recorder.record, outcome=outcome))}"
            error.args = (message,)
            planned = plan.build_result()
            unfinished_rows = reporter.list_unfinished_rows([*planned.replaced, *planned.removed])
            error.result.update(_collect_result(plan, reporter).to_dict(), changed=True, unfinished=unfinished_rows)
            raise
        except Exception as error:
            cause = f"Internal error in nodeops.aws: {type(error).__name__}."
            _record_outcome(cache, recorder, Outcome(EndState.FAILED, time.time(), cause), None)
            raise
        try:
            with session.ignore_cancellation():
                recorder.record_success(loop.unfinished_groups)
        except NodeopsError as error:
            session.progress.warn(f"The change is finished, but status will show it until resume is run. {error}")
    for group in loop.unfinished_groups:
        session.progress.warn(group.unfinished_reason or "")
    if notice := _format_stop_notice(plan, reporter):
        session.progress.report_event("stop", notice)
        session.progress.warn(notice)
    return _collect_result(plan, reporter)


def _record_outcome(
    cache: ClusterCache, recorder: ChangeRecorder, outcome: Outcome, cleanup: CancellationCleanup | None
) -> None:
    try:
        if cleanup:
            cleanup.write_in_remaining_time(partial(recorder.record_outcome, outcome))
        else:
            recorder.record_outcome(outcome)
    except NodeopsError as error:
        cache.session.progress.warn(f"The outcome is not recorded, so status will show an interruption. {error}")


def _list_revertible_groups(cache: ClusterCache, plan: RolloutPlan, definitions: DefinitionTracker) -> set[str]:
    """Without a definition of its own, the run rolls out those that earlier calls wrote and recorded."""
    if definitions.kept_groups or definitions.is_reverted:
        return set(definitions.kept_groups)
    drifted_names = {state.name for state in plan.initial_state.group_states if state.drift_reasons}
    return drifted_names & cache.rollback_listing.records.keys()


def _forget_finished_rolls(cache: ClusterCache, plan: RolloutPlan) -> None:
    """A group that has no work has finished a recorded roll, but perhaps not a definition, shrink or deletion."""
    asg_names = [
        name
        for name in (request.group.asg_name for request in plan.requests if request.replace)
        if (change := cache.changes_by_group.get(name))
        and not (change.outcome or change.operation.groups[name].edit or change.operation.groups[name].removes_capacity)
    ]
    forget_groups(cache, asg_names)


def _format_stop_notice(plan: RolloutPlan, reporter: Reporter) -> str | None:
    spec, snapshot = plan.initial_state.spec, reporter.snapshot
    if not snapshot or spec.get_seconds_to_stop(snapshot.now) > 0:
        return None
    planned = plan.build_result()
    # The plan of a call that continues a handover after stop_at has only the replacement in progress.
    skipped_rows = planned.outdated if any(state.is_stopped for state in plan.initial_state.group_states) else ()
    planned_ids = {row["instance"] for row in (*planned.replaced, *planned.removed, *skipped_rows)}
    remaining_ids = planned_ids - {row["instance"] for row in (*reporter.replaced, *reporter.removed)}
    if not remaining_ids:
        return None
    return (
        f"The run stopped at stop_at={spec.options.stop_at}, with {len(remaining_ids)} of {len(planned_ids)} nodes "
        "left. Run the same command in the next window to continue."
    )


def _collect_result(plan: RolloutPlan, reporter: Reporter) -> RolloutResult:
    result = replace(plan.build_result(), handover=None)
    return result.replace_rows(reporter.replaced, reporter.removed, _list_outdated_rows(plan, reporter))


def _list_outdated_rows(plan: RolloutPlan, reporter: Reporter) -> Iterator[Json]:
    snapshot = reporter.snapshot
    groups, nodes = (snapshot.groups, snapshot.workloads.nodes) if snapshot else ({}, plan.nodes)
    for request in plan.requests:
        group = groups.get(request.group.asg_name)
        reasons = plan.initial_state.outdated[request.group.asg_name]
        if group:
            reasons = plan.list_requested_reasons(group.asg_name) | find_outdated_instances(group, nodes)
        yield from build_outdated_rows(group or request.group, reasons, nodes)
