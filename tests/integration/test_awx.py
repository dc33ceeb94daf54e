"""Runs the repository as an AWX project through ansible-runner, as AWX does. No AWX server is involved."""

import json
import os
import re
import subprocess
import tempfile
import time

import ansible_runner
import pytest
import yaml
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.option_values import CommandOption
from ansible_collections.nodeops.aws.plugins.plugin_utils._playbooks import (
    CHANGE_VARIABLES,
    PLAYBOOKS,
    get_playbook_variables,
)
from ansible_collections.nodeops.aws.plugins.plugin_utils._variables import find_unanswered_variables, read_variables

from tests import environments
from tests.lab import Group
from tests.lab.binaries import CHECKOUT

TEMPLATES = yaml.safe_load((CHECKOUT / "awx" / "templates.yml").read_text())["nodeops_templates"]
SURVEYS = {template["playbook"]: template["survey"] for template in TEMPLATES}
QUESTION_TYPES = {
    "int": {"text"},  # An integer question would turn +2 into 2.
    "bool": {"multiplechoice"},
    "list": {"text", "textarea", "multiselect"},
    "dict": {"text", "textarea"},
}
READ_ONLY_PLAYBOOKS = {"status", "export"}
APPLY_VARIABLES = {"plan_id": "previous_job"}
RECORDING_ACTION = """
import json, os
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        with open(os.environ["RECORD"], "a") as record:
            print(json.dumps(self._task.args), file=record)
        return {}
"""


def get_default_answers(playbook):
    """Return the values that AWX sends for unanswered survey questions."""
    answers = {}
    for question in SURVEYS[playbook]:
        default = question.get("default", "")
        answers[question["variable"]] = default.splitlines() if question["type"] == "multiselect" else default
    return answers


def test_every_playbook_has_a_template():
    assert SURVEYS.keys() == PLAYBOOKS.keys() == {path.stem for path in CHECKOUT.glob("playbooks/*.yml")}


@pytest.mark.parametrize("playbook", SURVEYS)
def test_survey_matches_the_roles_argument_spec(playbook):
    specs = get_playbook_variables(playbook)
    questions = {question["variable"]: question for question in SURVEYS[playbook]}
    assert len(questions) == len(SURVEYS[playbook])
    # AWX's AWS credential carries no region.
    required = {"region"} | {name for name, spec in specs.items() if spec.get("required")}
    assert {
        name for name, question in questions.items() if question["required"] and "default" not in question
    } == required
    for name, question in questions.items():
        assert question["question_name"]
        assert question["type"] in QUESTION_TYPES.get(specs[name].get("type"), {"text"})
        choices = ["false", "true"] if specs[name].get("type") == "bool" else specs[name].get("choices")
        assert question.get("choices") in (choices, [*(choices or ()), "@inventory"])

    answered = dict.fromkeys([*required, *PLAYBOOKS[playbook].required_one_of[:1]], "1")
    with_survey = get_default_answers(playbook) | answered
    for name in find_unanswered_variables(playbook, with_survey):
        del with_survey[name]
    # No other default may override the inventory: these select a change, or are its narrowest value.
    narrowest_defaults = {
        "node_roles": ["node"],
        "group": "@last",
        "show_nodes": "false",
        "allow_etcd_data_loss": "false",
    }
    overriding = {name: value for name, value in with_survey.items() if name not in {*answered, *CHANGE_VARIABLES}}
    assert overriding == {name: narrowest_defaults.get(name) for name in overriding}
    variables, _ = read_variables(playbook, with_survey.get, with_survey)
    without_survey, _ = read_variables(playbook, answered.get, answered)
    module_defaults = {"replace_all": False, "node_roles": ["node"], "group": ["*"]}
    assert module_defaults | variables == module_defaults | without_survey

    # The playbook must accept a blank answer to every optional question.
    for name in (name for name, question in questions.items() if not question["required"] and name not in answered):
        cleared = with_survey | {name: ""}
        assert read_variables(playbook, cleared.get, cleared)[0].get(name) in (None, False)


def test_configure_creates_a_template_and_a_workflow_for_each_playbook(tmp_path):
    actions = tmp_path / "ansible_collections/awx/awx/plugins/action"
    actions.mkdir(parents=True)
    for name in ("job_template", "workflow_job_template"):
        (actions / f"{name}.py").write_text(RECORDING_ACTION)
    env = {"PATH": environments.get_search_path(), "HOME": tmp_path, "LC_ALL": "C.UTF-8"}
    env |= {"ANSIBLE_COLLECTIONS_PATH": tmp_path, "RECORD": tmp_path / "record"}

    process = subprocess.run(
        ["ansible-playbook", CHECKOUT / "awx/configure.yml", "-e", "project=shared name_prefix=nodeops"],
        env=env,
        input=b"",
        capture_output=True,
    )

    assert process.returncode == 0, process.stdout + process.stderr
    loaded = {call["name"]: call for call in map(json.loads, (tmp_path / "record").read_text().splitlines())}
    assert len(loaded) == 2 * len(SURVEYS) - len(READ_ONLY_PLAYBOOKS)
    for playbook in SURVEYS.keys() - READ_ONLY_PLAYBOOKS:
        expected = APPLY_VARIABLES if "plan_id" in get_playbook_variables(playbook) else {}
        assert loaded[f"nodeops {playbook} with approval"]["workflow_nodes"][-1]["extra_data"] == expected, playbook
    for playbook, survey in SURVEYS.items():
        template = loaded[f"nodeops {playbook}"]
        assert (CHECKOUT / template["playbook"]).is_file()
        assert template["project"] == "shared"
        questions = template["survey_spec"]["spec"]
        assert (template["job_type"], questions[: len(survey)]) == ("check", survey)
        has_plan_question = "plan_id" in get_playbook_variables(playbook)
        added_answers = {question["variable"]: question["default"] for question in questions[len(survey) :]}
        assert added_answers == ({"plan_id": "@inventory"} if has_plan_question else {}), playbook
    for name, template in loaded.items():  # Whoever may launch a job must not be able to run a command.
        variables = {question["variable"] for question in template["survey_spec"]["spec"]}
        assert variables.isdisjoint(CommandOption) and template["ask_variables_on_launch"] is False, name
    preview, approval, apply = loaded["nodeops scale with approval"]["workflow_nodes"]
    assert (preview["job_type"], apply["job_type"]) == ("check", "run")
    assert preview["unified_job_template"]["name"] == apply["unified_job_template"]["name"] == "nodeops scale"
    assert approval["unified_job_template"]["type"] == "workflow_approval"
    assert preview["related"] == {"success_nodes": [{"identifier": approval["identifier"]}]}
    assert approval["related"] == {"success_nodes": [{"identifier": apply["identifier"]}]}


@pytest.fixture
def launch_job(lab, tmp_path, monkeypatch):
    """Run a job as AWX would: from the project, with nothing installed, its two credentials and its own inventory."""
    inherited_names = {"PATH", "LC_ALL", "PYTHONPATH", "LAB_STARTUP_CACHE", "LAB_PAYLOAD_SERVER"}
    inherited_names |= {"AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"}
    env = {name: value for name, value in lab.process_env.items() if name in inherited_names} | {
        "HOME": str(tmp_path),
        "K8S_AUTH_HOST": lab.api.url,
        "K8S_AUTH_API_KEY": lab.api.token,
        "K8S_AUTH_VERIFY_SSL": "True",
        "K8S_AUTH_SSL_CA_CERT": str(lab.control_plane.certificate),
    }

    def launch_job(playbook, **answers):
        inventory = {"all": {"hosts": {"localhost": None}, "vars": answers.pop("inventory_variables", {})}}
        options = {name: answers.pop(name, None) for name in ("cmdline", "event_handler", "cancel_callback")}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", env.copy())  # ansible-runner passes on the entire environment
            return ansible_runner.run(
                private_data_dir=tempfile.mkdtemp(dir=tmp_path),
                project_dir=str(CHECKOUT),
                playbook=f"playbooks/{playbook}.yml",
                inventory=inventory,
                extravars=get_default_answers(playbook) | {"region": "us-east-1", "awx_job_id": 7} | answers,
                settings={"pexpect_timeout": 0.2},
                quiet=True,
                **options,
            )

    return launch_job


def get_artifacts(job):
    (stats,) = (event for event in job.events if event["event"] == "playbook_on_stats")
    return stats["event_data"]["artifact_data"]


def read_output(job):
    with job.stdout as text:
        return text.read()


@pytest.mark.extended
def test_a_workflow_previews_and_then_applies_with_live_events(lab, launch_job):
    cluster = lab.create_kops_cluster(Group("nodes", 2))
    lab.workloads.create_deployment("web", 2)
    answers = {"cluster": cluster.name, "group": "nodes", "machine_type": "m5.large", "max_unavailable": "0"}

    with lab.observer.assert_no_writes():
        preview = launch_job("change_instance_type", cmdline="--check --diff", **answers)
    assert preview.status == "successful", read_output(preview)
    assert "t3.medium -> m5.large" in read_output(preview)
    assert get_artifacts(preview).keys() == {"nodeops"}
    assert get_artifacts(preview)["nodeops"]["changed"]
    assert f"plan_id: {get_artifacts(preview)['nodeops']['plan_id']}" in read_output(preview)

    old_instance_counts = []

    def record_progress(event):
        if "1/2 replaced" in event.get("stdout", ""):
            old_instance_counts.append(sum(instance.type == "t3.medium" for instance in lab.list_instances()))
        return True

    answers["max_surge"] = "1"  # With a wider surge, both old instances can be terminated at the same moment.
    lab.timings.boot = 2
    lab.observer.expect_limits(max_surge=1)
    answers |= APPLY_VARIABLES | get_artifacts(preview)
    with lab.observer.assert_no_writes():
        refused = launch_job("change_instance_type", **answers | {"machine_type": "c5.large"})
    assert "but the plan for cluster" in read_output(refused)
    job = launch_job("change_instance_type", event_handler=record_progress, **answers)
    assert job.status == "successful", read_output(job)
    assert old_instance_counts[0] > 0
    assert len(get_artifacts(job)["nodeops"]["replaced"]) == 2
    assert lab.api.token not in read_output(job) + json.dumps(list(job.events))


def test_an_unanswered_question_leaves_the_inventory_in_force(lab, launch_job):
    cluster = lab.create_plain_cluster(Group("nodes", 3), Group("other", 1))
    variables = {"group": "nodes", "max_nodes": 2, "stop_at": "2099-01-01T00:00Z", "soak_time": 77, "max_surge": 2}
    answers = {"cluster": cluster.name, "replace_all": "true", "max_surge": "1"}

    job = launch_job("rolling_update", cmdline="--check", inventory_variables=variables, **answers)

    assert job.status == "successful", read_output(job)
    for expected in ("Replace 2 nodes of nodes", "No drain starts after 2099", "soak_time=77", "At most 1 extra"):
        assert expected in read_output(job)


def test_a_failed_job_prints_and_publishes_its_blockers(lab, launch_job):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    job = launch_job("scale", cluster=cluster.name, group="nods,other", min_size=0)
    assert job.status == "failed"
    assert "Did you mean nodes?" in get_artifacts(job)["nodeops"]["blockers"][0]
    assert re.search(r"^(\x1b\[[0-9;]*m)?- .*nods.*\n(\x1b\[[0-9;]*m)?- .*other", read_output(job), re.MULTILINE), (
        read_output(job)
    )


def test_a_cancelled_job_makes_no_further_change(lab, launch_job):
    cluster = lab.create_kops_cluster(Group("nodes", 6))
    lab.timings.boot = 2
    lab.observer.allow_violations("leftovers")

    job = launch_job(
        "rolling_update",
        cluster=cluster.name,
        replace_all="true",
        max_surge="1",
        cancel_callback=lambda: bool(lab.observer.terminated),
    )
    cancelled_at = time.monotonic()

    assert job.status == "canceled", read_output(job)
    time.sleep(8)  # A roll that continued would write again within this time.
    assert [str(call) for call in lab.calls.writes if call.time > cancelled_at + 5] == []
    assert len(lab.observer.terminated) < 3
