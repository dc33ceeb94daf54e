"""What a repair or a restore needs to know about a host's etcd data, running or not. Runs on Python 3.9."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._etcd.write_ahead_log import read_log_state
from .host import ControlPlaneHost, get_peer_urls
from .inspection import inspect_host
from .static_pods import API_SERVER, ETCD, ETCD_MANAGER, StaticPod

FORCE_FLAG = "force-new-cluster"
INIT_DIRECTORY = "/etc/kubernetes/nodeops-init"
"""Exists from the start of kubeadm init's local phases until the Node is marked."""


@dataclass(frozen=True)
class HostTools:
    """The programs and the directory that a recovery uses on a host."""

    restart_kubelet: Sequence[str]
    kubeadm: str
    kubeadm_join_args: Sequence[str]
    restore_program: str | None
    """The path of etcdutl, or else of etcdctl."""
    upload_directory: Path

    @classmethod
    def from_options(cls, host: ControlPlaneHost, options: Mapping[str, Any]) -> HostTools:
        programs = [options["etcdutl"]] if options["etcdutl"] else ["etcdutl", "etcdctl"]
        return cls(
            options["restart_kubelet"],
            options["kubeadm"],
            options["kubeadm_join_args"],
            next(filter(None, map(shutil.which, programs)), None),
            host.resolve_path(options["snapshot_dir"]) / "nodeops-restore",
        )


def inspect_host_data(host: ControlPlaneHost, tools: HostTools) -> dict[str, Any]:
    """Extend `inspect_host`. A host without etcd manifests is reported with no provisioner and no member."""
    restore_facts = {
        "can_restore": bool(tools.restore_program),
        "upload_directory": str(tools.upload_directory),
        "is_initializing": host.resolve_path(INIT_DIRECTORY).exists(),
    }
    if not (host.list_static_pods(ETCD) or host.list_static_pods(ETCD_MANAGER)):
        return {"provisioner": None, "etcd": {}, "runs_api_server": False, **restore_facts}
    report = inspect_host(host)
    for name, pod in host.read_etcd_pods().items():
        member = report["etcd"][name]
        member.update(
            is_responding=member["cluster_id"] is not None,
            has_force_flag=pod.is_flag_set(FORCE_FLAG),
            peer_urls=list(get_peer_urls(pod)),
            endpoints=pod.get_flag_urls("advertise-client-urls"),
        )
        if not member["is_responding"] and (log := read_log_state(get_data_directory(host, pod))):
            member.update(
                cluster_id=f"{log.cluster_id:x}",
                member_id=f"{log.member_id:x}",
                applied_index=log.commit_index,
                lacks_promotion=log.lacks_promotion,
            )
    servers = host.list_static_pods(API_SERVER)
    runs_api_server = any(pod.path.parent == host.active_manifest_directory for pod in servers)
    return {**report, "runs_api_server": runs_api_server, **restore_facts}


def get_data_directory(host: ControlPlaneHost, pod: StaticPod) -> Path:
    return host.resolve_path(pod.resolve_host_path(pod.get_flag("data-dir") or "") or "")
