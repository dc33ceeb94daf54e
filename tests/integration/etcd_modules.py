"""Calls the etcd and host modules, in this process or as a subprocess."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError
from ansible_collections.nodeops.aws.plugins.module_utils._common.progress import Progress
from ansible_collections.nodeops.aws.plugins.modules import control_plane_host, etcd_info, etcd_member

from tests.lab.binaries import CHECKOUT

_ENTRY_POINTS = {
    "etcd_info": (etcd_info.ETCD_CONNECTION_OPTIONS, lambda module, _: etcd_info.describe_cluster(module.params)),
    "etcd_member": (etcd_member.OPTIONS, etcd_member.change_member),
    "control_plane_host": (
        control_plane_host.OPTIONS,
        lambda module, progress: control_plane_host.run_step_translating_os_errors(module.params, progress),
    ),
}


def call_module(name, options, /, check=False, **overrides):
    """Any exception but a NodeopsError fails the test."""
    argument_spec, entry_point = _ENTRY_POINTS[name]
    validation = ArgumentSpecValidator(argument_spec).validate(options | overrides)
    assert not validation.error_messages
    try:
        result = entry_point(SimpleNamespace(params=validation.validated_parameters, check_mode=check), Progress())
    except NodeopsError as error:
        result = {"failed": True, "msg": str(error), **error.result}
    return {"failed": False, **json.loads(json.dumps(result))}


def spawn_module(name, options, /, check=False, **overrides):
    process = subprocess.run(
        [sys.executable, "-m", f"ansible_collections.nodeops.aws.plugins.modules.{name}"],
        input=json.dumps({"ANSIBLE_MODULE_ARGS": {**options, **overrides, "_ansible_check_mode": check}}),
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(CHECKOUT / ".cache" / "collections")},
    )
    assert "Traceback" not in process.stdout + process.stderr, process.stdout + process.stderr
    return {"failed": False, **json.loads(process.stdout)}


def change_member(options, run=call_module, **overrides):
    result = run("etcd_member", options, **{"wait_timeout": 30, **overrides})
    assert not result["failed"], result["msg"]
    return result


def get_member_options(member):
    return {"name": member.name, "peer_urls": [member.peer_url]}


def read_roles(member):
    """Return each member's role by name, from etcd's own member list."""
    entries = member.client.list_members()
    return {entry.get("name", ""): "learner" if entry.get("isLearner") else "voter" for entry in entries}
