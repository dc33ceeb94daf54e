"""Finds, before the first write, what would stop a run or lose data. Only the affected nodes are checked."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from ..._aws.control_plane_tags import ADD_TO_LOAD_BALANCER, has_joined, is_pinned_to_instance
from ..._aws.model import Group
from ..._kubernetes.model import Pod
from ..capacity.group_state import GroupState
from ..drain.disruption import Method, assess_disruption, expects_successor, find_creation_blocker, is_confined_to_node
from ..drain.workload_health import WorkloadHealth
from ..gates.disruption_budgets import find_permanent_budget_blocker, is_closed, is_operator_managed
from ..gates.etcd_data import format_data_loss_error
from ..gates.eviction import (
    find_endless_pod_error,
    find_unaccepted_loss,
    list_unused_local_volumes,
)
from ..gates.placement import find_fixed_node_error, find_pod_with_volume_conflict
from ..gates.pod_surge import has_other_node
from ..gates.workloads import UNHEALTHY_CLUSTER_ADVICE
from ..model.impact import Impact
from ..model.replicas import format_describe_command
from ..model.spec import Mode
from ..reconcile.terminations import UNREGISTERED_ADVICE
from .impact import list_affected_pods

_HANDOVER_NOTE = (
    "etcd is backed up first. Each control-plane node is then drained, deregistered, relieved of leadership and "
    "terminated. Its member is removed, and its successor joins, before the next"
)


def find_blockers(states: Sequence[GroupState]) -> list[str]:
    """`states` share one snapshot. A workload may span all of their groups, so its status is computed once."""
    find_pod_errors = partial(_find_pod_errors, health=WorkloadHealth(states[0].snapshot, states[0].spec))
    checks = (_find_group_errors, _find_health_errors, _find_volume_errors, _find_termination_errors, find_pod_errors)
    return list(dict.fromkeys(error for check in checks for state in states for error in check(state)))


def list_notes(states: Sequence[GroupState], impact: Impact) -> list[str]:
    budget_keys = {
        budget.key
        for state in states
        for pod in list_affected_pods(state)
        for budget in state.snapshot.workloads.list_disruption_budgets(pod)
        if not budget.disruptions_allowed and pod.owner not in impact.surged
    }
    note = f"These PodDisruptionBudgets currently allow no eviction: {', '.join(sorted(budget_keys))}"
    notes = [note] if budget_keys else []
    notes += (
        [_HANDOVER_NOTE]
        if any(state.instances_to_remove and state.strategy.needs_handover(state) for state in states)
        else []
    )
    return [*impact.format_preview_lines(), *notes]


def format_suspension_error(group: Group, process: str, consequence: str = "") -> str:
    return (
        f"Group {group.name} has its {process} process suspended{consequence}. Run `aws autoscaling resume-processes "
        f"--auto-scaling-group-name {shlex.quote(group.asg_name)} --scaling-processes {process}`."
    )


def _find_health_errors(state: GroupState) -> Iterator[str]:
    """A resumed change may itself have evicted a critical pod, so it waits for the workload instead."""
    is_checked = state.spec.mode is Mode.UPDATE and not state.spec.options.allow_unhealthy_cluster
    is_resumed = state.draining_instances or state.journal.terminated_ids or state.journal.pending_write
    if is_checked and not is_resumed and any(map(state.get_node, state.instances_to_remove)):
        for owner in state.snapshot.workloads.unavailable_critical_owners:
            yield f"{owner} is system-cluster-critical and has no Ready pod. {UNHEALTHY_CLUSTER_ADVICE}"


def _find_pod_errors(state: GroupState, health: WorkloadHealth) -> Iterator[str]:
    workloads, options = state.snapshot.workloads, state.spec.options
    for pod in list_affected_pods(state):
        if error := find_unaccepted_loss(pod, workloads, options) or find_endless_pod_error(pod, options):
            yield error
        if not options.terminate_on_failed_drain and (
            error := find_fixed_node_error(pod)
            or find_permanent_budget_blocker(pod, state.snapshot, options)
            or _find_unsurged_budget_error(pod, state)
            or _find_creation_error(pod, state, health)
        ):
            yield error


def _find_unsurged_budget_error(pod: Pod, state: GroupState) -> str | None:
    """Return an error if a PodDisruptionBudget needs a successor that only the group's next node could run."""
    workloads = state.snapshot.workloads
    if not (pod.ready and state.strategy.terminates_first(state)) or state.snapshot.has_terminations:
        return None
    budget = next(iter(workloads.list_disruption_budgets(pod)), None)
    if not budget or is_operator_managed(budget, pod) or not pod.is_long_running or pod.released_hash:
        return None
    if is_confined_to_node(pod, state):
        pods = workloads.pods_by_owner[pod.owner]
        confined_count = sum(other.ready and not other.deleted_at and other.node == pod.node for other in pods)
        is_blocked = workloads.count_budget_replicas(budget) - confined_count < budget.desired_healthy
    else:
        is_blocked = is_closed(budget, workloads) and not has_other_node(pod, workloads)
    if not is_blocked:
        return None
    return (
        f"PodDisruptionBudget {budget.key} requires {budget.desired_healthy} of its pods, but no other node can run "
        f"one of {pod.owner}, and group {state.group.name} is replaced without surge. Add a node, or relax it."
    )


def _find_creation_error(pod: Pod, state: GroupState, health: WorkloadHealth) -> str | None:
    workloads = state.snapshot.workloads
    if not (pod.owner and pod.ready and expects_successor(pod, workloads)) or pod.released_hash:
        return None
    status = health.get_status(pod.owner)
    if not (reason := find_creation_blocker(pod, status, state)) or health.is_recovering(status):
        return None
    if predecessor := status.replicas.find_unready_predecessor(pod):
        node = workloads.nodes.get(workloads.instance_ids_by_node.get(predecessor.node, ""))
        if not (node and node.ready):
            return None  # A new node may repair it, so the drain waits for that.
    budget = next(iter(workloads.list_disruption_budgets(pod)), None)
    if assess_disruption(pod, status, budget, state).method is Method.SURGE:
        return None
    return (
        f"{pod.owner} would not replace an evicted pod, as {reason}. Run {format_describe_command(pod.owner)}. "
        f"{UNHEALTHY_CLUSTER_ADVICE}"
    )


def _find_termination_errors(state: GroupState) -> Iterator[str]:
    ids_by_risk = defaultdict(list)
    for instance in state.unregistered_instances:
        if risk := state.find_unregistered_risk(instance):
            ids_by_risk[risk].append(instance.id)
    for risk, instance_ids in ids_by_risk.items():
        yield f"Group {state.group.name}: cannot drain {', '.join(sorted(instance_ids))}: {risk}. {UNREGISTERED_ADVICE}"
    if state.instances_to_remove and (evidence := state.strategy.find_etcd_data_risk(state)):
        yield format_data_loss_error(
            state.group, sorted(instance.id for instance in state.instances_to_remove), evidence
        )


def _find_join_errors(state: GroupState) -> Iterator[str]:
    group = state.group
    has_successor = (state.instances_to_remove and state.required_launch_capacity > 0) or (
        state.is_replacing and state.is_launching and not has_joined(group)
    )
    needs_join = state.spec.mode is Mode.UPDATE and has_successor and is_pinned_to_instance(group)
    if needs_join and not state.strategy.needs_handover(state):
        yield (
            f"A new instance of group {group.name} would not join etcd by itself. Run the rolling_update or "
            "change_image playbook with control_plane_hosts. If the user data does join etcd, resume the "
            f"{ADD_TO_LOAD_BALANCER} process."
        )


def _find_group_errors(state: GroupState) -> Iterator[str]:
    yield from _find_join_errors(state)
    if state.spec.mode is not Mode.UPDATE or not state.instances_to_remove:
        return
    group, must_launch = state.group, state.required_launch_capacity > 0
    for process in sorted(group.suspended_processes & ({"Launch", "Terminate"} if must_launch else {"Terminate"})):
        yield format_suspension_error(group, process)
    yield from state.strategy.find_preflight_errors(state, state.instances_to_remove)
    if not must_launch:
        return
    is_unrouted = ADD_TO_LOAD_BALANCER in group.suspended_processes and not is_pinned_to_instance(group)
    if is_unrouted and state.target.required_load_balancers:
        yield format_suspension_error(group, ADD_TO_LOAD_BALANCER, ", so new nodes would get no traffic")
    needs_drain = len(state.unregistered_instances) < len(state.instances_to_remove)
    if needs_drain and not state.can_surge and not state.strategy.allows_unavailable(state, 1, 1):
        yield f"The rollingUpdate settings of group {group.name} allow no surge. Set max_unavailable to 1 or more."


def _find_volume_errors(state: GroupState) -> Iterator[str]:
    workloads, options = state.snapshot.workloads, state.spec.options
    expects_node = state.unlaunched_capacity or any(
        instance.id not in state.available_ids for instance in state.retained_instances
    )
    needs_existing_node = state.is_replacing and not (state.can_surge or expects_node or options.allow_pending_pods)
    for instance in state.instances_to_remove:
        if not (node := state.get_node(instance)):
            continue
        for volume in list_unused_local_volumes(node, workloads, options):
            yield (
                f"Node {node.name} has local volume {volume.name} of claim {volume.claim}, and its data would be lost. "
                "Move the data, or set allow_local_volume_loss."
            )
        is_checked = needs_existing_node and not state.is_draining(instance)
        if is_checked and (pod := find_pod_with_volume_conflict(node, workloads, ())):
            yield (
                f"Pod {pod.key} has its volume in {instance.zone}, where no other node can run it, and group "
                f"{state.group.name} is replaced without surge. Raise max_surge, or set allow_pending_pods."
            )
