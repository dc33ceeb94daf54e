"""The connections of one module run, and the guards that run before each of its writes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property

from ._aws.client import AwsClient, AwsSettings
from ._common.errors import PreconditionError
from ._common.progress import Progress
from ._kubernetes.client import KubernetesClient
from ._kubernetes.cluster_identity import ClusterIdentity
from ._kubernetes.kubeconfig import KubeSettings
from ._kubernetes.lease import LeaseHolder, LeaseStatus, check_leases, create_holder_identity


class Session:
    def __init__(self, aws: AwsSettings, kube: KubeSettings, progress: Progress) -> None:
        self.progress = progress
        self.write_guards: list[Callable[[], None]] = [progress.check_cancelled]
        self.aws = AwsClient(aws, self.run_write_guards, progress.check_cancelled)
        self.connection_variables: dict[str, str] = {}
        """The playbook variables with which a suggested command reaches the same cluster."""
        self._kube_settings = kube
        self._identity = ClusterIdentity()
        self.outage_advice = ""
        """Appended to the error for a Kubernetes API that is unavailable."""

    @cached_property
    def kube(self) -> KubernetesClient:
        """Created on first use, because some commands work without Kubernetes. Raises UnavailableError."""
        return KubernetesClient(
            self._kube_settings,
            self._identity,
            self.run_write_guards,
            self.progress.check_cancelled,
            lambda: self.outage_advice,
        )

    def check_leases(self, subjects: Iterable[str], if_present: Iterable[str] = ()) -> LeaseStatus:
        return check_leases(self.kube, self.progress, subjects, if_present)

    def lock_subjects(self, subjects: Iterable[str], identity: str | None = None) -> AbstractContextManager[None]:
        return self.hold_leases(self.check_leases(subjects), identity)

    @contextmanager
    def hold_leases(self, status: LeaseStatus, identity: str | None = None) -> Iterator[None]:
        """Acquire the Leases of `status`. Inside the block, each write first checks that they are still held."""
        if status.errors:
            raise PreconditionError(*status.errors)
        holder = LeaseHolder(self.kube, identity or create_holder_identity())
        try:
            for subject in status.subjects:
                holder.acquire_lease(subject, status.expired_leases.get(subject))
            self.write_guards.append(holder.check_ownership)
            holder.start_renewal()
            yield
        finally:
            with suppress(ValueError):
                self.write_guards.remove(holder.check_ownership)
            holder.release()

    def share_lease(self, subject: str, identity: str) -> Callable[[], None]:
        """Guard writes with the Lease that another process holds as `identity`. Returns a function to release it."""
        holder = LeaseHolder(self.kube, identity)
        holder.adopt_lease(subject)
        self.write_guards.append(holder.check_ownership)
        holder.start_renewal()
        return holder.release

    @contextmanager
    def defer_cancellation(self) -> Iterator[None]:
        """Run a block completely or not at all. Raises CancelledError on entry, unless nested in another such block."""
        if self.progress.check_cancelled in self.write_guards:
            self.progress.check_cancelled()
        with self.ignore_cancellation():
            yield

    @contextmanager
    def ignore_cancellation(self) -> Iterator[None]:
        """Allow writes from all threads after a cancellation. The other write guards still apply."""
        guards = self.write_guards
        self.write_guards = [guard for guard in guards if guard != self.progress.check_cancelled]
        try:
            yield
        finally:
            self.write_guards = guards

    def run_write_guards(self) -> None:
        self._identity.raise_if_changed()
        for guard in self.write_guards:
            guard()
