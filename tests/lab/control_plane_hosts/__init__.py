"""A lab whose control-plane hosts run real etcd members and API servers from manifests, each on its own address."""

import functools
import json
from pathlib import Path

from ..binaries import get_binary_path, get_restore_program
from ..clusters.model import ZONES, Group
from ..lab import Lab
from . import etcd_manager
from .control_plane import ControlPlaneHosts
from .host import KUBELET_RESTARTS, install_host_python
from .network import enter_private_network

_PROGRAMS = Path(__file__).with_name("bin")
_ROLE_LABEL = "node-role.kubernetes.io/control-plane"
_USER_DATA = f"#!/bin/bash\n/opt/start-control-plane --node-labels={_ROLE_LABEL}=\n"
INSTALL_ONLY_USER_DATA = f"#!/bin/bash\n/opt/install-packages --node-labels={_ROLE_LABEL}=\n"
KUBEADM_INIT_USER_DATA = f"{INSTALL_ONLY_USER_DATA}kubeadm init --config /etc/kubeadm.yaml\n"


class ControlPlaneHostsLab(Lab):
    """`provisioner` is static-pods, etcd-manager or kubeadm. The lab cannot be reset.

    With a `host_count` above 1, a cluster without kops starts as the migration leaves it, in this version or in the
    release `migrated_by="0.1.0"`.
    """

    uses_startup_cache = True
    _host_payload_server = None

    def __init__(self, provisioner, zones=ZONES, kops=False, host_count=1, migrated_by=None):
        self._initial_zones, self._migrated_by = zones[:host_count], migrated_by
        super().__init__(control_plane=functools.partial(ControlPlaneHosts, self, provisioner, self._initial_zones))
        self._provisioner, self._zones, self._uses_kops = provisioner, zones, kops or provisioner == "etcd-manager"

    def _start(self):
        install_host_python()  # Downloads need the initial network namespace.
        get_binary_path("kubeadm")
        if self._provisioner == "kubeadm":  # First, so that every thread of the lab inherits the namespace.
            self._cleanup.enter_context(enter_private_network())
        super()._start()
        self._cleanup.callback(self.store.reset)
        self._host_payload_server = self._create_fork_server("fork-host", "host-payload", install_host_python())
        self.control_plane_hosts = self.control_plane
        self.cluster = self._create_kops_cluster() if self._uses_kops else self._create_plain_cluster()
        self.control_plane_hosts.adopt_initial_hosts()
        if len(self._initial_zones) > 1:
            self._mark_groups_as_migrated()
        self.inventory = self._write_inventory()
        self.permissions.enforce_iam_policies()
        self.permissions.enforce_rbac()
        self.observer.allow_changes("AddToLoadBalancer")  # The migration leaves it suspended on purpose.

    @property
    def process_env(self):
        server = self._host_payload_server
        return super().process_env | ({"LAB_HOST_PAYLOAD_SERVER": server.start_and_format_address()} if server else {})

    def _create_kops_cluster(self):
        cluster = self.create_kops_cluster(Group("nodes", 1, zones=self._zones[:1]), zones=self._zones)
        etcd_manager.write_backups(self, cluster)
        return cluster

    def _create_plain_cluster(self):
        groups = [
            Group(f"master-{zone}", 1, zones=[zone], role="control-plane", user_data=self._get_user_data(index))
            for index, zone in enumerate(self._initial_zones)
        ]
        cluster = self.create_plain_cluster(*groups, Group("nodes", 1, zones=self._zones[:1]), zones=self._zones)
        listeners = [{"Protocol": "TCP", "LoadBalancerPort": 6443, "InstancePort": 6443}]
        self.get_client("elb").create_load_balancer(
            LoadBalancerName="api", Listeners=listeners, Subnets=list(cluster.subnets.values())
        )
        for group in groups:
            self.get_client("autoscaling").attach_load_balancers(
                AutoScalingGroupName=group.name, LoadBalancerNames=["api"]
            )
        self.cloud.health_checks["api"] = lambda instance: any(
            host.instance is instance and host.is_healthy for host in self.control_plane_hosts.hosts
        )
        return cluster

    def _get_user_data(self, group_index):
        if self._provisioner != "kubeadm":
            return _USER_DATA
        runs_init = group_index == 0 and (len(self._initial_zones) == 1 or self._migrated_by == "0.1.0")
        return KUBEADM_INIT_USER_DATA if runs_init else INSTALL_ONLY_USER_DATA

    def build_migrated_tags(self, host):
        """The collection's tags on the group of a host that the migration has joined."""
        identity = {name: f"{int(host.get_cluster_id(name)):x}" for name in self.control_plane_hosts.clusters}
        identity["kube-system"] = self.control_plane_hosts.uid
        tags = {"nodeops.aws/member": host.instance.id}
        if self._migrated_by != "0.1.0":
            tags["nodeops.aws/identity"] = "/".join(f"{key}:{value}" for key, value in sorted(identity.items()))
        return tags

    def _mark_groups_as_migrated(self):
        client = self.get_client("autoscaling")
        for host in self.control_plane_hosts.hosts:
            name = host.instance.group.name
            resource = {"ResourceId": name, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
            tags = self.build_migrated_tags(host).items()
            client.create_or_update_tags(Tags=[resource | {"Key": key, "Value": value} for key, value in tags])
            client.suspend_processes(AutoScalingGroupName=name, ScalingProcesses=["AddToLoadBalancer"])

    def create_control_plane_workload(self, name="addon"):
        """A Deployment with a PodDisruptionBudget and two pods, which only control-plane Nodes may run."""
        placement = {"nodeSelector": {_ROLE_LABEL: ""}, "tolerations": [{"key": _ROLE_LABEL, "operator": "Exists"}]}
        return self.workloads.create_deployment(name, 2, cpu="10m", pod_spec=placement)

    def terminate_host(self, host):
        """EC2 terminates the instance with its disk. Auto Scaling then launches a replacement."""
        self.failures.reclaim_instance(host.instance)
        self.wait_until(lambda: not host.is_powered_on, f"{host} to stop")

    def _write_inventory(self):
        """The group `control_plane`. A host is unreachable until it boots, and once it is powered off."""
        root = f"{self.directory}/hosts/{{{{ ansible_host }}}}"
        variables = {
            "ansible_connection": "ssh",
            "ansible_ssh_executable": str(_PROGRAMS / "ssh"),
            "ansible_ssh_args": f"--hosts={self.directory}/hosts",
            "ansible_ssh_transfer_method": "piped",
            "ansible_remote_tmp": f"{root}/tmp",
            "ansible_become": False,
            "ansible_pipelining": True,
            "ansible_python_interpreter": f"{root}/python",
            "nodeops_host_options": {
                "root": root,
                "restart_kubelet": ["sh", "-c", f"echo >>{root}{KUBELET_RESTARTS}"],
                "kubeadm": str(_PROGRAMS / "kubeadm"),
                "etcdutl": str(get_restore_program()),
            },
        }
        path = self.directory / "inventory.json"
        path.write_text(json.dumps({"control_plane": {"vars": variables}}))
        return path
