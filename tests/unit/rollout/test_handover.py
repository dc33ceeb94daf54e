"""When the engine pauses for a role that changes etcd's membership, and when it is refused for want of one."""

from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import Role
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.handover import HandoverProgress, HandoverStep
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import ClusterSnapshot
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.plan import find_unjoined_group_errors
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.preflight import find_blockers
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile import handovers
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile.decide import decide_actions

from tests.unit.rollout.builders import (
    CONTROL_PLANE_LABELS,
    DRAINING,
    NEW,
    NOW,
    build_group,
    build_instance,
    build_nodes,
    build_state,
)

PINNED = {"tags": {"nodeops.aws/member": "i-1"}, "suspended_processes": frozenset({"AddToLoadBalancer"})}
STARTED = HandoverProgress(is_started=True)


def find_handover(instances, progress, *, is_terminated=False, group_fields=PINNED, durable=False):
    """The roll began with the outdated instance i-1, whose drain is complete."""
    nodes = build_nodes("i-2", "i-3", labels=CONTROL_PLANE_LABELS)
    nodes |= {} if is_terminated else build_nodes("i-1", labels=CONTROL_PLANE_LABELS, **DRAINING)
    original = build_group(build_instance("i-1"), role=Role.CONTROL_PLANE, **group_fields)
    state = build_state(GroupRequest(original), Workloads(nodes), handover=progress)
    journal = replace(state.journals["nodes"], terminated_ids=("i-1",) * is_terminated)
    target = replace(state.spec.targets["nodes"], durable_etcd_data=durable)
    spec = replace(state.spec, voter_count=3, targets={"nodes": target})
    groups = {"nodes": replace(original, instances=tuple(instances))}
    snapshot = ClusterSnapshot(NOW, groups, {"nodes": journal}, Workloads(nodes))
    decision = decide_actions(snapshot, spec)
    arguments = snapshot, spec, decision
    handover = handovers.find_unapproved_termination(*arguments) or handovers.find_pending_join(*arguments)
    return handover and (handover.step, handover.instance_id)


@pytest.mark.parametrize(
    ("progress", "settings", "is_paused"),
    [
        (STARTED, {}, True),
        (HandoverProgress(True, "i-2"), {}, True),
        (HandoverProgress(True, "i-1"), {}, False),
        (STARTED, {"group_fields": {}}, True),
        (STARTED, {"group_fields": {}, "durable": True}, False),
        (STARTED, {"group_fields": {"tags": PINNED["tags"]}}, False),
        (None, {"group_fields": {}}, False),
    ],
)
def test_termination_needs_the_approval_of_that_instance(progress, settings, is_paused):
    expected = (HandoverStep.TERMINATE, "i-1") if is_paused else None
    assert find_handover([build_instance("i-1")], progress, **settings) == expected


@pytest.mark.parametrize(
    ("instances", "is_paused"),
    [
        ([], False),
        ([build_instance("i-4", NEW, state="Pending")], False),
        ([build_instance("i-1", state="Terminating"), build_instance("i-4", NEW)], False),
        ([build_instance("i-4", NEW)], True),
    ],
)
def test_successor_joins_once_it_is_in_service_and_its_predecessor_is_gone(instances, is_paused):
    expected = (HandoverStep.JOIN, "i-4") if is_paused else None
    assert find_handover(instances, STARTED, is_terminated=True) == expected


@pytest.mark.parametrize("is_terminated", [False, True])
@pytest.mark.parametrize("progress", [None, STARTED])
def test_pinned_group_is_refused_without_a_role_that_joins_its_successor(progress, is_terminated):
    group = build_group(build_instance("i-1"), role=Role.CONTROL_PLANE, **PINNED)
    workloads = Workloads(build_nodes("i-1", labels=CONTROL_PLANE_LABELS))
    state = build_state(GroupRequest(group), workloads, handover=progress)
    if is_terminated:
        journals = {"nodes": replace(state.journals["nodes"], terminated_ids=("i-1",))}
        group = replace(group, instances=(build_instance("i-4", NEW),))
        state = build_state(GroupRequest(group), workloads, journals, handover=progress)
    snapshot = ClusterSnapshot(NOW, {"nodes": group}, state.journals, workloads)
    errors = find_blockers([replace(group_state, snapshot=snapshot) for group_state in state.group_states])
    assert any("with control_plane_hosts" in error for error in errors) == (not progress)


@pytest.mark.parametrize(
    ("instance", "progress", "roles", "is_refused"),
    [
        (build_instance("i-4", NEW), HandoverProgress(), Role, True),
        (build_instance("i-1", NEW), HandoverProgress(), Role, False),
        (build_instance("i-4"), HandoverProgress(), Role, False),
        (build_instance("i-4", NEW), HandoverProgress(), [Role.NODE], False),
        (build_instance("i-4", NEW), None, Role, False),
    ],
)
def test_roll_with_nothing_to_replace_is_refused_while_a_node_has_not_joined(instance, progress, roles, is_refused):
    request = GroupRequest(build_group(instance, role=Role.CONTROL_PLANE, **PINNED), roles=frozenset(roles))
    state = build_state(request, Workloads(build_nodes("i-1", labels=CONTROL_PLANE_LABELS)), handover=progress)
    errors = find_unjoined_group_errors([request], state)
    assert ["Run repair_control_plane" in error for error in errors] == [True] * is_refused
