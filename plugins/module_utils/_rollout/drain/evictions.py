"""Plans the evictions of one decision, so that together they stay within every explicit and implicit budget."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..._kubernetes.controllers import WATCHED_KINDS, get_kind
from ..._kubernetes.model import Pod, PodDisruptionBudget
from ..capacity.group_state import GroupState
from ..gates.disruption_budgets import is_closed, is_operator_managed
from ..gates.eviction import find_completion_reason, find_unaccepted_loss
from ..model.actions import EvictPod, ReleasePod, RestorePod
from ..model.decision import Effect, UpdateJournal
from ..model.journal import Journal
from ..model.replicas import get_replicas
from ..model.snapshot import ClusterSnapshot
from ..model.spec import RolloutSpec
from .disruption import Method, assess_disruption, expects_successor, find_creation_blocker, is_confined_to_node
from .workload_health import WorkloadHealth, WorkloadStatus


@dataclass(frozen=True)
class DrainBlocker:
    condition: str
    """Completes "waiting for"."""
    summary: str = ""
    """`condition` without the pod names that change during a drain, if it has any."""
    effects: Sequence[Effect] = ()
    """What ends the wait. Drain ahead ignores these."""


class EvictionPlanner:
    def __init__(self, snapshot: ClusterSnapshot, spec: RolloutSpec, health: WorkloadHealth) -> None:
        self._snapshot = snapshot
        self._workloads = snapshot.workloads
        self._spec = spec
        self._health = health
        self._planned_by_budget: Counter[str] = Counter()
        self._planned_by_owner: Counter[str] = Counter()
        self._contended_budgets: set[str] = set()
        self._evicted_uids = set(snapshot.recently_evicted_uids)

    def plan_eviction(
        self, pod: Pod, state: GroupState, *, is_drain_ahead: bool = False
    ) -> list[Effect] | DrainBlocker:
        """Return the effects of evicting `pod`, which then count against later calls, or what prevents it."""
        budgets = self._workloads.list_disruption_budgets(pod) if pod.phase == "Running" else []
        if condition := self._find_pod_blocker(pod, budgets):
            return DrainBlocker(condition)
        budget = budgets[0] if budgets else None
        status = self._health.get_status(pod.owner) if pod.owner and expects_successor(pod, self._workloads) else None
        if status and pod.released_hash:
            if blocker := self._check_released_pod(pod, status, budget):
                return blocker
            status = None  # Its workload has already replaced it.
        elif status and not self._health.is_serving(pod):
            if pod.ready and not status.serving_count:  # It still serves its Services inside the cluster.
                return self._wait_for_recovery(status)
            status = status if pod.ready else None
        elif status and (blocker := self._check_workload(pod, status, budget, state, is_drain_ahead=is_drain_ahead)):
            return blocker
        if condition := self._find_traffic_blocker(pod):
            return DrainBlocker(condition)
        effects: list[Effect] = [EvictPod(pod, budget, is_drain_ahead)]
        if budget and (blocker := self._consume_budget(pod, budget, is_drain_ahead=is_drain_ahead)):
            if is_drain_ahead or not (is_closed(budget, self._workloads) and is_operator_managed(budget, pod)):
                return blocker
            # The API server rejects this eviction, but the operator's webhook must see it.
            return replace(blocker, effects=[*effects, *self._record_disruption(pod, status, state)])
        self._evicted_uids.add(pod.uid)
        return [*effects, *self._record_disruption(pod, status, state)]

    def _find_pod_blocker(self, pod: Pod, budgets: list[PodDisruptionBudget]) -> str | None:
        if error := find_unaccepted_loss(pod, self._workloads, self._spec.options):
            return f"pod {pod.key}, which must not be evicted ({error.rstrip('.')})"
        if reason := find_completion_reason(pod, self._workloads, self._spec.options):
            return f"pod {pod.key}, which {reason}"
        if len(budgets) > 1:
            return f"pod {pod.key}, which matches {len(budgets)} PodDisruptionBudgets"
        return None

    def _check_workload(
        self,
        pod: Pod,
        status: WorkloadStatus,
        budget: PodDisruptionBudget | None,
        state: GroupState,
        *,
        is_drain_ahead: bool,
    ) -> DrainBlocker | None:
        replicas = status.replicas
        if self._planned_by_owner[replicas.owner] or replicas.released_pods or self._health.is_recovering(status):
            if is_confined_to_node(pod, state):
                return None
            # An exhausted PodDisruptionBudget is the clearer cause, unless the controller fails to create a pod.
            is_exhausted = budget and not (budget.disruptions_allowed or is_closed(budget, self._workloads))
            if (is_exhausted and not replicas.missing_count) or self._can_spare_another(pod, status, budget):
                return None
            return self._wait_for_recovery(status)
        if assess_disruption(pod, status, budget, state).method is not Method.SURGE:
            if reason := find_creation_blocker(pod, status, state):
                return DrainBlocker(f"{replicas.owner} to be able to replace an evicted pod ({reason})")
            return None
        if is_drain_ahead or (replicas.controller and replicas.controller.is_rolling_out):
            return DrainBlocker(f"the rollout of {replicas.owner} to finish")
        effects = [ReleasePod(pod), *self._record_disruption(pod, status, state)]
        return replace(self._wait_for_recovery(status), effects=effects)

    def _can_spare_another(self, pod: Pod, status: WorkloadStatus, budget: PodDisruptionBudget | None) -> bool:
        """Whether `pod` may be evicted before its workload has recovered from the previous eviction."""
        replicas, planned_count = status.replicas, self._planned_by_owner[status.replicas.owner]
        if status.serving_count - planned_count <= 1 or replicas.released_pods:
            return False
        if replicas.controller and replicas.controller.creation_failure:
            return False
        if not budget:
            max_unavailable = replicas.controller.max_unavailable if replicas.controller else 1
            return status.unavailable_count + planned_count < max_unavailable
        # A PodDisruptionBudget counts a Ready pod as healthy, whether or not it receives traffic.
        is_local = any(service.selects_pod(pod) for service in self._spec.local_services.values())
        is_lagging = any(is_local or other.ready for other in status.unavailable_pods)
        return not is_lagging and not is_closed(budget, self._workloads)

    def _check_released_pod(
        self, pod: Pod, status: WorkloadStatus, budget: PodDisruptionBudget | None
    ) -> DrainBlocker | None:
        is_forbidden = budget and not budget.has_min_available and is_closed(budget, self._workloads)
        controller = status.replicas.controller
        if is_forbidden or not (controller and controller.replicas and pod.ready):
            return DrainBlocker(f"pod {pod.key} to return to its ReplicaSet", "pods to stop", [RestorePod(pod)])
        accepts_pending = self._spec.options.allow_pending_pods
        has_replacement = status.serving_count or (
            accepts_pending and len(status.replicas.pods) > len(status.unavailable_pods)
        )
        return None if has_replacement and not self._health.is_recovering(status) else self._wait_for_recovery(status)

    def _wait_for_recovery(self, status: WorkloadStatus) -> DrainBlocker:
        summary = f"the replacement pods of {status.replicas.owner} to become available"
        return DrainBlocker(self._health.describe_recovery(status), summary)

    def _find_traffic_blocker(self, pod: Pod) -> str | None:
        for targets in self._health.service_targets:
            is_last = pod.uid in targets.healthy_pod_uids and targets.healthy_pod_uids - self._evicted_uids == {pod.uid}
            if is_last and (other := next(iter((*targets.pending_pods, *targets.unreachable_pods)), None)):
                return (
                    f"node {other.node} to become healthy in load balancer {targets.load_balancer}, "
                    f"which reaches only pod {pod.key}"
                )
        return None

    def _consume_budget(self, pod: Pod, budget: PodDisruptionBudget, *, is_drain_ahead: bool) -> DrainBlocker | None:
        if not _counts_as_disruption(pod, budget):
            return None
        is_exhausted = budget.disruptions_allowed <= self._planned_by_budget[budget.key]
        # A drain that is in progress has priority over drain ahead.
        if is_exhausted or (is_drain_ahead and budget.key in self._contended_budgets):
            self._contended_budgets.add(budget.key)
            summary = f"PodDisruptionBudget {budget.key}"
            return DrainBlocker(f"{summary} to allow the eviction of pod {pod.key}", summary)
        self._planned_by_budget[budget.key] += 1
        return None

    def _record_disruption(self, pod: Pod, status: WorkloadStatus | None, state: GroupState) -> list[Effect]:
        if not status:
            return []
        self._planned_by_owner[status.replicas.owner] += self._health.is_serving(pod)
        effects: list[Effect] = [UpdateJournal(state.name, partial(_record_baseline, status))]
        instance_id = self._workloads.instance_ids_by_node[pod.node]
        if status.replicas.owner not in state.journal.unscheduled_baselines.get(instance_id, ()):
            # All the node's owners are recorded at once, which saves a journal write for each.
            pods = self._workloads.list_pods_to_evict(self._workloads.nodes[instance_id])
            owners = {other.owner for other in pods if other.owner and expects_successor(other, self._workloads)}
            counts = {owner: get_replicas(self._snapshot, owner).count_unscheduled() for owner in sorted(owners)}
            effects.append(UpdateJournal(state.name, partial(_record_unscheduled_counts, instance_id, counts)))
        return effects


def _counts_as_disruption(pod: Pod, budget: PodDisruptionBudget) -> bool:
    return pod.ready or not (budget.always_allows_unhealthy or budget.current_healthy >= budget.desired_healthy > 0)


def _record_baseline(status: WorkloadStatus, journal: Journal) -> Journal:
    owner, pod_count = status.replicas.owner, len(status.replicas.pods)
    # An operator may run one pod for each node, so the only pod of an owner need not have a successor.
    if get_kind(owner) not in WATCHED_KINDS and pod_count > 1:
        journal = replace(journal, pod_count_by_owner={owner: pod_count, **journal.pod_count_by_owner})
    return replace(journal, unready_baseline_by_owner={**journal.unready_baseline_by_owner, owner: status.baseline})


def _record_unscheduled_counts(instance_id: str, counts: Mapping[str, int], journal: Journal) -> Journal:
    baselines = {
        key: value for key, value in journal.unscheduled_baselines.items() if key not in journal.terminated_ids
    }
    baselines[instance_id] = {**counts, **baselines.get(instance_id, {})}
    return replace(journal, unscheduled_baselines=baselines)
