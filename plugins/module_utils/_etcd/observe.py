"""Reads the member list of an etcd cluster and probes the health of each member."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from .._common.errors import PreconditionError, UnavailableError
from .connection import EtcdConnection
from .gateway import EtcdAccessDeniedError, EtcdGateway
from .model import EtcdCluster, EtcdMember

_HEALTH_KEY = "aGVhbHRo"
_MAX_LEARNER_LAG_ENTRIES = 200


def read_cluster(options: Mapping[str, Any]) -> EtcdCluster:
    """Observe the cluster that the connection options identify."""
    return observe_cluster(EtcdGateway(EtcdConnection.from_options(options)))


def observe_cluster(gateway: EtcdGateway, previous: EtcdCluster | None = None) -> EtcdCluster:
    """Query the endpoints and the voters of `previous`, because the endpoints may have been removed since."""
    endpoints = gateway.connection.endpoints
    statuses = _fetch_statuses(
        gateway, {*endpoints, *(voter.endpoint for voter in (previous.voters if previous else ()))} - {""}
    )
    responses = {url: status for url, status in statuses.items() if isinstance(status, dict)}
    cluster_id = _require_single_cluster_id(
        {url: status for url, status in responses.items() if url in endpoints}, previous
    )
    if cluster_id is None:
        raise UnavailableError(
            f"No etcd endpoint answers ({'; '.join(map(str, statuses.values()))}). Check endpoints, the "
            "certificates and that etcd is running."
        )
    cluster_responses = {url: status for url, status in responses.items() if _get_cluster_id(status) == cluster_id}
    members = _list_members(gateway, cluster_responses)
    responding_ids = {_get_member_id(status) for status in cluster_responses.values()}
    remaining_urls = {url for member in members if member.id not in responding_ids for url in member.client_urls}
    statuses.update(_fetch_statuses(gateway, remaining_urls - set(statuses)))
    with ThreadPoolExecutor(len(members)) as pool:
        probed_members = pool.map(lambda member: _probe_member_health(gateway, member, cluster_id, statuses), members)
        return EtcdCluster(
            cluster_id, tuple(sorted(probed_members, key=lambda member: (not member.name, member.display_name)))
        )


def _fetch_statuses(gateway: EtcdGateway, urls: Iterable[str]) -> dict[str, dict[str, Any] | UnavailableError]:
    def fetch_status(url: str) -> dict[str, Any] | UnavailableError:
        try:
            reply = gateway.call(url, "maintenance/status")
        except UnavailableError as error:
            return error
        return reply if "header" in reply else UnavailableError(f"{url} does not respond like etcd")

    sorted_urls = sorted(urls)
    with ThreadPoolExecutor(max(1, len(sorted_urls))) as pool:
        return {sorted_urls[index]: reply for index, reply in enumerate(pool.map(fetch_status, sorted_urls))}


def _get_cluster_id(status: Mapping[str, Any]) -> int:
    return int(status["header"]["cluster_id"])


def _get_member_id(status: Mapping[str, Any]) -> int:
    return int(status["header"]["member_id"])


def _is_leader(status: Mapping[str, Any]) -> bool:
    return int(status.get("leader", 0)) == _get_member_id(status)


def _require_single_cluster_id(responses: Mapping[str, Mapping[str, Any]], previous: EtcdCluster | None) -> int | None:
    ids = {_get_cluster_id(status) for status in responses.values()} | ({previous.id} if previous else set())
    if len(ids) > 1:
        details = ", ".join(f"{url} is in {_get_cluster_id(status):x}" for url, status in responses.items())
        raise PreconditionError(
            f"The endpoints belong to different etcd clusters: {details}. A member that started with "
            "--initial-cluster-state=new bootstrapped a separate cluster. Stop its client traffic, move its data "
            "directory away, and add it with etcd_member."
        )
    return next(iter(ids), None)


def _list_members(gateway: EtcdGateway, responses: Mapping[str, Mapping[str, Any]]) -> list[EtcdMember]:
    """The list is a local read, so prefer the leader, then the voter with the highest applied index."""
    voters = [url for url, status in responses.items() if not status.get("isLearner")]
    if not voters:
        raise UnavailableError(
            f"No etcd voter answers at {', '.join(gateway.connection.endpoints)}. Add one to endpoints."
        )
    source_url = max(
        voters, key=lambda url: (_is_leader(responses[url]), int(responses[url].get("raftAppliedIndex", 0)))
    )
    return [
        EtcdMember(
            id=int(entry["ID"]),
            name=entry.get("name", ""),
            peer_urls=tuple(sorted(entry["peerURLs"])),
            client_urls=tuple(entry.get("clientURLs", ())),
            is_learner=entry.get("isLearner", False),
        )
        for entry in gateway.call(source_url, "cluster/member/list")["members"]
    ]


def _probe_member_health(
    gateway: EtcdGateway, member: EtcdMember, cluster_id: int, statuses: Mapping[str, dict[str, Any] | UnavailableError]
) -> EtcdMember:
    if not member.has_started:
        return replace(member, health_error="has never started")
    for url, status in statuses.items():
        if isinstance(status, dict) and (_get_cluster_id(status), _get_member_id(status)) == (cluster_id, member.id):
            health_error = "; ".join(f"reports {error}" for error in status.get("errors", ()))
            health_error = health_error or (
                _find_learner_lag_error(status, statuses)
                if member.is_learner
                else _find_linearizable_read_error(gateway, url)
            )
            return replace(
                member,
                endpoint=url,
                version=status["version"],
                is_leader=_is_leader(status),
                health_error=health_error,
                has_space_alarm=any("alarm:NOSPACE" in error for error in status.get("errors", ())),
            )
    connection_errors = [
        f"{url} is another etcd member or cluster" if isinstance(statuses[url], dict) else str(statuses[url])
        for url in member.client_urls
    ]
    return replace(member, health_error=f"does not answer ({'; '.join(connection_errors)})")


def _find_learner_lag_error(
    learner: Mapping[str, Any], statuses: Mapping[str, dict[str, Any] | UnavailableError]
) -> str:
    """etcd would promote at 90% of the log, and a second voter with that lag would block every write."""
    for status in statuses.values():
        if isinstance(status, dict) and _get_cluster_id(status) == _get_cluster_id(learner) and _is_leader(status):
            lag = int(status["raftIndex"]) - int(learner.get("raftAppliedIndex", 0))
            return f"is {lag} entries behind the leader" if lag > _MAX_LEARNER_LAG_ENTRIES else ""
    return "has no leader to measure its lag against"


def _find_linearizable_read_error(gateway: EtcdGateway, url: str) -> str:
    """A linearizable read returns only once the member has applied all that a quorum has committed."""
    try:
        gateway.call(url, "kv/range", key=_HEALTH_KEY, count_only=True)
    except EtcdAccessDeniedError as error:
        if "permission denied" not in error.server_message:  # etcd checks permissions after it has caught up
            raise
    except UnavailableError as error:
        return f"is lagging or partitioned from the leader ({error})"
    return ""


def _find_persistent_read_error(gateway: EtcdGateway, url: str) -> str:
    """A read that overlaps an election may hang on a healthy member, which has a leader again afterwards."""
    error = _find_linearizable_read_error(gateway, url)
    status = _fetch_statuses(gateway, [url])[url] if error else None
    return _find_linearizable_read_error(gateway, url) if isinstance(status, dict) and status.get("leader") else error


def observe_local_member(gateway: EtcdGateway, url: str) -> dict[str, Any]:
    """Return the member at `url` and its local member list, which needs no quorum. A learner serves no list."""
    status = _fetch_statuses(gateway, [url])[url]
    if isinstance(status, UnavailableError):
        raise status
    if status.get("isLearner"):
        members, health_error = [], "is a learner"
    else:
        members = _list_members(gateway, {url: status})
        health_error = "; ".join(f"reports {error}" for error in status.get("errors", ()))
        health_error = health_error or _find_persistent_read_error(gateway, url)
    return {
        "cluster_id": f"{_get_cluster_id(status):x}",
        "member_id": f"{_get_member_id(status):x}",
        "is_learner": bool(status.get("isLearner")),
        "problem": health_error or None,
        "endpoint": url,
        "version": status["version"],
        "revision": int(status["header"].get("revision", 0)),
        "size": int(status.get("dbSize", 0)),
        "applied_index": int(status.get("raftAppliedIndex", 0)),
        "members": [
            {
                "id": f"{member.id:x}",
                "label": member.display_name,
                "role": member.role,
                "started": member.has_started,
                "peer_urls": list(member.peer_urls),
            }
            for member in members
        ],
    }
