"""The metadata file of a stored backup. docs/control-plane/backups.md describes the format."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from enum import StrEnum

from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..reports import UID_KEY, Identity

METADATA_FILE = "backup.json"
NAME_PATTERN = re.compile(r"\d{8}T\d{6}\.\d{3}Z")
_FORMAT = 1
_FILE_NAME_PATTERN = re.compile(r"\w[\w.-]*")


class Trigger(StrEnum):
    MANUAL = "manual"
    """By backup_etcd."""
    AUTOMATIC = "automatic"
    """Before a change of membership."""


@dataclass(frozen=True)
class BackupFile:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class EtcdSnapshot:
    file: BackupFile
    cluster_id: str
    revision: int
    """Read before the snapshot began, so the snapshot has at least this revision."""
    version: str


@dataclass(frozen=True)
class Backup:
    name: str
    """The creation time, so names sort by age."""
    cluster: str
    trigger: Trigger
    instance_id: str
    provisioner: str
    kube_system_uid: str | None
    etcd: Mapping[str, EtcdSnapshot]
    certificates: BackupFile | None

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self.name)

    @property
    def identity(self) -> Identity:
        cluster_ids = {name: snapshot.cluster_id for name, snapshot in self.etcd.items()}
        return cluster_ids | ({UID_KEY: self.kube_system_uid} if self.kube_system_uid else {})

    @property
    def files(self) -> list[BackupFile]:
        return [*(snapshot.file for snapshot in self.etcd.values()), *filter(None, [self.certificates])]

    def describe(self) -> Json:
        return {"format": _FORMAT, **asdict(self), "trigger": self.trigger.value}


def format_backup_name(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y%m%dT%H%M%S}.{time.microsecond // 1000:03}Z"


def build_backup(document: Json) -> Backup:
    """Raises KeyError, TypeError, AttributeError or ValueError for an invalid document."""
    return Backup(
        name=document["name"],
        cluster=document["cluster"],
        trigger=Trigger(document["trigger"]),
        instance_id=document["instance_id"],
        provisioner=document["provisioner"],
        kube_system_uid=document["kube_system_uid"],
        etcd={
            name: EtcdSnapshot(
                _build_file(entry["file"]), entry["cluster_id"], int(entry["revision"]), entry["version"]
            )
            for name, entry in document["etcd"].items()
        },
        certificates=document["certificates"] and _build_file(document["certificates"]),
    )


def parse_backup(content: bytes, name: str, url: str) -> Backup:
    """`name` is that of the backup's directory, and `url` locates `content` in errors."""
    try:
        document = json.loads(content)
        if document["format"] != _FORMAT:
            raise PreconditionError(
                f"{url} has format {document['format']!r}, and this version reads format {_FORMAT}. Upgrade "
                "nodeops.aws, or select another backup."
            )
        backup = build_backup(document | {"name": name})
        if not backup.etcd:
            raise ValueError("it lists no etcd cluster")
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise PreconditionError(f"{url} is invalid ({type(error).__name__}: {error}). Select another backup.") from None
    return backup


def _build_file(entry: Json) -> BackupFile:
    if not _FILE_NAME_PATTERN.fullmatch(entry["name"]):
        raise ValueError(f"{entry['name']!r} is not a file name")
    return BackupFile(entry["name"], int(entry["size"]), entry["sha256"])
