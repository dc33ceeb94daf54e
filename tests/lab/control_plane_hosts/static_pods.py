"""Hosts whose user data writes the manifests of etcd and the API server."""

import shutil

from . import manifests
from .host import Host


class StaticPods:
    """Sets up hosts for `ControlPlaneHosts`. The other provisioners override parts of it."""

    clusters = ("main", "events")

    def __init__(self, lab, control_plane):
        self._lab, self._control_plane = lab, control_plane

    def create_host(self, ip):
        host, authority = Host(self._control_plane, ip), self._control_plane.authority
        pki = host.resolve_path(manifests.PKI)
        authority.issue_certificate(pki / "member", "etcd", ip)
        authority.issue_certificate(pki / "client", "kube-apiserver")
        shutil.copy(authority.cert, pki / "ca.crt")
        return host

    def install_initial_hosts(self, hosts):
        """The manifests are those of members that joined one by one, but a static bootstrap is faster."""
        for name in self.clusters:
            peers = [f"{host.name}={manifests.format_peer_url(host.ip, name)}" for host in hosts]
            for index, host in enumerate(hosts):
                self._install_etcd(host, name, ",".join(peers[: index + 1]) if index else None)
                flags = {"initial-cluster": ",".join(peers), "initial-cluster-state": "new"}
                host.pods.bootstrap_flags[manifests.ETCD_MANIFESTS[name]] = flags
        for host in hosts:
            self._install_kubernetes(host)

    def adopt_initial_hosts(self, hosts):
        """Called once the hosts have instances and Nodes."""

    def boot_host(self, host):
        """Run a new host's user data. Return when its kubelet would register with the cluster that it then serves."""
        # The same user data as the first host's, so it bootstraps etcd clusters of its own, and registers there.
        for name in self.clusters:
            self._install_etcd(host, name)
        self._install_kubernetes(host)
        self._control_plane.wait_on_host(host, lambda: host.kubelet_restart_count)

    def _install_etcd(self, host, name, initial_cluster=None):
        host.install(manifests.build_etcd_pod(name, host.name, host.ip, initial_cluster))

    def _install_kubernetes(self, host):
        api_server = manifests.build_api_server_pod(self._control_plane, host.ip, self.clusters)
        for pod in (api_server, *manifests.build_controller_pods()):
            host.install(pod)
