"""Estimates a run's duration and extra instance time, and the surge that its drains can use."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..._common.json_types import Json
from ..capacity.group_state import GroupState
from ..model.spec import RolloutSpec

BOOT_SECONDS = 130
"""From the launch until the node's DaemonSet pods are Ready. This and the next two are assumed, not measured."""
POD_START_SECONDS = 10
POD_STOP_SECONDS = 20
_DRAIN_SECONDS = POD_START_SECONDS + POD_STOP_SECONDS


@dataclass(frozen=True)
class RolloutEstimate:
    spec: RolloutSpec
    duration_seconds: int
    extra_instance_seconds: int

    def to_dict(self) -> Json:
        return {
            "max_surge": self.spec.max_surge,
            "surge_limited_by": self.spec.surge_limit.kind.value,
            "max_unavailable": self.spec.max_unavailable,
            "max_concurrent_drains": self.spec.options.max_concurrent_drains,
            "duration_seconds": self.duration_seconds,
            "extra_instance_seconds": self.extra_instance_seconds,
        }

    def format_lines(self) -> list[str]:
        spec, duration, extra_time = self.spec, self.duration_seconds, self.extra_instance_seconds
        return [
            f"At most {spec.max_surge} extra and {spec.max_unavailable} unavailable at a time",
            f"The surge is limited by {spec.surge_limit.description}",
            f"Estimate: {_format_duration(duration)}, and {_format_duration(extra_time)} of extra instance time, if a "
            f"node boots in {BOOT_SECONDS} s and a pod starts in {POD_START_SECONDS} s and stops in "
            f"{POD_STOP_SECONDS} s",
        ]


def count_usable_surge(states: Sequence[GroupState], spec: RolloutSpec) -> int:
    """Return the surge with which a new node is Ready whenever a drain can start. Any more would be idle."""
    node_count = max(1, sum(len(state.instances_to_remove) for state in states))
    drain_interval = max(_DRAIN_SECONDS / spec.options.max_concurrent_drains, _get_serial_seconds(states) / node_count)
    return math.ceil(_get_replacement_seconds(spec) / drain_interval)


def estimate_rollout(states: Sequence[GroupState], spec: RolloutSpec) -> RolloutEstimate:
    workers = [state for state in states if state.strategy.shares_run_limits]
    node_count = sum(len(state.instances_to_remove) for state in workers)
    launch_count = sum(math.ceil(max(0, state.required_launch_capacity) / state.node_weight) for state in workers)
    serial_count = sum(len(state.instances_to_remove) for state in states) - node_count
    slot_limit = max(1, spec.max_surge + spec.max_unavailable)
    slot_count = max(1, min(slot_limit, sum(_count_slots(state, spec) for state in workers)))
    replacement_seconds = _get_replacement_seconds(spec)
    queue_seconds = max(
        (math.ceil(node_count / min(spec.options.max_concurrent_drains, slot_count)) - 1) * _DRAIN_SECONDS,
        _get_serial_seconds(workers) - POD_START_SECONDS,
    )
    round_seconds = BOOT_SECONDS if spec.options.drain_ahead else replacement_seconds
    later_round_count = math.ceil(launch_count / slot_count) - 1
    worker_seconds = replacement_seconds + max(queue_seconds, later_round_count * round_seconds)
    # The instances of the first launch wait in the queue of drains, and the later ones are launched as needed.
    first_count = min(spec.max_surge, launch_count)
    idle_seconds = first_count * queue_seconds * (first_count - 1) / max(1, node_count - 1) / 2
    return RolloutEstimate(
        spec,
        round(serial_count * replacement_seconds + worker_seconds + _get_soak_seconds(states, spec)),
        round(launch_count * replacement_seconds * spec.max_surge / slot_limit + idle_seconds),
    )


def _get_soak_seconds(states: Sequence[GroupState], spec: RolloutSpec) -> int:
    """Each role with several nodes has a soak. The first worker is also replaced alone, which costs one more round."""
    seconds = 0
    for strategy in {state.strategy for state in states if spec.options.soak_time and state.strategy.runs_kubelet}:
        role_states = [state for state in states if state.strategy is strategy]
        node_count = sum(len(state.instances_to_remove) for state in role_states)
        if node_count > 1 and not any(state.journal.soak_completed for state in role_states):
            is_parallel = strategy.shares_run_limits and spec.max_surge + spec.max_unavailable > 1
            seconds += spec.options.soak_time + _get_replacement_seconds(spec) * is_parallel
    return seconds


def _count_slots(state: GroupState, spec: RolloutSpec) -> int:
    surge_cap, node_count = state.target.surge_cap, len(state.instances_to_remove)
    return node_count if surge_cap is None else min(node_count, surge_cap + spec.max_unavailable)


def _get_replacement_seconds(spec: RolloutSpec) -> int:
    """Pods are evicted while a load balancer drains connections."""
    return BOOT_SECONDS + max(_DRAIN_SECONDS, spec.deregistration_delay)


def _get_serial_seconds(states: Sequence[GroupState]) -> int:
    """Return the time to move the workload whose disruption limit requires the most consecutive pod starts."""
    pod_counts: Counter[tuple[str, int]] = Counter()  # By budget or owner, with the disruptions that it allows.
    for state in states:
        workloads = state.snapshot.workloads
        for pod in (pod for instance in state.instances_to_remove for pod in state.list_pods_to_evict(instance)):
            if budgets := workloads.list_disruption_budgets(pod):
                pod_counts[budgets[0].key, budgets[0].expected_pods - budgets[0].desired_healthy] += 1
            elif pod.owner and pod.is_long_running:
                controller = workloads.controllers.get(pod.owner)
                pod_counts[pod.owner, controller.max_unavailable if controller else 1] += 1
    start_counts = (math.ceil(count / max(1, allowed_count)) for (_, allowed_count), count in pod_counts.items())
    return max(start_counts, default=0) * POD_START_SECONDS


def _format_duration(seconds: int) -> str:
    return f"{round(seconds / 60)} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
