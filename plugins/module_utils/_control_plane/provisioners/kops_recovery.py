"""On a kops cluster, etcd-manager owns the membership and the backups. This describes its state and its procedure."""

from collections.abc import Iterator, Sequence

from ..._aws.etcd_volumes import read_volumes
from ..health import describe_failure_tolerance, find_member_errors
from ..reports import HostReport
from ..state import ControlPlaneState


def describe_kops_recovery(state: ControlPlaneState, hosts: Sequence[HostReport]) -> str | None:
    """Return None if kops does not manage the cluster."""
    kops_state = state.cluster.cache.kops_state
    if not (kops_state or any(host.traits.has_durable_data for host in hosts)):
        return None
    store = f"{kops_state.store.base_url}/backups/etcd/NAME" if kops_state else "BACKUP_STORE"
    return "\n".join(
        [
            f"kops manages the etcd of {state.request.cluster}, so this playbook changes nothing.",
            *_list_findings(state, hosts),
            "While a member's volume is intact, terminate its instance: the replacement attaches that volume. If a "
            "volume is lost, run `kops update cluster --yes` first to recreate it.",
            f"If most volumes are lost, or to restore, run `etcd-manager-ctl --backup-store={store} list-backups` and "
            "then its `restore-backup BACKUP`, with main and with events for NAME. Then restart etcd-manager on every "
            'control-plane node. See "etcd backups and restores" in the kops documentation.',
        ]
    )


def _list_findings(state: ControlPlaneState, hosts: Sequence[HostReport]) -> Iterator[str]:
    for node in state.existing_nodes:
        if node.instance is None or node.instance.state != "InService":
            yield f"Group {node.name} has no instance in service."
    volumes = read_volumes(state.session.aws, state.request.cluster)
    for name in sorted({volume.etcd_cluster for volume in volumes}):
        own_volumes = [volume for volume in volumes if volume.etcd_cluster == name]
        member_count = max(len(volume.members) for volume in own_volumes)
        yield f"etcd {name} has {len(own_volumes)} of {member_count} volumes."
    if state.request.reports is None:
        yield "Set control_plane_hosts to inspect the members."
    else:
        yield from find_member_errors(hosts)
        yield describe_failure_tolerance(hosts)
