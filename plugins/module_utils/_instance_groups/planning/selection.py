"""Determines the groups that an instance_group call changes, creates and deletes."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from ..._aws.model import Role
from ..._common.errors import PreconditionError, find_similar_names, format_suggestions
from ..._kops.rules import get_kops_role
from ..definition.backend import GroupBackend
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.request import InstanceGroupRequest
from ..spec.edit import MIXED_POLICY_FIELD, SpecEdit
from ..spec.settings import is_karpenter_spec
from .last_change import list_last_changed_groups


@dataclass(frozen=True)
class GroupSelection:
    edits: dict[str, SpecEdit] = field(default_factory=dict)
    names_to_delete: list[str] = field(default_factory=list)
    unlisted_names: list[str] = field(default_factory=list)
    """The node groups that the call's manifests omit."""
    errors: list[str] = field(default_factory=list)


def needs_group_roles(backend: GroupBackend, request: InstanceGroupRequest) -> bool:
    """Whether roles decide which groups are changed, pruned or cloned."""
    creates_group = (
        request.name
        and request.state == "present"
        and backend.get_short_name(request.name) not in backend.cluster.list_group_names()
    )
    return bool(request.roles or request.manifests or creates_group)


def select_groups(backend: GroupBackend, request: InstanceGroupRequest) -> GroupSelection:
    if (resumed := request.resumed_edits) is not None:
        backend.prefetch_groups(list(resumed))
        deleted_names = [name for name, edit in resumed.items() if edit is None]
        return GroupSelection({name: edit for name, edit in resumed.items() if edit is not None}, deleted_names)
    if request.state == "rolled_back" and not (request.name or request.names or request.roles):
        request = replace(request, names=list_last_changed_groups(backend.cluster))
    cluster, edits, errors = backend.cluster, _build_edits_by_group(backend, request), []
    backend.prefetch_groups(list(edits))
    if request.state == "absent":
        return GroupSelection(names_to_delete=list(edits))
    missing_names = [name for name in edits if not cluster.find_group(name)]
    if request.names or request.state == "rolled_back":
        errors, edits = cluster.validate_names(missing_names), _exclude_groups(edits, missing_names)
    elif request.name and missing_names and not _is_creation_request(backend, request.name, request.edit):
        errors = [f"{error} To create it, set machine_type or like." for error in cluster.validate_names(missing_names)]
        edits = {}
    unlisted_names = _find_unlisted_groups(backend, edits) if request.manifests else []
    karpenter_names = [
        name for name in missing_names if name in edits and is_karpenter_spec(backend.read_stored_spec(name))
    ]
    errors += [
        f"Group {name} has manager=Karpenter, and no Auto Scaling group. Change it with kops."
        for name in karpenter_names
        if edits[name].values != backend.read_stored_spec(name)
    ]
    names_to_delete = unlisted_names if request.prune else []
    return GroupSelection(_exclude_groups(edits, karpenter_names), names_to_delete, unlisted_names, errors)


def _build_edits_by_group(backend: GroupBackend, request: InstanceGroupRequest) -> dict[str, SpecEdit]:
    if request.manifests:
        return {
            backend.get_short_name(manifest.name): SpecEdit(
                manifest.spec, metadata=manifest.metadata, like=request.edit.like
            )
            for manifest in request.manifests
        }
    if request.roles:
        return dict.fromkeys(_list_names_by_role(backend.cluster, request), request.edit)
    return dict.fromkeys(map(backend.get_short_name, [request.name] if request.name else request.names), request.edit)


def _list_names_by_role(cluster: ClusterGroups, request: InstanceGroupRequest) -> list[str]:
    names, warn = [], cluster.session.progress.warn
    for group in cluster.load_groups(cluster.list_group_names(*request.roles)):
        if group.manager:
            warn(f"Group {group.name} is skipped, as it is managed by {group.manager}.")
        elif group.name in cluster.non_node_groups:
            warn(f"Group {group.name} is skipped, as none of its instances is a Node. Select it by name to change it.")
        else:
            names.append(group.name)
    if not names:
        roles = format_suggestions("", (group.role for group in cluster.load_groups(cluster.list_group_names())))
        raise PreconditionError(f"Cluster {cluster.name} has no group of role {' or '.join(request.roles)}. {roles}")
    return names


def _is_creation_request(backend: GroupBackend, name: str, edit: SpecEdit) -> bool:
    """Without an instance type, a name similar to another group's is more likely a typo than a new group."""
    if edit.like or edit.machine_types or edit.values.keys() & {"machineType", MIXED_POLICY_FIELD}:
        return True
    if backend.read_stored_spec(name) is not None:
        return True
    return bool(edit.values) and not find_similar_names(name, backend.cluster.list_group_names())


def _find_unlisted_groups(backend: GroupBackend, edits: dict[str, SpecEdit]) -> list[str]:
    cluster = backend.cluster
    groups = cluster.load_groups(set(cluster.list_group_names(Role.NODE)) - {*edits, *cluster.non_node_groups})
    names = {group.name for group in groups if not group.manager and backend.owns_group(group)}
    # An interrupted deletion leaves a stored spec without a group.
    for name in backend.list_stored_names() - {*edits, *cluster.list_group_names()}:
        spec = backend.read_stored_spec(name) or {}
        if get_kops_role(spec) == "Node" and not is_karpenter_spec(spec):
            names.add(name)
    return sorted(names)


def _exclude_groups(edits: dict[str, SpecEdit], names: Container[str]) -> dict[str, SpecEdit]:
    return {name: edit for name, edit in edits.items() if name not in names}
