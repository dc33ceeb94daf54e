"""Fails a run whose requested or approved launch definition someone else replaced while it was rolling."""

import time
from collections.abc import Sequence
from dataclasses import replace

from ..._aws.consistency import STALE_READ_SECONDS
from ..._aws.inventory import Inventory
from ..._aws.model import Group, LaunchSpec
from ..._common.errors import NodeopsError, PreconditionError
from ..._launch_templates.data import is_same_template_data
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.diff import FieldChange, list_field_changes
from ..._rollout.model.request import GroupRequest
from ..._session import Session
from ..definition.change import GroupChange
from ..discovery.cluster_groups import ClusterGroups
from ..planning.plan import InstanceGroupPlan
from ..planning.planner import plan_change
from ..spec.fields import LAUNCH_FIELDS
from ..spec.settings import read_spec


class DefinitionVerifier:
    def __init__(self, plan: InstanceGroupPlan) -> None:
        self._cluster = plan.cluster
        self._approved_requests = plan.group_requests if plan.request.is_approved else ()
        self._changes = {
            change.asg_name: change
            for change in plan.changes
            if change.observed_group
            and (change.resolved.edit.has_non_size_changes or change.resolved.edit.template_data is not None)
        }
        self._consistent_at = 0.0

    def record_write(self) -> None:
        self._consistent_at = time.monotonic() + STALE_READ_SECONDS

    def verify_groups(self, groups: Sequence[Group] | None) -> None:
        """Raise if a group lacks a requested value. With None, read all groups that have a requested definition."""
        if groups is None:
            groups = self._cluster.cache.inventory.read_groups(list(self._changes))
        else:
            verify_approved_launches(self._cluster.session, self._approved_requests, groups)
        changes = [
            change
            for group in groups
            if (change := self._changes.get(group.asg_name)) and not _is_planned_launch(change, group.launch)
        ]
        if not changes:
            return
        self._cluster.session.progress.sleep(self._consistent_at - time.monotonic())
        cluster = self._cluster.reload_cluster()
        errors = [
            _describe_replacement(change, group)
            for change in changes
            for group in cluster.load_groups([change.name])
            if not _satisfies_request(cluster, change, group)
        ]
        if errors:
            advice = "Find out who changed it, then run the same command again, or rolling_update to accept it."
            raise NodeopsError(" ".join([*errors, advice]))


def verify_approved_launches(session: Session, requests: Sequence[GroupRequest], groups: Sequence[Group]) -> None:
    """Raise if the run would replace the nodes of one of `groups` from a definition that is not in its plan."""
    requests_by_name = {request.group.asg_name: request for request in requests if request.replace}

    def is_unapproved(group: Group) -> bool:
        """The definition at planning time is accepted too, as the run may not have written the new one yet."""
        if not (request := requests_by_name.get(group.asg_name)):
            return False
        launches = filter(None, (request.launch, request.group.launch))
        return not any(_is_same_launch(launch, group.launch) for launch in launches)

    if not (asg_names := [group.asg_name for group in groups if is_unapproved(group)]):
        return
    session.progress.sleep(STALE_READ_SECONDS)
    errors = [
        f"The definition of group {group.name} was changed during this run, and plan_id does not approve the new one: "
        f"{_describe_launch(group.launch)}."
        for group in Inventory(session.aws).read_groups(asg_names)
        if is_unapproved(group)
    ]
    if errors:
        raise NodeopsError(" ".join([*errors, "Find out who changed it, then preview again for a new plan_id."]))


def _is_same_launch(first: LaunchSpec, second: LaunchSpec) -> bool:
    """Compares content, as a planned template version has no number."""
    first_values, second_values = (
        (launch.source.image, launch.override_images, set(launch.instance_types), launch.zones)
        for launch in (first, second)
    )
    return first_values == second_values and is_same_template_data(
        get_template_data(first.source), get_template_data(second.source)
    )


def _is_planned_launch(change: GroupChange, launch: LaunchSpec) -> bool:
    """Compares the template's data, as a planned version has no number."""
    has_same_settings = replace(launch, source=change.launch.source) == change.launch
    return has_same_settings and is_same_template_data(
        get_template_data(launch.source), change.definition.template_data
    )


def _satisfies_request(cluster: ClusterGroups, change: GroupChange, group: Group) -> bool:
    """True if the other writer changed only fields that the request does not name."""
    edit = change.resolved.edit
    requests_image = "image" in edit.values or bool(edit.images)
    if requests_image and get_template_data(group.launch.source).get("ImageId") != change.definition.template_data.get(
        "ImageId"
    ):
        return False
    # A floating image may resolve to a newer id by now, so it is not planned again.
    values = {name: value for name, value in edit.values.items() if name != "image"}
    try:
        return plan_change(cluster, change.name, replace(edit, values=values, images={})).launch == group.launch
    except PreconditionError:
        return False


def _describe_replacement(change: GroupChange, group: Group) -> str:
    requested, actual = (
        {name: value for name, value in spec.items() if name in {*LAUNCH_FIELDS, "userData"}}
        for spec in (change.aws_specs[1], read_spec(group.raw, get_template_data(group.launch.source)))
    )
    changed_fields = (
        "; ".join(map(FieldChange.format_line, list_field_changes(requested, actual))) or "its launch template"
    )
    return (
        f"The definition of group {change.name} was replaced during this run ({changed_fields}). This run requested "
        f"{_describe_launch(change.launch)}, and the group now launches {_describe_launch(group.launch)}."
    )


def _describe_launch(launch: LaunchSpec) -> str:
    instance_types = " or ".join(launch.instance_types) or "types chosen by attributes"
    return f"{instance_types} with image {launch.source.image} in {', '.join(sorted(launch.zones))}"
