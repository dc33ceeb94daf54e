"""The values that kops derives from a cluster spec and an instance group spec."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._common.json_types import Json

GPU_LABEL = "kops.k8s.io/gpu"
GPU_TAINT = "nvidia.com/gpu"
WARM_POOL_HOOK = "kops-warmpool"
TERMINATION_HANDLER_TAG = "aws-node-termination-handler/managed"


@dataclass(frozen=True)
class _RoleDefaults:
    config_directory: str
    asg_name_infix: str
    security_group_prefix: str
    instance_profile_prefix: str
    root_volume_size: int
    group_size: int
    labels: tuple[str, ...] = ()


_CONTROL_PLANE_LABELS = (
    "node-role.kubernetes.io/control-plane",
    "kops.k8s.io/kops-controller-pki",
    "node.kubernetes.io/exclude-from-external-load-balancers",
)
_VOLUME_PERFORMANCE_DEFAULTS = {"gp3": {"iops": 3000, "throughput": 125}, "io1": {"iops": 100}, "io2": {"iops": 100}}
ROLE_DEFAULTS = {
    "Node": _RoleDefaults("node", "", "nodes", "nodes", 128, 2, ("node-role.kubernetes.io/node",)),
    "Master": _RoleDefaults("control-plane", ".masters", "masters", "masters", 64, 1, _CONTROL_PLANE_LABELS),
    "APIServer": _RoleDefaults(
        "apiserver", ".apiservers", "masters", "apiservers", 128, 2, ("node-role.kubernetes.io/api-server",)
    ),
    "Bastion": _RoleDefaults("bastion", "", "bastion", "bastions", 32, 1),
}


def get_kops_role(spec: Mapping[str, Any]) -> str:
    return "Master" if spec.get("role") == "ControlPlane" else str(spec.get("role", "Node"))


def get_primary_instance_type(spec: Mapping[str, Any]) -> str:
    default_type = "t3.micro" if get_kops_role(spec) == "Bastion" else "t3.medium"
    return str(spec.get("machineType") or default_type).split(",")[0]


@dataclass(frozen=True)
class KopsRules:
    cluster_name: str
    cluster_spec: Mapping[str, Any] = field(repr=False)
    """The cluster spec, completed with kops's defaults."""

    def build_asg_name(self, group: str, spec: Json) -> str:
        return f"{group}{ROLE_DEFAULTS[get_kops_role(spec)].asg_name_infix}.{self.cluster_name}"

    @property
    def subnets(self) -> dict[str, Json]:
        return {subnet["name"]: subnet for subnet in self.cluster_spec.get("subnets", ())}

    @property
    def autoscaler_settings(self) -> Json | None:
        settings = self.cluster_spec.get("clusterAutoscaler", {})
        return settings if settings.get("enabled") else None

    @property
    def has_spot_draining(self) -> bool:
        handler = self.cluster_spec.get("nodeTerminationHandler", {})
        return bool(handler.get("enabled") and handler.get("enableSpotInterruptionDraining", True))

    def is_nvidia_enabled(self, spec: Json) -> bool:
        return any(
            source.get("containerd", {}).get("nvidiaGPU", {}).get("enabled") for source in (self.cluster_spec, spec)
        )

    def get_kubelet_defaults(self, spec: Json) -> Json:
        return dict(self.cluster_spec.get("masterKubelet" if get_kops_role(spec) == "Master" else "kubelet", {}))

    def apply_defaults(self, spec: Json, *, gpu: bool) -> Json:
        """Return `spec` with kops's defaults, and with the labels and tags that the cluster adds."""
        size = ROLE_DEFAULTS[get_kops_role(spec)].group_size
        result = {"minSize": size, "maxSize": size, **spec, "machineType": get_primary_instance_type(spec)}
        result["subnets"] = spec.get("subnets") or self._list_default_subnets()
        handler_tag = self._sqs_handler_settings.get("managedASGTag")
        result["cloudLabels"] = (
            ({handler_tag: ""} if handler_tag else {})
            | self.cluster_spec.get("cloudLabels", {})
            | spec.get("cloudLabels", {})
        )
        result["nodeLabels"] = (
            self.get_kubelet_defaults(spec).get("nodeLabels", {})
            | spec.get("kubelet", {}).get("nodeLabels", {})
            | dict.fromkeys(ROLE_DEFAULTS[get_kops_role(spec)].labels, "")
            | spec.get("nodeLabels", {})
        )
        taints = result["taints"] = list(spec.get("taints", ()))
        if gpu:
            result["nodeLabels"][GPU_LABEL] = "1"
            if not any(taint.startswith(GPU_TAINT) for taint in taints):
                taints.append(f"{GPU_TAINT}:NoSchedule")
        if spec.get("containerd", {}).get("gvisor", {}).get("enabled"):
            result["nodeLabels"]["kops.k8s.io/gvisor"] = "1"
        result["warmPool"] = self._resolve_warm_pool(spec)
        return result

    def build_template_fields(self, spec: Json) -> Json:
        """Return the launch template fields of the completed `spec`, except those that need an AWS lookup."""
        subnet = self.subnets.get(spec["subnets"][0], {})
        max_price = "mixedInstancesPolicy" not in spec and spec.get("maxPrice")
        profile = (
            spec.get("iam", {}).get("profile")
            or f"{ROLE_DEFAULTS[get_kops_role(spec)].instance_profile_prefix}.{self.cluster_name}"
        )
        return {
            **{name: spec.get(name) for name in ("machineType", "rootVolumeOptimization", "cpuCredits", "tenancy")},
            **{name: spec.get(name) for name in ("spotDurationInMinutes", "instanceInterruptionBehavior")},
            **_build_root_volume_fields(spec),
            "maxPrice": max_price or None,
            "volumes": [_apply_volume_defaults(volume) for volume in spec.get("volumes", ())],
            "associatePublicIp": subnet.get("type") in ("Public", "Utility") and spec.get("associatePublicIp", True),
            "detailedInstanceMonitoring": spec.get("detailedInstanceMonitoring", False),
            "instanceMetadata": {"httpTokens": "required", "httpPutResponseHopLimit": 1}
            | spec.get("instanceMetadata", {}),
            "iam": {"profile": profile.rpartition("/")[2]},
        }

    def get_api_security_groups(self, spec: Json) -> list[str]:
        balancer = self.cluster_spec.get("api", {}).get("loadBalancer", {})
        is_api_target = get_kops_role(spec) in ("Master", "APIServer") and balancer.get("class") == "Network"
        return list(balancer.get("additionalSecurityGroups", ())) if is_api_target else []

    def build_lifecycle_hooks(self, group: str, spec: Json) -> dict[str, Json | None]:
        """Return the lifecycle hooks of the completed `spec` by name, with None for a hook that must not exist."""
        pool = spec["warmPool"] or {}
        launch_hook = _build_lifecycle_hook("LAUNCHING", pool.get("lifecycleHookTimeout", 600), "ABANDON")
        hooks = {WARM_POOL_HOOK: launch_hook if pool.get("enableLifecycleHook") else None}
        if self._sqs_handler_settings:
            hooks[f"{group}-NTHLifecycleHook"] = _build_lifecycle_hook("TERMINATING", 300, "CONTINUE")
        return hooks

    @property
    def _sqs_handler_settings(self) -> Json:
        """The termination handler's settings if it runs in queue mode, where it needs a tag and a hook."""
        handler = self.cluster_spec.get("nodeTerminationHandler", {})
        return handler if handler.get("enabled") and handler.get("enableSQSTerminationDraining", True) else {}

    def _list_default_subnets(self) -> list[str]:
        def list_subnets_except(*types: str) -> list[str]:
            return [name for name, subnet in self.subnets.items() if subnet.get("type") not in types]

        return list_subnets_except("Utility", "DualStack") or list_subnets_except("Utility")

    def _resolve_warm_pool(self, spec: Json) -> Json | None:
        cluster_pool = self.cluster_spec.get("warmPool") if get_kops_role(spec) in ("Node", "APIServer") else None
        if cluster_pool is None and "warmPool" not in spec:
            return None
        pool = (cluster_pool or {}) | spec.get("warmPool", {})
        return None if pool.get("maxSize") == 0 else pool


def _build_lifecycle_hook(transition: str, timeout: int, result: str) -> Json:
    transition = f"autoscaling:EC2_INSTANCE_{transition}"
    return {"LifecycleTransition": transition, "HeartbeatTimeout": timeout, "DefaultResult": result}


def _build_root_volume_fields(spec: Json) -> Json:
    volume_type = spec.get("rootVolumeType", "gp3")
    min_iops = {"gp3": 3000, "io1": 100, "io2": 100}.get(volume_type)
    return {
        "rootVolumeSize": spec.get("rootVolumeSize") or ROLE_DEFAULTS[get_kops_role(spec)].root_volume_size,
        "rootVolumeType": volume_type,
        "rootVolumeIops": min_iops and max(min_iops, spec.get("rootVolumeIops", 0)),
        "rootVolumeThroughput": max(125, spec.get("rootVolumeThroughput", 0)) if volume_type == "gp3" else None,
        "rootVolumeEncryption": spec.get("rootVolumeEncryption", True),
        "rootVolumeEncryptionKey": spec.get("rootVolumeEncryptionKey") if spec.get("rootVolumeEncryption") else None,
    }


def _apply_volume_defaults(volume: Json) -> Json:
    volume_type = volume.get("type", "gp3")
    performance_defaults = _VOLUME_PERFORMANCE_DEFAULTS.get(volume_type, {})
    result = {"type": volume_type, "encrypted": True, "deleteOnTermination": True, **performance_defaults, **volume}
    return {key: value for key, value in result.items() if performance_defaults or key != "iops"}
