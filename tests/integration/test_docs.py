"""Runs the manual's examples under the shipped permissions, and checks its links and generated reference."""

import importlib
import re
import subprocess

import pytest
import yaml
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from tests import reference
from tests.lab import Group
from tests.lab.binaries import CHECKOUT

README = CHECKOUT / "README.md"
PAGES = [README, *sorted(CHECKOUT.glob("docs/**/*.md"))]
TASK_PAGES = sorted(CHECKOUT.glob("docs/tasks/*.md"))
CHANGED_SETTINGS = {"apply": ["MaxSize"], "scale": ["MinSize", "MaxSize", "DesiredCapacity"], "use-roles": ["MaxSize"]}
EXPECTED_WARNINGS = {
    "nodeops.aws.add_group .*g4dn": "Group gpu: kops installs no GPU driver",
    "nodeops.aws.rollback": "Group nodes: .* `kops rolling-update cluster` would replace them",
}
"""By a pattern of the command. Nothing else may be written to stderr."""


def remove_expected_warnings(command, stderr):
    for command_pattern, warning in EXPECTED_WARNINGS.items():
        if re.search(command_pattern, command):
            stderr = re.sub(rf"\[WARNING\]: {warning}.*\n", "", stderr)
    return stderr


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def list_commands(page):
    """Yield each command of the page's `sh` blocks, prefixed with the variable assignments that precede it."""
    assignments = []
    for line in "".join(extract_code_blocks(page, "sh")).replace("\\\n", "").splitlines():
        if re.fullmatch(r"[A-Z]+=\S+", line):
            assignments.append(line)
        else:
            yield "; ".join([*assignments, line])


def build_page_case(page):
    marks = [pytest.mark.changes(*CHANGED_SETTINGS.get(page.stem, ()))]
    if limits := re.findall(r"max_surge=(\d+)(?![\d%])", " ".join(list_commands(page))):
        marks.append(pytest.mark.max_surge(max(map(int, limits))))
    return pytest.param(page, marks=marks, id=page.stem)


@pytest.mark.parametrize("page", [build_page_case(page) for page in TASK_PAGES])
def test_examples_run_as_written_with_least_privilege(lab, page, tmp_path):
    lab.create_kops_cluster(
        Group("nodes", 3), Group("batch", 2, zones=("us-east-1b", "us-east-1c")), name="prod.example.com"
    )
    lab.workloads.create_daemon_set("aws-node-termination-handler", wait=False)
    lab.workloads.create_deployment("web", 2)
    preview_env = lab.permissions.create_preview_env()
    for block in extract_code_blocks(page, "yaml"):
        file = tmp_path / block.splitlines()[0].removeprefix("# ")
        file.parent.mkdir(exist_ok=True)
        file.write_text(block)

    assert list(list_commands(page))
    for command in list_commands(page):
        is_preview = "--check" in command or re.search(r"nodeops\.aws\.(status|export)", command)
        env = lab.process_env | {"HOME": str(tmp_path)} | (preview_env if is_preview else {})

        process = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=env, input="", capture_output=True, text=True)

        stderr = remove_expected_warnings(command, process.stderr)
        assert (process.returncode, stderr) == (0, ""), f"{command}\n{process.stdout}{process.stderr}"
        assert lab.permissions.denials == [], command
        for timeline_file in re.findall(r"timeline_file=(\S+)", command):
            assert 'class="drain" style' in (tmp_path / timeline_file).read_text()
        lab.wait_until_idle()


def test_the_readmes_preview_is_what_its_command_prints(lab, tmp_path):
    lab.create_kops_cluster(Group("nodes", 3), name="prod.example.com")
    (command,) = (block for block in extract_code_blocks(README, "console") if block.startswith("ansible-playbook"))
    env = lab.process_env | {"HOME": str(tmp_path)}

    process = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=env, input="", capture_output=True, text=True)

    expected, actual = (
        re.sub(r"i-\w{17}|plan-[\w-]+", "ID", text) for text in (extract_code_blocks(README, "text")[0], process.stdout)
    )
    assert expected in actual


@pytest.mark.parametrize("name", reference.PUBLIC_MODULES)
def test_a_modules_examples_match_its_argument_spec(name):
    module = importlib.import_module(f"ansible_collections.nodeops.aws.plugins.modules.{name}")
    tasks = yaml.safe_load(module.EXAMPLES)
    examples = [task[f"nodeops.aws.{name}"] for task in tasks if f"nodeops.aws.{name}" in task]
    errors = []

    def validate(_, argument_spec, supports_check_mode, **rules):
        for example in examples:
            errors.extend(ArgumentSpecValidator(argument_spec, **rules).validate(example).error_messages)
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(AnsibleModule, "__init__", validate)
        module.main()

    assert examples
    assert errors == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_links_every_page():
    readme = README.read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(CHECKOUT)})" not in readme] == []


def test_the_reference_is_current():
    stale = [path for path, text in reference.render_pages().items() if (CHECKOUT / path).read_text() != text]
    assert stale == [], "Run `make docs`."
