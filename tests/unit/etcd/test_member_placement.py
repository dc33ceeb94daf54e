import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import PreconditionError
from ansible_collections.nodeops.aws.plugins.module_utils._control_plane.member_placement import (
    MemberPlacement,
    derive_name_for_zone,
    plan_new_placements,
)


def build_zones(letters):
    return [f"us-east-1{letter}" for letter in letters]


def build_placements(letters):
    return [MemberPlacement(f"master-{zone}", zone) for zone in build_zones(letters)]


@pytest.mark.parametrize(
    ("existing", "desired", "expected_suffixes"),
    [
        ("a", "abc", ["b", "c"]),
        ("b", "cba", ["c", "a"]),
        ("ab", "abc", ["c"]),
        ("abc", "abc", []),
        ("abc", "abcde", ["d", "e"]),
        ("a", "abb", ["b", "b-2"]),
        ("a", "aab", ["a-2", "b"]),
        ("ab", "abb", ["b-2"]),
        ("a", "aabbc", ["a-2", "b", "b-2", "c"]),
    ],
)
def test_new_placements_fill_the_remaining_zones(existing, desired, expected_suffixes):
    placements = plan_new_placements(build_placements(existing), build_zones(desired), [], allow_shared_zone=True)
    assert placements == [
        MemberPlacement(f"master-us-east-1{name}", f"us-east-1{name[0]}") for name in expected_suffixes
    ]


@pytest.mark.parametrize(
    ("existing", "desired", "reasons"),
    [
        ("a", "ab", ["odd number"]),
        ("a", "abcd", ["odd number"]),
        ("a", "bcd", ["no entry for master-us-east-1a"]),
        ("a", "abb", ["allow_shared_zone"]),
        ("abcde", "abc", ["no entry for master-us-east-1d", "no entry for master-us-east-1e"]),
        ("a", "bb", ["odd number", "no entry", "allow_shared_zone"]),
    ],
)
def test_invalid_zones_are_rejected(existing, desired, reasons):
    with pytest.raises(PreconditionError) as raised:
        plan_new_placements(build_placements(existing), build_zones(desired), [], allow_shared_zone=False)
    assert all(reason in error for reason, error in zip(reasons, raised.value.errors, strict=True))


@pytest.mark.parametrize(
    ("source_name", "used_names", "name"),
    [
        ("a", [], "b"),
        ("etcd-a", [], "etcd-b"),
        ("master-1a", [], "master-1b"),
        ("us-east-1a", [], "us-east-1b"),
        ("master-us-east-1a-1", [], "master-us-east-1b-1"),
        ("alpha", [], "alpha-us-east-1b"),
        ("a", ["b", "b-2"], "b-3"),
    ],
)
def test_names_are_derived_from_the_first_node(source_name, used_names, name):
    assert derive_name_for_zone(source_name, "us-east-1a", "us-east-1b", used_names) == name
