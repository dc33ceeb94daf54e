"""A model of Auto Scaling and Kubernetes. It raises InvariantViolation as soon as a promise is broken."""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from random import Random

from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import (
    Group,
    Instance,
    LaunchSource,
    LaunchSpec,
    Role,
    Sizes,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.controllers import TEMPLATE_HASH_LABEL
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Node, Pod

from .deployments import SimulatedDeployment

PODS_PER_NODE_LIMIT = 12
POD_TEMPLATE = {"cpu": 1000}


class InvariantViolation(AssertionError):
    pass


def format_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def build_launch_spec(image, zones):
    return LaunchSpec(
        LaunchSource("lt", image, data={}, image=f"ami-{image}"), frozenset(zones), instance_types=("m5.large",)
    )


@dataclass
class SimulatedGroup:
    name: str
    sizes: Sizes
    launch: LaunchSpec
    desired_capacity: int  # the desired capacity that people and the autoscaler have asked for
    suspended: frozenset = frozenset()
    instances: dict = field(default_factory=dict)
    raw: dict = field(default_factory=dict)

    @property
    def active_instances(self):
        return [instance for instance in self.instances.values() if instance.is_active]

    def count_by_zone(self):
        return Counter(dict.fromkeys(self.launch.zones, 0)) | Counter(
            instance.zone for instance in self.active_instances
        )

    def describe(self):
        instances = tuple(self.instances.values())
        return Group(self.name, self.name, Role.NODE, self.sizes, self.launch, instances, self.suspended, raw=self.raw)


class SimulatedCluster:
    def __init__(self, scenario):
        self.is_last_termination_external = {}  # by group name
        self.random, self.now = Random(scenario.seed), 1000.0
        self._scenario = scenario
        self._events, self._numbers = [], itertools.count()
        self.groups, self.nodes, self.pods, self.group_by_instance = {}, {}, {}, {}
        self.pod_counts, self.deployments = Counter(), {}
        self._unscheduled, self.joined_ids, self.initial_ids = [], set(), frozenset()
        self.unregistered = set()  # running instances whose Node has been deleted
        self.on_launch = lambda: None
        self.get_unobservable_capacity = lambda: 0  # what the engine must count as the groups' own
        self.launch_failures, self.eviction_count = {}, 0
        self._broken_image = "ami-2" if scenario.has_broken_image else None
        zones = [f"zone-{letter}" for letter in "abcd"[: scenario.zones]]
        for index, size in enumerate(scenario.sizes):
            asg = self.groups[f"g{index}"] = SimulatedGroup(
                f"g{index}", Sizes(0, size + 3, size), build_launch_spec(1, zones), size
            )
            for _ in range(size):
                self._join_cluster(asg, self._add_instance(asg))
            # Their Nodes show how long a boot takes.
            asg.instances = {
                name: replace(instance, launched_at=self.now - sum(scenario.boot_seconds) / 2)
                for name, instance in asg.instances.items()
            }
        self.initial_ids = frozenset(self.nodes)
        pods = len(self.nodes) * scenario.pods_per_node
        for number, node in zip(range(pods), itertools.cycle(list(self.nodes)), strict=False):
            index = number % max(1, pods // scenario.replicas)
            deployment = SimulatedDeployment(self, f"app-{index}", scenario.budgets[index % len(scenario.budgets)])
            deployment = self.deployments.setdefault(deployment.owner, deployment)
            deployment.replicas += 1
            uid = self._bind_pod(self._create_pod(deployment, deployment.template_hash), node)
            self.pods[uid] = replace(self.pods[uid], phase="Running", ready=True)
        self._events.clear()

    def call_later(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._numbers), action, arguments))

    def advance(self, seconds):
        end_time = self.now + seconds
        while self._events and self._events[0][0] <= end_time:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end_time

    def get_time_to_next_event(self):
        return self._events[0][0] - self.now if self._events else None

    # Auto Scaling

    def schedule_reconcile(self, asg):
        self.call_later(self.random.uniform(0.1, 1.5), self._reconcile, asg)

    def _reconcile(self, asg):
        self.launch_failures.pop(asg.name, None)
        for _ in range(asg.sizes.desired - len(asg.active_instances)):
            if self._is_quota_exhausted():
                self.launch_failures[asg.name] = "You have requested more vCPU capacity than your limit allows"
                self.call_later(self.random.uniform(5, 10), self._reconcile, asg)
                break
            self.call_later(
                self.random.uniform(*self._scenario.boot_seconds), self._join_cluster, asg, self._add_instance(asg)
            )
            self.on_launch()
        while len(asg.active_instances) > asg.sizes.desired and (
            candidate := self._select_termination_candidate(asg, asg.active_instances)
        ):
            self.terminate(candidate.id, "AWS scaled in")
        self.call_later(2, self._rebalance, asg)

    def _is_quota_exhausted(self):
        extra_count = sum(len(asg.instances) - asg.desired_capacity for asg in self.groups.values())
        quota = self._scenario.quota
        return quota is not None and extra_count - self.get_unobservable_capacity() >= quota

    def _rebalance(self, asg):
        if "AZRebalance" in asg.suspended or len(asg.active_instances) != asg.sizes.desired:
            return
        counts = asg.count_by_zone()
        min_count = min(counts[zone] for zone in asg.launch.zones)
        imbalanced = [
            instance
            for instance in asg.active_instances
            if instance.zone not in asg.launch.zones or counts[instance.zone] > min_count + 1
        ]
        if candidate := self._select_termination_candidate(asg, imbalanced):
            self.terminate(candidate.id, "AWS rebalanced zones")

    def _select_termination_candidate(self, asg, candidates):
        counts = asg.count_by_zone()
        unprotected = [instance for instance in candidates if not instance.protected]
        return max(unprotected, key=lambda instance: (counts[instance.zone], self.random.random()), default=None)

    def _add_instance(self, asg):
        counts = asg.count_by_zone()
        zone = min(sorted(asg.launch.zones), key=lambda zone: (counts[zone], self.random.random()))
        name, source = f"i-{self.random.getrandbits(40):010x}", asg.launch.source
        asg.instances[name] = Instance(
            name, zone, "m5.large", "Pending", source, image=source.image, launched_at=self.now
        )
        self.group_by_instance[name] = asg
        self.call_later(0.5, self._enter_service, asg, name)
        return name

    def _enter_service(self, asg, name):
        if name in asg.instances and asg.instances[name].state == "Pending":
            asg.instances[name] = replace(asg.instances[name], state="InService")

    def terminate(self, name, cause, *, is_external=False):
        asg = self.group_by_instance[name]
        if self.pod_counts[name] and not is_external:
            raise InvariantViolation(f"drained first: {name} held {self.pod_counts[name]} pods when {cause}")
        asg.instances[name] = replace(asg.instances[name], state="Terminating")
        self.is_last_termination_external[asg.name] = is_external
        self.unregistered.discard(name)
        if name in self.nodes:
            self.nodes[name] = replace(self.nodes[name], ready=False)
        for pod in [pod for pod in self.pods.values() if pod.node == name] if self.pod_counts[name] else ():
            deployment = self.deployments[pod.owner]
            deployment.uids.pop(pod.uid, None)
            deployment.disturbed_at = self.now
            self._remove_pod(pod.uid)
            deployment.reconcile()
        self.call_later(self.random.uniform(1, 6), self._remove_instance, asg, name)
        self.schedule_reconcile(asg)

    def _remove_instance(self, asg, name):
        del asg.instances[name]
        self.call_later(5, self.nodes.pop, name, None)

    # Kubernetes

    def _join_cluster(self, asg, name):
        if name in asg.instances and asg.instances[name].is_active and asg.instances[name].image != self._broken_image:
            self._enter_service(asg, name)
            self.register(name, self._scenario.not_ready_seconds if self.initial_ids else 0)

    def _set_node_ready(self, name):
        if name in self.nodes and any(item.id == name for item in self.group_by_instance[name].active_instances):
            self.nodes[name] = replace(self.nodes[name], ready=True)
            self.schedule_pods()

    def register(self, name, not_ready_seconds=0):
        allocatable = {"cpu": PODS_PER_NODE_LIMIT * POD_TEMPLATE["cpu"]}
        self.nodes[name] = Node(name, name, allocatable=allocatable, creation_timestamp=format_time(self.now))
        if not_ready_seconds:
            self.nodes[name] = replace(self.nodes[name], ready=False)
            self.call_later(not_ready_seconds, self._set_node_ready, name)
        self.joined_ids.add(name)
        self.unregistered.discard(name)
        self.schedule_pods()

    def unregister(self, names):
        self.unregistered.update(name for name in names if self.nodes.pop(name).ready)

    def _create_pod(self, deployment, template_hash):
        uid = f"{deployment.name}-{next(self._numbers)}"
        labels = {"app": deployment.name, TEMPLATE_HASH_LABEL: template_hash}
        self.pods[uid] = Pod(
            "default",
            uid,
            uid,
            None,
            deployment.owner,
            labels,
            "Pending",
            False,
            requests=POD_TEMPLATE,
            created_at=self.now,
        )
        deployment.uids[uid] = None
        return uid

    def create_pending_pod(self, deployment, template_hash):
        self._unscheduled.append(self._create_pod(deployment, template_hash))
        self.call_later(0.05, self.schedule_pods)

    def schedule_pods(self):
        for uid in list(self._unscheduled):
            open_nodes = [
                node
                for node in self.nodes.values()
                if node.is_available and self.pod_counts[node.name] < PODS_PER_NODE_LIMIT
            ]
            if not open_nodes:
                self.pods[uid] = replace(self.pods[uid], unschedulable_reason="Insufficient cpu")
                continue
            best = min(open_nodes, key=lambda node: ("taint" in node.markers, self.pod_counts[node.name]))
            self._unscheduled.remove(uid)
            self.call_later(
                self.random.uniform(*self._scenario.pod_start_seconds), self._start_pod, self._bind_pod(uid, best.name)
            )

    def _bind_pod(self, uid, node):
        self.pods[uid] = replace(self.pods[uid], node=node, unschedulable_reason=None)
        self.pod_counts[node] += 1
        return uid

    def _start_pod(self, uid):
        if uid in self.pods and not self.pods[uid].deleted_at:
            self.pods[uid] = replace(self.pods[uid], phase="Running", ready=True, resource_version="started")
            self.deployments[self.pods[uid].owner].reconcile()

    def evict(self, preconditions):
        """Return whether the pod was Ready and is evicted."""
        if not (pod := self.pods.get(preconditions["uid"])) or pod.deleted_at:
            return False
        if preconditions.get("resourceVersion", pod.resource_version) != pod.resource_version:
            return False
        deployment = self.deployments[pod.owner]
        if pod.ready and deployment.budget and not deployment.describe_budget().disruptions_allowed:
            return False
        self.eviction_count += 1
        self.delete_pod(pod)
        deployment.reconcile()
        return pod.ready

    def release_pod(self, uid):
        if (pod := self.pods.get(uid)) and not pod.released_hash:
            self.pods[uid] = replace(
                pod, labels={"app": pod.labels["app"]}, released_hash=pod.labels[TEMPLATE_HASH_LABEL]
            )
            self.deployments[pod.owner].reconcile()

    def restore_pod(self, uid):
        if not (pod := self.pods.get(uid)) or not pod.released_hash or pod.deleted_at:
            return
        deployment = self.deployments[pod.owner]
        if deployment.get_replica_set_sizes().get(pod.released_hash):
            self.pods[uid] = replace(
                pod, labels=pod.labels | {TEMPLATE_HASH_LABEL: pod.released_hash}, released_hash=None
            )
            deployment.reconcile()
        else:
            self.delete_pod(pod)

    def delete_pod(self, pod):
        del self.deployments[pod.owner].uids[pod.uid]
        if pod.node:
            self.pods[pod.uid] = replace(pod, deleted_at=self.now + 30)
            self.call_later(self.random.uniform(*self._scenario.pod_stop_seconds), self._remove_pod, pod.uid)
        else:
            self._unscheduled.remove(pod.uid)
            del self.pods[pod.uid]

    def _remove_pod(self, uid):
        if pod := self.pods.pop(uid, None):
            self.pod_counts[pod.node] -= 1
            self.schedule_pods()
