"""The channel between a running module and its playbook, for progress events and cancellation.

The action plugin names a file in EVENTS_VARIABLE, displays each line appended to it, and locks it until the playbook
exits. The kernel releases that lock even if the playbook is killed.
"""

from __future__ import annotations

import fcntl
import json
import os
import threading
import time
from datetime import datetime, timezone
from io import FileIO
from typing import Any

from .errors import CancelledError, NodeopsError

EVENTS_VARIABLE = "NODEOPS_EVENTS_FILE"
AWX_USER_VARIABLE = "NODEOPS_AWX_USER"
"""AWX has the user who launched a job only in a variable, which the action plugin passes on in this one."""


class _Sink:
    """Unbuffered, so that a failed write leaves no data to fail again when the file is closed."""

    def __init__(self, label: str, file: FileIO) -> None:
        self.label = label
        self.file = file
        self._lock = threading.Lock()
        self._has_partial_line = False

    def write_line(self, line: str) -> None:
        with self._lock:
            data = (f"\n{line}\n" if self._has_partial_line else f"{line}\n").encode()
            while data:
                data = data[self.file.write(data) :]
                self._has_partial_line = bool(data)


class Progress:
    def __init__(self, log_file: str | None = None) -> None:
        self.warnings: list[str] = []
        self._parent_pid = os.getppid()
        self._cancelled = False
        events_file = os.environ.get(EVENTS_VARIABLE, "")
        self._events_file: FileIO | None = None
        self._sinks: list[_Sink] = []
        # The file is absent when the module is delegated to another host.
        if os.path.exists(events_file):
            try:
                self._events_file = FileIO(events_file, "a")
                self._sinks.append(_Sink("the events file", self._events_file))
            except OSError as error:
                self.warn(f"Cannot open the events file {events_file}: {error.strerror}. Progress is not shown.")
        if log_file:
            try:
                self._sinks.append(_Sink("log_file", FileIO(log_file, "a")))
            except OSError as error:
                raise NodeopsError(f"Cannot write log_file {log_file}: {error.strerror}. Name another path.") from error

    def report_event(self, event: str, message: str, **fields: Any) -> None:
        self._write_event(self._sinks, event, message, fields)

    def log_event(self, event: str, message: str, **fields: Any) -> None:
        """Write to `log_file` only, for what Ansible prints by itself."""
        self._write_event([sink for sink in self._sinks if sink.file is not self._events_file], event, message, fields)

    def report_plan(self, preview: str) -> None:
        if preview:
            self.report_event("plan", "the plan is:", lines=preview.rstrip("\n").split("\n"))

    def _write_event(self, sinks: list[_Sink], event: str, message: str, fields: dict[str, Any]) -> None:
        timestamp = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        line = json.dumps({"time": timestamp, "event": event, "message": message, **fields})
        for sink in sinks:
            try:
                sink.write_line(line)
            except OSError as error:
                self.warn(
                    f"Cannot write {sink.label} {sink.file.name}: {error.strerror}. The run continued, and events "
                    "are missing from that file. Check its file system."
                )

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def cancel(self) -> None:
        self._cancelled = True

    def check_cancelled(self) -> None:
        if self._cancelled or self._has_playbook_exited():
            raise CancelledError("Stopped on request. Run the same command again to finish the change.")

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`. Raises CancelledError within 0.25 s of a cancellation."""
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            self.check_cancelled()
            time.sleep(min(remaining_seconds, 0.25))

    def _has_playbook_exited(self) -> bool:
        if self._events_file is None:
            return os.getppid() != self._parent_pid
        try:
            fcntl.flock(self._events_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
