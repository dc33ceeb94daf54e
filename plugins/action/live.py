"""Runs a module, prints its progress events in real time, and cancels it when the playbook process exits."""

import gc
import multiprocessing
import os
from typing import Any

from ansible import constants
from ansible.plugins.action.normal import ActionModule as NormalAction

from ..module_utils._common.progress import AWX_USER_VARIABLE, EVENTS_VARIABLE
from ..plugin_utils._events import open_event_file
from ..plugin_utils._failures import abbreviate_failure, is_failure_private
from ..plugin_utils._terminal import display_lines, format_host_prefix


class ActionModule(NormalAction):
    _has_shown_plan = False
    _prefix = ""

    def run(self, tmp: Any = None, task_vars: Any = None) -> Any:
        gc.set_threshold(100_000)  # For this task's worker, which is about to parse every file that the module imports.
        if self._task.async_val:  # An async job must outlive its task.
            return super().run(tmp, task_vars)
        self._prefix = format_host_prefix(task_vars)
        environment = self._task.environment
        layers = environment if isinstance(environment, list) else [environment or {}]
        if awx_user := task_vars.get("awx_user_name"):
            layers = [{AWX_USER_VARIABLE: awx_user}, *layers]
        try:
            with open_event_file(
                vars(constants)["DEFAULT_LOCAL_TMP"], self._display_event, _is_playbook_running
            ) as path:
                self._task.environment = [*layers, {EVENTS_VARIABLE: path, **self.get_module_environment()}]
                result = super().run(tmp, task_vars)
            if self._has_shown_plan and task_vars.get("nodeops_omit_repeated_diff"):
                result.pop("diff", None)
            is_brief = result.get("failed") and is_failure_private(self._task, task_vars)
            return abbreviate_failure(result) if is_brief else result
        finally:
            self._task.environment = environment
            if not _is_playbook_running():
                os._exit(1)  # The result queue has no reader, so a large result would block this worker forever.

    def get_module_environment(self) -> dict[str, str]:
        return {}

    def _display_event(self, event: dict[str, Any]) -> None:
        if not self._task.no_log:
            self._has_shown_plan |= event["event"] == "plan"
            display_lines(f"{event['time'][11:19]}Z {event['message']}", *event.get("lines", ()), prefix=self._prefix)


def _is_playbook_running() -> bool:
    """Compare parent process ids: a worker outlives a playbook that ansible-runner kills, and is reparented."""
    playbook = multiprocessing.parent_process()
    return playbook is None or playbook.pid == os.getppid()
