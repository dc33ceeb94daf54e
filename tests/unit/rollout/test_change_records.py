"""What a change record may store, and the options and commands that follow from it."""

import json
import shlex
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._common.playbook_commands import format_playbook_command
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.discovery.unfinished_changes import (
    UnfinishedChange,
    infer_change,
    list_unfinished_changes,
)
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.planning.last_change import (
    assign_change_number,
    check_is_last_change,
)
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.planning.resumption import (
    build_resume_options,
    find_resume_errors,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.decoding import DecodeError, decode_dataclass
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.records import Record
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model import stored_options
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.change_record import (
    ChangeKind,
    ChangeOperation,
    ChangeRecord,
    EndState,
    GroupOperation,
    NextStep,
    Outcome,
    RunOrigin,
    StoredEdit,
    compute_launch_digest,
    parse_change_records,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.journal import create_journal
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.removal_reason import RemovalReason
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.rollback_record import RollbackRecord
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.next_command import format_next_command
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.change_recorder import inherit_safeguards

from tests.unit.rollout.builders import NOW, build_group, build_instance

ORIGIN = RunOrigin(NOW, "alice", "host")
GROUP = build_group(build_instance("i-2"), build_instance("i-3"), build_instance("i-4"))
JOURNAL = create_journal(GROUP, NOW)


def build_record(number=1, names=("nodes",), edit=None, instance_ids=(), **options):
    groups = {name: GroupOperation(name, replaces_nodes=True, instance_ids=instance_ids, edit=edit) for name in names}
    rollout_options = RolloutOptions(**options)
    stored, unstored = (
        stored_options.encode_options(rollout_options),
        stored_options.list_unstored_options(rollout_options),
    )
    return ChangeRecord(number, ChangeOperation(groups=groups), stored, unstored, ORIGIN, ORIGIN)


SELECTED = build_record(max_nodes=2, instance_ids=("i-1", "i-2"))
PAUSE = Outcome(EndState.PAUSED, NOW, "")
CACHE = SimpleNamespace(name="prod", session=SimpleNamespace(connection_variables={}))


def test_every_option_is_stored_or_deliberately_omitted():
    names = [*stored_options.STORED_OPTIONS, *stored_options.SAFEGUARD_OPTIONS, *stored_options.DATA_LOSS_OPTIONS]
    assert sorted([*names, "cloud_only", "handover", "is_approved", "timeline_file"]) == sorted(
        field.name for field in fields(RolloutOptions)
    )


def test_record_has_no_command_password_or_path_and_survives_a_round_trip():
    secrets = {"gate_command": "hunter2", "etcd": [{"password": "hunter2"}], "timeline_file": "hunter2"}
    record = build_record(edit=StoredEdit({"machineType": "m5.large"}), gate_alarms=("errors",), **secrets)
    assert "hunter2" not in json.dumps(record.to_record())
    assert record.unstored_options == ("gate_command", "etcd")
    assert decode_dataclass(ChangeRecord, record.to_record()) == record


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"options": {"gate_command": "true"}}, "'gate_command', which is never stored"),
        ({"options": {"timeline_file": "roll.html"}}, "'timeline_file', which is never stored"),
        ({"options": {"allow_etcd_data_loss": True}}, "'allow_etcd_data_loss', which is never stored"),
        ({"options": {"max_surge": "lots"}}, "max_surge is 'lots'"),
        ({"options": {"ready_timeout": "1"}}, "ready_timeout is '1'"),
        ({"unstored_options": ["log_file"]}, "expected the name of an option"),
        (
            {"operation": {"groups": {"a": {"name": "a", "edit": {"values": {"userData": "true"}}}}}},
            "'userData', which is never",
        ),
    ],
)
def test_record_with_a_value_that_is_never_stored_is_invalid(overrides, message):
    with pytest.raises(DecodeError, match=message):
        decode_dataclass(ChangeRecord, build_record().to_record() | overrides)


def test_later_record_takes_over_the_groups_that_it_shares_with_an_earlier_one():
    records = {"z": build_record(1, "ab"), "y": build_record(2, "c"), "x": build_record(3, "bc")}
    parsed = parse_change_records({key: Record(record.to_record(), "1") for key, record in records.items()})
    assert [(key, list(record.operation.groups)) for key, record in parsed.items()] == [("z", ["a"]), ("x", ["b", "c"])]


@pytest.mark.parametrize(
    ("record", "has_journal", "overrides", "expected", "replaces_nodes"),
    [
        (build_record(max_surge="2", drain_timeout=5), True, {}, {"max_surge": "2", "drain_timeout": 5}, True),
        (build_record(max_surge="2", drain_timeout=5), True, {"max_surge": "auto"}, {"drain_timeout": 5}, True),
        (
            build_record(allow_local_volume_loss=True, allow_pending_pods=True),
            True,
            {},
            {"allow_pending_pods": True},
            True,
        ),
        (build_record(max_nodes=2, instance_ids=("i-1", "i-2")), True, {}, {"max_nodes": 2}, True),
        (build_record(max_nodes=2, instance_ids=("i-1", "i-2")), False, {}, {"instances": ("i-2",)}, True),
        (build_record(replace_all=True, instance_ids=("i-1",)), False, {}, {}, False),
        (build_record(replace_all=True, edit=StoredEdit()), False, {}, {"replace_all": True}, True),
        (build_record(replace_all=True), True, {"instances": ("i-3",)}, {"instances": ("i-3",)}, True),
        (SELECTED, True, {"max_nodes": 1}, {"instances": ("i-2",), "max_nodes": 1}, True),
        (SELECTED, True, {"replace_all": False}, {"instances": ("i-2",)}, True),
        (build_record(max_nodes=1, instance_ids=("i-1",)), True, {"max_nodes": 5}, {"max_nodes": 1}, True),
        (replace(build_record(max_nodes=1, instance_ids=("i-1",)), outcome=PAUSE), True, {}, {}, True),
    ],
)
def test_resume_options(record, has_journal, overrides, expected, replaces_nodes):
    change = UnfinishedChange(
        "id", record, {"nodes": GROUP}, {"nodes": replace(JOURNAL, selection_key="key")} if has_journal else {}
    )
    assert build_resume_options(change, overrides) == (RolloutOptions(**expected), replaces_nodes)


def test_batch_that_stop_at_has_paused_is_not_widened():
    change = UnfinishedChange("id", replace(SELECTED, outcome=PAUSE), {"nodes": GROUP}, {"nodes": JOURNAL})
    assert build_resume_options(change, {}) == (RolloutOptions(instances=("i-2",)), True)


def test_journal_without_a_record_keeps_its_surge_and_its_selection():
    journal = replace(JOURNAL, surge=2, selection_key="instances= replace_all=True max=3")
    change = infer_change({"nodes": GROUP}, {"nodes": journal})
    assert build_resume_options(change, {}) == (RolloutOptions(max_surge="2", replace_all=True, max_nodes=3), True)
    assert change.next_step is NextStep.RESUME


def test_shrink_without_a_record_can_only_be_aborted():
    journal = replace(JOURNAL, removal_reasons={"i-2": RemovalReason.SCALE_IN})
    assert infer_change({"nodes": GROUP}, {"nodes": journal}).next_step is NextStep.ABORT


def test_change_that_needs_control_plane_hosts_is_continued_by_rolling_update():
    record = replace(build_record(instances=("i-2",), ready_timeout=60), needs_hosts=True)
    assert format_next_command(CACHE, record.next_step, ["nodes"], record) == (
        "ansible-playbook nodeops.aws.rolling_update -e cluster=prod -e group=nodes -e instances=i-2 "
        "-e ready_timeout=60 -e control_plane_hosts=INVENTORY_GROUP"
    )
    [error] = find_resume_errors(None, UnfinishedChange("id", record, {}, {}), {})
    assert "needs the control-plane hosts" in error


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (NextStep.RESUME, ""),
        (NextStep.ABORT, " -e gate_alarms=errors"),
        (NextStep.ROLLBACK, " -e max_surge=1 -e gate_alarms=errors -e allow_external_owner=true"),
    ],
)
def test_next_command_keeps_the_alarms_and_the_limits(step, expected):
    record = build_record(max_surge="1", max_nodes=1, soak_time=60, gate_alarms=("errors",))
    record = replace(record, operation=replace(record.operation, allow_external_owner=True))
    assert (
        format_next_command(CACHE, step, [], record) == f"ansible-playbook nodeops.aws.{step} -e cluster=prod{expected}"
    )


def test_record_of_an_abort_keeps_the_gates_and_the_limits_of_the_change():
    aborted = build_record(
        max_surge="1", max_nodes=1, gate_alarms=("a",), gate_command="true", allow_unmanaged_pods=True
    )
    record = inherit_safeguards(build_record(drain_timeout=5, gate_alarms=("b",)), aborted)
    expected = {"max_surge": "1", "drain_timeout": 5, "gate_alarms": ["a", "b"]}
    assert stored_options.select_changed_options(record.options) == expected
    assert record.unstored_options == ("gate_command",)


def test_approved_change_is_not_resumed_with_another_image():
    operation = GroupOperation("nodes", approved_digest=compute_launch_digest(GROUP.launch))
    change = UnfinishedChange("id", build_record().replace_groups({"nodes": operation}), {"nodes": GROUP}, {})
    assert list(find_resume_errors(None, change, {})) == []
    assert build_resume_options(change, {})[0].is_approved
    group = replace(GROUP, launch=replace(GROUP.launch, source=replace(GROUP.launch.source, image="ami-other")))
    [error] = find_resume_errors(None, replace(change, groups={"nodes": group}), {})
    assert "was approved with a plan_id" in error


@pytest.mark.parametrize("asg_name", [GROUP.asg_name, "deleted"])
def test_record_applies_to_no_group_with_another_auto_scaling_name(asg_name):
    record = build_record().replace_groups({asg_name: GroupOperation("other", GROUP.created_at, is_deleted=True)})
    cache = SimpleNamespace(changes_by_group={}, stored_journals={}, described_groups=[], change_records={"id": record})
    cluster = SimpleNamespace(
        cache=cache, load_groups=lambda _: [GROUP], list_group_names=lambda: [GROUP.name, "other"]
    )
    assert list_unfinished_changes(cluster) == []


def test_line_break_in_a_record_adds_no_line_to_the_status():
    record = replace(build_record(), first_run=replace(ORIGIN, user="alice\nrun"))
    assert "by alice\\nrun@host" in UnfinishedChange("id", record, {}, {}).describe_origin()


def test_rollback_with_no_group_is_refused_if_the_unfinished_change_is_another_one():
    check_is_last_change(build_record(names="ab"), {"a"})
    unwritten = ChangeOperation(ChangeKind.DEFINITION, {"a": GroupOperation("a", edit=StoredEdit())})
    for record in (build_record(names="b"), replace(build_record(), operation=unwritten)):
        with pytest.raises(PreconditionError, match="may be another one"):
            check_is_last_change(record, {"a"})


def build_rollback_record(before, after, number=0, groups=""):
    return RollbackRecord(
        "template", 1, {}, [], {"aws image": before}, {"aws image": after}, True, number, list(groups)
    )


@pytest.mark.parametrize(
    ("latest_names", "names", "images", "expected"),
    [
        ("", "ab", "12", (1, ["a", "b"])),
        ("a", "b", "12", (5, ["a", "b"])),
        ("ab", "b", "12", (5, ["a", "b"])),
        ("ab", "b", "23", (6, ["b"])),
        ("ab", "c", "12", (6, ["c"])),
    ],
)
def test_only_the_rerun_of_a_change_keeps_its_number(latest_names, names, images, expected):
    latest = dict.fromkeys(latest_names, build_rollback_record("1", "2", 5, "ab"))
    records = assign_change_number(dict.fromkeys(names, build_rollback_record(*images)), latest)
    assert [(record.change_number, record.changed_groups) for record in records.values()] == [expected] * len(names)


@pytest.mark.parametrize(
    ("groups", "argument"),
    [
        (["a", "b"], "group=a,b"),
        (["a b", "c,d"], '{"group": ["a b", "c,d"]}'),
        (["{{ 6 * 7 }}"], '{"group": [{"__ansible_unsafe": "{{ 6 * 7 }}"}]}'),
    ],
)
def test_printed_command_passes_names_literally(groups, argument):
    command = format_playbook_command("resume", {"group": groups, "region": ""})
    assert shlex.split(command) == ["ansible-playbook", "nodeops.aws.resume", "-e", argument]
