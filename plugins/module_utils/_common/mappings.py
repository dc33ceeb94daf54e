"""Merges and patches of mappings. In a patch, None removes the key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .json_types import Json


def merge_mappings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Json:
    """Merge recursively. An override that results in None or an empty collection removes its key."""
    result = dict(base)
    for key, value in overrides.items():
        result[key] = merge_mappings(base.get(key) or {}, value) if isinstance(value, Mapping) else value
        if result[key] in (None, [], {}):
            del result[key]
    return result


def compute_scoped_patch(
    live: Mapping[str, Any], previous: Mapping[str, Any], desired: Mapping[str, Any], is_in_scope: Callable[[str], bool]
) -> Json:
    """Return the `desired` value of each key that differs from `previous` or satisfies `is_in_scope`."""
    keys = sorted({*live, *previous, *desired})
    return {key: desired.get(key) for key in keys if previous.get(key) != desired.get(key) or is_in_scope(key)}


def compute_patch(before: Mapping[str, Any], after: Mapping[str, Any]) -> Json:
    return compute_scoped_patch({}, before, after, lambda _: False)


def apply_patch(live: Mapping[str, Any], patch: Mapping[str, Any]) -> Json:
    return {key: value for key, value in {**live, **patch}.items() if value is not None}
