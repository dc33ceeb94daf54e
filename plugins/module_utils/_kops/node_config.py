"""Edits the parts of a stored nodeupconfig that derive from the group's spec, and preserves the rest."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from .._common.json_types import Json
from .._common.mappings import apply_patch, compute_scoped_patch, merge_mappings
from .._launch_templates.data import set_nested_value
from .._manifests.edit_scope import EditScope
from .rules import GPU_LABEL, ROLE_DEFAULTS, KopsRules, get_kops_role

NODE_CONFIG_FIELDS = (
    "nodeLabels",
    "taints",
    "kubelet",
    "containerd",
    "hooks",
    "fileAssets",
    "volumeMounts",
    "sysctlParameters",
    "packages",
    "updatePolicy",
)
# A node config has kops's internal spelling, which differs from the stored one in these.
_KUBELET_KEYS = {
    "clientCaFile": "clientCAFile",
    "authenticationTokenWebhookCacheTtl": "authenticationTokenWebhookCacheTTL",
}
_ROLE_TAINTS = {
    "Master": ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"),
    "APIServer": ("node-role.kubernetes.io/api-server",),
}
_ROLE_LABELS = (
    "kubernetes.io/role",
    *(key for defaults in ROLE_DEFAULTS.values() for key in defaults.labels),
    *(key for keys in _ROLE_TAINTS.values() for key in keys),
)


def get_node_config_key(group: str, spec: Json) -> str:
    return f"igconfig/{ROLE_DEFAULTS[get_kops_role(spec)].config_directory}/{group}/nodeupconfig.yaml"


def is_label_in_scope(scope: EditScope, key: str) -> bool:
    """Return whether `scope` allows a write to the label `key`. Labels that derive from the role are excluded."""
    if key == GPU_LABEL and scope.has_any_field("machineType"):
        return True
    return scope.covers_key("nodeLabels", key) and not (scope.covers_whole_field("nodeLabels") and key in _ROLE_LABELS)


def update_node_config(config: Json, rules: KopsRules, previous_spec: Json, spec: Json, scope: EditScope) -> Json:
    """Return `config`, generated from the completed `previous_spec`, updated for the completed `spec`."""
    result = copy.deepcopy(config)
    if "DefaultMachineType" in result and scope.has_any_field("machineType"):
        result["DefaultMachineType"] = spec["machineType"]
    result["KubeletConfig"] = _update_kubelet_config(
        result.get("KubeletConfig") or {}, rules, previous_spec, spec, scope
    )
    if scope.has_any_field("containerd") and ("containerd" in previous_spec or "containerd" in spec):
        live, old, new = (
            result.get("containerdConfig", {}),
            _merge_containerd_settings(rules, previous_spec),
            _merge_containerd_settings(rules, spec),
        )
        result["containerdConfig"] = apply_patch(live, compute_scoped_patch(live, old, new, lambda key: key in new))
    if scope.has_any_field("hooks") and "Hooks" in result:
        result["Hooks"][0] = _filter_by_role(spec.get("hooks", ()), spec) or None
    if scope.has_any_field("updatePolicy") and ("updatePolicy" in spec or "UpdatePolicy" in result):
        result["UpdatePolicy"] = spec.get("updatePolicy") or rules.cluster_spec.get("updatePolicy", "automatic")
    if scope.has_any_field("warmPool"):
        set_nested_value(result, ("EnableLifecycleHook",), (spec["warmPool"] or {}).get("enableLifecycleHook") or None)
    for name, (key, items) in _build_list_settings(config, rules.cluster_spec, spec).items():
        if scope.has_any_field(name):
            set_nested_value(result, (key,), items or None)
    return result


def _build_list_settings(config: Json, cluster: Mapping[str, Any], spec: Json) -> dict[str, tuple[str, list[Any]]]:
    generated = [
        asset for asset in config.get("FileAssets", ()) if "name" not in asset
    ]  # Assets from a spec have a name.
    sysctls = [
        line
        for origin, source in (("instance group", spec), ("cluster", cluster))
        if source.get("sysctlParameters")
        for line in (f"# Custom sysctl parameters from {origin} spec", "", *source["sysctlParameters"])
    ]
    return {
        "sysctlParameters": ("SysctlParameters", sysctls),
        "packages": ("packages", [*cluster.get("packages", ()), *spec.get("packages", ())]),
        "volumeMounts": ("VolumeMounts", spec.get("volumeMounts", [])),
        "fileAssets": (
            "FileAssets",
            _filter_by_role([*spec.get("fileAssets", ()), *cluster.get("fileAssets", ())], spec) + generated,
        ),
    }


def _filter_by_role(items: Iterable[Json], spec: Json) -> list[Json]:
    return [
        {key: value for key, value in item.items() if key != "roles"}
        for item in items
        if not item.get("roles") or get_kops_role(spec) in (get_kops_role({"role": role}) for role in item["roles"])
    ]


def _merge_containerd_settings(rules: KopsRules, spec: Json) -> Json:
    settings = merge_mappings(rules.cluster_spec.get("containerd", {}), spec.get("containerd", {}))
    return {key: value for key, value in settings.items() if key not in ("nvidiaGPU", "gvisor")}


def _update_kubelet_config(live: Json, rules: KopsRules, previous_spec: Json, spec: Json, scope: EditScope) -> Json:
    stored_keys = {internal: stored for stored, internal in _KUBELET_KEYS.items()}

    def is_in_scope(key: str) -> bool:
        return key not in ("nodeLabels", "taints") and scope.covers_key("kubelet", stored_keys.get(key, key))

    result = apply_patch(
        live,
        compute_scoped_patch(
            live, _merge_kubelet_settings(rules, previous_spec), _merge_kubelet_settings(rules, spec), is_in_scope
        ),
    )
    labels = live.get("nodeLabels", {})
    changes = compute_scoped_patch(
        labels, previous_spec["nodeLabels"], spec["nodeLabels"], lambda key: is_label_in_scope(scope, key)
    )
    set_nested_value(result, ("nodeLabels",), apply_patch(labels, changes) or None)
    if scope.has_any_field("taints") or scope.covers_key("kubelet", "taints") or GPU_LABEL in changes:
        role_taints = [
            taint
            for taint in live.get("taints", ())
            if taint.split("=")[0] in _ROLE_TAINTS.get(get_kops_role(spec), ())
        ]
        settings = (
            spec,
            spec.get("kubelet", {}),
            rules.get_kubelet_defaults(spec),
            rules.cluster_spec.get("kubelet", {}),
        )
        taints = {*role_taints, *(taint for source in settings for taint in source.get("taints", ()))}
        set_nested_value(result, ("taints",), sorted(taints) or None)
    return result


def _merge_kubelet_settings(rules: KopsRules, spec: Json) -> Json:
    settings = merge_mappings(rules.get_kubelet_defaults(spec), spec.get("kubelet", {}))
    if rules.cluster_spec.get("kubelet", {}).get("anonymousAuth") is False:
        settings.setdefault("anonymousAuth", False)
    excluded_keys = ("nodeLabels", "taints", "dockerDisableSharedPID")
    return {_KUBELET_KEYS.get(key, key): value for key, value in settings.items() if key not in excluded_keys}
