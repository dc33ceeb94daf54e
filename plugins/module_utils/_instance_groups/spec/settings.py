"""A described Auto Scaling group and its template data, read as a spec and edited by one."""

from collections.abc import Mapping
from typing import Any

from ..._aws.client import parse_tags
from ..._aws.model import Group, Role, get_launch_references
from ..._common.json_types import Json
from ..._common.mappings import compute_scoped_patch
from ..._launch_templates.data import read_fields, set_nested_value
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.edit_scope import EditScope
from ..._manifests.parsers import format_go_duration, parse_duration_seconds
from ..._user_data import kubelet_flags
from . import tags
from .mixed_policy import read_mixed_policy

LOAD_BALANCER_KEYS = {"targetGroupArn": "TargetGroupARNs", "loadBalancerName": "LoadBalancerNames"}
_KOPS_ROLE_NAMES = {Role.NODE: "Node", Role.BASTION: "Bastion", Role.CONTROL_PLANE: "Master"}
_BOOLEAN_KEYS = {"capacityRebalance": "CapacityRebalance", "instanceProtection": "NewInstancesProtectedFromScaleIn"}


def read_spec(raw: Mapping[str, Any], data: Mapping[str, Any]) -> Json:
    """Return the spec, in kops's field names, of a described group and its template data."""
    spec, group_tags = read_fields(data), parse_tags(raw.get("Tags"))
    security_groups, user_data = spec.pop("securityGroups", []), spec.get("userData", b"")
    labels, taints = kubelet_flags.read_labels(user_data), kubelet_flags.read_taints(user_data)
    group_fields = {
        "minSize": raw["MinSize"],
        "maxSize": raw["MaxSize"],
        "subnets": sorted(get_subnet_ids(raw)),
        "securityGroupOverride": next(iter(security_groups), None),
        "additionalSecurityGroups": security_groups[1:],
        "nodeLabels": tags.extract_prefixed_tags(tags.LABEL_PREFIX, group_tags) if labels is None else labels,
        "taints": tags.extract_taints(group_tags) if taints is None else taints,
        "cloudLabels": tags.extract_cloud_labels(group_tags),
        "suspendProcesses": sorted(get_suspended_processes(raw)),
        "maxInstanceLifetime": format_go_duration(raw["MaxInstanceLifetime"])
        if raw.get("MaxInstanceLifetime")
        else None,
        "externalLoadBalancers": [
            {spec_key: name}
            for spec_key, aws_key in LOAD_BALANCER_KEYS.items()
            for name in sorted(raw.get(aws_key, ()))
        ],
        **{spec_key: raw.get(aws_key) or None for spec_key, aws_key in _BOOLEAN_KEYS.items()},
    }
    spec |= {name: value for name, value in group_fields.items() if value not in (None, [], {})}
    if (pool := get_warm_pool(raw)) is not None:
        spec["warmPool"] = pool
    return spec | read_mixed_policy(raw)


def get_aws_spec(group: Group) -> Json:
    return {"role": _KOPS_ROLE_NAMES[group.role], **read_spec(group.raw, get_template_data(group.launch.source))}


def is_karpenter_spec(spec: Json | None) -> bool:
    """kops creates no Auto Scaling group for such a spec. `Group.manager` identifies Karpenter's groups by tag."""
    return spec is not None and spec.get("manager") == "Karpenter"


def get_version_alias(raw: Mapping[str, Any]) -> str | None:
    """Return $Latest or $Default, or None if the group references its template version by number."""
    version: str = get_launch_references(raw)[None].get("Version") or "$Default"
    return None if version.isdigit() else version


def get_subnet_ids(raw: Mapping[str, Any]) -> list[str]:
    return [subnet_id for item in raw.get("VPCZoneIdentifier", "").split(",") if (subnet_id := item.strip())]


def get_suspended_processes(raw: Mapping[str, Any]) -> set[str]:
    return {process["ProcessName"] for process in raw.get("SuspendedProcesses", ())}


def get_warm_pool(raw: Mapping[str, Any]) -> Json | None:
    pool = raw.get("WarmPoolConfiguration")
    if pool is None or pool.get("Status"):  # Status is set only during deletion.
        return None
    sizes = {"minSize": pool.get("MinSize", 0), "maxSize": pool.get("MaxGroupPreparedCapacity", -1)}
    return {name: size for name, size in sizes.items() if size > 0}


def apply_group_settings(raw: Mapping[str, Any], old_spec: Json, spec: Json, scope: EditScope) -> Json:
    """Apply the fields in `scope`, other than sizes, subnets, tags and the launch source."""
    result = dict(raw)
    for spec_key, aws_key in _BOOLEAN_KEYS.items():
        if scope.has_any_field(spec_key) and spec.get(spec_key, False) != raw.get(aws_key, False):
            result[aws_key] = spec.get(spec_key, False)
    lifetime = int(parse_duration_seconds(spec.get("maxInstanceLifetime", "")))
    if scope.has_any_field("maxInstanceLifetime") and lifetime != raw.get("MaxInstanceLifetime", 0):
        result["MaxInstanceLifetime"] = lifetime
    if scope.has_any_field("suspendProcesses") and set(spec.get("suspendProcesses", ())) != get_suspended_processes(
        raw
    ):
        result["SuspendedProcesses"] = [{"ProcessName": name} for name in spec.get("suspendProcesses", ())]
    if scope.has_any_field("externalLoadBalancers"):
        result |= _compute_load_balancer_changes(raw, old_spec, spec)
    if scope.has_any_field("warmPool"):
        _edit_warm_pool(result, spec.get("warmPool"))
    return result


def apply_tag_changes(raw: Mapping[str, Any], changes: Mapping[str, str | None]) -> Json:
    tags_by_key = {tag["Key"]: tag for tag in raw.get("Tags", ())}
    for key, value in changes.items():
        tag = {"Key": key, "PropagateAtLaunch": True, **tags_by_key.get(key, {}), "Value": value}
        set_nested_value(tags_by_key, (key,), None if value is None else tag)
    return {**raw, "Tags": list(tags_by_key.values())}


def _compute_load_balancer_changes(raw: Mapping[str, Any], old_spec: Json, spec: Json) -> Json:
    # kops attaches its own load balancers to groups of other roles, and no spec lists those.
    is_exhaustive = spec.get("role", "Node") == "Node"
    result = {}
    for spec_key, aws_key in LOAD_BALANCER_KEYS.items():
        old, new = (
            {entry[spec_key]: True for entry in version.get("externalLoadBalancers", ()) if spec_key in entry}
            for version in (old_spec, spec)
        )
        live = dict.fromkeys(raw.get(aws_key, ()), True)
        attached = live | compute_scoped_patch(live, old, new, lambda _: is_exhaustive) | new
        if (desired := [name for name, is_attached in attached.items() if is_attached]) != list(live):
            result[aws_key] = desired
    return result


def _edit_warm_pool(raw: Json, pool: Json | None) -> None:
    if pool is None or pool.get("maxSize") == 0:
        if get_warm_pool(raw) is not None:
            del raw["WarmPoolConfiguration"]
    elif get_warm_pool(raw) != {name: pool[name] for name in ("minSize", "maxSize") if pool.get(name)}:
        sizes = {"MinSize": pool.get("minSize", 0), "MaxGroupPreparedCapacity": pool.get("maxSize", -1)}
        other_settings = {key: value for key, value in raw.get("WarmPoolConfiguration", {}).items() if key != "Status"}
        raw["WarmPoolConfiguration"] = other_settings | sizes
