"""A failed write of an event is a warning."""

import json
import subprocess
import sys

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.progress import EVENTS_VARIABLE, Progress


@pytest.mark.parametrize("failing", ["log_file", "the events file"])
def test_a_full_disk_warns_once_and_leaves_the_other_file_complete(failing, tmp_path, monkeypatch):
    working_file = tmp_path / "events"
    working_file.touch()
    paths = dict.fromkeys(("log_file", "the events file"), str(working_file)) | {failing: "/dev/full"}
    monkeypatch.setenv(EVENTS_VARIABLE, paths["the events file"])
    progress = Progress(paths["log_file"])

    progress.report_event("drain", "first")
    progress.report_event("drain", "second")

    [warning] = progress.warnings
    assert f"Cannot write {failing} /dev/full: No space left on device" in warning
    assert [json.loads(line)["message"] for line in working_file.read_text().splitlines()] == ["first", "second"]


def test_the_event_after_a_partial_write_starts_a_new_line(tmp_path):
    # A subprocess, because the file size limit applies to every file of the process.
    script = """
import resource, sys
from ansible_collections.nodeops.aws.plugins.module_utils._common.progress import Progress
progress, limits = Progress(sys.argv[1]), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
progress.report_event("drain", "first")
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
progress.report_event("drain", "second")
"""
    env = {"PYTHONPATH": ":".join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "log"], env=env, check=True)

    partial_line, line = (tmp_path / "log").read_text().splitlines()
    assert (len(partial_line), json.loads(line)["message"]) == (10, "second")
