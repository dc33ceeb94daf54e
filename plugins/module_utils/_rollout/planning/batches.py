"""Selects instances by age: for `max_node_age`, for a batch of `max_nodes`, and for a resumed `replace_all`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._drift import ReasonsByInstance
from ..capacity.candidates import order_candidates
from ..capacity.group_state import GroupState
from ..model.option_values import parse_duration


def find_expired_instances(state: GroupState) -> ReasonsByInstance:
    """The run journals these by id at its start, so it never selects an instance that it has launched."""
    if (max_age := state.spec.options.max_node_age) is None:
        return {}
    cutoff = state.snapshot.now - parse_duration("max_node_age", max_age)
    return {
        instance.id: (f"older than max_node_age={max_age}",)
        for instance in state.active_instances
        if instance.launched_at and instance.launched_at < cutoff
    }


def select_batch(
    states: Sequence[GroupState],
    requested: Mapping[str, Mapping[str, str]],
    outdated: Mapping[str, ReasonsByInstance],
    max_nodes: int,
) -> set[str]:
    """Return the ids of the oldest of `requested`, whichever group they are in. Both mappings are by group.

    Instances that differ from their definition precede the others, in the order of their roles. Among those, and among
    the others, an unavailable node comes first.
    """
    ranks = {}
    for state in states:
        unlimited = replace(state, journal=replace(state.journal, replacement_reasons=requested[state.name]))
        for index, instance in enumerate(order_candidates(unlimited, unlimited.instances_to_remove)):
            is_drifted = instance.id in state.drift_reasons
            ranks[instance.id] = (
                instance.id not in outdated[state.name],
                not is_drifted,
                state.strategy.order if is_drifted else 0,
                instance.id in state.available_ids,
                instance.launched_at or state.snapshot.now,
                index,
            )
    return set(sorted(ranks, key=ranks.__getitem__)[:max_nodes])


def get_newest_launch_time(state: GroupState) -> float:
    """By AWS's clock, so that the controller's clock cannot make a replacement look like an original."""
    return max((instance.launched_at or 0 for instance in state.active_instances), default=0)
