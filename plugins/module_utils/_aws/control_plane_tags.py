"""The group tags that record whether a control-plane group's instance belongs to the cluster.

Without kops, nothing adds a replacement instance to etcd, and its user data may bootstrap an empty cluster. Such a
group is therefore pinned: a tag names the instance that joined, and Auto Scaling registers no other as a target.
"""

from collections.abc import Iterable, Mapping

from .auto_scaling import AutoScaling
from .client import AwsClient
from .model import Group

JOINING_TAG = "nodeops.aws/joining"
"""Set on a new group until its instance has joined etcd and is registered with the load balancers."""
IDENTITY_TAG = "nodeops.aws/identity"
"""The etcd cluster ids and the UID of kube-system. On a kops cluster, it is deleted when the migration ends."""
RESTORE_TAG = "nodeops.aws/restored"
"""The name of the backup that was last restored, and the highest revision at which an etcd cluster then started."""
ADD_TO_LOAD_BALANCER = "AddToLoadBalancer"
MEMBER_TAG = "nodeops.aws/member"
_REVOKED_PREFIX = "revoked/"


def is_pinned_to_instance(group: Group) -> bool:
    """An operator resumes AddToLoadBalancer to declare that replacement instances join etcd by themselves."""
    return MEMBER_TAG in group.tags and ADD_TO_LOAD_BALANCER in group.suspended_processes


def has_joined(group: Group) -> bool:
    is_replaced = is_pinned_to_instance(group) and all(
        instance.id != group.tags[MEMBER_TAG] for instance in group.current_instances
    )
    return JOINING_TAG not in group.tags and not is_replaced


def is_revoked(group: Group) -> bool:
    """Return whether the instance had joined before its membership was revoked, so it may still run a member."""
    return any(group.tags.get(MEMBER_TAG) == _REVOKED_PREFIX + instance.id for instance in group.current_instances)


def suspend_registration(aws: AwsClient, group: Group) -> None:
    AutoScaling(aws).set_suspension(group.asg_name, [ADD_TO_LOAD_BALANCER], on=True)


def pin_to_instance(aws: AwsClient, group: Group) -> None:
    """Write the tag first, because a group that was pinned before may still name an earlier instance."""
    _write_member_tag(aws, group)
    suspend_registration(aws, group)


def mark_joined(aws: AwsClient, group: Group, *, pinned: bool) -> None:
    if pinned:
        _write_member_tag(aws, group)
    if JOINING_TAG in group.tags:
        AutoScaling(aws).delete_tag(group.asg_name, JOINING_TAG)


def revoke_membership(aws: AwsClient, group: Group) -> None:
    """Make the group's instance count as a replacement that has not joined."""
    was_member = has_joined(group) or is_revoked(group)
    value = _REVOKED_PREFIX + group.current_instances[0].id if was_member else "none"
    AutoScaling(aws).put_tag(group.asg_name, MEMBER_TAG, value)
    suspend_registration(aws, group)


def record_identity(aws: AwsClient, group: Group, tag_value: str) -> None:
    AutoScaling(aws).put_tag(group.asg_name, IDENTITY_TAG, tag_value)


def record_tags(aws: AwsClient, groups: Iterable[Group], values: Mapping[str, str]) -> None:
    AutoScaling(aws).put_tags([group.asg_name for group in groups], values)


def delete_identity(aws: AwsClient, groups: Iterable[Group]) -> None:
    for group in groups:
        AutoScaling(aws).delete_tag(group.asg_name, IDENTITY_TAG)


def _write_member_tag(aws: AwsClient, group: Group) -> None:
    AutoScaling(aws).put_tag(group.asg_name, MEMBER_TAG, group.current_instances[0].id)
