"""The parsed arguments of one instance_group call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._manifests.reader import Manifest
from ..._rollout.model.request import RolloutOptions
from ..spec.edit import SpecEdit


@dataclass(frozen=True)
class InstanceGroupRequest:
    cluster: str
    state: str = "present"
    state_store: str | None = None
    name: str | None = None
    names: Sequence[str] = ()
    roles: Sequence[str] = ()
    manifests: Sequence[Manifest] = ()
    prune: bool = False
    edit: SpecEdit = field(default_factory=SpecEdit)
    roll: bool = False
    options: RolloutOptions = field(default_factory=RolloutOptions)
    """They also apply to the drains of a scale-in without `roll`."""
    external: bool = False
    allow_external_owner: bool = False
    allow_undrained_spot: bool = False
    is_approved: bool = False
    """Whether the call has a plan_id."""
    resumed_edits: Mapping[str, SpecEdit | None] | None = None
    """By group name, for `resume`. It replaces the selectors and `edit`. A group with None is deleted."""
