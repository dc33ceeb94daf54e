"""One simulated change, which is rerun after every crash until it completes, and then checked."""

from collections import Counter
from dataclasses import replace

from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import Sizes
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.option_values import CommandOption
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest, RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.spec import Mode
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.initial_state import build_initial_state
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.loop import ReconcileLoop

from .cluster import InvariantViolation, SimulatedCluster, build_launch_spec, format_time
from .cluster_client import Crash, SimulatedClusterClient
from .kubernetes_failures import READY_TIMEOUT
from .stale_journals import apply_intervention, check_capacity


class SimulatedRollout:
    def __init__(self, scenario):
        self.scenario, self.cluster = scenario, SimulatedCluster(scenario)
        self.cluster_client = SimulatedClusterClient(self.cluster, scenario, self)
        self.cluster.on_launch = self._on_launch
        self.cluster.get_unobservable_capacity = lambda: self.unobservable_capacity
        groups, change = self.cluster.groups, scenario.change
        self.old_ids, self._may_replace = self.cluster.initial_ids, change != "shrink"
        self.named_ids = (min(self.old_ids),) if change == "one node" else ()
        self.launches = {name: self._build_new_launch_spec(asg.launch) for name, asg in groups.items()}
        self.bounds = {name: asg.sizes for name, asg in groups.items()}
        if "shrink" in change:
            self.bounds = {name: Sizes(0, *[(asg.desired_capacity + 1) // 2] * 2) for name, asg in groups.items()}
        self.min_available_count = sum(sizes.desired for sizes in self.bounds.values()) - scenario.unavailable
        self.unobservable_capacity, self._queued_drain_ids, self._reclaimed_ids = 0, set(), set()
        self.failures_disabled, self._changes_during_surges = False, scenario.deployment_changes
        self.intervened_groups, self.scale_out_counts = set(), Counter()

    def _build_new_launch_spec(self, old):
        if self.scenario.change == "rezone":
            return build_launch_spec(
                1, self.cluster.random.choice([["zone-a"], ["zone-b", "zone-e"], [*old.zones, "zone-e"]])
            )
        return build_launch_spec(2, old.zones) if self.scenario.change.startswith(("image", "abort")) else old

    def run(self):
        scenario, cluster, random = self.scenario, self.cluster, self.cluster.random
        duration = 20 + 12 * len(self.old_ids) / max(
            1, scenario.get_surge_limit(len(self.old_ids)) + scenario.unavailable
        )
        for event, count in (
            (self._reclaim_instance, scenario.reclaims),
            (self._run_autoscaler, scenario.autoscaler_moves),
            (self._change_deployment, scenario.deployment_changes),
        ):
            for _ in range(count):
                cluster.call_later(random.uniform(1, duration), event)
        self.cluster_client.kubernetes.schedule_failures(duration)
        commands = self.cluster_client.commands
        commands.stop_time = cluster.now + scenario.window if scenario.window else None
        crashes, mode = scenario.crashes + (scenario.change == "abort"), Mode.UPDATE
        while True:
            self.cluster_client.writes_until_crash = (
                random.randrange(8 + 12 * len(self.old_ids) // crashes) if crashes else None
            )
            try:
                self.run_attempt(mode)
                if not commands.stop_time or cluster.now < commands.stop_time or scenario.has_broken_image:
                    break
                commands.stop_time = None
                cluster.advance(40)
                if (
                    scenario.change == "replace all"
                    and not self.old_ids & self._list_running()
                    and not self.cluster_client.read_journals()
                ):
                    break
            except NodeopsError as error:
                if not self.cluster_client.kubernetes.explains_failure(error):
                    raise
                self.cluster_client.kubernetes.repair_cluster()
                cluster.advance(random.uniform(5, 40))
            except Crash:
                crashes -= 1
                mode = Mode.ABORT if scenario.change == "abort" else mode
                commands.stop_time = None if mode is Mode.ABORT else commands.stop_time
                # Once the journal is closed there is no telling a rerun of replace_all from a new one.
                if (
                    scenario.change == "replace all"
                    and not self.cluster_client.read_journals()
                    and not self.old_ids & self._list_running()
                ):
                    break
                cluster.advance(random.uniform(5, 40))
                apply_intervention(self)
        self.failures_disabled, commands.stop_time = True, None
        self.cluster_client.kubernetes.disable()
        cluster.advance(120)
        check_capacity(self)
        self._check_invariants(mode)

    def _list_running(self):
        return self.cluster.nodes.keys() | self.cluster.unregistered

    def _build_initial_state(self, mode, **options):
        scenario, stored, requests = self.scenario, self.cluster_client.restart(), []
        for name, asg in self.cluster.groups.items():
            group = asg.describe()
            baseline = stored[name].get_baseline_group(group).sizes if name in stored else group.sizes
            changing = mode is Mode.UPDATE and asg.launch != self.launches[name]
            shrinking = mode is Mode.UPDATE and self.bounds[name].maximum < baseline.maximum
            sizes = replace(self.bounds[name], desired=min(baseline.desired, self.bounds[name].maximum))
            requests.append(
                GroupRequest(
                    group,
                    self._may_replace,
                    self.launches[name] if changing else None,
                    sizes if shrinking else None,
                )
            )
        limits = {"max_surge": str(scenario.surge), "max_unavailable": str(scenario.unavailable)}
        limits |= {"max_concurrent_drains": scenario.concurrent_drains, "drain_timeout": scenario.drain_timeout}
        options |= {"ready_timeout": READY_TIMEOUT} if scenario.deleted_nodes or scenario.frozen_cache else {}
        options |= {"ready_timeout": 40} if scenario.has_broken_image else {}
        options |= {"ready_timeout": scenario.ready_timeout} if scenario.ready_timeout else {}
        options |= dict.fromkeys(map(str, CommandOption), "true") if scenario.has_commands else {}
        stop_time = self.cluster_client.commands.stop_time
        options |= {"stop_at": stop_time and format_time(stop_time), "soak_time": scenario.soak_time}
        drain_ahead = scenario.drain_ahead and not scenario.has_commands
        options = RolloutOptions(**limits, instances=self.named_ids, drain_ahead=drain_ahead, **options)
        return build_initial_state(
            requests, stored, self.cluster_client.read_workloads(), options, mode, self.cluster.now
        ), stored

    def run_attempt(self, mode):
        initial_state, stored = self._build_initial_state(mode, replace_all=self.scenario.change == "replace all")
        self.cluster_client.write_definitions = self._write_definitions if mode is Mode.UPDATE else lambda: None
        if not initial_state.group_states and initial_state.spec.get_seconds_to_stop(self.cluster.now) > 0:
            self.cluster_client.write_definitions()
        loop = ReconcileLoop(self.cluster_client, initial_state.spec, initial_state.journals, stored)
        try:
            loop.run()
        except NodeopsError:
            if not self.scenario.has_broken_image:
                raise
        if not (failed := [action for action in loop.unfinished_groups if not action.may_be_unfinished]):
            return
        if self._may_replace or not all(self.cluster.is_last_termination_external.get(item.group) for item in failed):
            raise InvariantViolation(f"finished: {failed[0].unfinished_reason}")
        # A shrink replaces nothing, so it cannot even out zones after a late reclaim. The advised roll must do that.
        self._may_replace = True
        self.run_attempt(mode)

    def _write_definitions(self):
        for name, asg in self.cluster.groups.items():
            asg.launch = self.launches[name]
            self.cluster.schedule_reconcile(asg)

    def _reclaim_instance(self):
        instance_ids = [instance.id for asg in self.cluster.groups.values() for instance in asg.active_instances]
        if instance_ids and not self.failures_disabled:
            name = self.cluster.random.choice(instance_ids)
            self._reclaimed_ids.add(name)
            self.count_ambiguous_terminations()
            self.cluster.terminate(name, "spot was reclaimed", is_external=True)

    def count_ambiguous_terminations(self):
        """If a reclaim races a journaled termination, the engine cannot tell afterwards whether it decremented."""
        ambiguous_ids = self._reclaimed_ids & self.cluster_client.get_pending_instance_ids()
        self.unobservable_capacity += len(ambiguous_ids)
        self._reclaimed_ids -= ambiguous_ids

    def _run_autoscaler(self):
        cluster = self.cluster
        asg = cluster.random.choice(list(cluster.groups.values()))
        if self.failures_disabled or "shrink" in self.scenario.change:
            return
        counts, is_scale_out = asg.count_by_zone(), cluster.random.random() < 0.6
        fullest = [instance.id for instance in asg.active_instances if counts[instance.zone] == max(counts.values())]
        idle = [
            name
            for name in fullest
            if name in cluster.nodes and not cluster.pod_counts[name] and not cluster.nodes[name].scale_down_disabled
        ]
        if (
            is_scale_out
            and asg.desired_capacity < self.bounds[asg.name].maximum
            and asg.sizes.desired < asg.sizes.maximum
        ):
            delta = 1
            self.scale_out_counts[asg.name] += 1
        elif idle and asg.desired_capacity > 1:
            delta = -1
            self.min_available_count -= 1
            # During a surge, this is indistinguishable from an operator's removal of that surge.
            self.unobservable_capacity += idle[0] not in self.old_ids or asg.sizes.desired > asg.desired_capacity
            cluster.terminate(idle[0], "the autoscaler removed it")
        else:
            return
        asg.desired_capacity += delta
        asg.sizes = replace(asg.sizes, desired=asg.sizes.desired + delta)
        cluster.schedule_reconcile(asg)

    def on_release(self):
        if self._changes_during_surges:
            self._changes_during_surges -= 1
            self.cluster.call_later(self.cluster.random.uniform(0, 2), self._change_deployment)

    def _change_deployment(self):
        """A Deployment that is being surged is the most likely to be changed."""
        deployments, random = list(self.cluster.deployments.values()), self.cluster.random
        surged = [item for item in deployments if any(pod.released_hash for pod in item.list_pods())]
        if deployments and not self.failures_disabled:
            deployment = random.choice(surged or deployments)
            if random.random() < 0.5:
                deployment.start_rollout()
            else:
                deployment.scale(max(0, deployment.replicas + random.choice([-1, 1])))

    def _on_launch(self):
        extra = sum(max(0, len(asg.active_instances) - asg.desired_capacity) for asg in self.cluster.groups.values())
        node_count = sum(asg.desired_capacity for asg in self.cluster.groups.values())
        if extra > self.scenario.get_surge_limit(max(node_count, len(self.old_ids))) + self.unobservable_capacity:
            raise InvariantViolation(f"within limits: {extra} extra instances")

    def on_cordon(self, name):
        # A pod can be scheduled between the engine's read and its cordon. That drain begins with its first eviction.
        workloads = self.cluster_client.last_snapshot.workloads
        if self.cluster.pod_counts[name] and not workloads.list_pods_to_evict(workloads.nodes[name]):
            self._queued_drain_ids.add(name)
        draining_count = sum(
            node.cordoned and node.ready and self.cluster.pod_counts[key] > 0 and key not in self._queued_drain_ids
            for key, node in self.cluster.nodes.items()
        )
        if (
            draining_count > self.scenario.concurrent_drains
            and not self.scenario.frozen_cache
            and not self.scenario.deleted_nodes
        ):
            raise InvariantViolation(f"within limits: {draining_count} concurrent drains")
        available_count = sum(node.is_available for node in self.cluster.nodes.values()) + len(
            self.cluster.unregistered
        )
        # A reclaim is external, so a group that it has left below capacity does not count against the others.
        if available_count < self.min_available_count - self.scenario.reclaims:
            raise InvariantViolation(
                f"within limits: cordoning {name} left {available_count} available nodes, "
                f"and {self.min_available_count} are needed"
            )

    def on_eviction(self, pod):
        self._queued_drain_ids.discard(pod.node)
        asg = self.cluster.group_by_instance[pod.node]
        is_verified = any(
            self.cluster.group_by_instance[name] is asg for name in self.cluster.joined_ids - self.old_ids
        )
        if (
            self.scenario.change == "image"
            and self.scenario.surge
            and not is_verified
            and not self.scenario.autoscaler_moves
        ):
            raise InvariantViolation(
                f"verified before eviction: {pod.name} was evicted before a new node of {asg.name} was Ready"
            )

    def check_availability(self, owner, *, is_restoration=False):
        deployment, cluster = self.cluster.deployments[owner], self.cluster
        is_disturbed = deployment.disturbed_at is not None
        # The engine cannot react to what happened after its last read.
        if is_disturbed and (self.scenario.frozen_cache or cluster.now - deployment.disturbed_at < 1):
            return
        pods = deployment.list_pods()
        # A pod that is unschedulable before a run's first eviction does not use up the budget.
        has_unschedulable = any(pod.unschedulable_reason for pod in pods)
        is_exact = not (is_disturbed or has_unschedulable or is_restoration)
        required_count = max(min(1, deployment.replicas), deployment.replicas - 1 if is_exact else 0)
        has_other_node = any(node.is_available for node in cluster.nodes.values())
        if (count := deployment.count_ready()) < required_count and (self.scenario.surge or has_other_node):
            raise InvariantViolation(f"keeps serving: {owner} has {count} Ready pods, and needs {required_count}")

    def _check_invariants(self, mode):
        cluster, journals = self.cluster, self.cluster_client.read_journals()
        for owner, deployment in cluster.deployments.items():
            if any(pod.released_hash for pod in deployment.list_pods()) or len(deployment.uids) != deployment.replicas:
                raise InvariantViolation(f"nothing left behind: {owner} has the pods {deployment.list_pods()}")
        for name, asg in cluster.groups.items():
            expected, bounds = min(asg.desired_capacity, self.bounds[name].maximum), self.bounds[name]
            if (asg.sizes.minimum, asg.sizes.maximum) != (bounds.minimum, bounds.maximum) or not (
                expected <= asg.sizes.desired == len(asg.active_instances) <= expected + self.unobservable_capacity
            ):
                raise InvariantViolation(
                    f"nothing left behind: {name} has {asg.sizes} "
                    f"and {len(asg.active_instances)} running, not {expected}"
                )
            if name in journals and (mode is Mode.ABORT or self.named_ids) and asg.suspended == {"AZRebalance"}:
                continue  # Zones are uneven, so AZRebalance must stay suspended.
            if asg.suspended or name in journals or any(instance.protected for instance in asg.active_instances):
                raise InvariantViolation(f"nothing left behind: {name} is still protected")
            counts = asg.count_by_zone()
            if (
                set(counts) - asg.launch.zones
                or max(counts.values(), default=0) > min(counts[zone] for zone in asg.launch.zones) + 1
            ):
                raise InvariantViolation(f"finished: {name} has uneven zones, {counts}")
        if any(node.markers or node.cordoned for node in cluster.nodes.values()):
            raise InvariantViolation("nothing left behind: a Node is still marked")
        if self.scenario.has_broken_image:
            sources = [asg.launch.source for asg in cluster.groups.values()]
            sources += [instance.launch_source for asg in cluster.groups.values() for instance in asg.active_instances]
            if any(source.image != "ami-1" for source in sources):
                raise InvariantViolation("nothing left behind: the broken image is still in use")
            return
        replaced_ids = self.old_ids if self.scenario.change.startswith(("image", "replace")) else set(self.named_ids)
        if replaced_ids & set(cluster.nodes):
            raise InvariantViolation(f"finished: {sorted(replaced_ids & set(cluster.nodes))} remain")
        if not journals and self._build_initial_state(mode)[0].group_states:
            raise InvariantViolation("idempotent: a second run has work")


def simulate_rollout(scenario):
    rollout = SimulatedRollout(scenario)
    rollout.run()
    return rollout
