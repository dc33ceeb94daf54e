"""Simulates etcd-manager: it claims volumes by zone and tag, and adds voters up to the state store's member count."""

import contextlib
import gzip
import hashlib
import json
from datetime import UTC, datetime

import yaml

from ..etcd import CONNECTION_ERRORS
from . import manifests
from .static_pods import StaticPods

CLUSTERS = StaticPods.clusters


def write_backups(lab, cluster, when=None):
    """Each snapshot has a valid digest, and no database."""
    snapshot = gzip.compress(bytes(512) + hashlib.sha256(bytes(512)).digest())
    for name in CLUSTERS:
        directory = f"{cluster.config_base}/backups/etcd/{name}"
        lab.store.put(f"{directory}/control/etcd-cluster-created", "{}")
        for file, content in (("etcd.backup.gz", snapshot), ("_etcd_backup.meta", "{}")):
            lab.store.put(f"{directory}/{when or datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}-000001/{file}", content)


def claim_volume(lab, instance, name):
    """Returns the volume's id and the member that it is tagged for. The group that it was created for is ignored."""
    with lab.cloud.lock:
        free = []
        for volume in lab.cloud.volumes.values():
            tags = {tag["Key"]: tag["Value"] for tag in volume["Tags"]}
            eligible = f"k8s.io/etcd/{name}" in tags and tags.get("k8s.io/role/control-plane") == "1"
            if eligible and volume["AvailabilityZone"] == instance.zone:
                member = tags[f"k8s.io/etcd/{name}"].partition("/")[0]
                if any(attachment["InstanceId"] == instance.id for attachment in volume["Attachments"]):
                    return volume["VolumeId"], member
                free += [] if volume["Attachments"] else [(volume["VolumeId"], member)]
        if not free:
            return None
        # The worst case: a different member's volume for each cluster, whenever two are free.
        volume_id, member = (min if name == "main" else max)(free, key=lambda pair: pair[1])
        lab.aws.services["ec2"].attach_volume(volume_id, instance.id, f"/dev/xvd{name[0]}")
        return volume_id, member


def read_member_count(lab, cluster, name):
    spec = lab.store.get(f"{cluster.config_base}/backups/etcd/{name}/control/etcd-cluster-spec")
    return json.loads(spec)["memberCount"]


def read_stored_manifests(lab, cluster, instance):
    """What nodeup would install: each manifest that the node config names, None where the store lacks it."""
    group = instance.tags["kops.k8s.io/instancegroup"]
    config = lab.store.get(f"{cluster.config_base}/igconfig/control-plane/{group}/nodeupconfig.yaml")
    return [lab.store.get(url) for url in yaml.safe_load(config)["etcdManifests"]] if config else [None]


def build_kubelet_event(instance):
    node = instance.node_name
    return {
        "metadata": {"generateName": f"{node}."},
        "involvedObject": {"kind": "Node", "name": node},
        "reason": "Starting",
        "source": {"component": "kubelet", "host": node},
    }


def simulate_joins(lab, cluster, reports_event=True):
    """For a lab with no control-plane hosts: each new instance claims its volumes and writes a kubelet Event.

    The state store must be ready for the instance when it launches.
    """
    write_backups(lab, cluster)
    for instance in list(lab.cloud.instances.values()):
        if instance.role == "control-plane" and instance.is_alive:
            for name in CLUSTERS:
                claim_volume(lab, instance, name)

    initial_groups = set(lab.cloud.groups.values())

    def boot_instance(instance):
        if instance.role != "control-plane" or not instance.is_alive:
            return
        if any(other.state != "terminated" for other in instance.group.instances if other is not instance):
            lab.cloud.clock.call_later(0.1, boot_instance, instance)  # Its predecessor still has the volumes.
            return
        assert all(read_stored_manifests(lab, cluster, instance))
        for name in CLUSTERS:
            assert instance.group in initial_groups or read_member_count(lab, cluster, name) > 1
            assert claim_volume(lab, instance, name)
        if reports_event:
            lab.kube.create("namespaces/default/events", build_kubelet_event(instance))

    lab.cloud.on_launch.append(lambda instance: lab.cloud.clock.call_later(0, boot_instance, instance))


class EtcdManager(StaticPods):
    """A member's data is on its volume, and its peer URL names the member, so both outlive the instance.

    The real one writes those names to /etc/hosts in its pod. Here each name is an address of the member's own.
    """

    def __init__(self, lab, control_plane):
        super().__init__(lab, control_plane)
        self._volume_paths, self._member_addresses = {}, {}

    def install_initial_hosts(self, hosts):
        [host] = hosts
        for name in CLUSTERS:
            self._start_member(host, name, "a", self._control_plane.directory / "volumes" / f"initial-{name}")
        self._install_kubernetes(host)

    def adopt_initial_hosts(self, hosts):
        [host] = hosts
        self._install_managers(host, read_stored_manifests(self._lab, self._lab.cluster, host.instance))
        for name in CLUSTERS:
            volume_id, _ = claim_volume(self._lab, host.instance, name)
            self._volume_paths[volume_id] = host.resolve_path(f"/mnt/etcd-{name}").readlink()

    def boot_host(self, host):
        """Like the real one, it reads the member count only when the host appears."""
        counts = {name: read_member_count(self._lab, self._lab.cluster, name) for name in CLUSTERS}
        stored_manifests = read_stored_manifests(self._lab, self._lab.cluster, host.instance)

        def try_all_clusters():
            for name in CLUSTERS:
                if name not in host.pods.managed and (claim := claim_volume(self._lab, host.instance, name)):
                    self._try_join(host, name, *claim, counts[name])
            return len(host.pods.managed) == len(CLUSTERS)

        self._control_plane.wait_on_host(host, lambda: all(stored_manifests) and try_all_clusters(), 0.3)
        self._install_managers(host, stored_manifests)
        self._install_kubernetes(host)

    def _install_managers(self, host, texts):
        for index, text in enumerate(texts):
            host.write_manifest(f"etcd-manager-{index}", text)

    def _get_member_address(self, member):
        number = self._member_addresses.setdefault(member, len(self._member_addresses) + 1)
        return f"{self._lab.cloud.network}.255.{number}"

    def _try_join(self, host, name, volume_id, member, member_count):
        directory = self._volume_paths.setdefault(volume_id, self._control_plane.directory / "volumes" / volume_id)
        if (directory / "data/member/wal").exists():
            self._start_member(host, name, member, directory)
            return
        url = manifests.format_peer_url(self._get_member_address(member), name)
        for peer in self._control_plane.list_running_hosts():
            with contextlib.suppress(*CONNECTION_ERRORS):
                members = peer.etcd[name].list_members()
                if not any(url in entry["peerURLs"] for entry in members):  # An add may commit with no response.
                    if len(members) >= member_count or not all("name" in entry for entry in members):
                        return
                    members = peer.etcd[name].call("cluster/member/add", peerURLs=[url])["members"]
                peers = (f"{entry.get('name', f'etcd-{member}')}={entry['peerURLs'][0]}" for entry in members)
                self._start_member(host, name, member, directory, ",".join(peers))
                return

    def _start_member(self, host, name, member, volume_directory, initial_cluster=None):
        volume_directory.mkdir(parents=True, exist_ok=True)
        host.resolve_path("/mnt").mkdir(exist_ok=True)
        host.resolve_path(f"/mnt/etcd-{name}").symlink_to(volume_directory)
        address, stem = self._get_member_address(member), host.resolve_path(f"{manifests.PKI}/{name}")
        self._control_plane.authority.issue_certificate(stem, "etcd", host.ip, address)
        pod = manifests.build_managed_etcd_pod(name, f"etcd-{member}", host.ip, address, initial_cluster)
        host.pods.managed[name] = pod
