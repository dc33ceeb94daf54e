"""The command with which an operator continues an unfinished or failed change."""

import json
from collections.abc import Sequence

from ..._common.playbook_commands import format_playbook_command
from ..model.change_record import ChangeRecord, NextStep
from ..model.option_values import CommandOption
from ..model.stored_options import DATA_LOSS_OPTIONS, SCOPE_OPTIONS, has_stop_time_passed, select_changed_options
from .cluster_cache import ClusterCache

_PLACEHOLDERS = {**dict.fromkeys(map(str, CommandOption), "COMMAND"), "etcd": "ENDPOINTS"}


def format_next_command(
    cache: ClusterCache, step: NextStep, group_names: Sequence[str], change: ChangeRecord | None
) -> str:
    """Upper-case values are placeholders for what is not stored, or has expired."""
    variables: dict[str, str | Sequence[str]] = {"cluster": cache.name, **cache.session.connection_variables}
    variables["group"] = sorted(group_names)
    if change and not (change.outcome and change.outcome.is_reverted):
        names = [name for name in change.unstored_options if name != "etcd" or step is not NextStep.ABORT]
        variables |= {name: _PLACEHOLDERS[name] for name in names if name in _PLACEHOLDERS}
        variables |= {
            name: value if isinstance(value, list | str) else json.dumps(value)
            for name, value in select_changed_options(change.options).items()
            if _is_option_repeated(name, step)
        }
        if step is NextStep.ROLLBACK and change.operation.allow_external_owner:
            variables["allow_external_owner"] = "true"
        if step is NextStep.ROLLING_UPDATE:
            variables["control_plane_hosts"] = "INVENTORY_GROUP"
        if step in (NextStep.RESUME, NextStep.ROLLING_UPDATE):
            variables |= {name: "true" for name in names if name in DATA_LOSS_OPTIONS}
            variables |= {"stop_at": "TIME"} if has_stop_time_passed(change.options.get("stop_at")) else {}
    return format_playbook_command(step, variables)


def _is_option_repeated(name: str, step: NextStep) -> bool:
    """Only `resume` reads the stored options. The other playbooks drain nodes too, so they need the alarms."""
    if step is NextStep.ROLLBACK:
        return name not in SCOPE_OPTIONS
    return step is NextStep.ROLLING_UPDATE or (step is NextStep.ABORT and name == "gate_alarms")


def format_advice(cache: ClusterCache, change: ChangeRecord) -> str:
    """Return the sentence that ends a failed run's error."""
    step = change.next_step
    command = format_next_command(cache, step, list_step_groups(change, step), change)
    return f"{describe_step(change, step)}: {command}"


def list_step_groups(change: ChangeRecord, step: NextStep) -> list[str]:
    """`resume` takes a whole change. The other playbooks refuse a group that does not exist or was not redefined."""
    groups = change.operation.groups
    if step is NextStep.ROLLBACK and change.outcome:
        return [groups[name].name for name in change.outcome.rollback_groups if name in groups]
    return [group.name for group in groups.values() if step is NextStep.RESUME or group.created_at is not None]


def describe_step(change: ChangeRecord | None, step: NextStep) -> str:
    outcome = change.outcome if change else None
    if outcome and outcome.is_reverted:
        return "The change was undone. Fix the cause and request it again, or clear it from the status with"
    if step is NextStep.ROLLBACK:
        return "To return to the previous definition, run"
    if step is NextStep.ABORT:
        return "To end the change and keep the current nodes, run"
    return f"To finish the change, {'fix the cause and ' * bool(outcome and outcome.is_failure)}run"
