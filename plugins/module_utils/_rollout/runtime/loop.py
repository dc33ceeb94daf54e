"""The control loop: read a snapshot, decide, save the journals, execute. Only its timers are lost if it is killed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Protocol

from ..._aws.model import Group
from ..._common.errors import CancelledError, NodeopsError, UnavailableError
from ..._kubernetes.cluster_identity import LeaseLostError
from ..capacity.journal_sync import reconcile_journal
from ..drain.traffic import get_api_outage_delay
from ..model.actions import (
    Action,
    CloseJournal,
    DeleteNode,
    EvictPod,
    ResizeGroup,
    RestorePod,
    SetNodeMarkers,
    SetProtection,
    SetRegistration,
    SetSuspension,
    TerminateInstance,
    TerminateWarmInstances,
    WriteDefinitions,
)
from ..model.decision import Decision
from ..model.handover import HandoverPause
from ..model.journal import REBALANCING, Journal
from ..model.snapshot import ClusterSnapshot
from ..model.spec import Mode, RolloutSpec
from ..model.waits import Timeout, Wait, WaitKey, WaitReason
from ..planning.initial_state import build_cleanup_journal
from ..reconcile.decide import decide_actions
from ..reconcile.handovers import find_pending_join, find_unapproved_termination
from .errors import JournalConflictError, WriteNotSentError, WriteRejectedError
from .pace_tracker import PaceTracker

_REPEAT_INTERVAL_SECONDS = 2
_MIN_RETRY_SECONDS = 30
_IDLE_INTERVAL_SECONDS = 0.5


class WaitTimeoutError(NodeopsError):
    def __init__(self, wait: Wait, timeout: Timeout) -> None:
        super().__init__(f"Timed out ({timeout.origin}) waiting for {wait.description}. {wait.advice}")
        self.wait, self.timeout = wait, timeout


class ClusterClient(Protocol):
    """The loop's clock and I/O: AWS and Kubernetes, or a simulation of them."""

    def get_time(self) -> float: ...

    def read_snapshot(self, *, fresh: bool) -> tuple[ClusterSnapshot, bool]:
        """Return a snapshot without journals and timers, and whether AWS was read for it."""

    def wait_for_change(self, seconds: float) -> None: ...

    def read_journals(self) -> Mapping[str, Journal]: ...

    def save_journal(self, asg_name: str, journal: Journal | None) -> None:
        """None deletes the journal."""

    def execute_actions(self, actions: Sequence[Action]) -> None:
        """`actions` are of one type. Only Node writes and evictions come in batches of more than one."""

    def revert_definition(self, group: Group) -> bool: ...

    def report_decision(self, snapshot: ClusterSnapshot | None, decision: Decision) -> None: ...

    def end_commands(self) -> None:
        """Kill the gate and hook commands that still run."""


class ReconcileLoop:
    def __init__(
        self,
        client: ClusterClient,
        spec: RolloutSpec,
        journals: Mapping[str, Journal],
        saved_journals: Mapping[str, Journal],
        *,
        verify_definitions: Callable[[Sequence[Group]], None] = lambda _: None,
        revert_unjournaled_groups: Callable[[Collection[str]], None] = lambda _: None,
    ) -> None:
        """`verify_definitions` gets the groups whose definition has changed, and raises to stop the run.

        `revert_unjournaled_groups` gets the names of the groups that the loop reverts itself.
        """
        self._verify_definitions = verify_definitions
        self._revert_unjournaled_groups = revert_unjournaled_groups
        self._client = client
        self._spec = spec
        self._journals = dict(journals)
        self._saved_journals: dict[str, Journal | None] = dict(saved_journals)
        self._definitions_written = False
        self._wait_start_times: dict[WaitKey, float] = {}
        self._pace_tracker = PaceTracker()
        self._recent_writes: dict[object, tuple[object, float]] = {}
        self._pod_uids_before_drain_ahead: frozenset[str] | None = None
        self.unfinished_groups: list[CloseJournal] = []
        self.snapshot_before_cleanup: ClusterSnapshot | None = None

    def get_open_journals(self) -> Mapping[str, Journal]:
        return self._journals

    def run(self) -> None:
        """Bring every group to its target. After a failure, clean up without evicting a pod, and raise."""
        try:
            self._reconcile_until_done()
        except CancelledError, LeaseLostError, UnavailableError:
            raise
        except NodeopsError as error:
            raise NodeopsError(" ".join([str(error), *self._clean_up_after_failure(error)]), **error.result) from error
        finally:
            self._client.end_commands()

    def _clean_up_after_failure(self, failure: NodeopsError) -> list[str]:
        """Return sentences that state the outcome."""
        if self._spec.mode is Mode.CLEANUP or not self._saved_journals.keys() & self._journals.keys():
            return []
        try:
            self._prepare_cleanup(isinstance(failure, WaitTimeoutError) and failure.wait.is_launch_failure)
            self._reconcile_until_done()
        except CancelledError as cancellation:
            raise CancelledError(f"{failure} {cancellation}") from cancellation
        except NodeopsError as error:
            return [f"The cleanup failed too: {error}"]
        reasons = [action.unfinished_reason for action in self.unfinished_groups if action.unfinished_reason]
        return reasons or ["The run's surge, suspensions, scale-in protection, cordons and taints are removed."]

    def _prepare_cleanup(self, is_launch_failure: bool) -> None:
        snapshot, _ = self._read_snapshot(fresh=True)
        if is_launch_failure:
            self._revert_unjournaled_groups(self._journals.keys())
        for name in self._journals:
            state, _ = reconcile_journal(name, snapshot, self._spec)
            must_revert = is_launch_failure and state.journal.revertible and not state.journal.launch_verified
            journal = build_cleanup_journal(
                state, is_reverted=must_revert and self._client.revert_definition(state.group)
            )
            self._journals[name] = replace(journal, redefined_groups=frozenset()) if is_launch_failure else journal
        self._spec = replace(self._spec, mode=Mode.CLEANUP)
        self._definitions_written, self._wait_start_times = True, {}

    def _reconcile_until_done(self) -> None:
        needs_fresh_read, first_error_at = False, None
        while self._journals:
            try:
                needs_fresh_read, first_error_at = self._reconcile_once(fresh=needs_fresh_read), None
            except JournalConflictError:
                self._reload_journals()
            except (UnavailableError, WriteRejectedError) as error:
                now, needs_fresh_read = self._client.get_time(), True
                first_error_at = now if first_error_at is None else first_error_at
                outage_timeout = self._spec.options.ready_timeout + get_api_outage_delay(self._spec)
                timeout = 0 if isinstance(error, WriteRejectedError) else outage_timeout
                if now - first_error_at > max(timeout, _MIN_RETRY_SECONDS):
                    raise
                if now - first_error_at > _REPEAT_INTERVAL_SECONDS:
                    wait = Wait(WaitKey(WaitReason.RETRY, ""), f"a retry: {error}")
                    self._client.report_decision(None, Decision(waits=[wait]))
                self._client.wait_for_change(min(2, 0.1 + now - first_error_at))

    def _reconcile_once(self, *, fresh: bool) -> bool:
        """Return whether the decision must be repeated on a fresh read of AWS."""
        snapshot, is_fresh = self._read_snapshot(fresh=fresh)
        if self._spec.mode is not Mode.CLEANUP:
            self.snapshot_before_cleanup = snapshot
        decision = decide_actions(snapshot, self._spec)
        is_irreversible = any(
            isinstance(action, ResizeGroup | TerminateInstance | CloseJournal) for action in decision.actions
        )
        if is_irreversible and not is_fresh:
            return True
        if self._spec.mode is Mode.UPDATE and (redefined_groups := _find_redefined_groups(snapshot, decision)):
            self._verify_definitions(redefined_groups)
        now = self._client.get_time()
        self._wait_start_times = {wait.key: self._wait_start_times.get(wait.key, now) for wait in decision.waits}
        self._pace_tracker.record_decision(decision, now)
        self._client.report_decision(snapshot, decision)
        for wait in decision.waits:
            if wait.timeout and now - self._wait_start_times[wait.key] >= wait.timeout.seconds:
                raise WaitTimeoutError(wait, wait.timeout)
        if handover := find_unapproved_termination(snapshot, self._spec, decision):
            raise HandoverPause(handover)
        has_new_journals = decision.journals != self._journals
        if not self._execute_decision(decision, snapshot) and not has_new_journals:
            if handover := find_pending_join(snapshot, self._spec, decision):
                raise HandoverPause(handover)
            self._client.wait_for_change(_IDLE_INTERVAL_SECONDS)
        return False

    def _read_snapshot(self, *, fresh: bool) -> tuple[ClusterSnapshot, bool]:
        snapshot, is_fresh = self._client.read_snapshot(fresh=fresh)
        if deleted_names := self._journals.keys() - snapshot.groups.keys():
            for name in deleted_names:
                self._client.save_journal(name, None)
                del self._journals[name]
            raise NodeopsError(
                f"Auto Scaling group {min(deleted_names)} was deleted during the change. Find out why in CloudTrail, "
                "and run the status playbook."
            )
        now = self._client.get_time()
        self._recent_writes = {
            key: (value, written_at)
            for key, (value, written_at) in self._recent_writes.items()
            if now - written_at < _REPEAT_INTERVAL_SECONDS
        }
        snapshot = replace(
            snapshot,
            journals=dict(self._journals),
            wait_durations={key: now - started_at for key, started_at in self._wait_start_times.items()},
            pace=self._pace_tracker.get_pace(now),
            definitions_written=self._definitions_written,
            pod_uids_before_drain_ahead=self._pod_uids_before_drain_ahead,
        )
        return snapshot, is_fresh

    def _execute_decision(self, decision: Decision, snapshot: ClusterSnapshot) -> bool:
        """Return whether there was an action to execute."""
        unsent_groups = {
            action.group for action in decision.actions if isinstance(action, ResizeGroup | TerminateInstance)
        }
        actions = [action for action in decision.actions if not self._was_just_executed(action)]
        try:
            self._journals = dict(decision.journals)
            for name, journal in decision.journals.items():
                self._save_journal(name, journal)
            for _, grouped_actions in groupby(actions, _get_batch_key):
                batch = list(grouped_actions)
                writes = list(filter(None, map(_get_written_value, batch)))
                for key, _ in writes:
                    self._recent_writes.pop(key, None)
                self._execute_batch(batch, snapshot, unsent_groups)
                self._recent_writes.update((key, (value, self._client.get_time())) for key, value in writes)
        finally:
            for name in unsent_groups & self._journals.keys():
                self._journals[name] = self._journals[name].discard_write()
        return bool(actions)

    def _was_just_executed(self, action: Action) -> bool:
        if not (write := _get_written_value(action)):
            return False
        key, value = write
        return key in self._recent_writes and self._recent_writes[key][0] == value

    def _execute_batch(self, batch: list[Action], snapshot: ClusterSnapshot, unsent_groups: set[str]) -> None:
        match batch[0]:
            case (ResizeGroup(name) | TerminateInstance(name)) as action:
                # The journal holds one pending write, so a decision's later terminations are journaled here.
                if isinstance(action, TerminateInstance) and not self._journals[name].pending_write:
                    unsent_groups.add(name)
                    self._journals[name] = self._journals[name].begin_termination(
                        action.instance, decrement=action.decrement
                    )
                    self._save_journal(name, self._journals[name])
                unsent_groups.discard(name)
                try:
                    self._client.execute_actions(batch)
                except NodeopsError as error:
                    if isinstance(error, WriteNotSentError) or not isinstance(error, UnavailableError):
                        unsent_groups.add(name)
                    raise
                self._journals[name] = self._journals[name].commit_write()
            case CloseJournal() as action:
                self._close_journal(action)
            case _:
                is_drain_ahead = any(isinstance(action, EvictPod) and action.is_drain_ahead for action in batch)
                if is_drain_ahead and self._pod_uids_before_drain_ahead is None:
                    self._pod_uids_before_drain_ahead = frozenset(pod.uid for pod in snapshot.workloads.pods)
                self._client.execute_actions(batch)
                self._definitions_written |= isinstance(batch[0], WriteDefinitions)

    def _close_journal(self, action: CloseJournal) -> None:
        journal, mode = self._journals[action.group], self._spec.mode
        kept_journal = replace(
            journal,
            suspended_processes=frozenset() if action.is_released else journal.suspended_processes & REBALANCING,
            protected_ids=frozenset() if action.is_released else journal.protected_ids,
            selection_key="" if mode is Mode.UPDATE and not action.keeps_selection else journal.selection_key,
            # Unless it failed, the change has ended, and no later run may revert it.
            redefined_groups=journal.redefined_groups if mode is Mode.CLEANUP else frozenset(),
        )
        self._save_journal(action.group, kept_journal if action.unfinished_reason else None)
        if action.unfinished_reason:
            self.unfinished_groups.append(action)
        del self._journals[action.group]

    def _save_journal(self, name: str, journal: Journal | None) -> None:
        if journal is None or journal != self._saved_journals.get(name):
            self._saved_journals[name] = None  # The stored state is unknown until the response arrives.
            self._client.save_journal(name, journal)
            self._saved_journals[name] = journal

    def _reload_journals(self) -> None:
        """Another run has recorded a scale-up in a journal, or the response to this run's own save was lost."""
        stored = self._client.read_journals()
        for name, journal in self._journals.items():
            if name in stored and stored[name].external_resize_count > journal.external_resize_count:
                self._journals[name] = journal.copy_sizes_from(stored[name])
        self._saved_journals = dict(stored)


def _find_redefined_groups(snapshot: ClusterSnapshot, decision: Decision) -> list[Group]:
    return [
        snapshot.groups[name]
        for name, journal in decision.journals.items()
        if journal.launch_fingerprint != snapshot.journals[name].launch_fingerprint
    ]


def _get_batch_key(action: Action) -> object:
    return type(action) if isinstance(action, SetNodeMarkers | EvictPod | DeleteNode) else id(action)


def _get_written_value(action: Action) -> tuple[object, object] | None:
    """Return what `action` sets, and to which value. It is repeated only after a delay, as reads may lag behind it."""
    match action:
        case EvictPod(pod, budget):
            return pod.uid, budget and budget.resource_version
        case RestorePod(pod):
            return pod.uid, action
        case SetSuspension(name) | SetProtection(name) | TerminateWarmInstances(name):
            return (type(action), name), action
        case SetRegistration(load_balancer, instance_id):
            return (load_balancer, instance_id), action
        case _:
            return None
