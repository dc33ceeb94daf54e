"""Converts strings from -e and from AWX surveys to the types that an argument spec declares."""

import json
import os
import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from ..module_utils._common.errors import PreconditionError
from ..module_utils._manifests.documents import parse_documents
from ..module_utils._manifests.schema import SECRET_OPTIONS
from ..module_utils._rollout.model.option_values import CommandOption

_KEY_VALUE_PATTERN = re.compile(r"[^\s=]+ *=.*")


def coerce_value(name: str, value: Any, spec: Mapping[str, Any]) -> Any:
    """Return `value` converted to the type in `spec`, or None if it is blank.

    Numbers and booleans are left to Ansible's validator.
    """
    option_type = spec.get("type", "str")
    if name in CommandOption:
        return _coerce_command(name, value)
    if name == "stop_at" and isinstance(value, date):  # YAML parses an unquoted timestamp.
        return value.isoformat()
    if isinstance(value, str) and not (name == "user_data" and value.strip()):  # User data is never stripped.
        text = value.strip()
        value = _coerce_text(name, text, option_type, spec.get("elements")) if text else None
    if option_type == "list" and isinstance(value, list):
        value = [item for item in value if item not in ("", None)]
    return None if value == {} else value


def make_paths_absolute(paths: str) -> str:
    """Resolve `paths` against the working directory, because Ansible runs modules in the playbook's directory."""
    return os.pathsep.join(os.path.abspath(os.path.expanduser(path)) for path in paths.split(os.pathsep) if path)


def _coerce_command(name: str, value: Any) -> Any:
    """Leave a command line to the module, which splits it as a shell would."""
    if not isinstance(value, str) or not re.match(r'\s*\[\s*".*"\s*(,|\]\s*$)', value, re.DOTALL):
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise PreconditionError(f"{name} is not a valid JSON list. Fix it, or give a command line.") from None


def _coerce_text(name: str, text: str, option_type: str, elements: str | None) -> Any:
    if name == "gate_alarms" and not text.startswith(("[", "- ")):  # An alarm's name may contain spaces.
        return [item.strip() for item in re.split(r"[,\r\n]", text)]
    if option_type == "path":
        return make_paths_absolute(text)
    if option_type == "list":
        return (
            _parse_yaml_value(name, text) if text.startswith(("[", "- ")) or elements == "dict" else _split_items(text)
        )
    if option_type == "dict" or (option_type == "raw" and ("=" in text or text.startswith("{"))):
        items = _split_items(text)
        if text.startswith("{") or not all(_KEY_VALUE_PATTERN.fullmatch(item) for item in items):
            return _parse_yaml_value(name, text)
        return _parse_key_value_pairs(name, items)
    return text


def _split_items(text: str) -> list[str]:
    """Split at commas and line ends, and at spaces too, except within a KEY=VALUE."""
    parts = [part.strip() for part in re.split(r"[,\r\n]", text)]
    return [item for part in parts for item in ([part] if part.count("=") == 1 else part.split())]


def _parse_key_value_pairs(name: str, items: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for key, _, value in (map(str.strip, item.partition("=")) for item in items):
        if pairs.setdefault(key, value) != value:
            raise PreconditionError(
                f"{name} has two values for {'one key' if name in SECRET_OPTIONS else key}. Remove one."
            )
    return pairs


def _parse_yaml_value(name: str, text: str) -> Any:
    documents = parse_documents(name, text.encode())
    if len(documents) > 1:
        raise PreconditionError(f"{name} contains {len(documents)} YAML documents. Give exactly one.")
    return next(iter(documents), None)
