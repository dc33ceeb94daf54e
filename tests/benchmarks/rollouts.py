"""Rollouts, each with its lower bound (floor) and the observer's measurements."""

import heapq
import math
import time
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from tests.lab import NEWER_IMAGE, Group
from tests.lab.clusters.model import ZONES

BOOT_SECONDS, POD_START_SECONDS, POD_STOP_SECONDS = 120, 10, 20
MAX_CONCURRENT_DRAINS, MAX_AUTOMATIC_SURGE = 10, 100


@dataclass(frozen=True)
class RolloutCase:
    nodes: int = 12
    zonal: bool = False
    surge: int | None = None  # None leaves the default
    drain_ahead: bool | None = None
    deployments: int = 6
    replicas: int = 6
    cpu: str = "250m"
    pod_stop: float = POD_STOP_SECONDS
    boot_spread: float = 0  # each boot is up to this fraction shorter or longer
    deregistration_delay: int = 0  # of a target group that is attached if this is set
    kops: str = ""  # at real scale, measured with kops 1.37.0-alpha.1 on a lab like this one

    @property
    def surge_limit(self):
        """By default, uneven zones may each need one more launch, except the fullest."""
        balancing_count = len(ZONES) - 1 if self.nodes % len(ZONES) else 0
        return self.surge or min(MAX_AUTOMATIC_SURGE, self.nodes + balancing_count)

    @property
    def drain_seconds(self):
        """From a Ready node: its DaemonSet pod starts, and then the old node's pods and connections end."""
        return POD_START_SECONDS + max(self.pod_stop, self.deregistration_delay)

    def get_minimum_duration(self, boots):
        """Seconds at real scale: the longest that the surge, the disruption budgets or the concurrent drains need."""
        finish_times = [0] * min(self.nodes, self.surge_limit)
        for boot in boots[: self.nodes]:
            heapq.heapreplace(finish_times, finish_times[0] + boot + self.drain_seconds * (not self.drain_ahead))
        first_drain_at = min(boots) + POD_START_SECONDS
        return max(
            max(finish_times) + self.drain_seconds * bool(self.drain_ahead),
            first_drain_at + (self.replicas - 1) * POD_START_SECONDS + self.pod_stop,
            first_drain_at + math.ceil(self.nodes / MAX_CONCURRENT_DRAINS) * self.pod_stop,
        )


CASES = {
    "one-group": RolloutCase(kops="2,090 s by default and 401 s with maxSurge 100%"),
    "zonal-groups": RolloutCase(zonal=True, kops="1,548 s with maxSurge 3"),
    "surge-three": RolloutCase(surge=3, drain_ahead=True, kops="975 s with maxSurge 3"),
    "forty-eight-nodes": RolloutCase(nodes=48, deployments=24),
    "hundred-nodes": RolloutCase(nodes=100, deployments=50),
    "target-group": RolloutCase(deregistration_delay=300),
    "uneven-boots": RolloutCase(boot_spread=0.5),
    "slow-pods": RolloutCase(pod_stop=100),
    "full-nodes": RolloutCase(deployments=26),
    "thousand-nodes": RolloutCase(nodes=1000, deployments=200, replicas=10),
}


class InstanceTimeMeter:
    """Sums the seconds for which instances run beyond the original number. Billing ends at the shutdown."""

    def __init__(self, cloud):
        self._launch_times, self._shutdown_times = [], []
        cloud.on_launch.append(lambda _: self._launch_times.append(time.monotonic()))
        cloud.on_shutdown.append(lambda _: self._shutdown_times.append(time.monotonic()))

    def get_extra_seconds(self):
        return sum(end - start for start, end in zip(self._launch_times, self._shutdown_times, strict=True))

    def get_first_launch_time(self):
        return self._launch_times[0]


def prepare_cluster(lab, case, scale, boots=None):
    """The case's cluster and workload, idle, with its timings in force. `boots` gets each boot's real-scale time."""
    zonal = [Group(f"nodes-{zone}", case.nodes // len(ZONES), zones=(zone,)) for zone in ZONES]
    cluster = lab.create_kops_cluster(*(zonal if case.zonal else [Group("nodes", case.nodes)]), capacity={"cpu": "4"})
    lab.workloads.create_daemon_set("agent", wait=False)
    for number in range(case.deployments):
        lab.workloads.create_deployment(f"app-{number}", case.replicas, cpu=case.cpu, wait=False)
    if case.deregistration_delay:
        attach_target_group(lab, cluster, round(case.deregistration_delay * scale))
    lab.wait_until_idle(900)
    boots = [] if boots is None else boots

    def draw_boot_time(random):
        boots.append(BOOT_SECONDS * random.uniform(1 - case.boot_spread, 1 + case.boot_spread))
        return boots[-1] * scale

    lab.timings.boot = draw_boot_time
    lab.timings.pod_start, lab.timings.pod_stop = POD_START_SECONDS * scale, case.pod_stop * scale
    lab.observer.expect_limits(max_surge=case.surge_limit)
    return cluster


def attach_target_group(lab, cluster, delay):
    elb = lab.get_client("elbv2")
    [target_group] = elb.create_target_group(Name="web", Protocol="TCP", Port=80, VpcId=cluster.vpc)["TargetGroups"]
    arn = target_group["TargetGroupArn"]
    attribute = {"Key": "deregistration_delay.timeout_seconds", "Value": str(delay)}
    elb.modify_target_group_attributes(TargetGroupArn=arn, Attributes=[attribute])
    lab.get_client("autoscaling").attach_load_balancer_target_groups(
        AutoScalingGroupName=cluster.get_asg_name(), TargetGroupARNs=[arn]
    )


def format_safety_summary(lab):
    observer, calls = lab.observer, lab.calls.all
    kubernetes = sum(call.service == "kubernetes" for call in calls)
    pod_nodes = [pod["spec"].get("nodeName") for pod in lab.kube.list("namespaces/default/pods")]
    pod_counts = [pod_nodes.count(instance.node_name) for instance in lab.list_instances()]
    return (
        f"terminated {len(observer.terminated)}, most instances {observer.capacity.peak_instances}, "
        f"fewest available {observer.capacity.min_available_count}, "
        f"pods moved {sum(observer.moves.values())} (twice {len(observer.moved_twice)}), "
        f"zones {'/'.join(map(str, observer.count_by_zone().values()))}, "
        f"pods per node {min(pod_counts)} to {max(pod_counts)} "
        f"(mean {fmean(pod_counts):.1f}, {pod_counts.count(0)} empty), "
        f"requests {len(calls) - kubernetes} AWS and {kubernetes} Kubernetes, "
        f"violations {len(observer.list_violations())}"
    )


def benchmark_rollout(case, lab, options):
    boots = []
    cluster = prepare_cluster(lab, case, options.scale, boots)
    meter = InstanceTimeMeter(lab.cloud)
    settings = {"max_surge": case.surge, "drain_ahead": case.drain_ahead, "log_file": options.log_file}
    variables = {"cluster": cluster.name, "image": NEWER_IMAGE}
    variables |= {name: value for name, value in settings.items() if value is not None}
    timeout = 8 * case.get_minimum_duration([BOOT_SECONDS] * case.nodes) * options.scale + 60
    started_at = time.monotonic()
    run = lab.run_playbook("change_image", variables, timeout=timeout)
    seconds, minimum_seconds = time.monotonic() - started_at, case.get_minimum_duration(boots) * options.scale
    if run.rc or {instance.image for instance in lab.list_instances()} != {NEWER_IMAGE}:
        raise SystemExit(run.output)
    lab.wait_until_idle(60)
    extra_seconds = meter.get_extra_seconds()
    minimum_extra_seconds = case.nodes * (fmean(boots) + case.drain_seconds) * options.scale
    kops = f"; kops at real scale: {case.kops}" if case.kops else ""
    yield (
        f"{seconds:.1f} s (floor {minimum_seconds:.1f} s, {seconds / minimum_seconds - 1:+.0%}{kops}); "
        f"first launch after {meter.get_first_launch_time() - started_at:.1f} s, extra instance time "
        f"{extra_seconds:.0f} s ({extra_seconds / minimum_extra_seconds:.2f} times one boot and one drain a node), "
        f"{format_safety_summary(lab)}"
    )


BENCHMARKS = {name: partial(benchmark_rollout, case) for name, case in CASES.items()}
