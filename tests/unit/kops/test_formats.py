import email

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._kops import yaml_text
from ansible_collections.nodeops.aws.plugins.module_utils._manifests.parsers import (
    format_go_duration,
    parse_duration_seconds,
)
from ansible_collections.nodeops.aws.plugins.module_utils._user_data import kops_script

SCRIPT = b"""#!/bin/bash
cat > conf/kube_env.yaml << '__EOF_KUBE_ENV'
InstanceGroupName: a
NodeupConfigHash: x=

__EOF_KUBE_ENV
run
"""
PART = {"name": "extra.sh", "type": "text/x-shellscript", "content": "#!/bin/sh\r\necho 'InstanceGroupName: a'\n"}


@pytest.mark.parametrize("value", ["", "1", "y", "No", "1e3", "0x1F", "1.10", "12:30", "null", "2027-01-02T17:26:36Z"])
def test_ambiguous_scalars_are_double_quoted(value):
    assert yaml_text.dump_document({"key": value}) == f'key: "{value}"\n'.encode()


def test_keys_use_natural_order_and_multiline_strings_use_block_style():
    document = {"b": "one\ntwo\n", "a10": "1.2.3", "a9": None, "a_": [], "B": {}}

    assert yaml_text.dump_document(document) == b"B: {}\na_: []\na9: null\na10: 1.2.3\nb: |\n  one\n  two\n"
    assert yaml_text.load_document(yaml_text.dump_document(document), "it") == document


@pytest.mark.parametrize(
    ("duration", "expected"),
    [("48h", "48h0m0s"), ("90s", "1m30s"), ("1.5h", "1h30m0s"), ("0", "0s"), ("100ms", "100ms")],
)
def test_durations_are_stored_in_go_format(duration, expected):
    assert format_go_duration(parse_duration_seconds(duration)) == expected


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("parts", [[], [PART]])
def test_replace_setting_preserves_compression_and_mime_parts(compress, parts):
    user_data = kops_script.replace_additional_parts(kops_script.set_compression(SCRIPT, compress), parts)

    renamed = kops_script.replace_setting(user_data, "InstanceGroupName", "b")

    assert (kops_script.read_setting(renamed, "InstanceGroupName"), kops_script.is_compressed(renamed)) == (
        "b",
        compress,
    )
    assert kops_script.read_additional_parts(renamed) == parts
    assert kops_script.set_compression(kops_script.replace_additional_parts(renamed, []), False) == SCRIPT.replace(
        b": a", b": b"
    )


def test_additional_parts_are_valid_mime():
    message = email.message_from_bytes(kops_script.replace_additional_parts(SCRIPT, [PART]))

    parts = [(part.get_filename(), part.get_payload()) for part in message.get_payload()]

    assert parts == [("nodeup.sh", SCRIPT.decode()), (PART["name"], PART["content"])]
