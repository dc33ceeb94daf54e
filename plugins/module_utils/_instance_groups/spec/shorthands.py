"""Expands machine_types, use_spot and images to the spec fields that they mean for one group."""

from ..._aws.catalog import Catalog
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._kops.rules import get_primary_instance_type
from .edit import MIXED_POLICY_FIELD, SpecEdit, apply_edit
from .tags import is_infrastructure


def expand_shorthands(catalog: Catalog, spec: Json, edit: SpecEdit, *, is_new: bool) -> Json:
    """Return the field values to apply. `spec` is the group's before the edit."""
    values = dict(edit.values)
    discards_policy = MIXED_POLICY_FIELD in edit.replaced_fields or values.get(MIXED_POLICY_FIELD, {}) is None
    policy = {} if discards_policy else spec.get(MIXED_POLICY_FIELD, {})
    policy_patch = values.get(MIXED_POLICY_FIELD) or {}
    is_mixed = MIXED_POLICY_FIELD in apply_edit(spec, values, edit.replaced_fields)[0]
    if len(edit.machine_types) == 1 and not (is_mixed or edit.use_spot):
        values.setdefault("machineType", edit.machine_types[0])
    elif edit.machine_types:
        policy_patch = {"instances": list(edit.machine_types), "instanceRequirements": None} | policy_patch
        if MIXED_POLICY_FIELD not in spec and "maxPrice" in spec:
            policy_patch.setdefault("onDemandAboveBase", 0)  # An all-spot group stays all spot.
    if edit.use_spot:
        policy_patch = _apply_spot_defaults(policy, policy_patch, get_primary_instance_type(spec | values))
    if policy_patch:
        values[MIXED_POLICY_FIELD] = policy_patch = _add_implied_policy_changes(policy, policy_patch)
    types = (policy | policy_patch).get("instances") or []
    is_option_edit = edit.metadata is None and edit.template_data is None
    if types and (is_new or "instances" in policy_patch) and "machineType" not in values:
        values |= _select_template_instance_type(catalog, spec, types, is_new=is_new)
    elif types and is_option_edit and "instances" not in policy_patch:
        _check_type_in_mixed_policy(spec, values, types)
    if edit.images and "image" not in values:
        instance_type = catalog.find_instance_type(
            get_primary_instance_type(spec | values) if "machineType" in spec | values or not types else types[0]
        )
        for architecture in instance_type.architectures & edit.images.keys() if instance_type else ():
            values["image"] = edit.images[architecture]
    if is_option_edit and "cloudLabels" in values and "cloudLabels" in edit.replaced_fields:
        values["cloudLabels"] = get_infrastructure_tags(spec) | (values["cloudLabels"] or {})
    return values


def get_infrastructure_tags(spec: Json) -> Json:
    return {key: value for key, value in spec.get("cloudLabels", {}).items() if is_infrastructure(key)}


def _apply_spot_defaults(policy: Json, patch: Json, primary_type: str) -> Json:
    merged = {key: value for key, value in (policy | patch).items() if value is not None}
    # spotInstancePools is valid only with lowest-price, which is AWS's default.
    default_strategy = None if "spotInstancePools" in merged else "price-capacity-optimized"
    on_demand_percent = policy.get("onDemandAboveBase", 100)
    defaults = {
        "spotAllocationStrategy": merged.get("spotAllocationStrategy") or default_strategy,
        "onDemandAboveBase": 0 if on_demand_percent == 100 else on_demand_percent,
    }
    if "instanceRequirements" not in merged:
        defaults["instances"] = merged.get("instances") or [primary_type]
    return defaults | patch


def _add_implied_policy_changes(policy: Json, patch: Json) -> Json:
    """Return `patch` with removals for the keys of `policy` that it invalidates."""
    result = dict(patch)
    if patch.get("spotAllocationStrategy") not in (None, "lowest-price"):
        result.setdefault("spotInstancePools", None)
    for key in policy.keys() & {"weights", "launchTemplates"} if patch.get("instances") else ():
        if patch.get(key) or key not in patch:
            result[key] = {name: None for name in policy[key] if name not in patch["instances"]} | patch.get(key, {})
    return result


def _select_template_instance_type(catalog: Catalog, spec: Json, types: list[str], *, is_new: bool) -> Json:
    """Change it only if necessary: some node configs contain it, so a change would outdate every node."""
    current, first = (catalog.find_instance_type(name) for name in (get_primary_instance_type(spec), types[0]))
    is_incompatible = (
        current and first and (current.has_gpu != first.has_gpu or not current.architectures & first.architectures)
    )
    return {"machineType": types[0]} if is_new or (is_incompatible and "machineType" in spec) else {}


def _check_type_in_mixed_policy(spec: Json, values: Json, types: list[str]) -> None:
    desired_type = values.get("machineType")
    if desired_type and desired_type != spec.get("machineType") and desired_type not in types:
        raise PreconditionError(
            f"machine_type {desired_type} would launch nothing, as this is a mixed group of {', '.join(types)}. Set "
            "machine_types instead."
        )
