"""The zones in which a group's load balancers can route to targets."""

from itertools import batched

from .client import AwsClient
from .model import Group

_MAX_LOAD_BALANCERS_PER_CALL = 20


def read_load_balancer_zones(aws: AwsClient, group: Group) -> dict[str, set[str]]:
    """Return the enabled zones of each load balancer that routes to `group`, by load balancer name."""
    zones = {}
    if names := group.raw.get("LoadBalancerNames"):
        for raw in aws.search("elb", "describe_load_balancers", "LoadBalancerDescriptions[]", LoadBalancerNames=names):
            zones[raw["LoadBalancerName"]] = set(raw["AvailabilityZones"])
    if target_group_arns := group.raw.get("TargetGroupARNs"):
        expression = "TargetGroups[].LoadBalancerArns[]"
        arns = aws.search("elbv2", "describe_target_groups", expression, TargetGroupArns=target_group_arns)
        for batch in batched(sorted(set(arns)), _MAX_LOAD_BALANCERS_PER_CALL, strict=False):
            for raw in aws.search("elbv2", "describe_load_balancers", "LoadBalancers[]", LoadBalancerArns=list(batch)):
                zones[raw["LoadBalancerName"]] = {zone["ZoneName"] for zone in raw["AvailabilityZones"]}
    return zones
