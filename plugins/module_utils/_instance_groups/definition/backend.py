"""The interface to everything that depends on the tool that created a group. ../backends has the implementations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._aws.catalog import Image, Subnet
from ..._aws.model import Group, LaunchSpec
from ..._common.json_types import Json
from ..._launch_templates.versions import TemplateVersionChange
from ..._manifests.diff import FieldChange
from ..._manifests.edit_scope import EditScope
from ..._rollout.model.request import GroupRequest
from ..._rollout.model.rollback_record import RollbackRecord
from ..discovery.cluster_groups import ClusterGroups
from ..spec.edit import SpecEdit
from .render import GroupDefinition
from .resolved_spec import InstanceTypesByName, ResolvedSpec

type Resolver = Callable[[ResolvedSpec], ResolvedSpec]
type TagPatch = dict[str, str | None]
type AutoscalerSpecs = dict[str, Json | None]
"""Effective specs by Auto Scaling group name. None for a deleted group."""


@dataclass(kw_only=True)
class StoredChange:
    """The part of a change that a backend stores outside Auto Scaling and EC2. This base class stores nothing."""

    metadata_changes: Sequence[FieldChange] = ()
    rewrites_node_config: bool = False
    changes_config_hash: bool = False
    """Whether the template gets another node config hash. Unlike `rewrites_node_config`, also true for a repair."""

    def write_spec(self, *, keep_sizes: bool) -> None:
        """With `keep_sizes`, leave the stored minSize and maxSize for a later call."""

    def write_node_config(self) -> None:
        """Must be followed directly by the launch template version that has the node config's hash."""


@dataclass(frozen=True)
class StoreListing:
    url: str | None = None
    manager: str | None = None
    """The tool that manages the groups in `documents`."""
    documents: Mapping[str, Json] = field(default_factory=dict)
    """Manifests by group name."""


class GroupBackend(ABC):
    """A method that is not abstract has the behaviour of a backend that adds nothing to AWS."""

    def __init__(self, cluster: ClusterGroups) -> None:
        self.cluster = cluster

    # Discovery

    def get_short_name(self, name: str) -> str:
        """Return `Group.name` for a name that the user gave. The group need not exist."""
        return self.cluster.get_short_name(name)

    def prefetch_groups(self, names: Sequence[str]) -> None:
        """Read in parallel what planning these groups would read sequentially."""
        self.cluster.load_groups(names)

    def owns_group(self, group: Group) -> bool:
        return True

    def can_clone_group(self, group: Group) -> bool:
        return True

    def read_stored_spec(self, name: str) -> Json | None:
        return None

    def list_stored_names(self) -> set[str]:
        return set()

    def find_unknown_fields(self, group: Group) -> dict[str, str]:
        """Return the reason for each spec field that cannot be read from the group's user data."""
        return {}

    def find_image_reference(self, group: Group, spec: Json) -> str:
        """Return the name or parameter that the group's image was resolved from, or else its id."""
        return str(spec.get("image") or "")

    def read_store_listing(self, groups: Sequence[Group]) -> StoreListing:
        return StoreListing()

    def find_hash_mismatches(self, groups: Sequence[Group]) -> dict[str, bool]:
        """Return, by group name, whether the template has the hash of a node config other than the stored one."""
        return {}

    @classmethod
    def find_external_owner(cls, group: Group) -> str | None:
        """Return the tool that would revert changes to `group`, if any."""
        stack = group.tags.get("aws:cloudformation:stack-name")
        return f"CloudFormation (stack {stack})" if stack else None

    # Resolution of a spec

    @abstractmethod
    def read_current_spec(self, group: Group) -> Json: ...

    def read_spec_for_edit(self, group: Group, edit: SpecEdit) -> Json:
        """Return the current spec, with any value that an interrupted run of `edit` had to store elsewhere."""
        return self.read_current_spec(group)

    @abstractmethod
    def build_inherited_spec(self, name: str, source_group: Group, edit: SpecEdit) -> Json:
        """Return the spec of the new group `name`, before `edit` is applied."""

    @abstractmethod
    def expand_manifest(self, base_spec: Json, values: Json) -> Json:
        """Return the field values to apply to `base_spec` for a manifest whose spec is `values`."""

    @abstractmethod
    def apply_creation_defaults(self, spec: Json, edit: SpecEdit) -> Json: ...

    @abstractmethod
    def apply_defaults(self, spec: Json, instance_types: InstanceTypesByName) -> Json:
        """Return the effective spec, which always has nodeLabels, cloudLabels and taints."""

    @abstractmethod
    def build_asg_name(self, name: str, spec: Json) -> str: ...

    @abstractmethod
    def get_initial_scope(self, resolved: ResolvedSpec) -> EditScope:
        """Return the fields whose references are to be resolved."""

    def get_final_scope(self, resolved: ResolvedSpec) -> EditScope:
        """Return the fields to write."""
        return resolved.scope

    @abstractmethod
    def resolve_subnets(self, source_group: Group, references: Sequence[str]) -> dict[str, Subnet]:
        """Resolve subnet names, ids and zones. The keys are the values for the spec, in its order."""

    def sort_subnet_names(self, names: list[str]) -> list[str]:
        return names

    @abstractmethod
    def resolve_image(self, reference: str) -> tuple[Image, str]:
        """Return the image, and the value for the spec."""

    def list_resolvers(self) -> Sequence[Resolver]:
        """Return the look-ups that only this backend needs. Each may raise PreconditionError."""
        return ()

    # Validation

    @abstractmethod
    def validate_spec(self, resolved: ResolvedSpec, changed_fields: set[str]) -> Iterable[str]: ...

    @abstractmethod
    def is_reserved_tag(self, key: str) -> bool: ...

    @abstractmethod
    def get_template_instance_type(self, resolved: ResolvedSpec, definition: GroupDefinition) -> str | None: ...

    def validate_type_combination(self, type_names: Sequence[str]) -> Iterable[str]:
        return ()

    def find_unmet_requirements(self, spec: Json) -> dict[str, str]:
        """Return, for each field that would have no effect in `spec`, the setting that it requires."""
        return {}

    def list_ignored_field_errors(self, resolved: ResolvedSpec) -> Iterable[str]:
        """Return a message for each other changed field that the backend would store, with no effect."""
        return ()

    def list_warnings(self, resolved: ResolvedSpec, launch: LaunchSpec) -> Iterable[str]:
        """`launch` is the group's after the change."""
        return ()

    def allows_ineffective_fields(self, edit: SpecEdit) -> bool:
        """Whether such a field is a warning rather than an error. It always is for a rollback."""
        return edit.template_data is not None

    def has_spot_draining(self) -> bool:
        """Whether the cluster's own configuration drains a node on a spot interruption notice."""
        return False

    # Planning of the writes

    @abstractmethod
    def render_definition(self, resolved: ResolvedSpec) -> GroupDefinition: ...

    @abstractmethod
    def can_edit_template(self, asg_name: str, template_id: str) -> bool:
        """If not, the group gets a dedicated template."""

    @abstractmethod
    def finalize_version_change(
        self, change: TemplateVersionChange, resolved: ResolvedSpec, definition: GroupDefinition, *, has_new_data: bool
    ) -> TemplateVersionChange:
        """Set `tags` and `make_default` in a change to the group's current template."""

    @abstractmethod
    def find_dedicated_template(self, asg_name: str) -> tuple[str, Mapping[str, Any] | None]:
        """Return the name of the group's dedicated template, and its description if it exists."""

    @abstractmethod
    def build_dedicated_template_tags(self, resolved: ResolvedSpec, definition: GroupDefinition) -> TagPatch: ...

    @abstractmethod
    def plan_lifecycle_hooks(self, resolved: ResolvedSpec) -> Mapping[str, Json | None]:
        """Return the hooks to put, by name. None deletes a hook."""

    def plan_stored_change(self, resolved: ResolvedSpec, definition: GroupDefinition) -> StoredChange:
        return StoredChange()

    @abstractmethod
    def format_spec_diff(self, resolved: ResolvedSpec, aws_specs: tuple[Json, Json], launch: LaunchSpec) -> list[str]:
        """Return a line for each changed field of an existing group. `aws_specs` is AWS's state before and after."""

    # Rollout and rollback

    @abstractmethod
    def add_group_readers(self, request: GroupRequest, definition: GroupDefinition | None = None) -> GroupRequest:
        """Set `node_settings` and `has_durable_etcd_data`. `definition` is the group's new one, if it gets one."""

    def apply_rollout_limits(self, request: GroupRequest, spec: Json, *, is_named: bool = True) -> GroupRequest:
        """Set `max_surge` and `max_unavailable` from `spec`. It may also clear `replace`, unless `is_named`."""
        return request

    def load_rollout_limits(self, requests: Sequence[GroupRequest], *, is_named: bool = True) -> list[GroupRequest]:
        """Call `apply_rollout_limits` with the stored specs."""
        return list(requests)

    def get_stored_specs(self, resolved: ResolvedSpec) -> tuple[Json, Json]:
        """Return the stored spec before and after the change."""
        return {}, {}

    @abstractmethod
    def get_previous_values(self, resolved: ResolvedSpec, aws_specs: tuple[Json, Json]) -> Json:
        """Return the field values that a rollback needs in addition to the previous template version."""

    @abstractmethod
    def is_node_group(self, record: RollbackRecord) -> bool:
        """Whether the instances of the recorded group are expected to register as Nodes."""

    # The cluster-autoscaler add-on

    def build_autoscaler_specs(self, asg_name: str, resolved: ResolvedSpec | None) -> AutoscalerSpecs:
        """Return the add-on's entries to update for one group. `resolved` is None for a deletion."""
        return {}

    def format_autoscaler_diff(self, specs: AutoscalerSpecs) -> list[str]:
        return []

    def update_autoscaler(self, specs: AutoscalerSpecs) -> None:
        return None

    # Deletion

    def find_template_to_delete(self, name: str, asg_name: str) -> Mapping[str, Any] | None:
        return self.find_dedicated_template(asg_name)[1]

    def delete_stored_spec(self, name: str) -> None:
        return None
