"""The cleanup of a cancelled run: uncordon its Nodes, restore released pods, and resume scaling.

The journal stays. So does everything that keeps AWS from terminating an undrained instance: scale-in protection,
AZRebalance, and HealthCheck, since a partly drained node may still fail its load balancer's checks.
"""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

from ..._aws.auto_scaling import AutoScaling
from ..._aws.client import AwsError, map_in_parallel
from ..._aws.load_balancers import NOT_FOUND_CODES, LoadBalancers
from ..._common.errors import NodeopsError, UnavailableError
from ..._kubernetes import lease
from ..._kubernetes.client import KubernetesError, ignore_statuses
from ..._kubernetes.cluster_identity import LeaseLostError
from ..._kubernetes.model import Node, parse_node
from ..._kubernetes.node_markers import CORDON, EXCLUDE
from ..._kubernetes.resources import NODES_PATH
from ..capacity.group_state import DRAINING, GroupState
from ..drain.traffic import plan_registration
from ..model.actions import SetRegistration
from ..model.journal import Journal
from ..planning.cluster_cache import ClusterCache
from ..planning.plan import RolloutPlan
from ..reconcile.safeguards import SCALING_PROCESSES
from .cluster_client import ApiClusterClient
from .errors import JournalConflictError

_TIMEOUT_SECONDS = 4
"""Noticing the cancellation and releasing the Leases take the rest of 5 seconds."""
_RETRY_INTERVAL_SECONDS = 0.1


class CancellationCleanup:
    def __init__(self, cache: ClusterCache, plan: RolloutPlan, client: ApiClusterClient, holder_identity: str) -> None:
        self._session = cache.session
        self._resources = cache.resources
        self._plan = plan
        self._client = client
        self._holder_identity = holder_identity
        self._deadline = time.monotonic() + _TIMEOUT_SECONDS

    def restore_nodes_and_scaling(self, journals: Mapping[str, Journal]) -> str:
        """Return the outcome as a sentence. `journals` are the loop's, which record whether a termination was sent."""
        try:
            with self._session.ignore_cancellation():
                [operations] = self._run_until_deadline([partial(self._plan_operations, journals)])
                self._run_until_deadline(operations)
        except NodeopsError as error:
            return f"Nodes may still be cordoned, and scaling policies suspended. {error}"
        return "The run's nodes are uncordoned, and scaling policies and scheduled actions are resumed."

    def write_in_remaining_time(self, operation: Callable[[], None]) -> None:
        with self._session.ignore_cancellation():
            self._run_until_deadline([operation])

    def _run_until_deadline[Result](self, operations: list[Callable[[], Result]]) -> list[Result]:
        """One thread for each operation, so that a service that hangs delays no request to another."""
        executor = ThreadPoolExecutor(max(1, len(operations)))
        futures = [executor.submit(self._retry_until_deadline, operation) for operation in operations]
        executor.shutdown(wait=False)
        if wait(futures, self._deadline - time.monotonic()).not_done:
            raise UnavailableError(f"The cleanup did not finish within {_TIMEOUT_SECONDS} s.")
        return [future.result() for future in futures]

    def _retry_until_deadline[Result](self, operation: Callable[[], Result]) -> Result:
        while True:
            try:
                return operation()
            except (UnavailableError, JournalConflictError, KubernetesError) as error:
                is_permanent = isinstance(error, KubernetesError) and error.status != 409
                if is_permanent or time.monotonic() + _RETRY_INTERVAL_SECONDS >= self._deadline:
                    raise
            time.sleep(_RETRY_INTERVAL_SECONDS)

    def _plan_operations(self, journals: Mapping[str, Journal]) -> list[Callable[[], None]]:
        map_in_parallel(self._confirm_lease, self._plan.leases.subjects)
        stored_journals = self._client.read_journals()
        nodes = {node.instance_id: node for node in self._resources.fetch_nodes()}
        operations: list[Callable[[], None]] = []
        for state in self._get_group_states(journals):
            if state.name in stored_journals and stored_journals[state.name].suspended_processes & SCALING_PROCESSES:
                operations.append(partial(self._resume_scaling, state.name, stored_journals[state.name]))
            # Pods must not be scheduled on an instance whose termination may have reached AWS.
            terminating_id = state.journal.pending_write.instance if state.journal.pending_write else None
            for instance in state.instances:
                if instance.id != terminating_id and (node := nodes.get(instance.id)) and DRAINING in node.markers:
                    operations.append(partial(self._restore_node, node.name, plan_registration(state, instance.id)))
                    operations.append(partial(self._restore_pods, node))
        return operations

    def _confirm_lease(self, subject: str) -> None:
        """The session's guard trusts the last renewal for some seconds, and the cleanup reverses a successor's work."""
        if (holder := lease.get_lease_holder(self._session.kube, subject)) != self._holder_identity:
            raise LeaseLostError(f"The Lease of {subject} is held by {holder or 'no run'}, so nothing was released.")

    def _get_group_states(self, journals: Mapping[str, Journal]) -> list[GroupState]:
        groups = self._client.get_last_observed_groups()
        return [
            replace(state, group=groups.get(state.name, state.group), journal=journals[state.name])
            for state in self._plan.initial_state.group_states
            if state.name in journals
        ]

    def _resume_scaling(self, asg_name: str, journal: Journal) -> None:
        AutoScaling(self._session.aws).set_suspension(
            asg_name, journal.suspended_processes & SCALING_PROCESSES, on=False
        )
        self._client.update_journal(
            asg_name, lambda stored: replace(stored, suspended_processes=stored.suspended_processes - SCALING_PROCESSES)
        )

    def _restore_node(self, node_name: str, registrations: list[SetRegistration]) -> None:
        if registrations:
            # DRAINING goes last: it tells a later run that the instance must be registered again.
            self._remove_node_markers(node_name, {CORDON, EXCLUDE})
            map_in_parallel(self._register_instance, registrations)
        self._remove_node_markers(node_name, {CORDON, EXCLUDE, DRAINING})

    def _restore_pods(self, node: Node) -> None:
        for pod in self._resources.fetch_pods_on_node(node):
            if pod.released_hash and not pod.deleted_at:
                with ignore_statuses(404):
                    self._resources.restore_pod(pod)

    def _remove_node_markers(self, node_name: str, markers: set[str]) -> None:
        if raw_node := self._session.kube.find(f"{NODES_PATH}/{node_name}"):
            node = parse_node(raw_node)
            self._resources.set_node_markers(node, node.markers - markers)

    def _register_instance(self, registration: SetRegistration) -> None:
        try:
            LoadBalancers(self._session.aws).register_instance(
                registration.load_balancer, registration.instance_id, registration.ports
            )
        except AwsError as error:
            if error.code not in NOT_FOUND_CODES:
                raise
