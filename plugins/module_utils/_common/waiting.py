"""Polling with a timeout, progress events and cancellation. Runs on Python 3.9."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .errors import NodeopsError, UnavailableError
from .progress import Progress

_REPORT_INTERVAL_SECONDS = 20
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Pending:
    """What a probe returns while its condition is unmet."""

    condition: str
    """Completes "waiting for ..."."""
    retry_immediately: bool = False
    """The probe advanced a multi-step operation, so the next call comes without a delay or a timeout check."""


def wait_until(
    probe: Callable[[], _Result | Pending],
    progress: Progress,
    timeout: float,
    *,
    parameter: str = "ready_timeout",
    interval: float | None = None,
    build_timeout_error: Callable[[Pending], NodeopsError] | None = None,
    report_events: bool = True,
    clock: Callable[[], float] = time.monotonic,
) -> _Result:
    """Call `probe` until it returns anything but Pending, and return that. An UnavailableError counts as Pending.

    `parameter` names the option that set `timeout`. Without `interval`, the delay grows from 0.2 to 5 seconds.
    All delays go through `progress.sleep`, which a test replaces together with `clock`.
    """
    started_at = reported_at = clock()
    reported_condition = None
    while True:
        try:
            result = probe()
        except UnavailableError as error:
            result = Pending(f"a response ({error})")
        if not isinstance(result, Pending):
            return result
        now = clock()
        if now - started_at > timeout and not result.retry_immediately:
            if build_timeout_error:
                raise build_timeout_error(result)
            raise NodeopsError(
                f"Timed out ({parameter}={timeout:g}) waiting for {result.condition}. Correct the cause or raise "
                f"{parameter}, then run the same command again."
            )
        is_report_due = result.condition != reported_condition or now - reported_at > _REPORT_INTERVAL_SECONDS
        if report_events and is_report_due:
            progress.report_event("waiting", f"waiting for {result.condition}")
            reported_condition, reported_at = result.condition, now
        if not result.retry_immediately:
            progress.sleep(min(5, 0.2 + (now - started_at) / 20) if interval is None else interval)


@contextmanager
def lock_host(root: Path, progress: Progress, timeout: float) -> Iterator[None]:
    """Serialize tasks on a host. A task outlives a killed playbook, so it may still be running during the next run."""
    descriptor = os.open(root, os.O_RDONLY)

    def try_lock() -> Pending | None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return Pending("a task of an earlier run to exit on this host")
        return None

    try:
        wait_until(try_lock, progress, timeout)
        yield
    finally:
        os.close(descriptor)
