"""The kops backend's pure rendering of a resolved spec, which must equal what kops itself would write."""

from functools import partial

from ..._aws.model import KOPS_GROUP_TAG, Role
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._kops import yaml_text
from ..._kops.node_config import NODE_CONFIG_FIELDS, update_node_config
from ..._kops.rules import GPU_LABEL, KopsRules
from ..._kops.store import StateFile
from ..._launch_templates import data as template_data
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.parsers import to_snake_case
from ..._user_data import kops_script
from ..definition import render
from ..definition.render import GroupDefinition
from ..definition.resolved_spec import ResolvedSpec
from ..spec import tags
from ..spec.edit import MIXED_POLICY_FIELD
from ..spec.fields import SECURITY_GROUP_FIELDS

_GROUP_METRICS = [
    *(f"Group{name}" for name in ("DesiredCapacity", "MaxSize", "MinSize")),
    *(f"Group{state}Instances" for state in ("InService", "Pending", "Standby", "Terminating", "Total")),
]
_WARM_POOL_METRICS = [
    "WarmPoolMinSize",
    *(f"WarmPool{state}Capacity" for state in ("Desired", "Pending", "Terminating", "Warmed", "Total")),
    *(f"GroupAndWarmPool{state}Capacity" for state in ("Desired", "Total")),
]
_DEPENDENT_FIELDS = {
    "subnets": ("associatePublicIp",),
    MIXED_POLICY_FIELD: template_data.SPOT_FIELDS,
    "maxPrice": template_data.SPOT_FIELDS,
    "rootVolumeType": ("rootVolumeIops", "rootVolumeThroughput"),
    "rootVolumeEncryption": ("rootVolumeEncryptionKey",),
}
"""The template fields to recompute when the call names the key."""


def render_kops_definition(rules: KopsRules, resolved: ResolvedSpec, config_file: StateFile) -> GroupDefinition:
    """`config_file` is the stored node config of the source group."""
    labels = render.render_label_patch(resolved, _list_launched_label_keys(resolved), resolved.scope)
    tag_patch = _render_tag_patch(resolved, labels)
    node_config = _render_node_config(rules, resolved, config_file)
    data = render.render_template_data(resolved, partial(_apply_spec_to_template, rules), tag_patch, adds_tags=True)
    if data:
        data = _update_user_data(resolved, data, node_config)
    # A running instance keeps its hardware, and so the label that kops derives from it.
    if not any(GPU_LABEL in spec.get("nodeLabels", {}) for spec in (resolved.source_spec, resolved.spec)):
        labels.pop(GPU_LABEL, None)
    return GroupDefinition(_render_group(resolved, tag_patch), data, node_config, labels, tag_patch)


def _list_launched_label_keys(resolved: ResolvedSpec) -> list[str]:
    group, cloud_labels = resolved.source_group, resolved.effective_spec["cloudLabels"]
    tag_sets = [
        group.tags,
        *map(template_data.get_instance_tags, [group.launch.source.data, *render.list_instance_template_data(group)]),
        *(instance.tags for instance in group.current_instances),
    ]
    keys = (key for tag_set in tag_sets for key in tags.extract_prefixed_tags(tags.LABEL_PREFIX, tag_set))
    return [key for key in keys if tags.LABEL_PREFIX + key not in cloud_labels]


def _render_tag_patch(resolved: ResolvedSpec, labels: Json) -> Json:
    template_tags = template_data.get_instance_tags(get_template_data(resolved.source_group.launch.source))
    current_tags = template_tags | dict(resolved.source_group.tags)

    def is_protected(key: str) -> bool:
        # A template tag that kops does not derive came from a spec.
        return tags.is_derived(key) if key in template_tags else tags.is_infrastructure(key)

    patch = render.render_tag_patch(resolved, current_tags, labels, is_protected)
    if resolved.group:
        return patch
    non_kops_keys = [key for key in current_tags if template_tags and key not in template_tags]
    return dict.fromkeys(non_kops_keys) | patch | {"Name": resolved.asg_name, KOPS_GROUP_TAG: resolved.name}


def _render_node_config(rules: KopsRules, resolved: ResolvedSpec, config_file: StateFile) -> bytes | None:
    spec, scope, transform = resolved.spec, resolved.scope, resolved.edit.node_config_transform
    if config_file.content is None:
        options = [
            to_snake_case(name) for name in NODE_CONFIG_FIELDS if spec.get(name) != resolved.source_spec.get(name)
        ]
        if resolved.source_group.role != Role.BASTION and (options or not resolved.group):
            raise PreconditionError(
                f"The state store has no node config for {resolved.source_group.name}, as before kops 1.22, so "
                f"{', '.join(options) or 'a new group'} cannot be applied. Upgrade the cluster with kops first."
            )
        return None
    if not (scope.has_any_field("machineType", "warmPool", *NODE_CONFIG_FIELDS) or transform):
        return config_file.content
    document = update_node_config(
        config_file.document, rules, resolved.effective_source_spec, resolved.effective_spec, scope
    )
    if scope.has_any_field("warmPool") and "warmPool" not in spec and "warmPool" not in rules.cluster_spec:
        document.pop("warmPoolImages", None)
    if not resolved.group and "etcdManifests" in document:
        old_suffix, new_suffix = f"-{resolved.source_group.name}.yaml", f"-{resolved.name}.yaml"
        document["etcdManifests"] = [path.replace(old_suffix, new_suffix) for path in document["etcdManifests"]]
    if transform:
        document = transform(document)
    return config_file.content if document == config_file.document else yaml_text.dump_document(document)


def _apply_spec_to_template(rules: KopsRules, resolved: ResolvedSpec, data: Json) -> Json:
    spec, scope = resolved.effective_spec, resolved.scope
    scope = scope.include_fields(
        *(field for name, fields in _DEPENDENT_FIELDS.items() if scope.has_any_field(name) for field in fields)
    )
    fields = render.filter_fields_by_scope(rules.build_template_fields(spec), scope)
    if "iam" not in spec and "iam" not in resolved.source_spec:  # kops truncates a long default name by its own rule.
        fields.pop("iam", None)
    if scope.has_any_field("image") and resolved.image:
        fields["image"] = resolved.image.id
    primary_security_group = spec.get("securityGroupOverride") or resolved.role_security_group
    if primary_security_group and scope.has_any_field(*SECURITY_GROUP_FIELDS):
        fields["securityGroups"] = [
            primary_security_group,
            *rules.get_api_security_groups(spec),
            *spec.get("additionalSecurityGroups", ()),
        ]
    result = template_data.apply_fields(data, fields, resolved.image)
    if result.get("InstanceType") != data.get("InstanceType") and (
        instance_type := resolved.instance_types[spec["machineType"]]
    ):
        result = template_data.set_instance_store_disks(result, instance_type.local_disk_count)
    uses_ipv6 = any("ipv6CIDR" in rules.subnets[name] for name in resolved.subnets)
    if resolved.subnets and uses_ipv6 != (data.get("MetadataOptions", {}).get("HttpProtocolIpv6") == "enabled"):
        result = template_data.set_ipv6(result, uses_ipv6)
    return result


def _update_user_data(resolved: ResolvedSpec, data: Json, node_config: bytes | None) -> Json:
    script = current_script = template_data.get_user_data(data)
    if resolved.scope.has_any_field("additionalUserData"):
        script = kops_script.replace_additional_parts(script, resolved.spec.get("additionalUserData", ()))
    if resolved.scope.has_any_field("compressUserData"):
        script = kops_script.set_compression(script, resolved.spec.get("compressUserData", False))
    if not resolved.group:
        script = kops_script.replace_setting(script, "InstanceGroupName", yaml_text.format_scalar(resolved.name))
    # On every run, as no new instance can join while the hash does not match.
    if node_config is not None and kops_script.read_setting(script, kops_script.CONFIG_HASH_SETTING):
        config_hash = kops_script.compute_config_hash(node_config)
        script = kops_script.replace_setting(script, kops_script.CONFIG_HASH_SETTING, config_hash)
    return data if script == current_script else template_data.apply_fields(data, {"userData": script})


def _render_group(resolved: ResolvedSpec, tag_patch: Json) -> Json:
    group = render.render_group(resolved, tag_patch)
    toggles_warm_pool = ("WarmPoolConfiguration" in group) != ("WarmPoolConfiguration" in resolved.source_group.raw)
    if resolved.is_being_created or toggles_warm_pool:
        metrics = _GROUP_METRICS + (_WARM_POOL_METRICS if resolved.effective_spec["warmPool"] is not None else [])
        group["EnabledMetrics"] = [{"Metric": name, "Granularity": "1Minute"} for name in metrics]
    return group
