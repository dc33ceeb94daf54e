"""Leases that keep two runs from changing the same group. Expiry never compares the clocks of two hosts."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from .._common.errors import NodeopsError, PreconditionError
from .._common.json_types import Json
from .._common.progress import Progress
from .client import KubernetesClient, ignore_statuses
from .cluster_identity import LeaseLostError as LeaseLostError
from .records import NAMESPACE, build_object_name

CONTROL_PLANE_SUBJECT = "control-plane"
"""All control-plane groups share this Lease subject. Any other group's subject is its Auto Scaling name."""

NAME_PREFIX = "nodeops-lock-"
"""Starts the name of each of these Leases."""

_PATH = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
_LABEL = "nodeops.aws/lock"
_PROCESS_ANNOTATION = "nodeops.aws/process"
_TAKEOVER_SECONDS = 15
_MAX_RENEWAL_AGE_SECONDS = 10
_RENEW_SECONDS = 4
_LIVENESS_SECONDS = _RENEW_SECONDS + 2


def get_local_user() -> str:
    return os.environ.get("USER") or f"uid {os.getuid()}"


def create_holder_identity(pid: int | None = None, run: str | None = None) -> str:
    user = get_local_user()
    job = f", AWX job {os.environ['JOB_ID']}" if "JOB_ID" in os.environ else ""
    return f"{user}@{socket.gethostname()} (pid {pid or os.getpid()}{job}, run {run or uuid.uuid4().hex[:6]})"


@dataclass(frozen=True)
class LeaseStatus:
    subjects: tuple[str, ...]
    expired_leases: Mapping[str, Json]
    errors: tuple[str, ...] = ()
    """A message for each Lease that another running process holds."""


def get_lease_holder(kube: KubernetesClient, subject: str) -> str | None:
    lease = kube.find(f"{_PATH}/{build_object_name('lock', subject)}")
    return lease["spec"].get("holderIdentity") if lease else None


def check_leases(
    kube: KubernetesClient, progress: Progress, subjects: Iterable[str], if_present: Iterable[str] = ()
) -> LeaseStatus:
    """Poll the existing Leases until one is renewed, or all are released or expired. Read-only, for check mode too.

    A subject in `if_present` is acquired only if a killed run left its Lease, so that the release deletes it.
    """
    required = set(subjects)
    names = {subject: build_object_name("lock", subject) for subject in required.union(if_present)}

    def read_leases() -> dict[str, Json]:
        leases = {lease["metadata"]["name"]: lease for lease in kube.list_items(_PATH, labelSelector=_LABEL)}
        return {subject: leases[name] for subject, name in names.items() if name in leases}

    initial_leases = leases = read_leases()
    started_at = time.monotonic()
    pending = [subject for subject, lease in leases.items() if not _has_local_holder_exited(lease)]
    if pending:
        progress.report_event("lock", f"waiting up to {_TAKEOVER_SECONDS} s to see if an earlier run is still alive")
    while pending and time.monotonic() - started_at < _TAKEOVER_SECONDS:
        progress.sleep(0.5)
        leases = read_leases()
        renewed = sorted(
            subject
            for subject, lease in leases.items()
            if _get_resource_version(lease) != _get_resource_version(initial_leases.get(subject))
        )
        if renewed:
            return LeaseStatus((), {}, tuple(_format_held_error(subject, leases[subject]) for subject in renewed))
        pending = [subject for subject in pending if subject in leases]
    return LeaseStatus(tuple(sorted(required | leases.keys())), leases)


def find_renewed_leases(kube: KubernetesClient, progress: Progress, subjects: Iterable[str]) -> dict[str, str]:
    """Return the holder of each subject whose Lease is renewed or released within one renewal interval.

    This is for reports. A holder that is only slow is missed, so a takeover needs `check_leases`.
    """
    names = {build_object_name("lock", subject): subject for subject in subjects}

    def read_leases() -> dict[str, Json]:
        leases = kube.list_items(_PATH, labelSelector=_LABEL)
        return {names[lease["metadata"]["name"]]: lease for lease in leases if lease["metadata"]["name"] in names}

    pending = {subject: lease for subject, lease in read_leases().items() if not _has_local_holder_exited(lease)}
    holders, deadline = dict[str, str](), time.monotonic() + _LIVENESS_SECONDS
    while pending and time.monotonic() < deadline:
        progress.sleep(0.5)
        leases = read_leases()
        for subject, lease in list(pending.items()):
            if _get_resource_version(leases.get(subject)) != _get_resource_version(lease):
                holders[subject] = leases.get(subject, lease)["spec"].get("holderIdentity", "another run")
                del pending[subject]
    return holders


class LeaseHolder:
    """Acquires, renews and releases Leases as `identity`. Call `check_ownership` before each write."""

    def __init__(self, kube: KubernetesClient, identity: str) -> None:
        self._kube = kube
        self._identity = identity
        self._leases: dict[str, Json] = {}
        self._confirmed_at = time.monotonic()
        self._lost_error: LeaseLostError | None = None
        self._renewal_lock = threading.Lock()
        self._released = threading.Event()

    def acquire_lease(self, subject: str, expired_lease: Json | None) -> None:
        name = build_object_name("lock", subject)
        process = describe_process(os.getpid())
        lease: Json = {
            "metadata": {"name": name, "labels": {_LABEL: ""}, "annotations": {_PROCESS_ANNOTATION: process}},
            "spec": {"holderIdentity": self._identity, "leaseDurationSeconds": _TAKEOVER_SECONDS},
        }
        lease["spec"]["acquireTime"] = lease["spec"]["renewTime"] = _format_current_time()
        with ignore_statuses(409):
            if expired_lease:
                lease["metadata"]["resourceVersion"] = _get_resource_version(expired_lease)
                self._leases[subject] = self._kube.write("PUT", f"{_PATH}/{name}", lease)
            else:
                self._leases[subject] = self._kube.write("POST", _PATH, lease)
            return
        raise PreconditionError(_format_held_error(subject, self._kube.find(f"{_PATH}/{name}")))

    def adopt_lease(self, subject: str) -> None:
        """Share the Lease that another process holds with the same identity."""
        self._leases[subject] = self._kube.find(f"{_PATH}/{build_object_name('lock', subject)}") or {}
        self._renew_leases()
        self.check_ownership()

    def check_ownership(self) -> None:
        if not self._lost_error and time.monotonic() - self._confirmed_at > _MAX_RENEWAL_AGE_SECONDS:
            self._renew_leases()
        if self._lost_error:
            raise self._lost_error

    def start_renewal(self) -> None:
        threading.Thread(target=self._renew_until_released, daemon=True).start()

    def _renew_until_released(self) -> None:
        while not self._released.wait(_RENEW_SECONDS) and not self._lost_error:
            with suppress(Exception):  # `check_ownership` blocks writes until a renewal succeeds.
                self._renew_leases()

    def release(self) -> None:
        self._released.set()
        with self._renewal_lock, suppress(NodeopsError):  # A Lease that is not deleted expires.
            for subject in self._leases:
                self._release_lease(subject)

    def _release_lease(self, subject: str) -> None:
        lease: Json | None = self._leases[subject]
        path = f"{_PATH}/{build_object_name('lock', subject)}"
        while lease and lease["spec"].get("holderIdentity") == self._identity:
            with ignore_statuses(404, 409):  # A process that shares the Lease may have renewed it.
                delete_options = {"preconditions": {"resourceVersion": _get_resource_version(lease)}}
                self._kube.write("DELETE", path, delete_options, guarded=False)
                return
            lease = self._kube.find(path)

    def _renew_leases(self) -> None:
        with self._renewal_lock:
            started_at = time.monotonic()
            for subject in self._leases:
                if not self._released.is_set():
                    self._renew_lease(subject)
            self._confirmed_at = started_at

    def _renew_lease(self, subject: str) -> None:
        lease: Json | None = self._leases[subject]
        path = f"{_PATH}/{build_object_name('lock', subject)}"
        while lease and lease["spec"].get("holderIdentity") == self._identity:
            with ignore_statuses(404, 409):  # A renewal whose response was lost also causes a conflict.
                patch = {
                    "metadata": {"resourceVersion": _get_resource_version(lease)},
                    "spec": {"renewTime": _format_current_time()},
                }
                self._leases[subject] = self._kube.write("PATCH", path, patch, guarded=False)
                return
            lease = self._kube.find(path)
        self._lost_error = LeaseLostError(f"This run lost its lock and stopped. {_format_held_error(subject, lease)}")


def _format_held_error(subject: str, lease: Json | None) -> str:
    spec = lease["spec"] if lease else {}
    since = f" since {spec['acquireTime'][:19]}Z" if "acquireTime" in spec else ""
    holder = spec.get("holderIdentity", "another run")
    return f"{subject} is locked by {holder}{since}. Wait for that run to end, or stop it, and run again."


def _get_resource_version(lease: Json | None) -> str | None:
    return lease["metadata"]["resourceVersion"] if lease else None


def _format_current_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _get_pid_namespace() -> str:
    """Return an id that is unique to this PID namespace and kernel boot, or "" on a system without /proc."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _has_local_holder_exited(lease: Json) -> bool:
    return has_local_process_exited(lease["metadata"].get("annotations", {}).get(_PROCESS_ANNOTATION, ""))


def describe_process(pid: int) -> str:
    return f"{_get_pid_namespace()} {pid}"


def has_local_process_exited(description: str) -> bool:
    """Avoids the wait for expiry when a killed run is restarted on the same host."""
    pid_namespace, _, pid = description.rpartition(" ")
    if not pid_namespace or pid_namespace != _get_pid_namespace() or not pid.isdigit():
        return False
    return has_process_exited(int(pid))


def has_process_exited(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return state == b"Z"  # The first process of a container may never reap an orphan.
