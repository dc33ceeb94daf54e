"""The single definition of which instances are outdated, and why."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from ._aws.model import Group, Instance, LaunchSource, LaunchSpec
from ._kubernetes.model import Node
from ._launch_templates.data import canonicalize_value, get_user_data
from ._user_data.kops_script import set_compression

ReasonsByInstance = dict[str, tuple[str, ...]]
"""Keyed by instance id."""

# The type and image are compared with the instance itself, and tags can change on a running one.
_IGNORED_FIELDS = {"InstanceType", "ImageId", "TagSpecifications", "InstanceRequirements", "InstanceMarketOptions"}
_FIELD_DISPLAY_NAMES = {"BlockDeviceMappings": "volumes", "NetworkInterfaces": "network settings"}


def find_outdated_instances(
    group: Group, nodes: Mapping[str, Node], size: int | None = None, *, even_zones: bool = False
) -> ReasonsByInstance:
    """`nodes` is keyed by instance id. `size` is the capacity without surge, and defaults to the desired capacity."""
    reasons = find_drifted_instances(group, nodes)
    current = [instance for instance in group.current_instances if instance.is_active and instance.id not in reasons]
    size = group.sizes.desired if size is None else size
    return reasons | find_imbalanced_instances(group.launch, current, size, even_zones=even_zones)


def find_drifted_instances(group: Group, nodes: Mapping[str, Node]) -> ReasonsByInstance:
    """Return the instances that differ from what `group` launches, or whose Node has kops's needs-update mark."""
    reasons_cache: dict[tuple[Any, ...], tuple[str, ...]] = {}
    reasons_by_id = {}
    for instance in group.current_instances:
        cache_key = (instance.type, instance.zone, instance.image, instance.launch_source)
        if cache_key not in reasons_cache:
            reasons_cache[cache_key] = list_drift_reasons(group.launch, instance)
        needs_update = (node := nodes.get(instance.id)) and node.needs_update
        if reasons := reasons_cache[cache_key] + (("marked as needing an update by kops",) if needs_update else ()):
            reasons_by_id[instance.id] = reasons
    return reasons_by_id


def list_drift_reasons(launch: LaunchSpec, instance: Instance) -> tuple[str, ...]:
    """AWS does not say which requirement set launched an instance, so compare it with the closest one."""
    sources = launch.list_sources(instance.type)
    same_template = [source for source in sources if source.template_id == instance.launch_source.template_id]
    reasons = {source: _list_differences(launch, source, instance) for source in sources}
    return min((reasons[source] for source in same_template or sources), key=len) if all(reasons.values()) else ()


def _list_differences(launch: LaunchSpec, target: LaunchSource, instance: Instance) -> tuple[str, ...]:
    reasons = []
    if launch.instance_types and instance.type and instance.type not in launch.instance_types:
        change = f"-> {launch.instance_types[0]}" if len(launch.instance_types) == 1 else "is no longer allowed"
        reasons.append(f"type {instance.type} {change}")
    if instance.zone not in launch.zones:
        reasons.append(f"zone {instance.zone} is no longer allowed")
    if instance.image and target.image and instance.image != target.image:
        reasons.append(f"image {instance.image} -> {target.image}")
    return (*reasons, *_compare_launch_sources(instance.launch_source, target))


def find_imbalanced_instances(
    launch: LaunchSpec,
    current: Sequence[Instance],
    size: int,
    *,
    even_zones: bool,
    by_purchase: bool = True,
    get_priority: Callable[[Instance], int] = lambda _: 0,
) -> ReasonsByInstance:
    """Return the instances in `current` that AWS would replace to rebalance purchase options or zones.

    Of those that would restore the balance equally, the one with the highest `get_priority` is selected.
    """
    reasons_by_id: ReasonsByInstance = {}
    # The purchase option is unknown until EC2 lists the instance, which also sets `image`.
    listed_instances = [instance for instance in current if instance.image and by_purchase]
    on_demand_share = get_on_demand_share(launch, size)
    for spot, share in ((False, on_demand_share), (True, size - on_demand_share)):
        candidates = [instance for instance in listed_instances if instance.spot == spot]
        # A scale-in, not a rebalance, removes the capacity above `size`.
        excess_capacity = max(0, sum_capacity(listed_instances) - size)
        while candidates and sum_capacity(candidates) - excess_capacity - candidates[0].weight >= share:
            counts = sum_capacity_by_zone(
                candidate for candidate in listed_instances if candidate.id not in reasons_by_id
            )
            instance = max(
                candidates, key=lambda candidate: (get_priority(candidate), counts[candidate.zone], candidate.id)
            )
            reasons_by_id[instance.id] = (f"{'spot' if spot else 'on-demand'} beyond the group's share of {share}",)
            candidates.remove(instance)
    if even_zones:
        for instance in _find_zone_surplus(
            launch.zones, [candidate for candidate in current if candidate.id not in reasons_by_id], size, get_priority
        ):
            reasons_by_id[instance.id] = (f"one too many in {instance.zone}",)
    return reasons_by_id


def get_on_demand_share(launch: LaunchSpec, size: int) -> int:
    base = min(launch.on_demand_base, size)
    return base + math.ceil((size - base) * launch.on_demand_percent / 100)


def sum_capacity(instances: Iterable[Instance]) -> int:
    return sum(instance.weight for instance in instances)


def sum_capacity_by_zone(instances: Iterable[Instance]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for instance in instances:
        counts[instance.zone] += instance.weight
    return counts


def count_balanced_capacity(zones: Collection[str], counts: Mapping[str, int], size: int) -> int:
    """Return how much of the capacity in `counts` fits an even distribution of `size` over `zones`."""
    per_zone, remainder = divmod(size, len(zones))
    zone_counts = [counts.get(zone, 0) for zone in zones]
    return sum(min(count, per_zone) for count in zone_counts) + min(
        remainder, sum(count > per_zone for count in zone_counts)
    )


def _find_zone_surplus(
    zones: Collection[str], instances: list[Instance], size: int, get_priority: Callable[[Instance], int]
) -> list[Instance]:
    counts = sum_capacity_by_zone(instances)
    balanced_capacity = count_balanced_capacity(zones, counts, size)
    imbalance = min(sum_capacity(instances), size) - balanced_capacity
    surplus = []
    while instances:
        instance = max(instances, key=lambda candidate: (counts[candidate.zone], get_priority(candidate), candidate.id))
        if instance.weight > imbalance:
            break
        instances.remove(instance)
        surplus.append(instance)
        counts[instance.zone] -= instance.weight
        imbalance -= instance.weight
    return surplus


def _compare_launch_sources(origin: LaunchSource, target: LaunchSource) -> list[str]:
    if target.launch_configuration:
        is_same = origin.launch_configuration == target.launch_configuration
        return [] if is_same else [f"not from launch configuration {target.launch_configuration}"]
    if origin.launch_configuration:
        return [f"from launch configuration {origin.launch_configuration}, not from the group's template"]
    if target.version and (origin.template_id, origin.version) == (target.template_id, target.version):
        return []
    if origin.data is None:
        return ["from a template version that has been deleted" if origin.version else "of unknown origin"]
    origin_fields, target_fields = _get_compared_fields(origin.data), _get_compared_fields(target.data or {})
    return [
        f"{_get_display_name(field)} changed"
        for field in sorted(origin_fields.keys() | target_fields.keys())
        if (before := origin_fields.get(field)) != (after := target_fields.get(field))
        and canonicalize_value(before) != canonicalize_value(after)
    ]


def _get_compared_fields(data: Mapping[str, Any]) -> dict[str, Any]:
    fields = {field: value for field, value in data.items() if field not in _IGNORED_FIELDS}
    # Instance-store disks follow from the type.
    disks = (disk for disk in fields.get("BlockDeviceMappings", ()) if "VirtualName" not in disk)
    fields["BlockDeviceMappings"] = {disk["DeviceName"]: disk for disk in disks}
    # Go's gzip and Python's produce different bytes for the same settings.
    fields["UserData"] = set_compression(get_user_data(data), False) or None
    return {field: value for field, value in fields.items() if value not in ("", [], {}, None)}


def _get_display_name(field: str) -> str:
    return _FIELD_DISPLAY_NAMES.get(field) or re.sub(r"(?<!^)(?=[A-Z])", " ", field).lower()
