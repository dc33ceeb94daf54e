"""Executes a `CloudOnlyPlan`."""

from functools import partial

from ..._aws.auto_scaling import AutoScaling
from ..._aws.model import Group
from ..._common.errors import NodeopsError
from ..._common.waiting import Pending, wait_until
from ..._drift import sum_capacity
from ..planning.cloud_only import CloudOnlyPlan
from ..planning.cluster_cache import ClusterCache


def run_cloud_only(cache: ClusterCache, plan: CloudOnlyPlan) -> None:
    """Terminate one instance at a time, each after the previous one's replacement is InService."""
    progress = cache.session.progress
    for index, (group, instance) in enumerate(plan.instances_to_remove):
        AutoScaling(cache.session.aws).terminate_instance(instance.id, decrement=False)
        message = f"{index}/{len(plan.instances_to_remove)} replaced: terminated {instance.id} without a drain"
        progress.report_event("terminate", message, instance=instance.id)
        try:
            wait_until(partial(_check_replacement, cache, group, instance.id), progress, plan.options.ready_timeout)
        except NodeopsError as error:
            error.result.update(changed=True)
            raise


def _check_replacement(cache: ClusterCache, group: Group, terminated_id: str) -> Pending | None:
    for current in cache.inventory.read_groups([group.asg_name]):
        instances = (instance for instance in current.current_instances if instance.id != terminated_id)
        if sum_capacity(instance for instance in instances if instance.state == "InService") < current.sizes.desired:
            failure = AutoScaling(cache.session.aws).find_launch_failure(group.asg_name, 0)
            suffix = f" (AWS reports: {failure})" if failure else ""
            return Pending(f"AWS to replace {terminated_id} in group {group.name}{suffix}")
    return None
