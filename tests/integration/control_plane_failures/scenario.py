"""One operation on a control plane: its set-up, the recovery from a lost host, and the invariants afterwards."""

import contextlib
import itertools
import time
from functools import partial

from tests.integration.control_plane_failures.injection import assert_no_crash
from tests.integration.control_plane_helpers import list_running_hosts, start_migration, start_with_hosts
from tests.integration.control_plane_operations import assert_healthy
from tests.lab.control_plane_hosts.api_writer import ApiWriter

OPERATIONS = ("migrate", "patch", "repair-instance", "repair-member", "repair-quorum", "restore")
_REPLICATION_SECONDS = 1  # A follower may lack the writes of this long before the loss of the other voters.


class ClusterLostError(Exception):
    """The only host was lost before the first backup that suffices for a restore, so no run can recover its data."""


class Scenario:
    """A context manager, in which clients write to every etcd cluster."""

    def __init__(self, lab, operation):
        self._lab, self._hosts, self._operation = lab, lab.control_plane_hosts, operation
        self._loss_intervals = []  # in which an acknowledged write may be lost
        self._backup_time = time.monotonic()  # no later than any backup that a restore may use
        self._copy_count = None  # of the cluster's data, after the latest loss
        self._call_count_at_loss = self._damaged_host = None
        self._variables = {}

    def __enter__(self):
        resources = ["configmaps", *(["events"] if "events" in self._hosts.clusters else [])]
        with contextlib.ExitStack() as stack:
            self._writers = [stack.enter_context(ApiWriter(self._lab, resource, 0.5)) for resource in resources]
            self._set_up()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _set_up(self):
        lab, hosts = self._lab, sorted(list_running_hosts(self._lab), key=lambda host: host.instance.zone)
        if self._operation == "patch":
            self._variables = {"image": lab.cloud.add_image(f"patched-{len(lab.runs)}"), "node_roles": "control-plane"}
        elif self._operation == "repair-member":
            self._damaged_host = hosts[0]
            hosts[0].corrupt_etcd_data()
        elif self._operation == "repair-instance":
            self.lose_hosts(hosts[0])
        elif self._operation in ("repair-quorum", "restore"):
            self._backup_time = time.monotonic()
            run = self._start_playbook("backup_etcd", backup_certificates=self._hosts.provisioner == "kubeadm").wait()
            assert run.rc == 0, run.output
            self.lose_hosts(*(hosts if self._operation == "restore" else hosts[:2]))
            self._variables = {"allow_etcd_data_loss": True}
        self._wait_for_replacements()

    def start_run(self):
        if self._operation == "migrate":
            return start_migration(self._lab, backup_destination=self._lab.directory / "backups")
        playbook = {"patch": "change_image", "restore": "restore_etcd"}.get(self._operation, "repair_control_plane")
        return self._start_playbook(playbook, **self._variables)

    def _start_playbook(self, playbook, **variables):
        return start_with_hosts(self._lab, playbook, backup_destination=self._lab.directory / "backups", **variables)

    def lose_hosts(self, *hosts):
        """Terminate the instances, with their disks."""
        start_time = time.monotonic()
        for host in hosts:
            self._lost_group_tags, self._was_pinned = (
                host.instance.group.tag_values,
                bool(host.instance.group.suspended),
            )
            self._lab.failures.reclaim_instance(host.instance)
        assert not any(host.is_powered_on for host in hosts)
        self._call_count_at_loss = len(self._lab.calls.all)
        self._count_copies(start_time, time.monotonic())

    def _count_copies(self, start_time, end_time):
        self._copy_count = sum(
            host.instance.id in self._hosts.registered and (host is not self._damaged_host or host.is_healthy)
            for host in list_running_hosts(self._lab)
        )
        if self._copy_count < 2:
            since = start_time - _REPLICATION_SECONDS if self._copy_count else self._backup_time
            self._loss_intervals.append((since, end_time + _REPLICATION_SECONDS))

    def _count_concurrent_termination(self):
        """A loss between a run's last read of the groups and its termination of another host cannot be detected."""
        calls = self._lab.calls.all[self._call_count_at_loss :]
        for call in itertools.takewhile(lambda call: call.action != "DescribeAutoScalingGroups", calls):
            if call.action == "TerminateInstanceInAutoScalingGroup":
                self._count_copies(call.time, call.time)

    def _wait_for_replacements(self):
        def has_booted_host(group):
            instances = [host.instance for host in list_running_hosts(self._lab) if host.instance.group is group]
            states = [instance.lifecycle for instance in group.instances]
            return instances == group.instances and states == ["InService"] * group.fields["DesiredCapacity"]

        groups = [group for name, group in self._lab.cloud.groups.items() if name.startswith("master-")]
        self._lab.wait_until(lambda: all(map(has_booted_host, groups)), "the replacement instances")

    def rerun_and_recover(self, execute=lambda start_run: start_run().wait(900)):
        """Rerun, and if that is refused, use the mildest recovery that works. `execute` returns a finished run.

        Return whether the operation is complete. A migration or a patch must be started again after a recovery.
        Consent to data loss must not be needed while two copies remain, nor a restore while one does.
        """

        def try_run(start_run):
            """A run that does not finish must be refused with a reason, instead of crashing or timing out."""
            run = execute(start_run)
            assert_no_crash(run)
            assert "Timed out" not in run.output, run.output
            return run.rc == 0

        self._count_concurrent_termination()
        self._wait_for_replacements()
        required_file = "certificates.tar.gz" if self._hosts.provisioner == "kubeadm" else "backup.json"
        if not self._copy_count and not list(self._lab.directory.glob(f"backups/**/{required_file}")):
            # Until the writes that record the identity and pin the group, nothing can tell a replacement apart.
            assert "nodeops.aws/identity" not in self._lost_group_tags or not try_run(self.start_run)
            assert not (self._was_pinned and self._hosts.foreign_targets) and not self._lab.errors
            raise ClusterLostError
        if try_run(self.start_run):
            return True
        recoveries = [
            partial(self._start_playbook, "repair_control_plane"),
            partial(self._start_playbook, "repair_control_plane", allow_etcd_data_loss=True),
            partial(self._start_playbook, "restore_etcd", allow_etcd_data_loss=True),
        ]
        assert any(map(try_run, recoveries[: max(1, 3 - self._copy_count)])), self._lab.runs[-1].output
        return self._operation not in ("migrate", "patch")

    def assert_invariants(self):
        lab = self._lab
        assert_healthy(lab)
        assert not self._hosts.foreign_targets, "A target of the load balancer served another cluster."
        for writer in self._writers:
            writer.wait_for_write()
            assert not writer.find_revision_decreases()
            assert not [
                write
                for write in writer.find_lost_writes()
                if not any(since <= write.time <= until for since, until in self._loss_intervals)
            ]
        if self._operation == "patch":
            assert {host.instance.image for host in list_running_hosts(lab)} == {self._variables["image"]}

    def assert_second_run_changes_nothing(self):
        with self._lab.observer.assert_no_writes():
            run = self.start_run().wait(300)
        assert (run.rc, run.stats["changed"]) == (0, 0), run.output
