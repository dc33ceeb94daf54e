"""A rolling update's markers on a Node. One patch changes them and the annotation that records them, atomically."""

from .._common.json_types import Json
from .model import EXCLUDE_FROM_LOAD_BALANCERS, MARKERS_ANNOTATION, OUTDATED_TAINT, SCALE_DOWN_DISABLED, Node

TAINT = "taint"
NO_SCALE_DOWN = "no-scale-down"
CORDON = "cordon"
EXCLUDE = "exclude-from-load-balancers"


def build_markers_patch(node: Node, markers: frozenset[str]) -> Json:
    def build_entry(marker: str, key: str, value: object) -> Json:
        return {key: value if marker in markers else None} if marker in markers | node.markers else {}

    taints = [taint for taint in node.raw_taints if taint["key"] != OUTDATED_TAINT]
    if TAINT in markers:
        taints.append({"key": OUTDATED_TAINT, "effect": "PreferNoSchedule"})
    return {
        "metadata": {
            "resourceVersion": node.resource_version,
            "labels": build_entry(EXCLUDE, EXCLUDE_FROM_LOAD_BALANCERS, "true"),
            "annotations": {
                MARKERS_ANNOTATION: " ".join(sorted(markers)) or None,
                **build_entry(NO_SCALE_DOWN, SCALE_DOWN_DISABLED, "true"),
            },
        },
        "spec": {"taints": taints or None, **build_entry(CORDON, "unschedulable", True)},
    }
