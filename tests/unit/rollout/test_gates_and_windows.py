"""Gates, hooks, soak_time, stop_at and the selection by age, in the simulation and as pure functions."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import Role
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.actions import (
    CheckGates,
    SetNodeMarkers,
    TerminateInstance,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.commands import CommandStatuses, GateResult
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.handover import HandoverProgress
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.option_values import CommandOption
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest, RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.spec import Mode
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.waits import WaitKey, WaitReason
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning import initial_state
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.initial_state import build_initial_state

from tests.simulation.rollout import SimulatedRollout
from tests.simulation.scenario import Scenario
from tests.unit.rollout.builders import (
    DRAINING,
    NEW,
    NOW,
    OLD,
    build_group,
    build_instance,
    build_nodes,
    build_state,
    compute_decision,
)


def create_rollout(**fields):
    rollout = SimulatedRollout(Scenario(**fields))
    if rollout.scenario.window:
        rollout.cluster_client.commands.stop_time = rollout.cluster.now + rollout.scenario.window
    return rollout, rollout.cluster_client.commands


def list_remaining_ids(rollout):
    return rollout.old_ids - rollout.cluster_client.commands.termination_times.keys()


def assert_nothing_held(rollout):
    rollout.cluster.advance(60)
    for asg in rollout.cluster.groups.values():
        assert not asg.suspended and not any(instance.protected for instance in asg.active_instances)
        assert len(asg.active_instances) == asg.sizes.desired <= asg.desired_capacity
    assert not any(node.markers or node.cordoned for node in rollout.cluster.nodes.values())


@pytest.mark.parametrize(
    ("result", "wait_seconds", "starts_drain", "starts_check"),
    [
        (None, None, False, True),
        (GateResult(None, 2, 1), 3, True, False),
        (GateResult(None, 2, 1), None, False, True),
        (GateResult(None, 4, 1), 3, False, True),
        (GateResult(None, 12, 11), 20, False, True),
        (GateResult("closed", 2, 1), 3, False, False),
        (GateResult("closed", 7, 6), 8, False, True),
    ],
    ids=["unchecked", "fresh", "used", "began early", "expired", "closed", "closed and due"],
)
def test_only_a_fresh_check_starts_a_drain(result, wait_seconds, starts_drain, starts_check):
    decision = compute_decision(
        build_group(build_instance("i-1")),
        Workloads(build_nodes("i-1")),
        options={"gate_alarms": ("a",), "max_surge": "0", "max_unavailable": "1"},
        commands=CommandStatuses(result),
        wait_durations={WaitKey(WaitReason.EXTERNAL_GATE, ""): wait_seconds} if wait_seconds else {},
    )
    markers = {marker for action in decision.actions if isinstance(action, SetNodeMarkers) for marker in action.markers}
    assert ("draining" in markers, CheckGates() in decision.actions) == (starts_drain, starts_check)


@pytest.mark.parametrize("pods_per_node", [0, 2])
@pytest.mark.parametrize("failure", CommandOption)
def test_closed_gate_or_failed_hook_terminates_no_old_node(failure, pods_per_node):
    rollout, commands = create_rollout(surge=3, has_commands=True, ready_timeout=30, pods_per_node=pods_per_node)
    commands.is_gate_open = lambda: failure is not CommandOption.GATE
    commands.will_hook_fail = lambda key: key.option is failure
    with pytest.raises(NodeopsError, match=failure):
        rollout.run_attempt(Mode.UPDATE)
    assert list_remaining_ids(rollout) == rollout.old_ids
    assert not any(node.cordoned for node in rollout.cluster.nodes.values())
    if failure is not CommandOption.POST_DRAIN or not pods_per_node:  # Otherwise the surge has the moved pods.
        assert_nothing_held(rollout)


@pytest.mark.parametrize("closed_seconds", [0, 20])
def test_soak_follows_the_first_node_and_restarts_when_a_gate_closes(closed_seconds):
    rollout, commands = create_rollout(sizes=(1, 5), surge="auto", soak_time=60, has_commands=True)
    ends = commands.termination_times.values()
    commands.is_gate_open = lambda: not (ends and 30 < rollout.cluster.now - min(ends) < 30 + closed_seconds)
    rollout.run_attempt(Mode.UPDATE)
    _, second, third, *_ = sorted(commands.drain_times.values())
    expected_seconds = 60 + (closed_seconds and 30 + closed_seconds)
    assert expected_seconds <= second - min(ends) < expected_seconds + 20
    assert third - second < 30
    assert not list_remaining_ids(rollout)


def test_soak_fails_the_roll_if_the_moved_pods_keep_failing():
    rollout, commands = create_rollout(soak_time=60, ready_timeout=40)
    cluster = rollout.cluster

    def toggle_moved_pods(is_ready):
        for pod in [pod for pod in cluster.pods.values() if pod.node and pod.node not in rollout.old_ids]:
            cluster.pods[pod.uid] = replace(pod, ready=is_ready or not commands.termination_times)
        cluster.call_later(20, toggle_moved_pods, not is_ready)

    toggle_moved_pods(True)
    with pytest.raises(NodeopsError, match="moved pods to stay Ready"):
        rollout.run_attempt(Mode.UPDATE)
    assert len(list_remaining_ids(rollout)) == 5


@pytest.mark.parametrize(
    "fields",
    [
        {"surge": 1},
        {"surge": "auto", "concurrent_drains": 2, "sizes": (12,)},
        {"surge": 2, "change": "replace all", "sizes": (4, 4)},
        {"surge": 0, "unavailable": 1},
        {"change": "shrink", "sizes": (12,), "pod_stop_seconds": (8, 12)},
    ],
    ids=str,
)
def test_stop_time_leaves_no_surge_and_no_hold(fields):
    for window in (12, 27, 47):
        rollout, _ = create_rollout(seed=window, window=window, boot_seconds=(5, 7), **fields)
        rollout.run_attempt(Mode.UPDATE)
        assert set() < list_remaining_ids(rollout) < rollout.old_ids
        assert_nothing_held(rollout)


@pytest.mark.parametrize("window", [0, 40], ids=["failure", "stop_at"])
@pytest.mark.parametrize(
    ("size", "seed"),
    [(12, 0), *(pytest.param(size, seed, marks=pytest.mark.exhaustive) for size in (13, 25, 48) for seed in range(5))],
)
def test_gate_that_closes_during_a_wide_surge_leaves_no_surge_and_no_hold(size, seed, window):
    rollout, commands = create_rollout(
        seed=seed,
        sizes=(size,),
        surge="auto",
        concurrent_drains=4,
        drain_timeout=15,
        not_ready_seconds=2,
        has_commands=True,
        window=window,
        ready_timeout=window or 20,
    )
    commands.is_gate_open = lambda: len(commands.drain_times) < 2 + seed
    with nullcontext() if window else pytest.raises(NodeopsError, match="the gates to open"):
        rollout.run_attempt(Mode.UPDATE)
    assert set() < list_remaining_ids(rollout) < rollout.old_ids
    assert_nothing_held(rollout)


@pytest.mark.parametrize("failure", [None, "closed"])
def test_gates_hold_back_the_termination_of_an_instance_without_a_node(failure):
    decision = compute_decision(
        build_group(build_instance("i-1", launched_at=1)),
        Workloads({}),
        options={"gate_alarms": ("a",), "allow_unregistered_instances": True},
        commands=CommandStatuses(GateResult(failure, 7, 6)),
        wait_durations={WaitKey(WaitReason.EXTERNAL_GATE, ""): 8},
    )
    assert any(isinstance(action, TerminateInstance) for action in decision.actions) == (not failure)
    assert (CheckGates() in decision.actions) == bool(failure)


@pytest.mark.parametrize(("is_started", "expected"), [(False, []), (True, ["i-1"])])
def test_handover_finishes_only_the_drained_node_after_the_stop_time(is_started, expected):
    request = GroupRequest(build_group(build_instance("i-1"), build_instance("i-2"), role=Role.CONTROL_PLANE))
    workloads = Workloads(build_nodes("i-1", **DRAINING) | build_nodes("i-2"))
    options = {"stop_at": "1970-01-01T00:00Z", "handover": HandoverProgress(is_started)}
    states = build_state(request, workloads, build_state(request, workloads).journals, **options).group_states
    assert [instance.id for state in states for instance in state.instances_to_remove] == expected


def test_nothing_is_launched_that_would_be_ready_after_the_stop_time():
    rollout, _ = create_rollout(window=20, boot_seconds=(25, 30))
    rollout.run_attempt(Mode.UPDATE)
    assert rollout.cluster.group_by_instance.keys() == rollout.old_ids


def test_broken_definition_is_reverted_after_the_stop_time():
    rollout, _ = create_rollout(window=15, has_broken_image=True)
    rollout.run_attempt(Mode.UPDATE)
    assert rollout.cluster.groups["g0"].launch.source.image == "ami-1"


@pytest.mark.parametrize("interruption", [{"window": 30}, {"crashes": 2}], ids=str)
def test_interrupted_replace_all_drains_no_new_node(interruption, monkeypatch):
    def drains_new_node(seed):
        rollout = SimulatedRollout(Scenario(seed, sizes=(1, 3), zones=1, change="replace all", **interruption))
        rollout.run()
        return bool(rollout.cluster_client.commands.evicted_node_names - rollout.old_ids)

    assert not any(map(drains_new_node, range(10)))
    monkeypatch.setattr(initial_state, "get_newest_launch_time", lambda _: 1e9)
    assert any(map(drains_new_node, range(10)))


def select_instance_ids(groups, unready_ids=(), **options):
    instance_ids = [instance.id for group in groups for instance in group.instances]
    workloads = Workloads(build_nodes(*instance_ids) | build_nodes(*unready_ids, ready=False))
    state = build_initial_state(
        list(map(GroupRequest, groups)), {}, workloads, RolloutOptions(**options), Mode.UPDATE, NOW
    )
    return {instance.id for group_state in state.group_states for instance in group_state.instances_to_remove}


def build_aged_group(name, source=NEW, role=Role.NODE, **ages):
    instances = (build_instance(key, source, launched_at=NOW - age) for key, age in ages.items())
    return build_group(*instances, name=name, role=role)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"replace_all": True, "max_nodes": 1}, {"b500"}),
        ({"replace_all": True, "max_nodes": 3}, {"b500", "a400", "b300"}),
        ({"replace_all": True, "max_nodes": 1, "unready_ids": ["a10"]}, {"a10"}),
        ({"max_node_age": "5m1s"}, {"b500", "a400"}),
        ({"max_node_age": "1m", "max_nodes": 1}, {"b500"}),
        ({"max_node_age": "1m", "instances": ("a10",)}, {"a10"}),
        ({"max_node_age": "1h"}, set()),
    ],
)
def test_the_oldest_nodes_of_all_groups_are_selected(options, expected):
    groups = [build_aged_group("a", a10=10, a400=400), build_aged_group("b", b300=300, b500=500)]
    assert select_instance_ids(groups, **options) == expected


def test_a_batch_takes_an_outdated_control_plane_before_older_workers():
    groups = [build_aged_group("a", OLD, worker=500), build_aged_group("b", OLD, Role.CONTROL_PLANE, voter=10)]
    assert select_instance_ids(groups, max_nodes=1) == {"voter"}
