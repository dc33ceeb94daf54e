"""The health of etcd in the status playbook."""

import pytest

from tests.integration.control_plane_helpers import start_hosts_lab
from tests.lab import Group, wait_until


def run_status(lab, cluster, *options):
    run = lab.run_playbook("status", {"cluster": cluster.name, "control_plane_hosts": "control_plane"}, options=options)
    assert run.rc == 0 and "WARNING" not in run.output, run.output
    return run.output


def test_groups_are_shown_even_if_etcd_cannot_be_inspected(lab):
    output = run_status(lab, lab.create_plain_cluster(Group("workers", 1)))
    assert "workers" in output and "The health of etcd is unknown" in output and "no group control_plane" in output


@pytest.mark.exhaustive
def test_failure_tolerance_is_shown_for_each_etcd_cluster():
    with start_hosts_lab("static-pods", host_count=3) as lab:
        first, second, third = lab.control_plane_hosts.hosts
        lab.control_plane_hosts.is_pulling_image = lambda host, pod: host is third
        third.pods.kill("etcd-server-events.yaml")
        wait_until(lambda: first.etcd["events"].is_serving() and second.etcd["events"].is_serving())
        with lab.observer.assert_no_writes():
            output = run_status(lab, lab.cluster, "-i", lab.inventory)
        assert "etcd main has 3 of 3 members healthy, so 1 more may be lost.\n" in output, output
        assert "etcd events has 2 of 3 members healthy, so 0 more may be lost." in output
        assert f"({third.instance.id}) does not answer" in output

        second.power_off()
        output = run_status(lab, lab.cluster, "-i", lab.inventory)
        assert "etcd events has 0 of 3 members healthy, so it has no quorum" in output, output
        assert f"({second.instance.id}) could not be inspected" in output
