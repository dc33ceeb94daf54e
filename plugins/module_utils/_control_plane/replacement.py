"""Prepares a healthy control plane for the replacement of its nodes in a rolling update."""

from collections.abc import Iterator

from .._aws import control_plane_tags
from .._aws.client import AwsClient
from .._common.errors import PreconditionError
from .._common.json_types import Json
from .admission_probe import find_permission_errors
from .backups.phases import find_storage_errors
from .backups.store import find_ephemeral_destination_error
from .health import describe_failure_tolerance
from .migration import Migration
from .state import ControlPlaneState
from .verification import find_health_errors, require_identity

_MIN_NODE_COUNT = 3


def prepare_replacement(migration: Migration, *, preview: bool) -> Json:
    """Groups that version 0.1.0 migrated have no identity tag, and those that it did not are not pinned either."""
    state = migration.state
    require_identity(migration)
    errors = [
        f"{node.label} has not joined etcd. Run repair_control_plane first."
        for node in state.existing_nodes
        if not node.is_joined
    ] or list(find_health_errors(migration))
    if len(state.existing_nodes) < _MIN_NODE_COUNT:
        errors.append(
            f"Cluster {migration.request.cluster} has {len(state.existing_nodes)} control-plane nodes, so etcd would "
            "lose its quorum. Run migrate_to_multi_master first."
        )
    errors += _find_setting_errors(migration, preview=preview)
    if errors:
        raise PreconditionError(*errors, describe_failure_tolerance(migration.host_reports))
    user_data_steps = list(migration.provisioner.plan_user_data_steps())
    lines = [
        f"Tag {group.name} with the cluster's identity, and pin it to its instance\n"
        for group in state.existing_groups
        if group.name not in state.identity_tags or not control_plane_tags.is_pinned_to_instance(group)
    ]
    if lines and not preview:
        protect_groups(migration.session.aws, state, migration.identity)
    for step in user_data_steps:
        lines.append(f"{step.description[0].upper()}{step.description[1:]}\n")
        if step.run and not preview:
            step.run()
    return {"changed": bool(lines), "diff": {"prepared": "".join(lines)}}


def check_replacement(migration: Migration, *, preview: bool) -> Json:
    """For a control plane in which a replacement has begun, and whose members are therefore not all healthy."""
    if errors := list(_find_setting_errors(migration, preview=preview)):
        raise PreconditionError(*errors)
    return {"changed": False}


def _find_setting_errors(migration: Migration, *, preview: bool) -> Iterator[str]:
    # The source host's copy is no substitute, because the roll terminates that host.
    if destination_error := find_ephemeral_destination_error(migration.request.backup.destination):
        yield destination_error
    else:
        yield from find_storage_errors(migration)
    if not preview:
        yield from find_permission_errors(migration.session.kube)


def protect_groups(aws: AwsClient, state: ControlPlaneState, identity: str | None) -> None:
    """Record the identity, and keep traffic from any instance that replaces a joined one."""
    groups = [group for group in state.existing_groups if group.name not in state.identity_tags]
    if groups and identity:
        control_plane_tags.record_tags(aws, groups, {control_plane_tags.IDENTITY_TAG: identity})
    for group in state.existing_groups:
        if control_plane_tags.has_joined(group) and not control_plane_tags.is_pinned_to_instance(group):
            control_plane_tags.pin_to_instance(aws, group)
