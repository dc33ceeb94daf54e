"""The stored form of a group's previous launch definition."""

import hashlib
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

from ..._common.json_types import Json
from ..._kubernetes.client import KubernetesClient
from ..._kubernetes.decoding import Constraint
from ..._kubernetes.records import RecordStore, rename_keys
from ..._launch_templates.data import canonicalize_value
from ..._manifests.schema import SECRET_FIELDS, SPEC_FIELDS

FORMAT_VERSION = 2
_NEW_KEYS_FOR_FORMAT_1 = {
    "template": "template_name",
    "version": "template_version",
    "fields": "previous_values",
    "withheld": "redacted_fields",
    "before": "digests_before",
    "after": "digests_after",
}


@dataclass(frozen=True)
class RollbackRecord:
    template_name: Annotated[str, Constraint(lambda name: 3 <= len(name) <= 128, "a launch template name")]
    template_version: Annotated[int, Constraint(lambda version: version >= 1, "1 or more")]
    previous_values: Json
    """The earlier values of the spec fields that changed. None for one that was not set."""
    redacted_fields: list[Annotated[str, Constraint(SECRET_FIELDS.__contains__, f"one of {sorted(SECRET_FIELDS)}")]]
    """Changed fields whose values may be secret, and so are not kept."""
    digests_before: dict[str, str]
    digests_after: dict[str, str]
    """With `digests_before`, a digest of each field. They reveal a later change by another writer."""
    node_group: bool = False
    """Whether the group had a Node, or no instance, when it was changed."""
    change_number: int = 0
    """Higher for a later change, which needs no clock. 0 in a record of format 1."""
    changed_groups: list[str] = field(default_factory=list)
    """All Auto Scaling groups whose launch definition that change sets."""

    def matches_digests(self, digests: Mapping[str, str]) -> bool:
        """Whether each field has its value from either before or after the change."""
        names = {*digests, *self.digests_before, *self.digests_after}
        if not any(name.startswith("kops ") for name in names):
            # The user data's digest covers these, whose reading depends on the version and the installed parsers.
            names -= {"aws nodeLabels", "aws taints"}
        return all(digests.get(name) in (self.digests_before.get(name), self.digests_after.get(name)) for name in names)

    def find_inconsistency(self) -> str | None:
        """kops accepts values that the manifest schema rejects, so `previous_values` is checked by its digests."""
        for name, value in self.previous_values.items():
            if name not in SPEC_FIELDS:
                return f"previous_values has the unknown key {reprlib.repr(name)}"
            digests = (self.digests_before.get(f"aws {name}"), self.digests_before.get(f"kops {name}"))
            if value is not None and compute_digest(value) not in digests:
                return f"previous_values.{name} is {reprlib.repr(value)}, which does not match record.digests_before"
        return None


def compute_digest(value: Any) -> str:
    return hashlib.sha256(repr(canonicalize_value(value)).encode()).hexdigest()[:16]


def open_rollback_store(kube: KubernetesClient) -> RecordStore:
    advice = "After deleting it, the last change cannot be rolled back."
    migrations = {1: partial(rename_keys, new_keys=_NEW_KEYS_FOR_FORMAT_1)}
    return RecordStore(kube, "rollback", FORMAT_VERSION, RollbackRecord, advice, migrations)
