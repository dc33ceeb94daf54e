"""The part of `abort` that makes a kops group's node config and launch template match again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..._aws.model import Group
from ..._common.errors import PreconditionError
from ..._rollout.model.request import DefinitionHooks
from ..._rollout.planning.plan import RolloutPlan
from ..._rollout.planning.result import RolloutResult
from ..._rollout.runtime.run import run_rollout
from ..definition.change import GroupChange
from ..discovery.bootstrap import find_stale_bootstrap_instances
from ..discovery.cluster_groups import ClusterGroups
from ..planning import rollback
from ..planning.node_labels import build_label_patches, patch_node_labels
from ..planning.planner import plan_change
from ..spec.edit import SpecEdit
from .apply import replace_stale_bootstrap_instances
from .writer import write_change


def abort_with_repairs(cluster: ClusterGroups, plan: RolloutPlan, repairs: Sequence[GroupChange]) -> RolloutResult:
    """Run the abort `plan`, and write `repairs` under its Leases."""
    result = run_rollout(cluster.cache, plan, DefinitionHooks(partial(_write_repairs, cluster, repairs)))
    rows = replace_stale_bootstrap_instances(cluster.reload_cluster(), repairs, plan.initial_state.spec.options)
    return replace(result, replaced=[*result.replaced, *rows])


def format_repair(cluster: ClusterGroups, repair: GroupChange) -> str:
    lines = [f"Repair the node config hash of group {repair.name}:", *repair.diff_lines]
    group, data = repair.observed_group, repair.definition.template_data
    if group and (instance_ids := find_stale_bootstrap_instances(group, data, cluster.cache.nodes)):
        lines.append(f"instances that cannot join are replaced: {', '.join(sorted(instance_ids))}")
    return "\n  ".join(lines) + "\n"


def _write_repairs(cluster: ClusterGroups, repairs: Sequence[GroupChange]) -> None:
    session = cluster.session
    for repair in repairs:
        session.progress.report_event("repair", f"repairing the node config hash of {repair.name}", group=repair.name)
        write_change(session, repair, in_rollout=True)
        patch_node_labels(session, build_label_patches(repair, cluster.cache.nodes))


def plan_repair(cluster: ClusterGroups, group: Group) -> GroupChange:
    """Restore the spec and node config that the template was made for, or else give the template the stored hash."""
    source = group.launch.source
    with suppress(PreconditionError):
        edit = rollback.build_rollback_edit(cluster, group)
        # A record of another template version describes a change that reached AWS, which abort keeps.
        if edit.template_version == (source.template_id, source.version):
            repair = plan_change(cluster, group.name, edit)
            if repair.stored_change.rewrites_node_config and not repair.moves_instances:
                return repair
    cluster.session.progress.warn(
        f"The earlier spec of {group.name} is not recorded, so only its hash is repaired, and the stored spec may "
        "differ from AWS. Run the interrupted command again to apply it."
    )
    return plan_change(cluster, group.name, SpecEdit())
