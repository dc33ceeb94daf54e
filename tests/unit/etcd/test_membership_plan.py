import itertools

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.model import EtcdCluster, EtcdMember
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.plan import DesiredMember, plan_membership
from ansible_collections.nodeops.aws.plugins.module_utils._host.orphaned_members import find_orphaned_members


def format_peer_url(name):
    return f"https://{name}:2380"


def build_cluster(text):
    """Members by name, marked * leader, ! dead, ~ answering but behind, + learner, ? never started, < etcd 3.3."""
    return EtcdCluster(
        1,
        tuple(
            EtcdMember(
                id=ord(name),
                name="" if "?" in marks else name,
                peer_urls=(format_peer_url(name),),
                is_learner="+" in marks,
                is_leader="*" in marks,
                version="3.3.25" if "<" in marks else "3.10.0",
                endpoint="" if {"!", "?"} & set(marks) else f"https://{name}:2379",
                health_error="is down" if {"!", "?", "~"} & set(marks) else "",
            )
            for name, *marks in text.split()
        ),
    )


def build_desired(state, name=None, peer=None, **fields):
    return DesiredMember(state, name, (format_peer_url(peer),) if peer else (), **fields)


@pytest.mark.parametrize(
    ("members", "desired", "steps"),
    [
        ("a*", build_desired("learner", "b", "b"), ["ADD_LEARNER b"]),
        ("a*", build_desired("voter", "b", "b"), ["ADD_LEARNER b", "PROMOTE b"]),
        ("a* b+?", build_desired("learner", "b", "b"), []),
        ("a* b+?", build_desired("voter", "b", "b"), ["PROMOTE b"]),
        ("a* b+", build_desired("voter", "b"), ["PROMOTE b"]),
        ("a* b", build_desired("learner", "b", "b"), []),
        ("a* b! c!", build_desired("voter", "a"), []),
        ("a*", build_desired("voter", "a", "x"), ["UPDATE x"]),
        ("a* b c!", build_desired("voter", "c", "x"), ["UPDATE x"]),
        ("a* b c", build_desired("absent", "c"), ["REMOVE c"]),
        ("a* b c", build_desired("absent", "x"), []),
        ("a* b c", build_desired("absent", "a"), ["MOVE_LEADER b", "REMOVE a"]),
        ("a* b~ c d", build_desired("absent", "a"), ["MOVE_LEADER c", "REMOVE a"]),
        ("a* b+ c", build_desired("absent", "a"), ["MOVE_LEADER c", "REMOVE a"]),
        ("a* b c!", build_desired("absent", "c"), ["REMOVE c"]),
        ("a* b+?", build_desired("absent", None, "b"), ["REMOVE b"]),
        ("a* b c!", build_desired("learner", "c", replace=True), ["REMOVE c", "ADD_LEARNER c"]),
        ("a* b c!", build_desired("voter", "c", "x", replace=True), ["REMOVE c", "ADD_LEARNER x", "PROMOTE x"]),
        ("a* b c!", build_desired("learner", "x", "c", replace=True), ["REMOVE c", "ADD_LEARNER c"]),
        ("a* b c?", build_desired("learner", "c", "c", replace=True), ["REMOVE c", "ADD_LEARNER c"]),
        ("a* b c~", build_desired("voter", "c", replace=True), []),
        ("a* b c+?", build_desired("learner", "c", "c", replace=True), []),
    ],
)
def test_planned_steps(members, desired, steps):
    planned = plan_membership(build_cluster(members), desired).steps
    assert [f"{step.action.name} {step.member.peer_urls[0][8]}" for step in planned] == steps


@pytest.mark.parametrize(
    ("members", "desired", "unreachable", "reason"),
    [
        ("a*", build_desired("absent", "a"), "", "last voter"),
        ("a* b+", build_desired("absent", "a"), "", "last voter"),
        ("a* b c!", build_desired("absent", "b"), "", "would leave 1 healthy voters of 2"),
        ("a* b c~", build_desired("absent", "a"), "", "would leave 1 healthy voters of 2"),
        ("a* b c! d+", build_desired("absent", "b"), "", "would leave 1 healthy voters of 2"),
        ("a* b!", build_desired("absent", "b"), "", "needs 2 for any change"),
        ("a* b c!", build_desired("learner", "d", "d"), "", "while a voter is down"),
        ("a* b c d! e!", build_desired("learner", "d", replace=True), "", "while a voter is down"),
        ("a* b+?", build_desired("learner", "c", "c"), "", "already has the learner"),
        ("a*", build_desired("learner", "b", "b"), "a", "could not reach a"),
        ("a* b", build_desired("voter", "b", "x"), "x", "would lose quorum without b"),
        ("a* b+", build_desired("learner", "b", "x"), "", "Remove it and add it again"),
        ("a* b", build_desired("absent", "a", "b"), "", "more than one"),
        ("a* b", build_desired("absent", "x", "b"), "", "belongs to etcd member b"),
        ("a*", build_desired("voter", "b"), "", "Set peer_urls"),
        ("a* b<", build_desired("learner", "c", "c"), "", "3.4 or later"),
    ],
)
def test_unsafe_changes_are_rejected(members, desired, unreachable, reason):
    with pytest.raises(PreconditionError, match=reason):
        plan_membership(build_cluster(members), desired, {format_peer_url(name) for name in unreachable})


def test_localhost_peer_url_blocks_adding_a_remote_member():
    cluster = EtcdCluster(
        1, (EtcdMember(1, "a", ("http://localhost:2380",), is_leader=True, endpoint="http://a:2379"),)
    )
    with pytest.raises(PreconditionError, match="could not reach a"):
        plan_membership(cluster, build_desired("learner", "b", "b"))


def test_replacement_is_not_itself_replaced_when_it_is_slow_to_answer():
    resolved = plan_membership(build_cluster("a* b c!"), build_desired("voter", "c", "x", replace=True)).desired
    assert [
        step.action.name
        for step in plan_membership(build_cluster("a* b x+!"), DesiredMember(**vars(resolved) | {"name": "x"})).steps
    ] == ["PROMOTE"]


def test_no_accepted_plan_ends_without_quorum():
    accepted = 0
    for size in range(5):
        for marks in itertools.product(("", "!", "~", "+"), repeat=size):
            members = build_cluster(" ".join(["a*", *map("".join, zip("bcde", marks, strict=False))]))
            for state, name, replace in itertools.product(("voter", "learner", "absent"), "abx", (False, True)):
                try:
                    planned = plan_membership(members, build_desired(state, name, name, replace=replace))
                except PreconditionError:
                    continue
                if planned.steps:
                    accepted += 1
                    voters = [member for member in planned.resulting_cluster.members if not member.is_learner]
                    assert 2 * sum(not member.health_error for member in voters) > len(voters)
    assert accepted > 400


@pytest.mark.parametrize(
    ("members", "addresses", "expected_names"),
    [
        ("a* b c!", "abd", "c"),
        ("a* b+?", "ad", "b"),
        ("a* b c d! e!", "abcef", "d"),  # e's instance exists, so it may recover
        ("a* b c", "abd", ""),  # c answers, so the members may not use their instances' addresses
        ("a* b c!", "axy", ""),
        ("a* b c!", "", ""),
        ("a~ b! c!", "a", ""),
    ],
)
def test_only_unresponsive_members_at_unlisted_addresses_are_orphaned(members, addresses, expected_names):
    assert [member.id for member in find_orphaned_members(build_cluster(members), list(addresses))] == list(
        map(ord, expected_names)
    )
