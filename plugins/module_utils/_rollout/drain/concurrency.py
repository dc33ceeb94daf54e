"""Applies max_concurrent_drains to evictions only, so that the deregistration delays of all nodes overlap."""

from collections.abc import Collection, Sequence

from ..._aws.model import Instance
from ..capacity.group_state import GroupState
from ..model.spec import Mode
from ..model.waits import WaitReason
from .traffic import find_dependent_load_balancer, get_targets_to_deregister, serves_own_node


def is_drain_passive(state: GroupState, instance: Instance) -> bool:
    """Whether it can evict no pod: it waits for a load balancer, or removes the empty surge of an ended change."""
    if not state.strategy.shares_run_limits:
        return False
    if state.spec.mode is not Mode.UPDATE and not state.list_pods_to_evict(instance):
        return True
    if not (targets := get_targets_to_deregister(state, instance)):
        return False
    is_deregistered = all(target.state == "draining" for target in targets.values())
    return is_deregistered and all(serves_own_node(pod, state.spec) for pod in state.list_pods_to_evict(instance))


def can_deregister_early(state: GroupState, instance: Instance, draining_ids: Collection[str]) -> bool:
    """Whether it may leave its load balancers before it may evict pods. Other nodes still route to those pods."""
    if not (state.target.deregistration_delay and state.is_replacing and state.strategy.shares_run_limits):
        return False
    # A queued drain would begin its evictions long after the gates were checked, or after stop_at.
    if state.spec.options.has_gates_or_hooks or _may_be_queued_at_stop(state):
        return False
    return (
        bool(get_targets_to_deregister(state, instance))
        and not find_dependent_load_balancer(state, instance, draining_ids)
        and not any(serves_own_node(pod, state.spec) for pod in state.list_pods_to_evict(instance))
    )


def _may_be_queued_at_stop(state: GroupState) -> bool:
    if state.spec.stop_time is None:
        return False
    options = state.spec.options
    round_count = (state.spec.max_surge + state.spec.max_unavailable) // options.max_concurrent_drains
    return state.spec.get_seconds_to_stop(state.snapshot.now) <= round_count * options.drain_timeout


def list_queued_drains(states: Sequence[GroupState], passive_ids: Collection[str]) -> list[str]:
    """Return the ids of the cordoned instances that must not evict yet. Those that have begun keep their slots."""
    workers = [state for state in states if state.strategy.shares_run_limits]
    if not workers:
        return []
    spec, wait_keys = workers[0].spec, workers[0].snapshot.wait_durations
    evicting_ids = {key.subject for key in wait_keys if key.reason is WaitReason.DRAIN}
    # The other drains may be waiting for a pod that a killed run has released.
    workloads = workers[0].snapshot.workloads
    evicting_ids.update(workloads.instance_ids_by_node.get(pod.node, "") for pod in workloads.released_pods)
    instance_ids = [
        instance.id
        for state in workers
        for instance in state.draining_instances
        if instance.id not in passive_ids and state.list_pods_to_evict(instance)
    ]
    instance_ids.sort(key=lambda instance_id: instance_id not in evicting_ids)
    return instance_ids[spec.options.max_concurrent_drains :]
