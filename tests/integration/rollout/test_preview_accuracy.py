"""A run terminates no existing instance that its preview did not list, whatever AWS launches."""

import pytest

from tests.integration.rollout.helpers import (
    ZONES,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    get_instance_ids,
)
from tests.lab import Group


def list_instance_ids(result, *keys):
    return {row["instance"] for key in keys for row in result[key]}


def assert_preview_covers_run(lab, preview, old_ids):
    terminated_ids, certain_ids = old_ids - get_instance_ids(lab), list_instance_ids(preview, "replaced", "removed")
    assert certain_ids <= terminated_ids <= certain_ids | list_instance_ids(preview, "at_risk")


@pytest.mark.parametrize(
    ("size", "zones", "percent"),
    [
        (3, ZONES[:1], 0),
        *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in [(3, ZONES, 0), (6, ZONES, 0), (6, ZONES, 50)]),
    ],
)
def test_dropping_the_type_of_the_on_demand_base(lab, size, zones, percent):
    lab.timings.boot = 0.2
    policy = {"instances": ["t3.medium", "t3a.medium"], "onDemandBase": 1, "onDemandAboveBase": percent}
    cluster = lab.create_kops_cluster(Group("nodes", size, zones=zones, spec={"mixedInstancesPolicy": policy}))
    instances, old_ids = lab.list_instances(), get_instance_ids(lab)
    on_demand_ids = [instance.id for instance in instances if not instance.spot]
    for instance in instances:
        instance.type = "t3.medium" if instance.id == on_demand_ids[0] else "t3a.medium"
    options = {"name": "nodes", "machine_types": ["t3a.medium"], "roll": {}}

    preview = assert_success(change_group(lab, cluster, check=True, **options))
    assert_success(change_group(lab, cluster, **options))

    assert list_instance_ids(preview, "replaced") == {on_demand_ids[0]}
    assert_preview_covers_run(lab, preview, old_ids)
    assert sum(not instance.spot for instance in lab.list_instances()) == len(on_demand_ids)
    if len(zones) == 1:
        assert old_ids - get_instance_ids(lab) == {on_demand_ids[0]}


@pytest.mark.exhaustive
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_replacing_a_node_of_a_group_with_uneven_zones(lab):
    lab.timings.boot = 0.2
    cluster = lab.create_plain_cluster(Group("nodes", 2, zones=ZONES[:2]))
    auto_scaling = lab.get_client("autoscaling")
    auto_scaling.suspend_processes(AutoScalingGroupName="nodes", ScalingProcesses=["AZRebalance"])
    lab.failures.exhaust_capacity(zone=ZONES[1])
    auto_scaling.update_auto_scaling_group(AutoScalingGroupName="nodes", MaxSize=4, DesiredCapacity=4)
    lab.wait_until(lambda: len(lab.list_nodes("nodes")) == 4, "the new nodes")
    lab.cloud.capacity_shortages.clear()
    old_ids = get_instance_ids(lab)
    options = {
        "instances": [instance.id for instance in lab.list_instances() if instance.zone == ZONES[1]],
        "max_surge": 2,
    }

    preview = assert_rollout_succeeds(lab, cluster, check=True, **options)
    assert_rollout_succeeds(lab, cluster, **options)

    assert "May also drain" in preview["diff"]["prepared"] and len(preview["at_risk"]) == 1
    assert_preview_covers_run(lab, preview, old_ids)
