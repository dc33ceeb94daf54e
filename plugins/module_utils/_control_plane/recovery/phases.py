"""The steps of a repair or a restore that run on the controller."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from ..._aws import control_plane_tags
from ..._aws.load_balancers import list_attached_load_balancers
from ..._aws.model import Group
from ..._common.errors import NodeopsError, PreconditionError, UnavailableError
from ..._common.json_types import Json
from ..._common.waiting import wait_until
from ..._kubernetes import lease
from ..._session import Session
from ..api_endpoint import copy_load_balancer_attachments, deregister_instance
from ..backups.phases import find_storage_errors, open_requested_store
from ..identity import format_identity
from ..lease_renewer import LeaseRenewer
from ..migration import Migration
from ..phases import build_migration_error, clean_up_and_release
from ..provisioners.kops_recovery import describe_kops_recovery
from ..replacement import check_replacement, prepare_replacement, protect_groups
from ..stale_nodes import delete_stale_nodes
from . import observation, steps
from .lock import RecoveryLock
from .model import RecoveryPlan
from .repair_plan import plan_repair
from .restore_plan import RestoreRecord, RestoreRequest, plan_restore


@dataclass(frozen=True)
class Recovery:
    migration: Migration
    options: Mapping[str, Any]
    """The module's `recovery` option. After the plan_recovery step, it includes that step's result as `plan`."""
    playbook: Mapping[str, Any]
    open_session: Callable[[], Session]

    @cached_property
    def lock(self) -> RecoveryLock:
        asg_name = min(group.asg_name for group in self.migration.state.existing_groups)
        return RecoveryLock(self.migration.session, asg_name, **self.playbook)

    def create_lease_renewer(self) -> LeaseRenewer:
        """With a session of its own, so that the Lease does not block writes to AWS while the API is down."""
        return LeaseRenewer(self.open_session(), **self.playbook)

    def find_groups(self, instance_ids: list[str]) -> list[Group]:
        groups = {node.instance.id: node.group for node in self.migration.state.existing_nodes if node.instance}
        if missing_ids := [instance_id for instance_id in instance_ids if instance_id not in groups]:
            raise PreconditionError(f"Instance {missing_ids[0]} was terminated during this run. Run again.")
        return [group for instance_id in instance_ids if (group := groups[instance_id])]


def run_recovery_step(recovery: Recovery, step: str, cause: str, *, is_preview: bool) -> Json:
    if step == "plan_recovery":
        plan = _run_plan_phase(recovery)
        return plan | ({"diff": {"prepared": plan["summary"]}} if plan["changed"] else {}) | {"preview": is_preview}
    if step == "delete_nodes":
        return delete_stale_nodes(recovery.migration.state, preview=is_preview)
    if step == "prepare_replacement":
        return prepare_replacement(recovery.migration, preview=is_preview)
    if step == "check_replacement":
        return check_replacement(recovery.migration, preview=is_preview)
    if is_preview:
        return {"skipped": True, "msg": f"The step {step} does not run in check mode."}
    if step == "fail":
        with suppress(NodeopsError):
            recovery.lock.release_lock()
        clean_up_and_release(recovery.migration, recovery.create_lease_renewer())
        raise build_migration_error(recovery.migration, cause, reports_health=True)
    if step == "download_backup":
        return _download_backup(recovery)
    writes = {
        "isolate": _isolate_hosts,
        "record_restore": _record_restore,
        "activate": _activate_hosts,
        "release": _release_locks,
    }
    writes[step](recovery)
    return {"changed": True}


def _run_plan_phase(recovery: Recovery) -> Json:
    migration, state = recovery.migration, recovery.migration.state
    _require_supported_cluster(migration)
    if errors := list(observation.find_group_errors(state)):
        raise PreconditionError(*errors)
    has_stale_lock = recovery.lock.require_free()
    plan = _plan_recovery(recovery)
    has_quorum = plan.restore.replaces_running_data if plan.restore else not plan.rebuilt_clusters
    descriptions = list(steps.describe_steps(plan))
    joins = list(_describe_joins(migration, plan))
    if (joins or steps.needs_backup(plan) or (plan.restore and has_quorum)) and (
        storage_errors := find_storage_errors(migration)
    ):
        raise PreconditionError(*storage_errors)
    if descriptions and has_quorum:
        _require_no_other_run(migration.session)
    if has_stale_lock:
        descriptions.insert(0, "take over the lock of a run that was killed")
    all_steps = [*descriptions, "delete any Node of a terminated control-plane instance", *joins]
    lines = [f"{number:3}. {description}\n" for number, description in enumerate(all_steps, 1)]
    return {
        "changed": bool(descriptions),
        "steps": descriptions,
        "summary": "".join([f"etcd continues from {plan.source.label}:\n", *lines]),
        "actions": steps.build_host_actions(plan),
        "needs_snapshot": steps.needs_backup(plan),
        "plan": {
            "fingerprint": observation.compute_fingerprint(state),
            "has_quorum": has_quorum,
            "identity": format_identity(plan.identity),
            "source": plan.source.instance_id,
            "revoked": [host.instance_id for host in plan.revoked],
            "activated": [host.instance_id for host in plan.activated],
            "restore": plan.restore
            and {
                "backup": plan.restore.backup.name,
                "revision": plan.restore.revision,
                "certificate_backup": plan.restore.certificate_backup and plan.restore.certificate_backup.name,
            },
        },
    }


def _plan_recovery(recovery: Recovery) -> RecoveryPlan:
    options, state = recovery.options, recovery.migration.state
    hosts, identity = observation.read_recovery_hosts(state), observation.read_recorded_identity(state)
    if not options.get("restores"):
        return plan_repair(hosts, identity, allow_data_loss=options["allow_etcd_data_loss"])
    store, name = open_requested_store(recovery.migration), options["backup"] or None
    request = RestoreRequest(name, options["allow_etcd_data_loss"], datetime.now(UTC))
    plan = plan_restore(hosts, identity, observation.read_last_restore(state), request, store)
    if plan.restore:
        store.verify_backup(plan.restore.backup)
    return plan


def _download_backup(recovery: Recovery) -> Json:
    _acquire_locks(recovery)
    store, directory = open_requested_store(recovery.migration), tempfile.mkdtemp(dir=recovery.options["directory"])
    restore = recovery.options["plan"]["restore"]
    backup = store.select_backup(restore["backup"])
    for snapshot in backup.etcd.values():
        store.download_file(backup, snapshot.file, Path(directory))
    other = store.select_backup(restore["certificate_backup"]) if restore["certificate_backup"] else None
    if other and other.certificates:
        store.download_file(other, other.certificates, Path(directory))
    return {"changed": True, "directory": directory}


def _acquire_locks(recovery: Recovery) -> None:
    recovery.lock.acquire_lock(recovery.open_session)
    if recovery.options["plan"]["has_quorum"]:
        with suppress(UnavailableError):  # No run that needs the Lease can write either.
            recovery.create_lease_renewer().acquire_lease(recovery.open_session)


def _isolate_hosts(recovery: Recovery) -> None:
    """Acquire the locks, record which host has the data, and stop the traffic to those that will lose theirs."""
    plan, session = recovery.options["plan"], recovery.migration.session
    _acquire_locks(recovery)
    state = Migration(session, recovery.migration.request).state
    if observation.compute_fingerprint(state) != plan["fingerprint"]:
        raise PreconditionError("The control-plane groups changed while this run was planning. Run again.")
    protect_groups(session.aws, state, plan["identity"])
    for group in recovery.find_groups(plan["revoked"]):
        deregister_instance(session.aws, group, group.current_instances[0].id)
        control_plane_tags.revoke_membership(session.aws, group)
    if not (plan["has_quorum"] or plan["restore"]):
        _mark_joined(session, *recovery.find_groups([plan["source"]]))


def _record_restore(recovery: Recovery) -> None:
    """The API servers are still stopped, so a rerun that does not find these tags may restore again."""
    recovery.lock.require_ownership()
    restore = recovery.options["plan"]["restore"]
    tags = {
        control_plane_tags.IDENTITY_TAG: format_identity(recovery.options["identity"]),
        control_plane_tags.RESTORE_TAG: RestoreRecord(restore["backup"], restore["revision"]).format_tag_value(),
    }
    control_plane_tags.record_tags(recovery.migration.session.aws, recovery.migration.state.existing_groups, tags)


def _activate_hosts(recovery: Recovery) -> None:
    recovery.lock.require_ownership()
    session, groups = recovery.migration.session, recovery.migration.state.existing_groups
    attached_group = max(groups, key=lambda group: len(list_attached_load_balancers(group)))
    for group in recovery.find_groups(recovery.options["plan"]["activated"]):
        _mark_joined(session, group)
        copy_load_balancer_attachments(session.aws, group, attached_group, register_instance=True)


def _release_locks(recovery: Recovery) -> None:
    """Wait for the API, through which the joins take the Lease."""
    migration = recovery.migration
    wait_until(
        recovery.create_lease_renewer().release_lease, migration.session.progress, migration.request.ready_timeout
    )
    recovery.lock.release_lock()


def _mark_joined(session: Session, group: Group) -> None:
    control_plane_tags.suspend_registration(session.aws, group)
    control_plane_tags.mark_joined(session.aws, group, pinned=True)


def _require_supported_cluster(migration: Migration) -> None:
    if diagnosis := describe_kops_recovery(migration.state, migration.host_reports):
        raise PreconditionError(diagnosis)
    if migration.request.reports is None:
        raise PreconditionError(
            f"The etcd of {migration.request.cluster} can be recovered only on its hosts. Set control_plane_hosts to "
            "an inventory group that has their connection variables."
        )


def _require_no_other_run(session: Session) -> None:
    with suppress(UnavailableError):
        if errors := session.check_leases([lease.CONTROL_PLANE_SUBJECT]).errors:
            raise PreconditionError(*errors)


def _describe_joins(migration: Migration, plan: RecoveryPlan) -> Iterator[str]:
    revoked_names = {host.group for host in plan.revoked}
    for node in migration.state.existing_nodes:
        if node.name != plan.source.group and (node.name in revoked_names or not node.is_joined):
            yield f"join {node.label} to etcd, verify its API server, and route API traffic to it"
