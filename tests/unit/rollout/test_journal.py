"""How a journal distinguishes its own surge from external changes to a group's sizes."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.model import (
    Group,
    Instance,
    LaunchSource,
    LaunchSpec,
    Role,
    Sizes,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.journal import (
    Journal,
    PendingWrite,
)

SURGED = Journal(
    0, final_minimum=2, final_maximum=12, observed_sizes=Sizes(2, 15, 13), surge=3, protected_ids=frozenset({"i-1"})
)


def build_sized_group(sizes, instance_ids=("i-1",)):
    instances = tuple(Instance(instance_id, "a", "m5.large") for instance_id in instance_ids)
    return Group("nodes", "nodes", Role.NODE, sizes, LaunchSpec(LaunchSource(), frozenset("a")), instances)


@pytest.mark.parametrize(
    ("sizes", "instance_ids", "expected_sizes"),
    [
        pytest.param(Sizes(2, 15, 13), ["i-1"], Sizes(2, 12, 10), id="nothing happened"),
        pytest.param(Sizes(2, 15, 15), ["i-1"], Sizes(2, 12, 12), id="the autoscaler added two"),
        pytest.param(Sizes(2, 15, 12), [], Sizes(2, 12, 10), id="a loaded node was terminated with a decrement"),
        pytest.param(Sizes(2, 12, 12), [], Sizes(2, 12, 10), id="the same, and the maximum was restored"),
        pytest.param(Sizes(2, 14, 13), [], Sizes(2, 14, 11), id="a scale-out masks a manual termination"),
        pytest.param(Sizes(2, 15, 13), [], Sizes(2, 12, 10), id="a node was reclaimed"),
        pytest.param(Sizes(2, 15, 8), ["i-1"], Sizes(2, 12, 8), id="someone removed more than the surge"),
        pytest.param(Sizes(2, 15, 10), ["i-1"], Sizes(2, 12, 10), id="someone undid the surge"),
        pytest.param(Sizes(2, 15, 10), [], Sizes(2, 12, 10), id="someone undid the surge, and a node was reclaimed"),
        pytest.param(Sizes(2, 12, 12), ["i-1"], Sizes(2, 12, 10), id="kops reset the maximum"),
        pytest.param(Sizes(2, 30, 13), ["i-1"], Sizes(2, 30, 10), id="someone raised the maximum"),
        pytest.param(Sizes(2, 30, 20), ["i-1"], Sizes(2, 30, 20), id="someone set both"),
        pytest.param(Sizes(12, 15, 13), ["i-1"], Sizes(12, 12, 12), id="someone raised the minimum"),
    ],
)
def test_baseline_sizes_exclude_the_surge_and_keep_external_changes(sizes, instance_ids, expected_sizes):
    assert SURGED.get_baseline_group(build_sized_group(sizes, instance_ids)).sizes == expected_sizes


@pytest.mark.parametrize(("sizes", "surge"), [(Sizes(2, 16, 15), 4), (Sizes(2, 15, 14), 3)])
def test_maximum_shows_whether_a_pending_surge_was_committed(sizes, surge):
    assert (
        replace(SURGED, pending_write=PendingWrite(Sizes(2, 16, 14))).resolve_write(build_sized_group(sizes)).surge
        == surge
    )


@pytest.mark.parametrize(
    ("recorded_creation_time", "creation_time", "instance_id", "expected_desired"),
    [
        pytest.param(50, 50, "i-9", 10, id="the same group"),
        pytest.param(50, 60, "i-9", 13, id="recreated, with the controller's clock ahead"),
        pytest.param(None, 50, "i-9", 10, id="no recorded time, and the group predates the change"),
        pytest.param(None, 200, "i-9", 13, id="no recorded time, and recreated"),
        pytest.param(None, 200, "i-1", 10, id="no recorded time, with the controller's clock behind"),
    ],
)
def test_recreated_group_has_no_surge(recorded_creation_time, creation_time, instance_id, expected_desired):
    journal = replace(SURGED, started_at=100, created_at=recorded_creation_time)
    raw = {"CreatedTime": datetime.fromtimestamp(creation_time, UTC)}
    assert (
        journal.get_baseline_group(
            replace(build_sized_group(SURGED.observed_sizes, [instance_id]), raw=raw)
        ).sizes.desired
        == expected_desired
    )
