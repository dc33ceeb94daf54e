"""A stale journal or an invalid record never reduces a group's capacity."""

import json

import pytest

from tests.integration.rollout.helpers import (
    CONFIG_MAPS,
    EVICT,
    ONE_ZONE,
    UPDATE_GROUP,
    are_all_instances_updated,
    assert_rollout_succeeds,
    assert_success,
    create_outdated_cluster,
    get_instance_ids,
    hook_nth_call,
    kill_at_call,
    publish_newer_template,
    read_record,
    run_rollout,
    start_rollout,
)
from tests.lab import NEWER_IMAGE, Group


def kill_at_first_eviction(lab, cluster, **options):
    kill_at_call(lab, start_rollout(lab, cluster, **options), EVICT, after=False)


def write_record(lab, name, text):
    lab.kube.patch(f"{CONFIG_MAPS}/{name}", {"data": {"record": text}})


@pytest.mark.extended_variants
@pytest.mark.parametrize(("state", "restores_maximum"), [("updated", False), ("aborted", True)])
def test_manually_removed_surge_is_not_removed_again(lab, state, restores_maximum):
    cluster = create_outdated_cluster(lab, 3, min_size=0, zones=ONE_ZONE)
    old_instance = lab.list_instances()[-1]
    kill_at_first_eviction(lab, cluster)
    autoscaling = lab.get_client("autoscaling")
    lab.observer.mark_injected(old_instance)
    autoscaling.terminate_instance_in_auto_scaling_group(
        InstanceId=old_instance.id, ShouldDecrementDesiredCapacity=True
    )
    if restores_maximum:
        autoscaling.update_auto_scaling_group(AutoScalingGroupName="nodes", MaxSize=3)
    lab.wait_until_idle()
    assert_rollout_succeeds(lab, cluster, state=state)
    assert (lab.get_sizes("nodes"), len(lab.list_instances())) == ((0, 3, 3), 3)


@pytest.mark.extended_variants
@pytest.mark.parametrize(("state", "size"), [("updated", 3), ("aborted", 4)])
def test_recreated_group_is_left_unchanged(lab, state, size):
    cluster = create_outdated_cluster(lab, 3, min_size=0, zones=ONE_ZONE)
    kill_at_first_eviction(lab, cluster)
    autoscaling, old_group = lab.get_client("autoscaling"), lab.describe_group("nodes")
    for instance in lab.list_instances():
        lab.observer.mark_injected(instance)
    autoscaling.delete_auto_scaling_group(AutoScalingGroupName="nodes", ForceDelete=True)
    lab.wait_until(lambda: "nodes" not in lab.cloud.groups, "the deletion")
    autoscaling.create_auto_scaling_group(
        **{key: old_group[key] for key in ("AutoScalingGroupName", "VPCZoneIdentifier", "Tags")},
        LaunchTemplate={"LaunchTemplateName": "nodes", "Version": "$Latest"},
        MinSize=0,
        MaxSize=size,
        DesiredCapacity=size,
    )
    lab.wait_until_idle()
    instance_ids = get_instance_ids(lab)
    [entry] = lab.run_module("instance_group_info", {"cluster": cluster.name})["instance_groups"]
    assert_rollout_succeeds(lab, cluster, state=state)
    assert (lab.get_sizes("nodes"), get_instance_ids(lab)) == ((0, size, size), instance_ids)
    assert (entry["desired_capacity"], entry["unfinished_change"]["extra_instances"]) == (size, 0)


@pytest.mark.extended_variants
@pytest.mark.parametrize(
    ("kind", "corrupt"),
    [
        pytest.param("roll", lambda record: json.dumps(record | {"surge": "1"}), id="journal with a wrong type"),
        pytest.param("rollback", lambda record: json.dumps(record)[:40], id="truncated rollback record"),
    ],
)
@pytest.mark.changes("MaxSize", "DesiredCapacity")
def test_invalid_record_blocks_only_removals_from_its_own_group(lab, kind, corrupt):
    cluster = lab.create_plain_cluster(Group("nodes", 2, min_size=0, zones=ONE_ZONE), Group("other", 1, zones=ONE_ZONE))
    lab.workloads.create_deployment("web", 3)
    lab.observer.expect_limits(max_surge=1, final_size=6)
    nodes = {"cluster": cluster.name, "name": "nodes"}
    assert lab.run_module("instance_group", nodes | {"image": NEWER_IMAGE})["changed"]
    if kind == "roll":
        kill_at_first_eviction(lab, cluster, instance_groups=["nodes"])
    name, record = read_record(lab, kind)
    write_record(lab, name, corrupt(record))
    command = f"kubectl -n kube-system delete configmap {name}"

    status = lab.run_module("instance_group_info", {"cluster": cluster.name})
    assert not status["failed"], status["msg"]
    assert command in status["table"]
    assert [len(entry["record_errors"]) for entry in status["instance_groups"]] == [1, 0]
    with lab.observer.assert_no_writes():
        assert command in run_rollout(lab, cluster, instance_groups=["nodes"], check=True)["msg"]
        assert command in lab.run_module("instance_group", nodes | {"desired_capacity": 1})["msg"]
        undo_result = (
            run_rollout(lab, cluster, state="aborted")
            if kind == "roll"
            else lab.run_module("instance_group", nodes | {"state": "rolled_back"})
        )
        assert command in undo_result["msg"]

    publish_newer_template(lab, "other")
    other = {"cluster": cluster.name, "name": "other", "max_size": 2, "desired_capacity": 2, "roll": {}}
    for arguments in (other, nodes | {"max_size": 4, "desired_capacity": 4}):
        assert_success(lab.run_module("instance_group", arguments))
    assert are_all_instances_updated(lab, "other")
    assert (lab.get_sizes("other")[2], lab.get_sizes("nodes")[2]) == (2, 4)

    write_record(lab, name, json.dumps(record))
    assert_rollout_succeeds(lab, cluster, state="aborted")
    assert lab.get_sizes("nodes") == (0, 4, 4)


def test_journal_corrupted_during_a_rollout_stops_the_run(lab):
    cluster = create_outdated_cluster(lab, 2, zones=ONE_ZONE)
    lab.observer.allow_violations("leftovers")
    hook_nth_call(lab, UPDATE_GROUP, lambda _: write_record(lab, read_record(lab, "roll")[0], "{"))
    assert "kubectl -n kube-system delete configmap nodeops-roll-nodes" in run_rollout(lab, cluster)["msg"]
    assert not lab.observer.terminated
