"""The pure functions from which a backend builds the complete definition for a resolved spec."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._aws.client import parse_tags
from ..._aws.model import Group, Role
from ..._aws.templates import format_tags
from ..._common.json_types import Json
from ..._common.mappings import apply_patch, compute_scoped_patch
from ..._kops.node_config import is_label_in_scope
from ..._kops.rules import GPU_TAINT
from ..._launch_templates.data import get_instance_tags, set_nested_value, strip_read_only_fields
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.edit_scope import EditScope
from ..spec import tags
from ..spec.mixed_policy import apply_mixed_policy
from ..spec.settings import LOAD_BALANCER_KEYS, apply_group_settings, apply_tag_changes, get_subnet_ids
from .resolved_spec import ResolvedSpec


@dataclass(frozen=True)
class GroupDefinition:
    group: Json = field(repr=False)
    """In the form of AWS's description of a group."""
    template_data: Json = field(repr=False)
    node_config: bytes | None = field(repr=False)
    labels: Mapping[str, str | None]
    """The value that running Nodes must have for each label in the call's scope. None removes the label."""
    tags: Mapping[str, str | None]
    """Likewise for the tags of the group and its template."""


def list_instance_template_data(group: Group) -> list[Mapping[str, Any]]:
    """Return the data of the launch sources of the group's instances."""
    return [source.data for source in {instance.launch_source for instance in group.current_instances} if source.data]


def render_label_patch(resolved: ResolvedSpec, launched_keys: Iterable[str], scope: EditScope) -> Json:
    """`launched_keys` are the labels that instances launched with, which the rerun of a removal must still remove."""
    return compute_scoped_patch(
        dict.fromkeys(launched_keys, True) | (resolved.edit.values.get("nodeLabels") or {}),
        resolved.effective_source_spec["nodeLabels"],
        resolved.effective_spec["nodeLabels"],
        lambda key: is_label_in_scope(scope, key),
    )


def render_tag_patch(
    resolved: ResolvedSpec, current_tags: Mapping[str, str], label_patch: Json, is_protected: Callable[[str], bool]
) -> Json:
    """`is_protected` selects the tags to keep when the call replaces all cloud labels."""
    old_spec, spec, scope = resolved.effective_source_spec, resolved.effective_spec, resolved.scope
    template_tags = get_instance_tags(get_template_data(resolved.source_group.launch.source))
    # A manifest does not remove a tag that was never in a spec, and so is not on the template.
    removable_tags = template_tags if resolved.edit.metadata is not None and resolved.group else current_tags

    def is_tag_in_scope(key: str) -> bool:
        if scope.covers_whole_field("cloudLabels"):
            return key in spec["cloudLabels"] or (key in removable_tags and not is_protected(key))
        return scope.covers_key("cloudLabels", key) and (key in spec["cloudLabels"] or not tags.is_reserved(key))

    def is_taint_in_scope(key: str) -> bool:
        follows_instance_type = (
            key == tags.TAINT_PREFIX + GPU_TAINT
            and scope.has_any_field("machineType")
            and bool(resolved.instance_types)
        )
        return key.startswith(tags.TAINT_PREFIX) and (scope.has_any_field("taints") or follows_instance_type)

    derived_patch = {tags.LABEL_PREFIX + key: value for key, value in label_patch.items()}
    old_taint_tags, taint_tags = tags.build_taint_tags(old_spec["taints"]), tags.build_taint_tags(spec["taints"])
    derived_patch |= compute_scoped_patch(current_tags, old_taint_tags, taint_tags, is_taint_in_scope)
    known_tags = {**current_tags, **(resolved.edit.values.get("cloudLabels") or {})}
    patch = compute_scoped_patch(known_tags, old_spec["cloudLabels"], spec["cloudLabels"], is_tag_in_scope)
    patch |= {key: value for key, value in derived_patch.items() if value is not None or key not in spec["cloudLabels"]}
    if resolved.group:
        return patch
    return {key: None for key in current_tags if key.startswith(("aws:", "nodeops.aws/"))} | patch


def render_template_data(
    resolved: ResolvedSpec, apply_spec: Callable[[ResolvedSpec, Json], Json], tag_patch: Json, *, adds_tags: bool
) -> Json:
    """Without `adds_tags`, `tag_patch` changes only the tags that the template already has."""
    if resolved.edit.template_data is not None:
        return strip_read_only_fields(resolved.edit.template_data)
    if not (data := get_template_data(resolved.source_group.launch.source)):
        return data
    data, specifications = dict(apply_spec(resolved, data)), []
    for specification in data.get("TagSpecifications", ()):
        current_tags = parse_tags(specification.get("Tags"))
        patch = {key: value for key, value in tag_patch.items() if adds_tags or key in current_tags}
        if desired_tags := apply_patch(current_tags, patch):
            specifications.append(specification | {"Tags": format_tags(desired_tags)})
    set_nested_value(data, ("TagSpecifications",), specifications or None)
    return data


def filter_fields_by_scope(fields: Json, scope: EditScope) -> Json:
    selected = {name: value for name, value in fields.items() if scope.has_any_field(name)}
    if "instanceMetadata" in selected:
        options = selected["instanceMetadata"] or {}
        selected["instanceMetadata"] = {
            key: options.get(key)
            for key in ("httpTokens", "httpPutResponseHopLimit")
            if scope.covers_key("instanceMetadata", key)
        }
    return selected


def render_group(resolved: ResolvedSpec, tag_patch: Json, cloned_keys: Iterable[str] = ()) -> Json:
    """A new group copies `cloned_keys` from the description of its source group."""
    raw = resolved.source_group.raw if resolved.group else _build_initial_group(resolved, cloned_keys)
    subnets, spec = resolved.subnets.values(), resolved.effective_spec
    if subnets and {subnet.id for subnet in subnets} != set(get_subnet_ids(raw)):
        raw = {
            **raw,
            "VPCZoneIdentifier": ",".join(subnet.id for subnet in subnets),
            "AvailabilityZones": sorted({subnet.zone for subnet in subnets}),
        }
    raw = apply_mixed_policy(raw, spec, resolved.scope, resolved.template_ids)
    raw = apply_group_settings(raw, resolved.effective_source_spec, spec, resolved.scope)
    return apply_tag_changes(raw, tag_patch)


def _build_initial_group(resolved: ResolvedSpec, cloned_keys: Iterable[str]) -> Json:
    source = resolved.source_group
    keys = (*cloned_keys, *(() if source.role == Role.NODE else LOAD_BALANCER_KEYS.values()))
    return {
        **{key: source.raw[key] for key in keys if key in source.raw},
        "AutoScalingGroupName": resolved.asg_name,
        "LaunchTemplate": {},
        "AvailabilityZones": [],
        "Tags": source.raw.get("Tags", []),
    }
