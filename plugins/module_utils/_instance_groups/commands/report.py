"""The preview of a plan, and the instance_group module's return values."""

from collections.abc import Container

from ..._common.json_types import Json
from ..._rollout.planning.result import RolloutResult, build_outdated_rows
from ..definition.change import GroupChange
from ..planning.node_labels import build_label_patches
from ..planning.plan import InstanceGroupPlan


def build_result(plan: InstanceGroupPlan, result: RolloutResult | None = None) -> Json:
    """`result` is that of `apply_plan`. Without it, return the values for check mode."""
    if result is None:
        result = plan.rollout.build_result() if plan.rollout else RolloutResult()
    if not plan.request.roll:  # The engine looks for outdated instances only in the groups that it replaces.
        rows = (
            row
            for change in plan.changes
            if (group := change.updated_group)
            for row in build_outdated_rows(group, plan.find_outdated_instances(change), plan.kubernetes.nodes)
        )
        result = result.replace_rows(result.replaced, result.removed, rows)
    outdated_names = {row["group"] for row in result.outdated}
    groups = [
        _build_group_result(
            change.name,
            change.asg_name,
            "update" if change.observed_group else "create",
            _list_diff_lines(plan, change),
            outdated_names,
        )
        for change in plan.changes
    ] + [
        _build_group_result(
            deletion.name,
            deletion.asg_name,
            "delete",
            [] if deletion.asg_name in plan.postponed_deletions else deletion.diff_lines,
            outdated_names,
        )
        for deletion in plan.deletions
    ]
    is_changed = (
        any(group["changes"] for group in groups)
        or plan.autoscaler_diff_lines
        or result.replaced
        or result.removed
        or (plan.leases and plan.leases.expired_leases)
        or (plan.rollout and plan.rollout.has_work)
    )
    return result.to_dict() | {"changed": bool(is_changed), "instance_groups": groups, "unlisted": plan.unlisted_names}


def format_preview(plan: InstanceGroupPlan) -> str:
    sections = [
        (
            f"{'Change' if change.observed_group else 'Create'} group {change.name}",
            lines + _format_rollout_note(plan, change),
        )
        for change in plan.changes
        if (lines := _list_diff_lines(plan, change))
    ]
    sections += [(f"Delete group {deletion.name}", deletion.diff_lines) for deletion in plan.deletions]
    sections.append(("Change the cluster-autoscaler add-on", plan.autoscaler_diff_lines))
    blocks = ["\n  ".join([f"{title}:", *lines]) for title, lines in sections if lines]
    if plan.rollout and plan.rollout.has_work:
        blocks.append(plan.rollout.format_preview().rstrip())
    return "".join(f"{block}\n" for block in blocks)


def _list_diff_lines(plan: InstanceGroupPlan, change: GroupChange) -> list[str]:
    node_count = len(build_label_patches(change, plan.kubernetes.nodes))
    return change.diff_lines + ([f"labels: set at once on {node_count} running Nodes"] if node_count else [])


def _format_rollout_note(plan: InstanceGroupPlan, change: GroupChange) -> list[str]:
    if plan.request.roll or not change.updated_group or not (outdated := plan.find_outdated_instances(change)):
        return []
    summary = "; ".join(sorted({reason for reasons in outdated.values() for reason in reasons}))
    instance_count = len(change.updated_group.current_instances)
    return [f"Needs a roll, as {len(outdated)} of {instance_count} instances stay outdated: {summary}"]


def _build_group_result(
    name: str, asg_name: str, action: str, diff_lines: list[str], outdated_names: Container[str]
) -> Json:
    return {
        "name": name,
        "auto_scaling_group": asg_name,
        "action": action if diff_lines else "none",
        "changes": diff_lines,
        "needs_roll": name in outdated_names,
    }
