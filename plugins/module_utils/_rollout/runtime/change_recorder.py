"""Writes the record of a run's change, and removes groups from the records that it supersedes."""

import os
import socket
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from ..._common.errors import UnavailableError
from ..._common.progress import AWX_USER_VARIABLE
from ..._kubernetes.client import KubernetesError, ignore_statuses
from ..._kubernetes.decoding import decode_dataclass
from ..._kubernetes.lease import get_local_user
from ..model.actions import CloseJournal
from ..model.change_record import (
    ChangeKind,
    ChangeOperation,
    ChangeRecord,
    EndState,
    GroupOperation,
    Outcome,
    RunOrigin,
    compute_launch_digest,
    open_change_store,
)
from ..model.spec import Mode
from ..model.stored_options import (
    SAFEGUARD_OPTIONS,
    SCOPE_OPTIONS,
    SELECTION_OPTIONS,
    encode_options,
    list_unstored_options,
    select_changed_options,
)
from ..planning.cluster_cache import ClusterCache
from ..planning.plan import RolloutPlan

_MAX_ATTEMPTS = 5


class ChangeRecorder:
    """Call its methods while the run holds its Leases."""

    def __init__(self, cache: ClusterCache, plan: RolloutPlan, operation: ChangeOperation) -> None:
        self._cache = cache
        self._change_id = uuid.uuid4().hex[:12]
        self._resource_version: str | None = None
        self.record = _build_record(cache, plan, operation)

    def record_start(self) -> None:
        store = open_change_store(self._cache.session.kube)
        self._resource_version = store.save(self._change_id, self.record.to_record(), None)
        forget_groups(self._cache, self.record.operation.groups.keys())

    def record_written_definitions(self) -> None:
        if any(group.edit for group in self.record.operation.groups.values()):
            # An edit that stays in the record is only applied again, whereas an error would repeat the writes now.
            with suppress(UnavailableError, KubernetesError):
                self._update_record(_remove_edits)

    def record_outcome(self, outcome: Outcome) -> None:
        self.record = replace(self.record, outcome=outcome)
        self._update_record(lambda record: replace(record, outcome=outcome))

    def record_success(self, unfinished_groups: Sequence[CloseJournal]) -> None:
        """`unfinished_groups` keep their journals."""
        if not unfinished_groups:
            open_change_store(self._cache.session.kube).delete(self._change_id)
            return
        asg_names = {group.group for group in unfinished_groups}
        cause = " ".join(group.unfinished_reason or "" for group in unfinished_groups)

        def pause_change(record: ChangeRecord) -> ChangeRecord:
            groups = {
                name: replace(group, replaces_nodes=group.replaces_nodes or not group.removes_capacity)
                for name, group in record.operation.groups.items()
                if name in asg_names
            }
            kind = ChangeKind.ROLL if record.operation.kind is ChangeKind.ABORT else record.operation.kind
            return replace(
                record,
                operation=replace(record.operation, kind=kind, groups=groups),
                outcome=Outcome(EndState.PAUSED, time.time(), cause),
            )

        self._update_record(pause_change)

    def _update_record(self, transform: Callable[[ChangeRecord], ChangeRecord]) -> None:
        """Another run may have taken over a group for which this one needs no Lease."""
        store = open_change_store(self._cache.session.kube)
        for _ in range(_MAX_ATTEMPTS):
            with ignore_statuses(404, 409):
                record = transform(self.record)
                self._resource_version = store.save(self._change_id, record.to_record(), self._resource_version)
                self.record = record
                return
            if not (stored := store.read().get(self._change_id)):
                return
            self.record, self._resource_version = (
                decode_dataclass(ChangeRecord, stored.content),
                stored.resource_version,
            )
        raise UnavailableError(f"The record of change {self._change_id} kept changing. Run the status playbook.")


def forget_groups(cache: ClusterCache, asg_names: Collection[str]) -> None:
    """Remove the groups from the records that `cache` has read, and delete each record that has no group left."""
    if cache.changes_by_group.keys().isdisjoint(asg_names):
        return
    store = open_change_store(cache.session.kube)
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        try:
            for change_id, stored in store.read().items():
                change = decode_dataclass(ChangeRecord, stored.content)
                remainder = change.exclude_groups(asg_names if change_id in cache.change_listing.records else ())
                if not remainder.operation.groups:
                    store.delete(change_id)
                elif remainder != change:
                    store.save(change_id, remainder.to_record(), stored.resource_version)
            return
        except KubernetesError as error:
            if error.status not in (404, 409) or attempt == _MAX_ATTEMPTS:
                raise


def _remove_edits(record: ChangeRecord) -> ChangeRecord:
    return record.replace_groups({name: replace(group, edit=None) for name, group in record.operation.groups.items()})


def _build_record(cache: ClusterCache, plan: RolloutPlan, operation: ChangeOperation) -> ChangeRecord:
    spec, requests = plan.initial_state.spec, {request.group.asg_name: request for request in plan.requests}
    groups, has_selection = dict(operation.groups), any(getattr(spec.options, name) for name in SELECTION_OPTIONS)
    for state in plan.initial_state.group_states:
        replaced_ids = {instance.id for instance in state.instances_to_remove} - state.journal.removal_reasons.keys()
        groups[state.name] = replace(
            groups.get(state.name) or GroupOperation(state.group.name, state.group.created_at),
            replaces_nodes=requests[state.name].replace,
            instance_ids=tuple(sorted(replaced_ids)) if has_selection else (),
            approved_digest=compute_launch_digest(state.group.launch) if spec.options.is_approved else None,
        )
    operation = replace(operation, kind=ChangeKind.ABORT if spec.mode is Mode.ABORT else operation.kind, groups=groups)
    origin = RunOrigin(
        time.time(), get_local_user(), socket.gethostname(), os.environ.get("JOB_ID"), os.environ.get(AWX_USER_VARIABLE)
    )
    earlier_changes = [
        change
        for name, change in cache.changes_by_group.items()
        if name in groups and _is_continuation(change, name, operation)
    ]
    record = ChangeRecord(
        max((change.number for change in cache.change_records.values()), default=0) + 1,
        operation,
        encode_options(spec.options),
        list_unstored_options(spec.options),
        next((change.first_run for change in earlier_changes), origin),
        origin,
        needs_hosts=any(state.strategy.needs_handover(state) for state in plan.initial_state.group_states),
    )
    return reduce(inherit_safeguards, earlier_changes, record) if operation.kind is ChangeKind.ABORT else record


def inherit_safeguards(abort: ChangeRecord, aborted: ChangeRecord) -> ChangeRecord:
    """An abort may leave nodes that `resume` then replaces, which needs the limits, gates and hooks of the change."""
    inherited = {name: value for name, value in aborted.options.items() if name not in SCOPE_OPTIONS}
    options = abort.options | inherited | select_changed_options(abort.options)
    options["gate_alarms"] = sorted({*abort.options["gate_alarms"], *inherited.get("gate_alarms", ())})
    options["drain_ahead"] = False  # It is invalid together with a gate.
    safeguards = (name for name in aborted.unstored_options if name in SAFEGUARD_OPTIONS)
    return replace(
        abort, options=options, unstored_options=tuple(dict.fromkeys((*abort.unstored_options, *safeguards)))
    )


def _is_continuation(earlier: ChangeRecord, asg_name: str, operation: ChangeOperation) -> bool:
    if operation.kind is ChangeKind.ABORT:
        return True
    before, after = earlier.operation.groups[asg_name], operation.groups[asg_name]
    is_redefined = after.edit is not None and before.edit is None and not after.removes_capacity
    is_reverted = earlier.outcome is not None and earlier.outcome.is_reverted
    return before.removes_capacity == after.removes_capacity and not (is_redefined or is_reverted)
