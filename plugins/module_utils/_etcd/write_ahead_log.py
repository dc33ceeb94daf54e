"""Reads a member's identity, role and commit index from its data directory.

A member that restarts without quorum serves no request, so its write-ahead log is the only source of these values.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_METADATA_RECORD, _ENTRY_RECORD, _STATE_RECORD = 1, 2, 3
_CONFIGURATION_ENTRY, _ADD_VOTER = 1, 0
_FIRST_SEGMENT_PREFIX = "0" * 16
_HEADER_SIZE = 8
_VARINT, _LENGTH_DELIMITED = 0, 2


@dataclass(frozen=True)
class LogState:
    member_id: int
    cluster_id: int
    commit_index: int
    """--force-new-cluster applies the log up to this index, and discards the rest."""
    lacks_promotion: bool = False
    """Whether the log is complete, and no committed entry gives this member a vote, as is true of a learner."""


def read_log_state(data_directory: Path) -> LogState | None:
    """Return None if there is no readable log. Each segment starts with the metadata and the raft state."""
    segments = sorted(data_directory.glob("member/wal/*.wal"))
    if not segments:
        return None
    return parse_segment(segments[-1].read_bytes(), is_first=segments[-1].name.startswith(_FIRST_SEGMENT_PREFIX))


def parse_segment(content: bytes, *, is_first: bool = False) -> LogState | None:
    records = list(_split_records(content))
    latest_records = {record[1]: record for record in records}
    try:
        metadata, state = (
            _parse_integers(_parse_payload(latest_records[record_type]))
            for record_type in (_METADATA_RECORD, _STATE_RECORD)
        )
        member_id, commit_index = metadata[1], state[3]
        lacks_promotion = is_first and not _has_promotion(records, member_id, commit_index)
        return LogState(member_id, metadata[2], commit_index, lacks_promotion)
    except (LookupError, ValueError):
        return None


def _has_promotion(records: Sequence[bytes], member_id: int, commit_index: int) -> bool:
    """A configuration entry has its type and index as fields 1 and 3. Its change has a type and a member as 2 and 3."""
    for entry in (_parse_payload(record) for record in records if record[1] == _ENTRY_RECORD):
        if entry[1] == _CONFIGURATION_ENTRY and _parse_integers(entry)[3] <= commit_index:
            change = _parse_integers(_parse_payload(entry))
            if (change[2], change[3]) == (_ADD_VOTER, member_id):
                return True
    return False


def _split_records(content: bytes) -> Iterator[bytes]:
    """A frame's header has the record's length in 7 bytes, then its padding. The segment ends in zeros."""
    offset = 0
    while length := int.from_bytes(content[offset : offset + _HEADER_SIZE - 1], "little"):
        start = offset + _HEADER_SIZE
        record = content[start : start + length]
        if len(record) < max(length, 2):
            return
        yield record
        offset = start + length + (content[start - 1] & 0b111)


def _parse_payload(record: bytes) -> bytes:
    return next((value for _, value in _parse_fields(record) if isinstance(value, bytes)), b"")


def _parse_integers(message: bytes) -> dict[int, int]:
    return {number: value for number, value in _parse_fields(message) if isinstance(value, int)}


def _parse_fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Yield the number and the value of each field of a protobuf message."""
    offset = 0
    while offset < len(message):
        key, offset = parse_varint(message, offset)
        value, offset = parse_varint(message, offset)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            yield number, value
        elif wire_type == _LENGTH_DELIMITED:
            yield number, message[offset : offset + value]
            offset += value
        else:
            raise ValueError(f"unexpected wire type {wire_type}")


def parse_varint(message: bytes, offset: int) -> tuple[int, int]:
    """Return the value, and the offset after it."""
    value = shift = 0
    while True:
        byte, offset = message[offset], offset + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, offset
