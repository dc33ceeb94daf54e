"""Groups that have no stored spec: the Auto Scaling group and its launch template are the only definition."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, override

from ..._aws import templates
from ..._aws.catalog import Image, Subnet
from ..._aws.client import parse_tags
from ..._aws.group_definitions import GroupClient
from ..._aws.model import CLUSTER_TAG_PREFIX, Group, LaunchSpec, Role
from ..._common.json_types import Json
from ..._common.mappings import compute_patch
from ..._kops.node_config import NODE_CONFIG_FIELDS
from ..._launch_templates.data import SPOT_FIELDS, TEMPLATE_DATA_FIELDS, apply_fields, get_user_data
from ..._launch_templates.launch_configurations import get_template_data
from ..._launch_templates.versions import PREVIOUS_VERSION_TAG, TemplateVersionChange, list_referencing_groups
from ..._manifests.diff import FieldChange, list_field_changes
from ..._manifests.edit_scope import EditScope
from ..._manifests.parsers import to_snake_case
from ..._manifests.schema import SPEC_FIELDS
from ..._rollout.model.node_settings import NodeSettingsReader
from ..._rollout.model.request import GroupRequest
from ..._rollout.model.rollback_record import RollbackRecord
from ..._user_data import kubelet_flags
from ..definition import render
from ..definition.backend import GroupBackend, TagPatch
from ..definition.inheritance import compute_default_sizes
from ..definition.render import GroupDefinition
from ..definition.resolved_spec import InstanceTypesByName, ResolvedSpec
from ..definition.template_names import build_template_name
from ..discovery.subnets import get_vpc_id, select_subnets
from ..spec import tags
from ..spec.edit import MIXED_POLICY_FIELD, SpecEdit
from ..spec.fields import GROUP_LEVEL_FIELDS, SECURITY_GROUP_FIELDS, SIZE_FIELDS, USER_DATA_FIELDS
from ..spec.settings import get_aws_spec, get_subnet_ids, get_version_alias, is_karpenter_spec
from ..spec.shorthands import get_infrastructure_tags
from .node_settings import read_user_data_settings
from .plain_user_data import find_unknown_fields, merge_given_fields, render_user_data, validate_label_keys

_NON_INHERITED_FIELDS = (
    "suspendProcesses",
    "warmPool",
    MIXED_POLICY_FIELD,
    "maxPrice",
    "capacityRebalance",
    "instanceProtection",
)
_WORKLOAD_SPECIFIC_FIELDS = (*SIZE_FIELDS, "nodeLabels", "taints", "externalLoadBalancers", "cpuCredits")
_CLONED_GROUP_KEYS = (
    "HealthCheckGracePeriod",
    "TerminationPolicies",
    "DefaultCooldown",
    "ServiceLinkedRoleARN",
    "EnabledMetrics",
)
_UNSUPPORTED_FIELDS = frozenset(NODE_CONFIG_FIELDS) - {"nodeLabels", "taints"} | {
    *USER_DATA_FIELDS,
    "autoscale",
    "autoscalePriority",
    "rollingUpdate",
    "rootVolumeDeleteOnTermination",
    "zones",
}
_UNKNOWN_VALUE = "(unknown)"
_MAX_TAG_LENGTH = 256
_MAX_BASE_NAME_LENGTH = 120
"""Of a template name, before its numeric suffix."""


class PlainBackend(GroupBackend):
    @override
    def read_current_spec(self, group: Group) -> Json:
        return get_aws_spec(group)

    @override
    def find_unknown_fields(self, group: Group) -> dict[str, str]:
        return find_unknown_fields(get_user_data(get_template_data(group.launch.source)))

    @override
    def find_image_reference(self, group: Group, spec: Json) -> str:
        template = self.cluster.cache.inventory.templates.get(group.launch.source.template_id or "", {})
        image_id, _, reference = parse_tags(template.get("Tags")).get(tags.IMAGE_SOURCE_TAG, "").partition(" ")
        return reference if image_id == spec.get("image") else super().find_image_reference(group, spec)

    @override
    def read_spec_for_edit(self, group: Group, edit: SpecEdit) -> Json:
        spec = self.read_current_spec(group)
        if MIXED_POLICY_FIELD in spec or not (
            edit.machine_types or edit.use_spot or edit.values.get(MIXED_POLICY_FIELD)
        ):
            return spec
        # An interrupted conversion of a spot template to a mixed instances policy leaves the price in a tag.
        template = self.cluster.cache.inventory.templates.get(group.launch.source.template_id or "", {})
        price = parse_tags(template.get("Tags")).get(tags.SPOT_PRICE_TAG)
        return spec if price is None else {"maxPrice": price} | spec

    @override
    def build_inherited_spec(self, name: str, source_group: Group, edit: SpecEdit) -> Json:
        excluded = (*_NON_INHERITED_FIELDS, *(_WORKLOAD_SPECIFIC_FIELDS if source_group.role == Role.NODE else ()))
        spec = {field: value for field, value in self.read_current_spec(source_group).items() if field not in excluded}
        # The source group's node template tags would misinform the cluster autoscaler about this group.
        cloud_labels = {
            key: name if key == "Name" else value
            for key, value in spec.get("cloudLabels", {}).items()
            if "/node-template/" not in key and not key.startswith("eks:nodegroup")
        }
        return spec | {"cloudLabels": cloud_labels}

    @override
    def expand_manifest(self, base_spec: Json, values: Json) -> Json:
        if "cloudLabels" not in values:
            return values
        return values | {"cloudLabels": get_infrastructure_tags(base_spec) | values["cloudLabels"]}

    @override
    def apply_creation_defaults(self, spec: Json, edit: SpecEdit) -> Json:
        return compute_default_sizes(spec, edit) | merge_given_fields(spec, edit)

    @override
    def apply_defaults(self, spec: Json, instance_types: InstanceTypesByName) -> Json:
        return {"nodeLabels": {}, "cloudLabels": {}, "taints": [], **spec}

    @override
    def build_asg_name(self, name: str, spec: Json) -> str:
        return name

    @override
    def get_initial_scope(self, resolved: ResolvedSpec) -> EditScope:
        return resolved.scope if resolved.group else resolved.scope.include_fields(*SPEC_FIELDS)

    @override
    def get_final_scope(self, resolved: ResolvedSpec) -> EditScope:
        """The source spec is read from AWS, so an equal value needs no write."""
        if not resolved.group:
            return resolved.scope
        return resolved.scope.filter_fields(lambda name: resolved.spec.get(name) != resolved.source_spec.get(name))

    @override
    def resolve_subnets(self, source_group: Group, references: Sequence[str]) -> dict[str, Subnet]:
        """By id. A zone means the subnet that the group uses there, or else one that is as public as the group's."""
        cluster = self.cluster
        vpc_id = get_vpc_id(cluster.catalog, source_group)
        subnets = {subnet.id: subnet for subnet in cluster.catalog.subnets.values() if subnet.vpc == vpc_id}
        own_ids = [subnet_id for subnet_id in get_subnet_ids(source_group.raw) if subnet_id in subnets]
        own_visibilities = {subnets[subnet_id].public for subnet_id in own_ids}
        similar_ids = [subnet.id for subnet in subnets.values() if subnet.public in own_visibilities]
        cluster_ids = {subnet_id for raw in cluster.cache.described_groups for subnet_id in get_subnet_ids(raw)}
        preferences = [
            own_ids,
            [subnet_id for subnet_id in similar_ids if subnet_id in cluster_ids],
            [subnet_id for subnet_id in similar_ids if CLUSTER_TAG_PREFIX + cluster.name in subnets[subnet_id].tags],
            similar_ids,
        ]
        return select_subnets(subnets, references, preferences, f"Use a subnet of VPC {vpc_id}")

    @override
    def sort_subnet_names(self, names: list[str]) -> list[str]:
        return sorted(names)

    @override
    def resolve_image(self, reference: str) -> tuple[Image, str]:
        image = self.cluster.catalog.get_image(reference)
        return image, reference if reference.startswith("resolve:") else image.id

    @override
    def validate_spec(self, resolved: ResolvedSpec, changed_fields: set[str]) -> Iterator[str]:
        spec = resolved.spec
        if not resolved.group and not re.fullmatch(r"[\w.()/-]{3,128}", resolved.name):
            yield f"{resolved.name!r} is not a valid name for a group. Use 3 to 128 letters, digits and dashes."
        options = [to_snake_case(name) for name in sorted(changed_fields & _UNSUPPORTED_FIELDS)]
        options += [f"warm_pool.{to_snake_case(key)}" for key in sorted(spec.get("warmPool", {}).keys() - SIZE_FIELDS)]
        for option in options:
            yield f"Only kops groups have {option}, and this is a plain Auto Scaling group. Remove {option}."
        if is_karpenter_spec(spec):
            yield "manager is Karpenter, which manages its own instances. Remove this group from the call."
        yield from validate_label_keys(resolved)

    @override
    def is_reserved_tag(self, key: str) -> bool:
        return tags.is_reserved(key)

    @override
    def get_template_instance_type(self, resolved: ResolvedSpec, definition: GroupDefinition) -> str | None:
        return definition.template_data.get("InstanceType")

    @override
    def render_definition(self, resolved: ResolvedSpec) -> GroupDefinition:
        launched_keys = (
            key
            for data in render.list_instance_template_data(resolved.source_group)
            for key in kubelet_flags.read_labels(get_user_data(data)) or ()
        )
        tagged_labels = labels = render.render_label_patch(resolved, launched_keys, _get_label_scope(resolved))
        # Running Nodes get only the labels that the call names, and the autoscaler's tags describe new Nodes.
        resolved = replace(resolved, spec=merge_given_fields(resolved.spec, resolved.edit))
        if resolved.group:  # It need not have label tags, so only changed labels are written to tags.
            tagged_labels = compute_patch(
                resolved.effective_source_spec["nodeLabels"], resolved.effective_spec["nodeLabels"]
            )
        tag_patch = render.render_tag_patch(resolved, resolved.source_group.tags, tagged_labels, tags.is_infrastructure)
        data = render.render_template_data(resolved, _apply_spec_to_template, tag_patch, adds_tags=not resolved.group)
        return GroupDefinition(
            render.render_group(resolved, tag_patch, _CLONED_GROUP_KEYS), data, None, labels, tag_patch
        )

    @override
    def can_edit_template(self, asg_name: str, template_id: str) -> bool:
        return self._list_template_users(template_id) == [asg_name]

    @override
    def finalize_version_change(
        self, change: TemplateVersionChange, resolved: ResolvedSpec, definition: GroupDefinition, *, has_new_data: bool
    ) -> TemplateVersionChange:
        group, tag_patch = resolved.source_group, _plan_spot_price_tag(resolved)
        if has_new_data and resolved.edit.template_data is None:
            tag_patch[PREVIOUS_VERSION_TAG] = str(group.launch.source.version)
            tag_patch |= _plan_image_source_tag(resolved)
        return replace(change, tags=tag_patch, make_default=has_new_data and get_version_alias(group.raw) == "$Default")

    @override
    def find_dedicated_template(self, asg_name: str) -> tuple[str, Mapping[str, Any] | None]:
        base_name = name = build_template_name(asg_name, _MAX_BASE_NAME_LENGTH)
        suffixes = itertools.count(2)
        while template := templates.find_template(self.cluster.session.aws, name):
            is_owned = parse_tags(template.get("Tags")).get(tags.OWNER_TAG) == asg_name
            if is_owned and set(self._list_template_users(template["LaunchTemplateId"])) <= {asg_name}:
                break
            name = f"{base_name}-{next(suffixes)}"
        return name, template

    @override
    def build_dedicated_template_tags(self, resolved: ResolvedSpec, definition: GroupDefinition) -> TagPatch:
        previous_version = {PREVIOUS_VERSION_TAG: "1"} if resolved.group else {}
        return {tags.OWNER_TAG: resolved.asg_name, **previous_version, **_plan_image_source_tag(resolved)}

    @override
    def plan_lifecycle_hooks(self, resolved: ResolvedSpec) -> Mapping[str, Json | None]:
        if resolved.group:
            return {}
        return GroupClient(self.cluster.session.aws, resolved.source_group.asg_name).describe_lifecycle_hooks()

    @override
    def format_spec_diff(self, resolved: ResolvedSpec, aws_specs: tuple[Json, Json], launch: LaunchSpec) -> list[str]:
        before, after = (_mark_unknown_fields(spec) for spec in aws_specs)
        changes = list_field_changes(before, after)
        if (old_zones := resolved.source_group.launch.zones) != launch.zones:
            changes.append(FieldChange("zones", ", ".join(sorted(old_zones)), ", ".join(sorted(launch.zones))))
        return [change.format_line() for change in changes]

    @override
    def add_group_readers(self, request: GroupRequest, definition: GroupDefinition | None = None) -> GroupRequest:
        reader = NodeSettingsReader(
            lambda: read_user_data_settings((request.launch or request.group.launch).source.data),
            lambda instance: read_user_data_settings(instance.launch_source.data),
        )
        return replace(request, node_settings=reader)

    @override
    def get_previous_values(self, resolved: ResolvedSpec, aws_specs: tuple[Json, Json]) -> Json:
        return {name: aws_specs[0].get(name) for name in compute_patch(*aws_specs).keys() & GROUP_LEVEL_FIELDS}

    @override
    def is_node_group(self, record: RollbackRecord) -> bool:
        return record.node_group

    def _list_template_users(self, template_id: str) -> list[str]:
        return list_referencing_groups(self.cluster.cache.region_groups, "LaunchTemplateId", template_id)


def _mark_unknown_fields(spec: Json) -> Json:
    """The tags stand in for such a field, if the group has any."""
    return dict.fromkeys(find_unknown_fields(spec.get("userData", b"")), _UNKNOWN_VALUE) | spec


def _get_label_scope(resolved: ResolvedSpec) -> EditScope:
    """The final scope omits unchanged labels, which running Nodes may still lack."""
    edit = resolved.edit
    if "nodeLabels" not in edit.values:
        return resolved.scope
    labels = edit.values["nodeLabels"]
    replaces_all = "nodeLabels" in edit.replaced_fields or edit.metadata is not None or not labels
    return EditScope({"nodeLabels": None if replaces_all else frozenset(labels)})


def _apply_spec_to_template(resolved: ResolvedSpec, data: Json) -> Json:
    spec, scope = resolved.effective_spec, resolved.scope
    if scope.has_any_field(MIXED_POLICY_FIELD):
        scope = scope.include_fields(*SPOT_FIELDS)
    fields = render.filter_fields_by_scope({name: spec.get(name) for name in TEMPLATE_DATA_FIELDS}, scope)
    if MIXED_POLICY_FIELD in spec and scope.has_any_field("maxPrice"):
        fields["maxPrice"] = None
    if scope.has_any_field(*SECURITY_GROUP_FIELDS):
        security_groups = [spec.get("securityGroupOverride"), *spec.get("additionalSecurityGroups", ())]
        fields["securityGroups"] = list(filter(None, security_groups))
    if not resolved.group:  # Inherited values are already in `data`, and may not suit the new instance type.
        fields = {
            name: value
            for name, value in fields.items()
            if value != resolved.source_spec.get(name) or name == "maxPrice"
        }
    return apply_fields(data, fields | render_user_data(resolved), resolved.image)


def _plan_image_source_tag(resolved: ResolvedSpec) -> TagPatch:
    if not (image := resolved.image):
        return {}
    reference = resolved.edit.values.get("image") or resolved.edit.images.get(image.architecture, "")
    value = f"{image.id} {reference}"
    return {tags.IMAGE_SOURCE_TAG: value} if reference.startswith("ssm:") and len(value) <= _MAX_TAG_LENGTH else {}


def _plan_spot_price_tag(resolved: ResolvedSpec) -> TagPatch:
    is_mixed = MIXED_POLICY_FIELD in resolved.spec
    if is_mixed and MIXED_POLICY_FIELD not in resolved.source_spec:
        return {tags.SPOT_PRICE_TAG: resolved.source_spec.get("maxPrice")}
    is_obsolete = is_mixed or resolved.scope.has_any_field("maxPrice") or resolved.edit.template_data
    return {tags.SPOT_PRICE_TAG: None} if is_obsolete else {}
