"""Target health on several ports, target groups in IP mode, the deregistration delay, and ELB health checks."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.load_balancers import LoadBalancers, Target
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import Role
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import UnavailableError
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.constraints import (
    HostPort,
    SchedulingConstraints,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Pod, Service
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model import actions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import ClusterSnapshot
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.waits import WaitKey, WaitReason
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.load_balancers import (
    match_pod_target_groups,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile.decide import decide_actions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.loop import ReconcileLoop
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.pod_target_reader import PodTargetReader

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

ARN = "arn:web"
WEB = Service("default", {"app": "web"})
HEALTHY = Target("healthy", (80,))


def build_pod(ip, node="i-1", owner="Job default/web", labels=WEB.selector, **fields):
    return Pod("default", f"pod-{ip}", f"uid-{ip}", node, owner, labels, ip=ip, **fields)


@pytest.mark.parametrize(
    ("port_states", "state", "ports", "healthy_port_count"),
    [
        (["unhealthy", "healthy"], "unhealthy", (0, 1), 1),
        (["initial", "unhealthy"], "initial", (0, 1), 0),
        (["healthy", "healthy"], "healthy", (0, 1), 2),
        (["healthy", "draining"], "healthy", (0,), 1),
        (["draining", "draining"], "draining", (0, 1), 0),
        (["unhealthy.draining"], "unhealthy", (0,), 0),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_target_health_combines_all_ports(port_states, state, ports, healthy_port_count, order):
    descriptions = [
        {"Target": {"Id": "i-1", "Port": port}, "TargetHealth": {"State": port_state}}
        for port, port_state in enumerate(port_states)
    ]
    aws = SimpleNamespace(call=lambda *_, **__: {"TargetHealthDescriptions": order(descriptions)})
    target = LoadBalancers(aws).describe_targets([ARN])[ARN]["i-1"]
    assert (target.state, target.ports, target.healthy_port_count) == (state, ports, healthy_port_count)


def is_new_pod_receiving_traffic(new_pod, state=None, pods=None, services=(WEB,), initial_target=HEALTHY):
    """At the start of the run, the pod with address `old` is the only target. `state` is the new pod's."""
    workloads = Workloads(pods=pods or [build_pod("old")])
    targets = {"old": initial_target} | ({new_pod.ip: Target(state, (80,))} if state else {})
    matches = match_pod_target_groups({ARN: {"old": initial_target}}, services, workloads)
    target_groups = [replace(target_group, targets=targets) for target_group in matches]
    snapshot = ClusterSnapshot(NOW, {}, {}, workloads, pod_target_groups=target_groups)
    return snapshot.find_pending_load_balancer(new_pod) is None


@pytest.mark.parametrize(
    ("state", "expected"),
    [(None, False), ("initial", False), ("unhealthy", False), ("draining", False), ("healthy", True), ("unused", True)],
)
def test_replacement_pod_receives_traffic_once_it_is_a_healthy_target(state, expected):
    assert is_new_pod_receiving_traffic(build_pod("new"), state) is expected


LEADER = Service("default", {"app": "web", "role": "leader"})
WORKER = "Job default/worker"


@pytest.mark.parametrize(
    ("new_pod", "case"),
    [
        (build_pod("new", labels={"app": "other"}), {}),
        (replace(build_pod("new"), namespace="other"), {}),
        (build_pod("new"), {"services": [WEB, LEADER], "pods": [build_pod("old", labels=LEADER.selector)]}),
        (build_pod("new", owner=WORKER), {"pods": [build_pod("old"), build_pod("worker", owner=WORKER)]}),
        (build_pod("new"), {"services": []}),
        (build_pod("new"), {"initial_target": Target("unhealthy", (80,))}),
        (build_pod("new"), {"pods": [build_pod("old", phase="Succeeded")]}),
        (build_pod("new"), {"pods": [build_pod("old", host_network_ports=frozenset({9100}))]}),
    ],
    ids=[
        "another workload",
        "another namespace",
        "only the leader is a target",
        "controller without the named port",
        "no Service",
        "no healthy target at the start",
        "reused address",
        "another port of the host",
    ],
)
def test_pod_that_will_never_be_a_target_is_not_awaited(new_pod, case):
    assert is_new_pod_receiving_traffic(new_pod, **case)


def test_workload_whose_targets_are_all_unhealthy_at_the_start_is_not_awaited():
    workloads = Workloads(pods=[build_pod("old"), build_pod("worker", owner=WORKER)])
    targets = {"old": HEALTHY, "worker": Target("unhealthy", (80,))}
    [target_group] = match_pod_target_groups({ARN: targets}, [WEB], workloads)
    assert target_group.exempt_owners == {WORKER}


@pytest.mark.parametrize(
    ("node", "targets", "expected"),
    [
        ("i-2", {}, False),
        ("i-2", {"i-2": Target("initial")}, False),
        ("i-2", {"i-2": HEALTHY}, True),
        ("i-1", {}, True),
    ],
    ids=["new and unregistered", "new and initial", "new and healthy", "old and deregistered"],
)
def test_pod_on_a_new_instance_receives_traffic_once_that_is_a_healthy_target(node, targets, expected):
    group, workloads = build_group(build_instance("i-1"), build_instance("i-2", NEW)), Workloads(build_nodes(node))
    journal = build_state(GroupRequest(group), workloads).journals["nodes"]
    snapshot = ClusterSnapshot(
        NOW,
        {"nodes": group},
        {"nodes": replace(journal, preexisting_instance_ids=frozenset({"i-1"}))},
        workloads,
        targets={ARN: targets},
        required_load_balancers={"nodes": frozenset({ARN})},
    )
    assert (snapshot.find_pending_load_balancer(build_pod("new", node)) is None) is expected


def test_ip_target_group_is_polled_only_while_its_pods_move():
    idle = Workloads(build_nodes("i-1"), [build_pod("old")])
    draining = replace(idle, nodes=build_nodes("i-1", **DRAINING))
    moved = Workloads(build_nodes("i-2"), [build_pod("new", "i-2")])
    responses = [{ARN: {"old": HEALTHY}}, {ARN: {"new": Target("initial")}}, {ARN: {"new": HEALTHY}}]
    client = SimpleNamespace(describe_targets=lambda _: responses.pop(0))
    reader = PodTargetReader(client, match_pod_target_groups({ARN: {"old": HEALTHY}}, [WEB], idle))
    remaining_counts = []
    for workloads, now in [(idle, 0), (draining, 10), (draining, 10.5), (moved, 11), (moved, 12), (moved, 20)]:
        [target_group] = reader.read_target_groups(workloads, now)
        remaining_counts.append(len(responses))
    assert remaining_counts == [3, 2, 2, 1, 0, 0]
    assert target_group.targets == {"new": HEALTHY}


def decide_deregistration(target_state, pods=(), waited=0, **options):
    """Return the decision while i-1 drains behind a target group with a deregistration delay of 3600 s."""
    group = build_group(build_instance("i-1"), build_instance("i-2", NEW), size=1)
    workloads = Workloads(build_nodes("i-1", **DRAINING) | build_nodes("i-2"), pods)
    state = build_state(GroupRequest(group), workloads, **options)
    target = replace(state.spec.targets["nodes"], required_load_balancers={ARN}, deregistration_delay=3600)
    snapshot = ClusterSnapshot(
        NOW,
        {"nodes": group},
        {"nodes": replace(state.journals["nodes"], launch_verified=True)},
        workloads,
        wait_durations={WaitKey(WaitReason.DEREGISTRATION, "i-1"): waited},
        targets={ARN: {"i-2": HEALTHY} | ({"i-1": Target(target_state, (80,))} if target_state else {})},
    )
    return decide_actions(snapshot, replace(state.spec, targets={"nodes": target}, local_traffic_services=(LEADER,)))


class UnavailableClient:
    """A ClusterClient in virtual time, whose API server never answers."""

    now = 0

    def get_time(self):
        return self.now

    def end_commands(self):
        pass

    def read_snapshot(self, **_):
        raise UnavailableError("no answer")

    def wait_for_change(self, seconds):
        self.now += seconds

    def report_decision(self, *_):
        pass


def has_action(decision, action_type):
    return any(isinstance(action, action_type) for action in decision.actions)


@pytest.mark.parametrize(
    ("fields", "evicting_states"),
    [
        ({}, {"draining", None}),
        ({"constraints": SchedulingConstraints(host_ports=(HostPort("TCP", 80, ""),))}, {None}),
        ({"host_network_ports": frozenset()}, {None}),
        ({"labels": LEADER.selector}, {None}),
    ],
    ids=["reached through any node", "host port", "host network", "local traffic policy"],
)
def test_pod_is_evicted_during_connection_draining_unless_the_connections_end_at_it(fields, evicting_states):
    assert evicting_states == {
        state
        for state in ("healthy", "draining", None)
        if has_action(decide_deregistration(state, [build_pod("old", **fields)]), actions.EvictPod)
    }


def test_no_timeout_expires_within_the_deregistration_delay():
    decision = decide_deregistration("draining")
    assert not has_action(decision, actions.TerminateInstance)
    assert min(wait.timeout.seconds for wait in decision.waits) == 3720


@pytest.mark.parametrize(("voter_count", "expected_timeout"), [(1, 4500), (3, 900)])
def test_replacement_of_the_only_api_server_may_take_the_deregistration_delay_longer(voter_count, expected_timeout):
    group = build_group(build_instance("i-1"), role=Role.CONTROL_PLANE)
    state = build_state(GroupRequest(group), Workloads(build_nodes("i-1")))
    target = replace(state.spec.targets["nodes"], deregistration_delay=3600)
    spec = replace(state.spec, targets={"nodes": target}, voter_count=voter_count)
    groups = {"nodes": replace(group, instances=(build_instance("i-2", NEW),))}
    snapshot = ClusterSnapshot(NOW, groups, state.journals, Workloads())

    waits = {wait.key.reason: wait for wait in decide_actions(snapshot, spec).waits}

    assert waits[WaitReason.STARTUP].timeout.seconds == expected_timeout
    client = UnavailableClient()
    with pytest.raises(UnavailableError):
        ReconcileLoop(client, spec, state.journals, {}).run()
    assert expected_timeout < client.now <= expected_timeout + 2


@pytest.mark.parametrize(("waited", "is_terminated"), [(3719, False), (3720, True)])
def test_terminate_on_failed_drain_still_waits_for_the_deregistration_delay(waited, is_terminated):
    decision = decide_deregistration("draining", waited=waited, terminate_on_failed_drain=True)
    assert has_action(decision, actions.TerminateInstance) is is_terminated


@pytest.mark.parametrize(
    ("targets", "node_fields", "is_resumed"),
    [
        ({}, {}, False),
        ({"i-1": Target("initial")}, {}, False),
        ({"i-1": Target("unhealthy")}, {}, False),
        ({"i-1": HEALTHY}, {}, True),
        ({"i-1": Target("unhealthy")}, {"ready": False}, True),
    ],
)
def test_health_check_resumes_once_the_kept_instance_is_a_healthy_target(targets, node_fields, is_resumed):
    suspended = frozenset({"HealthCheck"})
    raw = {"HealthCheckType": "ELB", "TargetGroupARNs": [ARN]}
    decision = compute_decision(
        build_group(build_instance("i-1"), raw=raw, suspended_processes=suspended),
        Workloads(build_nodes("i-1", **node_fields)),
        journal={"suspended_processes": suspended, "health_check_exempt_ids": frozenset({"i-1"})},
        targets={ARN: targets},
    )
    assert (actions.SetSuspension("nodes", suspended, enabled=False) in decision.actions) is is_resumed
