"""The backup steps of the control_plane module. A host saves the snapshots between the two."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..._common.errors import PreconditionError
from ..._common.files import format_size
from ..._common.json_types import Json
from ..migration import Migration
from ..reports import HostReport
from . import policy
from .metadata import Backup, Trigger, build_backup, format_backup_name
from .store import BackupStore, find_ephemeral_destination_error, open_backup_store


def open_requested_store(migration: Migration) -> BackupStore:
    request = migration.request
    return open_backup_store(migration.session.aws, request.backup.destination, request.cluster)


def find_storage_errors(migration: Migration) -> Sequence[str]:
    """For the plan of an operation that makes its backup after other writes."""
    sizes = (sum(member.get("size", 0) for member in host.etcd.values()) for host in migration.host_reports)
    try:
        open_requested_store(migration).storage.require_writable(max(sizes, default=0))
    except PreconditionError as error:
        return error.errors
    return ()


def run_plan_backup_phase(migration: Migration, trigger: Trigger, *, is_preview: bool) -> Json:
    request, progress, options = migration.request, migration.session.progress, migration.request.backup
    if request.reports is not None and not any(host.etcd for host in migration.host_reports):
        policy.select_source(migration.host_reports, {})  # Raises the error of each host.
    if (lines := migration.provisioner.verify_own_backups()) is not None:
        if options.destination or options.includes_certificates:
            progress.warn("backup_destination and backup_certificates have no effect, as etcd-manager makes backups.")
        return {"changed": False, "needs_snapshot": False, "summary": _join_lines(lines)}
    if destination_error := find_ephemeral_destination_error(options.destination):
        if trigger is Trigger.MANUAL:
            raise PreconditionError(destination_error)
        progress.warn(destination_error)
    store = open_requested_store(migration)
    source = policy.select_source(migration.host_reports, migration.state.identity_tags)
    for error in policy.list_member_errors(source):
        progress.warn(f"The backup may lack recent writes, as no host has only healthy members. {error}")
    backups = store.list_backups()
    current = _verify_if_present(
        store, policy.find_reusable_backup(backups, source, options, trigger, datetime.now(UTC))
    )
    others = [backup for backup in backups if backup is not current]
    has_certificates = bool(current.certificates) if current else options.includes_certificates
    expired = policy.list_expired_backups(
        others, source.get_identity(), trigger, options.keep, has_certificates=has_certificates
    )
    if current:
        for backup in () if is_preview else expired:
            store.delete_backup(backup)
        return _describe_result(store, current, expired, "is current") | {"changed": bool(expired)}
    store.storage.require_writable(sum(member["size"] for member in source.etcd.values()))
    return {
        "changed": True,
        "needs_snapshot": not is_preview,
        "instance": source.instance_id,
        # The default directory may be in a container that ends with the run.
        "keeps_host_copy": trigger is Trigger.AUTOMATIC and not options.destination,
        "summary": _join_lines([*_describe_snapshots(store, source, migration), *_describe_expiry(store, expired)]),
    }


def run_store_backup_phase(migration: Migration, trigger: Trigger, instance_id: str, saved: Mapping[str, Any]) -> Json:
    """`saved` is the result of the host's snapshot step."""
    request, store, directory = migration.request, open_requested_store(migration), Path(saved["local_directory"])
    if not directory.is_dir():
        raise PreconditionError(f"The snapshots are in {directory} on the controller. Run this play on localhost.")
    try:
        names = {"name": format_backup_name(datetime.now(UTC)), "cluster": request.cluster, "instance_id": instance_id}
        backup, others = build_backup({**saved, **names, "trigger": trigger}), store.list_backups()
        store.save_backup(backup, directory)
    finally:
        shutil.rmtree(directory)
    expired = policy.list_expired_backups(
        others, backup.identity, trigger, request.backup.keep, has_certificates=bool(backup.certificates)
    )
    for other in expired:
        store.delete_backup(other)
    store.delete_incomplete_backups(backup.created_at)
    migration.session.progress.report_event("backup", f"saved the backup {store.get_url(backup.name)}")
    return _describe_result(store, backup, expired, "is saved") | {"changed": True}


def _verify_if_present(store: BackupStore, backup: Backup | None) -> Backup | None:
    """Return None for a corrupt backup too, so that a new one is made."""
    with suppress(PreconditionError):
        if backup:
            store.verify_backup(backup)
        return backup
    return None


def _describe_result(store: BackupStore, backup: Backup, expired: list[Backup], status: str) -> Json:
    url = store.get_url(backup.name)
    revisions = ", ".join(f"etcd {name} at revision {snapshot.revision}" for name, snapshot in backup.etcd.items())
    return {
        "needs_snapshot": False,
        "backup": backup.describe() | {"url": url},
        "summary": _join_lines([f"The backup {url} {status}: {revisions}.", *_describe_expiry(store, expired)]),
    }


def _describe_snapshots(store: BackupStore, source: HostReport, migration: Migration) -> Iterable[str]:
    yield f"Back up {source.label} to {store.storage.url}:"
    for name, member in source.etcd.items():
        yield f"  etcd {name}, revision {member['revision']}, {format_size(member['size'])}"
    if migration.request.backup.includes_certificates:
        yield "  the certificates and keys"


def _describe_expiry(store: BackupStore, expired: Iterable[Backup]) -> list[str]:
    return [f"{store.get_url(backup.name)} exceeds backup_keep, so this run deletes it." for backup in expired]


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
