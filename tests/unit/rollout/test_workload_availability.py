"""Which pods a drain evicts, surges or waits for, and which budgets are refused."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes import resources as kubernetes_resources
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.constraints import (
    AffinityTerm,
    PodSelector,
    Requirement,
    SchedulingConstraints,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.controllers import (
    Controller,
    Job,
    parse_deployment,
    parse_job,
    parse_owner,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import (
    ZONE_LABEL,
    Pod,
    PodDisruptionBudget,
    Service,
    Taint,
    Volume,
    parse_pod,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.resources import KubernetesResources
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.scheduling import CORDON_TAINT, matches_selector
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.drain.concurrency import list_queued_drains
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.gates.disruption_budgets import (
    find_permanent_budget_blocker,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.gates.pod_surge import find_surge_conflict
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model import actions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.pod_targets import PodTargetGroup
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest, RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import ClusterSnapshot
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.impact import assess_impact
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.preflight import find_blockers

from tests.unit.rollout.builders import (
    DRAINING,
    NEW,
    NOW,
    build_group,
    build_instance,
    build_nodes,
    build_state,
    compute_decision,
)

WEB, DB, CUSTOM = "Deployment default/web", "StatefulSet default/db", "Cluster default/db"
POD_STATES = {
    "old": {"node": "i-1"},
    "old unready": {"node": "i-1", "ready": False},
    "stopping": {"node": "i-1", "deleted_at": NOW + 10},
    "released": {"node": "i-1", "released_hash": "abc"},
    "new": {"node": "i-2"},
    "starting": {"node": "i-2", "ready": False, "created_at": NOW - 1},
    "crashing": {"node": "i-2", "ready": False},
    "unschedulable": {"node": None, "ready": False, "phase": "Pending", "unschedulable_reason": "no CPU"},
}
EVICT, RELEASE, RESTORE, TERMINATE = actions.EvictPod, actions.ReleasePod, actions.RestorePod, actions.TerminateInstance


def build_pods(states, owner=WEB, **fields):
    return [
        Pod("default", f"pod-{index}", str(index), owner=owner, labels={"app": "web"}, **POD_STATES[state] | fields)
        for index, state in enumerate(states)
    ]


def build_budget(healthy, desired, *, expected=None, **fields):
    return PodDisruptionBudget(
        "default", "web", {}, max(0, healthy - desired), expected or healthy, healthy, desired, **fields
    )


def build_workloads(pods, controller=None, budget=None, **fields):
    nodes = build_nodes("i-1", **DRAINING) | build_nodes("i-2")
    controllers = {controller.owner: controller} if controller else {}
    return Workloads(nodes, pods, [budget] if budget else [], controllers=controllers, **fields)


def decide_drain(states, controller=None, *, owner=WEB, budget=None, baseline=None, journal=None, **options):
    """Return the types of the actions on pods and instances while i-1 drains and i-2 is its replacement."""
    owner = controller.owner if controller else owner
    journal = {"launch_verified": True, "unscheduled_baselines": {"i-1": {owner: 0}}} | (journal or {})
    journal.setdefault("initial_unschedulable_by_owner", {})
    journal["unready_baseline_by_owner"] = {} if baseline is None else {owner: baseline}
    group = build_group(build_instance("i-1"), build_instance("i-2", NEW))
    group = replace(group, sizes=replace(group.sizes, maximum=2))
    workloads = build_workloads(build_pods(states, owner), controller, budget)
    decision = compute_decision(group, workloads, journal=journal | {"surge": 1}, options=options)
    return [type(action) for action in decision.actions if type(action) in (EVICT, RELEASE, RESTORE, TERMINATE)]


ORDERED = Controller(DB, 3, first_ordinal=0)
ACCEPTS_PENDING = {"baseline": 0, "allow_pending_pods": True}
ONE_WAS_PENDING = {"baseline": 0, "journal": {"initial_unschedulable_by_owner": {WEB: 1}}}
DRAIN_CASES = {
    "one at a time": (["old"] * 3, Controller(WEB, 3), {}, [EVICT]),
    "own maxUnavailable": (["old"] * 8, Controller(WEB, 8, max_unavailable=2), {}, [EVICT] * 2),
    "never the last": (["old"] * 3, Controller(WEB, 3, max_unavailable=3), {}, [EVICT] * 2),
    "successor starting": (["old", "old", "starting"], Controller(WEB, 3), {"baseline": 0}, []),
    "successor missing": (["old", "old"], Controller(WEB, 3), {"baseline": 0}, []),
    "successor Ready": (["old", "old", "new"], Controller(WEB, 3), {"baseline": 0}, [EVICT]),
    "scaled down": (["old", "old"], Controller(WEB, 2), {"baseline": 0}, [EVICT]),
    "already unhealthy": (["old", "old", "crashing"], Controller(DB, 3), {}, [EVICT]),
    "earlier run's successor crashes": (["old", "old", "crashing"], Controller(WEB, 3), {}, [RELEASE]),
    "crashing within maxUnavailable": (["old", "old", "crashing"], Controller(WEB, 3, max_unavailable=2), {}, [EVICT]),
    "earlier run's successor missing": (["old"] * 2, Controller(DB, 3), {}, []),
    "creation fails, no surge": (["old"] * 2, Controller("ReplicaSet default/web", 3, creation_failure="no"), {}, []),
    "unready predecessor": (["crashing", "old", "old"], ORDERED, {}, []),
    "unready predecessor accepted": (["crashing", "old", "old"], ORDERED, {"allow_unhealthy_cluster": True}, [EVICT]),
    "unready higher ordinal": (["old", "old", "crashing"], ORDERED, {}, [EVICT]),
    "not created behind an accepted pod": (["unschedulable"], ORDERED, ACCEPTS_PENDING, [TERMINATE]),
    "evicted behind an accepted pod": (["unschedulable", "old"], ORDERED, ACCEPTS_PENDING, [EVICT]),
    "unschedulable at the start": (["unschedulable", "new"], Controller(WEB, 2), ONE_WAS_PENDING, [TERMINATE]),
    "more unschedulable than at the start": (["unschedulable"] * 2 + ["new"], Controller(WEB, 3), ONE_WAS_PENDING, []),
    "released, unschedulable at the start": (["released", "unschedulable"], Controller(WEB, 1), ONE_WAS_PENDING, []),
    "another run's successor": (["old", "old", "starting"], Controller(WEB, 3), {}, []),
    "unready pods are free": (["old unready"] * 2 + ["new"], Controller(WEB, 3), {}, [EVICT] * 2),
    "StatefulSet": (["old"] * 3, Controller(DB, 3), {}, [EVICT]),
    "StatefulSet pod stopping": (["old", "old", "stopping"], Controller(DB, 3), {"baseline": 0}, []),
    "single StatefulSet pod": (["old"], Controller(DB, 1), {}, [EVICT]),
    "operator's pods": (["old"] * 3, None, {"owner": CUSTOM}, [EVICT]),
    "operator's successor missing": (
        ["old"] * 2,
        None,
        {"owner": CUSTOM, "baseline": 0, "journal": {"pod_count_by_owner": {CUSTOM: 3}}},
        [],
    ),
    "budget overrides": (["old"] * 4, Controller(WEB, 4), {"budget": build_budget(4, 2)}, [EVICT] * 2),
    "single replica": (["old"], Controller(WEB, 1), {}, [RELEASE]),
    "last serving pod": (["old", "crashing"], Controller(WEB, 2), {}, [RELEASE]),
    "surge_pods false": (["old"], Controller(WEB, 1), {"surge_pods": False}, [EVICT]),
    "minAvailable": (
        ["old"] * 2,
        Controller(WEB, 2),
        {"budget": build_budget(2, 2, has_min_available=True)},
        [RELEASE],
    ),
    "minAvailable and a finished pod": (
        ["old"] * 2,
        Controller(WEB, 2),
        {"budget": build_budget(2, 2, expected=3, has_min_available=True)},
        [RELEASE],
    ),
    "maxUnavailable 0": (["old"], Controller(WEB, 1), {"budget": build_budget(1, 1)}, []),
    "maxUnavailable 0 during a surge": (
        ["released", "new"],
        Controller(WEB, 1),
        {"budget": replace(build_budget(2, 1, expected=1), disruptions_allowed=1), "baseline": 0},
        [RESTORE],
    ),
    "operator's closed budget": (
        ["old"] * 3,
        Controller(DB, 3),
        {"budget": build_budget(3, 3, has_owner=True)},
        [EVICT],
    ),
    "rollout in progress": (["old"], Controller(WEB, 1, is_rolling_out=True), {}, []),
    "rollout stalled before": (["old"], Controller(WEB, 1, is_rolling_out=True, stalled_at=NOW - 1), {}, [EVICT]),
    "rollout stalled since": (["old"], Controller(WEB, 1, is_rolling_out=True, stalled_at=NOW + 1), {}, []),
    "creation fails": (["old"] * 2, Controller(WEB, 3, creation_failure="denied"), {}, [RELEASE]),
    "replacement not created": (["released"], Controller(WEB, 1), {"baseline": 0}, []),
    "replacement starting": (["released", "starting"], Controller(WEB, 1), {"baseline": 0}, []),
    "replacement starting, no baseline": (["released", "crashing"], Controller(WEB, 1), {}, []),
    "replacement Ready": (["released", "new"], Controller(WEB, 1), {"baseline": 0}, [EVICT]),
    "replacement unschedulable": (["released", "unschedulable"], Controller(WEB, 1), {"baseline": 0}, []),
    "allow_pending_pods": (
        ["released", "unschedulable"],
        Controller(WEB, 1),
        {"baseline": 0, "allow_pending_pods": True},
        [EVICT],
    ),
    "scaled to zero": (["released"], Controller(WEB, 0), {"baseline": 0}, [RESTORE]),
    "Deployment deleted": (["released", "new"], None, {"baseline": 0}, [RESTORE]),
    "successor scheduled": (["starting"], Controller(DB, 1), {"baseline": 0}, [TERMINATE]),
    "successor not scheduled": (["unschedulable"], Controller(DB, 1), {"baseline": 0}, []),
    "successor not created": ([], Controller(DB, 1), {"baseline": 0}, []),
    "unscheduled successor accepted": (
        ["unschedulable"],
        Controller(DB, 1),
        {"baseline": 0, "allow_pending_pods": True},
        [TERMINATE],
    ),
}


@pytest.mark.parametrize(("states", "controller", "arguments", "expected"), DRAIN_CASES.values(), ids=DRAIN_CASES)
def test_drain_actions(states, controller, arguments, expected):
    assert decide_drain(states, controller, **arguments) == expected


def plan_replacement(workloads, **options):
    """Return the group states for the replacement of i-1, the only instance of its group."""
    return build_state(GroupRequest(build_group(build_instance("i-1"))), workloads, **options).group_states


def test_journal_records_the_pods_that_are_unschedulable_at_the_start():
    [state] = plan_replacement(build_workloads(build_pods(["old", "crashing", "unschedulable"])))
    assert state.journal.initial_unschedulable_by_owner == {WEB: 1}


@pytest.mark.parametrize(
    ("states", "controller", "expected"),
    [
        (["crashing", "old", "old"], ORDERED, "it is OrderedReady, and pod default/pod-0 is not Ready"),
        (["starting", "old", "old"], ORDERED, None),
        (["unschedulable", "old", "old"], ORDERED, None),
        (["crashing", "old", "old"], Controller(DB, 3), None),
        (["old", "crashing"], ORDERED, None),
        (["old", "old"], ORDERED, "it has created only 2 of its 3 pods"),
        (["old", "old"], Controller(WEB, 3, creation_failure="denied"), None),
        (["old", "old"], Controller(WEB, 3, overlap_conflict="Recreate", creation_failure="denied"), "pods: denied"),
    ],
)
def test_workload_that_would_not_replace_an_evicted_pod_is_refused(states, controller, expected):
    workloads = build_workloads(build_pods(states, controller.owner), controller)
    errors = find_blockers(plan_replacement(workloads, max_surge="1"))
    assert [expected in error for error in errors] == ([True] if expected else [])
    assert not find_blockers(plan_replacement(workloads, max_surge="1", allow_unhealthy_cluster=True))


WITHOUT_SURGE = {"max_surge": "0", "max_unavailable": "1"}


@pytest.mark.parametrize(
    ("other_taint", "is_confined"), [(Taint("dedicated", "gpu", "NoSchedule"), True), (CORDON_TAINT, False)]
)
def test_pods_that_no_other_node_can_run_go_down_together_without_surge(other_taint, is_confined):
    nodes = build_nodes("i-1", **DRAINING) | build_nodes("i-2", taints=(other_taint,))
    workloads = replace(build_workloads(build_pods(["old"] * 2), Controller(WEB, 2)), nodes=nodes)
    decision = compute_decision(build_group(build_instance("i-1")), workloads, options=WITHOUT_SURGE)
    assert sum(isinstance(action, EVICT) for action in decision.actions) == (2 if is_confined else 1)
    assert (WEB in assess_impact(plan_replacement(workloads, **WITHOUT_SURGE)).interrupted) is is_confined
    errors = find_blockers(
        plan_replacement(replace(workloads, disruption_budgets=[build_budget(2, 1)]), **WITHOUT_SURGE)
    )
    assert ["no other node can run" in error for error in errors] == [True] * is_confined


@pytest.mark.parametrize(("states", "is_refused"), [(["old", "new"], True), (["old"], False)])
def test_budget_that_needs_an_extra_pod_is_refused_without_a_node_for_it(states, is_refused):
    term = AffinityTerm(PodSelector(None, frozenset({Requirement("app", "In", ("web",))})), "kubernetes.io/hostname")
    pods = build_pods(states, constraints=SchedulingConstraints(pod_anti_affinity=(term,)))
    budget = build_budget(len(pods), len(pods), has_min_available=True)
    workloads = build_workloads(pods, Controller(WEB, len(pods)), budget)
    errors = find_blockers(plan_replacement(workloads, **WITHOUT_SURGE))
    assert ["no other node can run" in error for error in errors] == [True] * is_refused
    assert not find_blockers(plan_replacement(workloads, max_surge="1"))


def test_ready_pods_are_kept_while_their_load_balancer_reaches_none():
    workloads = build_workloads(build_pods(["old"] * 3), Controller(WEB, 3))
    target_group = PodTargetGroup("arn", Service("default", {"app": "web"}), {})
    group = build_group(build_instance("i-1"), build_instance("i-2", NEW))
    decision = compute_decision(group, workloads, pod_target_groups=[target_group])
    assert not any(isinstance(action, EVICT) for action in decision.actions)
    assert any("to receive traffic" in wait.description for wait in decision.waits)


def test_unavailable_critical_workload_is_checked_for_one_instance():
    group = build_group(*map(build_instance, ("i-1", "i-2", "i-3")), build_instance("i-4", NEW))
    workloads = Workloads(
        build_nodes("i-1", "i-2", "i-3", "i-4"), controllers={WEB: Controller(WEB, 1, is_critical=True)}
    )
    decision = compute_decision(group, workloads, journal={"surge": 1, "launch_verified": True})
    assert sum("system-cluster-critical" in wait.description for wait in decision.waits) == 1


def test_replicas_of_a_budget_are_counted_once_for_all_its_pods(monkeypatch):
    pods = build_pods(["old"] * 50)
    workloads = build_workloads(pods, Controller(WEB, 50), build_budget(50, 50, has_min_available=True))
    matcher = Mock(wraps=matches_selector)
    monkeypatch.setattr(f"{Workloads.__module__}.matches_selector", matcher)
    assert not find_blockers(plan_replacement(workloads, max_surge="1"))
    assert matcher.call_count < 10 * len(pods)


@pytest.mark.parametrize(
    ("owner", "pod_fields", "budget", "expected"),
    [
        (WEB, {}, build_budget(1, 1, has_min_available=True), None),
        (WEB, {}, build_budget(1, 2, has_min_available=True), "requires 2 of its 1 pods"),
        (WEB, {}, build_budget(1, 1), "can never allow"),
        (WEB, {}, build_budget(1, 1, has_owner=True), None),
        (WEB, {}, build_budget(1, 1, sync_failure="jobs has no scale."), "status: jobs has no scale. Change"),
        (
            WEB,
            {"claims": ("default/data",)},
            build_budget(1, 1, has_min_available=True),
            "share its claim default/data",
        ),
        (DB, {}, build_budget(1, 1, has_min_available=True), "only a Deployment"),
        (DB, {}, replace(build_budget(1, 1), selector={"matchLabels": {"node": "i-1"}}), None),
        (DB, {"ready": False}, build_budget(0, 1, expected=1), "can never allow"),
        (DB, {"ready": False}, build_budget(0, 1, expected=1, always_allows_unhealthy=True), None),
        (CUSTOM, {}, build_budget(1, 1, has_min_available=True), None),
    ],
)
def test_permanent_budget_blockers(owner, pod_fields, budget, expected):
    pods = [replace(pod, labels={"node": "i-1"}) for pod in build_pods(["old"], owner, **pod_fields)]
    workloads = build_workloads(pods, None if owner == CUSTOM else Controller(owner, 1), budget)
    error = find_permanent_budget_blocker(pods[0], ClusterSnapshot(NOW, {}, {}, workloads), RolloutOptions())
    assert error is None if expected is None else expected in error


@pytest.mark.parametrize(
    ("topology_key", "other_zone", "is_shareable", "expected"),
    [
        ("kubernetes.io/hostname", "a", True, None),
        (ZONE_LABEL, "b", True, None),
        (ZONE_LABEL, "a", True, f"its pod anti-affinity leaves no other {ZONE_LABEL} for an extra pod"),
        (ZONE_LABEL, "b", False, "two pods cannot share its claim default/data"),
    ],
)
def test_surge_conflicts_of_volumes_and_anti_affinity(topology_key, other_zone, is_shareable, expected):
    term = AffinityTerm(PodSelector(None, frozenset({Requirement("app", "In", ("web",))})), topology_key)
    [pod] = build_pods(["old"], claims=("default/data",), constraints=SchedulingConstraints(pod_anti_affinity=(term,)))
    workloads = replace(
        build_workloads([pod], Controller(WEB, 1), volumes=[Volume("pv", "default/data", is_shareable=is_shareable)]),
        nodes=build_nodes("i-1", labels={ZONE_LABEL: "a"}) | build_nodes("i-2", labels={ZONE_LABEL: other_zone}),
    )
    assert find_surge_conflict(pod, ClusterSnapshot(NOW, {}, {}, workloads), RolloutOptions()) == expected


@pytest.mark.parametrize(
    ("spec", "max_unavailable", "conflict"),
    [
        ({"replicas": 3}, 1, None),
        ({"replicas": 11}, 2, None),
        ({"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 4}}}, 4, "maxSurge"),
        ({"strategy": {"type": "Recreate"}}, 1, "Recreate"),
        ({"paused": True}, 2, "paused"),
    ],
)
def test_deployment_limits(spec, max_unavailable, conflict):
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
    metadata = {"namespace": "default", "name": "web", "generation": 1}
    spec = {"replicas": 8, "strategy": strategy, "template": {"spec": {}}} | spec
    controller = parse_deployment({"metadata": metadata, "spec": spec})
    assert controller.max_unavailable == max_unavailable
    assert controller.overlap_conflict is None if conflict is None else conflict in controller.overlap_conflict


IGNORE_DISRUPTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({"backoffLimit": 6}, {"active": 1}, True),
        ({"backoffLimit": 0}, {"active": 1}, False),
        ({"backoffLimit": 6}, {"active": 1, "failed": 6}, False),
        ({"backoffLimit": 2}, {"active": 3}, False),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, {"active": 1}, False),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORE_DISRUPTIONS}, {"active": 1}, True),
    ],
)
def test_job_survives_an_eviction_only_with_a_retry_left(spec, status, expected):
    raw = {"metadata": {"namespace": "default", "name": "report"}, "spec": spec, "status": status}
    assert parse_job(raw) == Job("Job default/report", expected)


def build_reference(kind, name, api_version="apps/v1"):
    return {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name, "controller": True}]}


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (build_reference("ReplicaSet", "web-abc") | {"labels": {"pod-template-hash": "abc"}}, WEB),
        (build_reference("ReplicaSet", "web-abc"), "ReplicaSet default/web-abc"),
        (build_reference("StatefulSet", "db", "apps.kruise.io/v1beta1"), "StatefulSet.apps.kruise.io default/db"),
        ({"generateName": "web-abc-", "annotations": {"nodeops.aws/surge": "abc"}}, WEB),
        ({"annotations": {"nodeops.aws/surge": "abc"}}, None),
    ],
)
def test_pod_owner(metadata, expected):
    assert parse_owner({"namespace": "default"} | metadata) == expected


@pytest.mark.parametrize("is_delivered_before_response", [False, True])
def test_evicted_pod_stays_terminating_when_the_watch_delivers_its_disruption_condition(is_delivered_before_response):
    def deliver_pod(resource_version, uid="1"):
        metadata = {"namespace": "default", "name": "db-0", "uid": uid, "resourceVersion": resource_version}
        resources.pods.store_object({"metadata": metadata, "spec": {"containers": []}})
        [pod] = resources.pods.list_objects()
        return pod

    kube = Mock()
    kube.list_pages.return_value = [{"items": [], "metadata": {"resourceVersion": "1"}}]
    kube.write.side_effect = lambda *_: is_delivered_before_response and deliver_pod("2")
    resources = KubernetesResources(kube)
    resources.evict_pod(deliver_pod("1"), None)
    assert deliver_pod("2").deleted_at
    assert not deliver_pod("3", uid="successor").deleted_at


@pytest.mark.parametrize(
    "owners", [[], [{"metadata": {"namespace": "default", "name": "web"}}]], ids=["deleted", "scaled to 0"]
)
def test_unready_released_pod_that_no_replica_set_needs_is_evicted_at_any_resource_version(monkeypatch, owners):
    monkeypatch.setattr(kubernetes_resources, "parse_replica_set", Mock(return_value=Mock(replicas=0)))
    kube = Mock()
    kube.list_pages.return_value = [{"items": [], "metadata": {"resourceVersion": "1"}}]
    kube.list_items.return_value = owners
    metadata = {"namespace": "default", "name": "web-a-1", "uid": "1", "resourceVersion": "1"}
    pod = parse_pod({"metadata": metadata, "spec": {"containers": []}})
    KubernetesResources(kube).restore_pod(replace(pod, owner="Deployment default/web", released_hash="a", ready=False))
    [(_, path, eviction)] = [call.args for call in kube.write.call_args_list]
    assert path.endswith("/web-a-1/eviction")
    assert eviction["deleteOptions"] == {"preconditions": {"uid": "1"}}


def test_only_empty_dirs_and_writable_host_paths_are_scratch_volumes():
    volumes = [
        {"name": "cache", "emptyDir": {}},
        {"name": "data", "hostPath": {"path": "/data"}},
        {"name": "logs", "hostPath": {"path": "/var/log"}},
        {"name": "socket", "hostPath": {"path": "/run/runtime.sock", "type": "Socket"}},
    ]
    mounts = [{"name": "data"}, {"name": "logs", "readOnly": True}, {"name": "socket"}]
    spec = {"containers": [{"volumeMounts": mounts}], "volumes": volumes}
    pod = parse_pod({"metadata": {"namespace": "default", "name": "web", "uid": "1"}, "spec": spec})
    assert pod.scratch_volumes == ("emptyDir cache", "hostPath /data")


@pytest.mark.parametrize(
    ("states", "replicas", "expected"), [([], 2, [WEB]), (["crashing"], 2, [WEB]), (["new"], 2, []), ([], 0, [])]
)
def test_critical_workload_is_unavailable_without_a_ready_pod(states, replicas, expected):
    workloads = build_workloads(build_pods(states, is_critical=True), Controller(WEB, replicas, is_critical=True))
    assert workloads.unavailable_critical_owners == expected


def test_drain_with_a_released_pod_is_never_queued():
    group = build_group(build_instance("i-2"), build_instance("i-1"))
    workloads = Workloads(build_nodes("i-1", "i-2", **DRAINING), build_pods(["released", "new"]))
    states = build_state(GroupRequest(group), workloads, max_concurrent_drains=1).group_states
    assert list_queued_drains(states, ()) == ["i-2"]
