"""Decides whether instances, etcd members and load balancer targets agree, and whether all of them are healthy."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .._aws.load_balancers import Target
from .._etcd.model import format_failure_tolerance
from .reports import HostReport


def describe_unreachable_host(host: HostReport) -> str:
    return (
        f"The etcd members on {host.label} could not be inspected: {(host.error or 'no report').rstrip('.')}. Check "
        "the instance and the connection variables of control_plane_hosts, and run again."
    )


def describe_member_error(host: HostReport, etcd_name: str) -> str:
    member = host.etcd[etcd_name]
    subject = f"member {member['name']}" if member["name"] else "the member"
    return f"etcd {etcd_name}: {subject} on {host.label} {member['problem']}. {host.traits.repair_advice}"


def find_member_errors(hosts: Sequence[HostReport]) -> Iterator[str]:
    """Each host must run one healthy voter of each etcd cluster, and no cluster may have another member."""
    yield from (describe_unreachable_host(host) for host in hosts if not host.etcd)
    for name in sorted({name for host in hosts for name in host.etcd}):
        for host in hosts:
            if host.etcd and name not in host.etcd:
                yield f"{host.label} has no manifest for etcd {name}. Restore the manifest, and run again."
            elif host.etcd and host.etcd[name]["problem"]:
                yield describe_member_error(host, name)
        local_members = [host.etcd[name] for host in hosts if name in host.etcd]
        running_ids = {member["member_id"] for member in local_members}
        reported_names = {member["name"] for member in local_members if not member["member_id"]}
        listed_members = {entry["id"]: entry for member in local_members for entry in member["members"]}
        for member_id, entry in listed_members.items():
            if member_id not in running_ids and entry["label"] not in reported_names:
                yield (
                    f"etcd {name}: {entry['role']} {entry['label']} answers on no control-plane node. "
                    f"{hosts[0].traits.missing_member_advice}"
                )
        if None not in running_ids and len(running_ids) < len(local_members):
            yield (
                f"etcd {name}: {len(local_members)} control-plane nodes answer as only {len(running_ids)} members. "
                "Make each manifest name its own host's client URL, and run again."
            )


@dataclass(frozen=True)
class EtcdQuorum:
    name: str
    voter_count: int
    """0 if no member answers."""
    healthy_count: int

    @property
    def failure_tolerance(self) -> int:
        """How many more voters may fail. Below zero, quorum is lost."""
        return self.healthy_count - (self.voter_count // 2 + 1)

    def describe(self) -> str:
        summary = format_failure_tolerance(f"etcd {self.name}", self.voter_count, self.healthy_count)
        advice = ": run repair_control_plane." if self.failure_tolerance < 0 else "."
        return (summary if self.voter_count else f"No member of etcd {self.name} answers") + advice


def list_quorums(hosts: Sequence[HostReport]) -> list[EtcdQuorum]:
    quorums = []
    for name in sorted({name for host in hosts for name in host.etcd}, key=lambda name: (name != "main", name)):
        # An unjoined host may run an empty cluster of its own.
        members = [
            host.etcd[name] for host in hosts if name in host.etcd and (host.is_joined or host.etcd[name]["replicated"])
        ]
        voter_sets = ({entry["id"] for entry in member["members"] if entry["role"] == "voter"} for member in members)
        voter_ids = max(voter_sets, key=len, default=set())
        healthy_ids = voter_ids & {member["member_id"] for member in members if not member["problem"]}
        quorums.append(EtcdQuorum(name, len(voter_ids), len(healthy_ids)))
    return quorums


def describe_failure_tolerance(hosts: Sequence[HostReport]) -> str:
    """State for each etcd cluster how many voters are healthy, and how many more may be lost."""
    return " ".join(quorum.describe() for quorum in list_quorums(hosts)) or "No host reported its etcd members."


def find_target_errors(
    labels: Mapping[str, str], balancer: str, targets: Mapping[str, Target], attached_ids: Collection[str]
) -> Iterator[str]:
    """`labels` has the control-plane instances by id. `attached_ids` are those of all groups attached to `balancer`."""
    for instance_id, label in labels.items():
        state = targets[instance_id].state if instance_id in targets else None
        if state in (None, "draining"):
            yield f"{label} is not a target of load balancer {balancer}. Register it, and run again."
        elif state not in ("healthy", "initial"):
            yield f"{label} is {state} in load balancer {balancer}. Check its API server and etcd, and run again."
    for instance_id, target in targets.items():
        if instance_id not in (*labels, *attached_ids) and target.state not in ("draining", "unused"):
            yield (
                f"Load balancer {balancer} has the target {instance_id}, which is in none of the cluster's groups "
                "that are attached to it. Deregister it, and run again."
            )
