"""The tags that represent a group's labels, taints and cloud labels."""

from collections.abc import Iterable, Mapping

from ..._kops.rules import TERMINATION_HANDLER_TAG
from ..._kubernetes.model import Taint

LABEL_PREFIX = "k8s.io/cluster-autoscaler/node-template/label/"
TAINT_PREFIX = "k8s.io/cluster-autoscaler/node-template/taint/"
CREATING_TAG = "nodeops.aws/creating"
"""On a new group until its last setting is written, so that a rerun finishes it."""
OWNER_TAG = "nodeops.aws/group"
"""On a plain group's dedicated template, which is deleted with the group."""
SPOT_PRICE_TAG = "nodeops.aws/spot-price"
"""On a plain group's template, while its spot price moves from the template to a mixed instances policy."""
IMAGE_SOURCE_TAG = "nodeops.aws/image-source"
"""On a plain group's template, which has only an image id: that id, and the SSM parameter that it was read from."""

_RESERVED_PREFIXES = ("aws:", "kubernetes.io/cluster/", "k8s.io/role/", "kops.k8s.io/", "nodeops.aws/")
_INFRASTRUCTURE_PREFIXES = (
    *_RESERVED_PREFIXES,
    "k8s.io/cluster-autoscaler/",
    "k8s.io/cluster/",
    "eks:",
    TERMINATION_HANDLER_TAG,
)


def is_reserved(key: str) -> bool:
    return key == "KubernetesCluster" or key.startswith(_RESERVED_PREFIXES)


def is_infrastructure(key: str) -> bool:
    """Whether the cluster relies on it, so that replacing all cloud labels must keep it."""
    return key in ("Name", "KubernetesCluster") or key.startswith(_INFRASTRUCTURE_PREFIXES)


def is_derived(key: str) -> bool:
    """Whether kops sets it from something other than cloud labels."""
    return key in ("Name", TERMINATION_HANDLER_TAG) or is_reserved(key) or key.startswith((LABEL_PREFIX, TAINT_PREFIX))


def extract_prefixed_tags(prefix: str, tags: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in tags.items() if key.startswith(prefix)}


def extract_cloud_labels(tags: Mapping[str, str]) -> dict[str, str]:
    derived = (LABEL_PREFIX, TAINT_PREFIX)
    return {key: value for key, value in tags.items() if not (is_reserved(key) or key.startswith(derived))}


def parse_taint(text: str) -> Taint:
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return Taint(key, value, effect)


def build_taint_tags(taints: Iterable[str]) -> dict[str, str]:
    return {TAINT_PREFIX + key: f"{value}:{effect}" for key, value, effect in map(parse_taint, taints) if effect}


def extract_taints(tags: Mapping[str, str]) -> list[str]:
    return sorted(
        f"{key}={value}".replace("=:", ":") for key, value in extract_prefixed_tags(TAINT_PREFIX, tags).items()
    )
