"""Reads the inputs of the identity and health checks, and deregisters hosts that serve another cluster."""

import math
from collections.abc import Iterator, Sequence

from .._aws import control_plane_tags
from .._aws.load_balancers import LoadBalancers, list_attached_load_balancers, parse_attached_load_balancers
from .._common.errors import NodeopsError, PreconditionError
from .api_endpoint import deregister_instance
from .health import find_member_errors, find_target_errors
from .identity import IdentityResult, verify_identity
from .migration import Migration
from .reports import HostReport


def require_identity(migration: Migration, *, isolate: bool = False) -> None:
    """Raise if the source may not have the cluster's data. `isolate` first stops the traffic to foreign hosts."""
    if migration.request.reports is None:
        return
    result = _check_identity(migration)
    labels = " and ".join(host.label for host in result.foreign_hosts)
    if labels and isolate:
        try:
            _isolate_hosts(migration, result.foreign_hosts)
        except NodeopsError as error:
            raise PreconditionError(*result.errors, f"{labels} may still get API traffic: {error}") from error
        advice = "" if migration.provisioner.pins_instances else " Replace it before you run again."
        outcome = f"This run removed {labels} from the load balancers.{advice}"
        raise PreconditionError(*result.errors, outcome, changed=True)
    if labels:
        raise PreconditionError(*result.errors, f"A run without --check removes {labels} from the load balancers.")
    if result.errors:
        raise PreconditionError(*result.errors)


def find_identity_errors(migration: Migration) -> Sequence[str]:
    return _check_identity(migration).errors


def find_health_errors(migration: Migration) -> Iterator[str]:
    """Check a control plane in which every node has joined."""
    if migration.request.reports is None:
        yield from migration.provisioner.find_health_errors()
    else:
        yield from find_member_errors(migration.host_reports)
    labels = {host.instance_id: host.label for host in migration.host_reports}
    names = {name for group in migration.state.existing_groups for name in list_attached_load_balancers(group)}
    for balancer, targets in LoadBalancers(migration.session.aws).describe_targets(sorted(names)).items():
        attached_ids = [
            instance["InstanceId"]
            for raw in migration.state.cluster.cache.described_groups
            if balancer in parse_attached_load_balancers(raw)
            for instance in raw["Instances"]
        ]
        yield from find_target_errors(labels, balancer, targets, attached_ids)


def _check_identity(migration: Migration) -> IdentityResult:
    groups, source = migration.state.existing_groups, migration.state.existing_nodes[0].instance
    launched_at = (source and source.launched_at) or math.inf
    source_is_newer = not control_plane_tags.is_pinned_to_instance(groups[0]) and any(
        control_plane_tags.JOINING_TAG in group.tags and group.raw["CreatedTime"].timestamp() < launched_at
        for group in groups
    )
    return verify_identity(migration.host_reports, migration.state.identity_tags, source_is_newer=source_is_newer)


def _isolate_hosts(migration: Migration, hosts: Sequence[HostReport]) -> None:
    """Runs without the lock, because the API that stores it is down or belongs to a foreign host."""
    aws, groups = migration.session.aws, {group.name: group for group in migration.state.existing_groups}
    for host in hosts:
        deregister_instance(aws, groups[host.group], host.instance_id)
    for host in hosts if migration.provisioner.pins_instances else ():
        control_plane_tags.revoke_membership(aws, groups[host.group])
