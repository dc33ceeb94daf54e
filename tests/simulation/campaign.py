"""Many simulated rolls, drawn by Hypothesis from a fixed seed."""

import zlib
from collections import Counter
from dataclasses import replace

from hypothesis import HealthCheck, Phase, given, seed, settings

from .rollout import simulate_rollout
from .scenario import generate_scenarios


def run_campaign(rolls, max_nodes, random_seed=0, *, shrink=True, shard_index=0, shard_count=1, **fixed):
    """Every shard draws the same scenarios, and simulates its own part of them."""
    totals = Counter()
    phases = [Phase.generate, *([Phase.shrink] if shrink and max_nodes < 100 else [])]

    @seed(random_seed)
    @settings(
        max_examples=rolls,
        deadline=None,
        database=None,
        phases=phases,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(generate_scenarios(max_nodes))
    def check_scenario(scenario):
        if zlib.crc32(repr(scenario).encode()) % shard_count != shard_index:
            return
        rollout = simulate_rollout(replace(scenario, **fixed))
        totals.update(rolls=1, nodes=sum(scenario.sizes), writes=rollout.cluster_client.writes)

    check_scenario()
    return totals
