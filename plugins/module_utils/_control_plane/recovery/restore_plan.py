"""Plans a restore from the hosts' reports, the groups' tags and a backup's metadata."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, Self

from ..._aws.control_plane_tags import IDENTITY_TAG, RESTORE_TAG
from ..._common.errors import PreconditionError
from ..._host.host import KUBEADM_PROVISIONER
from ..backups.metadata import Backup
from ..backups.policy import is_same_cluster
from ..identity import format_identity
from ..reports import UID_KEY, Identity
from .model import MAIN_CLUSTER, RecoveryHost, RecoveryPlan, RestoreTarget
from .repair_plan import find_unreachable_host_errors, is_learner, plan_repair, resolve_identity

_MIN_REVISION_INCREASE = 10**9
_MAX_WRITES_PER_SECOND = 10_000
"""More than a Kubernetes cluster sustains, so the revisions that were lost are below the increase."""


class BackupCatalog(Protocol):
    def select_backup(self, name: str | None) -> Backup: ...

    def list_backups(self) -> list[Backup]: ...


@dataclass(frozen=True)
class RestoreRecord:
    """The value of the restore tag."""

    backup_name: str
    revision: int

    @classmethod
    def parse_tag_value(cls, value: str) -> Self:
        name, _, revision = value.partition("/")
        if not revision.isdigit():
            raise PreconditionError(
                f"The tag {RESTORE_TAG} is {value!r}, not BACKUP/REVISION. Delete it, and run again."
            )
        return cls(name, int(revision))

    def format_tag_value(self) -> str:
        return f"{self.backup_name}/{self.revision}"


@dataclass(frozen=True)
class RestoreRequest:
    backup_name: str | None
    """None selects the newest backup."""
    allow_data_loss: bool
    now: datetime


def plan_restore(
    hosts: Sequence[RecoveryHost],
    recorded: Identity,
    last_restore: RestoreRecord | None,
    request: RestoreRequest,
    store: BackupCatalog,
) -> RecoveryPlan:
    """Once a backup is restored, a rerun only finishes the joins, for as long as any voter has the restored data."""
    identity = resolve_identity(hosts, recorded)
    data_hosts = [host for host in hosts if _has_current_data(host, identity)]
    # A repair cannot continue from a host that is a learner of any etcd cluster.
    voter_hosts = [
        host for host in data_hosts if not any(is_learner(host, name, hosts, identity) for name in host.etcd)
    ]
    if voter_hosts and last_restore and request.backup_name in (None, last_restore.backup_name):
        try:
            return plan_repair(hosts, identity, allow_data_loss=False)
        except PreconditionError as error:
            raise PreconditionError(
                f"Backup {last_restore.backup_name} is already restored, and newer writes may be on "
                f"{_describe_data(data_hosts)}. To restore it again, delete the tag {RESTORE_TAG} from the "
                "control-plane groups, and set backup and allow_etcd_data_loss.",
                *error.errors,
            ) from error
    backup = store.select_backup(request.backup_name)
    needs_certificates = all(_needs_init(host, backup, identity) for host in hosts if host.can_restore)
    certificate_backup = _find_certificate_backup(store, backup) if needs_certificates else None
    errors = [
        *find_unreachable_host_errors(hosts),
        *_find_backup_errors(backup, identity),
        *_find_consent_errors(backup, data_hosts, voter_hosts, request),
        *_find_foreign_data_errors([host for host in hosts if host not in data_hosts], backup, request),
    ]
    errors_by_host = [(host, _find_source_error(host, backup, identity, certificate_backup)) for host in hosts]
    if not (candidates := [host for host, error in errors_by_host if not error]):
        errors += [error for _, error in errors_by_host if error] or [
            "No control-plane group has an instance to restore on. Run again once one has booted."
        ]
    if errors:
        raise PreconditionError(*errors)
    source = max(candidates, key=lambda host: (host in data_hosts, not _needs_init(host, backup, identity)))
    # A join sets aside the cluster that another host's kubeadm init made, together with its certificates.
    stopped = [host for host in hosts if host is source or (host.etcd and not _needs_init(host, backup, identity))]
    return RecoveryPlan(
        source,
        identity if data_hosts or recorded else backup.identity,
        revoked=[host for host in hosts if host.is_joined or host.is_registered],
        stopped=stopped,
        rebuilt_clusters=list(backup.etcd),
        restore=RestoreTarget(
            backup,
            _compute_target_revision(hosts, backup, store.list_backups(), last_restore, request.now),
            replaces_running_data=any(_is_serving(host) for host in data_hosts),
            certificate_backup=certificate_backup,
            replacements={(certificate_backup or backup).instance_id: source.instance_id}
            | {host.zone: source.zone for host in hosts},
        ),
        activated=[source],
        resets=[(host, list(host.etcd)) for host in stopped if host is not source],
    )


def _has_current_data(host: RecoveryHost, identity: Identity) -> bool:
    """The data of a joined host has another cluster id if it was restored by other means."""
    has_same_uid = UID_KEY in identity and host.get_identity().get(UID_KEY) == identity[UID_KEY]
    return host.has_data(MAIN_CLUSTER, identity) or (host.is_joined and has_same_uid)


def _is_serving(host: RecoveryHost) -> bool:
    is_member = host.is_joined or all(member.replicated for member in host.etcd.values())
    return is_member and all(member.is_responding and not member.is_learner for member in host.etcd.values())


def _find_backup_errors(backup: Backup, identity: Identity) -> Iterator[str]:
    expected_uid = identity.get(UID_KEY)
    if expected_uid and backup.kube_system_uid != expected_uid:
        yield (
            f"Backup {backup.name} is of another cluster: its kube-system UID is "
            f"{backup.kube_system_uid or 'missing'}, not {expected_uid}. Select another backup. If this one is "
            "correct, as when a replacement instance has bootstrapped an empty cluster, set the tag "
            f"{IDENTITY_TAG} of every control-plane group to {format_identity(backup.identity)}, and run again."
        )


def _find_consent_errors(
    backup: Backup, data_hosts: Sequence[RecoveryHost], voter_hosts: Sequence[RecoveryHost], request: RestoreRequest
) -> Iterator[str]:
    if voter_hosts and not (request.backup_name and request.allow_data_loss):
        yield (
            f"The cluster's data is still on {_describe_data(data_hosts)}, and repair_control_plane keeps more of it "
            f"than a restore does. To discard every write since the backup, run again with backup={backup.name} and "
            "allow_etcd_data_loss=true."
        )
    elif data_hosts and not request.allow_data_loss:
        yield (
            f"Writes since backup {backup.name} may be on {_describe_data(data_hosts)}, but a repair cannot continue "
            "from a learner. To set that data aside, run again with allow_etcd_data_loss=true."
        )


def _find_foreign_data_errors(hosts: Sequence[RecoveryHost], backup: Backup, request: RestoreRequest) -> Iterator[str]:
    """User data bootstraps only single members, so a cluster with several voters is in use, whatever its identity."""
    replicas = [host for host in hosts if any(len(member.voter_ids) > 1 for member in host.etcd.values())]
    if replicas and not (request.backup_name and request.allow_data_loss):
        yield (
            f"An etcd cluster with several voters is running on {_describe_data(replicas)}. To replace its data, run "
            f"again with backup={backup.name} and allow_etcd_data_loss=true."
        )


def _needs_init(host: RecoveryHost, backup: Backup, identity: Identity) -> bool:
    """Only kubeadm gives a host the cluster's certificates. A host with static pods gets them from its user data."""
    main = host.etcd.get(MAIN_CLUSTER)
    has_certificates = main is not None and (
        main.replicated
        or host.has_data(MAIN_CLUSTER, identity)
        or main.kube_system_uid == (backup.kube_system_uid or "")
    )
    return backup.provisioner == KUBEADM_PROVISIONER.name and not has_certificates


def _find_certificate_backup(store: BackupCatalog, backup: Backup) -> Backup | None:
    """The backups that precede changes of membership have no certificates by default, so any other may supply them."""
    candidates = [backup] if backup.certificates else reversed(store.list_backups())
    return next(
        (other for other in candidates if other.certificates and is_same_cluster(other.identity, backup.identity)), None
    )


def _find_source_error(
    host: RecoveryHost, backup: Backup, identity: Identity, certificate_backup: Backup | None
) -> str | None:
    if host.error:
        return f"{host.label} could not be inspected: {host.error.rstrip('.')}. Run again once it has booted."
    if not host.can_restore:
        return (
            f"{host.label} has neither etcdutl nor etcdctl. Install the one of etcd "
            f"{backup.etcd[MAIN_CLUSTER].version} there, or set etcdutl in nodeops_host_options to its path."
        )
    if certificate_backup:
        return None
    if _needs_init(host, backup, identity) and not host.etcd:
        return (
            f"{host.label} lacks the cluster's certificates, and no backup was made with backup_certificates. Copy "
            "them to /etc/kubernetes/pki there, run the phases certs, kubeconfig, control-plane, kubelet-start and "
            "etcd of kubeadm init, and run again."
        )
    if host.etcd.keys() != backup.etcd.keys():
        return (
            f"{host.label} has manifests for etcd {' and '.join(host.etcd) or '(none)'}, and backup {backup.name} has "
            f"{' and '.join(backup.etcd)}. Run again once it has booted, or select another backup."
        )
    return None


def _compute_target_revision(
    hosts: Sequence[RecoveryHost],
    backup: Backup,
    stored_backups: Sequence[Backup],
    last_restore: RestoreRecord | None,
    now: datetime,
) -> int:
    """A later backup has the revision of an earlier restore, whose tag must be deleted to repeat that restore."""
    backups = [backup, *(other for other in stored_backups if is_same_cluster(other.identity, backup.identity))]
    known_revisions = [
        *(snapshot.revision for other in backups for snapshot in other.etcd.values()),
        *(member.revision for host in hosts for member in host.etcd.values()),
        last_restore.revision if last_restore else 0,
    ]
    age_seconds = int((now - backup.created_at).total_seconds())
    return max(known_revisions) + max(_MIN_REVISION_INCREASE, age_seconds * _MAX_WRITES_PER_SECOND)


def _describe_data(hosts: Sequence[RecoveryHost]) -> str:
    return " and ".join(host.describe_data() for host in hosts)
