"""Stored backups in a directory and in S3, snapshots on a host, and the backup_etcd playbook."""

import gzip
import hashlib
import json
import os
import shutil
import stat
import subprocess
import tarfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws import s3
from ansible_collections.nodeops.aws.plugins.module_utils._aws.client import AwsClient, AwsSettings
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError, PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.backups import etcd_manager, metadata
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.backups.storage import DirectoryStorage
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.backups.store import open_backup_store

from tests.integration.test_migration_host import Host
from tests.lab import Group, wait_until
from tests.lab.binaries import get_binary_path
from tests.lab.control_plane_hosts import ControlPlaneHostsLab
from tests.lab.etcd import EtcdCluster
from tests.lab.permissions import read_policy_file

NAMES = [f"2027010{day}T000000.000Z" for day in range(1, 5)]
SNAPSHOT = b"database" + hashlib.sha256(b"database").digest()


def allow_backups(lab, cluster_name, state_bucket="none"):
    text = read_policy_file("iam-backup.json").replace("BACKUP_BUCKET", "backups").replace("BACKUP_PREFIX", "etcd")
    text = text.replace("CLUSTER", cluster_name).replace("STATE_BUCKET", state_bucket)
    for statement in json.loads(text)["Statement"]:
        lab.permissions.allow(statement["Action"], statement["Resource"])
    lab.get_client("s3").create_bucket(Bucket="backups")


def open_s3_store(lab):
    allow_backups(lab, "prod")
    settings = AwsSettings("us-east-1", access_key="lab", secret_key="lab", endpoint_url=lab.aws.server.url)
    return open_backup_store(AwsClient(settings, lambda: None, lambda: None), "s3://backups/etcd/", "prod")


@pytest.fixture(params=["directory", "s3"])
def store(request, tmp_path):
    if request.param == "s3":
        return open_s3_store(request.getfixturevalue("lab"))
    return open_backup_store(None, str(tmp_path / "backups"), "prod")


def save_backup(store, directory, name, content=SNAPSHOT):
    (directory / "etcd-main.db").write_bytes(content)
    file = metadata.BackupFile("etcd-main.db", len(content), hashlib.sha256(content).hexdigest())
    etcd = {"main": metadata.EtcdSnapshot(file, "c1", 10, "3.5.0")}
    backup = metadata.Backup(name, "prod", metadata.Trigger.MANUAL, "i-a", "kubeadm", "uid", etcd, None)
    store.save_backup(backup, directory)
    return backup


def write_key(store, directory, key, content):
    (directory / "content").write_bytes(content)
    with (directory / "content").open("rb") as source:
        store.storage.write_file(key, source)


def test_store_returns_only_complete_and_intact_backups(store, tmp_path):
    with pytest.raises(PreconditionError, match="has no backup"):
        store.select_backup()
    for name in (NAMES[0], NAMES[3], "notes"):
        write_key(store, tmp_path, f"{name}/etcd-main.db", b"interrupted")
    older, newer = (save_backup(store, tmp_path, name) for name in NAMES[1:3])
    assert (store.list_backups(), store.select_backup(), store.select_backup(NAMES[1])) == (
        [older, newer],
        newer,
        older,
    )
    with pytest.raises(PreconditionError, match=f"no backup {NAMES[0]}"):
        store.select_backup(NAMES[0])

    (output_directory := tmp_path / "output").mkdir()
    write_key(store, tmp_path, f"{older.name}/etcd-main.db", b"corrupt")
    with pytest.raises(PreconditionError, match="has the SHA-256"):
        store.download_file(older, older.files[0], output_directory)
    assert not list(output_directory.iterdir())
    path = store.download_file(newer, newer.files[0], output_directory)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (SNAPSHOT, 0o600)

    for document, expected in (
        (newer.describe() | {"format": 2}, "has format 2"),
        (newer.describe() | {"etcd": {}}, "is invalid"),
        (newer.describe() | {"certificates": {"name": "../key", "size": 1, "sha256": ""}}, "not a file name"),
        (newer.describe() | {"certificates": {"name": "absent", "size": 1, "sha256": ""}}, "lacks absent"),
    ):
        write_key(store, tmp_path, f"{newer.name}/backup.json", json.dumps(document).encode())
        with pytest.raises(PreconditionError, match=expected):
            store.select_backup()
    assert store.list_backups() == [older]

    store.delete_backup(older)
    store.delete_incomplete_backups(newer.created_at)
    assert {key.partition("/")[0] for key in store.storage.list_keys()} == {newer.name, NAMES[3], "notes"}


def test_file_that_changed_in_transfer_is_not_stored(tmp_path):
    store = open_backup_store(None, str(tmp_path / "backups"), "prod")
    backup = save_backup(open_backup_store(None, str(tmp_path / "other"), "prod"), tmp_path, NAMES[0])
    (tmp_path / "etcd-main.db").write_bytes(b"truncated")
    with pytest.raises(NodeopsError, match="corrupted in transfer"):
        store.save_backup(backup, tmp_path)
    assert store.storage.list_keys() == []
    with pytest.raises(PreconditionError, match="of free space"):
        store.storage.require_writable(2**60)
    with pytest.raises(PreconditionError, match="not a writable directory"):
        DirectoryStorage(tmp_path / "etcd-main.db" / "prod").require_writable(1)


def test_large_snapshot_is_uploaded_in_parts_with_the_buckets_key(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "_PART_SIZE", 5 * 2**20)
    store, client = open_s3_store(lab), lab.get_client("s3")
    rule = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "backup-key"}}
    client.put_bucket_encryption(Bucket="backups", ServerSideEncryptionConfiguration={"Rules": [rule]})
    store.verify_backup(save_backup(store, tmp_path, NAMES[0], os.urandom(6 * 2**20)))
    stored = client.head_object(Bucket="backups", Key=f"etcd/prod/{NAMES[0]}/etcd-main.db")
    assert (stored["ServerSideEncryption"], stored["SSEKMSKeyId"]) == ("aws:kms", "backup-key")
    assert stored["ETag"].endswith('-2"')


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"etcd.backup.gz": gzip.compress(SNAPSHOT)}, "has no _etcd_backup.meta"),
        ({"etcd.backup.gz": gzip.compress(SNAPSHOT)[:-4], "_etcd_backup.meta": b"{}"}, "truncated"),
        ({"etcd.backup.gz": gzip.compress(SNAPSHOT[1:]), "_etcd_backup.meta": b"{}"}, "does not match its digest"),
        ({"etcd.backup.gz": b"not gzip", "_etcd_backup.meta": b"{}"}, "not a valid snapshot"),
    ],
    ids=["metadata", "truncated", "digest", "format"],
)
def test_invalid_backup_of_etcd_manager_is_rejected(tmp_path, files, expected):
    (directory := tmp_path / "2027-01-07T00:00:00Z-000001").mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content)
    with pytest.raises(PreconditionError, match=expected):
        etcd_manager.verify_latest_backup(DirectoryStorage(tmp_path), datetime(2027, 1, 7, tzinfo=UTC), 60)


def test_playbook_verifies_the_latest_backups_of_etcd_manager(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    allow_backups(lab, cluster.name, cluster.config_base.split("/")[2])
    database = bytes(3 * 2**20)
    content = gzip.compress(database + hashlib.sha256(database).digest())
    for etcd in ("main", "events"):
        directory = f"{cluster.config_base}/backups/etcd/{etcd}/{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}-000001"
        lab.store.put(f"{directory}/etcd.backup.gz", content)
        lab.store.put(f"{directory}/_etcd_backup.meta", "{}")
    with lab.observer.assert_no_writes():
        run = lab.run_playbook("backup_etcd", {"cluster": cluster.name})
    assert run.rc == 0 and run.output.count("matches its checksum (3.0 MiB)") == 2, run.output


def test_host_keeps_one_set_of_files_and_checks_its_free_space(tmp_path, monkeypatch):
    with closing(EtcdCluster(tmp_path / "etcd", "")) as cluster:
        host = Host(tmp_path / "a", cluster.allocate_member("a")).install_etcd("--key-file=/data/etcd.key")
        host.member.start().wait_until_ready()
        (host.root / "etc/kubernetes/pki").mkdir()
        for name in ("data/etcd.key", "etc/kubernetes/pki/ca.key"):
            (host.root / name).write_text("key")
        options = {"reader_uid": os.getuid()}
        assert host.run_step("snapshot", **options)["saved"]["certificates"] is None
        directory = Path(host.run_step("snapshot", **options, certificates=True)["saved"]["host_directory"])
        assert list((host.root / "var/lib/nodeops").iterdir()) == [directory]
        with tarfile.open(directory / "certificates.tar.gz") as archive:
            assert archive.getnames() == ["data/etcd.key", "etc/kubernetes/pki/ca.key"]
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1))
        assert "set snapshot_dir" in host.run_step("snapshot", **options)["msg"]
        assert (directory / "certificates.tar.gz").exists()


@pytest.mark.exhaustive
def test_playbook_stores_restorable_backups_and_keeps_a_set_number(tmp_path):
    with ControlPlaneHostsLab("static-pods") as lab:
        host = lab.control_plane_hosts.first_host
        allow_backups(lab, lab.cluster.name)

        def run_backup(destination, check=False, env=None, **variables):
            variables |= {"cluster": lab.cluster.name, "control_plane_hosts": "control_plane"}
            variables |= {"backup_destination": destination, "backup_keep": 1}
            return lab.run_playbook("backup_etcd", variables, check=check, env=env, options=["-i", lab.inventory])

        def require_backup(destination, **arguments):
            run = run_backup(str(destination), **arguments)
            assert run.rc == 0, run.output
            return run

        assert "AWX deletes the default directory" in run_backup("", env={"AWX_PRIVATE_DATA_DIR": "/runner"}).output
        assert "etcd events, revision" in require_backup(tmp_path, check=True).output
        assert not list(tmp_path.iterdir()) and not host.resolve_path("/var/lib/nodeops").exists()

        require_backup("s3://backups/etcd", backup_certificates=True)
        keys = [f"etcd/{name}" for name in lab.store.read_files("s3://backups/etcd")]
        assert len(keys) == 4
        for key in keys:
            assert lab.get_client("s3").head_object(Bucket="backups", Key=key)["ServerSideEncryption"] == "AES256"

        require_backup(tmp_path)
        [first] = tmp_path.glob("*/*")
        lab.kube.create("namespaces/default/configmaps", {"metadata": {"name": "marker"}})
        host.manifests.joinpath("kube-apiserver.yaml").write_text(
            host.manifests.joinpath("kube-apiserver.yaml").read_text().replace("--secure-port", "--unknown-flag")
        )
        wait_until(lambda: not host.request_api("/readyz"))
        assert f"{first} exceeds backup_keep" in require_backup(tmp_path).output
        [second] = tmp_path.glob("*/*")
        assert [stat.S_IMODE(path.stat().st_mode) for path in second.iterdir()] == [0o600] * 3
        [snapshot] = second.glob("etcd-main-*.db")
        assert b"/registry/configmaps/default/marker" in snapshot.read_bytes()
        command = [get_binary_path("etcdctl"), "snapshot", "restore", snapshot]
        subprocess.run([*command, f"--data-dir={lab.directory}/restored"], check=True, capture_output=True)
        assert not list(host.resolve_path("/var/lib/nodeops").iterdir())
        assert require_backup(tmp_path).stats["changed"] == 0
        assert not lab.permissions.denials
