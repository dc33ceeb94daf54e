"""The launcher runs the module that a task names, however the task names it. The missing option shows which one ran."""

import json

import pytest

REQUIRED_OPTIONS = {"image_info": "image", "instance_group_export": "output_directory"}


@pytest.mark.exhaustive
def test_each_form_of_a_task_runs_its_module(aws_lab, tmp_path):
    metadata = tmp_path / "collections" / "ansible_collections" / "site" / "tools" / "meta"
    metadata.mkdir(parents=True)
    routing = {"plugin_routing": {"modules": {"resolve": {"redirect": "nodeops.aws.image_info"}}}}
    (metadata / "runtime.yml").write_text(json.dumps(routing))
    forms = [
        {"site.tools.resolve": {}},
        {"image_info": {}, "collections": ["nodeops.aws"], "delegate_to": "localhost"},
        {"nodeops.aws.image_info": {}, "environment": {"NODEOPS_MODULE_PATH": "/missing"}},
    ]
    tasks = []
    for task in forms:
        check = {"that": "'required arguments: image' in result.msg"}
        tasks += [task | {"register": "result", "ignore_errors": True}, {"ansible.builtin.assert": check}]
    loop = {"action": "nodeops.aws.{{ item }}", "loop": list(REQUIRED_OPTIONS)}
    checks = [f"'{name}' in result.results[{index}].msg" for index, name in enumerate(REQUIRED_OPTIONS.values())]
    tasks += [loop | {"register": "result", "ignore_errors": True}, {"ansible.builtin.assert": {"that": checks}}]
    playbook = tmp_path / "play.yml"
    playbook.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))

    run = aws_lab.run_playbook(playbook)

    assert run.rc == 0, run.output
