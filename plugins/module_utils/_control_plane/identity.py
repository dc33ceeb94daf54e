"""Decides whether the first control-plane node has the cluster's data, and so may be the source for new members.

etcd derives its cluster id from addresses, so an empty cluster can repeat it. The UID of kube-system cannot repeat.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._aws.control_plane_tags import IDENTITY_TAG
from .health import describe_member_error, describe_unreachable_host
from .reports import UID_KEY, HostReport, Identity


@dataclass(frozen=True)
class IdentityResult:
    errors: Sequence[str] = ()
    foreign_hosts: Sequence[HostReport] = ()
    """The hosts that count as joined and serve another Kubernetes cluster, while another host has this one's data."""


def format_identity(identity: Identity) -> str:
    return "/".join(f"{key}:{value}" for key, value in sorted(identity.items()))


def parse_identity(tag_value: str) -> Identity:
    return {key: value for key, _, value in (part.partition(":") for part in tag_value.split("/"))}


def verify_identity(
    hosts: Sequence[HostReport], tag_values: Mapping[str, str], *, source_is_newer: bool
) -> IdentityResult:
    """`hosts` starts with the source, if any has joined. `tag_values` has the identity tag of each group that has one.

    `source_is_newer` says that the source was launched after an unfinished migration began.
    """
    if len(set(tag_values.values())) > 1:
        details = ", ".join(f"{group} has {value}" for group, value in tag_values.items())
        return IdentityResult(
            [f"The {IDENTITY_TAG} tags differ: {details}. Set the correct value on all, and run again."]
        )
    if tag_values:
        expected = parse_identity(next(iter(tag_values.values())))
    else:
        # User data bootstraps single-member clusters only, so replicated data predates any replacement.
        identities = [host.get_identity(replicated_only=True) for host in hosts]
        expected = {key: value for identity in identities for key, value in identity.items()}
        if any(_has_conflict(identity, expected) for identity in identities):
            return IdentityResult([_describe_split(hosts)])
    joined_hosts = [host for host in hosts if host.is_joined]
    if not joined_hosts:
        cause = "No control-plane group still has the instance that joined etcd."
        return IdentityResult([f"{cause} {_locate_data(hosts, expected)}"])
    if mismatched_hosts := [host for host in joined_hosts if _has_conflict(host.get_identity(), expected)]:
        has_copy = any(_has_cluster_data(host, expected) for host in hosts)
        foreign_hosts = [host for host in mismatched_hosts if has_copy and not _has_same_uid(host, expected)]
        return IdentityResult([_describe_mismatch(host, hosts, expected) for host in mismatched_hosts], foreign_hosts)
    source = joined_hosts[0]
    errors = [describe_unreachable_host(host) for host in joined_hosts if not host.etcd]
    errors += [describe_member_error(source, name) for name, member in source.etcd.items() if not member["cluster_id"]]
    if errors:
        return IdentityResult(errors)
    if not expected.items() <= source.get_identity().items():
        return IdentityResult([_describe_mismatch(source, hosts, expected)])
    if source.traits.has_durable_data:  # Such a provisioner also loses quorum briefly when it adds a second voter.
        return IdentityResult()
    is_confirmed = bool(tag_values) or source.is_replicated or UID_KEY in expected
    if not is_confirmed and (source_is_newer or any(host.is_replicated for host in hosts)):
        cause = "was launched after this migration began" if source_is_newer else "is etcd's only started member"
        return IdentityResult(
            [
                f"{source.label} {cause}, and no {IDENTITY_TAG} tag says which cluster is being migrated, so it may "
                f"run an empty one. {_locate_data(hosts[1:], expected)} {_describe_override(source)}"
            ]
        )
    return IdentityResult(_find_quorum_errors(source, hosts, expected))


def _has_conflict(identity: Identity, expected: Identity) -> bool:
    return any(identity[key] != expected[key] for key in identity.keys() & expected.keys())


def _has_same_uid(host: HostReport, expected: Identity) -> bool:
    return UID_KEY in expected and host.get_identity().get(UID_KEY) == expected[UID_KEY]


def _has_cluster_data(host: HostReport, expected: Identity) -> bool:
    if UID_KEY in expected:
        return _has_same_uid(host, expected)
    return "main" in expected and host.get_identity().get("main") == expected["main"]


def _locate_data(hosts: Sequence[HostReport], expected: Identity) -> str:
    if data_hosts := [host for host in hosts if _has_cluster_data(host, expected)]:
        copies = " and ".join(map(_describe_copy, data_hosts))
        advice = "Run again" if _has_healthy_source(data_hosts) else "Run repair_control_plane"
        return f"The cluster's data is on {copies}. Do not terminate or reset any of those instances. {advice}."
    candidates = [
        host for host in hosts if not host.etcd or (host.is_replicated and not host.get_identity().get("main"))
    ]
    if candidates:
        copies = " or ".join(map(_describe_copy, candidates))
        return (
            f"The cluster's data may be on {copies}, where etcd could not be queried. Terminate no control-plane "
            "instance. Make the host reachable, start its etcd, and run again."
        )
    return "No other host has the cluster's data. Restore etcd from a backup with restore_etcd."


def _has_healthy_source(data_hosts: Sequence[HostReport]) -> bool:
    return any(host.is_joined and not any(member["problem"] for member in host.etcd.values()) for host in data_hosts)


def _describe_copy(host: HostReport) -> str:
    directories = ", ".join(filter(None, (member["data_directory"] for member in host.etcd.values())))
    return f"{host.label} in {directories}" if directories else host.label


def _describe_override(host: HostReport) -> str:
    return (
        f"If {host.instance_id} does have the correct data, set the tag {IDENTITY_TAG} of every control-plane group "
        f"to {format_identity(host.get_identity())}, and run again."
    )


def _describe_mismatch(host: HostReport, hosts: Sequence[HostReport], expected: Identity) -> str:
    mismatch = (
        f"{host.label} has the identity {format_identity(host.get_identity())}, and the cluster has "
        f"{format_identity(expected)}, so it cannot be a source or serve the API."
    )
    if _has_same_uid(host, expected):
        return f"{mismatch} Its etcd was restored or recreated. {_describe_override(host)}"
    others = [other for other in hosts if other is not host]
    has_copy = any(_has_cluster_data(other, expected) for other in others)
    return f"{mismatch} {_locate_data(others, expected)}" + ("" if has_copy else f" {_describe_override(host)}")


def _describe_split(hosts: Sequence[HostReport]) -> str:
    details = "; ".join(
        f"{_describe_copy(host)} has {format_identity(identity)}"
        for host in hosts
        if (identity := host.get_identity(replicated_only=True))
    )
    return (
        f"The control-plane nodes have the data of different clusters: {details}. Terminate none of them. Set the tag "
        f"{IDENTITY_TAG} of every control-plane group to the correct identity, and run again."
    )


def _find_quorum_errors(source: HostReport, hosts: Sequence[HostReport], expected: Identity) -> list[str]:
    for name, member in source.etcd.items():
        running_ids = {host.etcd[name]["member_id"] for host in hosts if name in host.etcd}
        voters = [entry for entry in member["members"] if entry["role"] == "voter"]
        missing = [entry["label"] for entry in voters if entry["id"] not in running_ids]
        if member["problem"] and missing and 2 * len(missing) >= len(voters):
            return [
                f"etcd {name} has no quorum: of its {len(voters)} voters, no instance runs {' or '.join(missing)}. "
                f"Start etcd there if the instance still exists. {_locate_data(hosts, expected)}"
            ]
    return []
