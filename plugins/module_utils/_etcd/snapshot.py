"""Saves an etcd snapshot atomically, after verifying its digest."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from .._common.errors import NodeopsError
from .._common.files import write_atomically
from .gateway import EtcdGateway
from .model import EtcdCluster

_DIGEST_SIZE = hashlib.sha256().digest_size


class SnapshotDigestError(NodeopsError):
    """A snapshot does not end with the digest of its content."""


def validate_snapshot_path(path: str) -> list[str]:
    directory = os.path.dirname(os.path.abspath(path))
    if os.path.exists(path) and not os.path.isfile(path):
        return [f"snapshot {path} is not a regular file. Set snapshot to a file path."]
    if not os.path.isdir(directory) or not os.access(directory, os.W_OK):
        return [f"snapshot {path} cannot be written: {directory} is not a writable directory. Create it first."]
    return []


def save_snapshot(gateway: EtcdGateway, cluster: EtcdCluster, path: str) -> dict[str, Any]:
    if not cluster.healthy_voters:
        raise NodeopsError(
            f"No etcd voter is healthy enough for a snapshot: {cluster.voter_health_errors}. Repair etcd first."
        )
    source = min(cluster.healthy_voters, key=lambda voter: voter.is_leader)  # avoids load on the leader
    return save_member_snapshot(gateway, source.endpoint, source.display_name, path)


def save_member_snapshot(gateway: EtcdGateway, url: str, label: str, path: str) -> dict[str, Any]:
    messages = gateway.stream(url, "maintenance/snapshot")
    digest = hashlib.sha256()
    try:
        with write_atomically(path, 0o600) as file:
            for chunk in verify_stream_digest(base64.b64decode(message.get("blob", "")) for message in messages):
                file.write(chunk)
                digest.update(chunk)
    except (OSError, NodeopsError) as error:
        raise NodeopsError(
            f"The snapshot of {label} was not saved to {path}: {error}. Nothing was changed. Run again."
        ) from error
    return {"path": path, "size": os.path.getsize(path), "sha256": digest.hexdigest()}


def verify_stream_digest(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `chunks`, which must end with the SHA-256 of the preceding bytes. A restore needs that digest too."""
    digest = hashlib.sha256()
    tail = b""
    for chunk in chunks:
        pending = tail + chunk
        digest.update(pending[:-_DIGEST_SIZE])
        tail = pending[-_DIGEST_SIZE:]
        yield chunk
    if tail != digest.digest():
        raise SnapshotDigestError("the stream is truncated or does not match its digest")
