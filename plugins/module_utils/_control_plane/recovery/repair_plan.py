"""Plans a repair from the hosts' reports. It stores no progress, so a rerun plans whatever is left."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from ..._aws.control_plane_tags import IDENTITY_TAG
from ..._common.errors import PreconditionError
from ..identity import format_identity
from ..reports import UID_KEY, Identity
from .model import MAIN_CLUSTER, ListedMember, LocalMember, RecoveryHost, RecoveryPlan


def plan_repair(hosts: Sequence[RecoveryHost], recorded: Identity, *, allow_data_loss: bool) -> RecoveryPlan:
    """`recorded` is the identity in the groups' tags, which may be empty."""
    identity = resolve_identity(hosts, recorded)
    names = sorted({*identity.keys() - {UID_KEY}, MAIN_CLUSTER}, key=lambda name: (name != MAIN_CLUSTER, name))
    if errors := [*find_unreachable_host_errors(hosts), *_find_foreign_host_errors(hosts, identity)]:
        raise PreconditionError(*errors)
    healthy_hosts = {
        name: [host for host in hosts if host.has_data(name, identity) and host.etcd[name].is_healthy] for name in names
    }
    lost_names = [name for name in names if not healthy_hosts[name]]
    if errors := [error for name in lost_names for error in _find_running_majority_errors(hosts, name, identity)]:
        raise PreconditionError(*errors)
    source = _select_source(hosts, identity, names, lost_names)
    if lost_names and not allow_data_loss:
        raise PreconditionError(_format_consent_error(source, lost_names))
    if not allow_data_loss and (errors := list(_find_superseded_source_errors(source, hosts, identity))):
        raise PreconditionError(*errors)
    # An interrupted repair leaves the flag in a cluster of one. In a larger one, a restart would drop healthy members.
    forced_names = [
        name
        for name, member in source.etcd.items()
        if name in lost_names or (member.has_force_flag and len(member.voter_ids) == 1)
    ]
    others = [host for host in hosts if host is not source]
    kept_names = [name for name in names if name not in forced_names]
    if errors := [error for name in kept_names for error in _find_member_errors(source, others, name, identity)]:
        raise PreconditionError(*errors)
    resets = [
        (host, reset_names)
        for host in others
        if (reset_names := [name for name in names if _needs_reset(host, source, name, name in forced_names, identity)])
    ]
    reset_hosts = [host for host, _ in resets]
    revoked = [host for host in others if forced_names or host in reset_hosts or (host.is_joined and not host.etcd)]
    serving_hosts = [source, *(host for host in others if host.is_joined and host not in revoked)]
    plan = RecoveryPlan(
        source,
        identity,
        revoked=revoked,
        stopped=[host for host in hosts if host.etcd] if forced_names else (),
        rebuilt_clusters=forced_names,
        activated=[
            host
            for host in serving_hosts
            if forced_names or not (host.is_joined and host.is_registered and host.runs_api_server)
        ],
        resets=resets,
    )
    removals = {name: members for name in kept_names if (members := _list_hostless_members(source, hosts, name))}
    # The joins remove the members of terminated instances themselves, if they can match members by address.
    is_left_to_joins = not plan.has_steps and _has_own_addresses(source) and not all(host.is_joined for host in hosts)
    return plan if is_left_to_joins else replace(plan, removals=removals)


def resolve_identity(hosts: Sequence[RecoveryHost], recorded: Identity) -> Identity:
    """Version 0.1.0 recorded none. User data bootstraps only single members, so replicated data is the cluster's."""
    if recorded:
        return recorded
    replicated_hosts = [host for host in hosts if any(member.replicated for member in host.etcd.values())]
    witnesses = replicated_hosts or [host for host in hosts if host.is_joined]
    identity = {key: value for host in witnesses for key, value in host.get_identity().items()}
    if any(not host.get_identity().items() <= identity.items() for host in witnesses):
        details = "; ".join(f"{host.label} has {format_identity(host.get_identity())}" for host in witnesses)
        raise PreconditionError(
            f"The control-plane nodes have the data of different clusters: {details}. Set the tag {IDENTITY_TAG} of "
            "every control-plane group to the correct identity, and run again."
        )
    return identity


def find_unreachable_host_errors(hosts: Sequence[RecoveryHost]) -> Iterator[str]:
    """An instance that is still booting is no member. Any other may have the newest data, or come back with it."""
    member_addresses = {
        urlsplit(url).hostname
        for host in hosts
        for member in host.etcd.values()
        for entry in member.members
        if entry.role == "voter"
        for url in entry.peer_urls
    }
    for host in hosts:
        if host.error and (host.is_joined or host.is_revoked or not member_addresses.isdisjoint(host.addresses)):
            yield (
                f"{host.label} could not be inspected: {host.error.rstrip('.')}. Check the connection variables of "
                "control_plane_hosts. If the instance is dead, run `aws autoscaling "
                f"terminate-instance-in-auto-scaling-group --instance-id {host.instance_id} "
                "--no-should-decrement-desired-capacity`, which destroys its copy of etcd's data. Then run again."
            )


def _find_foreign_host_errors(hosts: Sequence[RecoveryHost], identity: Identity) -> Iterator[str]:
    """Only the empty cluster that a host bootstrapped may be set aside without a decision by the operator."""
    for host in hosts:
        main = host.etcd.get(MAIN_CLUSTER)
        if main and main.is_healthy and not host.has_data(MAIN_CLUSTER, identity):
            was_restored = host.is_joined and main.kube_system_uid == identity.get(UID_KEY, "")
            if was_restored or len(main.voter_ids) > 1:
                yield (
                    f"{host.label} has the identity {format_identity(host.get_identity())}, and the cluster has "
                    f"{format_identity(identity)}. If its data is correct, set the tag {IDENTITY_TAG} of every "
                    "control-plane group to its identity. Otherwise stop its etcd. Then run again."
                )


def _find_running_majority_errors(hosts: Sequence[RecoveryHost], name: str, identity: Identity) -> Iterator[str]:
    """An alarm, a partition or an election also fails every quorum read. Dropping members would not help."""
    running_hosts = [host for host in hosts if host.has_data(name, identity) and host.etcd[name].is_responding]
    running_ids = {host.etcd[name].member_id for host in running_hosts}
    voter_sets = [voter_ids for host in running_hosts if (voter_ids := host.etcd[name].voter_ids)]
    if any(2 * len(voter_ids & running_ids) > len(voter_ids) for voter_ids in voter_sets):
        details = "; ".join(f"{host.label} {host.etcd[name].problem}" for host in running_hosts)
        yield (
            f"Most voters of etcd {name} are running, but none is healthy: {details}. Correct the network between "
            "them, or the cause of the alarm, and run again."
        )


def _select_source(
    hosts: Sequence[RecoveryHost], identity: Identity, names: Sequence[str], lost_names: Sequence[str]
) -> RecoveryHost:
    def is_eligible(host: RecoveryHost, name: str) -> bool:
        if not host.has_data(name, identity):
            return False
        return not is_learner(host, name, hosts, identity) if name in lost_names else host.etcd[name].is_healthy

    def get_rank(host: RecoveryHost) -> tuple[object, ...]:
        # A member that was forced has discarded entries and may have taken writes, so indexes are not comparable.
        was_forced = any(member.has_force_flag for member in host.etcd.values())
        indexes = [host.etcd[name].applied_index for name in lost_names]
        voter_count = sum(len(member.voter_ids) for member in host.etcd.values())
        return was_forced and host.is_joined, indexes, host.is_joined, voter_count, host.runs_api_server

    if candidates := [host for host in hosts if all(is_eligible(host, name) for name in names)]:
        return max(candidates, key=get_rank)
    copies = [host.describe_data() for host in hosts if any(host.has_data(name, identity) for name in names)]
    if copies:
        raise PreconditionError(
            f"No host has a usable voter of each etcd cluster ({', '.join(names)}). Part of the data is on "
            f"{' and '.join(copies)}. Start the members there and run again, or run restore_etcd with "
            "allow_etcd_data_loss=true."
        )
    raise PreconditionError("No control-plane host has the cluster's etcd data. Run restore_etcd.")


def is_learner(host: RecoveryHost, name: str, hosts: Sequence[RecoveryHost], identity: Identity) -> bool:
    """A stopped member does not report its role. A lagging member's list may predate a promotion."""
    member = host.etcd[name]
    if member.is_responding or host.is_joined:
        return member.is_learner
    roles = {
        entry.role
        for other in hosts
        if other.has_data(name, identity)
        for entry in other.etcd[name].members
        if entry.id == member.member_id
    }
    # A revoked host was a voter, whose log may start after its promotion. It may also be rejoining as a learner.
    may_be_last_voter = host.is_revoked and not any(
        other.is_joined and other.has_data(name, identity) for other in hosts
    )
    return roles == {"learner"} or (member.lacks_promotion and not may_be_last_voter)


def _format_consent_error(source: RecoveryHost, lost_names: Sequence[str]) -> str:
    indexes = ", ".join(f"{source.etcd[name].applied_index} in {name}" for name in lost_names)
    return (
        f"etcd {' and '.join(lost_names)} has no quorum. The survivor with the highest applied index ({indexes}) is "
        f"{source.describe_data()}. If other members can be started, start them: an interrupted repair leaves their "
        "manifests in manifests.before-join. Otherwise run repair_control_plane with allow_etcd_data_loss=true, which "
        "continues from that survivor and loses the writes that it lacks."
    )


def _find_superseded_source_errors(
    source: RecoveryHost, hosts: Sequence[RecoveryHost], identity: Identity
) -> Iterator[str]:
    """The members that a forced cluster dropped keep its cluster id, and regain a quorum if they are started."""
    for host in hosts:
        if source.is_revoked and host.is_joined and host.has_data(MAIN_CLUSTER, identity):
            yield (
                f"An earlier repair dropped {source.label}, so newer writes may be on {host.describe_data()}. Start "
                "etcd there and run again, or run repair_control_plane with allow_etcd_data_loss=true to discard them."
            )


def _find_member_errors(
    source: RecoveryHost, others: Sequence[RecoveryHost], name: str, identity: Identity
) -> Iterator[str]:
    """Check the running members of a cluster that has quorum."""
    reference = source.etcd[name]
    for host in others:
        member = host.etcd.get(name)
        if not (member and member.is_responding and host.has_data(name, identity)) or member.is_learner:
            continue
        if member.problem and member.member_id in reference.voter_ids:
            yield (
                f"etcd {name}: the member on {host.label} is running, but {member.problem}. Correct that, or stop it "
                "to have it replaced. Then run again."
            )
        elif member.is_healthy and name == MAIN_CLUSTER and host.is_joined and not _is_same_cluster(member, reference):
            yield (
                f"etcd {name} has a separate quorum on each of {source.label} and {host.label}. Stop the etcd whose "
                "data is to be discarded, and run again."
            )


def _is_same_cluster(member: LocalMember, reference: LocalMember) -> bool:
    return member.member_id in reference.voter_ids and reference.member_id in member.voter_ids


def _needs_reset(host: RecoveryHost, source: RecoveryHost, name: str, is_forced: bool, identity: Identity) -> bool:
    if not (member := host.etcd.get(name)):
        return False
    entry = None if is_forced else _find_entry(source.etcd[name], member)
    if entry is None:  # A join archives the cluster that a new host bootstrapped, but no other data.
        was_member = host.is_joined or host.is_revoked
        return was_member or host.has_data(name, identity) or member.replicated or member.has_force_flag
    is_running = member.is_responding and member.member_id == entry.id and host.has_data(name, identity)
    if entry.role == "learner":  # The join resumes.
        return host.is_joined or (entry.started and not is_running)
    return not (is_running and _is_same_cluster(member, source.etcd[name]))


def _find_entry(reference: LocalMember, member: LocalMember) -> ListedMember | None:
    return next((entry for entry in reference.members if set(entry.peer_urls) & set(member.peer_urls)), None)


def _list_hostless_members(source: RecoveryHost, hosts: Sequence[RecoveryHost], name: str) -> list[ListedMember]:
    """A host without manifests, or one that is unreachable, may be joining as the learner at its address."""
    reference = source.etcd[name]
    matched_entries = [_find_entry(reference, host.etcd[name]) for host in hosts if name in host.etcd]
    joining_addresses = {address for host in hosts if not host.etcd for address in host.addresses}
    return [
        entry
        for entry in reference.members
        if entry not in matched_entries
        and not (entry.role == "learner" and _has_address(entry.peer_urls, joining_addresses))
    ]


def _has_own_addresses(host: RecoveryHost) -> bool:
    return all(_has_address(member.peer_urls, set(host.addresses)) for member in host.etcd.values())


def _has_address(urls: Sequence[str], addresses: set[str]) -> bool:
    return any(urlsplit(url).hostname in addresses for url in urls)
