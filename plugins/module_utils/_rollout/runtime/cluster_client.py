"""The `ClusterClient` that talks to AWS and Kubernetes."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from ..._aws.auto_scaling import AutoScaling
from ..._aws.load_balancers import LoadBalancers, Target, list_attached_load_balancers
from ..._aws.model import Group
from ..._drift import sum_capacity
from ..._kubernetes.client import ignore_statuses
from ..capacity.group_state import DRAINING
from ..model.actions import Action, CheckGates, RunHook, SetNodeMarkers, SetRegistration
from ..model.decision import Decision
from ..model.journal import Journal, open_journal_store, parse_journal
from ..model.request import DefinitionHooks
from ..model.snapshot import ClusterSnapshot
from ..model.waits import WaitReason
from ..model.workloads import Workloads
from ..planning.cluster_cache import ClusterCache
from ..planning.etcd_health import read_api_server_health
from ..planning.plan import RolloutPlan, get_workloads, read_relevant_etcd_health
from .errors import JournalConflictError
from .executor import ActionExecutor
from .pod_target_reader import LOAD_BALANCER_READS_PER_SECOND, PodTargetReader
from .reporter import Reporter
lazy from .command_runner import CommandRunner

_ACTIVE_POLL_SECONDS = 1
_IDLE_POLL_SECONDS = 5
_ACTIVE_PERIOD_SECONDS = 10


class ApiClusterClient:
    def __init__(self, cache: ClusterCache, plan: RolloutPlan, hooks: DefinitionHooks, reporter: Reporter) -> None:
        self._cache = cache
        self._plan = plan
        self._hooks = hooks
        self._reporter = reporter
        self._resources = cache.resources
        options = plan.initial_state.spec.options
        self._executor = ActionExecutor(cache, options, hooks, reporter)
        self._commands = CommandRunner(cache, options) if options.has_gates_or_hooks else None
        self._pod_target_reader = PodTargetReader(
            LoadBalancers(cache.session.aws), plan.initial_state.spec.pod_target_groups
        )
        self._journal_store = open_journal_store(cache.session.kube)
        self._resource_versions: dict[str, str] = {}
        self._journal_update_lock = threading.Lock()
        self._aws_snapshot: ClusterSnapshot | None = None
        self._aws_read_at = self._nodes_changed_at = self._snapshot_at = self._targets_read_at = 0.0
        self._ready_ids: set[str] = set()
        self._below_capacity_since: dict[str, float] = {}
        self._missing_pod_since: dict[str, float] = {}

    def get_time(self) -> float:
        return time.monotonic()

    def read_snapshot(self, *, fresh: bool) -> tuple[ClusterSnapshot, bool]:
        self._cache.session.progress.check_cancelled()
        self._resources.refresh_unconfirmed_objects()
        now = self.get_time()
        ready_ids = {node.instance_id for node in self._resources.nodes.list_objects() if node.ready}
        if ready_ids != self._ready_ids:
            self._ready_ids, self._nodes_changed_at = ready_ids, now
        last_activity = max(self._nodes_changed_at, self._executor.last_aws_write_at)
        interval = _ACTIVE_POLL_SECONDS if now - last_activity < _ACTIVE_PERIOD_SECONDS else _IDLE_POLL_SECONDS
        snapshot = self._aws_snapshot
        if snapshot is None or fresh or last_activity >= self._aws_read_at or now - self._aws_read_at >= interval:
            snapshot, fresh = self._read_aws(), True
            self._aws_snapshot, self._aws_read_at = snapshot, self.get_time()
        self._resources.changed.clear()
        self._snapshot_at = self.get_time()
        evicted_uids = self._executor.list_recent_evictions(now)
        workloads = get_workloads(self._resources)
        snapshot = replace(snapshot, pod_target_groups=self._pod_target_reader.read_target_groups(workloads, now))
        snapshot = replace(snapshot, commands=self._commands.get_statuses()) if self._commands else snapshot
        return replace(snapshot, now=time.time(), workloads=workloads, recently_evicted_uids=evicted_uids), fresh

    def wait_for_change(self, seconds: float) -> None:
        # In a large cluster with constant events, decisions must not occupy a whole core.
        backoff = min(seconds, max(0.02, 2 * (self.get_time() - self._snapshot_at)))
        time.sleep(backoff)
        self._resources.changed.wait(seconds - backoff)

    def read_journals(self) -> Mapping[str, Journal]:
        records = self._journal_store.read()
        self._resource_versions = {name: record.resource_version for name, record in records.items()}
        return {name: parse_journal(record) for name, record in records.items()}

    def save_journal(self, asg_name: str, journal: Journal | None) -> None:
        if journal is None:
            self._journal_store.delete(asg_name)
            return
        with ignore_statuses(404, 409):
            version = self._resource_versions.get(asg_name)
            self._resource_versions[asg_name] = self._journal_store.save(asg_name, journal.to_record(), version)
            return
        raise JournalConflictError(f"Another writer changed the roll journal of {asg_name}. Run the command again.")

    def update_journal(self, asg_name: str, transform: Callable[[Journal], Journal]) -> None:
        """Apply `transform` to the stored journal. The lock is needed as `read_journals` replaces every version."""
        with self._journal_update_lock:
            if journal := self.read_journals().get(asg_name):
                self.save_journal(asg_name, transform(journal))

    def get_last_observed_groups(self) -> Mapping[str, Group]:
        return self._aws_snapshot.groups if self._aws_snapshot else {}

    def execute_actions(self, actions: Sequence[Action]) -> None:
        if isinstance(actions[0], SetRegistration):
            self._targets_read_at = 0  # The cached health predates this write.
        match actions[0]:
            case CheckGates() if self._commands:
                self._commands.start_gate_check()
            case RunHook() as action if self._commands:
                self._cache.session.run_write_guards()
                self._commands.start_hook(action)
            case _:
                self._forget_hooks_of_new_drains(actions)
                self._executor.execute_actions(actions)

    def end_commands(self) -> None:
        if self._commands:
            self._commands.close()

    def revert_definition(self, group: Group) -> bool:
        return self._hooks.revert_definition(group)

    def report_decision(self, snapshot: ClusterSnapshot | None, decision: Decision) -> None:
        owners = (wait.key.subject for wait in decision.waits if wait.key.reason is WaitReason.POD_CREATION)
        self._missing_pod_since = {owner: self._missing_pod_since.get(owner, self.get_time()) for owner in owners}
        self._reporter.report_decision(snapshot, decision)

    def _forget_hooks_of_new_drains(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if (
                self._commands
                and isinstance(action, SetNodeMarkers)
                and DRAINING in action.markers - action.node.markers
            ):
                self._commands.forget_hooks(action.node.instance_id)

    def _read_aws(self) -> ClusterSnapshot:
        inventory, spec = self._cache.inventory, self._plan.initial_state.spec
        groups = {group.asg_name: group for group in inventory.read_groups(list(spec.targets))}
        return ClusterSnapshot(
            now=0,
            groups=groups,
            journals={},
            workloads=Workloads(),
            targets=self._read_targets(groups.values()),
            required_load_balancers={name: target.required_load_balancers for name, target in spec.targets.items()},
            warm_instances={name: inventory.read_warm_instances(group) for name, group in groups.items()},
            launch_failures={
                name: reason for name, group in groups.items() if (reason := self._find_launch_failure(group))
            },
            creation_failures=self._read_creation_failures(),
            etcd=read_relevant_etcd_health(spec),
            api_servers=read_api_server_health(self._cache.session.kube, spec.voter_count),
        )

    def _read_targets(self, groups: Iterable[Group]) -> Mapping[str, Mapping[str, Target]]:
        planned_groups = (state.group for state in self._plan.initial_state.group_states)
        detached_names = _list_load_balancers(planned_groups) - _list_load_balancers(groups)
        names = [name for name in self._plan.load_balancer_names if name not in detached_names]
        min_interval = len(names) / LOAD_BALANCER_READS_PER_SECOND
        if self._aws_snapshot and self.get_time() - self._targets_read_at < min_interval:
            return self._aws_snapshot.targets
        self._targets_read_at = self.get_time()
        return LoadBalancers(self._cache.session.aws).describe_targets(names)

    def _read_creation_failures(self) -> dict[str, str]:
        """A controller normally creates a pod at once, so its events are read only if it has not."""
        now, fetch_failure = self.get_time(), self._resources.fetch_creation_failure
        owners = (owner for owner, since in self._missing_pod_since.items() if now - since >= _ACTIVE_POLL_SECONDS)
        return {owner: message for owner in owners if (message := fetch_failure(owner))}

    def _find_launch_failure(self, group: Group) -> str | None:
        name, now = group.asg_name, self.get_time()
        if sum_capacity(instance for instance in group.current_instances if instance.is_active) >= group.sizes.desired:
            self._below_capacity_since.pop(name, None)
            return None
        if now - self._below_capacity_since.setdefault(name, now) < _ACTIVE_POLL_SECONDS:
            return None
        started_at = self._plan.initial_state.journals[name].started_at
        return AutoScaling(self._cache.session.aws).find_launch_failure(name, started_at)


def _list_load_balancers(groups: Iterable[Group]) -> set[str]:
    return {name for group in groups for name in list_attached_load_balancers(group)}
