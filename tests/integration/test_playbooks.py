"""The behavior that playbooks and roles add to the modules."""

import json
import re
import shutil

import pytest

from tests.integration.group_calls import read_user_data
from tests.lab import NEWER_IMAGE, Group
from tests.lab.binaries import CHECKOUT
from tests.module_arguments import validate_arguments

TEMPLATE_TEXT = "{{ 6 * 7 }}<script>"
RECORDING_ACTION = """
import json
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        with open(task_vars["calls_path"], "a") as calls:
            print(json.dumps([self._task.action.rpartition(".")[2], self._task.args]), file=calls)
        return {"failed": True}
"""


@pytest.fixture
def env():
    return {"ANSIBLE_INJECT_INVOCATION": "true", "ANSIBLE_SHOW_CUSTOM_STATS": "true"}


def parse_stats(run):
    return json.loads(run.output.partition("RUN: ")[2])["nodeops"]


def test_status_prints_a_table_and_does_not_template_cluster_text(lab, env):
    lab.create_plain_cluster(
        Group("web", 2, tags={TEMPLATE_TEXT: TEMPLATE_TEXT}), Group(TEMPLATE_TEXT, 1, launch_configuration=True)
    )

    run = lab.run_playbook("status", {"cluster": "plain"}, env=env)

    assert run.rc == 0, run.output
    assert re.search(r"^NAME +.*\n(.*\n)?web +.*t3\.medium", run.output, re.MULTILINE)
    assert f"\n{TEMPLATE_TEXT} " in run.output
    groups = {group["name"]: group for group in parse_stats(run)["instance_groups"]}
    assert groups.keys() == {"web", TEMPLATE_TEXT}
    assert groups["web"]["spec"]["cloud_labels"][TEMPLATE_TEXT] == TEMPLATE_TEXT


def test_extra_variables_are_coerced_and_secrets_are_not_printed(lab, env, tmp_path):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    parts = [{"name": "extra.sh", "type": "text/x-shellscript", "content": "echo hunter2"}]
    key_value_pairs = (
        "group=idle min_size=0 max_size=2 image= zones=us-east-1a,us-east-1b node_labels=fast=true,tier=1.10"
    )
    (tmp_path / "more.yml").write_text("cloud_labels: {Literal: !unsafe '{{ 6 * 7 }}'}")
    options = ["-v", "-e", key_value_pairs, "-e", f"@{tmp_path}/more.yml"]

    run = lab.run_playbook(
        "add_group", {"cluster": cluster.name, "additional_user_data": parts}, options=options, env=env
    )

    assert run.rc == 0, run.output
    assert "hunter2" not in run.output
    group = lab.describe_group(cluster.get_asg_name("idle"))
    assert (group["MinSize"], group["MaxSize"], len(group["AvailabilityZones"])) == (0, 2, 2)
    labels = {tag["Key"].partition("/label/")[2]: tag["Value"] for tag in group["Tags"]}
    assert (labels["fast"], labels["tier"]) == ("true", "1.10")
    assert {tag["Key"]: tag["Value"] for tag in group["Tags"]}["Literal"] == "{{ 6 * 7 }}"


def test_invalid_extra_variables_are_all_reported_before_any_api_call(lab, env):
    variables = {"cluster": "any", "gruop": "web", "ready_timeout": "two", "etcd": "", "dry_run": "true"}
    options = ["-e", "max_surge=1 2", "-e", "group= instances= drain_timeout=+2"]

    run = lab.run_playbook("rolling_update", variables | {"max_nodes": None}, options=options, env=env)

    assert run.rc != 0, run.output
    for error in (
        "Did you mean group?",
        "ready_timeout is 'two'. Give an integer.",
        "To preview a change, give --check.",
        "An argument of -e is not NAME=VALUE.",
        "group is blank",
        "instances is blank",
        "max_nodes is blank",
        "drain_timeout is '+2'",
    ):
        assert run.output.count(error) == 1
    assert lab.calls.all == []


def test_a_precondition_error_is_printed_once_and_recorded_in_the_log_and_the_timeline(lab, tmp_path):
    cluster = lab.create_plain_cluster(Group("nodes", 0))
    (tmp_path / "roll.html").write_text("the page of an earlier run")
    files = {"log_file": tmp_path / "log", "timeline_file": tmp_path / "roll.html"}

    run = lab.run_playbook("rolling_update", {"cluster": cluster.name, "group": "ndoes", **files})

    assert run.rc != 0
    assert run.output.count("Did you mean nodes?") == 1, run.output
    start, end = map(json.loads, files["log_file"].read_text().splitlines())
    assert (start["event"], start["cluster"], end["event"], end["outcome"]) == ("start", "plain", "end", "refused")
    assert "Did you mean nodes?" in end["message"]
    assert re.search(r"Refused\..*Did you mean nodes\?", files["timeline_file"].read_text(), re.DOTALL)


@pytest.mark.exhaustive
@pytest.mark.parametrize("entry_point", ["playbook", "module"])
def test_invalid_arguments_are_recorded_in_the_log_and_the_timeline(lab, tmp_path, entry_point):
    files = {"log_file": str(tmp_path / "log"), "timeline_file": str(tmp_path / "roll.html")}
    arguments = {"cluster": "prod", "max_nodes": "", **files}

    if entry_point == "playbook":
        lab.run_playbook("rolling_update", arguments)
    else:
        lab.run_module("asg_rolling_update", arguments)

    _, end = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert end["outcome"] == "refused" and "max_nodes is blank" in end["message"]
    assert re.search(r"Refused\..*max_nodes is blank", (tmp_path / "roll.html").read_text(), re.DOTALL)


ROLE_PLAYBOOK = """
- hosts: localhost
  gather_facts: false
  vars: {ansible_python_interpreter: "{{ ansible_playbook_python }}", scale_cluster: plain, scale_max_size: 5}
  tasks:
    - include_role: {name: nodeops.aws.scale}
      vars: {scale_group: nodes}
    - assert: {that: "'max_size' in scale_result.diff.prepared"}
    - block:
        - include_role: {name: nodeops.aws.scale}
          vars: {scale_group: ndoes}
      rescue:
        - assert: {that: ["'ndoes' in ansible_failed_result.msg", "'ndoes' in scale_result.msg"]}
    - block:
        - import_role: {name: nodeops.aws.scale}
          vars: {scale_group: nodse}
      rescue:
        - assert: {that: "'nodse' in ansible_failed_result.msg"}
    - include_role: {name: nodeops.aws.scale}
      vars: {scale_group: noeds}
"""


@pytest.mark.exhaustive
@pytest.mark.changes("MaxSize")
def test_a_role_registers_its_diff_and_its_error_and_prints_a_final_error_once(lab, tmp_path):
    lab.create_plain_cluster(Group("nodes", 0))
    (tmp_path / "site.yml").write_text(ROLE_PLAYBOOK)

    run = lab.run_playbook(tmp_path / "site.yml", {}, diff=True)

    assert run.output.count("All assertions passed") == 3, run.output
    assert run.output.count("noeds") == 1, run.output


def test_the_wildcard_selects_all_groups_of_the_given_roles(lab, env):
    cluster = lab.create_kops_cluster(Group("web", 0), Group("batch", 0), Group("jump", 0, role="bastion"))
    variables = {"cluster": cluster.name, "image": NEWER_IMAGE, "roll": False}

    run = lab.run_playbook("change_image", variables, options=["-e", "group=* node_roles=bastion"], check=True, env=env)
    resized = lab.run_module("instance_group", {"cluster": cluster.name, "names": ["*"], "max_size": 7}, check=True)
    described = lab.run_module("instance_group_info", {"cluster": cluster.name, "names": "*"})

    assert run.rc == 0, run.output
    assert [group["name"] for group in parse_stats(run)["instance_groups"]] == ["jump"]
    assert [group["name"] for group in resized["instance_groups"]] == ["batch", "web"]
    assert {group["name"] for group in described["instance_groups"]} > {"batch", "jump", "web"}


def test_the_wildcard_rolls_the_node_groups_and_not_the_control_plane(lab):
    cluster = lab.create_kops_cluster(Group("web", 1), Group("batch", 1))
    arguments = {"cluster": cluster.name, "instance_groups": ["*"], "replace_all": True}

    result = lab.run_module("asg_rolling_update", arguments, check=True)

    assert not result["failed"], result["msg"]
    assert sorted(row["group"] for row in result["replaced"]) == ["batch", "web"]


def test_an_inventory_variable_for_other_plays_is_ignored(lab, tmp_path):
    cluster = lab.create_kops_cluster(Group("nodes", 0))
    inventory = {"cluster": cluster.name, "packages": ["nginx"], "node_labels": {"other": "play"}}
    (tmp_path / "hosts.yml").write_text(json.dumps({"all": {"hosts": {"localhost": None}, "vars": inventory}}))
    play = {"ansible.builtin.import_playbook": "nodeops.aws.add_group", "vars": {"root_volume_size": 77}}
    (tmp_path / "site.yml").write_text(json.dumps([play]))

    run = lab.run_playbook(tmp_path / "site.yml", {"group": "idle"}, options=["-i", tmp_path / "hosts.yml"], check=True)

    assert run.rc == 0, run.output
    assert "nginx" not in run.output
    assert "node_labels.other" not in run.output
    assert "The inventory variable packages is ignored" in run.output
    assert re.search("root_volume_size: .*77", run.output)


def test_shell_syntax_in_user_data_is_not_templated(lab, env):
    cluster = lab.create_plain_cluster(Group("nodes", 0))
    script = "T=hunter2; echo ${#T}\n"
    variables = {"cluster": cluster.name, "group": "nodes", "user_data": script}

    run = lab.run_playbook("add_group", variables, options=["-v"], env=env)

    assert "hunter2" not in run.output
    assert run.rc == 0, run.output
    assert read_user_data(lab, cluster.get_asg_name()) == script


@pytest.mark.parametrize("playbook", ["add_group", "migrate_to_multi_master"])
def test_an_invalid_template_in_user_data_is_rejected_and_not_printed(lab, env, playbook):
    variables = {"cluster": "any", "user_data": "T=hunter2; echo ${#T}; docker ps --format '{{.Names}}'"}

    run = lab.run_playbook(playbook, variables, options=["-v"], env=env)

    assert "hunter2" not in run.output
    assert run.rc != 0
    assert re.search("user_data contains a Jinja template .* !unsafe", run.output), run.output


def test_a_preview_fails_on_drift_and_reports_unlisted_groups(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 3), Group("extra", 0))
    variables = {"cluster": cluster.name, "src": CHECKOUT / "extensions/molecule/apply/files/nodes.yaml"}

    run = lab.run_playbook("apply", variables | {"fail_on_drift": "true"}, check=True)

    assert run.rc != 0
    assert "The cluster differs from" in run.output
    assert "No drift" not in run.output
    assert "machine_type: t3.medium -> m5.large" in run.output
    assert "kept because prune is false: extra" in run.output


@pytest.mark.exhaustive
def test_apply_reports_that_there_is_no_drift(lab, tmp_path):
    cluster = lab.create_kops_cluster(Group("nodes", 0))
    arguments = {"cluster": cluster.name, "names": ["nodes"], "include_manifest": True}
    (tmp_path / "nodes.yaml").write_text(
        lab.run_module("instance_group_info", arguments)["instance_groups"][0]["manifest"]
    )

    run = lab.run_playbook("apply", {"cluster": cluster.name, "src": tmp_path / "nodes.yaml"})

    assert run.rc == 0, run.output
    assert "No drift: the definitions of nodes match" in run.output


def test_a_relative_kubeconfig_resolves_against_the_working_directory(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1))
    shutil.copy(lab.kubeconfig, lab.directory / "relative")  # Each run starts in a subdirectory.
    env = {"KUBECONFIG": "../relative", "K8S_AUTH_KUBECONFIG": None}

    run = lab.run_playbook("rolling_update", {"cluster": cluster.name, "replace_all": "true"}, check=True, env=env)

    assert (run.rc, run.stats["changed"]) == (0, 1), run.output


def test_roles_forward_blank_limits_and_modules_reject_them(lab, tmp_path):
    """The roles run against actions that record their arguments, which are then validated in this process."""
    collection = tmp_path / "ansible_collections/nodeops/aws"
    shutil.copytree(CHECKOUT / "roles", collection / "roles")
    shutil.copytree(CHECKOUT / "plugins/filter", collection / "plugins/filter")
    shutil.copytree(CHECKOUT / "plugins/plugin_utils", collection / "plugins/plugin_utils")
    (collection / "plugins/action").mkdir()
    for name in ("asg_rolling_update", "instance_group", "instance_group_info", "show"):
        (collection / f"plugins/action/{name}.py").write_text(RECORDING_ACTION)
    cases = [
        ("rolling_update", {"instances": ""}, "instances"),
        ("rolling_update", {"instances": None}, "instances"),
        ("rolling_update", {"max_nodes": None}, "max_nodes"),
        ("rolling_update", {"group": None}, "instance_groups"),
        ("change_image", {"group": None, "image": NEWER_IMAGE}, "names"),
        ("rolling_update", {"node_roles": []}, "node_roles"),
        ("abort", {"group": []}, "instance_groups"),
        ("status", {"group": []}, "names"),
        ("change_image", {"group": [], "image": NEWER_IMAGE}, "names"),
        ("change_image", {"roll_options": {"instances": ""}, "image": NEWER_IMAGE}, "roll: instances"),
        # An omitted task argument must not hide the same key of ROLE_options, which is passed as module_defaults.
        ("rolling_update", {"options": {"instances": ""}}, "instances"),
        ("rolling_update", {"options": {"max_nodes": ""}}, "max_nodes"),
        ("abort", {"options": {"instance_groups": []}}, "instance_groups"),
        ("change_image", {"options": {"names": []}, "image": NEWER_IMAGE}, "names"),
        ("change_image", {"options": {"node_roles": []}, "image": NEWER_IMAGE}, "node_roles"),
        ("rollback", {"group": ["nodes"], "options": {"roll": {"instances": ""}}}, "roll: instances"),
        ("pin_zones", {"group": ["nodes"], "zones": []}, "subnets"),
        ("change_instance_type", {"group": ["nodes"], "machine_types": []}, "machine_types"),
    ]
    tasks = [
        {
            "block": [{"ansible.builtin.include_role": {"name": f"nodeops.aws.{role}"}}],
            "rescue": [{"ansible.builtin.meta": "noop"}],
            "vars": {f"{role}_{name}": value for name, value in (variables | {"cluster": "any"}).items()},
        }
        for role, variables, _ in cases
    ]
    play = {"hosts": "localhost", "gather_facts": False, "tasks": tasks}
    (tmp_path / "play.yml").write_text(json.dumps([play]))

    run = lab.run_playbook(
        tmp_path / "play.yml", {"calls_path": tmp_path / "calls"}, env={"ANSIBLE_COLLECTIONS_PATH": tmp_path}
    )

    assert run.rc == 0, run.output
    calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    for (module_name, arguments), (*_, option) in zip(calls, cases, strict=True):
        result = validate_arguments(module_name, **arguments)
        assert result, f"{module_name} accepted {arguments}"
        assert re.match(rf"{option}( \(ROLE_group in a role\))? is (blank|an empty list)", result["msg"])
