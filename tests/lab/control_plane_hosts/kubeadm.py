"""Hosts that the real kubeadm sets up, and the part of a kubelet that kubeadm waits for."""

import base64
import contextlib
import http.server
import shutil
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from ..binaries import KUBERNETES_VERSION, get_binary_path, get_etcd_version
from ..etcd_pki import CertificateAuthority
from ..kube.client import CONNECTION_ERRORS, KubernetesError
from . import manifests, network
from .host import Host
from .static_pods import StaticPods

KUBELET_ARGUMENTS = {"cloud-provider": "external"}
_PKI = "/etc/kubernetes/pki"
_SHARED_PKI_FILES = ("front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub")
_CONFIG_PATH = "/etc/kubeadm.yaml"
_HOST_PHASES = "certs,kubeconfig,etcd,control-plane,kubelet-start"
_CLUSTER_PHASES = "upload-config,bootstrap-token,mark-control-plane,addon"
_UNUSED_PHASES = "preflight,wait-control-plane,upload-certs,kubelet-finalize,addon/coredns,show-join-command"
_KUBELET_HEALTH_PORT = 10248


class Kubeadm(StaticPods):
    clusters = ("main",)

    def __init__(self, lab, control_plane):
        super().__init__(lab, control_plane)
        lab.cloud.network = network.PREFIX
        self._authority = CertificateAuthority(control_plane.directory / "kubernetes", address="127.0.0.1")
        control_plane.set_endpoint(network.GATEWAY, self._authority)
        control_plane.controllers.append("bootstrapsigner")

    def create_host(self, ip):
        """The image has kubeadm and the lab's token file."""
        host, cleanup = Host(self._control_plane, ip, etcd_client_ports={"main": 2379}), self._control_plane.cleanup
        namespaces = cleanup.enter_context(contextlib.closing(network.HostNamespaces(ip, host.name)))
        host.pods.command_prefix = namespaces.command_prefix
        for kind, path in namespaces.paths.items():
            host.resolve_path(f"/.{kind}").symlink_to(path)
        for directory in (_PKI, "/usr/bin", "/proc/net", "/tmp"):
            host.resolve_path(directory).mkdir(parents=True)
        host.resolve_path("/usr/bin/kubeadm").symlink_to(get_binary_path("kubeadm"))
        # kubeadm finds the host's address by the default route, after it has changed its root directory.
        host.resolve_path("/proc/net/route").write_text(namespaces.call(Path("/proc/thread-self/net/route").read_text))
        shutil.copy(self._control_plane.directory / "tokens.csv", host.resolve_path(_PKI))
        host.pods.is_kubelet_configured = host.resolve_path("/var/lib/kubelet/config.yaml").exists
        server = namespaces.call(http.server.HTTPServer, ("127.0.0.1", _KUBELET_HEALTH_PORT), _HealthHandler)
        threading.Thread(target=server.serve_forever, name="kubelet health", daemon=True).start()
        cleanup.callback(server.server_close)
        cleanup.callback(server.shutdown)
        return host

    def install_initial_hosts(self, hosts):
        for host in hosts:
            for name in _SHARED_PKI_FILES if host is not hosts[0] else ():
                shutil.copy(hosts[0].resolve_path(f"{_PKI}/{name}"), host.resolve_path(_PKI))
            self._initialize_host(host)
        super().install_initial_hosts(hosts)

    def adopt_initial_hosts(self, hosts):
        first, *others = hosts
        self._run_kubeadm(first, "init", f"--skip-phases={_UNUSED_PHASES},{_HOST_PHASES}")
        for host in others:
            self._run_kubeadm(host, "init", "phase", "mark-control-plane")
            for path in (_CONFIG_PATH, "/etc/kubernetes/super-admin.conf"):  # A join creates neither.
                host.resolve_path(path).unlink()
            host.resolve_path("/etc/kubernetes/nodeops-joined").touch()
        self._control_plane.start_loop(self._annotate_mirror_pods, 0.2)
        self._lab.wait_until_idle()

    def boot_host(self, host):
        bootstrap_config = host.resolve_path("/etc/kubernetes/bootstrap-kubelet.conf")
        if b"kubeadm init" in host.instance.user_data:
            self._initialize_host(host)
            # kubeadm join restarts the kubelet too.
            self._control_plane.wait_on_host(host, lambda: host.kubelet_restart_count or bootstrap_config.exists())
            if not bootstrap_config.exists():
                return
        else:
            config = host.resolve_path("/etc/kubernetes/kubelet.conf")
            self._control_plane.wait_on_host(host, lambda: bootstrap_config.exists() or config.exists())
            if config.exists():  # kubeadm init writes it, and needs no TLS bootstrap.
                return
        join_steps = {
            "started the kubelet": bootstrap_config.exists,
            "added the learner": (host.manifests / "etcd.yaml").exists,
            "promoted the learner": lambda: host.is_healthy,
        }
        for description, is_done in join_steps.items():
            self._control_plane.wait_on_host(host, is_done)
            if recorder := self._control_plane.write_recorder:  # kubeadm's own writes show only by their effects.
                recorder.record_write(host.ip, "kubeadm", description)
        self._write_kubelet_config(host, yaml.safe_load(bootstrap_config.read_text()))

    def _install_etcd(self, host, name, initial_cluster=None):
        """Give kubeadm's manifest the two flags in which that of a join differs."""
        if initial_cluster:
            pod = yaml.safe_load((host.manifests / "etcd.yaml").read_text())
            command = pod["spec"]["containers"][0]["command"]
            command[:] = [argument for argument in command if not argument.startswith("--initial-cluster=")]
            command += [f"--initial-cluster={initial_cluster}", "--initial-cluster-state=existing"]
            host.install(pod)

    def _install_kubernetes(self, host):
        """kubeadm has written the manifests."""

    def _initialize_host(self, host):
        """Run the phases of kubeadm init that need no API server, with the lab's certificate authorities."""
        for stem, authority in (("ca", self._authority), ("etcd/ca", self._control_plane.authority)):
            path = host.resolve_path(f"{_PKI}/{stem}")
            path.parent.mkdir(exist_ok=True)
            shutil.copy(authority.cert, path.with_suffix(".crt"))
            shutil.copy(authority.key, path.with_suffix(".key"))
        host.resolve_path(_CONFIG_PATH).write_text(yaml.safe_dump_all(self._build_config()))
        self._run_kubeadm(host, "init", f"--skip-phases={_UNUSED_PHASES},{_CLUSTER_PHASES}")

    def _build_config(self):
        def format_arguments(arguments):
            return [{"name": name, "value": value} for name, value in arguments.items()]

        api_server_flags = self._control_plane.get_tuning_flags() | {"token-auth-file": f"{_PKI}/tokens.csv"}
        cluster = {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{KUBERNETES_VERSION}",
            "controlPlaneEndpoint": urlsplit(self._control_plane.url).netloc,
            "encryptionAlgorithm": "ECDSA-P256",  # RSA keys take seconds to generate.
            "imageRepository": "registry.invalid",
            "etcd": {"local": {"imageTag": f"{get_etcd_version()}-0", "dataDir": "/mnt/etcd-main/data"}},
            "apiServer": {"extraArgs": format_arguments(api_server_flags)},
        }
        node = {"kind": "InitConfiguration"}
        node["nodeRegistration"] = {"kubeletExtraArgs": format_arguments(KUBELET_ARGUMENTS)}
        return [{"apiVersion": "kubeadm.k8s.io/v1beta4", **document} for document in (node, cluster)]

    def _run_kubeadm(self, host, *arguments):
        flags = [f"--config={_CONFIG_PATH}", f"--rootfs={host.root}"]
        command = [*host.pods.command_prefix, get_binary_path("kubeadm"), *arguments, *flags]
        process = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert not process.returncode or not host.is_powered_on, process.stdout + process.stderr

    def _write_kubelet_config(self, host, config):
        """The outcome of the kubelet's TLS bootstrap."""
        stem = host.resolve_path("/var/lib/kubelet/pki/kubelet-client")
        pair = self._authority.issue_certificate(stem, f"system:node:{host.name}", group="system:nodes")
        certificate, key = (base64.b64encode(path.read_bytes()).decode() for path in pair)
        config["users"][0]["user"] = {"client-certificate-data": certificate, "client-key-data": key}
        temporary_file = host.resolve_path("/etc/kubernetes/.kubelet.conf")
        temporary_file.write_text(yaml.safe_dump(config))
        temporary_file.rename(host.resolve_path("/etc/kubernetes/kubelet.conf"))

    def _annotate_mirror_pods(self):
        """kubeadm finds the etcd members and the API servers by these annotations."""
        for host in self._control_plane.list_running_hosts():
            addresses = {
                "etcd": ("advertise-client-urls", host.etcd["main"].url),
                "kube-apiserver": ("advertise-address.endpoint", f"{host.ip}:{manifests.API_PORT}"),
            }
            for program, (suffix, address) in addresses.items():
                name, key = f"{program}-{host.name}", f"kubeadm.kubernetes.io/{program}.{suffix}"
                pod = self._lab.kubelets.pods.objects.get(f"kube-system/{name}")
                if pod and key not in pod["metadata"]["annotations"]:
                    with contextlib.suppress(*CONNECTION_ERRORS, KubernetesError):
                        patch = {"metadata": {"annotations": {key: address}}}
                        self._lab.kube.patch(f"namespaces/kube-system/pods/{name}", patch)


class _HealthHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
