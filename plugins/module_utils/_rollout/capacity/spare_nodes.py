"""Selects the surge that no started drain needs. It must stay empty, so that a run can end early without it."""

from collections.abc import Collection

from ..._aws.model import Instance
from ..._drift import sum_capacity, sum_capacity_by_zone
from ..._kubernetes.node_markers import TAINT
from .group_state import GroupState


def select_spare_ids(state: GroupState, draining_ids: Collection[str]) -> set[str]:
    """Return the empty new instances without which the group has its own capacity, in the most even zones."""
    if not state.spec.may_end_early or not state.surge_slots:
        return set()
    instances = [instance for instance in state.active_instances if instance.id not in draining_ids]
    excess, capacity_by_zone = sum_capacity(instances) - state.capacity_without_shrink, sum_capacity_by_zone(instances)
    candidates = [
        instance
        for instance in instances
        if instance.id in state.journal.launched_ids and not state.list_pods_to_evict(instance)
    ]

    def get_rank(instance: Instance) -> tuple[bool, int, bool, str]:
        node = state.get_node(instance)
        # The scheduler may already have selected a Node whose taint was removed.
        is_untainted = bool(node and node.markers and TAINT not in node.markers)
        return instance.id not in state.starting_instances, -capacity_by_zone[instance.zone], is_untainted, instance.id

    spare_ids: set[str] = set()
    while candidates := [item for item in candidates if item.id not in spare_ids and item.weight <= excess]:
        instance = min(candidates, key=get_rank)
        spare_ids.add(instance.id)
        excess -= instance.weight
        capacity_by_zone[instance.zone] -= instance.weight
    return spare_ids
