"""Drains with PodDisruptionBudgets, stopped kubelets, volumes, load balancers and pods that fail to restart."""

import time

import pytest

from tests.integration.rollout.helpers import (
    TERMINATE,
    UPDATE_GROUP,
    are_all_instances_updated,
    assert_rollout_succeeds,
    attach_target_group,
    create_outdated_cluster,
    get_instance_ids,
    get_pod_node_name,
    hook_nth_call,
    publish_newer_template,
    run_rollout,
    start_rollout,
)
from tests.lab import NEWER_IMAGE, Group
from tests.lab.aws import load_balancers

EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"


def create_cluster_with_blocked_drain(lab):
    """One outdated node runs a pod of `guarded`, whose other replica is unready on a node of an up-to-date group."""
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("other", 1))
    anti_affinity_term = {"labelSelector": {"matchLabels": {"app": "guarded"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [anti_affinity_term]}}
    }
    lab.workloads.create_deployment("guarded", 2, pod_spec=affinity, strategy={"type": "Recreate"})
    lab.workloads.create_deployment("web", 2)
    lab.failures.fail_readiness_probes(
        lambda pod, instance: "guarded" in pod["metadata"]["name"] and instance.group.name == "other"
    )
    lab.wait_until(
        lambda: not lab.kube.get("namespaces/default/poddisruptionbudgets/guarded")["status"]["disruptionsAllowed"]
    )
    publish_newer_template(lab, "nodes")
    return cluster


def test_pod_disruption_budget_delays_only_its_own_pods(lab):
    cluster = create_cluster_with_blocked_drain(lab)
    old = lab.list_instances("nodes")[0].node_name
    run = start_rollout(lab, cluster)

    def list_apps_on_old_node():
        return [pod["metadata"]["labels"]["app"] for pod in lab.kube.list("pods", fieldSelector=f"spec.nodeName={old}")]

    lab.wait_until(lambda: list_apps_on_old_node() == ["guarded"], "all other pods to leave")
    lab.failures.fail_readiness_probes(lambda *_: False)
    assert not run.wait().result["failed"]
    assert are_all_instances_updated(lab, "nodes")


def test_drain_timeout_names_pod_and_pdb_and_abort_keeps_the_instance(lab):
    cluster = create_cluster_with_blocked_drain(lab)
    [old] = lab.list_instances("nodes")
    result = run_rollout(lab, cluster, drain_timeout=2)
    assert "PodDisruptionBudget default/guarded" in result["msg"]
    assert "to allow the eviction of pod default/guarded-" in result["msg"]
    assert "abort playbook" in result["msg"] and "nodeops.aws.resume -e cluster=plain" in result["msg"]
    assert old.id in get_instance_ids(lab)
    assert not lab.list_nodes("nodes")[0]["spec"].get("unschedulable")
    assert assert_rollout_succeeds(lab, cluster, state="aborted")["changed"]
    assert get_instance_ids(lab, "nodes") == {old.id}
    assert lab.get_sizes("nodes") == (1, 1, 1)
    with lab.observer.assert_no_writes():
        assert not assert_rollout_succeeds(lab, cluster, state="aborted")["changed"]


def test_terminate_on_failed_drain_terminates_after_the_timeout(lab):
    cluster = create_cluster_with_blocked_drain(lab)
    lab.observer.allow_violations("undrained", "disruption")
    assert_rollout_succeeds(lab, cluster, drain_timeout=1, terminate_on_failed_drain=True)
    assert are_all_instances_updated(lab, "nodes")


def test_pods_of_a_stopped_kubelet_are_awaited_only_for_their_grace_period(lab, tmp_path):
    cluster = create_outdated_cluster(lab, 2, replicas=0)
    lab.workloads.create_deployment("web", 1, max_unavailable=None, pod_spec={"terminationGracePeriodSeconds": 1})
    lab.failures.stop_kubelet(get_pod_node_name(lab, "web"))
    assert_rollout_succeeds(lab, cluster, drain_timeout=6, log_file=str(tmp_path / "log"))
    assert are_all_instances_updated(lab)
    assert "leaving 1 pods on it" in (tmp_path / "log").read_text()


def test_volumes_detach_first_and_always_have_a_node_in_their_zone(lab):
    lab.timings.detach, lab.timings.boot = 0.6, 0.2
    cluster = create_outdated_cluster(lab, 3, replicas=0)
    lab.workloads.create_stateful_set("db", 3, zones=["us-east-1a", "us-east-1b", "us-east-1c"])
    unschedulable = []
    lab.kubelets.pods.listeners.append(
        lambda _, pod: pod and "Unschedulable" in str(pod["status"]) and unschedulable.append(pod)
    )
    lab.observer.expect_limits(max_surge=1)
    assert len(assert_rollout_succeeds(lab, cluster, max_surge=1)["replaced"]) == 3
    assert are_all_instances_updated(lab)
    assert not unschedulable
    assert set(lab.observer.count_by_zone().values()) == {1}


@pytest.mark.extended_variants
@pytest.mark.parametrize("kind", ["attached target group", "classic load balancer of a Service"])
def test_only_the_draining_node_is_deregistered_before_its_termination(lab, kind):
    lab.timings.target_health, lab.timings.deregistration = 0.5, 0.5
    cluster = create_outdated_cluster(lab, 2)
    if kind == "attached target group":
        name = attach_target_group(lab, cluster)
    else:
        name, listener = "web", {"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 30080}
        lab.get_client("elb").create_load_balancer(LoadBalancerName=name, Listeners=[listener])
        service = {"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}
        lab.kube.create("namespaces/default/services", service)
        load_balancers.register_instance(lab.cloud, [name], get_instance_ids(lab))
        lab.cloud.on_launch.append(lambda instance: load_balancers.register_instance(lab.cloud, [name], [instance.id]))
    lab.wait_until(lambda: list(load_balancers.get_target_health(lab.cloud, name).values()) == ["healthy"] * 2)
    healthy_counts, states_at_termination = [], []

    @lab.calls.add_before_hook
    def record_target_health(call):
        states = load_balancers.get_target_health(lab.cloud, name)
        healthy_counts.append(list(states.values()).count("healthy"))
        if call.action == TERMINATE:
            node = lab.kube.get(f"nodes/{lab.get_instance(call.target).node_name}")
            states_at_termination.append((states.get(call.target), node["metadata"]["labels"].get(EXCLUSION_LABEL)))

    assert_rollout_succeeds(lab, cluster, max_surge=1)
    assert min(healthy_counts) == 2
    assert states_at_termination == [(None, "true")] * 2


def test_do_not_disrupt_node_is_replaced_last_and_blocks_no_other(lab):
    cluster = create_outdated_cluster(lab, 3)
    lab.workloads.create_job("job", annotations={"karpenter.sh/do-not-disrupt": "true"})
    lab.wait_until(lambda: any(pod["spec"].get("nodeName") for pod in lab.kube.list("pods", labelSelector="app=job")))
    last = lab.get_instance(get_pod_node_name(lab, "job"))
    run = start_rollout(lab, cluster)
    lab.wait_until(
        lambda: {instance.id for instance in lab.list_instances() if instance.image != NEWER_IMAGE} == {last.id},
        "the others",
    )
    time.sleep(1.5)
    assert last.is_alive and not lab.observer.moves["job"]
    lab.workloads.finish_pods("job")
    assert run.wait().result["replaced"][-1]["instance"] == last.id


def test_rescheduled_pod_that_stays_unready_stops_the_rollout(lab):
    cluster = create_outdated_cluster(lab, 3, replicas=0)
    lab.workloads.create_deployment("web", 3, max_unavailable=None)
    lab.failures.fail_readiness_probes(lambda _, instance: instance.image == NEWER_IMAGE)
    lab.observer.allow_violations("leftovers")
    result = run_rollout(lab, cluster, max_surge=1, ready_timeout=3)
    assert "waiting for replacement pod default/web-" in result["msg"]
    assert lab.observer.moves["web"] == 1


def test_rescheduled_pod_that_stays_pending_stops_the_rollout(lab):
    cluster = create_outdated_cluster(lab, 3, replicas=0)
    for node in lab.list_nodes():  # The preflight assumes that a controller adds a label that every node has.
        lab.kube.patch(f"nodes/{node['metadata']['name']}", {"metadata": {"labels": {"pool": "web"}}})
    lab.workloads.create_deployment("web", 6, cpu="900m", max_unavailable=3, pod_spec={"nodeSelector": {"pool": "web"}})
    lab.observer.allow_violations("leftovers")
    result = run_rollout(lab, cluster, ready_timeout=3)
    assert "to be scheduled (0/" in result["msg"]
    assert len(result["replaced"]) <= 1


def test_unmanaged_pod_created_during_a_rollout_is_not_evicted(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    [old] = lab.list_instances()
    hook_nth_call(lab, UPDATE_GROUP, lambda _: lab.workloads.create_pod("bare", node=old.node_name, wait=False))
    assert "default/bare has no controller" in run_rollout(lab, cluster, drain_timeout=1)["msg"]
    assert get_instance_ids(lab) == {old.id}


def test_no_pod_is_evicted_until_a_new_node_runs_its_daemon_set_pods(lab):
    cluster = create_outdated_cluster(lab, 2)
    lab.workloads.create_daemon_set("network")
    lab.failures.fail_readiness_probes(lambda _, instance: instance.image == NEWER_IMAGE)
    original_ids = get_instance_ids(lab)
    assert "to run its pod of DaemonSet kube-system/network" in run_rollout(lab, cluster, ready_timeout=2)["msg"]
    assert get_instance_ids(lab) == original_ids
    assert not lab.observer.moves


def test_pod_that_tolerates_the_cordon_is_not_rescheduled_to_the_old_node(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0, machine_type="m5.2xlarge", data={"InstanceType": "m5.large"})
    lab.workloads.create_deployment("operator", 1, cpu="1", pod_spec={"tolerations": [{"operator": "Exists"}]})
    assert_rollout_succeeds(lab, cluster, drain_timeout=5)
    assert [instance.type for instance in lab.list_instances()] == ["m5.large"]
    assert lab.observer.moves["operator"] <= 2  # The scheduler may see the pod before the Node's taint.
