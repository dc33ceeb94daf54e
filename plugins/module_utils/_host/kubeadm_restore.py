"""Sets up a kubeadm host from a backup, when no host of the cluster is left to join. Runs on Python 3.9.

Only the phases of kubeadm init that write local files run. The others would recreate what the restored data has.
"""

from __future__ import annotations

import json
import re
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from .._common.errors import PreconditionError
from . import kubeadm
from .data_inspection import INIT_DIRECTORY
from .kubeadm_config import write_file, write_init_files
from .member_recovery import RecoveringHost
from .snapshots import KUBEADM_SETTINGS_FILE

_HOST_CERTIFICATE_PATTERN = re.compile(
    r".*/(apiserver(-kubelet-client|-etcd-client)?|front-proxy-client|etcd/(server|peer|healthcheck-client))\.(crt|key)"
)
# The manifest of etcd is written last, as it shows that the host is set up.
_LOCAL_PHASES = ("certs all", "kubeconfig all", "control-plane all", "kubelet-start", "etcd local")


def initialize_host(recovering: RecoveringHost, archive: str, address: str, replacements: Mapping[str, str]) -> None:
    """`archive` is the uploaded certificates file. `replacements` maps the source's identifiers to this host's."""
    host = recovering.host
    with tarfile.open(recovering.tools.upload_directory / archive) as tar:
        files = {entry.name: file.read() for entry in tar if entry.isfile() and (file := tar.extractfile(entry))}
    source: dict[str, Any] = json.loads(files.pop(KUBEADM_SETTINGS_FILE, b"{}"))
    if not source.get("cluster_configuration"):
        if host.read_etcd_pods():
            return
        raise PreconditionError(
            f"The backup's {archive} has no kubeadm configuration, as ConfigMaps are encrypted at rest. Run the phases "
            f"{', '.join(_LOCAL_PHASES)} of kubeadm init on this host with the files of that archive, and run again."
        )
    kubeadm.archive_foreign_cluster(host, {"endpoints": []}, recovering.progress, recovering.timeout)
    for name, content in files.items():
        if ".." not in PurePosixPath(name).parts and not _HOST_CERTIFICATE_PATTERN.fullmatch(name):
            write_file(host.resolve_path(name), content)
    addresses = {source["address"]: address} if source["address"] else {}
    addresses.update({old.replace(".", "-"): new.replace(".", "-") for old, new in addresses.items()})
    write_init_files(host, INIT_DIRECTORY, source, {**replacements, **addresses}, recovering.tools.kubeadm_join_args)
    for phase in _LOCAL_PHASES:
        _run_phase(recovering, phase)


def finish_initialization(recovering: RecoveringHost) -> None:
    """Label and taint the Node, which needs the API."""
    if (directory := recovering.host.resolve_path(INIT_DIRECTORY)).exists():
        for phase in ("mark-control-plane", "kubelet-finalize all"):
            _run_phase(recovering, phase)
        shutil.rmtree(directory)


def _run_phase(recovering: RecoveringHost, phase: str) -> None:
    arguments = ["init", "phase", *phase.split(), f"--config={INIT_DIRECTORY}/config.yaml"]
    kubeadm.run_command(
        kubeadm.build_command(recovering.host, recovering.tools.kubeadm, *arguments), recovering.timeout
    )
