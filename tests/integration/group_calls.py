"""Shared calls of instance_group, and assertions on their results."""

import base64
import contextlib
import functools
import itertools
import os
from types import SimpleNamespace
from unittest import mock

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.nodeops.aws.plugins.module_utils._ansible.connection import open_session
from ansible_collections.nodeops.aws.plugins.module_utils._ansible.group_options import (
    GROUP_OPTIONS,
    parse_group_request,
)
from ansible_collections.nodeops.aws.plugins.module_utils._ansible.review_options import parse_review_options
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError
from ansible_collections.nodeops.aws.plugins.module_utils._common.progress import Progress
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.commands import group_change
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.commands.apply import apply_plan
from ansible_collections.nodeops.aws.plugins.module_utils._instance_groups.discovery.request import InstanceGroupRequest

from tests.lab import IMAGE, ZONES

NO_KUBERNETES = {"KUBECONFIG": "/nonexistent", "K8S_AUTH_KUBECONFIG": "/nonexistent"}
NODE_SPEC = {
    "role": "Node",
    "image": IMAGE,
    "machineType": "t3.medium",
    "minSize": 0,
    "maxSize": 0,
    "subnets": list(ZONES),
}


class SimulatedKill(BaseException):
    """Ends a run at once, as SIGKILL would."""


class RolloutRequired(BaseException):
    """The plan must run in a module process."""


def apply_without_rollout(plan):
    if plan.rollout:
        raise RolloutRequired
    return apply_plan(plan)


@functools.cache
def _get_session(lab, kubeconfig):
    return open_session(ArgumentSpecValidator(GROUP_OPTIONS).validate({"cluster": ""}).validated_parameters, Progress())


@contextlib.contextmanager
def use_session(lab, env=None, kill_at=None):
    """Yield a session that is reused between runs, since creating the AWS clients costs more than most runs."""
    environment, write_numbers = lab.process_env | (env or {}), itertools.count(1)

    def kill_before_write():
        if next(write_numbers) == kill_at:
            raise SimulatedKill

    with mock.patch.dict(os.environ, environment, clear=True):
        session = _get_session(lab, environment["KUBECONFIG"])
        session.write_guards[:], session.progress.warnings = [kill_before_write], []
        yield session


def run_instance_group(lab, cluster, *, check=False, env=None, kill_at=None, **options):
    """Plan and apply in this process. A rollout, which starts threads, runs in a module process."""
    arguments = {"cluster": cluster.name, **options}
    with use_session(lab, env, kill_at) as session:
        validation = ArgumentSpecValidator(GROUP_OPTIONS).validate(arguments)
        assert not validation.error_messages
        module = SimpleNamespace(
            params=validation.validated_parameters, no_log_values=set(), check_mode=check, _diff=True
        )
        try:
            request = InstanceGroupRequest(**parse_group_request(module))
            with mock.patch.object(group_change, "apply_plan", apply_without_rollout):
                result = group_change.run_group_change(session, request, parse_review_options(module))
        except RolloutRequired:
            return lab.run_module("instance_group", arguments, diff=True, env=env)
        except NodeopsError as error:
            return {"failed": True, "msg": str(error)}
    return {"diff": {"prepared": ""}} | result | {"failed": False, "warnings": session.progress.warnings}


def assert_changed(lab, cluster, **options):
    result = run_instance_group(lab, cluster, **options)
    assert not result["failed"], result["msg"]
    assert result["changed"]
    return result


def assert_unchanged(lab, cluster, **options):
    with lab.observer.assert_no_writes():
        result = run_instance_group(lab, cluster, **options)
    assert not result["failed"], result["msg"]
    assert not result["changed"], result["diff"]
    return result


def preview_change(lab, cluster, **options):
    with lab.observer.assert_no_writes():
        preview = run_instance_group(lab, cluster, check=True, **options)
    assert not preview["failed"], preview["msg"]
    return preview


def assert_converges(lab, cluster, **options):
    """The preview writes nothing and matches the run, and a second run is a no-op."""
    return assert_run_matches_preview(lab, cluster, preview_change(lab, cluster, **options), **options)


def assert_run_matches_preview(lab, cluster, preview, **options):
    assert preview["changed"]
    initial_ids = set(lab.cloud.instances)
    result = assert_changed(lab, cluster, **options)
    assert preview["diff"] == result["diff"]
    for key in ("replaced", "removed"):  # A roll may also remove an instance that it launched, to balance zones.
        assert get_row_instance_ids(preview[key]) == get_row_instance_ids(result[key]) & initial_ids
    assert_unchanged(lab, cluster, **options)
    return result


def assert_rejected(lab, cluster, **options):
    with lab.observer.assert_no_writes():
        result = run_instance_group(lab, cluster, **options)
    assert result["failed"], result
    return result["msg"]


def format_visible_result(result):
    """Omit `_ansible_new_secrets`, which lists the values to mask and which the controller removes from a result."""
    return str({key: value for key, value in result.items() if key != "_ansible_new_secrets"})


def create_cluster(lab, kind, *groups, **options):
    create = {"kops": lab.create_kops_cluster, "plain": lab.create_plain_cluster}[kind]
    return create(*groups, **options)


def suspend_processes(lab, asg, *processes):
    lab.get_client("autoscaling").suspend_processes(AutoScalingGroupName=asg, ScalingProcesses=processes)


def get_row_instance_ids(rows):
    return {row["instance"] for row in rows}


def read_stored_group(lab, cluster, name):
    content = lab.store.get(f"{cluster.config_base}/instancegroup/{name}")
    return content and yaml.safe_load(content)


def read_node_config(lab, cluster, name):
    return lab.store.get(f"{cluster.config_base}/igconfig/node/{name}/nodeupconfig.yaml")


def read_user_data(lab, asg):
    return base64.b64decode(lab.get_launch_data(asg).get("UserData", "")).decode()


def read_group_tags(lab, asg):
    return {tag["Key"]: tag["Value"] for tag in lab.describe_group(asg)["Tags"]}


def build_manifest(name, **spec):
    return {"apiVersion": "kops.k8s.io/v1alpha2", "kind": "InstanceGroup", "metadata": {"name": name}, "spec": spec}
