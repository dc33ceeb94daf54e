"""Changes to existing groups that read or write Kubernetes objects."""

import pytest

from tests.integration.group_calls import (
    NO_KUBERNETES,
    assert_changed,
    assert_converges,
    assert_rejected,
    assert_unchanged,
    create_cluster,
    get_row_instance_ids,
)
from tests.lab import IMAGE, NEWER_IMAGE, ZONES, ApiError, Group

ZONE_A, ZONE_B, ZONE_C = ZONES
LABEL_TAG = "k8s.io/cluster-autoscaler/node-template/label/"


@pytest.mark.parametrize("kind", ["kops", "plain"])
def test_type_change_is_previewed_and_modifies_no_other_field(lab, kind):
    settings = {"TerminationPolicies": ["OldestInstance"], "HealthCheckGracePeriod": 77, "DefaultCooldown": 11}
    cluster = create_cluster(
        lab, kind, Group(size=2, min_size=1, max_size=5, asg=settings, data={"DisableApiStop": True})
    )
    asg, scaling = cluster.get_asg_name(), lab.get_client("autoscaling")
    scaling.suspend_processes(AutoScalingGroupName=asg, ScalingProcesses=["AlarmNotification"])
    tag_resource = {"ResourceId": asg, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
    scaling.create_or_update_tags(Tags=[tag_resource | {"Key": "Backup", "Value": "daily"}])

    with lab.observer.assert_only_changes("InstanceType", "machineType"):
        result = assert_converges(lab, cluster, name="nodes", machine_type="m5.large")

    assert result["instance_groups"][0]["changes"] == ["machine_type: t3.medium -> m5.large"]
    assert "Needs a roll, as 2 of 2 instances stay outdated" in result["diff"]["prepared"]
    assert get_row_instance_ids(result["outdated"]) == {instance.id for instance in lab.list_instances(asg)}
    assert all(row["node"] for row in result["outdated"])
    assert lab.get_launch_data(asg)["InstanceType"] == "m5.large"
    assert not lab.calls.filter_by_action("create leases")


@pytest.mark.parametrize("kind", ["kops", "plain"])
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_growth_needs_no_kubernetes_and_raises_capacity_only_to_min_size(lab, kind):
    cluster = create_cluster(lab, kind, Group(size=2, min_size=1, max_size=3), nodes=False)

    with lab.observer.assert_only_changes("MaxSize", "maxSize"):
        assert_converges(lab, cluster, name="nodes", max_size=6, env=NO_KUBERNETES)
    lab.api.stop()
    result = assert_changed(lab, cluster, name="nodes", min_size=4)

    assert result["instance_groups"][0]["changes"] == ["min_size: 1 -> 4", "desired_capacity: 2 -> 4"]
    assert lab.get_sizes(cluster.get_asg_name()) == (4, 4, 6)


def test_no_op_run_sends_no_kubernetes_request(lab):
    cluster = lab.create_kops_cluster(*(Group(f"group-{index}", 1) for index in range(3)), nodes=False)

    assert_unchanged(lab, cluster, node_roles=["node"], machine_type="t3.medium", max_size=1, image=IMAGE)

    assert not [call for call in lab.calls.all if call.service == "kubernetes"]


def test_definition_changes_while_the_api_server_is_down(lab):
    cluster = lab.create_kops_cluster(Group(size=1), nodes=False)
    lab.api.stop()

    result = assert_changed(lab, cluster, name="nodes", image=NEWER_IMAGE)

    assert lab.get_launch_data(cluster.get_asg_name())["ImageId"] == NEWER_IMAGE
    assert "no rollback record is kept" in str(result["warnings"])
    assert "needs a drain" in assert_rejected(lab, cluster, name="nodes", min_size=0, max_size=0)


def test_definition_changes_while_the_api_server_fails_writes(lab):
    cluster = lab.create_plain_cluster(Group(size=1))

    @lab.calls.add_before_hook
    def fail_kubernetes_write(request):
        if request.service == "kubernetes" and request.write:
            raise ApiError(500, "etcdserver: request timed out", 500)

    result = assert_changed(lab, cluster, name="nodes", image=NEWER_IMAGE)

    assert "No rollback record is kept for nodes" in str(result["warnings"])


@pytest.mark.changes("MaxSize")
def test_kubeconfig_of_another_cluster_blocks_a_change_but_not_growth(lab):
    lab.create_plain_cluster(Group("other", 1), name="other")
    cluster = lab.create_kops_cluster(Group(size=1), nodes=False)

    assert "another cluster" in assert_rejected(lab, cluster, name="nodes", machine_type="m5.large")
    assert_changed(lab, cluster, name="nodes", max_size=4)


@pytest.mark.parametrize(("kind", "user_data_format"), [("kops", "flags"), ("plain", "flags"), ("plain", "nodeadm")])
@pytest.mark.changes("DesiredCapacity")
def test_labels_apply_to_tags_then_running_nodes_and_new_nodes(lab, kind, user_data_format):
    cluster = create_cluster(
        lab, kind, Group(size=1, max_size=2, labels={"old": "x", "kept": "y"}, user_data=user_data_format)
    )
    asg = cluster.get_asg_name()

    result = assert_converges(
        lab, cluster, name="nodes", node_labels={"old": None, "tier": "batch"}, taints=["a=b:NoSchedule"]
    )

    actions = [call.action for call in lab.calls.writes]
    assert actions.index("CreateOrUpdateTags") < actions.index("CreateTags") < actions.index("patch nodes")
    assert "Needs a roll" in result["diff"]["prepared"]
    assert lab.list_instances(asg)[0].tags[f"{LABEL_TAG}tier"] == "batch"
    assert f"{LABEL_TAG}old" not in lab.list_instances(asg)[0].tags
    assert_changed(lab, cluster, name="nodes", desired_capacity=2)
    lab.wait_until_idle()
    old_node, new_node = lab.list_nodes(asg)
    for labels in (old_node["metadata"]["labels"], new_node["metadata"]["labels"]):
        assert (labels["tier"], labels["kept"], labels.get("old")) == ("batch", "y", None)
    assert [[taint["key"] for taint in node["spec"].get("taints", [])] for node in (old_node, new_node)] == [[], ["a"]]


@pytest.mark.parametrize("kind", ["kops", "plain"])
@pytest.mark.changes("MaxSize")
def test_launch_configuration_converts_to_a_template_and_rolls_back(lab, kind):
    cluster = create_cluster(lab, kind, Group(size=1, launch_configuration=True))
    assert_changed(lab, cluster, name="nodes", max_size=3)
    assert "LaunchConfigurationName" in lab.describe_group(cluster.get_asg_name())

    assert_converges(lab, cluster, name="nodes", machine_type="m5.large")
    assert lab.get_launch_data(cluster.get_asg_name())["InstanceType"] == "m5.large"
    assert not lab.cloud.launch_configurations
    assert_converges(lab, cluster, name="nodes", state="rolled_back")
    assert lab.get_launch_data(cluster.get_asg_name())["InstanceType"] == "t3.medium"


def test_info_lists_groups_and_exports_manifests_that_apply_as_no_ops(lab):
    cluster = lab.create_kops_cluster(Group(size=3, spec={"compressUserData": True}))
    plain = lab.create_plain_cluster(Group("workers", 1, labels={"a": "b"}, taints=("c=d:NoSchedule",)))
    assert_changed(lab, cluster, name="nodes", machine_type="m5.large")
    export_options = {"include_manifest": True, "include_user_data": True}

    summary = lab.run_module("instance_group_info", {"cluster": cluster.name})
    assert (
        summary["table"].splitlines()[2].split()
        == f"nodes node m5.large 3 3 3 3 3 0% {ZONE_A}:1,{ZONE_B}:1,{ZONE_C}:1".split()
    )
    assert "#!/bin/bash" not in str(summary)
    for exported_cluster, name, expected_text in (
        (cluster, "nodes", "InstanceGroupName: nodes"),
        (plain, "workers", "bootstrap.sh"),
    ):
        [group] = lab.run_module(
            "instance_group_info", {"cluster": exported_cluster.name, "names": [name], **export_options}
        )["instance_groups"]
        assert expected_text in group["user_data"]
        assert_unchanged(lab, exported_cluster, definition=group["manifest"])
    lab.api.stop()
    assert " ?  " in lab.run_module("instance_group_info", {"cluster": cluster.name})["table"]
