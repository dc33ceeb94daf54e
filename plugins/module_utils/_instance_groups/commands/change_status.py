"""The part of the status that tells whether each change is running, interrupted or failed, and what to run next."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from ..._common.json_types import Json
from ..._common.text import escape_control_characters
from ..._kubernetes.lease import find_renewed_leases
from ..._rollout.model.change_record import RunOrigin, open_change_store, parse_change_records
from ..._rollout.model.journal import open_journal_store
from ..._rollout.model.stored_options import select_changed_options
from ..._rollout.planning.next_command import describe_step, format_next_command, list_step_groups
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.unfinished_changes import UnfinishedChange, format_time, list_unfinished_changes

_STATE_PHRASES = {
    "running": "is running",
    "interrupted": "is unfinished: its run was interrupted",
    "cancelled": "is unfinished: its run was cancelled",
    "paused": "is unfinished: its run left nodes for later",
    "failed": "failed",
}


def describe_changes(cluster: ClusterGroups, names: Collection[str]) -> tuple[list[Json], list[str]]:
    """Return the module's `changes`, and the lines that show them. Without a change, this makes no request."""
    if not cluster.kubernetes.client:
        return [], []
    for error in cluster.cache.change_listing.errors.values():
        cluster.session.progress.warn(error)
    if not (changes := list_unfinished_changes(cluster, names)):
        return [], []
    subjects = {subject for change in changes for subject in change.lease_subjects}
    holders = find_renewed_leases(cluster.session.kube, cluster.session.progress, subjects)
    entries, lines = [], list[str]()
    for change in _refresh_changes(cluster, changes):
        holder = next((holders[subject] for subject in sorted(change.lease_subjects) if subject in holders), None)
        entries.append(_build_entry(cluster, change, holder))
        lines += _format_lines(change, entries[-1])
    return entries, lines


def format_options(options: Mapping[str, object]) -> str:
    def format_value(value: object) -> str:
        if isinstance(value, list):
            return ",".join(value)
        return value if isinstance(value, str) else json.dumps(value)

    return " ".join(f"{name}={format_value(value)}" for name, value in sorted(options.items()))


def _refresh_changes(cluster: ClusterGroups, changes: Sequence[UnfinishedChange]) -> Iterator[UnfinishedChange]:
    """A run that has ended since the records were read has no Lease either, and must not count as interrupted."""
    kube = cluster.session.kube
    records = parse_change_records(open_change_store(kube).read())
    journal_names = open_journal_store(kube).read().keys() if any(not item.change_id for item in changes) else ()
    for change in changes:
        if change.change_id in records:
            yield replace(change, record=replace(change.record, outcome=records[change.change_id].outcome))
        elif not change.change_id and not change.journals.keys().isdisjoint(journal_names):
            yield change
        else:  # It has finished, or another run has taken it over.
            yield from (
                replace(change, change_id=change_id, record=record)
                for change_id, record in records.items()
                if change_id not in cluster.cache.change_records
                and not record.operation.groups.keys().isdisjoint(change.record.operation.groups)
            )


def _build_entry(cluster: ClusterGroups, change: UnfinishedChange, holder: str | None) -> Json:
    record, outcome, step = change.record, change.record.outcome, change.next_step
    state = outcome.state.value if outcome else "running" if holder else "interrupted"
    command = format_next_command(cluster.cache, step, list_step_groups(record, step), record)
    return {
        "groups": change.group_names,
        "state": state,
        "started": format_time(record.first_run.started_at),
        "started_by": _describe_origin(record.first_run) if change.change_id else None,
        "last_run_by": _describe_origin(record.last_run) if change.change_id else None,
        "lease_holder": holder,
        "options": select_changed_options(record.options),
        "unstored_options": list(record.unstored_options),
        "ended": format_time(outcome.ended_at) if outcome else None,
        "cause": outcome.cause if outcome else None,
        "next_playbook": None if state == "running" else step.value,
        "next_command": None if state == "running" else command,
    }


def _describe_origin(origin: RunOrigin) -> Json:
    return {name: value for name, value in asdict(origin).items() if name != "started_at"}


def _format_lines(change: UnfinishedChange, entry: Json) -> list[str]:
    record, details = change.record, []
    if record.last_run != record.first_run:
        details.append(f"Last run: at {format_time(record.last_run.started_at)} by {record.last_run.format_identity()}")
    if entry["lease_holder"]:
        details.append(f"Lease: renewed by {entry['lease_holder']}")
    if not change.change_id:
        details.append("Its options, gates and hooks are unknown: release 0.1.0 began it, or its record is deleted.")
    elif entry["options"] or record.unstored_options:
        unstored_names = (f"{name}=(not stored)" for name in record.unstored_options)
        details.append(" ".join(filter(None, ["Options:", format_options(entry["options"]), *unstored_names])))
    for name, journal in change.journals.items():
        summary = journal.reconcile_with_group(change.groups[name]).build_summary()
        suspended = ", ".join(summary["suspended_processes"]) or "nothing"
        details.append(
            f"{change.groups[name].name}: extra instances: {summary['extra_instances']}, suspended: {suspended}"
        )
    if entry["cause"]:
        details.append(f"Ended at {entry['ended']}: {' '.join(entry['cause'].splitlines())}")
    if change.has_unknown_target and entry["next_command"]:
        details.append("It is a shrink or a deletion, which only the original command can finish.")
    if change.has_finished_selection:
        details.append("The nodes that it selected are replaced. Finishing it replaces all other outdated nodes.")
    if entry["next_command"]:
        details += [f"{describe_step(record, change.next_step)}:", f"  {entry['next_command']}"]
    else:
        details.append("Wait for it to end.")
    return [
        f"The change {change.describe_origin()} {_STATE_PHRASES[entry['state']]}.",
        *(f"  {escape_control_characters(line)}" for line in details),
    ]
