"""The drain of one cordoned node: deregistration, evictions, and the detachment of its volumes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ..._aws.model import Instance
from ..._kubernetes.model import Node, Pod
from ..._kubernetes.scheduling import CORDON_TAINT, tolerates_taint
from ..capacity.group_state import GroupState
from ..gates.eviction import find_unaccepted_loss
from ..model.actions import SetZeroPodCapacity
from ..model.decision import Effect
from ..model.option_values import CommandOption
from ..model.waits import Wait, WaitKey, WaitReason
from ..model.workloads import Workloads, format_instance
from .evictions import DrainBlocker, EvictionPlanner
from .hooks import plan_hook
from .traffic import (
    build_deregistration_wait,
    find_dependent_load_balancer,
    get_targets_to_deregister,
    plan_deregistration,
    serves_own_node,
)

_UNREACHABLE_KUBELET_MARGIN_SECONDS = 10


@dataclass(frozen=True)
class DrainStatus:
    effects: Sequence[Effect] = ()
    is_complete: bool = False
    remaining_pod_uids: frozenset[str] = frozenset()
    """Of a complete drain: the pods that are still bound to the Node."""


def drain_node(
    state: GroupState, instance: Instance, draining_ids: Collection[str], planner: EvictionPlanner
) -> DrainStatus:
    """Pods are evicted while connections drain, except those at which these connections end."""
    node, pods = state.get_node(instance), state.list_pods_to_evict(instance)
    if node is None or not node.cordoned:
        return DrainStatus()
    if hook_effects := plan_hook(state, instance, CommandOption.PRE_DRAIN):
        return DrainStatus(hook_effects)
    is_needed = find_dependent_load_balancer(state, instance, draining_ids)
    if is_needed or not (targets := get_targets_to_deregister(state, instance)):
        return _drain_pods(state, instance, node, pods, draining_ids, planner)
    wait = build_deregistration_wait(state, instance, min(targets))
    if state.spec.options.terminate_on_failed_drain and wait.timeout:
        if state.snapshot.get_wait_duration(wait.key) >= wait.timeout.seconds:
            status = _drain_pods(state, instance, node, pods, draining_ids, planner)
            return replace(status, effects=[*status.effects, replace(wait, timeout=None)])
        wait = replace(wait, timeout=None)
    effects = list(plan_deregistration(state, instance, targets))
    if not effects and (indirect_pods := [pod for pod in pods if not serves_own_node(pod, state.spec)]):
        effects += _drain_pods(state, instance, node, indirect_pods, draining_ids, planner).effects
        wait = replace(wait, timeline_label=None)
    return DrainStatus([*effects, wait])


def _drain_pods(
    state: GroupState,
    instance: Instance,
    node: Node,
    pods: Sequence[Pod],
    draining_ids: Collection[str],
    planner: EvictionPlanner,
) -> DrainStatus:
    snapshot, options = state.snapshot, state.spec.options
    # An unreachable kubelet never confirms that a pod has stopped, so its grace period is all there is to wait for.
    expiry = snapshot.now - min(_UNREACHABLE_KUBELET_MARGIN_SECONDS, options.drain_timeout / 4)
    expired_uids = frozenset(pod.uid for pod in pods if node.unreachable and (pod.deleted_at or expiry) < expiry)
    running_pods = [pod for pod in pods if pod.uid not in expired_uids]
    effects, blocker = _plan_next_stage(state, instance, node, running_pods, draining_ids, planner)
    if not blocker:
        return DrainStatus(effects, is_complete=True, remaining_pod_uids=expired_uids)
    # The timer restarts as the eviction queue advances, or slow pods would fail a roll that is progressing.
    key = WaitKey(WaitReason.DRAIN, instance.id, _count_queued_pods(node, draining_ids, snapshot.workloads))
    description = f"{format_instance(instance.id, node)}: {blocker.condition}"
    label = blocker.summary or blocker.condition
    if options.terminate_on_failed_drain and not any(
        find_unaccepted_loss(pod, snapshot.workloads, options) for pod in pods
    ):
        wait = Wait(key, description, timeline_label=label)
        has_timed_out = snapshot.get_wait_duration(key) >= options.drain_timeout
        return DrainStatus([*effects, wait], has_timed_out, frozenset(pod.uid for pod in pods))
    advice = "The instance was not terminated. Resolve that or raise drain_timeout, then rerun."
    return DrainStatus([*effects, Wait(key, description, options.get_drain_timeout(), advice, label)])


def _plan_next_stage(
    state: GroupState,
    instance: Instance,
    node: Node,
    pods: Sequence[Pod],
    draining_ids: Collection[str],
    planner: EvictionPlanner,
) -> tuple[list[Effect], DrainBlocker | None]:
    if pods:
        return _plan_evictions(state, node, pods, planner)
    if load_balancer := find_dependent_load_balancer(state, instance, draining_ids):
        return [], DrainBlocker(f"another healthy target in load balancer {load_balancer}")
    return [], _find_attached_volume(node, state.snapshot.workloads)


def _plan_evictions(
    state: GroupState, node: Node, pods: Sequence[Pod], planner: EvictionPlanner
) -> tuple[list[Effect], DrainBlocker]:
    effects: list[Effect] = []
    blockers: list[DrainBlocker] = []
    if node.allocatable.get("pods") and any(tolerates_taint(pod.constraints, CORDON_TAINT) for pod in pods):
        effects.append(SetZeroPodCapacity(node))
    for outcome in (planner.plan_eviction(pod, state) for pod in pods if not pod.deleted_at):
        if isinstance(outcome, DrainBlocker):
            blockers.append(outcome)
            effects += outcome.effects
        else:
            effects += outcome
    first = blockers[0] if blockers else DrainBlocker(f"pod {pods[0].key} to stop", "pods to stop")
    other_count = len(blockers or pods) - 1
    suffix = f", and {other_count} more" if other_count else ""
    return effects, DrainBlocker(first.condition + suffix, first.summary or first.condition)


def _count_queued_pods(node: Node, draining_ids: Collection[str], workloads: Workloads) -> int:
    """Count the pods on the other draining nodes that await eviction and share an owner with a pod on `node`."""
    owners = {pod.owner for pod in workloads.list_pods_to_evict(node) if not pod.deleted_at}
    other_nodes = (workloads.nodes.get(instance_id) for instance_id in draining_ids if instance_id != node.instance_id)
    other_pods = (pod for other in other_nodes for pod in workloads.list_pods_to_evict(other))
    return sum(pod.owner in owners and not pod.deleted_at for pod in other_pods)


def _find_attached_volume(node: Node, workloads: Workloads) -> DrainBlocker | None:
    if node.unreachable:
        return None  # Only the termination of the instance detaches its volumes.
    mounted_volumes = workloads.list_mounted_volumes(node)
    for attachment in workloads.attachments:
        if attachment.node == node.name and attachment.volume and attachment.volume not in mounted_volumes:
            return DrainBlocker(f"volume {attachment.volume} to detach")
    return None
