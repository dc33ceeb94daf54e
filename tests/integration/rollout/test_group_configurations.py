"""Successful rollouts: limits, zones, launch sources and the selection of instances."""

import json

import pytest

from tests.integration.rollout.helpers import (
    ONE_ZONE,
    TERMINATE,
    UPDATE_GROUP,
    ZONES,
    are_all_instances_updated,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    create_outdated_cluster,
    get_instance_ids,
    publish_newer_template,
    run_rollout,
)
from tests.lab import IMAGE, NEWER_IMAGE, Group


def compute_zone_skew(lab):
    counts = lab.observer.count_by_zone().values()
    return max(counts) - min(counts)


@pytest.mark.extended_variants
@pytest.mark.parametrize(("size", "surge"), [(6, 1), (7, 3)])
def test_zones_are_balanced_after_a_rollout(lab, size, surge):
    lab.timings.boot = 0.2
    cluster = create_outdated_cluster(lab, size)
    lab.observer.expect_limits(max_surge=surge)
    result = assert_rollout_succeeds(lab, cluster, max_surge=surge)
    assert len(result["replaced"]) == size
    assert are_all_instances_updated(lab)
    assert compute_zone_skew(lab) == (size % 3 > 0)
    assert lab.get_sizes("nodes") == (size, size, size)


@pytest.mark.extended_variants
@pytest.mark.parametrize("zone", ZONES[:2])
def test_replacing_one_named_node_leaves_zones_balanced(lab, zone):
    cluster = lab.create_plain_cluster(Group("nodes", 6))
    lab.workloads.create_deployment("web", 6)
    original_ids = get_instance_ids(lab)
    selected = next(instance for instance in lab.list_instances() if instance.zone == zone)
    lab.observer.expect_limits(max_surge=1)
    result = assert_rollout_succeeds(lab, cluster, instances=[selected.node_name])
    assert [entry["instance"] for entry in result["replaced"]] == [selected.id]
    assert original_ids - get_instance_ids(lab) == {selected.id}
    assert compute_zone_skew(lab) == 0
    with lab.observer.assert_no_writes():
        assert not assert_rollout_succeeds(lab, cluster, instances=[selected.node_name])["changed"]
        assert not assert_rollout_succeeds(lab, cluster, instances=[selected.id])["changed"]


@pytest.mark.extended
def test_zonal_groups_share_one_surge_limit(lab):
    cluster = lab.create_plain_cluster(*(Group(f"nodes-{zone}", 2, zones=(zone,)) for zone in ZONES))
    lab.workloads.create_deployment("web", 3)
    publish_newer_template(lab, *cluster.groups.values())
    lab.observer.expect_limits(max_surge=2)
    assert len(assert_rollout_succeeds(lab, cluster, max_surge=2)["replaced"]) == 6
    assert are_all_instances_updated(lab)
    assert lab.observer.capacity.peak_instances == 8


def test_kops_max_surge_limits_its_group(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 3, spec={"rollingUpdate": {"maxSurge": 1}}))
    publish_newer_template(lab, cluster.get_asg_name())
    lab.observer.expect_limits(max_surge=1)
    assert len(assert_rollout_succeeds(lab, cluster, max_surge=3)["replaced"]) == 3


def test_without_surge_the_first_node_is_replaced_alone(lab):
    cluster = create_outdated_cluster(lab, 4, zones=ONE_ZONE)
    ready_at_terminate = []
    lab.cloud.on_terminate.append(
        lambda *_: ready_at_terminate.append(
            sum(instance.image == NEWER_IMAGE and bool(instance.node_name) for instance in lab.list_instances())
        )
    )
    lab.observer.expect_limits(max_surge=0, max_unavailable=2)
    assert_rollout_succeeds(lab, cluster, max_surge=0, max_unavailable=2)
    assert are_all_instances_updated(lab)
    assert ready_at_terminate[:2] == [0, 1]


@pytest.mark.max_surge(2)
def test_surge_is_removed_by_terminating_with_a_decrement(lab):
    cluster = create_outdated_cluster(lab, 2, zones=ONE_ZONE)
    assert_rollout_succeeds(lab, cluster, max_surge=2)
    assert [call.params.get("DesiredCapacity") for call in lab.calls.filter_by_action(UPDATE_GROUP)] == [4, None]
    terminations = lab.calls.filter_by_action(TERMINATE)
    assert [call.params["ShouldDecrementDesiredCapacity"] for call in terminations] == [True, True]


@pytest.mark.extended
def test_max_nodes_stops_cleanly_and_the_next_run_continues(lab):
    cluster = create_outdated_cluster(lab, 4, zones=ZONES[:2])
    preview = assert_rollout_succeeds(lab, cluster, max_nodes=2, check=True)
    result = assert_rollout_succeeds(lab, cluster, max_nodes=2)
    assert {entry["instance"] for entry in result["replaced"]} == {entry["instance"] for entry in preview["replaced"]}
    assert (len(result["replaced"]), len(result["outdated"]), len(preview["outdated"])) == (2, 2, 2)
    assert not lab.observer.list_violations()
    assert len(assert_rollout_succeeds(lab, cluster)["replaced"]) == 2


@pytest.mark.max_surge(3)
def test_replace_all_replaces_current_nodes_once(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 3))
    original_ids = get_instance_ids(lab)
    assert {
        entry["instance"] for entry in assert_rollout_succeeds(lab, cluster, replace_all=True, max_surge=3)["replaced"]
    } == original_ids
    assert len(lab.observer.terminated) == 3


@pytest.mark.extended_variants
@pytest.mark.parametrize("version", ["$Latest", "$Default", "2", None])
def test_every_template_version_alias_is_resolved(lab, version):
    policy = {"LaunchTemplate": {"Overrides": [{"InstanceType": "t3.medium"}]}}
    cluster = create_outdated_cluster(lab, 1, replicas=0, asg={"MixedInstancesPolicy": policy})
    template = {"LaunchTemplateName": "nodes"} | ({"Version": version} if version else {})
    policy["LaunchTemplate"]["LaunchTemplateSpecification"] = template
    lab.get_client("autoscaling").update_auto_scaling_group(AutoScalingGroupName="nodes", MixedInstancesPolicy=policy)
    if version in ("$Default", None):
        assert not assert_rollout_succeeds(lab, cluster, check=True)["changed"]
        lab.get_client("ec2").modify_launch_template(LaunchTemplateName="nodes", DefaultVersion="2")
    assert len(assert_rollout_succeeds(lab, cluster)["replaced"]) == 1
    with lab.observer.assert_no_writes():
        assert not assert_rollout_succeeds(lab, cluster)["changed"]


def test_override_with_its_own_template_is_compared_with_that_template(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1))
    data = lab.get_launch_data("nodes") | {"ImageId": NEWER_IMAGE}
    lab.get_client("ec2").create_launch_template(LaunchTemplateName="special", LaunchTemplateData=data)
    override = {"InstanceType": "m5.large", "LaunchTemplateSpecification": {"LaunchTemplateName": "special"}}
    template = {"LaunchTemplateSpecification": {"LaunchTemplateName": "nodes"}, "Overrides": [override]}
    lab.get_client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName="nodes", MixedInstancesPolicy={"LaunchTemplate": template}
    )
    assert len(assert_rollout_succeeds(lab, cluster)["replaced"]) == 1
    assert are_all_instances_updated(lab)
    assert not assert_rollout_succeeds(lab, cluster)["changed"]


def test_launch_that_is_already_outdated_stops_the_rollout(lab):
    cluster = create_outdated_cluster(lab, 2)
    original_ids = get_instance_ids(lab)
    lab.cloud.on_launch.append(lambda instance: setattr(instance, "image", IMAGE))
    result = run_rollout(lab, cluster)
    assert "is outdated (image" in result["msg"]
    assert get_instance_ids(lab) == original_ids
    assert not lab.observer.moves


def test_instances_of_a_deleted_launch_configuration_are_replaced(lab):
    cluster = lab.create_plain_cluster(Group("old", 1, launch_configuration=True), Group("nodes", 0, image=NEWER_IMAGE))
    autoscaling, configuration = lab.get_client("autoscaling"), lab.describe_group("old")["LaunchConfigurationName"]
    autoscaling.update_auto_scaling_group(AutoScalingGroupName="old", LaunchTemplate={"LaunchTemplateName": "nodes"})
    autoscaling.delete_launch_configuration(LaunchConfigurationName=configuration)
    [entry] = assert_rollout_succeeds(lab, cluster)["replaced"]
    assert "launch configuration" in entry["reason"] or "unknown origin" in entry["reason"]
    assert are_all_instances_updated(lab)


def test_weighted_group_keeps_its_capacity(lab):
    overrides = [{"InstanceType": "m5.xlarge", "WeightedCapacity": "2"}]
    cluster = create_outdated_cluster(
        lab, 6, asg={"MixedInstancesPolicy": {"LaunchTemplate": {"Overrides": overrides}}}
    )
    lab.observer.expect_limits(max_surge=1)
    assert len(assert_rollout_succeeds(lab, cluster, max_surge=1)["replaced"]) == 3
    assert are_all_instances_updated(lab)
    assert lab.get_sizes("nodes") == (6, 6, 6)


def test_progress_is_written_to_log_file_and_timeline_file(lab, tmp_path):
    cluster = create_outdated_cluster(lab, 2)
    result = assert_rollout_succeeds(
        lab, cluster, max_surge=1, log_file=str(tmp_path / "log"), timeline_file=str(tmp_path / "roll.html")
    )
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [event["done"] for event in events if event["event"] == "terminate"] == [1, 2]
    assert [event["event"] for event in (*events[:2], events[-1])] == ["start", "plan", "end"]
    assert "Replace 2 nodes of nodes:" in events[1]["lines"]
    assert events[-1]["outcome"] == "succeeded"
    assert "<strong>Succeeded.</strong>" in (tmp_path / "roll.html").read_text()
    assert any(event["message"].startswith("1/2 replaced, about ") for event in events)
    for entry in result["replaced"]:
        assert entry["timings"]["boot"][1] <= entry["timings"]["drain"][0] <= entry["timings"]["terminate"][0]
        assert entry["node"] in (tmp_path / "roll.html").read_text()


def test_invalid_input_is_rejected_before_any_write(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    cases = [
        ({"cluster": "plian"}, "Did you mean plain?"),
        ({"instance_groups": ["ndoes"]}, "Did you mean nodes?"),
        ({"max_surge": "lots", "max_nodes": 0}, "Refused, for 2 reasons"),
        ({"instances": ["i-0123456789abcdef0"]}, "is not an instance or node"),
        ({"timeline_file": "missing/roll.html"}, "Cannot write timeline_file"),
    ]
    for options, expected_message in cases:
        with lab.observer.assert_no_writes():
            assert expected_message in lab.run_module("asg_rolling_update", {"cluster": cluster.name, **options})["msg"]


def test_missing_credentials_region_or_kubeconfig_are_named(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    cases = {
        "No AWS credentials": {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None},
        "No AWS region": {"AWS_REGION": None, "AWS_DEFAULT_REGION": None},
        "Cannot use kubeconfig": {"KUBECONFIG": None, "K8S_AUTH_KUBECONFIG": None},
    }
    for expected, env in cases.items():
        assert expected in run_rollout(lab, cluster, env=env)["msg"]


def test_kubeconfig_for_another_cluster_is_rejected(lab):
    lab.create_plain_cluster(Group("others", 1), name="other")
    cluster = lab.create_plain_cluster(Group("nodes", 2), nodes=False)
    publish_newer_template(lab, "nodes")
    assert "seems to be for another cluster" in assert_rollout_rejected(lab, cluster)


def test_standby_instance_is_reported_and_replaced_only_when_named(lab):
    cluster = create_outdated_cluster(lab, 1, min_size=0)
    [old] = lab.list_instances()
    standby = {"AutoScalingGroupName": "nodes", "InstanceIds": [old.id], "ShouldDecrementDesiredCapacity": False}
    lab.get_client("autoscaling").enter_standby(**standby)
    lab.wait_until_idle()
    assert [entry["instance"] for entry in assert_rollout_succeeds(lab, cluster, check=True)["outdated"]] == [old.id]
    assert_rollout_succeeds(lab, cluster, instances=[old.id])
    assert not old.is_alive
    assert lab.get_sizes("nodes") == (0, 1, 1)
