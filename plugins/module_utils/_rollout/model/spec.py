"""The desired state of a run: what happens to each group, and within which limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ..._aws.model import LaunchSpec, Role, Sizes
from ..._kubernetes.model import Service
from .pod_targets import PodTargetGroup
from .removal_reason import RemovalReason
from .request import RolloutOptions
from .surge_limit import SurgeLimit, SurgePool


class Mode(StrEnum):
    UPDATE = "update"
    ABORT = "abort"
    """End an unfinished change on request, draining the surge."""
    CLEANUP = "cleanup"
    """End a change after a failure, with no further eviction."""


REMOVAL_REASONS = {
    Mode.UPDATE: RemovalReason.SCALE_IN,
    Mode.ABORT: RemovalReason.ABORTED_SURGE,
    Mode.CLEANUP: RemovalReason.FAILED_SURGE,
}
"""Why each mode removes the instances above a group's target capacity."""


@dataclass(frozen=True)
class GroupTarget:
    role: Role = Role.NODE
    """Selects the replacement strategy."""
    replaces_drifted: bool = False
    """Whether to replace every instance that differs from the group's definition, now or later in the run."""
    is_partial: bool = False
    """Whether outdated instances are expected to remain."""
    bounds: Sizes | None = None
    """For a scale-in: the final minimum and maximum, and the highest capacity that the group may keep."""
    stale_bootstrap_instances: frozenset[str] = frozenset()
    superseded_fingerprint: str | None = None
    """Of the definition that this run replaces. A read that returns it afterwards is stale."""
    surge_cap: int | None = None
    unavailable_cap: int | None = None
    autoscaler_allowance: int | None = None
    """What the run adds to the maximum in cluster-autoscaler's flag. None if it has nothing to add or to restore."""
    at_risk_reasons: Mapping[str, str] = field(default_factory=dict)
    """By instance id: why the preview lists an up-to-date instance as one that a rebalance may remove."""
    required_load_balancers: frozenset[str] = frozenset()
    """Those in which a new instance must be healthy."""
    deregistration_delay: int = 0
    """The longest time, in seconds, for which one of its load balancers drains a deregistered instance."""
    durable_etcd_data: bool = False
    """For a control-plane group: it runs no etcd, or the data outlives its instances."""
    etcd_evidence: str | None = None
    """For any other group: why it seems to run etcd, whose health is then unknown."""


@dataclass(frozen=True)
class RolloutSpec:
    options: RolloutOptions
    targets: Mapping[str, GroupTarget]
    """By Auto Scaling group name."""
    surge_limit: SurgeLimit = field(default_factory=lambda: SurgeLimit(1))
    surge_pools: tuple[SurgePool, ...] = ()
    max_unavailable: int = 0
    mode: Mode = Mode.UPDATE
    voter_count: int = 0
    """The expected number of control-plane instances and etcd members."""
    local_services: Mapping[str, Service] = field(default_factory=dict)
    """By load balancer: the Service whose pods decide whether a node is a healthy target."""
    local_traffic_services: tuple[Service, ...] = ()
    """Every Service with `externalTrafficPolicy: Local`, whether or not its load balancer is known."""
    pod_target_groups: tuple[PodTargetGroup, ...] = ()
    """With their targets at the start of the run."""
    stop_time: float | None = None
    """stop_at, as Unix time."""
    expected_boot_seconds: float = 0
    """With `stop_time`: the estimate that applies until the run has measured its own."""

    def get_seconds_to_stop(self, now: float) -> float:
        return math.inf if self.stop_time is None or self.mode is not Mode.UPDATE else self.stop_time - now

    @property
    def may_end_early(self) -> bool:
        """Whether stop_at, a gate or a hook can end the run between two drains."""
        return self.stop_time is not None or self.options.has_gates_or_hooks

    @property
    def deregistration_delay(self) -> int:
        return max((target.deregistration_delay for target in self.targets.values()), default=0)

    @property
    def max_surge(self) -> int:
        return self.surge_limit.count


def compute_fingerprint(launch: LaunchSpec) -> str:
    """Return a string that changes whenever the group would launch something else. It is stored in the journal."""
    sources = [
        f"{instance_type}:{source.template_id or source.launch_configuration}:{source.version}:{source.image}"
        for instance_type, source in {"": launch.source, **launch.type_sources}.items()
    ]
    if launch.type_images or launch.requirement_sets:
        sources += [f"{source.template_id}:{source.version}:{source.image}" for source in launch.list_sources()]
    on_demand_share = f"{launch.on_demand_base}+{launch.on_demand_percent}%"
    return " ".join([*sorted(sources), *sorted(launch.instance_types), *sorted(launch.zones), on_demand_share])
