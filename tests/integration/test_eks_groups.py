"""Self-managed EKS groups, whose instances boot through the lab's own reading of their user data."""

import pytest

from tests.integration.group_calls import (
    assert_changed,
    assert_rejected,
    read_group_tags,
    read_user_data,
    run_instance_group,
)
from tests.lab import ZONES, Group

FAMILIES = {
    "nodeadm": (
        "amazon-eks-node-al2023-x86_64-standard-1.34-v{}",
        "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id",
    ),
    "bottlerocket": (
        "bottlerocket-aws-k8s-1.34-x86_64-v{}",
        "/aws/service/bottlerocket/aws-k8s-1.34/x86_64/latest/image_id",
    ),
}


def publish_image(lab, user_data_format, version):
    name, parameter = FAMILIES[user_data_format]
    lab.cloud.parameters[parameter] = lab.cloud.add_image(name.format(version))
    return lab.cloud.parameters[parameter]


def describe_node(lab, asg):
    """Return the image, the test's labels and the test's taints of the group's only Node."""
    lab.wait_until_idle()
    (instance,), (node,) = lab.list_instances(asg), lab.list_nodes(asg)
    labels = {key: value for key, value in node["metadata"]["labels"].items() if "/" not in key}
    return instance.image, labels, [taint["key"] for taint in node["spec"].get("taints", ()) if "/" not in taint["key"]]


@pytest.mark.extended_variants
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
@pytest.mark.parametrize("user_data_format", FAMILIES)
def test_a_group_is_cloned_relabelled_tainted_patched_and_rolled_back(lab, user_data_format):
    old_image = publish_image(lab, user_data_format, 1)
    settings = {"labels": {"tier": "web"}, "taints": ["web=only:NoSchedule"], "user_data": user_data_format}
    cluster = lab.create_plain_cluster(Group("nodes", 1, zones=ZONES[:1], image=old_image, **settings))
    source_user_data = read_user_data(lab, "nodes")

    assert_changed(lab, cluster, name="batch", like="nodes", min_size=1, max_size=1, node_labels={"team": "a"})
    assert describe_node(lab, "batch") == (old_image, {"team": "a"}, [])

    labels = {"team": None, "tier": "batch"}
    result = assert_changed(lab, cluster, name="batch", node_labels=labels, taints=["batch:NoSchedule"], roll={})
    assert "node_labels.tier: (none) -> batch" in result["diff"]["prepared"]
    assert "taints: (none) -> [batch:NoSchedule]" in result["diff"]["prepared"]
    assert describe_node(lab, "batch") == (old_image, {"tier": "batch"}, ["batch"])

    new_image = publish_image(lab, user_data_format, 2)
    assert_changed(lab, cluster, name="batch", image=f"ssm:{FAMILIES[user_data_format][1]}", roll={})
    assert describe_node(lab, "batch") == (new_image, {"tier": "batch"}, ["batch"])

    assert_changed(lab, cluster, name="batch", state="rolled_back", roll={})
    assert describe_node(lab, "batch") == (old_image, {"tier": "batch"}, ["batch"])
    assert read_user_data(lab, "nodes") == source_user_data


def test_a_rollback_removes_the_autoscaler_tags_of_the_first_label_and_taint(lab):
    cluster = lab.create_plain_cluster(Group(size=0, user_data="nodeadm"))
    original_tags = read_group_tags(lab, "nodes")
    assert_changed(lab, cluster, name="nodes", node_labels={"tier": "batch"}, taints=["batch:NoSchedule"])
    assert len(read_group_tags(lab, "nodes")) == len(original_tags) + 2
    assert_changed(lab, cluster, name="nodes", state="rolled_back")
    assert read_group_tags(lab, "nodes") == original_tags


def test_an_image_of_another_family_needs_its_own_user_data(aws_lab):
    image, other_image = (publish_image(aws_lab, name, 1) for name in FAMILIES)
    cluster = aws_lab.create_plain_cluster(Group(size=0, image=image, user_data="nodeadm"))
    settings = '[settings.kubernetes]\ncluster-name = "plain"\n'

    message = assert_rejected(aws_lab, cluster, name="nodes", image=f"ssm:{FAMILIES['bottlerocket'][1]}")
    assert "is Bottlerocket" in message
    assert "the user data is a nodeadm NodeConfig" in message
    assert "is Amazon Linux 2023" in assert_rejected(aws_lab, cluster, name="nodes", user_data=settings)
    assert "is Bottlerocket" in aws_lab.run_module("launch_config", {"name": "nodes", "image": other_image})["msg"]
    assert run_instance_group(aws_lab, cluster, name="nodes", image=other_image, user_data=settings)["changed"]
