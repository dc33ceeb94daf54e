"""Set-up, runs and assertions for the tests that use ControlPlaneHostsLab."""

import base64
import contextlib

import pytest
import yaml

from tests.lab import ZONES, wait_until
from tests.lab.aws import load_balancers
from tests.lab.control_plane_hosts import INSTALL_ONLY_USER_DATA, ControlPlaneHostsLab
from tests.lab.control_plane_hosts.network import find_private_network_error
from tests.lab.etcd import BackgroundWriter

MARKER_COUNT = 20


@contextlib.contextmanager
def start_hosts_lab(provisioner, **settings):
    """A lab with marker objects in each etcd cluster, which is checked for violations at the end."""
    if provisioner == "kubeadm" and (error := find_private_network_error()):
        pytest.skip(f"kubeadm needs a private network, and {error}")
    with ControlPlaneHostsLab(provisioner, **settings) as lab:
        lab.observer.allow_changes("MinSize", "MaxSize", "DesiredCapacity")  # New groups are scaled from 0 to 1.
        lab.calls.add_before_hook(
            lambda call: call.action.startswith("AttachLoadBalancer") and assert_attachable(lab, call.target)
        )
        for number in range(MARKER_COUNT):
            lab.kube.create("namespaces/default/configmaps", {"metadata": {"name": f"before-{number}"}})
        lab.kube.create(
            "namespaces/default/events", {"metadata": {"name": "before"}, "involvedObject": {"kind": "Node"}}
        )
        yield lab
        lab.check()


def start_with_hosts(lab, playbook, check=False, **variables):
    defaults = {"cluster": lab.cluster.name, "control_plane_hosts": "control_plane", "ready_timeout": 60}
    options = ["-i", lab.inventory, "-v"]
    return lab.start_playbook(playbook, defaults | variables, check=check, diff=check, options=options)


def start_migration(lab, **variables):
    if lab.control_plane_hosts.provisioner == "kubeadm":
        variables.setdefault("user_data", INSTALL_ONLY_USER_DATA)
    return start_with_hosts(lab, "migrate_to_multi_master", **{"zones": ZONES} | variables)


def run_migration(lab, **variables):
    run = start_migration(lab, **variables).wait(300)
    assert run.rc == 0, run.output
    return run


def list_running_hosts(lab):
    return lab.control_plane_hosts.list_running_hosts()


def assert_attachable(lab, group_name):
    """A migration joins every host first. A recovery from the loss of a host routes to its source before the joins."""
    hosts = list_running_hosts(lab)
    if hosts != lab.control_plane_hosts.hosts:
        targets = lab.control_plane_hosts.list_target_hosts()
        hosts = [host for host in hosts if host in targets or host.instance.group.name == group_name]
    assert_one_cluster(lab, hosts)


def assert_one_cluster(lab, hosts):
    """A restore changes the etcd cluster ids, so they are compared between the hosts."""
    for name in lab.control_plane_hosts.clusters:
        cluster_ids = {host.get_cluster_id(name) for host in hosts}
        assert len(cluster_ids) == 1 and None not in cluster_ids
    for host in hosts:
        assert wait_until(host.read_kube_system_uid, f"the API server of {host}") == lab.control_plane_hosts.uid


def assert_voters(lab, count):
    assert len(list_running_hosts(lab)) == count
    assert_one_cluster(lab, list_running_hosts(lab))
    for name in lab.control_plane_hosts.clusters:
        members = list_running_hosts(lab)[0].etcd[name].list_members()
        assert [("name" in member, "isLearner" in member) for member in members] == [(True, False)] * count


def assert_migrated(lab, count=3):
    """Members, tags, suspensions and targets are those with which a lab of that `host_count` starts."""
    assert_voters(lab, count)
    hosts = list_running_hosts(lab)
    assert list_target_ids(lab) == {host.instance.id for host in hosts}
    for host in hosts:
        group = host.instance.group
        assert {tag["Key"]: tag["Value"] for tag in get_own_tags(lab, group.name)} == lab.build_migrated_tags(host)
        assert (group.suspended, lab.get_sizes(group.name)) == ({"AddToLoadBalancer"}, (1, 1, 1))


@contextlib.contextmanager
def write_in_background(lab):
    """Write to the first host's etcd members. `ApiWriter` outlasts that host."""
    with contextlib.ExitStack() as stack:
        writers = {
            name: stack.enter_context(BackgroundWriter(lab.control_plane_hosts.first_host.etcd[name], 0.25))
            for name in lab.control_plane_hosts.clusters
        }
        yield writers
    for name, writer in writers.items():
        print(f"etcd {name}: {len(writer.acknowledged)} writes, longest stall {writer.longest_stall:.2f} s")


def list_host_items(lab, host, kind):
    """An API server fails requests while etcd elects a leader."""
    return yaml.safe_load(lab.wait_until(lambda: host.request_api(f"/api/v1/{kind}"), f"the list of {kind}"))["items"]


def replace_host(lab, host):
    """Terminate the instance through EC2, and return its replacement once that has booted."""
    count, group = len(lab.control_plane_hosts.hosts), host.instance.group
    lab.terminate_host(host)
    wait_until(lambda: len(lab.control_plane_hosts.hosts) > count and host.instance not in group.instances)
    wait_until(lambda: lab.control_plane_hosts.hosts[count].instance.lifecycle == "InService")
    return lab.control_plane_hosts.hosts[count]


def list_target_ids(lab):
    with lab.cloud.lock:
        return {
            name for name, state in load_balancers.get_target_health(lab.cloud, "api").items() if state != "draining"
        }


def get_group_user_data(lab, group_name):
    return base64.b64decode(lab.get_launch_data(group_name)["UserData"]).decode()


def get_own_tags(lab, group_name):
    return [tag for tag in lab.describe_group(group_name)["Tags"] if tag["Key"].startswith("nodeops.aws/")]


def format_host_state(lab):
    """Return every member list, manifest and data directory."""
    members = {name: list_running_hosts(lab)[0].etcd[name].list_members() for name in lab.control_plane_hosts.clusters}
    paths = [
        (str(path), path.stat().st_mtime_ns if path.is_file() else 0)
        for host in list(lab.control_plane_hosts.hosts)
        for pattern in ("etc/kubernetes/manifests*/[!.]*", "etc/kubernetes/*.conf", "mnt/*/data/member*")
        for path in host.root.glob(pattern)
    ]
    return repr((members, sorted(paths)))
