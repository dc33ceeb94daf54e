"""Updates kops's cluster-autoscaler add-on, whose arguments list each group with its minimum and maximum size."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._common.json_types import Json
from .._kubernetes.autoscaler import (
    DEPLOYMENT_PATH,
    GroupBounds,
    build_bounds_body,
    build_version_precondition,
    get_arguments,
    parse_bounds,
    write_patches,
)
from .._kubernetes.client import KubernetesClient
from .._manifests.diff import list_field_changes
from . import yaml_text
from .rules import get_kops_role

_PRIORITY_CONFIG_MAP_PATH = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-priority-expander"
UPDATE_FAILED_WARNING = "The cluster-autoscaler add-on may still have the old groups and bounds"
AUTOSCALER_FIELDS = ("minSize", "maxSize", "autoscale", "autoscalePriority")


@dataclass(frozen=True)
class AutoscalerPatch:
    path: str
    body: Json
    diff_lines: list[str]


def plan_patches(kube: KubernetesClient, settings: Json, specs: Mapping[str, Json | None]) -> list[AutoscalerPatch]:
    """`specs` has completed specs by Auto Scaling name, and None for a deleted group."""
    node_specs = {name: spec if spec and get_kops_role(spec) == "Node" else None for name, spec in specs.items()}
    patches = [_plan_bounds_patch(kube, node_specs)]
    has_default_priorities = settings.get("expander") == "priority" and not settings.get("customPriorityExpanderConfig")
    if has_default_priorities and settings.get("createPriorityExpanderConfig", True):
        patches.append(_plan_priorities_patch(kube, node_specs))
    return [patch for patch in patches if patch and patch.diff_lines]


def update_addon(kube: KubernetesClient, settings: Json, specs: Mapping[str, Json | None]) -> None:
    write_patches(kube, lambda: {patch.path: patch.body for patch in plan_patches(kube, settings, specs)})


def _plan_bounds_patch(kube: KubernetesClient, specs: Mapping[str, Json | None]) -> AutoscalerPatch | None:
    if not (deployment := kube.find(DEPLOYMENT_PATH)):
        return None
    current = parse_bounds(deployment)
    if not current and any(
        argument.startswith("--node-group-auto-discovery") for argument in get_arguments(deployment)
    ):
        return None
    desired = {name: bounds for name, bounds in current.items() if name not in specs}
    desired |= {
        name: GroupBounds(spec["minSize"], spec["maxSize"], current[name].surge_allowance if name in current else None)
        for name, spec in specs.items()
        if spec and spec.get("autoscale", True)
    }
    return _build_bounds_patch(deployment, current, dict(sorted(desired.items())))


def _build_bounds_patch(
    deployment: Json, current: Mapping[str, GroupBounds], desired: Mapping[str, GroupBounds]
) -> AutoscalerPatch:
    body = build_bounds_body(deployment, desired)
    before, after = (
        {name: f"{bounds.minimum}:{bounds.maximum}" for name, bounds in bounds_by_name.items()}
        for bounds_by_name in (current, desired)
    )
    return AutoscalerPatch(DEPLOYMENT_PATH, body, _format_changes(before, after, "bounds of "))


def _plan_priorities_patch(kube: KubernetesClient, specs: Mapping[str, Json | None]) -> AutoscalerPatch | None:
    if not (config := kube.find(_PRIORITY_CONFIG_MAP_PATH)):
        return None
    text = config.get("data", {}).get("priorities", "").strip()
    names_by_priority = yaml_text.load_document(text, "The autoscaler's priorities ConfigMap") if text else {}
    current = {name: str(priority) for priority, names in names_by_priority.items() for name in names or ()}
    desired = {name: priority for name, priority in current.items() if name not in specs}
    desired |= {
        name: str(spec.get("autoscalePriority", 0)) for name, spec in specs.items() if spec and "autoscale" in spec
    }
    lines = [
        line
        for priority in sorted(set(desired.values()))
        for line in (f"{priority}:", *(f"- {name}" for name in sorted(desired) if desired[name] == priority))
    ]
    body = {"metadata": build_version_precondition(config), "data": {"priorities": "\n".join(lines)}}
    return AutoscalerPatch(_PRIORITY_CONFIG_MAP_PATH, body, _format_changes(current, desired, "priority of "))


def _format_changes(before: Mapping[str, str], after: Mapping[str, str], prefix: str) -> list[str]:
    return [change.format_line() for change in list_field_changes(before, after, prefix, verbatim_keys=True)]
