"""The gate that requires consent before a termination destroys etcd's quorum or the last copy of its data."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._aws.model import Group, Instance
from ..model.snapshot import ClusterSnapshot
from .gate import Blocker


@dataclass(frozen=True)
class EtcdDataGate:
    """Blocks every instance of `group`. A strategy adds it only where allow_etcd_data_loss is needed and not set."""

    group: Group
    evidence: str

    def check(self, snapshot: ClusterSnapshot, instance: Instance) -> Blocker | None:
        advice = format_data_loss_error(self.group, [instance.id], self.evidence)
        return Blocker("etcd to tolerate the loss of its data on this instance", advice)


def format_data_loss_error(group: Group, instance_ids: Sequence[str], evidence: str) -> str:
    return (
        f"Group {group.name} may run etcd ({evidence}), and no volume is known to keep the data, so terminating "
        f"{', '.join(instance_ids)} may destroy etcd's quorum or its last copy. Take a snapshot, then set "
        "allow_etcd_data_loss."
    )
