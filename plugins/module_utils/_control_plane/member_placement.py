"""The zones of the control-plane nodes, and the names of their groups and etcd members."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .._common.errors import PreconditionError


@dataclass(frozen=True)
class MemberPlacement:
    group_name: str
    zone: str


def plan_new_placements(
    existing: Sequence[MemberPlacement], zones: Sequence[str], used_names: Collection[str], allow_shared_zone: bool
) -> list[MemberPlacement]:
    """`zones` has one entry for each node, including the existing ones. `existing` starts with the first node."""
    errors = _validate_zones(existing, zones, allow_shared_zone)
    if errors:
        raise PreconditionError(*errors)
    remaining_zones = list(zones)
    for placement in existing:
        remaining_zones.remove(placement.zone)
    placements: list[MemberPlacement] = []
    for zone in remaining_zones:
        names = [*used_names, *(placement.group_name for placement in (*existing, *placements))]
        placements.append(
            MemberPlacement(derive_name_for_zone(existing[0].group_name, existing[0].zone, zone, names), zone)
        )
    return placements


def derive_name_for_zone(source_name: str, source_zone: str, zone: str, used_names: Collection[str]) -> str:
    """Translate `source_name` from `source_zone` to `zone`, with a numeric suffix if the result is in use."""
    if source_zone in source_name:
        name = source_name.replace(source_zone, zone)
    elif re.search(rf"(^|-)\d?{source_zone[-1]}$", source_name):
        name = source_name[:-1] + zone[-1]
    else:
        name = f"{source_name}-{zone}"
    numbered_names = (f"{name}-{number}" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered_names) if candidate not in used_names)


def _validate_zones(existing: Sequence[MemberPlacement], zones: Sequence[str], allow_shared_zone: bool) -> list[str]:
    errors = []
    if len(zones) not in (3, 5):
        errors.append(
            f"zones has {len(zones)} entries, and etcd needs an odd number of members. List 3 or 5, one for each "
            f"control-plane node, including that of the first node ({existing[0].zone})."
        )
    for zone in Counter(placement.zone for placement in existing) - Counter(zones):
        groups = ", ".join(placement.group_name for placement in existing if placement.zone == zone)
        errors.append(f"zones has no entry for {groups} in {zone}. List that zone once for each node in it.")
    shared_zones = [zone for zone, count in Counter(zones).items() if count > 1]
    if shared_zones and not allow_shared_zone:
        errors.append(
            f"zones puts several nodes in {' and '.join(shared_zones)}, where one outage stops them together and may "
            "cost etcd its quorum. List other zones, or set allow_shared_zone."
        )
    return errors
