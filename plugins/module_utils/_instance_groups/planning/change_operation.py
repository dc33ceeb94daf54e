"""What the change record stores of an instance_group call, so that `resume` can repeat it without its arguments."""

from collections.abc import Iterator

from ..._rollout.model.change_record import ChangeKind, ChangeOperation, GroupOperation, StoredEdit, is_storable_value
from ..._rollout.model.rollback_record import compute_digest
from ..definition.change import GroupChange
from ..spec.fields import SIZE_FIELDS
from .plan import InstanceGroupPlan


def build_change_operation(plan: InstanceGroupPlan) -> ChangeOperation:
    """The engine adds the groups that only have nodes to replace."""
    request, replaced_names = plan.request, {item.group.asg_name for item in plan.group_requests if item.replace}
    groups = {
        change.asg_name: _build_group_operation(change, replaces_nodes=change.asg_name in replaced_names)
        for change in plan.changes
        if change.has_writes or (request.resumed_edits is not None and change.observed_group)
    }
    for deletion in plan.deletions:
        if deletion.has_writes:
            group = deletion.group and plan.cluster.get_baseline_group(deletion.group)
            created_at, sizes = (group.created_at, group.sizes) if group else (None, None)
            groups[deletion.asg_name] = GroupOperation(deletion.name, created_at, sizes, is_deleted=True)
    kind = ChangeKind.ROLLBACK if request.state == "rolled_back" else ChangeKind.DEFINITION
    return ChangeOperation(kind, groups, request.allow_external_owner, request.allow_undrained_spot)


def list_superseded_groups(plan: InstanceGroupPlan) -> Iterator[str]:
    """Yield the groups with no journal whose recorded change `plan` finishes or replaces."""
    if not plan.kubernetes.client:
        return
    changes = plan.cluster.cache.changes_by_group
    has_expired_leases = bool((plan.leases and plan.leases.expired_leases) or (plan.rollout and plan.rollout.has_work))
    yield from (deletion.asg_name for deletion in plan.deletions if deletion.asg_name in changes)
    for change in plan.changes:
        if change.asg_name not in changes or change.asg_name in plan.kubernetes.journals:
            continue
        operation, edit, group = (
            changes[change.asg_name].operation.groups[change.asg_name],
            change.resolved.edit,
            change.observed_group,
        )
        sets_sizes = bool(edit.values.keys() & SIZE_FIELDS) or edit.desired_capacity is not None
        if operation.removes_capacity:
            is_superseded = sets_sizes and (change.has_writes or has_expired_leases)
        else:
            is_superseded = not group or change.launch != group.launch
        if is_superseded:
            yield change.asg_name


def _build_group_operation(change: GroupChange, *, replaces_nodes: bool) -> GroupOperation:
    group, edit = change.resolved.group, change.resolved.edit
    return GroupOperation(
        change.name,
        group.created_at if group else None,
        group.sizes if group else None,
        replaces_nodes,
        shrink_sizes=change.sizes if change.is_lowering_sizes else None,
        desired_capacity=edit.desired_capacity,
        edit=_build_stored_edit(change) if change.has_writes else None,
    )


def _build_stored_edit(change: GroupChange) -> StoredEdit:
    edit = change.resolved.edit
    if edit.template_data is not None:  # A rollback is planned from its own record.
        return StoredEdit()
    values = {name: value for name, value in edit.values.items() if is_storable_value(name, value)}
    return StoredEdit(
        values,
        tuple(sorted(edit.replaced_fields)),
        edit.metadata,
        edit.like,
        edit.machine_types,
        edit.images,
        edit.use_spot,
        change.launch.source.image if values.get("image") or edit.images else None,
        {name: compute_digest(value) for name, value in edit.values.items() if name not in values},
    )
