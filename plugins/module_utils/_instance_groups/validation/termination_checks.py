"""Rejects changes after which AWS would terminate running instances by itself, without a drain."""

import time
from collections.abc import Iterable, Iterator

from ..._aws.model import Group, Instance
from ..._drift import find_imbalanced_instances, sum_capacity
from ..._rollout.model.workloads import format_instance
from ..definition.change import GroupChange
from ..discovery.request import InstanceGroupRequest
from ..spec.settings import LOAD_BALANCER_KEYS, get_suspended_processes

_REPLACEMENT_ADVICE = "Replace them first: pass their ids to the rolling_update playbook as instances."


def find_undrained_termination_errors(change: GroupChange, request: InstanceGroupRequest) -> Iterator[str]:
    current, updated = change.resolved.group, change.updated_group
    if not (current and updated and current.current_instances):
        return
    errors = (
        *(() if request.roll else _find_rebalance_errors(current, updated)),
        *_find_resumed_process_errors(change, current, updated, request),
        *_find_max_lifetime_errors(change, current),
        *_find_weight_errors(current, updated),
        *_find_health_check_errors(change, current),
    )
    yield from (f"Group {change.name}: {error}" for error in errors)


def _find_rebalance_errors(current: Group, updated: Group) -> Iterator[str]:
    old, new = current.launch, updated.launch
    changes_share = (old.on_demand_base, old.on_demand_percent) != (new.on_demand_base, new.on_demand_percent)
    # AWS enforces the on-demand share only once a group is mixed.
    violates_share = not old.is_mixed and find_imbalanced_instances(
        new, _list_active_instances(current), current.sizes.desired, even_zones=False
    )
    if old.zones != new.zones:
        setting = "zones"
    elif new.is_mixed and (changes_share or violates_share):
        setting = "on-demand share"
    else:
        return
    yield (
        f"after a change of its {setting}, AWS would replace running instances without a drain. Set roll ({{}} for "
        "the defaults), so that they are drained and replaced."
    )


def _find_resumed_process_errors(
    change: GroupChange, current: Group, updated: Group, request: InstanceGroupRequest
) -> Iterator[str]:
    resumed_processes = current.suspended_processes - get_suspended_processes(change.definition.group)
    instances = _list_active_instances(current)
    is_full_rollout = request.roll and not (request.options.instances or request.options.max_nodes)
    rollout_balances_zones = is_full_rollout and current.launch.zones != updated.launch.zones
    if "AZRebalance" in resumed_processes and not rollout_balances_zones:
        imbalanced_ids = find_imbalanced_instances(
            updated.launch, instances, sum_capacity(instances), even_zones=True, by_purchase=False
        )
        in_other_zones = [instance for instance in instances if instance.zone not in updated.launch.zones]
        imbalanced = in_other_zones or [instance for instance in instances if instance.id in imbalanced_ids]
        if names := _format_instances(change, _filter_unprotected_instances(imbalanced)):
            yield (
                f"the zones are imbalanced, so resuming AZRebalance would terminate {names} without a drain. "
                f"{_REPLACEMENT_ADVICE}"
            )
    unhealthy_names = _format_instances(change, (instance for instance in instances if not instance.healthy))
    if (processes := sorted(resumed_processes & {"ReplaceUnhealthy", "Terminate"})) and unhealthy_names:
        yield (
            f"AWS has marked {unhealthy_names} unhealthy, so resuming {' and '.join(processes)} would terminate them "
            "without a drain. Drain them and resume it in AWS, or mark them healthy."
        )
    if (
        "Terminate" in resumed_processes
        and len(instances) > updated.sizes.desired
        and _filter_unprotected_instances(instances)
    ):
        yield (
            f"{len(instances)} instances exceed desired_capacity={updated.sizes.desired}, so resuming Terminate "
            "would terminate some without a drain. Raise desired_capacity to match, and lower it afterwards."
        )


def _find_max_lifetime_errors(change: GroupChange, current: Group) -> Iterator[str]:
    old_seconds, new_seconds = (raw.get("MaxInstanceLifetime", 0) for raw in (current.raw, change.definition.group))
    expired = (
        instance
        for instance in current.current_instances
        if instance.launched_at and time.time() - instance.launched_at > new_seconds
    )
    is_shorter = new_seconds and (not old_seconds or new_seconds < old_seconds)
    if is_shorter and (names := _format_instances(change, _filter_unprotected_instances(expired))):
        yield (
            f"{names} are older than max_instance_lifetime={new_seconds}s, so AWS would terminate them without "
            f"a drain. {_REPLACEMENT_ADVICE}"
        )


def _find_weight_errors(current: Group, updated: Group) -> Iterator[str]:
    instances, weights = _list_active_instances(current), updated.launch.weights
    new_capacity = sum(weights.get(instance.type, instance.weight) for instance in instances)
    if weights != current.launch.weights and new_capacity > sum_capacity(instances):
        yield (
            f"with these weights its instances would count as {new_capacity} and not {sum_capacity(instances)}, so AWS "
            "would terminate some without a drain. Keep the weights of the running types, or add a new group and "
            "delete this one."
        )


def _find_health_check_errors(change: GroupChange, current: Group) -> Iterator[str]:
    desired = change.definition.group
    uses_load_balancer_checks = "ELB" in current.raw.get("HealthCheckType", "")
    stays_suspended = "HealthCheck" in current.suspended_processes & get_suspended_processes(desired)
    attaches = any(set(desired.get(key, ())) - set(current.raw.get(key, ())) for key in LOAD_BALANCER_KEYS.values())
    if attaches and uses_load_balancer_checks and not stays_suspended:
        yield (
            "AWS would terminate any instance that fails the new load balancer's health check, without a drain. "
            "Suspend HealthCheck first, with suspend_processes, and resume it once the targets are healthy."
        )


def _list_active_instances(group: Group) -> list[Instance]:
    return [instance for instance in group.current_instances if instance.is_active]


def _filter_unprotected_instances(instances: Iterable[Instance]) -> list[Instance]:
    return [instance for instance in instances if not instance.protected]


def _format_instances(change: GroupChange, instances: Iterable[Instance]) -> str:
    nodes = change.backend.cluster.kubernetes.nodes
    return ", ".join(sorted(format_instance(instance.id, nodes.get(instance.id)) for instance in instances))
