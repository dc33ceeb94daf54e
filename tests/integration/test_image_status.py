from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.commands.info import describe_groups

from tests.integration.group_calls import assert_changed, create_cluster, preview_change, use_session
from tests.lab import IMAGE, IMAGE_NAME, NEWER_IMAGE, PARAMETER, Group


def get_status(lab, cluster):
    with use_session(lab) as session:
        result = describe_groups(session, cluster.name, None, None, include_manifest=False, include_user_data=False)
    groups = {group["name"]: group for group in result["instance_groups"]}
    return result | {"groups": groups, "warnings": session.progress.warnings}


@pytest.mark.parametrize("kind", ["kops", "plain"])
def test_status_shows_images_and_a_moved_parameter_with_one_read_each(aws_lab, kind):
    cluster = create_cluster(aws_lab, kind, Group("nodes", 1), Group("batch", 0), Group("fixed", 0))
    assert_changed(aws_lab, cluster, names=["nodes", "batch"], image=f"ssm:{PARAMETER}")
    assert get_status(aws_lab, cluster)["groups"]["nodes"]["image_parameter_moved"] is False
    created = (datetime.now(UTC) - timedelta(days=3)).date()
    latest_image = aws_lab.cloud.parameters[PARAMETER] = aws_lab.cloud.add_image("latest", created=created)
    aws_lab.get_client("ec2").deregister_image(ImageId=IMAGE)
    aws_lab.calls.clear()

    status = get_status(aws_lab, cluster)

    reads = aws_lab.calls.filter_by_action("DescribeImages", "GetParameter", "GetParameters")
    assert [call.action for call in reads] == ["GetParameters", "DescribeImages"]
    nodes, fixed = status["groups"]["nodes"], status["groups"]["fixed"]
    assert (nodes["image"]["id"], nodes["image"]["name"]) == (NEWER_IMAGE, IMAGE_NAME.format("amd64", "20260601"))
    assert (nodes["image_parameter"], nodes["image_parameter_moved"]) == (PARAMETER, True)
    assert nodes["latest_image"]["age_days"] in (3, 4)  # The date may have changed during the test.
    assert (fixed["image"]["available"], fixed["image_parameter_moved"]) == (False, None)
    assert f"batch, nodes: the parameter has moved to {latest_image} (latest, " in status["image_table"]
    [node] = nodes["nodes"]
    [row] = (line for line in status["node_table"].splitlines() if node["instance"] in line)
    assert row.split()[6:10] == ["0d", "yes", IMAGE, "?"] and row.endswith("(deregistered or not shared)")
    assert (
        f"{IMAGE}  (deregistered" in preview_change(aws_lab, cluster, name="fixed", image="latest")["diff"]["prepared"]
    )


def test_an_image_id_ends_a_plain_groups_use_of_a_parameter(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=0))
    assert_changed(aws_lab, cluster, name="nodes", image=f"ssm:{PARAMETER}")
    assert_changed(aws_lab, cluster, name="nodes", image=IMAGE)

    assert get_status(aws_lab, cluster)["groups"]["nodes"]["image_parameter"] is None


def test_a_template_that_resolves_the_parameter_is_compared_by_its_instances(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=1, image=f"resolve:ssm:{PARAMETER}"))
    assert get_status(aws_lab, cluster)["groups"]["nodes"]["image_parameter_moved"] is False
    aws_lab.cloud.parameters[PARAMETER] = aws_lab.cloud.add_image("latest")

    assert "run the rolling_update playbook" in get_status(aws_lab, cluster)["image_table"]


def test_denied_reads_leave_the_images_unknown(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group(size=0))
    assert_changed(aws_lab, cluster, name="nodes", image=f"ssm:{PARAMETER}")
    aws_lab.failures.deny_actions("ec2:DescribeImages", "ssm:GetParameters")

    status = get_status(aws_lab, cluster)

    nodes = status["groups"]["nodes"]
    assert (nodes["image"]["available"], nodes["image_parameter_moved"]) == (None, None)
    assert "deregistered" not in status["image_table"]
    assert "ssm:GetParameters" in " ".join(status["warnings"])
