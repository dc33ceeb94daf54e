"""Changes of a group's desired capacity, and the waits for the launches that follow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._aws.consistency import STALE_READ_SECONDS
from ..._aws.model import Sizes
from ..._drift import list_drift_reasons, sum_capacity, sum_capacity_by_zone
from ..capacity.group_state import GroupState
from ..drain.soak import get_soak_timeout
from ..drain.traffic import add_deregistration_delay
from ..model.actions import ResizeGroup, SetProtection, TerminateWarmInstances
from ..model.decision import Effect, UpdateJournal
from ..model.journal import PendingWrite
from ..model.waits import Timeout, Wait, WaitKey, WaitReason

_FAILING_LAUNCH_TIMEOUT = Timeout(120, "120 s of failing launches")
"""Auto Scaling takes up to a minute to retry, in another zone or with another instance type."""
_MAX_RELAUNCHES = 15


def plan_resize(state: GroupState, sizes: Sizes) -> list[Effect]:
    is_lowered = sizes.desired < state.journal.observed_sizes.desired
    return [
        *(_protect_booting_instances(state) if is_lowered else ()),
        UpdateJournal(state.name, lambda journal: journal.begin_write(PendingWrite(sizes))),
        ResizeGroup(state.name, state.journal.observed_sizes, sizes),
    ]


def get_reduced_sizes(state: GroupState, desired: int) -> Sizes:
    """Lower the maximum by the same amount, as far as this run raised it, so that a later read confirms the write."""
    current = state.journal.observed_sizes
    added_maximum = max(0, current.maximum - state.journal.final_maximum)
    return Sizes(current.minimum, current.maximum - min(added_maximum, current.desired - desired), desired)


def find_next_sizes(state: GroupState, new_slot_count: int) -> Sizes | None:
    current, bounds = state.journal.observed_sizes, state.target.bounds
    if bounds and state.is_shrinking and bounds.minimum < current.minimum:
        return replace(current, minimum=bounds.minimum)
    if added_capacity := new_slot_count * state.node_weight:
        # Raising the maximum too keeps the autoscaler's headroom, and lets a later read confirm the write.
        return Sizes(current.minimum, current.maximum + added_capacity, current.desired + added_capacity)
    unneeded_capacity = min(
        state.unlaunched_capacity,
        -state.get_shortfall(balance_zones=state.is_replacing),
        current.desired - state.target_capacity,
    )
    return get_reduced_sizes(state, current.desired - unneeded_capacity) if unneeded_capacity > 0 else None


def plan_warm_pool_refresh(state: GroupState) -> TerminateWarmInstances | Wait | None:
    """The group must not grow until this returns None, as AWS would draw an outdated instance from the pool."""
    outdated = [
        instance
        for instance in state.snapshot.warm_instances.get(state.name, ())
        if "Terminat" not in instance.state
        and not instance.is_retained
        and list_drift_reasons(state.group.launch, instance)
    ]
    if running_ids := frozenset(instance.id for instance in outdated if not instance.is_shut_down):
        return TerminateWarmInstances(state.name, running_ids)
    if not outdated:
        return None
    return Wait(
        WaitKey(WaitReason.TERMINATION, state.name),
        f"{state.group.name}: AWS to remove {len(outdated)} terminated instances from the warm pool",
        state.spec.options.get_ready_timeout(),
        "Check that the HealthCheck and ReplaceUnhealthy processes are not suspended, or raise ready_timeout.",
    )


def plan_relaunch(state: GroupState) -> Iterator[Effect]:
    """AWS picks the zone of a launch. Replace a surge instance in a zone where no blocked drain needs it."""
    capacity_by_zone = sum_capacity_by_zone(state.active_instances)
    highest_capacity = max(capacity_by_zone.values(), default=0)
    candidates = [instance for instance in state.new_instances if capacity_by_zone[instance.zone] == highest_capacity]
    if candidates and not state.is_launching and state.journal.relaunch_count < _MAX_RELAUNCHES:
        instance = min(candidates, key=lambda candidate: len(state.list_pods_to_evict(candidate)))
        reason = f"launched in {instance.zone}, while a volume or a pod needs another zone"
        yield UpdateJournal(
            state.name,
            lambda journal: replace(
                journal,
                replacement_reasons={**journal.replacement_reasons, instance.id: reason},
                relaunch_count=journal.relaunch_count + 1,
            ),
        )


def build_progress_wait(state: GroupState, active_states: Sequence[GroupState]) -> Wait:
    """The watchdog that ends a run which no other timeout covers."""
    options = state.spec.options
    timeout = Timeout(
        options.ready_timeout + options.drain_timeout + 2 * STALE_READ_SECONDS,
        f"ready_timeout={options.ready_timeout} plus drain_timeout={options.drain_timeout}",
    )
    gate_seconds = options.ready_timeout * options.has_gates + options.command_timeout * len(options.command_options)
    if added_seconds := gate_seconds + get_soak_timeout(options):
        timeout = Timeout(
            timeout.seconds + added_seconds, f"{timeout.origin} plus {added_seconds} s for gates and hooks"
        )
    progress = (sum(len(other.instances_to_remove) for other in active_states), state.journal.relaunch_count)
    return Wait(
        WaitKey(WaitReason.PROGRESS, state.name, progress),
        f"{state.group.name}: the next termination (desired capacity {state.baseline_capacity}, running capacity "
        f"{sum_capacity(state.active_instances)}, available nodes {len(state.available_ids)})",
        add_deregistration_delay(timeout, max(active_states, key=lambda other: other.target.deregistration_delay)),
        "Run `kubectl get nodes` and restore those that are cordoned or not Ready, or raise max_unavailable.",
    )


def list_launch_waits(state: GroupState, *, is_run_progressing: bool) -> list[Wait]:
    """While other nodes boot or drain, a missing launch has no timeout: each termination frees quota and addresses."""
    if not (state.is_replacing and state.is_launching):
        return []
    timeout = state.spec.options.get_ready_timeout()
    if state.strategy.must_stay_registered(state.spec):  # The old instance keeps etcd's volumes until it stops.
        timeout = add_deregistration_delay(timeout, state)
    advice = "Check the group's image, user data and network, or raise ready_timeout."
    waits = [
        Wait(
            WaitKey(WaitReason.STARTUP, instance_id),
            f"new instance {state.snapshot.workloads.format_instance(instance_id)} {blocker.condition}",
            blocker.timeout or timeout,
            blocker.advice or advice,
        )
        for instance_id, blocker in state.starting_instances.items()
    ]
    if state.unlaunched_capacity:
        wait = _build_capacity_wait(state, timeout)
        waits.append(
            replace(wait, key=WaitKey(WaitReason.LAUNCH, state.name), timeout=None) if is_run_progressing else wait
        )
    is_starved = state.name in state.snapshot.launch_failures and not state.new_instances
    if not state.journal.launch_verified and not (is_starved and is_run_progressing):
        # A health check or a lifecycle hook may replace every instance before its own timeout expires.
        key = WaitKey(WaitReason.LAUNCH_VERIFICATION, state.name, state.journal.launch_fingerprint)
        description = f"{state.group.name}: a first working node ({waits[-1].description})"
        waits.append(Wait(key, description, Timeout(timeout.seconds + STALE_READ_SECONDS, timeout.origin), advice))
    return waits


def _protect_booting_instances(state: GroupState) -> Iterator[Effect]:
    """If the launch that is cancelled has just succeeded, AWS must not select one that has joined in the meantime."""
    instances = (instance for instance in state.active_instances if instance.state == "InService")
    if instance_ids := frozenset(instance.id for instance in instances if not instance.protected):
        yield SetProtection(state.name, instance_ids)
        yield UpdateJournal(
            state.name, lambda journal: replace(journal, protected_ids=journal.protected_ids | instance_ids)
        )


def _build_capacity_wait(state: GroupState, timeout: Timeout) -> Wait:
    description = f"{state.group.name}: AWS to launch {state.unlaunched_capacity} more"
    if failure := state.snapshot.launch_failures.get(state.name):
        description += f" (AWS reports: {failure})"
        timeout = timeout if state.journal.launch_verified else min(timeout, _FAILING_LAUNCH_TIMEOUT)
    key = WaitKey(WaitReason.LAUNCH, state.name, (bool(failure), len(state.new_instances)))
    return Wait(key, description, timeout, "Check the account's quotas and EC2 capacity, or give other machine_types.")
