"""Reads kops InstanceGroup manifests from files, text or data."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from .._common.errors import PreconditionError
from .._common.json_types import Json
from .documents import MAX_BYTES, parse_documents
from .parsers import (
    ParseContext,
    build_choice_parser,
    build_map_parser,
    build_pattern_parser,
    build_record_parser,
    is_blank,
    parse_text,
)
from .schema import SPEC_FIELDS

MAX_FILES = 1000
API_VERSION = "kops.k8s.io/v1alpha2"
CLUSTER_LABEL = "kops.k8s.io/cluster"

_MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
_OTHER_KOPS_KINDS = ("Cluster", "SSHCredential", "Keyset")
_PRUNE_HINT = "so prune would delete the groups that it should define. Restore its content, or remove it."
_parse_manifest = build_record_parser(
    {
        "apiVersion": build_choice_parser(API_VERSION, "kops/v1alpha2"),
        "kind": build_choice_parser("InstanceGroup"),
        "metadata": build_record_parser(
            {
                "name": build_pattern_parser(r".+", "a name"),
                "labels": build_map_parser(parse_text),
                "annotations": build_map_parser(parse_text),
            },
            required=("name",),
            ignored=("creationTimestamp", "generation", "namespace", "resourceVersion"),
        ),
        # instance_group_info exports an empty maxPrice for spot with no cap.
        "spec": build_record_parser(SPEC_FIELDS, allow_empty=("maxPrice",)),
    },
    required=("apiVersion", "kind", "metadata", "spec"),
)


@dataclass(frozen=True)
class Manifest:
    source: str
    name: str
    spec: Json = field(repr=False)
    metadata: Json = field(default_factory=dict)
    """The labels and annotations."""


def read_path(path: str, cluster: str, *, prune: bool = False) -> list[Manifest]:
    errors: list[str] = []
    documents: list[tuple[str, Any]] = []
    for file in _list_manifest_files(Path(path), errors, prune):
        try:
            with file.open("rb") as stream:
                documents += _parse_labelled_documents(str(file), stream.read(MAX_BYTES + 1))
        except OSError as error:
            errors.append(f"Cannot read {file}: {error.strerror}. Give src a manifest, or a directory of them.")
        except PreconditionError as error:
            errors += error.errors
    return _build_manifests(path, documents, cluster, errors, prune)


def read_definition(definition: Any, cluster: str, *, prune: bool = False) -> list[Manifest]:
    if isinstance(definition, str):
        return _build_manifests(
            "definition", _parse_labelled_documents("definition", definition.encode()), cluster, [], prune
        )
    return _build_manifests("definition", [("definition", definition)], cluster, [], prune)


def _parse_labelled_documents(source: str, content: bytes) -> list[tuple[str, Any]]:
    """Return (location, document) pairs, without empty documents. An entirely empty source returns one None."""
    numbered = enumerate(parse_documents(source, content), 1)
    return [(f"{source}, document {index}", document) for index, document in numbered if document is not None] or [
        (source, None)
    ]


def _list_manifest_files(path: Path, errors: list[str], prune: bool) -> list[Path]:
    """Follow symlinks and fail on unreadable directories, because the groups of a skipped one could be pruned."""
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    visited_paths: set[str] = set()
    for directory, subdirectories, names in os.walk(path, onerror=_raise_unreadable_error, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited_paths:
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        visible_files = [Path(directory, name) for name in names if not name.startswith(".")]
        if prune and not subdirectories and not visible_files:
            errors.append(f"{directory} is an empty directory, {_PRUNE_HINT}")
        files += [file for file in visible_files if file.suffix.lower() in _MANIFEST_SUFFIXES]
        if broken_links := [file for file in visible_files if not file.exists()]:
            raise PreconditionError(*(f"{file} is a broken symlink. Repair or remove it." for file in broken_links))
        if len(files) > MAX_FILES:
            raise PreconditionError(
                f"{path} contains more than {MAX_FILES} files. Give the directory of one cluster's groups."
            )
    return sorted(files)


def _raise_unreadable_error(error: OSError) -> NoReturn:
    raise PreconditionError(f"Cannot read {error.filename}: {error.strerror}. Make it readable, or move it out of src.")


def _build_manifests(
    origin: str, documents: list[tuple[str, Any]], cluster: str, errors: list[str], prune: bool
) -> list[Manifest]:
    manifests: dict[str, Manifest] = {}
    for source, document in (entry for pair in documents for entry in _flatten_document(*pair, errors)):
        if document is None:
            if prune:
                errors.append(f"{source} is empty, {_PRUNE_HINT}")
            continue
        previous_error_count = len(errors)
        parsed = _parse_manifest(document, ParseContext(source, errors=errors, in_manifest=True))
        if len(errors) > previous_error_count:
            continue
        metadata = parsed["metadata"]
        name = metadata.pop("name")
        if (owner := metadata.get("labels", {}).pop(CLUSTER_LABEL, cluster)) != cluster:
            errors.append(f"{source}: group {name} is labelled for cluster {owner}, not {cluster}. Move or relabel it.")
        if name in manifests:
            errors.append(f"{source}: group {name} is also in {manifests[name].source}. Remove one.")
        manifests[name] = Manifest(
            source, name, parsed["spec"], {key: value for key, value in metadata.items() if value}
        )
    if errors or not manifests:
        raise PreconditionError(*errors or [f"{origin} contains no InstanceGroup. Give at least one manifest."])
    return list(manifests.values())


def _flatten_document(source: str, document: Any, errors: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield the manifests in `document`, which may be a list. An empty document or list yields one None."""
    kind = document.get("kind") if isinstance(document, Mapping) else None
    if kind in ("List", "InstanceGroupList"):
        if document.get("items") is None:
            problem = "has no value" if "items" in document else "is missing"
            errors.append(f"{source}: items {problem}. Add the items, or remove the document.")
        else:
            yield from _flatten_document(source, document["items"], errors)
    elif document == []:
        yield source, None
    elif isinstance(document, list):
        for index, item in enumerate(document, 1):
            yield from _flatten_document(f"{source}, item {index}", item, errors)
    elif not (kind and _is_ignored_kind(kind, document.get("apiVersion"))):
        yield source, document


def _is_ignored_kind(kind: Any, version: Any) -> bool:
    """Do not ignore an unknown kind in the kops API group: it may be a typo, and its group could be pruned."""
    is_other_api_group = isinstance(version, str) and not is_blank(version) and "kops" not in version
    return kind in _OTHER_KOPS_KINDS or (is_other_api_group and kind != "InstanceGroup")
