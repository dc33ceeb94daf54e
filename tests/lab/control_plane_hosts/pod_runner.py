"""The part of a kubelet that runs a host's static pods, as processes."""

import json
import os
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath

import yaml

from ..binaries import ETCD_PROGRAMS, get_binary_path
from ..processes import ChildProcess

_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.5, 4
_TUNING_VARIABLES = {
    "PATH": os.defpath,
    # Several processes share few cores, where spinning threads and frequent collections waste CPU.
    "GOMAXPROCS": "1",
    "GOGC": "800",
    "GOMEMLIMIT": "500MiB",
    "ETCD_UNSAFE_NO_FSYNC": "true",  # A killed member's writes stay in the kernel's page cache.
}


@dataclass
class _Pod:
    text: str
    program: str
    process: ChildProcess | None  # None for a program that the lab does not run on hosts
    restarts: bool
    restart_time: float
    backoff: float


class PodRunner:
    """Pods are named after their manifests' files."""

    def __init__(self, host, is_pulling_image):
        self.managed = {}  # pods that etcd-manager runs without a file
        self.bootstrap_flags = {}  # by pod: flags that replace the manifest's, on the first start only
        self.command_prefix = []  # enters the host's namespaces
        self.is_kubelet_configured = lambda: True
        self.start_counts = Counter()
        self._host, self._is_pulling_image = host, is_pulling_image
        self._pods, self._lock = {}, threading.RLock()

    def sync(self):
        """Stop pods whose file has changed or gone, start new ones, and restart those that exited."""
        with self._lock:
            is_running = self._host.is_powered_on and self.is_kubelet_configured()
            desired_pods = self._read_desired_pods() if is_running else {}
            backoffs = {}
            for name, pod in list(self._pods.items()):
                is_changed = desired_pods.get(name) != pod.text
                has_exited = pod.restarts and pod.process and not pod.process.running
                if is_changed or (has_exited and time.monotonic() > pod.restart_time):
                    self.kill(name)
                    del self._pods[name]
                    if not is_changed:
                        backoffs[name] = min(2 * pod.backoff, _MAX_BACKOFF_SECONDS)
            for name in sorted(desired_pods.keys() - self._pods.keys()):
                if not self._is_pulling_image(name):
                    self._start(name, desired_pods[name], backoffs.get(name, _MIN_BACKOFF_SECONDS))

    def kill(self, name):
        """A later sync restarts it, unless `is_pulling_image` is true for it."""
        if process := self._pods[name].process:
            process.kill()

    def list_process_ids(self, program):
        pods = [pod for pod in list(self._pods.values()) if pod.program == program]
        return [pod.process.pid for pod in pods if pod.process.running]

    def _read_desired_pods(self):
        desired_pods = {name: json.dumps(pod) for name, pod in list(self.managed.items())}
        for path in self._host.manifests.glob("[!.]*"):
            try:
                if text := path.read_text():
                    desired_pods[path.name] = text
            except FileNotFoundError:
                continue
        return desired_pods

    def _start(self, name, text, backoff):
        spec = yaml.load(text, yaml.CSafeLoader)["spec"]
        [container] = spec["containers"]
        program = PurePosixPath(container["command"][0]).name
        process = self._spawn(name, program, spec) if program in (*ETCD_PROGRAMS, "kube-apiserver") else None
        restarts = spec.get("restartPolicy", "Always") == "Always"
        self._pods[name] = _Pod(text, program, process, restarts, time.monotonic() + backoff, backoff)
        self.start_counts[name] += 1

    def _spawn(self, name, program, spec):
        host, [container] = self._host, spec["containers"]
        volumes = {volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"]}
        mounts = {mount["mountPath"]: host.resolve_path(volumes[mount["name"]]) for mount in container["volumeMounts"]}

        def map_to_host_path(value):
            matches = [inner for inner in mounts if f"{value}/".startswith(f"{inner}/")]
            inner = max(matches, key=len, default=None)
            return f"{mounts[inner]}{value[len(inner) :]}" if inner else value

        overrides = self.bootstrap_flags.pop(name, {})
        _, *arguments = container["command"] + container.get("args", [])
        arguments += [f"--{flag}={value}" for flag, value in overrides.items()]
        arguments = ["=".join(map(map_to_host_path, argument.split("=", 1))) for argument in arguments]
        # etcd rejects a setting that is both a flag and a variable.
        overridden_variables = {f"ETCD_{flag.upper().replace('-', '_')}" for flag in overrides}
        env = {
            variable["name"]: map_to_host_path(variable["value"])
            for variable in container.get("env", [])
            if variable["name"] not in overridden_variables
        }
        env |= _TUNING_VARIABLES
        command = [*self.command_prefix, get_binary_path(program), *arguments]
        return ChildProcess(command, host.root / f"{name}.log", cwd=host.root, env=env)
