"""The launch definitions that a run's change wrote: reverting those that are unverified, and reporting the outcome."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ..._aws.model import Group
from ..._common.errors import CancelledError, NodeopsError
from ..._drift import list_drift_reasons
from ..._kubernetes.cluster_identity import LeaseLostError
from ..._kubernetes.model import Node
from ..model.journal import Journal
from ..model.request import DefinitionHooks
from ..planning.cluster_cache import ClusterCache
from ..planning.identity import index_nodes_by_instance
from ..planning.plan import RolloutPlan


class DefinitionTracker:
    def __init__(
        self, cache: ClusterCache, plan: RolloutPlan, hooks: DefinitionHooks, redefined_groups: Collection[str]
    ) -> None:
        """`redefined_groups` are those that this run writes. The journals add those of an interrupted run."""
        self._cache = cache
        self._plan = plan
        self._hooks = hooks
        stored_journals = plan.initial_state.stored_journals
        resumed = [stored_journals[name] for name in plan.initial_state.journals if name in stored_journals]
        self._redefined_groups = frozenset(redefined_groups).union(*(journal.redefined_groups for journal in resumed))
        self._display_names = {request.group.asg_name: request.group.name for request in plan.requests}
        self._is_written = False
        self._outcomes: dict[str, str] = {}
        self._reverted_groups: set[str] = set()

    @property
    def kept_groups(self) -> frozenset[str]:
        """Those that still have the new definition."""
        return self._redefined_groups - self._reverted_groups

    @property
    def is_reverted(self) -> bool:
        return bool(self._reverted_groups) and not self.kept_groups

    def build_journals(self) -> dict[str, Journal]:
        """Every journal lists all redefined groups, as an empty or unreached group has no journal of its own."""
        nodes = self._plan.nodes
        unverified_groups = {
            state.name for state in self._plan.initial_state.group_states if not _is_verified(state.group, nodes)
        }
        return {
            name: replace(
                journal,
                redefined_groups=self._redefined_groups,
                revertible=journal.revertible or name in self._redefined_groups & unverified_groups,
            )
            for name, journal in self._plan.initial_state.journals.items()
        }

    def build_hooks(self) -> DefinitionHooks:
        return replace(self._hooks, write_definitions=self._write_definitions, revert_definition=self._revert_group)

    def revert_unjournaled_groups(self, journaled_groups: Collection[str]) -> None:
        """Revert each redefined group outside `journaled_groups`, unless a Ready node has its definition."""
        nodes = index_nodes_by_instance(self._cache.resources.nodes.list_objects())
        for group in self._cache.inventory.read_groups(sorted(self._redefined_groups.difference(journaled_groups))):
            self._display_names[group.asg_name] = group.name
            if (
                not _is_verified(group, nodes)
                and self._revert_group(group)
                and (current_ids := _get_current_ids(group))
            ):
                self._outcomes[group.asg_name] += (
                    f" Its instances {', '.join(current_ids)} were launched from the reverted definition:"
                    " run the rolling_update playbook to replace them."
                )

    def describe_outcomes(self) -> list[str]:
        """What each redefined group launches after a failure."""
        kept_groups = self._redefined_groups - self._outcomes.keys()
        names = ", ".join(sorted(self._display_names.get(name, name) for name in kept_groups))
        sentences = [self._outcomes[name] for name in sorted(self._outcomes)]
        if names and self._is_written:
            sentences.append(f"This run did not revert the definition of {names}.")
        elif names:
            sentences.append(f"The new definition of {names} may have been written. Check with the status playbook.")
        return sentences

    def _write_definitions(self) -> None:
        self._hooks.write_definitions()
        self._is_written = True

    def _revert_group(self, group: Group) -> bool:
        """One group's failure must not stop the others' revert, or the cleanup after it."""
        try:
            is_reverted = self._hooks.revert_definition(group)
        except CancelledError, LeaseLostError:
            raise
        except NodeopsError as error:
            self._outcomes[group.asg_name] = f"Reverting {group.name} failed: {error} Then run the rollback playbook."
            return False
        if is_reverted:
            self._reverted_groups.add(group.asg_name)
            self._outcomes[group.asg_name] = f"The previous definition of {group.name} was restored."
        return is_reverted


def _is_verified(group: Group, nodes: Mapping[str, Node]) -> bool:
    return any(instance_id in nodes and nodes[instance_id].ready for instance_id in _get_current_ids(group))


def _get_current_ids(group: Group) -> list[str]:
    """The instances that match the group's definition."""
    return sorted(instance.id for instance in group.current_instances if not list_drift_reasons(group.launch, instance))
