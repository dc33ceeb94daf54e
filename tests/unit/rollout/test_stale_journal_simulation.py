"""A stale journal shrinks no simulated group, and the simulation notices an engine that trusts one."""

from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.journal import Journal

from tests.simulation.cluster import InvariantViolation
from tests.simulation.rollout import simulate_rollout
from tests.simulation.scenario import Scenario
from tests.simulation.stale_journals import INTERVENTIONS


def count_interventions(intervention, change):
    scenarios = (
        Scenario(seed, (3,), change=change, surge=2, crashes=1, intervention=intervention) for seed in range(8)
    )
    return sum(len(simulate_rollout(scenario).intervened_groups) for scenario in scenarios)


def adopt_and_keep_surge(journal, group, adopt=Journal.adopt_sizes):
    return replace(adopt(journal, group), surge=journal.surge)


@pytest.mark.parametrize("change", ["image", "abort"])
@pytest.mark.parametrize("intervention", INTERVENTIONS)
def test_a_stale_journal_breaks_no_promise(intervention, change):
    assert count_interventions(intervention, change) > 0


@pytest.mark.parametrize(
    ("intervention", "method_name", "mutated_method"),
    [
        ("terminate old", "adopt_sizes", adopt_and_keep_surge),
        ("recreate with surged sizes", "is_for_group", lambda *_: True),
    ],
)
def test_an_engine_that_trusts_a_stale_journal_is_caught(intervention, method_name, mutated_method, monkeypatch):
    monkeypatch.setattr(Journal, method_name, mutated_method)
    with pytest.raises(InvariantViolation, match="stale journal"):
        count_interventions(intervention, "abort")
