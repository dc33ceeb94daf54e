"""Rerunning the same command completes a run that was killed between any two writes."""

import dataclasses
import itertools

import pytest

from tests.integration.group_calls import (
    SimulatedKill,
    assert_changed,
    assert_unchanged,
    build_manifest,
    create_cluster,
    read_stored_group,
    run_instance_group,
)
from tests.lab import IMAGE, NEWER_IMAGE, Disconnect, Group
from tests.lab.observer.snapshot import take_snapshot

OLD_METADATA = {"labels": {"old": "x"}, "tags": {"Old": "x"}}
EDIT = {
    "machine_type": "m5.large",
    "max_size": 4,
    "node_labels": {"old": None, "tier": "batch"},
    "taints": ["tier=batch:NoSchedule"],
    "cloud_labels": {"Old": None, "Team": "a"},
    "suspend_processes": ["AZRebalance"],
}
CREATION = {"name": "extra", "machine_type": "c5.large", "max_size": 0, "suspend_processes": ["AZRebalance"]}
MANIFEST = build_manifest("nodes", role="Node", image=IMAGE, machineType="m5.large", minSize=1, maxSize=1)
SPOT = {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": {"MaxPrice": "0.05"}}}
CASES = {
    "kops change": ("kops", Group(size=1, **OLD_METADATA), {"name": "nodes", **EDIT}),
    "kops manifest": (
        "kops",
        Group(size=1, spec={"kubelet": {"maxPods": 50}}, **OLD_METADATA),
        {"definition": MANIFEST},
    ),
    "kops creation": ("kops", Group(size=0), CREATION),
    "kops deletion": ("kops", Group(size=0), {"name": "nodes", "state": "absent"}),
    "plain change": ("plain", Group(size=1, version="$Default", **OLD_METADATA), {"name": "nodes", **EDIT}),
    "plain creation": ("plain", Group(size=0), CREATION),
    "spot to mixed": ("plain", Group(size=0, data=SPOT), {"name": "nodes", "machine_types": ["m5.large", "c5.large"]}),
    "conversion": ("plain", Group(size=0, launch_configuration=True), {"name": "nodes", "image": NEWER_IMAGE}),
}
EXHAUSTIVE_CASES = {"kops manifest"}  # It makes the same kinds of write as "kops change".
CHANGED_SETTINGS = {"max_size": "MaxSize", "suspend_processes": "suspended"}
GENERATED_FIELD_SUFFIXES = ("Id", "ARN", "CreatedTime", "VPCZoneIdentifier", "Groups", "Ids", "ARNs", "UserData")


def describe_final_state(lab, cluster):
    """Return the state of `cluster` without its name and generated ids, so that two clusters can be compared."""
    lab.wait_until_idle()
    groups = [group for group in lab.cloud.groups.values() if f"kubernetes.io/cluster/{cluster.name}" in group.tags]
    names = [group.name for group in groups if "Status" not in group.fields]
    settings = {
        path: value for path, value in take_snapshot(lab).items() if path[0] in names or cluster.name in path[0]
    }
    templates = [
        template for template in lab.cloud.templates.values() if cluster.name in template.fields["LaunchTemplateName"]
    ]
    instances, nodes = (lab.list_instances(*names), lab.list_nodes(*names)) if names else ((), ())
    entries = [
        *(
            (path, value)
            for path, value in settings.items()
            if len(path) > 1 and not path[-1].endswith(GENERATED_FIELD_SUFFIXES)
        ),
        *(
            (
                len(template.versions),
                template.fields["DefaultVersionNumber"],
                sorted(map(str, template.fields.get("Tags", ()))),
            )
            for template in templates
        ),
        *(sorted(key for key in instance.tags if "label" in key) for instance in instances),
        *(sorted(node["metadata"]["labels"]) for node in nodes),
        *(name for name in lab.cloud.launch_configurations if cluster.name in name),
    ]
    return sorted(str(entry).replace(cluster.name, "CLUSTER") for entry in entries)


@pytest.mark.extended_variants
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.exhaustive] if case in EXHAUSTIVE_CASES else []) for case in CASES]
)
def test_rerun_completes_a_run_killed_before_any_write(request, case):
    kind, group, options = CASES[case]
    # A creation writes nothing to Kubernetes.
    lab = request.getfixturevalue("aws_lab" if options is CREATION else "lab")
    lab.observer.allow_changes(*(setting for option, setting in CHANGED_SETTINGS.items() if option in options))

    def create_numbered_cluster(number):
        name = f"cluster-{number:02}"
        if kind == "kops":
            return create_cluster(lab, kind, group, name=name), options
        # The names of plain groups do not include the cluster's, so they need a suffix to be unique.
        renamed_group = dataclasses.replace(group, name=f"nodes-{name}")
        return create_cluster(lab, kind, renamed_group, name=name), options | {"name": f"{options['name']}-{name}"}

    cluster, arguments = create_numbered_cluster(0)
    assert_changed(lab, cluster, **arguments)
    expected = describe_final_state(lab, cluster)
    for write_number in itertools.count(2):
        cluster, arguments = create_numbered_cluster(write_number)
        try:
            run_instance_group(lab, cluster, kill_at=write_number, **arguments)
        except SimulatedKill:
            rerun = run_instance_group(lab, cluster, **arguments)
            assert rerun.get("changed"), (write_number, rerun)
            assert describe_final_state(lab, cluster) == expected, f"killed before write {write_number}"
            assert_unchanged(lab, cluster, **arguments)
        else:
            break
    assert write_number > 3


def test_rerun_completes_a_killed_deletion_given_the_auto_scaling_name(aws_lab):
    cluster = aws_lab.create_kops_cluster(Group(size=0))
    options = {"name": cluster.get_asg_name(), "state": "absent"}
    with pytest.raises(SimulatedKill):
        run_instance_group(aws_lab, cluster, kill_at=2, **options)

    assert_changed(aws_lab, cluster, **options)

    assert not read_stored_group(aws_lab, cluster, "nodes")


@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_later_run_repairs_the_hash_and_rollback_restores_the_original_spec(lab):
    cluster = lab.create_kops_cluster(Group(size=1))
    arguments = {"cluster": cluster.name, "name": "nodes", "taints": ["a=b:NoSchedule"]}
    before = read_stored_group(lab, cluster, "nodes")["spec"]
    # The record, the spec, the tags and the node config are written, and the template version is not.
    assert lab.start_module("instance_group", arguments, kill_at=6).wait().killed
    assert lab.calls.writes[-1].action == "CreateLaunchTemplateVersion"

    assert_changed(lab, cluster, name="nodes", min_size=2, max_size=2)
    lab.wait_until_idle()
    assert len(lab.list_nodes()) == 2

    assert_changed(lab, cluster, name="nodes", taints=arguments["taints"])
    assert_changed(lab, cluster, name="nodes", state="rolled_back")
    assert read_stored_group(lab, cluster, "nodes")["spec"] == before | {"minSize": 2, "maxSize": 2}


@pytest.mark.parametrize(
    ("options", "last_action"),
    [
        pytest.param({"state": "absent"}, "DeleteLaunchTemplate", id="deletion"),
        pytest.param(
            {"min_size": 0, "max_size": 0},
            "PutObject",
            id="shrink",
            marks=pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity"),
        ),
    ],
)
def test_rerun_cleans_up_a_removal_killed_after_its_drain(lab, options, last_action):
    cluster = lab.create_kops_cluster(Group("obsolete", 1), Group(size=1))
    runs = []

    @lab.calls.add_before_hook
    def kill_run(request):
        if request.action == last_action:
            lab.calls.remove(kill_run)
            runs[0].kill()
            raise Disconnect

    runs.append(lab.start_module("instance_group", {"cluster": cluster.name, "name": "obsolete", **options}))
    runs[0].wait()
    assert read_stored_group(lab, cluster, "obsolete")["spec"]["maxSize"] == 1

    assert_changed(lab, cluster, name="obsolete", **options)

    assert len(lab.list_instances()) == 1
    assert lab.observer.list_violations() == []
    assert_unchanged(lab, cluster, name="obsolete", **options)
