"""Records a scale-up for the group's unfinished rollout, which would otherwise revert it."""

import time
from dataclasses import asdict, replace

from ..._aws.auto_scaling import AutoScaling
from ..._aws.client import AwsError
from ..._aws.model import Group, Sizes
from ..._rollout.model.journal import REBALANCING
from ..._rollout.model.size_request import SIZE_REQUEST_TAG, SizeRequest, read_size_request
from ..._session import Session
from ..definition.change import GroupChange
from ..discovery.cluster_groups import ClusterGroups


def plan_size_request(cluster: ClusterGroups, change: GroupChange) -> GroupChange:
    """Set `size_request` in a change that runs without the engine, if an unfinished rollout must see its sizes."""
    resolved, group = change.resolved, change.observed_group
    if not (group and resolved.group):
        return change
    bounds = Sizes(
        change.sizes.minimum if resolved.scope.has_any_field("minSize") else 0,
        change.sizes.maximum if resolved.scope.has_any_field("maxSize") else 0,
        resolved.edit.desired_capacity or 0,
    )
    previous_request, resizes = read_size_request(group), change.sizes != resolved.group.sizes
    if bounds == Sizes(0, 0, 0) and not (previous_request and resizes):  # min_size=0 supersedes a previous request.
        return change
    if previous_request:  # The rollout may not have read it yet.
        previous, planned = asdict(previous_request.lower_bounds), asdict(change.sizes)
        bounds = Sizes(**{name: size or min(previous[name], planned[name]) for name, size in asdict(bounds).items()})
    request = SizeRequest(bounds, time.time_ns() // 1_000_000)
    if previous_request:
        is_needed = resizes or previous_request.lower_bounds != bounds
    elif not resizes and group.asg_name not in cluster.kubernetes.journals and _restates_stored_spec(change):
        is_needed = False
    else:
        is_needed = _may_be_reverted(cluster, group, request, resizes=resizes)
    return replace(change, size_request=request) if is_needed else change


def _restates_stored_spec(change: GroupChange) -> bool:
    """Whether the stored spec already has these sizes, and itself sets what `may_have_journal` takes as evidence."""
    stored_spec, _ = change.backend.get_stored_specs(change.resolved)
    return bool(
        change.resolved.edit.desired_capacity is None
        and (stored_spec.get("minSize"), stored_spec.get("maxSize")) == (change.sizes.minimum, change.sizes.maximum)
        and stored_spec.get("instanceProtection")
        and REBALANCING.intersection(stored_spec.get("suspendProcesses", ()))
    )


def _may_be_reverted(cluster: ClusterGroups, group: Group, request: SizeRequest, *, resizes: bool) -> bool:
    if journal := cluster.kubernetes.journals.get(group.asg_name):
        if not journal.is_for_group(group):
            return False
        if journal.shrink_sizes:
            return request.exceeds_sizes(journal.shrink_sizes)
        return resizes and bool(journal.surge or journal.suspended_processes - REBALANCING)
    if cluster.kubernetes.client and not cluster.cache.journal_listing.get_errors([group.asg_name]):
        return False
    return may_have_journal(group)


def may_have_journal(group: Group) -> bool:
    """The engine suspends AZRebalance and sets scale-in protection before it changes any size."""
    return bool(group.suspended_processes & REBALANCING) and any(instance.protected for instance in group.instances)


def write_size_request(session: Session, change: GroupChange) -> None:
    if not (request := change.size_request):
        return
    try:
        AutoScaling(session.aws).put_tag(change.asg_name, SIZE_REQUEST_TAG, request.format_tag_value())
    except AwsError as error:  # An emergency scale-up must not depend on a tag quota or permission.
        session.progress.warn(
            f"The unfinished change of group {change.name} may undo {request.describe_sizes()}, as tag "
            f"{SIZE_REQUEST_TAG} could not be written. Run this command again when that change has ended. {error}"
        )
