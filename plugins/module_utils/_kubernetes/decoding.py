"""Builds a dataclass from parsed JSON, and validates each value against its field's annotation."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Union, cast, get_args, get_origin, get_type_hints

_MAX_INTEGER = 2**31 - 1
_MAX_TIMESTAMP = 2**37
_SCALARS: dict[type, tuple[Callable[[Any], bool], str]] = {
    bool: (lambda value: type(value) is bool, "true or false"),
    str: (lambda value: type(value) is str, "a string"),
    int: (lambda value: type(value) is int and 0 <= value <= _MAX_INTEGER, f"an integer from 0 to {_MAX_INTEGER}"),
    float: (lambda value: type(value) in (int, float) and 0 <= value <= _MAX_TIMESTAMP, "a number from 0 to 2^37"),
}
"""Records contain counts, durations and timestamps, so no number is negative or beyond the range of `datetime`."""


class DecodeError(ValueError):
    """The message names the key path, its value and what was expected."""


@dataclass(frozen=True)
class Constraint:
    """Metadata for `Annotated`: a condition on the decoded value."""

    is_satisfied: Callable[[Any], bool]
    expected: str


def decode_dataclass[T](cls: type[T], content: Any) -> T:
    """A field with a default may be absent, unless the class lists it in `REQUIRED_KEYS`.

    A class with a `find_inconsistency` method also has its fields validated against each other.
    """
    return cast(T, _decode_value(cls, content, "record"))


def _decode_value(annotation: Any, value: Any, path: str) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return value
    if origin is Annotated:
        decoded = _decode_value(arguments[0], value, path)
        _require_valid(arguments[1].is_satisfied(decoded), value, path, arguments[1].expected)
        return decoded
    if origin is Union:
        [inner] = set(arguments) - {NoneType}
        return None if value is None else _decode_value(inner, value, path)
    if origin in (dict, Mapping):
        _require_valid(isinstance(value, dict), value, path, "an object")
        return {key: _decode_value(arguments[1], item, f"{path}[{reprlib.repr(key)}]") for key, item in value.items()}
    if origin in (list, tuple, frozenset):
        _require_valid(isinstance(value, list), value, path, "an array")
        return origin(_decode_value(arguments[0], item, f"{path}[{index}]") for index, item in enumerate(value))
    if is_dataclass(annotation):
        return _decode_object(annotation, value, path)
    if issubclass(annotation, Enum):
        choices = [member.value for member in annotation]
        _require_valid(value in choices, value, path, f"one of {choices}")
        return annotation(value)
    is_valid, expected = _SCALARS[annotation]
    _require_valid(is_valid(value), value, path, expected)
    return value


def _decode_object(cls: Any, value: Any, path: str) -> Any:
    _require_valid(isinstance(value, dict), value, path, "an object")
    annotations, declared = get_type_hints(cls, include_extras=True), fields(cls)
    required = {field.name for field in declared if field.default is MISSING and field.default_factory is MISSING}
    if missing := required.union(getattr(cls, "REQUIRED_KEYS", ())) - value.keys():
        raise DecodeError(f"{path}.{min(missing)} is missing")
    if unknown := value.keys() - {field.name for field in declared}:
        raise DecodeError(f"{path} has the unknown key {reprlib.repr(min(unknown))}")
    decoded = cls(**{name: _decode_value(annotations[name], item, f"{path}.{name}") for name, item in value.items()})
    if hasattr(decoded, "find_inconsistency") and (inconsistency := decoded.find_inconsistency()):
        raise DecodeError(f"{path}.{inconsistency}")
    return decoded


def _require_valid(is_valid: bool, value: Any, path: str, expected: str) -> None:
    if not is_valid:
        raise DecodeError(f"{path} is {reprlib.repr(value)}, expected {expected}")
