"""The lifecycle of a cluster's groups: status, resize, type change, creation and deletion."""

import re

import pytest

from tests.integration.group_calls import assert_converges, read_stored_group
from tests.lab import ZONES, Group

ZONE_A, ZONE_B, ZONE_C = ZONES
SPOT_TYPES = [
    f"{family}.{size}"
    for family in ("m5", "m5a", "m6i", "m6a", "c5", "c5a", "r5", "r5a")
    for size in ("large", "xlarge")
]


def parse_diff(run):
    return re.findall(r"(?m)^(?:Change|Create|Delete|Replace|Drain) .*:\n(?:  .*\n)+", run.output)


def assert_playbook_matches_preview(lab, cluster, playbook, **variables):
    variables["cluster"] = cluster.name
    with lab.observer.assert_no_writes():
        preview = lab.run_playbook(playbook, variables, check=True, diff=True)
    run = lab.run_playbook(playbook, variables, diff=True)
    assert (preview.rc, run.rc) == (0, 0), preview.output + run.output
    assert parse_diff(preview) == parse_diff(run) != []
    lab.wait_until_idle()
    return " ".join(parse_diff(preview))


def schedule_pod(lab, name, node_selector, **pod_spec):
    """Return the instance that the pod is scheduled on."""
    lab.workloads.create_deployment(name, 1, max_unavailable=None, pod_spec={"nodeSelector": node_selector, **pod_spec})
    [pod] = lab.kube.list("pods", labelSelector=f"app={name}")
    return lab.get_instance(pod["spec"]["nodeName"])


@pytest.mark.extended
@pytest.mark.changes("MaxSize")
@pytest.mark.max_surge(2)
def test_groups_are_resized_changed_created_and_deleted(lab):
    cluster = lab.create_kops_cluster(Group(size=2, zones=(ZONE_A, ZONE_B)))

    assert "t3.medium" in lab.run_playbook("status", {"cluster": cluster.name}).output
    assert_playbook_matches_preview(lab, cluster, "scale", group="nodes", max_size=6)
    assert lab.get_sizes(cluster.get_asg_name()) == (2, 2, 6)
    assert_converges(lab, cluster, name="nodes", machine_type="m5.large", roll={"max_surge": 2})
    assert [instance.type for instance in lab.list_instances()] == ["m5.large"] * 2

    gpu = {"machine_type": "g4dn.xlarge", "node_labels": {"type": "gpu"}, "taints": ["dedicated=gpu:NoSchedule"]}
    assert_playbook_matches_preview(lab, cluster, "add_group", group="gpu", zones=[ZONE_A, ZONE_B], **gpu)
    assert lab.observer.count_by_zone(cluster.get_asg_name("gpu")) == {ZONE_A: 1, ZONE_B: 1}
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    assert schedule_pod(lab, "trainer", {"type": "gpu"}, tolerations=tolerations).type == "g4dn.xlarge"

    pinned = {"machine_type": "t3.medium", "zones": [ZONE_C], "max_size": 1, "node_labels": {"type": "pinned"}}
    assert_converges(lab, cluster, name="pinned", **pinned)
    lab.wait_until_idle()
    assert schedule_pod(lab, "cache", {"type": "pinned"}).zone == ZONE_C

    assert_playbook_matches_preview(lab, cluster, "remove_group", group=["gpu", "pinned"], allow_pending_pods=True)
    assert not read_stored_group(lab, cluster, "gpu")
    assert not read_stored_group(lab, cluster, "pinned")
    assert not lab.describe_group(cluster.get_asg_name("gpu"))
    # allow_pending_pods accepts the outage of these two, which can run on no other group.
    outages = {message.split()[0] for kind, message in lab.observer.list_violations() if kind == "outage"}
    assert outages == {"trainer", "cache"}
    lab.observer.allow_violations("outage")


@pytest.mark.extended
def test_removing_a_type_from_a_spot_group_replaces_only_its_instances(lab):
    cluster = lab.create_kops_cluster(Group(size=0))
    policy = {"instances": SPOT_TYPES, "on_demand_above_base": 0, "spot_allocation_strategy": "diversified"}
    assert_converges(lab, cluster, name="sites", mixed_instances_policy=policy, zones=[ZONE_A], min_size=4, max_size=4)
    lab.wait_until_idle()
    instances = lab.list_instances(cluster.get_asg_name("sites"))
    removed_type = instances[0].type
    expected_ids = {instance.id for instance in instances if instance.type == removed_type}
    assert all(instance.spot for instance in instances)
    assert len(expected_ids) < len(instances)

    remaining_types = [name for name in SPOT_TYPES if name != removed_type]
    diff = assert_playbook_matches_preview(
        lab, cluster, "change_instance_type", group="sites", machine_types=remaining_types
    )

    assert {instance.id for instance in instances if not instance.is_alive} == expected_ids
    assert {instance.id for instance in instances if instance.id in diff} == expected_ids
