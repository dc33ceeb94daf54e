"""Finds the clients of the API that name the first control-plane node, and so would fail together with it."""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

from .._aws.instance_addresses import read_instance_addresses
from .._aws.model import Group, Role
from .._common.errors import NodeopsError
from .._kubernetes.model import parse_node
from .._kubernetes.resources import is_access_allowed
from .._launch_templates.data import get_user_data
from .._user_data.errors import UnreadableError
from .._user_data.parts import split_parts
from .state import ControlPlaneState

_KUBECONFIG_MAPS = {
    ("kube-public", "cluster-info"): "Set its server to the shared address, which nodes read when they join",
    ("kube-system", "kube-proxy"): "Set its server to the shared address, and restart the kube-proxy pods",
}
_SERVER_PATTERN = re.compile(r"""\bserver"?:\s*["']?https://([^\s"'/]+)""")
_ENDPOINT_PATTERN = re.compile(r"(?:https://|\bjoin\s+|apiServerEndpoint:\s*)[\"']?([\w.-]+)|([\w.-]+):\d*443\b")
_METRIC_PATTERN = re.compile(r'(?m)^rest_client_requests_total\{[^}]*\bhost="([^"]+)"')


class SharedAddressCheck:
    def __init__(self, state: ControlPlaneState, *, resolves_names: bool) -> None:
        """Without `resolves_names`, a DNS name is taken to follow the control-plane nodes."""
        self._state, self._resolves_names = state, resolves_names

    def is_first_node(self, endpoint: str) -> bool:
        """`endpoint` is HOST or HOST:PORT."""
        hostname = urlsplit(f"//{endpoint}").hostname or ""
        return hostname in self._addresses or (self._resolves_names and bool(_resolve_name(hostname) & self._addresses))

    def find_errors(self) -> Iterator[str]:
        state = self._state
        for (namespace, name), advice in _KUBECONFIG_MAPS.items():
            config_map = state.session.kube.find(f"/api/v1/namespaces/{namespace}/configmaps/{name}") or {}
            for endpoint in filter(
                self.is_first_node, _SERVER_PATTERN.findall("\n".join(config_map.get("data", {}).values()))
            ):
                yield f"ConfigMap {namespace}/{name} {self._describe_endpoint(endpoint)}. {advice}."
        groups = state.cluster.load_groups(state.cluster.list_group_names(Role.NODE))
        for group in groups:
            for hostname in sorted(list_user_data_hostnames(get_user_data(group.launch.source.data)) & self._addresses):
                yield (
                    f"The user data of {group.name} {self._describe_endpoint(hostname)}. Set the shared address in it "
                    "with instance_group, and replace the group's nodes."
                )
        yield from self._find_kubelet_errors([group for group in groups if group.current_instances])

    @cached_property
    def _addresses(self) -> set[str]:
        return set(read_instance_addresses(self._state.session.aws, self._state.first_instance.id).values())

    def _describe_endpoint(self, endpoint: str) -> str:
        return f"names the API server {endpoint}, which is {self._state.first_node.label} alone"

    def _find_kubelet_errors(self, groups: list[Group]) -> Iterator[str]:
        """A kubelet keeps the address with which it joined, so the oldest Node of each group is asked for its own."""
        session, unverified_names = self._state.session, []
        if groups and is_access_allowed(session.kube, {"verb": "get", "resource": "nodes", "subresource": "proxy"}):
            raw_nodes = sorted(
                session.kube.list_items("/api/v1/nodes"), key=lambda raw: raw["metadata"]["creationTimestamp"]
            )
            nodes = [node for node in map(parse_node, raw_nodes) if node.ready]
            for group in groups:
                identifiers = {
                    value for instance in group.current_instances for value in (instance.id, instance.address)
                }
                names = [node.name for node in nodes if identifiers & {node.instance_id, *node.addresses}]
                endpoints = self._read_kubelet_endpoints(names[0]) if names else set()
                unverified_names += [] if endpoints else [group.name]
                for endpoint in filter(self.is_first_node, sorted(endpoints)):
                    yield (
                        f"The kubelet of Node {names[0]} in {group.name} {self._describe_endpoint(endpoint)}. Set the "
                        "shared address in each kubelet's kubeconfig and restart it, or replace the group's nodes."
                    )
        else:
            unverified_names = [group.name for group in groups]
        if unverified_names:
            session.progress.warn(
                f"The kubelets of {', '.join(unverified_names)} could not be asked for their API server, which needs "
                "get on nodes/proxy. Check that their kubeconfig has the shared address."
            )

    def _read_kubelet_endpoints(self, node_name: str) -> set[str]:
        with suppress(NodeopsError):
            metrics = self._state.session.kube.get_text(f"/api/v1/nodes/{node_name}/proxy/metrics")
            return set(_METRIC_PATTERN.findall(metrics))
        return set()


def list_user_data_hostnames(user_data: bytes) -> set[str]:
    """Return the hosts of the addresses that may be those of an API server."""
    with suppress(UnreadableError):
        matches = (match for part in split_parts(user_data) for match in _ENDPOINT_PATTERN.finditer(part.code))
        return {match[1] or match[2] for match in matches}
    return set()


def _resolve_name(hostname: str) -> set[str]:
    try:
        return {str(address_info[4][0]) for address_info in socket.getaddrinfo(hostname, None)}
    except OSError:
        return set()  # A private name, which resolves only inside the VPC.
