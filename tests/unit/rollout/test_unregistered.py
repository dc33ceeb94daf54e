"""Single decisions about instances that have no Node, or that may store etcd data."""

import base64
import gzip
from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import Role, Sizes
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Pod
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model import actions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.removal_reason import RemovalReason
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest, RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import ClusterSnapshot
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.spec import Mode
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning import etcd_data
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.initial_state import build_initial_state
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile.decide import decide_actions

from tests.unit.rollout.builders import (
    CONTROL_PLANE_LABELS,
    DRAINING,
    NEW,
    NOW,
    OLD,
    build_group,
    build_instance,
    build_nodes,
    compute_decision,
)

UNREGISTERED = build_instance("i-1", launched_at=1, dns_name="ip-10-0-0-1.ec2.internal")
SIBLING = build_instance("i-2", NEW)


def list_terminated(decision):
    return [action.instance.id for action in decision.actions if isinstance(action, actions.TerminateInstance)]


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize(
    ("node_ids", "journal", "pod_node", "permitted"),
    [
        pytest.param([], {}, None, False, id="no Node"),
        pytest.param(["i-other"], {}, None, False, id="a Node of another group"),
        pytest.param(["i-2"], {}, None, True, id="a Node of its group"),
        pytest.param([], {"launched_ids": ["i-1"]}, None, True, id="launched"),
        pytest.param(["i-2"], {"registered_ids": ["i-1"]}, None, False, id="Node deleted"),
        pytest.param(
            ["i-2"], {"registered_ids": ["i-1"], "launched_ids": ["i-1"]}, None, False, id="launched, Node deleted"
        ),
        pytest.param(["i-2"], {}, "i-1", False, id="pod bound to its id"),
        pytest.param(["i-2"], {"launched_ids": ["i-1"]}, "ip-10-0-0-1", False, id="pod bound to its host name"),
        pytest.param([], {"registered_ids": ["i-0"], "terminated_ids": ["i-0"]}, None, True, id="last Node drained"),
        pytest.param(
            [], {"registered_ids": ["i-0", "i-2"], "terminated_ids": ["i-0"]}, None, False, id="others deleted"
        ),
    ],
)
def test_terminating_an_unregistered_instance_needs_evidence_or_the_option(
    mode, node_ids, journal, pod_node, permitted
):
    workers = build_group(UNREGISTERED, SIBLING)
    workloads = Workloads(build_nodes(*node_ids), [Pod("default", "web", "web", pod_node, "ReplicaSet web")])
    fields = {name: tuple(value) if name == "terminated_ids" else frozenset(value) for name, value in journal.items()}
    for allowed in (False, True):
        options = RolloutOptions(allow_unregistered_instances=allowed)
        state = build_initial_state([GroupRequest(workers, sizes=Sizes(0, 2, 2))], {}, workloads, options, mode, NOW)
        journals = {
            "nodes": replace(state.journals["nodes"], removal_reasons={"i-1": RemovalReason.SCALE_IN}, **fields)
        }
        decision = decide_actions(ClusterSnapshot(NOW, {"nodes": workers}, journals, workloads), state.spec)
        assert list_terminated(decision) == ["i-1"] * (permitted or allowed)


@pytest.mark.parametrize(
    ("others", "node_ids", "expected"),
    [
        pytest.param(
            [build_instance("i-0", state="Terminating"), build_instance("i-3", NEW)], ["i-3"], [], id="not gone"
        ),
        pytest.param([], [], [], id="no successor"),
        pytest.param([build_instance("i-3", NEW)], [], [], id="successor not joined"),
        pytest.param([build_instance("i-3", NEW)], ["i-3"], ["i-1"], id="successor joined"),
    ],
)
def test_unregistered_instances_are_replaced_one_at_a_time(others, node_ids, expected):
    journal = {"terminated_ids": ("i-0",), "preexisting_instance_ids": frozenset({"i-0", "i-1", "i-2"})}
    workers = build_group(UNREGISTERED, SIBLING, *others, size=3)
    assert (
        list_terminated(compute_decision(workers, Workloads(build_nodes("i-2", *node_ids)), journal=journal))
        == expected
    )


@pytest.mark.parametrize("allowed", [False, True])
def test_only_etcd_member_is_terminated_only_with_allow_etcd_data_loss(allowed):
    labels = CONTROL_PLANE_LABELS
    workloads = Workloads(build_nodes("i-1", labels=labels, **DRAINING))
    options = {"allow_api_downtime": True, "allow_etcd_data_loss": allowed}
    decision = compute_decision(
        build_group(build_instance("i-1"), role=Role.CONTROL_PLANE), workloads, options=options, voter_count=1
    )
    assert list_terminated(decision) == ["i-1"] * allowed


JOIN = b"kubeadm join api:6443"


@pytest.mark.parametrize(
    ("name", "tags", "user_data", "expected"),
    [
        ("pool", {}, JOIN, "worker"),
        ("etcd-lab-pool", {}, JOIN, "worker"),
        ("mastermind", {}, b"/etc/eks/bootstrap.sh", "worker"),
        ("etcd-clients", {"k8s.io/role/node": "1"}, b"", "worker"),
        ("pool", {}, b"/opt/setup", "unknown"),
        ("pool", {}, b"\x1f\x8b truncated", "unknown"),
        ("prod-masters", {}, JOIN, "etcd"),
        ("pool", {"Role": "ControlPlane"}, JOIN, "etcd"),
        ("pool", {"nodeops.aws/member": "i-1"}, JOIN, "etcd"),
        ("pool", {}, JOIN + b" --control-plane", "etcd"),
        ("pool", {}, gzip.compress(b"kubeadm init", mtime=0), "etcd"),
    ],
)
def test_group_without_a_control_plane_tag_is_classified_from_aws(name, tags, user_data, expected):
    source = replace(OLD, data={"UserData": base64.b64encode(user_data)})
    untagged = build_group(build_instance("i-1", source), name=name, tags=tags)
    fallback = "worker" if etcd_data.is_worker_group(untagged) else "unknown"
    assert ("etcd" if etcd_data.find_aws_evidence(untagged, "etcd-lab") else fallback) == expected


@pytest.mark.parametrize(("pod_name", "runs_etcd"), [("etcd-i-1", True), ("kube-proxy-i-1", False)])
def test_static_pod_reveals_etcd_on_a_node_without_a_control_plane_label(pod_name, runs_etcd):
    workloads = Workloads(build_nodes("i-1"), [Pod("kube-system", pod_name, "1", "i-1", is_static=True)])
    assert bool(etcd_data.find_node_evidence(build_group(build_instance("i-1")), workloads)) == runs_etcd
