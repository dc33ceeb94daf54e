"""Stops and starts a static pod by moving its manifest. Runs on Python 3.9."""

from __future__ import annotations

from collections.abc import Sequence

from .._common.progress import Progress
from .._common.waiting import Pending, wait_until
from .._etcd.gateway import is_listening
from .host import ControlPlaneHost
from .static_pods import StaticPod


def stop_static_pod(
    host: ControlPlaneHost, pod: StaticPod, urls: Sequence[str], label: str, progress: Progress, timeout: int
) -> bool:
    """Disable the manifest, and wait until `urls` accept no connection. Return whether the manifest moved."""
    is_active = pod.path.parent != host.disabled_manifest_directory
    if is_active:
        progress.check_cancelled()
        host.disabled_manifest_directory.mkdir(mode=0o700, exist_ok=True)
        pod.path.rename(host.disabled_manifest_directory / pod.path.name)
    pending = Pending(f"the kubelet to stop {label}")
    wait_until(lambda: pending if any(is_listening(url, 1) for url in urls) else None, progress, timeout)
    return is_active


def start_static_pod(host: ControlPlaneHost, pod: StaticPod) -> None:
    pod.path.rename(host.active_manifest_directory / pod.path.name)
