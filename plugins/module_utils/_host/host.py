"""The static pods of one control-plane host, and the connections to its etcd members. Runs on Python 3.9."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._common.errors import PreconditionError
from .._etcd.connection import EtcdConnection, normalize_urls
from .._etcd.gateway import EtcdGateway
from .static_pods import API_SERVER, ETCD, ETCD_MANAGER, StaticPod, read_static_pods

_KUBEADM_ANNOTATION = "kubeadm.kubernetes.io/etcd.advertise-client-urls"
_PATH_PATTERN = re.compile(r"(?<![\w/.+-])/[\w./@+-]+")
_OUTPUT_FLAGS = ("audit-log-path", "log-file", "log-outputs")
_CREDENTIAL_FLAGS = {"ca_cert": "etcd-cafile", "client_cert": "etcd-certfile", "client_key": "etcd-keyfile"}


@dataclass(frozen=True)
class HostProvisioner:
    """What code on a host needs to know about the tool that runs etcd there."""

    name: str
    has_etcd_manifests: bool
    """Whether each etcd member is a static pod, as opposed to a child process of a supervisor."""
    joins_by_manifest_rewrite: bool
    configures_hosts: bool = False
    """Whether a host gets its certificates and manifests from this tool, as opposed to from its user data."""


KOPS_PROVISIONER = HostProvisioner("etcd-manager", has_etcd_manifests=False, joins_by_manifest_rewrite=False)
KUBEADM_PROVISIONER = HostProvisioner(
    "kubeadm", has_etcd_manifests=True, joins_by_manifest_rewrite=False, configures_hosts=True
)
STATIC_PODS_PROVISIONER = HostProvisioner("static-pods", has_etcd_manifests=True, joins_by_manifest_rewrite=True)


@dataclass(frozen=True)
class ControlPlaneHost:
    root: Path
    manifest_dir: str
    etcd_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def resolve_path(self, absolute_path: str) -> Path:
        return self.root / absolute_path.lstrip("/")

    @property
    def active_manifest_directory(self) -> Path:
        return self.resolve_path(self.manifest_dir)

    @property
    def disabled_manifest_directory(self) -> Path:
        """Manifests that the kubelet must not run. A sibling directory, so that relative links stay valid."""
        return self.active_manifest_directory.with_name(f"{self.active_manifest_directory.name}.before-join")

    def list_static_pods(self, program: str) -> list[StaticPod]:
        if self.active_manifest_directory.exists() and not os.access(self.active_manifest_directory, os.R_OK | os.W_OK):
            raise PreconditionError(
                f"{self.active_manifest_directory} is not writable by this user. Connect as root, or allow become."
            )
        pods_by_file = {
            pod.path.name: pod
            for directory in (self.disabled_manifest_directory, self.active_manifest_directory)
            for pod in read_static_pods(directory)
        }
        return [pod for pod in pods_by_file.values() if pod.program == program]

    def detect_provisioner(self) -> HostProvisioner:
        if self.list_static_pods(ETCD_MANAGER):
            return KOPS_PROVISIONER
        etcd_pods = self.list_static_pods(ETCD)
        if not etcd_pods or not self.list_static_pods(API_SERVER):
            raise PreconditionError(
                f"{self.active_manifest_directory} does not contain static pods for both etcd and kube-apiserver. Set "
                "manifest_dir if they are elsewhere. For an etcd that runs as a service or on other hosts, use "
                "etcd_member instead."
            )
        return (
            KUBEADM_PROVISIONER
            if any(_KUBEADM_ANNOTATION in pod.annotations for pod in etcd_pods)
            else STATIC_PODS_PROVISIONER
        )

    def read_etcd_pods(self) -> dict[str, StaticPod]:
        """Return the etcd pods by cluster name: main for etcd, events for etcd-server-events, and so on."""
        pods: dict[str, StaticPod] = {}
        for pod in self.list_static_pods(ETCD):
            name_parts = str(pod.document["metadata"]["name"]).split("-")
            name = "-".join(part for part in name_parts if part not in ("etcd", "server")) or "main"
            if name in pods:
                raise PreconditionError(
                    f"{pods[name].path} and {pod.path} both define etcd {name}. Move the unused one away."
                )
            pods[name] = pod
        return dict(sorted(pods.items(), key=lambda item: (item[0] != "main", item[0])))

    def read_etcd_endpoints(self) -> dict[str, list[str]]:
        """Return this host's client URLs for each etcd cluster."""
        if not self.list_static_pods(ETCD_MANAGER):
            return {name: pod.get_flag_urls("advertise-client-urls") for name, pod in self.read_etcd_pods().items()}
        endpoints = {}
        for server in self.list_static_pods(API_SERVER):
            endpoints["main"] = server.get_flag_urls("etcd-servers")
            for override in server.get_flag_urls("etcd-servers-overrides"):
                resource, _, urls = override.partition("#")
                endpoints[resource.rpartition("/")[2]] = urls.split(";")
        return endpoints

    def read_etcd_credentials(self) -> dict[str, str]:
        """Return the API server's etcd credential files, overridden by `etcd_options`."""
        overrides = {option: path for option in _CREDENTIAL_FLAGS if (path := self.etcd_options.get(option))}
        api_server_files = {
            option: str(self.resolve_path(server.resolve_host_path(path) or path))
            for server in self.list_static_pods(API_SERVER)
            for option, flag in _CREDENTIAL_FLAGS.items()
            if (path := server.get_flag(flag))
        }
        return api_server_files | overrides

    def list_input_files(self, pod: StaticPod) -> list[str]:
        """Return the host paths of the files that the pod's flags and variables name, and that those files name."""
        texts = [value for name, values in pod.list_flags().items() if name not in _OUTPUT_FLAGS for value in values]
        texts += [str(variable.get("value", "")) for variable in pod.container.get("env") or ()]
        found: set[str] = set()
        while texts:
            for path in filter(None, map(pod.resolve_host_path, _PATH_PATTERN.findall(texts.pop()))):
                if path not in found and os.path.isfile(self.resolve_path(path)):
                    found.add(path)
                    texts.append(self.resolve_path(path).read_text(errors="replace"))
        return sorted(found)

    def create_gateway(self, endpoints: list[str]) -> EtcdGateway:
        return EtcdGateway(
            EtcdConnection.from_options({**self.etcd_options, **self.read_etcd_credentials(), "endpoints": endpoints})
        )


def get_peer_urls(pod: StaticPod) -> tuple[str, ...]:
    urls = pod.get_flag_urls("initial-advertise-peer-urls") or ["http://localhost:2380"]
    return normalize_urls(f"--initial-advertise-peer-urls in {pod.path}", urls)


def get_member_name(pod: StaticPod) -> str:
    return pod.get_flag("name") or "default"
