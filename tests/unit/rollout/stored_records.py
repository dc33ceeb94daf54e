"""The records that release 0.1.0 wrote, and a way to read one through its store."""

import json
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.records import build_object_name
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.journal import open_journal_store
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.rollback_record import (
    open_rollback_store,
)

ASG_NAME = "nodes.lab.example.com"
FORMAT_1_RECORDS = {
    "roll": json.loads(Path(__file__).with_name("journal-format-1.json").read_text()),
    "rollback": json.loads(Path(__file__).with_name("rollback-format-1.json").read_text()),
}


def read_listing(kind, text):
    """Read one ConfigMap whose data.record is `text`, or that has no data if `text` is None."""
    config_map = {"metadata": {"name": build_object_name(kind, ASG_NAME), "resourceVersion": "1"}}
    config_map |= {} if text is None else {"data": {"record": text}}
    open_store = open_journal_store if kind == "roll" else open_rollback_store
    return open_store(SimpleNamespace(list_items=lambda *_, **__: [config_map])).read_listing()


def convert_to_format_2(kind):
    record = read_listing(kind, json.dumps(FORMAT_1_RECORDS[kind])).records[ASG_NAME]
    return {"format": 2, "group": ASG_NAME, **record.content}
