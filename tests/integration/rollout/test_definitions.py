"""A run's launch definition is reverted if no launch verified it, and checked for concurrent replacement."""

import pytest

from tests.integration.group_calls import read_stored_group
from tests.integration.rollout.helpers import (
    ONE_ZONE,
    TERMINATE,
    UPDATE_GROUP,
    hook_nth_call,
    kill_at_call,
    publish_newer_template,
)
from tests.lab import IMAGE, NEWER_IMAGE, Group


def get_images(lab, cluster, names):
    return {name: lab.get_launch_data(cluster.get_asg_name(name))["ImageId"] for name in names}


@pytest.mark.extended_variants
@pytest.mark.parametrize("is_resumed", [False, True], ids=["first run", "resumed"])
def test_broken_image_is_reverted_in_empty_and_unreached_groups(lab, is_resumed):
    sizes = {"a": 1, "b": 1, "empty": 0}
    cluster = lab.create_kops_cluster(*(Group(name, size, zones=ONE_ZONE) for name, size in sizes.items()))
    original_specs = [read_stored_group(lab, cluster, name)["spec"] for name in sizes]
    roll_options = {"max_nodes": 1, "ready_timeout": 2}
    arguments = {
        "cluster": cluster.name,
        "names": [*sizes],
        "image": lab.failures.create_broken_image(),
        "roll": roll_options,
    }
    if is_resumed:
        run = lab.start_module("instance_group", arguments)
        kill_at_call(lab, run, UPDATE_GROUP)

    message = lab.run_module("instance_group", arguments)["msg"]

    assert get_images(lab, cluster, sizes) == dict.fromkeys(sizes, IMAGE), message
    assert [read_stored_group(lab, cluster, name)["spec"] for name in sizes] == original_specs
    assert all(f"The previous definition of {name} was restored." in message for name in sizes)
    assert "did not revert" not in message


@pytest.mark.max_surge(2)
def test_verified_or_earlier_definition_is_not_reverted(lab):
    sizes = {"working": 1, "failing": 1, "earlier": 0}
    cluster = lab.create_kops_cluster(*(Group(name, size, zones=ONE_ZONE) for name, size in sizes.items()))
    arguments = {"cluster": cluster.name, "image": NEWER_IMAGE}
    assert lab.run_module("instance_group", arguments | {"name": "earlier"})["changed"]
    lab.kubelets.is_registration_blocked = lambda instance: instance.tags["kops.k8s.io/instancegroup"] == "failing"
    roll_options = {"max_surge": 2, "ready_timeout": 6}

    message = lab.run_module("instance_group", arguments | {"names": [*sizes], "roll": roll_options})["msg"]

    assert get_images(lab, cluster, sizes) == {"working": NEWER_IMAGE, "failing": IMAGE, "earlier": NEWER_IMAGE}
    assert "This run did not revert the definition of working." in message


@pytest.mark.extended_variants
@pytest.mark.parametrize("replaced_group", ["nodes", "empty"])
def test_run_fails_if_its_instance_type_is_replaced(lab, replaced_group):
    cluster = lab.create_plain_cluster(Group("nodes", 1, zones=ONE_ZONE), Group("empty", 0))
    hook_nth_call(lab, TERMINATE, lambda _: publish_newer_template(lab, replaced_group, InstanceType="c5.large"))
    arguments = {"cluster": cluster.name, "names": ["nodes", "empty"], "machine_type": "m5.large", "roll": {}}

    result = lab.run_module("instance_group", arguments)

    assert result["failed"]
    assert f"The definition of group {replaced_group} was replaced" in result["msg"]
    assert "requested m5.large" in result["msg"] and "now launches c5.large" in result["msg"]
    assert lab.get_launch_data(replaced_group)["InstanceType"] == "c5.large"
    assert [instance.type for instance in lab.list_instances()] == ["m5.large"]


def test_run_follows_a_change_to_a_field_that_it_did_not_request(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1, zones=ONE_ZONE))
    hook_nth_call(lab, TERMINATE, lambda _: publish_newer_template(lab, "nodes", ImageId=NEWER_IMAGE))
    arguments = {"cluster": cluster.name, "name": "nodes", "machine_type": "m5.large", "roll": {}}

    result = lab.run_module("instance_group", arguments)

    assert not result["failed"], result["msg"]
    assert [(instance.type, instance.image) for instance in lab.list_instances()] == [("m5.large", NEWER_IMAGE)]
