"""Builds the collection, installs it offline and runs it from outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import ansible_test
import pytest

from tests import environments
from tests.lab import Group
from tests.lab.binaries import CHECKOUT

COLLECTION_PATH = "ansible_collections/nodeops/aws"


def run_command(*command, home, cwd=None, **env):
    env = {"PATH": environments.get_search_path(), "HOME": home, "LC_ALL": "C.UTF-8", **env}
    process = subprocess.run(command, cwd=cwd or home, env=env, input="", capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    home = tmp_path_factory.mktemp("build")
    run_command("ansible-galaxy", "collection", "build", CHECKOUT, home=home)
    return next(home.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def from_tarball(tarball, tmp_path_factory):
    return install_collection(tarball, tmp_path_factory.mktemp("tarball"))


@pytest.fixture
def from_git(tmp_path):
    """Install from a Git repository that contains the current work tree."""
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", f"--git-dir={tmp_path}/aws.git")
    run_command(*git, "init", "--bare", home=tmp_path)
    run_command(*git, "--work-tree=.", "add", ".", home=tmp_path, cwd=CHECKOUT)
    run_command(*git, "--work-tree=.", "commit", "--message=Everything", home=tmp_path, cwd=CHECKOUT)
    return install_collection(f"git+file://{tmp_path}/aws.git", tmp_path)


def install_collection(source, home):
    run_command("ansible-galaxy", "collection", "install", "--offline", "-p", "collections", source, home=home)
    return home / "collections"


def test_the_tarball_contains_the_product_and_no_tests(tarball):
    with tarfile.open(tarball) as archive:
        names = archive.getnames()
    assert {"requirements.txt", "awx/configure.yml", "playbooks/scale.yml", "permissions/iam-full.json"} <= set(names)
    assert not [name for name in names if name.startswith((".", "tests", "extensions", "playbooks/collections"))]
    assert not [name for name in names if "__pycache__" in name]


def read_runtime_files(collections_directory):
    collection = collections_directory / COLLECTION_PATH
    return {
        path.relative_to(collection): path.read_bytes()
        for directory in ("meta", "playbooks", "plugins", "roles")
        for path in (collection / directory).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.extended
def test_git_and_tarball_install_the_same_runtime_files(from_git, from_tarball):
    assert Path("playbooks/scale.yml") in read_runtime_files(from_git)
    assert read_runtime_files(from_git) == read_runtime_files(from_tarball)


def test_an_installed_collection_changes_the_instance_type(lab, from_tarball):
    env = {"ANSIBLE_COLLECTIONS_PATH": from_tarball}
    cluster = lab.create_kops_cluster(Group("nodes", 3))
    lab.workloads.create_deployment("web", 2)
    lab.observer.expect_limits(max_surge=2)
    change = {"cluster": cluster.name, "group": "nodes", "machine_type": "m5.large", "max_surge": "2"}

    process = lab.run_playbook("change_instance_type", change, diff=True, env=env)

    assert process.rc == 0, process.output
    assert process.output.count("machine_type: t3.medium -> m5.large") == 1
    assert process.output.index("Replace 3 nodes of nodes") < process.output.index("launching")
    assert re.search(r"1/3 replaced, about \d+ s left", process.output)
    assert "3/3 replaced" in process.output
    assert "WARNING" not in process.output
    assert [instance.type for instance in lab.list_instances()] == ["m5.large"] * 3


@pytest.mark.extended
def test_an_async_task_runs_from_its_own_payload(lab, from_tarball, tmp_path):
    cluster = lab.create_kops_cluster(Group("nodes", 0))
    task = {"nodeops.aws.instance_group": {"cluster": cluster.name, "name": "nodes", "machine_type": "m5.large"}}
    play = {
        "hosts": "localhost",
        "gather_facts": False,
        "tasks": [task | {"vars": {"ansible_async_dir": str(tmp_path)}, "async": 120, "poll": 1}],
    }
    (playbook := tmp_path / "async.yml").write_text(json.dumps([play]))

    process = lab.run_playbook(playbook, env={"ANSIBLE_COLLECTIONS_PATH": from_tarball})

    assert process.rc == 0, process.output
    assert lab.get_launch_data(cluster.get_asg_name())["InstanceType"] == "m5.large"


@pytest.mark.extended
def test_a_missing_library_is_named_with_the_command_that_installs_it(lab, tmp_path):
    venv.create(tmp_path)
    python = tmp_path / "bin" / "python"

    result = lab.run_playbook("status", {"cluster": "any", "ansible_python_interpreter": python})

    assert result.rc != 0
    assert f"Install it with: {python} -m pip install " in result.output
    assert "Traceback" not in result.output


def test_module_documentation_matches_the_argument_specs(from_tarball, tmp_path):
    sanity = Path(ansible_test.__file__).parent / "_util/controller/sanity/validate-modules"
    modules = [path.relative_to(CHECKOUT) for path in CHECKOUT.glob("plugins/modules/*.py")]
    options = ["--arg-spec", "--collection", COLLECTION_PATH, "--collection-version=0.2.0"]
    paths = {"PYTHONPATH": from_tarball, "ANSIBLE_COLLECTIONS_PATH": from_tarball}
    collection = from_tarball / COLLECTION_PATH

    report = run_command(
        sys.executable, sanity / "validate.py", *options, *modules, home=tmp_path, cwd=collection, **paths
    )

    assert report.strip() == ""


@pytest.mark.extended
def test_documentation_markup_and_references_are_valid(from_tarball, tmp_path):
    options = ["--plugin-docs", "--skip-rstcheck", "--validate-collection-refs=self"]
    assert (
        run_command("antsibull-docs", "lint-collection-docs", *options, from_tarball / COLLECTION_PATH, home=tmp_path)
        == ""
    )


def test_ansible_builder_accepts_the_execution_environment(tmp_path):
    run_command("ansible-builder", "create", "--file", CHECKOUT / "execution-environment.yml", home=tmp_path)
    assert (tmp_path / "context/_build/requirements.txt").read_text() == (CHECKOUT / "requirements.txt").read_text()


@pytest.mark.exhaustive
def test_galaxy_importer_accepts_the_tarball(tarball, tmp_path):
    shutil.copy(tarball, tmp_path)
    python = environments.get_bin_directory("importer") / "python"
    path = environments.get_search_path("importer")
    log = run_command(python, "-m", "galaxy_importer.main", tarball.name, home=tmp_path, PATH=path)
    assert "Importer processing completed successfully" in log
    assert "ERROR" not in log
