"""Decides when the engine pauses for a step on the control-plane hosts."""

from ..._aws.control_plane_tags import has_joined
from ..._aws.model import Group
from ..model.actions import TerminateInstance
from ..model.decision import Decision
from ..model.handover import Handover, HandoverStep
from ..model.snapshot import ClusterSnapshot
from ..model.spec import RolloutSpec
from ..model.waits import WaitReason
from ..strategies.base import GroupContext
from ..strategies.selection import get_strategy


def find_unapproved_termination(snapshot: ClusterSnapshot, spec: RolloutSpec, decision: Decision) -> Handover | None:
    groups, progress = _select_groups(snapshot, spec, decision), spec.options.handover
    approved_id = progress and progress.approved_instance
    for action in decision.actions:
        if isinstance(action, TerminateInstance) and action.group in groups and action.instance.id != approved_id:
            return Handover(HandoverStep.TERMINATE, len(groups), action.instance.id, has_joined(groups[action.group]))
    return None


def find_pending_join(snapshot: ClusterSnapshot, spec: RolloutSpec, decision: Decision) -> Handover | None:
    """The old member can be removed only once its instance is gone."""
    groups = _select_groups(snapshot, spec, decision)
    starting_ids = {wait.key.subject for wait in decision.waits if wait.key.reason is WaitReason.STARTUP}
    for group in groups.values():
        match [instance for instance in group.instances if not instance.is_retained]:
            case [instance] if instance.id in starting_ids and instance.state == "InService" and not has_joined(group):
                return Handover(HandoverStep.JOIN, len(groups), instance.id, is_joined=False)
    return None


def _select_groups(snapshot: ClusterSnapshot, spec: RolloutSpec, decision: Decision) -> dict[str, Group]:
    contexts = (
        GroupContext(snapshot, spec, snapshot.groups[name], spec.targets[name], journal)
        for name, journal in (decision.journals.items() if spec.options.handover else ())
    )
    return {
        context.group.asg_name: context.group
        for context in contexts
        if get_strategy(context.target.role).needs_handover(context)
    }
