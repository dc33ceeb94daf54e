"""Gates, hooks, stop_at and max_node_age with real commands, and with CloudWatch."""

import json
import signal
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.integration.rollout.helpers import (
    EVICT,
    ONE_ZONE,
    TERMINATE,
    assert_rollout_rejected,
    assert_rollout_succeeds,
    assert_success,
    change_group,
    create_outdated_cluster,
    get_instance_ids,
    get_suspended_processes,
    list_cordoned_nodes,
    run_rollout,
    start_rollout,
)
from tests.lab import NEWER_IMAGE, Group
from tests.lab.aws.cloudwatch import Alarm


def format_stop_time(seconds_from_now):
    return datetime.fromtimestamp(time.time() + seconds_from_now, UTC).isoformat()


def list_event_messages(log_file, event):
    return [entry["message"] for entry in map(json.loads, log_file.read_text().splitlines()) if entry["event"] == event]


def test_gates_hold_back_the_drain_and_hooks_surround_it(lab, tmp_path):
    cluster = create_outdated_cluster(lab, 1, replicas=2, zones=ONE_ZONE)
    [old], [node] = lab.list_instances(), lab.list_nodes()
    lab.cloud.alarms = {f"alarm {index}": Alarm() for index in range(101)}
    lab.cloud.alarms["service"] = Alarm("INSUFFICIENT_DATA", type="CompositeAlarm")
    trace, log_file = tmp_path / "trace", tmp_path / "log"
    names = "$NODEOPS_CLUSTER $NODEOPS_GROUP $NODEOPS_ZONE $NODEOPS_INSTANCE_ID $NODEOPS_NODE"
    options = {
        "gate_command": ["sh", "-c", f"echo gate >> {trace}; printf 'errors \\033[1m0'", "hunter2"],
        "gate_alarms": list(lab.cloud.alarms),
        "pre_drain_command": f"sh -c 'echo pre {names} >> {trace}'",
        "post_drain_command": f"sh -c 'echo post {names} >> {trace}'",
        "ready_timeout": 12,
    }
    preview = assert_rollout_succeeds(lab, cluster, check=True, **options)
    assert "gate_command must exit with 0 before each drain: sh (3 arguments, not shown)" in preview["diff"]["prepared"]
    assert not trace.exists()

    @lab.calls.add_before_hook
    def record_call(call):
        if call.action in (EVICT, TERMINATE):
            trace.write_text(f"{trace.read_text()}{call.action}\n")
        elif call.action == "DescribeAlarms" and trace.exists() and trace.read_text().count("gate") == 2:
            lab.cloud.alarms["service"] = Alarm(type="CompositeAlarm")

    result = assert_rollout_succeeds(lab, cluster, log_file=str(log_file), **options)

    values = f"{cluster.name} nodes {old.zone} {old.id} {node['metadata']['name']}"
    expected = ["gate", "gate", f"pre {values}", EVICT, EVICT, f"post {values}", TERMINATE]
    assert trace.read_text().splitlines() == expected
    assert list_event_messages(log_file, "gate") == [
        "the gates are closed: alarm service is in the state INSUFFICIENT_DATA: Threshold Crossed",
        "the gates are open: gate_command exited with 0: errors \\x1b[1m0; every alarm is OK",
    ]
    assert "hunter2" not in json.dumps([preview, result]) + log_file.read_text()


def test_bad_values_are_refused_in_one_list(lab):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    options = {"stop_at": "04:00", "max_node_age": 30, "gate_alarms": ["typo"], "gate_command": ["absent -p hunter2"]}
    message = assert_rollout_rejected(lab, cluster, **options)
    for expected in ("4 reasons", "no UTC offset", "max_node_age is '30'", "has typo", "runs absent ..., which is not"):
        assert expected in message


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pre_drain_command": "sh -c 'echo no standby; exit 3'"}, "(it exited with 3: no standby)"),
        pytest.param(
            {"gate_command": "sh -c 'echo 5xx; exit 1'", "ready_timeout": 6},
            "waiting for the gates to open (gate_command exited with 1: 5xx)",
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["hook", "gate"],
)
def test_failure_leaves_the_node_and_removes_the_surge(lab, options, expected):
    cluster = create_outdated_cluster(lab, 1, replicas=1)
    original_ids = get_instance_ids(lab)
    result = run_rollout(lab, cluster, **options)
    assert result["failed"] and expected in result["msg"]
    assert (get_instance_ids(lab), list_cordoned_nodes(lab), get_suspended_processes(lab)) == (original_ids, [], set())
    assert not lab.calls.filter_by_action(EVICT)


@pytest.mark.exhaustive
def test_cancellation_ends_a_running_hook(lab, tmp_path):
    cluster, pid_file = create_outdated_cluster(lab, 1, replicas=1), tmp_path / "pid"
    run = start_rollout(lab, cluster, pre_drain_command=f"sh -c 'echo $$ > {pid_file}; exec sleep 60'")
    lab.wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the hook")
    run.signal(signal.SIGTERM)
    run.wait()
    assert not Path("/proc", pid_file.read_text().strip()).exists()
    assert not list_cordoned_nodes(lab)
    assert_rollout_succeeds(lab, cluster)


def test_passed_stop_time_does_not_change_the_definition(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1))
    with lab.observer.assert_no_writes():
        result = change_group(lab, cluster, name="nodes", image=NEWER_IMAGE, roll={"stop_at": format_stop_time(-60)})
    assert not assert_success(result)["changed"]
    assert len(result["outdated"]) == 1
    assert "Nothing is changed, as stop_at=" in str(result["warnings"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("selection", [{"replace_all": True}, {"max_node_age": "1s", "max_nodes": 2}], ids=str)
def test_next_run_continues_with_what_the_window_left(lab, selection):
    cluster = lab.create_plain_cluster(Group("nodes", 2, zones=ONE_ZONE))
    lab.workloads.create_deployment("web", 2)
    time.sleep(1)  # For max_node_age.
    original_ids, stop_time = get_instance_ids(lab), int(time.time()) + 15
    hook = f"sh -c 'until [ $(date +%s) -ge {stop_time} ]; do sleep 0.2; done'"
    stop_at = datetime.fromtimestamp(stop_time, UTC).isoformat()
    result = assert_rollout_succeeds(lab, cluster, max_surge=1, stop_at=stop_at, pre_drain_command=hook, **selection)
    assert (len(result["replaced"]), len(result["outdated"])) == (1, 1)
    assert (lab.describe_group("nodes")["DesiredCapacity"], get_suspended_processes(lab)) == (2, set())

    rerun = assert_rollout_succeeds(lab, cluster, **selection | ({"max_nodes": 1} if "max_nodes" in selection else {}))
    assert {row["instance"] for row in (*result["replaced"], *rerun["replaced"])} == original_ids


@pytest.mark.exhaustive
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_group_that_the_window_left_with_nodes_is_not_deleted(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 2, zones=ONE_ZONE), Group("other", 1))
    stop_time = int(time.time()) + 25
    hook = f"sh -c 'until [ $(date +%s) -ge {stop_time} ]; do sleep 0.2; done'"
    roll = {"stop_at": datetime.fromtimestamp(stop_time, UTC).isoformat(), "max_concurrent_drains": 1}
    result = change_group(lab, cluster, name="nodes", state="absent", pre_drain_command=hook, roll=roll)
    assert len(assert_success(result)["removed"]) == len(lab.list_instances("nodes")) == 1
    assert [group["action"] for group in result["instance_groups"]] == ["none"]
    assert len(assert_success(change_group(lab, cluster, name="nodes", state="absent"))["removed"]) == 1


@pytest.mark.exhaustive
def test_playbook_runs_a_relative_command_and_hides_its_arguments(lab, tmp_path):
    cluster = create_outdated_cluster(lab, 1, replicas=0)
    (tmp_path / "hook").write_text('#!/bin/sh\necho "$1" > argument\n')
    (tmp_path / "hook").chmod(0o755)
    (tmp_path / "variables.yml").write_text(
        "stop_at: 2099-01-01T04:00:00+01:00\npost_drain_command: ./hook a=hunter2\n"
    )
    options = {"options": ("-vvv", "-e", "@variables.yml"), "wrapper_command": ("env", "-C", tmp_path)}
    (tmp_path / "arguments.json").write_text(
        json.dumps({"cluster": cluster.name, "group": "nodes", "machine_type": "m5.large"})
    )

    run = lab.run_playbook("change_instance_type", **options)

    assert run.rc == 0, run.output
    assert (tmp_path / "argument").read_text() == "a=hunter2\n"
    assert "No drain starts after 2099-01-01T03:00:00Z" in run.output
    assert "hunter2" not in run.output


@pytest.mark.exhaustive
def test_task_accepts_a_yaml_timestamp(lab, tmp_path):
    cluster, playbook = create_outdated_cluster(lab, 1, replicas=0), tmp_path / "play.yml"
    task = f"nodeops.aws.asg_rolling_update: {{cluster: {cluster.name}, stop_at: 2020-01-01 04:00:00+01:00}}"
    playbook.write_text(f"- hosts: localhost\n  gather_facts: false\n  tasks:\n    - {task}\n")
    with lab.observer.assert_no_writes():
        run = lab.run_playbook(playbook)
    assert run.rc == 0 and "2020-01-01T03:00:00Z" in run.output, run.output
