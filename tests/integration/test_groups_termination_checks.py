"""Changes that could terminate or modify the wrong instances, where the check depends on Nodes."""

from datetime import timedelta

import pytest

from tests.integration.group_calls import (
    NO_KUBERNETES,
    assert_changed,
    assert_converges,
    assert_rejected,
    build_manifest,
    read_stored_group,
    run_instance_group,
    suspend_processes,
)
from tests.lab import IMAGE, NEWER_IMAGE, ZONES, Group

ZONE_A, ZONE_B, ZONE_C = ZONES
GPU_LABEL = "kops.k8s.io/gpu"


@pytest.mark.changes("suspended")
def test_az_rebalance_is_not_resumed_until_the_zones_are_balanced(lab):
    cluster = lab.create_kops_cluster(Group(size=2, zones=(ZONE_A,)))
    asg, definition = cluster.get_asg_name(), read_stored_group(lab, cluster, "nodes")
    suspend_processes(lab, asg, "AZRebalance")
    subnets = f"{cluster.subnets[ZONE_A]},{cluster.subnets[ZONE_B]}"
    lab.get_client("autoscaling").update_auto_scaling_group(AutoScalingGroupName=asg, VPCZoneIdentifier=subnets)
    definition["spec"]["subnets"] = [ZONE_A, ZONE_B]

    message = assert_rejected(lab, cluster, definition=definition, roll={})
    [excess_instance_id] = [instance.id for instance in lab.list_instances(asg) if instance.id in message]
    assert not lab.run_module("asg_rolling_update", {"cluster": cluster.name, "instances": [excess_instance_id]})[
        "failed"
    ]

    assert_changed(lab, cluster, definition=definition)
    assert not lab.describe_group(asg)["SuspendedProcesses"]


def test_termination_error_names_the_node_and_the_instance(lab):
    cluster = lab.create_plain_cluster(Group(size=1))
    [instance] = lab.list_instances("nodes")
    instance.launched_at -= timedelta(days=3)

    message = assert_rejected(lab, cluster, name="nodes", max_instance_lifetime="48h")

    assert f"{instance.node_name} ({instance.id})" in message


@pytest.fixture
def untagged_cluster(lab):
    """A kubeadm cluster in which no AWS tag distinguishes the control-plane and etcd groups from the workers."""
    lab.kubelets.is_registration_blocked = lambda instance: instance.group.name == "etcd"
    cluster = lab.create_plain_cluster(
        Group("controllers", 2, min_size=1, role="control-plane"), Group("nodes", 1), Group("etcd", 0)
    )
    del lab.cloud.groups["controllers"].tags["k8s.io/role/control-plane"]
    lab.get_client("autoscaling").update_auto_scaling_group(AutoScalingGroupName="etcd", MinSize=1, MaxSize=1)
    lab.wait_until(
        lambda: [instance.lifecycle for instance in lab.list_instances("etcd")] == ["InService"], "the etcd instance"
    )
    return cluster


def test_node_roles_and_prune_select_groups_by_the_roles_of_their_nodes(lab, untagged_cluster):
    pruned = assert_changed(
        lab, untagged_cluster, definition=build_manifest("nodes", maxSize=2), prune=True, check=True
    )
    assert pruned["unlisted"] == []

    for role, name in (("node", "nodes"), ("control-plane", "controllers")):
        result = assert_changed(lab, untagged_cluster, node_roles=[role], image=NEWER_IMAGE)
        assert [group["name"] for group in result["instance_groups"]] == [name]
    assert lab.get_launch_data("etcd")["ImageId"] == IMAGE


def test_untagged_control_plane_group_is_neither_shrunk_nor_deleted(lab, untagged_cluster):
    assert "control-plane group" in assert_rejected(lab, untagged_cluster, name="controllers", max_size=1)
    assert "etcd depends on it" in assert_rejected(lab, untagged_cluster, name="controllers", state="absent")


def test_new_group_never_inherits_from_a_control_plane_or_etcd_group(lab, untagged_cluster):
    for name in ("etcd", "controllers"):
        lab.get_launch_data(name)["IamInstanceProfile"]["Name"] = name
    options = {"name": "batch", "machine_type": "m5.large", "check": True}

    assert "like: nodes" in assert_changed(lab, untagged_cluster, **options)["instance_groups"][0]["changes"]
    assert "Set like" in assert_rejected(lab, untagged_cluster, env=NO_KUBERNETES, **options)


def test_deletion_in_the_wrong_cluster_keeps_the_launch_template(lab):
    owner, other = (
        lab.create_plain_cluster(Group(f"{name}-nodes", 0), name=name, nodes=False) for name in ("one", "two")
    )
    assert_changed(lab, owner, name="batch", machine_type="m5.large", max_size=0, env=NO_KUBERNETES)

    with lab.observer.assert_no_writes():
        result = run_instance_group(lab, other, name="batch", state="absent")

    assert "no instance group batch" in str(result["warnings"])


@pytest.mark.parametrize("initial_type", ["m5.large", "g4dn.xlarge"])
def test_gpu_label_of_a_running_node_follows_its_instance_type(lab, initial_type):
    cluster = lab.create_kops_cluster(Group(size=0), spec={"containerd": {"nvidiaGPU": {"enabled": True}}})
    assert_changed(lab, cluster, name="work", machine_type=initial_type, max_size=1)
    lab.wait_until_idle()
    asg, has_gpu = cluster.get_asg_name("work"), initial_type != "m5.large"

    assert_converges(lab, cluster, name="work", machine_type="m5.large" if has_gpu else "g4dn.xlarge")

    assert (GPU_LABEL in lab.list_nodes(asg)[0]["metadata"]["labels"]) == has_gpu
    assert (GPU_LABEL in str(lab.list_instances(asg)[0].tags)) == has_gpu
    assert (GPU_LABEL in str(lab.describe_group(asg)["Tags"])) != has_gpu


@pytest.mark.parametrize(
    "sizes",
    [pytest.param({"min_size": 2}, marks=pytest.mark.changes("MinSize")), {"max_size": 2}, {"desired_capacity": 2}],
    ids=str,
)
def test_capacity_added_by_the_autoscaler_during_a_resize_is_kept(lab, sizes):
    cluster = lab.create_kops_cluster(Group(size=1, max_size=4))

    @lab.calls.add_before_hook
    def scale_up(request):
        if request.action == "PutObject" or (request.service == "kubernetes" and "desired_capacity" in sizes):
            lab.calls.remove(scale_up)
            lab.get_client("autoscaling").set_desired_capacity(
                AutoScalingGroupName=cluster.get_asg_name(), DesiredCapacity=3
            )

    result = run_instance_group(lab, cluster, name="nodes", **sizes)

    assert lab.describe_group(cluster.get_asg_name())["DesiredCapacity"] == 3
    assert ("has grown to 3" in result.get("msg", "")) == ("min_size" not in sizes)
