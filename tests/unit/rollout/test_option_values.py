import re
from contextlib import nullcontext
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._ansible.rollout_options import parse_rollout_options
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.option_values import (
    CommandOption,
    parse_duration,
    resolve_stop_time,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.gate_checks import report_passed_stop_time
from ansible_collections.nodeops.aws.plugins.plugin_utils._variables import find_unanswered_variables, read_variables


def parse_variables(**variables):
    variables["cluster"] = "prod"
    return parse_rollout_options(read_variables("rolling_update", variables.get, variables)[0]["options"])


@pytest.mark.parametrize(
    ("now", "stop_at", "expected"),
    [
        ("2027-03-05T22:00Z", "04:00Z", "2027-03-06T04:00Z"),
        ("2027-03-05T22:00Z", "06:00+00:00", "2027-03-06T06:00Z"),
        ("2027-03-06T04:30Z", "04:00Z", "2027-03-06T04:00Z"),
        ("2027-03-06T00:10Z", "23:30Z", "2027-03-05T23:30Z"),
        ("2027-03-06T16:00Z", "04:00Z", "2027-03-06T04:00Z"),
        ("2027-03-05T22:00Z", "04:00:30 +09:00", "2027-03-05T19:00:30Z"),
        ("2027-03-05T22:00Z", "20:00-0800", "2027-03-06T04:00Z"),
        ("2027-03-05T22:00Z", "2027-03-09 04:00:00+01:00", "2027-03-09T03:00Z"),
    ],
)
def test_a_time_of_day_means_its_nearest_occurrence(now, stop_at, expected):
    stop_time = resolve_stop_time(stop_at, datetime.fromisoformat(now).timestamp())
    assert datetime.fromtimestamp(stop_time, UTC) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("now", "stop_at", "is_refused", "expected"),
    [
        ("2027-03-06T09:00Z", "23:00+00:00", True, "passed 10 h ago.*give stop_at=2027-03-06T23:00:00Z"),
        ("2027-03-06T04:30Z", "04:00Z", False, "Nothing is changed.*give stop_at=2027-03-07T04:00:00Z"),
        ("2027-03-06T09:00Z", "2027-03-05T23:00Z", False, "Nothing is changed.*in the next window"),
    ],
)
def test_a_time_of_day_that_passed_long_ago_is_refused(now, stop_at, is_refused, expected, monkeypatch):
    timestamp, options, progress = datetime.fromisoformat(now).timestamp(), parse_variables(stop_at=stop_at), Mock()
    monkeypatch.setattr("time.time", lambda: timestamp)
    with pytest.raises(PreconditionError, match=expected) if is_refused else nullcontext():
        report_passed_stop_time(progress, options, options.get_stop_time(timestamp))
    assert is_refused or re.search(expected, progress.warn.call_args.args[0])


def test_a_blank_value_never_selects_a_cluster_or_a_change_from_the_inventory():
    extra = dict.fromkeys(("cluster", "context", "image", "group", "gate_alarms", "soak_time"), "")
    extra |= {"max_surge": None, "max_unavailable": 0, "stop_at": "@inventory", "gate_command": "none"}
    assert find_unanswered_variables("change_image", extra) == {"soak_time", "max_surge", "stop_at"}


@pytest.mark.parametrize(("text", "expected"), [("30d", 2592000), ("1d12h", 129600), ("2w", 1209600), ("1m30s", 90)])
def test_durations_are_converted_to_seconds(text, expected):
    assert parse_duration("max_node_age", text) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("check --level=2 'a b' $HOME", ("check", "--level=2", "a b", "$HOME")),
        ('["check", "a=b, c", ""]', ("check", "a=b, c", "")),
        ('[ -f "/tmp/a" ]', ("[", "-f", "/tmp/a", "]")),
        (["sleep", 5, "", "|"], ("sleep", "5", "", "|")),
    ],
)
def test_a_command_is_a_list_or_is_split_like_a_shell(value, expected):
    assert parse_variables(gate_command=value).get_command(CommandOption.GATE) == expected


def test_variables_keep_spaces_in_alarm_names_and_accept_yaml_timestamps():
    options = parse_variables(gate_alarms="High 5xx, latency\n", stop_at=datetime(2027, 3, 6, 4, tzinfo=UTC))
    assert (options.gate_alarms, options.stop_at) == (("High 5xx", "latency"), "2027-03-06T04:00:00+00:00")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"stop_at": "04:00"}, "no UTC offset"),
        ({"stop_at": datetime(2027, 3, 6, 4)}, "no UTC offset"),
        ({"stop_at": 1320}, "YAML reads an unquoted 22:00"),
        ({"stop_at": "2027-03-06"}, "Give a timestamp"),
        ({"stop_at": "25:00Z"}, "Give a timestamp"),
        *(({"max_node_age": value}, "Give a duration") for value in (30, "0d", "-1d", "1.5d", "30 days", "1M")),
        ({"gate_command": "check 'hunter2"}, "no closing quotation"),
        ({"gate_command": "check hunter2 | grep ok"}, "runs without a shell"),
        ({"pre_drain_command": {"hunter2": 1}}, "not a string or a list of strings"),
        ({"post_drain_command": [True]}, "not a string or a list of strings"),
        ({"post_drain_command": ["", "hunter2"]}, "has no program"),
        ({"command_timeout": 0}, "Give 1 or more"),
    ],
)
def test_an_invalid_value_gives_one_error_without_secrets(variables, expected):
    options = parse_variables(**variables)
    (error,) = options.validate_values()
    assert expected in error
    assert "hunter2" not in error + repr(options)


@pytest.mark.parametrize("name", ["gate_command", "pre_drain_command", "post_drain_command", "gate_alarms", "stop_at"])
def test_a_blank_gate_is_refused_and_none_omits_it(name):
    assert parse_variables(**{name: "none"}) == parse_variables()
    with pytest.raises(PreconditionError, match=f"{name} is blank"):
        parse_variables(**{name: " "})


def test_cloud_only_refuses_a_gate():
    (error,) = parse_rollout_options({"gate_alarms": ["a"], "cloud_only": True, "instances": ["i-1"]}).validate_values()
    assert "cannot honour gate_alarms" in error
