"""Runs the examples in the manual of release 0.1.0. Only placeholders, addresses and certificate paths are replaced."""

import json
import re
import subprocess

import pytest
import yaml

from tests.integration import test_docs
from tests.integration.etcd_modules import read_roles
from tests.integration.rollout import test_upgrade
from tests.integration.test_migration_plans import create_etcd_manager_cluster
from tests.lab import NEWER_IMAGE, ZONES, Group
from tests.lab.etcd import EtcdCluster

pytestmark = pytest.mark.exhaustive
release_directory = test_upgrade.release_directory
CLUSTER = "prod.example.com"


@pytest.fixture
def release_docs(release_directory):
    return release_directory / test_upgrade.COLLECTION_PATH / "docs"


def read_example(page, language, replacements=()):
    [text] = test_docs.extract_code_blocks(page, language)
    for old, new in dict(replacements).items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def read_module_tasks(release_docs, module_name, replacements=()):
    return yaml.safe_load(read_example(release_docs / f"reference/{module_name}.md", "yaml", replacements))


def run_tasks(lab, directory, tasks, **keywords):
    variables = {"ansible_python_interpreter": "{{ ansible_playbook_python }}"}
    play = {"hosts": "localhost", "gather_facts": False, "vars": variables, "tasks": tasks, **keywords}
    (directory / "play.yml").write_text(json.dumps([play]))
    run = lab.run_playbook(directory / "play.yml")
    assert run.rc == 0, run.output
    return run


def run_command(lab, directory, command):
    env = lab.process_env | {"HOME": str(directory)}
    process = subprocess.run(["sh", "-c", command], cwd=directory, env=env, input="", capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, ""), process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize(
    "name",
    [
        "add-and-remove-groups",
        "apply",
        "change-image",
        pytest.param("change-instance-type", marks=pytest.mark.max_surge(3)),  # The other pages set no max_surge.
        "pin-zones",
        "replace-nodes",
        "scale",
        "spot",
        "status",
        "undo",
    ],
)
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_task_page(lab, release_docs, name, tmp_path):
    test_docs.test_examples_run_as_written_with_least_privilege(lab, release_docs / f"tasks/{name}.md", tmp_path)


@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
@pytest.mark.max_surge(3)
def test_instance_group_examples_and_manifest(lab, release_docs, tmp_path):
    cluster = lab.create_kops_cluster(Group("web", 1), Group("batch", 3), name=CLUSTER, zones=(*ZONES, "us-east-1d"))
    lab.workloads.create_daemon_set("aws-node-termination-handler", wait=False)
    manifests = tmp_path / "clusters/prod/groups"
    manifests.mkdir(parents=True)
    (manifests / "batch.yaml").write_text(read_example(release_docs / "manifests.md", "yaml"))

    assert run_tasks(lab, tmp_path, read_module_tasks(release_docs, "instance_group")).stats["changed"] == 5

    assert lab.get_sizes(cluster.get_asg_name("batch"))[::2] == (1, 10)
    assert [instance.type for instance in lab.list_instances(cluster.get_asg_name("web"))] == ["t3.medium"]
    assert "g4dn.xlarge" in run_tasks(lab, tmp_path, read_module_tasks(release_docs, "instance_group_info")).output


def test_asg_rolling_update_examples(lab, release_docs, tmp_path):
    cluster = lab.create_kops_cluster(Group("nodes", 2), name=CLUSTER)
    lab.run_module("instance_group", {"cluster": cluster.name, "name": "nodes", "machine_type": "m5.large"})

    assert run_tasks(lab, tmp_path, read_module_tasks(release_docs, "asg_rolling_update")).stats["ok"] == 3

    assert [instance.type for instance in lab.list_instances()] == ["m5.large"] * 2


def test_launch_config_examples(lab, release_docs, tmp_path):
    lab.create_plain_cluster(Group("workers", 1), Group("legacy-workers", 1, launch_configuration=True))
    tasks = read_module_tasks(release_docs, "launch_config")
    lab.cloud.parameters[re.search(r"ssm:([^']+)", str(tasks))[1]] = NEWER_IMAGE

    assert run_tasks(lab, tmp_path, tasks).stats["changed"] == 2

    assert lab.get_launch_data("workers")["ImageId"] == NEWER_IMAGE
    assert "LaunchTemplate" in lab.describe_group("legacy-workers")


def test_cloud_only_command(lab, release_docs, tmp_path):
    cluster = lab.create_plain_cluster(Group("nodes", 1))
    [instance] = lab.list_instances()
    replacements = {"NAME": cluster.name, "i-0123456789abcdef0": instance.id}
    lab.api.stop()

    run_command(lab, tmp_path, read_example(release_docs / "stopping.md", "console", replacements))

    assert not instance.is_alive


def test_migration_preview_command(lab, release_docs, tmp_path):
    create_etcd_manager_cluster(lab, name=CLUSTER)
    [command] = re.findall(r"^ansible-playbook .*\\\n.*", (release_docs / "multi-master.md").read_text(), re.MULTILINE)

    with lab.observer.assert_no_writes():
        assert "control-plane-us-east-1c" in run_command(lab, tmp_path, command)


def test_etcd_member_examples(lab, release_docs, tmp_path):
    cluster = EtcdCluster(tmp_path / "etcd", "a")
    try:
        [first], second = cluster.initial_members, cluster.allocate_member("b")
        replacements = {
            "http://10.0.1.5:2379": first.client_url,
            "http://10.0.2.5:2379": second.client_url,
            "http://10.0.2.5:2380": second.peer_url,
            "/var/backups": tmp_path,
        }
        add_task, *later_tasks = read_module_tasks(release_docs, "etcd_member", replacements)
        print_task = {"ansible.builtin.debug": {"msg": "<{{ joining.initial_cluster }}>"}}

        output = run_tasks(lab, tmp_path, [add_task, print_task]).output
        second.start(re.search(r'"<(.*)>"', output)[1], "existing")
        run_tasks(lab, tmp_path, later_tasks)

        assert read_roles(second) == {"b": "voter"}
    finally:
        cluster.close()


def test_etcd_connection_examples(lab, release_docs, tmp_path):
    cluster = EtcdCluster(tmp_path / "etcd", "abc", tls=True)
    try:
        options = cluster.build_options()
        replacements = {
            "https://127.0.0.1:2379": options["endpoints"][0],
            "/etc/kubernetes/pki/etcd/ca.crt": options["ca_cert"],
            "/etc/kubernetes/pki/apiserver-etcd-client.crt": options["client_cert"],
            "/etc/kubernetes/pki/apiserver-etcd-client.key": options["client_key"],
        }
        keywords = yaml.safe_load(read_example(release_docs / "etcd.md", "yaml", replacements))
        tasks = read_module_tasks(release_docs, "etcd_info", replacements)
        tasks.append({"nodeops.aws.etcd_member": {"name": "c", "state": "absent"}})

        run_tasks(lab, tmp_path, tasks, **keywords)

        assert read_roles(cluster.initial_members[0]).keys() == {"a", "b"}
    finally:
        cluster.close()
