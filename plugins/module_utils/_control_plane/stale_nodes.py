"""Deletes the Nodes of terminated control-plane instances, which stay where no cloud controller runs."""

from .._aws.instance_addresses import is_instance_terminated
from .._common.json_types import Json
from .state import ControlPlaneState


def delete_stale_nodes(state: ControlPlaneState, *, preview: bool) -> Json:
    cache = state.cluster.cache
    current_ids = {instance.id for group in state.existing_groups for instance in group.instances}
    nodes = [
        node
        for instance_id, node in cache.nodes.items()
        if node.is_control_plane
        and instance_id.startswith("i-")
        and instance_id not in current_ids
        and is_instance_terminated(state.session.aws, instance_id)
    ]
    for node in () if preview else nodes:
        cache.resources.delete_node(node)
    lines = "".join(f"Delete Node {node.name}, as its instance {node.instance_id} is terminated\n" for node in nodes)
    return {"changed": bool(nodes), "diff": {"prepared": lines}}
