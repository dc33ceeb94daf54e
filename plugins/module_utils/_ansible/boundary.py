"""Converts return values and exceptions to Ansible results. Supports Python 3.9, for the modules that run on hosts."""

from __future__ import annotations

import gc
import signal
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.validation import check_type_path

from .._common.errors import CancelledError, NodeopsError, PreconditionError
from .._common.progress import Progress
from .._common.redaction import describe_exception, redact_urls
from .._common.text import escape_lines

# Modules import this first. Their imports and API responses allocate many objects but few reference cycles.
gc.set_threshold(100_000)


def run_module(module: AnsibleModule, operation: Callable[[Progress], dict[str, Any]]) -> NoReturn:
    """Exit with the result of `operation`, or fail with the message of the exception that it raises."""
    failure: NodeopsError | None = None
    progress: Progress | None = None
    result: dict[str, Any] = {}
    try:
        progress = Progress(get_report_path(module.params, "log_file"))
        _install_handlers(progress)
        progress.log_event("start", "started", cluster=module.params.get("cluster"), check_mode=module.check_mode)
        result = operation(progress)
    except Exception as error:
        failure = convert_exception(error)
    if progress:
        outcome, changed = get_outcome(failure, result), bool((failure.result if failure else result).get("changed"))
        progress.log_event("end", format_failure(failure) if failure else outcome, outcome=outcome, changed=changed)
        for warning in progress.warnings:
            module.warn(escape_lines(redact_urls(warning)))
    # Outside the except block, or Ansible would attach the traceback.
    if failure:
        module.fail_json(msg=format_failure(failure), **failure.result)
    if preview := result.get("diff", {}).get("prepared"):
        result["diff"]["prepared"] = escape_lines(preview)
    module.exit_json(**result)


def get_report_path(params: Mapping[str, Any], name: str) -> str | None:
    """The option may also be in `roll`, and `params` may be unvalidated."""
    roll = params.get("roll")
    value = params.get(name) or (roll.get(name) if isinstance(roll, Mapping) else None)
    return str(check_type_path(value)) if value and isinstance(value, str) else None


def convert_exception(error: Exception) -> NodeopsError:
    return error if isinstance(error, NodeopsError) else NodeopsError(_describe_internal_error(error))


def format_failure(failure: NodeopsError) -> str:
    return escape_lines(redact_urls(str(failure)))


def get_outcome(failure: NodeopsError | None, result: Mapping[str, Any]) -> str:
    if (handover := result.get("handover")) and not handover.get("preview"):
        return "unfinished"  # A role continues on the control-plane hosts, and may fail there.
    if isinstance(failure, CancelledError):
        return "cancelled"
    if isinstance(failure, PreconditionError) and not failure.result.get("changed"):
        return "refused"
    return "failed" if failure else "succeeded"


def _install_handlers(progress: Progress) -> None:
    # The default hook prints the exception's message to stderr.
    threading.excepthook = lambda thread: progress.warn(_describe_internal_error(thread.exc_value or Exception()))
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: progress.cancel())


def _describe_internal_error(error: BaseException) -> str:
    return (
        f"Internal error in nodeops.aws: {describe_exception(error)}. Report it as a bug, and run the status playbook "
        "to see whether a change is unfinished."
    )
