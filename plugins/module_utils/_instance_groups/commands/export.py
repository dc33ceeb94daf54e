"""The instance_group_export module: writes each group's manifest, and on request its user data, to a directory."""

import hashlib
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._common.errors import NodeopsError, PreconditionError
from ..._common.files import write_atomically
from ..._common.json_types import Json
from ..._kops import yaml_text
from ..._manifests.reader import CLUSTER_LABEL
from ..._manifests.schema import SECRET_FIELDS
from ..._session import Session
from .info import describe_groups

_MANIFEST_SUFFIX = ".yaml"
_USER_DATA_SUFFIX = ".user-data"
"""`apply` reads no file with this suffix."""
_PUBLIC_MODE, _PRIVATE_MODE = 0o644, 0o600
_SAFE_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class _ExportFile:
    group: str
    path: Path
    content: bytes = field(repr=False)
    mode: int

    def is_current(self) -> bool:
        """The mode of a file without secrets is the user's choice."""
        if self.path.is_symlink() or not self.path.is_file():
            return False
        has_mode = self.mode == _PUBLIC_MODE or stat.S_IMODE(self.path.stat().st_mode) == self.mode
        return has_mode and self.path.read_bytes() == self.content

    def replaces_other_content(self) -> bool:
        """Whether the path has anything but a manifest of this group of this cluster."""
        if self.path.suffix != _MANIFEST_SUFFIX or not self.path.exists():
            return False
        return _parse_identity(self.path.read_bytes()) != _parse_identity(self.content)


def export_groups(
    session: Session,
    cluster: str,
    names: Sequence[str],
    state_store: str | None,
    output_directory: str,
    *,
    include_user_data: bool,
    preview: bool,
) -> Json:
    directory = Path(output_directory)
    if directory.exists() and not directory.is_dir():
        raise PreconditionError(f"output_directory is {directory}, which is not a directory. Give another path.")
    entries = describe_groups(
        session, cluster, names, state_store, include_manifest=True, include_user_data=include_user_data
    )["instance_groups"]
    files = list(_list_files(directory, [entry for entry in entries if not entry["read_only"]]))
    try:
        outdated_files = [file for file in files if not file.is_current()]
        if errors := [
            f"{file.path} exists, and is not an export of group {file.group} of cluster {cluster}. Move it, or give "
            "another output_directory."
            for file in outdated_files
            if file.replaces_other_content()
        ]:
            raise PreconditionError(*errors)
        for file in () if preview else outdated_files:
            directory.mkdir(parents=True, exist_ok=True)
            with write_atomically(str(file.path), file.mode) as stream:
                stream.write(file.content)
    except OSError as error:
        raise NodeopsError(
            f"Cannot write {error.filename2 or error.filename}: {error.strerror}. Give a writable output_directory."
        ) from error
    other_paths = set() if names else set(directory.glob(f"[!.]*{_MANIFEST_SUFFIX}")) - {file.path for file in files}
    for warning in _list_warnings(entries, sorted(other_paths)):
        session.progress.warn(warning)
    return {
        "changed": bool(outdated_files),
        "files": [{"group": file.group, "path": str(file.path), "changed": file in outdated_files} for file in files],
        "diff": {"prepared": "".join(f"Write {file.path} (mode {file.mode:04o})\n" for file in outdated_files)},
    }


def build_file_stems(names: Sequence[str]) -> dict[str, str]:
    """Return a distinct file name for each group name, which may contain any character, and up to 255 of them."""
    counts, stems = Counter(name.casefold() for name in names), {}  # Some file systems ignore case.
    for name in names:
        readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:60].strip("-") or "group"
        is_usable = _SAFE_NAME_PATTERN.fullmatch(name) and counts[name.casefold()] == 1
        stems[name] = name if is_usable else f"{readable}+{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return stems


def _parse_identity(manifest: bytes) -> tuple[object, object] | None:
    """Return the group's name and its cluster label, or None unless `manifest` is a single InstanceGroup."""
    try:
        document = yaml_text.load_document(manifest, "The manifest")
    except NodeopsError:
        return None
    match document:
        case {"kind": "InstanceGroup", "metadata": {"name": name, **metadata}}:
            labels = metadata.get("labels")
            return name, labels.get(CLUSTER_LABEL) if isinstance(labels, dict) else None
        case _:
            return None


def _list_files(directory: Path, entries: Sequence[Json]) -> Iterator[_ExportFile]:
    stems = build_file_stems([entry["name"] for entry in entries])
    for entry in entries:
        name, manifest = entry["name"], entry["manifest"].encode()
        has_secrets = yaml_text.load_document(manifest, f"The manifest of {name}")["spec"].keys() & SECRET_FIELDS
        mode = _PRIVATE_MODE if has_secrets else _PUBLIC_MODE
        yield _ExportFile(name, directory / (stems[name] + _MANIFEST_SUFFIX), manifest, mode)
        if user_data := entry.get("user_data"):
            yield _ExportFile(name, directory / (stems[name] + _USER_DATA_SUFFIX), user_data.encode(), _PRIVATE_MODE)


def _list_warnings(entries: Sequence[Json], other_paths: Sequence[Path]) -> Iterator[str]:
    for entry in entries:
        if entry["read_only"]:
            yield f"Group {entry['name']} is managed by {entry['managed_by']}, and is not exported."
        elif entry["image_parameter_moved"] and str(entry["spec"].get("image")).startswith("ssm:"):
            yield (
                f"Group {entry['name']} has image={entry['spec']['image']}, which has moved to "
                f"{entry['latest_image']['id']}. Applying its manifest changes the image."
            )
    if other_paths:
        yield (
            f"{', '.join(map(str, other_paths))} match no group of the cluster, and are kept. Delete the manifest of "
            "a removed group, or the apply playbook creates it again."
        )
