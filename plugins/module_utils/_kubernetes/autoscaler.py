"""The `--nodes` flags of cluster-autoscaler's Deployment, and the surge allowance that a roll adds to them."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from .._common.errors import NodeopsError
from .._common.json_types import Json
from .client import KubernetesClient, ignore_statuses

DEPLOYMENT_PATH = "/apis/apps/v1/namespaces/kube-system/deployments/cluster-autoscaler"
_MAX_ATTEMPTS = 5
_NODES_FLAG = re.compile(r"--nodes=([0-9]+):([0-9]+):(.+)")
_ALLOWANCE_ANNOTATION = "nodeops.aws/surge-allowance"
_ALLOWANCE_ENTRY = re.compile(r"^([0-9]+):([0-9]+):(.+)$", re.MULTILINE)
"""A group's allowance, the maximum in its flag that includes it, and its name."""


@dataclass(frozen=True)
class GroupBounds:
    minimum: int
    maximum: int
    surge_allowance: int | None = None
    """What a roll has added to the maximum in the flag. None if the annotation has no entry for the group."""

    @property
    def flag_maximum(self) -> int:
        return self.maximum + (self.surge_allowance or 0)


def read_bounds(kube: KubernetesClient) -> dict[str, GroupBounds]:
    """By Auto Scaling name. The autoscaler ignores the MaxSize of these groups."""
    deployment = kube.find(DEPLOYMENT_PATH)
    return parse_bounds(deployment) if deployment else {}


def set_surge_allowances(kube: KubernetesClient, allowances: Mapping[str, int]) -> None:
    """Raise each group's maximum by its allowance, or restore it for 0. The same patch records the allowance."""

    def plan_allowance_patches() -> dict[str, Json]:
        if not (deployment := kube.find(DEPLOYMENT_PATH)):
            return {}
        current = parse_bounds(deployment)
        desired = current | {
            name: replace(current[name], surge_allowance=allowances[name] or None)
            for name in allowances.keys() & current.keys()
        }
        return {DEPLOYMENT_PATH: build_bounds_body(deployment, desired)} if desired != current else {}

    write_patches(kube, plan_allowance_patches)


def write_patches(kube: KubernetesClient, build_patches: Callable[[], Mapping[str, Json]]) -> None:
    """`build_patches` returns request bodies by path, and is called again after a conflict."""
    for _ in range(_MAX_ATTEMPTS):
        with ignore_statuses(409):
            for path, body in build_patches().items():
                kube.write("PATCH", path, body)
            return
    raise NodeopsError(
        f"Deployment kube-system/cluster-autoscaler or its priority ConfigMap changed concurrently "
        f"{_MAX_ATTEMPTS} times, so it still has the old group sizes. Run again."
    )


def get_arguments(deployment: Json) -> list[str]:
    """Return the list within `deployment`, so that a change to it changes `deployment`."""
    containers = deployment["spec"]["template"]["spec"]["containers"]
    container = next((item for item in containers if item["name"] == "cluster-autoscaler"), containers[0])
    arguments: list[str] = container.get("args") or container.setdefault("command", [])
    return arguments


def parse_bounds(deployment: Json) -> dict[str, GroupBounds]:
    annotation = deployment["metadata"].get("annotations", {}).get(_ALLOWANCE_ANNOTATION, "")
    entries = {name: (int(added), int(raised)) for added, raised, name in _ALLOWANCE_ENTRY.findall(annotation)}
    bounds = {}
    for flag in filter(None, map(_NODES_FLAG.fullmatch, get_arguments(deployment))):
        minimum, maximum, name = int(flag[1]), int(flag[2]), flag[3]
        bounds[name] = GroupBounds(minimum, maximum)
        if name in entries:
            # A maximum that someone else has set since the entry was written includes no allowance.
            allowance = entries[name][0] if entries[name][1] == maximum else 0
            bounds[name] = GroupBounds(minimum, maximum - allowance, allowance)
    return bounds


def build_bounds_body(deployment: Json, desired: Mapping[str, GroupBounds]) -> Json:
    patched = copy.deepcopy(deployment)
    arguments = get_arguments(patched)
    flags_index = next(
        (index for index, argument in enumerate(arguments) if _NODES_FLAG.fullmatch(argument)), len(arguments)
    )
    arguments[flags_index:] = [
        *(f"--nodes={bounds.minimum}:{bounds.flag_maximum}:{name}" for name, bounds in desired.items()),
        *(argument for argument in arguments[flags_index:] if not _NODES_FLAG.fullmatch(argument)),
    ]
    annotation = "\n".join(
        f"{bounds.surge_allowance}:{bounds.flag_maximum}:{name}"
        for name, bounds in desired.items()
        if bounds.surge_allowance
    )
    return {
        "metadata": build_version_precondition(deployment)
        | {"annotations": {_ALLOWANCE_ANNOTATION: annotation or None}},
        "spec": {"template": {"spec": {"containers": patched["spec"]["template"]["spec"]["containers"]}}},
    }


def build_version_precondition(item: Json) -> Json:
    return {"resourceVersion": item["metadata"]["resourceVersion"]}
