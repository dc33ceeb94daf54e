"""Implicit budgets and pod surge. The observer counts each workload's Ready pods throughout."""

import signal

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    are_all_instances_updated,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    create_outdated_cluster,
    get_instance_ids,
    hook_nth_call,
    list_leases,
    run_rollout,
    start_rollout,
)
from tests.lab import NEWER_IMAGE, permissions
from tests.lab.kube.client import get_controller_reference, is_healthy

PATCH_POD = "patch pods"
DEPLOYMENTS = "namespaces/default/deployments"
SURGE_WRITES = ("update configmaps", PATCH_POD, EVICT)


def create_single_replica(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("web", 1, max_unavailable=None)
    return cluster


def assert_owned_pod_count(lab, expected_count):
    lab.wait_until_idle()
    pods = lab.kube.list("pods", labelSelector="app=web")
    assert [(is_healthy(pod), get_controller_reference(pod).get("kind")) for pod in pods] == [
        (True, "ReplicaSet")
    ] * expected_count


def list_names(rows):
    return [row["name"] for row in rows]


def test_workloads_on_one_node_keep_serving_and_the_preview_names_the_others(lab):
    lab.timings.pod_start = 0.3
    cluster, workloads = create_outdated_cluster(lab, 1, replicas=0), lab.workloads
    unbudgeted = {"max_unavailable": None, "wait": False, "cpu": "10m"}
    for name, replicas in {"single": 1, "guarded": 1, "all-required": 2, "three": 3}.items():
        workloads.create_deployment(name, replicas, **unbudgeted)
    workloads.create_budget("guarded", minAvailable=1, wait=False)
    workloads.create_budget("all-required", minAvailable="100%", wait=False)
    workloads.create_deployment("permissive", 2, cpu="10m", max_unavailable=2, wait=False)
    workloads.create_deployment("recreate", 1, strategy={"type": "Recreate"}, **unbudgeted)
    workloads.create_stateful_set("quorum", 3, **unbudgeted)
    workloads.create_stateful_set("db", 1, pod_spec={"volumes": [{"name": "cache", "emptyDir": {}}]}, **unbudgeted)
    lab.wait_until_idle()
    recreate_counts = []
    lab.kubelets.pods.listeners.append(
        lambda *_: recreate_counts.append(
            sum(
                pod["metadata"].get("labels", {}).get("app") == "recreate"
                and "deletionTimestamp" not in pod["metadata"]
                for pod in lab.kubelets.pods.list_objects()
            )
        )
    )

    preview, result = run_rollout(lab, cluster, check=True), assert_rollout_succeeds(lab, cluster)

    assert preview["impact"] == result["impact"]
    assert list_names(result["impact"]["surged"]) == [
        f"Deployment default/{name}" for name in ("all-required", "guarded", "single")
    ]
    assert list_names(result["impact"]["interrupted"]) == ["Deployment default/recreate", "StatefulSet default/db"]
    assert "Deployment default/recreate: its strategy is Recreate" in preview["diff"]["prepared"]
    assert "Pod default/db-0: emptyDir cache" in preview["diff"]["prepared"]
    assert lab.observer.availability.min_ready_counts == {
        "single": 1,
        "guarded": 1,
        "all-required": 2,
        "three": 2,
        "permissive": 1,
        "quorum": 2,
        "recreate": 0,
        "db": 0,
    }
    assert len(lab.calls.filter_by_action(PATCH_POD)) == 4
    assert max(recreate_counts) == 1
    assert {deployment["metadata"]["generation"] for deployment in lab.kube.list(DEPLOYMENTS)} == {1}
    assert are_all_instances_updated(lab)


def test_surge_without_its_rbac_rule_is_refused_and_surge_pods_false_accepts_the_downtime(lab):
    cluster = create_single_replica(lab)
    rules = [
        rule
        for manifest in permissions.load_manifests("rbac-full.yaml")
        for rule in manifest.get("rules", ())
        if not ("pods" in rule["resources"] and "patch" in rule["verbs"])
    ]
    rules.append({"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]})
    kubeconfig = str(lab.api.create_user_kubeconfig("no-pod-patch", rules))
    message = assert_rollout_rejected(lab, cluster, kubeconfig=kubeconfig)
    assert "resources: [pods], verbs: [patch]" in message and "surge_pods=false" in message
    lab.observer.allow_violations("outage")
    result = assert_rollout_succeeds(lab, cluster, kubeconfig=kubeconfig, surge_pods=False)
    assert result["impact"]["interrupted"] == [{"name": "Deployment default/web", "reason": "surge_pods is false"}]


def test_replacement_that_never_becomes_ready_leaves_the_old_pod_serving(lab):
    cluster = create_single_replica(lab)
    [old_pod] = lab.kube.list("pods", labelSelector="app=web")
    lab.failures.fail_readiness_probes(lambda _, instance: instance.image == NEWER_IMAGE)
    result = run_rollout(lab, cluster, drain_timeout=2)
    assert "replacement pod default/web-" in result["msg"]
    assert "Deployment default/web (1 of 1 pods serving). Their pods do not work on the new nodes." in result["msg"]
    assert [row["node"] for row in result["unfinished"]] == [old_pod["spec"]["nodeName"]]
    assert_owned_pod_count(lab, 1)
    assert lab.kube.list("pods", labelSelector="app=web")[0]["metadata"]["uid"] == old_pod["metadata"]["uid"]
    assert_rollout_succeeds(lab, cluster, state="aborted")


def test_sigterm_returns_the_released_pod(lab):
    cluster = create_single_replica(lab)
    lab.failures.fail_readiness_probes(lambda _, instance: instance.image == NEWER_IMAGE)
    run = lab.start_playbook("rolling_update", {"cluster": cluster.name})
    lab.wait_until(lambda: len(lab.kube.list("pods", labelSelector="app=web")) == 2, "the extra pod")
    run.signal(signal.SIGTERM)
    lab.wait_until(lambda: not list_leases(lab), "the release of the Lease")
    assert_owned_pod_count(lab, 1)
    assert_rollout_succeeds(lab, cluster, state="aborted")


def _list_kill_cases():
    quick_cases = {(PATCH_POD, True, "updated"), (PATCH_POD, True, "aborted")}
    cases = (
        (write, after, state) for write in SURGE_WRITES for after in (False, True) for state in ("updated", "aborted")
    )
    return [pytest.param(*case, marks=() if case in quick_cases else pytest.mark.exhaustive) for case in cases]


@pytest.mark.extended_variants
@pytest.mark.parametrize(("write", "after", "next_state"), _list_kill_cases())
def test_killed_pod_surge_is_finished_or_reverted(lab, write, after, next_state):
    lab.timings.pod_start = 0.3
    cluster = create_single_replica(lab)
    run = start_rollout(lab, cluster)

    def is_surge_write(call):
        return call.action == write and (write != "update configmaps" or "Deployment default/web" in str(call.params))

    run.kill_at_write(1, after, is_surge_write)
    assert run.wait().killed, run.output
    assert_rollout_succeeds(lab, cluster, state=next_state)
    assert_owned_pod_count(lab, 1)
    assert len(get_instance_ids(lab)) == 1


NEW_TEMPLATE = {"template": {"metadata": {"labels": {"version": "2"}}}}


@pytest.mark.extended_variants
@pytest.mark.parametrize(
    ("spec", "expected_count"),
    [
        (NEW_TEMPLATE | {"revisionHistoryLimit": 0}, 1),
        ({"replicas": 0}, 0),
        pytest.param({"replicas": 3}, 3, marks=pytest.mark.exhaustive),
        pytest.param(NEW_TEMPLATE, 1, marks=pytest.mark.exhaustive),
        (None, 0),
    ],
    ids=["rollout without history", "scale to zero", "scale up", "rollout", "deletion"],
)
def test_deployment_that_changes_during_a_pod_surge_is_not_harmed(lab, spec, expected_count):
    lab.timings.pod_start = 0.3
    cluster, path = create_single_replica(lab), f"{DEPLOYMENTS}/web"
    hook_nth_call(lab, PATCH_POD, lambda _: lab.kube.patch(path, {"spec": spec}) if spec else lab.kube.delete(path))
    assert_rollout_succeeds(lab, cluster, drain_timeout=30)
    assert_owned_pod_count(lab, expected_count)
    assert are_all_instances_updated(lab)
