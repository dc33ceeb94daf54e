"""A control-plane instance, as its group's tags and its host's report describe it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

type Identity = Mapping[str, str]
"""The id of each etcd cluster by name, and the UID of kube-system under UID_KEY."""

UID_KEY = "kube-system"


@dataclass(frozen=True)
class EtcdTraits:
    """The properties of a provisioner that the identity and health checks depend on."""

    has_durable_data: bool = False
    """Whether a replacement instance attaches the data of its predecessor, so it never bootstraps a new cluster."""
    repair_advice: str = (
        "Read the log of its etcd pod, correct the cause, and run again. To replace a dead member, run "
        "repair_control_plane."
    )
    missing_member_advice: str = "Start it and run again, or run repair_control_plane to remove it."


@dataclass(frozen=True)
class HostReport:
    group: str
    instance_id: str
    is_joined: bool
    """Whether the group's tags record that this instance has joined."""
    etcd: Mapping[str, Mapping[str, Any]]
    """The host's own member of each etcd cluster. Empty if the host could not be inspected."""
    traits: EtcdTraits
    error: str | None = None

    @property
    def label(self) -> str:
        return f"{self.group} ({self.instance_id})"

    @property
    def is_replicated(self) -> bool:
        return any(member["replicated"] for member in self.etcd.values())

    def get_identity(self, *, replicated_only: bool = False) -> Identity:
        """The result has no keys for members that do not respond."""
        identity: dict[str, str] = {}
        for name, member in self.etcd.items():
            if member["replicated"] or not replicated_only:
                identity |= {UID_KEY: uid} if (uid := member.get("kube_system_uid")) else {}
                identity |= {name: member["cluster_id"]} if member["cluster_id"] else {}
        return identity
