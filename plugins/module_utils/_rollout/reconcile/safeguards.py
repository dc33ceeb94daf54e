"""Sets and removes the suspensions, scale-in protection and Node markers that keep others from disrupting a run."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ..._kubernetes.model import EXCLUDE_FROM_LOAD_BALANCERS, Node
from ..._kubernetes.node_markers import CORDON, EXCLUDE, NO_SCALE_DOWN, TAINT
from ..capacity.group_state import DRAINING, GroupState
from ..capacity.spare_nodes import select_spare_ids
from ..drain.traffic import (
    find_dependent_load_balancer,
    list_reregistration_waits,
    plan_registration,
    uses_elb_health_checks,
)
from ..model.actions import Action, SetNodeMarkers, SetProtection, SetSuspension
from ..model.decision import Effect, UpdateJournal
from ..model.journal import REBALANCING

SCALING_PROCESSES = frozenset({"AlarmNotification", "ScheduledActions"})
_TERMINATING_PROCESSES = REBALANCING | SCALING_PROCESSES
"""Any of these can make AWS terminate an instance of its own choice."""
_HEALTH_CHECK = frozenset({"HealthCheck"})


def protect_group(state: GroupState) -> Iterator[Effect]:
    # A draining node fails its load balancer's health checks, so AWS may replace unhealthy ones only between drains.
    draining_instances = filter(state.is_draining, state.instances) if uses_elb_health_checks(state) else ()
    if exempt_ids := frozenset(instance.id for instance in draining_instances):
        yield UpdateJournal(
            state.name,
            lambda journal: replace(journal, health_check_exempt_ids=journal.health_check_exempt_ids | exempt_ids),
        )
    is_at_risk = bool(exempt_ids or list_reregistration_waits(state))
    suspended_by_run = state.journal.suspended_processes & state.group.suspended_processes
    if not is_at_risk and suspended_by_run & _HEALTH_CHECK:
        yield SetSuspension(state.name, _HEALTH_CHECK, enabled=False)
    required = _TERMINATING_PROCESSES | _HEALTH_CHECK if is_at_risk else _TERMINATING_PROCESSES
    if processes := required - state.group.suspended_processes:
        yield SetSuspension(state.name, processes)
        yield UpdateJournal(
            state.name, lambda journal: replace(journal, suspended_processes=journal.suspended_processes | processes)
        )
    # Booting instances stay unprotected, so that AWS terminates them first if the desired capacity is lowered.
    if instance_ids := frozenset(
        instance.id
        for instance in state.active_instances
        if instance.state == "InService"
        and not instance.protected
        and (state.get_node(instance) or instance.id in state.journal.preexisting_instance_ids)
    ):
        yield SetProtection(state.name, instance_ids)
        yield UpdateJournal(
            state.name, lambda journal: replace(journal, protected_ids=journal.protected_ids | instance_ids)
        )


def release_group(state: GroupState, *, keep_protection: bool) -> Iterator[Action]:
    """With `keep_protection`, AZRebalance stays suspended and the instances stay protected from scale-in."""
    protected_ids = state.journal.protected_ids & {instance.id for instance in state.instances}
    if protected_ids and not keep_protection:
        yield SetProtection(state.name, protected_ids, enabled=False)
    if processes := state.journal.suspended_processes - (REBALANCING if keep_protection else frozenset()):
        yield SetSuspension(state.name, processes, enabled=False)


def mark_nodes(state: GroupState, draining_ids: Collection[str]) -> Iterator[Action]:
    """A cordon, label or annotation that was already there is not this run's to undo, so it gets no marker."""
    spare_ids = select_spare_ids(state, draining_ids)
    for instance in state.instances:
        if not (node := state.get_node(instance)):
            continue
        markers = set()
        if NO_SCALE_DOWN in node.markers or not node.scale_down_disabled:
            markers.add(NO_SCALE_DOWN)
        is_outdated = state.is_replacing and instance.id in state.drift_reasons
        if is_outdated or instance.id in state.termination_reasons or instance.id in spare_ids:
            markers.add(TAINT)
        if instance.id in draining_ids:
            markers.add(DRAINING)
            if CORDON in node.markers or not node.cordoned:
                markers.add(CORDON)
            is_unlabelled = EXCLUDE_FROM_LOAD_BALANCERS not in node.labels
            if EXCLUDE in node.markers or (
                is_unlabelled and not find_dependent_load_balancer(state, instance, draining_ids)
            ):
                markers.add(EXCLUDE)
        yield from _set_markers(state, node, frozenset(markers))


def unmark_nodes(state: GroupState) -> Iterator[Action]:
    for node in filter(None, map(state.get_node, state.instances)):
        yield from _set_markers(state, node, frozenset())
    yield from (SetNodeMarkers(node, frozenset()) for node in list_detached_nodes(state) if node.markers)


def list_detached_nodes(state: GroupState) -> list[Node]:
    """Return the Nodes of instances that this change protected, and that AWS no longer lists in the group."""
    missing_ids = sorted(state.journal.get_missing_ids(state.group))
    return list(filter(None, map(state.snapshot.workloads.nodes.get, missing_ids)))


def _set_markers(state: GroupState, node: Node, markers: frozenset[str]) -> Iterator[Action]:
    if DRAINING in node.markers - markers:
        yield from plan_registration(state, node.instance_id)
    if markers != node.markers or (CORDON in markers and not node.cordoned):
        yield SetNodeMarkers(node, markers)
