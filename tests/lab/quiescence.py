"""Detects whether the lab is idle."""

from collections import defaultdict

from .kube.client import get_condition, get_object_key, is_healthy, is_ready, selects_pod


def find_pending_activity(lab):
    """Name what is still changing, or return None. Unschedulable pods and instances that cannot join are idle."""
    kubelets = lab.kubelets
    if not lab.cloud.clock.is_idle:
        return "Auto Scaling"
    if not kubelets.clock.is_idle:
        return "the kubelets"
    for name, instance in list(kubelets.instances_by_node.items()):
        node = kubelets.nodes.objects.get(name)
        if instance.state == "terminated" and node:
            return f"node {name}"
        if node and is_ready(node) and any(t["key"].endswith("/not-ready") for t in node["spec"].get("taints", [])):
            return f"the taints of node {name}"
    pods = kubelets.pods.list_objects()
    for pod in pods:
        node = pod["spec"].get("nodeName")
        if node is None and not get_condition(pod, "PodScheduled"):
            return f"the scheduling of {get_object_key(pod)}"
        is_changing = pod["status"]["phase"] == "Pending" or "deletionTimestamp" in pod["metadata"]
        if is_changing and node in kubelets.instances_by_node and node not in kubelets.stopped_nodes:
            return f"pod {get_object_key(pod)}"
    return _find_unreconciled_controller(lab) or _find_unreconciled_budget(lab, pods)


def _find_unreconciled_controller(lab):
    for resource in ("deployments", "replicasets", "statefulsets", "daemonsets"):
        for item in lab.kube.list(resource):
            status = item["status"]
            desired_count = item["spec"].get("replicas", status.get("desiredNumberScheduled"))
            current_count = status.get("replicas", status.get("currentNumberScheduled", 0))
            if status.get("observedGeneration") != item["metadata"].get("generation") or current_count != desired_count:
                return f"{resource} {get_object_key(item)}"
    return None


def _find_unreconciled_budget(lab, pods):
    pods_by_labels = defaultdict(list)
    for pod in filter(is_healthy, pods):
        pods_by_labels[pod["metadata"]["namespace"], str(pod["metadata"].get("labels"))].append(pod)
    for budget in lab.kube.list("poddisruptionbudgets"):
        healthy = sum(
            len(matching_pods) for matching_pods in pods_by_labels.values() if selects_pod(budget, matching_pods[0])
        )
        status = budget["status"]
        if status.get("observedGeneration") != budget["metadata"]["generation"] or status["currentHealthy"] != healthy:
            return f"PodDisruptionBudget {get_object_key(budget)}"
    return None
