from dataclasses import replace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import (
    Group,
    Instance,
    LaunchSource,
    LaunchSpec,
    Role,
    Sizes,
)
from ansible_collections.nodeops.aws.plugins.module_utils._drift import find_outdated_instances
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Node

DATA = {"ImageId": "ami-1", "KeyName": "ops", "SecurityGroupIds": ["sg-1", "sg-2"]}
SOURCE = LaunchSource("lt-1", 3, data=DATA, image="ami-1")
LAUNCH = LaunchSpec(SOURCE, frozenset("abc"), instance_types=("m5.large",))
CURRENT = Instance("i-1", "a", "m5.large", launch_source=SOURCE, image="ami-1")


def find_reasons(*instances, launch=LAUNCH, nodes=None, **options):
    sizes = Sizes(0, 99, len(instances))
    return find_outdated_instances(Group("nodes", "nodes", Role.NODE, sizes, launch, instances), nodes or {}, **options)


def build_older_source(**data):
    return {"launch_source": LaunchSource("lt-1", 1, data=DATA | data)}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        (build_older_source(), None),
        (build_older_source(TagSpecifications=[{"ResourceType": "instance"}]), None),
        (build_older_source(SecurityGroupIds=["sg-2", "sg-1"]), None),
        (build_older_source(BlockDeviceMappings=[{"DeviceName": "/dev/sdc", "VirtualName": "ephemeral0"}]), None),
        ({"state": "Terminating", "type": "t3.small"}, None),
        (build_older_source(KeyName="other"), "key name changed"),
        ({"type": "t3.medium"}, "type t3.medium -> m5.large"),
        ({"zone": "d"}, "zone d is no longer allowed"),
        ({"image": "ami-0"}, "image ami-0 -> ami-1"),
        ({"launch_source": LaunchSource("lt-1", 1)}, "from a template version that has been deleted"),
        ({"launch_source": LaunchSource()}, "of unknown origin"),
        (
            {"launch_source": LaunchSource(launch_configuration="old")},
            "from launch configuration old, not from the group's template",
        ),
        ({"spot": True}, "spot beyond the group's share of 0"),
    ],
)
def test_drift_reasons_ignore_settings_that_need_no_replacement(change, expected):
    assert find_reasons(replace(CURRENT, **change)) == ({"i-1": (expected,)} if expected else {})


def test_the_kops_needs_update_annotation_outdates_an_instance():
    assert find_reasons(CURRENT, nodes={"i-1": Node("one", "i-1", needs_update=True)})


def build_instances(zones):
    return [replace(CURRENT, id=f"i-{number}", zone=zone) for number, zone in enumerate(zones)]


@pytest.mark.parametrize(
    ("zones", "surplus"), [("aaaaaa", 4), ("aaabbb", 2), ("aaabbcc", 0), ("aaaabbc", 1), ("aa", 1)]
)
def test_zone_imbalance_counts_only_with_even_zones(zones, surplus):
    assert len(find_reasons(*build_instances(zones), even_zones=True)) == surplus
    assert not find_reasons(*build_instances(zones))


@pytest.mark.parametrize(("base", "percent", "surplus"), [(0, 0, 6), (1, 0, 5), (0, 50, 3), (1, 50, 2), (9, 0, 0)])
def test_on_demand_instances_beyond_the_share_are_outdated(base, percent, surplus):
    launch = replace(LAUNCH, is_mixed=True, on_demand_base=base, on_demand_percent=percent)
    assert len(find_reasons(*build_instances("aabbcc"), launch=launch)) == surplus
