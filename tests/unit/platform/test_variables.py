import os
import re
from pathlib import Path

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._manifests.parsers import to_snake_case
from ansible_collections.nodeops.aws.plugins.module_utils._manifests.schema import SECRET_FIELDS
from ansible_collections.nodeops.aws.plugins.plugin_utils._variables import read_variables, resolve_environment_paths


def read_extra_variables(playbook, **extra_variables):
    extra_variables = {"cluster": "prod", **extra_variables}
    return read_variables(playbook, extra_variables.get, extra_variables)


def collect_errors(playbook, **extra_variables):
    with pytest.raises(PreconditionError) as caught:
        read_extra_variables(playbook, **extra_variables)
    return list(caught.value.errors)


@pytest.mark.parametrize(
    ("playbook", "name", "value", "expected"),
    [
        ("rolling_update", "group", "a", ["a"]),
        ("rolling_update", "group", " a, b ,", ["a", "b"]),
        ("rolling_update", "group", "a b", ["a", "b"]),
        ("rolling_update", "group", "a\r\nb\r\n", ["a", "b"]),
        ("rolling_update", "group", '["a", "b"]', ["a", "b"]),
        ("rolling_update", "group", "[a, b]", ["a", "b"]),
        ("rolling_update", "group", ["a", ""], ["a"]),
        ("rolling_update", "replace_all", "false", False),
        ("rolling_update", "replace_all", " False ", False),
        ("rolling_update", "replace_all", "yes", True),
        ("rolling_update", "max_nodes", " 3 ", 3),
        ("add_group", "min_size", 0, 0),
        ("add_group", "min_size", "0", 0),
        ("add_group", "node_labels", "a=b, c=true", {"a": "b", "c": "true"}),
        ("add_group", "node_labels", "a=b c=1.10", {"a": "b", "c": "1.10"}),
        ("add_group", "node_labels", "a = b\r\nexample.com/c=\r\n", {"a": "b", "example.com/c": ""}),
        ("add_group", "node_labels", "a: b\nc: d", {"a": "b", "c": "d"}),
        ("add_group", "node_labels", '{"a": "b"}', {"a": "b"}),
        ("add_group", "node_labels", "a: 010\nb: on\nc: 1.10", {"a": "010", "b": "on", "c": "1.10"}),
        ("add_group", "node_labels", '{"a": null}', {"a": None}),
        ("add_group", "taints", "[]", []),
        ("rolling_update", "group", "[007, no]", ["007", "no"]),
        ("add_group", "taints", "a=b:NoSchedule\nc:NoExecute", ["a=b:NoSchedule", "c:NoExecute"]),
        ("change_image", "image", "ssm:/a/b", "ssm:/a/b"),
        ("change_image", "image", "x86_64=ssm:/a,arm64=ami-2", {"x86_64": "ssm:/a", "arm64": "ami-2"}),
    ],
)
def test_strings_are_coerced_to_the_declared_type(playbook, name, value, expected):
    variables, _ = read_extra_variables(playbook, **{"group": "g", name: value})
    assert variables[name] == expected


def test_a_setting_keeps_the_spaces_in_its_value():
    variables, _ = read_extra_variables(
        "add_group", group="g", sysctl_parameters="net.ipv4.tcp_rmem=4096 8192, vm.swappiness=1"
    )
    assert variables["options"] == {"sysctl_parameters": ["net.ipv4.tcp_rmem=4096 8192", "vm.swappiness=1"]}


def test_user_data_keeps_its_white_space():
    variables, _ = read_extra_variables("add_group", group="g", user_data="#!/bin/sh\ntrue\n")
    assert variables["options"] == {"user_data": "#!/bin/sh\ntrue\n"}


@pytest.mark.parametrize("blank", ["", "  "])
def test_blank_values_count_as_omitted(blank):
    assert read_extra_variables("rolling_update", max_surge=blank, replace_all=blank) == read_extra_variables(
        "rolling_update"
    )


@pytest.mark.parametrize("blank", ["", " \t", "\xa0", [""], [" "]], ids=repr)
@pytest.mark.parametrize(
    ("playbook", "name"),
    [
        *(("rolling_update", name) for name in ("group", "instance_groups", "instances", "node_roles", "max_nodes")),
        *(("use_spot", name) for name in ("on_demand_base", "on_demand_percent", "instances", "roll", "managed_by")),
        ("abort", "group"),
        ("status", "group"),
    ],
)
def test_a_blank_limit_is_rejected_by_name(playbook, name, blank):
    required = {"group": "g"} if playbook == "use_spot" else {}
    (error,) = collect_errors(playbook, **required, **{name: blank})
    assert re.match(f"{name} is (blank|an empty list)", error)


def test_a_keyword_stands_for_an_omitted_limit():
    keywords = {"instances": "*", "max_nodes": " * ", "on_demand_base": "keep", "on_demand_percent": "keep"}
    keywords |= {"plan_id": "none"}
    assert read_extra_variables("use_spot", group="g", **keywords) == read_extra_variables("use_spot", group="g")


@pytest.mark.parametrize("value", ["+2", " +2", "-0", "-2", "1e1", False])
@pytest.mark.parametrize("name", ["desired_capacity", "min_size", "max_size", "root_volume_size"])
def test_a_size_must_be_unsigned_digits(name, value):
    (error,) = collect_errors("add_group", group="g", **{name: value})
    assert error.startswith(f"{name} is {value.strip() if value else value!r}. Give an integer")


@pytest.mark.parametrize(
    ("playbook", "extra", "accepted", "ignored"),
    [
        ("add_group", {"group": "g"}, {"region": "r"}, {"packages": ["git"], "node_labels": {"a": "b"}, "role": "db"}),
        ("add_group", {}, {"group": "g", "machine_type": "m5.large", "min_size": 1}, {"packages": ["git"]}),
        ("change_instance_type", {"group": "g", "machine_type": "a"}, {}, {"image": "nginx", "instance_type": "b"}),
        ("change_image", {"group": "g"}, {"image": "ami-1", "max_surge": 2, "roll": False}, {}),
        ("scale", {"group": "g"}, {"max_size": 4}, {}),
        ("scale", {"group": "g", "max_size": 9}, {"drain_timeout": 60}, {"min_size": 1}),
        ("apply", {"src": "/m"}, {"max_nodes": 1}, {"prune": True, "like": "web"}),
        ("rolling_update", {}, {"group": "g", "instances": "i-1"}, {"cloud_only": True}),
        ("use_spot", {"group": "g"}, {"on_demand_base": 2}, {"max_price": "9"}),
        ("migrate_to_multi_master", {"zones": "a"}, {"control_plane_hosts": "m"}, {"subnets": "s", "user_data": "x"}),
    ],
)
def test_inventory_variables_for_other_plays_are_ignored_with_a_warning(playbook, extra, accepted, ignored):
    inventory = {"cluster": "prod"} | accepted | ignored

    variables, warnings = read_variables(playbook, (inventory | extra).get, extra, extra, inventory)

    assert variables == read_extra_variables(playbook, **extra, **accepted)[0]
    assert re.findall(r"inventory variable (\w+) is ignored", " ".join(warnings)) == sorted(ignored)


def test_variables_are_split_into_options_and_roll_options():
    variables, warnings = read_extra_variables(
        "apply", src="/m", region="eu-west-1", max_surge="25%", max_unavailable=0, prune=""
    )
    assert variables == {
        "cluster": "prod",
        "src": "/m",
        "prune": False,
        "fail_on_drift": False,
        "roll": True,
        "options": {"region": "eu-west-1"},
        "roll_options": {"max_surge": "25%", "max_unavailable": 0},
    }
    assert warnings == []


def test_relative_paths_resolve_against_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables, _ = read_extra_variables("apply", src="groups", kubeconfig="./config", timeline_file="roll.html")
    assert variables["src"] == str(tmp_path / "groups")
    assert variables["options"]["kubeconfig"] == str(tmp_path / "config")
    assert variables["roll_options"]["timeline_file"] == str(tmp_path / "roll.html")
    assert resolve_environment_paths({"KUBECONFIG": f"a{os.pathsep}/b", "OTHER": "c"}) == {
        "KUBECONFIG": f"{tmp_path}/a:/b"
    }


def test_module_option_names_are_accepted_as_aliases():
    variables, _ = read_extra_variables("change_instance_type", instance_groups="a", instance_type="m5.large")
    assert (variables["group"], variables["machine_type"]) == (["a"], "m5.large")


def test_subnets_means_zones_unless_the_playbook_takes_both():
    variables, _ = read_extra_variables("add_group", group="g", subnets="a")
    assert (variables["zones"], variables["options"]) == (["a"], {})
    variables, _ = read_extra_variables("migrate_to_multi_master", zones="a", subnets="b")
    assert (variables["zones"], variables["subnets"]) == (["a"], ["b"])


def test_all_errors_are_listed_at_once():
    assert collect_errors(
        "rolling_update", cluster="", max_nodes="many", replace_all="perhaps", node_roles="worker"
    ) == [
        "cluster is missing. Give it with -e cluster=VALUE.",
        "node_roles is ['worker']. Give node or bastion or control-plane.",
        "replace_all is 'perhaps'. Give true or false.",
        "max_nodes is 'many'. Give an integer.",
    ]


@pytest.mark.parametrize(
    ("playbook", "extra_variables", "error"),
    [
        ("scale", {"group": "g", "min_size": ""}, "nothing to change. Give min_size or max_size or desired_capacity"),
        ("scale", {"group": "g", "min_size": "1.5"}, "Give an integer"),
        ("rolling_update", {"gruop": "g"}, "no variable gruop. Did you mean group?"),
        ("rolling_update", {"max-surge": "1"}, "Did you mean max_surge?"),
        ("rolling_update", {"group": "a", "instance_groups": "b"}, "conflicting values in group and instance_groups"),
        ("add_group", {"group": "g", "node_labels": "{a"}, "node_labels, line 2 is not valid YAML"),
        ("add_group", {"group": "g", "node_labels": "a=b,a=c"}, "node_labels has two values for a"),
        ("add_group", {"group": "g", "containerd": "hunter2=a,hunter2=b"}, "containerd has two values for one key"),
        ("add_group", {"group": "g", "file_assets": "- content: *hunter2"}, "names no earlier anchor"),
        ("add_group", {"group": "g", "labels": "a=b"}, "Did you mean cloud_labels or node_labels?"),
        ("rolling_update", {"instances": [], "replace_all": True}, "instances is an empty list"),
        ("change_image", {"image": "ami-1", "group": ","}, "group is an empty list"),
        ("rolling_update", {"ig": "web"}, "no variable ig. Remove it, or list it in ignore_variables."),
        ("remove_group", {"group": "g", "instances": "i-1"}, "no variable instances. It belongs to change_"),
        ("rolling_update", {"zones": "us-east-1a"}, "no variable zones. It belongs to pin_zones, add_group"),
        ("rolling_update", {"dry_run": "true"}, "To preview a change, give --check."),
        ("rolling_update", {"check": "true", "ignore_variables": "*"}, "To preview a change, give --check."),
        ("rolling_update", {"ansible_check_mode": "true"}, "To preview a change, give --check."),
        ("rolling_update", {"_raw_params": "hunter2"}, "An argument of -e is not NAME=VALUE."),
        ("add_group", {"group": "g", "node_labels": "gpu"}, "Give KEY=VALUE pairs"),
        ("status", {"aws_secret_key": "hunter2"}, "aws_secret_key is not a playbook variable"),
    ],
)
def test_an_invalid_variable_gives_one_error_without_secrets(playbook, extra_variables, error):
    (error_message,) = collect_errors(playbook, **extra_variables)
    assert error in error_message
    assert "hunter2" not in error_message


def test_system_and_ignored_variables_give_no_warning():
    others = {"awx_job_id": 1, "ansible_user": "me", "nodeops": {}, "stage": "prod", "ticket_id": 1}
    assert read_extra_variables("abort", ignore_variables="stage,ticket_*", **others) == read_extra_variables("abort")


def test_settings_that_other_playbooks_share_get_a_warning():
    _, warnings = read_extra_variables("remove_group", group="g", max_surge=2)
    assert warnings == ["The playbook remove_group does not use the variable max_surge."]


def test_status_only_warns_about_unknown_variables():
    _, warnings = read_extra_variables("status", gruop="web")
    assert warnings == ["The playbook status has no variable gruop. Did you mean group?"]


def test_roll_options_give_a_warning_when_roll_is_false():
    _, warnings = read_extra_variables("apply", src="/m", roll="false", max_nodes=2, drain_timeout=60)
    assert warnings == ["max_nodes has no effect, as roll is false."]


@pytest.mark.parametrize("field", sorted(SECRET_FIELDS))
def test_every_secret_field_enables_no_log_in_playbooks(field):
    text = (Path(__file__).parents[3] / "playbooks/vars/localhost.yml").read_text()
    (names,) = re.findall(r"varnames', '(.*)'", text)
    assert re.match(names, to_snake_case(field))
