"""The protocol between the engine and a role that changes etcd's membership on the control-plane hosts.

The engine cannot reach hosts. It pauses as if it had been killed, the role does its step, and the next call resumes.
"""

from dataclasses import dataclass
from enum import StrEnum

from ..._common.json_types import Json


class HandoverStep(StrEnum):
    START = "start"
    """Before the first write: require healthy members, and back up."""
    TERMINATE = "terminate"
    """The instance is drained: require healthy members again, and move leadership away."""
    JOIN = "join"
    """The successor is in service: remove the old member, and join the successor."""


@dataclass(frozen=True)
class HandoverProgress:
    """What the role has done before this call."""

    is_started: bool = False
    approved_instance: str | None = None


@dataclass(frozen=True)
class Handover:
    step: HandoverStep
    group_count: int
    """The groups whose change needs handovers and is unfinished."""
    instance_id: str | None = None
    is_joined: bool = True
    """Whether `instance_id` has joined etcd."""
    is_resumed: bool = False
    """For START: an earlier run has begun a node's replacement, so the control plane is not expected to be whole."""

    def to_dict(self) -> Json:
        values = {"step": self.step.value, "group_count": self.group_count}
        return values | {"instance": self.instance_id, "joined": self.is_joined, "resumed": self.is_resumed}


class HandoverPause(Exception):
    """Ends a call with its journals open. It is no NodeopsError, so nothing is cleaned up."""

    def __init__(self, handover: Handover) -> None:
        self.handover = handover
        self.result: Json = {}
