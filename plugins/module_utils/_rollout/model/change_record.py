"""The stored record of a change: what was requested, by whom, and how its last run ended.

A journal covers one group, and only while the engine works on it. This record covers all groups of the change, is
written before their journals, and stays until the change is finished, aborted or superseded.
"""

import json
import reprlib
from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any

from ..._aws.model import LaunchSpec, Sizes
from ..._common.json_types import Json
from ..._kubernetes.client import KubernetesClient
from ..._kubernetes.decoding import Constraint, decode_dataclass
from ..._kubernetes.records import Record, RecordStore
from ..._manifests.schema import SECRET_FIELDS, SPEC_FIELDS
from .rollback_record import compute_digest
from .stored_options import DATA_LOSS_OPTIONS, SAFEGUARD_OPTIONS, STORED_OPTIONS, decode_options

FORMAT_VERSION = 1
_UNSTORED_OPTIONS = (*SAFEGUARD_OPTIONS, *DATA_LOSS_OPTIONS)


class ChangeKind(StrEnum):
    ROLL = "roll"
    """It writes no definition."""
    DEFINITION = "definition"
    ROLLBACK = "rollback"
    ABORT = "abort"


class EndState(StrEnum):
    FAILED = "failed"
    CANCELLED = "cancelled"
    PAUSED = "paused"
    """The run succeeded, but a group still has safeguards for the nodes that it left."""


class NextStep(StrEnum):
    """The values are playbook names."""

    RESUME = "resume"
    ABORT = "abort"
    ROLLBACK = "rollback"
    ROLLING_UPDATE = "rolling_update"


@dataclass(frozen=True)
class RunOrigin:
    started_at: float
    user: str
    host: str
    awx_job: str | None = None
    awx_user: str | None = None

    def format_identity(self) -> str:
        job = f"AWX job {self.awx_job}" if self.awx_job else None
        details = ", launched by ".join(filter(None, (job, self.awx_user)))
        return f"{self.user}@{self.host}" + (f" ({details})" if details else "")


@dataclass(frozen=True)
class Outcome:
    state: EndState
    ended_at: float
    cause: str
    next_step: NextStep = NextStep.RESUME
    is_reverted: bool = False
    """Whether every new definition was reverted, so that there is nothing to resume."""
    rollback_groups: tuple[str, ...] = ()
    """The Auto Scaling groups to roll back, if that is `next_step`."""

    @property
    def is_failure(self) -> bool:
        return self.state is EndState.FAILED


@dataclass(frozen=True)
class StoredEdit:
    """A requested definition. Except for the last two fields, see `SpecEdit`."""

    values: Json = field(default_factory=dict)
    replaced_fields: tuple[str, ...] = ()
    metadata: Json | None = None
    like: str | None = None
    machine_types: tuple[str, ...] = ()
    images: Mapping[str, str] = field(default_factory=dict)
    use_spot: bool = False
    image_id: str | None = None
    """What the requested image resolved to."""
    secret_digests: Mapping[str, str] = field(default_factory=dict)
    """By field: a digest of each value that is not stored."""

    def find_inconsistency(self) -> str | None:
        names = [name for name, value in self.values.items() if not is_storable_value(name, value)]
        return f"values has the key {reprlib.repr(names[0])}, which is never stored" if names else None


@dataclass(frozen=True)
class GroupOperation:
    name: str
    created_at: float | None = None
    """By AWS's clock. None for a group that the change creates."""
    initial_sizes: Sizes | None = None
    replaces_nodes: bool = False
    instance_ids: tuple[str, ...] = ()
    """The instances that the plan replaces, if an option selected them."""
    shrink_sizes: Sizes | None = None
    desired_capacity: int | None = None
    """If the call gave one."""
    is_deleted: bool = False
    edit: StoredEdit | None = None
    """None once the definition is written."""
    approved_digest: str | None = None
    """With a plan_id: the `compute_launch_digest` of the definition that the plan rolls out."""

    @property
    def removes_capacity(self) -> bool:
        return self.is_deleted or self.shrink_sizes is not None


@dataclass(frozen=True)
class ChangeOperation:
    """What a caller of the engine does besides replacing nodes."""

    kind: ChangeKind = ChangeKind.ROLL
    groups: Mapping[str, GroupOperation] = field(default_factory=dict)
    """By Auto Scaling group name."""
    allow_external_owner: bool = False
    allow_undrained_spot: bool = False


@dataclass(frozen=True)
class ChangeRecord:
    number: int
    """Higher than that of every record that existed. If two records name a group, the higher one applies."""
    operation: ChangeOperation
    options: Json
    unstored_options: tuple[Annotated[str, Constraint(_UNSTORED_OPTIONS.__contains__, "the name of an option")], ...]
    first_run: RunOrigin
    last_run: RunOrigin
    outcome: Outcome | None = None
    """None while the last run is running, and after it was killed."""
    needs_hosts: bool = False
    """Whether it changes etcd's membership, which needs a role that reaches the control-plane hosts."""

    @property
    def next_step(self) -> NextStep:
        if self.operation.kind is ChangeKind.ABORT:
            return NextStep.ABORT
        step = self.outcome.next_step if self.outcome else NextStep.RESUME
        return NextStep.ROLLING_UPDATE if self.needs_hosts and step is NextStep.RESUME else step

    def find_inconsistency(self) -> str | None:
        if unknown := self.options.keys() - set(STORED_OPTIONS):
            return f"options has the key {reprlib.repr(min(unknown))}, which is never stored"
        errors = decode_options(self.options).validate_values()
        return f"options is invalid: {errors[0].partition('. ')[0]}" if errors else None

    def replace_groups(self, groups: Mapping[str, GroupOperation]) -> ChangeRecord:
        return replace(self, operation=replace(self.operation, groups=groups))

    def exclude_groups(self, asg_names: Container[str]) -> ChangeRecord:
        return self.replace_groups(
            {name: group for name, group in self.operation.groups.items() if name not in asg_names}
        )

    def to_record(self) -> Json:
        """A round trip through JSON turns tuples into the lists that `decode_dataclass` expects."""
        return dict(json.loads(json.dumps(asdict(self))))


def compute_launch_digest(launch: LaunchSpec) -> str:
    """Template versions are left out, as a plan does not know the number of the version that it creates."""
    sources = sorted({compute_digest([source.image, source.data]) for source in launch.list_sources()})
    return compute_digest([sources, sorted(launch.instance_types), sorted(launch.zones)])


def is_storable_value(field_name: str, value: Any) -> bool:
    return value is None or (field_name in SPEC_FIELDS and field_name not in SECRET_FIELDS)


def parse_change_records(records: Mapping[str, Record]) -> dict[str, ChangeRecord]:
    """Return the records by change id, oldest first, each without the groups that a later one has taken over."""
    parsed = {change_id: decode_dataclass(ChangeRecord, record.content) for change_id, record in records.items()}
    current, claimed_names = [], set[str]()
    for change_id, change in sorted(parsed.items(), key=lambda item: item[1].number, reverse=True):
        current.append((change_id, change.exclude_groups(claimed_names)))
        claimed_names.update(change.operation.groups)
    return {change_id: change for change_id, change in reversed(current) if change.operation.groups}


def open_change_store(kube: KubernetesClient) -> RecordStore:
    """Its records are keyed by a change id instead of a group's name."""
    advice = "After deleting it, finish the change with the command that began it."
    return RecordStore(kube, "change", FORMAT_VERSION, ChangeRecord, advice, {})
