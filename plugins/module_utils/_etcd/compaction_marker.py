"""Raises the revision of a restored database, for releases of etcdctl and etcdutl that lack --bump-revision.

etcd starts at the revision of its last finished compaction if no key has a higher one, and rejects watches below it.
That revision is one entry of the small bucket `meta`, which bbolt stores inline in a leaf page of the root bucket.
"""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import NamedTuple

from .._common.errors import NodeopsError

_PAGE_HEADER = struct.Struct("<QHHI")  # id, flags, element count, overflow page count
_META = struct.Struct("<IIIIQQQQQ")  # magic, version, page size, flags, root, sequence, free list, page count, txid
_BRANCH_ELEMENT = struct.Struct("<IIQ")  # key offset, key size, page id
_LEAF_ELEMENT = struct.Struct("<IIII")  # flags, key offset, key size, value size
_INLINE_BUCKET_ROOT = bytes(8)
_BUCKET_HEADER_SIZE = 16
_MAGIC, _VERSION, _BRANCH_PAGE = 0xED0CDAED, 2, 1
_BUCKET, _KEY = b"meta", b"finishedCompactRev"


class _Entry(NamedTuple):
    key: bytes
    value: bytes
    flags: int = 0


def mark_compacted(path: Path, revision: int) -> None:
    """Edit the database at `path`, which must be a copy that no etcd has opened."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as database:
        offset, size = _locate_leaf(database, path)
        page = database[offset : offset + size]
        bucket = next((entry for entry in _parse_leaf(page) if entry.key == _BUCKET), None)
        if bucket is None or not bucket.value.startswith(_INLINE_BUCKET_ROOT):
            raise _build_layout_error(path, "has no inline bucket meta")
        header, inline_page = bucket.value[:_BUCKET_HEADER_SIZE], bucket.value[_BUCKET_HEADER_SIZE:]
        inline_page = _put_entry(inline_page, _Entry(_KEY, struct.pack(">QcQ", revision, b"_", 0)))
        page = _put_entry(page, bucket._replace(value=header + inline_page))
        if len(page) > size:
            raise _build_layout_error(path, "has no free space in the page of its bucket meta")
        database[offset : offset + len(page)] = page
        database.flush()


def _locate_leaf(database: mmap.mmap, path: Path) -> tuple[int, int]:
    """Return the offset and the size of the root bucket's leaf page for the key `meta`."""
    magic, version, page_size, *_ = _META.unpack_from(database, _PAGE_HEADER.size)
    if (magic, version) != (_MAGIC, _VERSION):
        raise _build_layout_error(path, f"is not a bbolt database of version {_VERSION}")
    meta_pages = [_META.unpack_from(database, index * page_size + _PAGE_HEADER.size) for index in range(2)]
    page_id = max(meta_pages, key=lambda meta: meta[-1])[4]
    while True:
        offset = page_id * page_size
        _, flags, count, overflow_count = _PAGE_HEADER.unpack_from(database, offset)
        if flags != _BRANCH_PAGE:
            return offset, (1 + overflow_count) * page_size
        for index in range(count):
            position = offset + _PAGE_HEADER.size + index * _BRANCH_ELEMENT.size
            key_offset, key_size, child_id = _BRANCH_ELEMENT.unpack_from(database, position)
            if not index or database[position + key_offset : position + key_offset + key_size] <= _BUCKET:
                page_id = child_id


def _parse_leaf(page: bytes) -> list[_Entry]:
    entries = []
    for index in range(_PAGE_HEADER.unpack_from(page)[2]):
        position = _PAGE_HEADER.size + index * _LEAF_ELEMENT.size
        flags, key_offset, key_size, value_size = _LEAF_ELEMENT.unpack_from(page, position)
        key_end = position + key_offset + key_size
        entries.append(_Entry(page[key_end - key_size : key_end], page[key_end : key_end + value_size], flags))
    return entries


def _put_entry(page: bytes, new_entry: _Entry) -> bytes:
    """Return the leaf `page` with `new_entry`, and without its unused space."""
    entries = sorted([new_entry, *(entry for entry in _parse_leaf(page) if entry.key != new_entry.key)])
    page_id, flags, _, overflow_count = _PAGE_HEADER.unpack_from(page)
    elements = data = b""
    for index, entry in enumerate(entries):
        key_offset = (len(entries) - index) * _LEAF_ELEMENT.size + len(data)
        elements += _LEAF_ELEMENT.pack(entry.flags, key_offset, len(entry.key), len(entry.value))
        data += entry.key + entry.value
    return _PAGE_HEADER.pack(page_id, flags, len(entries), overflow_count) + elements + data


def _build_layout_error(path: Path, problem: str) -> NodeopsError:
    return NodeopsError(
        f"Cannot raise the revision, because {path} {problem}. Install an etcdutl that has --bump-revision, and run "
        "again."
    )
