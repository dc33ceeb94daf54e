"""Sends a decision's actions to AWS and Kubernetes, and classifies their failures for the loop."""

import time
from collections.abc import Mapping, Sequence

from ..._aws.auto_scaling import AutoScaling
from ..._aws.client import AwsError, ThrottledError, map_in_parallel
from ..._aws.load_balancers import NOT_FOUND_CODES, LoadBalancers
from ..._common.errors import NodeopsError, UnavailableError
from ..._kubernetes.autoscaler import set_surge_allowances
from ..._kubernetes.client import KubernetesError, ignore_statuses
from ..model import actions
from ..model.request import DefinitionHooks, RolloutOptions
from ..planning.autoscaler_allowance import HEADROOM_WARNING
from ..planning.cluster_cache import ClusterCache
from .errors import WriteNotSentError, WriteRejectedError
from .reporter import Reporter
from .termination_check import confirm_termination

_RACE_CODES = {"ValidationError", "InvalidTarget", "InvalidInstance", "InvalidInstanceID.NotFound", *NOT_FOUND_CODES}
_WATCH_LAG_SECONDS = 0.5


class ActionExecutor:
    def __init__(
        self, cache: ClusterCache, options: RolloutOptions, hooks: DefinitionHooks, reporter: Reporter
    ) -> None:
        self._options = options
        self._hooks = hooks
        self._reporter = reporter
        self._session = cache.session
        self._resources = cache.resources
        self._auto_scaling = AutoScaling(cache.session.aws)
        self._load_balancers = LoadBalancers(cache.session.aws)
        self._eviction_times: dict[str, float] = {}
        self.last_aws_write_at = 0.0

    def execute_actions(self, batch: Sequence[actions.Action]) -> None:
        if len(batch) > 1:
            map_in_parallel(self._execute_action, batch)
        else:
            self._execute_action(batch[0])

    def list_recent_evictions(self, now: float) -> frozenset[str]:
        """Return the UIDs of the evicted pods whose replacements the watch may not have delivered yet."""
        self._eviction_times = {
            uid: evicted_at for uid, evicted_at in self._eviction_times.items() if now - evicted_at < _WATCH_LAG_SECONDS
        }
        return frozenset(self._eviction_times)

    def _execute_action(self, action: actions.Action) -> None:
        match action:
            case actions.SetNodeMarkers(node, markers):
                with ignore_statuses(404, 409):  # The watch delivers the newer Node, and the next decision uses it.
                    self._resources.set_node_markers(node, markers)
                    self._reporter.report_action(action)
                    return
                time.sleep(0.05)
            case actions.SetZeroPodCapacity(node):
                self._resources.set_zero_pod_capacity(node)
            case actions.EvictPod():
                self._evict_pod(action)
            case actions.ReleasePod(pod):
                with ignore_statuses(404):
                    self._resources.release_pod(pod)
                    self._reporter.report_action(action)
            case actions.RestorePod(pod):
                with ignore_statuses(404, 429):  # Its eviction, if it has no ReplicaSet, may exceed a budget.
                    self._resources.restore_pod(pod)
            case actions.DeleteNode(node):
                self._resources.delete_node(node)
            case actions.SetAutoscalerAllowances(allowances):
                self._set_autoscaler_allowances(allowances)
            case actions.WriteDefinitions():
                self._write_definitions()
            case _:
                self._write_to_aws(action)

    def _set_autoscaler_allowances(self, allowances: Mapping[str, int]) -> None:
        """A roll does not need the allowance, but must not end without restoring the maximum."""
        try:
            set_surge_allowances(self._session.kube, allowances)
        except KubernetesError as error:
            if not any(allowances.values()):
                raise
            self._session.progress.warn(f"{HEADROOM_WARNING}. {error}")

    def _write_definitions(self) -> None:
        self.last_aws_write_at = time.monotonic()
        try:
            self._hooks.write_definitions()
        except UnavailableError as error:
            # The caller's plan may be partly written, so the loop must not retry: only a new run plans again.
            raise NodeopsError(str(error)) from error

    def _evict_pod(self, action: actions.EvictPod) -> None:
        try:
            self._resources.evict_pod(action.pod, action.disruption_budget)
        except KubernetesError as error:
            # Only the API server's message tells an RBAC denial from an admission webhook's.
            if error.status == 401 or (error.status == 403 and "cannot create resource" in error.reason):
                raise
            is_outdated = error.status == 404 or (error.status == 409 and not action.pod.ready)
            if not is_outdated and "DisruptionBudget" not in error.cause_reasons:
                self._reporter.report_rejected_eviction(action.pod, error.reason)
        else:
            self._eviction_times[action.pod.uid] = time.monotonic()
            self._reporter.report_action(action)

    def _write_to_aws(self, action: actions.Action) -> None:
        if isinstance(action, actions.TerminateInstance):
            self._prepare_termination(action)
        try:
            self._call_aws(action)
        except ThrottledError as error:
            raise WriteNotSentError(str(error)) from error
        except AwsError as error:
            if error.code == "ScalingActivityInProgress":  # A lifecycle hook can make that last for minutes.
                raise WriteNotSentError(str(error)) from error
            raise (WriteRejectedError(str(error)) if error.code in _RACE_CODES else error) from None
        finally:
            self.last_aws_write_at = time.monotonic()
        self._reporter.report_action(action)

    def _prepare_termination(self, action: actions.TerminateInstance) -> None:
        try:
            if action.node:
                message = f"Drained, and its instance is being terminated: {action.reason}"
                self._resources.record_termination_event(action.node, message)
            confirm_termination(self._resources, action, self._options)
        except UnavailableError as error:
            raise WriteNotSentError(str(error)) from error

    def _call_aws(self, action: actions.Action) -> None:
        match action:
            case actions.ResizeGroup(group, before, after):
                self._auto_scaling.resize_group(group, before, after, once=True)
            case actions.TerminateInstance(instance=instance, decrement=decrement):
                self._auto_scaling.terminate_instance(instance.id, decrement=decrement)
            case actions.SetSuspension(group, processes, enabled):
                self._auto_scaling.set_suspension(group, processes, on=enabled)
            case actions.SetProtection(group, instance_ids, enabled):
                self._auto_scaling.set_protection(group, instance_ids, on=enabled)
            case actions.DeleteTag(group, key):
                self._auto_scaling.delete_tag(group, key)
            case actions.TerminateWarmInstances(instance_ids=instance_ids):
                self._auto_scaling.terminate_warm_instances(instance_ids)
            case actions.SetRegistration(load_balancer, instance_id, enabled=True, ports=ports):
                self._load_balancers.register_instance(load_balancer, instance_id, ports)
            case actions.SetRegistration(load_balancer, instance_id, ports=ports):
                self._load_balancers.deregister_instance(load_balancer, instance_id, ports)
