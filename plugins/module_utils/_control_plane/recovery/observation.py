"""Combines the control-plane groups, their load balancer targets and the hosts' reports."""

import hashlib
from collections.abc import Iterator

from ..._aws.control_plane_tags import IDENTITY_TAG, RESTORE_TAG, is_revoked
from ..._aws.instance_addresses import read_instance_addresses
from ..._aws.load_balancers import LoadBalancers, list_attached_load_balancers
from ..._common.errors import PreconditionError
from ..identity import parse_identity
from ..reports import Identity
from ..state import ControlPlaneState
from .model import RecoveryHost, parse_local_member
from .restore_plan import RestoreRecord


def read_recovery_hosts(state: ControlPlaneState) -> list[RecoveryHost]:
    aws, results = state.session.aws, state.request.reports or {}
    names = {name for group in state.existing_groups for name in list_attached_load_balancers(group)}
    balancers = LoadBalancers(aws).describe_targets(sorted(names)).values()
    hosts = []
    for node in state.existing_nodes:
        if instance := node.instance:
            result = results.get(instance.id, {"msg": "it was launched during this run"})
            report = result.get("report", {})
            hosts.append(
                RecoveryHost(
                    node.name,
                    instance.id,
                    addresses=list(read_instance_addresses(aws, instance.id).values()),
                    is_joined=node.is_joined,
                    is_revoked=bool(node.group and is_revoked(node.group)),
                    is_registered=all(
                        instance.id in targets and targets[instance.id].state != "draining" for targets in balancers
                    ),
                    error=None if report else result.get("msg") or "no report",
                    provisioner=report.get("provisioner"),
                    runs_api_server=report.get("runs_api_server", False),
                    can_restore=report.get("can_restore", False),
                    is_initializing=report.get("is_initializing", False),
                    zone=instance.zone,
                    etcd={name: parse_local_member(member) for name, member in report.get("etcd", {}).items()},
                )
            )
    return hosts


def read_recorded_identity(state: ControlPlaneState) -> Identity:
    values = set(state.identity_tags.values())
    if len(values) > 1:
        details = ", ".join(f"{group} has {value}" for group, value in state.identity_tags.items())
        raise PreconditionError(
            f"The {IDENTITY_TAG} tags differ: {details}. Set the correct value on all, and run again."
        )
    return parse_identity(values.pop()) if values else {}


def read_last_restore(state: ControlPlaneState) -> RestoreRecord | None:
    values = filter(None, (group.tags.get(RESTORE_TAG) for group in state.existing_groups))
    return max(map(RestoreRecord.parse_tag_value, values), key=lambda record: record.revision, default=None)


def find_group_errors(state: ControlPlaneState) -> Iterator[str]:
    """An instance without a report may run a member."""
    for group in state.existing_groups:
        if terminating_ids := [instance.id for instance in group.instances if instance.is_terminating]:
            yield (
                f"Group {group.name} is terminating {terminating_ids[0]}, whose etcd may still be running. Run again "
                "once it has terminated."
            )
        elif len(group.current_instances) > 1:
            yield f"Group {group.name} has {len(group.current_instances)} instances. Run again once it has one."


def compute_fingerprint(state: ControlPlaneState) -> str:
    """Changes if an instance joins or leaves the cluster, or if another run restores it."""
    rows = [
        (node.name, node.is_joined and node.instance and node.instance.id, node.group and node.group.tags.get(key))
        for node in state.existing_nodes
        for key in (IDENTITY_TAG, RESTORE_TAG)
    ]
    return hashlib.sha256(repr(rows).encode()).hexdigest()
