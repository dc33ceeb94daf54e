"""Conditions that a run waits for."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Timeout(NamedTuple):
    seconds: float
    origin: str
    """The options that set it, such as `ready_timeout=900`."""


class WaitReason(Enum):
    """Part of every wait's key, so that two waits on one object have separate timers."""

    STALE_READ = auto()
    CAPACITY_RESTORE = auto()
    NEW_DEFINITION = auto()
    OUTDATED_LAUNCH = auto()
    LAUNCH = auto()
    STARTUP = auto()
    LAUNCH_VERIFICATION = auto()
    NODE_MISSING = auto()
    NODE_REGISTRATION = auto()
    PREVIOUS_TERMINATION = auto()
    DRAIN_GATE = auto()
    EXTERNAL_GATE = auto()
    HOOK = auto()
    SOAK = auto()
    SOAK_LIMIT = auto()
    STOP_TIME = auto()
    DRAIN = auto()
    DEREGISTRATION = auto()
    REREGISTRATION = auto()
    RESCHEDULING = auto()
    POD_CREATION = auto()
    POD_RESTORATION = auto()
    TERMINATION_GATE = auto()
    TERMINATION = auto()
    SCALE_IN = auto()
    DETACHMENT = auto()
    PROGRESS = auto()
    RETRY = auto()


class WaitKey(NamedTuple):
    reason: WaitReason
    subject: str
    """An Auto Scaling group name, an instance id, a pod UID or a pod's owner."""
    generation: Hashable = None
    """A change of this value restarts the timer."""


@dataclass(frozen=True)
class Wait:
    key: WaitKey
    description: str
    """Completes "waiting for"."""
    timeout: Timeout | None = None
    """The run fails when it expires. None if the decision function ends the wait itself."""
    advice: str = ""
    timeline_label: str | None = None
    """Set if the wait blocks the instance `key.subject`. It omits pod names, so that consecutive waits merge."""

    @property
    def is_launch_failure(self) -> bool:
        """Whether a timeout means that the launch definition yields no working node."""
        return self.key.reason in (WaitReason.LAUNCH, WaitReason.STARTUP, WaitReason.LAUNCH_VERIFICATION)

    @property
    def is_watchdog(self) -> bool:
        """A watchdog covers other waits, so progress shows it only when there is no other."""
        return self.key.reason in (WaitReason.PROGRESS, WaitReason.LAUNCH_VERIFICATION, WaitReason.SOAK_LIMIT)
