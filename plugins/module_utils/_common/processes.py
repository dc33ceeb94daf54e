"""Runs a credential helper with a timeout. Only the Ansible controller uses this file."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

_TIMEOUT_SECONDS = 20
_POLL_SECONDS = 0.25


class ProcessError(Exception):
    """The message completes a sentence whose subject is the command, and contains no secret."""


def run_credential_helper(
    command: Sequence[str],
    check_cancelled: Callable[[], None],
    environment: Mapping[str, str] | None = None,
    directory: str | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """On a timeout, or if `check_cancelled` raises, kills the process and its children."""
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=directory,
            env=environment,
            process_group=0,
        )
    except OSError as error:
        raise ProcessError(f"cannot be started: {error.strerror}") from None

    def kill_process_group() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    atexit.register(kill_process_group)  # A daemon thread runs no cleanup when the module exits.
    with process:
        try:
            stdout, stderr = _wait_for_output(process, check_cancelled)
        except BaseException:
            kill_process_group()
            raise
        finally:
            atexit.unregister(kill_process_group)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def _wait_for_output(process: subprocess.Popen[bytes], check_cancelled: Callable[[], None]) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_SECONDS)
        check_cancelled()
    raise ProcessError(f"timed out after {_TIMEOUT_SECONDS} s and was killed")
