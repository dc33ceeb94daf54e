"""The Kubernetes objects that a rolling update watches, and its writes to them."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from .._common.errors import UnavailableError
from .._common.json_types import Json
from .client import KubernetesClient, KubernetesError, ignore_statuses
from .controllers import (
    SURGE_ANNOTATION,
    TEMPLATE_HASH_LABEL,
    parse_deployment,
    parse_job,
    parse_replica_set,
    parse_stateful_set,
    split_owner,
)
from .informer import Informer
from .model import (
    Node,
    Pod,
    PodDisruptionBudget,
    Service,
    parse_attachment,
    parse_daemon_set,
    parse_disruption_budget,
    parse_node,
    parse_pod,
    parse_service,
    parse_volume,
)
from .node_markers import build_markers_patch

NODES_PATH = "/api/v1/nodes"
_PODS_PATH = "/api/v1/pods"


class KubernetesResources:
    def __init__(self, kube: KubernetesClient) -> None:
        self._kube = kube
        self.changed = threading.Event()
        self.nodes = Informer(kube, NODES_PATH, parse_node)
        self._evicted_uids: set[str] = set()
        self.pods = Informer(kube, _PODS_PATH, lambda raw: self._apply_eviction(parse_pod(raw)))
        self.disruption_budgets = Informer(kube, "/apis/policy/v1/poddisruptionbudgets", parse_disruption_budget)
        self.volumes = Informer(kube, "/api/v1/persistentvolumes", parse_volume)
        self.attachments = Informer(kube, "/apis/storage.k8s.io/v1/volumeattachments", parse_attachment)
        self.daemon_sets = Informer(kube, "/apis/apps/v1/daemonsets", parse_daemon_set)
        self.controllers = [
            Informer(kube, "/apis/apps/v1/deployments", parse_deployment),
            Informer(kube, "/apis/apps/v1/statefulsets", parse_stateful_set),
            # A Deployment stands for its ReplicaSets, of which it keeps about ten.
            Informer(kube, "/apis/apps/v1/replicasets", parse_replica_set, labelSelector=f"!{TEMPLATE_HASH_LABEL}"),
        ]
        self.jobs = Informer(kube, "/apis/batch/v1/jobs", parse_job)
        self._workload_informers: list[Informer[Any]] = [
            self.pods,
            self.disruption_budgets,
            self.volumes,
            self.attachments,
            self.daemon_sets,
            *self.controllers,
            self.jobs,
        ]
        self._workload_loads: list[Future[None]] = []
        self._unconfirmed_node_names: set[str] = set()
        self._unconfirmed_pods: dict[str, Pod] = {}
        self.nodes.load()

    def load_workloads(self) -> None:
        """Separate from the Node list, because a run that changes nothing does not need it."""
        self.start_loading_workloads()
        loads, self._workload_loads = self._workload_loads, []
        for load in loads:
            load.result()

    def start_loading_workloads(self) -> None:
        """Begin the next `load_workloads`, whose list of pods takes seconds in a large cluster."""
        if not self._workload_loads:
            pool = ThreadPoolExecutor()
            self._workload_loads = [pool.submit(informer.load) for informer in self._workload_informers]
            pool.shutdown(wait=False)

    def start_watches(self) -> None:
        for informer in (self.nodes, *self._workload_informers):
            informer.start_watch(self.changed)

    def set_node_markers(self, node: Node, markers: frozenset[str]) -> None:
        try:
            patched = self._kube.write("PATCH", f"{NODES_PATH}/{node.name}", build_markers_patch(node, markers))
        except UnavailableError:
            self._unconfirmed_node_names.add(node.name)
            raise
        self.nodes.store_object(patched)

    def refresh_unconfirmed_objects(self) -> None:
        """Read the objects whose write got no response, so that a lagging watch cannot hide that write from the run."""
        for key, pod in list(self._unconfirmed_pods.items()):
            for raw_pod in self._list_by_name(f"/api/v1/namespaces/{pod.namespace}/pods", pod.name):
                self.pods.store_object(raw_pod)
            del self._unconfirmed_pods[key]
        for name in sorted(self._unconfirmed_node_names):
            if raw := self._kube.find(f"{NODES_PATH}/{name}"):
                self.nodes.store_object(raw)
            self._unconfirmed_node_names.discard(name)

    def set_zero_pod_capacity(self, node: Node) -> None:
        """Set allocatable pods to 0. The kubelet restores the value within seconds, so no cleanup is needed."""
        with ignore_statuses(404):
            status = {"status": {"allocatable": {"pods": "0"}}}
            self.nodes.store_object(self._kube.write("PATCH", f"{NODES_PATH}/{node.name}/status", status))

    def delete_node(self, node: Node) -> None:
        with ignore_statuses(404):
            self._kube.write("DELETE", f"{NODES_PATH}/{node.name}")
        self.nodes.assume_object(node.name, node, None)

    def record_termination_event(self, node: Node, message: str) -> None:
        """For `kubectl get events`, and for `has_node_events`."""
        event = {
            "metadata": {"generateName": f"{node.name}."},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name},
            "source": {"component": "nodeops.aws"},
            "lastTimestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "type": "Normal",
            "reason": "Terminating",
            "message": message,
        }
        with suppress(KubernetesError, UnavailableError):
            self._kube.write("POST", "/api/v1/namespaces/default/events", event)

    def evict_pod(self, pod: Pod, disruption_budget: PodDisruptionBudget | None) -> None:
        self._send_eviction(pod, build_eviction_preconditions(pod))
        if disruption_budget and pod.ready:
            self.disruption_budgets.assume_object(
                disruption_budget.key,
                disruption_budget,
                replace(disruption_budget, disruptions_allowed=disruption_budget.disruptions_allowed - 1),
            )

    def release_pod(self, pod: Pod) -> None:
        """Release `pod` from its ReplicaSet. One patch removes the label and records it, atomically."""
        self._patch_template_hash(pod, label=None, annotation=pod.labels[TEMPLATE_HASH_LABEL])

    def restore_pod(self, pod: Pod) -> None:
        """Return a released pod to its ReplicaSet. Evict it if that needs no pod, and so may be about to be deleted."""
        path, name = f"/apis/apps/v1/namespaces/{pod.namespace}", split_owner(pod.owner or "")[2]
        replica_sets = self._list_by_name(f"{path}/replicasets", f"{name}-{pod.released_hash}")
        deployments = self._list_by_name(f"{path}/deployments", name)
        preconditions = {"uid": pod.uid}  # This eviction does not depend on the pod's readiness.
        if not (replica_sets and deployments):
            self._send_eviction(pod, preconditions)
            return
        if not (parse_replica_set(replica_sets[0]).replicas and parse_deployment(deployments[0]).replicas):
            with ignore_statuses(429):  # If a budget rejects the eviction, the ReplicaSet can still adopt the pod.
                self._send_eviction(pod, preconditions)
                return
        self._patch_template_hash(pod, label=pod.released_hash, annotation=None)

    def fetch_creation_failure(self, owner: str) -> str | None:
        """Return the message of the last FailedCreate event of `owner`."""
        kind, namespace, name = split_owner(owner)
        selector = f"involvedObject.kind={kind.partition('.')[0]},involvedObject.name={name},reason=FailedCreate"
        events = self._kube.list_items(f"/api/v1/namespaces/{namespace}/events", fieldSelector=selector)
        latest = max(events, key=lambda event: int(event["metadata"]["resourceVersion"]), default=None)
        return latest.get("message") if latest else None

    def is_pod_access_allowed(self, verb: str, namespace: str, subresource: str = "") -> bool:
        """An empty `namespace` stands for all."""
        attributes = {"verb": verb, "resource": "pods", "subresource": subresource, "namespace": namespace}
        return is_access_allowed(self._kube, attributes)

    def _send_eviction(self, pod: Pod, preconditions: Json) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": preconditions},
        }
        self._write_pod(pod, "POST", eviction, "/eviction")
        self._evicted_uids.add(pod.uid)
        self.pods.update_object(pod.key, self._apply_eviction)

    def _apply_eviction(self, pod: Pod) -> Pod:
        """An eviction sets a condition before it deletes the pod, so the watch delivers it once more as Ready."""
        is_stale = pod.uid in self._evicted_uids and not pod.deleted_at
        return replace(pod, deleted_at=time.time() + 3600) if is_stale else pod

    def _patch_template_hash(self, pod: Pod, *, label: str | None, annotation: str | None) -> None:
        metadata = {"labels": {TEMPLATE_HASH_LABEL: label}, "annotations": {SURGE_ANNOTATION: annotation}}
        self.pods.store_object(self._write_pod(pod, "PATCH", {"metadata": metadata}))

    def _write_pod(self, pod: Pod, method: str, body: Json, subresource: str = "") -> Json:
        try:
            return self._kube.write(method, f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}{subresource}", body)
        except UnavailableError:
            self._unconfirmed_pods[pod.key] = pod
            raise

    def _list_by_name(self, path: str, name: str) -> list[Json]:
        """Unlike a GET of the object, this needs no permission beyond the informers' `list`."""
        return list(self._kube.list_items(path, fieldSelector=f"metadata.name={name}"))

    def fetch_pods_on_node(self, node: Node) -> list[Pod]:
        """Bypass the cache, because a termination must not depend on a lagging watch."""
        pods = [parse_pod(raw) for raw in self._kube.list_items(_PODS_PATH, fieldSelector=f"spec.nodeName={node.name}")]
        self._kube.verify_identity()
        return pods

    def fetch_nodes(self) -> list[Node]:
        """Bypass the cache, before the termination of an instance that appears to have no Node."""
        nodes = [parse_node(raw) for raw in self._kube.list_items(NODES_PATH)]
        self._kube.verify_identity()
        return nodes

    def has_node_events(self, name: str) -> bool:
        """Events outlive their Node by about an hour."""
        selector = f"involvedObject.kind=Node,involvedObject.name={name}"
        with ignore_statuses(400, 403):
            return bool(self._kube.get("/api/v1/events", fieldSelector=selector, limit=1)["items"])
        return False

    def fetch_services(self) -> list[Service]:
        return [parse_service(raw) for raw in self._kube.list_items("/api/v1/services")]


def build_eviction_preconditions(pod: Pod) -> Json:
    """A StatefulSet's next pod has the same name. A pod that is not Ready may be evicted only while that is true."""
    return {"uid": pod.uid} if pod.ready else {"uid": pod.uid, "resourceVersion": pod.resource_version}


def is_access_allowed(kube: KubernetesClient, attributes: Json) -> bool:
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = kube.write("POST", path, {"spec": {"resourceAttributes": attributes}}, guarded=False)
    return bool(review["status"]["allowed"])
