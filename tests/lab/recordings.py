"""Recordings of what kops wrote, read in place when they lie beside the checkout."""

import json
import re
import unittest

import yaml

from .aws import catalog, group_settings
from .aws.cloud import ScalingGroup, Template
from .binaries import CHECKOUT
from .clusters.model import Cluster

ROOT = CHECKOUT.parent / "shared" / "kops-recordings"


def get_step_directory(series, name):
    """The directory of a step, given by its name or its number. Skips the test when there are no recordings."""
    if not ROOT.is_dir():
        raise unittest.SkipTest("the kops recordings are not beside the checkout")
    [directory] = (ROOT / series).glob(f"{name:02}-*" if isinstance(name, int) else f"{name}*")
    return directory


def read_cluster(directory):
    config = yaml.safe_load((directory / "state" / "config").read_text())
    return Cluster(config["metadata"]["name"], config["spec"]["configBase"].rpartition("/")[0])


def load_recording(aws, cluster, directory):
    for path in (directory / "state").rglob("*"):
        if path.is_file():
            aws.store.put(f"{cluster.config_base}/{path.relative_to(directory / 'state')}", path.read_bytes())
    cloud, recorded = aws.cloud, json.loads((directory / "aws.json").read_text())
    # Later steps' images too, so that a test can make the next change.
    for path in directory.parent.glob("*/state/instancegroup/*"):
        for image in set(re.findall(r"ami-\w+", path.read_text())) - cloud.images.keys():
            cloud.images[image] = catalog.load_moto_image(image)
    for table, key, identity in (
        (cloud.subnets, "Subnets", "SubnetId"),
        (cloud.security_groups, "SecurityGroups", "GroupId"),
        (cloud.volumes, "Volumes", "VolumeId"),
        (cloud.target_groups, "TargetGroups", "TargetGroupArn"),
        (cloud.load_balancers, "LoadBalancers", "LoadBalancerArn"),
    ):
        table.update((item[identity], item) for item in recorded[key])
    cluster.vpc = recorded["Subnets"][0]["VpcId"]
    cluster.subnets = {subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in recorded["Subnets"]}
    for fields in recorded["LaunchTemplates"]:
        cloud.templates[fields["LaunchTemplateId"]] = Template(fields, {})
    for version in recorded["LaunchTemplateVersions"]:
        cloud.templates[version["LaunchTemplateId"]].versions[version["VersionNumber"]] = version
    for fields in recorded["AutoScalingGroups"]:
        group = cloud.groups[fields["AutoScalingGroupName"]] = _parse_group(fields)
        hooks = [hook for hook in recorded["LifecycleHooks"] if hook["AutoScalingGroupName"] == group.name]
        group.hooks = {hook["LifecycleHookName"]: hook for hook in hooks}
        cluster.groups[group.tag_values["kops.k8s.io/instancegroup"]] = group.name
        _normalize_recording(cloud, group)
        aws.scaler.reconcile(group, prebuilt=True)


def _parse_group(fields):
    tags = {tag["Key"]: (tag["Value"], tag["PropagateAtLaunch"]) for tag in fields.pop("Tags")}
    metrics = {entry["Metric"] for entry in fields.pop("EnabledMetrics")}
    suspended = {entry["ProcessName"] for entry in fields.pop("SuspendedProcesses")}
    return ScalingGroup(group_settings.DEFAULTS | fields, tags, suspended=suspended, metrics=metrics)


def _normalize_recording(cloud, group):
    """Correct the fields that moto recorded in another form than AWS returns."""
    request = {"VPCZoneIdentifier": group.fields["VPCZoneIdentifier"]}
    if policy := group.fields.get("MixedInstancesPolicy"):
        request["MixedInstancesPolicy"] = policy
        policy["LaunchTemplate"]["LaunchTemplateSpecification"].pop("LaunchTemplateName", None)
    group.fields = group_settings.merge_settings(cloud, group.fields, request)
    cloud.get_template(**group.template).fields["Tags"] = [{"Key": k, "Value": v} for k, v in group.tag_values.items()]
