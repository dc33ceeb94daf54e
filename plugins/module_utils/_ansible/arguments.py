"""Validates raw module arguments, before Ansible converts "+2" to 2 and null to an omitted option."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ansible.module_utils.common.parameters import remove_values

from .._common.errors import PreconditionError
from .._common.json_types import Json
from .._common.text import escape_lines
from .._manifests.parsers import is_blank
from .._manifests.schema import SECRET_OPTIONS
from .._rollout.model.option_values import CommandOption
from .connection import ConnectionModule
lazy from .timeline_file import record_invalid_arguments

WILDCARD = "*"

_GROUP_HINT = f"Give group names, or {WILDCARD} for all"
BLANK_VALUE_HINTS = {
    **dict.fromkeys(("group", "names", "instance_groups"), _GROUP_HINT),
    "name": "Give a non-empty name",
    "node_roles": "Give at least one role",
    "instances": "Give instance ids or node names",
    "max_nodes": "Give a number of nodes",
    "on_demand_base": "Give a number of instances",
    "on_demand_percent": "Give a percentage",
    "managed_by": "Give auto or external",
    "src": "Give a file or a directory",
    "definition": "Give at least one manifest",
    **dict.fromkeys(map(str, CommandOption), "Give a command"),
    "gate_alarms": "Give the names of CloudWatch alarms",
    "stop_at": "Give a time with a UTC offset",
    "plan_id": "Give the id that a preview prints",
    "output_directory": "Give a directory",
}
"""The error hint for each option that restricts a run. Treating a blank one as omitted would widen the run."""

_ROLE_VARIABLE_HINTS = dict.fromkeys(("names", "instance_groups"), " (ROLE_group in a role)")
_SIGNED_OPTIONS = ("autoscale_priority",)
_REDACTED = "NOT_SHOWN"


def is_empty(value: Any) -> bool:
    """Return whether `value` is blank or has only blank items. A string is split at commas, as Ansible does."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    return all(map(is_blank, items))


def find_integer_error(name: str, value: Any) -> str | None:
    text = str(value).strip()
    if re.fullmatch(r"[0-9]+(\.0+)?", text.removeprefix("-") if name in _SIGNED_OPTIONS else text):
        return None
    hint = ", with no sign: the value is absolute, not an increment" if text.startswith(("+", "-")) else ""
    return f"{name} is {value!r}. Give an integer{hint}."


def expand_wildcard(option: str, names: Sequence[str]) -> Sequence[str]:
    """Return the group names to filter by: `names`, or an empty tuple for the wildcard."""
    if WILDCARD not in names:
        return names
    if len(names) > 1:
        raise PreconditionError(f"{option} is {','.join(names)}. Give either {WILDCARD} or group names.")
    return ()


def find_argument_errors(specs: Mapping[str, Any], arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, spec in specs.items():
        if name not in arguments:
            continue
        value = arguments[name]
        if name in BLANK_VALUE_HINTS and is_empty(value):
            state = "an empty list" if isinstance(value, list) else "blank"
            yield f"{name}{_ROLE_VARIABLE_HINTS.get(name, '')} is {state}. {BLANK_VALUE_HINTS[name]}."
        elif is_blank(value):
            continue
        elif spec.get("type") == "int" and (error := find_integer_error(name, value)):
            yield error
        elif name == "user_data" and not isinstance(value, str):
            yield "user_data is not a string. Give the script or the cloud-config as text."
        elif name in SECRET_OPTIONS and spec.get("elements") == "dict" and not _is_list_of_maps(value):
            yield f"{name} is not a list of maps. Its value is not shown, as it may be secret. Give a list of maps."


def _is_list_of_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, Mapping) for item in value)


def _redact_secrets(arguments: Mapping[str, Any]) -> Json:
    secret_names = [name for name in (*SECRET_OPTIONS, *map(str, CommandOption), "definition") if arguments.get(name)]
    nested = {"roll": _redact_secrets(arguments["roll"])} if isinstance(arguments.get("roll"), Mapping) else {}
    return {**arguments, **nested, **dict.fromkeys(secret_names, _REDACTED)}


class CheckedModule(ConnectionModule):
    """Validates raw arguments and redacts secret ones. no_log would also mask matching substrings of the result."""

    _validated = False
    provided_names: frozenset[str] = frozenset()
    """The options that the task set, as opposed to those that have their default."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._validated = True

    def log(self, *_: Any, **__: Any) -> None:
        """Disable logging, because Ansible would write every argument to syslog."""

    def _set_internal_properties(self, *args: Any, **kwargs: Any) -> None:
        """Validate here, in the last hook that the constructor calls before it converts the arguments."""
        super()._set_internal_properties(*args, **kwargs)
        self.provided_names = frozenset(name for name, value in self.params.items() if not is_blank(value))
        if errors := list(find_argument_errors(self.argument_spec, self.params)):
            error = PreconditionError(*errors)
            self.fail_json(msg=escape_lines(str(error)), **error.result)

    def _return_formatted(self, kwargs: Json) -> None:
        if not self._validated and "log_file" in self.argument_spec:
            message = remove_values(str(kwargs.get("msg")), self.no_log_values)
            record_invalid_arguments(self.params, message, check_mode=self.check_mode)
        # Until validation has passed, any argument may be a secret under a misspelled name.
        self.params = _redact_secrets(self.params) if self._validated else dict.fromkeys(self.params, _REDACTED)
        super()._return_formatted(kwargs)
