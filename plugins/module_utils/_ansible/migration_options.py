"""The options of control_plane, and their conversion to a MigrationRequest."""

from collections.abc import Mapping
from typing import Any

from .._common.errors import PreconditionError
from .._control_plane.backups.store import find_destination_error
from .._control_plane.request import BackupOptions, MigrationRequest
from .._manifests.schema import SPEC_FIELDS
from .connection import CLUSTER_OPTIONS, STATE_STORE_OPTION
from .field_options import normalize_string_list, parse_field_options, parse_secret_bytes

_STEPS = [
    "locate",
    "verify",
    "health",
    "plan",
    "prepare",
    "launch",
    "admit",
    "finish",
    "stop",
    "plan_backup",
    "store_backup",
]
RECOVERY_STEPS = [
    "plan_recovery",
    "download_backup",
    "isolate",
    "record_restore",
    "activate",
    "release",
    "delete_nodes",
    "prepare_replacement",
    "check_replacement",
    "fail",
]
_PASSTHROUGH_OPTIONS = (
    "cluster",
    "host_address",
    "allow_shared_zone",
    "allow_external_owner",
    "api_is_routed",
    "ready_timeout",
    "etcd_facts",
)

BACKUP_OPTIONS: dict[str, Any] = {
    "backup_destination": {"type": "str"},
    "backup_keep": {"type": "int", "default": 7},
    "backup_certificates": {"type": "bool", "default": False},
}
MIGRATION_OPTIONS: dict[str, Any] = {
    **BACKUP_OPTIONS,
    **CLUSTER_OPTIONS,
    **STATE_STORE_OPTION,
    "step": {"type": "str", "choices": [*_STEPS, *RECOVERY_STEPS], "default": "plan"},
    "zones": {"type": "list", "elements": "str"},
    "group": {"type": "str"},
    "instance": {"type": "str"},
    "subnets": {"type": "list", "elements": "str"},
    "node_labels": {"type": "dict"},
    "user_data": {"type": "str", "no_log": True},
    "allow_shared_zone": {"type": "bool", "default": False},
    "allow_external_owner": {"type": "bool", "default": False},
    "api_is_routed": {"type": "bool", "default": False},
    "max_backup_age": {"type": "int", "default": 3600},
    "ready_timeout": {"type": "int", "default": 900},
    "etcd_facts": {"type": "dict"},
    "trigger": {"type": "str", "choices": ["automatic", "manual"], "default": "automatic"},
    "saved": {"type": "dict"},
    "recovery": {"type": "dict"},
    "reports": {"type": "dict"},
    "inventory_group": {"type": "str"},
    "inventory": {"type": "dict"},
    "host_address": {"type": "str", "choices": ["private_ip", "public_ip", "instance_id"], "default": "private_ip"},
    "cause": {"type": "str", "default": "The migration was stopped."},
    "log_file": {"type": "path"},
    "playbook": {"type": "dict"},
}


def parse_migration_request(params: Mapping[str, Any]) -> MigrationRequest:
    errors: list[str] = []
    parsers = {"nodeLabels": SPEC_FIELDS["nodeLabels"], "userData": parse_secret_bytes}
    spec_overrides = parse_field_options({**params, "unset": None}, parsers, errors)
    if params["inventory_group"] and params["inventory"] is None:
        errors.append(
            f"The inventory has no group {params['inventory_group']}. Set control_plane_hosts to an existing "
            "group, and pass the inventory with -i."
        )
    if params["backup_destination"] and (error := find_destination_error(params["backup_destination"])):
        errors.append(error)
    if params["backup_keep"] < 1:
        errors.append(f"backup_keep is {params['backup_keep']}. Give 1 or more.")
    if errors:
        raise PreconditionError(*errors)
    return MigrationRequest(
        **{name: params[name] for name in _PASSTHROUGH_OPTIONS},
        zones=params["zones"] and [zone.strip() for zone in params["zones"] if zone.strip()],
        subnets=normalize_string_list(params["subnets"]),
        state_store=params["state_store"] or None,
        inventory=params["inventory"] or {},
        reports=params["reports"],
        spec_overrides=spec_overrides,
        backup=BackupOptions(
            params["backup_destination"] or None,
            params["backup_keep"],
            params["backup_certificates"],
            params["max_backup_age"],
        ),
    )
