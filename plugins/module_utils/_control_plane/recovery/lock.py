"""The lock of a repair or a restore. It is a group tag, because the API that stores Leases may be down.

Tags have no conditional write, so a run writes the tag, waits for concurrent writes to land, and reads it back.
"""

import itertools
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from ..._aws.auto_scaling import AutoScaling
from ..._common.errors import NodeopsError, PreconditionError
from ..._kubernetes import lease
from ..._session import Session
from ..lease_renewer import detach_process

LOCK_TAG = "nodeops.aws/recovery-lock"
_SETTLE_SECONDS = 2
_RENEW_SECONDS = 8
_TAKEOVER_SECONDS = 25


@dataclass(frozen=True)
class _Holder:
    identity: str
    process: str
    """Of the playbook."""
    renewal: int = 0


class RecoveryLock:
    def __init__(self, session: Session, asg_name: str, pid: int | None = None, run: str | None = None) -> None:
        """`pid` and `run` identify the playbook, with which the lock ends."""
        self._session, self._asg_name, self._pid = session, asg_name, pid or os.getpid()
        # A tag value has at most 256 characters.
        self._holder = _Holder(lease.create_holder_identity(self._pid, run)[-120:], lease.describe_process(self._pid))

    def require_free(self) -> bool:
        """Raise if a running process has the lock. Return whether a killed run has left its tag."""
        if (holder := self._read_holder()) is None:
            return False
        deadline = time.monotonic() + (0 if lease.has_local_process_exited(holder.process) else _TAKEOVER_SECONDS)
        if time.monotonic() < deadline:
            message = f"waiting up to {_TAKEOVER_SECONDS} s to see if an earlier run is still alive"
            self._session.progress.report_event("lock", message)
        while time.monotonic() < deadline:
            self._session.progress.sleep(1)
            if (current_holder := self._read_holder()) is None:
                return False
            if current_holder != holder:
                raise _build_held_error(current_holder)
        return True

    def acquire_lock(self, open_session: Callable[[], Session]) -> None:
        """A background process renews the lock until it is released or the playbook exits."""
        if self._is_own(self._read_holder()):
            return
        self.require_free()
        self._write_holder(0)
        self._session.progress.sleep(_SETTLE_SECONDS)
        self.require_ownership()
        if os.fork() == 0:
            try:
                detach_process()
                self._session = open_session()  # Connections cannot be shared across a fork.
                self._session.write_guards.clear()
                self._renew_until_exit()
            finally:
                os._exit(0)

    def require_ownership(self) -> None:
        if not self._is_own(holder := self._read_holder()):
            raise _build_held_error(holder)

    def release_lock(self) -> None:
        if self._is_own(self._read_holder()):
            AutoScaling(self._session.aws).delete_tag(self._asg_name, LOCK_TAG)

    def _renew_until_exit(self) -> None:
        for renewal in itertools.count(1):
            deadline = time.monotonic() + _RENEW_SECONDS
            while time.monotonic() < deadline:
                if lease.has_process_exited(self._pid):
                    self.release_lock()
                    return
                time.sleep(0.2)
            with suppress(NodeopsError):
                if not self._is_own(self._read_holder()):
                    return
                self._write_holder(renewal)

    def _is_own(self, holder: _Holder | None) -> bool:
        return holder is not None and holder.identity == self._holder.identity

    def _read_holder(self) -> _Holder | None:
        if (value := AutoScaling(self._session.aws).read_tag(self._asg_name, LOCK_TAG)) is None:
            return None
        try:
            return _Holder(**json.loads(value))
        except ValueError, TypeError:
            return _Holder(value, "")

    def _write_holder(self, renewal: int) -> None:
        value = json.dumps(asdict(replace(self._holder, renewal=renewal)))
        AutoScaling(self._session.aws).put_tag(self._asg_name, LOCK_TAG, value)


def _build_held_error(holder: _Holder | None) -> PreconditionError:
    return PreconditionError(
        f"The control plane's recovery is locked by {holder.identity if holder else 'another run'}. Wait for that run "
        "to end, or stop it, and run again."
    )
