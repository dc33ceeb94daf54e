"""Decides which instances may be terminated: drained ones, and those with no Node under strict conditions."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from ..._aws.model import Instance
from ..capacity.drain_selection import build_gate_wait, is_held_by_gates
from ..capacity.group_state import GroupState
from ..drain.concurrency import can_deregister_early
from ..drain.evictions import EvictionPlanner
from ..drain.hooks import plan_hook
from ..drain.node_drain import drain_node
from ..drain.traffic import get_targets_to_deregister, plan_deregistration
from ..gates.gate import find_blocker
from ..model.actions import DeleteNode, TerminateInstance
from ..model.decision import Effect, UpdateJournal
from ..model.journal import Journal
from ..model.option_values import CommandOption
from ..model.spec import Mode
from ..model.waits import Wait, WaitKey, WaitReason

_MAX_TERMINATIONS = 5
"""For a group in one decision. More would save reads of AWS, but delay the next evictions."""
UNREGISTERED_ADVICE = (
    "Check kubeconfig and context, and restart the kubelet of an instance that should be a Node. To terminate "
    "without a drain, set allow_unregistered_instances."
)


def plan_removals(
    state: GroupState,
    draining_ids: Collection[str],
    queued_ids: Collection[str],
    planner: EvictionPlanner,
    *,
    can_terminate: bool,
    excess_slot_count: int,
) -> Iterator[Effect]:
    """Advance the group's drains. With `can_terminate`, terminate instances that pass their gates.

    `excess_slot_count` of them are replaced only when a later decision has a surge slot for that. No pod is evicted
    from `queued_ids`.
    """
    if state.strategy.runs_kubelet:
        instances, waits = _select_unregistered(state)
        instances = [instance for instance in instances if not _is_gated(state, instance)]
        yield from waits
    else:
        instances = [instance for instance in state.instances_to_remove if instance.id in draining_ids]
    candidates = [(instance, frozenset[str]()) for instance in instances]
    for instance in state.draining_instances if state.strategy.runs_kubelet else ():
        if instance.id in queued_ids:
            if can_deregister_early(state, instance, draining_ids):
                yield from plan_deregistration(state, instance, get_targets_to_deregister(state, instance))
            continue
        status = drain_node(state, instance, draining_ids, planner)
        yield from status.effects
        if status.is_complete:
            candidates.append((instance, status.remaining_pod_uids))
    terminable = []
    for instance, remaining_pod_uids in candidates:
        if blocker := find_blocker(state.strategy.list_termination_gates(state), state.snapshot, instance):
            yield build_gate_wait(state, WaitKey(WaitReason.TERMINATION_GATE, instance.id), blocker)
        elif hook_effects := plan_hook(state, instance, CommandOption.POST_DRAIN):
            yield from hook_effects
        elif can_terminate:
            terminable.append((instance, remaining_pod_uids))
    yield from _plan_terminations(state, terminable, excess_slot_count)


def plan_node_deletions(state: GroupState, *, is_completing: bool) -> Iterator[DeleteNode]:
    """Delete the Nodes of terminated instances. A termination handler needs the Node while the instance exists."""
    kept_ids = {instance.id for instance in state.group.instances if instance.state != "Terminating:Proceed"}
    if is_completing and state.strategy.deletes_nodes_at_completion:
        kept_ids = state.group.retained_ids
    nodes = state.snapshot.workloads.nodes
    return (DeleteNode(nodes[key]) for key in state.journal.terminated_ids if key in nodes and key not in kept_ids)


def has_gated_termination(state: GroupState) -> bool:
    """Whether the termination of an instance without a Node waits only for gate_command and gate_alarms."""
    return any(_is_gated(state, instance) for instance in _select_unregistered(state)[0])


def _is_gated(state: GroupState, instance: Instance) -> bool:
    """With allow_unregistered_instances, an old instance without a Node may be serving, and gets no drain."""
    may_serve = state.spec.options.allow_unregistered_instances and instance.id not in state.journal.launched_ids
    return may_serve and is_held_by_gates(state, instance)


def _select_unregistered(state: GroupState) -> tuple[list[Instance], list[Wait]]:
    """Return the instances without a Node of which one may be terminated in this decision, and the others' waits."""
    instances, waits = [], []
    for instance in state.unregistered_instances:
        if wait := _find_node_wait(state, instance):
            waits.append(wait)
        elif not (state.strategy.waits_for_launch(state) and state.is_launching):
            instances.append(instance)
    if unused_instances := [instance for instance in instances if _is_unused_surge(state, instance)]:
        return unused_instances, waits
    if instances and (condition := _find_previous_termination(state)):
        key = WaitKey(WaitReason.PREVIOUS_TERMINATION, state.name)
        return [], [*waits, Wait(key, f"{state.group.name}: {condition}")]
    return instances, waits


def _is_unused_surge(state: GroupState, instance: Instance) -> bool:
    """An extra worker that never joined runs nothing, and the group keeps its own capacity without it."""
    journal = state.journal
    is_unused = instance.id in journal.launched_ids and instance.id not in journal.registered_ids
    is_surge = instance.id in journal.removal_reasons and state.surge_slots > 0 and state.required_launch_capacity <= 0
    return is_unused and is_surge and state.strategy.shares_run_limits and state.has_nodes


def _find_node_wait(state: GroupState, instance: Instance) -> Wait | None:
    timeout, now = state.spec.options.get_ready_timeout(), state.snapshot.now
    if risk := state.find_unregistered_risk(instance):
        # A kubelet may register again, and AWS may be about to show that the instance is terminating.
        description = f"instance {instance.id} of {state.group.name} to have a Node ({risk})"
        return Wait(WaitKey(WaitReason.NODE_MISSING, instance.id), description, timeout, UNREGISTERED_ADVICE, "a Node")
    # An instance that is about to join could be given pods at the moment of its termination.
    key = WaitKey(WaitReason.NODE_REGISTRATION, instance.id)
    age = max(state.snapshot.get_wait_duration(key), now - (instance.launched_at or now))
    is_unneeded = instance.id in state.target.stale_bootstrap_instances or instance.id in state.journal.removal_reasons
    if is_unneeded or age >= timeout.seconds or state.spec.mode is not Mode.UPDATE:
        return None
    return Wait(key, f"outdated instance {instance.id} to join, or to be {timeout.seconds} s old")


def _find_previous_termination(state: GroupState) -> str | None:
    """Instances without a Node are terminated one at a time. Return what must happen before the next."""
    terminated_ids = state.journal.terminated_ids
    for instance in state.group.instances:
        if instance.id in terminated_ids and not (state.get_node(instance) or instance.is_retained):
            return f"instance {instance.id} to terminate"
    if terminated_ids and state.is_replacing and state.is_launching:
        return f"the replacement of instance {terminated_ids[-1]} to join"
    return None


def _plan_terminations(
    state: GroupState, terminable: Sequence[tuple[Instance, frozenset[str]]], excess_slot_count: int
) -> Iterator[Effect]:
    """`terminable` has each instance with the pods that may remain on it. The loop journals all but the first."""
    sizes, required_capacity = state.journal.observed_sizes, state.required_launch_capacity
    desired = sizes.desired
    max_count = _MAX_TERMINATIONS if state.strategy.shares_run_limits else 1
    for index, (instance, remaining_pod_uids) in enumerate(terminable[:max_count]):
        node = state.get_node(instance)
        decrement = (
            instance.is_active
            and (required_capacity <= 0 or excess_slot_count > 0)
            and desired - instance.weight >= max(state.target_capacity, sizes.minimum)
        )
        if index and not (node or (decrement and _is_unused_surge(state, instance))):
            continue
        if decrement:
            desired, excess_slot_count = desired - instance.weight, excess_slot_count - 1
        elif instance.is_active:
            required_capacity -= instance.weight
        if not index:
            yield UpdateJournal(state.name, partial(Journal.begin_termination, instance=instance, decrement=decrement))
        yield TerminateInstance(
            state.name,
            instance,
            node,
            decrement,
            state.termination_reasons[instance.id],
            is_scale_in=instance.id in state.journal.removal_reasons,
            remaining_pod_uids=remaining_pod_uids,
        )
