"""Runs one gate or hook command to its end, and describes the outcome without the command's arguments."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..._common.redaction import redact_output
from ..._common.text import escape_control_characters

TERMINATION_GRACE_SECONDS = 1
_POLL_SECONDS = 0.05
_BUFFER_BYTES = 65536
_MAX_OUTPUT_LENGTH = 500


@dataclass(frozen=True)
class CommandOutcome:
    is_success: bool
    description: str
    """One line that completes a sentence whose subject is the command."""


def run_user_command(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    directory: str | None,
    timeout: float,
    is_cancelled: Callable[[], bool],
) -> CommandOutcome:
    try:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=directory,
            env=environment,
            start_new_session=True,  # A password prompt fails instead of stopping the process.
        )
    except OSError as error:
        return CommandOutcome(False, f"could not be started: {error.strerror}")
    deadline = time.monotonic() + timeout
    with process:
        try:
            output = _read_output(process, lambda: is_cancelled() or time.monotonic() >= deadline)
        finally:
            if (code := process.poll()) is None:
                _end_process_group(process)
    if code is not None:
        status = f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
    else:
        status = "was cancelled" if is_cancelled() else f"was killed after command_timeout={timeout:g}"
    text = format_output(redact_output(output.decode(errors="replace"), environment))
    return CommandOutcome(code == 0, f"{status}: {text}" if text else status)


def format_output(output: str) -> str:
    """Return the end of `output` as one printable line."""
    lines = filter(None, map(str.strip, output.split("\n")))
    text = escape_control_characters(" | ".join(lines))
    return text if len(text) <= _MAX_OUTPUT_LENGTH else f"...{text[-_MAX_OUTPUT_LENGTH:]}"


def _read_output(process: subprocess.Popen[bytes], should_stop: Callable[[], bool]) -> bytes:
    """Read until the process exits, not until the end of the pipe, which a background child may keep open."""
    output, has_exited = b"", False
    with selectors.DefaultSelector() as selector:
        if process.stdout:
            selector.register(process.stdout, selectors.EVENT_READ)
        while not (has_exited or should_stop()):
            has_exited = process.poll() is not None
            for key, _ in selector.select(0 if has_exited else _POLL_SECONDS):
                if not (data := os.read(key.fd, _BUFFER_BYTES)):
                    selector.unregister(key.fileobj)
                output = (output + data)[-_BUFFER_BYTES:]
    return output


def _end_process_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(TERMINATION_GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
