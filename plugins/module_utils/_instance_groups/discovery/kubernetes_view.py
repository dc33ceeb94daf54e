"""The cache's Kubernetes objects, for changes that must also work while the API server is unavailable."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ..._common.errors import NodeopsError, UnavailableError
from ..._kubernetes.client import KubernetesClient, KubernetesError
from ..._kubernetes.model import Node
from ..._kubernetes.records import Record
from ..._kubernetes.resources import NODES_PATH
from ..._rollout.model.journal import Journal
from ..._rollout.planning.cluster_cache import ClusterCache
from ..._session import Session

_PROBE_TIMEOUT_SECONDS = 5
"""An unresponsive API server must not delay an emergency scale-up by the ordinary request timeout."""


@dataclass(frozen=True)
class KubernetesView:
    """Stores no object itself. Its mappings are empty if Kubernetes was not queried, or if `error` is set."""

    _cache: ClusterCache | None = None
    error: NodeopsError | None = None

    @property
    def client(self) -> KubernetesClient | None:
        return self._cache.session.kube if self._cache else None

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self._cache.nodes if self._cache else {}

    @property
    def journals(self) -> Mapping[str, Journal]:
        return self._cache.stored_journals if self._cache else {}

    @property
    def rollback_records(self) -> Mapping[str, Record]:
        return self._cache.rollback_listing.records if self._cache else {}


def open_kubernetes_view(cache: ClusterCache) -> KubernetesView:
    """Raises PreconditionError if the kubeconfig is for another cluster."""
    try:
        cache.session.kube.probe_path(NODES_PATH, _PROBE_TIMEOUT_SECONDS)
        _ = cache.nodes, cache.stored_journals, cache.rollback_listing  # So that no later access can fail.
    except (UnavailableError, KubernetesError) as error:
        return KubernetesView(error=error)
    for message in (*cache.journal_listing.errors.values(), *cache.rollback_listing.errors.values()):
        cache.session.progress.warn(message)
    return KubernetesView(cache)


@contextmanager
def warn_on_kubernetes_error(session: Session, consequence: str) -> Iterator[None]:
    """An API server that serves reads may still fail writes, as when etcd has lost its quorum."""
    try:
        yield
    except (UnavailableError, KubernetesError) as error:
        session.progress.warn(f"{consequence}. {error}")
