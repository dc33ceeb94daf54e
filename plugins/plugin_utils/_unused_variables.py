"""Reports extra variables that a playbook does not accept. Ignoring one, such as dry_run, could be unsafe."""

import difflib
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from ..module_utils._ansible.rollout_options import ROLLOUT_OPTIONS
from ..module_utils._common.redaction import is_file_content
from ._playbooks import CREDENTIAL_VARIABLES, PLAYBOOKS, get_names_and_aliases, get_playbook_variables

IGNORE_VARIABLES = "ignore_variables"

# AWX adds variables of its own, and the results of a workflow's earlier jobs.
_SYSTEM_VARIABLE_PATTERNS = ("ansible_*", "awx_*", "tower_*", "nodeops*", IGNORE_VARIABLES)
# One variables file may set these for all playbooks. Ignoring one where it does not apply cannot widen a run.
_SITE_WIDE_VARIABLES = {
    *(name for name in ROLLOUT_OPTIONS if name.startswith("allow_") or name.endswith(("_timeout", "_file"))),
    *("max_surge", "max_concurrent_drains", "drain_ahead", "terminate_on_failed_drain", "etcd", "control_plane_hosts"),
    *("managed_by", "allow_external_owner", "allow_undrained_spot"),
    *("backup_destination", "backup_keep", "backup_certificates"),
}
_DRY_RUN_VARIABLE_PATTERN = re.compile(r"(?i)(ansible_)?check(_?mode)?|dry[-_]?run|preview|noop")
_RAW_PARAMS_VARIABLE = "_raw_params"


def validate_unused_variables(
    role: str, extra_names: Iterable[str], ignored: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return (errors, warnings). `ignored` contains the names and patterns from ignore_variables."""
    accepted_names = get_names_and_aliases(get_playbook_variables(role))
    errors, warnings = [], []
    for name in extra_names:
        if name in accepted_names or name in ignored:
            continue
        if usage_error := _find_known_usage_error(name):
            errors.append(usage_error)
        elif any(fnmatchcase(name, pattern) for pattern in (*_SYSTEM_VARIABLE_PATTERNS, *ignored)):
            continue
        elif name in _SITE_WIDE_VARIABLES:
            warnings.append(f"The playbook {role} does not use the variable {name}.")
        else:
            message = f"The playbook {role} has no variable {name}. {_format_variable_hint(name, accepted_names)}"
            (warnings if role == "status" else errors).append(message)
    return errors, warnings


def _find_known_usage_error(name: str) -> str | None:
    if name in get_names_and_aliases(CREDENTIAL_VARIABLES):
        return (
            f"{name} is not a playbook variable, as variables reach logs. Use AWS's environment variables or profile."
        )
    if _DRY_RUN_VARIABLE_PATTERN.fullmatch(name):
        return f"{name} is not a playbook variable. To preview a change, give --check."
    # Ansible splits unquoted file content at spaces, and takes padded base64 for the name of a variable.
    if name == _RAW_PARAMS_VARIABLE or is_file_content(name):
        return "An argument of -e is not NAME=VALUE. Give a boolean as NAME=true, and a list with commas and no spaces."
    return None


def _format_variable_hint(name: str, accepted_names: set[str]) -> str:
    partial_matches = (
        candidate
        for candidate in sorted(accepted_names)
        if name in candidate.split("_") and not candidate.startswith("allow_")
    )
    if (
        suggestions := difflib.get_close_matches(name, sorted(accepted_names), n=1, cutoff=0.8)
        or list(partial_matches)[:3]
    ):
        return f"Did you mean {' or '.join(suggestions)}?"
    if playbooks := [role for role in PLAYBOOKS if name in get_names_and_aliases(get_playbook_variables(role))]:
        return f"It belongs to {', '.join(playbooks)}. Remove it, or list it in ignore_variables."
    return "Remove it, or list it in ignore_variables."
