"""The Kubernetes objects of one snapshot, with indexes for the queries of a decision."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..._kubernetes.controllers import Controller, Job
from ..._kubernetes.model import (
    DaemonSet,
    Node,
    Pod,
    PodDisruptionBudget,
    Service,
    Volume,
    VolumeAttachment,
    sum_resources,
)
from ..._kubernetes.scheduling import NodeCapacity, matches_selector

_Label = tuple[str, str]


def format_instance(instance_id: str, node: Node | None) -> str:
    """Return the Node name and the instance id, or only the id if there is no other name."""
    return f"{node.name} ({instance_id})" if node and node.name != instance_id else instance_id


@dataclass(frozen=True)
class Workloads:
    nodes: Mapping[str, Node] = field(default_factory=dict)
    """By instance id."""
    pods: Collection[Pod] = ()
    disruption_budgets: Collection[PodDisruptionBudget] = ()
    volumes: Collection[Volume] = ()
    attachments: Collection[VolumeAttachment] = ()
    daemon_sets: Collection[DaemonSet] = ()
    controllers: Mapping[str | None, Controller] = field(default_factory=dict)
    jobs: Mapping[str | None, Job] = field(default_factory=dict)
    """Like `controllers`, by `Pod.owner`."""
    own_pod_uid: str | None = None
    """Of the pod that runs this process, which may belong to another cluster."""

    @cached_property
    def own_instance_id(self) -> str | None:
        """The instance that runs this process. A run never removes it."""
        if not self.own_pod_uid:
            return None
        node_name = next((pod.node for pod in self.pods if pod.uid == self.own_pod_uid), None)
        return next((instance_id for instance_id, node in self.nodes.items() if node.name == node_name), None)

    def format_instance(self, instance_id: str) -> str:
        return format_instance(instance_id, self.nodes.get(instance_id))

    def list_pods_on_node(self, node: Node | None) -> list[Pod]:
        return self._pods_by_node.get(node.name, []) if node else []

    def list_pods_to_evict(self, node: Node | None) -> list[Pod]:
        return [pod for pod in self.list_pods_on_node(node) if pod.needs_eviction]

    def has_pods_on(self, node_names: Collection[str]) -> bool:
        """Whether a pod that needs eviction is bound to one of `node_names`, even if that Node does not exist."""
        return any(pod.needs_eviction for name in node_names for pod in self._pods_by_node.get(name, ()))

    def get_node_capacity(self, node: Node) -> NodeCapacity:
        requests = sum_resources(pod.requests for pod in self.list_pods_on_node(node) if not pod.is_finished)
        return NodeCapacity(node, requests)

    def list_service_pods(self, service: Service) -> list[Pod]:
        return [pod for pod in self._list_candidate_pods(service.selector) if service.selects_pod(pod)]

    def count_budget_replicas(self, budget: PodDisruptionBudget) -> int:
        """With an integer minAvailable, expectedPods also counts finished, terminating and released pods."""
        if not budget.has_min_available:
            return budget.expected_pods
        if budget.key not in self._replica_counts_by_budget:
            pod_counts = Counter(
                pod.owner
                for pod in self._list_candidate_pods((budget.selector or {}).get("matchLabels", {}))
                if pod.namespace == budget.namespace
                and not pod.is_finished
                and matches_selector(budget.selector, pod.labels)
            )
            self._replica_counts_by_budget[budget.key] = sum(
                self.controllers[owner].replicas if owner in self.controllers else pod_count
                for owner, pod_count in pod_counts.items()
            )
        return self._replica_counts_by_budget[budget.key]

    def list_disruption_budgets(self, pod: Pod) -> list[PodDisruptionBudget]:
        key = namespace, labels = pod.namespace, (None, *pod.labels.items())
        if key not in self._budgets_by_pod_labels:
            candidates = (budget for label in labels for budget in self._budgets_by_label.get((namespace, label), ()))
            matching = (budget for budget in candidates if matches_selector(budget.selector, pod.labels))
            self._budgets_by_pod_labels[key] = sorted(matching, key=lambda budget: budget.name)
        return self._budgets_by_pod_labels[key]

    def list_pod_volumes(self, pod: Pod) -> list[Volume]:
        return [self._volumes_by_claim[claim] for claim in pod.claims if claim in self._volumes_by_claim]

    def list_mounted_volumes(self, node: Node) -> set[str]:
        running_pods = (pod for pod in self.list_pods_on_node(node) if not pod.is_finished)
        claims = {claim for pod in running_pods for claim in (*pod.claims, *pod.ephemeral_claims)}
        return {self._volumes_by_claim[claim].name for claim in claims if claim in self._volumes_by_claim}

    @cached_property
    def instance_ids_by_node(self) -> Mapping[str | None, str]:
        return {node.name: instance_id for instance_id, node in self.nodes.items()}

    @cached_property
    def unready_pods_by_owner(self) -> Mapping[str | None, list[Pod]]:
        pods_by_owner = defaultdict(list)
        for pod in self.pods:
            if not pod.ready and not pod.deleted_at and pod.needs_eviction:
                pods_by_owner[pod.owner].append(pod)
        return dict(pods_by_owner)

    @cached_property
    def unschedulable_counts_by_owner(self) -> Mapping[str, int]:
        pods = (pod for pod in self.pods if pod.unschedulable_reason is not None and pod.is_long_running)
        return dict(Counter(pod.owner for pod in pods if pod.owner and pod.needs_eviction and not pod.deleted_at))

    @cached_property
    def pods_by_owner(self) -> Mapping[str | None, list[Pod]]:
        """Omits finished pods."""
        index = defaultdict(list)
        for pod in self.pods:
            if not pod.is_finished:
                index[pod.owner].append(pod)
        return dict(index)

    @cached_property
    def released_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.released_hash and not pod.deleted_at]

    @cached_property
    def unavailable_critical_owners(self) -> list[str]:
        """The system-cluster-critical workloads that should have a Ready pod, and have none."""
        controllers = self.controllers.values()
        owners = {controller.owner for controller in controllers if controller.is_critical and controller.replicas}
        pods = [pod for pod in self.pods if pod.is_critical and pod.is_long_running and not pod.deleted_at]
        owners.update(pod.owner for pod in pods if pod.owner and not (pod.is_static or pod.is_finished))
        return sorted(
            owner
            for owner in owners
            if not any(pod.ready and not pod.deleted_at for pod in self.pods_by_owner.get(owner, ()))
        )

    @cached_property
    def unused_local_volumes(self) -> list[Volume]:
        """Bound node-local volumes that no evictable pod mounts, so that no eviction check covers them."""
        local_volumes = [volume for volume in self.volumes if volume.node_local and volume.claim and volume.affinity]
        pods = self.pods if local_volumes else ()
        used_claims = {claim for pod in pods if pod.node and pod.needs_eviction for claim in pod.claims}
        used_claims.update(claim for pod in pods for claim in pod.ephemeral_claims)
        return [volume for volume in local_volumes if volume.claim not in used_claims]

    def _list_candidate_pods(self, labels: Mapping[str, str]) -> Collection[Pod]:
        """Return a superset of the pods that have all of `labels`."""
        return min((self._pods_by_label.get(label, []) for label in labels.items()), key=len, default=self.pods)

    @cached_property
    def _budgets_by_pod_labels(self) -> dict[object, list[PodDisruptionBudget]]:
        return {}

    @cached_property
    def _replica_counts_by_budget(self) -> dict[str, int]:
        """Filled on demand, as a decision asks once for each pod of a budget."""
        return {}

    @cached_property
    def _pods_by_node(self) -> dict[str | None, list[Pod]]:
        index = defaultdict(list)
        for pod in self.pods:
            index[pod.node].append(pod)
        return dict(index)

    @cached_property
    def _pods_by_label(self) -> dict[_Label, list[Pod]]:
        index = defaultdict(list)
        for pod in self.pods:
            for label in pod.labels.items():
                index[label].append(pod)
        return dict(index)

    @cached_property
    def _budgets_by_label(self) -> dict[tuple[str, _Label | None], list[PodDisruptionBudget]]:
        """Indexes a PodDisruptionBudget under one of its matchLabels, so that a pod is matched against only a few."""
        index: dict[tuple[str, _Label | None], list[PodDisruptionBudget]] = defaultdict(list)
        for budget in self.disruption_budgets:
            keys = ((budget.namespace, label) for label in (budget.selector or {}).get("matchLabels", {}).items())
            index[min(keys, key=lambda key: len(index[key]), default=(budget.namespace, None))].append(budget)
        return dict(index)

    @cached_property
    def _volumes_by_claim(self) -> dict[str | None, Volume]:
        return {volume.claim: volume for volume in self.volumes}
