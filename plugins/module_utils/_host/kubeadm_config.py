"""The kubeadm configuration that makes a new host like the source host. Runs on Python 3.9.

kubeadm builds a new node from the ConfigMap kubeadm-config alone, which has neither the kubelet's arguments nor any
later edit of the API server's manifest.
"""

from __future__ import annotations

import argparse
import base64
import json
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from .._common.errors import PreconditionError
from .._common.files import write_atomically
from .api_server_settings import HOST_SPECIFIC_FLAGS, replace_identifiers
from .host import ControlPlaneHost
from .static_pods import API_SERVER

JOIN_DIRECTORY = "/etc/kubernetes/nodeops-join"
_KUBELET_FLAGS_PATH = "/var/lib/kubelet/kubeadm-flags.env"
_GENERATED_FILE_PATTERN = re.compile(
    r"(ca|apiserver(-kubelet-client|-etcd-client)?|front-proxy-(ca|client))\.(crt|key)|sa\.(key|pub)"
)
_GENERATED_KUBELET_FLAGS = ("container-runtime-endpoint", "pod-infra-container-image", "hostname-override")
_INSTANCE_KUBELET_FLAGS = ("node-ip", "provider-id", "address")
# kubeadm refuses these flags together with --config.
_CONFIGURED_FLAGS = ("apiserver-advertise-address", "apiserver-bind-port", "cri-socket", "patches", "node-name")


def read_source_settings(host: ControlPlaneHost) -> dict[str, Any]:
    """The result has the content of the API server's files, which may include encryption keys."""
    [server, *_] = host.list_static_pods(API_SERVER)
    flags_path = host.resolve_path(_KUBELET_FLAGS_PATH)
    assignments = shlex.split(flags_path.read_text(), comments=True) if flags_path.exists() else []
    arguments = " ".join(assignment.partition("=")[2] for assignment in assignments)
    return {
        "address": server.get_flag("advertise-address"),
        "port": server.get_flag("secure-port"),
        "container": {
            key: server.container[key] for key in ("command", "args", "env", "volumeMounts") if key in server.container
        },
        "volumes": server.document["spec"].get("volumes") or [],
        "files": {
            path: base64.b64encode(host.resolve_path(path).read_bytes()).decode()
            for path in host.list_input_files(server)
            if not _is_generated(path, server.get_flag("tls-cert-file"))
        },
        "kubelet_flags": [[name, value or "true"] for name, value in re.findall(r"--([\w-]+)(?:=(\S*))?", arguments)],
    }


def write_join_files(
    host: ControlPlaneHost, credentials: Mapping[str, str], replacements: Mapping[str, str], arguments: Sequence[str]
) -> list[str]:
    """Write the source's files and JOIN_DIRECTORY. Return the arguments for kubeadm join."""
    source = json.loads(credentials["settings"])
    overrides, other_arguments = _parse_join_arguments(arguments)
    # v1beta4 exists since Kubernetes 1.31.
    is_v1beta4 = tuple(map(int, re.findall(r"\d+", credentials["version"])[:2])) >= (1, 31)
    node = _prepare_node(host, JOIN_DIRECTORY, source, replacements, overrides, is_v1beta4)
    token = {
        "apiServerEndpoint": credentials["endpoint"],
        "token": credentials["token"],
        "caCertHashes": [credentials["ca_hash"]],
    }
    control_plane = {"certificateKey": credentials["certificate_key"], "localAPIEndpoint": node.pop("localAPIEndpoint")}
    configuration = {
        **node,
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": token},
        "controlPlane": control_plane,
    }
    write_file(host.resolve_path(JOIN_DIRECTORY) / "config.json", json.dumps(configuration).encode())
    return [f"--config={JOIN_DIRECTORY}/config.json", *other_arguments]


def write_init_files(
    host: ControlPlaneHost,
    directory: str,
    source: Mapping[str, Any],
    replacements: Mapping[str, str],
    arguments: Sequence[str],
) -> None:
    """Write config.yaml for kubeadm init. `source` also has the configurations of the cluster and of its kubelet."""
    is_v1beta4 = "kubeadm.k8s.io/v1beta3" not in source["cluster_configuration"]
    node = _prepare_node(host, directory, source, replacements, _parse_join_arguments(arguments)[0], is_v1beta4)
    documents = [
        json.dumps({**node, "kind": "InitConfiguration"}),
        source["cluster_configuration"],
        source["kubelet_configuration"],
    ]
    write_file(host.resolve_path(directory) / "config.yaml", "\n---\n".join(filter(None, documents)).encode())


def _prepare_node(
    host: ControlPlaneHost,
    directory_name: str,
    source: Mapping[str, Any],
    replacements: Mapping[str, str],
    overrides: argparse.Namespace,
    is_v1beta4: bool,
) -> dict[str, Any]:
    """Write the source's files and the patches. Return the fields that kubeadm init and kubeadm join share."""
    address = overrides.apiserver_advertise_address or replacements.get(source["address"])
    _install_files(host, source)
    directory = host.resolve_path(directory_name)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(mode=0o700, parents=True)
    (directory / "patches").mkdir()
    if overrides.patches:
        shutil.copytree(host.resolve_path(overrides.patches), directory / "patches", dirs_exist_ok=True)
    # kubeadm applies the patches in the order of their names, and # sorts before any name of the user's.
    patch = _build_api_server_patch(source, address, overrides.apiserver_bind_port)
    write_file(directory / "patches" / f"{API_SERVER}#source+strategic.json", json.dumps(patch).encode())
    configuration = _build_node_configuration(source, replacements, overrides, address, is_v1beta4)
    return {**configuration, "patches": {"directory": f"{directory_name}/patches"}}


def _is_generated(path: str, serving_certificate: str | None) -> bool:
    """Whether kubeadm join creates the file in its certificate directory."""
    directory = PurePosixPath(serving_certificate or "/etc/kubernetes/pki/apiserver.crt").parent
    directories = {directory, PurePosixPath("/etc/kubernetes/pki")}
    file = PurePosixPath(path)
    is_in_directory = file.parent in directories or (file.parent.name == "etcd" and file.parents[1] in directories)
    return is_in_directory and bool(_GENERATED_FILE_PATTERN.fullmatch(file.name))


def _parse_join_arguments(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in _CONFIGURED_FLAGS:
        parser.add_argument(f"--{flag}", type=int if flag.endswith("-port") else str)
    try:
        return parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise PreconditionError(f"kubeadm_join_args is invalid: {error}. Correct it, and run again.") from None


def _install_files(host: ControlPlaneHost, source: Mapping[str, Any]) -> None:
    """An existing file is kept, as it may be specific to this host."""
    for name, content in source["files"].items():
        if not host.resolve_path(name).exists():
            write_file(host.resolve_path(name), base64.b64decode(content))
    # The kubelet starts no pod while a volume of one of these types is missing.
    for volume in (volume.get("hostPath") or {} for volume in source["volumes"]):
        if volume.get("type") == "Directory":
            host.resolve_path(volume["path"]).mkdir(parents=True, exist_ok=True)
        elif volume.get("type") == "File" and not host.resolve_path(volume["path"]).exists():
            write_file(host.resolve_path(volume["path"]), b"")


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(str(path), 0o600) as file:
        file.write(content)


def _build_api_server_patch(source: Mapping[str, Any], address: str | None, port: int | None) -> dict[str, Any]:
    """Other flags keep the source's address, which may be the issuer of every token."""
    container = {"name": API_SERVER, **source["container"]}
    replacements = {source["address"]: address} if source["address"] and address else {}
    for part in {"command", "args"} & container.keys():
        arguments = []
        for argument in map(str, container[part]):
            name = argument.lstrip("-").partition("=")[0]
            if name == "secure-port" and port:
                arguments.append(f"--secure-port={port}")
            elif name in (*HOST_SPECIFIC_FLAGS, "external-hostname"):
                # Without --advertise-address, the API server selects the same interface as kubeadm.
                arguments += [replace_identifiers(argument, replacements)] * bool(
                    address or name != "advertise-address"
                )
            else:
                arguments.append(argument)
        container[part] = arguments
    return {"spec": {"containers": [container], "volumes": source["volumes"]}}


def _build_node_configuration(
    source: Mapping[str, Any],
    replacements: Mapping[str, str],
    overrides: argparse.Namespace,
    address: str | None,
    is_v1beta4: bool,
) -> dict[str, Any]:
    """v1beta4 lists the flags that v1beta3 maps."""
    kubelet_flags = []
    for name, value in source["kubelet_flags"]:
        own_value = replace_identifiers(value, replacements)
        names_source_only = name in _INSTANCE_KUBELET_FLAGS and own_value == value and value not in ("0.0.0.0", "::")
        if not (name in _GENERATED_KUBELET_FLAGS or names_source_only):
            kubelet_flags.append({"name": name, "value": own_value})
    source_flags = dict(source["kubelet_flags"])
    source_name = source_flags.get("hostname-override", "")
    own_name = replace_identifiers(source_name, replacements)
    registration = {
        "name": overrides.node_name or (own_name if own_name != source_name else None),
        "criSocket": overrides.cri_socket or source_flags.get("container-runtime-endpoint"),
        "kubeletExtraArgs": kubelet_flags if is_v1beta4 else {flag["name"]: flag["value"] for flag in kubelet_flags},
    }
    endpoint = {"advertiseAddress": address, "bindPort": overrides.apiserver_bind_port or int(source["port"] or 6443)}
    return {
        "apiVersion": f"kubeadm.k8s.io/{'v1beta4' if is_v1beta4 else 'v1beta3'}",
        "localAPIEndpoint": {key: value for key, value in endpoint.items() if value},
        "nodeRegistration": {key: value for key, value in registration.items() if value},
    }
