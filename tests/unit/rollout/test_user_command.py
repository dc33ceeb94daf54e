import os
from pathlib import Path

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.user_command import run_user_command


def run_script(script, timeout=30, is_cancelled=lambda: False, directory=None):
    environment = {"PATH": os.environ["PATH"], "API_TOKEN": "hunter2-hunter2"}
    return run_user_command(["sh", "-c", script], environment, directory, timeout, is_cancelled)


@pytest.mark.parametrize(
    ("script", "is_success", "description"),
    [
        ("true", True, "exited with 0"),
        ("echo a; echo b >&2; exit 2", False, "exited with 2: a | b"),
        (r"printf '\033[2J\377'", True, "exited with 0: \\x1b[2J\N{REPLACEMENT CHARACTER}"),
        ("echo $API_TOKEN https://me:pw@host", True, "exited with 0: <redacted> https://<redacted>@host"),
        ("kill -9 $$", False, "was killed by signal 9"),
        ("read line", False, "exited with 1"),
        ("exec >&- 2>&-; sleep 0.1", True, "exited with 0"),
    ],
)
def test_outcome_has_the_status_and_printable_output(script, is_success, description):
    outcome = run_script(script)
    assert (outcome.is_success, outcome.description) == (is_success, description)


def test_long_output_is_cut_to_its_end():
    description = run_script("seq 100000").description
    assert description.endswith("99999 | 100000") and len(description) < 600


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_timeout_or_cancellation_ends_a_process_group_that_ignores_sigterm(tmp_path, is_cancelled):
    pid_file = tmp_path / "pid"
    script = "trap '' TERM; sleep 60 & echo $! > pid; wait"
    outcome = run_script(script, 30 if is_cancelled else 0.5, lambda: is_cancelled and pid_file.exists(), tmp_path)
    assert outcome.description == ("was cancelled" if is_cancelled else "was killed after command_timeout=0.5")
    assert not outcome.is_success
    pid = int(pid_file.read_text())
    assert not all(is_running(pid) for _ in range(20000))  # SIGKILL is delivered asynchronously.
