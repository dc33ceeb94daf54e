"""The variables of each playbook: its role's variables without the prefix, and the module options it forwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ansible.module_utils.common.yaml import yaml_load

from ..module_utils._ansible.connection import AWS_OPTIONS, KUBERNETES_OPTIONS, STATE_STORE_OPTION
from ..module_utils._ansible.group_options import GROUP_OPTIONS
from ..module_utils._ansible.migration_options import BACKUP_OPTIONS
from ..module_utils._ansible.rollout_options import GATE_AND_HOOK_OPTIONS, PLAN_OPTIONS, ROLLOUT_OPTIONS

OptionSpecs = Mapping[str, Mapping[str, Any]]

_ROLES_DIRECTORY = Path(__file__).parents[2] / "roles"
_ALIASES = {
    "group": ["instance_group", "instance_groups"],
    "machine_type": ["instance_type"],
    "machine_types": ["instance_types"],
    "zones": ["subnets"],
}


def _select_options(specs: OptionSpecs, *names: str) -> OptionSpecs:
    return {name: specs[name] for name in names}


def _exclude_options(specs: OptionSpecs, *names: str) -> OptionSpecs:
    return {name: spec for name, spec in specs.items() if name not in names}


CREDENTIAL_VARIABLES = _select_options(AWS_OPTIONS, "access_key", "secret_key", "session_token")
CONNECTION_VARIABLES = {
    **_exclude_options(AWS_OPTIONS, *CREDENTIAL_VARIABLES),
    **KUBERNETES_OPTIONS,
    **STATE_STORE_OPTION,
    "kubeconfig": {"type": "path"},
}
OWNERSHIP_VARIABLES = _select_options(GROUP_OPTIONS, "managed_by", "allow_external_owner")
DRAIN_VARIABLES = _select_options(
    GROUP_OPTIONS,
    "drain_timeout",
    "surge_pods",
    "evict_do_not_disrupt_pods",
    "allow_unhealthy_cluster",
    "allow_unmanaged_pods",
    "allow_local_volume_loss",
    "allow_pending_pods",
    "allow_unregistered_instances",
    "allow_etcd_data_loss",
    "terminate_on_failed_drain",
    *GATE_AND_HOOK_OPTIONS,
    *PLAN_OPTIONS,
    "log_file",
)
_COMMON_CHANGE_VARIABLES = {**CONNECTION_VARIABLES, **OWNERSHIP_VARIABLES, **DRAIN_VARIABLES}
_RECOVERY_VARIABLES = {**CONNECTION_VARIABLES, **BACKUP_OPTIONS, **_select_options(GROUP_OPTIONS, "log_file")}
_NON_FIELD_OPTIONS = ("cluster", "name", "names", "node_roles", "src", "definition", "prune", "state", "roll", "unset")
_FIELD_VARIABLES = {
    name: spec
    for name, spec in _exclude_options(GROUP_OPTIONS, *_NON_FIELD_OPTIONS, *CREDENTIAL_VARIABLES).items()
    if not name.startswith("purge_")
}

CHANGE_VARIABLES = frozenset(
    {
        name
        for name in _FIELD_VARIABLES
        if name not in _COMMON_CHANGE_VARIABLES and not name.startswith(("allow_", "on_demand_"))
    }
    | {"zones", "src", "prune", "replace_all", "cloud_only"}
)
"""The variables that add changes to a plan. The others are settings and limits; ignoring one could widen a run."""


@dataclass(frozen=True)
class Playbook:
    options: OptionSpecs
    """Variables gathered into the role's ROLE_options."""
    roll_options: OptionSpecs = field(default_factory=dict)
    """Variables gathered into the role's ROLE_roll_options."""
    required_one_of: tuple[str, ...] = ()
    """Variables of which at least one must be given."""


PLAYBOOKS = {
    "status": Playbook(CONNECTION_VARIABLES),
    "export": Playbook(CONNECTION_VARIABLES),
    "scale": Playbook(_COMMON_CHANGE_VARIABLES, required_one_of=("min_size", "max_size", "desired_capacity")),
    "change_instance_type": Playbook(
        _COMMON_CHANGE_VARIABLES, ROLLOUT_OPTIONS, required_one_of=("machine_type", "machine_types")
    ),
    "change_image": Playbook(_COMMON_CHANGE_VARIABLES, ROLLOUT_OPTIONS),
    "pin_zones": Playbook(_COMMON_CHANGE_VARIABLES, ROLLOUT_OPTIONS),
    "use_spot": Playbook(
        {**_COMMON_CHANGE_VARIABLES, **_select_options(GROUP_OPTIONS, "allow_undrained_spot", "max_price")},
        ROLLOUT_OPTIONS,
    ),
    "add_group": Playbook({**_FIELD_VARIABLES, **_COMMON_CHANGE_VARIABLES}),
    "remove_group": Playbook(_COMMON_CHANGE_VARIABLES),
    "apply": Playbook(
        {**_COMMON_CHANGE_VARIABLES, **_select_options(GROUP_OPTIONS, "like", "allow_undrained_spot")}, ROLLOUT_OPTIONS
    ),
    "rolling_update": Playbook({**CONNECTION_VARIABLES, **ROLLOUT_OPTIONS}),
    "resume": Playbook({**CONNECTION_VARIABLES, **_exclude_options(ROLLOUT_OPTIONS, "cloud_only")}),
    "abort": Playbook({**CONNECTION_VARIABLES, **DRAIN_VARIABLES, **_select_options(ROLLOUT_OPTIONS, "ready_timeout")}),
    "rollback": Playbook(_COMMON_CHANGE_VARIABLES, ROLLOUT_OPTIONS),
    "migrate_to_multi_master": Playbook(
        {**CONNECTION_VARIABLES, **BACKUP_OPTIONS, **_select_options(GROUP_OPTIONS, "allow_external_owner", "log_file")}
    ),
    "backup_etcd": Playbook({**CONNECTION_VARIABLES, **_select_options(GROUP_OPTIONS, "log_file")}),
    "repair_control_plane": Playbook(_RECOVERY_VARIABLES),
    "restore_etcd": Playbook(_RECOVERY_VARIABLES),
}


@cache
def read_argument_spec(role: str) -> Mapping[str, Any]:
    document = yaml_load((_ROLES_DIRECTORY / role / "meta" / "argument_specs.yml").read_text(encoding="utf-8"))
    return dict(document["argument_specs"]["main"])


def get_names_and_aliases(specs: OptionSpecs) -> set[str]:
    return {spelling for name, spec in specs.items() for spelling in (name, *spec.get("aliases", ()))}


def get_role_variables(role: str) -> OptionSpecs:
    """Return the specs of the role's variables, without the role prefix."""
    unprefixed = {name.removeprefix(f"{role}_"): option for name, option in read_argument_spec(role)["options"].items()}
    return _exclude_options(unprefixed, "options", "roll_options")


def get_playbook_variables(role: str) -> OptionSpecs:
    """Return the specs of all playbook variables. Forwarded options have no default, so the module's applies."""
    forwarded = {**PLAYBOOKS[role].options, **PLAYBOOKS[role].roll_options}
    kept_keys = ("type", "elements", "choices", "aliases")
    forwarded_specs = {name: {key: spec[key] for key in kept_keys if key in spec} for name, spec in forwarded.items()}
    role_variables = get_role_variables(role)
    aliases = {
        name: [alias for alias in _ALIASES.get(name, ()) if alias not in role_variables] for name in role_variables
    }
    reserved_names = [*role_variables, *(alias for names in aliases.values() for alias in names)]
    return {
        **{name: {**spec, "aliases": aliases[name]} for name, spec in role_variables.items()},
        **_exclude_options(forwarded_specs, *reserved_names),
    }
