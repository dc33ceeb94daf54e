"""Versioned JSON records about a group, stored in ConfigMaps so that a run on any host can read them."""

import hashlib
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .._common.json_types import Json
from .client import KubernetesClient, KubernetesError, ignore_statuses
from .decoding import DecodeError, decode_dataclass

NAMESPACE = "kube-system"
_PATH = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_KIND_LABEL = "nodeops.aws/record"


def build_object_name(kind: str, subject: str) -> str:
    """Auto Scaling names allow more characters than Kubernetes names, so a digest prevents collisions."""
    readable = re.sub(r"[^a-z0-9]+", "-", subject.lower())[:60].strip("-")
    return f"nodeops-{kind}-{readable}-{hashlib.sha256(subject.encode(errors='replace')).hexdigest()[:8]}"


def list_record_objects(kube: KubernetesClient) -> list[Json]:
    """Return the ConfigMaps of all kinds of record, with one request."""
    return list(kube.list_items(_PATH, labelSelector=_KIND_LABEL))


def rename_keys(content: Mapping[str, Any], new_keys: Mapping[str, str]) -> dict[str, Any]:
    """Return `content` with renamed keys. It must have exactly the keys of `new_keys`."""
    if missing := new_keys.keys() - content.keys():
        raise DecodeError(f"record.{min(missing)} is missing")
    if unknown := content.keys() - new_keys.keys():
        raise DecodeError(f"record has the unknown key {reprlib.repr(min(unknown))}")
    return {new_keys[key]: value for key, value in content.items()}


@dataclass(frozen=True)
class Record:
    content: Mapping[str, Any]
    resource_version: str


@dataclass(frozen=True)
class RecordListing:
    kind: str
    records: dict[str, Record]
    """The valid records, by Auto Scaling group name."""
    errors: dict[str, str]
    """A message for each invalid record, by ConfigMap name: its content may not identify its group."""

    def get_errors(self, asg_names: Iterable[str]) -> list[str]:
        names = (build_object_name(self.kind, asg_name) for asg_name in asg_names)
        return [self.errors[name] for name in names if name in self.errors]


@dataclass(frozen=True)
class RecordStore:
    kube: KubernetesClient
    kind: str
    format_version: int
    schema: type
    """The dataclass whose annotations a record's content must satisfy."""
    deletion_advice: str
    """What follows from deleting a record, for error messages."""
    migrations: Mapping[int, Callable[[Mapping[str, Any]], dict[str, Any]]]
    """By format version: the function that converts content of that version to the next one."""

    def read(self) -> dict[str, Record]:
        """The valid records, by Auto Scaling group name."""
        return self.read_listing().records

    def read_listing(self) -> RecordListing:
        return self._parse_items(self.kube.list_items(_PATH, labelSelector=f"{_KIND_LABEL}={self.kind}"))

    def parse_listing(self, items: Iterable[Json]) -> RecordListing:
        """`items` may include the ConfigMaps of other kinds."""
        return self._parse_items(item for item in items if item["metadata"]["labels"][_KIND_LABEL] == self.kind)

    def _parse_items(self, items: Iterable[Json]) -> RecordListing:
        records, errors = {}, {}
        for item in items:
            name = item["metadata"]["name"]
            try:
                asg_name, record = self._parse_record(item)
                records[asg_name] = record
            except _LaterFormatError as error:
                errors[name] = self._format_error(name, f"{error}, from a later release. Upgrade nodeops.aws")
            except (DecodeError, RecursionError) as error:
                errors[name] = self._format_error(name, f"has been damaged: {error}. Restore it")
        return RecordListing(self.kind, records, errors)

    def save(self, asg_name: str, content: Mapping[str, Any], resource_version: str | None) -> str:
        """Create the record, or replace the one with `resource_version`. Returns the new resourceVersion.

        Raises KubernetesError: 404 or 409 after a concurrent write, or 422 if the stored record is invalid.
        """
        name = build_object_name(self.kind, asg_name)
        document = {"format": self.format_version, "group": asg_name, **content}
        metadata: Json = {"name": name, "labels": {_KIND_LABEL: self.kind}}
        body = {"metadata": metadata, "data": {"record": json.dumps(document, sort_keys=True)}}
        try:
            if resource_version is None:
                saved = self.kube.write("POST", _PATH, body)
            else:
                metadata["resourceVersion"] = resource_version
                saved = self.kube.write("PUT", f"{_PATH}/{name}", body)
        except KubernetesError as error:
            if error.status == 409 and (errors := self.read_listing().get_errors([asg_name])):
                raise KubernetesError(errors[0], 422) from error
            raise
        return str(saved["metadata"]["resourceVersion"])

    def delete(self, asg_name: str) -> None:
        with ignore_statuses(404):
            self.kube.write("DELETE", f"{_PATH}/{build_object_name(self.kind, asg_name)}")

    def _format_error(self, name: str, problem: str) -> str:
        command = f"kubectl -n {NAMESPACE} delete configmap {name}"
        return f"ConfigMap {NAMESPACE}/{name} {problem}, or run `{command}`. {self.deletion_advice}"

    def _parse_record(self, item: Json) -> tuple[str, Record]:
        try:
            content = json.loads((item.get("data") or {}).get("record", ""))
        except ValueError as error:
            raise DecodeError("data.record is missing or is not valid JSON") from error
        if not isinstance(content, dict):
            raise DecodeError(f"record is {reprlib.repr(content)}, expected an object")
        version, asg_name = content.pop("format", None), content.pop("group", None)
        if type(version) is not int or version < 1:
            raise DecodeError(f"record.format is {reprlib.repr(version)}, expected {self.format_version}")
        if version > self.format_version:
            raise _LaterFormatError(f"has format {reprlib.repr(version)}")
        if not isinstance(asg_name, str) or build_object_name(self.kind, asg_name) != item["metadata"]["name"]:
            raise DecodeError(f"record.group is {reprlib.repr(asg_name)}, expected the group in the ConfigMap's name")
        for earlier_version in range(version, self.format_version):
            content = self.migrations[earlier_version](content)
        decode_dataclass(self.schema, content)
        return asg_name, Record(content, item["metadata"]["resourceVersion"])


class _LaterFormatError(Exception):
    """The record's `format` is above the one that this release writes."""
