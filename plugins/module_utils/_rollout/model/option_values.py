"""Parses the values of the command, `stop_at` and `max_node_age` options. Each parser raises ValueError."""

import re
import shlex
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from enum import StrEnum

type CommandValue = str | Sequence[str | int]

COMMAND_DIRECTORY_VARIABLE = "NODEOPS_COMMAND_DIRECTORY"
"""The working directory of commands. Playbooks set it, as Ansible runs modules in the playbook's directory."""

_SECONDS_BY_UNIT = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"([0-9]{1,6})([wdhms])"
_CLOCK_TIME = r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)? ?(Z|[+-][0-9]{2}(:?[0-9]{2})?)?"
_STOP_AT_HINT = "Give a timestamp such as 2027-03-06T04:00:00Z, or a time of day such as 04:00+01:00."
_SHELL_OPERATORS = frozenset({"|", "||", "&", "&&", ">", ">>", "2>&1"})


class CommandOption(StrEnum):
    GATE = "gate_command"
    PRE_DRAIN = "pre_drain_command"
    POST_DRAIN = "post_drain_command"


def parse_command(name: str, value: object) -> tuple[str, ...]:
    """Return the argument list. No error quotes `value`, which may contain a secret."""
    if isinstance(value, str):
        try:
            arguments = shlex.split(value)
        except ValueError as error:
            raise ValueError(f"{name} cannot be split into arguments: {str(error).lower()}. Fix its quoting.") from None
        if operator := next((argument for argument in arguments if argument in _SHELL_OPERATORS), None):
            raise ValueError(
                f"{name} contains the shell operator {operator}, but runs without a shell. Give sh -c 'SCRIPT', or a "
                "list of arguments if it is a literal argument."
            )
    elif isinstance(value, Sequence) and all(isinstance(item, str) or type(item) is int for item in value):
        arguments = [str(item) for item in value]
    else:
        raise ValueError(f"{name} is not a string or a list of strings. In YAML, quote values such as true and 1.5.")
    if not arguments or not arguments[0].strip():
        raise ValueError(f"{name} has no program. Give a command, or omit the option.")
    if re.match(r"\w+=", arguments[0]):
        raise ValueError(f"{name} starts with a variable assignment, but runs without a shell. Put env before it.")
    if any("\0" in argument for argument in arguments):
        raise ValueError(f"{name} contains a NUL character. Remove it.")
    return tuple(arguments)


def parse_duration(name: str, text: str) -> int:
    """Return the number of seconds."""
    seconds = sum(int(count) * _SECONDS_BY_UNIT[unit] for count, unit in re.findall(_DURATION_PART, text))
    if not seconds or not re.fullmatch(f"({_DURATION_PART})+", text):
        raise ValueError(f"{name} is {text!r}. Give a duration above 0 with the units w, d, h, m or s, such as 30d.")
    return seconds


def is_time_of_day(text: str) -> bool:
    return bool(re.fullmatch(_CLOCK_TIME, text))


def resolve_stop_time(text: str, now: float) -> float:
    """Return `stop_at` as Unix time. A time of day means its occurrence nearest to `now`, which may have passed."""
    if text.isdecimal():
        raise ValueError(f"stop_at is {text}. YAML reads an unquoted 22:00 as the number 1320. {_STOP_AT_HINT}")
    invalid_error = ValueError(f"stop_at is {text!r}. {_STOP_AT_HINT}")
    if not (match := re.fullmatch(rf"(?P<date>[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[T ])?(?P<time>{_CLOCK_TIME})", text)):
        raise invalid_error
    clock_text = match["time"].replace(" ", "")
    try:
        parsed = datetime.fromisoformat(match["date"] + clock_text) if match["date"] else time.fromisoformat(clock_text)
    except ValueError:
        raise invalid_error from None
    if parsed.tzinfo is None:
        raise ValueError(f"stop_at is {text!r}, which has no UTC offset. {_STOP_AT_HINT}")
    if isinstance(parsed, datetime):
        return parsed.timestamp()
    today = datetime.combine(datetime.fromtimestamp(now, parsed.tzinfo), parsed)
    occurrences = ((today + timedelta(days=days)).timestamp() for days in (-1, 0, 1))
    return min(occurrences, key=lambda occurrence: abs(occurrence - now))
