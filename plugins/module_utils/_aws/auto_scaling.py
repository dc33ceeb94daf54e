"""The Auto Scaling and EC2 calls of a rolling update. `group` is an Auto Scaling group name."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any

from .client import AwsClient, parse_tags
from .etcd_volumes import read_volumes
from .model import Sizes

_UNFINISHED_REFRESHES = {"Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"}


def build_group_tag(group: str, tag: Mapping[str, Any]) -> dict[str, Any]:
    """Return `tag` in the shape that CreateOrUpdateTags and DeleteTags accept."""
    return {**tag, "ResourceId": group, "ResourceType": "auto-scaling-group"}


def format_retention_notice(group: str, instance_id: str) -> str:
    return (
        f"Group {group} retains instance {instance_id}, as its termination hook was abandoned. Inspect it, then run "
        f"`aws autoscaling terminate-instance-in-auto-scaling-group --instance-id {instance_id} "
        "--no-should-decrement-desired-capacity`."
    )


class AutoScaling:
    def __init__(self, aws: AwsClient) -> None:
        self._aws = aws

    def resize_group(self, group: str, before: Sizes, after: Sizes, *, once: bool) -> None:
        """Send only the sizes that differ, to preserve concurrent changes to the others. `once` disables retries."""
        sizes = {
            "MinSize": (before.minimum, after.minimum),
            "MaxSize": (before.maximum, after.maximum),
            "DesiredCapacity": (before.desired, after.desired),
        }
        changed = {name: new for name, (old, new) in sizes.items() if old != new}
        call = self._aws.call_once if once else self._aws.call
        call("autoscaling", "update_auto_scaling_group", AutoScalingGroupName=group, **changed)

    def terminate_instance(self, instance_id: str, *, decrement: bool) -> None:
        self._aws.call_once(
            "autoscaling",
            "terminate_instance_in_auto_scaling_group",
            InstanceId=instance_id,
            ShouldDecrementDesiredCapacity=decrement,
        )

    def terminate_warm_instances(self, instance_ids: Collection[str]) -> None:
        self._aws.call("ec2", "terminate_instances", InstanceIds=sorted(instance_ids))

    def set_suspension(self, group: str, processes: Collection[str], *, on: bool) -> None:
        operation = "suspend_processes" if on else "resume_processes"
        self._aws.call("autoscaling", operation, AutoScalingGroupName=group, ScalingProcesses=sorted(processes))

    def set_protection(self, group: str, instance_ids: Collection[str], *, on: bool) -> None:
        for batch in batched(sorted(instance_ids), 50, strict=False):
            self._aws.call(
                "autoscaling",
                "set_instance_protection",
                AutoScalingGroupName=group,
                InstanceIds=batch,
                ProtectedFromScaleIn=on,
            )

    def put_tag(self, group: str, key: str, value: str) -> None:
        self.put_tags([group], {key: value})

    def put_tags(self, groups: Collection[str], values: Mapping[str, str]) -> None:
        """One request writes all of them, so a killed run leaves the groups in agreement."""
        tags = [
            build_group_tag(group, {"Key": key, "Value": value, "PropagateAtLaunch": False})
            for group in groups
            for key, value in values.items()
        ]
        self._aws.call("autoscaling", "create_or_update_tags", Tags=tags)

    def read_tag(self, group: str, key: str) -> str | None:
        tags = self._aws.search(
            "autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups[].Tags[]", AutoScalingGroupNames=[group]
        )
        return parse_tags(tags).get(key)

    def delete_tag(self, group: str, key: str) -> None:
        self._aws.call("autoscaling", "delete_tags", Tags=[build_group_tag(group, {"Key": key})])

    def find_launch_failure(self, group: str, since: float) -> str | None:
        """Return AWS's status message if the latest launch after the Unix time `since` failed."""
        response = self._aws.call(
            "autoscaling", "describe_scaling_activities", AutoScalingGroupName=group, MaxRecords=20
        )
        for activity in response["Activities"]:
            if activity["StartTime"].timestamp() >= int(since) and activity["Description"].startswith("Launching"):
                has_failed = activity["StatusCode"] in ("Failed", "Cancelled")
                return activity.get("StatusMessage", "no reason").rstrip(". ") if has_failed else None
        return None

    def has_instance_refresh(self, group: str) -> bool:
        response = self._aws.call(
            "autoscaling", "describe_instance_refreshes", AutoScalingGroupName=group, MaxRecords=1
        )
        return any(refresh["Status"] in _UNFINISHED_REFRESHES for refresh in response["InstanceRefreshes"])

    def list_due_actions(self, within: timedelta) -> list[tuple[str, str]]:
        """Return the group name and the action name of each scheduled action that starts in `within` or sooner."""
        actions = self._aws.search("autoscaling", "describe_scheduled_actions", "ScheduledUpdateGroupActions[]")
        deadline = datetime.now(UTC) + within
        return [
            (action["AutoScalingGroupName"], action["ScheduledActionName"])
            for action in actions
            if action.get("StartTime", deadline) <= deadline
        ]

    def was_terminated(self, instance_id: str) -> bool:
        """EC2 lists an instance for about an hour after its termination."""
        filters = [{"Name": "instance-id", "Values": [instance_id]}]
        states = self._aws.search("ec2", "describe_instances", "Reservations[].Instances[].State.Name", Filters=filters)
        return any(state in ("shutting-down", "terminated") for state in states)

    def count_etcd_members(self, cluster: str) -> int:
        """The most members that kops has made volumes for in any of the cluster's etcd clusters."""
        return max((len(volume.members) for volume in read_volumes(self._aws, cluster)), default=0)
