"""The result of a roll, for a preview and for a real run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter

from ..._aws.model import Group, Instance
from ..._common.json_types import Json
from ..._drift import ReasonsByInstance
from ..._kubernetes.model import Node
from ..model.impact import Impact


@dataclass(frozen=True)
class RolloutResult:
    """The field names are return values of the modules. Instances are rows from `build_row`."""

    replaced: Sequence[Json] = ()
    removed: Sequence[Json] = ()
    at_risk: Sequence[Json] = ()
    """As planned: up-to-date instances, some of which may be removed to restore a balance."""
    outdated: Sequence[Json] = ()
    blockers: Sequence[str] = ()
    estimate: Json | None = None
    impact: Json = field(default_factory=Impact().to_dict)
    handover: Json | None = None
    """Returned only if it is set."""

    def replace_rows(
        self, replaced: Sequence[Json], removed: Sequence[Json], outdated: Iterable[Json]
    ) -> RolloutResult:
        """The result's `outdated` omits the replaced and removed instances."""
        terminated_ids = {row["instance"] for row in (*replaced, *removed)}
        remaining = [row for row in outdated if row["instance"] not in terminated_ids]
        return replace(self, replaced=replaced, removed=removed, outdated=remaining)

    def to_dict(self) -> Json:
        values = {name: value for name, value in vars(self).items() if value or name != "handover"}
        return {name: list(value) if isinstance(value, Sequence) else value for name, value in values.items()}

    def format_preview_lines(self) -> list[str]:
        lines = []
        for verb, rows in (
            ("Replace", self.replaced),
            ("Drain and remove", self.removed),
            ("May also drain up to", self.at_risk),
        ):
            for group_name, grouped_rows in groupby(rows, itemgetter("group")):
                group_rows = list(grouped_rows)
                lines.append(f"{verb} {len(group_rows)} node{'s' * (len(group_rows) > 1)} of {group_name}:")
                for row in group_rows:
                    names = " ".join(dict.fromkeys(filter(None, (row["node"], row["instance"]))))
                    lines.append(f"  {names}  {row['zone']}  {row['reason']}")
        return lines


def build_row(group_name: str, instance: Instance, node: Node | None, reason: str) -> Json:
    node_name = node and node.name
    return {"group": group_name, "node": node_name, "instance": instance.id, "zone": instance.zone, "reason": reason}


def build_outdated_rows(group: Group, reasons: ReasonsByInstance, nodes: Mapping[str, Node]) -> list[Json]:
    return [
        build_row(group.name, instance, nodes.get(instance.id), ", ".join(reasons[instance.id]))
        for instance in group.current_instances
        if instance.id in reasons
    ]
