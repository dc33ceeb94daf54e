"""Which control-plane node may be the source for new etcd members."""

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.identity import verify_identity
from ansible_collections.nodeops.aws.plugins.module_utils._host.inspection import parse_namespace_uid

from tests.unit.etcd.host_reports import build_dead_member, build_host, build_member

TAGS = {"group-a": "kube-system:real/main:c1"}
UID = "0f8fad5b-d9cb-469f-a165-70867728950e"
ORIGINAL = build_host("a", build_member("a"))
EMPTY = build_host("a", build_member("x", cluster_id="c2", uid="empty"))
EMPTY_AT_SAME_ADDRESS = build_host("a", build_member("a", uid="empty"))
EMPTY_AND_PINNED = build_host("a", EMPTY.etcd["main"], is_joined=False)
FOREIGN = build_host("b", build_member("b", cluster_id="c3", uid="foreign"), is_joined=False)
SURVIVOR = build_host("b", build_member("b", "a", problem="has no leader"), is_joined=False)
UNREACHABLE = build_host("b", is_joined=False)
STOPPED = build_host("b", build_dead_member("b"), is_joined=False)
ON_SURVIVOR = "data is on group-b (i-b) in /var/lib/etcd"

ACCEPTED = {
    "first run": [ORIGINAL],
    "new node runs its own cluster": [ORIGINAL, FOREIGN],
    "new node is still booting": [ORIGINAL, UNREACHABLE],
    "second member votes": [
        build_host("a", build_member("a", "b")),
        build_host("b", build_member("b", "a"), is_joined=False),
    ],
    "replacement waits to join": [
        build_host("b", build_member("b", "ac")),
        build_host("c", build_member("c", "ab")),
        EMPTY_AND_PINNED,
    ],
    "etcd-manager starts its second voter": [
        build_host("a", build_member("a", "b", problem="has no leader"), provisioner="etcd-manager"),
        UNREACHABLE,
    ],
}
# The hosts, a part of the message, and the instances that must lose their traffic.
REJECTED = {
    "empty replacement": ([EMPTY, SURVIVOR], ON_SURVIVOR, ["i-a"]),
    "empty replacement repeats the cluster id": ([EMPTY_AT_SAME_ADDRESS, SURVIVOR], ON_SURVIVOR, ["i-a"]),
    "replacement has no API server yet": (
        [build_host("a", build_member("x", cluster_id="c2", uid=None)), SURVIVOR],
        ON_SURVIVOR,
        ["i-a"],
    ),
    "replacement has the cluster id and no keys": (
        [build_host("a", build_member("a", uid=None)), SURVIVOR],
        ON_SURVIVOR,
        [],
    ),
    "replacement is excluded by the pin": ([EMPTY_AND_PINNED, SURVIVOR], ON_SURVIVOR, []),
    "survivor is unreachable": ([EMPTY, UNREACHABLE], "may be on group-b (i-b)", []),
    "survivor's etcd is stopped": ([EMPTY, STOPPED], "may be on group-b (i-b) in /var/lib/etcd", []),
    "no copy is left": ([EMPTY, FOREIGN], "Restore etcd from a backup", []),
    "survivor was admitted": ([build_host("b", SURVIVOR.etcd["main"]), EMPTY_AND_PINNED], ON_SURVIVOR, []),
    "source is unreachable": ([build_host("a"), SURVIVOR], "group-a (i-a) could not be inspected: timeout", []),
    "source's member is dead": ([build_host("a", build_dead_member("a")), SURVIVOR], "member a on group-a", []),
    "third node serves another cluster": (
        [build_host("b", build_member("b", "ac")), build_host("c", build_member("c", "ab")), EMPTY],
        "group-a (i-a) has the identity kube-system:empty/main:c2",
        ["i-a"],
    ),
}


@pytest.mark.parametrize("tags", [TAGS, {}], ids=["recorded", "unrecorded"])
@pytest.mark.parametrize("case", ACCEPTED)
def test_source_with_the_data_is_accepted(case, tags):
    assert not verify_identity(ACCEPTED[case], tags, source_is_newer=False).errors


@pytest.mark.parametrize("tags", [TAGS, {}], ids=["recorded", "unrecorded"])
@pytest.mark.parametrize("case", REJECTED)
def test_source_without_the_data_is_rejected(case, tags):
    hosts, expected_text, expected_foreign_ids = REJECTED[case]
    result = verify_identity(hosts, tags, source_is_newer=True)
    [error] = result.errors
    assert expected_text in error
    assert [host.instance_id for host in result.foreign_hosts] == expected_foreign_ids


def test_restored_cluster_keeps_its_traffic_and_is_accepted_with_the_advised_tag():
    hosts = [build_host("a", build_member("a", cluster_id="c9")), SURVIVOR]
    result = verify_identity(hosts, TAGS, source_is_newer=True)
    assert "group to kube-system:real/main:c9," in result.errors[0] and not result.foreign_hosts
    assert not verify_identity(hosts, {"group-a": "kube-system:real/main:c9"}, source_is_newer=True).errors


@pytest.mark.parametrize(
    ("hosts", "tags", "expected_text"),
    [
        ([ORIGINAL], TAGS | {"group-b": "main:c2"}, "tags differ"),
        ([build_host("a", build_member("x", "c", cluster_id="c2")), SURVIVOR], {}, "different clusters"),
        ([EMPTY, STOPPED], {}, "only started member"),
    ],
)
def test_contradictory_evidence_is_rejected(hosts, tags, expected_text):
    result = verify_identity(hosts, tags, source_is_newer=False)
    assert expected_text in result.errors[0] and not result.foreign_hosts


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b'k8s\x00\n\x0bkube-system\x12\x00\x1a\x00"\x00*$' + UID.encode() + b"2\x00", UID),
        (b'{"metadata":{"name":"kube-system","uid":"' + UID.encode() + b'"}}', UID),
        (b"k8s:enc:aescbc:v1:key1:\x93\x01", None),
    ],
)
def test_namespace_uid_is_parsed_from_storage(value, expected):
    assert parse_namespace_uid(value) == expected
