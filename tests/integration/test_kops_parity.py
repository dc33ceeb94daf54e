"""Each recorded change of a node group must produce the same state store files and AWS resources as kops did."""

import base64
import gzip
import json
import re

import pytest
import yaml

from tests.integration.group_calls import assert_changed, assert_rejected, assert_unchanged
from tests.lab import recordings

PUBLIC, PRIVATE = "public-calico", "private-vpc-cni"
SITE_TYPES = ["t3a.2xlarge", "m5a.xlarge", "m5a.2xlarge", "r5.xlarge", "c5a.xlarge", "c5.2xlarge"]
ZONE_A, ZONE_B, ZONE_C = "us-east-1a", "us-east-1b", "us-east-1c"
STEPS = {
    (PUBLIC, 1): {"name": f"nodes-{ZONE_A}", "max_size": 8},
    (PUBLIC, 2): {"name": f"nodes-{ZONE_A}", "machine_type": "m5.large"},
    (PUBLIC, 3): {
        "name": "gpu",
        "machine_type": "g4dn.xlarge",
        "subnets": [ZONE_A, ZONE_B],
        "node_labels": {"type": "gpu-ig"},
        "taints": ["dedicated=gpu:NoSchedule"],
    },
    (PUBLIC, 4): {"name": "ig-1c", "machine_type": "t3.medium", "zones": [ZONE_C], "node_labels": {"type": "1c-ig"}},
    (PUBLIC, 5): {"name": "gpu", "subnets": [ZONE_B], "roll": {"max_surge": 2}},
    (PUBLIC, 6): {
        "name": "sites",
        "min_size": 1,
        "max_size": 11,
        "mixed_instances_policy": {"instances": SITE_TYPES, "on_demand_above_base": 0, "spot_instance_pools": 15},
        "cloud_labels": {"Team": "sites", "k8s.io/cluster-autoscaler/enabled": ""},
        "rolling_update": {"max_surge": 2},
        "root_volume_size": 48,
    },
    (PUBLIC, 7): {"name": "sites", "machine_types": [name for name in SITE_TYPES if name != "c5a.xlarge"]},
    (PUBLIC, 8): {"name": f"nodes-{ZONE_B}", "node_labels": {"tier": "batch"}, "taints": ["tier=batch:NoSchedule"]},
    (PUBLIC, 9): {
        "name": f"nodes-{ZONE_C}",
        "use_spot": True,
        "machine_types": ["t3.medium", "t3a.medium"],
        "on_demand_base": 1,
        "capacity_rebalance": True,
        "roll": {},
    },
    (PUBLIC, 10): {"name": "arm", "machine_type": "m7g.large", "image": "ami-0b8bfede19f8da7aa", "subnets": [ZONE_A]},
    (PUBLIC, 11): {"name": "gpu", "state": "absent"},
    (PRIVATE, 1): {"name": f"nodes-{ZONE_A}", "machine_type": "m5.large"},
    (PRIVATE, 2): {"name": f"nodes-{ZONE_B}", "machine_type": "m5.xlarge"},
    (PRIVATE, 3): {"name": f"nodes-{ZONE_C}", "taints": ["tier=batch:NoSchedule"]},
    (PRIVATE, 4): {"name": "gpu", "machine_type": "g4dn.xlarge", "subnets": [ZONE_A]},
    (PRIVATE, 5): {
        "name": "data",
        "machine_type": "t3.large",
        "subnets": [ZONE_A, ZONE_B],
        "cpu_credits": "standard",
        "detailed_instance_monitoring": True,
        "instance_metadata": {"http_put_response_hop_limit": 2},
        "instance_protection": True,
        "root_volume_iops": 4000,
        "root_volume_size": 200,
        "suspend_processes": ["AZRebalance"],
        "volumes": [{"device": "/dev/xvdd", "size": 50, "type": "gp3"}],
    },
}
CHANGED_SETTINGS = {(PUBLIC, 1): ["MaxSize"], (PRIVATE, 5): ["suspended"]}
POLICY_DEFAULTS = {
    "OnDemandAllocationStrategy": "prioritized",
    "OnDemandBaseCapacity": 0,
    "SpotAllocationStrategy": "lowest-price",
    "SpotMaxPrice": "",
}


def parse_tags(tags):
    return {tag["Key"]: tag["Value"] for tag in tags}


def normalize_template(data):
    script = base64.b64decode(data.get("UserData", ""))
    script = re.sub(
        rb'(?<=echo ")[\w+/=]+(?=" \| base64)', lambda match: gzip.decompress(base64.b64decode(match[0])), script
    )
    tagged = {entry["ResourceType"]: parse_tags(entry["Tags"]) for entry in data["TagSpecifications"]}
    tagged.pop("launch-template", None)  # Only moto adds this entry.
    return data | {"UserData": script, "TagSpecifications": tagged}


def normalize_group(group, hooks):
    policy = group.get("MixedInstancesPolicy")
    source = policy["LaunchTemplate"]["LaunchTemplateSpecification"] if policy else group["LaunchTemplate"]
    return {
        **{name: group[name] for name in ("MinSize", "MaxSize", "NewInstancesProtectedFromScaleIn", "TargetGroupARNs")},
        "rebalance": group.get("CapacityRebalance", False),
        "source": (source["LaunchTemplateName"], source["Version"]),
        "policy": policy and (policy["LaunchTemplate"]["Overrides"], POLICY_DEFAULTS | policy["InstancesDistribution"]),
        "subnets": sorted(group["VPCZoneIdentifier"].split(",")),
        "tags": {tag["Key"]: (tag["Value"], tag["PropagateAtLaunch"]) for tag in group["Tags"]},
        "metrics": sorted(metric["Metric"] for metric in group["EnabledMetrics"]),
        "suspended": sorted(process["ProcessName"] for process in group["SuspendedProcesses"]),
        "hooks": sorted(
            (hook["LifecycleHookName"], hook["LifecycleTransition"], hook["HeartbeatTimeout"], hook["DefaultResult"])
            for hook in hooks
            if hook["AutoScalingGroupName"] == group["AutoScalingGroupName"]
        ),
    }


def strip_timestamps(files):
    return {key: re.sub(rb"creationTimestamp: .*", b"", content) for key, content in files.items()}


def restore_recorded_policy(series, step, group):
    """moto erased a policy when kops later updated that group without naming it. AWS keeps it."""
    earlier = json.loads((recordings.get_step_directory(series, step - 1) / "aws.json").read_text())[
        "AutoScalingGroups"
    ]
    policies = {entry["AutoScalingGroupName"]: entry.get("MixedInstancesPolicy") for entry in earlier}
    return {"MixedInstancesPolicy": policies.get(group["AutoScalingGroupName"])} | group


def assert_matches_recording(lab, cluster, series, step):
    directory = recordings.get_step_directory(series, step)
    files = {
        str(path.relative_to(directory / "state")): path for path in directory.glob("state/**/*") if path.is_file()
    }
    assert strip_timestamps(lab.store.read_files(cluster.config_base)) == strip_timestamps(
        {key: path.read_bytes() for key, path in files.items()}
    )

    recorded, scaling = json.loads((directory / "aws.json").read_text()), lab.get_client("autoscaling")
    actual_groups = [
        group for group in scaling.describe_auto_scaling_groups()["AutoScalingGroups"] if "Status" not in group
    ]
    names = sorted(group["AutoScalingGroupName"] for group in recorded["AutoScalingGroups"])
    templates = {
        template["LaunchTemplateName"]: template
        for template in lab.get_client("ec2").describe_launch_templates()["LaunchTemplates"]
    }
    assert sorted(group["AutoScalingGroupName"] for group in actual_groups) == sorted(templates) == names
    for recorded_group in recorded["AutoScalingGroups"]:
        name = recorded_group["AutoScalingGroupName"]
        hooks = scaling.describe_lifecycle_hooks(AutoScalingGroupName=name)["LifecycleHooks"]
        expected = normalize_group(restore_recorded_policy(series, step, recorded_group), recorded["LifecycleHooks"])
        assert normalize_group(lab.describe_group(name), hooks) == expected
        versions = [version for version in recorded["LaunchTemplateVersions"] if version["LaunchTemplateName"] == name]
        latest = max(versions, key=lambda version: version["VersionNumber"])
        assert normalize_template(lab.get_launch_data(name)) == normalize_template(latest["LaunchTemplateData"])
        template = templates[name]
        assert template["DefaultVersionNumber"] == template["LatestVersionNumber"] == latest["VersionNumber"]
        assert parse_tags(template["Tags"]) == parse_tags(recorded_group["Tags"])


def load_previous_step(request, series, step):
    """Return a lab and its cluster before `step`. Only a step that drains Nodes needs Kubernetes."""
    options = STEPS[series, step]
    lab = request.getfixturevalue("lab" if "roll" in options or "state" in options else "aws_lab")
    lab.observer.allow_changes(*CHANGED_SETTINGS.get((series, step), ()))
    return lab, lab.load_recording(series, step - 1)


def read_manifest_texts(series, step):
    return [path.read_text() for path in recordings.get_step_directory(series, step).glob("state/instancegroup/*")]


@pytest.mark.extended_variants
@pytest.mark.parametrize(("series", "step"), STEPS)
def test_options_produce_the_recorded_state(request, series, step):
    lab, cluster = load_previous_step(request, series, step)

    assert_changed(lab, cluster, **STEPS[series, step])

    assert_matches_recording(lab, cluster, series, step)


@pytest.mark.parametrize(("series", "step"), [key for key, options in STEPS.items() if "state" not in options])
def test_manifests_produce_the_recorded_state(request, series, step):
    lab, cluster = load_previous_step(request, series, step)
    manifests = [yaml.safe_load(text) for text in read_manifest_texts(series, step)]

    result = assert_changed(
        lab, cluster, definition=manifests, **({"roll": {}} if "roll" in STEPS[series, step] else {})
    )

    assert [group["name"] for group in result["instance_groups"] if group["changes"]] == [STEPS[series, step]["name"]]
    assert_matches_recording(lab, cluster, series, step)


@pytest.mark.parametrize(("series", "step"), [(PUBLIC, 8), (PRIVATE, 6)])
def test_manifests_that_kops_stored_apply_as_no_ops(aws_lab, series, step):
    cluster = aws_lab.load_recording(series, step)

    assert_unchanged(aws_lab, cluster, definition="---\n".join(read_manifest_texts(series, step)))


def test_subnets_of_different_types_are_rejected(aws_lab):
    cluster = aws_lab.load_recording(PRIVATE, 0)

    message = assert_rejected(
        aws_lab, cluster, name="extra", machine_type="m5.large", subnets=[ZONE_A, f"utility-{ZONE_B}"], check=True
    )

    assert "different types (Private, Utility)" in message
