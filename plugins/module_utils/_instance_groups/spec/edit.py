"""The changes that a call requests in a spec, and the scope of fields that it may therefore write."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._aws.model import KOPS_GROUP_TAG
from ..._common.json_types import Json
from ..._common.mappings import merge_mappings
from ..._manifests.edit_scope import EditScope

MIXED_POLICY_FIELD = "mixedInstancesPolicy"


@dataclass(frozen=True)
class SpecEdit:
    values: Json = field(default_factory=dict, repr=False)
    """By kops's field names. None removes a field, or a key of a map."""
    replaced_fields: frozenset[str] = frozenset()
    """The maps that replace the current ones instead of being merged."""
    metadata: Json | None = None
    """A manifest's labels and annotations. If set, `values` is a complete spec."""
    like: str | None = None
    desired_capacity: int | None = None
    machine_types: tuple[str, ...] = ()
    images: Mapping[str, str] = field(default_factory=dict)
    use_spot: bool = False
    template_data: Mapping[str, Any] | None = field(default=None, repr=False)
    """Earlier template data to restore verbatim."""
    template_version: tuple[str, int] | None = None
    """The template id and version number that have `template_data`."""
    node_config_transform: Callable[[Json], Json] | None = None
    """Applied last to the kops node config."""

    @property
    def has_non_size_changes(self) -> bool:
        return bool(self.values.keys() - {"minSize", "maxSize"} or self.machine_types or self.images or self.use_spot)


def apply_edit(spec: Json, values: Json, replaced_fields: frozenset[str]) -> tuple[Json, EditScope]:
    result, keys_by_field = dict(spec), dict[str, frozenset[str] | None]()
    for name, value in values.items():
        merges = isinstance(value, Mapping) and name not in replaced_fields
        keys_by_field[name] = frozenset(value) if merges else None
        result[name] = (
            merge_mappings(spec.get(name, {}) if merges else {}, value) if isinstance(value, Mapping) else value
        )
        # To kops, an empty pool or policy differs from an absent one.
        keeps_empty_value = name == "warmPool" or (name == MIXED_POLICY_FIELD and name in replaced_fields)
        if result[name] in (None, []) or (result[name] == {} and not keeps_empty_value):
            del result[name]
    return result, EditScope(keys_by_field)


def preserve_group_label(values: Json, spec: Json) -> Json:
    """Pods select on the label that names a kops group, so only an explicit null removes it."""
    name = spec.get("nodeLabels", {}).get(KOPS_GROUP_TAG)
    if name is None or "nodeLabels" not in values:
        return values
    return values | {"nodeLabels": {KOPS_GROUP_TAG: name, **(values["nodeLabels"] or {})}}
