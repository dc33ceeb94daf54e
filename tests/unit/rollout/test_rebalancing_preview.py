"""The up-to-date instances that a preview lists as at risk, and that a rebalance takes before any other."""

from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.capacity.candidates import select_excess_instances
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile.completion import find_rebalance_candidates

from tests.unit.rollout.builders import NEW, OLD, build_group, build_instance, build_nodes, build_state


def parse_instances(text):
    """An id is a zone, `d` for on-demand or `s` for spot, and a number. `!` marks an outdated instance."""
    return [
        build_instance(word.rstrip("!"), OLD if word.endswith("!") else NEW, word[0], spot=word[1] == "s")
        for word in text.split()
    ]


def plan_group(text, base=0, percent=100):
    group = build_group(*parse_instances(text))
    launch = replace(
        group.launch, zones=frozenset("abc"), is_mixed=percent < 100, on_demand_base=base, on_demand_percent=percent
    )
    nodes = build_nodes(*(instance.id for instance in group.instances))
    [state] = build_state(GroupRequest(replace(group, launch=launch)), Workloads(nodes)).group_states
    return state


def advance_state(state, text):
    """Return `state` once the group has the instances of `text`."""
    instances = parse_instances(text)
    launched_ids = frozenset(instance.id for instance in instances) - state.journal.preexisting_instance_ids
    return replace(
        state,
        group=replace(state.group, instances=tuple(instances)),
        journal=replace(state.journal, launched_ids=launched_ids),
        drift_reasons={},
    )


@pytest.mark.parametrize(
    ("instances", "base", "percent", "expected_ids"),
    [
        ("ad1! bd1 cd1", 0, 100, ""),
        ("ad1! bs1! cs1!", 1, 0, ""),
        ("ad1 bs1! cs1", 1, 0, ""),
        ("ad1! as1 bs1 bs2 cs1 cs2", 1, 0, "as1 bs1 cs1"),
        ("ad1 as1! bd1 bs1 cd1 cs1", 0, 50, "ad1 bd1 cd1"),
        ("ad1 ad2 ad3 bd1! cd1", 0, 100, "ad1 ad2"),
        ("ad1 ad2 bd1! bd2 cd1", 0, 100, ""),
    ],
)
def test_at_risk_instances(instances, base, percent, expected_ids):
    assert sorted(plan_group(instances, base, percent).target.at_risk_reasons) == expected_ids.split()


def test_missing_on_demand_instance_replaces_the_runs_own_launch():
    state = advance_state(plan_group("ad1! bs1 cs1", 1, 0), "as0 bs1 cs1")
    assert list(find_rebalance_candidates(state)) == ["as0"]


def test_excess_of_a_zone_is_the_instance_that_the_preview_listed():
    state = plan_group("ad1! as1 bs1 bs2 cs1 cs2", 1, 0)
    state = replace(state, target=replace(state.target, at_risk_reasons={"bs2": "listed"}))
    assert [
        instance.id for instance in select_excess_instances(advance_state(state, "as0 as1 bd0 bs1 bs2 cs1 cs2"))
    ] == ["bs2"]
