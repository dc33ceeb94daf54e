"""The output of one pass of the decision function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .actions import Action
from .journal import Journal
from .waits import Wait


@dataclass(frozen=True)
class UpdateJournal:
    group: str
    transform: Callable[[Journal], Journal]


@dataclass(frozen=True)
class DrainSlots:
    instance_ids: frozenset[str]


Effect = Action | Wait | UpdateJournal | DrainSlots
"""What the parts of the decision function return."""


@dataclass(frozen=True)
class Decision:
    """The loop saves `journals`, then executes `actions` in order until one fails."""

    journals: Mapping[str, Journal] = field(default_factory=dict)
    actions: Sequence[Action] = ()
    waits: Sequence[Wait] = ()
    remaining_count: int = 0
    """Instances that are still to be terminated."""
    drain_slot_ids: frozenset[str] = frozenset()
    """Instances that count against max_concurrent_drains, which they do from the cordon to the termination."""


def build_decision(journals: Mapping[str, Journal], effects: Iterable[Effect], remaining_count: int) -> Decision:
    updated_journals = dict(journals)
    actions: list[Action] = []
    waits: list[Wait] = []
    drain_slot_ids: frozenset[str] = frozenset()
    for effect in effects:
        if isinstance(effect, UpdateJournal):
            updated_journals[effect.group] = effect.transform(updated_journals[effect.group])
        elif isinstance(effect, Wait):
            waits.append(effect)
        elif isinstance(effect, DrainSlots):
            drain_slot_ids = effect.instance_ids
        else:
            actions.append(effect)
    return Decision(updated_journals, actions, waits, remaining_count, drain_slot_ids)
