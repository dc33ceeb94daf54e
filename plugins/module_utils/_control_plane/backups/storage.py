"""The two kinds of backup storage: a directory on the controller, and a prefix in S3."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Protocol

from ..._aws.client import AwsClient
from ..._aws.s3 import Bucket
from ..._common.errors import NodeopsError, PreconditionError
from ..._common.files import CHUNK_SIZE, require_free_space, write_atomically
from ..._common.json_types import Json


class Storage(Protocol):
    """A key is DIRECTORY/FILE, relative to `url`."""

    url: str

    def list_keys(self) -> list[str]: ...

    def read_chunks(self, key: str) -> Iterator[bytes]: ...

    def require_writable(self, size: int) -> None:
        """Raise PreconditionError if `size` bytes cannot be stored, as far as that shows without a write."""

    def write_file(self, key: str, source: BinaryIO) -> None: ...

    def delete_file(self, key: str) -> None: ...


class DirectoryStorage:
    def __init__(self, path: Path) -> None:
        self._path, self.url = path, str(path)

    def list_keys(self) -> list[str]:
        with self._translate_errors():
            return [str(path.relative_to(self._path)) for path in self._path.glob("*/*") if path.is_file()]

    def read_chunks(self, key: str) -> Iterator[bytes]:
        with self._translate_errors(), (self._path / key).open("rb") as file:
            while chunk := file.read(CHUNK_SIZE):
                yield chunk

    def require_writable(self, size: int) -> None:
        existing = next(path for path in (self._path, *self._path.parents) if path.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            raise PreconditionError(
                f"{existing} is not a writable directory, so {self.url} cannot hold backups. Set another "
                "backup_destination."
            )
        require_free_space(existing, size, "Free some, or set another backup_destination.")

    def write_file(self, key: str, source: BinaryIO) -> None:
        path = self._path / key
        with self._translate_errors():
            for directory in (self._path, path.parent):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with write_atomically(str(path), 0o600) as file:
                shutil.copyfileobj(source, file)

    def delete_file(self, key: str) -> None:
        path = self._path / key
        with self._translate_errors():
            path.unlink(missing_ok=True)
        with suppress(OSError):  # It still has other files.
            path.parent.rmdir()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise NodeopsError(
                f"Cannot access the backups in {self.url}: {error}. Correct that, or set another backup_destination."
            ) from error


class S3Storage:
    def __init__(self, aws: AwsClient, url: str) -> None:
        self.url = url
        bucket_name, _, self._prefix = f"{url}/".removeprefix("s3://").partition("/")
        self._bucket = Bucket(aws, bucket_name)

    @cached_property
    def _encryption(self) -> Json:
        return self._bucket.read_encryption_parameters()

    def list_keys(self) -> list[str]:
        return [key.removeprefix(self._prefix) for key in self._bucket.list_keys(self._prefix)]

    def read_chunks(self, key: str) -> Iterator[bytes]:
        return self._bucket.stream_object(self._prefix + key)

    def require_writable(self, size: int) -> None:
        _ = self._encryption  # Raises if the bucket does not exist.

    def write_file(self, key: str, source: BinaryIO) -> None:
        self._bucket.upload_object(self._prefix + key, source, self._encryption)

    def delete_file(self, key: str) -> None:
        self._bucket.delete_unconditionally(self._prefix + key)
