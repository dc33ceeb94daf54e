"""The steps of a repair on a host: stopping, forcing a cluster of one, and resetting members. Runs on Python 3.9.

Every step may be repeated. None deletes data: a member's directory is renamed or copied next to itself.
"""

from __future__ import annotations

import base64
import itertools
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .._common.errors import NodeopsError, PreconditionError
from .._common.files import require_free_space
from .._common.progress import Progress
from .._common.waiting import Pending, wait_until
from .._etcd.membership import MembershipReconciler
from .._etcd.observe import observe_cluster, observe_local_member
from .._etcd.plan import DesiredMember
from . import kubeadm
from .api_server import get_api_server_url, probe_api_server
from .data_inspection import FORCE_FLAG, HostTools, get_data_directory
from .host import ControlPlaneHost, get_peer_urls
from .inspection import read_kube_system_uid
from .pod_lifecycle import start_static_pod, stop_static_pod
from .static_pods import API_SERVER, CONTROLLERS, StaticPod

_RESTART_ANNOTATION = "nodeops.aws/restarted-at"
_REVISION_KEY = base64.b64encode(b"/nodeops.aws/revision").decode()
_REVISION_MARGIN = 256
"""Exceeds the writes of one heartbeat interval, by which a healthy follower may lag behind what clients have seen."""


@dataclass(frozen=True)
class RecoveringHost:
    host: ControlPlaneHost
    progress: Progress
    timeout: int
    tools: HostTools

    def stop_pods(self, etcd_names: Collection[str]) -> None:
        """Stop the API server, and the members of the etcd clusters `etcd_names`."""
        for pod in self.host.list_static_pods(API_SERVER):
            stop_static_pod(self.host, pod, [get_api_server_url(pod)], "the API server", self.progress, self.timeout)
        for name, pod in self.host.read_etcd_pods().items():
            if name in etcd_names:
                self._stop_member(name, pod)

    def force_new_cluster(self, name: str, cluster_id: str, kube_system_uid: str | None) -> None:
        """The flag stays in the manifest until the last step, so that a rerun knows that this one did not finish."""
        pod = self.host.read_etcd_pods()[name]
        if not pod.is_flag_set(FORCE_FLAG):
            self._stop_member(name, pod)
            _copy_member_data(get_data_directory(self.host, pod))
        url = self.start_sole_member(name, {FORCE_FLAG: "true"})
        gateway = self.host.create_gateway([url])
        found_id = observe_local_member(gateway, url)["cluster_id"]
        found_uid = kube_system_uid and read_kube_system_uid(self.host, url)
        if (found_id, found_uid) != (cluster_id, kube_system_uid):
            raise NodeopsError(
                f"etcd {name} on this host has the cluster id {found_id} and the kube-system UID {found_uid}, instead "
                f"of {cluster_id} and {kube_system_uid}. Run repair_control_plane again to select another survivor."
            )
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: gateway.call(url, "kv/put", key=_REVISION_KEY), range(_REVISION_MARGIN)))
        gateway.call(url, "kv/deleterange", key=_REVISION_KEY)
        self.start_sole_member(name, {})

    def start_sole_member(self, name: str, flags: Mapping[str, str]) -> str:
        """Restart a member with `flags`, and wait until it is a healthy sole voter. Return its client URL."""
        self._stop_member(name, self.host.read_etcd_pods()[name])
        pod = self.host.read_etcd_pods()[name]
        self._write_manifest(pod.copy_without_flag(FORCE_FLAG).copy_with_overrides(flags, {}))
        start_static_pod(self.host, pod)
        url = pod.get_flag_urls("advertise-client-urls")[0]

        def probe_sole_voter() -> Pending | None:
            member = observe_local_member(self.host.create_gateway([url]), url)
            is_sole_voter = not member["problem"] and sum(entry["role"] == "voter" for entry in member["members"]) == 1
            return None if is_sole_voter else Pending(f"etcd {name} to be a healthy cluster of one")

        def build_timeout_error(pending: Pending) -> NodeopsError:
            return NodeopsError(
                f"Timed out (ready_timeout={self.timeout}) waiting for {pending.condition}. Read the log of the pod "
                f"in {pod.path.name}. If its data is damaged, move {get_data_directory(self.host, pod)}/member away."
            )

        wait_until(probe_sole_voter, self.progress, self.timeout, interval=0.3, build_timeout_error=build_timeout_error)
        return url

    def start_kubernetes(self) -> None:
        """The API server starts last, so that its manifest shows whether this step has finished."""
        self._restart_controllers()
        kubeadm.run_command(self.tools.restart_kubelet, self.timeout)
        servers = self.host.list_static_pods(API_SERVER)
        for pod in servers:
            start_static_pod(self.host, pod)
        wait_until(
            lambda: next(filter(None, (probe_api_server(self.host, pod) for pod in servers)), None),
            self.progress,
            self.timeout,
        )

    def remove_members(self, name: str, endpoints: Sequence[str], peer_urls: Sequence[Sequence[str]]) -> None:
        """Remove the member at each item of `peer_urls` from the cluster at `endpoints`, unless it has recovered."""
        gateway = self.host.create_gateway(list(endpoints))
        for urls in map(tuple, peer_urls):
            cluster = observe_cluster(gateway)
            member = cluster.find_member_by_peer_urls(urls)
            if member and member.endpoint:
                raise PreconditionError(
                    f"Member {member.display_name} of etcd {name} answers again, so it was not removed. Run the same "
                    "command again."
                )
            reconciler = MembershipReconciler(gateway, DesiredMember("absent", peer_urls=urls), cluster, self.progress)
            reconciler.reconcile_member(self.timeout, "ready_timeout")

    def reset_members(self, source_endpoints: Mapping[str, Sequence[str]]) -> None:
        """Make this host joinable.

        `source_endpoints` has another host's client URLs for each cluster to leave, or none if a restore replaced it.
        """
        needs_new_manifest = self.host.detect_provisioner().configures_hosts
        self._restart_controllers()
        for name, endpoints in source_endpoints.items():
            if endpoints:
                self._leave_cluster(name, endpoints)
            pod = self.host.read_etcd_pods()[name]
            if pod.is_flag_set(FORCE_FLAG):
                self._write_manifest(pod.copy_without_flag(FORCE_FLAG))
            archive_member_data(get_data_directory(self.host, pod))
            if needs_new_manifest:
                kubeadm.forget_membership(self.host, pod)

    def _leave_cluster(self, name: str, endpoints: Sequence[str]) -> None:
        cluster = observe_cluster(self.host.create_gateway(list(endpoints)))
        peer_urls = get_peer_urls(self.host.read_etcd_pods()[name])
        if sum(voter.peer_urls != peer_urls for voter in cluster.healthy_voters) < cluster.quorum:
            raise PreconditionError(
                f"etcd {name} has no quorum without this host ({cluster.voter_health_errors}), so its data was kept. "
                "Run the same command again."
            )
        self.stop_pods([name])
        self.remove_members(name, endpoints, [peer_urls])

    def _stop_member(self, name: str, pod: StaticPod) -> None:
        urls = pod.get_flag_urls("listen-peer-urls") or get_peer_urls(pod)
        stop_static_pod(self.host, pod, urls, f"etcd {name}", self.progress, self.timeout)

    def _restart_controllers(self) -> None:
        """The kubelet recreates a static pod whose manifest changes, which drops its cache of the former data."""
        annotations = {_RESTART_ANNOTATION: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
        for program in CONTROLLERS:
            for pod in self.host.list_static_pods(program):
                self._write_manifest(pod.copy_with_overrides({}, annotations))

    def _write_manifest(self, pod: StaticPod) -> None:
        self.progress.check_cancelled()
        pod.write_manifest(pod.path)


def archive_member_data(data_directory: Path) -> None:
    """The directory itself may be a mount point, so rename the one entry that etcd creates in it."""
    if (data_directory / "member").exists():
        (data_directory / "member").rename(_find_archive_path(data_directory))


def _copy_member_data(data_directory: Path) -> None:
    source, partial_copy = data_directory / "member", data_directory / "member.partial"
    shutil.rmtree(partial_copy, ignore_errors=True)
    size = sum(path.stat().st_size for path in source.rglob("*"))
    require_free_space(data_directory, 2 * size, "Free some for a copy of etcd's data, and run again.")
    shutil.copytree(source, partial_copy)
    partial_copy.rename(_find_archive_path(data_directory))


def _find_archive_path(data_directory: Path) -> Path:
    paths = (data_directory / f"member.before-recovery-{number}" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())
