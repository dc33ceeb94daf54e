"""Saves the files of a backup in a temporary directory, from which the controller fetches them. Runs on Python 3.9."""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import stat
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from .._common.errors import PreconditionError
from .._common.files import require_free_space, write_atomically
from .._etcd.snapshot import save_member_snapshot
from .host import ControlPlaneHost
from .inspection import inspect_host, read_config_map_entry
from .kubeadm_config import read_source_settings
from .static_pods import API_SERVER, ETCD

_DIRECTORY_PREFIX = "nodeops-snapshot-"
_PKI_DIRECTORY = "/etc/kubernetes/pki"
_CERTIFICATES_FILE = "certificates.tar.gz"
_KUBELET_CONFIGURATION_PATH = "/var/lib/kubelet/config.yaml"
KUBEADM_SETTINGS_FILE = "nodeops-kubeadm.json"
"""The entry of the certificates file from which a restore sets up a host."""


def save_backup_files(
    host: ControlPlaneHost, snapshot_dir: str, *, includes_certificates: bool, reader_uid: int
) -> dict[str, Any]:
    """`reader_uid` is the user of Ansible's connection, which transfers files without `become`."""
    report = inspect_host(host)
    members = report["etcd"]
    if errors := [f"etcd {name} {member['problem']}." for name, member in members.items() if not member["cluster_id"]]:
        raise PreconditionError(*(f"{error} Run again to back up another host." for error in errors))
    parent = _create_parent_directory(host.resolve_path(snapshot_dir), reader_uid)
    # etcd's data may be on the same file system, and etcd needs space for a second copy when it defragments.
    required_size = 2 * sum(member["size"] for member in members.values())
    require_free_space(parent, required_size, "Free some, or set snapshot_dir in nodeops_host_options.")
    directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=parent))
    try:
        etcd = {name: _save_snapshot(host, name, member, directory) for name, member in members.items()}
        certificates = _save_certificates(host, directory / _CERTIFICATES_FILE) if includes_certificates else None
        for path in (*directory.iterdir(), directory):
            os.chown(path, reader_uid, -1)
    except BaseException:
        shutil.rmtree(directory)
        raise
    # Last, as an earlier directory may hold the only copy.
    for earlier_directory in set(parent.glob(f"{_DIRECTORY_PREFIX}*")) - {directory}:
        shutil.rmtree(earlier_directory)
    return {
        "provisioner": report["provisioner"],
        "kube_system_uid": members.get("main", {}).get("kube_system_uid"),
        "etcd": etcd,
        "certificates": certificates,
        "host_directory": str(directory),
    }


def _create_parent_directory(path: Path, reader_uid: int) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if reader_uid not in (0, path.stat().st_uid):
            path.chmod(path.stat().st_mode | stat.S_IXOTH)
    except OSError as error:
        raise PreconditionError(
            f"snapshot_dir {path} cannot be created ({error.strerror}). Set another directory."
        ) from error
    return path


def _save_snapshot(host: ControlPlaneHost, name: str, member: dict[str, Any], directory: Path) -> dict[str, Any]:
    url, file_name = member["endpoint"], f"etcd-{name}-{member['revision']}.db"
    saved = save_member_snapshot(host.create_gateway([url]), url, f"etcd {name}", str(directory / file_name))
    return {
        "file": {"name": file_name, "size": saved["size"], "sha256": saved["sha256"]},
        **{key: member[key] for key in ("cluster_id", "revision", "version")},
    }


def _save_certificates(host: ControlPlaneHost, path: Path) -> dict[str, Any]:
    """Archive the PKI directory and each file that a flag names, such as the keys that encrypt Secrets."""
    pods = (*host.list_static_pods(API_SERVER), *host.list_static_pods(ETCD))
    sources = {host.resolve_path(name) for pod in pods for name in host.list_input_files(pod)}
    sources |= {source for source in host.resolve_path(_PKI_DIRECTORY).rglob("*") if source.is_file()}
    with write_atomically(str(path), 0o600) as file, tarfile.open(fileobj=file, mode="w:gz", dereference=True) as tar:
        for source in sorted(sources):
            tar.add(source, str(source.relative_to(host.root)))
        if host.detect_provisioner().configures_hosts:
            settings = json.dumps(_read_kubeadm_settings(host)).encode()
            entry = tarfile.TarInfo(KUBEADM_SETTINGS_FILE)
            entry.size, entry.mode = len(settings), 0o600
            tar.addfile(entry, io.BytesIO(settings))
    content = path.read_bytes()
    return {"name": path.name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def _read_kubeadm_settings(host: ControlPlaneHost) -> dict[str, Any]:
    url, kubelet_path = host.read_etcd_endpoints()["main"][0], host.resolve_path(_KUBELET_CONFIGURATION_PATH)
    return {
        **read_source_settings(host),
        "files": {},  # The archive has them.
        "cluster_configuration": read_config_map_entry(host, url, "kubeadm-config", "ClusterConfiguration"),
        "kubelet_configuration": kubelet_path.read_text() if kubelet_path.exists() else None,
    }
