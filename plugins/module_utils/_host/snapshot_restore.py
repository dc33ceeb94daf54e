"""Restores a backup on one host. Runs on Python 3.9.

The new data is prepared next to the current data, so an unusable snapshot fails before anything is stopped.
"""

from __future__ import annotations

import base64
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._common.errors import NodeopsError
from .._common.files import require_free_space
from .._etcd.compaction_marker import mark_compacted
from .._etcd.observe import observe_local_member
from .data_inspection import get_data_directory
from .host import ControlPlaneHost, get_member_name, get_peer_urls
from .inspection import get_etcd_prefix, read_config_map_entry, read_kube_system_uid
from .kubeadm import run_command
from .member_recovery import RecoveringHost, archive_member_data

_PREPARED_DIRECTORY = "restore.partial"
_CA_PATH = "/etc/kubernetes/pki/ca.crt"


def prepare_restore(recovering: RecoveringHost, snapshots: Mapping[str, Mapping[str, Any]]) -> None:
    """`snapshots` has for each etcd cluster the uploaded `file`, its `revision`, and the `target_revision`."""
    host, program = recovering.host, str(recovering.tools.restore_program)
    can_bump = "--bump-revision" in run_command([program, "snapshot", "restore", "--help"], recovering.timeout)
    for name, snapshot in snapshots.items():
        pod, source = host.read_etcd_pods()[name], recovering.tools.upload_directory / snapshot["file"]
        output_directory = get_data_directory(host, pod) / _PREPARED_DIRECTORY
        shutil.rmtree(output_directory, ignore_errors=True)
        output_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        require_free_space(output_directory.parent, 2 * source.stat().st_size, "Free some, and run again.")
        flags = [
            f"--data-dir={output_directory}",
            f"--name={get_member_name(pod)}",
            f"--initial-advertise-peer-urls={','.join(get_peer_urls(pod))}",
            f"--initial-cluster={','.join(f'{get_member_name(pod)}={url}' for url in get_peer_urls(pod))}",
            # The token determines the cluster id, which no member with earlier data may share.
            f"--initial-cluster-token=nodeops-{secrets.token_hex(8)}",
        ]
        if can_bump:
            flags += [f"--bump-revision={snapshot['target_revision'] - snapshot['revision']}", "--mark-compacted"]
        run_command([program, "snapshot", "restore", str(source), *flags], recovering.timeout)
        if not can_bump:
            mark_compacted(output_directory / "member/snap/db", snapshot["target_revision"])
        _copy_owner(output_directory.parent, output_directory)
    shutil.rmtree(recovering.tools.upload_directory)


def install_restore(recovering: RecoveringHost, revisions: Mapping[str, int], lock_prefix: str) -> dict[str, Any]:
    """Start each stopped member on its prepared data, and delete the keys that start with `lock_prefix`."""
    host, identity = recovering.host, {}
    for name, revision in revisions.items():
        data_directory = get_data_directory(host, host.read_etcd_pods()[name])
        archive_member_data(data_directory)
        (data_directory / _PREPARED_DIRECTORY / "member").rename(data_directory / "member")
        shutil.rmtree(data_directory / _PREPARED_DIRECTORY)
        url = recovering.start_sole_member(name, {})
        gateway = host.create_gateway([url])
        member = observe_local_member(gateway, url)
        if member["revision"] < revision:
            raise NodeopsError(
                f"etcd {name} {member['version']} started at revision {member['revision']} instead of {revision}, so "
                "clients would miss changes. Install the etcdutl of that version on this host, and run again."
            )
        identity[name] = member["cluster_id"]
        if name == "main":
            _require_cluster_ca(host, url)
            prefix = f"{get_etcd_prefix(host)}/{lock_prefix}".encode()
            key, range_end = (base64.b64encode(value).decode() for value in (prefix, prefix + b"\xff"))
            gateway.call(url, "kv/deleterange", key=key, range_end=range_end)
            identity.update({"kube-system": uid} if (uid := read_kube_system_uid(host, url)) else {})
    return {"identity": identity}


def _require_cluster_ca(host: ControlPlaneHost, url: str) -> None:
    """kubeadm init creates a new certificate authority unless it finds one. No kubelet would trust that."""
    path, trusted = host.resolve_path(_CA_PATH), read_config_map_entry(host, url, "kube-root-ca.crt", "ca.crt")
    if trusted and host.detect_provisioner().configures_hosts and path.read_text().strip() not in trusted:
        raise NodeopsError(
            f"{path} is not the certificate authority of the restored cluster, so its API server was not started. Run "
            "kubeadm reset on this host, and restore again with the cluster's certificates."
        )


def _copy_owner(source: Path, directory: Path) -> None:
    """etcd may run as a user other than root."""
    status = source.stat()
    for path in directory.rglob("*"):
        os.chown(path, status.st_uid, status.st_gid)
