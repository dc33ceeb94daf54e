from types import SimpleNamespace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.inventory import Inventory

GROUP = {
    "AutoScalingGroupName": "nodes",
    "LaunchTemplate": {"LaunchTemplateId": "lt-1", "Version": "2"},
    "AvailabilityZones": ["a"],
    **dict.fromkeys(("MinSize", "MaxSize", "DesiredCapacity"), 0),
}


def test_an_unlisted_template_version_is_reread_and_then_cached():
    responses = [[], [{"LaunchTemplateData": {"ImageId": "ami-2"}}]]

    def call_aws(_service, operation, **_):
        return {"LaunchTemplateVersions": responses.pop(0)} if operation.endswith("versions") else {}

    inventory = Inventory(SimpleNamespace(call=call_aws))
    assert [inventory.load_groups([GROUP])[0].launch.source.image for _ in range(3)] == [None, "ami-2", "ami-2"]


@pytest.mark.parametrize(("version", "number"), [("$Latest", 3), ("$Default", 1), (None, 1), ("2", 2)])
def test_a_version_reference_resolves_to_a_number(version, number):
    template = {"LaunchTemplateId": "lt-1", "LatestVersionNumber": 3, "DefaultVersionNumber": 1}
    inventory = Inventory(SimpleNamespace(call=lambda *_, **__: {"LaunchTemplates": [template]}))
    [group] = inventory.load_groups([GROUP | {"LaunchTemplate": {"LaunchTemplateId": "lt-1", "Version": version}}])
    assert group.launch.source.version == number


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("karpenter.sh/nodepool", "Karpenter"),
        ("karpenter.k8s.aws/cluster", "Karpenter"),
        ("karpenter.sh/discovery", None),
        ("eks:nodegroup-name", "EKS (a managed node group)"),
        ("Team", None),
    ],
)
def test_the_manager_of_a_group_is_detected_from_its_tags(tag, expected):
    inventory = Inventory(SimpleNamespace(call=lambda *_, **__: {}))
    [group] = inventory.load_groups([GROUP | {"Tags": [{"Key": tag, "Value": "prod"}]}])
    assert group.manager == expected
