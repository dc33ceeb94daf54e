"""The work and the result of each step of the control_plane module."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from .._aws.instance_addresses import read_instance_addresses
from .._common.errors import NodeopsError, PreconditionError
from .._common.json_types import Json
from .._drift import find_outdated_instances
from .admission_probe import delete_probe, find_permission_errors, issue_tokens
from .health import describe_failure_tolerance, find_member_errors, list_quorums
from .lease_renewer import LeaseRenewer
from .migration import Migration
from .nodes import ControlPlaneNode, format_join_status, resolve_inventory_host
from .preflight import plan_migration
from .request import MigrationStep
from .state import ControlPlaneState
from .verification import find_identity_errors, require_identity


def run_locate_phase(migration: Migration) -> Json:
    nodes, request = migration.state.existing_nodes, migration.request
    hosts, all_addresses = [], list[str]()
    for node in nodes:
        if node.instance:
            addresses = read_instance_addresses(migration.session.aws, node.instance.id)
            all_addresses += addresses.values()
            if node.is_joined or request.host_address in addresses:  # A new instance may have no address yet.
                hosts.append(resolve_inventory_host(addresses, request) | {"instance": node.instance.id})
    may_have_orphaned_members = any(node.is_launched and not node.is_joined for node in nodes)
    return {
        "changed": False,
        "host": hosts[0] if hosts else None,
        "hosts": hosts,
        "joining": any(node.is_joining for node in nodes),
        "addresses": all_addresses if may_have_orphaned_members else [],
    }


def run_plan_phase(migration: Migration) -> Json:
    steps, state = [step.description for step in plan_migration(migration)], migration.state
    if steps:
        heading = f"From {state.joined_count} to {len(state.desired_nodes)} control-plane nodes:"
    elif migration.request.reports is not None:
        heading = f"There are {state.joined_count} control-plane nodes, and nothing to do."
    else:
        heading = (
            f"No step is left. The {state.joined_count} control-plane nodes have Ready pods, attached volumes and "
            "load balancer targets, which does not prove every etcd member healthy. Set control_plane_hosts to "
            "inspect the members."
        )
    lines = [f"{number:3}. {description}" for number, description in enumerate(steps, 1)]
    return {
        "changed": bool(steps),
        "provisioner": migration.provisioner.name,
        "steps": steps,
        "summary": "\n".join([f"etcd is run {migration.provisioner.description}. {heading}", *lines, ""]),
        "control_plane_nodes": [{"group": node.name, "zone": node.placement.zone} for node in state.desired_nodes],
        "pending": [node.name for node in state.pending_nodes],
        "snapshot": migration.needs_snapshot,
        "outdated": _list_outdated_instances(migration),
    }


def run_health_phase(migration: Migration) -> Json:
    """Needs neither quorum nor Kubernetes, and reports every error instead of raising it."""
    hosts = migration.host_reports
    quorums = list_quorums(hosts)
    members = [host for host in hosts if host.is_joined or host.is_replicated]
    errors = [*find_identity_errors(migration), *find_member_errors(members)]
    lines = [quorum.describe() for quorum in quorums] or [describe_failure_tolerance(hosts)]
    clusters = [
        {
            "name": quorum.name,
            "voters": quorum.voter_count,
            "healthy_voters": quorum.healthy_count,
            "margin": quorum.failure_tolerance,
        }
        for quorum in quorums
    ]
    return {"changed": False, "etcd": clusters, "summary": "\n".join(dict.fromkeys([*lines, *errors]))}


def run_prepare_phase(migration: Migration) -> Json:
    require_identity(migration)  # The source may have been replaced since the plan.
    if migration.provisioner.boots_together and (errors := list(find_permission_errors(migration.session.kube))):
        raise PreconditionError(*errors)
    return {"changed": _run_steps(migration, migration.plan_prepare_steps())}


def run_launch_all_phase(migration: Migration) -> Json:
    state, nodes = migration.state, migration.state.pending_nodes
    _require_prepared(migration)
    tokens = issue_tokens(migration.session.kube)
    changed = _run_steps(migration, (step for node in nodes for step in migration.plan_launch_steps(node)))
    source = _list_identifiers(
        read_instance_addresses(migration.session.aws, state.first_instance.id), state.first_node
    )
    for node in nodes:
        migration.wait_for_instance(node)
    launched = []
    # Later steps and reruns order the nodes by launch time, and the groups launch in any order.
    for node in ControlPlaneState(migration.session, migration.request).pending_nodes:
        addresses = migration.wait_for_instance(node)
        own = _list_identifiers(addresses, node)
        launched.append(
            {
                "group": node.name,
                "instance": addresses["instance_id"],
                "host": resolve_inventory_host(addresses, migration.request),
                "replacements": {value: own[kind] for kind, value in source.items() if kind in own},
            }
        )
    return {"changed": changed, "nodes": launched, "tokens": tokens}


def run_launch_phase(migration: Migration, group_name: str) -> Json:
    node = _require_next_pending_node(migration, group_name)
    _require_prepared(migration)
    changed = _run_steps(migration, migration.plan_launch_steps(node))
    new_addresses = migration.wait_for_instance(node)
    joined_addresses = [
        read_instance_addresses(migration.session.aws, other.instance.id)
        for other in migration.state.existing_nodes
        if other.is_joined and other.instance
    ]
    hosts = [resolve_inventory_host(addresses, migration.request) for addresses in (new_addresses, *joined_addresses)]
    return {"changed": changed, "instance": new_addresses["instance_id"], "host": hosts[0], "hosts": hosts}


def run_admit_phase(migration: Migration, group_name: str, instance_id: str) -> Json:
    node = _require_next_pending_node(migration, group_name)
    current_ids = {instance.id for instance in node.group.current_instances} if node.group else set()
    if instance_id not in current_ids:
        raise PreconditionError(
            f"Group {group_name} no longer has instance {instance_id}. Run the same command again to join its "
            "replacement."
        )
    if other_ids := current_ids - {instance_id}:
        raise PreconditionError(
            f"Group {group_name} has {min(other_ids)} in addition to {instance_id}, which joined. Run "
            "the same command again once it has one instance."
        )
    if migration.provisioner.boots_together:
        delete_probe(migration.session.kube)  # Every new API server was checked before the first is admitted.
    return {"changed": _run_steps(migration, migration.plan_admit_steps(node))}


def run_finish_phase(migration: Migration) -> Json:
    if migration.state.pending_nodes:
        raise PreconditionError(
            f"Not every control-plane node has joined. {format_join_status(migration.state.existing_nodes)} Run "
            "the same command again."
        )
    _run_steps(migration, migration.plan_finish_steps())
    outdated = _list_outdated_instances(migration)
    for row in outdated:
        migration.session.progress.warn(
            f"{row['group']} ({row['instance']}) is outdated: {'; '.join(row['reasons'])}. Replace it with the "
            "rolling_update playbook and node_roles=control-plane."
        )
    return {"changed": True, "pending": [], "outdated": outdated}


def build_migration_error(
    migration: Migration, cause: str, *, reports_health: bool = False, reverted: str | None = None
) -> NodeopsError:
    """`reports_health` says that the hosts were inspected after the failure. `reverted` says what was undone."""
    nodes = migration.state.existing_nodes
    advice = f"{reverted or 'Nothing was rolled back.'} Run the same command again to resume."
    if migration.state.joined_count == 2 and not reports_health:
        advice += " Do not stay at two nodes: etcd needs both for its quorum, so losing either stops the cluster."
    if not reverted and any(node.is_launched for node in nodes[1:]):
        with suppress(PreconditionError):  # No host reports a provisioner until a restore has run kubeadm init.
            advice = f"{advice} {migration.provisioner.rollback_warning}".rstrip()
    health = f"{describe_failure_tolerance(migration.host_reports)}\n" if reports_health else ""
    return NodeopsError(f"{cause.strip()}\n{format_join_status(nodes)}\n{health}{advice}")


def clean_up_and_release(migration: Migration, renewer: LeaseRenewer) -> str | None:
    """Return a sentence about what was reverted, if anything. The failure may be that the API is down."""
    outcome = None
    with suppress(NodeopsError):
        if renewer.share_lease_if_held():
            if migration.provisioner.boots_together:
                delete_probe(migration.session.kube)
            outcome = migration.provisioner.revert_unstarted_growth()
    with suppress(NodeopsError):
        renewer.release_lease()
    return outcome


def _require_prepared(migration: Migration) -> None:
    if remaining_steps := [step.description for step in migration.plan_prepare_steps()]:
        raise PreconditionError(
            f"No group can launch before these steps: {'; '.join(remaining_steps)}. Run the same command again."
        )


def _list_identifiers(addresses: Mapping[str, str], node: ControlPlaneNode) -> dict[str, str]:
    """Return the values by which flags and node names refer to an instance."""
    return {**addresses, "zone": node.placement.zone, "dashed_ip": addresses["private_ip"].replace(".", "-")}


def _require_next_pending_node(migration: Migration, group_name: str) -> ControlPlaneNode:
    """Nodes join one at a time, so that at most one member is partially joined."""
    pending_nodes = migration.state.pending_nodes
    if not pending_nodes or pending_nodes[0].name != group_name:
        raise PreconditionError(
            f"group={group_name} is not the next to join. {format_join_status(migration.state.existing_nodes)} Run "
            "the same command again."
        )
    return pending_nodes[0]


def _run_steps(migration: Migration, steps: Iterable[MigrationStep]) -> bool:
    planned_steps = list(steps)  # Raises any PreconditionError before the first write.
    for step in planned_steps:
        assert step.run
        migration.session.progress.report_event("migrate", step.description)
        step.run()
    return bool(planned_steps)


def _list_outdated_instances(migration: Migration) -> list[Json]:
    groups = {node.name: node.group for node in migration.state.existing_nodes}
    groups |= {change.name: change.updated_group for change in migration.final_changes}
    return [
        {"group": group.name, "instance": instance_id, "reasons": list(reasons)}
        for group in filter(None, groups.values())
        for instance_id, reasons in find_outdated_instances(group, {}).items()
    ]
