"""The observed control-plane hosts, and the plan of a repair or a restore."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backups.metadata import Backup
from ..reports import UID_KEY, Identity

MAIN_CLUSTER = "main"


@dataclass(frozen=True)
class ListedMember:
    """An entry of a member list."""

    id: str
    label: str
    peer_urls: Sequence[str]
    role: str = "voter"
    started: bool = True


@dataclass(frozen=True)
class LocalMember:
    """A host's own member of one etcd cluster. The ids of one that does not respond come from its data, if any."""

    peer_urls: Sequence[str]
    endpoints: Sequence[str] = ()
    data_directory: str | None = None
    cluster_id: str | None = None
    member_id: str | None = None
    kube_system_uid: str | None = None
    is_responding: bool = False
    is_learner: bool = False
    lacks_promotion: bool = False
    """For one that does not respond: whether its log has no entry that made it a voter."""
    problem: str | None = None
    applied_index: int = 0
    revision: int = 0
    replicated: bool = False
    has_force_flag: bool = False
    members: Sequence[ListedMember] = ()

    @property
    def is_healthy(self) -> bool:
        """A healthy member has answered a quorum read."""
        return self.is_responding and not self.problem

    @property
    def voter_ids(self) -> set[str]:
        return {entry.id for entry in self.members if entry.role == "voter"}


@dataclass(frozen=True)
class RecoveryHost:
    group: str
    instance_id: str
    addresses: Sequence[str] = ()
    """The private IP address is the first."""
    is_joined: bool = False
    is_revoked: bool = False
    """Whether it had joined, and an unfinished recovery has marked it as not joined."""
    is_registered: bool = False
    """Whether it is a target of all the API's load balancers."""
    error: str | None = None
    """Why it could not be inspected."""
    provisioner: str | None = None
    runs_api_server: bool = False
    can_restore: bool = False
    is_initializing: bool = False
    """Whether a restore has run kubeadm init on it, and has yet to mark its Node."""
    zone: str = ""
    etcd: Mapping[str, LocalMember] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.group} ({self.instance_id})"

    def get_identity(self) -> Identity:
        identity = {name: member.cluster_id for name, member in self.etcd.items() if member.cluster_id}
        main = self.etcd.get(MAIN_CLUSTER)
        return identity | ({UID_KEY: main.kube_system_uid} if main and main.kube_system_uid else {})

    def has_data(self, name: str, identity: Identity) -> bool:
        """An empty cluster can repeat an etcd cluster id, so a responding main member must also have the UID."""
        member = self.etcd.get(name)
        if member is None or member.cluster_id is None or member.cluster_id != identity.get(name):
            return False
        is_uid_readable = name == MAIN_CLUSTER and member.is_responding and not member.is_learner
        return not is_uid_readable or member.kube_system_uid == identity.get(UID_KEY, member.kube_system_uid)

    def describe_data(self) -> str:
        directories = ", ".join(filter(None, (member.data_directory for member in self.etcd.values())))
        return f"{self.label} in {directories}"


@dataclass(frozen=True)
class RestoreTarget:
    backup: Backup
    revision: int
    """Each etcd cluster starts at this revision or above."""
    replaces_running_data: bool
    """Whether a host can still make a backup of the current data."""
    certificate_backup: Backup | None = None
    """Set if the source first needs kubeadm init, which uses the certificates and settings of this backup."""
    replacements: Mapping[str, str] = field(default_factory=dict)
    """From the values that may identify the backup's host in its kubelet's flags, to those of the source."""


@dataclass(frozen=True)
class RecoveryPlan:
    """What precedes the joins. The fields are in the order of execution."""

    source: RecoveryHost
    """The host whose data the cluster continues with."""
    identity: Identity
    revoked: Sequence[RecoveryHost] = ()
    """The hosts that lose their traffic and their group's member tag."""
    stopped: Sequence[RecoveryHost] = ()
    """The hosts that stop their API server and their members of `rebuilt_clusters`."""
    rebuilt_clusters: Sequence[str] = ()
    """The etcd clusters that restart on `source` alone: from `restore`, or else from its data."""
    restore: RestoreTarget | None = None
    activated: Sequence[RecoveryHost] = ()
    """The hosts that start their API server and get traffic."""
    removals: Mapping[str, Sequence[ListedMember]] = field(default_factory=dict)
    """By etcd cluster, the members that no host runs, and that the joins would not remove."""
    resets: Sequence[tuple[RecoveryHost, Sequence[str]]] = ()
    """Each host that sets data aside, with the names of those etcd clusters."""

    @property
    def marks_node(self) -> bool:
        return self.source.is_initializing or bool(self.restore and self.restore.certificate_backup)

    @property
    def has_steps(self) -> bool:
        return self.marks_node or bool(
            self.revoked or self.rebuilt_clusters or self.activated or self.removals or self.resets
        )


def parse_local_member(report: Mapping[str, Any]) -> LocalMember:
    """`report` is one entry of `etcd` in the result of the inspect_data step."""
    values = {name: report[name] for name in LocalMember.__dataclass_fields__.keys() & report.keys()}
    return LocalMember(**{"peer_urls": (), **values, "members": [ListedMember(**entry) for entry in report["members"]]})
