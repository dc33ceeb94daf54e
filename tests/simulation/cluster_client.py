"""The engine's view of the model: stale reads, throttling, lost responses and crashes are injected here."""

import json
from collections import deque
from dataclasses import replace

from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import UnavailableError
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.records import Record
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.resources import build_eviction_preconditions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model import actions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.journal import parse_journal
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import ClusterSnapshot
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.errors import (
    JournalConflictError,
    WriteNotSentError,
    WriteRejectedError,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.termination_check import confirm_termination

from .cluster import InvariantViolation, build_launch_spec
from .commands import SimulatedCommands
from .kubernetes_failures import KubernetesFailureInjector

MAX_LAG_SECONDS = 4
_CONFIRMED_ACTIONS = actions.SetNodeMarkers | actions.EvictPod | actions.ReleasePod | actions.RestorePod
"""If one of these gets no response, the product reads the object itself."""


class Crash(BaseException):
    pass


class SimulatedClusterClient:
    def __init__(self, cluster, scenario, invariant_checker):
        self._cluster, self._scenario, self._invariant_checker, self._random = (
            cluster,
            scenario,
            invariant_checker,
            cluster.random,
        )
        self._history, self._stored, self._last_read_journals = deque(), {}, {}
        self.kubernetes = KubernetesFailureInjector(cluster, scenario)
        self.commands = SimulatedCommands(cluster, scenario)
        self.write_definitions = lambda: None
        self.writes_until_crash = self.last_snapshot = None
        self.writes = self.iteration_count = 0

    def get_time(self):
        return self._cluster.now

    def read_workloads(self):
        return self.kubernetes.read_cache()

    def read_snapshot(self, *, fresh):
        cluster = self._cluster
        self.iteration_count += 1
        cluster.advance(0.05)
        if self._draw_probability(self._scenario.throttling):
            raise WriteNotSentError("throttled")
        self._history.append((cluster.now, {name: asg.describe() for name, asg in cluster.groups.items()}))
        while self._history[0][0] < cluster.now - MAX_LAG_SECONDS:
            self._history.popleft()
        _, groups = (
            self._random.choice(self._history)
            if self._draw_probability(self._scenario.stale_reads)
            else self._history[-1]
        )
        failures = dict(cluster.launch_failures)
        fields = {"launch_failures": failures, "commands": self.commands.get_statuses()}
        return ClusterSnapshot(cluster.now, groups, {}, self.read_workloads(), **fields), True

    def wait_for_change(self, seconds):
        upcoming = self._cluster.get_time_to_next_event()
        self._cluster.advance(4 * seconds if upcoming is None else min(4 * seconds, max(upcoming, seconds)))

    def read_journals(self):
        self._last_read_journals = dict(self._stored)
        return dict(self._stored)

    def save_journal(self, group, journal):
        def apply_write():
            if journal is None:
                self._stored.pop(group, None)
            elif self._stored.get(group) is not self._last_read_journals.get(group):
                raise JournalConflictError(group)
            else:
                self._stored[group] = journal
                self._invariant_checker.count_ambiguous_terminations()

        self._write(apply_write)
        self._last_read_journals[group] = self._stored.get(group)

    def restart(self):
        """Another controller sees only what was serialised to JSON."""
        records = {
            name: Record(json.loads(json.dumps(journal.to_record())), "") for name, journal in self._stored.items()
        }
        self._stored = {name: parse_journal(record) for name, record in records.items()}
        self.kubernetes.start_process(self._stored)
        return self.read_journals()

    def get_pending_instance_ids(self):
        return {journal.pending_write.instance for journal in self._stored.values() if journal.pending_write}

    def execute_actions(self, batch):
        for action in batch:
            if isinstance(action, actions.WriteDefinitions):
                self._write(self.write_definitions, reliable=True)
            elif isinstance(action, actions.CheckGates):
                self.commands.start_gate_check()
            elif isinstance(action, actions.RunHook):
                self.commands.start_hook(action)
            else:
                try:
                    self._write(lambda action=action: self._apply(action))
                except UnavailableError:
                    if isinstance(action, _CONFIRMED_ACTIONS):
                        self.kubernetes.record_response(action)
                    raise
                self.kubernetes.record_response(action)

    def revert_definition(self, group):
        if not self._scenario.has_broken_image:
            if self.kubernetes.may_fail_run:
                return False
            raise InvariantViolation(f"the definition of {group.name} works, but was reverted")
        asg = self._cluster.groups[group.asg_name]
        self._write(lambda: setattr(asg, "launch", build_launch_spec(1, asg.launch.zones)), reliable=True)
        return True

    def report_decision(self, snapshot, decision):
        self.last_snapshot = snapshot or self.last_snapshot

    def end_commands(self):
        self.commands.reset()

    def _draw_probability(self, share):
        return share and self._random.random() < share

    def _write(self, apply_write, reliable=False):
        self._cluster.advance(0.02)
        self.writes += 1
        crashing = self.writes_until_crash == 0
        if self.writes_until_crash is not None:
            self.writes_until_crash -= 1
        if crashing and self._draw_probability(0.5):
            raise Crash
        if not crashing and not reliable and self._draw_probability(self._scenario.throttling / 3):
            raise WriteNotSentError("throttled")
        lost = not crashing and not reliable and self._draw_probability(self._scenario.lost_responses / 3)
        if lost and self._draw_probability(0.3):
            raise UnavailableError("the request was lost")
        apply_write()
        if crashing:
            raise Crash
        if lost:
            raise UnavailableError("the reply was lost")

    def _apply(self, action):
        cluster = self._cluster
        match action:
            case actions.SetSuspension(group, processes, enabled):
                asg = cluster.groups[group]
                asg.suspended = asg.suspended | processes if enabled else asg.suspended - processes
                cluster.schedule_reconcile(asg)
            case actions.SetProtection(group, names, enabled):
                asg = cluster.groups[group]
                if any(name not in asg.instances or asg.instances[name].state != "InService" for name in names):
                    raise WriteRejectedError("not in service")
                asg.instances.update({name: replace(asg.instances[name], protected=enabled) for name in names})
                cluster.schedule_reconcile(asg)
            case actions.ResizeGroup(group, before, after):
                self._resize(cluster.groups[group], before, after)
            case actions.TerminateInstance(group, instance, _, decrement):
                confirm_termination(self.kubernetes, action, RolloutOptions())
                self.kubernetes.check_termination(action)
                self.commands.on_termination(instance.id)
                self._terminate(cluster.groups[group], instance.id, decrement)
            case actions.SetNodeMarkers(node, markers) if cluster.nodes.get(node.name) is node:
                fields = {"cordoned": "cordon" in markers, "scale_down_disabled": "no-scale-down" in markers}
                cluster.nodes[node.name] = replace(node, markers=markers, **fields)
                if "draining" in markers - node.markers:
                    self.commands.on_drain_start(node.name)
                if node.is_available and "cordon" in markers:
                    self._invariant_checker.on_cordon(node.name)
                cluster.schedule_pods()
            case actions.EvictPod(pod):
                self._invariant_checker.on_eviction(pod)
                self.commands.on_eviction(pod)
                if cluster.evict(build_eviction_preconditions(pod)):
                    self._invariant_checker.check_availability(pod.owner)
            case actions.ReleasePod(pod):
                cluster.release_pod(pod.uid)
                self._invariant_checker.on_release()
            case actions.RestorePod(pod):
                cluster.restore_pod(pod.uid)
                self._invariant_checker.check_availability(pod.owner, is_restoration=True)
            case actions.DeleteNode(node):
                cluster.nodes.pop(node.name, None)

    def _resize(self, asg, before, after):
        sent = {name: value for name, value in vars(after).items() if value != getattr(before, name)}
        sizes = replace(asg.sizes, **sent)
        if "desired" not in sent:
            sizes = replace(sizes, desired=min(max(sizes.desired, sizes.minimum), sizes.maximum))
        if not sizes.minimum <= sizes.desired <= sizes.maximum:
            raise WriteRejectedError("out of bounds")
        if "desired" in sent:
            # AWS has no compare-and-swap, so a move that the autoscaler made since our read is lost.
            asg.desired_capacity -= asg.sizes.desired - before.desired
        asg.sizes = sizes
        self._cluster.schedule_reconcile(asg)

    def _terminate(self, asg, name, decrement):
        if name not in asg.instances or (decrement and asg.sizes.desired <= asg.sizes.minimum):
            raise WriteRejectedError("no such instance, or at the minimum")
        # The strictest reading of the contract: a second call for a terminating instance decrements again.
        asg.sizes = replace(asg.sizes, desired=asg.sizes.desired - decrement)
        if asg.instances[name].is_active:
            self._cluster.terminate(name, "the engine terminated it")
        self._cluster.schedule_reconcile(asg)
