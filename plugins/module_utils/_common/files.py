"""Atomic file writes, and the free space that they need."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import PreconditionError

CHUNK_SIZE = 2**20


def format_size(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


def require_free_space(directory: Path, size: int, advice: str) -> None:
    free_size = shutil.disk_usage(directory).free
    if free_size < size:
        raise PreconditionError(
            f"{directory} has {format_size(free_size)} of free space, and needs {format_size(size)}. {advice}"
        )


@contextmanager
def write_atomically(path: str, mode: int) -> Iterator[BinaryIO]:
    """After a crash, the file has either its old or its new content."""
    directory, name = os.path.split(os.path.abspath(path))
    # The kubelet skips files that start with a dot.
    descriptor, temporary_path = tempfile.mkstemp(prefix=f".{name}.", dir=directory)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary_path, path)
    except BaseException:
        os.unlink(temporary_path)
        raise
    directory_descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)
