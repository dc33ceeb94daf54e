"""A control plane that runs on the control-plane hosts, behind a load balancer."""

import contextlib
import math
import sys
import threading
import time
import traceback
from urllib.parse import urlsplit

from ..aws import catalog
from ..etcd_pki import CertificateAuthority
from ..kube.client import KubernetesClient
from ..kube.control_plane import ControlPlane
from ..processes import wait_until
from . import manifests
from .etcd_manager import EtcdManager, build_kubelet_event
from .kubeadm import Kubeadm
from .load_balancer import LoadBalancer
from .static_pods import StaticPods
from .write_recorder import WriteRecorder

_PROVISIONERS = {"static-pods": StaticPods, "etcd-manager": EtcdManager, "kubeadm": Kubeadm}


class ControlPlaneHosts(ControlPlane):
    def __init__(self, lab, provisioner, initial_zones, directory):
        # A port that is allocated in a private network would not be reserved for this process's later labs.
        super().__init__(directory, port=manifests.API_PORT if provisioner == "kubeadm" else None)
        self.provisioner, self.clusters = provisioner, _PROVISIONERS[provisioner].clusters
        self.authority = CertificateAuthority(directory / "etcd-ca")
        self.etcd_client_pair = self.authority.issue_certificate(directory / "etcd-client", "lab")
        self.controllers.remove("garbagecollector")  # It watches every resource, again after each failover.
        self.hosts, self.cleanup = [], contextlib.ExitStack()
        self.can_boot = lambda instance: True  # a host does not boot while this is false
        self.is_pulling_image = lambda host, pod: False  # a pod does not start while this is true
        self.registered = set()  # the ids of instances whose kubelet has reached the real cluster
        self.uid = None  # of kube-system
        self.foreign_targets = set()  # hosts that were healthy targets while they served another cluster
        self.write_recorder = None
        self._lab, self._initial_zones, self._stopping, self._threads = lab, initial_zones, threading.Event(), []

    def set_endpoint(self, address, authority):
        """Serve the API at another address, with the certificates of `authority`."""
        self.certificate, self.key, self.url = authority.cert, authority.key, f"https://{address}:{self.port}"
        self.kube = KubernetesClient(self.url, self.certificate, self.token)
        self.write_kubeconfig(self.kubeconfig, self.url, {"token": self.token})

    def start_api(self):
        """The initial hosts run before their instances exist, at the addresses that the first instances will get."""
        self._provisioner = _PROVISIONERS[self.provisioner](self._lab, self)
        for index, zone in enumerate(self._initial_zones):
            ip = f"{self._lab.cloud.network}.{catalog.ZONES.index(zone) * 32}.{4 + index}"
            self.hosts.append(self._provisioner.create_host(ip))
        self.first_host = self.hosts[0]
        self._provisioner.install_initial_hosts(self.hosts)
        self._load_balancer = LoadBalancer(self.port, self._list_targets, urlsplit(self.url).hostname)
        self.cleanup.callback(self._load_balancer.stop)
        self.start_loop(self._sync_hosts, 0.1)
        self.start_loop(self._probe_targets, 0.25)

    def finish_starting(self):
        wait_until(lambda: all(host.is_healthy for host in self.hosts), "the initial API servers", 120)
        super().finish_starting()

    def adopt_initial_hosts(self):
        instances = {instance.ip: instance for instance in self._lab.cloud.instances.values()}
        for host in self.hosts:
            host.instance = instances[host.ip]
            self.registered.add(host.instance.id)
        self.uid = self.kube.get("namespaces/kube-system")["metadata"]["uid"]
        self._provisioner.adopt_initial_hosts(self.hosts)
        self._lab.kubelets.is_registration_blocked = lambda launched: (
            launched.role == "control-plane" and launched.id not in self.registered
        )
        self._lab.cloud.on_launch.append(
            lambda launched: launched.role == "control-plane" and self._start_thread(self._boot_host, launched)
        )
        self._lab.cloud.on_shutdown.append(self._destroy_host)

    def stop(self):
        super().stop()
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        for host in self.list_running_hosts():
            host.power_off()
        self.cleanup.close()

    def list_running_hosts(self):
        return [host for host in list(self.hosts) if host.is_powered_on]

    def list_target_hosts(self, draining=False):
        """The running hosts that are registered with the load balancer, and with `draining` those that still drain."""
        entries = [entry for targets in list(self._lab.cloud.targets.values()) for entry in list(targets.items())]
        cutoff = time.monotonic() if draining else sys.float_info.max
        listed = {instance_id for (instance_id, _), target in entries if target.get("drained", math.inf) > cutoff}
        return [host for host in self.list_running_hosts() if not self.uid or host.instance.id in listed]

    def record_host_writes(self):
        """From this call on, `lab.calls` also has the writes on the hosts."""
        if not self.write_recorder:
            self.write_recorder = WriteRecorder(self._lab)
            self.cleanup.callback(self.write_recorder.stop)

    def start_loop(self, function, interval):
        self._start_thread(self._wait_until, lambda: function() and False, interval)

    def wait_on_host(self, host, condition, interval=0.1):
        """For the thread that boots `host`, which ends if the instance is terminated."""
        self._wait_until(lambda: not host.instance.is_alive or condition(), interval)
        if not host.instance.is_alive:
            raise InterruptedError

    def _list_targets(self):
        """Newest first, so that a wrongly registered API server receives the requests. With none healthy, all."""
        hosts = self.list_target_hosts()
        hosts = [host for host in hosts if host.is_healthy] or hosts
        return [(host.ip, manifests.API_PORT) for host in reversed(hosts)]

    def _sync_hosts(self):
        for host in self.list_running_hosts():
            host.pods.sync()
        hosts = self.list_target_hosts(draining=True)
        kept_hosts = [host for host in hosts if host.runs_all_pods] or hosts
        self._load_balancer.close_connections(kept_targets=[(host.ip, manifests.API_PORT) for host in kept_hosts])

    def _probe_targets(self):
        for host in self.list_running_hosts():
            host.probe_health()
        targets = self.list_target_hosts() if self.uid else ()
        self.foreign_targets.update(host for host in targets if host.is_healthy and host.served_uid != self.uid)

    def _start_thread(self, function, *arguments):
        def run_and_record_errors():
            try:
                function(*arguments)
            except InterruptedError:
                pass
            except Exception:
                self._lab.errors.append(traceback.format_exc())

        self._threads.append(threading.Thread(target=run_and_record_errors, daemon=True))
        self._threads[-1].start()

    def _wait_until(self, condition, interval=0.1):
        while not condition():
            if self._stopping.wait(interval):
                raise InterruptedError

    def _destroy_host(self, instance):
        for host in self.hosts:
            if host.instance is instance:
                host.power_off()
                host.delete_disk()

    def _boot_host(self, instance):
        self._wait_until(lambda: self.can_boot(instance))
        with self._lab.cloud.lock:
            if not instance.is_alive:
                return
            host = self._provisioner.create_host(instance.ip)
            host.instance = instance
            self.hosts.append(host)
        try:
            self._provisioner.boot_host(host)
        except FileNotFoundError:
            if instance.is_alive:  # Otherwise its disk was deleted while it booted.
                raise
        self.wait_on_host(host, lambda: host.is_healthy and host.served_uid == self.uid)
        event = build_kubelet_event(instance)
        self.wait_on_host(host, lambda: host.request_api("/api/v1/namespaces/default/events", event))
        self.registered.add(instance.id)
