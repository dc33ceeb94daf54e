"""A rollout shares the cluster with autoscalers, AWS and operators."""

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    ONE_ZONE,
    TERMINATE,
    are_all_instances_updated,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    create_outdated_cluster,
    get_instance_ids,
    get_suspended_processes,
    hook_nth_call,
    kill_at_call,
    publish_newer_template,
    start_rollout,
)
from tests.lab import IMAGE, NEWER_IMAGE, Group


def test_autoscaler_scales_up_during_a_rollout_and_cannot_remove_the_surge(lab):
    cluster = create_outdated_cluster(lab, 3, min_size=0, max_size=5)
    removed = []

    def run_autoscaler(_):
        removed.append(lab.autoscaler.scale_down("nodes"))
        assert lab.autoscaler.scale_up("nodes", 5) == 2

    hook_nth_call(lab, TERMINATE, run_autoscaler, after=False)
    lab.observer.expect_limits(max_surge=1)
    assert_rollout_succeeds(lab, cluster, max_surge=1)
    assert removed == [None]
    assert are_all_instances_updated(lab)
    assert lab.get_sizes("nodes") == (0, 5, 5)


@pytest.mark.extended_variants
@pytest.mark.parametrize(("failure", "index"), [("reclaim_instance", 0), ("fail_health_check", -1)])
def test_instances_that_aws_terminates_leave_the_sizes_correct(lab, failure, index):
    cluster = create_outdated_cluster(lab, 4, min_size=0)
    hook_nth_call(lab, TERMINATE, lambda _: getattr(lab.failures, failure)(lab.list_instances()[index]))
    lab.observer.expect_limits(max_surge=1)
    assert_rollout_succeeds(lab, cluster, max_surge=1)
    assert are_all_instances_updated(lab)
    assert lab.get_sizes("nodes") == (0, 4, 4)


def test_external_reset_of_max_size_terminates_no_undrained_node(lab):
    cluster = create_outdated_cluster(lab, 3)

    def reset_max_size(_):
        """As `kops update cluster` does."""
        lab.get_client("autoscaling").update_auto_scaling_group(AutoScalingGroupName="nodes", MaxSize=3)

    hook_nth_call(lab, EVICT, reset_max_size)
    lab.observer.expect_limits(max_surge=1)
    assert_rollout_succeeds(lab, cluster, max_surge=1)
    assert are_all_instances_updated(lab)
    assert lab.get_sizes("nodes") == (3, 3, 3)


@pytest.mark.changes("MaxSize", "DesiredCapacity")
def test_group_can_grow_while_a_rollout_has_the_lease(lab):
    lab.timings.boot = 1.5
    cluster = create_outdated_cluster(lab, 3, min_size=1)
    lab.observer.expect_limits(max_surge=1, final_size=4)
    run = start_rollout(lab, cluster, max_surge=1)
    lab.wait_until(lambda: lab.get_sizes("nodes")[1] == 4, "the surge")
    growth_result = lab.run_module(
        "instance_group", {"cluster": cluster.name, "name": "nodes", "max_size": 4, "desired_capacity": 4}
    )
    assert growth_result["changed"], growth_result
    lab.timings.boot = 0.2
    assert_success(run.wait().result)
    assert are_all_instances_updated(lab)
    assert lab.get_sizes("nodes") == (1, 4, 4)


def test_policies_and_schedules_are_suspended_and_external_suspensions_stay(lab):
    cluster = create_outdated_cluster(lab, 2, min_size=0)
    autoscaling, group = lab.get_client("autoscaling"), {"AutoScalingGroupName": "nodes"}
    autoscaling.put_scheduled_update_group_action(**group, ScheduledActionName="night", DesiredCapacity=0)
    autoscaling.put_scaling_policy(**group, PolicyName="idle", AdjustmentType="ChangeInCapacity", ScalingAdjustment=-2)
    autoscaling.suspend_processes(**group, ScalingProcesses=["AZRebalance"])
    assert (
        "Scheduled action night of nodes is skipped"
        in assert_rollout_succeeds(lab, cluster, check=True)["diff"]["prepared"]
    )
    fired = []
    hook_nth_call(
        lab,
        TERMINATE,
        lambda _: fired.extend(
            [lab.failures.fire_schedule("nodes", "night"), lab.failures.fire_policy("nodes", "idle")]
        ),
    )
    assert_rollout_succeeds(lab, cluster)
    assert fired == [False, False]
    assert get_suspended_processes(lab) == {"AZRebalance"}


def test_preexisting_scale_in_protection_and_cordons_stay(lab):
    cluster = lab.create_plain_cluster(
        Group("nodes", 2, zones=ONE_ZONE, asg={"NewInstancesProtectedFromScaleIn": True})
    )
    cordoned, selected = lab.list_instances()
    lab.kube.patch(f"nodes/{cordoned.node_name}", {"spec": {"unschedulable": True}})
    lab.observer.expect_limits(max_surge=1)
    assert_rollout_succeeds(lab, cluster, instances=[selected.id])
    assert lab.kube.get(f"nodes/{cordoned.node_name}")["spec"]["unschedulable"]
    assert [
        instance["ProtectedFromScaleIn"]
        for instance in lab.describe_group("nodes")["Instances"]
        if "Term" not in instance["LifecycleState"]
    ] == [True] * 2


def test_node_uncordoned_during_its_drain_is_cordoned_again(lab):
    lab.timings.pod_stop = 0.4
    cluster = create_outdated_cluster(lab, 1)
    [old] = lab.list_instances()
    hook_nth_call(
        lab,
        EVICT,
        lambda _: lab.kube.patch(f"nodes/{old.node_name}", {"spec": {"unschedulable": None}}),
    )
    assert_rollout_succeeds(lab, cluster)
    cordons = [
        call for call in lab.calls.filter_by_action("patch nodes") if call.params["body"]["spec"].get("unschedulable")
    ]
    assert len([call for call in cordons if not call.error]) >= 2
    assert are_all_instances_updated(lab)


def test_instances_in_lifecycle_hooks_do_not_count_as_capacity(lab):
    lab.timings.hook = 1
    cluster = create_outdated_cluster(lab, 2)
    for transition in ("LAUNCHING", "TERMINATING"):
        lab.get_client("autoscaling").put_lifecycle_hook(
            AutoScalingGroupName="nodes",
            LifecycleHookName=transition,
            LifecycleTransition=f"autoscaling:EC2_INSTANCE_{transition}",
        )
    lab.observer.expect_limits(max_surge=1)
    assert_rollout_succeeds(lab, cluster, max_surge=1)
    lab.wait_until_idle()
    assert are_all_instances_updated(lab)


def test_outdated_warm_pool_instances_are_terminated_before_the_surge(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 2, max_size=4))
    lab.get_client("autoscaling").put_warm_pool(AutoScalingGroupName="nodes")
    lab.wait_until_idle()
    warm_ids = {
        instance["InstanceId"]
        for instance in lab.get_client("autoscaling").describe_warm_pool(AutoScalingGroupName="nodes")["Instances"]
    }
    publish_newer_template(lab, "nodes")
    lab.timings.warm_health_check = 3
    assert len(assert_rollout_succeeds(lab, cluster)["replaced"]) == 2
    assert len(lab.calls.filter_by_action("TerminateInstances")) == 1
    assert len(warm_ids) == 2 and not any(lab.get_instance(instance_id).is_alive for instance_id in warm_ids)
    assert are_all_instances_updated(lab)


def test_definition_change_during_a_rollout_is_followed(lab):
    cluster = create_outdated_cluster(lab, 2, replicas=2, zones=ONE_ZONE)
    hook_nth_call(lab, TERMINATE, lambda _: publish_newer_template(lab, "nodes", InstanceType="m5.large"))
    lab.observer.expect_limits(max_surge=1)
    assert_rollout_succeeds(lab, cluster, max_surge=1)
    assert {(instance.type, instance.image) for instance in lab.list_instances()} == {("m5.large", NEWER_IMAGE)}


@pytest.mark.extended
def test_rollback_during_a_rollout_replaces_only_updated_nodes(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 4, zones=ONE_ZONE))
    lab.workloads.create_deployment("web", 4)
    lab.observer.expect_limits(max_surge=1)
    run = lab.start_module(
        "instance_group", {"cluster": cluster.name, "name": "nodes", "image": NEWER_IMAGE, "roll": {"max_surge": 1}}
    )
    kill_at_call(lab, run, EVICT, nth=2, after=False)
    original_ids = {instance.id for instance in lab.list_instances() if instance.image == IMAGE}
    rollback = {"name": "nodes", "state": "rolled_back", "roll": {"max_surge": 1}}
    assert_success(change_group(lab, cluster, **rollback))
    assert len(original_ids) == 3 and original_ids <= get_instance_ids(lab)
    assert [instance.image for instance in lab.list_instances()] == [IMAGE] * 4
    with lab.observer.assert_no_writes():
        assert not assert_success(change_group(lab, cluster, **rollback))["changed"]


def test_detaching_an_instance_does_not_block_completion(lab):
    cluster = create_outdated_cluster(lab, 2, replicas=0, zones=ONE_ZONE)
    detach = {"AutoScalingGroupName": "nodes", "ShouldDecrementDesiredCapacity": False}
    detached_id = lab.list_instances()[0].id

    def detach_instance(_):
        lab.observer.capacity.record_external_growth(1)  # It keeps running beside its replacement.
        lab.get_client("autoscaling").detach_instances(InstanceIds=[detached_id], **detach)

    hook_nth_call(lab, "SetInstanceProtection", detach_instance)
    assert_rollout_succeeds(lab, cluster)
    assert are_all_instances_updated(lab, "nodes")
