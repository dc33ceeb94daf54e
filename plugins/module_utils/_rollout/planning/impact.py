"""Assesses, before the first write, what a run does to workloads."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..._kubernetes.controllers import split_owner
from ..._kubernetes.model import Pod
from ..._kubernetes.resources import KubernetesResources
from ..capacity.group_state import GroupState
from ..drain.disruption import Method, assess_disruption, expects_successor
from ..drain.workload_health import WorkloadHealth
from ..gates.eviction import find_completion_reason
from ..model.impact import Impact


def assess_impact(states: Sequence[GroupState]) -> Impact:
    impact, snapshot, spec = Impact(), states[0].snapshot, states[0].spec
    workloads, health = snapshot.workloads, WorkloadHealth(snapshot, spec)
    affected_pods = [(pod, state) for state in states for pod in list_affected_pods(state)]
    for pod, state in affected_pods:
        if reason := find_completion_reason(pod, workloads, spec.options):
            impact.awaited[f"Pod {pod.key}"] = reason
            continue
        if pod.scratch_volumes:
            impact.data_loss[f"Pod {pod.key}"] = ", ".join(pod.scratch_volumes)
        if not (pod.owner and pod.ready and pod.is_long_running):
            continue
        status = health.get_status(pod.owner)
        if not expects_successor(pod, workloads):
            impact.interrupted[pod.owner] = f"pod {pod.key} cannot restart without its local volume"
        elif pod.owner not in impact.surged:
            budget = next(iter(workloads.list_disruption_budgets(pod)), None)
            disruption = assess_disruption(pod, status, budget, state)
            if disruption.method is not Method.EVICT:
                reasons = impact.surged if disruption.method is Method.SURGE else impact.interrupted
                reasons[pod.owner] = disruption.reason
    if any(state.instances_to_remove for state in states):
        impact.unhealthy.update(
            (f"Node {node.name}", "not Ready") for node in workloads.nodes.values() if not node.ready
        )
        impact.unhealthy.update(
            (f"Pod {pod.key}", "not Ready" if pod.node else "not scheduled")
            for pod in workloads.pods
            if pod.is_long_running and not (pod.ready or pod.deleted_at or pod.is_finished)
        )
    return impact


def add_pending_workloads(impact: Impact, owners: Iterable[str | None]) -> Impact:
    """`owners` have a pod that no node can take. Pod surge does not keep them serving."""
    pending = dict.fromkeys(filter(None, owners), "a pod will stay Pending, which allow_pending_pods accepts")
    surged = {owner: reason for owner, reason in impact.surged.items() if owner not in pending}
    return replace(impact, surged=surged, interrupted=impact.interrupted | pending)


def list_affected_pods(state: GroupState) -> list[Pod]:
    pods = (pod for instance in state.instances_to_remove for pod in state.list_pods_to_evict(instance))
    return [pod for pod in pods if not pod.deleted_at]


def find_permission_errors(impact: Impact, resources: KubernetesResources) -> list[str]:
    """Credentials that cannot evict either are those of a preview, and say nothing about the real run's."""
    if not impact.surged or resources.is_pod_access_allowed("patch", ""):
        return []
    owners_by_namespace = {split_owner(owner)[1]: owner for owner in impact.surged}
    return [
        f"{owner} needs pod surge, as {impact.surged[owner]}, but this user may not patch pods in namespace "
        f'{namespace}. Add the RBAC rule {{apiGroups: [""], resources: [pods], verbs: [patch]}}, or accept the '
        "downtime with surge_pods=false."
        for namespace, owner in sorted(owners_by_namespace.items())
        if resources.is_pod_access_allowed("create", namespace, "eviction")
        and not resources.is_pod_access_allowed("patch", namespace)
    ]
