"""The API's load balancers: whether they cover the new zones, and attaching a new group to them."""

from collections.abc import Collection

from .._aws.client import AwsClient
from .._aws.group_definitions import GroupClient
from .._aws.load_balancer_zones import read_load_balancer_zones
from .._aws.load_balancers import LoadBalancers, list_attached_load_balancers
from .._aws.model import Group


def copy_load_balancer_attachments(aws: AwsClient, group: Group, source: Group, *, register_instance: bool) -> None:
    """`register_instance` is for a group that suspends AddToLoadBalancer, where Auto Scaling registers no target."""
    if not set(list_attached_load_balancers(source)) <= set(list_attached_load_balancers(group)):
        GroupClient(aws, group.asg_name).update_load_balancers({}, source.raw)
    for balancer in list_attached_load_balancers(source) if register_instance else ():
        LoadBalancers(aws).register_instance(balancer, group.current_instances[0].id, ())


def deregister_instance(aws: AwsClient, group: Group, instance_id: str) -> None:
    balancers = LoadBalancers(aws)
    for balancer, targets in balancers.describe_targets(list_attached_load_balancers(group)).items():
        if (target := targets.get(instance_id)) and target.state != "draining":
            balancers.deregister_instance(balancer, instance_id, target.ports)


def validate_load_balancer_zones(aws: AwsClient, group: Group, zones: Collection[str]) -> list[str]:
    return [
        f"Load balancer {name} has no subnet in {zone}, so it cannot route to a node there. Add one, or change zones."
        for name, enabled_zones in read_load_balancer_zones(aws, group).items()
        for zone in sorted(set(zones) - enabled_zones)
    ]
