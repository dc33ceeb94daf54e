"""Compares a new host's API server with that of the source host. Runs on Python 3.9.

`replacements` maps each value that identifies the source instance, such as its address, to that of the new one.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any

from .host import ControlPlaneHost
from .static_pods import API_SERVER, StaticPod

HOST_SPECIFIC_FLAGS = ("advertise-address", "bind-address", "etcd-servers", "apiserver-count")
_OVERRIDES_FLAG = "etcd-servers-overrides"
_SHARED_FILE_FLAGS = ("service-account-key-file", "service-account-signing-key-file", "encryption-provider-config")
_KUBELET_KUBECONFIGS = ("/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/kubeconfig")


def read_api_server_settings(host: ControlPlaneHost) -> dict[str, Any]:
    """Return the flags that all API servers share, and a digest of the keys that they must share."""
    servers = host.list_static_pods(API_SERVER)
    flags = {
        name: values
        for server in servers
        for name, values in server.list_flags().items()
        if name not in HOST_SPECIFIC_FLAGS
    }
    if _OVERRIDES_FLAG in flags:
        flags[_OVERRIDES_FLAG] = sorted(
            entry.partition("#")[0] for entry in ",".join(flags[_OVERRIDES_FLAG]).split(",")
        )
    digests = {
        name: sorted(_compute_digest(host, server, path) for path in flags[name])
        for server in servers
        for name in _SHARED_FILE_FLAGS
        if name in flags
    }
    return {"flags": flags, "digests": digests}


def find_setting_errors(
    source: Mapping[str, Any], own: Mapping[str, Any], replacements: Mapping[str, str], ignored_flags: Collection[str]
) -> list[str]:
    differences = []
    for name in sorted({*source["flags"], *own["flags"]} - {flag.lstrip("-") for flag in ignored_flags}):
        expected, actual = source["flags"].get(name, []), own["flags"].get(name, [])
        if actual not in (expected, [replace_identifiers(value, replacements) for value in expected]):
            differences.append(
                f"--{name} is {','.join(actual) or 'not set'} on this host's API server, and "
                f"{','.join(expected) or 'not set'} on the first control-plane node's"
            )
        elif source["digests"].get(name) != own["digests"].get(name):
            differences.append(
                f"{','.join(actual)} (--{name}) differs between this host and the first control-plane node"
            )
    return [
        f"{difference}. Correct the user data or the image and terminate this instance, or list the flag in "
        "ignored_api_server_flags of nodeops_host_options. Then run again."
        for difference in differences
    ]


def find_kubelet_errors(host: ControlPlaneHost, source_identifiers: Collection[str]) -> list[str]:
    return [
        f"{path} on this host names the API server {hostname}, which is the first control-plane node. Make the user "
        "data write the shared address or the host's own, terminate this instance, and run again."
        for path in _KUBELET_KUBECONFIGS
        if host.resolve_path(path).is_file()
        for hostname in re.findall(r"""server"?:\s*["']?https://([\w.-]+)""", host.resolve_path(path).read_text())
        if hostname in source_identifiers
    ]


def replace_identifiers(text: str, replacements: Mapping[str, str]) -> str:
    """Replace whole values only, so that 10.0.0.4 does not match in 10.0.0.41."""
    if not replacements:
        return text
    alternatives = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<![a-zA-Z0-9])(?:{alternatives})(?![a-zA-Z0-9])", lambda match: replacements[match[0]], text)


def _compute_digest(host: ControlPlaneHost, server: StaticPod, path: str) -> str:
    """White space is ignored, as a here-document may add some. A missing file has an empty digest."""
    file = host.resolve_path(server.resolve_host_path(path) or path)
    return hashlib.sha256(b"".join(file.read_bytes().split())).hexdigest() if file.is_file() else ""
