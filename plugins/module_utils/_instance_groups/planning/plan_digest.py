"""Digests what a plan does. Instances and the desired capacity are left out, because an autoscaler changes them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._aws.client import parse_tags
from ..._aws.model import Group, LaunchSpec
from ..._common.json_types import Json
from ..._launch_templates.data import canonicalize_value, decompress_user_data, get_user_data
from ..._launch_templates.launch_configurations import get_template_data
from ..._rollout.model.journal import Journal
from ..._rollout.model.request import GroupRequest, RolloutOptions
from ..._user_data.kops_script import set_compression
from ..spec.edit import MIXED_POLICY_FIELD
from ..spec.mixed_policy import read_mixed_policy
from ..spec.settings import LOAD_BALANCER_KEYS, get_subnet_ids, get_suspended_processes, get_warm_pool
lazy from ..definition.change import GroupChange
lazy from .deletion import GroupDeletion
lazy from .plan import InstanceGroupPlan

_SIZE_KEYS = ("MinSize", "MaxSize")
_SCALAR_KEYS = (*_SIZE_KEYS, "CapacityRebalance", "NewInstancesProtectedFromScaleIn", "MaxInstanceLifetime")
_APPROVED_OPTIONS = (
    *("replace_all", "max_nodes", "max_node_age", "cloud_only"),
    *("terminate_on_failed_drain", "evict_do_not_disrupt_pods"),
)
"""With `instances`, `surge_pods` and allow_*, these decide which nodes are replaced and which harm is accepted."""


@dataclass(frozen=True)
class PlanDigest:
    group_names: Sequence[str]
    """The groups that the call selects, without those that it prunes."""
    target: str
    """Of the call's selection and the definitions after the change. It is the same before, during and after a run."""
    pending_changes: frozenset[str] = frozenset()
    """Of the current value of each setting that is still to be changed. Each write of a run removes some."""
    sizes_to_lower: Mapping[str, int] = field(default_factory=dict)
    """The current value of each such bound, by group and key. A scale-in that stops early leaves a lower one."""
    changed_names: frozenset[str] = frozenset()
    """The groups that have pending changes or sizes to lower."""
    settled_names: frozenset[str] = frozenset()
    """The groups whose earlier plans a finished run completes, replaces or aborts. A roll alone has none."""

    @property
    def has_changes(self) -> bool:
        return bool(self.pending_changes or self.sizes_to_lower)


def compute_json_digest(value: Any) -> str:
    """Unlike a rollback record's digest, this depends on the order of lists and on empty values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def digest_group_plan(plan: InstanceGroupPlan, options: RolloutOptions) -> PlanDigest:
    request, targets, pending, sizes_to_lower = plan.request, dict[str, Any](), set[str](), dict[str, int]()
    changed_names = {deletion.name for deletion in plan.deletions}
    for change in plan.changes:
        before, after = _list_change_settings(change)
        if _requests_scale_in(change):
            before["scale-in"] = True
        if before != after or change.stored_change.metadata_changes:
            changed_names.add(change.name)
        targets[change.name] = [after, change.resolved.edit.desired_capacity, change.resolved.edit.metadata]
        lowered_keys = {key for key in _SIZE_KEYS if before.get(key, 0) > after.get(key, 0)}
        sizes_to_lower |= {f"{change.name} {key}": before[key] for key in lowered_keys}
        pending |= {
            compute_json_digest([change.name, key, before.get(key)])
            for key in (before.keys() | after.keys()) - lowered_keys
            if before.get(key) != after.get(key)
        }
        pending |= {
            compute_json_digest([change.name, item.path, item.before]) for item in change.stored_change.metadata_changes
        }
    for deletion in plan.deletions:
        pending |= {compute_json_digest([deletion.name, item]) for item in _list_deleted_items(deletion)}
        if not request.prune:  # A pruned group is no longer selected once it is deleted.
            targets[deletion.name] = None
    consents = [request.allow_external_owner, request.allow_undrained_spot]
    call = [request.state, request.prune, request.roll, consents, _select_approved_options(options)]
    cluster = [plan.cluster.session.aws.region, plan.cluster.name]
    return PlanDigest(
        sorted(targets),
        compute_json_digest([cluster, call, targets]),
        frozenset(pending),
        sizes_to_lower,
        frozenset(changed_names),
        frozenset({*targets, *changed_names}),
    )


def digest_rolling_update(
    cluster: Sequence[str], requests: Sequence[GroupRequest], journals: Mapping[str, Journal], options: RolloutOptions
) -> PlanDigest:
    """`cluster` is its region and name."""
    targets = {}
    for request in requests:
        journal = journals.get(request.group.asg_name)
        group = journal.get_baseline_group(request.group) if journal else request.group
        targets[group.name] = [_list_group_settings(group), request.replace, sorted(request.roles)]
    return PlanDigest(sorted(targets), compute_json_digest([cluster, _select_approved_options(options), targets]))


def digest_abort(
    cluster: Sequence[str], requests: Sequence[GroupRequest], journals: Mapping[str, Journal]
) -> PlanDigest:
    """An abort is approved for particular unfinished changes."""
    names = sorted(request.group.name for request in requests)
    start_times = {
        request.group.name: journal.started_at
        for request in requests
        if (journal := journals.get(request.group.asg_name))
    }
    pending = frozenset(map(compute_json_digest, start_times.items()))
    target = compute_json_digest([cluster, "abort", names])
    return PlanDigest(names, target, pending, changed_names=frozenset(start_times), settled_names=frozenset(names))


def _requests_scale_in(change: GroupChange) -> bool:
    """After an autoscaler has grown the group, the desired_capacity of an approved scale-out would drain nodes."""
    desired_capacity, group = change.resolved.edit.desired_capacity, change.resolved.group
    return desired_capacity is not None and group is not None and desired_capacity < group.sizes.desired


def _select_approved_options(options: RolloutOptions) -> Json:
    values = {name: value for name, value in vars(options).items() if value}
    selected = {name: values[name] for name in values if name in _APPROVED_OPTIONS or name.startswith("allow_")}
    return selected | {"instances": sorted(set(options.instances)), "surge_pods": options.surge_pods}


def _list_change_settings(change: GroupChange) -> tuple[Json, Json]:
    """Return the settings before and after the change."""
    definition, group = change.definition, change.resolved.group
    stored_before, stored_after = (
        {f"spec {name}": value for name, value in spec.items()}
        for spec in change.backend.get_stored_specs(change.resolved)
    )
    after = _list_settings(definition.group, definition.template_data, change.launch) | stored_after
    return _list_group_settings(group) | stored_before if group else {}, after


def _list_deleted_items(deletion: GroupDeletion) -> Iterator[Any]:
    """Sizes are left out, as the deletion lowers them step by step."""
    yield from deletion.diff_lines
    if group := deletion.group:
        yield [group.created_at, _list_template_settings(get_template_data(group.launch.source))]


def _list_group_settings(group: Group) -> Json:
    return _list_settings(group.raw, get_template_data(group.launch.source), group.launch)


def _list_settings(raw: Mapping[str, Any], template_data: Json, launch: LaunchSpec) -> Json:
    """Return a flat map, in which one write takes a key from its old value to its new one."""
    policy = read_mixed_policy(raw)
    policy.get(MIXED_POLICY_FIELD, {}).pop("launchTemplates", None)  # AWS adds their names. Their data is below.
    override_sources = {
        **launch.type_sources,
        **{str(index): entry.source for index, entry in enumerate(launch.requirement_sets) if entry.source},
    }
    return {
        **{key: raw[key] for key in _SCALAR_KEYS if raw.get(key)},
        **policy,
        **_list_template_settings(template_data),
        "image": launch.source.image,
        "override images": sorted(launch.override_images),
        "subnets": sorted(get_subnet_ids(raw)),
        "warm pool": get_warm_pool(raw),
        **{
            f"override {key}": [source.image, _list_template_settings(get_template_data(source))]
            for key, source in override_sources.items()
        },
        **{
            f"tag {key}": value
            for key, value in parse_tags(raw.get("Tags")).items()
            if not key.startswith(("aws:", "nodeops.aws/"))
        },
        **{f"suspended {name}": True for name in get_suspended_processes(raw)},
        **{f"load balancer {name}": True for key in LOAD_BALANCER_KEYS.values() for name in raw.get(key, ())},
    }


def _list_template_settings(data: Json) -> Json:
    """User data is compared uncompressed, because gzip's output differs between zlib builds."""
    user_data = set_compression(decompress_user_data(get_user_data(data)), False)
    settings = canonicalize_value(data | {"UserData": hashlib.sha256(user_data).hexdigest()})
    return {f"template {key}": value for key, value in settings}
