"""Repairs and restores of running hosts, a failed patch, the recovery's lock, and the errors."""

import json
import time

import pytest

from tests.integration.control_plane_helpers import list_running_hosts, start_hosts_lab
from tests.integration.control_plane_operations import (
    assert_healthy,
    assert_nothing_to_do,
    list_config_map_names,
    run_operation,
    start_operation,
)
from tests.integration.test_migration_plans import create_etcd_manager_cluster
from tests.lab import IMAGE, NEWER_IMAGE, Disconnect, Group
from tests.lab.control_plane_hosts.api_writer import ApiWriter

LOCK_TAG = "nodeops.aws/recovery-lock"
PLAN = {"step": "plan_recovery", "recovery": {"allow_etcd_data_loss": True}}


def create_pinned_cluster(lab, **tags):
    cluster = lab.create_plain_cluster(Group("master", 1, role="control-plane"))
    put_tags(lab, {"nodeops.aws/member": "none", **tags})
    return cluster


def put_tags(lab, values):
    resource = {"ResourceId": "master", "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
    tags = [resource | {"Key": key, "Value": value} for key, value in values.items()]
    lab.get_client("autoscaling").create_or_update_tags(Tags=tags)


def test_kops_cluster_is_refused_with_its_own_procedure(lab):
    cluster = create_etcd_manager_cluster(lab)
    with lab.observer.assert_no_writes():
        message = lab.run_module("control_plane", {"cluster": cluster.name, **PLAN})["msg"]
    assert "etcd main has 1 of 1 volumes" in message and "etcd-manager-ctl --backup-store=s3://" in message


def test_unreachable_api_names_the_repair(lab):
    cluster = create_pinned_cluster(lab)

    def disconnect(call):
        if call.service == "kubernetes":
            raise Disconnect

    lab.calls.add_before_hook(disconnect)
    result = lab.run_module("asg_rolling_update", {"cluster": cluster.name, "node_roles": ["control-plane"]})
    assert "run the repair_control_plane playbook" in result["msg"]


def test_recovery_is_refused_while_another_run_renews_the_lock(lab):
    def format_holder():
        return json.dumps({"identity": "someone@elsewhere", "process": "other 1", "renewal": time.monotonic_ns()})

    cluster = create_pinned_cluster(lab, **{LOCK_TAG: format_holder()})
    run = lab.start_module("control_plane", {"cluster": cluster.name, "reports": {}, **PLAN})
    while run.running:
        put_tags(lab, {LOCK_TAG: format_holder()})
        time.sleep(0.3)
    assert "locked by someone@elsewhere" in run.result["msg"] and not lab.calls.writes


@pytest.mark.exhaustive
@pytest.mark.parametrize("provisioner", ["static-pods", "kubeadm"])
def test_running_hosts_are_repaired_and_restored_in_place(provisioner):
    with start_hosts_lab(provisioner, host_count=3) as lab, ApiWriter(lab) as writer:
        first, second, third = hosts = list_running_hosts(lab)
        first.corrupt_etcd_data()
        with lab.observer.assert_no_writes():
            refused = start_operation(lab, "repair_control_plane", backup_destination=__file__)
            preview = start_operation(lab, "repair_control_plane", check=True)
        assert refused.rc != 0 and "is not a writable directory" in refused.output, refused.output
        assert preview.rc == 0 and f"({first.instance.id}), remove its members" in preview.output, preview.output
        run_operation(lab, "repair_control_plane")
        assert_healthy(lab)
        assert not writer.find_lost_writes()

        for host in (first, third):
            host.corrupt_etcd_data()
        second.pods.kill("etcd.yaml")  # Without quorum, it answers no request once it has restarted.
        run_operation(lab, "repair_control_plane", allow_etcd_data_loss=True)
        assert_healthy(lab)

        backup = max(path.name for path in lab.directory.glob("backups/*/*"))
        lab.kube.create("namespaces/default/configmaps", {"metadata": {"name": "mistake"}})
        run_operation(lab, "restore_etcd", backup=backup, allow_etcd_data_loss=True)
        assert_healthy(lab)
        assert "mistake" not in list_config_map_names(lab)
        assert max(path.name for path in lab.directory.glob("backups/*/*")) > backup
        assert_nothing_to_do(lab, "restore_etcd", backup=backup, allow_etcd_data_loss=True)

        assert list_running_hosts(lab) == hosts and not writer.find_revision_decreases()
        assert all(list(host.root.glob("mnt/etcd-main/data/member.before-recovery-*")) for host in hosts)


@pytest.mark.exhaustive
def test_patch_onto_an_image_that_does_not_boot_stops_at_one_node_and_is_undone():
    with start_hosts_lab("static-pods", host_count=3) as lab, ApiWriter(lab) as writer:
        originals = list_running_hosts(lab)
        lab.control_plane_hosts.can_boot = lambda instance: instance.image == IMAGE
        failed = start_operation(lab, "change_image", image=NEWER_IMAGE, node_roles="control-plane", ready_timeout=25)
        assert failed.rc != 0 and "etcd main has 2 of 2 members healthy, so 0 more may be lost" in failed.output
        assert sum(host.is_powered_on for host in originals) == 2

        run_operation(lab, "change_image", image=IMAGE, node_roles="control-plane")
        assert_healthy(lab)
        assert sum(host.is_powered_on for host in originals) == 2 and not writer.find_lost_writes()
