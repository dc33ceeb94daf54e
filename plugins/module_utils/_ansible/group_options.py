"""The argument spec of `instance_group`, and its conversion to a request."""

from collections.abc import Iterator
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from .._common.errors import PreconditionError
from .._common.json_types import Json
from .._instance_groups.spec.edit import MIXED_POLICY_FIELD, SpecEdit
from .._manifests.parsers import ParseContext, build_choice_parser, build_map_parser, parse_text, to_snake_case
from .._manifests.reader import Manifest, read_definition, read_path
from .._manifests.schema import SPEC_FIELDS
from .._rollout.model.request import RolloutOptions
from .arguments import WILDCARD, expand_wildcard, find_argument_errors
from .connection import CLUSTER_OPTIONS, STATE_STORE_OPTION
from .field_options import (
    TEMPLATE_OPTIONS,
    declare_options,
    find_empty_list_errors,
    normalize_string_list,
    parse_field_options,
    parse_secret_bytes,
)
from .rollout_options import (
    GATE_AND_HOOK_OPTIONS,
    HANDOVER_OPTION,
    PLAN_OPTIONS,
    ROLLOUT_OPTIONS,
    parse_rollout_options,
)

_SELECTOR_OPTIONS = ("name", "names", "node_roles", "src", "definition")
_PURGEABLE_FIELDS = ("nodeLabels", "cloudLabels", MIXED_POLICY_FIELD)
_DRAIN_FLAG_OPTIONS = (
    "allow_unmanaged_pods allow_local_volume_loss allow_pending_pods allow_unregistered_instances "
    "allow_etcd_data_loss terminate_on_failed_drain evict_do_not_disrupt_pods allow_unhealthy_cluster"
)
_ON_DEMAND_OPTION_FIELDS = {"on_demand_base": "onDemandBase", "on_demand_percent": "onDemandAboveBase"}

GROUP_OPTIONS: dict[str, Any] = {
    **CLUSTER_OPTIONS,
    **STATE_STORE_OPTION,
    **TEMPLATE_OPTIONS,
    **GATE_AND_HOOK_OPTIONS,
    **PLAN_OPTIONS,
    **declare_options(
        "str", "name like role image max_price security_group_override max_instance_lifetime update_policy"
    ),
    **declare_options("path", "src log_file"),
    **declare_options("int", "min_size max_size desired_capacity on_demand_base on_demand_percent autoscale_priority"),
    **declare_options("bool", "capacity_rebalance instance_protection compress_user_data autoscale"),
    **declare_options(
        "bool", f"prune use_spot allow_external_owner allow_undrained_spot {_DRAIN_FLAG_OPTIONS}", default=False
    ),
    **declare_options("bool", "surge_pods", default=True),
    **declare_options("bool", " ".join(f"purge_{to_snake_case(name)}" for name in _PURGEABLE_FIELDS), default=False),
    **declare_options(
        "dict", "roll images node_labels cloud_labels mixed_instances_policy iam warm_pool kubelet containerd"
    ),
    **declare_options(
        "list", "names machine_types taints additional_security_groups suspend_processes", elements="str"
    ),
    **declare_options("list", "sysctl_parameters packages", elements="str"),
    **declare_options(
        "list", "external_load_balancers additional_user_data volume_mounts hooks file_assets", elements="dict"
    ),
    "rolling_update": {"type": "dict"},
    "drain_timeout": {"type": "int"},
    "definition": {"type": "raw"},
    "node_roles": {"type": "list", "elements": "str", "choices": ["node", "bastion", "control-plane"]},
    "state": {"type": "str", "choices": ["present", "absent", "rolled_back"], "default": "present"},
    "managed_by": {"type": "str", "choices": ["auto", "external"], "default": "auto"},
    "machine_type": {"type": "str", "aliases": ["instance_type"]},
    "subnets": {"type": "list", "elements": "str", "aliases": ["zones"]},
}


def parse_group_request(module: AnsibleModule) -> Json:
    """Return the keyword arguments of InstanceGroupRequest. Raise PreconditionError with all argument errors."""
    params, errors = dict(module.params), list[str]()
    params.pop("zones", None)  # This option is an alias of subnets, not the kops field `zones`.
    errors += find_empty_list_errors(params, "subnets", "machine_types")
    params |= {
        name: list(normalize_string_list(params[name])) or None for name in ("names", "subnets", "machine_types")
    }
    if params["names"] and not expand_wildcard("names", params["names"]):
        params |= {"names": None, "node_roles": params["node_roles"] or ["node"]}
    edit, options = _parse_spec_edit(params, errors), _parse_roll_suboptions(module, errors)
    manifests = _read_manifests(params, errors)
    errors += _find_option_conflict_errors(params, edit)
    if errors:
        raise PreconditionError(*errors)
    return {
        **{
            name: params[name] for name in ("cluster", "state", "prune", "allow_external_owner", "allow_undrained_spot")
        },
        "state_store": params["state_store"] or None,
        "name": (params["name"] or "").strip() or None,
        "names": params["names"] or (),
        "roles": params["node_roles"] or (),
        "manifests": manifests,
        "edit": edit,
        "roll": params["roll"] is not None,
        "options": options,
        "external": params["managed_by"] == "external",
    }


def _parse_spec_edit(params: Json, errors: list[str]) -> SpecEdit:
    values = parse_field_options(params, {**SPEC_FIELDS, "userData": parse_secret_bytes}, errors)
    if on_demand_values := {
        key: params[option] for option, key in _ON_DEMAND_OPTION_FIELDS.items() if params[option] is not None
    }:
        snake_case_values = {to_snake_case(key): value for key, value in on_demand_values.items()}
        values[MIXED_POLICY_FIELD] = (values.get(MIXED_POLICY_FIELD) or {}) | SPEC_FIELDS[MIXED_POLICY_FIELD](
            snake_case_values, ParseContext(errors=errors)
        )
    purged = frozenset(name for name in _PURGEABLE_FIELDS if params[f"purge_{to_snake_case(name)}"])
    values = dict.fromkeys(purged) | values
    if MIXED_POLICY_FIELD in purged and not values[MIXED_POLICY_FIELD]:
        values[MIXED_POLICY_FIELD] = None
    by_architecture = build_map_parser(parse_text, build_choice_parser("x86_64", "amd64", "arm64"))(
        params["images"] or {}, ParseContext(path="images", errors=errors)
    )
    return SpecEdit(
        values,
        purged | {name for name, value in values.items() if value is None},
        like=params["like"] or None,
        desired_capacity=params["desired_capacity"],
        machine_types=tuple(params["machine_types"] or ()),
        images={name.replace("amd64", "x86_64"): image for name, image in by_architecture.items() if image},
        use_spot=params["use_spot"],
    )


def _parse_roll_suboptions(module: AnsibleModule, errors: list[str]) -> RolloutOptions:
    """Parse `roll`. It declares no suboptions, because Ansible's defaults would hide which keys were provided."""
    params = module.params
    roll = params["roll"] or {}
    if roll_errors := [f"roll: {error}" for error in find_argument_errors(ROLLOUT_OPTIONS | HANDOVER_OPTION, roll)]:
        errors += roll_errors
        return RolloutOptions()
    provided = {name: value for name, value in roll.items() if value not in (None, "")}
    provided = {
        name: params[name] for name in ("drain_timeout", *GATE_AND_HOOK_OPTIONS) if params[name] is not None
    } | provided
    provided |= {} if params["surge_pods"] else {"surge_pods": False}
    validation = ArgumentSpecValidator(ROLLOUT_OPTIONS | HANDOVER_OPTION).validate(
        provided | {name: True for name in _DRAIN_FLAG_OPTIONS.split() if params[name]}
    )
    module.no_log_values.update(validation._no_log_values)
    errors += [f"roll: {message}" for message in validation.error_messages]
    return RolloutOptions() if validation.error_messages else parse_rollout_options(validation.validated_parameters)


def _read_manifests(params: Json, errors: list[str]) -> list[Manifest]:
    try:
        if params["src"]:
            return read_path(params["src"], params["cluster"], prune=params["prune"])
        if params["definition"]:
            return read_definition(params["definition"], params["cluster"], prune=params["prune"])
    except PreconditionError as error:
        errors += error.errors
    return []


def _find_option_conflict_errors(params: Json, edit: SpecEdit) -> Iterator[str]:
    selectors = [name for name in _SELECTOR_OPTIONS if params[name] and str(params[name]).strip()]
    manifest_option = next((name for name in selectors if name in ("src", "definition")), None)
    has_edits = edit.has_non_size_changes or bool(edit.values) or edit.desired_capacity is not None
    state = params["state"]
    if len(selectors) > 1 or not (selectors or state == "rolled_back"):
        problem = f"{' and '.join(selectors)} are mutually exclusive" if selectors else "No group is selected"
        yield f"{problem}. Give exactly one of {', '.join(_SELECTOR_OPTIONS)}."
    if manifest_option and has_edits:
        yield (
            f"{manifest_option} cannot be combined with field options, because a manifest is a complete spec. "
            "Move the fields into the manifest."
        )
    if state != "present" and has_edits:
        yield f"state is {state}, which accepts no field options. Remove them, or set state: present."
    if params["prune"] and not (manifest_option and state == "present"):
        yield "prune is true, which requires manifests. Give src or definition with state: present, or remove prune."
    if (params["name"] or "").strip() == WILDCARD:
        yield f"name is {WILDCARD}, but it selects a single group. Give a group name, or {WILDCARD} in names."
    if state == "absent" and "node_roles" in selectors:
        yield f"state: absent requires explicit group names, not node_roles or {WILDCARD}. Give name or names."
    if "image" in edit.values and edit.images:
        yield "image and images are mutually exclusive. Give one of them."
