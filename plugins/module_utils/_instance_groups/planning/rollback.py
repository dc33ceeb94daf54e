"""The launch definition from before a group's last change, stored in the cluster so that any client can restore it."""

from collections.abc import Container, Mapping
from dataclasses import asdict, replace
from typing import Any

from ..._aws import templates
from ..._aws.model import Group
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._drift import list_drift_reasons
from ..._kubernetes.client import KubernetesClient
from ..._kubernetes.decoding import decode_dataclass
from ..._kubernetes.records import Record
from ..._launch_templates.data import get_user_data
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.parsers import to_snake_case
from ..._manifests.schema import SECRET_FIELDS
from ..._rollout.model.rollback_record import RollbackRecord, compute_digest, open_rollback_store
from ..._user_data.kops_script import read_additional_parts
from ..backends.selection import select_backend
from ..definition.backend import GroupBackend
from ..definition.change import GroupChange
from ..discovery.cluster_groups import ClusterGroups
from ..spec.edit import SpecEdit
from ..spec.fields import LAUNCH_FIELDS
from ..spec.settings import read_spec


def build_rollback_record(change: GroupChange, node_instance_ids: Container[str] = ()) -> RollbackRecord | None:
    """Return None unless the call changes the launch definition."""
    resolved, template_change = change.resolved, change.template_change
    if (
        not (resolved.group and template_change)
        or resolved.is_being_created
        or resolved.edit.template_data is not None
        or not resolved.scope.has_any_field(*LAUNCH_FIELDS)
    ):
        return None
    stored_specs = change.backend.get_stored_specs(resolved)
    digests_before, digests_after = map(_compute_field_digests, change.aws_specs, stored_specs, strict=True)
    if digests_before == digests_after:
        return None
    values, instances = change.backend.get_previous_values(resolved, change.aws_specs), resolved.group.current_instances
    return RollbackRecord(
        template_change.name,
        1 if template_change.initial_version_data is not None else resolved.group.launch.source.version or 1,
        {name: value for name, value in values.items() if name not in SECRET_FIELDS},
        sorted(values.keys() & SECRET_FIELDS),
        digests_before,
        digests_after,
        node_group=not instances or any(instance.id in node_instance_ids for instance in instances),
    )


def save_rollback_record(kube: KubernetesClient, asg_name: str, new: RollbackRecord, stored: Record | None) -> None:
    """The rerun of an interrupted change keeps the values of the `stored` record."""
    if stored and is_same_change(old := decode_dataclass(RollbackRecord, stored.content), new):
        new = replace(old, change_number=new.change_number, changed_groups=new.changed_groups)
        if new == old:
            return
    open_rollback_store(kube).save(asg_name, asdict(new), stored.resource_version if stored else None)


def is_same_change(old: RollbackRecord, new: RollbackRecord) -> bool:
    return old.digests_after == new.digests_after and old.matches_digests(new.digests_before)


def build_undo_edit(change: GroupChange) -> SpecEdit | None:
    """Return the edit that reverts a change of this run, without a stored record."""
    if not change.resolved.group or not change.template_change:
        return None
    source = change.resolved.group.launch.source
    version = (source.template_id, source.version) if source.template_id and source.version else None
    values = change.backend.get_previous_values(change.resolved, change.aws_specs)
    return _build_restore_edit(values, get_template_data(source), version)


def build_rollback_edit(cluster: ClusterGroups, group: Group) -> SpecEdit:
    """Return the edit that reverts the group's recorded change."""
    advice, listing = "Run instance_group with the earlier values instead.", cluster.cache.rollback_listing
    if errors := listing.get_errors([group.asg_name]):
        raise PreconditionError(*errors)
    if group.asg_name not in listing.records:
        raise PreconditionError(f"Group {group.name} has no recorded change to roll back. {advice}")
    record = decode_dataclass(RollbackRecord, listing.records[group.asg_name].content)
    current_digests = _compute_field_digests(
        read_spec(group.raw, get_template_data(group.launch.source)),
        select_backend(cluster, group).read_stored_spec(group.name) or {},
    )
    if not record.matches_digests(current_digests):
        raise PreconditionError(
            f"Group {group.name} has been changed in another way since its last recorded change. {advice}"
        )
    template = templates.find_template(cluster.session.aws, record.template_name)
    data = template and cluster.cache.inventory.get_version_data(template["LaunchTemplateId"], record.template_version)
    if not (template and data):
        if current_digests == record.digests_before:
            return SpecEdit()
        raise PreconditionError(
            f"Group {group.name}: version {record.template_version} of template {record.template_name} has been "
            f"deleted. {advice}"
        )
    values = dict(record.previous_values)
    if "additionalUserData" in record.redacted_fields:
        values["additionalUserData"] = read_additional_parts(get_user_data(data))
    if missing_options := [to_snake_case(name) for name in record.redacted_fields if name not in values]:
        raise PreconditionError(
            f"Group {group.name}: the earlier {', '.join(missing_options)} may contain secrets, so it was not "
            f"recorded. {advice}"
        )
    return _build_restore_edit(values, data, (template["LaunchTemplateId"], record.template_version))


def is_revert(change: GroupChange, stored: Record | None) -> bool:
    """Whether `change` gives the group the values that it had before the recorded change."""
    if not (stored and (planned := build_rollback_record(change))):
        return False
    recorded = decode_dataclass(RollbackRecord, stored.content)
    return (planned.digests_before, planned.digests_after) == (recorded.digests_after, recorded.digests_before)


def list_reverted_instances(backend: GroupBackend, group: Group, stored: Record | None) -> frozenset[str]:
    """Return the instances of the definition to be rolled back, if the group is known to launch Nodes."""
    if not (stored and backend.is_node_group(decode_dataclass(RollbackRecord, stored.content))):
        return frozenset()
    return frozenset(
        instance.id for instance in group.current_instances if not list_drift_reasons(group.launch, instance)
    )


def _build_restore_edit(values: Json, data: Mapping[str, Any], version: tuple[str, int] | None) -> SpecEdit:
    return SpecEdit(values, frozenset(values), template_data=data, template_version=version)


def _compute_field_digests(aws_spec: Json, stored_spec: Json) -> dict[str, str]:
    return {
        f"{origin} {name}": compute_digest(value)
        for origin, spec in (("aws", aws_spec), ("kops", stored_spec))
        for name, value in spec.items()
        if name in LAUNCH_FIELDS
    }
