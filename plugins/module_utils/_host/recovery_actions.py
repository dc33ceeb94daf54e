"""Dispatches the actions that the controller plans for a host. Runs on Python 3.9."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._common.errors import PreconditionError, format_suggestions
from .kubeadm_restore import finish_initialization, initialize_host
from .member_departure import transfer_leadership
from .member_recovery import RecoveringHost
from .snapshot_restore import install_restore, prepare_restore

_OPERATIONS: dict[str, Callable[..., dict[str, Any] | None]] = {
    "stop_pods": RecoveringHost.stop_pods,
    "force_new_cluster": RecoveringHost.force_new_cluster,
    "start_kubernetes": RecoveringHost.start_kubernetes,
    "remove_members": RecoveringHost.remove_members,
    "reset_members": RecoveringHost.reset_members,
    "transfer_leadership": transfer_leadership,
    "initialize_host": initialize_host,
    "finish_initialization": finish_initialization,
    "prepare_restore": prepare_restore,
    "install_restore": install_restore,
}


def run_action(host: RecoveringHost, action: Mapping[str, Any]) -> dict[str, Any]:
    """`action` has an `operation` and its `arguments`."""
    name = str(action.get("operation"))
    if name not in _OPERATIONS:
        raise PreconditionError(f"action has the unknown operation {name}. {format_suggestions(name, _OPERATIONS)}")
    return {"changed": True, **(_OPERATIONS[name](host, **action.get("arguments", {})) or {})}
