"""Bastions and control-plane nodes are replaced one at a time, without surge, and only if etcd keeps quorum."""

from contextlib import closing

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    UPDATE_GROUP,
    ZONES,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    get_instance_ids,
    hook_nth_call,
    publish_newer_template,
    run_rollout,
)
from tests.lab import NEWER_IMAGE, Group
from tests.lab.calls import ApiError
from tests.lab.etcd import EtcdCluster


def build_control_plane_groups(count=3):
    return [Group(f"control-plane-{zone}", 1, zones=(zone,), role="control-plane") for zone in ZONES[:count]]


def create_outdated_kops_cluster(lab, *groups):
    cluster = lab.create_kops_cluster(*groups, Group("nodes", 1))
    publish_newer_template(lab, *cluster.groups.values())
    return cluster


def test_bastions_are_replaced_first_then_the_control_plane_one_at_a_time(lab):
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups(), Group("bastions", 2, role="bastion"))
    assert [entry["group"] for entry in assert_rollout_succeeds(lab, cluster, check=True)["replaced"]] == ["nodes"]
    result = assert_rollout_succeeds(
        lab, cluster, node_roles=["node", "control-plane", "bastion"], max_surge=3, max_unavailable=3
    )
    order = [entry["group"].partition("-us-")[0] for entry in result["replaced"]]
    assert order == ["bastions"] * 2 + ["control-plane"] * 3 + ["nodes"]
    resized_groups = [call.target for call in lab.calls.filter_by_action(UPDATE_GROUP)]
    assert set(resized_groups) == {cluster.get_asg_name("nodes")}


def test_api_server_only_group_does_not_count_towards_quorum(lab):
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups(), Group("api", 2))
    tags = [
        {"ResourceId": cluster.get_asg_name("api"), "ResourceType": "auto-scaling-group", "PropagateAtLaunch": True}
    ]
    lab.get_client("autoscaling").delete_tags(Tags=[tags[0] | {"Key": "k8s.io/role/node"}])
    lab.get_client("autoscaling").create_or_update_tags(Tags=[tags[0] | {"Key": "k8s.io/role/apiserver", "Value": "1"}])
    assert len(assert_rollout_succeeds(lab, cluster, check=True, node_roles=["control-plane"])["replaced"]) == 5


def test_single_control_plane_node_requires_allow_api_downtime(lab):
    lab.timings.boot = 3
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups(1))
    lab.failures.tie_api_to_control_plane()
    assert "allow_api_downtime" in assert_rollout_rejected(lab, cluster, node_roles=["control-plane"])
    assert_rollout_succeeds(lab, cluster, node_roles=["control-plane"], allow_api_downtime=True)
    assert [instance.image for instance in lab.list_instances(cluster.get_asg_name("control-plane-us-east-1a"))] == [
        NEWER_IMAGE
    ]
    assert not lab.calls.filter_by_action("DeregisterTargets")


@pytest.mark.extended
def test_unhealthy_control_plane_node_is_replaced_first(lab):
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups())
    lab.failures.stop_kubelet(lab.list_instances(cluster.get_asg_name("control-plane-us-east-1c"))[0])
    result = assert_rollout_succeeds(lab, cluster, node_roles=["control-plane"])
    assert result["replaced"][0]["group"] == "control-plane-us-east-1c"
    assert len(result["replaced"]) == 3


def test_replacement_with_unready_etcd_blocks_the_next_termination(lab):
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups())
    asg_names = [cluster.get_asg_name(group.name) for group in build_control_plane_groups()]
    original_ids = get_instance_ids(lab, *asg_names)
    lab.failures.fail_readiness_probes(
        lambda pod, instance: instance.image == NEWER_IMAGE and "etcd" in pod["metadata"]["name"]
    )
    result = lab.run_module(
        "asg_rolling_update", {"cluster": cluster.name, "node_roles": ["control-plane"], "ready_timeout": 3}
    )
    assert result["failed"]
    assert "has 2 of 3 members healthy, so 0 more may be lost" in result["msg"]
    assert len(original_ids - get_instance_ids(lab, *asg_names)) == 1


@pytest.mark.extended
def test_failed_member_that_only_etcd_reports_blocks_the_rollout(lab, tmp_path):
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups())
    with closing(EtcdCluster(tmp_path, "abc")) as etcd:
        options = {"node_roles": ["control-plane"], "etcd": [etcd.build_options() | {"request_timeout": 5}]}
        assert assert_rollout_succeeds(lab, cluster, check=True, **options)["changed"]
        etcd.initial_members[2].kill()
        for member in etcd.initial_members[:2]:
            member.wait_until_ready()  # If the leader died, neither is healthy until the election is over.
        assert "to be healthy (1 of 2 other members healthy)" in assert_rollout_rejected(lab, cluster, **options)


def test_failed_read_of_the_events_cluster_blocks_the_rollout(lab):
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups())

    def fail_event_reads(call):
        if call.action == "list events":
            raise ApiError("Timeout", "etcdserver: request timed out", 504)

    lab.calls.add_before_hook(fail_event_reads)
    assert "fails a read of events" in assert_rollout_rejected(lab, cluster, node_roles=["control-plane"])


def test_drained_control_plane_node_is_kept_if_another_fails_during_the_drain(lab):
    lab.timings.pod_stop = 1
    cluster = create_outdated_kops_cluster(lab, *build_control_plane_groups())
    first, _, last = (lab.list_instances(cluster.get_asg_name(group.name))[0] for group in build_control_plane_groups())
    lab.workloads.create_pod("slow", node=first.node_name)
    hook_nth_call(lab, EVICT, lambda _: lab.failures.stop_kubelet(last))
    result = run_rollout(
        lab, cluster, instance_groups=["control-plane-us-east-1a"], ready_timeout=3, allow_unmanaged_pods=True
    )
    assert first.is_alive
    assert "the control plane to be healthy (1 of 2 other members healthy)" in result["msg"]
