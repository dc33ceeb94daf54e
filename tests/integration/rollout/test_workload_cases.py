"""Admission failures, operators' PodDisruptionBudgets, Jobs and critical workloads."""

import time

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    TERMINATE,
    UPDATE_GROUP,
    are_all_instances_updated,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    assert_success,
    create_outdated_cluster,
    get_instance_ids,
    get_pod_node_name,
    hook_nth_call,
    list_cordoned_nodes,
    run_rollout,
    start_rollout,
)
from tests.lab import NEWER_IMAGE, ApiError
from tests.lab.addresses import allocate_port
from tests.lab.kube.client import KubernetesError, get_condition, is_healthy
from tests.pod_constraints import build_anti_affinity

PODS = "namespaces/default/pods"
BUDGETS = "namespaces/default/poddisruptionbudgets"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
CRITICAL = {"priorityClassName": "system-cluster-critical"}


def build_owner_reference(kind, name, *, controller=True):
    """No such kind exists, so the garbage collector leaves the dependents alone."""
    return {"apiVersion": "example.com/v1", "kind": kind, "name": name, "uid": name, "controller": controller}


def create_operator_pod(lab, name, labels, owner, **spec):
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
    lab.kube.create(PODS, {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "app"}], **spec}})


def install_unreachable_webhook(lab):
    """A fail-closed webhook for pod creation, on a loopback port where nothing listens."""
    webhook = {
        "name": "policy.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{allocate_port()}"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "objectSelector": {"matchLabels": {"app": "web"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    lab.kube.create(WEBHOOKS, {"metadata": {"name": "policy"}, "webhooks": [webhook]})
    probe = {
        "metadata": {"name": "probe", "labels": {"app": "web"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }

    def is_enforced():
        try:
            lab.kube.request("POST", PODS, probe, dryRun="All")
        except KubernetesError:
            return True
        return False

    lab.wait_until(is_enforced, "the webhook")


def test_pod_without_a_successor_stops_the_rollout_with_the_controllers_reason(lab):
    cluster = create_outdated_cluster(lab, 2, replicas=0)
    lab.workloads.create_stateful_set("web", 3, max_unavailable=None)
    original_ids = get_instance_ids(lab)
    install_unreachable_webhook(lab)
    message = run_rollout(lab, cluster, ready_timeout=4, max_surge=1)["msg"]
    assert "StatefulSet default/web to create a replacement pod (" in message
    assert 'failed calling webhook "policy.example.com"' in message
    assert sum(map(is_healthy, lab.kube.list(PODS))) == 2
    assert original_ids <= get_instance_ids(lab)
    lab.kube.delete(f"{WEBHOOKS}/policy")
    lab.kube.delete("namespaces/default/statefulsets/web")


def test_deployment_that_cannot_create_pods_loses_no_further_pod_on_a_rerun(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("web", 3, max_unavailable=None)
    install_unreachable_webhook(lab)
    for _ in range(2):
        assert "failed calling webhook" in run_rollout(lab, cluster, drain_timeout=2)["msg"]
        assert sum(map(is_healthy, lab.kube.list(PODS))) == 2
    lab.kube.delete(f"{WEBHOOKS}/policy")
    lab.kube.delete("namespaces/default/deployments/web")


def test_per_node_budget_is_opened_by_its_operator_after_the_cordon(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    node_name = lab.list_instances()[0].node_name
    labels = {"component": "instance-manager", "storage.example.com/node": node_name}
    create_operator_pod(lab, "manager", labels, build_owner_reference("InstanceManager", "manager"), nodeName=node_name)
    lab.workloads.create_budget("manager", minAvailable=1, selector={"matchLabels": labels})
    run = start_rollout(lab, cluster, drain_timeout=30)
    lab.wait_until(lambda: not run.running or lab.calls.filter_by_action(EVICT), "the first eviction")
    assert list_cordoned_nodes(lab) == [node_name] and is_healthy(lab.kube.get(f"{PODS}/manager"))
    lab.kube.delete(f"{BUDGETS}/manager")
    assert_success(run.wait().result)
    assert are_all_instances_updated(lab)


def test_operator_moves_one_broker_for_each_eviction_request_that_its_budget_rejects(lab):
    lab.timings.pod_start = 0.3
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    labels, owner = {"app": "kafka"}, build_owner_reference("PodSet", "kafka")
    for index in range(3):
        create_operator_pod(lab, f"kafka-{index}", labels, owner)
    lab.workloads.create_budget("kafka", minAvailable=3)
    references = [build_owner_reference("Kafka", "cluster", controller=False)]
    lab.kube.patch(f"{BUDGETS}/kafka", {"metadata": {"ownerReferences": references}})
    healthy_counts = []

    @lab.calls.add_before_hook
    def move_broker(call):
        if call.action == EVICT:
            healthy_counts.append(sum(map(is_healthy, lab.kube.list(PODS))))
            lab.kube.delete(f"{PODS}/{call.params['name']}", gracePeriodSeconds=0)
            lab.kubelets.clock.call_later(0.3, create_operator_pod, lab, call.params["name"], labels, owner)
            raise ApiError("InternalError", "admission webhook denied the request: the operator moves this pod", 500)

    lab.observer.allow_violations("disruption")  # The operator itself goes below minAvailable.
    assert_rollout_succeeds(lab, cluster, drain_timeout=30)
    assert healthy_counts == [3, 3, 3]
    assert are_all_instances_updated(lab)


def test_annotated_pods_that_never_end_are_refused_or_evicted_within_their_budget(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("web", 2, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
    message = assert_rollout_rejected(lab, cluster, terminate_on_failed_drain=True)
    assert "Deployment default/web have a do-not-disrupt annotation" in message
    assert "evict_do_not_disrupt_pods" in message
    assert_rollout_succeeds(lab, cluster, evict_do_not_disrupt_pods=True)
    assert lab.observer.moves == {"web": 2}


def test_budget_that_kubernetes_cannot_compute_is_refused_with_its_message(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=2)
    job_labels = {"metadata": {"labels": {"app": "web"}}}
    lab.workloads.create_job("migration")
    [pod] = lab.wait_until(lambda: lab.kube.list(PODS, labelSelector="app=migration"))
    lab.workloads.finish_pods("migration")
    lab.kube.patch(f"{PODS}/{pod['metadata']['name']}", job_labels)
    lab.wait_until(lambda: get_condition(lab.kube.get(f"{BUDGETS}/web"), "DisruptionAllowed")["reason"] == "SyncFailed")
    expected = get_condition(lab.kube.get(f"{BUDGETS}/web"), "DisruptionAllowed")["message"]
    assert (
        f"default/web allows no eviction, as Kubernetes cannot compute its status: {expected}"
        in assert_rollout_rejected(lab, cluster)
    )


def test_job_without_retries_is_named_and_its_node_is_drained_last_after_it_ends(lab):
    cluster = create_outdated_cluster(lab, 2, replicas=0)
    lab.workloads.create_job("report", backoffLimit=0)
    lab.wait_until(lambda: any(map(is_healthy, lab.kube.list(PODS))), "the Job's pod")
    last = lab.get_instance(get_pod_node_name(lab, "report"))
    assert "Job default/report would not retry" in run_rollout(lab, cluster, check=True)["diff"]["prepared"]
    run = start_rollout(lab, cluster)
    lab.wait_until(lambda: [instance.image for instance in lab.list_instances()].count(NEWER_IMAGE) == 2, "the surge")
    time.sleep(1)
    assert last.is_alive and not lab.calls.filter_by_action(EVICT)
    lab.workloads.finish_pods("report")
    assert assert_success(run.wait().result)["replaced"][-1]["instance"] == last.id
    assert not lab.kube.get("namespaces/default/jobs/report")["status"].get("failed")


def test_critical_workload_without_a_ready_pod_is_refused_unless_the_rollout_repairs_it(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("coredns", 2, max_unavailable=None, pod_spec=CRITICAL, namespace="kube-system")
    lab.failures.fail_readiness_probes(lambda _, instance: instance.image != NEWER_IMAGE and instance.role == "node")
    lab.wait_until_idle()
    message = assert_rollout_rejected(lab, cluster)
    assert "Deployment kube-system/coredns is system-cluster-critical" in message
    result = assert_rollout_succeeds(lab, cluster, allow_unhealthy_cluster=True)
    assert [row["reason"] for row in result["impact"]["unhealthy"]] == ["not Ready"] * 2


def test_single_replica_that_turns_ready_just_before_its_eviction_is_surged(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("web", 1, max_unavailable=None)
    lab.failures.fail_readiness_probes(lambda pod, _: pod["metadata"]["labels"].get("app") == "web")
    lab.wait_until_idle()

    def pass_readiness_probes(_):
        lab.failures.fail_readiness_probes(lambda *_: False)
        lab.wait_until(lambda: all(map(is_healthy, lab.kube.list(PODS))), "the Ready pod")

    evictions = hook_nth_call(lab, EVICT, pass_readiness_probes, after=False)
    assert_rollout_succeeds(lab, cluster)
    [release] = lab.calls.filter_by_action("patch pods")
    assert evictions[0].time < release.time < evictions[-1].time


def test_no_drain_starts_while_a_critical_workload_is_down(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    unschedulable = CRITICAL | {"nodeSelector": {"pool": "none"}}
    hook_nth_call(
        lab,
        UPDATE_GROUP,
        lambda _: lab.workloads.create_deployment(
            "coredns", 2, pod_spec=unschedulable, namespace="kube-system", wait=False
        ),
    )
    original_ids = get_instance_ids(lab)
    message = run_rollout(lab, cluster, ready_timeout=3)["msg"]
    assert "system-cluster-critical Deployment kube-system/coredns to have a Ready pod" in message
    assert not lab.calls.filter_by_action(EVICT)
    assert get_instance_ids(lab) == original_ids


def test_node_is_kept_while_the_successor_of_its_pod_is_not_scheduled(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_stateful_set("db", 1, max_unavailable=None)
    [old] = lab.list_instances()

    def taint_new_node(_):
        [new] = [instance for instance in lab.list_instances() if instance is not old]
        lab.kube.patch(f"nodes/{new.node_name}", {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})

    hook_nth_call(lab, EVICT, taint_new_node, after=False)
    assert "replacement pod default/db-0 to be scheduled (0/" in run_rollout(lab, cluster, ready_timeout=3)["msg"]
    assert old.id not in [call.target for call in lab.calls.filter_by_action(TERMINATE)]
    lab.wait_until(lambda: is_healthy(lab.kube.get(f"{PODS}/db-0")), "the pod to return to the old node")


def test_pod_that_was_pending_takes_the_new_node_without_stalling_the_rollout(lab):
    cluster = create_outdated_cluster(lab, 2, replicas=0)
    lab.workloads.create_deployment("web", 3, max_unavailable=None, pod_spec=build_anti_affinity("web"), wait=False)

    def has_pending_pod():
        pods = lab.kube.list(PODS)
        return sum(map(is_healthy, pods)) == 2 and "Unschedulable" in str([pod["status"] for pod in pods])

    lab.wait_until(has_pending_pod, "two Ready pods and an unschedulable one")
    assert_rollout_succeeds(lab, cluster, max_surge=1)
    assert are_all_instances_updated(lab)
    lab.kube.delete("namespaces/default/deployments/web")


@pytest.mark.exhaustive
def test_ordered_stateful_set_is_rolled_in_any_order(lab):
    cluster = create_outdated_cluster(lab, 2, replicas=0)
    lab.workloads.create_stateful_set("db", 3, max_unavailable=None, policy="OrderedReady")
    assert_rollout_succeeds(lab, cluster)
    assert are_all_instances_updated(lab)


@pytest.mark.exhaustive
def test_pods_of_the_only_node_go_down_together_without_surge(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_stateful_set("db", 3, max_unavailable=None, policy="OrderedReady")
    lab.workloads.create_deployment("web", 2, max_unavailable=None)
    lab.observer.allow_violations("outage")
    result = assert_rollout_succeeds(lab, cluster, max_surge=0, max_unavailable=1)
    names = [row["name"] for row in result["impact"]["interrupted"]]
    assert names == ["Deployment default/web", "StatefulSet default/db"]
    assert are_all_instances_updated(lab)
