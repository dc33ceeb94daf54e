"""Sets of spec fields, in kops's spelling."""

from ..._kops.node_config import NODE_CONFIG_FIELDS
from ..._launch_templates.data import TEMPLATE_DATA_FIELDS
from .edit import MIXED_POLICY_FIELD

SIZE_FIELDS = ("minSize", "maxSize")
SECURITY_GROUP_FIELDS = ("securityGroupOverride", "additionalSecurityGroups")
USER_DATA_FIELDS = ("additionalUserData", "compressUserData")
BOOTSTRAP_FIELDS = (
    *(name for name in NODE_CONFIG_FIELDS if name not in ("nodeLabels", "taints", "volumeMounts")),
    "iam",
    *SECURITY_GROUP_FIELDS,
    *USER_DATA_FIELDS,
)
"""An instance needs these to join the cluster, whatever its workload."""
GROUP_LEVEL_FIELDS = frozenset({"subnets", MIXED_POLICY_FIELD, "maxPrice", "nodeLabels", "taints", "cloudLabels"})
"""The launch fields that a template version alone does not restore."""
LAUNCH_FIELDS = (
    GROUP_LEVEL_FIELDS | TEMPLATE_DATA_FIELDS | {*NODE_CONFIG_FIELDS, *USER_DATA_FIELDS, *SECURITY_GROUP_FIELDS}
)
"""These determine what a group launches, and a rollback restores them."""
