"""`soak_time`: one node is drained alone, and its moved pods and the gates are watched before any other drain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..capacity.group_state import GroupState
from ..gates.external import watch_gates
from ..model.decision import Effect, UpdateJournal
from ..model.request import RolloutOptions
from ..model.spec import Mode
from ..model.waits import Timeout, Wait, WaitKey, WaitReason
from .workload_health import WorkloadHealth

_SOAK_KEY = WaitKey(WaitReason.SOAK, "")


@dataclass(frozen=True)
class SoakStatus:
    max_drains: int | None = None
    """1 until the first node is terminated, 0 during the soak, and None afterwards."""
    watched_groups: frozenset[str] = frozenset()
    """Their journals list the moved workloads, and must stay open."""
    effects: Sequence[Effect] = ()


def plan_soak(states: Sequence[GroupState], health: WorkloadHealth) -> SoakStatus:
    """`states` are the groups of one role."""
    if not any(map(_needs_soak, states)) or any(state.journal.soak_completed for state in states):
        return SoakStatus()
    snapshot, options = states[0].snapshot, states[0].spec.options
    watched_groups = frozenset(state.name for state in states if _has_terminated_old_node(state))
    if not watched_groups:
        return SoakStatus(max_drains=1)
    effects = list(watch_gates(snapshot, options)) if options.has_gates else []
    # The timer restarts whenever its wait is absent from a decision.
    if not (health.degraded_workloads or any(isinstance(effect, Wait) for effect in effects)):
        remaining_seconds = options.soak_time - snapshot.get_wait_duration(_SOAK_KEY)
        if remaining_seconds <= 0:
            effects = [
                UpdateJournal(state.name, lambda journal: replace(journal, soak_completed=True)) for state in states
            ]
        else:
            description = f"soak_time={options.soak_time} to pass after the first node ({remaining_seconds:.0f} s left)"
            effects.append(Wait(_SOAK_KEY, description))
    return SoakStatus(0, watched_groups, [*effects, _build_limit_wait(options)])


def get_soak_timeout(options: RolloutOptions) -> int:
    """Allows a soak that restarts just before its end to complete."""
    return 2 * options.soak_time + options.ready_timeout if options.soak_time else 0


def _needs_soak(state: GroupState) -> bool:
    if not state.spec.options.soak_time or state.spec.mode is not Mode.UPDATE or state.is_stopped:
        return False
    return state.strategy.runs_kubelet and bool(state.instances_to_remove or state.postponed_ids)


def _has_terminated_old_node(state: GroupState) -> bool:
    journal = state.journal
    return not (journal.registered_ids & journal.preexisting_instance_ids).isdisjoint(journal.terminated_ids)


def _build_limit_wait(options: RolloutOptions) -> Wait:
    return Wait(
        WaitKey(WaitReason.SOAK_LIMIT, ""),
        f"the first node's moved pods to stay Ready, and the gates open, for soak_time={options.soak_time}",
        Timeout(get_soak_timeout(options), f"twice soak_time plus ready_timeout={options.ready_timeout}"),
        "No other node was drained. If the new nodes are the cause, run the rollback playbook.",
    )
