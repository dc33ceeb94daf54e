"""Reads and writes of the objects in one S3 bucket."""

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from .._common.errors import NodeopsError
from .._common.files import CHUNK_SIZE
from .._common.json_types import Json
from .client import AwsClient, AwsError

_PART_SIZE = 64 * 2**20
_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


def is_write_conflict(error: AwsError) -> bool:
    """Return whether a write failed because the object's ETag differed from the expected one."""
    return error.code in _CONFLICT_CODES


class Bucket:
    """A write with an `etag` parameter requires the object to have `etag`, or not to exist if `etag` is None."""

    def __init__(self, aws: AwsClient, name: str) -> None:
        self._aws = aws
        self._name = name

    def read_object(self, key: str) -> tuple[bytes, str] | None:
        """Return the content and the ETag, or None if the object or the bucket does not exist."""
        try:
            response = self._aws.call("s3", "get_object", Bucket=self._name, Key=key)
        except AwsError as error:
            if error.code in ("NoSuchKey", "NoSuchBucket"):
                return None
            raise
        return response["Body"].read(), response["ETag"]

    def list_keys(self, prefix: str) -> list[str]:
        return self._aws.search("s3", "list_objects_v2", "Contents[].Key", Bucket=self._name, Prefix=prefix)

    def put_object(self, key: str, content: bytes, etag: str | None, acl: str = "") -> str:
        """Return the new ETag."""
        params = self._build_write_params(key, etag) | ({"ACL": acl} if acl else {})
        return str(self._aws.call("s3", "put_object", Body=content, **params)["ETag"])

    def delete_object(self, key: str, etag: str | None) -> None:
        self._aws.call("s3", "delete_object", **self._build_write_params(key, etag))

    def stream_object(self, key: str) -> Iterator[bytes]:
        return self._aws.stream("s3", "get_object", CHUNK_SIZE, Bucket=self._name, Key=key)

    def read_encryption_parameters(self) -> Json:
        """Return the bucket's default encryption as write parameters, which a bucket policy may require."""
        try:
            response = self._aws.call("s3", "get_bucket_encryption", Bucket=self._name)
            rules = response["ServerSideEncryptionConfiguration"]["Rules"]
        except AwsError as error:
            if error.code != "ServerSideEncryptionConfigurationNotFoundError":
                raise
            rules = []
        default: Json = next(filter(None, (rule.get("ApplyServerSideEncryptionByDefault") for rule in rules)), {})
        key_parameters = {"SSEKMSKeyId": default["KMSMasterKeyID"]} if default.get("KMSMasterKeyID") else {}
        return {"ServerSideEncryption": default.get("SSEAlgorithm", "AES256"), **key_parameters}

    def upload_object(self, key: str, source: BinaryIO, encryption: Json) -> None:
        """Write unconditionally. A large object is sent in parts, as one request is limited to 5 GB."""
        location, content = {"Bucket": self._name, "Key": key}, source.read(_PART_SIZE)
        if len(content) < _PART_SIZE:
            self._aws.call("s3", "put_object", Body=content, **location, **encryption)
            return
        upload = self._aws.call("s3", "create_multipart_upload", ChecksumAlgorithm="CRC32", **location, **encryption)
        location["UploadId"] = upload["UploadId"]
        parts: list[Json] = []
        try:
            while content:
                part = {"PartNumber": len(parts) + 1}
                response = self._aws.call(
                    "s3", "upload_part", Body=content, ChecksumAlgorithm="CRC32", **location, **part
                )
                parts.append(part | {name: response[name] for name in ("ETag", "ChecksumCRC32") if name in response})
                content = source.read(_PART_SIZE)
            self._aws.call("s3", "complete_multipart_upload", MultipartUpload={"Parts": parts}, **location)
        except NodeopsError:
            with suppress(NodeopsError):
                self._aws.call("s3", "abort_multipart_upload", **location)
            raise

    def delete_unconditionally(self, key: str) -> None:
        self._aws.call("s3", "delete_object", Bucket=self._name, Key=key)

    def _build_write_params(self, key: str, etag: str | None) -> Json:
        return {"Bucket": self._name, "Key": key} | ({"IfMatch": etag} if etag else {"IfNoneMatch": "*"})
