"""Checks that the kubeconfig and the AWS account refer to the same cluster and the same instances."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..._aws.client import parse_tags
from ..._aws.model import Instance, get_role
from ..._common.errors import PreconditionError
from ..._kubernetes.model import Node
from ..._session import Session

# A run with nothing to do imports this module, and must not compile the strategies and their gates.
lazy from ..strategies.base import ReplacementStrategy
lazy from ..strategies.selection import get_strategy

_UNINITIALIZED_TAINT = "node.cloudprovider.kubernetes.io/uninitialized"


def index_nodes_by_instance(nodes: Iterable[Node]) -> dict[str, Node]:
    """If two Nodes name one instance, the Ready one is kept."""
    return {node.instance_id: node for node in sorted(nodes, key=lambda node: node.ready)}


def get_tagged_strategy(described_group: Mapping[str, Any]) -> ReplacementStrategy:
    return get_strategy(get_role(parse_tags(described_group.get("Tags"))))


def has_node(described_group: Mapping[str, Any], node_instance_ids: Collection[str]) -> bool:
    return any(instance["InstanceId"] in node_instance_ids for instance in described_group["Instances"])


def check_cluster_identity(
    session: Session, cluster: str, described_groups: Sequence[Mapping[str, Any]], node_instance_ids: Collection[str]
) -> None:
    if any(has_node(group, node_instance_ids) for group in described_groups):
        return
    node_groups = (group for group in described_groups if get_tagged_strategy(group).runs_kubelet)
    instances = (instance for group in node_groups for instance in group["Instances"])
    if running_count := sum(instance["LifecycleState"] == "InService" for instance in instances):
        raise PreconditionError(
            f"None of the {running_count} instances of cluster {cluster} is a Node at {session.kube.host}, so the "
            "kubeconfig seems to be for another cluster. Give the right kubeconfig and context, and check that its "
            "Nodes have spec.providerID. If the cluster is down, cloud_only replaces named instances without it."
        )


def find_provider_id_errors(nodes: Iterable[Node], instances: Iterable[Instance]) -> list[str]:
    """Return an error for every one of `instances` that appears unregistered only because its Node lacks its id."""
    ids_by_address = {instance.address: instance.id for instance in instances if instance.address}
    return [
        f"Node {node.name} has the address of instance {ids_by_address[address]}, but has no spec.providerID that "
        "names it, so it cannot be drained. Run a cloud controller, or set the kubelet's --provider-id."
        for node in nodes
        if not node.instance_id.startswith("i-") and all(taint.key != _UNINITIALIZED_TAINT for taint in node.taints)
        for address in node.addresses & ids_by_address.keys()
    ]
