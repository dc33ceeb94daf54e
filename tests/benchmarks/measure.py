"""Measures the time, CPU, memory and requests of one ansible-playbook run."""

import json
import statistics
import sys
import time
from dataclasses import astuple, dataclass

from tests import environments

from . import meter


@dataclass(frozen=True)
class RunMetrics:
    seconds: float
    cpu: float  # of ansible-playbook and all that it started, and not of the lab
    peak_megabytes: float  # of the largest of those processes
    aws: int
    kubernetes: int
    writes: int
    changed: int

    def __str__(self):
        return (
            f"{self.seconds:.2f} s, CPU {self.cpu:.2f} s, {self.peak_megabytes:.0f} MB, requests {self.aws} AWS and "
            f"{self.kubernetes} Kubernetes, writes {self.writes}, changed {self.changed}"
        )


def measure_playbook(lab, options, playbook, variables=None, **settings):
    """With --peer, our own runs use the peer's Python and ansible-core too."""
    metrics_file, call_count = lab.directory / "metrics.json", len(lab.calls.all)
    latency_hook = lab.calls.add_before_hook(lambda call: time.sleep(options.latency))
    env = {"PATH": environments.get_search_path("peer" if options.peer else None)}
    wrapper_command = [sys.executable, "-I", meter.__file__, metrics_file]
    run = lab.run_playbook(playbook, variables, env=env, wrapper_command=wrapper_command, timeout=3600, **settings)
    lab.calls.remove(latency_hook)
    if run.rc:
        raise SystemExit(run.output)
    calls = lab.calls.all[call_count:]
    kubernetes = sum(call.service == "kubernetes" for call in calls)
    return RunMetrics(
        **json.loads(metrics_file.read_text()),
        aws=len(calls) - kubernetes,
        kubernetes=kubernetes,
        writes=sum(call.write for call in calls),
        changed=run.stats.get("changed", 0),
    )


def measure_medians(lab, options, playbooks, variables=None, **settings):
    """For runs that can be repeated. They are interleaved, so that background load affects all of them equally."""
    rounds = [
        [measure_playbook(lab, options, playbook, variables, **settings) for playbook in playbooks]
        for _ in range(options.runs)
    ]
    return [
        RunMetrics(*map(statistics.median_low, zip(*map(astuple, samples), strict=True)))
        for samples in zip(*rounds, strict=True)
    ]


def write_playbook(lab, *tasks):
    """A playbook on localhost, from pairs of a module and its arguments."""
    steps = [{module: arguments} for module, arguments in tasks]
    path = lab.directory / f"play-{time.monotonic_ns()}.yml"
    path.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": steps}]))
    return path
