"""Reconciles one etcd member with its desired state, observing the cluster before every step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from .._common.errors import NodeopsError, PreconditionError
from .._common.progress import Progress
from .._common.waiting import Pending, wait_until
from .gateway import EtcdGateway, is_listening
from .model import EtcdCluster, EtcdMember
from .observe import observe_cluster
from .plan import DesiredMember, MembershipAction, MembershipPlan, MembershipStep, find_member, plan_membership

_POLL_SECONDS = 0.1
_REPLICATION_POLL_SECONDS = 0.02
_REPLICATION_TIMEOUT_SECONDS = 1


def find_unreachable_urls(gateway: EtcdGateway, urls: Collection[str]) -> set[str]:
    return {url for url in urls if not is_listening(url, gateway.connection.request_timeout)}


def probe_and_plan_membership(gateway: EtcdGateway, cluster: EtcdCluster, desired: DesiredMember) -> MembershipPlan:
    """Probe only the peer URLs that the plan depends on."""
    actions = {step.action for step in plan_membership(cluster, desired).steps}
    urls_to_probe: list[str] = []
    if MembershipAction.UPDATE in actions:
        urls_to_probe += desired.peer_urls
    if MembershipAction.ADD_LEARNER in actions and len(cluster.voters) == 1:
        urls_to_probe += cluster.voters[0].peer_urls
    return plan_membership(cluster, desired, find_unreachable_urls(gateway, urls_to_probe))


@dataclass
class MembershipReconciler:
    """Relies on the member list only, because a response may be lost after its change was committed."""

    gateway: EtcdGateway
    desired: DesiredMember
    cluster: EtcdCluster
    progress: Progress
    has_written: bool = False
    _accepted_steps: set[tuple[MembershipAction, int]] = field(default_factory=set)

    def reconcile_member(self, timeout: float, parameter: str = "wait_timeout") -> EtcdCluster:
        """`parameter` names the option that set `timeout`."""

        def probe_condition() -> Pending | None:
            try:
                return self._run_next_step()
            except PreconditionError as error:  # Transient during a leader election.
                return Pending(f"a precondition: {error}")

        def build_timeout_error(pending: Pending) -> NodeopsError:
            return NodeopsError(
                f"etcd member {self.desired.name or ','.join(self.desired.peer_urls)}: timed out "
                f"({parameter}={timeout:g}) waiting for {pending.condition.rstrip('.')}. Run the same command again "
                "to resume.",
                changed=self.has_written,
                **self.cluster.describe(),
            )

        wait_until(
            probe_condition, self.progress, timeout, interval=_POLL_SECONDS, build_timeout_error=build_timeout_error
        )
        return self.cluster

    def _run_next_step(self) -> Pending | None:
        """Return None once no step is left and the membership is confirmed."""
        self.cluster = observe_cluster(self.gateway, self.cluster)
        steps = probe_and_plan_membership(self.gateway, self.cluster, self.desired).steps
        if not steps:
            return self._confirm_membership()
        step, member = steps[0], steps[0].member
        if step.action is MembershipAction.PROMOTE:
            if member.health_error:
                hint = "" if member.endpoint else f". {self._format_start_hint()}"
                return Pending(f"learner {member.display_name}, which {member.health_error}{hint}")
            self._require_replication(member)
        self.progress.check_cancelled()
        self.has_written = True
        self._send_step(step)
        is_new_step = (step.action, member.id) not in self._accepted_steps
        self._accepted_steps.add((step.action, member.id))
        return Pending(f"etcd to {step}", retry_immediately=is_new_step)

    def _require_replication(self, learner: EtcdMember) -> None:
        """In an idle cluster a partitioned learner looks up to date, even to etcd. As a voter it would block writes."""
        index = self._read_applied_index(self._append_raft_entry())
        error = PreconditionError(
            f"learner {learner.display_name} does not receive new entries. Check the network between the peer URLs."
        )
        wait_until(
            lambda: Pending(f"entry {index}") if self._read_applied_index(learner.endpoint) < index else None,
            self.progress,
            _REPLICATION_TIMEOUT_SECONDS,
            interval=_REPLICATION_POLL_SECONDS,
            build_timeout_error=lambda _: error,
            report_events=False,
        )

    def _append_raft_entry(self) -> str:
        """Listing alarms appends a log entry and changes no key. Return the endpoint that has applied it."""
        url = self.cluster.healthy_voters[0].endpoint
        self.gateway.call(url, "maintenance/alarm", action="GET")
        return url

    def _read_applied_index(self, url: str) -> int:
        return int(self.gateway.call(url, "maintenance/status").get("raftAppliedIndex", 0))

    def _format_start_hint(self) -> str:
        members = self.cluster.format_initial_cluster(self.desired.name, self.desired.peer_urls)
        return f"Start it with no data, --initial-cluster-state=existing and --initial-cluster={members}"

    def _send_step(self, step: MembershipStep) -> None:
        member = step.member
        if step.action is MembershipAction.MOVE_LEADER:  # Only the leader can transfer leadership, healthy or not.
            leader = next(voter for voter in self.cluster.voters if voter.is_leader)
            self.gateway.call(leader.endpoint, "maintenance/transfer-leadership", targetID=str(member.id))
            return
        # Prefer the leader, which has the latest state. A member is never sent its own removal.
        recipients = [
            voter for voter in self.cluster.healthy_voters if step.action is MembershipAction.UPDATE or voter != member
        ]
        url = max(recipients, key=lambda voter: voter.is_leader).endpoint
        if step.action is MembershipAction.REMOVE:
            self.gateway.call(url, "cluster/member/remove", ID=str(member.id))
        elif step.action is MembershipAction.UPDATE:
            self.gateway.call(url, "cluster/member/update", ID=str(member.id), peerURLs=member.peer_urls)
        elif step.action is MembershipAction.ADD_LEARNER:
            self.gateway.call(url, "cluster/member/add", peerURLs=member.peer_urls, isLearner=True)
        else:
            self.gateway.call(url, "cluster/member/promote", ID=str(member.id))

    def _confirm_membership(self) -> Pending | None:
        member = find_member(self.cluster, self.desired)
        if member and self.desired.state == "voter" and member.health_error:
            return Pending(
                f"voter {member.display_name}, which {member.health_error}. If its data is lost, set replace=true"
            )
        if not self.has_written:
            return None
        if self.cluster.failure_tolerance < 0:
            return Pending(f"quorum: {self.cluster.voter_health_errors}")
        # etcd persists the commit index only with a later entry. Until then, a remaining member that restarts waits
        # for the removed one.
        self._append_raft_entry()
        return None
