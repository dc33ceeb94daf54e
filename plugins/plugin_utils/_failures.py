"""Keeps Ansible from printing a failure twice: as an error, and again in `msg` and `blockers` of the task's result."""

from collections.abc import Mapping
from typing import Any

_COLLECTION_PREFIX = "nodeops.aws."
_CONTAINER_KEY = "diff"
"""Ansible registers this key, and does not print it for a failed task."""
_RESULT_KEY = "nodeops_result"
_ANSIBLE_KEYS = ("failed", "changed", "exception", "warnings", "deprecations", "invocation")


def is_failure_private(task: Any, task_vars: Mapping[str, Any]) -> bool:
    """Whether a failure of `task` ends the playbook, so that only the collection's roles can read its result."""
    if task.ignore_errors or len(task_vars["ansible_play_batch"]) > 1 or not _is_in_collection_role(task):
        return False
    parent = task._parent
    while parent:
        if (getattr(parent, "rescue", None) or getattr(parent, "always", None)) and not _is_in_collection_role(parent):
            return False
        parent = parent._parent
    return True


def _is_in_collection_role(item: Any) -> bool:
    return bool(item._role and item._role.get_name().startswith(_COLLECTION_PREFIX))


def abbreviate_failure(result: Mapping[str, Any]) -> dict[str, Any]:
    """Ansible prints the error from `exception`, which has the original message."""
    if "exception" not in result:
        return dict(result)
    values = {key: value for key, value in result.items() if key not in _ANSIBLE_KEYS and not key.startswith("_")}
    kept = {key: value for key, value in result.items() if key not in values}
    return {**kept, "msg": "See the error above.", _CONTAINER_KEY: {_RESULT_KEY: values}}


def expand_failure(result: Mapping[str, Any]) -> dict[str, Any]:
    """Reverse `abbreviate_failure`."""
    container = result.get(_CONTAINER_KEY)
    return {**result, **(container.get(_RESULT_KEY, {}) if isinstance(container, Mapping) else {})}
