"""The engine keeps its promises in simulated rolls, and the simulation notices when it does not."""

from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.capacity import journal_sync
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.capacity.group_state import GroupState
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.drain import disruption
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.drain.evictions import EvictionPlanner
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.drain.node_drain import DrainStatus
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.journal import Journal
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile import completion, safeguards, terminations

from tests.simulation import cluster_client
from tests.simulation.campaign import run_campaign
from tests.simulation.cluster import InvariantViolation
from tests.simulation.rollout import simulate_rollout
from tests.simulation.scenario import Scenario


def test_small_rolls_break_no_promise():
    assert run_campaign(150, 15)["rolls"] >= 150


def test_large_roll_with_every_failure_breaks_no_promise():
    failures = {"crashes": 4, "lost_responses": 0.1, "stale_reads": 0.1, "throttling": 0.1, "reclaims": 3}
    rollout = simulate_rollout(Scenario(sizes=(50, 30, 20), surge=10, pods_per_node=1, autoscaler_moves=3, **failures))
    assert rollout.cluster_client.writes > 500


@pytest.mark.parametrize("surge", [0, 2])
def test_broken_definition_is_reverted_after_any_crash(surge):
    limits = {"surge": surge, "unavailable": int(not surge)}
    for seed in range(25):
        simulate_rollout(
            Scenario(
                seed, sizes=(4, 2), has_broken_image=True, crashes=3, lost_responses=0.1, stale_reads=0.1, **limits
            )
        )


@pytest.mark.parametrize("change", ["image", "abort"])
@pytest.mark.parametrize("deployment_changes", [0, 3])
def test_pod_surge_survives_a_crash_at_any_write(change, deployment_changes):
    workloads = {"replicas": 1, "budgets": (None, "minAvailable"), "deployment_changes": deployment_changes}
    for seed in range(40):
        simulate_rollout(Scenario(seed, sizes=(2,), change=change, crashes=1, lost_responses=0.1, **workloads))


def test_pod_that_turns_ready_after_the_read_is_not_evicted_as_unready():
    workloads = {"pods_per_node": 3, "replicas": 1, "deployment_changes": 1}
    failures = {"stale_reads": 0.3, "reclaims": 1, "deleted_nodes": 0.3}
    simulate_rollout(Scenario(20, (12,), 1, surge="auto", unavailable=2, drain_ahead=True, **workloads, **failures))


def test_read_from_before_a_launch_does_not_confirm_a_lost_termination():
    failures = {"lost_responses": 0.3, "stale_reads": 0.3, "throttling": 0.1, "reclaims": 3, "deleted_nodes": 0.3}
    failures |= {"frozen_cache": "silent", "intervention": "terminate old"}
    options = {"surge": "auto", "unavailable": 1, "drain_ahead": True, "soak_time": 20, "window": 5}
    simulate_rollout(Scenario(39383, (4, 5), 4, "replace all", budgets=(None,), **options, **failures))


def test_shrink_reselects_instances_after_reclaims_shift_zones():
    failures = {"crashes": 2, "lost_responses": 0.1, "stale_reads": 0.3, "reclaims": 3}
    rollout = simulate_rollout(Scenario(463029, (9,), change="shrink", unavailable=2, pods_per_node=1, **failures))
    assert sorted(rollout.cluster.groups["g0"].count_by_zone().values()) == [1, 2, 2]


def test_roll_evens_out_zones_that_reclaims_shifted_at_the_end_of_a_shrink():
    failures = {"lost_responses": 0.3, "stale_reads": 0.3, "reclaims": 2, "autoscaler_moves": 2, "has_commands": True}
    limits = {"surge": 0, "concurrent_drains": 1, "unavailable": 2}
    rollout = simulate_rollout(Scenario(15370503, (12,), 2, "shrink", pods_per_node=1, **limits, **failures))
    assert rollout._may_replace
    assert sorted(rollout.cluster.groups["g0"].count_by_zone().values()) == [3, 3]


def overstate_spare_capacity(original=GroupState.get_spare_capacity):
    return lambda state, *, for_pods: original(state, for_pods=for_pods) + 1


def ignore_zones(original=GroupState.get_shortfall):
    return lambda state, *, balance_zones: original(state, balance_zones=False)


def keep_markers(state, node, markers, set_markers=safeguards._set_markers):
    return set_markers(state, node, markers or node.markers)


def return_none(*_):
    return None


NO_TERMINATION_CHECK = (cluster_client, "confirm_termination", return_none)
MUTATIONS = {
    "terminates without waiting for pods": (
        "drained first",
        [(terminations, "drain_node", lambda *_: DrainStatus(is_complete=True)), NO_TERMINATION_CHECK],
    ),
    "ignores zones": (
        "drained first",
        [(GroupState, "get_shortfall", ignore_zones()), (completion, "find_rebalance_candidates", lambda _: {})],
    ),
    "takes one node too many": ("within limits", [(GroupState, "get_spare_capacity", overstate_spare_capacity())]),
    "does not count the surge of other groups": ("within limits", [(GroupState, "surge_slots", 0)]),
    "evicts before the definition is verified": (
        "verified before eviction",
        [(GroupState, "is_launch_verified", True)],
    ),
    "assumes that an unanswered write was lost": ("", [(Journal, "is_write_visible", lambda *_: False)]),
    "does not journal its surge": (
        "",
        [(Journal, "to_record", lambda journal, save=Journal.to_record: save(replace(journal, surge=0)))],
    ),
    "believes stale reads": ("", [(journal_sync, "STALE_READ_SECONDS", 0)]),
    "has no implicit budget": ("keeps serving", [(EvictionPlanner, "_can_spare_another", lambda *_: True)]),
    "does not surge pods": ("keeps serving", [(disruption, "find_surge_conflict", lambda *_: "mutation")]),
    "evicts a released pod at once": ("keeps serving", [(EvictionPlanner, "_check_released_pod", return_none)]),
    "leaves its markers": (
        "nothing left behind",
        [(safeguards, "_set_markers", keep_markers)],
    ),
}
# Few random scenarios can break this promise at all.
REQUIRED_FIELDS = {
    "verified before eviction": {"change": "image", "unavailable": 1, "autoscaler_moves": 0},
    "keeps serving": {"budgets": (None,), "pods_per_node": 2},
}


@pytest.mark.extended_variants
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_engine_mutation_is_detected(mutation, monkeypatch):
    promise, patches = MUTATIONS[mutation]
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(InvariantViolation, match=promise or "within limits|nothing left behind|drained first"):
        run_campaign(1000, 15, shrink=False, deleted_nodes=0, frozen_cache="", **REQUIRED_FIELDS.get(promise, {}))


# The broken promise, the scenario's fields, and the patches.
UNREGISTERED_MUTATIONS = {
    "treats a missing Node as permission": (
        "drained first|fails closed",
        {"deleted_nodes": 1},
        [(GroupState, "find_unregistered_risk", return_none), NO_TERMINATION_CHECK],
    ),
    "does not journal which instances were Nodes": (
        "fails closed",
        {"deleted_nodes": 0.3, "pods_per_node": 0},
        [(GroupState, "_has_lost_node", return_none)],
    ),
    "trusts a frozen cache": ("drained first|fails closed", {"frozen_cache": "silent"}, [NO_TERMINATION_CHECK]),
    "terminates unregistered instances together": (
        "one at a time",
        {"has_broken_image": True, "autoscaler_moves": 3},
        [(terminations, "_find_previous_termination", return_none)],
    ),
}


@pytest.mark.parametrize("mutation", UNREGISTERED_MUTATIONS)
def test_unregistered_instance_mutation_is_detected(mutation, monkeypatch):
    promise, fields, patches = UNREGISTERED_MUTATIONS[mutation]
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(InvariantViolation, match=promise):
        for seed in range(100):
            scenario = Scenario(seed, sizes=(4,), surge=2, **fields)
            simulate_rollout(scenario)
    monkeypatch.undo()
    simulate_rollout(scenario)
