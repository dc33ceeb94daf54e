import json
import os

import pytest
import yaml
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._manifests import documents, reader

MANIFEST_HEADER = "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata:\n  name: web\nspec:\n"
VALID_MANIFEST = (
    MANIFEST_HEADER + "  role: Node\n  minSize: 2\n  maxInstanceLifetime: 48h\n  nodeLabels:\n    tier: web\n"
)
SPEC = {"role": "Node", "minSize": 2, "maxInstanceLifetime": "48h0m0s", "nodeLabels": {"tier": "web"}}
DOCUMENT = yaml.safe_load(VALID_MANIFEST)
OTHER_KINDS = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\n---\napiVersion: v1\nkind: ConfigMap\n"
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.fixture
def read_specs(tmp_path):
    def read_specs(content):
        (tmp_path / "web.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return [manifest.spec for manifest in reader.read_path(str(tmp_path), "prod")]

    return read_specs


@pytest.mark.parametrize(
    "content",
    [
        VALID_MANIFEST,
        VALID_MANIFEST.replace("\n", "\r\n"),
        VALID_MANIFEST.encode("utf-8-sig"),
        VALID_MANIFEST.encode("utf-16"),
        f"# ours\n---\n---\n{OTHER_KINDS}---\n{VALID_MANIFEST}...\n",
        VALID_MANIFEST.replace("minSize: 2", 'minSize: "2"  # why').replace("kops.k8s.io/", "kops/"),
        VALID_MANIFEST + "  taints: []\n  maxPrice: ''\n",
        VALID_MANIFEST.replace("metadata:\n", "metadata:\n  creationTimestamp: null\n"),
        VALID_MANIFEST.replace("  role: Node\n", "  <<: {role: Node, minSize: 9}\n"),
        json.dumps(DOCUMENT, indent="\t"),
        json.dumps([DOCUMENT]),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [DOCUMENT]}),
    ],
)
def test_encoding_and_syntax_variants_parse_to_the_same_spec(read_specs, content):
    assert read_specs(content) == [SPEC]


def test_labels_that_look_like_other_types_stay_strings(read_specs):
    [spec] = read_specs(MANIFEST_HEADER + "  nodeLabels: {a: on, b: 1.10, c: 007, d: 2024-01-01, no: '', f: 1e3}\n")

    assert spec["nodeLabels"] == {"a": "on", "b": "1.10", "c": "007", "d": "2024-01-01", "no": "", "f": "1e3"}


def test_label_values_already_converted_by_yaml_are_rejected():
    document = DOCUMENT | {"spec": {"nodeLabels": {"gpu": True, "version": 1.1}}}

    with pytest.raises(PreconditionError) as caught:
        reader.read_definition(document, "prod")

    assert [error.split(" was read")[0] for error in caught.value.errors] == [
        "definition: spec.nodeLabels.gpu",
        "definition: spec.nodeLabels.version",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            VALID_MANIFEST + "  maxsize: 3\n",
            r"web.yaml, document 1: spec.maxsize is not a known field. Did you mean maxSize",
        ),
        (VALID_MANIFEST + "  minSize: 3\n", r"web.yaml, document 1, line 11: the key minSize is given twice"),
        (VALID_MANIFEST + "  maxSize: 010\n", r"spec.maxSize is '010'"),
        (VALID_MANIFEST + "  taints: [a=b:NoSchedul]\n", r"spec.taints\[0\] is 'a=b:NoSchedul'"),
        (VALID_MANIFEST + "  subnets: us-east-1a\n", r"spec.subnets is 'us-east-1a'. Give a list"),
        (VALID_MANIFEST + "  image: {{ image }}\n", r"Render any {{ template }} first"),
        (VALID_MANIFEST + "  image: !vault x\n", r"the tag !vault"),
        (VALID_MANIFEST + "  image: &a [*a]\n", r"names no earlier anchor"),
        (VALID_MANIFEST + "\tmaxSize: 3\n", r"line 11 is not valid YAML.* Look for a tab"),
        (VALID_MANIFEST.replace("apiVersion: ", "apiVersion:\xa0"), r"Look for a non-breaking space"),
        (f"```yaml\n{VALID_MANIFEST}```\n", r"line 1 is not valid YAML.* Look for a Markdown fence"),
        (
            f"{VALID_MANIFEST}---\n" + yaml.safe_dump({"kind": "List", "item": [DOCUMENT]}),
            r"document 2: items is missing",
        ),
        (VALID_MANIFEST.replace("InstanceGroup", "InstanceGrup"), r"kind is 'InstanceGrup'"),
        (
            VALID_MANIFEST.replace("  name: web", "  name: web\n  labels: {kops.k8s.io/cluster: test}"),
            r"labelled for cluster test",
        ),
        (f"{VALID_MANIFEST}---\n{VALID_MANIFEST}", r"document 2: group web is also in"),
        (VALID_MANIFEST.encode() + b"# caf\xe9\n", r"Save it as UTF-8"),
        ("# nothing\n", r"contains no InstanceGroup"),
        ("[" * 30 + "]" * 30, r"nested more than 20 deep"),
        ("a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 30)), r"nested more than 20 deep"),
        (ALIAS_BOMB, r"more than 100000 values"),
        (VALID_MANIFEST + "#" * documents.MAX_BYTES, r"larger than 1024 KiB"),
    ],
    ids=lambda value: value[:24] if len(value) < 90 else "",
)
def test_an_invalid_file_is_rejected_with_location_and_cause(read_specs, content, message):
    with pytest.raises(PreconditionError, match=message):
        read_specs(content)


def test_errors_of_all_files_are_aggregated_and_quote_no_user_data(tmp_path):
    (tmp_path / "a.yaml").write_text(MANIFEST_HEADER + "  additionalUserData:\n  - content: 'TOKEN=hunter22\n")
    (tmp_path / "b.json").write_text(json.dumps(DOCUMENT | {"spec": {"minSize": -1}}))
    (tmp_path / ".hidden.yaml").write_text("{")
    (tmp_path / "README.md").write_text("{")

    with pytest.raises(PreconditionError) as caught:
        reader.read_path(str(tmp_path), "prod")

    assert len(caught.value.errors) == 2
    assert "hunter22" not in str(caught.value)


def test_json_may_escape_any_character(tmp_path):
    tags = {"Owner": "caf\xe9 \U0001f680", "Literal": "\\ud83d\\ude80"}
    (tmp_path / "web.json").write_text(json.dumps(DOCUMENT | {"spec": {"cloudLabels": tags}}))

    assert [manifest.spec for manifest in reader.read_path(str(tmp_path), "prod")] == [{"cloudLabels": tags}]


@pytest.fixture
def linked_directory(tmp_path):
    """A cluster's directory with one group of its own, and one that it shares through a symlink."""
    for name in ("web", "shared"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "group.yaml").write_text(VALID_MANIFEST.replace("name: web", f"name: {name}"))
    (tmp_path / "web/common").symlink_to("../shared")
    return tmp_path / "web"


def test_a_linked_directory_is_read_once(linked_directory):
    (linked_directory / "common/back").symlink_to(linked_directory)

    assert [manifest.name for manifest in reader.read_path(str(linked_directory), "prod")] == ["shared", "web"]


def test_a_broken_link_is_rejected(linked_directory):
    (linked_directory / "../shared").rename(linked_directory / "../moved")

    with pytest.raises(PreconditionError, match="common is a broken symlink"):
        reader.read_path(str(linked_directory), "prod")


def test_an_unreadable_directory_is_rejected(linked_directory, monkeypatch):
    def scandir(path, original_scandir=os.scandir):  # since root can read anything
        if path.endswith("common"):
            raise PermissionError(13, "Permission denied", path)
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)

    with pytest.raises(PreconditionError, match="common: Permission denied"):
        reader.read_path(str(linked_directory), "prod")
