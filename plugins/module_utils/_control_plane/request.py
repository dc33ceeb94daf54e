"""The parameters of a migration, and the step type of its plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class BackupOptions:
    destination: str | None
    """None selects the default directory."""
    keep: int
    includes_certificates: bool
    max_age: int


@dataclass(frozen=True)
class MigrationRequest:
    cluster: str
    zones: Sequence[str] | None
    """None keeps the existing groups, and adds no other."""
    state_store: str | None
    subnets: Sequence[str]
    spec_overrides: dict[str, Any] = field(repr=False)
    """Fields in which the new groups differ from the first, by kops's names."""
    etcd_facts: Mapping[str, Any] | None
    """The result of the etcd_facts step on the first node. None without control_plane_hosts."""
    reports: Mapping[str, Mapping[str, Any]] | None
    """By instance id, the `report` of each host, or the `msg` of its failure. None without control_plane_hosts."""
    inventory: Mapping[str, str]
    """The address of each control-plane host that the inventory lists, by host name."""
    host_address: str
    allow_shared_zone: bool
    allow_external_owner: bool
    api_is_routed: bool
    backup: BackupOptions
    ready_timeout: int


@dataclass(frozen=True)
class MigrationStep:
    description: str
    run: Callable[[], object] | None = None
    """None if a task on a host runs the step."""
