"""Simulated rolls with max_surge=auto, in virtual time."""

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.spec import Mode

from tests.simulation.cluster_client import Crash
from tests.simulation.rollout import SimulatedRollout, simulate_rollout
from tests.simulation.scenario import Scenario


def record_launch_times(rollout):
    times, check_limits = [], rollout.cluster.on_launch
    rollout.cluster.on_launch = lambda: (times.append(rollout.cluster.now), check_limits())
    return times


def count_instances(rollout):
    return sum(len(asg.active_instances) for asg in rollout.cluster.groups.values())


@pytest.mark.parametrize("size", [2, 4, 5, 12, 13])
def test_zones_are_balanced_without_a_second_boot(size):
    for seed in range(6):
        rollout = SimulatedRollout(Scenario(seed, (size,), surge="auto", boot_seconds=(60, 60)))
        launch_times = record_launch_times(rollout)
        rollout.run()
        assert launch_times[-1] - launch_times[0] < 60
        assert rollout.cluster.eviction_count == size * rollout.scenario.pods_per_node


def test_launches_follow_slow_drains():
    rollout = SimulatedRollout(Scenario(0, (40,), surge="auto", concurrent_drains=2, pod_stop_seconds=(30, 30)))
    extra_counts = []
    rollout.cluster.on_launch = lambda: extra_counts.append(count_instances(rollout) - 40)
    rollout.run()
    # The first launch assumes that a boot takes over four drains. It takes a third of one, so 2 + 1 are enough.
    assert extra_counts[10] == 11
    assert max(extra_counts[12:]) <= 3


def test_launches_follow_slow_terminations():
    """Pods stop at once, but a node keeps its drain slot while each termination request takes 5 s."""
    scenario = Scenario(0, (40,), surge="auto", concurrent_drains=2, boot_seconds=(20, 20), pod_stop_seconds=(1, 1))
    rollout, extra_counts = SimulatedRollout(scenario), []
    client, cluster = rollout.cluster_client, rollout.cluster
    client._terminate = lambda *arguments, terminate=client._terminate: (terminate(*arguments), cluster.advance(5))
    cluster.on_launch = lambda: extra_counts.append(count_instances(rollout) - 40)
    rollout.run()
    assert max(extra_counts[20:]) <= 2 + 20 / 5


@pytest.mark.parametrize("sizes", [(6,), (3, 3, 3)])
def test_too_little_capacity_slows_the_roll(sizes):
    """Each drain outlasts ready_timeout, and a group may get no instance until another has finished."""
    scenario = Scenario(0, sizes, surge="auto", quota=2, ready_timeout=25, pod_stop_seconds=(40, 40), pods_per_node=1)
    rollout = simulate_rollout(scenario)
    assert rollout.old_ids.isdisjoint(rollout.cluster.nodes)
    assert count_instances(rollout) == sum(sizes)


def test_no_capacity_fails_the_roll_and_restores_the_size():
    rollout = SimulatedRollout(Scenario(0, (6,), surge="auto", quota=0, ready_timeout=40))
    rollout.cluster_client.revert_definition = lambda _: False
    with pytest.raises(NodeopsError, match="AWS to launch 6 more"):
        rollout.run()
    assert (rollout.cluster.groups["g0"].sizes.desired, rollout.cluster.eviction_count) == (6, 0)


def test_broken_image_costs_one_boot_and_no_eviction():
    rollout = SimulatedRollout(Scenario(0, (30,), surge="auto", has_broken_image=True, ready_timeout=40))
    launch_times = record_launch_times(rollout)
    rollout.run_attempt(Mode.UPDATE)
    assert (len(launch_times), rollout.cluster.eviction_count, count_instances(rollout)) == (30, 0, 30)
    assert rollout.cluster.now - launch_times[0] < 40 + 15  # An instance takes 3.5 s to terminate, on average.


def test_abort_removes_the_empty_surge_instead_of_draining_outdated_nodes():
    rollout = SimulatedRollout(Scenario(0, (30,), surge="auto"))
    rollout.cluster.on_launch = lambda: setattr(rollout.cluster_client, "writes_until_crash", 0)
    with pytest.raises(Crash):
        rollout.run_attempt(Mode.UPDATE)
    rollout.cluster_client.writes_until_crash, rollout.cluster.on_launch = None, lambda: None
    rollout.cluster.advance(30)
    assert count_instances(rollout) == 60
    rollout.run_attempt(Mode.ABORT)
    assert rollout.cluster.nodes.keys() == rollout.old_ids
    assert rollout.cluster.eviction_count == 0


@pytest.mark.parametrize("surge", ["auto", 6])
def test_terminations_of_one_decision_survive_a_crash_at_any_write(surge):
    """Nodes without pods are all drained at once."""
    for write_count in range(30, 75, 4):
        rollout = SimulatedRollout(Scenario(write_count, (9,), surge=surge, pods_per_node=0, boot_seconds=(3, 3)))
        rollout.cluster_client.writes_until_crash = write_count
        with pytest.raises(Crash):
            rollout.run_attempt(Mode.UPDATE)
        rollout.cluster.advance(10)
        rollout.run()
        assert count_instances(rollout) == 9


def test_failed_drain_removes_the_empty_surge_and_keeps_loaded_nodes():
    rollout = SimulatedRollout(Scenario(0, (9,), surge="auto", drain_timeout=30))
    cluster = rollout.cluster
    # One pod moves to a new node, and a webhook rejects every later eviction.
    cluster.evict = lambda uid, evict=cluster.evict: not cluster.eviction_count and evict(uid)
    with pytest.raises(NodeopsError, match="still has a capacity of 10 instead of 9"):
        rollout.run_attempt(Mode.UPDATE)
    assert all(cluster.pod_counts[instance.id] for instance in cluster.groups["g0"].active_instances)
