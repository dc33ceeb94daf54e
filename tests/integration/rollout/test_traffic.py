"""Load balancers whose health checks drive Auto Scaling, or depend on the pods that a node runs."""

import time

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    TERMINATE,
    UPDATE_GROUP,
    are_all_instances_updated,
    assert_rollout_succeeds,
    attach_target_group,
    count_healthy_targets,
    create_outdated_cluster,
    create_service_load_balancer,
    get_instance_ids,
    get_suspended_processes,
    hook_nth_call,
    run_rollout,
    start_rollout,
)
from tests.lab import NEWER_IMAGE
from tests.lab.aws import load_balancers


def create_local_traffic_service(lab, app, registration_delay=0):
    """Its load balancer finds a node healthy only while that runs a pod of `app`."""
    create_service_load_balancer(lab, registration_delay, externalTrafficPolicy="Local", selector={"app": app})

    def has_running_pod(instance):
        return any(
            pod["metadata"]["labels"].get("app") == app
            and pod["spec"].get("nodeName") == instance.node_name
            and pod["status"]["phase"] == "Running"
            and "deletionTimestamp" not in pod["metadata"]
            for pod in lab.kubelets.pods.list_objects()
        )

    lab.cloud.health_checks["web"] = has_running_pod


def measure_min_healthy_targets(lab, cluster, max_surge):
    """A new node fails its first checks, as its pod is slow to start, and needs time to recover."""
    lab.timings.pod_start, lab.timings.target_health = 1, 1.5
    lab.wait_until(lambda: count_healthy_targets(lab) == 2)
    lab.cloud.on_launch.append(lambda _: lab.cloud.clock.call_later(0.1, count_healthy_targets, lab))
    healthy_counts = []
    lab.calls.add_before_hook(lambda _: healthy_counts.append(count_healthy_targets(lab)))
    assert_rollout_succeeds(lab, cluster, max_surge=max_surge, ready_timeout=30)
    assert are_all_instances_updated(lab)
    return min(healthy_counts)


def test_elb_health_check_does_not_terminate_the_draining_node(lab):
    lab.timings.deregistration = 1
    cluster = create_outdated_cluster(lab, 2)
    name = attach_target_group(lab, cluster)
    lab.get_client("autoscaling").update_auto_scaling_group(AutoScalingGroupName="nodes", HealthCheckType="ELB")
    lab.wait_until(lambda: count_healthy_targets(lab, name) == 2)
    assert len(assert_rollout_succeeds(lab, cluster)["replaced"]) == 2


@pytest.mark.extended_variants
@pytest.mark.parametrize("registration_delay", [0, 4])
@pytest.mark.max_surge(2)
def test_local_traffic_service_keeps_a_healthy_target_while_its_pods_move(lab, registration_delay):
    cluster = create_outdated_cluster(lab, 2, replicas=2)
    create_local_traffic_service(lab, "web", registration_delay)
    assert measure_min_healthy_targets(lab, cluster, max_surge=2) >= 1


@pytest.mark.extended_variants
@pytest.mark.parametrize("registration_delay", [0, 3])
def test_local_traffic_daemon_set_keeps_old_targets_until_new_ones_are_healthy(lab, registration_delay):
    cluster = create_outdated_cluster(lab, 2, replicas=0)
    lab.workloads.create_daemon_set("ingress", namespace="default")
    create_local_traffic_service(lab, "ingress", registration_delay)
    assert measure_min_healthy_targets(lab, cluster, max_surge=1) == 2


def test_load_balancer_without_healthy_targets_does_not_hide_unready_pods(lab, tmp_path):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("web", 1, max_unavailable=None)
    create_local_traffic_service(lab, "web")
    lab.cloud.health_checks["web"] = lambda _: False
    lab.failures.fail_readiness_probes(lambda _, instance: instance.image == NEWER_IMAGE)
    log = tmp_path / "events"
    log.touch()
    run = start_rollout(lab, cluster, log_file=str(log))
    lab.wait_until(lambda: not run.running or "replacement pod default/web-" in log.read_text())
    assert run.running

    lab.failures.fail_readiness_probes(lambda *_: False)
    assert not run.wait().result["failed"]


def test_load_balancer_deleted_during_a_rollout_is_ignored(lab):
    cluster = create_outdated_cluster(lab, 2)
    create_service_load_balancer(lab)
    lab.wait_until(lambda: count_healthy_targets(lab) == 2)
    hook_nth_call(lab, UPDATE_GROUP, lambda _: lab.get_client("elb").delete_load_balancer(LoadBalancerName="web"))
    assert_rollout_succeeds(lab, cluster)
    assert are_all_instances_updated(lab)


def test_manually_registered_target_is_restored_on_its_port_after_a_failed_drain(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    create_service_load_balancer(lab)
    elbv2, [old_instance] = lab.get_client("elbv2"), lab.list_instances()
    created = elbv2.create_target_group(Name="edge", Protocol="TCP", Port=80, VpcId=cluster.vpc)
    name, targets = created["TargetGroups"][0]["TargetGroupArn"], [{"Id": old_instance.id, "Port": 8080}]
    lab.cloud.target_groups[name]["LoadBalancerArns"] = ["edge"]
    elbv2.register_targets(TargetGroupArn=name, Targets=targets)
    lab.cloud.on_launch.append(lambda instance: load_balancers.register_instance(lab.cloud, [name], [instance.id]))
    lab.wait_until(lambda: count_healthy_targets(lab, name) == 1)
    lab.timings.pod_stop = 60
    lab.observer.allow_violations("leftovers")  # The surge instance runs a pod by then, so a failed run keeps it.

    assert "to stop" in run_rollout(lab, cluster, drain_timeout=3)["msg"]

    assert [call.params["Targets"] for call in lab.calls.filter_by_action("DeregisterTargets")] == [targets]
    descriptions = elbv2.describe_target_health(TargetGroupArn=name)["TargetHealthDescriptions"]
    assert targets[0] in [description["Target"] for description in descriptions]
    assert old_instance.id in load_balancers.get_target_health(lab.cloud, "web")


def test_deregistration_delay_overlaps_evictions_and_is_outside_drain_timeout(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    name, [old_id] = attach_target_group(lab, cluster), get_instance_ids(lab)
    delay = {"Key": "deregistration_delay.timeout_seconds", "Value": "5"}
    lab.get_client("elbv2").modify_target_group_attributes(TargetGroupArn=name, Attributes=[delay])
    lab.wait_until(lambda: count_healthy_targets(lab, name) == 1)
    states = {}
    lab.calls.add_before_hook(
        lambda call: states.setdefault(call.action, load_balancers.get_target_health(lab.cloud, name).get(old_id))
    )

    assert_rollout_succeeds(lab, cluster, drain_timeout=3)

    assert (states[EVICT], states[TERMINATE]) == ("draining", None)


def test_failed_drain_restores_every_port_and_resumes_health_check_once_the_target_is_healthy(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    name, [old_id] = attach_target_group(lab, cluster), get_instance_ids(lab)
    load_balancers.register_instance(lab.cloud, [name], [old_id], port=8080)
    lab.get_client("autoscaling").update_auto_scaling_group(AutoScalingGroupName="nodes", HealthCheckType="ELB")
    lab.wait_until(lambda: set(load_balancers.get_port_health(lab.cloud, name).values()) == {"healthy"})
    lab.timings.pod_stop = 60
    lab.observer.allow_violations("leftovers")  # The surge instance runs a pod by then, so a failed run keeps it.
    recovery_ends_at = []

    def fail_checks_after_registration(_):
        recovery_ends_at.append(time.monotonic() + 2)
        lab.cloud.health_checks[name] = lambda instance: instance.id != old_id or time.monotonic() > recovery_ends_at[0]

    hook_nth_call(lab, "RegisterTargets", fail_checks_after_registration, after=False)

    assert "to stop" in run_rollout(lab, cluster, drain_timeout=2)["msg"]

    states = load_balancers.get_port_health(lab.cloud, name)
    assert (states[old_id, 80], states[old_id, 8080]) == ("healthy", "healthy")
    assert "HealthCheck" not in get_suspended_processes(lab)
    assert old_id in get_instance_ids(lab)


def test_single_replica_of_a_local_traffic_service_is_evicted_after_its_replacement_gets_traffic(lab):
    lab.timings.pod_start, lab.timings.target_health = 0.3, 1
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("web", 1, max_unavailable=None)
    create_local_traffic_service(lab, "web")
    lab.wait_until(lambda: count_healthy_targets(lab) == 1)
    healthy_counts = []
    lab.calls.add_before_hook(lambda call: healthy_counts.append((count_healthy_targets(lab), call.action)))
    assert_rollout_succeeds(lab, cluster, ready_timeout=30)
    assert min(healthy_counts)[0] == 1
    assert (2, EVICT) in healthy_counts


def create_ip_target_group(lab, name, vpc):
    response = lab.get_client("elbv2").create_target_group(
        Name=name, Protocol="TCP", Port=80, VpcId=vpc, TargetType="ip"
    )
    arn = response["TargetGroups"][0]["TargetGroupArn"]
    lab.cloud.target_groups[arn]["LoadBalancerArns"] = [name]
    return arn


def register_pods(lab, arn, app):
    """Keep the Ready pods of `app` registered, as the AWS Load Balancer Controller does without a readiness gate."""

    def sync_targets(*_):
        for pod in lab.kubelets.pods.list_objects():
            if pod["metadata"]["labels"].get("app") == app and "podIP" in pod["status"]:
                is_deleted = "deletionTimestamp" in pod["metadata"]
                update = load_balancers.deregister_instance if is_deleted else load_balancers.register_instance
                update(lab.cloud, [arn], [pod["status"]["podIP"]])

    lab.kube.create(
        "namespaces/default/services",
        {"metadata": {"name": app}, "spec": {"selector": {"app": app}, "ports": [{"port": 80}]}},
    )
    lab.kubelets.pods.listeners.append(sync_targets)
    sync_targets()


@pytest.mark.extended_variants
@pytest.mark.parametrize("replicas", [2, 1], ids=["disruption budget", "pod surge"])
def test_ip_target_group_keeps_a_healthy_target_without_readiness_gates(lab, replicas):
    cluster = create_outdated_cluster(lab, 1, replicas=replicas)
    arn = create_ip_target_group(lab, "web", cluster.vpc)
    unrelated_arn = create_ip_target_group(lab, "unrelated", cluster.vpc)
    create_ip_target_group(lab, "remote", "vpc-other")
    lab.timings.target_health, lab.timings.pod_stop = 1.5, 0.3
    register_pods(lab, arn, "web")
    lab.wait_until(lambda: count_healthy_targets(lab, arn) == replicas)
    healthy_counts = []
    lab.kubelets.pods.listeners.append(lambda *_: healthy_counts.append(count_healthy_targets(lab, arn)))

    assert_rollout_succeeds(lab, cluster)

    assert min(healthy_counts) == 1
    read_arns = [call.params["TargetGroupArn"] for call in lab.calls.filter_by_action("DescribeTargetHealth")]
    assert [name for name in read_arns if name != arn] == [unrelated_arn]
