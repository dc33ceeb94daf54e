"""SIGKILL, SIGINT and concurrent runs."""

import signal
import time

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    ONE_ZONE,
    TERMINATE,
    UPDATE_GROUP,
    are_all_instances_updated,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    create_outdated_cluster,
    hook_nth_call,
    kill_at_call,
    list_cordoned_nodes,
    list_leases,
    patch_lease,
    run_rollout,
    start_rollout,
)
from tests.lab import Group

MAX_WRITE_COUNT = 50  # A rollout of the small cluster makes about 43. Lease renewals and journal saves vary.
TYPE_CHANGE = {"name": "nodes", "machine_type": "m5.large", "roll": {"max_surge": 1}}


def create_small_cluster(lab):
    lab.timings.boot = 0.2
    cluster = lab.create_kops_cluster(Group("nodes", 2, zones=ONE_ZONE))
    lab.workloads.create_deployment("web", 2)
    lab.observer.expect_limits(max_surge=1)
    return cluster


def assert_converged(lab, cluster):
    assert [instance.type for instance in lab.list_instances()] == ["m5.large"] * 2
    assert lab.get_sizes(cluster.get_asg_name()) == (2, 2, 2)
    with lab.observer.assert_no_writes():
        assert not assert_success(change_group(lab, cluster, **TYPE_CHANGE))["changed"]


@pytest.mark.extended
@pytest.mark.parametrize(("kill_count", "size"), [(8, 3), pytest.param(20, 9, marks=pytest.mark.exhaustive)])
def test_repeatedly_killed_rollout_resumes_each_time(lab, kill_count, size):
    """Each rerun has its own working directory and HOME, and is killed a few writes later."""
    lab.timings.boot = 0.2
    cluster = lab.create_kops_cluster(Group("nodes", size))
    lab.workloads.create_deployment("web", size)
    lab.observer.expect_limits(max_surge=2)
    arguments = {"cluster": cluster.name, **TYPE_CHANGE, "roll": {"max_surge": 2}}
    for index in range(kill_count):
        run = lab.start_module("instance_group", arguments, kill_at=3 + index % 5, kill_after=index % 4 > 0)
        assert run.wait().killed, run.output
    assert_success(lab.run_module("instance_group", arguments))
    assert [instance.type for instance in lab.list_instances()] == ["m5.large"] * size
    assert lab.get_sizes(cluster.get_asg_name()) == (size, size, size)
    assert list(lab.observer.count_by_zone().values()) == [size // 3] * 3


@pytest.mark.exhaustive
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("write_number", range(1, MAX_WRITE_COUNT + 2))
def test_playbook_killed_at_any_write_converges_on_rerun(lab, write_number, after):
    cluster = create_small_cluster(lab)
    variables = {"cluster": cluster.name, "group": "nodes", "machine_type": "m5.large"}
    run = lab.run_playbook("change_instance_type", variables, kill_at=write_number, kill_after=after)
    assert write_number <= MAX_WRITE_COUNT if run.killed else write_number > len(lab.calls.writes), run.output
    rerun = lab.run_playbook("change_instance_type", variables)
    assert rerun.rc == 0, rerun.output
    assert_converged(lab, cluster)


def test_another_host_takes_over_an_expired_lease(lab, tmp_path):
    cluster = create_small_cluster(lab)
    kill_at_call(lab, lab.start_module("instance_group", {"cluster": cluster.name, **TYPE_CHANGE}), TERMINATE)
    patch_lease(lab, {"metadata": {"annotations": {"nodeops.aws/process": "another-host 1"}}})
    assert_success(change_group(lab, cluster, **TYPE_CHANGE, log_file=str(tmp_path / "log")))
    assert_converged(lab, cluster)
    assert "see if an earlier run is still alive" in (tmp_path / "log").read_text()


def test_second_concurrent_run_fails_and_names_the_lease_holder(lab):
    lab.timings.boot = 6
    cluster = create_outdated_cluster(lab, 1)
    lab.observer.expect_limits(max_surge=1)
    runs = [start_rollout(lab, cluster, max_surge=1), start_rollout(lab, cluster, max_surge=1)]
    succeeded_run, failed_run = sorted(runs, key=lambda run: run.wait().result["failed"])
    assert len(succeeded_run.result["replaced"]) == 1
    assert "is locked by" in failed_run.result["msg"] and f"pid {succeeded_run.pid}" in failed_run.result["msg"]


def test_run_that_loses_its_lease_stops_writing(lab):
    lab.timings.boot = 6
    cluster = create_outdated_cluster(lab, 1)
    lab.observer.allow_violations("leftovers")
    hook_nth_call(lab, UPDATE_GROUP, lambda _: patch_lease(lab, {"spec": {"holderIdentity": "someone else"}}))
    assert "lost its lock and stopped. nodes is locked by someone else" in run_rollout(lab, cluster)["msg"]
    assert not lab.observer.terminated and not lab.observer.moves


@pytest.mark.extended
def test_sigint_stops_all_writes_and_abort_restores_the_group(lab):
    lab.timings.boot = 2
    cluster = create_outdated_cluster(lab, 3)
    lab.observer.expect_limits(max_surge=1)
    run = lab.start_playbook("rolling_update", {"cluster": cluster.name, "max_surge": 1})
    run.wait_for_output("launching 1 extra")
    run.signal(signal.SIGINT)
    run.wait()
    lab.wait_until(lambda: not list_leases(lab), "the release of the Lease")
    with lab.observer.assert_no_writes():
        time.sleep(2)
    assert lab.get_sizes("nodes") == (3, 4, 4)
    assert "unfinished" in lab.run_module("instance_group_info", {"cluster": cluster.name})["table"].lower()
    run = lab.run_playbook("abort", {"cluster": cluster.name})
    assert run.rc == 0, run.output
    assert (lab.get_sizes("nodes"), list(lab.observer.count_by_zone().values())) == ((3, 3, 3), [1, 1, 1])


def test_node_cordoned_before_a_kill_is_replaced_first_within_the_limits(lab):
    cluster = create_outdated_cluster(lab, 3)
    options = {"max_surge": 0, "max_unavailable": 1}
    lab.observer.expect_limits(**options)
    run = start_rollout(lab, cluster, **options)
    kill_at_call(lab, run, EVICT)
    [cordoned] = list_cordoned_nodes(lab)
    assert assert_rollout_succeeds(lab, cluster, **options)["replaced"][0]["node"] == cordoned
    assert are_all_instances_updated(lab)


def test_killed_run_with_max_nodes_finishes_only_its_selection(lab):
    cluster = create_outdated_cluster(lab, 4, zones=ONE_ZONE)
    run = start_rollout(lab, cluster, max_nodes=2)
    kill_at_call(lab, run, TERMINATE)
    assert len(assert_rollout_succeeds(lab, cluster, max_nodes=2)["outdated"]) == 2
