"""python -m tests.simulation [ROLLS [SEED]]"""

import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.lab.binaries import CHECKOUT

sys.path.insert(0, str(CHECKOUT / ".cache" / "collections"))

from .campaign import run_campaign
from .rollout import simulate_rollout
from .scenario import Scenario


def count_writes(scenario):
    return simulate_rollout(scenario).cluster_client.writes


rollout_count, seed = (int(value) for value in [*sys.argv[1:3], *("10000", "0")[len(sys.argv[1:3]) :]])
failure_counts = {"crashes": 6, "lost_responses": 0.1, "stale_reads": 0.1, "throttling": 0.1, "reclaims": 3}
failure_counts |= {"deleted_nodes": 0.1, "frozen_cache": "reported", "autoscaler_moves": 3}
total_count, started_at, shard_count = 1, time.monotonic(), os.process_cpu_count()
with ProcessPoolExecutor(shard_count, multiprocessing.get_context("fork")) as pool:
    run_shard = partial(pool.submit, run_campaign, random_seed=seed, shard_count=shard_count)
    shards_by_size = {
        max_nodes: [run_shard(max(1, count), max_nodes, shard_index=index) for index in range(shard_count)]
        for max_nodes, count in ((15, rollout_count), (100, rollout_count // 100), (1000, rollout_count // 2000))
    }
    largest = pool.submit(count_writes, Scenario(seed, (500, 300, 200), surge=50, pods_per_node=1, **failure_counts))
    for max_nodes, shards in shards_by_size.items():
        counts = sum((shard.result() for shard in shards), Counter())
        total_count += counts["rolls"]
        summary = f"{counts['rolls']} rolls, {counts['nodes']} nodes, {counts['writes']} writes"
        print(f"up to {max_nodes} nodes: {summary}", flush=True)
    print(f"1000 nodes under every failure: {largest.result()} writes")
print(f"{total_count} rolls broke no promise in {time.monotonic() - started_at:.0f} s")
