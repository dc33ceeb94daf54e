"""Turns the record of an unfinished change into the options and edits that finish it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..._aws.model import Group
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._kubernetes.decoding import decode_dataclass
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.parsers import to_snake_case
from ..._rollout.model.change_record import GroupOperation, StoredEdit, compute_launch_digest
from ..._rollout.model.request import RolloutOptions
from ..._rollout.model.rollback_record import RollbackRecord, compute_digest
from ..._rollout.model.stored_options import (
    SAFEGUARD_OPTIONS,
    SELECTION_OPTIONS,
    decode_options,
    has_stop_time_passed,
)
from ..backends.selection import select_backend
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.unfinished_changes import UnfinishedChange
from ..spec.edit import SpecEdit
from ..spec.settings import read_spec
from .planner import plan_change
from .rollback import build_rollback_edit


def find_resume_errors(cluster: ClusterGroups, change: UnfinishedChange, overrides: Mapping[str, Any]) -> Iterator[str]:
    record, subject = change.record, f"The change of {', '.join(change.group_names)}"
    if names := [name for name in record.unstored_options if name in SAFEGUARD_OPTIONS and not overrides.get(name)]:
        yield (
            f"{subject} ran with {', '.join(names)}. Commands and credentials are never stored in the cluster, so run "
            f"resume again with {' and '.join(names)}."
        )
    if has_stop_time_passed(stop_at := overrides.get("stop_at", record.options.get("stop_at"))):
        yield (
            f"{subject} has stop_at={stop_at}, which has passed. Run resume with a later stop_at, or the abort "
            "playbook to remove the surge until the next window."
        )
    if record.needs_hosts:
        yield (
            f"{subject} replaces etcd members, which needs the control-plane hosts. Run the original command again, or "
            "the rolling_update command that the status playbook prints."
        )
    if change.has_unknown_target:
        yield (
            f"{subject} is a shrink or a deletion whose target is not recorded. Run the scale or remove_group playbook "
            "again to finish it, or the abort playbook to end it."
        )
    for asg_name, group in change.groups.items():
        operation = record.operation.groups[asg_name]
        if not operation.edit and operation.approved_digest not in (None, compute_launch_digest(group.launch)):
            yield (
                f"{subject} was approved with a plan_id, but the launch definition or the image of {group.name} has "
                "changed since. Preview and approve the original command again, or run the abort playbook."
            )
        if _has_grown(cluster, change, operation, group):
            yield (
                f"Group {group.name} has been scaled up since its shrink or deletion began. To remove its nodes "
                "nevertheless, run the scale or remove_group playbook. To keep them, run the abort playbook."
            )


def build_resume_options(change: UnfinishedChange, overrides: Mapping[str, Any]) -> tuple[RolloutOptions, bool]:
    """Return the options, and whether any node may be left to replace."""
    stored, operations, remaining_ids = change.record.options, change.record.operation.groups, change.remaining_ids
    unselected = {name: value for name, value in stored.items() if name not in SELECTION_OPTIONS}
    replaces_nodes = any(operation.replaces_nodes for operation in operations.values())
    has_selection = any(map(stored.get, SELECTION_OPTIONS)) and not any(
        operation.edit for operation in operations.values()
    )
    is_reselected = overrides.get("instances") or overrides.get("replace_all") or change.has_finished_selection
    if has_selection and change.change_id and not is_reselected and not any(remaining_ids.values()):
        overrides = {name: value for name, value in overrides.items() if name not in SELECTION_OPTIONS}
    # A journal keeps the selection only for the same options. Without it, replace_all and max_nodes would select
    # other instances.
    is_journaled = (
        change.journals
        and all(journal.selection_key for journal in change.journals.values())
        and overrides.keys().isdisjoint(SELECTION_OPTIONS)
        and all(name in change.journals for name, ids in remaining_ids.items() if ids)
    )
    if is_reselected:
        stored = unselected
    elif has_selection and not is_journaled and change.change_id:
        stored = unselected | {"instances": [key for ids in remaining_ids.values() for key in ids]}
        replaces_nodes &= bool(stored["instances"])
    is_approved = any(operation.approved_digest for operation in operations.values())
    return replace(decode_options(stored), **overrides, is_approved=is_approved), replaces_nodes


def build_resume_edit(cluster: ClusterGroups, operation: GroupOperation) -> SpecEdit | None:
    """Return None for a group that is to be deleted."""
    if operation.is_deleted:
        return None
    if operation.edit:
        return _restore_edit(cluster, operation, operation.edit)
    if not (operation.shrink_sizes and operation.initial_sizes):
        return SpecEdit()
    before, after = (
        {"minSize": sizes.minimum, "maxSize": sizes.maximum}
        for sizes in (operation.initial_sizes, operation.shrink_sizes)
    )
    return SpecEdit(
        {name: size for name, size in after.items() if size != before[name]},
        desired_capacity=operation.desired_capacity,
    )


def build_repair_edit(cluster: ClusterGroups, group: Group) -> SpecEdit:
    """For a node config hash mismatch: the stored spec is written first, so it has the values that AWS lacks."""
    with suppress(PreconditionError):
        build_rollback_edit(cluster, group)  # It raises unless the record describes the group's last change.
        record = decode_dataclass(RollbackRecord, cluster.cache.rollback_listing.records[group.asg_name].content)
        spec = select_backend(cluster, group).read_stored_spec(group.name) or {}
        values = {name: spec.get(name) for name in (*record.previous_values, *record.redacted_fields)}
        return SpecEdit(values, frozenset(values))
    return SpecEdit()


def _has_grown(cluster: ClusterGroups, change: UnfinishedChange, operation: GroupOperation, group: Group) -> bool:
    if not (operation.removes_capacity and operation.initial_sizes):
        return False
    journal, current = change.journals.get(group.asg_name), cluster.get_baseline_group(group).sizes
    known_sizes = (operation.initial_sizes, operation.shrink_sizes or operation.initial_sizes)
    return (
        bool(journal and journal.get_new_size_request(group))
        or all(current.minimum > sizes.minimum for sizes in known_sizes)
        or all(current.maximum > sizes.maximum for sizes in known_sizes)
    )


def _restore_edit(cluster: ClusterGroups, operation: GroupOperation, stored: StoredEdit) -> SpecEdit:
    edit = SpecEdit(
        stored.values | _recover_secret_values(cluster, operation.name, stored.secret_digests),
        frozenset(stored.replaced_fields),
        stored.metadata,
        stored.like,
        operation.desired_capacity,
        stored.machine_types,
        stored.images,
        stored.use_spot,
    )
    # A name or an SSM parameter may resolve to another image by now.
    if stored.image_id and plan_change(cluster, operation.name, edit).launch.source.image != stored.image_id:
        return replace(edit, values=edit.values | {"image": stored.image_id}, images={})
    return edit


def _recover_secret_values(cluster: ClusterGroups, name: str, digests: Mapping[str, str]) -> Json:
    """A value that is not stored is available only if the group already has it."""
    if not digests:
        return {}
    group = cluster.find_group(name)
    specs = [select_backend(cluster, group).read_stored_spec(name) or {}]
    specs += [read_spec(group.raw, get_template_data(group.launch.source))] if group else []
    values = {
        key: spec[key] for spec in specs for key in digests if key in spec and compute_digest(spec[key]) == digests[key]
    }
    if missing_options := sorted(map(to_snake_case, digests.keys() - values.keys())):
        raise PreconditionError(
            f"Group {name}: the new {', '.join(missing_options)} was not written before the run stopped, and is not "
            "stored, as it may contain secrets. Run the original command again, or the abort playbook."
        )
    return values
