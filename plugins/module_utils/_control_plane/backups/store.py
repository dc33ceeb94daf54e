"""Lists, verifies, downloads, saves and deletes the backups of one cluster."""

import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from ..._aws.client import AwsClient
from ..._common.errors import NodeopsError, PreconditionError, format_suggestions
from ..._common.files import require_free_space, write_atomically
from .metadata import METADATA_FILE, NAME_PATTERN, Backup, BackupFile, format_backup_name, parse_backup
from .storage import DirectoryStorage, S3Storage, Storage

DEFAULT_DESTINATION = "~/.local/state/nodeops/etcd-backups"
_AWX_VARIABLE = "AWX_PRIVATE_DATA_DIR"
_MAX_UPLOAD_DURATION = timedelta(hours=6)


def find_destination_error(destination: str) -> str | None:
    """A relative path is invalid, because modules run in the playbook's directory."""
    is_s3 = destination.startswith("s3://") and destination.removeprefix("s3://").partition("/")[0]
    if is_s3 or destination.startswith(("/", "~/")):
        return None
    return f"backup_destination is {destination!r}. Give s3://BUCKET/PREFIX, or the absolute path of a directory."


def find_ephemeral_destination_error(destination: str | None) -> str | None:
    if destination or _AWX_VARIABLE not in os.environ:
        return None
    return (
        "backup_destination is not set, and AWX deletes the default directory when the job ends. Set it to "
        "s3://BUCKET/PREFIX."
    )


def open_backup_store(aws: AwsClient, destination: str | None, cluster: str) -> BackupStore:
    url = f"{(destination or DEFAULT_DESTINATION).rstrip('/')}/{cluster}"
    return BackupStore(S3Storage(aws, url) if url.startswith("s3://") else DirectoryStorage(Path(url).expanduser()))


class BackupStore:
    """Each backup is a directory. Its metadata is written last and deleted first, so it marks a complete backup."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def get_url(self, name: str) -> str:
        return f"{self.storage.url}/{name}"

    def list_backups(self) -> list[Backup]:
        """Return the backups that have valid metadata and all of their files, oldest first."""
        backups = []
        for name, file_names in self._list_directories().items():
            with suppress(PreconditionError):
                if METADATA_FILE in file_names:
                    backups.append(self._read_backup(name, file_names))
        return backups

    def select_backup(self, name: str | None = None) -> Backup:
        """Return the backup `name`, or the newest. An invalid newest backup raises, so no older one is used unasked."""
        directories = {key: names for key, names in self._list_directories().items() if METADATA_FILE in names}
        if not directories:
            raise PreconditionError(
                f"{self.storage.url} has no backup. Set backup_destination to the value that the backup was made with."
            )
        name = name or max(directories)
        if name not in directories:
            raise PreconditionError(f"{self.storage.url} has no backup {name}. {format_suggestions(name, directories)}")
        return self._read_backup(name, directories[name])

    def verify_backup(self, backup: Backup) -> None:
        """Raise PreconditionError unless each stored file matches its checksum."""
        for file in backup.files:
            for _ in self._read_verified_chunks(backup, file):
                pass

    def download_file(self, backup: Backup, file: BackupFile, directory: Path) -> Path:
        """Write `file` to the existing `directory` with mode 0600, unless it does not match its checksum."""
        require_free_space(directory, file.size, "Free some, and run again.")
        with write_atomically(str(directory / file.name), 0o600) as output:
            output.writelines(self._read_verified_chunks(backup, file))
        return directory / file.name

    def save_backup(self, backup: Backup, source_directory: Path) -> None:
        self.storage.require_writable(sum(file.size for file in backup.files))
        for file in backup.files:
            with (source_directory / file.name).open("rb") as source:
                if hashlib.file_digest(source, "sha256").hexdigest() != file.sha256:
                    raise NodeopsError(f"{file.name} was corrupted in transfer from {backup.instance_id}. Run again.")
                source.seek(0)
                self.storage.write_file(f"{backup.name}/{file.name}", source)
        content = json.dumps(backup.describe(), indent=2).encode()
        self.storage.write_file(f"{backup.name}/{METADATA_FILE}", io.BytesIO(content))

    def delete_backup(self, backup: Backup) -> None:
        for file_name in (METADATA_FILE, *(file.name for file in backup.files)):
            self.storage.delete_file(f"{backup.name}/{file_name}")

    def delete_incomplete_backups(self, now: datetime) -> None:
        """Delete what interrupted runs left. Backups take no lock, so a recent directory may still be being written."""
        older_than = format_backup_name(now - _MAX_UPLOAD_DURATION)
        for name, file_names in self._list_directories().items():
            for file_name in file_names if name < older_than and METADATA_FILE not in file_names else ():
                self.storage.delete_file(f"{name}/{file_name}")

    def _list_directories(self) -> dict[str, list[str]]:
        directories: dict[str, list[str]] = {}
        for name, _, file_name in (key.partition("/") for key in sorted(self.storage.list_keys())):
            if NAME_PATTERN.fullmatch(name) and file_name:
                directories.setdefault(name, []).append(file_name)
        return directories

    def _read_backup(self, name: str, file_names: list[str]) -> Backup:
        key = f"{name}/{METADATA_FILE}"
        backup = parse_backup(b"".join(self.storage.read_chunks(key)), name, self.get_url(key))
        if missing_names := [file.name for file in backup.files if file.name not in file_names]:
            raise PreconditionError(f"{self.get_url(name)} lacks {', '.join(missing_names)}. Select another backup.")
        return backup

    def _read_verified_chunks(self, backup: Backup, file: BackupFile) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in self.storage.read_chunks(f"{backup.name}/{file.name}"):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != file.sha256:
            raise PreconditionError(
                f"{self.get_url(backup.name)}/{file.name} has the SHA-256 {digest.hexdigest()}, and {METADATA_FILE} "
                f"has {file.sha256}. Select another backup."
            )
