"""The part of a status that shows patch levels: the image of each group and node, and newer ones in SSM."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from ..._aws.catalog import Image
from ..._aws.client import AwsError
from ..._aws.inventory import SSM_ALIAS
from ..._aws.model import Group
from ..._common.errors import UnavailableError
from ..._common.json_types import Json
from ..._common.text import format_columns
from ..backends.selection import select_backend
from ..discovery.cluster_groups import ClusterGroups
from .image_legend import MISSING_IMAGE

_UNKNOWN = "?"


def add_image_status(cluster: ClusterGroups, groups: Sequence[Group], entries: Sequence[Json]) -> Json:
    """Add the image keys to each group's entry and to its nodes. Return the tables that show them."""
    references = {
        group.name: select_backend(cluster, group).find_image_reference(group, entry["spec"])
        for group, entry in zip(groups, entries, strict=True)
    }
    latest_ids, now = _read_latest_ids(cluster, groups, references), datetime.now(UTC)
    image_ids = {group.launch.source.image for group in groups} | set(latest_ids.values())
    image_ids |= {instance.image for group in groups for instance in group.current_instances}
    images: Mapping[str, Image] | None = None
    try:
        images = cluster.catalog.find_images(filter(None, image_ids))
    except (AwsError, UnavailableError) as error:
        cluster.session.progress.warn(f"Image names and dates are unknown. {error}")
    for group, entry in zip(groups, entries, strict=True):
        reference, latest_id = references[group.name], latest_ids.get(group.name)
        # A template that resolves the parameter itself always has its value, so only the instances can be behind.
        is_alias = reference.startswith(SSM_ALIAS)
        used_ids = {instance.image for instance in group.current_instances} if is_alias else {group.launch.source.image}
        entry |= {
            "image": _describe_image(group.launch.source.image, images, now),
            "image_parameter": _get_parameter_name(reference),
            "latest_image": _describe_image(latest_id, images, now),
            "image_parameter_moved": bool(used_ids - {latest_id, None}) if latest_id else None,
        }
        for instance, row in zip(group.current_instances, entry["nodes"], strict=True):
            launched_at = datetime.fromtimestamp(instance.launched_at, UTC) if instance.launched_at else None
            row |= {
                "image": _describe_image(instance.image, images, now),
                "launched": launched_at and launched_at.isoformat(timespec="seconds"),
                "age_days": _count_days(launched_at, now),
            }
    return {"image_table": _format_image_table(entries), "node_table": _format_node_table(entries)}


def _get_parameter_name(reference: str) -> str | None:
    return reference.partition("ssm:")[2] if reference.startswith(("ssm:", SSM_ALIAS)) else None


def _read_latest_ids(cluster: ClusterGroups, groups: Sequence[Group], references: Mapping[str, str]) -> dict[str, str]:
    """Return the value of each group's parameter, by group name."""
    latest_ids = {
        group.name: image_id
        for group in groups
        if references[group.name].startswith(SSM_ALIAS) and (image_id := group.launch.source.image)
    }
    names = {
        key: name for key in references.keys() - latest_ids.keys() if (name := _get_parameter_name(references[key]))
    }
    try:
        values = cluster.catalog.read_parameters(names.values())
    except (AwsError, UnavailableError) as error:
        cluster.session.progress.warn(f"It is unknown whether SSM parameters name newer images. {error}")
        return latest_ids
    return latest_ids | {key: values[name] for key, name in names.items() if values.get(name, "").startswith("ami-")}


def _describe_image(image_id: str | None, images: Mapping[str, Image] | None, now: datetime) -> Json | None:
    """`images` is None if they could not be read."""
    if not image_id:
        return None
    image = (images or {}).get(image_id)
    created_at = image.created_at if image else None
    return {
        "id": image_id,
        "name": image and image.name,
        "created": created_at and created_at.isoformat(timespec="seconds"),
        "age_days": _count_days(created_at, now),
        "available": None if images is None else image is not None,
    }


def _count_days(start: datetime | None, now: datetime) -> int | None:
    return max(0, (now - start).days) if start else None


def _format_age(days: int | None) -> str:
    return _UNKNOWN if days is None else f"{days}d"


def _format_image_cells(image: Json | None) -> tuple[str, str, str]:
    if not image:
        return _UNKNOWN, _UNKNOWN, _UNKNOWN
    name = MISSING_IMAGE if image["available"] is False else image["name"] or _UNKNOWN
    return image["id"], _format_age(image["age_days"]), name


def _format_image_table(entries: Sequence[Json]) -> str:
    def format_state(entry: Json) -> str:
        states = {True: "moved", False: "current", None: _UNKNOWN}
        return states[entry["image_parameter_moved"]] if entry["image_parameter"] else "-"

    rows = [(entry["name"], format_state(entry), *_format_image_cells(entry["image"])) for entry in entries]
    lines = format_columns([("NAME", "PARAMETER", "IMAGE", "IMAGE-AGE", "IMAGE-NAME"), *rows])
    return "\n".join([*lines, *_list_moved_parameters(entries)])


def _list_moved_parameters(entries: Sequence[Json]) -> Iterator[str]:
    moved: dict[str, list[Json]] = {}
    for entry in entries:
        if entry["image_parameter_moved"]:
            moved.setdefault(entry["image_parameter"], []).append(entry)
    for parameter, group_entries in moved.items():
        image_id, age, name = _format_image_cells(group_entries[0]["latest_image"])
        is_launched = all(entry["image_id"] == image_id for entry in group_entries)
        command = "rolling_update playbook" if is_launched else f"change_image playbook with image=ssm:{parameter}"
        yield (
            f"{', '.join(entry['name'] for entry in group_entries)}: the parameter has moved to {image_id} ({name}, "
            f"{age}). To use it, run the {command}."
        )


def _format_node_table(entries: Sequence[Json]) -> str:
    rows = [
        ("GROUP", "NODE", "INSTANCE", "ZONE", "TYPE", "READY", "AGE", "OUTDATED", "IMAGE", "IMAGE-AGE", "IMAGE-NAME")
    ]
    for entry in entries:
        outdated_ids = {row["instance"] for row in entry["outdated"]}
        rows += [
            (
                entry["name"],
                node["node"] or "-",
                node["instance"],
                node["zone"],
                node["machine_type"],
                {True: "yes", False: "no", None: _UNKNOWN}[node["ready"]],
                _format_age(node["age_days"]),
                "yes" if node["instance"] in outdated_ids else "no",
                *_format_image_cells(node["image"]),
            )
            for node in sorted(entry["nodes"], key=lambda node: (node["launched"] or "", node["instance"]))
        ]
    return "\n".join(format_columns(rows))
