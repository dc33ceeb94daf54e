"""Which options of a run are stored for `resume`. Whoever can write a ConfigMap can set those, so few have a risk."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ..._common.json_types import Json
from ..._kubernetes.decoding import decode_dataclass
from .option_values import CommandOption, resolve_stop_time
from .request import RolloutOptions

SELECTION_OPTIONS = ("instances", "replace_all", "max_nodes")
SCOPE_OPTIONS = (*SELECTION_OPTIONS, "max_node_age", "stop_at", "soak_time", "drain_ahead")
"""They describe one roll, so an abort or a rollback of it does not inherit them."""
STORED_OPTIONS = (
    *SELECTION_OPTIONS,
    "max_surge",
    "max_concurrent_drains",
    "max_unavailable",
    "max_node_age",
    "ready_timeout",
    "drain_timeout",
    "command_timeout",
    "drain_ahead",
    "surge_pods",
    "gate_alarms",
    "soak_time",
    "stop_at",
    "evict_do_not_disrupt_pods",
    "allow_unhealthy_cluster",
    "allow_pending_pods",
    "allow_api_downtime",
)
SAFEGUARD_OPTIONS = (*map(str, CommandOption), "etcd")
"""Commands and credentials. Only their names are stored, and `resume` is refused unless they are given again."""
DATA_LOSS_OPTIONS = (
    "allow_unmanaged_pods",
    "allow_local_volume_loss",
    "allow_etcd_data_loss",
    "allow_unregistered_instances",
    "terminate_on_failed_drain",
)
"""Only their names are stored, and `resume` runs without them unless they are given again."""


def encode_options(options: RolloutOptions) -> Json:
    """A time of day in `stop_at` is stored as a timestamp, as it would mean another window on another day."""
    values = {name: getattr(options, name) for name in STORED_OPTIONS}
    if options.stop_at is not None:
        stop_time = datetime.fromtimestamp(resolve_stop_time(options.stop_at, time.time()), UTC)
        values["stop_at"] = stop_time.isoformat()
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def decode_options(values: Mapping[str, Any]) -> RolloutOptions:
    return decode_dataclass(RolloutOptions, dict(values))


def list_unstored_options(options: RolloutOptions) -> tuple[str, ...]:
    return tuple(name for name in (*SAFEGUARD_OPTIONS, *DATA_LOSS_OPTIONS) if getattr(options, name))


def select_changed_options(values: Mapping[str, Any]) -> Json:
    """Return those of the stored `values` that are not the default."""
    defaults = encode_options(RolloutOptions())
    return {name: value for name, value in values.items() if value != defaults[name]}


def has_stop_time_passed(stop_at: str | None) -> bool:
    return stop_at is not None and resolve_stop_time(stop_at, time.time()) <= time.time()
