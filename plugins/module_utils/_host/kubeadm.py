"""Runs and resumes kubeadm join, which adds and promotes its own etcd member. Runs on Python 3.9."""

from __future__ import annotations

import itertools
import json
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._common.errors import NodeopsError
from .._common.progress import Progress
from .._common.waiting import Pending
from .._etcd.observe import observe_cluster
from .api_server import get_api_server_url
from .host import ControlPlaneHost, get_peer_urls
from .inspection import require_no_replicated_data
from .joining import archive_bootstrap_data
from .kubeadm_config import JOIN_DIRECTORY, read_source_settings, write_join_files
from .pod_lifecycle import stop_static_pod
from .static_pods import API_SERVER, StaticPod

_SECRET_PATTERN = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|\b[0-9a-f]{64}\b")
_RESET_MARKER_PATH = "/etc/kubernetes/nodeops-resetting"
_FOREIGN_PATHS = (
    *(
        f"/etc/kubernetes/{name}.conf"
        for name in ("admin", "super-admin", "kubelet", "controller-manager", "scheduler")
    ),
    "/etc/kubernetes/pki",
    "/var/lib/kubelet/pki",
)
_ARCHIVE_PREFIX = "/etc/kubernetes/foreign-cluster-"
_JOINED_MARKER_PATH = "/etc/kubernetes/nodeops-joined"


def run_command(argv: Sequence[str], timeout: int) -> str:
    """Return the command's output. Errors show neither its arguments nor any token or key."""
    try:
        process = subprocess.run(argv, capture_output=True, text=True, timeout=timeout, check=False)
    except OSError as error:
        raise NodeopsError(f"Cannot run {argv[0]} on this host: {error.strerror}. Install it.") from error
    except subprocess.TimeoutExpired:
        raise NodeopsError(
            f"{argv[0]} timed out (ready_timeout={timeout}). Check this host's logs, then run again."
        ) from None
    if process.returncode:
        output = _SECRET_PATTERN.sub("(secret)", process.stderr.strip() or process.stdout.strip())[-2000:]
        raise NodeopsError(f"{' '.join(argv[:2])} failed: {output}\nCorrect the cause, then run again to resume.")
    return process.stdout


def create_join_credentials(host: ControlPlaneHost, program: str, timeout: int) -> dict[str, str]:
    """Create short-lived credentials for one join, and add this host's settings."""
    upload_output = run_command(
        build_command(host, program, "init", "phase", "upload-certs", "--upload-certs"), timeout
    )
    token_output = run_command(
        build_command(host, program, "token", "create", "--ttl=30m", "--print-join-command"), timeout
    )
    key = re.search(r"^[0-9a-f]{64}$", upload_output, re.MULTILINE)
    join = re.search(r"kubeadm join (\S+) --token (\S+) --discovery-token-ca-cert-hash (\S+)", token_output)
    if not key or not join:
        raise NodeopsError(f"{program} printed no certificate key or no join command. Use kubeadm 1.29 or later.")
    credentials = {"endpoint": join[1], "token": join[2], "ca_hash": join[3], "certificate_key": key[0]}
    # One string, as Ansible would mask every value of a no_log mapping wherever it occurs.
    return {**credentials, "settings": json.dumps(read_source_settings(host))}


def probe_bootstrap(host: ControlPlaneHost, program: str) -> Pending | None:
    """A new instance accepts connections before its user data has installed anything."""
    if (
        host.resolve_path("/var/lib/cloud").exists()
        and not host.resolve_path("/var/lib/cloud/instance/boot-finished").exists()
    ):
        return Pending("cloud-init to finish on this host")
    return None if shutil.which(program) else Pending(f"{program} to be installed on this host")


def join_control_plane(
    host: ControlPlaneHost,
    program: str,
    credentials: Mapping[str, str],
    replacements: Mapping[str, str],
    arguments: Sequence[str],
    restart_kubelet: Callable[[], object],
    timeout: int,
) -> bool:
    if host.resolve_path(_JOINED_MARKER_PATH).exists() and host.read_etcd_pods():  # kubeadm reset keeps the marker
        return False
    version = run_command(build_command(host, program, "version", "--output=short"), timeout)
    flags = []
    # An interrupted join leaves files and ports that preflight rejects, and a Node that kubelet-start rejects.
    if host.resolve_path("/etc/kubernetes/kubelet.conf").exists():
        flags.append("--skip-phases=preflight,kubelet-start")
        restart_kubelet()  # A kubelet registers once, and restored data may lack the Node that kubeadm waits for.
    elif host.list_static_pods(API_SERVER) or host.resolve_path(f"{_ARCHIVE_PREFIX}1").exists():
        flags.append("--skip-phases=preflight")
    try:
        flags += write_join_files(host, {**credentials, "version": version}, replacements, arguments)
        run_command(build_command(host, program, "join", *flags), timeout)
    finally:
        shutil.rmtree(host.resolve_path(JOIN_DIRECTORY), ignore_errors=True)
    host.resolve_path(_JOINED_MARKER_PATH).touch()
    return True


def forget_membership(host: ControlPlaneHost, etcd_pod: StaticPod) -> None:
    """Make the next join run kubeadm again. `etcd_pod` is disabled, and its member is removed."""
    host.resolve_path(_JOINED_MARKER_PATH).unlink(missing_ok=True)
    etcd_pod.path.rename(etcd_pod.path.with_name(f".{etcd_pod.path.name}"))


def archive_foreign_cluster(host: ControlPlaneHost, etcd: Mapping[str, Any], progress: Progress, timeout: int) -> bool:
    """Set aside the empty cluster that user data made with kubeadm init. Unlike kubeadm reset, this deletes nothing."""
    marker = host.resolve_path(_RESET_MARKER_PATH)
    if not marker.exists():
        foreign_pods = [pod for pod in host.read_etcd_pods().values() if not _is_member(host, pod, etcd)]
        if not foreign_pods:
            return False
        for pod in foreign_pods:
            require_no_replicated_data(host, pod)
        marker.touch()
    for server in host.list_static_pods(API_SERVER):
        stop_static_pod(host, server, [get_api_server_url(server)], "the API server", progress, timeout)
    for pod in host.read_etcd_pods().values():
        stop_static_pod(host, pod, get_peer_urls(pod), "etcd", progress, timeout)
        archive_bootstrap_data(host.resolve_path(pod.resolve_host_path(pod.get_flag("data-dir") or "") or ""))
    archives = (host.resolve_path(f"{_ARCHIVE_PREFIX}{number}") for number in itertools.count(1))
    archive = next(path for path in archives if not path.exists())
    archive.mkdir(mode=0o700)
    # The controllers hold the foreign cluster's credentials, so they must restart too.
    manifests = (
        host.active_manifest_directory / f"{name}.yaml" for name in ("kube-controller-manager", "kube-scheduler")
    )
    for path in (*manifests, host.disabled_manifest_directory, *map(host.resolve_path, _FOREIGN_PATHS)):
        if path.exists():
            shutil.move(path, archive / str(path.relative_to(host.root)).replace("/", "-"))
    marker.unlink()
    return True


def _is_member(host: ControlPlaneHost, pod: StaticPod, etcd: Mapping[str, Any]) -> bool:
    """The first member has no initial-cluster-state, and is never a joining host. A restore has no endpoints."""
    if pod.get_flag("initial-cluster-state") != "existing" or not etcd["endpoints"]:
        return False
    return bool(observe_cluster(host.create_gateway(etcd["endpoints"])).find_member_by_peer_urls(get_peer_urls(pod)))


def build_command(host: ControlPlaneHost, program: str, *arguments: str) -> list[str]:
    return [program, *arguments, *([] if host.root == host.root.parent else [f"--rootfs={host.root}"])]
