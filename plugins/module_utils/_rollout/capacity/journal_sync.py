"""Updates a group's journal from a snapshot, and detects reads that may be stale."""

from collections.abc import Container, Hashable
from dataclasses import replace

from ..._aws.consistency import STALE_READ_SECONDS
from ..._aws.model import Group, Sizes
from ..._drift import find_drifted_instances, list_drift_reasons
from ..model.actions import DeleteTag, ResizeGroup
from ..model.decision import Effect
from ..model.journal import Journal, PendingWrite
from ..model.size_request import SIZE_REQUEST_TAG
from ..model.snapshot import ClusterSnapshot
from ..model.spec import GroupTarget, Mode, RolloutSpec, compute_fingerprint
from ..model.waits import Timeout, Wait, WaitKey, WaitReason
from .group_state import GroupState

_NEW_DEFINITION_TIMEOUT = Timeout(60, "60 s")
_OUTDATED_LAUNCH_TIMEOUT = Timeout(STALE_READ_SECONDS + 1, f"{STALE_READ_SECONDS + 1} s")


def reconcile_journal(name: str, snapshot: ClusterSnapshot, spec: RolloutSpec) -> tuple[GroupState, list[Effect]]:
    group, target = snapshot.groups[name], spec.targets[name]
    is_updating = snapshot.definitions_written and spec.mode is Mode.UPDATE
    effects: list[Effect] = []
    journal, wait = _reconcile_sizes(snapshot.journals[name], group, snapshot)
    if not wait and is_updating:
        wait = _find_definition_wait(journal, group, target, snapshot)
    if not snapshot.definitions_written and group.tags.get(SIZE_REQUEST_TAG) == journal.applied_request:
        effects.append(DeleteTag(name, SIZE_REQUEST_TAG))
    if not wait and snapshot.definitions_written and not (is_updating and target.bounds):
        if sizes := _find_sizes_to_restore(journal, group):
            effects.append(ResizeGroup(name, journal.observed_sizes, sizes))
            journal = journal.begin_write(PendingWrite(sizes))
            description = f"{group.name}: AWS to restore min_size={sizes.minimum} and desired_capacity={sizes.desired}"
            wait = Wait(WaitKey(WaitReason.CAPACITY_RESTORE, name, sizes), description)
        else:
            journal = journal.apply_size_request(group)
    drift_reasons = find_drifted_instances(group, snapshot.workloads.nodes)
    if not wait and is_updating:
        journal, wait = _track_launch_spec(journal, group, target, snapshot, drift_reasons.keys())
    state = GroupState(snapshot, spec, group, target, journal, drift_reasons, has_stale_read=bool(wait))
    if wait:
        return state, [*effects, wait]
    return replace_journal(state, _prune_journal(state)) if snapshot.definitions_written else state, effects


def replace_journal(state: GroupState, journal: Journal) -> GroupState:
    """An equal journal keeps `state`, and so its cached properties."""
    return state if journal is state.journal or journal == state.journal else replace(state, journal=journal)


def record_launch_spec(journal: Journal, group: Group, snapshot: ClusterSnapshot) -> Journal:
    """Return `journal` for the current definition of `group`, which is not verified yet."""
    preexisting_ids, changed_at = frozenset(instance.id for instance in group.current_instances), 0.0
    if journal.launch_fingerprint:
        # An earlier attempt at the same definition may have launched instances that can still verify it.
        known_ids = snapshot.workloads.nodes.keys() | journal.initially_unavailable_ids
        preexisting_ids -= {
            instance.id
            for instance in group.current_instances
            if instance.id not in known_ids and not list_drift_reasons(group.launch, instance)
        }
        changed_at = snapshot.now
    return replace(
        journal,
        launch_fingerprint=compute_fingerprint(group.launch),
        launch_changed_at=changed_at,
        preexisting_instance_ids=preexisting_ids,
        launch_verified=False,
    )


def _find_stale_read_wait(group: Group, snapshot: ClusterSnapshot, value: Hashable, condition: str) -> Wait | None:
    """Return None once the unexpected `value` has been read for longer than a read can be stale."""
    key = WaitKey(WaitReason.STALE_READ, group.asg_name, value)
    return None if snapshot.get_wait_duration(key) >= STALE_READ_SECONDS else Wait(key, f"{group.name}: {condition}")


def _reconcile_sizes(journal: Journal, group: Group, snapshot: ClusterSnapshot) -> tuple[Journal, Wait | None]:
    journal = journal.rebase_on_group(group)
    if write := journal.pending_write:
        is_visible = journal.is_write_visible(group)
        if (not is_visible or _may_predate_launch(journal, group, write.instance, snapshot.now)) and (
            wait := _find_stale_read_wait(group, snapshot, (write, is_visible), "AWS to show the last write")
        ):
            return journal, wait
        journal = journal.resolve_write(group)
    if group.sizes != journal.observed_sizes:
        change = (journal.observed_sizes, group.sizes)
        if wait := _find_stale_read_wait(group, snapshot, change, "AWS to confirm sizes that another writer set"):
            return journal, wait
        journal = journal.adopt_sizes(group)
    return journal, None


def _may_predate_launch(journal: Journal, group: Group, instance_id: str | None, now: float) -> bool:
    """A read from before an instance's launch omits it, just as one from after its termination does."""
    if instance_id is None or any(instance.id == instance_id for instance in group.instances):
        return False
    return instance_id in journal.launched_ids or now < journal.started_at + STALE_READ_SECONDS


def _find_definition_wait(
    journal: Journal, group: Group, target: GroupTarget, snapshot: ClusterSnapshot
) -> Wait | None:
    fingerprint = compute_fingerprint(group.launch)
    is_unchanged = fingerprint == journal.launch_fingerprint
    if journal.launch_fingerprint == target.superseded_fingerprint:
        key = WaitKey(WaitReason.NEW_DEFINITION, group.asg_name)
        description = f"{group.name}: AWS to show the new definition"
        return Wait(key, description, _NEW_DEFINITION_TIMEOUT, "Run the command again.") if is_unchanged else None
    if is_unchanged:
        return None
    return _find_stale_read_wait(group, snapshot, fingerprint, "AWS to confirm a definition that another writer set")


def _find_sizes_to_restore(journal: Journal, group: Group) -> Sizes | None:
    """Return sizes raised to the minimum from before an abandoned shrink, and to an operator's size request."""
    current, request = journal.observed_sizes, journal.get_new_size_request(group)
    bounds = request.lower_bounds if request else Sizes(0, 0, 0)
    minimum = max(current.minimum, journal.final_minimum, bounds.minimum)
    desired = max(current.desired, minimum, bounds.desired)
    if (minimum, desired) == (current.minimum, current.desired):
        return None
    return Sizes(minimum, max(current.maximum, desired), desired)


def _track_launch_spec(
    journal: Journal, group: Group, target: GroupTarget, snapshot: ClusterSnapshot, drifted_ids: Container[str]
) -> tuple[Journal, Wait | None]:
    """A changed definition must be verified again. One that launches outdated instances would loop forever."""
    if compute_fingerprint(group.launch) != journal.launch_fingerprint:
        return record_launch_spec(journal, group, snapshot), None
    for instance in group.current_instances:
        if (
            instance.id not in drifted_ids
            or instance.id in journal.preexisting_instance_ids
            or not instance.launched_at
        ):
            continue
        reasons = ", ".join(list_drift_reasons(group.launch, instance))
        if reasons and instance.launched_at < journal.launch_changed_at + STALE_READ_SECONDS:
            # Its launch was in progress when the definition changed.
            journal = replace(journal, preexisting_instance_ids=journal.preexisting_instance_ids | {instance.id})
        elif reasons and target.replaces_drifted:
            name = snapshot.workloads.format_instance(instance.id)
            return journal, Wait(
                WaitKey(WaitReason.OUTDATED_LAUNCH, instance.id),
                f"{group.name}: a launch that matches its definition; new instance {name} is outdated ({reasons})",
                _OUTDATED_LAUNCH_TIMEOUT,
                "Find what overrides the group's launch template, then rerun.",
            )
    return journal, None


def _prune_journal(state: GroupState) -> Journal:
    journal = state.journal
    current_ids = {instance.id for instance in state.group.current_instances}
    terminating_ids = {instance.id for instance in state.group.instances} - current_ids
    # A stale read may omit an instance whose Node is Ready, or a new one whose Node is not Ready yet.
    nodes = state.snapshot.workloads.nodes
    running_ids = {instance_id for instance_id, node in nodes.items() if node.ready}
    running_ids |= journal.launched_ids - (journal.registered_ids - nodes.keys())
    return journal.update_fields(
        launch_verified=journal.launch_verified or state.has_working_new_instance,
        initially_unavailable_ids=(journal.initially_unavailable_ids & current_ids) - state.available_ids,
        # `adopt_sizes` has already accounted for an instance that another writer removed.
        protected_ids=journal.protected_ids & (current_ids | (running_ids - terminating_ids)),
    )
