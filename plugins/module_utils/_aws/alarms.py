"""The states of CloudWatch alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from .client import AwsClient

_MAX_NAMES_PER_REQUEST = 100


@dataclass(frozen=True)
class Alarm:
    state: str
    reason: str


def read_alarms(aws: AwsClient, names: Sequence[str]) -> dict[str, Alarm]:
    """By name. CloudWatch omits an alarm that does not exist."""
    return {
        name: Alarm(state or "unknown", reason or "")
        for batch in batched(names, _MAX_NAMES_PER_REQUEST, strict=False)
        for name, state, reason in aws.search(
            "cloudwatch",
            "describe_alarms",
            "[MetricAlarms, CompositeAlarms, LogAlarms][].[AlarmName, StateValue, StateReason]",
            AlarmNames=batch,
            AlarmTypes=["MetricAlarm", "CompositeAlarm", "LogAlarm"],  # The default is metric alarms only.
        )
        if name
    }
