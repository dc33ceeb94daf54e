"""When a migration may report that there is nothing to do."""

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.load_balancers import Target
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.health import (
    describe_failure_tolerance,
    find_member_errors,
    find_target_errors,
)
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.provisioners.kops import find_node_errors
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Node, Pod

from tests.unit.etcd.host_reports import build_dead_member, build_host, build_member

HEALTHY = build_member("c", "ab")
APPS = ["kube-apiserver", "etcd-manager-main", "etcd-manager-events"]


def assert_errors(errors, expected_texts):
    assert all(text in error for text, error in zip(expected_texts, errors, strict=True))


@pytest.mark.parametrize(
    ("members", "expected_texts"),
    [
        ({"main": HEALTHY, "events": HEALTHY}, []),
        ({"main": HEALTHY, "events": build_dead_member("c")}, ["events: member c on group-c (i-c) does not answer"]),
        ({"main": HEALTHY | {"problem": "is a learner"}, "events": HEALTHY}, ["main: member c on group-c (i-c) is a"]),
        ({"main": build_member("c", "abd"), "events": HEALTHY}, ["main: voter d answers on no control-plane node"]),
        ({"main": build_member("a", "bc"), "events": HEALTHY}, ["main: voter c", "answer as only 2 members"]),
        ({"main": HEALTHY}, ["group-c (i-c) has no manifest for etcd events", "events: voter c"]),
        ({}, ["group-c (i-c) could not be inspected", "events: voter c", "main: voter c"]),
    ],
)
def test_every_member_of_every_cluster_must_be_healthy(members, expected_texts):
    others = [build_host(a, build_member(a, b), events=build_member(a, b)) for a, b in (("a", "bc"), ("b", "ac"))]
    assert_errors(find_member_errors([*others, build_host("c", **members)]), expected_texts)


@pytest.mark.parametrize(
    ("states", "expected_texts"),
    [
        ({"i-a": "healthy", "i-api-only": "healthy", "i-old": "draining"}, []),
        ({"i-a": "initial"}, []),
        ({}, ["group-a is not a target of load balancer api"]),
        ({"i-a": "draining"}, ["group-a is not a target"]),
        ({"i-a": "unhealthy"}, ["group-a is unhealthy"]),
        ({"i-a": "healthy", "i-other": "healthy"}, ["has the target i-other"]),
    ],
)
def test_targets_must_be_the_control_plane_instances(states, expected_texts):
    targets = {instance_id: Target(state) for instance_id, state in states.items()}
    assert_errors(find_target_errors({"i-a": "group-a"}, "api", targets, ["i-api-only"]), expected_texts)


@pytest.mark.parametrize(
    ("node", "readiness", "unattached", "expected_texts"),
    [
        (Node("a", "i-a"), [True, True, True], [], []),
        (None, [], [], ["not a Ready Node"]),
        (Node("a", "i-a", ready=False), [True, True, True], [], ["not a Ready Node"]),
        (Node("a", "i-a"), [True, True, False], [], ["no Ready etcd-manager-events pod"]),
        (Node("a", "i-a"), [True, True], [], ["no Ready etcd-manager-events pod"]),
        (Node("a", "i-a"), [True, True, True], ["events"], ["etcd events: the member on group-a has no volume"]),
    ],
)
def test_etcd_manager_node_is_checked_without_host_access(node, readiness, unattached, expected_texts):
    pods = [
        Pod("kube-system", app, app, labels={"k8s-app": app}, is_static=True, ready=ready)
        for app, ready in zip(APPS, readiness, strict=False)
    ]
    assert_errors(find_node_errors("group-a", node, pods, ["main", "events"], unattached), expected_texts)


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (
            [
                build_host("a", build_member("a", "bc")),
                build_host("b", build_member("b", "ac")),
                build_host("c", HEALTHY),
            ],
            "3 of 3 members healthy, so 1 more",
        ),
        (
            [build_host("a", build_member("a", "bc")), build_host("b"), build_host("c", HEALTHY)],
            "2 of 3 members healthy, so 0 more",
        ),
        (
            [
                build_host("a", build_member("a"), is_joined=False),
                build_host("c", HEALTHY | {"problem": "is partitioned"}),
            ],
            "0 of 3 members healthy, so it has no quorum: run repair_control_plane",
        ),
        ([build_host("a", build_dead_member("a"))], "No member of etcd main answers"),
        ([build_host("a")], "No host reported"),
    ],
)
def test_failure_tolerance_counts_only_the_clusters_healthy_voters(hosts, expected):
    assert expected in describe_failure_tolerance(hosts)
