"""Checks that something drains a spot instance's Node within the two minutes of an interruption notice."""

import re
from collections.abc import Iterator

from ..._aws.client import parse_tags
from ..._kops.rules import TERMINATION_HANDLER_TAG
from ..._kubernetes.client import KubernetesClient
from ..definition.change import GroupChange

_TERMINATION_HANDLER_PATTERN = re.compile(r"node-termination-handler|spot-termination|spot-interrupt")


def find_undrained_spot_errors(change: GroupChange, kube: KubernetesClient | None) -> Iterator[str]:
    if not needs_termination_handler(change) or change.backend.has_spot_draining():
        return
    advice = "Install aws-node-termination-handler, or accept the risk with allow_undrained_spot."
    if kube is None:
        yield f"Group {change.name}: without Kubernetes, it is unknown whether spot instances get drained. {advice}"
    elif _has_termination_handler(kube, "daemonsets"):
        return
    elif not _has_termination_handler(kube, "deployments"):
        yield f"Group {change.name}: nothing in the cluster drains a node on a spot notice. {advice}"
    elif TERMINATION_HANDLER_TAG not in parse_tags(change.definition.group["Tags"]):
        yield (
            f"Group {change.name}: the termination handler drains only instances tagged {TERMINATION_HANDLER_TAG}. "
            "Add that tag to cloud_labels, or accept the risk with allow_undrained_spot."
        )


def needs_termination_handler(change: GroupChange) -> bool:
    """Whether `use_spot` adds spot instances to a group that had none."""
    had_spot = change.resolved.group and change.resolved.group.launch.on_demand_percent < 100
    return change.resolved.edit.use_spot and change.launch.on_demand_percent < 100 and not had_spot


def _has_termination_handler(kube: KubernetesClient, resource: str) -> bool:
    for workload in kube.list_items(f"/apis/apps/v1/{resource}"):
        images = (container["image"] for container in workload["spec"]["template"]["spec"]["containers"])
        names = (workload["metadata"]["name"], *images)
        if workload["spec"].get("replicas", 1) and any(map(_TERMINATION_HANDLER_PATTERN.search, names)):
            return True
    return False
