"""The spec that a call gives a group, with the AWS resources that it references."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..._aws.catalog import Image, InstanceType, Subnet
from ..._aws.model import Group
from ..._common.json_types import Json
from ..._manifests.edit_scope import EditScope
from ..spec.edit import SpecEdit
from ..spec.tags import CREATING_TAG

type InstanceTypesByName = Mapping[str, InstanceType | None]


@dataclass(frozen=True)
class ResolvedSpec:
    name: str
    asg_name: str
    group: Group | None
    """Without the surge and suspensions of an unfinished rollout. None if the group is to be created."""
    source_group: Group
    """`group`, or the group from which a new one is cloned."""
    edit: SpecEdit
    source_spec: Json = field(repr=False)
    """The current spec of `source_group`."""
    spec: Json = field(repr=False)
    scope: EditScope
    apply_defaults: Callable[[Json, InstanceTypesByName], Json] = field(repr=False)
    """The backend's."""
    image: Image | None = None
    subnets: Mapping[str, Subnet] = field(default_factory=dict)
    instance_types: InstanceTypesByName = field(default_factory=dict)
    role_security_group: str | None = None
    template_ids: Mapping[str, str] = field(default_factory=dict)
    """By name, for the launch templates of the mixed instances policy's overrides."""

    @property
    def is_being_created(self) -> bool:
        return self.group is None or CREATING_TAG in self.group.tags

    @property
    def effective_spec(self) -> Json:
        return self.apply_defaults(self.spec, self.instance_types)

    @property
    def effective_source_spec(self) -> Json:
        return self.apply_defaults(self.source_spec, self.instance_types)
