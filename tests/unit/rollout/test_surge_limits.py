"""The limits of max_surge=auto, its pacing, and the preview's estimates."""

from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.catalog import InstanceType, Subnet
from ansible_collections.nodeops.aws.plugins.module_utils._aws.load_balancers import Target
from ansible_collections.nodeops.aws.plugins.module_utils._aws.quotas import find_quota
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import (
    DaemonSet,
    Pod,
    PodDisruptionBudget,
    SchedulingConstraints,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.capacity.surge import allocate_surge
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.actions import (
    EvictPod,
    SetNodeMarkers,
    SetRegistration,
    TerminateInstance,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.pace import Pace
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest, RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import ClusterSnapshot
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.spec import Mode
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning import account_pools
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.automatic_surge import apply_pools
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.estimate import estimate_rollout
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.initial_state import build_initial_state
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile.decide import decide_actions

from tests.unit.rollout.builders import (
    DRAINING,
    NEW,
    NOW,
    build_group,
    build_instance,
    build_nodes,
    build_state,
    compute_decision,
)

TYPES = {
    name: InstanceType(name, frozenset({"x86_64"}), False, 0, cpu_count, 8192, 0, 3, 10)
    for name, cpu_count in {"m5.large": 2, "r5.large": 2, "m5.2xlarge": 8, "g5.xlarge": 4}.items()
}
STANDARD, GPU = find_quota("m5.large", spot=False), find_quota("g5.xlarge", spot=False)


def build_request(size, name="nodes", zones="a", types=("m5.large",), **fields):
    instances = [build_instance(f"i-{name}-{index}", zone=zones[index % len(zones)]) for index in range(size)]
    group = build_group(*instances, name=name, raw={"VPCZoneIdentifier": ",".join(f"subnet-{zone}" for zone in zones)})
    launch = replace(group.launch, zones=frozenset(zones), instance_types=types)
    return GroupRequest(replace(group, launch=launch), **fields)


def plan(*requests, pods_per_node=0, replicas=6, daemon_sets=(), **options):
    """Each Deployment has `replicas` pods, and a PodDisruptionBudget that allows one disruption."""
    ids = [instance.id for request in requests for instance in request.group.instances]
    apps = [(node, str(index // replicas)) for index, node in enumerate(ids * pods_per_node)]
    pods = [Pod("default", "pod", "", node, f"ReplicaSet {app}", {"app": app}) for node, app in apps]
    budgets = [
        PodDisruptionBudget("default", app, {"matchLabels": {"app": app}}, 1, replicas, replicas, replicas - 1)
        for app in {app for _, app in apps}
    ]
    workloads = Workloads(build_nodes(*ids), pods, budgets, daemon_sets=daemon_sets)
    return build_initial_state(requests, {}, workloads, RolloutOptions(**options), Mode.UPDATE, NOW)


def allocate_with_pools(state, pools):
    spec = apply_pools(state.spec, state.group_states, list(pools))
    return dict(allocate_surge(state.group_states, {}, spec.max_surge, spec.surge_pools)), spec.surge_limit.kind


@pytest.mark.parametrize(
    ("group_request", "options", "expected"),
    [
        (build_request(12, zones="abc"), {}, (12, "nodes")),
        (build_request(13, zones="abc"), {}, (15, "nodes")),
        (build_request(1, zones="abc"), {}, (1, "nodes")),
        (build_request(12, zones="abc"), {"max_nodes": 2}, (2, "nodes")),
        (build_request(12, max_surge="25%"), {}, (3, "rolling_update")),
        (build_request(120), {}, (54, "drain_rate")),
        (build_request(12), {"max_concurrent_drains": 1}, (6, "drain_rate")),
        (build_request(12), {"pods_per_node": 3, "replicas": 36}, (6, "drain_rate")),
        (build_request(120), {"max_concurrent_drains": 50}, (100, "ceiling")),
        (build_request(120), {"max_surge": "90%"}, (108, "max_surge")),
    ],
)
def test_surge_is_the_least_of_its_limits(group_request, options, expected):
    limit = plan(group_request, **options).spec.surge_limit
    assert (limit.count, limit.kind) == expected


@pytest.mark.parametrize(
    ("instance_type", "spot", "code"),
    [
        ("i4i.large", False, "L-1216C47A"),
        ("inf2.xlarge", False, "L-1945791B"),
        ("t3.medium", True, "L-34B43A08"),
        ("trn1.2xlarge", True, "L-6B0D517C"),
        ("hpc7g.4xlarge", True, None),
        ("q9.large", False, None),
    ],
)
def test_quota_is_selected_by_the_longest_prefix(instance_type, spot, code):
    quota = find_quota(instance_type, spot=spot)
    assert (quota and quota.code) == code


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({STANDARD: 1000, GPU: 1000}, ({"web": 6, "batch": 6, "gpu": 4}, "nodes")),
        ({STANDARD: 1000, GPU: 16}, ({"web": 6, "batch": 6, "gpu": 2}, "vcpu_quota")),
        ({STANDARD: 1000, GPU: 0}, ({"web": 6, "batch": 6, "gpu": 1}, "vcpu_quota")),
        ({STANDARD: 32 + 40, GPU: 1000}, ({"web": 2, "batch": 2, "gpu": 4}, "vcpu_quota")),
    ],
)
def test_quota_limits_only_the_groups_that_share_it(values, expected):
    state = plan(
        build_request(6, "web"),
        build_request(6, "batch", types=("m5.large", "m5.2xlarge")),
        build_request(4, "gpu", types=("g5.xlarge",)),
    )
    running_counts = {("m5.large", False): 16, ("m5.large", True): 500}
    pools = account_pools.build_quota_pools(state.group_states, values, running_counts, TYPES)
    assert allocate_with_pools(state, pools) == expected


@pytest.mark.parametrize(
    ("free_count", "pods_per_node", "has_vpc_cni", "expected_surge"),
    [(4, 3, False, 6), (0, 3, False, 1), (None, 3, True, 12), (120, 3, True, 9), (120, 25, True, 6)],
)
def test_emptiest_subnet_limits_the_surge(free_count, pods_per_node, has_vpc_cni, expected_surge):
    request = build_request(12, zones="abc")
    daemon_sets = [DaemonSet("DaemonSet kube-system/aws-node", SchedulingConstraints(), True)] * has_vpc_cni
    state = plan(request, pods_per_node=pods_per_node, daemon_sets=daemon_sets)
    subnets = {
        f"subnet-{zone}": Subnet(f"subnet-{zone}", "", zone, "vpc", False, {}, count)
        for zone, count in zip("abc", (8000, free_count, 8000), strict=True)
    }
    pools = account_pools.build_address_pools(state.group_states, {"nodes": request}, subnets, TYPES)
    assert allocate_with_pools(state, pools)[0] == {"nodes": expected_surge}


@pytest.mark.parametrize(("drain_ages", "expected"), [([], 50), ([10] * 10, 50), ([600] * 5, 26), ([6000] * 10, 0)])
def test_stuck_drains_use_no_new_nodes(drain_ages, expected):
    assert round(Pace(125, 25, drain_ages).get_drain_rate(10) * 125) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (210, 2220)),
        ({"soak_time": 600}, (970, 2220)),
        ({"max_surge": "3"}, (640, 1945)),
        ({"max_surge": "0", "max_unavailable": "1"}, (1920, 0)),
    ],
)
def test_estimate_of_twelve_nodes(options, expected):
    state = plan(build_request(12, zones="abc"), pods_per_node=3, **options)
    estimate = estimate_rollout(state.group_states, state.spec)
    assert (estimate.duration_seconds, estimate.extra_instance_seconds) == expected


@pytest.mark.parametrize(("target_state", "drain_count"), [("healthy", 0), ("draining", 2)])
def test_nodes_that_only_drain_connections_leave_their_slots_to_others(target_state, drain_count):
    old_ids, new_ids = ([f"i-{prefix}{index}" for index in range(5)] for prefix in ("old", "new"))
    group = build_group(*map(build_instance, old_ids), *(build_instance(key, NEW) for key in new_ids))
    nodes = build_nodes(*old_ids, *new_ids) | build_nodes(*old_ids[:2], **DRAINING)
    decision = compute_decision(
        group,
        Workloads(nodes),
        journal={"surge": 5, "preexisting_instance_ids": frozenset(old_ids), "initially_unavailable_ids": frozenset()},
        options={"max_concurrent_drains": 2},
        targets={"web": dict.fromkeys(old_ids[:2], Target(target_state))},
    )
    marked = (action for action in decision.actions if isinstance(action, SetNodeMarkers))
    assert sum("draining" in action.markers - action.node.markers for action in marked) == drain_count


def test_all_nodes_deregister_at_once_but_only_max_concurrent_drains_evict():
    old_ids, new_ids = ([f"i-{prefix}{index}" for index in range(5)] for prefix in ("old", "new"))
    group = build_group(*map(build_instance, old_ids), *(build_instance(key, NEW) for key in new_ids))
    pods = [Pod("default", key, key, key, f"Widget {key}") for key in old_ids]

    def list_actions(action_type, draining_ids, target_state):
        workloads = Workloads(build_nodes(*old_ids, *new_ids) | build_nodes(*draining_ids, **DRAINING), pods)
        state = build_state(GroupRequest(group), workloads, max_concurrent_drains=2)
        journal = replace(state.journals["nodes"], surge=5, preexisting_instance_ids=frozenset(old_ids))
        target = replace(
            state.spec.targets["nodes"], deregistration_delay=300, required_load_balancers=frozenset({"web"})
        )
        targets = dict.fromkeys(new_ids, Target("healthy")) | dict.fromkeys(old_ids, Target(target_state))
        snapshot = ClusterSnapshot(NOW, {"nodes": group}, {"nodes": journal}, workloads, targets={"web": targets})
        decision = decide_actions(snapshot, replace(state.spec, targets={"nodes": target}))
        return [action for action in decision.actions if isinstance(action, action_type)]

    assert sum("draining" in action.markers for action in list_actions(SetNodeMarkers, (), "healthy")) == 5
    assert len(list_actions(SetRegistration, old_ids, "healthy")) == 5
    assert len(list_actions(EvictPod, old_ids, "draining")) == 2


@pytest.mark.parametrize(("weights", "expected_surge"), [({}, 8), ({"m5.large": 1, "r5.large": 4}, 2)])
def test_pools_count_every_instance_that_can_fill_a_weighted_slot(weights, expected_surge):
    request = build_request(48, types=("m5.large", "r5.large"))
    request = replace(request, group=replace(request.group, launch=replace(request.group.launch, weights=weights)))
    state, subnets = plan(request), {"subnet-a": Subnet("subnet-a", "", "a", "vpc", False, {}, 16)}
    quota_pools = account_pools.build_quota_pools(state.group_states, {STANDARD: 32}, {}, TYPES)
    address_pools = account_pools.build_address_pools(state.group_states, {"nodes": request}, subnets, TYPES)
    assert allocate_with_pools(state, quota_pools)[0] == {"nodes": expected_surge}
    assert allocate_with_pools(state, address_pools)[0] == {"nodes": expected_surge}


def test_drain_rate_needs_no_memory_for_idle_drains():
    assert Pace(125, 25).get_drain_rate(25 * 10**15) == 10**15


@pytest.mark.parametrize(
    ("options", "surge_cap", "expected_decrement"),
    [({"max_surge": "3"}, None, False), ({"max_surge": "1"}, None, True), ({"max_surge": "3"}, "1", True)],
)
def test_resumed_run_launches_nothing_above_a_lowered_limit(options, surge_cap, expected_decrement):
    old_ids, new_ids = [f"i-old{index}" for index in range(6)], [f"i-new{index}" for index in range(3)]
    group = build_group(*map(build_instance, old_ids), *(build_instance(key, NEW) for key in new_ids))
    workloads = Workloads(build_nodes(*old_ids, *new_ids) | build_nodes(old_ids[0], **DRAINING))
    state = build_state(GroupRequest(group, max_surge=surge_cap), workloads, **options)
    journal = replace(state.journals["nodes"], surge=3, preexisting_instance_ids=frozenset(old_ids))
    decision = decide_actions(ClusterSnapshot(NOW, {"nodes": group}, {"nodes": journal}, workloads), state.spec)
    terminations = [action for action in decision.actions if isinstance(action, TerminateInstance)]
    assert [action.decrement for action in terminations] == [expected_decrement]


@pytest.mark.parametrize(("has_lost_node", "expected_ids"), [(False, {"i-old", "i-new"}), (True, {"i-old"})])
def test_protection_of_a_booting_instance_stays_journaled_if_a_read_omits_it(has_lost_node, expected_ids):
    journal = {
        "protected_ids": frozenset({"i-old", "i-new"}),
        "launched_ids": frozenset({"i-new"}),
        "registered_ids": frozenset({"i-new"} if has_lost_node else ()),
    }
    decision = compute_decision(build_group(build_instance("i-old")), Workloads(build_nodes("i-old")), journal=journal)
    assert decision.journals["nodes"].protected_ids == expected_ids
