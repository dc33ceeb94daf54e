"""Programs that the lab runs: pinned conda-forge builds, or those in NODEOPS_LAB_BINARIES and NODEOPS_LAB_ETCD."""

import asyncio
import fcntl
import functools
import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

lazy import rattler

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = CHECKOUT / ".cache" / "binaries"
KUBERNETES_VERSION = "1.34.3"
ETCD_PROGRAMS = ("etcd", "etcdctl", "etcdutl")
CONTROL_PLANE_PACKAGES = (
    "etcd==3.4.16",
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
)


def get_binary_path(name: str) -> Path:
    """Path of one of `ETCD_PROGRAMS`, kube-apiserver, kube-scheduler, kube-controller-manager, kubeadm or kubectl."""
    uses_own_etcd = name in ETCD_PROGRAMS and os.environ.get("NODEOPS_LAB_ETCD")
    variable = "NODEOPS_LAB_ETCD" if uses_own_etcd else "NODEOPS_LAB_BINARIES"
    directory = os.environ.get(variable)
    path = (
        Path(directory).expanduser().resolve()
        if directory
        else install_packages("control-plane", CONTROL_PLANE_PACKAGES) / "bin"
    ) / name
    if not path.is_file():
        raise FileNotFoundError(f"The lab needs {path}. Put it there, or unset {variable} to download it.")
    return path


@functools.cache
def get_etcd_version() -> str:
    output = subprocess.run([get_binary_path("etcd"), "--version"], check=True, capture_output=True, text=True).stdout
    return output.split()[2]


def get_restore_program() -> Path:
    """The program that has `snapshot restore`. etcd 3.5 added etcdutl, and 3.6 removed the command from etcdctl."""
    return get_binary_path("etcdctl" if get_etcd_version().startswith("3.4.") else "etcdutl")


def install_packages(name: str, specs: Sequence[str]) -> Path:
    """Install conda-forge packages once, and return their prefix. Concurrent callers wait for the first."""
    prefix = CACHE / f"{name}-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:8]}"
    marker_file = prefix / ".complete"
    if marker_file.exists():
        return prefix
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker_file.exists():
            print(f"Downloading {', '.join(specs)} from conda-forge", file=sys.stderr, flush=True)
            asyncio.run(_download_packages(specs, prefix))
            marker_file.touch()
    return prefix


async def _download_packages(specs: Sequence[str], prefix: Path) -> None:

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=CACHE / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)
