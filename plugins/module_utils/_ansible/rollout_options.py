"""The options that `asg_rolling_update` and `instance_group`'s `roll` share."""

from collections.abc import Mapping
from typing import Any

from .._etcd.connection import ETCD_CONNECTION_OPTIONS
from .._rollout.model.handover import HandoverProgress
from .._rollout.model.request import RolloutOptions
from .field_options import normalize_string_list

_TEXT_OPTIONS = ("max_surge", "max_unavailable", "stop_at", "max_node_age")
_FLAG_DEFAULT_FALSE = {"type": "bool", "default": False}

GATE_AND_HOOK_OPTIONS: dict[str, Any] = {
    "gate_command": {"type": "raw"},
    "gate_alarms": {"type": "list", "elements": "str"},
    "pre_drain_command": {"type": "raw"},
    "post_drain_command": {"type": "raw"},
    "command_timeout": {"type": "int"},
}
"""They apply to every drain, so `instance_group` also takes them without `roll`."""

PLAN_OPTIONS: dict[str, Any] = {"plan_id": {"type": "str"}, "plan_file": {"type": "path"}}
"""They apply to every change, so `instance_group` also takes them without `roll`."""

ROLLOUT_OPTIONS: dict[str, Any] = {
    "max_surge": {"type": "raw"},
    "max_concurrent_drains": {"type": "int", "default": RolloutOptions.max_concurrent_drains},
    "max_unavailable": {"type": "raw"},
    "instances": {"type": "list", "elements": "str"},
    "replace_all": _FLAG_DEFAULT_FALSE,
    "max_nodes": {"type": "int"},
    "ready_timeout": {"type": "int", "default": RolloutOptions.ready_timeout},
    "drain_timeout": {"type": "int", "default": RolloutOptions.drain_timeout},
    **GATE_AND_HOOK_OPTIONS,
    "soak_time": {"type": "int", "default": RolloutOptions.soak_time},
    "stop_at": {"type": "raw"},
    "max_node_age": {"type": "raw"},
    "drain_ahead": _FLAG_DEFAULT_FALSE,
    "surge_pods": {"type": "bool", "default": True},
    "evict_do_not_disrupt_pods": _FLAG_DEFAULT_FALSE,
    "allow_unhealthy_cluster": _FLAG_DEFAULT_FALSE,
    "allow_unmanaged_pods": _FLAG_DEFAULT_FALSE,
    "allow_local_volume_loss": _FLAG_DEFAULT_FALSE,
    "allow_pending_pods": _FLAG_DEFAULT_FALSE,
    "allow_api_downtime": _FLAG_DEFAULT_FALSE,
    "allow_etcd_data_loss": _FLAG_DEFAULT_FALSE,
    "allow_unregistered_instances": _FLAG_DEFAULT_FALSE,
    "terminate_on_failed_drain": _FLAG_DEFAULT_FALSE,
    "cloud_only": _FLAG_DEFAULT_FALSE,
    "etcd": {"type": "list", "elements": "dict", "options": ETCD_CONNECTION_OPTIONS},
    **PLAN_OPTIONS,
    "log_file": {"type": "path"},
    "timeline_file": {"type": "path"},
}


HANDOVER_OPTION: dict[str, Any] = {"handover": {"type": "dict"}}
"""Roles pass it, so it is no playbook variable."""


def parse_rollout_options(params: Mapping[str, Any]) -> RolloutOptions:
    names = ROLLOUT_OPTIONS.keys() - {"log_file", *PLAN_OPTIONS}
    values = {name: params[name] for name in names if params.get(name) not in (None, "")}
    values |= {name: str(values[name]).strip() for name in _TEXT_OPTIONS if name in values}
    values |= {name: normalize_string_list(values.get(name)) for name in ("instances", "gate_alarms")}
    if handover := params.get("handover"):
        values["handover"] = HandoverProgress(bool(handover.get("started")), handover.get("approved_instance"))
    return RolloutOptions(**values)
