"""Describes a cluster's groups, as return values and as a table."""

from collections import Counter
from collections.abc import Container, Sequence

from ..._aws.control_plane_tags import has_joined
from ..._aws.model import Group
from ..._common.errors import NodeopsError, PreconditionError
from ..._common.json_types import Json
from ..._common.text import format_columns
from ..._drift import find_outdated_instances
from ..._kops import yaml_text
from ..._kops.state import build_group_document
from ..._launch_templates.data import decompress_user_data, get_user_data
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.diff import convert_to_options
from ..._manifests.parsers import to_snake_case
from ..._manifests.schema import SPEC_FIELDS
from ..._rollout.planning.result import build_outdated_rows
from ..._session import Session
from ..._user_data.kops_script import set_compression
from ..backends.selection import find_external_owner, select_backend
from ..definition.backend import StoreListing
from ..discovery.bootstrap import format_hash_mismatch
from ..discovery.cluster_groups import ClusterGroups
from ..discovery.kubernetes_view import KubernetesView
from ..spec.settings import get_aws_spec
from .change_status import describe_changes
from .image_status import add_image_status

_TABLE_HEADERS = ("NAME", "ROLE", "MACHINETYPE", "MIN", "MAX", "DESIRED", "READY", "OUTDATED", "SPOT", "ZONES")


def describe_groups(
    session: Session,
    cluster: str,
    names: Sequence[str] | None,
    state_store: str | None,
    *,
    include_manifest: bool,
    include_user_data: bool,
) -> Json:
    cluster_groups = ClusterGroups(session, cluster, state_store or None)
    requested_names = [name.strip() for name in names or () if name.strip()]
    if errors := cluster_groups.validate_names(requested_names):
        raise PreconditionError(*errors)
    cluster_groups.connect_kubernetes()
    kubernetes, backend = cluster_groups.kubernetes, select_backend(cluster_groups)
    short_names = sorted(set(map(cluster_groups.get_short_name, requested_names)))
    groups = cluster_groups.load_groups(short_names or cluster_groups.list_group_names())
    try:
        listing, hash_mismatches = backend.read_store_listing(groups), backend.find_hash_mismatches(groups)
    except NodeopsError as error:
        if state_store or include_manifest:
            raise
        session.progress.warn(f"The specs are read from AWS, and not from the state store. {error}")
        listing, hash_mismatches = StoreListing(), {}
    if kubernetes.error:
        session.progress.warn(f"Node names, readiness and unfinished changes are unknown. {kubernetes.error}")
    entries = []
    for group in groups:
        baseline_group, journal = cluster_groups.get_baseline_group(group), kubernetes.journals.get(group.asg_name)
        unknown_fields = select_backend(cluster_groups, group).find_unknown_fields(group)
        entry = _describe_group(baseline_group, kubernetes, listing) | {
            "unfinished_change": journal.reconcile_with_group(group).build_summary() if journal else None,
            "record_errors": cluster_groups.cache.get_record_errors([group.asg_name]) if kubernetes.client else [],
            "node_config_mismatch": hash_mismatches.get(group.name),
            "unknown_fields": {to_snake_case(name): reason for name, reason in unknown_fields.items()},
        }
        if include_manifest:
            document = listing.documents.get(group.name) or _build_manifest(cluster, baseline_group, unknown_fields)
            entry["manifest"] = yaml_text.dump_document(document).decode()
        if include_user_data:
            entry["user_data"] = _decode_user_data(get_user_data(get_template_data(group.launch.source)))
        entries.append(entry)
    changes, change_lines = describe_changes(cluster_groups, short_names)
    tables = add_image_status(cluster_groups, groups, entries)
    tables |= {"table": "\n".join([format_table(entries), *change_lines]), "changes": changes}
    return {"changed": False, "instance_groups": entries, "state_store": listing.url, **tables}


def _build_manifest(cluster: str, group: Group, unknown_fields: Container[str]) -> Json:
    spec = {
        name: value for name, value in get_aws_spec(group).items() if name in SPEC_FIELDS and name not in unknown_fields
    }
    document = build_group_document({}, cluster, group.name, spec, None)
    del document["metadata"]["creationTimestamp"]
    return document


def _decode_user_data(user_data: bytes) -> str:
    return set_compression(decompress_user_data(user_data), False).decode(errors="replace")


def _describe_group(group: Group, kubernetes: KubernetesView, listing: StoreListing) -> Json:
    document, nodes = listing.documents.get(group.name, {}), kubernetes.nodes
    source, instances = group.launch.source, group.current_instances
    zones = dict.fromkeys(group.launch.zones, 0) | Counter(instance.zone for instance in instances)
    return {
        "name": group.name,
        "auto_scaling_group": group.asg_name,
        "role": group.role.value,
        "managed_by": group.manager or find_external_owner(group) or (listing.manager if document else None),
        "read_only": bool(group.manager),
        "spec": convert_to_options(document.get("spec") or get_aws_spec(group)),
        "min_size": group.sizes.minimum,
        "max_size": group.sizes.maximum,
        "desired_capacity": group.sizes.desired,
        "machine_types": list(group.launch.instance_types),
        "image_id": source.image,
        "launch_template": {"id": source.template_id, "version": source.version} if source.template_id else None,
        "zones": dict(sorted(zones.items())),
        "spot_percent": round(100 * sum(instance.spot for instance in instances) / max(1, len(instances))),
        "nodes": [
            {
                "node": nodes[instance.id].name if instance.id in nodes else None,
                "instance": instance.id,
                "zone": instance.zone,
                "machine_type": instance.type,
                "spot": instance.spot,
                "state": instance.state,
                "ready": (instance.id in nodes and nodes[instance.id].ready) if kubernetes.client else None,
                "address": instance.address,
            }
            for instance in instances
        ],
        "outdated": build_outdated_rows(group, find_outdated_instances(group, nodes), nodes),
        "joining": not has_joined(group),
    }


def format_table(entries: Sequence[Json]) -> str:
    lines = format_columns([_TABLE_HEADERS, *map(_format_row, entries)])
    for entry in entries:
        if entry["read_only"]:
            lines.append(f"{entry['name']}: is managed by {entry['managed_by']}, so it is neither changed nor rolled.")
        if entry["node_config_mismatch"]:
            lines.append(format_hash_mismatch(entry["name"]))
        lines += [f"{entry['name']}: {error}" for error in entry["record_errors"]]
        if entry["joining"]:
            lines.append(
                f"{entry['name']}: has not joined etcd, or is not confirmed and may have etcd's only copy. Terminate "
                "no control-plane instance. Unless a playbook is joining it, run that playbook again, or "
                "repair_control_plane with --check, which gives the next step."
            )
    return "\n".join(lines)


def _format_row(entry: Json) -> tuple[str, ...]:
    types, ready = entry["machine_types"] or ["(by attributes)"], [node["ready"] for node in entry["nodes"]]
    return (
        entry["name"] + (" (managed)" if entry["read_only"] else ""),
        entry["role"],
        types[0] + (f" +{len(types) - 1}" if types[1:] else ""),
        *(str(entry[name]) for name in ("min_size", "max_size", "desired_capacity")),
        "-" if entry["role"] == "bastion" else "?" if None in ready else str(sum(ready)),
        str(len(entry["outdated"])),
        f"{entry['spot_percent']}%",
        ",".join(f"{zone}:{count}" for zone, count in entry["zones"].items()),
    )
