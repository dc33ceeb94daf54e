"""Keeps the headroom of a cluster-autoscaler whose `--nodes` flags override the maximum that a surge raises."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..._kubernetes.autoscaler import GroupBounds, read_bounds
from ..._kubernetes.client import KubernetesError
from ..capacity.group_state import GroupState
from ..capacity.surge import count_balancing_slots, count_desired_slots
from ..model.spec import RolloutSpec
from .cluster_cache import ClusterCache

HEADROOM_WARNING = "The surge counts against the maximum in the --nodes flags of cluster-autoscaler"


def add_autoscaler_allowances(cache: ClusterCache, states: Sequence[GroupState], spec: RolloutSpec) -> RolloutSpec:
    try:
        bounds = read_bounds(cache.session.kube)
    except KubernetesError as error:
        if any("cluster-autoscaler" in pod.name for pod in states[0].snapshot.workloads.pods):
            cache.session.progress.warn(f"{HEADROOM_WARNING}, if it has any. {error}")
        return spec
    targets = {
        state.name: replace(spec.targets[state.name], autoscaler_allowance=_get_allowance(state, bounds, spec))
        for state in states
    }
    return replace(spec, targets=targets)


def list_allowance_notes(states: Sequence[GroupState]) -> Iterator[str]:
    for state in states:
        if allowance := state.target.autoscaler_allowance:
            yield (
                f"The maximum of {state.group.name} in cluster-autoscaler's flags is {allowance} higher during the "
                "change. Setting and restoring it restarts the autoscaler"
            )


def _get_allowance(state: GroupState, bounds_by_name: Mapping[str, GroupBounds], spec: RolloutSpec) -> int | None:
    if not (bounds := bounds_by_name.get(state.name)):
        return None
    slot_count = count_desired_slots(state)
    has_headroom = state.baseline_capacity < max(bounds.maximum, state.journal.final_maximum)
    if not (has_headroom and state.can_surge and state.surge_slots + slot_count > 0):
        return bounds.surge_allowance
    slot_count = min(spec.max_surge, state.surge_slots + slot_count + count_balancing_slots(state))
    return max(slot_count * state.node_weight, state.journal.surge, bounds.surge_allowance or 0)
