"""Selects the subnets that a call references by name, id or zone."""

from collections.abc import Mapping, Sequence

from ..._aws.catalog import Catalog, Subnet
from ..._aws.model import Group
from ..._common.errors import PreconditionError, format_suggestions
from ..spec.settings import get_subnet_ids


def get_vpc_id(catalog: Catalog, group: Group) -> str | None:
    subnets = catalog.subnets
    return next((subnets[subnet_id].vpc for subnet_id in get_subnet_ids(group.raw) if subnet_id in subnets), None)


def select_subnets(
    subnets: Mapping[str, Subnet], references: Sequence[str], preferences: Sequence[Sequence[str]], advice: str
) -> dict[str, Subnet]:
    """A zone resolves within the first of `preferences` that covers it. The first lists the group's own subnets."""
    selected: dict[str, Subnet] = {}
    errors = []
    for reference in references:
        zone_matches = ([key for key in keys if subnets[key].zone == reference] for keys in preferences)
        name_matches = [key for key, subnet in subnets.items() if reference in (key, subnet.id, subnet.name)]
        matches = name_matches or next(filter(None, zone_matches), [])
        if not matches:
            known_references = (name for key, subnet in subnets.items() for name in (key, subnet.zone))
            errors.append(
                f"The cluster has no subnet for {reference}, which subnets lists. "
                f"{format_suggestions(reference, known_references)} {advice}."
            )
        elif len(matches) > 1 and not set(matches) <= set(preferences[0]):
            errors.append(f"In subnets, {reference} could mean any of {', '.join(matches)}. Name the subnet.")
        selected |= {key: subnets[key] for key in matches}
    if errors:
        raise PreconditionError(*errors)
    return selected
