"""The fields of Kubernetes objects that a rolling update depends on, as immutable values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from .._common.json_types import Json
from .constraints import SchedulingConstraints, is_node_local, parse_constraints
from .controllers import CRITICAL_PRIORITY_CLASS, parse_owner, parse_released_hash

MARKERS_ANNOTATION = "nodeops.aws/holds"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
OUTDATED_TAINT = "nodeops.aws/outdated"
HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_DO_NOT_DISRUPT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_UNITS = {"": 1, "n": 1e-9, "u": 1e-6, "m": 1e-3} | {
    unit: base ** (power + 1)
    for base, units in ((1000, "k M G T P E"), (1024, "Ki Mi Gi Ti Pi Ei"))
    for power, unit in enumerate(units.split())
}

Resources = Mapping[str, int]
"""In thousandths, so that sums are exact."""


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    instance_id: str
    ready: bool = True
    unreachable: bool = False
    cordoned: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    allocatable: Resources = field(default_factory=dict)
    scale_down_disabled: bool = False
    needs_update: bool = False
    markers: frozenset[str] = frozenset()
    """The changes that a rolling update has made to this Node and must revert. See `node_markers`."""
    resource_version: str = ""
    raw_taints: Sequence[Json] = ()
    addresses: frozenset[str] = frozenset()
    capacity: Resources = field(default_factory=dict)
    creation_timestamp: str = ""

    @property
    def is_available(self) -> bool:
        return self.ready and not self.cordoned

    @property
    def is_control_plane(self) -> bool:
        return any(label in self.labels for label in _CONTROL_PLANE_LABELS)


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str | None = None
    owner: str | None = None
    """As `Kind namespace/name`: the Deployment rather than its ReplicaSet."""
    labels: Mapping[str, str] = field(default_factory=dict)
    phase: str = "Running"
    ready: bool = True
    deleted_at: float | None = None
    """When its grace period ends."""
    requests: Resources = field(default_factory=dict)
    constraints: SchedulingConstraints = field(default_factory=SchedulingConstraints)
    claims: tuple[str, ...] = ()
    ephemeral_claims: tuple[str, ...] = ()
    """The claims of its ephemeral volumes, which are deleted with the pod."""
    scratch_volumes: tuple[str, ...] = ()
    """Its emptyDir and writable hostPath volumes, whose data stays on the node."""
    created_at: float = 0
    is_long_running: bool = True
    """False if it runs to completion."""
    is_critical: bool = False
    released_hash: str | None = None
    """Its pod-template-hash, if pod surge has removed that label to release it from its ReplicaSet."""
    is_static: bool = False
    do_not_disrupt: bool = False
    unschedulable_reason: str | None = None
    """The message of the PodScheduled condition."""
    ip: str | None = None
    host_network_ports: frozenset[int] | None = None
    """The ports that it declares, if `ip` is its node's."""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_daemon(self) -> bool:
        return self.owner is not None and self.owner.startswith("DaemonSet ")

    @property
    def needs_eviction(self) -> bool:
        return not (self.is_static or self.is_daemon or self.is_finished)


@dataclass(frozen=True, slots=True)
class PodDisruptionBudget:
    namespace: str
    name: str
    selector: Json | None
    disruptions_allowed: int
    expected_pods: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    always_allows_unhealthy: bool = False
    resource_version: str = ""
    has_owner: bool = False
    has_min_available: bool = False
    sync_failure: str | None = None
    """Why the disruption controller cannot compute its status, in which case it allows no eviction."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Service:
    namespace: str
    selector: Mapping[str, str]
    node_ports: frozenset[int] = frozenset()
    """Includes its health check port."""
    is_local: bool = False
    """Whether it has `externalTrafficPolicy: Local`, so that only nodes with one of its pods serve it."""

    def selects_pod(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and bool(self.selector) and self.selector.items() <= pod.labels.items()


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    claim: str | None
    """As `namespace/name`."""
    affinity: Sequence[Json] = ()
    node_local: bool = False
    is_shareable: bool = False
    """Whether pods on several nodes can mount it."""


@dataclass(frozen=True, slots=True)
class VolumeAttachment:
    node: str
    volume: str | None


@dataclass(frozen=True, slots=True)
class DaemonSet:
    owner: str
    constraints: SchedulingConstraints
    has_ready_pods: bool
    """If false, an unready pod of this DaemonSet does not indicate a problem with its node."""
    requests: Resources = field(default_factory=dict)
    enabled_settings: frozenset[str] = frozenset()
    """The names of its containers' environment variables that are "true"."""


def parse_node(raw: Json) -> Node:
    metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    annotations, conditions = metadata.get("annotations", {}), _index_conditions(status)
    ready = conditions.get("Ready", {}).get("status")
    return Node(
        name=metadata["name"],
        instance_id=spec.get("providerID", "").rpartition("/")[2] or metadata["name"].partition(".")[0],
        ready=ready == "True" and conditions.get("NetworkUnavailable", {}).get("status") != "True",
        unreachable=ready == "Unknown",
        cordoned=spec.get("unschedulable", False),
        labels=metadata.get("labels", {}),
        taints=tuple(Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in spec.get("taints", ())),
        allocatable=_parse_resources(status.get("allocatable", {})),
        capacity=_parse_resources(status.get("capacity", {})),
        scale_down_disabled=annotations.get(SCALE_DOWN_DISABLED) == "true",
        needs_update="kops.k8s.io/needs-update" in annotations,
        markers=frozenset(annotations.get(MARKERS_ANNOTATION, "").split()),
        resource_version=metadata["resourceVersion"],
        raw_taints=spec.get("taints", ()),
        addresses=frozenset(entry["address"] for entry in status.get("addresses", ())),
        creation_timestamp=metadata.get("creationTimestamp") or "",
    )


def parse_pod(raw: Json) -> Pod:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    annotations, conditions = metadata.get("annotations", {}), _index_conditions(status)
    volumes = spec.get("volumes", ())
    scheduled = conditions.get("PodScheduled", {})
    deletion = metadata.get("deletionTimestamp")
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        node=spec.get("nodeName"),
        owner=parse_owner(metadata),
        labels=metadata.get("labels", {}),
        phase=status.get("phase", "Pending"),
        ready=conditions.get("Ready", {}).get("status") == "True",
        deleted_at=datetime.fromisoformat(deletion).timestamp() if deletion else None,
        requests=_parse_requests(spec),
        constraints=parse_constraints(metadata, spec),
        claims=tuple(
            f"{metadata['namespace']}/{volume['persistentVolumeClaim']['claimName']}"
            for volume in volumes
            if "persistentVolumeClaim" in volume
        ),
        ephemeral_claims=tuple(
            f"{metadata['namespace']}/{metadata['name']}-{volume['name']}"
            for volume in volumes
            if "ephemeral" in volume
        ),
        scratch_volumes=_parse_scratch_volumes(spec),
        created_at=datetime.fromisoformat(created).timestamp() if (created := metadata.get("creationTimestamp")) else 0,
        is_long_running=spec.get("restartPolicy", "Always") == "Always",
        is_critical=spec.get("priorityClassName") == CRITICAL_PRIORITY_CLASS,
        released_hash=parse_released_hash(metadata),
        is_static="kubernetes.io/config.mirror" in annotations,
        do_not_disrupt=any(annotations.get(key) == value for key, value in _DO_NOT_DISRUPT.items()),
        unschedulable_reason=scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else None,
        ip=status.get("podIP"),
        host_network_ports=_parse_container_ports(spec) if spec.get("hostNetwork") else None,
        resource_version=metadata.get("resourceVersion", ""),
    )


def parse_disruption_budget(raw: Json) -> PodDisruptionBudget:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    allowed = _index_conditions(status).get("DisruptionAllowed", {})
    return PodDisruptionBudget(
        namespace=metadata["namespace"],
        name=metadata["name"],
        selector=spec.get("selector"),
        disruptions_allowed=status.get("disruptionsAllowed", 0),
        expected_pods=status.get("expectedPods", 0),
        current_healthy=status.get("currentHealthy", 0),
        desired_healthy=status.get("desiredHealthy", 0),
        always_allows_unhealthy=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        resource_version=metadata["resourceVersion"],
        has_owner=bool(metadata.get("ownerReferences")),
        has_min_available="minAvailable" in spec,
        sync_failure=allowed.get("message") if allowed.get("reason") == "SyncFailed" else None,
    )


def parse_service(raw: Json) -> Service:
    spec = raw["spec"]
    ports = (spec.get("healthCheckNodePort"), *(port.get("nodePort") for port in spec.get("ports", ())))
    return Service(
        namespace=raw["metadata"]["namespace"],
        selector=spec.get("selector", {}),
        node_ports=frozenset(filter(None, ports)),
        is_local=spec.get("externalTrafficPolicy") == "Local",
    )


def parse_volume(raw: Json) -> Volume:
    spec = raw["spec"]
    claim = spec.get("claimRef")
    affinity = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    return Volume(
        name=raw["metadata"]["name"],
        claim=claim and f"{claim.get('namespace')}/{claim.get('name')}",
        affinity=affinity,
        node_local=is_node_local(spec, affinity),
        is_shareable=not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.get("accessModes", ())),
    )


def parse_attachment(raw: Json) -> VolumeAttachment:
    return VolumeAttachment(raw["spec"]["nodeName"], raw["spec"]["source"].get("persistentVolumeName"))


def parse_daemon_set(raw: Json) -> DaemonSet:
    namespace, template = raw["metadata"]["namespace"], raw["spec"]["template"]
    return DaemonSet(
        owner=f"DaemonSet {namespace}/{raw['metadata']['name']}",
        constraints=parse_constraints({**template["metadata"], "namespace": namespace}, template["spec"]),
        has_ready_pods=raw["status"].get("numberReady", 0) > 0,
        requests=_parse_requests(template["spec"]),
        enabled_settings=frozenset(
            variable["name"]
            for container in template["spec"]["containers"]
            for variable in container.get("env", ())
            if variable.get("value", "").lower() == "true"
        ),
    )


def parse_quantity(text: str) -> float:
    """Return the value of a Kubernetes quantity such as 250m or 4Gi. Raises ValueError."""
    unit = next((text[-length:] for length in (2, 1) if text[-length:] in _UNITS), "")
    return float(text.removesuffix(unit)) * float(_UNITS[unit])


def sum_resources(resources: Iterable[Resources]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for amounts in resources:
        for name, amount in amounts.items():
            totals[name] = totals.get(name, 0) + amount
    return totals


def _index_conditions(status: Json) -> dict[str, Json]:
    return {condition["type"]: condition for condition in status.get("conditions") or ()}


def _parse_container_ports(spec: Json) -> frozenset[int]:
    return frozenset(port["containerPort"] for container in spec["containers"] for port in container.get("ports", ()))


def _parse_scratch_volumes(spec: Json) -> tuple[str, ...]:
    descriptions = []
    for volume in spec.get("volumes", ()):
        if "emptyDir" in volume:
            descriptions.append(f"emptyDir {volume['name']}")
        elif "hostPath" in volume and volume["hostPath"].get("type") not in ("Socket", "CharDevice", "BlockDevice"):
            containers = (*spec["containers"], *spec.get("initContainers", ()))
            mounts = (mount for container in containers for mount in container.get("volumeMounts", ()))
            if any(mount["name"] == volume["name"] and not mount.get("readOnly") for mount in mounts):
                descriptions.append(f"hostPath {volume['hostPath']['path']}")
    return tuple(descriptions)


def _parse_resources(raw: Mapping[str, str]) -> Resources:
    return {name: round(parse_quantity(amount) * 1000) for name, amount in raw.items()}


def _parse_requests(spec: Json) -> Resources:
    def parse_container_requests(container: Json) -> Resources:
        return _parse_resources(container.get("resources", {}).get("requests", {}))

    init_containers = spec.get("initContainers", ())
    running = [
        *spec["containers"],
        *(container for container in init_containers if container.get("restartPolicy") == "Always"),
    ]
    peak = sum_resources(map(parse_container_requests, running))
    for container in init_containers:
        peak |= {
            name: amount for name, amount in parse_container_requests(container).items() if amount > peak.get(name, 0)
        }
    return sum_resources(
        [{**peak, **parse_container_requests(spec)}, _parse_resources(spec.get("overhead", {})), {"pods": 1000}]
    )
