"""The observed state that one decision is based on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..._aws.load_balancers import Target
from ..._aws.model import Group, Instance
from ..._kubernetes.model import Pod
from .commands import CommandStatuses
from .journal import Journal
from .pace import Pace
from .pod_targets import PodTargetGroup
from .waits import WaitKey
from .workloads import Workloads


@dataclass(frozen=True)
class EtcdHealth:
    """As reported by an etcd cluster. Both counts are 0 if it is unreachable."""

    name: str
    voter_count: int
    healthy_count: int


@dataclass(frozen=True)
class ApiServerHealth:
    failed_checks: Mapping[str, tuple[str, ...]]
    """The failed etcd checks of each API server that answered, by its advertised address."""
    stalled_hostnames: frozenset[str]
    """The hosts whose API server has stopped renewing its Lease, including terminated ones."""


@dataclass(frozen=True)
class ClusterSnapshot:
    now: float
    groups: Mapping[str, Group]
    journals: Mapping[str, Journal]
    """Of the groups that this run has not finished. Keyed, like `groups`, by Auto Scaling group name."""
    workloads: Workloads
    wait_durations: Mapping[WaitKey, float] = field(default_factory=dict)
    """Seconds elapsed for each wait of the previous decision."""
    targets: Mapping[str, Mapping[str, Target]] = field(default_factory=dict)
    """By load balancer and instance id."""
    warm_instances: Mapping[str, tuple[Instance, ...]] = field(default_factory=dict)
    launch_failures: Mapping[str, str] = field(default_factory=dict)
    creation_failures: Mapping[str, str] = field(default_factory=dict)
    """By owner of a missing pod: its last FailedCreate event."""
    etcd: tuple[EtcdHealth, ...] = ()
    api_servers: ApiServerHealth | None = None
    """None if the run replaces no control-plane node."""
    pace: Pace | None = None
    commands: CommandStatuses = field(default_factory=CommandStatuses)
    definitions_written: bool = True
    pod_uids_before_drain_ahead: frozenset[str] | None = None
    """The pods that existed at the first drain-ahead eviction. None before it."""
    recently_evicted_uids: frozenset[str] = frozenset()
    pod_target_groups: Sequence[PodTargetGroup] = ()
    required_load_balancers: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By Auto Scaling group name: those in which a new instance must be healthy."""

    @property
    def has_terminations(self) -> bool:
        """Whether an unfinished change may have terminated an instance."""
        return any(journal.terminated_ids or journal.pending_write for journal in self.journals.values())

    def get_wait_duration(self, key: WaitKey) -> float:
        return self.wait_durations.get(key, 0)

    def find_pending_load_balancer(self, pod: Pod) -> str | None:
        """Return a load balancer in which `pod`, or the new instance that runs it, is not a healthy target yet."""
        for target_group in self._pod_target_groups_by_namespace.get(pod.namespace, ()):
            if target_group.is_pod_pending(pod):
                return target_group.arn
        return self._pending_load_balancers_by_node.get(pod.node)

    @cached_property
    def _pod_target_groups_by_namespace(self) -> dict[str, list[PodTargetGroup]]:
        index: dict[str, list[PodTargetGroup]] = {}
        for target_group in self.pod_target_groups:
            index.setdefault(target_group.service.namespace, []).append(target_group)
        return index

    @cached_property
    def _pending_load_balancers_by_node(self) -> dict[str | None, str]:
        """The pods of a cordoned node keep serving through other nodes after the run has deregistered it."""
        pending: dict[str | None, str] = {}
        for asg_name, journal in self.journals.items():
            for name in sorted(self.required_load_balancers.get(asg_name, frozenset()) & self.targets.keys()):
                for instance in self.groups[asg_name].current_instances:
                    node, target = self.workloads.nodes.get(instance.id), self.targets[name].get(instance.id)
                    is_new = instance.id not in journal.preexisting_instance_ids
                    if is_new and node and not node.cordoned and not (target and target.state == "healthy"):
                        pending[node.name] = name
        return pending
