"""The observed state of an etcd cluster."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EtcdMember:
    id: int
    name: str  # empty until the member has started
    peer_urls: tuple[str, ...]
    client_urls: tuple[str, ...] = ()
    is_learner: bool = False
    is_leader: bool = False
    version: str = ""
    endpoint: str = ""  # the client URL that responded with this member id, if any
    health_error: str = ""  # empty if the member is healthy and up to date
    has_space_alarm: bool = False

    @property
    def has_started(self) -> bool:
        return bool(self.name)

    @property
    def is_healthy(self) -> bool:
        return not self.health_error

    @property
    def display_name(self) -> str:
        return self.name or ",".join(self.peer_urls)

    @property
    def role(self) -> str:
        return "learner" if self.is_learner else "voter"

    def describe(self) -> dict[str, Any]:
        return {
            "id": f"{self.id:x}" if self.id else None,
            "name": self.name,
            "peer_urls": list(self.peer_urls),
            "client_urls": list(self.client_urls),
            "role": self.role,
            "leader": self.is_leader,
            "started": self.has_started,
            "healthy": self.is_healthy,
            "problem": self.health_error or None,
            "version": self.version or None,
        }


@dataclass(frozen=True)
class EtcdCluster:
    id: int
    members: tuple[EtcdMember, ...]

    @property
    def voters(self) -> tuple[EtcdMember, ...]:
        return tuple(member for member in self.members if not member.is_learner)

    @property
    def healthy_voters(self) -> tuple[EtcdMember, ...]:
        return tuple(member for member in self.voters if member.is_healthy)

    @property
    def quorum(self) -> int:
        return len(self.voters) // 2 + 1

    @property
    def failure_tolerance(self) -> int:
        """How many more voters may fail. Below zero, quorum is lost."""
        return len(self.healthy_voters) - self.quorum

    @property
    def voter_health_errors(self) -> str:
        return "; ".join(f"{voter.display_name} {voter.health_error}" for voter in self.voters if voter.health_error)

    def find_member_by_peer_urls(self, peer_urls: tuple[str, ...]) -> EtcdMember | None:
        return next((member for member in self.members if set(member.peer_urls) & set(peer_urls)), None)

    def format_initial_cluster(self, name: str | None = None, peer_urls: tuple[str, ...] = ()) -> str:
        """Return the value for --initial-cluster. `name` applies to an unstarted member at `peer_urls`."""
        new_member = self.find_member_by_peer_urls(peer_urls)
        return ",".join(
            f"{member.name or (member is new_member and name) or f'unstarted-{member.id:x}'}={url}"
            for member in self.members
            for url in member.peer_urls
        )

    def describe(self) -> dict[str, Any]:
        return {
            "cluster_id": f"{self.id:x}",
            "members": [member.describe() for member in self.members],
            "voters": len(self.voters),
            "healthy_voters": len(self.healthy_voters),
            "quorum": self.quorum,
            "margin": self.failure_tolerance,
            "initial_cluster": self.format_initial_cluster(),
        }

    def format_summary(self) -> str:
        """Return the membership and quorum as lines for a diff."""
        lines = [
            f"{member.name or '(not started)'}: {member.role}{', leader' * member.is_leader}"
            f"{', unhealthy' * (member.has_started and not member.is_healthy)}, {','.join(member.peer_urls)}\n"
            for member in self.members
        ]
        counts = f"quorum: {self.quorum} of {len(self.voters)} voters, {len(self.healthy_voters)} healthy\n"
        return "".join(lines) + counts


def format_failure_tolerance(subject: str, voter_count: int, healthy_count: int) -> str:
    tolerance = healthy_count - (voter_count // 2 + 1)
    consequence = "it has no quorum" if tolerance < 0 else f"{tolerance} more may be lost"
    return f"{subject} has {healthy_count} of {voter_count} members healthy, so {consequence}"


def find_version_error(location: str, version: str) -> str | None:
    """Before 3.4, etcd ignores the request for a learner and adds a voter."""
    if version and [int(number) for number in re.findall(r"\d+", version)[:2]] < [3, 4]:
        return f"etcd at {location} is version {version}, which has no learners. Upgrade it to 3.4 or later first."
    return None
