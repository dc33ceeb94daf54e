"""Failed launches, instances that never register, and API errors."""

import time

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    ONE_ZONE,
    TERMINATE,
    UPDATE_GROUP,
    are_all_instances_updated,
    assert_rollout_succeeds,
    create_outdated_cluster,
    get_instance_ids,
    get_suspended_processes,
    hook_nth_call,
    publish_newer_template,
    read_record,
    run_rollout,
    start_rollout,
)
from tests.lab import IMAGE, NEWER_IMAGE, ApiError, Group
from tests.lab.calls import Disconnect


def test_surge_that_never_registers_is_removed_and_old_nodes_are_kept(lab):
    cluster = create_outdated_cluster(lab, 3, data={"ImageId": lab.failures.create_broken_image()})
    original_ids = get_instance_ids(lab)
    lab.observer.expect_limits(max_surge=2)
    result = run_rollout(lab, cluster, max_surge=2, ready_timeout=1)
    assert "to join the cluster" in result["msg"]
    assert (get_instance_ids(lab), lab.get_sizes("nodes")) == (original_ids, (3, 3, 3))
    assert not lab.observer.moves


def test_failed_launch_stops_the_rollout_with_the_reason_from_aws(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    original_ids = get_instance_ids(lab)
    lab.failures.set_quota()
    result = run_rollout(lab, cluster, ready_timeout=3)
    assert "AWS reports: You have requested more" in result["msg"]
    assert (get_instance_ids(lab), lab.get_sizes("nodes")) == (original_ids, (1, 1, 1))


@pytest.mark.extended_variants
@pytest.mark.parametrize("surge", [1, 0])
def test_failed_definition_change_is_reverted(lab, surge):
    cluster = lab.create_kops_cluster(Group("nodes", 3))
    lab.workloads.create_deployment("web", 3)
    roll_options = {"ready_timeout": 2, "max_surge": surge, "max_unavailable": 1 - surge}
    lab.observer.expect_limits(max_surge=surge, max_unavailable=1 - surge)
    arguments = {
        "cluster": cluster.name,
        "name": "nodes",
        "image": lab.failures.create_broken_image(),
        "roll": roll_options,
    }
    result = lab.run_module("instance_group", arguments)
    assert "The previous definition of nodes was restored" in result["msg"]
    outcome = read_record(lab, "change")[1]["outcome"]
    assert (outcome["state"], outcome["is_reverted"]) == ("failed", True) and "to join" in outcome["cause"]
    lab.wait_until_idle()
    assert lab.get_launch_data(cluster.get_asg_name())["ImageId"] == IMAGE
    assert [instance.image for instance in lab.list_instances()] == [IMAGE] * 3
    assert not assert_rollout_succeeds(lab, cluster, check=True)["changed"]


def test_outdated_unregistered_instances_are_replaced_first(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 2, max_size=3))
    publish_newer_template(lab, "nodes", ImageId=lab.failures.create_broken_image())
    lab.autoscaler.scale_up("nodes")
    lab.wait_until(lambda: len(get_instance_ids(lab)) == 3)
    unregistered = lab.list_instances()[-1]
    publish_newer_template(lab, "nodes")
    time.sleep(3)
    first = assert_rollout_succeeds(lab, cluster, ready_timeout=3)["replaced"][0]
    assert (first["instance"], first["node"]) == (unregistered.id, None)
    assert are_all_instances_updated(lab)


@pytest.mark.extended
@pytest.mark.max_surge(4)
def test_capacity_shortage_keeps_az_rebalance_suspended_until_a_rerun_rebalances(lab):
    lab.timings.boot = 0.2
    cluster = create_outdated_cluster(lab, 4, zones=("us-east-1a", "us-east-1b"))
    lab.failures.exhaust_capacity(zone="us-east-1b")
    assert "keeps AZRebalance suspended" in run_rollout(lab, cluster, max_surge=4)["msg"]
    assert are_all_instances_updated(lab)
    assert get_suspended_processes(lab) == {"AZRebalance"}
    [group] = lab.run_module("instance_group_info", {"cluster": cluster.name})["instance_groups"]
    assert group["unfinished_change"]["suspended_processes"] == ["AZRebalance"]
    lab.cloud.capacity_shortages.clear()
    assert len(assert_rollout_succeeds(lab, cluster, max_surge=2)["replaced"]) == 2
    assert set(lab.observer.count_by_zone().values()) == {2}


@pytest.mark.extended
def test_rollout_survives_throttling_and_an_api_server_restart(lab):
    cluster = create_outdated_cluster(lab, 3)
    lab.failures.throttle_calls(0.3)
    lab.observer.expect_limits(max_surge=1)
    run = start_rollout(lab, cluster, max_surge=1)
    lab.wait_until(lambda: lab.observer.terminated, "the first termination")
    with lab.control_plane.suspend_api():
        assert run.running
    result = run.wait().result
    assert not result["failed"], result["msg"]
    assert are_all_instances_updated(lab)
    assert sum(call.error == "Throttling" for call in lab.calls.all) >= 3


def test_rollout_survives_watches_denied_by_a_starting_api_server(lab):
    cluster = create_outdated_cluster(lab, 1)
    denied_calls = []

    def deny_first_watch(call):
        if call.action == "watch nodes" and not denied_calls:
            denied_calls.append(call)
            raise ApiError("Forbidden", "cannot watch resource nodes", 403)

    def restart_api(_):
        lab.api.stop()
        lab.calls.add_before_hook(deny_first_watch)
        lab.api.start()

    hook_nth_call(lab, UPDATE_GROUP, restart_api)
    assert_rollout_succeeds(lab, cluster)
    assert denied_calls and are_all_instances_updated(lab)


@pytest.mark.extended_variants
@pytest.mark.parametrize("action", [TERMINATE, UPDATE_GROUP, "update configmaps"])
def test_write_is_not_repeated_after_a_lost_response(lab, action):
    cluster = create_outdated_cluster(lab, 2, min_size=0, zones=ONE_ZONE)

    def drop_response(_):
        raise Disconnect

    calls = hook_nth_call(lab, action, drop_response)
    lab.observer.expect_limits(max_surge=2)
    assert_rollout_succeeds(lab, cluster, max_surge=2)
    assert calls[0].error == "disconnected"
    assert len(lab.calls.filter_by_action(TERMINATE)) == 2
    assert lab.get_sizes("nodes") == (0, 2, 2)


def test_tokens_are_renewed_when_they_expire_or_are_rejected(lab):
    cluster = create_outdated_cluster(lab, 2)
    kubeconfig = str(lab.api.create_expiring_kubeconfig())
    calls = hook_nth_call(lab, TERMINATE, lambda _: lab.api.revoke_tokens())
    assert_rollout_succeeds(lab, cluster, max_surge=1, kubeconfig=kubeconfig)
    assert len(calls) == 2
    assert are_all_instances_updated(lab)


def test_denied_call_names_the_permission_and_leaves_no_surge(lab):
    cluster = create_outdated_cluster(lab, 2)
    lab.failures.deny_actions("autoscaling:UpdateAutoScalingGroup")
    assert "Allow autoscaling:UpdateAutoScalingGroup" in run_rollout(lab, cluster)["msg"]
    assert lab.get_sizes("nodes") == (2, 2, 2)


def test_eviction_denied_by_a_webhook_is_reported_and_retried(lab, tmp_path):
    cluster = create_outdated_cluster(lab, 1, replicas=1)

    def deny_eviction(_):
        raise ApiError("Forbidden", "admission webhook denied the request", 403)

    hook_nth_call(lab, EVICT, deny_eviction, after=False)
    assert_rollout_succeeds(lab, cluster, log_file=str(tmp_path / "log"))
    assert "admission webhook denied" in (tmp_path / "log").read_text()


def test_cloud_only_replaces_named_instances_without_the_kubernetes_api(lab):
    cluster = create_outdated_cluster(lab, 2, replicas=0)
    selected, other = lab.list_instances()
    lab.api.stop()
    assert "did not answer" in run_rollout(lab, cluster)["msg"]
    assert_rollout_succeeds(lab, cluster, cloud_only=True, instances=[selected.id])
    assert {(instance.id == other.id, instance.image) for instance in lab.list_instances()} == {
        (True, IMAGE),
        (False, NEWER_IMAGE),
    }
    lab.api.start()
