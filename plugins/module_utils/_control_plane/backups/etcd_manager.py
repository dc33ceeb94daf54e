"""Verifies the backups that etcd-manager writes: a gzip-compressed snapshot and a metadata file in each directory."""

import re
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime

from ..._common.errors import PreconditionError
from ..._common.files import CHUNK_SIZE, format_size
from ..._etcd.snapshot import SnapshotDigestError, verify_stream_digest
from .storage import Storage

_SNAPSHOT_KEY_PATTERN = re.compile(r"(?:^|/)(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)-\d+/etcd\.backup\.gz$")
_METADATA_FILE = "_etcd_backup.meta"
_ADVICE = "Read etcd-manager's log on the control-plane nodes"


def require_recent_backup(url: str, keys: Iterable[str], now: datetime, max_age: int) -> str:
    """Return the key of the latest snapshot among `keys`, which are those under `url`."""
    times = {key: datetime.fromisoformat(match[1]) for key in keys if (match := _SNAPSHOT_KEY_PATTERN.search(key))}
    latest_key = max(times, default=None)
    if latest_key and (now - times[latest_key]).total_seconds() <= max_age:
        return latest_key
    cause = (
        f"The latest backup in {url} is from {times[latest_key]:%Y-%m-%d %H:%M} UTC"
        if latest_key
        else f"{url} has no backup"
    )
    raise PreconditionError(
        f"{cause}, and a backup within max_backup_age={max_age} is required for recovery. {_ADVICE} to find why it "
        "makes none, or raise max_backup_age."
    )


def verify_latest_backup(storage: Storage, now: datetime, max_age: int) -> str:
    """Read the whole snapshot, and return a line that describes it."""
    keys = storage.list_keys()
    key = require_recent_backup(storage.url, keys, now, max_age)
    name = key.rpartition("/")[0]
    if f"{name}/{_METADATA_FILE}" not in keys:
        raise PreconditionError(
            f"{storage.url}/{name} has no {_METADATA_FILE}, so etcd-manager cannot restore it. {_ADVICE}, or run "
            "again if it is still being written."
        )
    try:
        size = sum(map(len, verify_stream_digest(_decompress_chunks(storage.read_chunks(key)))))
    except (zlib.error, SnapshotDigestError) as error:
        raise PreconditionError(f"{storage.url}/{key} is not a valid snapshot: {error}. {_ADVICE}.") from error
    return f"etcd-manager's backup {storage.url}/{name} matches its checksum ({format_size(size)})."


def _decompress_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    for chunk in chunks:
        yield decompressor.decompress(chunk, CHUNK_SIZE)
        while decompressor.unconsumed_tail:  # The free pages of a database compress 1000 to 1.
            yield decompressor.decompress(decompressor.unconsumed_tail, CHUNK_SIZE)
    yield decompressor.flush()
    if not decompressor.eof:
        raise zlib.error("the gzip stream is truncated")
