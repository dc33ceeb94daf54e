"""How the cost of a rollout grows with the cluster."""

import time

from tests.lab import NEWER_IMAGE, Group

from .measure import measure_medians

NODES_PER_GROUP, PODS_PER_NODE = 20, 10
# Brings a pod to about 5 kB of JSON. A minimal pod would understate the time and the memory.
SIDECAR = {
    "name": "setup",
    "image": "setup",
    "env": [{"name": f"SETTING_{number}", "value": f"a value of ordinary length, {number}"} for number in range(60)],
}


def populate_cluster(lab, groups, pods):
    cluster = lab.create_kops_cluster(*groups, capacity={"cpu": "4"})
    lab.workloads.create_bulk_pods(pods, pod_spec={"initContainers": [SIDECAR]})
    return cluster


def measure_reads_per_iteration(lab, variables, seconds=8):
    """Starts a rollout whose instances never boot. Each iteration begins by describing the groups."""
    lab.timings.boot, launched = 3600, []
    lab.cloud.on_launch.append(launched.append)
    run = lab.start_playbook("change_image", variables)
    lab.wait_until(lambda: not run.running or launched, "the first launch", 300)
    time.sleep(seconds)
    lab.calls.clear()
    lab.wait_until(
        lambda: not run.running or len(lab.calls.filter_by_action("DescribeAutoScalingGroups")) > 3, "three iterations"
    )
    if not run.running:
        raise SystemExit(run.output)
    run.kill()
    reads = [call.action for call in lab.calls.all if call.service != "kubernetes" and not call.write]
    starts = [index for index, action in enumerate(reads) if action == "DescribeAutoScalingGroups"]
    return (starts[3] - starts[0]) / 3


def benchmark_preview(lab, options):
    for nodes in (100, 1000):
        lab.reset()
        groups = [Group(f"nodes-{number}", NODES_PER_GROUP) for number in range(nodes // NODES_PER_GROUP)]
        cluster = populate_cluster(lab, groups, nodes * PODS_PER_NODE)
        variables = {"cluster": cluster.name, "image": NEWER_IMAGE}
        size = f"{nodes} nodes, {len(groups)} groups, {nodes * PODS_PER_NODE} pods"
        [metrics] = measure_medians(lab, options, ["change_image"], variables, check=True, diff=True)
        yield f"{size}: {metrics}"
        yield f"{size}: {measure_reads_per_iteration(lab, variables):.1f} AWS reads per iteration while instances boot"


BENCHMARKS = {"large-preview": benchmark_preview}
