"""A cache of a kops cluster's state files, and the document in which kops stores an instance group."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property

from .._aws.client import map_in_parallel
from .._common.json_types import Json
from .._manifests.reader import API_VERSION, CLUSTER_LABEL
from .rules import KopsRules
from .store import StateFile, StateStore

COMPLETED_SPEC_KEY = "cluster-completed.spec"


def get_group_key(name: str) -> str:
    return f"instancegroup/{name}"


class KopsState:
    def __init__(self, cluster: str, store: StateStore) -> None:
        self.cluster_name = cluster
        self.store = store
        self._files: dict[str, StateFile] = {}

    def read_file(self, key: str) -> StateFile:
        if key not in self._files:
            self._files[key] = self.store.read(key)
        return self._files[key]

    def prefetch_files(self, keys: Iterable[str]) -> None:
        map_in_parallel(self.read_file, set(keys) - self._files.keys())

    def read_group_spec(self, group: str) -> Json | None:
        return self.read_file(get_group_key(group)).document.get("spec")

    @cached_property
    def cluster_file(self) -> StateFile:
        """Old kops versions have no completed spec."""
        return (
            self.read_file(COMPLETED_SPEC_KEY)
            if self.read_file(COMPLETED_SPEC_KEY).content
            else self.read_file("config")
        )

    @cached_property
    def rules(self) -> KopsRules:
        return KopsRules(self.cluster_name, self.cluster_file.document.get("spec", {}))


def build_group_document(stored: Json, cluster: str, name: str, spec: Json, metadata: Json | None) -> Json:
    """Return the InstanceGroup document for `spec`, which equals `stored` if nothing has changed."""
    stored_metadata = stored.get("metadata", {})
    new_metadata = dict(stored_metadata) or {
        "name": name,
        "creationTimestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    if metadata is not None:
        new_metadata = {
            key: value for key, value in new_metadata.items() if key not in ("labels", "annotations")
        } | metadata
    if stored and spec == stored.get("spec") and get_user_metadata(new_metadata) == get_user_metadata(stored_metadata):
        return stored
    new_metadata["labels"] = new_metadata.get("labels", {}) | {CLUSTER_LABEL: cluster}
    if stored and spec != stored.get("spec"):
        new_metadata["generation"] = stored_metadata.get("generation", 0) + 1
    return {"apiVersion": API_VERSION, "kind": "InstanceGroup", **stored, "metadata": new_metadata, "spec": spec}


def get_user_metadata(metadata: Json) -> Json:
    """Return the labels and annotations, except the cluster label that kops adds."""
    labels = {key: value for key, value in metadata.get("labels", {}).items() if key != CLUSTER_LABEL}
    return {key: value for key, value in (("labels", labels), ("annotations", metadata.get("annotations"))) if value}
