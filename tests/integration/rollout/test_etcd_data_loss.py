"""Destroying etcd's quorum or its last copy needs allow_etcd_data_loss, with or without Kubernetes."""

from contextlib import closing

import pytest

from tests.integration.rollout.helpers import (
    ONE_ZONE,
    add_unregistered_instances,
    are_all_instances_updated,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    change_group,
    get_instance_ids,
    publish_newer_template,
)
from tests.lab import Group
from tests.lab.etcd import EtcdCluster

OPTION = "allow_etcd_data_loss"


@pytest.mark.extended_variants
@pytest.mark.parametrize("member_count", [1, 2])
def test_allow_api_downtime_does_not_accept_etcd_data_loss(lab, member_count):
    cluster = lab.create_plain_cluster(Group("api", member_count, role="control-plane"), Group("nodes", 1))
    publish_newer_template(lab, "api")
    options = {"instance_groups": ["api"], "ready_timeout": 10}
    assert OPTION in assert_rollout_rejected(lab, cluster, allow_api_downtime=True, **options)
    message = assert_rollout_rejected(lab, cluster, **options)
    assert OPTION in message
    assert "allow_api_downtime" in message
    assert_rollout_succeeds(lab, cluster, allow_api_downtime=True, allow_etcd_data_loss=True, **options)
    assert are_all_instances_updated(lab, "api")


def test_kops_control_plane_needs_the_option_only_without_its_volumes(lab):
    cluster = lab.create_kops_cluster(Group("api", 1, zones=ONE_ZONE, role="control-plane"), Group("nodes", 0))
    selection = {"instances": sorted(get_instance_ids(lab, cluster.get_asg_name("api")))}
    cases = [selection | {"allow_api_downtime": True}, selection | {"cloud_only": True}]
    for options in cases:
        assert assert_rollout_succeeds(lab, cluster, check=True, **options)["changed"]
    lab.cloud.volumes.clear()
    for options in cases:
        assert OPTION in assert_rollout_rejected(lab, cluster, **options)


@pytest.mark.parametrize("has_role_tag", [True, False])
def test_cloud_only_does_not_terminate_the_control_plane_without_the_option(lab, has_role_tag):
    cluster = lab.create_plain_cluster(Group("api", 3, role="control-plane"), nodes=False)
    if not has_role_tag:
        del lab.cloud.groups["api"].tags["k8s.io/role/control-plane"]
    options = {"cloud_only": True, "instances": sorted(get_instance_ids(lab, "api"))}
    assert OPTION in assert_rollout_rejected(lab, cluster, **options)
    assert len(assert_rollout_succeeds(lab, cluster, check=True, allow_etcd_data_loss=True, **options)["replaced"]) == 3


def test_cloud_only_terminates_one_member_if_etcd_keeps_quorum(lab, tmp_path):
    cluster = lab.create_plain_cluster(Group("api", 3, role="control-plane"), nodes=False)
    instance_ids = sorted(get_instance_ids(lab, "api"))
    with closing(EtcdCluster(tmp_path, "abc")) as etcd:
        options = {"cloud_only": True, "etcd": [etcd.build_options()]}
        assert assert_rollout_succeeds(lab, cluster, check=True, instances=instance_ids[:1], **options)["changed"]
        assert OPTION in assert_rollout_rejected(lab, cluster, instances=instance_ids[:2], **options)


def test_shrinking_or_deleting_an_etcd_group_needs_both_options(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1), Group("etcd", 0))
    add_unregistered_instances(lab, "etcd", 3)
    for request in ({"state": "absent"}, {"desired_capacity": 1}):
        with lab.observer.assert_no_writes():
            assert OPTION in change_group(lab, cluster, name="etcd", **request).get("msg", "")
            options = {"name": "etcd", "allow_unregistered_instances": True, **request}
            assert OPTION in change_group(lab, cluster, **options)["msg"]
        assert not change_group(lab, cluster, check=True, allow_etcd_data_loss=True, **options)["failed"]
