"""Numbers the changes in the rollback records, so that a rollback with no group can find those of the last one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..._aws.inventory import get_group_names
from ..._common.errors import PreconditionError
from ..._kubernetes.decoding import decode_dataclass
from ..._kubernetes.records import Record
from ..._rollout.model.change_record import ChangeKind, ChangeRecord
from ..._rollout.model.rollback_record import RollbackRecord
from ..definition.change import GroupChange
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.kubernetes_view import KubernetesView
from .rollback import build_rollback_record, is_same_change


def build_numbered_records(changes: Sequence[GroupChange], kubernetes: KubernetesView) -> dict[str, RollbackRecord]:
    """Return the record of each change that needs one, by Auto Scaling group name."""
    records = {
        change.asg_name: record
        for change in changes
        if change.has_writes and (record := build_rollback_record(change, kubernetes.nodes))
    }
    return assign_change_number(records, _select_latest_records(kubernetes.rollback_records))


def assign_change_number(
    records: Mapping[str, RollbackRecord], latest: Mapping[str, RollbackRecord]
) -> dict[str, RollbackRecord]:
    """A rerun that writes the remaining groups of the `latest` change keeps its number."""
    previous = next(iter(latest.values()), None)
    if previous and all(
        name in previous.changed_groups and (name not in latest or is_same_change(latest[name], record))
        for name, record in records.items()
    ):
        number, groups = previous.change_number, previous.changed_groups
    else:
        number, groups = (previous.change_number if previous else 0) + 1, sorted(records)
    return {name: replace(record, change_number=number, changed_groups=groups) for name, record in records.items()}


def list_last_changed_groups(cluster: ClusterGroups) -> list[str]:
    listing = cluster.cache.rollback_listing
    if listing.errors:  # An invalid record may be that of the last change.
        raise PreconditionError(*listing.errors.values())
    names = {raw["AutoScalingGroupName"]: get_group_names(raw)[0] for raw in cluster.cache.described_groups}
    latest = _select_latest_records(listing.records)
    if not (group_names := sorted(names[name] for name in latest if name in names)):
        raise PreconditionError(
            f"Cluster {cluster.name} has no record of a last change to a launch definition, or its groups no longer "
            "exist. Name the groups to roll back (group, or names in the module)."
        )
    if len({tuple(record.changed_groups or [name]) for name, record in latest.items()}) > 1:
        raise PreconditionError(
            f"The records of {', '.join(group_names)} do not show which group was changed last, as the changes were "
            "concurrent or made by release 0.1.0. Name the groups to roll back (group, or names in the module)."
        )
    if change := next(reversed(cluster.cache.change_records.values()), None):
        check_is_last_change(change, latest)
    return group_names


def check_is_last_change(change: ChangeRecord, last_changed_names: Collection[str]) -> None:
    """An operator who sees an unfinished or failed `change` means that one, and not an earlier change."""
    operations = change.operation.groups
    is_unwritten = change.operation.kind is ChangeKind.DEFINITION and any(
        operation.edit for operation in operations.values()
    )
    if is_unwritten or operations.keys().isdisjoint(last_changed_names):
        names = ", ".join(sorted(operation.name for operation in operations.values()))
        raise PreconditionError(
            f"The change of {names} is unfinished or failed, but the last recorded change to a launch definition may "
            "be another one. Run the status playbook, or name the groups to roll back (group, or names in the module)."
        )


def _select_latest_records(stored: Mapping[str, Record]) -> dict[str, RollbackRecord]:
    records = {name: decode_dataclass(RollbackRecord, record.content) for name, record in stored.items()}
    number = max((record.change_number for record in records.values()), default=0)
    return {name: record for name, record in records.items() if record.change_number == number}
