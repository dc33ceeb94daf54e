"""Instances register as Nodes according to their user data, and the lab cleans up its state and processes."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kubernetes
import pytest

from tests.lab import ARM_IMAGE, ZONES, Group, recordings
from tests.lab.binaries import CHECKOUT
from tests.lab.kube.client import CONNECTION_ERRORS, KubernetesClient, KubernetesError, is_ready

TAINT = {"key": "tier", "value": "batch", "effect": "NoSchedule"}
EXTRA_PART = {"name": "extra.sh", "type": "text/x-shellscript", "content": "#!/bin/sh\n"}


def scale_group(lab, group, desired):
    lab.get_client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName=group, MaxSize=desired, DesiredCapacity=desired
    )
    lab.wait_until_idle()


@pytest.mark.extended
def test_the_default_cluster_runs_the_baseline_and_a_reset_empties_it(lab):
    cluster = lab.create_kops_cluster()
    lab.workloads.create_baseline()
    assert lab.observer.count_by_zone(cluster.get_asg_name()) == dict.fromkeys(ZONES, 4)
    assert sum(map(is_ready, lab.kube.list("namespaces/default/pods"))) == 39
    assert [budget["status"]["disruptionsAllowed"] for budget in lab.kube.list("poddisruptionbudgets")] == [1] * 7
    [server] = lab.kube.list("pods", labelSelector="k8s-app=kube-apiserver")
    assert is_ready(server)
    lab.reset()
    assert lab.kube.list("pods") == lab.kube.list("nodes") == lab.kube.list("deployments") == []
    assert (lab.describe_group(cluster.get_asg_name()), lab.store.read_files()) == (None, {})


@pytest.mark.parametrize("spec", [{}, {"compressUserData": True}, {"additionalUserData": [EXTRA_PART]}], ids=str)
def test_a_kops_instance_joins_only_while_its_hash_matches(lab, spec):
    lab.timings.boot = lab.timings.retry = 0.1
    cluster = lab.create_kops_cluster(
        Group("nodes", 1, labels={"team": "a"}, taints=["tier=batch:NoSchedule"], spec=spec)
    )
    [node] = lab.list_nodes()
    assert (node["metadata"]["labels"]["team"], node["spec"]["taints"]) == ("a", [TAINT])
    url = f"{cluster.config_base}/igconfig/node/nodes/nodeupconfig.yaml"
    original = lab.store.get(url)
    lab.store.put(url, original + b"\n")
    scale_group(lab, cluster.get_asg_name(), 2)
    assert len(lab.list_nodes()) == 1
    assert "NodeupConfigHash" in lab.kubelets.join_errors[lab.list_instances()[1].id]
    lab.store.put(url, original)
    lab.wait_until(lambda: len(lab.list_nodes()) == 2, "the instance to join")


@pytest.mark.parametrize("form", ["flags", "nodeadm"])
def test_a_plain_instance_takes_labels_and_taints_from_its_user_data(lab, form):
    lab.create_plain_cluster(Group("nodes", 1, labels={"team": "a"}, taints=["tier=batch:NoSchedule"], user_data=form))
    [node] = lab.list_nodes()
    assert (node["metadata"]["labels"]["team"], node["spec"]["taints"]) == ("a", [TAINT])


def test_nodes_reflect_their_instances_and_bastions_never_join(lab):
    lab.create_kops_cluster(
        Group("gpu", 1, machine_type="g4dn.xlarge"),
        Group("arm", 1, machine_type="m7g.large", image=ARM_IMAGE),
        Group("bastions", 1, role="bastion"),
    )
    gpu, arm = lab.list_nodes()
    assert gpu["status"]["allocatable"].items() >= {"cpu": "4", "nvidia.com/gpu": "1"}.items()
    assert arm["metadata"]["labels"]["kubernetes.io/arch"] == "arm64"
    assert len(lab.kube.list("nodes")) == 3


def test_kops_controller_restores_labels_from_tags(lab):
    lab.create_kops_cluster(Group("nodes", 1, labels={"team": "a"}))
    lab.kube.patch(f"nodes/{lab.list_instances()[0].node_name}", {"metadata": {"labels": {"team": "b"}}})
    lab.wait_until(lambda: lab.list_nodes()[0]["metadata"]["labels"]["team"] == "a", "the label")


def test_broken_images_stopped_kubelets_and_unready_pods(lab):
    lab.timings.boot = 0.1
    lab.create_plain_cluster(Group("nodes", 2))
    unready_instance, stopped_instance = lab.list_instances()
    lab.failures.fail_readiness_probes(lambda pod, instance: instance is unready_instance)
    lab.workloads.create_pod("unready", node=unready_instance.node_name)
    lab.workloads.create_pod("stuck", node=stopped_instance.node_name)
    assert [is_ready(pod) for pod in lab.kube.list("pods")] == [True, False]
    lab.failures.stop_kubelet(stopped_instance)
    lab.kube.delete("namespaces/default/pods/stuck")
    lab.failures.create_broken_image(unready_instance.image)
    scale_group(lab, "nodes", 3)
    assert [is_ready(node) for node in lab.list_nodes()] == [True, False]
    assert len(lab.kube.list("pods")) == 2


def test_the_autoscaler_skips_nodes_with_scale_down_disabled(lab):
    lab.timings.boot = 0.1
    lab.create_plain_cluster(Group("nodes", 1, max_size=2))
    lab.workloads.create_pod("busy")
    assert lab.autoscaler.scale_up("nodes", 5) == 1
    lab.wait_until_idle()
    empty_instance = lab.list_instances()[1]
    for value, expected in (("true", None), (None, empty_instance)):
        annotations = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": value}
        lab.kube.patch(f"nodes/{empty_instance.node_name}", {"metadata": {"annotations": annotations}})
        assert lab.autoscaler.scale_down("nodes") is expected


def test_the_api_is_unreachable_while_the_only_control_plane_is_replaced(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 0))
    lab.timings.boot = 1
    lab.failures.tie_api_to_control_plane()
    lab.failures.reclaim_instance(lab.list_instances(cluster.get_asg_name("control-plane-us-east-1a"))[0])
    # OpenSSL keeps errors by thread, and may report this one again on the thread's next read of any connection.
    with ThreadPoolExecutor(1) as pool, pytest.raises(CONNECTION_ERRORS):
        pool.submit(lab.api.kube.list, "nodes").result()
    lab.wait_until_idle()
    assert len(lab.api.kube.list("nodes")) == 1


@pytest.mark.extended
def test_the_lab_recovers_from_an_api_server_restart(lab):
    lab.create_plain_cluster(Group("nodes", 1))
    with lab.control_plane.suspend_api(), pytest.raises(CONNECTION_ERRORS):
        lab.api.kube.list("nodes")
    lab.workloads.create_deployment("web", 1)
    assert [is_ready(pod) for pod in lab.api.kube.list("pods")] == [True]


def read_kubeconfig_user(kubeconfig):
    return json.loads(kubeconfig.read_text())["users"][0]["user"]


def test_a_user_has_only_the_rules_given(lab):
    token = read_kubeconfig_user(
        lab.api.create_user_kubeconfig("reader", [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}])
    )["token"]
    kube = KubernetesClient(lab.api.url, lab.control_plane.certificate, token)
    assert kube.list("nodes") == []
    with pytest.raises(KubernetesError, match="403"):
        kube.list("pods")


def test_tokens_from_the_exec_plugin_expire_and_can_be_revoked(lab):
    def create_client(lifetime):
        plugin = read_kubeconfig_user(lab.api.create_expiring_kubeconfig(lifetime))["exec"]
        credential = json.loads(subprocess.check_output([plugin["command"], *plugin["args"]]))
        return KubernetesClient(lab.api.url, lab.control_plane.certificate, credential["status"]["token"])

    expired, fresh = create_client(-1), create_client(900)
    assert fresh.list("nodes") == []
    with pytest.raises(KubernetesError, match="401"):
        expired.list("nodes")
    lab.api.revoke_tokens()
    with pytest.raises(KubernetesError, match="401"):
        fresh.list("nodes")


@pytest.mark.parametrize(("after", "expected_names"), [(False, ["0"]), (True, ["0", "1"])])
def test_a_run_can_be_killed_at_a_write(lab, tmp_path, after, expected_names):
    lab.permissions.allow("ssm:PutParameter")
    script = "import boto3; [boto3.client('ssm').put_parameter(Name=str(n), Value='x') for n in range(4)]"
    playbook = tmp_path / "writes.yml"
    playbook.write_text(
        json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": [{"command": f'python -c "{script}"'}]}])
    )
    run = lab.run_playbook(playbook, kill_at=2, kill_after=after)
    assert (run.killed, run.rc) == (True, -signal.SIGKILL)
    assert [name for name in lab.cloud.parameters if name.isdigit()] == expected_names


@pytest.mark.parametrize(("series", "step"), [("public-calico", 10), ("private-vpc-cni", 5)])
def test_every_instance_of_a_recording_joins(lab, series, step):
    lab.load_recording(series, step)
    recorded = json.loads((recordings.get_step_directory(series, step) / "aws.json").read_text())
    assert lab.kubelets.join_errors == {}
    groups = [group for group in recorded["AutoScalingGroups"] if "bastions" not in group["AutoScalingGroupName"]]
    assert len(lab.kube.list("nodes")) == sum(group["DesiredCapacity"] for group in groups)
    assert sorted(lab.cloud.templates) == sorted(entry["LaunchTemplateId"] for entry in recorded["LaunchTemplates"])


@pytest.mark.extended
def test_controllers_accept_bulk_pods(lab):
    lab.create_plain_cluster()
    lab.workloads.create_bulk_pods(60, replicas=30, cpu="10m")
    assert [item["status"]["currentHealthy"] for item in lab.kube.list("poddisruptionbudgets")] == [30, 30]
    assert not lab.observer.moves


def test_children_die_with_a_killed_parent(lab, tmp_path):
    script = (
        "import pathlib, sys, time; from tests.lab.processes import ChildProcess;"
        "print(ChildProcess(['sleep', '60'], pathlib.Path(sys.argv[1])).pid, flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path / "log"], cwd=CHECKOUT, stdout=subprocess.PIPE
    ) as parent:
        command = Path(f"/proc/{int(parent.stdout.readline())}/cmdline")
        lab.wait_until(lambda: command.read_text().startswith("sleep"), "the child to start")
        parent.kill()

    def has_exited():
        try:
            return not command.read_text()
        except OSError:
            return True

    lab.wait_until(has_exited, "the child to die", 10)


def test_the_official_client_can_watch_through_the_gateway(lab):
    lab.create_plain_cluster(Group("nodes", 1))
    core = kubernetes.client.CoreV1Api(
        kubernetes.config.new_client_from_config(str(lab.api.create_expiring_kubeconfig()))
    )
    version = core.list_node().metadata.resource_version
    core.patch_node(lab.list_instances()[0].node_name, {"metadata": {"labels": {"probe": "yes"}}})
    events = list(kubernetes.watch.Watch().stream(core.list_node, resource_version=version, timeout_seconds=1))
    assert events[-1]["object"].metadata.labels["probe"] == "yes"
    assert [(call.action, call.write) for call in lab.calls.all] == [
        ("list nodes", False),
        ("patch nodes", True),
        ("watch nodes", False),
    ]
