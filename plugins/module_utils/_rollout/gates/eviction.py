"""Why a pod must not be evicted. The preflight, the candidate order and the drain share these checks."""

from dataclasses import dataclass

from ..._aws.model import Instance
from ..._kubernetes.controllers import get_kind
from ..._kubernetes.model import Node, Pod, Volume
from ..._kubernetes.scheduling import matches_node_terms
from ..model.replicas import has_custom_owner
from ..model.request import RolloutOptions
from ..model.snapshot import ClusterSnapshot
from ..model.workloads import Workloads
from .disruption_budgets import find_permanent_budget_blocker
from .gate import Blocker


@dataclass(frozen=True)
class PodCompletionGate:
    """Delays the drain of a node until its pods that must not be interrupted have finished."""

    options: RolloutOptions

    def check(self, snapshot: ClusterSnapshot, instance: Instance) -> Blocker | None:
        if self.options.terminate_on_failed_drain:
            return None
        workloads = snapshot.workloads
        for pod in workloads.list_pods_to_evict(workloads.nodes.get(instance.id)):
            if reason := find_completion_reason(pod, workloads, self.options):
                remedy = "Remove the annotation" if pod.do_not_disrupt else "Wait for it,"
                return Blocker(
                    f"pod {pod.key}, which {reason}, to finish",
                    f"The instance was not terminated. {remedy} or raise drain_timeout, then rerun.",
                    self.options.get_drain_timeout(),
                )
        return None


def find_completion_reason(pod: Pod, workloads: Workloads, options: RolloutOptions) -> str | None:
    """Return why `pod` is left to finish instead of being evicted. The text completes "pod NAME, which"."""
    if pod.deleted_at or not pod.needs_eviction:
        return None
    if pod.do_not_disrupt and not (pod.is_long_running and options.evict_do_not_disrupt_pods):
        return "has a do-not-disrupt annotation"
    if pod.is_long_running or not pod.owner or get_kind(pod.owner) != "Job":
        return None
    job = workloads.jobs.get(pod.owner)  # The watch may deliver a Job after its pod.
    return None if job and job.survives_eviction else f"{pod.owner} would not retry after an eviction"


def find_endless_pod_error(pod: Pod, options: RolloutOptions) -> str | None:
    """Return an error if `pod` must be left to finish, and never will. An operator may delete its own pods."""
    if not (pod.do_not_disrupt and pod.is_long_running) or has_custom_owner(pod) or options.evict_do_not_disrupt_pods:
        return None
    subject = f"The pods of {pod.owner} have" if pod.owner else f"Pod {pod.key} has"
    return (
        f"{subject} a do-not-disrupt annotation and restartPolicy Always, so a drain would wait forever. Remove the "
        "annotation, or set evict_do_not_disrupt_pods to evict within the disruption budget."
    )


def find_unaccepted_loss(pod: Pod, workloads: Workloads, options: RolloutOptions) -> str | None:
    """Return an error if evicting `pod` would lose it or its data, and no option accepts that."""
    if pod.owner is None and not options.allow_unmanaged_pods:
        return f"Pod {pod.key} has no controller, so nothing would restart it. Move it, or set allow_unmanaged_pods."
    local_volumes = [volume.name for volume in workloads.list_pod_volumes(pod) if volume.node_local]
    if local_volumes and not options.allow_local_volume_loss:
        return (
            f"Pod {pod.key} has local volume {local_volumes[0]} on node {pod.node}, and its data would be lost. "
            "Move the data, or set allow_local_volume_loss."
        )
    return None


def list_unused_local_volumes(node: Node | None, workloads: Workloads, options: RolloutOptions) -> list[Volume]:
    """Return the unmounted volumes whose data would be lost with `node`, unless an option accepts that."""
    if node is None or options.allow_local_volume_loss:
        return []
    return [volume for volume in workloads.unused_local_volumes if matches_node_terms(volume.affinity, node)]


def has_eviction_blocker(node: Node | None, snapshot: ClusterSnapshot, options: RolloutOptions) -> bool:
    workloads = snapshot.workloads
    return bool(list_unused_local_volumes(node, workloads, options)) or any(
        find_completion_reason(pod, workloads, options)
        or find_unaccepted_loss(pod, workloads, options)
        or find_permanent_budget_blocker(pod, snapshot, options)
        for pod in workloads.list_pods_to_evict(node)
    )
