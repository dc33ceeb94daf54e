"""Computes the complete plan of a migration, or raises all of its precondition errors at once."""

from collections.abc import Callable, Iterable, Iterator

from .._aws.load_balancers import list_attached_load_balancers
from .._common.errors import PreconditionError
from .._kubernetes import lease
from .api_endpoint import validate_load_balancer_zones
from .backups.phases import find_storage_errors, open_requested_store
from .migration import Migration
from .nodes import find_kubernetes_node
from .request import MigrationStep
from .verification import find_health_errors, require_identity


def plan_migration(migration: Migration) -> list[MigrationStep]:
    require_identity(migration)
    state = migration.state
    steps: list[MigrationStep] = []
    errors: list[str] = []

    def collect_items[Item](items: list[Item], generate: Callable[[Migration], Iterable[Item]]) -> None:
        try:
            items.extend(generate(migration))
        except PreconditionError as error:
            errors.extend(error.errors)

    collect_items(steps, _list_migration_steps)
    if steps or errors:
        for check in (_find_etcd_errors, _find_provisioner_errors, _find_api_endpoint_errors, _find_kubernetes_errors):
            collect_items(errors, check)
    if state.joined_count == len(state.existing_nodes) == len(state.zones):
        collect_items(errors, find_health_errors)
    if errors:
        raise PreconditionError(*errors)
    return steps


def _list_migration_steps(migration: Migration) -> Iterator[MigrationStep]:
    yield from migration.plan_prepare_steps()
    if migration.needs_snapshot:
        if errors := find_storage_errors(migration):
            raise PreconditionError(*errors)
        storage = open_requested_store(migration).storage
        yield MigrationStep(f"save a snapshot of each etcd cluster to {storage.url}, unless a recent one is there")
    yield from migration.plan_member_removal_steps()
    yield from migration.plan_node_steps()
    yield from migration.plan_finish_steps()


def _find_etcd_errors(migration: Migration) -> Iterator[str]:
    state = migration.state
    yield from (migration.request.etcd_facts or {}).get("errors", ())
    for node in state.pending_nodes:
        instances = node.group.instances if node.group else ()
        if terminating_ids := [instance.id for instance in instances if instance.is_terminating]:
            yield (
                f"Group {node.name} is terminating {terminating_ids[0]}, whose etcd may still be running. Run again "
                "once it has terminated."
            )
    for etcd in state.etcd_clusters:
        if etcd["voters"] < state.joined_count or len(etcd["members"]) > state.launched_count:
            yield (
                f"etcd {etcd['name']} has the members {etcd['initial_cluster']}, which do not match the "
                f"{state.launched_count} launched control-plane nodes. List them with etcd_info, and remove a stale "
                "one with etcd_member."
            )


def _find_provisioner_errors(migration: Migration) -> Iterable[str]:
    return migration.provisioner.validate_migration(migration.host_reports)


def _find_api_endpoint_errors(migration: Migration) -> Iterator[str]:
    group, request = migration.state.first_group, migration.request
    yield from validate_load_balancer_zones(migration.session.aws, group, migration.state.zones)
    if not (list_attached_load_balancers(group) or request.api_is_routed or migration.provisioner.publishes_api_dns):
        yield (
            f"Group {group.name} has no load balancer, so the API's address would reach no new node. Attach one "
            "first, or set api_is_routed if you route that address to the new nodes yourself."
        )


def _find_kubernetes_errors(migration: Migration) -> Iterator[str]:
    session = migration.session
    if find_kubernetes_node(session.kube, migration.state.first_instance) is None:
        _ = migration.state.cluster.cache.nodes  # Raises if the API belongs to another cluster.
    yield from session.check_leases([lease.CONTROL_PLANE_SUBJECT]).errors
