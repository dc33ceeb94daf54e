"""Sequences of random edits to groups that have no instances."""

from random import Random

import pytest

from tests.integration.group_calls import (
    assert_changed,
    assert_run_matches_preview,
    assert_unchanged,
    create_cluster,
    preview_change,
    read_group_tags,
    read_stored_group,
)
from tests.lab import IMAGE, NEWER_IMAGE, ZONES, Group

LABELS = ("tier", "team")
LABEL_TAGS = {f"k8s.io/cluster-autoscaler/node-template/label/{key}": key for key in LABELS}
TAINT_TAGS = {f"k8s.io/cluster-autoscaler/node-template/taint/{key}": key for key in LABELS}
LAUNCH_SOURCE_FIELDS = ["LaunchTemplate", "MixedInstancesPolicy", "InstanceMarketOptions"]


def sample_subset(random, items):
    return random.sample(items, random.randint(1, len(items)))


def generate_labels(random):
    return {key: random.choice(["a", "10", "true", None]) for key in sample_subset(random, LABELS)}


def build_chooser(*values):
    return lambda random: random.choice(values)


# option: (a generator of values, the fields in AWS and in the state store that the option may change)
FIELDS = {
    "max_size": (build_chooser(3, 5, 9), ["MaxSize", "maxSize"]),
    "image": (build_chooser(IMAGE, NEWER_IMAGE), ["ImageId", "image"]),
    "subnets": (lambda random: sample_subset(random, ZONES), ["VPCZoneIdentifier", "AvailabilityZones", "subnets"]),
    "node_labels": (generate_labels, [*LABEL_TAGS, "nodeLabels", "UserData"]),
    "cloud_labels": (generate_labels, [*LABELS, "cloudLabels"]),
    "taints": (
        lambda random: [f"{key}=x:NoSchedule" for key in sample_subset(random, LABELS)],
        [*TAINT_TAGS, "taints", "UserData"],
    ),
    "root_volume_size": (build_chooser(30, 60, 200), ["VolumeSize", "rootVolumeSize"]),
    "root_volume_type": (build_chooser("gp2", "gp3"), ["VolumeType", "Iops", "Throughput", "rootVolumeType"]),
    "volumes": (lambda random: [{"device": "/dev/xvdf", "size": random.choice([5, 7])}], ["/dev/xvdf", "volumes"]),
    "instance_metadata": (
        lambda random: {"http_put_response_hop_limit": random.randint(1, 3)},
        ["HttpPutResponseHopLimit", "httpPutResponseHopLimit"],
    ),
    "detailed_instance_monitoring": (build_chooser(True, False), ["Monitoring", "detailedInstanceMonitoring"]),
    "instance_protection": (build_chooser(True), ["NewInstancesProtectedFromScaleIn", "instanceProtection"]),
    "max_instance_lifetime": (build_chooser("24h0m0s", "168h0m0s"), ["MaxInstanceLifetime", "maxInstanceLifetime"]),
    "suspend_processes": (
        lambda random: sorted(sample_subset(random, ["AZRebalance", "HealthCheck"])),
        ["SuspendedProcesses", "suspendProcesses"],
    ),
    "max_price": (build_chooser("0.1", "0.25"), [*LAUNCH_SOURCE_FIELDS, "maxPrice"]),
    "mixed_instances_policy": (
        lambda random: {
            "instances": sample_subset(random, ["t3.medium", "m5.large"]),
            "on_demand_above_base": random.choice([0, 50]),
        },
        [*LAUNCH_SOURCE_FIELDS, "mixedInstancesPolicy"],
    ),
}
CHANGED_SETTINGS = {"max_size": "MaxSize", "suspend_processes": "suspended", "instance_protection": "protected"}
REQUIRED_OPTIONS = ("max_size", "image", "subnets", "root_volume_size")


def generate_edit(random):
    edit = {"unset": []}
    for option in random.sample(sorted(FIELDS), random.randint(1, 4)):
        if option not in REQUIRED_OPTIONS and random.random() < 0.25:
            edit["unset"].append(option)
        else:
            edit[option] = FIELDS[option][0](random)
    return edit


def read_options_from_aws(lab, asg):
    """Translate the group and its launch data to module options, independently of the product."""
    group, data, tags = lab.describe_group(asg), lab.get_launch_data(asg), read_group_tags(lab, asg)
    volumes = {mapping["DeviceName"]: mapping["Ebs"] for mapping in data["BlockDeviceMappings"]}
    root_volume = volumes.pop("/dev/sda1")
    policy = group.get("MixedInstancesPolicy", {})
    distribution = policy.get("InstancesDistribution", {})
    spot_options = data.get("InstanceMarketOptions", {}).get("SpotOptions", {})
    return {
        "max_size": group["MaxSize"],
        "image": data["ImageId"],
        "subnets": group["AvailabilityZones"],
        "node_labels": {key: tags.get(tag) for tag, key in LABEL_TAGS.items()},
        "cloud_labels": tags,
        "taints": [f"{key}={tags[tag]}" for tag, key in TAINT_TAGS.items() if tag in tags],
        "root_volume_size": root_volume["VolumeSize"],
        "root_volume_type": root_volume.get("VolumeType"),
        "volumes": [{"device": device, "size": volume["VolumeSize"]} for device, volume in volumes.items()],
        "instance_metadata": {
            "http_put_response_hop_limit": data.get("MetadataOptions", {}).get("HttpPutResponseHopLimit")
        },
        "detailed_instance_monitoring": data.get("Monitoring", {}).get("Enabled", False),
        "instance_protection": group["NewInstancesProtectedFromScaleIn"],
        "max_instance_lifetime": f"{group.get('MaxInstanceLifetime', 0) / 3600:g}h0m0s",
        "suspend_processes": [process["ProcessName"] for process in group["SuspendedProcesses"]],
        "max_price": distribution.get("SpotMaxPrice") if policy else spot_options.get("MaxPrice"),
        "mixed_instances_policy": policy
        and {
            "instances": [override["InstanceType"] for override in policy["LaunchTemplate"]["Overrides"]],
            "on_demand_above_base": distribution["OnDemandPercentageAboveBaseCapacity"],
        },
    }


def matches_expected(actual, expected):
    """Ignore the order of lists, and the keys that `expected` omits."""
    if isinstance(expected, dict):
        return all(matches_expected(actual.get(key), value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            any(matches_expected(item, expected_item) for item in actual) for expected_item in expected
        )
    return actual == expected


@pytest.mark.extended_variants
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (1, 2))])
@pytest.mark.parametrize("kind", ["kops", "plain"])
def test_edits_match_their_preview_change_only_named_fields_and_are_idempotent(aws_lab, kind, seed):
    random = Random(f"{kind} {seed}")
    unmanaged_settings = {"data": {"DisableApiStop": True}, "asg": {"TerminationPolicies": ["OldestInstance"]}}
    cluster = create_cluster(aws_lab, kind, Group(size=0, max_size=2, **unmanaged_settings))

    for _ in range(15):
        edit = generate_edit(random)
        expected = {option: value for option, value in edit.items() if option != "unset"}
        aws_lab.observer.allow_changes(*(CHANGED_SETTINGS[option] for option in expected.keys() & CHANGED_SETTINGS))
        with aws_lab.observer.assert_only_changes(
            *(field for option in (*expected, *edit["unset"]) for field in FIELDS[option][1])
        ):
            preview = preview_change(aws_lab, cluster, name="nodes", **edit)
            if preview["changed"]:
                assert_run_matches_preview(aws_lab, cluster, preview, name="nodes", **edit)
            else:
                assert_unchanged(aws_lab, cluster, name="nodes", **edit)
        actual = read_options_from_aws(aws_lab, cluster.get_asg_name())
        assert matches_expected(actual, expected), (edit, actual)

    if kind == "kops":  # The edits must produce the same launch data as one creation from the final spec.
        manifest = read_stored_group(aws_lab, cluster, "nodes")
        assert_unchanged(aws_lab, cluster, definition=manifest)
        manifest["metadata"]["name"] = "copy"
        assert_changed(aws_lab, cluster, definition=manifest)
        fields = ("BlockDeviceMappings", "MetadataOptions", "Monitoring", "InstanceMarketOptions", "NetworkInterfaces")
        edited, created = (aws_lab.get_launch_data(cluster.get_asg_name(name)) for name in ("nodes", "copy"))
        assert [edited.get(field) for field in fields] == [created.get(field) for field in fields]
