"""Parses YAML or JSON, keeping each scalar as a string and enforcing size and depth limits."""

import json
import re
from collections.abc import Iterator
from typing import Any

lazy import yaml

from .._common.errors import PreconditionError, build_missing_library_error
from .._common.json_types import Json
from .parsers import to_snake_case
from .schema import SECRET_OPTIONS

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 20
MAX_VALUES = 100_000

_SUSPECT_CHARACTER_NAMES = {"\t": "a tab", "\xa0": "a non-breaking space", "```": "a Markdown fence"}
_BACKSLASH_OR_SURROGATES = re.compile(rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


def parse_documents(source: str, content: bytes) -> list[Any]:
    """Return the documents in `content`. Error messages refer to it as `source`."""
    try:
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    except ImportError as error:
        raise build_missing_library_error("PyYAML") from error
    if len(content) > MAX_BYTES:
        raise PreconditionError(f"{source} is larger than {MAX_BYTES // 1024} KiB. Split it.")
    if source.lower().endswith(".json"):  # YAML parses all JSON except escaped surrogate pairs.
        content = _BACKSLASH_OR_SURROGATES.sub(_convert_surrogate_pair, content)
    builder = _DocumentBuilder(source, yaml.parse(content, loader))
    try:
        return list(builder.build_documents())
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the file, which may contain user data.
        line = error.problem_mark.line if error.problem_mark else 0
        hint = _format_syntax_hint(b"".join(content.splitlines()[max(0, line - 1) : line + 1]))
        raise PreconditionError(f"{source}, line {line + 1} is not valid YAML: {error.problem}. {hint}") from error
    except yaml.YAMLError as error:
        raise PreconditionError(
            f"{source} is not UTF-8 text, or contains control characters. Save it as UTF-8."
        ) from error


def _convert_surrogate_pair(escape: re.Match[bytes]) -> bytes:
    return b"\\U%08x" % ord(json.loads(b'"%b"' % escape[0]))


def _format_syntax_hint(lines: bytes) -> str:
    suspects = [name for text, name in _SUSPECT_CHARACTER_NAMES.items() if text.encode() in lines]
    return f"Look for {' and '.join(suspects)} on this line or the previous one." if suspects else "Fix the syntax."


class _DocumentBuilder:
    """Builds values from parser events, so that scalars stay strings and limits apply before aliases expand."""

    def __init__(self, source: str, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._value_count = 0
        self._max_depth = 0
        self._document_number = 0
        self._secret = source in SECRET_OPTIONS

    def build_documents(self) -> Iterator[Any]:
        for event in self._events:
            if _get_event_type(event) == "DocumentStart":
                self._document_number += 1
                yield self._build_value(next(self._events), 1)

    def _build_value(self, event: Any, depth: int) -> Any:
        if _get_event_type(event) == "Alias":
            if event.anchor not in self._anchors:
                alias = self._redact(f"*{event.anchor}")
                raise self._build_error(
                    event, f"the alias {alias} names no earlier anchor. Put it in quotes if it is text"
                )
            value, size, height = self._anchors[event.anchor]
            self._enforce_limits(event, size, depth + height)
            return value
        size, outer_max_depth, self._max_depth = self._value_count, self._max_depth, 0
        self._enforce_limits(event, 1 + len(getattr(event, "value", "")) // 100, depth)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise self._build_error(
                event, f"the tag {self._redact(event.tag)} is not supported by kops. Give the value without a tag"
            )
        if _get_event_type(event) == "Scalar":
            value = None if event.implicit[0] and event.value in ("", "~", "null", "Null", "NULL") else event.value
        elif _get_event_type(event) == "SequenceStart":
            value = [self._build_value(item, depth + 1) for item in self._read_collection_events()]
        else:
            value = self._build_mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - size, self._max_depth - depth
        self._max_depth = max(outer_max_depth, self._max_depth)
        return value

    def _build_mapping(self, depth: int) -> Json:
        mapping: Json = {}
        for event in self._read_collection_events():
            key = self._build_value(event, depth)
            if not isinstance(key, str):
                raise self._build_error(event, "a key is not text. Render any {{ template }} first")
            if key in mapping:
                raise self._build_error(event, f"the key {self._redact(key)} is given twice. Remove one")
            outer_secret, self._secret = self._secret, self._secret or to_snake_case(key) in SECRET_OPTIONS
            mapping[key] = self._build_value(next(self._events), depth)
            self._secret = outer_secret
        merged = mapping.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise self._build_error(event, "the value of the merge key << is not a map. Give a map")
            mapping = inherited | mapping
        return mapping

    def _read_collection_events(self) -> Iterator[Any]:
        while not _get_event_type(event := next(self._events)).endswith("End"):
            yield event

    def _enforce_limits(self, event: Any, size: int, depth: int) -> None:
        self._value_count += size
        self._max_depth = max(self._max_depth, depth)
        if depth > MAX_DEPTH:
            raise self._build_error(event, f"the value is nested more than {MAX_DEPTH} deep. Reduce the nesting")
        if self._value_count > MAX_VALUES:
            raise self._build_error(
                event, f"the input has more than {MAX_VALUES} values, with aliases expanded. Split it"
            )

    def _redact(self, token: str) -> str:
        return "(not shown)" if self._secret else token[:80]

    def _build_error(self, event: Any, problem: str) -> PreconditionError:
        return PreconditionError(
            f"{self._source}, document {self._document_number}, line {event.start_mark.line + 1}: {problem}."
        )


def _get_event_type(event: Any) -> str:
    return type(event).__name__.removesuffix("Event")
