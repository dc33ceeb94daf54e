"""One control-plane host: a directory for its file system, and a kubelet that runs its static pods as processes."""

import contextlib
import http.client
import json
import shlex
import shutil
import ssl
from pathlib import Path

import yaml

from ..binaries import install_packages
from ..etcd import CONNECTION_ERRORS, EtcdClient
from ..process_tree import kill_tree
from . import manifests
from .pod_runner import PodRunner

KUBELET_RESTARTS = "/kubelet-restarted"  # has a line for each restart
_OLDEST_PYTHON = ("python==3.9.23", "pyyaml==6.0.2")


def install_host_python():
    """Return the prefix of the Python that runs modules on the hosts."""
    return install_packages("host-python", _OLDEST_PYTHON)


class Host:
    def __init__(self, control_plane, ip, etcd_client_ports=manifests.CLIENT_PORTS):
        self.ip, self.root = ip, control_plane.directory / "hosts" / ip
        self.name = f"ip-{ip.replace('.', '-')}.ec2.internal"
        self.manifests = self.resolve_path("/etc/kubernetes/manifests")
        self.manifests.mkdir(parents=True)
        self.instance, self.is_powered_on = None, True
        self.served_uid = None  # of kube-system, when the API server last turned healthy
        self.pods = PodRunner(self, lambda pod: control_plane.is_pulling_image(self, pod))
        self._control_plane, self._ready_process_ids = control_plane, None
        self.etcd = {
            name: EtcdClient(f"https://{ip}:{port}", control_plane.authority.cert, control_plane.etcd_client_pair)
            for name, port in etcd_client_ports.items()
        }
        self._tls = ssl.create_default_context(cafile=control_plane.certificate)
        self._tls.check_hostname = False  # the certificate is the load balancer's
        python = shlex.quote(str(install_host_python() / "bin" / "python"))
        # With PYTHONUNBUFFERED, Python reads a task's payload from standard input one byte at a time.
        script = f'#!/bin/sh\n: >"$0.used"\nunset PYTHONUNBUFFERED\nexec {python} "$@"\n'
        self.resolve_path("/python").write_text(script)
        self.resolve_path("/python").chmod(0o755)
        self.resolve_path("/.powered-on").touch()

    def __repr__(self):
        return f"Host({self.ip})"

    def resolve_path(self, absolute) -> Path:
        return self.root / absolute.lstrip("/")

    def install(self, pod):
        self.write_manifest(pod["metadata"]["name"], yaml.safe_dump(pod).encode())

    def write_manifest(self, name, content):
        """Writes atomically, because the kubelet may read the directory at any time."""
        temporary_file = self.manifests / ".temporary"
        temporary_file.write_bytes(content)
        temporary_file.rename(self.manifests / f"{name}.yaml")

    @property
    def kubelet_restart_count(self):
        path = self.resolve_path(KUBELET_RESTARTS)
        return len(path.read_text().splitlines()) if path.exists() else 0

    def restart_kubelet(self):
        with self.resolve_path(KUBELET_RESTARTS).open("a") as file:
            file.write("\n")

    def get_cluster_id(self, etcd):
        status = self.etcd[etcd].get_status()
        return status and status["header"]["cluster_id"]

    def request_api(self, path, body=None, timeout=5):
        """The reply of this host's own API server, or None."""
        connection = http.client.HTTPSConnection(self.ip, manifests.API_PORT, timeout=timeout, context=self._tls)
        headers = {"Authorization": f"Bearer {self._control_plane.token}", "Content-Type": "application/json"}
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.read() if reply.status < 300 else None
        except CONNECTION_ERRORS:
            return None
        finally:
            connection.close()

    def read_kube_system_uid(self):
        """Identifies the cluster that this host's API server serves. None if it does not answer."""
        reply = self.request_api("/api/v1/namespaces/kube-system")
        return reply and json.loads(reply)["metadata"]["uid"]

    @property
    def is_healthy(self):
        """Whether the API server and every etcd member run, and /readyz has succeeded since they started."""
        return self._ready_process_ids == self._list_process_ids()

    @property
    def runs_all_pods(self):
        return len(self._list_process_ids()) > len(self._control_plane.clusters)

    def probe_health(self):
        process_ids = self._list_process_ids()
        if self.runs_all_pods and not self.is_healthy and self.request_api("/readyz", timeout=2):
            self.served_uid = self.read_kube_system_uid()
            self._ready_process_ids = process_ids if self.served_uid else None

    def _list_process_ids(self):
        return {*self.pods.list_process_ids("kube-apiserver"), *self.pods.list_process_ids("etcd")}

    def power_off(self):
        """Kill the pods and the commands that Ansible runs here. The disk stays."""
        self.is_powered_on = False
        self.resolve_path("/.powered-on").unlink(missing_ok=True)
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if path.read_bytes().endswith(f"; exit\0{self.root}\0".encode()):
                    kill_tree(int(path.parent.name))
        self.pods.sync()

    def power_on(self):
        self.resolve_path("/.powered-on").touch()
        self.is_powered_on = True

    def delete_disk(self):
        """The pods' logs stay."""
        for name in ("etc", "mnt", "var"):
            shutil.rmtree(self.root / name, ignore_errors=True)

    def corrupt_etcd_data(self, etcd="main"):
        """Kill a member and damage its log, so that it exits at each start until its data is replaced."""
        segments = list(self.resolve_path(f"/mnt/etcd-{etcd}/data").glob("member/wal/*.wal"))
        assert segments, f"{self} has no data of etcd {etcd}."
        for path in segments:
            path.unlink()  # The running member keeps writing to the unlinked file.
            path.write_bytes(b"\x10\0\0\0\0\0\0\0" + b"\xff" * 64)
        self.pods.kill(manifests.ETCD_MANIFESTS[etcd])
