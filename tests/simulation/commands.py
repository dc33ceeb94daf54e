"""Gate checks and hooks in virtual time, with the promises on gates, hooks, soak_time and stop_at."""

from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.commands import (
    CommandStatuses,
    GateResult,
    HookKey,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.option_values import CommandOption

from .cluster import InvariantViolation

_REACTION_SECONDS = 0.5  # From a snapshot to the last write of its decision.


class SimulatedCommands:
    def __init__(self, cluster, scenario):
        self._cluster, self._scenario = cluster, scenario
        self.is_gate_open, self.will_hook_fail = lambda: True, lambda key: False
        self.stop_time = None
        self.drain_times, self.termination_times, self.evicted_node_names = {}, {}, set()
        self._succeeded_hooks, self._gate_passed_at = set(), None
        self.reset()

    def reset(self):
        """The commands of the previous process report to objects that nothing reads."""
        self._gate_checks, self._running_hooks, self._hook_failures = [], set(), {}

    def get_statuses(self):
        now, ended = self._cluster.now, [check for check in self._gate_checks if "end" in check]
        result = GateResult(ended[-1]["failure"], now - ended[-1]["start"], now - ended[-1]["end"]) if ended else None
        is_checking = len(ended) < len(self._gate_checks)
        return CommandStatuses(result, is_checking, frozenset(self._running_hooks), dict(self._hook_failures))

    def start_gate_check(self):
        check = {"start": self._cluster.now}

        def end_check():
            check.update(end=self._cluster.now, failure=None if self.is_gate_open() else "gate_command exited with 1")
            self._gate_passed_at = None if check["failure"] else self._cluster.now

        self._gate_checks = [*self._gate_checks[-1:], check]
        self._cluster.call_later(self._cluster.random.uniform(0.1, 2), end_check)

    def start_hook(self, action):
        key, running_hooks, failures = (
            HookKey(action.option, action.instance.id),
            self._running_hooks,
            self._hook_failures,
        )
        if key in running_hooks:
            raise InvariantViolation(f"hooks: {key} was started twice")

        def end_hook():
            running_hooks.remove(key)
            failures[key] = "it exited with 1" if self.will_hook_fail(key) else None
            self._succeeded_hooks.update(() if failures[key] else [key])

        running_hooks.add(key)
        self._cluster.call_later(self._cluster.random.uniform(0.1, 5), end_hook)

    def on_drain_start(self, name):
        now, is_old = self._cluster.now, name in self._cluster.initial_ids
        self.drain_times[name] = now
        if is_old and self.stop_time and now > self.stop_time + _REACTION_SECONDS:
            raise InvariantViolation(f"stop_at: the drain of {name} started {now - self.stop_time:.1f} s late")
        if is_old and self._scenario.has_commands and now - (self._gate_passed_at or 0) > 10 + _REACTION_SECONDS:
            raise InvariantViolation(f"gates: the drain of {name} started without a recent check")

    def on_eviction(self, pod):
        self.evicted_node_names.add(pod.node)
        self._require_hook(CommandOption.PRE_DRAIN, pod.node)

    def on_termination(self, name):
        self.termination_times[name] = self._cluster.now
        if name in self._cluster.nodes:
            self._require_hook(CommandOption.POST_DRAIN, name)

    def _require_hook(self, option, name):
        is_required = self._scenario.has_commands and name in self._cluster.initial_ids
        if is_required and HookKey(option, name) not in self._succeeded_hooks:
            raise InvariantViolation(f"hooks: {option} has not succeeded for {name}")
