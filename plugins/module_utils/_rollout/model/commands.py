"""The state of the gate checks and hooks, which run outside the control loop."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .option_values import CommandOption


class HookKey(NamedTuple):
    option: CommandOption
    instance_id: str


@dataclass(frozen=True)
class GateResult:
    failure: str | None
    """Why a gate is closed, with its output. None if all are open."""
    seconds_since_start: float
    seconds_since_end: float


@dataclass(frozen=True)
class CommandStatuses:
    """They are not journaled, so a resumed run repeats the hooks of a drain that is in progress."""

    gate_result: GateResult | None = None
    """Of the last check that has ended."""
    is_checking_gates: bool = False
    running_hooks: frozenset[HookKey] = frozenset()
    hook_failures: Mapping[HookKey, str | None] = field(default_factory=dict)
    """For each hook that has ended: why it failed, or None."""

    def has_succeeded(self, key: HookKey) -> bool:
        return key in self.hook_failures and self.hook_failures[key] is None
