"""Writes `timeline_file` when a run starts and when it ends, so that it never shows an earlier run's outcome."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._common.errors import NodeopsError
from .._common.json_types import Json
from .._common.progress import Progress
from .boundary import convert_exception, format_failure, get_outcome, get_report_path
lazy from .._rollout.runtime.timeline import RunSummary, render_timeline

type _Operation = Callable[[Progress], Json]

_UNFINISHED_MESSAGE = "The run is in progress, or it was killed. The status playbook shows which."


def add_timeline(module: AnsibleModule, operation: _Operation) -> _Operation:
    """Return `operation`, extended to write the timeline if the module's arguments request one."""
    params = module.params
    if not (path := get_report_path(params, "timeline_file")) or module.check_mode:
        return operation
    summary = RunSummary("unfinished", datetime.now(UTC), message=_UNFINISHED_MESSAGE)
    with suppress(OSError):  # The preflight reports a path that cannot be written.
        _write_page(path, params["cluster"], summary, {})

    def run_operation(progress: Progress) -> Json:
        result = Json()
        failure: NodeopsError | None = None
        try:
            result = operation(progress)
        except Exception as error:
            failure = convert_exception(error)
        outcome, message = get_outcome(failure, result), format_failure(failure) if failure else ""
        final_summary = (
            summary
            if outcome == summary.outcome
            else replace(summary, outcome=outcome, ended_at=datetime.now(UTC), message=message)
        )
        try:
            _write_page(path, params["cluster"], final_summary, failure.result if failure else result)
        except OSError as error:
            progress.warn(f"Cannot write timeline_file {path}: {error.strerror}.")
        if failure:
            raise failure
        return result

    return run_operation


def record_invalid_arguments(params: Mapping[str, Any], message: str, *, check_mode: bool) -> None:
    """Write both reports for a run that is refused before `run_module`. Its error matters more than a failed write."""
    cluster, now = str(params.get("cluster") or ""), datetime.now(UTC)
    with suppress(NodeopsError):
        progress = Progress(get_report_path(params, "log_file"))
        progress.log_event("start", "started", cluster=cluster, check_mode=check_mode)
        progress.log_event("end", message, outcome="refused", changed=False)
    if (path := get_report_path(params, "timeline_file")) and not check_mode:
        with suppress(OSError):
            _write_page(path, cluster, RunSummary("refused", now, now, message), {})


def _write_page(path: str, cluster: str, summary: RunSummary, result: Json) -> None:
    rows = [row for key in ("replaced", "removed", "unfinished") for row in result.get(key, ())]
    groups = ", ".join(sorted({row["group"] for row in rows}))
    title = f"Roll of {groups} in {cluster}" if groups else f"Roll of {cluster}"
    Path(path).write_text(render_timeline(title, rows, summary), encoding="utf-8")
