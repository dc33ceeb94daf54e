"""An instance without a Node cannot be drained, so terminating it needs evidence or an explicit option."""

import pytest

from tests.integration.group_calls import build_manifest
from tests.integration.rollout.helpers import (
    TERMINATE,
    UPDATE_GROUP,
    add_unregistered_instances,
    are_all_instances_updated,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    create_outdated_cluster,
    get_instance_ids,
    hook_nth_call,
    publish_newer_template,
    run_rollout,
)
from tests.lab import IMAGE, NEWER_IMAGE, Group

OPTION = "allow_unregistered_instances"


def test_named_group_without_nodes_is_rejected_although_another_has_nodes(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("storage", 0))
    add_unregistered_instances(lab, "storage", 3)
    for options in (
        {"machine_type": "m5.large", "roll": {"ready_timeout": 1}},
        {"subnets": ["us-east-1a"], "roll": {"ready_timeout": 1}},
        {"desired_capacity": 1},
        {"state": "absent"},
    ):
        with lab.observer.assert_no_writes():
            message = change_group(lab, cluster, name="storage", **options)["msg"]
        assert "Group storage: cannot drain i-" in message, options
        assert OPTION in message, options
        assert_success(change_group(lab, cluster, name="storage", check=True, **options, **{OPTION: True}))


def test_prune_rejects_a_node_group_without_nodes_and_skips_one_without_a_role_tag(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("storage", 0))
    add_unregistered_instances(lab, "storage", 2)
    options, tags = {"definition": build_manifest("nodes", maxSize=1), "prune": True}, lab.cloud.groups["storage"].tags
    role_tag = {"ResourceId": "storage", "ResourceType": "auto-scaling-group", "Key": "k8s.io/role/node"}
    lab.get_client("autoscaling").create_or_update_tags(Tags=[role_tag | {"Value": "1", "PropagateAtLaunch": False}])
    with lab.observer.assert_no_writes():
        message = change_group(lab, cluster, **options)["msg"]
    assert "Group storage: cannot drain i-" in message
    assert OPTION in message

    del tags["k8s.io/role/node"]
    with lab.observer.assert_no_writes():
        assert assert_success(change_group(lab, cluster, **options))["unlisted"] == []


def test_deletion_killed_at_the_termination_of_the_last_node_finishes_without_the_option(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("other", 1))
    [registered] = lab.list_instances("nodes")
    add_unregistered_instances(lab, "nodes", 4)
    run = lab.start_module("instance_group", {"cluster": cluster.name, "name": "nodes", "state": "absent"})
    lab.calls.add_after_hook(lambda call: call.action == TERMINATE and registered.id in str(call) and run.kill())
    assert run.wait().killed, run.output
    assert lab.list_instances("nodes")
    assert_success(change_group(lab, cluster, name="nodes", state="absent"))


def test_abort_with_cloud_only_terminates_nothing(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1))
    with lab.observer.assert_no_writes():
        result = run_rollout(lab, cluster, state="aborted", cloud_only=True, instances=list(get_instance_ids(lab)))
    assert "Remove cloud_only" in result["msg"]


def test_kops_group_without_nodes_is_rejected_named_or_not(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 0))
    add_unregistered_instances(lab, cluster.get_asg_name(), 2)
    publish_newer_template(lab, cluster.get_asg_name())
    for options in ({}, {"instance_groups": ["nodes"]}):
        assert "no instance of the group is a Node" in assert_rollout_rejected(lab, cluster, ready_timeout=1, **options)


def test_new_config_hash_allows_nothing_without_a_control_plane_node(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 0), Group("other", 1))
    add_unregistered_instances(lab, cluster.get_asg_name(), 2)
    [control_plane] = [instance for instance in lab.cloud.instances.values() if instance.role == "control-plane"]
    lab.kube.delete(f"nodes/{control_plane.id}")
    original_ids = get_instance_ids(lab, cluster.get_asg_name())
    lab.kubelets.is_registration_blocked = lambda instance: instance.id in original_ids
    result = change_group(lab, cluster, name="nodes", taints=["a=b:NoSchedule"])
    assert get_instance_ids(lab, cluster.get_asg_name()) == original_ids
    assert OPTION in str(result["warnings"])


def test_option_replaces_a_group_without_nodes_one_instance_at_a_time(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("storage", 0))
    add_unregistered_instances(lab, "storage", 3)
    publish_newer_template(lab, "storage")
    states = []
    lab.calls.add_before_hook(
        lambda call: (
            call.action == TERMINATE
            and states.append([instance.lifecycle for instance in lab.list_instances("storage")])
        )
    )
    assert_rollout_succeeds(lab, cluster, instance_groups=["storage"], ready_timeout=3, **{OPTION: True})
    assert states == [["InService"] * 3] * 3
    assert are_all_instances_updated(lab, "storage")


def test_unregistered_instance_waits_for_the_previous_replacement(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1))
    add_unregistered_instances(lab, "nodes", 3)
    publish_newer_template(lab, "nodes")
    original_ids = get_instance_ids(lab)
    unregistered = [instance.id for instance in lab.list_instances() if not instance.is_prebuilt]
    assert "to join the cluster" in run_rollout(lab, cluster, instances=unregistered, ready_timeout=2)["msg"]
    assert len(original_ids - get_instance_ids(lab)) == 1


def test_instances_whose_nodes_are_deleted_during_a_rollout_keep_running(lab):
    cluster = create_outdated_cluster(lab, 2)
    old = lab.list_instances()

    def delete_nodes(_):
        for instance in old:
            lab.kube.delete(f"nodes/{instance.node_name}")

    hook_nth_call(lab, UPDATE_GROUP, delete_nodes)
    lab.observer.allow_violations("leftovers")
    result = run_rollout(lab, cluster, ready_timeout=2)
    assert all(instance.is_alive for instance in old)
    assert "the Node was deleted" in result["msg"]
    assert OPTION in result["msg"]


@pytest.mark.extended_variants
@pytest.mark.parametrize("options", [{"state": "rolled_back"}, {"image": IMAGE}], ids=["rollback", "revert"])
def test_broken_image_is_rolled_back_without_the_option_when_no_node_is_left(lab, options):
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("other", 1))
    assert not change_group(lab, cluster, name="nodes", image=lab.failures.create_broken_image())["failed"]
    [old] = lab.list_instances("nodes")
    lab.failures.reclaim_instance(old)
    lab.wait_until(
        lambda: [instance.id != old.id for instance in lab.list_instances("nodes")] == [True], "the replacement"
    )
    result = change_group(lab, cluster, name="nodes", roll={"ready_timeout": 3}, **options)
    assert not result["failed"], result["msg"]
    assert [instance.image for instance in lab.list_instances("nodes")] == [IMAGE]


def test_rollback_is_rejected_if_the_group_had_no_node_before_the_change(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("storage", 0))
    add_unregistered_instances(lab, "storage", 1)
    assert not change_group(lab, cluster, name="storage", image=NEWER_IMAGE)["failed"]
    add_unregistered_instances(lab, "storage", 2)
    with lab.observer.assert_no_writes():
        result = change_group(lab, cluster, name="storage", state="rolled_back", roll={"ready_timeout": 1})
    assert OPTION in result["msg"]
