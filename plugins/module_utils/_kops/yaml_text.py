"""YAML that is byte-identical to kops's. A node config is hashed, so any difference would outdate instances."""

import re
from functools import cache
from typing import Any

lazy import yaml

from .._common.errors import NodeopsError, require_library

# Plain scalars that Go's parser resolves to a type other than string.
_NON_STRING_SCALAR_PATTERN = re.compile(
    r"|~|null|Null|NULL|[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|true|True|TRUE|false|False|FALSE"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
    r"|[-+]?(\.[0-9_]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?|[-+]?0([xX][0-9a-fA-F_]+|[oO][0-7_]+|[bB][01_]+)"
    r"|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?"
    r"|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ][0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}(\.[0-9]+)?(Z|[-+][0-9:]+)?)?"
)
_STRING_TAG = "tag:yaml.org,2002:str"


def load_document(content: bytes | str, name: str) -> dict[str, Any]:
    require_library("yaml", "PyYAML")
    try:
        document = yaml.load(content, _build_loader())
    except yaml.YAMLError:
        document = None
    if not isinstance(document, dict):
        raise NodeopsError(f"{name} is not the YAML that kops writes. Restore an earlier version of it.")
    return document


def dump_document(document: Any) -> bytes:
    require_library("yaml", "PyYAML")
    return bytes(yaml.dump(document, Dumper=_build_dumper(), allow_unicode=True, encoding="utf-8", width=80))


def format_scalar(text: str) -> str:
    return dump_document([text]).decode().removeprefix("- ").rstrip()


@cache
def _build_loader() -> Any:
    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    for tag in ("timestamp", "value"):
        loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: node.value)
    return loader


@cache
def _build_dumper() -> Any:
    def represent_string(dumper: Any, value: str) -> Any:
        style = "|" if "\n" in value else '"' if _NON_STRING_SCALAR_PATTERN.fullmatch(value) else None
        return dumper.represent_scalar(_STRING_TAG, str(value), style)

    def represent_mapping(dumper: Any, value: dict[str, Any]) -> Any:
        return dumper.represent_dict(sorted(value.items(), key=lambda item: _get_natural_sort_key(item[0])))

    # libyaml's emitter is the one that Go's was ported from, and folds long lines the same way.
    base = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    dumper: Any = type("Dumper", (base,), {"ignore_aliases": lambda *_: True})
    dumper.add_representer(str, represent_string)
    dumper.add_representer(dict, represent_mapping)
    return dumper


def _get_natural_sort_key(key: str) -> list[tuple[int, int, int]]:
    """Go's order of keys: punctuation, then runs of digits by value, then letters."""
    return [
        (1, int(part), len(part)) if part.isdecimal() else (2 if part.isalpha() else 0, ord(part), 0)
        for part in re.findall(r"[0-9]+|.", key, re.DOTALL)
    ]
