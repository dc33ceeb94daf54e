import subprocess

import pytest
import yaml

from tests.lab import Group
from tests.lab.binaries import CHECKOUT

SCENARIOS = CHECKOUT / "extensions" / "molecule"
# The migration needs control-plane hosts with real etcd members, and has tests of its own.
HOST_ROLES = {"backup_etcd", "control_plane", "migrate_to_multi_master", "repair_control_plane", "restore_etcd"}
ROLES = sorted(path.name for path in (CHECKOUT / "roles").iterdir() if path.name not in HOST_ROLES)
# test_groups_end_to_end.py, test_playbooks.py, test_export.py and rollout/test_interruption.py cover these roles.
EXHAUSTIVE_ROLES = {"abort", "add_group", "change_instance_type", "export", "remove_group", "resume", "scale", "status"}
CHANGED_SETTINGS = {"apply": ["MaxSize"], "scale": ["MinSize", "MaxSize", "DesiredCapacity"]}
SETUP_ARGUMENTS = {
    "remove_group": {"name": "spare", "min_size": 1, "max_size": 1},
    "rollback": {"names": ["nodes"], "machine_type": "m5.large", "roll": {"max_nodes": 1}},
    "rolling_update": {"names": ["nodes"], "machine_type": "m5.large"},
}


def get_max_surge(role):
    """Return the max_surge that the role's scenario passes, or None."""
    (play,) = yaml.safe_load((SCENARIOS / role / "converge.yml").read_text())
    variables = play["roles"][0]["vars"]
    return variables.get(f"{role}_roll_options", variables.get(f"{role}_options", {})).get("max_surge")


def build_case(role):
    marks = [pytest.mark.changes(*CHANGED_SETTINGS.get(role, ()))]
    if max_surge := get_max_surge(role):
        marks.append(pytest.mark.max_surge(max_surge))
    if role in EXHAUSTIVE_ROLES:
        marks.append(pytest.mark.exhaustive)
    return pytest.param(role, marks=marks)


def interrupt_roll(lab, cluster):
    lab.timings.boot = 2
    run = lab.start_module("asg_rolling_update", {"cluster": cluster.name, "replace_all": True})
    lab.wait_until(lambda: len(lab.list_instances()) > 3, "the surge")
    run.kill()
    for lease in lab.kube.list("leases"):  # Deleting the Lease avoids waiting for it to expire.
        if lease["metadata"]["name"].startswith("nodeops"):
            lab.kube.delete("namespaces/{namespace}/leases/{name}".format(**lease["metadata"]))


@pytest.mark.extended_variants
@pytest.mark.parametrize("role", [build_case(role) for role in ROLES])
def test_role_converges_and_is_idempotent(lab, role, tmp_path):
    cluster = lab.create_kops_cluster(Group("nodes", 3))
    lab.workloads.create_deployment("web", 2)
    if role in ("abort", "resume"):
        interrupt_roll(lab, cluster)
    if role in SETUP_ARGUMENTS:
        result = lab.run_module("instance_group", {"cluster": cluster.name, **SETUP_ARGUMENTS[role]})
        assert not result["failed"], result["msg"]
    lab.calls.clear()

    run = subprocess.run(
        ["molecule", "test", "--scenario-name", role],
        cwd=CHECKOUT,
        env=lab.process_env | {"HOME": str(tmp_path), "MOLECULE_EPHEMERAL_DIRECTORY": str(tmp_path), "NO_COLOR": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=180,
    )

    assert run.returncode == 0, run.stdout
    assert "All assertions passed" in run.stdout
    assert bool(lab.calls.writes) == (role not in ("export", "status"))
