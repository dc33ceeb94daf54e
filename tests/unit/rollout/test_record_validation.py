"""An invalid journal or rollback record is reported with its ConfigMap, key path and value."""

import copy
import json

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.records import build_object_name

from tests.unit.rollout.stored_records import ASG_NAME, FORMAT_1_RECORDS, convert_to_format_2, read_listing

KINDS = list(FORMAT_1_RECORDS)
INSTANCE_ID = "i-01846d424c17c6279"


def get_valid_record(kind, format_version):
    return FORMAT_1_RECORDS[kind] if format_version == 1 else convert_to_format_2(kind)


def read_error(kind, text):
    """Return the error for the record, or None. It is listed as valid only in the second case."""
    listing = read_listing(kind, text)
    assert not listing.get_errors(["other"])
    errors = listing.get_errors([ASG_NAME])
    assert len(errors) + len(listing.records) == 1
    for error in errors:
        assert f"kubectl -n kube-system delete configmap {build_object_name(kind, ASG_NAME)}" in error
    return errors[0] if errors else None


def list_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from list_paths(child, (*path, key))


def dump_with_value(valid_record, path, value):
    parent = record = copy.deepcopy(valid_record)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return json.dumps(record)


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_value_of_another_type_is_rejected_at_every_depth(kind, format_version):
    record = get_valid_record(kind, format_version)
    assert read_error(kind, json.dumps(record)) is None
    for path, original in list_paths(record):
        for value in ("text", True, [[]], {"key": [None]}, -1, float("nan"), 10**30):
            if not (isinstance(original, str | bool) and type(value) is type(original)):
                assert "damaged" in read_error(kind, dump_with_value(record, path, value)) or path == ("format",)


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_every_key_that_format_1_has_is_required(kind, format_version):
    valid_record = get_valid_record(kind, format_version)
    for missing_key in valid_record:
        record = {key: value for key, value in valid_record.items() if key != missing_key}
        assert f"record.{missing_key} is" in read_error(kind, json.dumps(record))


@pytest.mark.parametrize("kind", KINDS)
def test_unknown_key_in_format_1_is_rejected(kind):
    assert "unknown key 'scene'" in read_error(kind, json.dumps(FORMAT_1_RECORDS[kind] | {"scene": 1}))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "text", [None, "", '{"format": 1', "[]", "null", "[" * 200_000], ids=lambda text: str(text)[:9]
)
def test_data_that_is_no_json_object_is_rejected(kind, text):
    assert "has been damaged" in read_error(kind, text)


@pytest.mark.parametrize(
    ("kind", "path", "value", "expected_message"),
    [
        ("roll", ["format"], 3, "has format 3, from a later release. Upgrade nodeops.aws"),
        ("roll", ["group"], "other", "record.group is 'other'"),
        ("roll", ["scene"], 1, "unknown key 'scene'"),
        ("roll", ["surge"], None, "record.surge is None, expected an integer"),
        ("roll", ["surge"], 7, "record.surge is 7, expected at most observed_sizes.desired (6)"),
        ("roll", ["final_minimum"], 6, "record.final_minimum is 6, expected at most final_maximum (5)"),
        ("roll", ["observed_sizes", "desired"], 8, "expected minimum <= desired <= maximum"),
        (
            "roll",
            ["pending_write"],
            {"sizes": FORMAT_1_RECORDS["roll"]["seen"]},
            "record.pending_write.instance is missing",
        ),
        ("roll", ["suspended_processes"], ["Launch"], "record.suspended_processes is ['Launch']"),
        (
            "roll",
            ["deregistered_targets", INSTANCE_ID, "web"],
            ["80"],
            f"record.deregistered_targets['{INSTANCE_ID}']['web'][0] is '80'",
        ),
        ("rollback", ["format"], 3, "Upgrade nodeops.aws"),
        ("rollback", ["template_version"], 0, "record.template_version is 0"),
        ("rollback", ["template_name"], "", "record.template_name is ''"),
        ("rollback", ["redacted_fields", 0], "image", "record.redacted_fields[0] is 'image'"),
        (
            "rollback",
            ["previous_values", "machineType"],
            "c5.large",
            "record.previous_values.machineType is 'c5.large'",
        ),
        ("rollback", ["previous_values", "color"], None, "unknown key 'color'"),
    ],
)
def test_error_names_the_key_path_and_the_value(kind, path, value, expected_message):
    assert expected_message in read_error(kind, dump_with_value(convert_to_format_2(kind), path, value))
