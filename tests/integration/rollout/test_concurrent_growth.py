"""Sizes requested during an unfinished change persist, and an abandoned shrink restores the minimum."""

import json

import pytest

from tests.integration.group_calls import NO_KUBERNETES, read_group_tags, read_stored_group
from tests.integration.rollout.helpers import (
    CONFIG_MAPS,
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
    read_record,
    start_rollout,
)
from tests.lab import Group

SIZE_REQUEST_TAG = "nodeops.aws/requested-sizes"


def grow_group(lab, cluster, env=None, **sizes):
    return assert_success(change_group(lab, cluster, name="nodes", env=env, **sizes))


@pytest.mark.extended_variants
@pytest.mark.parametrize(
    ("shrink", "desired", "env"),
    [
        pytest.param({"min_size": 1, "desired_capacity": 1}, 4, None, id="shrink"),
        pytest.param({"min_size": 1, "desired_capacity": 1}, 3, None, id="shrink, and the present size is requested"),
        pytest.param({"state": "absent"}, 4, NO_KUBERNETES, id="deletion, and the growth has no Kubernetes"),
    ],
)
def test_growth_stops_a_shrink(lab, shrink, desired, env):
    if desired != 3:
        lab.observer.allow_changes("DesiredCapacity")
    lab.timings.pod_stop = 6
    cluster = lab.create_kops_cluster(Group("nodes", 3, max_size=5, zones=ONE_ZONE), Group("other", 1, zones=ONE_ZONE))
    lab.workloads.create_deployment("web", 8)
    run = lab.start_module("instance_group", {"cluster": cluster.name, "name": "nodes", **shrink})
    lab.wait_until(lambda: lab.calls.filter_by_action(EVICT), "the drain")
    grow_group(lab, cluster, env, desired_capacity=desired)
    lab.timings.pod_stop = 0.1
    result = run.wait().result
    lab.wait_until_idle()
    assert lab.get_sizes(cluster.get_asg_name()) == (3, desired, 5)
    assert len(lab.list_instances(cluster.get_asg_name())) == desired
    assert result["failed"] and f"another run has since requested desired_capacity={desired}" in result["msg"]
    assert read_stored_group(lab, cluster, "nodes")["spec"]["minSize"] == 3
    assert SIZE_REQUEST_TAG not in read_group_tags(lab, cluster.get_asg_name())


@pytest.mark.extended_variants
@pytest.mark.parametrize(
    ("sizes", "expected_sizes"),
    [
        pytest.param({"desired_capacity": 3}, (1, 3, 4), id="the surged size"),
        pytest.param(
            {"max_size": 5, "desired_capacity": 5},
            (1, 5, 5),
            id="the surged maximum",
            marks=pytest.mark.changes("MaxSize"),
        ),
    ],
)
@pytest.mark.changes("DesiredCapacity")
def test_growth_while_the_api_is_down_persists_after_the_rollout(lab, sizes, expected_sizes):
    lab.timings.boot = 2
    cluster = create_outdated_cluster(lab, 2, min_size=1, max_size=4, zones=ONE_ZONE)
    lab.observer.expect_limits(max_surge=1, final_size=sizes["desired_capacity"])
    run = start_rollout(lab, cluster, max_surge=1)
    kill_at_call(lab, run, UPDATE_GROUP)
    lab.timings.boot = 0.2
    lab.api.stop()
    grow_group(lab, cluster, **sizes)
    with lab.observer.assert_no_writes():
        assert not grow_group(lab, cluster, **sizes)["changed"]
    lab.api.start()
    assert_rollout_succeeds(lab, cluster, max_surge=1)
    assert are_all_instances_updated(lab)
    assert lab.get_sizes("nodes") == expected_sizes
    assert SIZE_REQUEST_TAG not in read_group_tags(lab, "nodes")


@pytest.mark.changes("DesiredCapacity")
def test_growth_without_kubernetes_persists_after_a_running_rollout(lab):
    lab.timings.boot = 5
    cluster = create_outdated_cluster(lab, 2, min_size=1, max_size=4, zones=ONE_ZONE)
    lab.observer.expect_limits(max_surge=1, final_size=4)
    run = start_rollout(lab, cluster, max_surge=1)
    lab.wait_until(lambda: lab.get_sizes("nodes") == (1, 3, 5), "the surge")
    grow_group(lab, cluster, NO_KUBERNETES, desired_capacity=4)
    lab.timings.boot = 0.2
    assert_success(run.wait().result)
    assert lab.get_sizes("nodes") == (1, 4, 4)


def test_recorded_growth_is_not_repeated_after_a_later_scale_in(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0, min_size=1, max_size=3, zones=ONE_ZONE)
    lab.observer.expect_limits(max_surge=1, final_size=3)  # The size after the growth.
    kill_at_call(lab, start_rollout(lab, cluster, max_surge=1), UPDATE_GROUP)
    grow_group(lab, cluster, desired_capacity=3)
    lab.wait_until_idle()
    for instance in [instance for instance in lab.list_instances() if not instance.is_prebuilt]:
        lab.observer.mark_injected(instance)
        lab.get_client("autoscaling").terminate_instance_in_auto_scaling_group(
            InstanceId=instance.id, ShouldDecrementDesiredCapacity=True
        )
    lab.wait_until_idle()
    assert_rollout_succeeds(lab, cluster, state="aborted")
    assert lab.get_sizes("nodes") == (1, 1, 3)


def test_min_size_0_supersedes_an_earlier_size_request(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0, min_size=0, max_size=3, zones=ONE_ZONE)
    kill_at_call(lab, start_rollout(lab, cluster), UPDATE_GROUP)
    grow_group(lab, cluster, min_size=1)
    grow_group(lab, cluster, min_size=0)
    assert_rollout_succeeds(lab, cluster, state="aborted")
    assert lab.get_sizes("nodes") == (0, 1, 3)


def test_growth_ignores_the_journal_of_another_group_with_the_same_name(lab):
    lab.observer.allow_violations("leftovers")
    cluster = create_outdated_cluster(lab, 1, replicas=0, zones=ONE_ZONE)
    kill_at_call(lab, start_rollout(lab, cluster), UPDATE_GROUP)
    name, journal = read_record(lab, "roll")
    journal["created_at"] -= 3600
    lab.kube.patch(f"{CONFIG_MAPS}/{name}", {"data": {"record": json.dumps(journal)}})
    grow_group(lab, cluster, max_size=5)
    assert lab.get_sizes("nodes") == (1, 2, 5)
    assert read_record(lab, "roll") == (name, journal)


def test_aborted_deletion_restores_the_minimum(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 3, zones=ONE_ZONE), Group("other", 1, zones=ONE_ZONE))
    run = lab.start_module("instance_group", {"cluster": cluster.name, "name": "nodes", "state": "absent"})
    kill_at_call(lab, run, TERMINATE)
    assert_rollout_succeeds(lab, cluster, state="aborted")
    assert lab.get_sizes("nodes") == (3, 3, 3)


def test_failed_shrink_restores_the_minimum(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 3, zones=ONE_ZONE))
    hook_nth_call(lab, TERMINATE, lambda _: lab.failures.deny_actions(f"autoscaling:{TERMINATE}"))
    result = lab.run_module("instance_group", {"cluster": cluster.name, "name": "nodes", "min_size": 1, "max_size": 1})
    assert result["failed"] and len(lab.observer.terminated) == 1, result
    assert lab.get_sizes("nodes") == (3, 3, 3)
