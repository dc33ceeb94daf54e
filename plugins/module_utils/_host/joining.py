"""Joins a new host, which bootstrapped its own etcd clusters, to the source clusters. Runs on Python 3.9.

`etcd` is always one cluster from the etcd_facts step on a joined host.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from .._common.errors import NodeopsError, PreconditionError, UnavailableError
from .._common.json_types import Json
from .._common.progress import Progress
from .._common.waiting import Pending, lock_host, wait_until
from .._etcd.membership import MembershipReconciler
from .._etcd.model import EtcdCluster, EtcdMember
from .._etcd.observe import observe_cluster
from .._etcd.plan import DesiredMember
from .api_server import TokenProbe, get_api_server_url, probe_api_server
from .api_server_settings import find_kubelet_errors, find_setting_errors, read_api_server_settings
from .etcd_facts import validate_etcd_manifest
from .host import ControlPlaneHost, get_member_name, get_peer_urls
from .inspection import MEMBER_ID_ANNOTATION, require_no_replicated_data
from .pod_lifecycle import stop_static_pod
from .static_pods import API_SERVER, StaticPod


@dataclass(frozen=True)
class SourceHost:
    """What a new host is compared with."""

    api_server: Mapping[str, Any] | None
    replacements: Mapping[str, str]
    ignored_flags: Sequence[str]
    tokens: Mapping[str, str] | None = field(repr=False)


@dataclass(frozen=True)
class JoiningHost:
    host: ControlPlaneHost
    progress: Progress
    timeout: int

    def prepare_join(self, clusters: Sequence[Json], source: SourceHost) -> bool:
        """Stop an API server that may serve a foreign etcd, and reject a host that could not be admitted."""
        self._wait_until(partial(self._probe_manifests, clusters))
        pods = self.host.read_etcd_pods()
        errors = [error for etcd in clusters for error in validate_etcd_manifest(pods[etcd["name"]])]
        errors = errors or [error for etcd in clusters for error in self._validate_member_identity(etcd)]
        if errors:
            raise PreconditionError(*errors)
        for etcd in clusters:
            self._protect_data(pods[etcd["name"]], self._read_membership(etcd)[1])
        changed = False
        if not all(map(self._has_member_started, clusters)):
            # An API server that kept running would serve its cache of the foreign cluster.
            for pod in self.host.list_static_pods(API_SERVER):
                changed |= self._stop_static_pod(pod, [get_api_server_url(pod)], "the API server")
        errors = self._find_api_server_errors(source) + find_kubelet_errors(self.host, source.replacements)
        if errors:
            raise PreconditionError(*errors, changed=changed)
        return changed

    def join_etcd(self, clusters: Sequence[Json]) -> bool:
        """No learner is promoted before all run. main is last, so a repair can continue from any voter of main."""
        changes = [self._set_member_state(etcd, "learner") for etcd in clusters]
        changes.append(self._start_learners(clusters))
        changes += [self._set_member_state(etcd, "voter") for etcd in reversed(clusters)]
        return any(changes)

    def _set_member_state(self, etcd: Json, state: str) -> bool:
        desired = DesiredMember(state, peer_urls=get_peer_urls(self.host.read_etcd_pods()[etcd["name"]]))
        gateway, cluster = self.host.create_gateway(etcd["endpoints"]), self._read_membership(etcd)[0]
        reconciler = MembershipReconciler(gateway, desired, cluster, self.progress)
        reconciler.reconcile_member(self.timeout, "ready_timeout")
        return reconciler.has_written

    def _start_learners(self, clusters: Sequence[Json]) -> bool:
        """Repeat until the learners run, because a slow kubelet may still start the original manifest."""
        restarts: list[bool] = []

        def restart_and_probe() -> Pending | None:
            with lock_host(self.host.root, self.progress, self.timeout):
                restarts.extend(map(self._restart_as_learner, clusters))
            if names := " and ".join(etcd["name"] for etcd in clusters if not self._has_member_started(etcd)):
                return Pending(f"etcd {names} to start as a learner on this host (see its pod's log)")
            return None

        self._wait_until(restart_and_probe)
        return any(restarts)

    def start_api_server(
        self, clusters: Sequence[Json], source: SourceHost, restart_kubelet: Callable[[], object]
    ) -> bool:
        """A rejected API server is stopped, as it would get in-cluster traffic through the Service kubernetes."""
        try:
            if errors := self._find_api_server_errors(source):
                raise PreconditionError(*errors)
            changed = self._enable_api_server(clusters, restart_kubelet)
            for server in self.host.list_static_pods(API_SERVER):
                self._wait_until(
                    TokenProbe(server, source.tokens).probe_readiness
                    if source.tokens
                    else partial(probe_api_server, self.host, server)
                )
        except PreconditionError:
            for server in self.host.list_static_pods(API_SERVER):
                self._stop_static_pod(server, [get_api_server_url(server)], "the API server")
            raise
        return changed

    def _find_api_server_errors(self, source: SourceHost) -> list[str]:
        if source.api_server is None:
            return []
        own = read_api_server_settings(self.host)
        return find_setting_errors(source.api_server, own, source.replacements, source.ignored_flags)

    def _enable_api_server(self, clusters: Sequence[Json], restart_kubelet: Callable[[], object]) -> bool:
        """Wait until every local etcd member is a healthy voter of its source cluster."""
        for etcd in clusters:
            self._wait_until(partial(self._probe_voter, etcd))
        disabled_pods = [
            pod
            for pod in self.host.list_static_pods(API_SERVER)
            if pod.path.parent == self.host.disabled_manifest_directory
        ]
        if disabled_pods:
            # A kubelet registers once, and this one may have registered with the foreign cluster.
            self.progress.check_cancelled()
            restart_kubelet()
        for pod in disabled_pods:
            pod.path.rename(self.host.active_manifest_directory / pod.path.name)
        return bool(disabled_pods)

    def _wait_until(self, probe: Callable[[], Pending | None]) -> None:
        wait_until(probe, self.progress, self.timeout)

    def _restart_as_learner(self, etcd: Json) -> bool:
        """Restart this host's etcd as the learner that was registered for it."""
        pod = self.host.read_etcd_pods()[etcd["name"]]
        cluster, member = self._read_membership(etcd)
        if member is None:
            raise PreconditionError(
                f"etcd {etcd['name']} has no member at {','.join(get_peer_urls(pod))}. Add the learner first."
            )
        if member.has_started or not member.is_learner:
            return False
        is_rewritten = pod.path.parent == self.host.active_manifest_directory and _is_configured_as(pod, member)
        if is_rewritten and self._read_local_cluster_id(pod) in (None, cluster.id):
            return False
        self._protect_data(pod, member)
        self._stop_static_pod(pod, pod.get_flag_urls("listen-peer-urls") or get_peer_urls(pod), f"etcd {etcd['name']}")
        self.progress.check_cancelled()
        archive_bootstrap_data(self.host.resolve_path(pod.resolve_host_path(pod.get_flag("data-dir") or "") or ""))
        members = cluster.format_initial_cluster(get_member_name(pod), get_peer_urls(pod))
        flags = {"initial-cluster": members, "initial-cluster-state": "existing"}
        pod.copy_with_overrides(flags, {MEMBER_ID_ANNOTATION: f"{member.id:x}"}).write_manifest(
            self.host.active_manifest_directory / pod.path.name
        )
        return True

    def _protect_data(self, pod: StaticPod, member: EtcdMember | None) -> None:
        """`member` is the one that the source cluster lists at this host's peer URLs."""
        if member is None or not (member.has_started or _is_configured_as(pod, member)):
            require_no_replicated_data(self.host, pod)

    def _probe_manifests(self, clusters: Sequence[Json]) -> Pending | None:
        missing = [f"etcd {etcd['name']}" for etcd in clusters if etcd["name"] not in self.host.read_etcd_pods()]
        missing += [] if self.host.list_static_pods(API_SERVER) else [API_SERVER]
        if missing:
            return Pending(f"manifests for {' and '.join(missing)} in {self.host.active_manifest_directory}")
        return None

    def _read_membership(self, etcd: Json) -> tuple[EtcdCluster, EtcdMember | None]:
        cluster = observe_cluster(self.host.create_gateway(etcd["endpoints"]))
        if f"{cluster.id:x}" != etcd["cluster_id"]:
            raise PreconditionError(
                f"From this host, {','.join(etcd['endpoints'])} is not etcd {etcd['name']} of the first "
                "control-plane node. Set --advertise-client-urls on that node to its own address."
            )
        return cluster, cluster.find_member_by_peer_urls(get_peer_urls(self.host.read_etcd_pods()[etcd["name"]]))

    def _has_member_started(self, etcd: Json) -> bool:
        _, member = self._read_membership(etcd)
        return member is not None and member.has_started

    def _validate_member_identity(self, etcd: Json) -> list[str]:
        pod = self.host.read_etcd_pods()[etcd["name"]]
        cluster, local_member = self._read_membership(etcd)
        client_urls = set(pod.get_flag_urls("advertise-client-urls"))
        return [
            f"{pod.path} gives this host the name or an address of etcd member {other.display_name}. Make the user "
            "data derive --name and the advertised URLs from the instance that it runs on."
            for other in cluster.members
            if (
                other is not local_member
                and (other.name == get_member_name(pod) or client_urls & set(other.client_urls))
            )
            or (
                other is local_member
                and (other.name not in ("", get_member_name(pod)) or client_urls & set(etcd["endpoints"]))
            )
        ]

    def _read_local_cluster_id(self, pod: StaticPod) -> int | None:
        urls = pod.get_flag_urls("advertise-client-urls")
        try:
            return int(self.host.create_gateway(urls).call(urls[0], "maintenance/status")["header"]["cluster_id"])
        except UnavailableError:
            return None

    def _probe_voter(self, etcd: Json) -> Pending | None:
        pod = self.host.read_etcd_pods().get(etcd["name"])
        if pod is None:
            return Pending(f"a manifest for etcd {etcd['name']} in {self.host.active_manifest_directory}")
        cluster, member = self._read_membership(etcd)
        if self._read_local_cluster_id(pod) != cluster.id:
            return Pending(f"this host's etcd {etcd['name']} to answer as part of cluster {cluster.id:x}")
        if member is None or member.is_learner:
            return Pending(f"this host's etcd {etcd['name']} to become a voter")
        if cluster.voter_health_errors:
            return Pending(f"etcd {etcd['name']} to be healthy ({cluster.voter_health_errors})")
        return None

    def _stop_static_pod(self, pod: StaticPod, urls: Sequence[str], label: str) -> bool:
        return stop_static_pod(self.host, pod, urls, label, self.progress, self.timeout)


def _is_configured_as(pod: StaticPod, member: EtcdMember) -> bool:
    return pod.annotations.get(MEMBER_ID_ANNOTATION) == f"{member.id:x}"


def archive_bootstrap_data(data_dir: Path) -> None:
    """The directory itself may be a mount point, so rename the one entry that etcd creates in it."""
    names = (data_dir / f"member.before-join-{number}" for number in itertools.count(1))
    try:
        if (data_dir / "member").exists():
            (data_dir / "member").rename(next(name for name in names if not name.exists()))
    except OSError as error:
        raise NodeopsError(f"Cannot rename {data_dir}/member: {error.strerror}. Move it, and run again.") from error
