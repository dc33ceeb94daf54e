"""Runs gate checks and hooks in threads, so that a slow one delays neither the loop nor a cancellation."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from ..._common.errors import CancelledError, NodeopsError
from ..._common.progress import EVENTS_VARIABLE
from ..._common.redaction import describe_exception
from ..model.actions import RunHook
from ..model.commands import CommandStatuses, GateResult, HookKey
from ..model.option_values import COMMAND_DIRECTORY_VARIABLE, CommandOption
from ..model.request import RolloutOptions
from ..model.workloads import format_instance
from ..planning.cluster_cache import ClusterCache
from .user_command import TERMINATION_GRACE_SECONDS, CommandOutcome, format_output, run_user_command
lazy from ..._aws.alarms import read_alarms


class CommandRunner:
    def __init__(self, cache: ClusterCache, options: RolloutOptions) -> None:
        self._cache = cache
        self._options = options
        self._progress = cache.session.progress
        self._lock = threading.Lock()
        self._is_closed = False
        self._threads: list[threading.Thread] = []
        self._is_checking_gates = False
        self._last_check: tuple[str | None, float, float] | None = None
        self._last_gate_message = ""
        self._running_hooks: set[HookKey] = set()
        self._hook_failures: dict[HookKey, str | None] = {}

    def get_statuses(self) -> CommandStatuses:
        with self._lock:
            result, now = None, time.monotonic()
            if self._last_check:
                failure, started_at, ended_at = self._last_check
                result = GateResult(failure, now - started_at, now - ended_at)
            running_hooks, failures = frozenset(self._running_hooks), dict(self._hook_failures)
            return CommandStatuses(result, self._is_checking_gates, running_hooks, failures)

    def start_gate_check(self) -> None:
        self._is_checking_gates, started_at = True, time.monotonic()

        def record_result(failure: str | None) -> None:
            self._is_checking_gates, self._last_check = False, (failure, started_at, time.monotonic())

        self._start_thread(self._check_gates, record_result)

    def start_hook(self, action: RunHook) -> None:
        key = HookKey(action.option, action.instance.id)

        def record_result(failure: str | None) -> None:
            self._running_hooks.discard(key)
            self._hook_failures[key] = failure

        with self._lock:
            self._running_hooks.add(key)
        self._start_thread(lambda: self._run_hook(action), record_result)

    def forget_hooks(self, instance_id: str) -> None:
        """A drain that was called off and starts again must repeat its hooks."""
        with self._lock:
            for option in CommandOption:
                self._hook_failures.pop(HookKey(option, instance_id), None)

    def close(self) -> None:
        """End the commands that still run. A thread that is waiting for CloudWatch is abandoned."""
        self._is_closed, deadline = True, time.monotonic() + TERMINATION_GRACE_SECONDS + 0.5
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start_thread(self, find_failure: Callable[[], str | None], record: Callable[[str | None], None]) -> None:
        def run_thread() -> None:
            try:
                failure = find_failure()
            except Exception as error:  # The loop would otherwise wait for a result that never arrives.
                failure = f"internal error in nodeops.aws: {describe_exception(error)}"
            with self._lock:
                record(failure)
            self._cache.resources.changed.set()

        thread = threading.Thread(target=run_thread, daemon=True)
        self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        thread.start()

    def _check_gates(self) -> str | None:
        """The alarms are read last, as a slow command would make their states stale."""
        outcomes = []
        if CommandOption.GATE in self._options.command_options:
            outcome = self._run_command(CommandOption.GATE, {})
            outcomes.append(CommandOutcome(outcome.is_success, f"{CommandOption.GATE} {outcome.description}"))
        if self._options.gate_alarms and not self._is_cancelled():
            problems = format_output("; ".join(self._list_alarm_problems()))
            outcomes.append(CommandOutcome(not problems, problems or "every alarm is OK"))
        if self._is_cancelled():
            return "the check was cancelled"
        failure = "; ".join(outcome.description for outcome in outcomes if not outcome.is_success)
        details = failure or "; ".join(outcome.description for outcome in outcomes)
        message = f"the gates are {'closed' if failure else 'open'}: {details}"
        if message != self._last_gate_message:
            self._last_gate_message = message
            self._progress.report_event("gate", message, open=not failure)
        return failure or None

    def _list_alarm_problems(self) -> Iterator[str]:
        try:
            alarms = read_alarms(self._cache.session.aws, self._options.gate_alarms)
        except NodeopsError as error:
            yield f"gate_alarms cannot be read: {error}"
            return
        for name in self._options.gate_alarms:
            if not (alarm := alarms.get(name)):
                yield f"alarm {name} does not exist"
            elif alarm.state != "OK":
                yield f"alarm {name} is in the state {alarm.state}: {alarm.reason[:200]}".removesuffix(": ")

    def _run_hook(self, action: RunHook) -> str | None:
        variables = {
            "NODEOPS_NODE": action.node.name,
            "NODEOPS_INSTANCE_ID": action.instance.id,
            "NODEOPS_GROUP": action.group_name,
            "NODEOPS_ZONE": action.instance.zone,
        }
        outcome = self._run_command(action.option, variables)
        self._progress.report_event(
            "hook",
            f"{action.option} for {format_instance(action.instance.id, action.node)} {outcome.description}",
            hook=action.option,
            node=action.node.name,
            instance=action.instance.id,
            succeeded=outcome.is_success,
        )
        return None if outcome.is_success else f"it {outcome.description}"

    def _run_command(self, option: CommandOption, variables: Mapping[str, str]) -> CommandOutcome:
        environment = {**os.environ, **variables, "NODEOPS_CLUSTER": self._cache.name}
        environment.pop(EVENTS_VARIABLE, None)
        directory = environment.pop(COMMAND_DIRECTORY_VARIABLE, None)
        arguments, timeout = self._options.get_command(option), self._options.command_timeout
        return run_user_command(arguments, environment, directory, timeout, self._is_cancelled)

    def _is_cancelled(self) -> bool:
        try:
            self._progress.check_cancelled()
        except CancelledError:
            return True
        return self._is_closed
