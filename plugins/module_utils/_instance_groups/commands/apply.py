"""Executes a plan. If instances must be removed, the engine calls the writes while it has the Leases."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ..._aws.client import AwsError
from ..._aws.inventory import Inventory
from ..._aws.model import Group
from ..._common.errors import NodeopsError
from ..._common.json_types import Json
from ..._rollout.model.change_record import ChangeKind, ChangeOperation
from ..._rollout.model.journal import REBALANCING
from ..._rollout.model.request import DefinitionHooks, GroupRequest, RolloutOptions
from ..._rollout.model.rollback_record import RollbackRecord, open_rollback_store
from ..._rollout.planning.result import RolloutResult
from ..backends.selection import select_backend
from ..definition.backend import AutoscalerSpecs
from ..definition.change import GroupChange
from ..discovery.bootstrap import find_stale_bootstrap_instances
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.kubernetes_view import warn_on_kubernetes_error
from ..planning import rollback
from ..planning.change_operation import build_change_operation, list_superseded_groups
from ..planning.deletion import delete_group
from ..planning.last_change import build_numbered_records
from ..planning.node_labels import build_label_patches, patch_node_labels
from ..planning.plan import InstanceGroupPlan, format_stale_bootstrap_warning
from ..planning.planner import plan_change
from ..spec.edit import SpecEdit
from .growth import confirm_growth
from .verification import DefinitionVerifier
from .writer import write_change, write_suspensions
lazy from ..._rollout.planning.plan import plan_rollout
lazy from ..._rollout.runtime.change_recorder import forget_groups
lazy from ..._rollout.runtime.run import run_rollout


def apply_plan(plan: InstanceGroupPlan) -> RolloutResult:
    session, executor, result = plan.cluster.session, _PlanExecutor(plan), RolloutResult()
    started_at = time.time()
    if plan.leases and plan.leases.expired_leases:
        with session.hold_leases(plan.leases):  # Releasing them deletes them.
            pass
    if plan.rollout:
        result = run_rollout(
            plan.cluster.cache,
            plan.rollout,
            DefinitionHooks(executor.write_definitions, executor.revert_definition, executor.finish_change),
            redefined_groups=[
                change.asg_name
                for change in plan.changes
                if change.observed_group and change.launch != change.observed_group.launch
            ],
            verify_definitions=executor.verifier.verify_groups,
            operation=build_change_operation(plan) if plan.rollout.has_work else None,
        )
        for change in plan.changes:
            if plan.is_in_rollout(change.asg_name):
                write_suspensions(session.aws, change)
    else:
        executor.write_definitions()
        executor.finish_change()
    if superseded_names := set(list_superseded_groups(plan)):
        with warn_on_kubernetes_error(session, "The status playbook may still show an earlier change"):
            forget_groups(plan.cluster.cache, superseded_names)
    # An instance that launched between the plan and the writes has the old hash too.
    rehashed = [change for change in plan.changes if change.stored_change.changes_config_hash]
    if rehashed and plan.kubernetes.client and not plan.request.roll:
        with warn_on_kubernetes_error(session, "Instances that were booting during the change may never join"):
            rows = replace_stale_bootstrap_instances(plan.cluster.reload_cluster(), rehashed, plan.request.options)
            result = replace(result, replaced=[*result.replaced, *rows])
    try:
        confirm_growth(session, plan.changes, started_at)
    except NodeopsError as error:
        error.result.update(result.to_dict(), changed=True)
        raise
    return result


def replace_stale_bootstrap_instances(
    cluster: ClusterGroups, changes: Sequence[GroupChange], options: RolloutOptions
) -> Sequence[Json]:
    """Replace the unjoined instances whose node config hash `changes` superseded. `cluster` must be read after them."""
    data_by_group = {change.asg_name: change.definition.template_data for change in changes}
    groups, nodes = cluster.cache.inventory.read_groups(list(data_by_group)), cluster.cache.nodes
    requests = [
        select_backend(cluster, group).add_group_readers(
            GroupRequest(group, replace=False, stale_bootstrap_instances=instance_ids)
        )
        for group in groups
        if (instance_ids := find_stale_bootstrap_instances(group, data_by_group[group.asg_name], nodes))
    ]
    if not requests:
        return ()
    rollout = plan_rollout(cluster.cache, requests, options)
    if rollout.blockers:
        cluster.session.progress.warn(format_stale_bootstrap_warning(requests, rollout.blockers))
        return ()
    return run_rollout(
        cluster.cache, rollout, DefinitionHooks(), operation=ChangeOperation(ChangeKind.DEFINITION)
    ).replaced


class _PlanExecutor:
    """The implementations of DefinitionHooks."""

    def __init__(self, plan: InstanceGroupPlan) -> None:
        self._plan, self._session, self._kubernetes = plan, plan.cluster.session, plan.kubernetes
        self.verifier = DefinitionVerifier(plan)

    @cached_property
    def _rollback_records(self) -> dict[str, RollbackRecord]:
        return build_numbered_records(self._plan.changes, self._kubernetes)

    def write_definitions(self) -> None:
        plan, label_patches = self._plan, dict[str, Json]()
        for change in plan.changes:
            if change.has_writes:
                with self._session.defer_cancellation():  # Also covers the revert of a write that AWS rejects.
                    self._write_group_change(change)
                self.verifier.record_write()
            label_patches |= build_label_patches(change, self._kubernetes.nodes)
        patch_node_labels(self._session, label_patches)
        # The autoscaler gets lower bounds only after the instances have been removed.
        shrinking = {request.group.asg_name for request in plan.group_requests if request.sizes}
        self._update_autoscaler(
            {name: spec for name, spec in plan.autoscaler_specs.items() if spec and name not in shrinking}
        )

    def finish_change(self) -> None:
        plan = self._plan
        shrinking = {
            change.asg_name: change
            for change in plan.changes
            if plan.is_in_rollout(change.asg_name) and change.is_lowering_sizes
        }
        groups = Inventory(self._session.aws).read_groups(list(shrinking)) if shrinking else ()
        maxima = {group.asg_name: group.sizes.maximum for group in groups}
        # A run that max_nodes ended early may not have lowered the sizes yet.
        unfinished = {name for name, change in shrinking.items() if maxima[name] > change.sizes.maximum}
        plan.postponed_deletions = self._find_postponed_deletions()
        unfinished |= plan.postponed_deletions
        for name, change in shrinking.items():
            if name not in unfinished:
                change.stored_change.write_spec(keep_sizes=False)
        self._update_autoscaler({name: spec for name, spec in plan.autoscaler_specs.items() if name not in unfinished})
        for deletion in (deletion for deletion in plan.deletions if deletion.asg_name not in unfinished):
            if deletion.asg_name in self._kubernetes.rollback_records:
                open_rollback_store(self._session.kube).delete(deletion.asg_name)
            if deletion.has_writes:
                self._session.progress.report_event("delete", f"deleting group {deletion.name}", group=deletion.name)
                delete_group(self._session, deletion, plan.request.options.ready_timeout)

    def revert_definition(self, group: Group) -> bool:
        change = next((change for change in self._plan.changes if change.asg_name == group.asg_name), None)
        request = self._plan.request
        is_redefined = change and (change.resolved.edit.has_non_size_changes or request.resumed_edits is not None)
        if not (change and is_redefined) or request.state == "rolled_back":
            return False
        cluster = self._plan.cluster.reload_cluster()
        [current_group] = cluster.load_groups([group.name])
        edit: SpecEdit | None
        try:  # The record also covers what an earlier, interrupted run of this change wrote.
            edit = rollback.build_rollback_edit(cluster, current_group)
        except NodeopsError:
            edit = rollback.build_undo_edit(change)
        # Unless AZRebalance is suspended, AWS would apply other zones or shares by terminating undrained instances.
        may_move_instances = bool(current_group.suspended_processes & REBALANCING)
        return self._restore_definition(cluster, change.name, edit, may_move_instances=may_move_instances)

    def _find_postponed_deletions(self) -> set[str]:
        """Return the groups to delete that still have instances because of stop_at."""
        asg_names = [deletion.asg_name for deletion in self._plan.deletions if deletion.group]
        stop_time = self._plan.request.options.get_stop_time(time.time())
        if not asg_names or stop_time is None or stop_time > time.time():
            return set()
        groups = [group for group in Inventory(self._session.aws).read_groups(asg_names) if group.current_instances]
        for group in groups:
            self._session.progress.warn(f"Group {group.name} is not deleted, as it still had instances at stop_at.")
        return {group.asg_name for group in groups}

    def _write_group_change(self, change: GroupChange) -> None:
        session, kubernetes = self._session, self._kubernetes
        if kubernetes.client and (record := self._rollback_records.get(change.asg_name)):
            with warn_on_kubernetes_error(session, f"No rollback record is kept for {change.name}"):
                stored_record = kubernetes.rollback_records.get(change.asg_name)
                rollback.save_rollback_record(kubernetes.client, change.asg_name, record, stored_record)
        verb = "changing" if change.observed_group else "creating"
        session.progress.report_event("define", f"{verb} group {change.name}", group=change.name)
        try:
            write_change(session, change, in_rollout=self._plan.is_in_rollout(change.asg_name))
        except AwsError:
            # A partly written definition may not boot, and AWS would reject a rerun too.
            with suppress(NodeopsError):
                cluster = self._plan.cluster.reload_cluster()
                self._restore_definition(cluster, change.name, rollback.build_undo_edit(change))
            raise

    def _restore_definition(
        self, cluster: ClusterGroups, name: str, edit: SpecEdit | None, *, may_move_instances: bool = True
    ) -> bool:
        """Return whether anything was written."""
        if edit is None:
            return False
        change = plan_change(cluster, name, edit)
        if not change.has_writes or (change.moves_instances and not may_move_instances):
            return False
        write_change(self._session, change, in_rollout=True)
        nodes = cluster.cache.nodes if self._kubernetes.client else {}
        patch_node_labels(self._session, build_label_patches(change, nodes))
        return True

    def _update_autoscaler(self, specs: AutoscalerSpecs) -> None:
        if specs and self._plan.autoscaler_diff_lines:
            self._plan.backend.update_autoscaler(specs)
