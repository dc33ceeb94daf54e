"""The write-ahead record that lets any run finish or undo a group's change. Progress is derived from live state."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from ..._aws.model import Group, Instance, Sizes
from ..._kubernetes.client import KubernetesClient
from ..._kubernetes.decoding import Constraint, decode_dataclass
from ..._kubernetes.records import Record, RecordStore
from .journal_format_1 import FORMAT_1_FIELDS, migrate_journal
from .removal_reason import RemovalReason
from .size_request import SizeRequest, read_size_request

FORMAT_VERSION = 2
REBALANCING = frozenset({"AZRebalance"})
"""The process that every change suspends first and resumes last."""
_SUSPENDABLE = REBALANCING | {"AlarmNotification", "HealthCheck", "ScheduledActions"}
_ONLY_SUSPENDABLE = Constraint(_SUSPENDABLE.issuperset, f"a subset of {sorted(_SUSPENDABLE)}")


@dataclass(frozen=True)
class PendingWrite:
    """A capacity change that is journaled, and may or may not have reached AWS."""

    REQUIRED_KEYS: ClassVar = ("instance",)

    sizes: Sizes
    instance: str | None = None
    """The id of the instance to terminate."""


@dataclass(frozen=True)
class Journal:
    REQUIRED_KEYS: ClassVar = FORMAT_1_FIELDS
    """These have a default for a new journal, but are never absent from a stored one."""

    started_at: float
    final_minimum: int
    final_maximum: int
    """With `final_minimum`: the group's bounds when the change ends."""
    observed_sizes: Sizes
    """The sizes last written or accepted. Any others come from a stale read or from another writer."""
    surge: int = 0
    """The part of the desired capacity that this change added."""
    pending_write: PendingWrite | None = None
    terminated_ids: tuple[str, ...] = ()
    scale_in_pending: bool = False
    """Whether the last write lowered the desired capacity without naming an instance."""
    external_resize_count: int = 0
    """How often another run has scaled the group up and recorded that here."""

    suspended_processes: Annotated[frozenset[str], _ONLY_SUSPENDABLE] = frozenset()
    protected_ids: frozenset[str] = frozenset()
    """With `suspended_processes`: only what this change set itself."""
    deregistered_targets: Mapping[str, Mapping[str, list[int]]] = field(default_factory=dict)
    """By instance id: its ports in each load balancer that it left, unless the group's attachment implies them."""
    health_check_exempt_ids: frozenset[str] = frozenset()
    """Instances whose drain suspended HealthCheck. If one is kept, it must be a healthy target before that resumes."""

    selection_key: str = ""
    """The options that selected `replacement_reasons`, so that a rerun of the same command keeps the selection."""
    replacement_reasons: Mapping[str, str] = field(default_factory=dict)
    """By instance id: why it is replaced, whether or not it differs from the definition."""
    newest_launch_by_group: Mapping[str, float] = field(default_factory=dict)
    """For replace_all, by group of the run: the launch time of its newest instance then. Later ones are finished."""
    removal_reasons: Mapping[str, RemovalReason] = field(default_factory=dict)
    """By instance id: why it is removed without a replacement."""

    launch_fingerprint: str = ""
    launch_changed_at: float = 0
    preexisting_instance_ids: frozenset[str] = frozenset()
    """The instances that existed when `launch_fingerprint` took effect."""
    launch_verified: bool = False
    """Whether an instance launched with `launch_fingerprint` has become a working node."""
    revertible: bool = False
    redefined_groups: frozenset[str] = frozenset()
    """Every Auto Scaling group whose definition this change wrote, including those that have no journal."""
    initially_unavailable_ids: frozenset[str] = frozenset()
    """Instances that have been unavailable since the start of the change."""
    registered_ids: frozenset[str] = frozenset()
    """Instances that have been Nodes at any time in this change."""
    launched_ids: frozenset[str] = frozenset()
    """Instances that were launched during this change, under any of its definitions."""
    unready_baseline_by_owner: Mapping[str, int] = field(default_factory=dict)
    """By owner of an evicted pod: its lowest count of unavailable pods before an eviction."""
    pod_count_by_owner: Mapping[str, int] = field(default_factory=dict)
    """By owner of an evicted pod, if its kind has no known replica count: its pods before the first eviction."""
    initial_unschedulable_by_owner: Mapping[str, int] = field(default_factory=dict)
    """By owner: its unschedulable pods at the start of the change. That many may be unschedulable again."""
    unscheduled_baselines: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By instance id and owner of one of its pods: the owner's pods that had no node before the first eviction."""

    initial_imbalance: int = 0
    """Instances that violated zone or on-demand balance before the change."""
    last_imbalance: int | None = None
    """Instances that violated zone or on-demand balance before the last rebalance; None before the first."""
    relaunch_count: int = 0
    soak_completed: bool = False

    created_at: float | None = None
    """The group's creation time, by AWS's clock."""
    shrink_sizes: Sizes | None = None
    """The sizes that the last run was shrinking the group to."""
    applied_request: str = ""
    """The tag value of the last size request that was applied, or overridden by a later change."""

    def find_inconsistency(self) -> str | None:
        sizes = self.observed_sizes
        if self.final_minimum > self.final_maximum:
            return f"final_minimum is {self.final_minimum}, expected at most final_maximum ({self.final_maximum})"
        if not sizes.minimum <= sizes.desired <= sizes.maximum:
            return f"observed_sizes is {asdict(sizes)}, expected minimum <= desired <= maximum"
        if self.surge > sizes.desired:
            return f"surge is {self.surge}, expected at most observed_sizes.desired ({sizes.desired})"
        return None

    def is_for_group(self, group: Group) -> bool:
        """Return False if `group` has been deleted and created again since the change began."""
        if group.created_at is None:
            return True
        if self.created_at is not None:
            return self.created_at == group.created_at
        # `started_at` is by the controller's clock, which may be behind AWS's, so a known instance overrides it.
        known_ids = self.preexisting_instance_ids | self.protected_ids
        return group.created_at <= self.started_at or any(instance.id in known_ids for instance in group.instances)

    def rebase_on_group(self, group: Group) -> Journal:
        """Return a new journal if `group` was recreated: nothing recorded about the deleted group applies to it."""
        if self.is_for_group(group):
            return self
        return replace(
            create_journal(group, self.started_at),
            preexisting_instance_ids=frozenset(instance.id for instance in group.instances),
            external_resize_count=self.external_resize_count,
        )

    def reconcile_with_group(self, group: Group) -> Journal:
        """Return the journal that results if this read of `group` is not stale."""
        return self.rebase_on_group(group).resolve_write(group).adopt_sizes(group).apply_size_request(group)

    def record_instances(self, group: Group, node_instance_ids: AbstractSet[str]) -> Journal:
        """Add to `registered_ids` and `launched_ids`. Nothing is removed, as a stale read may omit an instance."""
        instance_ids = {instance.id for instance in group.current_instances}
        return self.update_fields(
            registered_ids=self.registered_ids | (instance_ids & node_instance_ids),
            launched_ids=self.launched_ids | (instance_ids - self.preexisting_instance_ids),
        )

    def update_fields(self, **values: Any) -> Journal:
        """Like `replace`, without its copy if nothing changes, as in most iterations of the loop."""
        return self if values.items() <= vars(self).items() else replace(self, **values)

    def get_missing_ids(self, group: Group) -> frozenset[str]:
        """Return the instances that this change protected and did not terminate, and that `group` does not list."""
        return self.protected_ids - {instance.id for instance in group.current_instances} - set(self.terminated_ids)

    def get_new_size_request(self, group: Group) -> SizeRequest | None:
        request = read_size_request(group)
        return request if request and request.format_tag_value() != self.applied_request else None

    def apply_size_request(self, group: Group) -> Journal:
        """Count as much of the surge as the operator has requested as the group's own capacity."""
        if not (request := self.get_new_size_request(group)):
            return self
        bounds = request.lower_bounds
        desired = max(bounds.minimum, bounds.desired)
        return replace(
            self,
            final_minimum=max(self.final_minimum, bounds.minimum),
            final_maximum=max(self.final_maximum, bounds.maximum, desired),
            surge=max(0, min(self.surge, group.sizes.desired - desired)),
            applied_request=request.format_tag_value(),
        )

    def limit_surge_to_minimum(self) -> Journal:
        """Capacity up to `final_minimum` is never surge."""
        return replace(self, surge=max(0, min(self.surge, self.observed_sizes.desired - self.final_minimum)))

    def begin_write(self, write: PendingWrite) -> Journal:
        return replace(self, pending_write=write)

    def begin_termination(self, instance: Instance, *, decrement: bool) -> Journal:
        sizes = replace(self.observed_sizes, desired=self.observed_sizes.desired - instance.weight * decrement)
        return self.begin_write(PendingWrite(sizes, instance.id))

    def discard_write(self) -> Journal:
        return replace(self, pending_write=None)

    def commit_write(self) -> Journal:
        if not self.pending_write:
            return self
        sizes, instance_id = self.pending_write.sizes, self.pending_write.instance
        return replace(
            self,
            pending_write=None,
            observed_sizes=sizes,
            scale_in_pending=not instance_id and sizes.desired < self.observed_sizes.desired,
            surge=max(0, min(self.surge + sizes.desired - self.observed_sizes.desired, sizes.desired - sizes.minimum)),
            terminated_ids=(*self.terminated_ids, instance_id) if instance_id else self.terminated_ids,
        )

    def copy_sizes_from(self, other: Journal) -> Journal:
        return replace(
            self,
            pending_write=None,
            final_minimum=other.final_minimum,
            final_maximum=other.final_maximum,
            observed_sizes=other.observed_sizes,
            surge=other.surge,
            external_resize_count=other.external_resize_count,
        )

    def get_baseline_group(self, group: Group) -> Group:
        """Return `group` without this change's surge and suspended processes."""
        journal = self.reconcile_with_group(group)
        desired = min(journal.observed_sizes.desired - journal.surge, journal.final_maximum)
        sizes = Sizes(journal.final_minimum, journal.final_maximum, desired)
        processes = [
            process
            for process in group.raw.get("SuspendedProcesses", ())
            if process["ProcessName"] not in journal.suspended_processes
        ]
        raw_sizes = {"MinSize": sizes.minimum, "MaxSize": sizes.maximum, "DesiredCapacity": sizes.desired}
        return replace(
            group,
            sizes=sizes,
            suspended_processes=group.suspended_processes - journal.suspended_processes,
            raw={**group.raw, **raw_sizes, "SuspendedProcesses": processes},
        )

    def is_write_visible(self, group: Group) -> bool:
        if not self.pending_write:
            return False
        if self.pending_write.instance:
            return all(instance.id != self.pending_write.instance for instance in group.current_instances)
        before, after, current = self.observed_sizes, self.pending_write.sizes, group.sizes
        if after.maximum != before.maximum and current.maximum in (after.maximum, before.maximum):
            return current.maximum == after.maximum
        return (current.minimum, current.desired) == (after.minimum, after.desired)

    def resolve_write(self, group: Group) -> Journal:
        return self.commit_write() if self.is_write_visible(group) else self.discard_write()

    def adopt_sizes(self, group: Group) -> Journal:
        """Accept sizes that another writer has set. If it may have removed the surge, the surge counts as removed."""
        before, current, surge = self.observed_sizes, group.sizes, self.surge
        if current.desired < before.desired:
            # A deliberate scale-in is indistinguishable from a manual removal of the surge.
            surge -= before.desired - current.desired
        elif current.maximum != before.maximum and current.desired > before.desired:
            surge = 0  # An autoscaler never changes the maximum, so an operator has set the final size.
        elif current.maximum != before.maximum:
            # That operator may also have terminated these with a decrement, which a scale-out has since masked.
            surge -= len(self.get_missing_ids(group)) * max(group.launch.weights.values(), default=1)
        minimum = current.minimum if current.minimum != before.minimum else self.final_minimum
        maximum = current.maximum if current.maximum != before.maximum else self.final_maximum
        return replace(
            self,
            observed_sizes=current,
            surge=max(0, min(surge, current.desired - current.minimum)),
            final_minimum=minimum,
            final_maximum=max(minimum, maximum),
        )

    def build_summary(self) -> dict[str, Any]:
        return {
            "started": datetime.fromtimestamp(self.started_at, UTC).isoformat(timespec="seconds"),
            "extra_instances": self.surge,
            "max_size": self.final_maximum,
            "suspended_processes": sorted(self.suspended_processes),
            "protected_instances": sorted(self.protected_ids - set(self.terminated_ids)),
        }

    def to_record(self) -> dict[str, Any]:
        return {name: sorted(value) if isinstance(value, frozenset) else value for name, value in asdict(self).items()}


def create_journal(group: Group, started_at: float) -> Journal:
    return Journal(started_at, group.sizes.minimum, group.sizes.maximum, group.sizes, created_at=group.created_at)


def parse_journal(record: Record) -> Journal:
    return decode_dataclass(Journal, record.content)


def open_journal_store(client: KubernetesClient) -> RecordStore:
    advice = (
        "After deleting it, reset the group's sizes, suspended processes and scale-in protection by hand, and run the "
        "abort playbook."
    )
    return RecordStore(client, "roll", FORMAT_VERSION, Journal, advice, {1: migrate_journal})
