"""The current code continues from what release 0.1.0 stored, and accepts the commands that its manual shows."""

import io
import re
import shlex
import subprocess
import tarfile

import pytest
from ansible.parsing.splitter import parse_kv
from ansible_collections.nodeops.aws.plugins.plugin_utils._variables import read_variables

from tests.integration.rollout.helpers import (
    EVICT,
    ONE_ZONE,
    TERMINATE,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    get_instance_ids,
    get_suspended_processes,
    list_cordoned_nodes,
    read_record,
)
from tests.lab import Group
from tests.lab.binaries import CHECKOUT

RELEASE_COMMIT = "247f221"
COLLECTION_PATH = "ansible_collections/nodeops/aws"
OLD_TYPE, NEW_TYPE = "t3.medium", "m5.large"
TYPE_CHANGE = {"name": "nodes", "machine_type": NEW_TYPE, "roll": {"max_surge": 1}}

INTERRUPTIONS = {"kops, draining": ("kops", EVICT), "plain, pending write": ("plain", TERMINATE)}


def parametrize_interruptions(exhaustive_id):
    cases = [
        pytest.param(*values, id=name, marks=[pytest.mark.exhaustive] if name == exhaustive_id else [])
        for name, values in INTERRUPTIONS.items()
    ]
    return pytest.mark.parametrize(("cluster_kind", "action"), cases)


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """A collections directory that contains the release."""
    git = ["git", "-C", CHECKOUT]
    if subprocess.run([*git, "cat-file", "-e", f"{RELEASE_COMMIT}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"Commit {RELEASE_COMMIT} is not in this checkout. Run `git fetch --unshallow`.")
    paths = ["plugins", "roles", "meta", "docs", "README.md", "playbooks/migrate_to_multi_master.yml"]
    command = [*git, "archive", f"--prefix={COLLECTION_PATH}/", RELEASE_COMMIT, *paths]
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(directory)
    return directory


def interrupt_release_rollout(lab, release_directory, cluster_kind, action):
    """Begin TYPE_CHANGE with the release's code, and kill it before its first `action` request takes effect."""
    create_cluster = lab.create_kops_cluster if cluster_kind == "kops" else lab.create_plain_cluster
    cluster = create_cluster(Group("nodes", 2, zones=ONE_ZONE, machine_type=OLD_TYPE))
    lab.workloads.create_deployment("web", 2)
    lab.observer.expect_limits(max_surge=1)
    arguments = {"cluster": cluster.name, **TYPE_CHANGE}
    run = lab.start_module("instance_group", arguments, env={"PYTHONPATH": release_directory})
    run.kill_at_write(1, False, lambda call: call.action == action)
    assert run.wait().killed, run.output

    journal, rollback_record = read_record(lab, "roll")[1], read_record(lab, "rollback")[1]
    assert (journal["format"], rollback_record["format"]) == (1, 1)
    assert (journal["surge"], bool(journal["pending"])) == (1, action == TERMINATE)
    assert len(list_cordoned_nodes(lab)) == 1
    assert lab.get_sizes(cluster.get_asg_name()) == (2, 3, 3)
    return cluster


def assert_group_is_idle(lab, cluster):
    assert lab.get_sizes(cluster.get_asg_name()) == (2, 2, 2)
    assert (list_cordoned_nodes(lab), get_suspended_processes(lab, cluster.get_asg_name())) == ([], set())
    assert lab.observer.list_violations() == []


def list_instance_types(lab):
    return [instance.type for instance in lab.list_instances()]


@pytest.mark.extended
@parametrize_interruptions(exhaustive_id="plain, pending write")
def test_rollout_of_the_release_is_finished_and_rolled_back(lab, release_directory, cluster_kind, action):
    cluster = interrupt_release_rollout(lab, release_directory, cluster_kind, action)
    [cordoned_node], rollback_record = list_cordoned_nodes(lab), read_record(lab, "rollback")
    surge_instance = lab.list_instances()[-1]

    result = assert_success(change_group(lab, cluster, **TYPE_CHANGE))

    assert result["replaced"][0]["node"] == cordoned_node
    assert list_instance_types(lab) == [NEW_TYPE] * 2
    assert surge_instance.is_alive
    assert_group_is_idle(lab, cluster)
    assert read_record(lab, "rollback") == rollback_record

    assert_success(change_group(lab, cluster, name="nodes", state="rolled_back", roll=TYPE_CHANGE["roll"]))

    assert lab.get_launch_data(cluster.get_asg_name())["InstanceType"] == OLD_TYPE
    assert list_instance_types(lab) == [OLD_TYPE] * 2
    assert_group_is_idle(lab, cluster)


@pytest.mark.exhaustive
@parametrize_interruptions(exhaustive_id="plain, pending write")
def test_rollout_of_the_release_is_shown_and_resumed(lab, release_directory, cluster_kind, action):
    cluster = interrupt_release_rollout(lab, release_directory, cluster_kind, action)
    [change] = lab.run_module("instance_group_info", {"cluster": cluster.name})["changes"]
    assert (change["state"], change["started_by"], change["next_playbook"]) == ("interrupted", None, "resume")

    assert_success(lab.run_module("asg_rolling_update", {"cluster": cluster.name, "state": "resumed"}))

    assert list_instance_types(lab) == [NEW_TYPE] * 2
    assert_group_is_idle(lab, cluster)
    assert_success(change_group(lab, cluster, state="rolled_back"))
    assert lab.get_launch_data(cluster.get_asg_name())["InstanceType"] == OLD_TYPE


@parametrize_interruptions(exhaustive_id="kops, draining")
def test_rollout_of_the_release_is_aborted(lab, release_directory, cluster_kind, action):
    cluster = interrupt_release_rollout(lab, release_directory, cluster_kind, action)
    instance_ids = get_instance_ids(lab)

    assert assert_rollout_succeeds(lab, cluster, state="aborted")["changed"]

    assert get_instance_ids(lab) < instance_ids
    assert_group_is_idle(lab, cluster)


def list_example_commands(page):
    """Yield the playbook and the extra variables of each command that runs one of the collection's playbooks."""
    script = page.read_text().replace("\\\n", "")
    for name, value in re.findall(r"^([A-Z]+)=(\S+)$", script, re.MULTILINE):
        script = script.replace(f"${name}", value)
    for playbook, arguments in re.findall(r"^ansible-playbook nodeops\.aws\.(\w+)(.*)", script, re.MULTILINE):
        assignments = [word for word in shlex.split(arguments, comments=True) if not word.startswith("-")]
        yield playbook, parse_kv(" ".join(assignments))


def test_example_commands_of_the_release_are_accepted(release_directory):
    pages = (release_directory / COLLECTION_PATH).glob("**/*.md")
    examples = [example for page in pages for example in list_example_commands(page)]
    assert len(examples) == 27

    for playbook, variables in examples:
        assert (CHECKOUT / "playbooks" / f"{playbook}.yml").is_file()
        values, warnings = read_variables(playbook, variables.get, variables, explicit=variables)
        assert warnings == [], (playbook, variables)
        assert variables.keys() <= {*values, *values["options"], *values["roll_options"]}, (playbook, variables)
