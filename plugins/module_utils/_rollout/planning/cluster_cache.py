"""The reads that one call makes of a cluster while it plans: each is made once, and only if needed."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..._aws import templates
from ..._aws.catalog import Catalog
from ..._aws.client import parse_tags
from ..._aws.control_plane_tags import MEMBER_TAG
from ..._aws.inventory import Inventory, get_group_names, list_control_plane_group_names
from ..._aws.model import KOPS_GROUP_TAG, Group
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._kops.state import COMPLETED_SPEC_KEY, KopsState
from ..._kops.store import StateStore
from ..._kubernetes.model import Node
from ..._kubernetes.records import RecordListing, list_record_objects
from ..._kubernetes.resources import KubernetesResources
from ..._launch_templates.data import get_user_data
from ..._launch_templates.launchability import LaunchChecker
from ..._session import Session
from ..._user_data import kops_script
from ..model.change_record import ChangeRecord, open_change_store, parse_change_records
from ..model.journal import Journal, open_journal_store, parse_journal
from ..model.rollback_record import open_rollback_store
from .identity import check_cluster_identity, index_nodes_by_instance


class ClusterCache:
    """The values predate any Lease or write. A rollout reads groups and journals again once it has its Leases."""

    def __init__(self, session: Session, name: str, state_store: str | None = None) -> None:
        self.session, self.name, self.state_store = session, name, state_store
        self.inventory, self.catalog = Inventory(session.aws), Catalog(session.aws)
        self.launch_checker = LaunchChecker(session.aws, self.catalog, session.progress)
        self._groups_by_name: dict[str, Group] = {}

    @cached_property
    def described_groups(self) -> list[Mapping[str, Any]]:
        groups = self.inventory.describe_cluster(self.name)
        if any(MEMBER_TAG in parse_tags(group.get("Tags")) for group in groups):
            self.session.outage_advice = " If control-plane nodes were lost, run the repair_control_plane playbook."
        return groups

    @cached_property
    def region_groups(self) -> list[Json]:
        """Every Auto Scaling group of the region, including those of other clusters."""
        return templates.describe_all_groups(self.session.aws)

    def load_groups(self, names: Iterable[str]) -> list[Group]:
        """Return those of the named groups that exist, with the roles that their tags give."""
        names = list(names)
        uncached_names = set(names) - self._groups_by_name.keys()
        if described := [raw for raw in self.described_groups if get_group_names(raw)[0] in uncached_names]:
            self._groups_by_name |= {group.name: group for group in self.inventory.load_groups(described)}
        return [self._groups_by_name[name] for name in names if name in self._groups_by_name]

    @cached_property
    def resources(self) -> KubernetesResources:
        return KubernetesResources(self.session.kube)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """By instance id. Raises PreconditionError if the kubeconfig is for another cluster."""
        nodes = index_nodes_by_instance(self.resources.nodes.list_objects())
        check_cluster_identity(self.session, self.name, self.described_groups, nodes)
        return nodes

    @cached_property
    def record_objects(self) -> list[Json]:
        return list_record_objects(self.session.kube)

    @cached_property
    def change_listing(self) -> RecordListing:
        return open_change_store(self.session.kube).parse_listing(self.record_objects)

    @cached_property
    def change_records(self) -> dict[str, ChangeRecord]:
        """The valid records, by change id, oldest first."""
        return parse_change_records(self.change_listing.records)

    @cached_property
    def changes_by_group(self) -> dict[str, ChangeRecord]:
        return {name: change for change in self.change_records.values() for name in change.operation.groups}

    @cached_property
    def journal_listing(self) -> RecordListing:
        return open_journal_store(self.session.kube).parse_listing(self.record_objects)

    @cached_property
    def stored_journals(self) -> dict[str, Journal]:
        """The valid journals, by Auto Scaling group name. `get_record_errors` reports the others."""
        return {name: parse_journal(record) for name, record in self.journal_listing.records.items()}

    @cached_property
    def rollback_listing(self) -> RecordListing:
        return open_rollback_store(self.session.kube).parse_listing(self.record_objects)

    def get_record_errors(self, asg_names: Sequence[str]) -> list[str]:
        """Return a message for each invalid journal or rollback record of these groups."""
        return [*self.journal_listing.get_errors(asg_names), *self.rollback_listing.get_errors(asg_names)]

    @cached_property
    def has_kops_groups(self) -> bool:
        return any(KOPS_GROUP_TAG in parse_tags(raw.get("Tags")) for raw in self.described_groups)

    @cached_property
    def kops_state(self) -> KopsState | None:
        """None if kops did not create the cluster."""
        if self.state_store:
            if state := self._open_kops_state(f"{self.state_store.rstrip('/')}/{self.name}"):
                return state
            raise PreconditionError(
                f"The state store {self.state_store} has no cluster {self.name}. Correct state_store."
            )
        if not self.has_kops_groups:
            return None
        default_store = os.environ.get("KOPS_STATE_STORE", "").rstrip("/")
        if default_store.startswith("s3://") and (state := self._open_kops_state(f"{default_store}/{self.name}")):
            return state
        for group in self.load_groups(list_control_plane_group_names(self.described_groups)):
            base_url = kops_script.read_setting(get_user_data(group.launch.source.data), "ConfigBase")
            if base_url and (state := self._open_kops_state(base_url)):
                return state
        raise PreconditionError(
            f"kops created cluster {self.name}, but its state store was not found. Set state_store to its s3:// URL."
        )

    def _open_kops_state(self, base_url: str) -> KopsState | None:
        state = KopsState(self.name, StateStore(self.session.aws, base_url))
        return state if state.read_file(COMPLETED_SPEC_KEY).content or state.read_file("config").content else None
