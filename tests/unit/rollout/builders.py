"""Builders of the engine's input values, for tests of its pure functions."""

from dataclasses import replace

from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import (
    Group,
    Instance,
    LaunchSource,
    LaunchSpec,
    Role,
    Sizes,
)
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Node
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import GroupRequest, RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import ClusterSnapshot
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.spec import Mode
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.planning.initial_state import build_initial_state
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.reconcile.decide import decide_actions

NOW = 1000
OLD, NEW = (LaunchSource("lt", version, data={}, image=f"ami-{version}") for version in (1, 2))
CONTROL_PLANE_LABELS = {"node-role.kubernetes.io/control-plane": ""}
DRAINING = {"cordoned": True, "markers": frozenset({"draining"})}


def build_instance(instance_id, source=OLD, zone="a", **fields):
    return Instance(instance_id, zone, "m5.large", launch_source=source, image=source.image, protected=True, **fields)


def build_group(*instances, name="nodes", role=Role.NODE, source=NEW, size=None, **fields):
    size = size or len(instances)
    return Group(name, name, role, Sizes(0, size, size), LaunchSpec(source, frozenset("a")), instances, **fields)


def build_nodes(*instance_ids, **fields):
    """Return Nodes by instance id. Each has that id as its name."""
    return {instance_id: Node(instance_id, instance_id, **fields) for instance_id in instance_ids}


def build_state(request, workloads, stored_journals=None, **options):
    return build_initial_state([request], stored_journals or {}, workloads, RolloutOptions(**options), Mode.UPDATE, NOW)


def compute_decision(group, workloads, *, journal=None, options=None, voter_count=0, local_services=None, **snapshot):
    """Return the first decision for `group`. `journal` and `snapshot` override fields of those values."""
    state = build_state(GroupRequest(group), workloads, **(options or {}))
    journals = {group.name: replace(state.journals[group.name], **(journal or {}))}
    spec = replace(state.spec, voter_count=voter_count, local_services=local_services or {})
    return decide_actions(ClusterSnapshot(NOW, {group.name: group}, journals, workloads, **snapshot), spec)
