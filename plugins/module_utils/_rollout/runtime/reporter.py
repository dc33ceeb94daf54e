"""Reports a run's progress, and collects the timings of every terminated instance for the result."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..._aws.auto_scaling import format_retention_notice
from ..._common.json_types import Json
from ..._common.progress import Progress
from ..._kubernetes.model import Pod
from ..capacity.group_state import DRAINING
from ..model.actions import Action, EvictPod, ReleasePod, ResizeGroup, SetNodeMarkers, TerminateInstance
from ..model.decision import Decision
from ..model.snapshot import ClusterSnapshot
from ..model.spec import RolloutSpec
from ..model.waits import Wait, WaitKey
from ..model.workloads import format_instance
from ..planning.result import build_row

_MIN_INTERVAL_SECONDS = 2
_HEARTBEAT_SECONDS = 15
_MAX_WAITS_SHOWN = 6
_OVERDUE_FACTOR = 1.5


class Reporter:
    def __init__(
        self,
        progress: Progress,
        spec: RolloutSpec,
        planned_ids: Collection[str],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`planned_ids` are the instances that the plan replaces."""
        self.replaced: list[Json] = []
        self.removed: list[Json] = []
        self.snapshot: ClusterSnapshot | None = None
        self._progress = progress
        self._planned_ids = planned_ids
        self._concurrency = max(1, spec.max_surge + spec.max_unavailable)
        self._drain_concurrency = min(self._concurrency, spec.options.max_concurrent_drains)
        self._clock = clock
        self._started_at = clock()
        self._remaining_count = len(planned_ids)
        self._waits_reported_at = 0.0
        self._reported_wait_keys: frozenset[WaitKey] = frozenset()
        self._last_terminated_at = 0.0
        self._joined_ids: set[str] = set()
        self._unpaired_boots: dict[str, list[list[float]]] = defaultdict(list)
        self._replacement_boots: dict[str, list[float]] = {}
        self._drain_start_times: dict[str, float] = {}
        self._blocked_spans: dict[str, list[Json]] = defaultdict(list)
        self._rejection_reasons: dict[str, str] = {}

    def report_decision(self, snapshot: ClusterSnapshot | None, decision: Decision) -> None:
        if snapshot:
            self.snapshot, self._remaining_count = snapshot, decision.remaining_count
            self._report_new_nodes(snapshot, decision)
            self._extend_timings(snapshot, decision.waits)
            self._report_retained_instances(snapshot)
        waits = [wait for wait in decision.waits if not wait.is_watchdog] or decision.waits
        keys = frozenset(wait.key for wait in waits)
        interval = _HEARTBEAT_SECONDS if keys <= self._reported_wait_keys else _MIN_INTERVAL_SECONDS
        if waits and self._get_elapsed_seconds() - self._waits_reported_at >= interval:
            self._waits_reported_at, self._reported_wait_keys = self._get_elapsed_seconds(), keys
            descriptions = [wait.description for wait in waits]
            suffix = f"; and {len(waits) - _MAX_WAITS_SHOWN} more" if len(waits) > _MAX_WAITS_SHOWN else ""
            message = f"waiting for {'; '.join(descriptions[:_MAX_WAITS_SHOWN])}{suffix}"
            self._report_event("waiting", message, waiting_for=descriptions)

    def report_action(self, action: Action) -> None:
        match action:
            case ResizeGroup(asg_name, before, after) if after.desired > before.desired:
                message = f"launching {after.desired - before.desired} extra in {self._get_group_name(asg_name)}"
                self._report_event("surge", message, group=asg_name)
            case SetNodeMarkers(node, markers) if DRAINING in markers - node.markers:
                self._drain_start_times[node.instance_id] = self._get_elapsed_seconds()
                self._pair_with_boot(node.instance_id)
                message = f"draining {format_instance(node.instance_id, node)}"
                self._report_event("drain", message, node=node.name, instance=node.instance_id)
            case EvictPod(pod):
                self._rejection_reasons.pop(pod.key, None)
            case ReleasePod(pod):
                message = f"starting an extra pod of {pod.owner} before evicting {pod.key}"
                self._report_event("pod_surge", message, pod=pod.key, workload=pod.owner)
            case TerminateInstance():
                self._report_termination(action)

    def report_rejected_eviction(self, pod: Pod, reason: str) -> None:
        if self._rejection_reasons.get(pod.key) != reason:
            self._rejection_reasons[pod.key] = reason
            self._report_event("refused", f"Kubernetes refused to evict pod {pod.key}: {reason}", pod=pod.key)

    def list_unfinished_rows(self, planned_rows: Iterable[Json]) -> list[Json]:
        """Return those of `planned_rows` whose drain had started or was blocked, and that were not terminated."""
        terminated_ids, rows = {row["instance"] for row in (*self.replaced, *self.removed)}, []
        for row in planned_rows:
            started_at, spans = self._drain_start_times.get(row["instance"]), self._blocked_spans[row["instance"]]
            if row["instance"] not in terminated_ids and (started_at is not None or spans):
                timings = {} if started_at is None else {"drain": [started_at, self._get_elapsed_seconds()]}
                rows.append({**row, "terminated": False, "timings": timings, "blocked": spans})
        return rows

    def _report_retained_instances(self, snapshot: ClusterSnapshot) -> None:
        for group in snapshot.groups.values():
            for instance_id in sorted(group.retained_ids):
                self._progress.warn(format_retention_notice(group.name, instance_id))

    def _pair_with_boot(self, instance_id: str) -> None:
        """The timeline shows, on an old node's row, the boot that allowed its drain to start."""
        for name, group in self.snapshot.groups.items() if self.snapshot else ():
            if self._unpaired_boots[name] and any(instance.id == instance_id for instance in group.current_instances):
                self._replacement_boots[instance_id] = self._unpaired_boots[name].pop(0)

    def _report_termination(self, action: TerminateInstance) -> None:
        now, instance_id = self._get_elapsed_seconds(), action.instance.id
        timings = {"drain": [self._drain_start_times.get(instance_id, now), now], "terminate": [now, now]}
        # An instance that this run launched, and terminates to balance zones, is not one of the planned replacements.
        is_preexisting = (
            not self.snapshot or instance_id in self.snapshot.journals[action.group].preexisting_instance_ids
        )
        is_replaced = not action.is_scale_in and (instance_id in self._planned_ids or is_preexisting)
        if is_replaced and instance_id in self._replacement_boots:
            timings["boot"] = self._replacement_boots[instance_id]
        row = build_row(self._get_group_name(action.group), action.instance, action.node, action.reason)
        rows = self.replaced if is_replaced else self.removed
        rows.append({**row, "timings": timings, "blocked": self._blocked_spans[instance_id]})
        self._remaining_count -= 1
        self._last_terminated_at = now
        suffix = f", leaving {len(action.remaining_pod_uids)} pods on it" if action.remaining_pod_uids else ""
        message = f"terminated {format_instance(instance_id, action.node)} ({action.reason}){suffix}"
        self._report_event("terminate", message, **row)

    def _report_new_nodes(self, snapshot: ClusterSnapshot, decision: Decision) -> None:
        now = self._get_elapsed_seconds()
        for name, journal in decision.journals.items():
            for instance in snapshot.groups[name].current_instances:
                is_new = instance.id not in journal.preexisting_instance_ids and instance.id not in self._joined_ids
                if is_new and (node := snapshot.workloads.nodes.get(instance.id)) and node.ready:
                    self._joined_ids.add(instance.id)
                    age = snapshot.now - (instance.launched_at or snapshot.now)
                    self._unpaired_boots[name].append([round(min(now, max(0, now - age)), 2), now])
                    message = f"new node {format_instance(instance.id, node)} is Ready"
                    self._report_event("ready", message, node=node.name, instance=instance.id)

    def _extend_timings(self, snapshot: ClusterSnapshot, waits: Collection[Wait]) -> None:
        now = self._get_elapsed_seconds()
        for wait in waits:
            if wait.timeline_label:
                spans = self._blocked_spans[wait.key.subject]
                if spans:
                    spans[-1]["end"] = now
                if not spans or spans[-1]["what"] != wait.timeline_label:
                    spans.append({"what": wait.timeline_label, "start": now, "end": now})
        existing_ids = {instance.id for group in snapshot.groups.values() for instance in group.instances}
        for row in (*self.replaced, *self.removed):
            if row["instance"] in existing_ids:
                row["timings"]["terminate"][1] = now

    def _report_event(self, event: str, message: str, **fields: Any) -> None:
        done = len(self.replaced if self._planned_ids else self.removed)
        total = max(len(self._planned_ids), done) if self._planned_ids else done + self._remaining_count
        prefix = f"{done}/{total} {'replaced' if self._planned_ids else 'removed'}{self._format_estimate(done, total)}"
        self._progress.report_event(event, f"{prefix}: {message}", done=done, total=total, **fields)

    def _format_estimate(self, done: int, total: int) -> str:
        if not 0 < done < total:
            return ""
        batch_seconds = self._last_terminated_at / math.ceil(done / self._concurrency)
        end_time = batch_seconds * math.ceil(total / self._concurrency)
        if self._drain_concurrency < self._concurrency:  # Nodes that booted together are drained in a queue.
            started_at = min(self._drain_start_times.values(), default=0)
            scale = (self._drain_concurrency + total - 1) / (self._drain_concurrency + done - 1)
            end_time = max(end_time, started_at + (self._last_terminated_at - started_at) * scale)
        seconds = round(end_time - self._get_elapsed_seconds())
        # The pace so far predicts nothing once the next termination is overdue.
        if seconds < 1 or self._get_elapsed_seconds() - self._last_terminated_at > batch_seconds * _OVERDUE_FACTOR:
            return ""
        return f", about {seconds} s left" if seconds < 120 else f", about {round(seconds / 60)} min left"

    def _get_group_name(self, asg_name: str) -> str:
        return self.snapshot.groups[asg_name].name if self.snapshot else asg_name

    def _get_elapsed_seconds(self) -> float:
        return round(self._clock() - self._started_at, 2)
