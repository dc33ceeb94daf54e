"""Rolls, shrinks and zone changes under constraints between pods, and under pod limits."""

import pytest

from tests.integration.group_calls import assert_changed, assert_rejected, create_cluster, preview_change
from tests.integration.rollout.helpers import (
    ZONES,
    are_all_instances_updated,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    create_outdated_cluster,
    run_rollout,
)
from tests.lab import Group
from tests.pod_constraints import HOSTNAME, ZONE, build_anti_affinity, build_spread

TIMEOUTS = {"ready_timeout": 20, "drain_timeout": 20}


def list_pending_pods(lab):
    lab.wait_until_idle()
    return lab.kube.list("pods", fieldSelector="spec.nodeName=")


@pytest.mark.extended
def test_hard_zone_spread_gets_a_new_node_in_the_zone_before_each_drain(lab):
    cluster = create_outdated_cluster(lab, 3, replicas=0)
    lab.workloads.create_deployment("web", 6, pod_spec=build_spread("web"))
    assert_rollout_succeeds(lab, cluster, max_surge=1, **TIMEOUTS)
    assert are_all_instances_updated(lab)


@pytest.mark.parametrize("key", [HOSTNAME, pytest.param(ZONE, marks=pytest.mark.exhaustive)])
def test_node_is_terminated_if_only_its_existence_keeps_a_successor_pending(lab, key):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("dns", 2, pod_spec=build_spread("dns", key))
    assert_rollout_succeeds(lab, cluster, **TIMEOUTS)
    assert are_all_instances_updated(lab)
    assert not list_pending_pods(lab)


def test_shrink_and_zone_change_are_refused_if_pods_could_not_move(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 3))
    lab.workloads.create_stateful_set("db", 3, pod_spec=build_anti_affinity("db"), wait=False)
    lab.workloads.create_deployment("web", 6, pod_spec=build_spread("web"))
    message = assert_rejected(lab, cluster, name="nodes", min_size=2, max_size=2)
    assert f"its required pod anti-affinity on {HOSTNAME}" in message
    assert "cannot all leave node" in message
    message = assert_rejected(lab, cluster, name="nodes", subnets=list(ZONES[:2]), roll={})
    assert "cannot all leave node" in message
    assert "anti-affinity" not in message


@pytest.mark.exhaustive
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
@pytest.mark.parametrize(
    ("replicas", "fields", "is_possible"),
    [(6, {}, False), (3, {}, True), (6, {"nodeTaintsPolicy": "Honor"}, True), (6, {"maxSkew": 2}, True)],
)
def test_shrink_is_refused_only_if_the_real_drain_would_fail(lab, replicas, fields, is_possible):
    cluster = lab.create_plain_cluster(Group("nodes", 3))
    lab.workloads.create_deployment("web", replicas, pod_spec=build_spread("web", **fields))
    sizes = {"name": "nodes", "min_size": 2, "max_size": 2}
    if is_possible:
        assert_success(change_group(lab, cluster, **sizes))
        assert not list_pending_pods(lab)
    else:
        assert "cannot all leave node" in assert_rejected(lab, cluster, **sizes)
        assert change_group(lab, cluster, **sizes, roll={"allow_pending_pods": True, "drain_timeout": 5})["failed"]
        assert len(lab.list_instances()) == 3


def test_type_with_too_few_pod_addresses_is_refused(lab):
    user_data = "#!/bin/bash\n/etc/eks/bootstrap.sh plain\n"
    group = Group("nodes", 2, machine_type="t3.large", user_data=user_data)
    cluster = lab.create_plain_cluster(group, capacity={"pods": "35"})
    lab.workloads.create_deployment("web", 28, cpu="10m")
    assert "at most 11 pods each" in assert_rejected(lab, cluster, name="nodes", machine_type="t3.small", roll={})
    assert preview_change(lab, cluster, name="nodes", machine_type="t3.medium", roll={})["replaced"]


def test_lower_max_pods_of_a_kops_group_is_refused(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    lab.workloads.create_deployment("web", 3)
    assert "at most 2 pods each" in assert_rejected(lab, cluster, name="nodes", kubelet={"maxPods": 2}, roll={})


@pytest.mark.parametrize("kind", ["kops", "plain"])
def test_new_nodes_are_modelled_on_a_definition_that_an_earlier_call_changed(lab, kind):
    cluster = create_cluster(lab, kind, Group("nodes", 1))
    lab.workloads.create_deployment("web", 2)
    [node] = lab.list_nodes(cluster.get_asg_name())
    lab.kube.patch(f"nodes/{node['metadata']['name']}", {"spec": {"taints": [{"key": "old", "effect": "NoSchedule"}]}})
    assert preview_change(lab, cluster, name="nodes", machine_type="m5.large", roll={})["replaced"]
    assert_changed(lab, cluster, name="nodes", taints=["dedicated=db:NoSchedule"])
    assert "selectors, tolerations" in run_rollout(lab, cluster, check=True)["msg"]


def test_pod_with_a_fixed_node_name_is_refused(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.workloads.create_deployment("pinned", 2, pod_spec={"nodeName": lab.list_instances()[0].node_name})
    assert "sets spec.nodeName" in run_rollout(lab, cluster, check=True)["msg"]
