"""Plans and validates the steps from the observed membership to the desired one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any
from urllib.parse import urlsplit

from .._common.errors import PreconditionError
from .connection import normalize_urls
from .model import EtcdCluster, EtcdMember, find_version_error

_LOCAL_HOSTNAMES = {"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"}


@dataclass(frozen=True)
class DesiredMember:
    state: str  # learner, voter or absent
    name: str | None = None
    peer_urls: tuple[str, ...] = ()
    replace: bool = False
    replaced_member_id: int | None = None  # once planned, the only member that may be replaced

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> DesiredMember:
        name = (options["name"] or "").strip() or None
        peer_urls = normalize_urls("peer_urls", options["peer_urls"] or [])
        if not name and not peer_urls:
            raise PreconditionError("Neither name nor peer_urls is set. Set one to identify the etcd member.")
        if name and set(name) & set(",="):
            raise PreconditionError(
                f"name {name!r} is not valid in --initial-cluster. Remove its commas and equals signs."
            )
        state = "voter" if options["state"] == "present" else options["state"]
        return cls(state, name, peer_urls, options["replace"])


class MembershipAction(Enum):
    MOVE_LEADER = "move leadership to {label}"
    REMOVE = "remove {label}"
    UPDATE = "set the peer URLs of {label} to {urls}"
    ADD_LEARNER = "add {urls} as a learner"
    PROMOTE = "promote {label} once it has caught up"


@dataclass(frozen=True)
class MembershipStep:
    action: MembershipAction
    member: EtcdMember

    def __str__(self) -> str:
        return self.action.value.format(label=self.member.display_name, urls=",".join(self.member.peer_urls))


@dataclass(frozen=True)
class MembershipPlan:
    steps: tuple[MembershipStep, ...]
    resulting_cluster: EtcdCluster
    desired: DesiredMember  # resolved so that it stays valid after some of the steps have run


def plan_membership(
    cluster: EtcdCluster, desired: DesiredMember, unreachable_urls: Collection[str] = ()
) -> MembershipPlan:
    """`unreachable_urls` has the peer URLs of `cluster` and `desired` that accept no connection."""
    steps = _plan_steps(cluster, desired)
    existing = find_member(cluster, desired)
    dead_id = existing.id if existing and _should_replace_member(desired, existing) else None
    peer_urls = desired.peer_urls or (existing.peer_urls if existing else ())
    resolved = replace(desired, peer_urls=peer_urls, replace=dead_id is not None, replaced_member_id=dead_id)
    errors = [
        error
        for member in cluster.members
        if steps and (error := find_version_error(member.display_name, member.version))
    ]
    if steps and cluster.failure_tolerance < 0:
        raise PreconditionError(*errors, _format_quorum_error(cluster))
    for step in steps:
        errors += _validate_step(cluster, step, unreachable_urls)
        cluster = _simulate_step(cluster, step)
    if errors:
        raise PreconditionError(*errors)
    return MembershipPlan(tuple(steps), cluster, resolved)


def find_member(cluster: EtcdCluster, desired: DesiredMember) -> EtcdMember | None:
    """Match by peer URL as well as by name, because a member that has not started has no name."""
    matches = [
        member
        for member in cluster.members
        if set(member.peer_urls) & set(desired.peer_urls) or (desired.name and member.name == desired.name)
    ]
    if len(matches) > 1:
        labels = " and ".join(f"{member.display_name} ({member.id:x})" for member in matches)
        raise PreconditionError(
            f"name and peer_urls match more than one etcd member: {labels}. Set peer_urls to one member's."
        )
    member = matches[0] if matches else None
    if (
        member
        and member.has_started
        and desired.name
        and member.name != desired.name
        and not _should_replace_member(desired, member)
    ):
        raise PreconditionError(
            f"{','.join(member.peer_urls)} belongs to etcd member {member.name}, not {desired.name}. Correct name or "
            "peer_urls."
        )
    return member


def _should_replace_member(desired: DesiredMember, member: EtcdMember) -> bool:
    """A learner that has not started is the replacement itself."""
    is_dead = not member.endpoint and (member.has_started or not member.is_learner)
    return desired.replace and desired.state != "absent" and is_dead and desired.replaced_member_id in (None, member.id)


def _plan_steps(cluster: EtcdCluster, desired: DesiredMember) -> list[MembershipStep]:
    member = find_member(cluster, desired)
    if desired.state == "absent":
        return _plan_removal_steps(cluster, member) if member else []
    steps = []
    if member is None or _should_replace_member(desired, member):
        peer_urls = desired.peer_urls or (member.peer_urls if member else ())
        if not peer_urls:
            raise PreconditionError(
                f"No started etcd member is named {desired.name}. Set peer_urls to add it or to find it."
            )
        steps = _plan_removal_steps(cluster, member) if member else []
        member = EtcdMember(0, "", peer_urls, is_learner=True, health_error="has never started")
        steps.append(MembershipStep(MembershipAction.ADD_LEARNER, member))
    elif desired.peer_urls and desired.peer_urls != member.peer_urls:
        member = replace(member, peer_urls=desired.peer_urls)
        steps.append(MembershipStep(MembershipAction.UPDATE, member))
    if desired.state == "voter" and member.is_learner:
        steps.append(MembershipStep(MembershipAction.PROMOTE, replace(member, name=member.name or desired.name or "")))
    return steps


def _plan_removal_steps(cluster: EtcdCluster, member: EtcdMember) -> list[MembershipStep]:
    other_voters = [voter for voter in cluster.healthy_voters if voter.id != member.id]
    transfer_steps = (
        [MembershipStep(MembershipAction.MOVE_LEADER, other_voters[0])] if member.is_leader and other_voters else []
    )
    return [*transfer_steps, MembershipStep(MembershipAction.REMOVE, member)]


def _simulate_step(cluster: EtcdCluster, step: MembershipStep) -> EtcdCluster:
    target = step.member
    if step.action is MembershipAction.MOVE_LEADER:
        members = [replace(member, is_leader=member.id == target.id) for member in cluster.members]
    elif step.action is MembershipAction.REMOVE:
        members = [member for member in cluster.members if member.id != target.id]
    elif step.action is MembershipAction.ADD_LEARNER:
        members = [*cluster.members, target]
    else:
        if step.action is MembershipAction.PROMOTE:
            target = replace(target, is_learner=False, health_error="")
        members = [target if member.id == target.id else member for member in cluster.members]
    return replace(cluster, members=tuple(members))


def _validate_step(cluster: EtcdCluster, step: MembershipStep, unreachable_urls: Collection[str]) -> list[str]:
    if step.action is MembershipAction.ADD_LEARNER:
        return _find_existing_learner_errors(cluster) + validate_member_addition(
            cluster, unreachable_urls, are_local_urls(step.member.peer_urls)
        )
    if step.action is MembershipAction.REMOVE:
        return _validate_member_removal(cluster, step)
    if step.action is MembershipAction.UPDATE:
        return _validate_peer_url_update(cluster, step.member, unreachable_urls)
    return []


def _format_quorum_error(cluster: EtcdCluster) -> str:
    if any(voter.has_space_alarm for voter in cluster.voters):
        return (
            f"etcd's database is full: {cluster.voter_health_errors}. Compact and defragment it, then run etcdctl "
            "alarm disarm."
        )
    return (
        f"etcd has {len(cluster.healthy_voters)} healthy voters of {len(cluster.voters)} and needs {cluster.quorum} "
        f"for any change: {cluster.voter_health_errors}. Restart those voters, or restore a snapshot."
    )


def _find_existing_learner_errors(cluster: EtcdCluster) -> list[str]:
    return [
        f"etcd already has the learner {member.display_name}, and allows only one. Promote it, or remove it with "
        f"state=absent and peer_urls={','.join(member.peer_urls)}."
        for member in cluster.members
        if member.is_learner
    ]


def validate_member_addition(
    cluster: EtcdCluster, unreachable_urls: Collection[str], is_new_member_local: bool = False
) -> list[str]:
    """Return the errors that prevent adding a member."""
    if cluster.voter_health_errors:
        return [
            f"etcd accepts no new member while a voter is down: {cluster.voter_health_errors}. Repair that voter, or "
            "remove it with etcd_member state=absent."
        ]
    # With several voters, replication verifies the peer URLs. Those of a single voter have never been used.
    first_voter, *other_voters = cluster.voters
    if not other_voters and (
        set(first_voter.peer_urls) <= set(unreachable_urls)
        or (are_local_urls(first_voter.peer_urls) and not is_new_member_local)
    ):
        return [
            f"A new member could not reach {first_voter.display_name} at its registered peer URL "
            f"{','.join(first_voter.peer_urls)}. Make it listen on its own address, then correct the URL with "
            f"etcd_member name={first_voter.name} peer_urls=..."
        ]
    return []


def are_local_urls(urls: tuple[str, ...]) -> bool:
    return all(urlsplit(url).hostname in _LOCAL_HOSTNAMES for url in urls)


def _validate_member_removal(cluster: EtcdCluster, step: MembershipStep) -> list[str]:
    result = _simulate_step(cluster, step)
    if not result.voters:
        return [f"{step.member.display_name} is etcd's last voter, so it cannot be removed. Add another voter first."]
    if result.failure_tolerance < 0:
        return [
            f"Removing {step.member.display_name} would leave {len(result.healthy_voters)} healthy voters of "
            f"{len(result.voters)}, and quorum needs {result.quorum}: {result.voter_health_errors}. Repair or remove "
            "those voters first."
        ]
    return []


def _validate_peer_url_update(cluster: EtcdCluster, member: EtcdMember, unreachable_urls: Collection[str]) -> list[str]:
    if member.is_learner:
        return [
            f"{member.display_name} is a learner, and most etcd releases promote a learner whose peer URLs are "
            "updated. Remove it and add it again."
        ]
    is_needed_for_quorum = member.is_healthy and len(cluster.voters) > 1 and cluster.failure_tolerance < 1
    if is_needed_for_quorum and set(member.peer_urls) <= set(unreachable_urls):
        return [
            f"Nothing listens at {','.join(member.peer_urls)}, and etcd would lose quorum without "
            f"{member.display_name}. Make it listen there first."
        ]
    return []
