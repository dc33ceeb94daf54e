"""Runs `pre_drain_command` and `post_drain_command` at their stage of a drain."""

from collections.abc import Iterator

from ..._aws.model import Instance
from ..._common.errors import NodeopsError
from ..capacity.group_state import GroupState
from ..model.actions import RunHook
from ..model.commands import HookKey
from ..model.decision import Effect
from ..model.option_values import CommandOption
from ..model.snapshot import ClusterSnapshot
from ..model.spec import Mode
from ..model.waits import Wait, WaitKey, WaitReason


def plan_hook(state: GroupState, instance: Instance, option: CommandOption) -> list[Effect]:
    """Return nothing if the drain may continue. Raise if the hook has failed."""
    node, commands, key = state.get_node(instance), state.snapshot.commands, HookKey(option, instance.id)
    if option not in state.spec.options.command_options or state.spec.mode is Mode.CLEANUP or not node:
        return []
    if failure := commands.hook_failures.get(key):
        raise NodeopsError(
            f"{option} failed for node {state.snapshot.workloads.format_instance(instance.id)} ({failure}). The "
            "instance was not terminated. Fix the cause, then run the command again."
        )
    if commands.has_succeeded(key):
        return []
    start = [] if key in commands.running_hooks else [RunHook(option, state.group.name, instance, node)]
    return [*start, _build_wait(state.snapshot, key)]


def list_hook_waits(snapshot: ClusterSnapshot) -> Iterator[Wait]:
    return (_build_wait(snapshot, key) for key in sorted(snapshot.commands.running_hooks))


def _build_wait(snapshot: ClusterSnapshot, key: HookKey) -> Wait:
    """It needs no timeout, as the command is killed after command_timeout."""
    description = f"{snapshot.workloads.format_instance(key.instance_id)}: {key.option}"
    return Wait(WaitKey(WaitReason.HOOK, key.instance_id), description, timeline_label=str(key.option))
