"""The controller side of the event file that module_utils/_common/progress.py describes."""

import fcntl
import json
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

_POLL_SECONDS = 0.1


@contextmanager
def open_event_file(
    directory: str, on_event: Callable[[dict[str, Any]], None], is_playbook_running: Callable[[], bool]
) -> Iterator[str]:
    """Yield the path of a new file, locked while `is_playbook_running()`. Call `on_event` for each appended line."""
    descriptor, path = tempfile.mkstemp(prefix="nodeops-events-", dir=directory)
    stop_event = threading.Event()
    with open(descriptor, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        # Two threads, because the lock must be released even if output blocks.
        unlock_thread = _start_thread_without_signals(_unlock_on_playbook_exit, file, is_playbook_running, stop_event)
        relay_thread = _start_thread_without_signals(_relay_events, file, Path(path), on_event, stop_event)
        try:
            yield path
        finally:
            Path(path).unlink(missing_ok=True)
            stop_event.set()
            unlock_thread.join()
            while relay_thread.is_alive() and is_playbook_running():
                relay_thread.join(_POLL_SECONDS)


def _start_thread_without_signals(target: Callable[..., None], *args: Any) -> threading.Thread:
    """Start a thread with all signals blocked. Unless SIGINT reaches the main thread, its handler is deferred."""
    thread = threading.Thread(target=target, args=args, daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


def _unlock_on_playbook_exit(
    file: IO[bytes], is_playbook_running: Callable[[], bool], stop_event: threading.Event
) -> None:
    while is_playbook_running() and not stop_event.wait(_POLL_SECONDS):
        pass
    fcntl.flock(file, fcntl.LOCK_UN)


def _relay_events(
    file: IO[bytes], path: Path, on_event: Callable[[dict[str, Any]], None], stop_event: threading.Event
) -> None:
    partial_line = b""
    is_last_pass = False
    while not is_last_pass:
        is_last_pass = stop_event.wait(_POLL_SECONDS)
        *lines, partial_line = (partial_line + file.read()).split(b"\n")
        if lines:
            # The module has the file open by now, and a worker that is killed later cannot clean up.
            path.unlink(missing_ok=True)
        for line in lines:
            # A failed write leaves a partial line. Neither that nor a display error may end the relay.
            with suppress(Exception):
                on_event(json.loads(line))
