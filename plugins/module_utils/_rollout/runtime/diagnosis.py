"""What a failed run left down, and which playbook an operator should run next."""

import time
from collections.abc import Collection, Mapping

from ..._common.errors import CancelledError, NodeopsError
from ..._common.redaction import redact_urls
from ..._kubernetes.model import Pod
from ..drain.workload_health import WorkloadHealth, WorkloadStatus
from ..model.change_record import ChangeKind, EndState, NextStep, Outcome
from ..model.snapshot import ClusterSnapshot
from ..model.spec import RolloutSpec
from ..model.waits import WaitKey, WaitReason
from .loop import WaitTimeoutError

_MAX_CAUSE_LENGTH = 4000
_NEW_NODE_FAILURES = (WaitReason.STARTUP, WaitReason.SOAK_LIMIT)


class FailureDiagnosis:
    def __init__(
        self,
        error: NodeopsError,
        snapshot: ClusterSnapshot | None,
        spec: RolloutSpec,
        outdated_ids_by_group: Mapping[str, Collection[str]],
    ) -> None:
        """`snapshot` is the last before the cleanup. `outdated_ids_by_group` has the instances that were outdated."""
        self._error, self._snapshot, self._outdated_ids_by_group = error, snapshot, outdated_ids_by_group
        self._timeout = error.__cause__ if isinstance(error.__cause__, WaitTimeoutError) else None
        self._has_gate_command = spec.options.gate_command is not None
        is_failure = snapshot and not isinstance(error, CancelledError)
        self._degraded_workloads = WorkloadHealth(snapshot, spec).degraded_workloads if snapshot and is_failure else {}

    def describe_workloads(self) -> list[str]:
        if not self._degraded_workloads:
            return []
        descriptions = (_describe_workload(status) for _, status in sorted(self._degraded_workloads.items()))
        sentences = [f"Workloads that had not recovered from their evictions: {'; '.join(descriptions)}."]
        if self._list_groups_with_failing_pods():
            sentences.append("Their pods do not work on the new nodes.")
        return sentences

    def build_outcome(
        self, cause: str, kind: ChangeKind, revertible_groups: Collection[str], *, is_reverted: bool
    ) -> Outcome:
        """`revertible_groups` have a new definition, and a record of the previous one."""
        state = EndState.CANCELLED if isinstance(self._error, CancelledError) else EndState.FAILED
        cause, now = redact_urls(self._remove_command_output(cause))[:_MAX_CAUSE_LENGTH], time.time()
        if is_reverted or kind is ChangeKind.ABORT:
            return Outcome(state, now, cause, NextStep.ABORT, is_reverted)
        has_faulty_node = self._timeout is not None and self._timeout.wait.key.reason in _NEW_NODE_FAILURES
        is_definition_faulty = has_faulty_node or not self._list_groups_with_failing_pods().isdisjoint(
            revertible_groups
        )
        if is_definition_faulty and revertible_groups and kind is not ChangeKind.ROLLBACK:
            return Outcome(state, now, cause, NextStep.ROLLBACK, rollback_groups=tuple(sorted(revertible_groups)))
        return Outcome(state, now, cause)

    def _remove_command_output(self, cause: str) -> str:
        """A command may print its arguments or a secret, and more users can read the cluster than the run's output."""
        if self._snapshot:
            commands = self._snapshot.commands
            gate_failure = commands.gate_result.failure if commands.gate_result and self._has_gate_command else None
            for text in filter(None, (gate_failure, *commands.hook_failures.values())):
                cause = cause.replace(text, "its output is not stored")
        return cause

    def _list_groups_with_failing_pods(self) -> set[str]:
        if not self._snapshot:
            return set()
        pods = (pod for status in self._degraded_workloads.values() for pod in status.unavailable_pods)
        node_names, nodes = {pod.node for pod in pods if self._is_failing(pod)}, self._snapshot.workloads.nodes
        return {
            name
            for name, outdated_ids in self._outdated_ids_by_group.items()
            if name in self._snapshot.journals
            for instance in self._snapshot.groups[name].current_instances
            if instance.id in nodes and nodes[instance.id].name in node_names and instance.id not in outdated_ids
            if outdated_ids or instance.id in self._snapshot.journals[name].launched_ids
        }

    def _is_failing(self, pod: Pod) -> bool:
        """A pod that was moved shortly before an unrelated timeout is only starting."""
        if not (self._snapshot and self._timeout):
            return False
        duration = self._snapshot.get_wait_duration(WaitKey(WaitReason.RESCHEDULING, pod.uid))
        return duration >= self._timeout.timeout.seconds / 2


def _describe_workload(status: WorkloadStatus) -> str:
    replicas = status.replicas
    serving_count = status.serving_count + sum(pod.ready for pod in replicas.released_pods)
    return f"{replicas.owner} ({serving_count} of {replicas.expected_count} pods serving)"
