"""CloudWatch's alarms. A test sets their states in `cloud.alarms`."""

from dataclasses import dataclass

from ..calls import ApiError

_MAX_NAMES, _PAGE_SIZE = 100, 50


@dataclass(frozen=True)
class Alarm:
    state: str = "OK"
    reason: str = "Threshold Crossed"
    type: str = "MetricAlarm"


class CloudWatch:
    """Each method is the operation of that name."""

    def __init__(self, cloud):
        self._cloud = cloud

    def describe_alarms(self, AlarmNames, AlarmTypes=("MetricAlarm",), NextToken="0"):
        if len(AlarmNames) > _MAX_NAMES:
            raise ApiError("ValidationError", f"AlarmNames must have a length of at most {_MAX_NAMES}.")
        alarms = self._cloud.alarms
        names = sorted(name for name in alarms.keys() & AlarmNames if alarms[name].type in AlarmTypes)
        start, end = int(NextToken), int(NextToken) + _PAGE_SIZE
        response = {"NextToken": str(end)} if end < len(names) else {}
        for name in names[start:end]:
            description = {"AlarmName": name, "StateValue": alarms[name].state, "StateReason": alarms[name].reason}
            response.setdefault(f"{alarms[name].type}s", []).append(description)
        return response
