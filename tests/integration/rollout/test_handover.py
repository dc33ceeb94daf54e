"""One operator's run stops, and another continues with only `status` and the command that it prints."""

import json
import shlex
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.integration.rollout.helpers import (
    CONFIG_MAPS,
    EVICT,
    ONE_ZONE,
    TERMINATE,
    ZONES,
    are_all_instances_updated,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    create_outdated_cluster,
    get_instance_ids,
    hook_nth_call,
    kill_at_call,
    patch_lease,
    read_record,
    run_rollout,
    start_rollout,
)
from tests.lab import IMAGE, NEWER_IMAGE, PARAMETER, Group

RESUME = {"state": "resumed"}


def get_status(lab, cluster):
    return assert_success(lab.run_module("instance_group_info", {"cluster": cluster.name}))


def start_change(lab, cluster, **options):
    return lab.start_module("instance_group", {"cluster": cluster.name, **options})


def run_shell_command(lab, command, home):
    env = lab.process_env | {"HOME": str(home), "USER": "bob"}
    process = subprocess.run(["sh", "-c", command], cwd=home, env=env, input="", capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def assert_nothing_to_resume(lab, cluster):
    assert lab.kube.list(CONFIG_MAPS, labelSelector="nodeops.aws/record=change") == []
    with lab.observer.assert_no_writes():
        assert not assert_rollout_succeeds(lab, cluster, **RESUME)["changed"]


def test_killed_roll_is_finished_from_another_home_at_its_original_max_surge(lab, tmp_path):
    lab.timings.boot = 0.2
    cluster = create_outdated_cluster(lab, 3, replicas=2, zones=ONE_ZONE)
    lab.observer.expect_limits(max_surge=1)
    log_file, env = tmp_path / "log", {"USER": "alice", "JOB_ID": "42", "NODEOPS_AWX_USER": "carol"}
    kill_at_call(lab, start_rollout(lab, cluster, env=env, max_surge=1, log_file=str(log_file)), EVICT)
    log_text = log_file.read_text()

    status = get_status(lab, cluster)
    [change] = status["changes"]
    assert (change["state"], change["options"]) == ("interrupted", {"max_surge": "1"})
    assert "by alice@" in status["table"] and "(AWX job 42, launched by carol)" in status["table"]
    assert change["next_command"] in status["table"]
    output = run_shell_command(lab, change["next_command"], tmp_path)

    assert "with max_surge=1" in output
    assert are_all_instances_updated(lab) and lab.get_sizes("nodes") == (3, 3, 3)
    assert log_file.read_text() == log_text
    assert_nothing_to_resume(lab, cluster)


@pytest.mark.exhaustive
def test_status_tells_a_running_change_from_one_stopped_by_sigint_or_on_another_host(lab):
    lab.timings.boot = 60
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    lab.observer.allow_violations("leftovers", "sizes")
    variables = {"cluster": cluster.name, "awx_user_name": "carol"}
    playbook = lab.start_playbook("rolling_update", variables)
    playbook.wait_for_output("launching 1 extra")
    [change] = get_status(lab, cluster)["changes"]
    assert (change["state"], change["next_command"], change["started_by"]["awx_user"]) == ("running", None, "carol")
    assert "is locked by" in run_rollout(lab, cluster, **RESUME)["msg"]

    playbook.signal(signal.SIGINT)
    lab.wait_until(lambda: read_record(lab, "change")[1]["outcome"], "the outcome")
    assert get_status(lab, cluster)["changes"][0]["state"] == "cancelled"

    run = start_rollout(lab, cluster, **RESUME)
    lab.wait_until(lambda: [record["outcome"] for record in list_change_records(lab)] == [None], "the resumed run")
    run.kill()
    patch_lease(lab, {"metadata": {"annotations": {"nodeops.aws/process": "another-host 1"}}})
    [change] = get_status(lab, cluster)["changes"]
    assert (change["state"], change["started_by"]["awx_user"]) == ("interrupted", "carol")
    assert change["last_run_by"]["awx_user"] is None


def list_change_records(lab):
    items = lab.kube.list(CONFIG_MAPS, labelSelector="nodeops.aws/record=change")
    return [json.loads(item["data"]["record"]) for item in items]


@pytest.mark.exhaustive
def test_pods_that_fail_on_new_nodes_are_named_and_the_advised_rollback_restores_them(lab, tmp_path):
    lab.timings.boot = 0.2
    cluster = lab.create_kops_cluster(Group("nodes", 1, zones=ONE_ZONE), Group("idle", 0), Group("other", 0))
    for name in ("web", "api"):
        lab.workloads.create_deployment(name, 2)
    assert_success(change_group(lab, cluster, name="other", machine_type="m5.large"))
    lab.failures.fail_readiness_probes(lambda _, instance: instance.image == NEWER_IMAGE)

    result = change_group(lab, cluster, names=["nodes", "idle"], image=NEWER_IMAGE, roll={"ready_timeout": 3})

    for name in ("web", "api"):
        assert f"Deployment default/{name} (1 of 2 pods serving)" in result["msg"]
    [change] = get_status(lab, cluster)["changes"]
    assert (change["state"], change["next_playbook"]) == ("failed", "rollback")
    assert result["msg"].endswith(change["next_command"]) and "group=idle,nodes" in change["next_command"]
    run_shell_command(lab, change["next_command"].replace("-e group=idle,nodes", "") + " -e ready_timeout=60", tmp_path)
    assert [instance.image for instance in lab.list_instances()] == [IMAGE]
    assert lab.get_launch_data(cluster.get_asg_name("idle"))["ImageId"] == IMAGE
    assert lab.get_launch_data(cluster.get_asg_name("other"))["InstanceType"] == "m5.large"
    with lab.observer.assert_no_writes():
        assert not assert_success(change_group(lab, cluster, state="rolled_back", roll={}))["changed"]
    assert_nothing_to_resume(lab, cluster)


@pytest.mark.exhaustive
def test_undone_failure_stays_in_the_status_until_it_is_aborted(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    image = lab.failures.create_broken_image()
    assert change_group(lab, cluster, name="nodes", image=image, roll={"ready_timeout": 1})["failed"]

    status = get_status(lab, cluster)
    [change] = status["changes"]
    assert (change["state"], change["next_playbook"]) == ("failed", "abort")
    assert "to join the cluster" in change["cause"] and "The change was undone" in status["table"]
    with lab.observer.assert_no_writes():
        assert not assert_rollout_succeeds(lab, cluster, **RESUME)["changed"]
        assert assert_rollout_succeeds(lab, cluster, state="aborted", check=True)["changed"]
    assert assert_rollout_succeeds(lab, cluster, state="aborted")["changed"]
    assert_nothing_to_resume(lab, cluster)


@pytest.mark.exhaustive
def test_commands_are_never_stored_and_must_be_given_again(lab, tmp_path):
    lab.timings.boot = 0.2
    cluster = create_outdated_cluster(lab, 2, replicas=2, zones=ONE_ZONE)
    first_ids, stop_at = get_instance_ids(lab), datetime.now(UTC) + timedelta(hours=1)
    gate = ["sh", "-c", "echo hunter2; exit 1"]
    options = {"gate_command": gate, "ready_timeout": 3, "max_nodes": 1, "allow_unmanaged_pods": True}
    result = run_rollout(lab, cluster, **options, stop_at=f"{stop_at:%H:%M}Z")
    assert "hunter2" in result["msg"] and "hunter2" not in json.dumps(lab.kube.list(CONFIG_MAPS))

    [change] = get_status(lab, cluster)["changes"]
    assert {"gate_command=COMMAND", "allow_unmanaged_pods=true"} <= set(shlex.split(change["next_command"]))
    assert change["options"]["stop_at"] == f"{stop_at:%Y-%m-%dT%H:%M}:00+00:00"
    message = assert_rollout_rejected(lab, cluster, **RESUME, stop_at="2020-01-01T00:00Z")
    assert "run resume again with gate_command" in message and "which has passed" in message
    result = assert_rollout_succeeds(lab, cluster, **RESUME, gate_command=["touch", tmp_path / "ran"], ready_timeout=60)

    assert (tmp_path / "ran").exists() and "allow_unmanaged_pods" in str(result["warnings"])
    assert len(first_ids & get_instance_ids(lab)) == 1
    assert_nothing_to_resume(lab, cluster)


CHANGES = {
    "type": {"name": "nodes", "machine_type": "m5.large", "roll": {"max_surge": 1}},
    "zones": {"name": "nodes", "zones": [ZONES[1]], "roll": {"max_surge": 1}},
    "shrink": {"name": "nodes", "min_size": 1, "max_size": 1},
    "deletion": {"name": "nodes", "state": "absent"},
    "replace_all": {"name": "nodes", "roll": {"max_surge": 1, "replace_all": True}},
}


@pytest.mark.exhaustive
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
@pytest.mark.parametrize("kill_point", ["create configmaps", TERMINATE, "delete configmaps"])
@pytest.mark.parametrize("kind", CHANGES)
def test_resume_finishes_each_kind_of_change(lab, kind, kill_point):
    """The kill points follow the change record, the first termination, and the deletion of the journal."""
    lab.timings.boot = 0.2
    cluster = lab.create_kops_cluster(Group("nodes", 2, zones=ONE_ZONE), Group("other", 1))
    lab.workloads.create_deployment("web", 2)
    lab.observer.expect_limits(max_surge=1) if "roll" in CHANGES[kind] else None
    old_ids = get_instance_ids(lab, cluster.get_asg_name())
    kill_at_call(lab, start_change(lab, cluster, **CHANGES[kind]), kill_point)

    assert assert_rollout_succeeds(lab, cluster, **RESUME)["changed"]

    assert len(lab.calls.filter_by_action(TERMINATE)) == (1 if kind == "shrink" else len(old_ids))
    if kind != "replace_all":
        with lab.observer.assert_no_writes():
            assert not assert_success(change_group(lab, cluster, **CHANGES[kind]))["changed"]
    assert_nothing_to_resume(lab, cluster)


@pytest.mark.exhaustive
@pytest.mark.parametrize("roll", [{"roll": {}}, {}], ids=["journaled", "unjournaled"])
def test_resume_finishes_a_half_written_definition(lab, roll):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    options = {"name": "nodes", "taints": ["dedicated=batch:PreferNoSchedule"], **roll}
    run = start_change(lab, cluster, **options)
    run.kill_at_write(1, False, lambda call: call.action == "CreateLaunchTemplateVersion")
    assert run.wait().killed, run.output
    assert_rollout_succeeds(lab, cluster, **RESUME)
    with lab.observer.assert_no_writes():
        assert assert_success(change_group(lab, cluster, **options))["instance_groups"][0]["changes"] == []
    assert_nothing_to_resume(lab, cluster)


@pytest.mark.exhaustive
def test_resume_keeps_the_image_that_a_parameter_resolved_to_and_never_stores_user_data(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    parts = [{"name": "extra.sh", "type": "text/x-shellscript", "content": "echo hunter2"}]
    kill_at_call(
        lab, start_change(lab, cluster, name="nodes", additional_user_data=parts, roll={}), "create configmaps"
    )
    assert "hunter2" not in json.dumps(lab.kube.list(CONFIG_MAPS))
    assert "additional_user_data was not written" in assert_rollout_rejected(lab, cluster, **RESUME)

    kill_at_call(lab, start_change(lab, cluster, name="nodes", image=f"ssm:{PARAMETER}", roll={}), "create configmaps")
    lab.cloud.parameters[PARAMETER] = lab.failures.create_broken_image()
    assert_rollout_succeeds(lab, cluster, **RESUME)
    assert are_all_instances_updated(lab)
    assert_nothing_to_resume(lab, cluster)


@pytest.mark.exhaustive
def test_approved_change_is_resumed_only_with_the_approved_definition(lab):
    lab.timings.boot = 0.2
    cluster = lab.create_kops_cluster(Group("nodes", 2, zones=ONE_ZONE))
    options = {"name": "nodes", "machine_type": "m5.large", "node_labels": {"a": "b"}, "roll": {"max_surge": 1}}
    plan_id = assert_success(change_group(lab, cluster, **options, check=True))["plan_id"]
    kill_at_call(lab, start_change(lab, cluster, **options, plan_id=plan_id), TERMINATE)
    assert_rollout_succeeds(lab, cluster, **RESUME, check=True)

    assert_success(change_group(lab, cluster, name="nodes", image=NEWER_IMAGE))

    assert "was approved with a plan_id" in assert_rollout_rejected(lab, cluster, **RESUME)
    assert_rollout_succeeds(lab, cluster, state="aborted")


@pytest.mark.exhaustive
def test_paused_change_keeps_its_gate_through_an_abort(lab):
    lab.timings.boot = 0.2
    cluster = lab.create_kops_cluster(Group("nodes", 3, zones=ONE_ZONE), Group("other", 0))
    roll = {"max_surge": 1, "max_nodes": 1, "gate_command": "true"}
    result = assert_success(change_group(lab, cluster, name="nodes", zones=[ZONES[1]], roll=roll))
    assert [len(result[key]) for key in ("replaced", "removed", "at_risk", "outdated")] == [1, 0, 0, 2]
    assert "Finishing it replaces all other outdated nodes" in get_status(lab, cluster)["table"]

    assert_rollout_succeeds(lab, cluster, state="aborted")

    [change] = get_status(lab, cluster)["changes"]
    assert (change["state"], change["options"]) == ("paused", {"max_surge": "1"})
    assert "run resume again with gate_command" in assert_rollout_rejected(lab, cluster, **RESUME)
    assert assert_rollout_succeeds(lab, cluster, **RESUME, gate_command="true")["outdated"] == []
    assert_nothing_to_resume(lab, cluster)


@pytest.mark.exhaustive
def test_resumed_change_to_a_broken_image_is_reverted(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1))
    run = start_change(lab, cluster, name="nodes", image=lab.failures.create_broken_image(), roll={})
    lab.wait_until(lambda: len(lab.list_instances()) == 2, "the surge")
    run.kill()
    assert "previous definition of nodes was restored" in run_rollout(lab, cluster, **RESUME, ready_timeout=1)["msg"]
    assert lab.get_launch_data(cluster.get_asg_name())["ImageId"] == IMAGE


@pytest.mark.exhaustive
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_resume_refuses_a_shrink_of_a_group_that_has_been_scaled_up_since(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 2, zones=ONE_ZONE))
    lab.workloads.create_deployment("web", 2)
    kill_at_call(lab, start_change(lab, cluster, **CHANGES["shrink"]), EVICT)
    assert_success(change_group(lab, cluster, name="nodes", min_size=3, max_size=3))
    assert "has been scaled up since" in assert_rollout_rejected(lab, cluster, **RESUME)
    assert_rollout_succeeds(lab, cluster, state="aborted")
    assert lab.get_sizes(cluster.get_asg_name()) == (3, 3, 3)


@pytest.mark.exhaustive
@pytest.mark.max_surge(2)
def test_two_unfinished_changes_are_resumed_in_turn_with_their_own_options(lab):
    lab.timings.boot = 0.2
    cluster = lab.create_plain_cluster(Group("web", 2, zones=ONE_ZONE), Group("batch", 2, zones=ONE_ZONE))
    old_ids = get_instance_ids(lab, "batch")
    for options in ({"instance_groups": ["web"]}, {"instance_groups": ["batch"], "max_nodes": 1}):
        run = start_rollout(lab, cluster, **options, replace_all=True, max_surge=1)
        hook_nth_call(lab, "UpdateAutoScalingGroup", lambda _, run=run: run.kill())
        run.wait()
    assert [change["groups"] for change in get_status(lab, cluster)["changes"]] == [["web"], ["batch"]]
    assert len(assert_rollout_succeeds(lab, cluster, **RESUME)["replaced"]) == 3
    assert len(old_ids & get_instance_ids(lab, "batch")) == 1
    assert_nothing_to_resume(lab, cluster)
