"""Invalid requests are rejected before any write, with a message that names the cause."""

import pytest
import yaml

from tests.integration.group_calls import NODE_SPEC, assert_rejected, build_manifest, create_cluster
from tests.lab import ZONES, Group
from tests.lab.aws.catalog import get_architectures, load_offerings

CONTROL_PLANE_GROUP = f"control-plane-{ZONES[0]}"
STOP_ON_INTERRUPTION = {"instance_interruption_behavior": "stop"}
# id: (cluster kind, options, expected text)
CASES = {
    "misspelled name": ("kops", {"name": "nodse", "min_size": 1, "max_size": 2}, "Did you mean nodes"),
    "key without encryption": ("kops", {"root_volume_encryption_key": "alias/nodes"}, "root_volume_encryption: true"),
    "throughput on gp2": ("kops", {"root_volume_type": "gp2", "root_volume_throughput": 500}, "gp3"),
    "list in machine_type": ("kops", {"machine_type": "m5.large,m5a.large"}, "Use machine_types"),
    "unset role": ("kops", {"unset": ["role"]}, "no role"),
    "name invalid for a hook": ("kops", {"name": "a.b", "machine_type": "m5.large"}, "lifecycle hook"),
    "kops interruption behavior without spot": ("kops", STOP_ON_INTERRUPTION, "max_price"),
    "plain interruption behavior without spot": ("plain", STOP_ON_INTERRUPTION, "max_price"),
    "control-plane resize": ("kops", {"name": CONTROL_PLANE_GROUP, "max_size": 2}, "migrate_to_multi_master"),
    "control-plane creation": (
        "kops",
        {"name": "second", "role": "Master", "like": CONTROL_PLANE_GROUP},
        "migrate_to_multi_master",
    ),
    "control-plane deletion": ("kops", {"name": CONTROL_PLANE_GROUP, "state": "absent"}, "etcd depends on it"),
}


@pytest.mark.parametrize(("kind", "options", "expected_text"), CASES.values(), ids=CASES)
def test_invalid_request_is_rejected(aws_lab, kind, options, expected_text):
    cluster = create_cluster(aws_lab, kind, Group(size=0))

    assert expected_text in assert_rejected(aws_lab, cluster, **{"name": "nodes"} | options)


def test_all_validation_errors_are_reported_together(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group("nodes", 1), Group("batch", 1))

    message = assert_rejected(
        aws_lab,
        cluster,
        names=["nodes", "bacth"],
        min_size=5,
        max_size=2,
        subnets=["us-east-1z"],
        machine_types=["m5.lrage", "m7g.large"],
        cloud_labels={"Name": "x", "long": "v" * 257},
        mixed_instances_policy={"spot_allocation_strategy": "diversified", "spot_instance_pools": 3},
        additional_user_data=[{"name": "big", "type": "text/x-shellscript", "content": "echo secret;" * 2000}],
    )

    for expected_text in (
        "no instance group bacth. Did you mean batch",
        "min_size 5 is above max_size 2",
        "no subnet for us-east-1z",
        "no instance type m5.lrage in us-east-1. Did you mean m5.large",
        "Type m7g.large is arm64, but image",
        "The tag Name is reserved",
        "256 a value",
        "works only with lowest-price",
        "AWS allows 16384",
    ):
        assert expected_text in message
    assert "secret" not in message


def test_type_that_is_not_offered_in_a_zone_is_rejected(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group(size=1))
    instance_type = next(
        name
        for name, zones in load_offerings().items()
        if ZONES[0] not in zones and "x86_64" in get_architectures(name)
    )

    assert f"not offered in {ZONES[0]}" in assert_rejected(aws_lab, cluster, name="nodes", machine_type=instance_type)


def test_architecture_error_names_only_the_mismatched_type(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=0))

    message = assert_rejected(aws_lab, cluster, name="nodes", machine_types=["m5.large", "m7g.large"])

    assert "Type m7g.large is arm64" in message
    assert "m5.large" not in message


def test_strings_that_yaml_parsed_as_numbers_are_rejected(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group(size=0))
    options = yaml.safe_load("""
        node_labels: {build: 010}
        file_assets: [{name: a, content: b, mode: 0644}]
        rolling_update: {max_surge: 2}
        mixed_instances_policy: {instance_requirements: {cpu: {min: 2}}}
    """)

    message = assert_rejected(aws_lab, cluster, name="nodes", **options)

    assert message.startswith("Refused, for 2 reasons")
    assert "node_labels.build was read by YAML as 8" in message
    assert "file_assets[0].mode was read by YAML as a number" in message


def test_manifest_with_fields_that_need_kops_blocks_all_manifests(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group(size=0))
    kops_only_fields = {
        "containerd": {"nvidiaGPU": {"enabled": True}},
        "iam": {"profile": "arn:aws:iam::1:instance-profile/x"},
    }
    documents = [build_manifest("valid", **NODE_SPEC), build_manifest("nodes", **NODE_SPEC, **kops_only_fields)]

    message = assert_rejected(aws_lab, cluster, definition=documents)

    assert "Only kops itself can change containerd.nvidiaGPU" in message
    assert "only kops can authorize a new IAM role to join" in message
