"""The control-plane lock across a playbook's tasks: a background process renews it, and each task shares it."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from .._common.errors import NodeopsError, PreconditionError, UnavailableError
from .._kubernetes import lease
from .._session import Session

_READY_REPLY, _UNAVAILABLE_REPLY_PREFIX = "ready", "unavailable: "


class LeaseRenewer:
    def __init__(self, session: Session, pid: int | None = None, run: str | None = None) -> None:
        """`pid` and `run` identify the playbook. Without them, the lock lasts until this process exits."""
        self._session, self._pid = session, pid or os.getpid()
        self._identity = lease.create_holder_identity(self._pid, run)
        self._release_callback: Callable[[], None] | None = None
        self._is_acquisition_unconfirmed = False

    def acquire_lease(self, open_session: Callable[[], Session]) -> None:
        """Guard the session's writes with the lock, acquiring it first if necessary."""
        if self._is_acquisition_unconfirmed or not self._is_lease_holder():
            read_descriptor, write_descriptor = os.pipe()
            if (child_pid := os.fork()) == 0:
                _run_renewal_process(write_descriptor, self._identity, self._pid, open_session)
            os.close(write_descriptor)
            with os.fdopen(read_descriptor) as pipe:
                reply = pipe.read()
            # A request without a response may still have created the Lease, which no process would then renew.
            self._is_acquisition_unconfirmed = reply.startswith(_UNAVAILABLE_REPLY_PREFIX)
            if self._is_acquisition_unconfirmed:
                os.waitpid(child_pid, 0)  # The next process then finds the holder dead, and takes over at once.
                raise UnavailableError(reply.removeprefix(_UNAVAILABLE_REPLY_PREFIX))
            if reply != _READY_REPLY:
                raise PreconditionError(
                    reply or "The process that renews the control plane's lock exited at startup. Run again."
                )
        self._release_callback = self._session.share_lease(lease.CONTROL_PLANE_SUBJECT, self._identity)

    def release_lease(self) -> None:
        if self._is_lease_holder():
            (self._release_callback or self._session.share_lease(lease.CONTROL_PLANE_SUBJECT, self._identity))()

    def share_lease_if_held(self) -> bool:
        """Guard the session's writes with the lock, but only if this playbook has it."""
        if is_holder := self._is_lease_holder():
            self._release_callback = self._session.share_lease(lease.CONTROL_PLANE_SUBJECT, self._identity)
        return is_holder

    def _is_lease_holder(self) -> bool:
        return lease.get_lease_holder(self._session.kube, lease.CONTROL_PLANE_SUBJECT) == self._identity


def detach_process() -> None:
    """Ansible waits for a module's output to close, and signals its process group."""
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)


def _run_renewal_process(
    write_descriptor: int, identity: str, playbook_pid: int, open_session: Callable[[], Session]
) -> NoReturn:
    try:
        detach_process()
        session = open_session()  # connections cannot be shared across a fork
        session.write_guards.clear()  # the task ends long before the playbook
        with os.fdopen(write_descriptor, "w") as pipe:
            try:
                with session.lock_subjects([lease.CONTROL_PLANE_SUBJECT], identity):
                    pipe.write(_READY_REPLY)
                    pipe.close()
                    _wait_for_exit_or_lease_loss(session, playbook_pid)
                    if lease.get_lease_holder(session.kube, lease.CONTROL_PLANE_SUBJECT) != identity:
                        os._exit(0)  # a task has released it
            except NodeopsError as error:
                pipe.write(_UNAVAILABLE_REPLY_PREFIX * isinstance(error, UnavailableError) + str(error))
    finally:
        os._exit(0)


def _wait_for_exit_or_lease_loss(session: Session, playbook_pid: int) -> None:
    """Return once the playbook has exited, or the lock has been released or lost."""
    with suppress(lease.LeaseLostError):
        while not lease.has_process_exited(playbook_pid):
            with suppress(UnavailableError):
                for guard in session.write_guards:
                    guard()
            time.sleep(0.2)
