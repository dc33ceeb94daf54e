"""control_plane_host on one host's directory, against real etcd. Each test starts the pods itself."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import yaml

from tests.integration.etcd_modules import call_module, change_member, get_member_options, read_roles, spawn_module
from tests.lab.addresses import allocate_port
from tests.lab.etcd import EtcdCluster
from tests.lab.processes import wait_until

JOIN_CREDENTIALS = {"endpoint": "api:6443", "token": "the-token", "ca_hash": "the-hash", "certificate_key": "the-key"}
JOIN_CREDENTIALS["settings"] = json.dumps(
    {"address": None, "port": None, "container": {}, "volumes": [], "files": {}, "kubelet_flags": []}
)


class Host:
    def __init__(self, root, member):
        self.root, self.member, self.api_port = root, member, allocate_port()
        self.manifests = root / "etc/kubernetes/manifests"
        self.manifests.mkdir(parents=True)
        member.data = root / "data"

    def install(self, name, *command):
        container = {"command": list(command), "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
        spec = {"containers": [container], "volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}
        (self.manifests / f"{name}.yaml").write_text(yaml.safe_dump({"metadata": {"name": name}, "spec": spec}))

    def install_api_server(self):
        flags = [f"--etcd-servers={self.member.client_url}", f"--secure-port={self.api_port}"]
        self.install("kube-apiserver", "kube-apiserver", *flags)
        return self

    def install_etcd(self, *extra_flags, pod="etcd", member=None):
        member = member or self.member
        flags = [f"--name={member.name}", "--data-dir=/data", f"--advertise-client-urls={member.client_url}"]
        self.install(pod, "etcd", *flags, f"--initial-advertise-peer-urls={member.peer_url}", *extra_flags)
        return self.install_api_server()

    def install_etcd_manager(self):
        self.install("etcd-manager-main", "/go-runner", "/ko-app/etcd-manager", "--containerized=true")
        return self.install_api_server()

    def run_step(self, step, run=call_module, **options):
        return run("control_plane_host", {"step": step, "root": str(self.root), "timeout": 30}, **options)

    def read_etcd_clusters(self):
        return self.run_step("etcd_facts")["etcd_facts"]["etcd"]


@pytest.fixture
def hosts(tmp_path):
    """A cluster and two hosts, on which nothing runs yet."""
    with closing(EtcdCluster(tmp_path / "etcd", "")) as cluster:
        yield cluster, *(Host(tmp_path / name, cluster.allocate_member(name)) for name in "ab")


@pytest.fixture
def submit():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_etcd_manager_members_are_confirmed_on_their_own_hosts(hosts, submit):
    _, a, b = hosts
    for host in (a, b):
        host.member.flags["advertise-client-urls"] = f"http://127.0.0.1:{allocate_port()}"
    a.member.start().wait_until_ready()
    confirm_options = {"etcd": a.install_etcd_manager().read_etcd_clusters(), "voters": 2}
    assert "2 voters" in a.run_step("confirm", **confirm_options, timeout=0)["msg"]
    assert "manifests" in b.run_step("confirm", **confirm_options, timeout=0)["msg"]

    b.install_etcd_manager().member.start().wait_until_ready()
    assert "as part of cluster" in b.run_step("confirm", **confirm_options, timeout=0)["msg"]
    b.member.kill()
    b.member.data = b.root / "empty"
    a.member.client.call("cluster/member/add", peerURLs=[b.member.peer_url])
    [error] = a.run_step("etcd_facts", etcd_options={"request_timeout": 1})["etcd_facts"]["errors"]
    assert "is not healthy" in error
    joining_options = {"joining": True, "etcd_options": {"request_timeout": 1}}
    assert (
        "(ready_timeout=0) waiting for the voters of etcd main"
        in a.run_step("etcd_facts", **joining_options, timeout=0)["msg"]
    )

    facts_future = submit(a.run_step, "etcd_facts", **joining_options)
    b.member.start(f"a={a.member.peer_url},b={b.member.peer_url}", "existing")
    assert facts_future.result()["etcd_facts"]["errors"] == []
    assert [host.run_step("confirm", **confirm_options).get("msg") for host in (a, b)] == [None, None]


def test_force_new_cluster_flag_is_rejected(hosts):
    _, a, _ = hosts
    a.member.start().wait_until_ready()
    assert "--force-new-cluster" not in str(
        a.install_etcd("--force-new-cluster=false").run_step("etcd_facts")["etcd_facts"]
    )
    [error] = a.install_etcd("--force-new-cluster").run_step("etcd_facts")["etcd_facts"]["errors"]
    assert "--force-new-cluster" in error

    manifest = a.manifests / "etcd.yaml"
    pod = yaml.safe_load(manifest.read_text())
    pod["metadata"]["annotations"] = {"kubeadm.kubernetes.io/etcd.advertise-client-urls": a.member.client_url}
    manifest.write_text(yaml.safe_dump(pod))
    facts = a.run_step("etcd_facts")["etcd_facts"]
    assert (facts["provisioner"], facts["errors"]) == ("kubeadm", [error])


def test_member_with_lost_events_data_is_replaced_in_that_cluster_only(tmp_path):
    with closing(EtcdCluster(tmp_path / "m", "abc")) as main, closing(EtcdCluster(tmp_path / "e", "abc")) as events:
        host = Host(tmp_path / "a", main.initial_members[0]).install_etcd()
        host.install_etcd(pod="etcd-server-events", member=events.initial_members[0])
        for manifest in host.manifests.iterdir():  # 127.0.0.1 would be rejected as a local address.
            manifest.write_text(
                manifest.read_text().replace("client-urls=http://127.0.0.1", "client-urls=http://127.1")
            )
        ids = {member["ID"] for member in main.initial_members[0].client.list_members()}
        lost = events.initial_members[2]
        lost.kill()
        lost.data = tmp_path / "empty"
        for survivor in events.initial_members[:2]:
            survivor.wait_until_ready()
        [error] = host.run_step("etcd_facts")["etcd_facts"]["errors"]
        assert error.startswith("etcd events:") and "c does not answer" in error

        options = events.build_options(events.initial_members[0]) | {"request_timeout": 5}
        lost.start(change_member(options, name="c", state="learner", replace=True)["initial_cluster"], "existing")
        change_member(options, **get_member_options(lost))
        assert host.run_step("etcd_facts")["etcd_facts"]["errors"] == []
        assert {member["ID"] for member in main.initial_members[0].client.list_members()} == ids


def test_orphaned_member_is_kept_if_it_responds_again(tmp_path):
    with closing(EtcdCluster(tmp_path / "etcd", "abc")) as cluster:
        a, _, c = cluster.initial_members
        host = Host(tmp_path / "a", a).install_etcd()
        etcd = [{"name": "main", "endpoints": [a.client_url], "orphaned_members": [{"peer_urls": [c.peer_url]}]}]
        assert "answers again" in host.run_step("remove_orphaned_members", etcd=etcd).get("msg", "")
        assert len(a.client.list_members()) == 3

        c.kill()
        a.wait_until_ready()
        assert [host.run_step("remove_orphaned_members", etcd=etcd)["changed"] for _ in range(2)] == [True, False]
        assert len(a.client.list_members()) == 2


def test_prepare_waits_for_the_foreign_api_server_to_stop(hosts):
    _, a, b = hosts
    a.member.start().wait_until_ready()
    etcd = a.install_etcd().read_etcd_clusters()
    with socket.create_server(("127.0.0.1", b.install_etcd().api_port)):
        assert "to stop the API server" in b.run_step("prepare", etcd=etcd, timeout=0).get("msg", "")
    assert not b.run_step("prepare", etcd=etcd)["failed"]


def test_start_api_server_waits_for_readiness(hosts):
    _, a, _ = hosts
    a.member.start().wait_until_ready()
    assert "API server to be ready" in a.run_step(
        "start_api_server", etcd=a.install_etcd().read_etcd_clusters(), timeout=0
    ).get("msg", "")


def test_foreign_etcd_that_starts_late_is_archived_too(hosts, submit):
    cluster, a, b = hosts
    a.member.start().wait_until_ready()
    etcd, manifest = a.install_etcd().read_etcd_clusters(), b.install_etcd().manifests / "etcd.yaml"
    added = change_member(cluster.build_options(a.member), **get_member_options(b.member), state="learner")
    start_future = submit(b.run_step, "join_etcd", etcd=etcd)
    wait_until(lambda: manifest.exists() and "existing" in manifest.read_text())
    b.member.start()  # The kubelet had been pulling the image for the first manifest.
    wait_until(lambda: start_future.done() or not manifest.exists())
    b.member.kill()
    wait_until(manifest.exists)
    b.member.start(added["initial_cluster"], "existing")
    assert start_future.result()["changed"]
    assert (b.root / "data/member.before-join-1/wal").is_dir()
    assert read_roles(a.member) == {"a": "voter", "b": "voter"}


@pytest.mark.parametrize("is_running", [True, False])
def test_data_replicated_from_another_cluster_is_never_archived(hosts, is_running):
    cluster, source, survivor = hosts
    lost = cluster.allocate_member("lost")
    lost.start().wait_until_ready()
    added = change_member(cluster.build_options(lost), **get_member_options(survivor.member), state="learner")
    survivor.member.start(added["initial_cluster"], "existing")
    change_member(cluster.build_options(lost), **get_member_options(survivor.member))
    lost.kill()
    if not is_running:
        survivor.member.kill()
    survivor.install_etcd("--initial-cluster-state=existing")
    source.member.start().wait_until_ready()
    options = {"etcd": source.install_etcd().read_etcd_clusters(), "etcd_options": {"request_timeout": 1}, "timeout": 2}
    change_member(cluster.build_options(source.member), **get_member_options(survivor.member), state="learner")

    for step in ("join_etcd", "prepare"):
        result = survivor.run_step(step, **options)
        assert [path.name for path in survivor.root.glob("data/member*")] == ["member"]
        assert "It may be the only copy" in result["msg"]
    assert sorted(path.stem for path in survivor.manifests.iterdir()) == ["etcd", "kube-apiserver"]


def test_join_from_an_earlier_run_is_awaited_and_not_repeated(hosts, submit):
    _, _, b = hosts
    kubeadm, calls, exit_marker = b.root / "kubeadm", b.root / "calls", b.root / "may-end"
    kubeadm.write_text(
        f"#!/bin/sh\n[ $1 = version ] && exit\necho $1 >> {calls}\nuntil [ -e {exit_marker} ]; do sleep 0.1; done\n"
    )
    kubeadm.chmod(0o755)
    options = {"kubeadm": str(kubeadm), "join_credentials": JOIN_CREDENTIALS}
    first_join = submit(b.run_step, "join", **options)
    wait_until(calls.exists)
    concurrent_result = b.run_step("join", **options, timeout=1)
    b.install_etcd()
    exit_marker.touch()
    assert "an earlier run" in concurrent_result["msg"]
    assert first_join.result()["changed"]
    assert not b.run_step("join", **options)["changed"]
    assert calls.read_text() == "join\n"


def test_invalid_files_on_a_host_cause_no_traceback(hosts):
    _, a, b = hosts
    a.member.start().wait_until_ready()
    for number, text in enumerate(["spec: {containers: }", "spec: {containers: [a, {image: }]}"]):
        (a.manifests / f"invalid-{number}.yaml").write_text(text)
    etcd = a.install_etcd().read_etcd_clusters()
    b.install_etcd().manifests.with_suffix(".before-join").write_text("a file instead of a directory")
    assert "manifests.before-join" in b.run_step("prepare", etcd=etcd, run=spawn_module)["msg"]
