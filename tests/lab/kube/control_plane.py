"""Real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback."""

import base64
import contextlib
import datetime
import ipaddress
import json
import math
import os
import secrets
import time

import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..addresses import allocate_port
from ..binaries import get_binary_path
from ..processes import ChildProcess, wait_until
from .client import CONNECTION_ERRORS, KubernetesClient, KubernetesError

# Omits the controllers that the simulated kubelets replace, and those that no test needs.
_CONTROLLERS = (
    "deployment,replicaset,replicationcontroller,statefulset,daemonset,job,disruption,garbagecollector,namespace,"
    "nodelifecycle,taint-eviction-controller,persistentvolume-binder,pvc-protection,pv-protection,"
    "clusterrole-aggregation"
)
_OWNER_PREFIXES = tuple(
    f"/registry/{name}/" for name in ("deployments", "statefulsets", "daemonsets", "jobs", "controllers")
)
_PRESERVED_PREFIXES = ("/registry/ranges/", "/registry/leases/kube-system/apiserver-")


class ControlPlane:
    """To put other etcd members or API servers behind `url`, override `start_api` and give the class to `Lab`."""

    def __init__(self, directory, port=None):
        self.directory = directory
        self.certificate, self.key = directory / "api.crt", directory / "api.key"
        self.port, self.token = port or allocate_port(), secrets.token_hex(16)
        self.url = f"https://127.0.0.1:{self.port}"
        self.children, self._etcd, self._initial_keys = {}, None, None
        self.controllers = _CONTROLLERS.split(",")
        self.api_ready_at = 0  # by time.monotonic()
        _write_certificate(self.certificate, self.key)
        (directory / "tokens.csv").write_text(f"{self.token},lab,lab,system:masters\n")
        self.kube = KubernetesClient(self.url, self.certificate, self.token)
        self.kubeconfig = self.write_kubeconfig(directory / "admin.kubeconfig", self.url, {"token": self.token})

    def write_kubeconfig(self, path, url, user):
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": url, "certificate-authority-data": authority}}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        path.write_text(json.dumps(config))
        return path

    def start_component(self, name, command):
        # The components share their cores with the run. Frequent collections and spinning threads would waste them.
        env = {"GOGC": "400", **({} if name == "kube-apiserver" else {"GOMAXPROCS": "1"}), **os.environ}
        self.children[name] = ChildProcess(command, self.directory / f"{name}.log", cwd=self.directory, env=env)

    def start_api(self):
        self._etcd, peer = (f"http://127.0.0.1:{allocate_port()}" for _ in range(2))
        addresses = [
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]
        storage = ["--data-dir=etcd", "--max-txn-ops=2000", "--unsafe-no-fsync"]  # This etcd is never restarted.
        storage.append("--backend-batch-interval=2s")  # Each commit rewrites pages, and reads do not wait for one.
        self.start_component("etcd", [get_binary_path("etcd"), *storage, *addresses])
        self.start_component("kube-apiserver", self.build_apiserver_command(self._etcd))

    def build_apiserver_command(self, etcd_servers, address="127.0.0.1", port=None):
        return [
            get_binary_path("kube-apiserver"),
            f"--etcd-servers={etcd_servers}",
            f"--secure-port={port or self.port}",
            f"--bind-address={address}",
            f"--advertise-address={address}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=127.96.0.0/16",
            *(f"--{name}={value}" for name, value in self.get_tuning_flags().items()),
        ]

    def get_tuning_flags(self):
        """The API server's flags that do not depend on its address or its files."""
        return {
            "endpoint-reconciler-type": "none",
            "enable-priority-and-fairness": "false",  # It takes CPU for each request, and no test is throttled by it.
            "disable-admission-plugins": "ServiceAccount",
            "feature-gates": "WatchList=false",  # etcd 3.4.16 cannot report a watch's progress
        }

    def _build_controller_command(self, name, *flags):
        shared = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"]
        return [
            get_binary_path(name),
            f"--kubeconfig={self.kubeconfig}",
            "--feature-gates=WatchListClient=false",
            *shared,
            *flags,
        ]

    def start_controllers(self):
        self.start_component("kube-scheduler", self._build_controller_command("kube-scheduler"))
        # The kubelets send no heartbeats, so nothing may wait for one.
        flags = ["--node-monitor-period=240h", "--node-monitor-grace-period=2400h"]
        flags.append(f"--controllers={','.join(self.controllers)}")
        self.start_component(
            "kube-controller-manager", self._build_controller_command("kube-controller-manager", *flags)
        )

    def wait_for_api(self):
        def is_ready():
            for name, child in self.children.items():
                if not child.running:
                    raise RuntimeError(f"{name} exited:\n{child.output[-2000:]}")
            try:
                return self.kube.get("/readyz") and self.kube.get("namespaces/default")
            except (*CONNECTION_ERRORS, KubernetesError):
                return False

        wait_until(is_ready, "the API server", 120)

    def finish_starting(self):
        self.wait_for_api()
        self.start_controllers()
        # Aggregation fills in this role, which is the first sign that the controllers run.
        wait_until(lambda: self.kube.get("clusterroles/admin").get("rules"), "the controller manager", 120)
        self.preserve_current_objects()

    def preserve_current_objects(self):
        """Exempt the objects that exist from every later `reset`."""
        if self._etcd:
            self._initial_keys = self._list_keys()

    @contextlib.contextmanager
    def suspend_api(self):
        self.api_ready_at = math.inf
        self.children["kube-apiserver"].kill()
        try:
            yield
        finally:
            self.start_component("kube-apiserver", self.build_apiserver_command(self._etcd))
            self.wait_for_api()
            self.api_ready_at = time.monotonic()

    @contextlib.contextmanager
    def suspend_controllers(self):
        for name in ("kube-scheduler", "kube-controller-manager"):
            self.children[name].kill()
        try:
            yield
        finally:
            self.start_controllers()

    def _call_etcd(self, path, body):
        reply = urllib3.request("POST", f"{self._etcd}/v3/kv/{path}", json=body, timeout=30)
        if reply.status != 200:
            raise RuntimeError(f"etcd rejected {path}: {reply.data.decode()}")
        return reply.json()

    def _list_keys(self):
        request = {"key": _encode_base64("/registry/"), "range_end": _encode_base64("/registry0"), "keys_only": True}
        return {base64.b64decode(entry["key"]).decode() for entry in self._call_etcd("range", request)["kvs"]}

    def store_objects(self, objects):
        """Write objects, by their key under /registry, straight to etcd: far faster than the API for thousands."""
        puts = [
            {"key": _encode_base64(f"/registry/{k}"), "value": _encode_base64(json.dumps(v))}
            for k, v in objects.items()
        ]
        for start in range(0, len(puts), 200):
            self._call_etcd("txn", {"success": [{"request_put": put} for put in puts[start : start + 200]]})

    def reset(self):
        """Delete every object created since the start. Deleting in etcd skips finalizers and still notifies watches."""
        # With this many, the controllers would act on old objects well into the next test.
        with self.suspend_controllers() if len(self._list_keys()) > 3000 else contextlib.nullcontext():
            self._delete_created_keys()

    def _delete_created_keys(self):
        events = {"key": _encode_base64("/registry/events/"), "range_end": _encode_base64("/registry/events0")}
        self._call_etcd("deleterange", events)
        idle_passes = 0
        while idle_passes < 2:
            created_keys = [
                key for key in self._list_keys() - self._initial_keys if not key.startswith(_PRESERVED_PREFIXES)
            ]
            # Owners are deleted first, or their controllers would recreate the dependents.
            tiers = (
                [key for key in created_keys if key.startswith(tier)]
                for tier in (_OWNER_PREFIXES, "/registry/replicasets/")
            )
            keys_to_delete = next(filter(None, tiers), created_keys)
            # A transaction has one revision, and a watcher that reconnects in the middle of it misses the rest.
            for key in keys_to_delete:
                self._call_etcd("deleterange", {"key": _encode_base64(key)})
            idle_passes = idle_passes + 1 if all(key.startswith("/registry/events/") for key in created_keys) else 0
            time.sleep(0.03)

    def stop(self):
        for child in reversed(self.children.values()):
            child.kill()
        self.kube.close()


def _encode_base64(text):
    return base64.b64encode(text.encode()).decode()


def _write_certificate(certificate_path, key_path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lab")])
    today, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), today - day, today + 365 * day
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
