"""The last check before a termination. It asks the API server, as a watch may have stalled without an error."""

from typing import Protocol

from ..._common.errors import NodeopsError
from ..._kubernetes.model import Node, Pod
from ..model.actions import TerminateInstance
from ..model.request import RolloutOptions
from ..planning.identity import find_provider_id_errors
from .errors import WriteRejectedError


class UncachedReader(Protocol):
    def fetch_nodes(self) -> list[Node]: ...

    def fetch_pods_on_node(self, node: Node) -> list[Pod]: ...


def confirm_termination(reader: UncachedReader, action: TerminateInstance, options: RolloutOptions) -> None:
    instance = action.instance
    if action.node:
        nodes = [action.node]
    else:
        current_nodes = reader.fetch_nodes()
        if errors := find_provider_id_errors(current_nodes, [instance]):
            raise NodeopsError(errors[0])
        if node_names := [node.name for node in current_nodes if node.instance_id == instance.id]:
            raise WriteRejectedError(
                f"Instance {instance.id} registered as node {node_names[0]} and is not drained. Run the command again."
            )
        names = () if options.allow_unregistered_instances else sorted(instance.node_names)
        nodes = [Node(name, instance.id) for name in names]
    for node in nodes:
        if pods := [
            pod
            for pod in reader.fetch_pods_on_node(node)
            if pod.needs_eviction and pod.uid not in action.remaining_pod_uids
        ]:
            raise WriteRejectedError(
                f"Pod {pods[0].key} arrived on node {node.name} after its drain. Run the command again."
            )
