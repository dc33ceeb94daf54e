"""The clusters that `make lab` leaves running."""

import re
import subprocess
import sys

import pytest

from tests.lab.__main__ import create_cluster, parse_options
from tests.lab.binaries import CHECKOUT
from tests.lab.processes import ChildProcess, wait_until


def read_first_migration_command(cluster_name):
    command = re.search(r"^```\w+\n(.*?)^```", (CHECKOUT / "docs/multi-master.md").read_text(), re.M | re.S)[1]
    return command.replace("prod.example.com", cluster_name).strip()


def run_commands(script, directory, env):
    process = subprocess.run(["sh", "-ec", script], cwd=directory, env=env, input="", capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.extended
def test_migration_guide_previews_on_the_default_cluster(lab, tmp_path):
    command = read_first_migration_command(create_cluster(lab, parse_options([])).name)
    with lab.observer.assert_no_writes():
        output = run_commands(command, tmp_path, lab.process_env | {"HOME": str(tmp_path)})
    assert "From 1 to 3 control-plane nodes" in output


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("options", "cluster_name", "variables"),
    [([], "lab.example.com", ""), (["--hosts", "1"], "plain", " -e control_plane_hosts=control_plane")],
)
def test_printed_lines_set_up_a_whole_migration(options, cluster_name, variables, tmp_path):
    process = ChildProcess([sys.executable, "-m", "tests.lab", "--boot=1", *options], tmp_path / "log", cwd=CHECKOUT)
    try:
        wait_until(lambda: "Ctrl-C" in process.output or not process.running, "the lab", 300)
        assert process.running, process.output
        command = read_first_migration_command(cluster_name).replace(" --check", variables)
        run_commands(
            f"{process.output}{command}",
            tmp_path,
            {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"},
        )
        process.process.terminate()
        process.process.wait(60)
        assert process.output.rstrip().endswith("Violations: none"), process.output
    finally:
        process.kill()
