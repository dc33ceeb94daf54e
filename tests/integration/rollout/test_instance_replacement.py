"""Changes of instance type and size, with their previews."""

import re

import pytest

from tests.integration.rollout.helpers import TERMINATE, assert_success, change_group, get_instance_ids
from tests.lab import Group


def test_playbook_previews_and_replaces_twelve_nodes_and_is_idempotent(lab):
    lab.timings.boot, lab.timings.pod_start, lab.timings.pod_stop = 1.5, 0.1, 0.2
    cluster = lab.create_kops_cluster()
    lab.workloads.create_baseline()
    original_ids = get_instance_ids(lab)
    variables = {"cluster": cluster.name, "group": "nodes", "machine_type": "m5.xlarge", "max_surge": 3}

    with lab.observer.assert_no_writes():
        preview = lab.run_playbook("change_instance_type", variables, check=True, diff=True)
    assert preview.stats["changed"] == 1, preview.output
    assert "machine_type: t3.medium -> m5.xlarge" in preview.output
    assert set(re.findall(r"(i-\w+)  us-east-1\w  type t3.medium -> m5.xlarge", preview.output)) == original_ids

    lab.observer.expect_limits(max_surge=3, max_unavailable=0)
    run = lab.run_playbook("change_instance_type", variables)
    assert run.rc == 0, run.output
    assert "7/12 replaced" in run.output
    assert [instance.type for instance in lab.list_instances()] == ["m5.xlarge"] * 12
    assert (lab.observer.capacity.peak_instances, lab.observer.capacity.min_available_count) == (15, 12)
    assert (sum(lab.observer.moves.values()), lab.observer.moved_twice) == (39, [])
    assert list(lab.observer.count_by_zone().values()) == [4, 4, 4]
    assert lab.get_sizes(cluster.get_asg_name()) == (12, 12, 12)

    with lab.observer.assert_no_writes():
        rerun = change_group(lab, cluster, name="nodes", machine_type="m5.xlarge", roll={"max_surge": 3})
    assert not assert_success(rerun)["changed"]


@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_type_change_with_shrink_replaces_first_and_shrinks_last(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 6))
    lab.workloads.create_deployment("web", 6)
    node_counts = []

    @lab.calls.add_before_hook
    def record_node_counts(call):
        if call.action == TERMINATE:
            nodes = [node for node in lab.list_nodes() if not node["spec"].get("unschedulable")]
            node_counts.append((sum("m5.xlarge" in node["metadata"]["labels"].values() for node in nodes), len(nodes)))

    change = {"machine_type": "m5.xlarge", "min_size": 3, "max_size": 3, "roll": {"max_surge": 1}}
    result = lab.run_module("instance_group", {"cluster": cluster.name, "name": "nodes", **change})
    assert not result["failed"], result["msg"]
    assert all(large == 3 or total >= 6 for large, total in node_counts) and len(node_counts) == 6
    assert [instance.type for instance in lab.list_instances()] == ["m5.xlarge"] * 3
    assert lab.get_sizes(cluster.get_asg_name()) == (3, 3, 3)


@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_shrink_removes_the_nodes_that_its_preview_named(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 7))
    lab.workloads.create_deployment("web", 9)
    original_ids, arguments = (
        get_instance_ids(lab),
        {"cluster": cluster.name, "name": "nodes", "min_size": 2, "max_size": 3},
    )
    previewed_ids = {entry["instance"] for entry in lab.run_module("instance_group", arguments, check=True)["removed"]}
    lab.observer.expect_limits(final_size=3)
    assert not lab.run_module("instance_group", arguments)["failed"]
    assert get_instance_ids(lab) == original_ids - previewed_ids
    assert list(lab.observer.count_by_zone().values()) == [1, 1, 1]
    assert lab.get_sizes(cluster.get_asg_name()) == (2, 3, 3)
