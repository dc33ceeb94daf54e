"""One cluster's prefix of a kops state store in S3. Writes are conditional, so no concurrent edit is lost."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._aws.client import AwsClient, AwsError
from .._aws.s3 import Bucket, is_write_conflict
from .._common.errors import NodeopsError, PreconditionError
from . import yaml_text


class StateConflictError(NodeopsError):
    """Another client wrote the file after this run read it."""


@dataclass(frozen=True)
class StateFile:
    key: str
    """Relative to the cluster's prefix."""
    content: bytes | None = field(default=None, repr=False)
    """None if there is no such file."""
    etag: str | None = None

    @cached_property
    def document(self) -> dict[str, Any]:
        return {} if self.content is None else yaml_text.load_document(self.content, f"{self.key} in the state store")


class StateStore:
    def __init__(self, aws: AwsClient, base: str) -> None:
        """`base` is the cluster's own prefix, as `s3://BUCKET/PREFIX/CLUSTER`."""
        if not base.startswith("s3://"):
            raise PreconditionError(f"The state store {base} is not in S3. Give state_store as s3://BUCKET/PREFIX.")
        self.base_url = base.rstrip("/")
        bucket_name, _, self._prefix = f"{self.base_url}/".removeprefix("s3://").partition("/")
        self._bucket = Bucket(aws, bucket_name)

    def read(self, key: str) -> StateFile:
        return StateFile(key, *self._bucket.read_object(self._prefix + key) or (None, None))

    def list_keys(self, prefix: str) -> list[str]:
        return [key.removeprefix(self._prefix) for key in self._bucket.list_keys(self._prefix + prefix)]

    def write(self, file: StateFile, content: bytes | None) -> StateFile:
        """Replace `file`, unless it has changed since it was read. A `content` of None deletes it."""
        if content == file.content:
            return file
        object_key = self._prefix + file.key
        try:
            if content is None:
                self._bucket.delete_object(object_key, file.etag)
                return StateFile(file.key)
            acl = os.environ.get("KOPS_STATE_S3_ACL", "").strip()
            return StateFile(file.key, content, self._bucket.put_object(object_key, content, file.etag, acl))
        except AwsError as error:
            if not is_write_conflict(error):
                raise
        current = self.read(file.key)
        if current.content != content:  # If equal, an earlier attempt was committed and its response was lost.
            raise StateConflictError(
                f"{self.base_url}/{file.key} was changed by someone else during this run. Run again."
            )
        return current
