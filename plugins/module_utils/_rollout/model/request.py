"""The inputs that a caller gives the engine."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..._aws.model import Group, LaunchSpec, Role, Sizes
from .handover import HandoverProgress
from .node_settings import NodeSettingsReader
from .option_values import CommandOption, CommandValue, parse_command, parse_duration, resolve_stop_time
from .waits import Timeout

_AUTOMATIC_SURGE = "auto"


@dataclass(frozen=True)
class RolloutOptions:
    max_surge: str = _AUTOMATIC_SURGE
    max_concurrent_drains: int = 10
    max_unavailable: str | None = None
    instances: tuple[str, ...] = ()
    replace_all: bool = False
    max_nodes: int | None = None
    ready_timeout: int = 900
    drain_timeout: int = 900
    drain_ahead: bool = False
    surge_pods: bool = True
    evict_do_not_disrupt_pods: bool = False
    allow_unhealthy_cluster: bool = False
    allow_unmanaged_pods: bool = False
    allow_local_volume_loss: bool = False
    allow_pending_pods: bool = False
    allow_api_downtime: bool = False
    allow_etcd_data_loss: bool = False
    allow_unregistered_instances: bool = False
    terminate_on_failed_drain: bool = False
    cloud_only: bool = False
    etcd: Sequence[Mapping[str, Any]] = field(default=(), repr=False)
    timeline_file: str | None = None
    gate_command: CommandValue | None = field(default=None, repr=False)
    """Like the other commands, it may contain a secret, and is never stored or shown."""
    gate_alarms: tuple[str, ...] = ()
    pre_drain_command: CommandValue | None = field(default=None, repr=False)
    post_drain_command: CommandValue | None = field(default=None, repr=False)
    command_timeout: int = 300
    soak_time: int = 0
    stop_at: str | None = None
    max_node_age: str | None = None
    handover: HandoverProgress | None = None
    """Set only by a role that can change etcd's membership."""
    is_approved: bool = False
    """Whether the change was begun with a plan_id."""

    @property
    def command_options(self) -> list[CommandOption]:
        """Those that are set."""
        return [option for option in CommandOption if getattr(self, option) is not None]

    @property
    def has_gates(self) -> bool:
        return self.gate_command is not None or bool(self.gate_alarms)

    @property
    def has_gates_or_hooks(self) -> bool:
        return bool(self.command_options or self.gate_alarms)

    def get_stop_time(self, now: float) -> float | None:
        return None if self.stop_at is None else resolve_stop_time(self.stop_at, now)

    def get_command(self, option: CommandOption) -> tuple[str, ...]:
        return parse_command(option, getattr(self, option))

    @property
    def is_surge_automatic(self) -> bool:
        return self.max_surge == _AUTOMATIC_SURGE

    def validate_values(self) -> list[str]:
        limits = {
            "max_surge": None if self.is_surge_automatic else self.max_surge,
            "max_unavailable": self.max_unavailable,
        }
        errors = [
            f"{name} is {value!r}. Give {'auto, ' * (name == 'max_surge')}a whole number of nodes, or a percentage "
            "such as 25%."
            for name, value in limits.items()
            if value is not None and not re.fullmatch(r"[0-9]{1,6} ?%?", value)
        ]
        if not errors and self.resolve_max_surge(100) == 0 and self.resolve_max_unavailable(100) == 0:
            errors.append("max_surge and max_unavailable are both 0, so no node can be replaced. Raise one of them.")
        counts = {
            "max_concurrent_drains": self.max_concurrent_drains,
            "max_nodes": self.max_nodes,
            "ready_timeout": self.ready_timeout,
            "drain_timeout": self.drain_timeout,
            "command_timeout": self.command_timeout,
        }
        errors += [
            f"{name} is {count}. Give 1 or more." for name, count in counts.items() if count is not None and count < 1
        ]
        if self.instances and self.replace_all:
            errors.append("instances and replace_all=true are mutually exclusive. Give one of them.")
        if self.cloud_only and not self.instances:
            errors.append("cloud_only=true terminates instances without a drain. Give their ids in instances.")
        return [*errors, *self._validate_gate_values()]

    def _validate_gate_values(self) -> list[str]:
        parsers: list[Callable[[], object]] = [partial(self.get_command, option) for option in self.command_options]
        if self.stop_at is not None:
            parsers.append(partial(resolve_stop_time, self.stop_at, 0))
        if self.max_node_age is not None:
            parsers.append(partial(parse_duration, "max_node_age", self.max_node_age))
        errors = []
        for parse_value in parsers:
            try:
                parse_value()
            except ValueError as error:
                errors.append(str(error))
        if self.soak_time < 0:
            errors.append(f"soak_time is {self.soak_time}. Give 0 or more seconds.")
        if self.drain_ahead and (self.has_gates or self.pre_drain_command is not None):
            errors.append(
                "drain_ahead=true evicts pods before a drain starts, which would bypass gate_command, gate_alarms and "
                "pre_drain_command. Give drain_ahead=false."
            )
        if self.cloud_only:
            errors += [
                f"cloud_only=true drains no node, so it cannot honour {name}. Remove one of them."
                for name in (*self.command_options, "gate_alarms", "soak_time", "stop_at")
                if getattr(self, name)
            ]
        return errors

    def resolve_max_surge(self, node_count: int) -> int | None:
        """Return None for auto, which depends on more than `node_count`."""
        return None if self.is_surge_automatic else resolve_count(self.max_surge, node_count, math.ceil)

    def resolve_max_unavailable(self, node_count: int) -> int:
        return resolve_count(self.max_unavailable or "0", node_count, math.floor)

    def get_ready_timeout(self) -> Timeout:
        return Timeout(self.ready_timeout, f"ready_timeout={self.ready_timeout}")

    def get_drain_timeout(self) -> Timeout:
        return Timeout(self.drain_timeout, f"drain_timeout={self.drain_timeout}")


def resolve_count(text: str, node_count: int, rounding: Callable[[float], int]) -> int:
    """Convert a count, or a percentage of `node_count`, to a count. Only 0% gives 0."""
    if not text.endswith("%"):
        return int(text)
    percent = int(text[:-1])
    return max(1, rounding(node_count * percent / 100)) if percent else 0


@dataclass(frozen=True)
class GroupRequest:
    """What a run is to do with one existing group."""

    group: Group
    """Its current state."""
    replace: bool = True
    """Whether to replace its outdated instances."""
    launch: LaunchSpec | None = None
    """Its new launch specification, if this run changes it."""
    sizes: Sizes | None = None
    """Set only if the maximum or the desired capacity decreases. All zeroes empty the group for deletion."""
    stale_bootstrap_instances: frozenset[str] = frozenset()
    """Instances that cannot join unless they already have. They are replaced even if `replace` is false."""
    node_settings: NodeSettingsReader = field(default_factory=NodeSettingsReader)
    has_durable_etcd_data: Callable[[], bool] = lambda: False
    """Whether a control-plane group runs no etcd, or keeps its data on volumes that the next instance attaches."""
    max_surge: str | None = None
    """With `max_unavailable`: kops's rollingUpdate, which caps the group's share of the run's limits."""
    max_unavailable: str | None = None
    roles: frozenset[Role] = frozenset(Role)
    """The group is skipped if the labels of its Nodes show a role outside this set."""
    launched_ids: frozenset[str] = frozenset()
    """Ids of instances that predate the journal, but have no Node because of this change or the one it rolls back."""
    subnet_ids: str | None = None
    """Its new VPCZoneIdentifier, if this run writes a definition."""

    def get_subnet_ids(self) -> set[str]:
        return {name.strip() for name in (self.subnet_ids or self.group.raw.get("VPCZoneIdentifier", "")).split(",")}


@dataclass(frozen=True)
class DefinitionHooks:
    """The caller's writes. The engine calls them while it holds the Leases."""

    write_definitions: Callable[[], None] = lambda: None
    """Write the new definitions, but lower no size. Called once AWS can no longer replace instances by itself."""
    revert_definition: Callable[[Group], bool] = lambda _: False
    """Restore a group's previous definition, as the new one yields no working node. Return False if there is none."""
    finish_change: Callable[[], None] = lambda: None
    """Record lowered sizes and delete emptied groups. Called when every group has reached its target."""
