"""A run that is given a preview's plan_id does that plan, or the rest of it, and refuses any other."""

import dataclasses
import itertools
import json
import time
from datetime import UTC, datetime

import pytest

from tests.integration.group_calls import (
    NODE_SPEC,
    SimulatedKill,
    assert_changed,
    assert_rejected,
    assert_unchanged,
    build_manifest,
    create_cluster,
    preview_change,
    run_instance_group,
)
from tests.integration.rollout.helpers import TERMINATE, hook_nth_call, publish_newer_template
from tests.integration.test_groups_crashes import CASES, CHANGED_SETTINGS
from tests.lab import IMAGE, IMAGE_NAME, NEWER_IMAGE, PARAMETER, Group

PATCH = {"name": "nodes", "image": f"ssm:{PARAMETER}"}


def list_plan_records(lab):
    names = (item["metadata"]["name"] for item in lab.kube.list("configmaps"))
    return [name for name in names if name.startswith("nodeops-plan-")]


def run_successfully(lab, module, arguments, **options):
    result = lab.run_module(module, arguments, **options)
    assert not result["failed"], result["msg"]
    return result


@pytest.mark.parametrize("kind", ["kops", "plain"])
def test_a_moved_parameter_is_refused_with_the_current_plan(aws_lab, kind, tmp_path):
    cluster = create_cluster(aws_lab, kind, Group(size=0))
    plan_file = tmp_path / "plan.md"
    preview = preview_change(aws_lab, cluster, **PATCH, plan_file=str(plan_file))
    legend = f"  {NEWER_IMAGE}  2026-06-01  {IMAGE_NAME.format('amd64', '20260601')}\n"
    for text in (preview["diff"]["prepared"], plan_file.read_text()):
        assert legend in text and preview["plan_id"] in text
    latest_image = aws_lab.cloud.parameters[PARAMETER] = aws_lab.cloud.add_image("latest")

    message = assert_rejected(aws_lab, cluster, **PATCH, plan_id=preview["plan_id"], plan_file=str(plan_file))

    current_id = preview_change(aws_lab, cluster, **PATCH)["plan_id"]
    assert f"{IMAGE} -> {latest_image}" in message and f"plan_id={current_id}" in message
    assert "**Refused.**" in plan_file.read_text()
    assert assert_changed(aws_lab, cluster, **PATCH, plan_id=current_id)["plan_id"] == current_id
    assert_unchanged(aws_lab, cluster, **PATCH, plan_id=current_id)
    assert "but the plan for cluster" in assert_rejected(aws_lab, cluster, **PATCH, plan_id=preview["plan_id"])


@pytest.mark.parametrize(
    "other_edit",
    [{"image": "hotfix"}, {"machine_type": "m5.large"}, {"user_data": "#!/bin/sh\n"}, {"cloud_labels": {"a": "b"}}],
    ids=lambda edit: next(iter(edit)),
)
def test_another_change_since_the_preview_is_refused(aws_lab, other_edit):
    cluster = aws_lab.create_plain_cluster(Group(size=0))
    aws_lab.cloud.add_image("hotfix")
    plan_id = preview_change(aws_lab, cluster, **PATCH)["plan_id"]
    assert_changed(aws_lab, cluster, name="nodes", **other_edit)

    assert "but the plan for cluster" in assert_rejected(aws_lab, cluster, **PATCH, plan_id=plan_id)


@pytest.mark.changes("MaxSize")
def test_a_bound_that_was_raised_since_the_preview_is_not_lowered(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=0, max_size=3))
    plan_id = preview_change(aws_lab, cluster, name="nodes", max_size=1)["plan_id"]
    assert_changed(aws_lab, cluster, name="nodes", max_size=9)

    assert "max_size: 9 -> 1" in assert_rejected(aws_lab, cluster, name="nodes", max_size=1, plan_id=plan_id)


def test_a_new_group_is_not_pruned_by_an_earlier_plan(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group("nodes", 0), Group("old", 0))
    options = {"definition": build_manifest("nodes", **NODE_SPEC), "prune": True}
    plan_id = preview_change(aws_lab, cluster, **options)["plan_id"]
    assert_changed(aws_lab, cluster, **options, plan_id=plan_id)
    assert_unchanged(aws_lab, cluster, **options, plan_id=plan_id)
    assert_changed(aws_lab, cluster, name="new", like="nodes", min_size=0, max_size=0)

    assert "Delete group new" in assert_rejected(aws_lab, cluster, **options, plan_id=plan_id)


def test_invalid_options_are_refused_before_any_write(aws_lab, tmp_path):
    cluster = aws_lab.create_plain_cluster(Group(size=0))
    plan_id = preview_change(aws_lab, cluster, **PATCH)["plan_id"]
    altered_id = f"{plan_id[:25]}{'1' if plan_id[25] == '0' else '0'}{plan_id[26:]}"
    for value in ("", "None", plan_id[:-1], altered_id):
        assert "is not a plan id" in assert_rejected(aws_lab, cluster, **PATCH, plan_id=value)
    assert "plan_id is blank" in assert_rejected(aws_lab, cluster, **PATCH, roll={"plan_id": None})
    assert "differ" in assert_rejected(aws_lab, cluster, **PATCH, plan_id=plan_id, roll={"plan_id": altered_id})
    for path in (tmp_path, tmp_path / "missing" / "plan.md"):
        assert "plan_file" in assert_rejected(aws_lab, cluster, **PATCH, plan_file=str(path))


def test_the_id_depends_on_the_selection_and_not_on_the_autoscaler_or_the_pace(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1, max_size=2))

    def get_plan_id(**roll):
        return preview_change(lab, cluster, **PATCH, roll=roll)["plan_id"]

    plan_id = get_plan_id()
    lab.autoscaler.scale_up(cluster.get_asg_name())
    lab.wait_until_idle()
    first, second = (instance.id for instance in lab.list_instances())

    assert get_plan_id(max_surge=1, ready_timeout=60) == plan_id
    passed = {"stop_at": "2020-01-01T00:00:00Z"}
    assert_unchanged(lab, cluster, **PATCH, roll=passed, plan_id=plan_id)
    assert "but the plan for" in assert_rejected(lab, cluster, **PATCH, roll={}, plan_id=get_plan_id(**passed))
    selections = [{"replace_all": True}, {"instances": [first]}, {"instances": [second]}, {"max_nodes": 1}]
    consents = [{"allow_unmanaged_pods": True}, {"surge_pods": False}]
    other_ids = {get_plan_id(**roll) for roll in (*selections, *consents)}
    assert len(other_ids - {plan_id}) == 6


@pytest.mark.parametrize("option", ["allow_external_owner", "allow_undrained_spot"])
def test_a_consent_that_the_preview_lacked_is_refused(aws_lab, option):
    cluster = aws_lab.create_plain_cluster(Group(size=0))
    plan_id = preview_change(aws_lab, cluster, **PATCH)["plan_id"]

    assert "but the plan for" in assert_rejected(aws_lab, cluster, **PATCH, **{option: True}, plan_id=plan_id)


def test_an_approved_scale_out_does_not_become_a_scale_in(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 0, max_size=3))
    options = {"name": "nodes", "desired_capacity": 1}
    plan_id = preview_change(lab, cluster, **options)["plan_id"]
    lab.autoscaler.scale_up("nodes", 2)
    lab.wait_until_idle()

    assert "Drain and remove 1 node" in assert_rejected(lab, cluster, **options, plan_id=plan_id)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("module", "options"),
    [
        ("asg_rolling_update", {"replace_all": True, "max_surge": 1}),
        ("instance_group", {"name": "nodes", "machine_type": "m5.large", "roll": {"max_surge": 1}}),
    ],
)
def test_a_definition_that_changes_during_an_approved_roll_stops_it(lab, module, options):
    cluster = lab.create_plain_cluster(Group("nodes", 2, zones=("us-east-1a",)))
    lab.workloads.create_deployment("web", 4)  # The cleanup may remove an old node that has no pods.
    original_ids = {instance.id for instance in lab.list_instances()}
    arguments = {"cluster": cluster.name, **options}
    arguments["plan_id"] = run_successfully(lab, module, arguments, check=True)["plan_id"]
    hook_nth_call(lab, TERMINATE, lambda _: publish_newer_template(lab, "nodes"))

    result = lab.run_module(module, arguments)

    assert result["failed"] and "plan_id does not approve" in result["msg"], result
    assert len(original_ids & {instance.id for instance in lab.list_instances()}) == 1


@pytest.mark.exhaustive
def test_a_role_checks_the_id_in_its_roll_options_without_a_roll(aws_lab, tmp_path):
    cluster, playbook = aws_lab.create_plain_cluster(Group(size=0)), tmp_path / "play.yml"
    variables = {
        "change_image_cluster": cluster.name,
        "change_image_image": NEWER_IMAGE,
        "change_image_roll": False,
        "change_image_roll_options": {"plan_id": preview_change(aws_lab, cluster, name="nodes")["plan_id"]},
    }
    play = {"hosts": "localhost", "gather_facts": False, "vars": variables, "roles": ["nodeops.aws.change_image"]}
    playbook.write_text(json.dumps([play]))

    with aws_lab.observer.assert_no_writes():
        run = aws_lab.run_playbook(playbook)

    assert run.rc == 2 and "but the plan for cluster" in run.output, run.output


@pytest.mark.exhaustive
def test_an_invalid_request_replaces_the_plan_file(aws_lab, tmp_path):
    plan_file = tmp_path / "plan.md"
    plan_file.write_text("An earlier plan.")
    arguments = {"cluster": "prod", "src": str(tmp_path / "missing.yaml"), "plan_file": str(plan_file)}

    assert aws_lab.run_module("instance_group", arguments, check=True)["failed"]

    assert "**Refused.**" in plan_file.read_text() and "missing.yaml" in plan_file.read_text()


def test_a_run_without_the_id_deletes_the_record_of_the_plan_that_it_finishes(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 0))
    options = {"name": "nodes", "machine_type": "m5.large"}
    with pytest.raises(SimulatedKill):
        run_instance_group(
            lab, cluster, kill_at=3, **options, plan_id=preview_change(lab, cluster, **options)["plan_id"]
        )
    assert len(list_plan_records(lab)) == 1

    assert_changed(lab, cluster, **options)

    assert list_plan_records(lab) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("state", ["resumed", "aborted"])
def test_resume_and_abort_delete_the_plan_record(lab, state):
    cluster = lab.create_plain_cluster(Group("nodes", 1, zones=("us-east-1a",)))
    arguments = {"cluster": cluster.name, "name": "nodes", "image": NEWER_IMAGE, "roll": {}}
    arguments["plan_id"] = run_successfully(lab, "instance_group", arguments, check=True)["plan_id"]
    run = lab.start_module("instance_group", arguments)
    lab.wait_until(lambda: len(lab.list_instances()) == 2, "the surge")
    run.kill()
    assert len(list_plan_records(lab)) == 1

    run_successfully(lab, "asg_rolling_update", {"cluster": cluster.name, "state": state})

    assert list_plan_records(lab) == []


def test_an_approved_replace_all_replaces_each_node_once(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 2, zones=("us-east-1a",)))
    original_ids = {instance.id for instance in lab.list_instances()}
    arguments = {"cluster": cluster.name, "replace_all": True, "max_surge": 1}
    pinned = arguments | {"plan_id": run_successfully(lab, "asg_rolling_update", arguments, check=True)["plan_id"]}

    run = lab.start_module("asg_rolling_update", pinned)
    lab.wait_until(lambda: lab.observer.terminated, "the first termination")
    run.kill()

    run_successfully(lab, "asg_rolling_update", pinned)

    assert len(lab.observer.terminated) == 2
    assert original_ids.isdisjoint(instance.id for instance in lab.list_instances())
    with lab.observer.assert_no_writes():
        assert not run_successfully(lab, "asg_rolling_update", pinned)["changed"]
    next_preview = run_successfully(lab, "asg_rolling_update", arguments, check=True)
    assert next_preview["changed"] and next_preview["plan_id"] != pinned["plan_id"]
    assert "Preview again without plan_id" in lab.run_module("asg_rolling_update", pinned | {"max_nodes": 1})["msg"]


@pytest.mark.exhaustive
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
@pytest.mark.parametrize(
    ("options", "roll"),
    [({}, {"replace_all": True, "max_surge": 1}), ({"state": "absent"}, {}), ({"min_size": 0, "max_size": 0}, {})],
    ids=["replace_all", "deletion", "shrink"],
)
def test_the_next_window_finishes_an_approved_plan(lab, options, roll):
    cluster = lab.create_kops_cluster(Group("nodes", 2, zones=("us-east-1a",)), Group("other", 1))
    roll = roll | {"max_concurrent_drains": 1}
    arguments = {"cluster": cluster.name, "name": "nodes", "roll": roll, **options}
    arguments["plan_id"] = run_successfully(lab, "instance_group", arguments, check=True)["plan_id"]
    stop_time = int(time.time()) + 20
    window = {
        "stop_at": datetime.fromtimestamp(stop_time, UTC).isoformat(),
        "pre_drain_command": f"sh -c 'until [ $(date +%s) -ge {stop_time} ]; do sleep 0.2; done'",
    }

    results = [run_successfully(lab, "instance_group", arguments | {"roll": roll | extra}) for extra in (window, {})]

    assert [len(result["replaced"] + result["removed"]) for result in results] == [1, 1]
    with lab.observer.assert_no_writes():
        assert not run_successfully(lab, "instance_group", arguments)["changed"]
    assert len(list_plan_records(lab)) == ("replace_all" in roll)


def test_a_rerun_finishes_a_plan_whose_definitions_are_partly_written(lab):
    cluster = lab.create_kops_cluster(Group("first", 0), Group("second", 0))
    options = {"names": ["first", "second"], "machine_type": "m5.large"}
    options["plan_id"] = preview_change(lab, cluster, **options)["plan_id"]
    with pytest.raises(SimulatedKill):
        run_instance_group(lab, cluster, kill_at=4, **options)
    assert preview_change(lab, cluster, **options | {"plan_id": None})["plan_id"] != options["plan_id"]

    assert_changed(lab, cluster, name="second", machine_type="c5.large")
    assert "c5.large -> m5.large" in assert_rejected(lab, cluster, **options)
    assert_changed(lab, cluster, name="second", machine_type="t3.medium")
    assert_changed(lab, cluster, **options)

    assert_unchanged(lab, cluster, **options)
    assert list_plan_records(lab) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES)
def test_a_rerun_finishes_a_change_killed_before_any_write(lab, case):
    kind, group, options = CASES[case]
    lab.observer.allow_changes(*(setting for option, setting in CHANGED_SETTINGS.items() if option in options))
    for write_number in itertools.count(2):
        name = f"cluster-{write_number:02}"
        # The names of plain groups do not include the cluster's.
        suffix = f"-{name}" if kind == "plain" else ""
        cluster = create_cluster(lab, kind, dataclasses.replace(group, name=f"nodes{suffix}"), name=name)
        arguments = options | ({"name": options["name"] + suffix} if suffix else {})
        arguments["plan_id"] = preview_change(lab, cluster, **arguments)["plan_id"]
        try:
            run_instance_group(lab, cluster, kill_at=write_number, **arguments)
        except SimulatedKill:
            rerun = run_instance_group(lab, cluster, **arguments)
            assert not rerun["failed"], (write_number, rerun["msg"])
            assert_unchanged(lab, cluster, **arguments)
        else:
            break
    assert write_number > 3


@pytest.mark.exhaustive
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
@pytest.mark.parametrize(
    "options",
    [
        {"image": NEWER_IMAGE, "min_size": 1, "max_size": 1, "roll": {}},
        {"use_spot": True, "machine_types": ["m5.large", "c5.large"], "allow_undrained_spot": True, "roll": {}},
        {"state": "absent"},
    ],
    ids=["roll and shrink", "spot", "deletion"],
)
def test_reruns_finish_a_rollout_that_is_killed_repeatedly(lab, options):
    cluster = lab.create_kops_cluster(Group("nodes", 2, zones=("us-east-1a",)), Group("other", 1))
    arguments = {"cluster": cluster.name, "name": "nodes", **options}
    arguments["plan_id"] = run_successfully(lab, "instance_group", arguments, check=True)["plan_id"]

    for write_number in itertools.count(3, 2):
        run = lab.start_module("instance_group", arguments, kill_at=write_number).wait()
        if not run.killed:
            break

    assert not run.result["failed"], (write_number, run.result["msg"])
    assert write_number > 5
    with lab.observer.assert_no_writes():
        assert not run_successfully(lab, "instance_group", arguments)["changed"]
    assert list_plan_records(lab) == []
