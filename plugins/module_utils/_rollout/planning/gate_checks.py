"""Checks, without running a command, that a run's commands and alarms exist, and lists them for the preview."""

import os
import shutil
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from ..._common.errors import CancelledError, NodeopsError, PreconditionError
from ..._common.progress import Progress
from ..model.option_values import COMMAND_DIRECTORY_VARIABLE, CommandOption, is_time_of_day
from ..model.request import RolloutOptions
from ..model.spec import Mode, RolloutSpec
from .cluster_cache import ClusterCache
lazy from ..._aws.alarms import read_alarms

_MAX_LATE_START_HOURS = 6
_STAGES = {
    CommandOption.GATE: "must exit with 0 before each drain",
    CommandOption.PRE_DRAIN: "runs for each node before its first eviction",
    CommandOption.POST_DRAIN: "runs for each drained node before its termination",
}


def find_gate_errors(cache: ClusterCache, options: RolloutOptions) -> Iterator[str]:
    for option in options.command_options:
        try:
            program = options.get_command(option)[0]
        except ValueError:  # `validate_values` reports it.
            continue
        directory = os.environ.get(COMMAND_DIRECTORY_VARIABLE) or os.getcwd()
        if not shutil.which(os.path.join(directory, program) if os.sep in program else program):
            location = f"relative to {directory}" if os.sep in program else "in PATH"
            yield (
                f"{option} runs {_format_program(program)}, which is not an executable file"
                f"{'' if os.path.isabs(program) else f' {location}'}. Install it, or correct {option}."
            )
    if options.gate_alarms:
        yield from _find_alarm_errors(cache, options)


def list_gate_notes(spec: RolloutSpec) -> Iterator[str]:
    options = spec.options
    for option in options.command_options:
        program, *arguments = options.get_command(option)
        suffix = f" ({len(arguments)} argument{'s' * (len(arguments) > 1)}, not shown)" if arguments else ""
        yield f"{option} {_STAGES[option]}: {_format_program(program)}{suffix}"
    if options.gate_alarms:
        yield f"gate_alarms must be OK before each drain: {', '.join(options.gate_alarms)}"
    if options.soak_time and spec.mode is Mode.UPDATE:
        yield f"One node is replaced first, and then watched for soak_time={options.soak_time}"
    if spec.stop_time is not None:
        yield f"No drain starts after {_format_time(spec.stop_time)}, so some of these nodes may remain"


def report_passed_stop_time(progress: Progress, options: RolloutOptions, stop_time: float) -> None:
    """Warn, or raise if a time of day passed so long ago that its next occurrence may be the intended one."""
    advice = "Run again in the next window, or without stop_at."
    if is_time_of_day(options.stop_at or ""):
        next_time = _format_time(stop_time + timedelta(days=1).total_seconds())
        advice = f"To run until its next occurrence, give stop_at={next_time}."
        if (hours := (time.time() - stop_time) / 3600) > _MAX_LATE_START_HOURS:
            raise PreconditionError(
                f"stop_at={options.stop_at} is ambiguous: it passed {hours:.0f} h ago, at {_format_time(stop_time)}, "
                f"and comes again in {24 - hours:.0f} h. {advice}"
            )
    progress.warn(f"Nothing is changed, as stop_at={options.stop_at} passed at {_format_time(stop_time)}. {advice}")


def _format_time(stop_time: float) -> str:
    return datetime.fromtimestamp(stop_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _format_program(program: str) -> str:
    """A whole command line that is given as one list item may contain a secret."""
    first_word, *rest = program.split()
    return f"{first_word} ..." if rest else first_word


def _find_alarm_errors(cache: ClusterCache, options: RolloutOptions) -> Iterator[str]:
    aws = cache.session.aws
    try:
        alarms = read_alarms(aws, options.gate_alarms)
    except CancelledError:
        raise
    except NodeopsError as error:
        yield f"gate_alarms cannot be read. {error}"
        return
    for name in options.gate_alarms:
        if name not in alarms:
            yield (
                f"gate_alarms has {name}, which is not a CloudWatch alarm in {aws.region}. Run `aws cloudwatch "
                'describe-alarms` for the names. A composite alarm needs cloudwatch:DescribeAlarms on the resource "*".'
            )
        elif (state := alarms[name].state) != "OK":
            cache.session.progress.warn(f"Alarm {name} was in the state {state} at the start, which holds back drains.")
