"""A cluster's unfinished and failed changes, from its change records and from the journals that have none."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from ..._aws.inventory import get_group_names
from ..._aws.model import Group
from ..._common.json_types import Json
from ..._common.text import escape_control_characters
from ..._rollout.model.change_record import (
    ChangeKind,
    ChangeOperation,
    ChangeRecord,
    EndState,
    GroupOperation,
    NextStep,
    RunOrigin,
)
from ..._rollout.model.journal import Journal
from ..._rollout.model.removal_reason import RemovalReason
from ..._rollout.model.stored_options import SELECTION_OPTIONS
from ..._rollout.strategies.selection import get_strategy
from .cluster_groups import ClusterGroups

_SELECTION_KEY = re.compile(r"instances=(?P<instances>\S*) replace_all=(?P<all>True|False) max=(?P<max>\d{1,6}|None)")


@dataclass(frozen=True)
class UnfinishedChange:
    change_id: str | None
    """None if `record` is inferred from journals, such as those of release 0.1.0."""
    record: ChangeRecord
    groups: Mapping[str, Group]
    """By Auto Scaling group name: those of the record's groups that exist."""
    journals: Mapping[str, Journal]

    @property
    def group_names(self) -> list[str]:
        return sorted(operation.name for operation in self.record.operation.groups.values())

    @property
    def lease_subjects(self) -> set[str]:
        return {
            get_strategy(self.groups[name].role).get_lease_subject(name) if name in self.groups else name
            for name in self.record.operation.groups
        }

    @property
    def has_unknown_target(self) -> bool:
        """A journal does not say whether its group was to be shrunk or deleted, and in format 1 not to which size."""
        return self.change_id is None and any(map(_is_shrinking, self.journals.values()))

    @property
    def remaining_ids(self) -> dict[str, list[str]]:
        """By Auto Scaling group name: the instances that an option selected, and that still exist."""
        operations = self.record.operation.groups
        return {
            name: [instance.id for instance in group.current_instances if instance.id in operations[name].instance_ids]
            for name, group in self.groups.items()
        }

    @property
    def has_finished_selection(self) -> bool:
        """Its run replaced all that it selected, but the groups can be released only once the other nodes are too."""
        has_selection = any(map(self.record.options.get, SELECTION_OPTIONS))
        is_paused = self.record.outcome is not None and self.record.outcome.state is EndState.PAUSED
        return is_paused and has_selection and not any(self.remaining_ids.values())

    @property
    def next_step(self) -> NextStep:
        return NextStep.ABORT if self.has_unknown_target else self.record.next_step

    def describe_origin(self) -> str:
        """Completes "the change"."""
        first_run = self.record.first_run
        operator = f" by {first_run.format_identity()}" if self.change_id else ""
        names = ", ".join(self.group_names)
        return escape_control_characters(f"of {names} begun at {format_time(first_run.started_at)}{operator}")


def list_unfinished_changes(cluster: ClusterGroups, names: Collection[str] = ()) -> list[UnfinishedChange]:
    """Return, oldest first, the changes that include one of the named groups. With no name, return all."""
    cache, changes = cluster.cache, list[UnfinishedChange]()
    asg_names = cache.changes_by_group.keys() | cache.stored_journals.keys()
    name_pairs = map(get_group_names, cache.described_groups)
    loaded_groups = cluster.load_groups(name for name, asg_name in name_pairs if asg_name in asg_names)
    groups = {group.asg_name: group for group in loaded_groups}
    existing_names = set(cluster.list_group_names())
    unrecorded_journals = {name: journal for name, journal in cache.stored_journals.items() if name in groups}
    for change_id, record in cache.change_records.items():
        operations = {
            name: item
            for name, item in record.operation.groups.items()
            if _applies_to(item, groups.get(name), existing_names)
        }
        journals = {name: unrecorded_journals.pop(name) for name in operations if name in unrecorded_journals}
        existing_groups = {name: groups[name] for name in operations if name in groups}
        changes.append(UnfinishedChange(change_id, record.replace_groups(operations), existing_groups, journals))
    for key in sorted({(journal.selection_key, _is_shrinking(journal)) for journal in unrecorded_journals.values()}):
        journals = {
            name: item for name, item in unrecorded_journals.items() if (item.selection_key, _is_shrinking(item)) == key
        }
        changes.append(infer_change({name: groups[name] for name in journals}, journals))
    return [
        change
        for change in changes
        if any(
            not names or name in names or item.name in names for name, item in change.record.operation.groups.items()
        )
    ]


def infer_change(groups: Mapping[str, Group], journals: Mapping[str, Journal]) -> UnfinishedChange:
    """The journals have one selection key. The surge that they hold is one that the original run was allowed."""
    surge = sum(
        math.ceil(
            journal.reconcile_with_group(groups[name]).surge / max(groups[name].launch.weights.values(), default=1)
        )
        for name, journal in journals.items()
    )
    options: Json = {"max_surge": str(max(1, surge))}
    if match := _SELECTION_KEY.match(next(iter(journals.values())).selection_key):
        options |= {
            "instances": list(filter(None, match["instances"].split(","))),
            "replace_all": match["all"] == "True",
            "max_nodes": None if match["max"] == "None" else int(match["max"]),
        }
    operations = {
        name: GroupOperation(group.name, group.created_at, replaces_nodes=True) for name, group in groups.items()
    }
    kind = ChangeKind.DEFINITION if any(journal.revertible for journal in journals.values()) else ChangeKind.ROLL
    origin = RunOrigin(min(journal.started_at for journal in journals.values()), "", "")
    return UnfinishedChange(
        None, ChangeRecord(0, ChangeOperation(kind, operations), options, (), origin, origin), groups, journals
    )


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def _applies_to(operation: GroupOperation, group: Group | None, existing_names: Collection[str]) -> bool:
    """Nothing that was requested for a group applies to a later one with the same name."""
    if group is None:
        is_pending = operation.is_deleted or (operation.created_at is None and operation.edit is not None)
        return is_pending and operation.name not in existing_names
    if operation.name != group.name:
        return False
    return operation.created_at == group.created_at or (operation.created_at is None and not operation.is_deleted)


def _is_shrinking(journal: Journal) -> bool:
    removes_own_capacity = RemovalReason.SCALE_IN in journal.removal_reasons.values() and not journal.surge
    return journal.shrink_sizes is not None or (removes_own_capacity and not journal.launched_ids)
