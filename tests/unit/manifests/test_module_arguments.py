"""Argument errors that modules raise before they open a session. Modules run in-process, with Ansible's validator."""

import json

import pytest
import yaml

from tests.module_arguments import validate_arguments

MANIFEST_HEADER = "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata:\n  name: web\nspec:\n  role: Node\n"
SECRET = "hunter2"


def get_message(result):
    assert result, "The module accepted the arguments."
    return result["msg"]


@pytest.mark.parametrize("blank", [None, "", " ", [], [None], " , "], ids=repr)
@pytest.mark.parametrize(
    ("module", "other_arguments", "name"),
    [
        *(("asg_rolling_update", {}, name) for name in ("instance_groups", "instances", "max_nodes", "node_roles")),
        *(("instance_group", {"node_roles": ["node"]}, name) for name in ("name", "names", "src", "definition")),
        *(("instance_group", {"name": "web"}, name) for name in ("on_demand_base", "on_demand_percent")),
        ("instance_group_info", {}, "names"),
        ("launch_config", {"state": "absent"}, "name"),
    ],
)
def test_a_blank_limit_is_rejected(module, other_arguments, name, blank):
    assert get_message(validate_arguments(module, **other_arguments, **{name: blank})).startswith(f"{name} ")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"roll": {"instances": None}}, "roll: instances is blank"),
        ({"roll": {"max_nodes": ""}}, "roll: max_nodes is blank"),
        ({"roll": {"max_nodes": "+2"}}, "roll: max_nodes is '+2'"),
        ({"desired_capacity": "+2"}, "desired_capacity is '+2'. Give an integer, with no sign"),
        ({"desired_capacity": "-0"}, "desired_capacity is '-0'"),
        ({"desired_capacity": False}, "desired_capacity is False"),
        ({"max_size": "+2"}, "max_size is '+2'"),
        ({"warm_pool": {"max_size": "+2"}}, "warm_pool.max_size is '+2'"),
        ({"names": ["*", "web"]}, "Give either * or group names"),
        ({"names": ["*"], "state": "absent"}, "state: absent requires explicit group names"),
        ({"name": "web", "names": ["batch"]}, "name and names are mutually exclusive"),
        ({"name": "web", "prune": True}, "prune is true, which requires manifests"),
        ({"name": "web", "state": "absent", "min_size": 1}, "state is absent, which accepts no field options"),
        ({"name": "web", "image": "a", "images": {"arm64": "b"}}, "image and images are mutually exclusive"),
        ({"name": "*"}, "name is *, but it selects a single group"),
    ],
    ids=str,
)
def test_an_ambiguous_group_argument_is_rejected(arguments, expected):
    selector = {} if arguments.keys() & {"name", "names"} else {"name": "web"}
    assert expected in get_message(validate_arguments("instance_group", **selector, **arguments))


def test_null_sizes_quoted_digits_and_a_negative_priority_are_accepted():
    assert validate_arguments("instance_group", name="web", min_size=None, max_size="3", autoscale_priority=-5) is None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("minSize:", "minSize has no value"),
        ("minSize: null", "minSize has no value"),
        ("minSize: ''", "minSize has no value"),
        ("maxPrice: ' '", "maxPrice has no value"),
        ("taints:", "taints has no value"),
        ("nodeLabels: {tier: }", "nodeLabels.tier has no value"),
        ("mixedInstancesPolicy: {onDemandBase: ~}", "mixedInstancesPolicy.onDemandBase has no value"),
        ("volumes: [{device: /dev/xvdd, size: 1, encrypted: }]", "volumes[0].encrypted has no value"),
        ("minSize: +2", "minSize is '+2'"),
        ("maxSize: -0", "maxSize is '-0'"),
        ("kubelet: {maxPods: +10}", "kubelet.maxPods is '+10'"),
    ],
)
def test_a_blank_or_signed_manifest_value_is_rejected(tmp_path, line, expected):
    (tmp_path / "web.yaml").write_text(f"{MANIFEST_HEADER}  {line}\n")

    message = get_message(validate_arguments("instance_group", src=str(tmp_path)))

    assert message.startswith(f"{tmp_path}/web.yaml, document 1: spec.{expected}")


@pytest.mark.parametrize(
    "content", ["", " \n", "\ufeff", "# batch\n", "---\n", "null\n", "[]\n", "kind: List\nitems: []\n", "-\n"], ids=repr
)
def test_prune_rejects_a_file_with_no_document_among_others(tmp_path, content):
    (tmp_path / "web.yaml").write_text(MANIFEST_HEADER)
    (tmp_path / "batch.yaml").write_text(content)

    assert validate_arguments("instance_group", src=str(tmp_path)) is None
    assert f"{tmp_path}/batch.yaml" in get_message(validate_arguments("instance_group", src=str(tmp_path), prune=True))


def test_prune_rejects_an_empty_subdirectory_and_an_empty_definition_item(tmp_path):
    (tmp_path / "web.yaml").write_text(f"---\n{MANIFEST_HEADER}---\n")
    assert validate_arguments("instance_group", src=str(tmp_path), prune=True) is None
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/.gitkeep").touch()

    from_files = validate_arguments("instance_group", src=str(tmp_path), prune=True)
    from_data = validate_arguments("instance_group", definition=[yaml.safe_load(MANIFEST_HEADER), None], prune=True)

    assert f"{tmp_path}/shared is an empty directory" in get_message(from_files)
    assert "definition, item 2 is empty" in get_message(from_data)


@pytest.mark.parametrize(
    "line",
    [
        f"additionalUserData: echo {SECRET}",
        f"additionalUserData: [echo {SECRET}]",
        f"additionalUserData: [{{name: a, type: {SECRET}, content: b}}]",
        f"fileAssets: {SECRET}",
        f"fileAssets: [{{name: a, content: b, {SECRET}: c}}]",
        f"fileAssets: [{{name: a, content: b, isBase64: {SECRET}}}]",
        f"fileAssets: [{{name: a, content: *{SECRET}}}]",
        f"fileAssets: [{{name: a, content: !{SECRET} }}]",
        f"fileAssets: [{{name: a, content: {{{SECRET}: 1, {SECRET}: 2}}}}]",
        f"hooks: [{{execContainer: {{image: a, command: login {SECRET}}}}}]",
        f"hooks: [{{execContainer: {{image: a, environment: {{TOKEN={SECRET}}}}}}}]",
        f"containerd: password = {SECRET}",
        f"echo {SECRET} from: a misindented script",
        f"\n---\necho {SECRET}",
    ],
)
def test_a_malformed_secret_in_a_manifest_is_not_echoed(line):
    result = validate_arguments("instance_group", definition=f"{MANIFEST_HEADER}  {line}\n")

    assert get_message(result).startswith("definition, document ")
    assert SECRET not in json.dumps(result)


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("instance_group", {"additional_user_data": f"{SECRET}=="}),
        ("instance_group", {"additional_user_data": [{"name": "a", "type": SECRET, "content": "b"}]}),
        ("instance_group", {"file_assets": [{"name": "a", "content": 20270107}]}),
        ("instance_group", {"fileAssets": [{"name": "a", "content": SECRET}]}),
        ("instance_group", {"containerd": {"registryMirrors": {"a": f"https://me:{SECRET}@a"}}}),
        ("instance_group", {"roll": {"etcd": [[{"password": SECRET}]]}}),
        ("instance_group", {"roll": {"etcd": [{"endpoints": ["a"], "password": SECRET}]}, "min_size": "x"}),
        ("launch_config", {"userdata": SECRET}),
        ("launch_config", {"user_data": {"password": SECRET}}),
        ("asg_rolling_update", {"etcd": [[{"password": SECRET}]]}),
    ],
    ids=str,
)
def test_a_malformed_secret_option_is_redacted_in_message_and_invocation(module, arguments):
    result = validate_arguments(module, **arguments, **({} if module == "asg_rolling_update" else {"name": "web"}))

    assert get_message(result)
    assert result["invocation"]["module_args"]
    assert SECRET not in json.dumps(result)
    assert "20270107" not in json.dumps(result)
