"""Which host is backed up, which backup is reused, and which ones expire."""

import io
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from unittest.mock import MagicMock, Mock

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane import replacement
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.backups import policy
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.backups.metadata import (
    Backup,
    BackupFile,
    EtcdSnapshot,
    Trigger,
    format_backup_name,
)
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.backups.store import (
    find_destination_error,
    open_backup_store,
)
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.request import BackupOptions

from tests.unit.etcd.host_reports import build_dead_member, build_host, build_member

NOW = datetime(2027, 1, 7, tzinfo=UTC)
TAGS = {"group-a": "kube-system:real/main:c1"}
FILE = BackupFile("etcd-main.db", 1, "0")


def build_live_host(name, peers="", *, is_joined=True, **overrides):
    member = build_member(name, peers, **{"revision": 10, "is_learner": False} | overrides)
    return build_host(name, member, is_joined=is_joined)


def build_backup(age, trigger=Trigger.MANUAL, revision=10, uid="real", cluster_id="c1", certificates=None):
    etcd = {"main": EtcdSnapshot(FILE, cluster_id, revision, "3.5.0")}
    name = format_backup_name(NOW - timedelta(seconds=age))
    return Backup(name, "prod", trigger, "i-a", "kubeadm", uid, etcd, certificates)


@pytest.mark.parametrize(
    ("hosts", "tags", "expected"),
    [
        ([build_live_host("a")], {}, "i-a"),
        ([build_host("a"), build_live_host("b", "ac")], TAGS, "i-b"),
        ([build_host("a", build_dead_member("a")), build_live_host("b", "ac")], {}, "i-b"),
        ([build_live_host("a", "bc", problem="is lagging"), build_live_host("b", "ac")], TAGS, "i-b"),
        ([build_live_host("a", uid="empty"), build_live_host("b", "ac")], TAGS, "i-b"),
        ([build_live_host("a", uid="empty"), build_live_host("b", "ac")], {}, "i-b"),
        ([build_live_host("a", uid=None), build_live_host("b", "ac")], TAGS, "i-b"),
        ([build_live_host("a", uid=None), build_live_host("b")], {}, "i-b"),
        ([build_live_host("a", uid=None)], {"group-a": "main:c1"}, "i-a"),
        ([build_live_host("a", cluster_id="restored")], TAGS, "i-a"),
        (
            [build_live_host("a", "bc", problem="no quorum"), build_live_host("b", "ac", problem="same", revision=11)],
            TAGS,
            "i-b",
        ),
    ],
)
def test_source_has_the_clusters_data(hosts, tags, expected):
    assert policy.select_source(hosts, tags).instance_id == expected


@pytest.mark.parametrize(
    ("hosts", "tags", "expected"),
    [
        ([], TAGS, "No control-plane group has an instance"),
        ([build_host("a")], {}, "could not be inspected: timeout"),
        ([build_live_host("a", uid="empty")], TAGS, "so it is not backed up"),
        ([build_live_host("a", uid=None, is_joined=False)], TAGS, "has not joined"),
        ([build_live_host("a", "b", is_learner=True, problem="is a learner")], TAGS, "is a learner"),
        ([build_live_host("a", "c"), build_live_host("b", "d", uid="other")], {}, "different clusters"),
    ],
)
def test_no_other_host_is_a_source(hosts, tags, expected):
    with pytest.raises(PreconditionError, match=expected):
        policy.select_source(hosts, tags)


@pytest.mark.parametrize(
    ("backup", "trigger", "certificates", "is_reused"),
    [
        (build_backup(9000), Trigger.MANUAL, False, True),
        (build_backup(1, revision=9), Trigger.MANUAL, False, False),
        (build_backup(1), Trigger.MANUAL, True, False),
        (build_backup(1, certificates=FILE), Trigger.MANUAL, True, True),
        (build_backup(3600, Trigger.AUTOMATIC, revision=9), Trigger.AUTOMATIC, False, True),
        (build_backup(3601, Trigger.AUTOMATIC, revision=9), Trigger.AUTOMATIC, False, False),
        (build_backup(-60, Trigger.AUTOMATIC, revision=9), Trigger.AUTOMATIC, False, False),
        (build_backup(1, revision=9), Trigger.AUTOMATIC, False, False),
        (build_backup(1, Trigger.AUTOMATIC, uid="other"), Trigger.AUTOMATIC, False, False),
    ],
)
def test_backup_is_reused_only_if_it_is_current_or_from_a_resumed_operation(backup, trigger, certificates, is_reused):
    options = BackupOptions(None, 7, certificates, 3600)
    assert bool(policy.find_reusable_backup([backup], build_live_host("a"), options, trigger, NOW)) == is_reused


@pytest.mark.parametrize(("keep", "expired_count"), [(1, 2), (2, 1), (3, 0), (9, 0)])
def test_only_the_oldest_backups_of_the_same_series_expire(keep, expired_count):
    series = [build_backup(50, cluster_id="before-restore"), build_backup(40)]
    unrelated = [build_backup(70, uid="other"), build_backup(60, Trigger.AUTOMATIC)]
    expired = policy.list_expired_backups(
        [*unrelated, *series], series[1].identity, Trigger.MANUAL, keep, has_certificates=False
    )
    assert expired == series[:expired_count]


@pytest.mark.parametrize(("has_certificates", "expected_indexes"), [(False, [0, 2]), (True, [0, 1, 2])])
def test_newest_backup_with_certificates_does_not_expire(has_certificates, expected_indexes):
    series = [build_backup(50, certificates=FILE), build_backup(40, certificates=FILE), build_backup(30)]
    expired = policy.list_expired_backups(
        series, series[0].identity, Trigger.MANUAL, 1, has_certificates=has_certificates
    )
    assert expired == [series[index] for index in expected_indexes]


def test_backup_of_an_empty_etcd_with_the_same_cluster_id_expires_no_other():
    assert not policy.list_expired_backups(
        [build_backup(50)], {"main": "c1"}, Trigger.MANUAL, 1, has_certificates=False
    )


def test_incomplete_backup_is_deleted_only_once_no_concurrent_run_can_be_writing_it(tmp_path):
    store = open_backup_store(None, str(tmp_path), "prod")
    keys = [f"{build_backup(age).name}/etcd-main.db" for age in (86400, 60)]
    for key in keys:
        store.storage.write_file(key, io.BytesIO(b"snapshot"))
    store.delete_incomplete_backups(NOW)
    assert store.storage.list_keys() == keys[1:]


@pytest.mark.parametrize("step", [replacement.prepare_replacement, replacement.check_replacement])
@pytest.mark.parametrize(
    ("destination", "expected"), [(None, "AWX deletes"), (__file__, "not a writable directory"), ("s3://backups", None)]
)
def test_roll_in_awx_needs_a_writable_backup_destination(monkeypatch, step, destination, expected):
    monkeypatch.setenv("AWX_PRIVATE_DATA_DIR", "/runner")
    monkeypatch.setattr(replacement, "require_identity", Mock())
    monkeypatch.setattr(replacement, "find_health_errors", Mock(return_value=[]))
    migration = MagicMock(host_reports=[])
    migration.state.existing_nodes = [Mock(is_joined=True)] * 3
    migration.request.backup = BackupOptions(destination, 7, False, 3600)
    with pytest.raises(PreconditionError, match=expected) if expected else nullcontext():
        assert not step(migration, preview=True)["changed"]


@pytest.mark.parametrize("destination", ["backups", "./backups", "s3://", "s3:///prefix", "gs://bucket", "~other"])
def test_destination_is_an_s3_url_or_an_absolute_path(destination):
    assert repr(destination) in find_destination_error(destination)
