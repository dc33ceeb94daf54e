"""Module options that map to spec fields. They are parsed with the manifest schema."""

from collections.abc import Mapping
from typing import Any

from .._common.errors import format_suggestions
from .._common.json_types import Json
from .._manifests.parsers import ParseContext, ValueParser, to_snake_case


def declare_options(option_type: str, names: str, **attributes: Any) -> dict[str, Any]:
    return {name: {"type": option_type, **attributes} for name in names.split()}


def parse_secret_bytes(value: Any, _: ParseContext) -> bytes:
    return str(value).encode(errors="surrogateescape")


TEMPLATE_OPTIONS: dict[str, Any] = {
    **declare_options("int", "root_volume_size root_volume_iops root_volume_throughput spot_duration_in_minutes"),
    **declare_options("str", "root_volume_type cpu_credits tenancy instance_interruption_behavior"),
    **declare_options(
        "bool", "root_volume_encryption root_volume_optimization detailed_instance_monitoring associate_public_ip"
    ),
    "root_volume_encryption_key": {"type": "str", "no_log": False},
    "volumes": {"type": "list", "elements": "dict"},
    "instance_metadata": {"type": "dict"},
    "user_data": {"type": "str", "no_log": True},
    "unset": {"type": "list", "elements": "str"},
}


def normalize_string_list(items: list[str] | None) -> tuple[str, ...]:
    """Strip whitespace from `items`, and drop empty and duplicate ones."""
    return tuple(dict.fromkeys(item.strip() for item in items or () if item and item.strip()))


def find_empty_list_errors(params: Mapping[str, Any], *names: str) -> list[str]:
    """Return an error for each empty list in `names`. Treating one as omitted would widen the change."""
    empty_names = (name for name in names if params.get(name) is not None and not normalize_string_list(params[name]))
    return [f"{name} is an empty list. Give at least one item." for name in empty_names]


def parse_field_options(params: Mapping[str, Any], parsers: Mapping[str, ValueParser], errors: list[str]) -> Json:
    """Return the parsed values by kops field name, with None for each field that `unset` lists."""
    fields = {to_snake_case(name): name for name in parsers if to_snake_case(name) in params}
    context = ParseContext(errors=errors, keep_nulls=True)
    provided = (option for option in fields if params[option] not in (None, ""))
    values = {fields[option]: parsers[fields[option]](params[option], context.enter_key(option)) for option in provided}
    for option in normalize_string_list(params["unset"]):
        if option not in fields:
            errors.append(f"unset lists {option}, which is not a field option. {format_suggestions(option, fields)}")
        elif fields[option] in values:
            errors.append(f"{option} has a value and is also listed in unset. Remove one of the two.")
        else:
            values[fields[option]] = None
    return values
