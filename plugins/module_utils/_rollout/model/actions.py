"""The writes to AWS and Kubernetes that a decision can request. `group` is an Auto Scaling group name."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..._aws.model import Instance, Sizes
from ..._kubernetes.model import Node, Pod, PodDisruptionBudget
from .option_values import CommandOption


@dataclass(frozen=True)
class SetSuspension:
    group: str
    processes: frozenset[str]
    enabled: bool = True


@dataclass(frozen=True)
class SetProtection:
    group: str
    instance_ids: frozenset[str]
    enabled: bool = True


@dataclass(frozen=True)
class DeleteTag:
    group: str
    key: str


@dataclass(frozen=True)
class WriteDefinitions:
    """Calls `DefinitionHooks.write_definitions`."""


@dataclass(frozen=True)
class SetAutoscalerAllowances:
    """By group: how far its maximum in cluster-autoscaler's flags is raised for the surge."""

    allowances: Mapping[str, int]


@dataclass(frozen=True)
class ResizeGroup:
    group: str
    before: Sizes
    after: Sizes


@dataclass(frozen=True)
class TerminateInstance:
    group: str
    instance: Instance
    node: Node | None
    decrement: bool
    reason: str
    is_scale_in: bool
    remaining_pod_uids: frozenset[str] = frozenset()
    """Pods that may still be bound to the Node: those of an unreachable kubelet, or all after a failed drain."""


@dataclass(frozen=True)
class TerminateWarmInstances:
    group: str
    instance_ids: frozenset[str]


@dataclass(frozen=True)
class SetRegistration:
    load_balancer: str
    instance_id: str
    enabled: bool = True
    ports: tuple[int, ...] = ()
    """Empty for the target group's default port."""


@dataclass(frozen=True)
class SetNodeMarkers:
    """Replaces the run's markers on `node` with `markers`."""

    node: Node
    markers: frozenset[str]


@dataclass(frozen=True)
class SetZeroPodCapacity:
    """Stops the scheduler from rebinding pods that tolerate the cordon to `node`."""

    node: Node


@dataclass(frozen=True)
class EvictPod:
    pod: Pod
    disruption_budget: PodDisruptionBudget | None
    is_drain_ahead: bool = False


@dataclass(frozen=True)
class ReleasePod:
    """Releases `pod` from its ReplicaSet, which starts a replacement while `pod` still serves."""

    pod: Pod


@dataclass(frozen=True)
class RestorePod:
    """Reverts `ReleasePod`."""

    pod: Pod


@dataclass(frozen=True)
class DeleteNode:
    node: Node


@dataclass(frozen=True)
class CheckGates:
    """Starts a check of gate_command and gate_alarms. A later snapshot has the result."""


@dataclass(frozen=True)
class RunHook:
    """Starts a hook. A later snapshot has the result."""

    option: CommandOption
    group_name: str
    """The name that users know."""
    instance: Instance
    node: Node


@dataclass(frozen=True)
class CloseJournal:
    """Ends this run's work on `group`. The journal is kept if `unfinished_reason` is set."""

    group: str
    unfinished_reason: str | None = None
    may_be_unfinished: bool = False
    """Whether `unfinished_reason` is a warning rather than an error."""
    keeps_selection: bool = False
    """Whether the same command continues with the instances that the kept journal has selected."""
    is_released: bool = False
    """Whether the group has no suspension or protection left, although its journal is kept."""


Action = (
    SetSuspension
    | SetProtection
    | DeleteTag
    | WriteDefinitions
    | SetAutoscalerAllowances
    | ResizeGroup
    | TerminateInstance
    | TerminateWarmInstances
    | SetRegistration
    | SetNodeMarkers
    | SetZeroPodCapacity
    | EvictPod
    | ReleasePod
    | RestorePod
    | DeleteNode
    | CheckGates
    | RunHook
    | CloseJournal
)
