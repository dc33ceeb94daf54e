"""The lab's migrated control plane, its failures, and the writer that the life-cycle tests rely on."""

import time

import pytest

from tests.integration.control_plane_helpers import (
    assert_migrated,
    list_running_hosts,
    run_migration,
    start_hosts_lab,
    start_migration,
)
from tests.lab import wait_until
from tests.lab.control_plane_hosts.api_writer import ApiWriter


@pytest.mark.exhaustive
@pytest.mark.parametrize("provisioner", ["static-pods", "kubeadm"])
def test_migrated_lab_needs_no_migration_and_fails_as_told(provisioner):
    with start_hosts_lab(provisioner, host_count=3) as lab, ApiWriter(lab) as writer:
        first, second, third = list_running_hosts(lab)
        assert_migrated(lab)
        lab.create_control_plane_workload()
        nodes = {pod["spec"]["nodeName"] for pod in lab.kube.list("pods", labelSelector="app=addon")}
        assert nodes and nodes <= {host.instance.node_name for host in (first, second, third)}
        with lab.observer.assert_no_writes():
            assert run_migration(lab).stats["changed"] == 0

        third.power_off()
        writer.wait_for_write()
        assert "No route to host" in start_migration(lab).wait().output
        second.corrupt_etcd_data()
        loss_time = time.monotonic()
        wait_until(lambda: second.pods.start_counts["etcd.yaml"] > 3)
        assert writer.get_longest_stall(since=loss_time) > 1 and not second.is_healthy

        third.power_on()
        writer.wait_for_write()
        wait_until(lambda: first.is_healthy and third.is_healthy)
        lab.control_plane.wait_for_api()
        assert not writer.find_lost_writes() and not writer.find_revision_decreases()
        deleted = writer.list_writes()[0]
        lab.kube.delete(f"namespaces/default/configmaps/{deleted.name}")
        assert writer.find_lost_writes() == [deleted]
