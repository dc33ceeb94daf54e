"""The targets of load balancers. `balancer` is a target group's ARN or a classic load balancer's name."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._common.json_types import Json
from .client import AwsClient, AwsError, map_in_parallel, parse_tags
from .model import Group

NOT_FOUND_CODES = ("TargetGroupNotFound", "LoadBalancerNotFound")
_STATE_PRECEDENCE = ("initial", "unhealthy", "unavailable", "unused", "healthy", "draining")
"""A target on several ports has the first of these states that one of its ports has."""


@dataclass(frozen=True)
class Target:
    state: str
    """A target group's health state, such as healthy, initial, draining or unused."""
    ports: tuple[int, ...] = ()
    """The registered ports, which may differ from the target group's port. Empty for a classic load balancer."""
    unhealthy_port_count: int = 0
    """How many of `ports` are not healthy, if another one is."""

    @property
    def healthy_port_count(self) -> int:
        """A classic load balancer's target counts as one port."""
        if self.state == "healthy" or self.unhealthy_port_count:
            return max(1, len(self.ports)) - self.unhealthy_port_count
        return 0


def merge_port_states(states_by_port: Mapping[int, str]) -> Target:
    """A port that is draining counts only if all of them are."""
    states = {port: state for port, state in states_by_port.items() if state != "draining"} or states_by_port
    state = next((state for state in _STATE_PRECEDENCE if state in states.values()), "unhealthy")
    unhealthy_count = sum(state != "healthy" for state in states.values())
    return Target(state, tuple(sorted(states)), unhealthy_count if unhealthy_count < len(states) else 0)


def list_attached_load_balancers(group: Group) -> list[str]:
    return parse_attached_load_balancers(group.raw)


def parse_attached_load_balancers(described_group: Mapping[str, Any]) -> list[str]:
    return [*described_group.get("TargetGroupARNs", ()), *described_group.get("LoadBalancerNames", ())]


class LoadBalancers:
    def __init__(self, aws: AwsClient) -> None:
        self._aws = aws

    def list_target_groups(self, target_type: str) -> list[Json]:
        """Return the region's target groups of this type that a load balancer uses."""
        return [group for group in self._used_target_groups if group["TargetType"] == target_type]

    def find_health_check_ports(self, instance_ids: set[str]) -> dict[str, int]:
        """Return the health check port of each load balancer that has one of `instance_ids` as a target.

        This includes the load balancers of Kubernetes Services, which are attached to no Auto Scaling group.
        """
        ports = {
            group["TargetGroupArn"]: int(group["HealthCheckPort"].replace("traffic-port", "") or group["Port"])
            for group in self.list_target_groups("instance")
        }
        target_group_ports = {
            name: ports[name] for name, targets in self.describe_targets(ports).items() if targets.keys() & instance_ids
        }
        return target_group_ports | {
            balancer["LoadBalancerName"]: int(balancer["HealthCheck"]["Target"].partition(":")[2].partition("/")[0])
            for balancer in self._aws.search("elb", "describe_load_balancers", "LoadBalancerDescriptions[]")
            if any(instance["InstanceId"] in instance_ids for instance in balancer.get("Instances", ()))
        }

    def describe_targets(self, balancers: Iterable[str]) -> dict[str, dict[str, Target]]:
        """Return targets by load balancer and by instance id or IP address, omitting deleted load balancers."""
        return _read_existing(self._describe_target_health, balancers)

    def fetch_deregistration_delays(self, balancers: Iterable[str]) -> dict[str, int]:
        """Return the seconds for which a deregistered target stays draining, omitting deleted load balancers."""
        return _read_existing(self._fetch_deregistration_delay, balancers)

    def register_instance(self, balancer: str, instance_id: str, ports: Iterable[int]) -> None:
        if _is_target_group(balancer):
            self._aws.call(
                "elbv2", "register_targets", TargetGroupArn=balancer, Targets=_build_targets(instance_id, ports)
            )
        else:
            instances = [{"InstanceId": instance_id}]
            self._aws.call(
                "elb", "register_instances_with_load_balancer", LoadBalancerName=balancer, Instances=instances
            )

    def deregister_instance(self, balancer: str, instance_id: str, ports: Iterable[int]) -> None:
        if _is_target_group(balancer):
            self._aws.call(
                "elbv2", "deregister_targets", TargetGroupArn=balancer, Targets=_build_targets(instance_id, ports)
            )
        else:
            instances = [{"InstanceId": instance_id}]
            self._aws.call(
                "elb", "deregister_instances_from_load_balancer", LoadBalancerName=balancer, Instances=instances
            )

    @cached_property
    def _used_target_groups(self) -> list[Json]:
        return self._aws.search("elbv2", "describe_target_groups", "TargetGroups[?LoadBalancerArns]")

    def _fetch_deregistration_delay(self, balancer: str) -> int:
        if _is_target_group(balancer):
            response = self._aws.call("elbv2", "describe_target_group_attributes", TargetGroupArn=balancer)
            return int(parse_tags(response["Attributes"])["deregistration_delay.timeout_seconds"])
        response = self._aws.call("elb", "describe_load_balancer_attributes", LoadBalancerName=balancer)
        draining = response["LoadBalancerAttributes"]["ConnectionDraining"]
        return int(draining["Timeout"]) if draining["Enabled"] else 0

    def _describe_target_health(self, balancer: str) -> dict[str, Target]:
        if not _is_target_group(balancer):
            response = self._aws.call("elb", "describe_instance_health", LoadBalancerName=balancer)
            return {state["InstanceId"]: Target(_parse_classic_state(state)) for state in response["InstanceStates"]}
        response = self._aws.call("elbv2", "describe_target_health", TargetGroupArn=balancer)
        port_states: dict[str, dict[int, str]] = {}
        for description in response["TargetHealthDescriptions"]:
            target, health = description["Target"], description["TargetHealth"]
            if health.get("Reason") != "Target.NotRegistered":
                port_states.setdefault(target["Id"], {})[target["Port"]] = _parse_state(health)
        return {target_id: merge_port_states(states) for target_id, states in port_states.items()}


def _read_existing[Value](read: Callable[[str], Value], balancers: Iterable[str]) -> dict[str, Value]:
    def read_one(balancer: str) -> dict[str, Value]:
        try:
            return {balancer: read(balancer)}
        except AwsError as error:
            if error.code in NOT_FOUND_CODES:
                return {}
            raise

    return {name: value for result in map_in_parallel(read_one, balancers) for name, value in result.items()}


def _build_targets(instance_id: str, ports: Iterable[int]) -> list[dict[str, Any]]:
    return [{"Id": instance_id, "Port": port} for port in ports] or [{"Id": instance_id}]


def _is_target_group(balancer: str) -> bool:
    return balancer.startswith("arn:")


def _parse_state(health: Json) -> str:
    """A target that enters unhealthy.draining by failing its health checks is still registered."""
    is_deregistering = health.get("Reason") == "Target.DeregistrationInProgress"
    return "draining" if is_deregistering else str(health["State"]).partition(".")[0]


def _parse_classic_state(health: dict[str, Any]) -> str:
    if "deregistration" in health.get("Description", ""):
        return "draining"
    if "registration is still in progress" in health.get("Description", ""):
        return "initial"
    if "not configured to route" in health.get("Description", ""):
        return "unused"
    return "healthy" if health["State"] == "InService" else "unhealthy"
