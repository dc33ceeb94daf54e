"""Decides when `gate_command` and `gate_alarms` are checked, and whether a result lets a drain start."""

from collections.abc import Iterator

from ..model.actions import CheckGates
from ..model.decision import Effect
from ..model.request import RolloutOptions
from ..model.snapshot import ClusterSnapshot
from ..model.waits import Wait, WaitKey, WaitReason

_WAIT_KEY = WaitKey(WaitReason.EXTERNAL_GATE, "")
_POLL_SECONDS = 5
_MAX_RESULT_AGE_SECONDS = 10
_ADVICE = "No further drain was started. Resolve that or raise ready_timeout, then run the command again."


def are_gates_open(snapshot: ClusterSnapshot) -> bool:
    """Whether a check passed that began after a drain was ready to start. That drain ends the wait, and so uses it."""
    result = snapshot.commands.gate_result
    if not result or result.failure or result.seconds_since_end > _MAX_RESULT_AGE_SECONDS:
        return False
    return _is_result_current(snapshot)


def wait_for_gates(snapshot: ClusterSnapshot, options: RolloutOptions) -> Iterator[Effect]:
    """For a drain that is ready to start."""
    is_current = _is_result_current(snapshot)
    yield from _plan_check(snapshot, options, is_due=not is_current)
    yield _build_wait(snapshot, options, shows_failure=is_current)


def watch_gates(snapshot: ClusterSnapshot, options: RolloutOptions) -> Iterator[Effect]:
    """Poll the gates, and yield a Wait while one is closed."""
    result = snapshot.commands.gate_result
    yield from _plan_check(snapshot, options, is_due=False)
    if not result or result.failure:
        yield _build_wait(snapshot, options, shows_failure=True)


def _is_result_current(snapshot: ClusterSnapshot) -> bool:
    result, wait_seconds = snapshot.commands.gate_result, snapshot.wait_durations.get(_WAIT_KEY)
    return result is not None and wait_seconds is not None and result.seconds_since_start <= wait_seconds


def _plan_check(snapshot: ClusterSnapshot, options: RolloutOptions, *, is_due: bool) -> Iterator[CheckGates]:
    result = snapshot.commands.gate_result
    interval = min(_POLL_SECONDS, options.ready_timeout / 4, (options.soak_time or options.ready_timeout) / 4)
    if not snapshot.commands.is_checking_gates and (is_due or not result or result.seconds_since_end >= interval):
        yield CheckGates()


def _build_wait(snapshot: ClusterSnapshot, options: RolloutOptions, *, shows_failure: bool) -> Wait:
    result = snapshot.commands.gate_result
    failure = result.failure if result and shows_failure else None
    description = f"the gates to open ({failure})" if failure else "the check of the gates"
    return Wait(_WAIT_KEY, description, options.get_ready_timeout(), _ADVICE)
