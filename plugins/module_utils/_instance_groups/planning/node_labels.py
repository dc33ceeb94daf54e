"""Applies a change of labels to the Nodes that are already running."""

from collections.abc import Mapping

from ..._common.errors import NodeopsError
from ..._common.json_types import Json
from ..._kubernetes.client import ignore_statuses
from ..._kubernetes.model import Node
from ..._kubernetes.resources import NODES_PATH
from ..._session import Session
from ..definition.change import GroupChange

_MAX_PATCH_ATTEMPTS = 4


def build_label_patches(change: GroupChange, nodes: Mapping[str, Node]) -> dict[str, Json]:
    """Return the labels to correct, by Node name."""
    return {
        node.name: patch
        for instance in (change.observed_group.current_instances if change.observed_group else ())
        if (node := nodes.get(instance.id)) and (patch := _diff_labels(node.labels, change.definition.labels))
    }


def patch_node_labels(session: Session, patches: Mapping[str, Json]) -> None:
    """Verifies and retries, as kops-controller may restore a label from tags that it read before they changed."""
    pending = dict(patches)
    for _ in range(_MAX_PATCH_ATTEMPTS):
        if not pending:
            return
        for name, labels in pending.items():
            with ignore_statuses(404):
                session.kube.write("PATCH", f"{NODES_PATH}/{name}", {"metadata": {"labels": labels}})
        session.progress.sleep(0.5)
        pending = {
            name: patch
            for node in session.kube.list_items(NODES_PATH)
            if (name := node["metadata"]["name"]) in patches
            and (patch := _diff_labels(node["metadata"].get("labels", {}), patches[name]))
        }
    if pending:
        raise NodeopsError(
            f"Another controller restored the old labels of {', '.join(sorted(pending))} {_MAX_PATCH_ATTEMPTS} times. "
            "Stop it from labelling these Nodes, or replace them by running again with roll."
        )


def _diff_labels(current: Mapping[str, str], desired: Mapping[str, str | None]) -> Json:
    return {key: value for key, value in desired.items() if current.get(key) != value}
