"""Value parsers. Each converts user input to the form that kops stores, or records a validation error."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from .._common.errors import format_suggestions
from .._common.json_types import Json

_SECONDS_PER_UNIT = {"h": "3600", "m": "60", "s": "1", "ms": "0.001"}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|h|m|s)"
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


@dataclass(frozen=True)
class ParseContext:
    """The location of a value in its document, and the list that collects validation errors."""

    source: str = ""
    path: str = ""
    errors: list[str] = field(default_factory=list)
    keep_nulls: bool = False
    """Whether a null in a map is kept, to remove that key."""
    in_manifest: bool = False
    """Whether a blank value is an error. A manifest is a complete spec, so an ignored key would reset its field."""
    secret: bool = False
    """Whether the value may contain credentials, in which case errors quote neither the value nor its keys."""

    def enter_key(self, key: str) -> ParseContext:
        return replace(self, path=f"{self.path}.{key}" if self.path else key)

    def enter_entry(self, key: Any, index: int) -> ParseContext:
        """Enter a user-defined key. Free text is replaced by its index: it may be a line of a misindented script."""
        is_quotable = not self.secret and re.fullmatch(r"[\w./:-]{1,128}", str(key))
        return self.enter_key(str(key) if is_quotable else f"(key {index + 1})")

    def enter_index(self, index: int) -> ParseContext:
        return replace(self, path=f"{self.path}[{index}]", keep_nulls=False)

    def add_error(self, problem: str) -> Any:
        self.errors.append(f"{self.source}{': ' if self.source else ''}{self.path or 'the document'} {problem}")

    def add_invalid_value_error(self, value: Any, expected: str) -> Any:
        scalar = "a value that is not shown, as it may be secret" if self.secret else repr(value)[:80]
        description = "a map" if isinstance(value, Mapping) else "a list" if isinstance(value, list) else scalar
        self.add_error(f"is {description}. Give {expected}.")


ValueParser = Callable[[Any, ParseContext], Any]


def to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def mark_secret(parser: ValueParser) -> ValueParser:
    return lambda value, context: parser(value, replace(context, secret=True))


def parse_text(value: Any, context: ParseContext) -> Any:
    if isinstance(value, int | float):
        description = "a number or a boolean" if context.secret else repr(value)
        return context.add_error(
            f"was read by YAML as {description}, which may not be what was typed. Put it in quotes."
        )
    return str(value) if isinstance(value, str) else context.add_invalid_value_error(value, "text")


def build_pattern_parser(pattern: str, expected: str) -> ValueParser:
    def parse_pattern(value: Any, context: ParseContext) -> Any:
        parsed = parse_text(value, context)
        if parsed is None or re.fullmatch(pattern, parsed := parsed.strip()):
            return parsed
        return context.add_invalid_value_error(parsed, expected)

    return parse_pattern


def build_numeric_text_parser(pattern: str, expected: str) -> ValueParser:
    """Like `build_pattern_parser`, but also accept an integer, which is converted to a string."""
    return lambda value, context: build_pattern_parser(pattern, expected)(
        str(value) if isinstance(value, int) else value, context
    )


def build_choice_parser(*choices: str) -> ValueParser:
    return build_pattern_parser("|".join(map(re.escape, choices)), f"one of {', '.join(choices)}")


def build_integer_parser(minimum: int = 0, maximum: int = 2**31 - 1) -> ValueParser:
    def parse_integer(value: Any, context: ParseContext) -> Any:
        # A leading zero is ambiguous, because kops reads it as octal. A plus sign suggests an increment.
        digits = re.fullmatch(r"(0|-?[1-9][0-9]{0,18})(\.0+)?", str(value).strip())
        if digits and minimum <= int(digits[1]) <= maximum:
            return int(digits[1])
        limit = f"to {maximum}" if maximum < 2**31 - 1 else "up"
        sign = ", with no sign: the value is absolute" if str(value).strip().startswith("+") else ""
        return context.add_invalid_value_error(value, f"an integer from {minimum} {limit}{sign}")

    return parse_integer


def parse_boolean(value: Any, context: ParseContext) -> Any:
    parsed = _BOOLEANS.get(str(value).strip().lower())
    return context.add_invalid_value_error(value, "true or false") if parsed is None else parsed


def parse_decimal(value: Any, context: ParseContext) -> Any:
    return build_pattern_parser(r"([0-9]*\.?[0-9]+)?", "a number such as 0.25")(str(value), context)


def parse_int_or_percent(value: Any, context: ParseContext) -> Any:
    parsed = build_numeric_text_parser(r"[0-9]{1,6}%?", "an integer, or a percentage such as 25%")(value, context)
    return int(parsed) if parsed and parsed.isdigit() else parsed


def parse_duration(value: Any, context: ParseContext) -> Any:
    parsed = build_numeric_text_parser(f"0|({_DURATION_PART})+", "a duration such as 168h or 1m30s")(value, context)
    return parsed and format_go_duration(parse_duration_seconds(parsed))


def parse_duration_seconds(text: str) -> Decimal:
    parts = re.findall(_DURATION_PART, text)
    return sum((Decimal(count) * Decimal(_SECONDS_PER_UNIT[unit]) for count, unit in parts), Decimal(0))


def format_go_duration(seconds: Decimal | int) -> str:
    """Format `seconds` like Go's time.Duration, which is the form that kops stores and hashes."""
    if 0 < seconds < 1:
        return f"{Decimal(seconds * 1000).normalize():f}ms"
    minutes, remainder = divmod(Decimal(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}h' if hours else ''}{f'{minutes}m' if hours or minutes else ''}{remainder.normalize():f}s"


def build_omit_zero_parser(parser: ValueParser) -> ValueParser:
    """Return a parser that maps 0 and false to None, for fields that kops omits when they are zero."""
    return lambda value, context: parser(value, context) or None


def build_list_parser(parser: ValueParser, *, unique: bool = True) -> ValueParser:
    def parse_list(value: Any, context: ParseContext) -> Any:
        if not isinstance(value, list):
            return context.add_invalid_value_error(value, "a list")
        items = [
            context.enter_index(index).add_error("is empty. Remove it.")
            if item in (None, "")
            else parser(item, context.enter_index(index))
            for index, item in enumerate(value)
        ]
        items = [item for item in items if item is not None]
        if unique and len(set(map(repr, items))) < len(items):
            context.add_error("lists the same item twice. Remove one.")
        return items

    return parse_list


def build_map_parser(parser: ValueParser, key_parser: ValueParser = parse_text) -> ValueParser:
    def parse_map(value: Any, context: ParseContext) -> Any:
        if not isinstance(value, Mapping):
            return context.add_invalid_value_error(value, "a map")
        parsed = {}
        for index, (key, item) in enumerate(value.items()):
            name, entry = (
                key_parser(key, replace(context, path=f"a key of {context.path}")),
                context.enter_entry(key, index),
            )
            if item is None and context.in_manifest:
                entry.add_error('has no value. Give it one, or "" for an empty string, or remove the key.')
            else:
                parsed[name] = (
                    None if item is None and context.keep_nulls else parser("" if item is None else item, entry)
                )
        parsed.pop(None, None)
        return parsed

    return parse_map


def build_record_parser(
    fields: Mapping[str, ValueParser],
    required: tuple[str, ...] = (),
    ignored: tuple[str, ...] = (),
    allow_empty: tuple[str, ...] = (),
) -> ValueParser:
    """Return a parser for a map of `fields`, in camel or snake case. In `allow_empty` fields, "" means omitted."""
    names_by_snake_case = {to_snake_case(name): name for name in fields}

    def parse_record(value: Any, context: ParseContext) -> Any:
        if not isinstance(value, Mapping):
            # The value may be an entire spec or script.
            return replace(context, secret=True).add_invalid_value_error(value, "a map")
        parsed: Json = {}
        for index, (key, item) in enumerate(value.items()):
            if key in ignored:
                continue
            name = key if key in fields else names_by_snake_case.get(key)
            if name is None:
                known_names = names_by_snake_case if "_" in str(key) else fields
                context.enter_entry(key, index).add_error(
                    f"is not a known field. {format_suggestions(str(key)[:80], known_names)}"
                )
            elif name in parsed:
                context.enter_key(key).add_error("is given twice. Remove one.")
            elif context.in_manifest and is_blank(item) and not (item == "" and name in allow_empty):
                context.enter_key(key).add_error(
                    f"has no value. Give it one{'' if name in required else ', or remove the key'}."
                )
                parsed[name] = None
            else:
                parsed[name] = None if item in (None, "") else fields[name](item, context.enter_key(key))
        for name in required:
            is_reported = context.in_manifest and name in parsed
            if not is_reported and value.get(name, value.get(to_snake_case(name))) in (None, ""):
                context.enter_key(name).add_error("is missing. Add this required field.")
        return parsed if context.keep_nulls else {name: item for name, item in parsed.items() if item not in (None, [])}

    return parse_record
