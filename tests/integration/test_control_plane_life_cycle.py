"""The whole life of a control plane without kops, with a client that writes through the load balancer throughout."""

import json
import time
from datetime import UTC, datetime

import pytest

from tests.integration.control_plane_helpers import get_own_tags, list_running_hosts, start_hosts_lab
from tests.integration.control_plane_operations import (
    assert_healthy,
    assert_nothing_to_do,
    destroy_hosts,
    run_operation,
    run_without_changes,
)
from tests.integration.rollout import test_upgrade
from tests.lab import ZONES
from tests.lab.aws import catalog
from tests.lab.control_plane_hosts import INSTALL_ONLY_USER_DATA
from tests.lab.control_plane_hosts.api_writer import ApiWriter

MAX_STALL_SECONDS = 2

release_directory = test_upgrade.release_directory
pytestmark = [pytest.mark.exhaustive, pytest.mark.parametrize("provisioner", ["static-pods", "kubeadm"])]


def list_instance_ids(lab):
    return {host.instance.id for host in list_running_hosts(lab)}


def run_twice(lab, playbook, **variables):
    run = run_operation(lab, playbook, **variables)
    assert_healthy(lab)
    assert_nothing_to_do(lab, playbook, **variables)
    return run


def patch_all_nodes(lab, writer):
    variables = {"image": catalog.NEWER_IMAGE, "node_roles": "control-plane"}
    old_ids = list_instance_ids(lab)
    preview = run_without_changes(lab, "change_image", check=True, **variables)
    assert preview.rc == 0 and all(instance_id in preview.output for instance_id in old_ids), preview.output
    start_time = time.monotonic()
    run_operation(lab, "change_image", **variables)
    stall = writer.get_longest_stall(since=start_time)
    print(f"The longest stall during the patch was {stall:.2f} s.")
    assert_healthy(lab)
    assert old_ids.isdisjoint(list_instance_ids(lab))
    assert {host.instance.image for host in list_running_hosts(lab)} == {catalog.NEWER_IMAGE}
    assert_nothing_to_do(lab, "change_image", **variables)
    return stall


def test_migrate_patch_repair_and_restore(provisioner):
    with start_hosts_lab(provisioner) as lab, ApiWriter(lab) as writer:
        user_data = {"user_data": INSTALL_ONLY_USER_DATA} if provisioner == "kubeadm" else {}
        run_twice(lab, "migrate_to_multi_master", zones=ZONES, **user_data)
        lab.create_control_plane_workload()

        stall = patch_all_nodes(lab, writer)

        destroy_hosts(lab, list_running_hosts(lab)[:1])
        run_twice(lab, "repair_control_plane")
        quorum_loss_time = time.monotonic()
        assert not writer.find_lost_writes()

        writer.wait_for_write()
        destroy_hosts(lab, list_running_hosts(lab)[:2])
        refused = run_without_changes(lab, "repair_control_plane")
        assert refused.rc != 0 and "allow_etcd_data_loss=true" in refused.output, refused.output
        repair_time = time.monotonic()
        run_twice(lab, "repair_control_plane", allow_etcd_data_loss=True)
        assert not writer.find_lost_writes(until=quorum_loss_time) and not writer.find_lost_writes(since=repair_time)

        backup_time = time.monotonic()
        run_operation(lab, "backup_etcd", backup_certificates=provisioner == "kubeadm")
        writer.wait_for_write()
        destroy_hosts(lab, list_running_hosts(lab))
        restore_time = time.monotonic()
        run_twice(lab, "restore_etcd")
        assert not writer.find_lost_writes(since=repair_time, until=backup_time)
        assert not writer.find_lost_writes(since=restore_time)

        assert not writer.find_revision_decreases()
        assert stall <= MAX_STALL_SECONDS


def migrate_with_release(lab, release_directory, **variables):
    inventory = json.loads(lab.inventory.read_text())
    del inventory["control_plane"]["vars"]["nodeops_host_options"]["etcdutl"]  # The release has no such option.
    path = lab.directory / "release-inventory.json"
    path.write_text(json.dumps(inventory))
    variables |= {"cluster": lab.cluster.name, "zones": ZONES, "control_plane_hosts": "control_plane"}
    lab.uses_startup_cache = False  # The cache has the current collection.
    env = {"ANSIBLE_COLLECTIONS_PATH": release_directory}
    run = lab.start_playbook("migrate_to_multi_master", variables, env=env, options=["-i", path]).wait(900)
    lab.uses_startup_cache = True
    assert run.rc == 0, run.output


def test_cluster_that_the_release_migrated_is_patched_and_repaired(provisioner, release_directory):
    with start_hosts_lab(provisioner) as lab, ApiWriter(lab) as writer:
        user_data = {"user_data": INSTALL_ONLY_USER_DATA} if provisioner == "kubeadm" else {}
        migrate_with_release(lab, release_directory, **user_data)
        first, second, _ = list_running_hosts(lab)
        assert [tag["Key"] for tag in get_own_tags(lab, second.instance.group.name)] == ["nodeops.aws/member"]

        run_operation(lab, "rolling_update", instances=first.instance.id)
        assert_healthy(lab)
        assert not first.is_powered_on

        destroy_hosts(lab, [second])
        run_twice(lab, "repair_control_plane")
        assert not writer.find_lost_writes() and not writer.find_revision_decreases()


def test_replacement_in_progress_at_the_stop_time_is_finished(provisioner):
    with start_hosts_lab(provisioner, host_count=3) as lab:
        old_ids, stop_time = list_instance_ids(lab), int(time.time()) + 100
        variables = {
            "stop_at": datetime.fromtimestamp(stop_time, UTC).isoformat(),
            "pre_drain_command": f"sh -c 'until [ $(date +%s) -ge {stop_time} ]; do sleep 0.2; done'",
        }

        run = run_operation(lab, "change_image", image=catalog.NEWER_IMAGE, node_roles="control-plane", **variables)

        assert_healthy(lab)
        assert len(old_ids & list_instance_ids(lab)) == 2
        assert "The run stopped at stop_at" in run.output
