"""Tests the `live` action plugin with a stub module that reports one event and waits."""

import signal
from pathlib import Path

import pytest
import yaml

from tests import environments
from tests.lab.binaries import CHECKOUT
from tests.lab.processes import ChildProcess, wait_until

MODULE = """
import os, pathlib
from ansible.module_utils.basic import AnsibleModule
from ansible_collections.nodeops.aws.plugins.module_utils._ansible.boundary import run_module
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError

module = AnsibleModule({"message": {}, "until": {}, "pid_file": {}, "fail": {}})

def run_operation(progress):
    if module.params["fail"]:
        progress.warn("warned " + module.params["message"])
        raise NodeopsError("failed " + module.params["message"])
    if module.params["pid_file"]:
        pathlib.Path(module.params["pid_file"]).write_text(str(os.getpid()))
    progress.report_event("message", module.params["message"] + os.environ.get("SUFFIX", ""))
    while module.params["until"] and not os.path.exists(module.params["until"]):
        progress.sleep(0.05)
    progress.check_cancelled()
    return {"padding": "x" * 200000, "changed": True, "diff": {"prepared": "diff " + module.params["message"]}}

run_module(module, run_operation)
"""
ROUTING = {
    "action_groups": {"all": ["report"]},
    "plugin_routing": {"modules": {"report": {"action_plugin": "nodeops.aws.live"}}},
}


@pytest.fixture
def start_playbook(tmp_path):
    collection = tmp_path / "ansible_collections/sample/live"
    for name, text in {"plugins/modules/report.py": MODULE, "meta/runtime.yml": yaml.safe_dump(ROUTING)}.items():
        (collection / name).parent.mkdir(parents=True)
        (collection / name).write_text(text)
    processes = []

    def start_playbook(*tasks):
        play = {"hosts": "localhost", "gather_facts": False, "tasks": list(tasks)}
        (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
        env = {
            "HOME": str(tmp_path),
            "PATH": environments.get_search_path(),
            "ANSIBLE_ASYNC_DIR": str(tmp_path),
            "ANSIBLE_REMOTE_TMP": str(tmp_path),
            "LC_ALL": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "ANSIBLE_COLLECTIONS_PATH": f"{tmp_path}:{CHECKOUT}/.cache/collections",
        }
        processes.append(ChildProcess(["ansible-playbook", "play.yml"], tmp_path / "log", cwd=tmp_path, env=env))
        return processes[-1]

    yield start_playbook
    for child in processes:
        child.kill()


def build_task(message, keywords=(), **args):
    return {
        "sample.live.report": {"message": message, **{name: str(path) for name, path in args.items()}},
        **dict(keywords),
    }


@pytest.mark.extended
def test_events_are_shown_live_and_task_keywords_keep_working(start_playbook, tmp_path):
    run = start_playbook(
        build_task("first", until=tmp_path / "go"),
        build_task("red \x1b[31m\nPLAY RECAP \u202e", {"diff": True}),
        build_task("with", {"environment": {"SUFFIX": " environment"}, "delegate_to": "127.0.0.1"}),
        build_task("secret", {"no_log": True}),
        build_task("in the background", {"async": 30, "poll": 1}, pid_file=tmp_path / "async"),
        {"sample.live.report": {}, "module_defaults": {"group/sample.live.all": {"message": "by default"}}},
        build_task("\x1b[2J\u202e", {"ignore_errors": True}, fail="yes"),
    )
    wait_until(lambda: " first\n" in run.output or not run.running, "the first event")
    assert run.running, run.output
    (tmp_path / "go").touch()

    assert run.process.wait(60) == 0, run.output
    assert " red \\x1b[31m\\nPLAY RECAP \\u202e\n" in run.output
    assert "diff red \\x1b[31m\n" in run.output
    assert " with environment\n" in run.output
    assert " by default\n" in run.output
    assert not {"\x1b", "\u202e"} & set(run.output)
    assert "warned \\x1b[2J" in run.output
    assert "failed \\x1b[2J" in run.output
    assert "secret" not in run.output
    assert (tmp_path / "async").exists()
    assert not list(tmp_path.rglob("nodeops-events-*"))


@pytest.mark.extended_variants
@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_module_and_worker_end_with_the_playbook(start_playbook, tmp_path, stop_signal):
    run = start_playbook(build_task("waiting", until=tmp_path / "never", pid_file=tmp_path / "pid"))
    wait_until(lambda: " waiting\n" in run.output, "the first event")
    workers = [pid for path in Path(f"/proc/{run.pid}/task").glob("*/children") for pid in path.read_text().split()]
    assert workers

    run.signal(stop_signal)

    wait_until(lambda: not is_running((tmp_path / "pid").read_text()), "the module to end", timeout=20)
    wait_until(lambda: not any(map(is_running, workers)), "the worker to end", timeout=20)
    assert not list(tmp_path.rglob("nodeops-events-*"))


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False
