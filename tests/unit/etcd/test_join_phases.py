"""The steps of a join after instances launch out of order, or after a recovery."""

import json
import socket
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.control_plane_tags import JOINING_TAG
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import Role
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane import phases
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.migration import Migration
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.nodes import list_control_plane_nodes
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.provisioners import kubeadm as provisioner
from ansible_collections.nodeops.aws.plugins.module_utils._host import kubeadm
from ansible_collections.nodeops.aws.plugins.module_utils._host.host import ControlPlaneHost
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Node

from tests.unit.rollout.builders import build_group, build_instance

ROLE_KEY = "node-role.kubernetes.io/control-plane"


def build_nodes(joined_names="a", **launch_times):
    """Each keyword is a group, with the launch time of its instance, or None if it has no instance yet."""
    groups = [
        build_group(
            *([build_instance(f"i-{name}", launched_at=launched_at)] if launched_at else []),
            name=name,
            role=Role.CONTROL_PLANE,
            size=1,
            tags={} if name in joined_names else {JOINING_TAG: ""},
            raw={"CreatedTime": 0},
        )
        for name, launched_at in launch_times.items()
    ]
    return list_control_plane_nodes("prod", groups)


@pytest.mark.parametrize(("launch_times", "expected"), [({"b": 2, "c": 3}, "bc"), ({"b": 3, "c": 2}, "cb")])
def test_nodes_join_in_the_order_that_later_steps_and_reruns_read(monkeypatch, launch_times, expected):
    first, *pending_nodes = build_nodes(a=1, b=None, c=None)
    visible_times = {"b": None, "c": None}

    def wait_for_instance(node):
        visible_times[node.name] = launch_times[node.name]
        return {"instance_id": f"i-{node.name}", "private_ip": "10.0.0.2"}

    migration = Mock(
        state=Mock(first_node=first, pending_nodes=pending_nodes),
        request=Mock(inventory={}, host_address="private_ip"),
        plan_prepare_steps=list,
        plan_launch_steps=lambda _: [],
        wait_for_instance=wait_for_instance,
    )
    monkeypatch.setattr(phases, "issue_tokens", Mock())
    monkeypatch.setattr(phases, "read_instance_addresses", lambda *_: {"private_ip": "10.0.0.1"})
    monkeypatch.setattr(
        phases, "ControlPlaneState", lambda *_: SimpleNamespace(pending_nodes=build_nodes(a=1, **visible_times)[1:])
    )
    assert "".join(node["group"] for node in phases.run_launch_all_phase(migration)["nodes"]) == expected


def test_failure_keeps_its_cause_if_no_host_reports_a_provisioner():
    migration = Migration.__new__(Migration)
    migration.request = SimpleNamespace(cluster="prod", etcd_facts=None, reports={"i-a": {"msg": "no manifests"}})
    migration.state = Mock(existing_nodes=build_nodes("", a=1, b=2, c=3), request=migration.request)
    migration.state.cluster.cache.kops_state = None
    error = phases.build_migration_error(migration, "kubeadm init failed.", reports_health=True)
    assert str(error).startswith("kubeadm init failed.") and "No host reported its etcd members." in str(error)


@pytest.mark.parametrize(
    ("joined_names", "labels", "is_patched"), [("a", {}, True), ("a", {ROLE_KEY: ""}, False), ("", {}, False)]
)
def test_joined_kubeadm_node_without_the_role_label_is_marked(monkeypatch, joined_names, labels, is_patched):
    other_taint = {"key": "dedicated", "effect": "NoExecute"}
    node = Node("node-a", "i-a", labels=labels, raw_taints=[other_taint])
    monkeypatch.setattr(provisioner, "find_kubernetes_node", lambda *_: node)
    state = Mock(existing_nodes=build_nodes(joined_names, a=1))
    for step in provisioner.KubeadmProvisioner(state).plan_steps_after_joins():
        step.run()
    assert state.session.kube.write.called == is_patched
    if is_patched:
        _, path, patch = state.session.kube.write.call_args.args
        assert (path, patch["metadata"]["labels"][ROLE_KEY]) == ("/api/v1/nodes/node-a", "")
        assert patch["spec"]["taints"] == [other_taint, {"key": ROLE_KEY, "effect": "NoSchedule"}]


@pytest.mark.parametrize(("has_kubelet_config", "expected"), [(True, "version restart join"), (False, "version join")])
def test_join_that_skips_kubelet_start_restarts_the_kubelet(monkeypatch, tmp_path, has_kubelet_config, expected):
    host, calls = ControlPlaneHost(tmp_path, "/etc/kubernetes/manifests"), []
    host.active_manifest_directory.mkdir(parents=True)
    if has_kubelet_config:
        host.resolve_path("/etc/kubernetes/kubelet.conf").touch()
    monkeypatch.setattr(kubeadm, "run_command", lambda argv, _: calls.append(argv[1]))
    monkeypatch.setattr(kubeadm, "write_join_files", lambda *_: [])
    assert kubeadm.join_control_plane(host, "kubeadm", {}, {}, [], lambda: calls.append("restart"), 1)
    assert " ".join(calls) == expected


def test_restore_sets_aside_a_join_whose_member_never_started(tmp_path):
    host = ControlPlaneHost(tmp_path, "/etc/kubernetes/manifests")
    host.active_manifest_directory.mkdir(parents=True)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        flags = [f"--advertise-client-urls={url}", f"--initial-advertise-peer-urls={url}"]
        container = {"command": ["etcd", "--initial-cluster-state=existing", *flags]}
        manifest = {"metadata": {"name": "etcd"}, "spec": {"containers": [container]}}
        (host.active_manifest_directory / "etcd.yaml").write_text(json.dumps(manifest))
        assert kubeadm.archive_foreign_cluster(host, {"endpoints": []}, Mock(), 1)
    assert not host.read_etcd_pods() and list(tmp_path.glob("etc/kubernetes/foreign-cluster-1/*/etcd.yaml"))
