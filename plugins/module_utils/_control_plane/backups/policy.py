"""Decides which host to back up, whether a stored backup makes a new one redundant, and which backups expire."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from ..._aws.control_plane_tags import IDENTITY_TAG
from ..._common.errors import PreconditionError
from ..health import describe_member_error, describe_unreachable_host
from ..identity import format_identity, parse_identity
from ..reports import UID_KEY, HostReport, Identity
from ..request import BackupOptions
from .metadata import Backup, Trigger


def select_source(hosts: Sequence[HostReport], tag_values: Mapping[str, str]) -> HostReport:
    """Return a host with the cluster's data: a healthy one, or else the one with the highest revision.

    A snapshot is a local read, so it needs no quorum.
    """
    identities = [parse_identity(value) for value in tag_values.values()]
    # User data bootstraps single-member clusters only, so replicated data predates any replacement.
    identities = identities or [host.get_identity() for host in hosts if host.is_replicated]
    identities = identities or [host.get_identity() for host in hosts if host.is_joined]
    identities = sorted(filter(None, identities), key=lambda identity: UID_KEY not in identity)
    if not all(is_same_cluster(identity, identities[0]) for identity in identities):
        raise PreconditionError(
            f"The control-plane nodes belong to different clusters: {', '.join(map(format_identity, identities))}. "
            f"Set the tag {IDENTITY_TAG} of every control-plane group to the correct one, and run again."
        )
    errors_by_host = [(host, _find_source_error(host, identities[0] if identities else {})) for host in hosts]
    if not (candidates := [host for host, error in errors_by_host if not error]):
        errors = [error for _, error in errors_by_host if error]
        raise PreconditionError(*errors or ["No control-plane group has an instance to back up. Run restore_etcd."])
    healthy_hosts = (host for host in candidates if not list_member_errors(host))
    return next(healthy_hosts, None) or max(candidates, key=lambda host: list(get_revisions(host).values()))


def list_member_errors(host: HostReport) -> list[str]:
    return [describe_member_error(host, name) for name, member in host.etcd.items() if member["problem"]]


def get_revisions(host: HostReport) -> dict[str, int]:
    return {name: member["revision"] for name, member in host.etcd.items()}


def is_same_cluster(first: Identity, second: Identity) -> bool:
    """A restore changes etcd's cluster ids, and keeps the UID."""
    key = UID_KEY if UID_KEY in first and UID_KEY in second else "main"
    return key in first and first[key] == second.get(key)


def find_reusable_backup(
    backups: Sequence[Backup], source: HostReport, options: BackupOptions, trigger: Trigger, now: datetime
) -> Backup | None:
    """A live cluster's revision always rises, so a resumed operation recognizes its own backup by age."""
    for backup in reversed(backups):
        revisions = {name: snapshot.revision for name, snapshot in backup.etcd.items()}
        is_recent = trigger is Trigger.AUTOMATIC and 0 <= (now - backup.created_at).total_seconds() <= options.max_age
        if (
            (backup.trigger, backup.identity) == (trigger, source.get_identity())
            and (backup.certificates or not options.includes_certificates)
            and (is_recent or revisions == get_revisions(source))
        ):
            return backup
    return None


def list_expired_backups(
    others: Sequence[Backup], identity: Identity, trigger: Trigger, keep: int, *, has_certificates: bool
) -> list[Backup]:
    """`others` excludes the current backup, which counts towards `keep`, and which `has_certificates` describes.

    Backups of an empty replacement cluster must not expire the real ones, nor automatic backups the manual ones.
    The newest backup with certificates never expires, because a restore of any other may need them.
    """
    series = [backup for backup in others if backup.trigger is trigger and _belongs_to(backup.identity, identity)]
    retained = [] if has_certificates else [backup for backup in series if backup.certificates][-1:]
    return [backup for backup in series[: max(0, len(series) + 1 - keep)] if backup not in retained]


def _belongs_to(identity: Identity, expected: Identity) -> bool:
    """An etcd that restarts on an empty directory repeats the cluster id, and has no UID until an API server writes."""
    return is_same_cluster(identity, expected) and (UID_KEY in identity) == (UID_KEY in expected)


def _find_source_error(host: HostReport, expected: Identity) -> str | None:
    if not host.etcd:
        return describe_unreachable_host(host)
    for name, member in host.etcd.items():
        if not member["cluster_id"] or member["is_learner"]:
            return describe_member_error(host, name)
        if not (host.is_joined or member["replicated"]):
            return f"{host.label} has not joined etcd {name}. Run repair_control_plane."
    identity = host.get_identity()
    if not is_same_cluster(identity, expected) or (UID_KEY in expected and UID_KEY not in identity):
        return (
            f"{host.label} has the identity {format_identity(identity)}, and the cluster has "
            f"{format_identity(expected)}, so it is not backed up. Run repair_control_plane with --check."
        )
    return None
