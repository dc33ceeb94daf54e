"""Why an instance is removed without a replacement."""

from enum import StrEnum


class RemovalReason(StrEnum):
    """The values are stored in the journal."""

    SCALE_IN = "scale-in"
    ABORTED_SURGE = "aborted-surge"
    FAILED_SURGE = "failed-surge"
    STOPPED_SURGE = "stopped-surge"
    FAILED_LAUNCH = "failed-launch"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    RemovalReason.SCALE_IN: "beyond the group's size",
    RemovalReason.ABORTED_SURGE: "extra instance of the aborted change",
    RemovalReason.FAILED_SURGE: "extra instance of the failed change",
    RemovalReason.STOPPED_SURGE: "extra instance that is unused at stop_at",
    RemovalReason.FAILED_LAUNCH: "never became a working node",
}
