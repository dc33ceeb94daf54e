"""Gates for control-plane instances.

Ready pods do not prove etcd healthy: etcd-manager has no readiness probe, nor has the API server on some kops versions.
So a node must also pass its API server's etcd checks, which need a quorum read from the members on that node.
"""

from collections.abc import Container
from dataclasses import dataclass

from ..._aws.model import Instance
from ..._etcd.model import format_failure_tolerance
from ..._kubernetes.model import Node
from ..model.snapshot import ClusterSnapshot
from ..model.spec import RolloutSpec
from ..model.workloads import Workloads
from .gate import Blocker


@dataclass(frozen=True)
class ControlPlaneComponentsGate:
    """Requires the API server and etcd pods that the other control-plane nodes run."""

    is_api_server_only: bool

    def check(self, snapshot: ClusterSnapshot, instance: Instance) -> Blocker | None:
        workloads = snapshot.workloads
        required = ["kube-apiserver"] if self.is_api_server_only else _list_components(workloads)
        node = workloads.nodes.get(instance.id)
        readiness = _get_component_readiness(node, workloads)
        conditions = [f"to run {component}" for component in required if not readiness.get(component)]
        conditions += [f"to pass {check}" for check in (_list_failed_checks(snapshot, node) if node else ())]
        return Blocker(conditions[0]) if conditions else None


@dataclass(frozen=True)
class QuorumGate:
    """Requires every other control-plane node and etcd member to be healthy, and to form a quorum."""

    spec: RolloutSpec
    exempt_unregistered_ids: Container[str] = ()
    """Instances that pass as long as they have no Node."""

    def check(self, snapshot: ClusterSnapshot, instance: Instance) -> Blocker | None:
        if instance.id in self.exempt_unregistered_ids and instance.id not in snapshot.workloads.nodes:
            return None
        if cause := _find_unattributed_failure(snapshot):
            return Blocker("the etcd checks of the API servers to pass", f"{cause} Repair etcd, then rerun.")
        healthy_ids = _list_healthy_ids(snapshot)
        is_healthy = instance.id in healthy_ids
        quorums = [("the control plane", max(self.spec.voter_count, 1), len(healthy_ids) - is_healthy)]
        quorums += [(f"etcd {etcd.name}", etcd.voter_count, etcd.healthy_count - is_healthy) for etcd in snapshot.etcd]
        for name, member_count, healthy_count in quorums:
            if not member_count:
                return Blocker(f"{name} to respond", "Check the endpoints and certificates in option etcd, then rerun.")
            if healthy_count < member_count - 1:
                counts = f"{max(0, healthy_count)} of {member_count - 1} other members healthy"
                return Blocker(
                    f"{name} to be healthy ({counts})", _format_repair_advice(snapshot, healthy_ids, instance)
                )
            if healthy_count <= member_count // 2 and not self.spec.options.allow_api_downtime:
                return Blocker(
                    f"{name} to tolerate the loss of a member (it has {member_count})",
                    "The Kubernetes API would be down until the replacement is Ready. To accept that, set "
                    "allow_api_downtime.",
                )
        return None


def describe_control_plane_health(snapshot: ClusterSnapshot, spec: RolloutSpec) -> list[str]:
    """For a failure message. A role that takes handovers asks etcd itself instead."""
    has_durable_data = any(target.durable_etcd_data for target in spec.targets.values())
    if not spec.voter_count or (spec.options.handover and not has_durable_data):
        return []
    counts = [("The control plane", spec.voter_count, len(_list_healthy_ids(snapshot)))]
    counts += [(f"etcd {etcd.name}", etcd.voter_count, etcd.healthy_count) for etcd in snapshot.etcd]
    return [format_failure_tolerance(*row) + "." for row in counts if row[1]]


def _format_repair_advice(snapshot: ClusterSnapshot, healthy_ids: set[str], instance: Instance) -> str:
    names = sorted(
        snapshot.workloads.format_instance(node.instance_id)
        for node in _list_control_plane_nodes(snapshot.workloads)
        if node.instance_id not in healthy_ids and node.instance_id != instance.id
    )
    causes = [
        _describe_failure(f"on {node.name}", checks)
        for node in _list_control_plane_nodes(snapshot.workloads)
        if (checks := _list_failed_checks(snapshot, node))
    ]
    return " ".join([*causes, f"Restore {'node ' + ', '.join(names) if names else 'the missing member'}, then rerun."])


def _describe_failure(location: str, checks: tuple[str, ...]) -> str:
    return f"The API server {location} fails {' and '.join(checks)}, so an etcd member is unhealthy."


def _list_failed_checks(snapshot: ClusterSnapshot, node: Node) -> tuple[str, ...]:
    """The Lease counts only for an API server that no probe has reached."""
    if (health := snapshot.api_servers) is None:
        return ()
    if addresses := node.addresses & health.failed_checks.keys():
        return health.failed_checks[min(addresses)]
    hostnames = {node.name, node.name.partition(".")[0], *node.addresses}
    return ("the renewal of its Lease",) if hostnames & health.stalled_hostnames else ()


def _find_unattributed_failure(snapshot: ClusterSnapshot) -> str | None:
    """Such a failure may be that of any member, so no node may be replaced."""
    if (health := snapshot.api_servers) is None:
        return None
    if not health.failed_checks:
        return "No API server answered them."
    addresses = {address for node in _list_control_plane_nodes(snapshot.workloads) for address in node.addresses}
    failures = (item for item in health.failed_checks.items() if item[1] and item[0] not in addresses)
    return next((_describe_failure(f"at {address}", checks) for address, checks in failures), None)


def _list_healthy_ids(snapshot: ClusterSnapshot) -> set[str]:
    workloads = snapshot.workloads
    components = _list_components(workloads)
    healthy_ids = {
        node.instance_id
        for node in _list_control_plane_nodes(workloads)
        if node.ready and all(map(_get_component_readiness(node, workloads).get, components))
        if not _list_failed_checks(snapshot, node)
    }
    # A Node stays Ready for a minute or more after its instance starts to terminate.
    instances = (instance for group in snapshot.groups.values() for instance in group.instances)
    healthy_ids -= {instance.id for instance in instances if instance.is_terminating}
    return healthy_ids.difference(*(journal.terminated_ids for journal in snapshot.journals.values()))


def _list_control_plane_nodes(workloads: Workloads) -> list[Node]:
    return [node for node in workloads.nodes.values() if node.is_control_plane]


def _list_components(workloads: Workloads) -> list[str]:
    return [name for node in _list_control_plane_nodes(workloads) for name in _get_component_readiness(node, workloads)]


def _get_component_readiness(node: Node | None, workloads: Workloads) -> dict[str, bool]:
    static_pods = (pod for pod in workloads.list_pods_on_node(node) if pod.is_static)
    readiness = {pod.labels.get("k8s-app") or pod.labels.get("component", ""): pod.ready for pod in static_pods}
    return {name: is_ready for name, is_ready in readiness.items() if name.startswith(("etcd", "kube-apiserver"))}
