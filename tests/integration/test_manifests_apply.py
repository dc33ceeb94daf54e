"""Applying a directory of manifests."""

import yaml

from tests.integration.group_calls import (
    NODE_SPEC,
    assert_converges,
    build_manifest,
    read_group_tags,
    read_stored_group,
)
from tests.lab import Group


def test_manifest_directory_converges_and_only_prune_deletes_unlisted_groups(lab, tmp_path):
    cluster = lab.create_kops_cluster(
        Group("nodes", 0, labels={"old": "x"}, spec={"rootVolumeSize": 30}), Group("unlisted", 0)
    )
    (tmp_path / "nodes.yaml").write_text(yaml.safe_dump(build_manifest("nodes", **NODE_SPEC)))
    (tmp_path / "new.yml").write_text(
        yaml.safe_dump(build_manifest("batch", **NODE_SPEC) | {"apiVersion": "kops/v1alpha2"})
    )

    result = assert_converges(lab, cluster, src=str(tmp_path))

    assert {group["name"]: group["action"] for group in result["instance_groups"]} == {
        "batch": "create",
        "nodes": "update",
    }
    assert result["unlisted"] == ["unlisted"]
    assert (
        read_stored_group(lab, cluster, "nodes")["spec"]
        == read_stored_group(lab, cluster, "batch")["spec"]
        == NODE_SPEC
    )
    assert lab.get_launch_data(cluster.get_asg_name())["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] == 128
    assert not [key for key in read_group_tags(lab, cluster.get_asg_name()) if key.endswith("/old")]
    assert_converges(lab, cluster, src=str(tmp_path), prune=True)
    assert not read_stored_group(lab, cluster, "unlisted")
