"""Changes that add or remove instances. The observer checks that each is drained before termination."""

import pytest

from tests.integration.group_calls import (
    NO_KUBERNETES,
    assert_changed,
    assert_converges,
    assert_rejected,
    assert_unchanged,
    build_manifest,
    get_row_instance_ids,
    read_group_tags,
    read_node_config,
    read_stored_group,
    read_user_data,
    run_instance_group,
)
from tests.lab import NEWER_IMAGE, ZONES, Group

ZONE_A, ZONE_B, ZONE_C = ZONES
AUTOSCALER_PATH = "namespaces/kube-system/deployments/cluster-autoscaler"


@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
@pytest.mark.max_surge(2)
def test_type_change_with_a_shrink_replaces_first_and_shrinks_last(lab):
    cluster = lab.create_kops_cluster(Group(size=4, zones=(ZONE_A, ZONE_B)))
    lab.workloads.create_deployment("web", 3)
    stored_maxima = []
    lab.cloud.on_terminate.append(
        lambda *_: stored_maxima.append(read_stored_group(lab, cluster, "nodes")["spec"]["maxSize"])
    )

    result = assert_converges(
        lab, cluster, name="nodes", machine_type="m5.xlarge", min_size=2, max_size=2, roll={"max_surge": 2}
    )

    assert len(result["replaced"]) + len(result["removed"]) == 4
    assert [instance.type for instance in lab.list_instances()] == ["m5.xlarge"] * 2
    assert lab.get_sizes(cluster.get_asg_name()) == (2, 2, 2)
    assert set(stored_maxima) == {4}
    assert read_stored_group(lab, cluster, "nodes")["spec"]["maxSize"] == 2


@pytest.mark.changes("MaxSize", "DesiredCapacity")
def test_lower_max_size_drains_excess_instances_without_roll(lab):
    cluster = lab.create_plain_cluster(Group(size=3, min_size=1))
    lab.workloads.create_deployment("web", 3)

    result = assert_converges(lab, cluster, name="nodes", max_size=2)

    assert len(result["removed"]) == 1
    assert lab.get_sizes("nodes") == (1, 2, 2)


def test_deletion_keeps_the_group_until_its_drain_succeeds(lab):
    policy = {"mixedInstancesPolicy": {"instances": ["t3.medium"], "onDemandBase": 1}}
    cluster = lab.create_kops_cluster(Group("obsolete", 1, spec=policy), Group("nodes", 1))
    asg = cluster.get_asg_name("obsolete")
    lab.workloads.create_deployment(
        "slow",
        1,
        max_unavailable=None,
        pod_spec={"nodeName": None, "nodeSelector": {"kops.k8s.io/instancegroup": "obsolete"}},
    )
    options = {"names": ["obsolete"], "state": "absent", "allow_pending_pods": True}
    lab.observer.allow_violations("outage")  # allow_pending_pods accepts it.
    lab.timings.pod_stop = 3

    result = run_instance_group(lab, cluster, drain_timeout=1, **options)
    assert result["failed"]
    assert (result["impact"]["surged"], result["impact"]["interrupted"][0]["name"]) == ([], "Deployment default/slow")
    assert len(lab.list_instances(asg)) == 1
    assert read_stored_group(lab, cluster, "obsolete")
    assert_changed(lab, cluster, **options)
    lab.wait_until_idle()

    assert not lab.describe_group(asg)
    assert not read_stored_group(lab, cluster, "obsolete")
    assert asg not in [template.fields["LaunchTemplateName"] for template in lab.cloud.templates.values()]
    assert_unchanged(lab, cluster, **options)


def test_zone_removal_requires_roll_and_replaces_the_instances_of_that_zone(lab):
    cluster = lab.create_kops_cluster(Group(size=3))
    lab.workloads.create_deployment("web", 3)

    assert "Set roll" in assert_rejected(lab, cluster, name="nodes", zones=[ZONE_A, ZONE_B])
    result = assert_converges(lab, cluster, name="nodes", zones=[ZONE_A, ZONE_B], roll={})

    assert [row["zone"] for row in result["replaced"]] == [ZONE_C]
    assert set(lab.observer.count_by_zone()) == {ZONE_A, ZONE_B}
    assert not lab.describe_group(cluster.get_asg_name())["SuspendedProcesses"]


def test_zone_removal_is_rejected_for_a_volume_affinity_conflict(lab):
    cluster = lab.create_plain_cluster(Group(size=2, zones=(ZONE_A, ZONE_B)))
    lab.workloads.create_stateful_set("db", 1, zones=[ZONE_B])

    message = assert_rejected(lab, cluster, name="nodes", zones=[ZONE_A], roll={})

    assert "db-0" in message


@pytest.mark.extended
@pytest.mark.changes("MinSize", "MaxSize", "DesiredCapacity")
def test_use_spot_keeps_the_on_demand_base_and_the_termination_handler(lab):
    cluster = lab.create_kops_cluster(Group(size=3))
    lab.workloads.create_deployment("web", 3)
    options = {"name": "nodes", "use_spot": True, "machine_types": ["t3.medium", "t3a.medium"], "on_demand_base": 1}

    assert "Set roll" in assert_rejected(lab, cluster, **options)
    result = assert_converges(lab, cluster, roll={}, **options)

    assert len(result["replaced"]) == 2
    assert sorted(instance.spot for instance in lab.list_instances()) == [False, True, True]
    distribution = lab.describe_group(cluster.get_asg_name())["MixedInstancesPolicy"]["InstancesDistribution"]
    assert distribution["SpotAllocationStrategy"] == "price-capacity-optimized"
    assert "aws-node-termination-handler/managed" in read_group_tags(lab, cluster.get_asg_name())
    assert list(lab.cloud.groups[cluster.get_asg_name()].hooks) == ["nodes-NTHLifecycleHook"]
    assert not assert_changed(lab, cluster, name="nodes", min_size=4, max_size=4, roll={})["replaced"]


def test_use_spot_is_rejected_without_a_termination_handler(lab):
    cluster = lab.create_plain_cluster(Group("system", 1), Group("batch", 0, max_size=2))

    assert "allow_undrained_spot" in assert_rejected(lab, cluster, name="batch", use_spot=True)
    assert_changed(lab, cluster, name="batch", use_spot=True, allow_undrained_spot=True, check=True)
    lab.workloads.create_daemon_set("aws-node-termination-handler")
    assert_changed(lab, cluster, name="batch", use_spot=True)


def test_plain_group_inherits_all_but_labels_and_is_deleted_with_its_template(lab):
    hook = {"LifecycleHookName": "drain", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    sibling = Group(
        size=1,
        labels={"tier": "web"},
        taints=("web=1:NoSchedule",),
        tags={"Team": "a"},
        asg={"LifecycleHookSpecificationList": [hook]},
    )
    cluster = lab.create_plain_cluster(sibling)

    assert_converges(
        lab, cluster, name="batch", machine_type="c5.large", max_size=1, zones=[ZONE_B], node_labels={"job": "yes"}
    )
    lab.wait_until_idle()

    [node] = lab.list_nodes("batch")
    assert (node["metadata"]["labels"]["job"], node["metadata"]["labels"].get("tier")) == ("yes", None)
    assert not node["spec"].get("taints")
    assert (read_group_tags(lab, "batch")["Name"], read_group_tags(lab, "batch")["Team"]) == ("batch", "a")
    assert list(lab.cloud.groups["batch"].hooks) == ["drain"]
    assert lab.get_launch_data("batch")["SecurityGroupIds"] == lab.get_launch_data("nodes")["SecurityGroupIds"]
    assert_converges(lab, cluster, name="batch", state="absent")
    assert [template.fields["LaunchTemplateName"] for template in lab.cloud.templates.values()] == ["nodes"]


@pytest.mark.parametrize("launch_time", ["before the run", "between its writes"])
def test_instance_that_boots_with_the_old_config_hash_is_replaced(lab, launch_time):
    cluster = lab.create_kops_cluster(Group(size=1, max_size=2))
    asg, booting = cluster.get_asg_name(), []
    lab.kubelets.is_registration_blocked = lambda instance: (
        "a=b" not in read_node_config(lab, cluster, "nodes").decode() or instance in booting
    )

    def launch_instance(*_):
        lab.autoscaler.scale_up(asg)
        lab.wait_until(lambda: len(lab.list_instances(asg)) == 2, "the launch")
        booting.append(lab.list_instances(asg)[-1])

    if launch_time == "before the run":
        launch_instance()
    else:
        lab.calls.add_before_hook(lambda request: request.action == "PutObject" and not booting and launch_instance())
    result = lab.run_module("instance_group", {"cluster": cluster.name, "name": "nodes", "taints": ["a=b:NoSchedule"]})

    assert get_row_instance_ids(result["replaced"]) == {booting[0].id}
    lab.wait_until_idle()
    assert len(lab.list_nodes(asg)) == 2


def test_definition_is_reverted_when_no_replacement_node_joins(lab):
    cluster = lab.create_kops_cluster(Group(size=1))
    original_ids = [instance.id for instance in lab.list_instances()]

    with lab.observer.assert_only_changes():
        result = run_instance_group(
            lab,
            cluster,
            name="nodes",
            image=lab.failures.create_broken_image(),
            node_labels={"a": "b"},
            roll={"ready_timeout": 2},
        )

    assert "previous definition of nodes was restored" in result["msg"]
    assert [instance.id for instance in lab.list_instances()] == original_ids
    assert not any("a" in node["metadata"]["labels"] for node in lab.list_nodes())


@pytest.mark.extended
@pytest.mark.changes("MaxSize")
def test_rollback_replaces_only_updated_instances_and_keeps_sizes(lab):
    cluster = lab.create_kops_cluster(Group(size=2, spec={"compressUserData": True}))
    assert "no recorded change" in assert_rejected(lab, cluster, name="nodes", state="rolled_back")
    config, script = read_node_config(lab, cluster, "nodes"), read_user_data(lab, cluster.get_asg_name())
    part = {"name": "join.sh", "type": "text/x-shellscript", "content": "TOKEN=hunter22"}
    edit = {"machine_type": "m5.large", "taints": ["a=b:PreferNoSchedule"], "additional_user_data": [part]}
    assert_changed(lab, cluster, name="nodes", max_size=5, roll={"max_nodes": 1}, **edit)
    updated_ids = {instance.id for instance in lab.list_instances() if instance.type == "m5.large"}

    result = assert_converges(lab, cluster, name="nodes", state="rolled_back", roll={})

    assert get_row_instance_ids(result["replaced"]) == updated_ids != set()
    assert "`kops rolling-update cluster` would replace" in str(result["warnings"])
    assert (read_node_config(lab, cluster, "nodes"), read_user_data(lab, cluster.get_asg_name())) == (config, script)
    assert lab.get_sizes(cluster.get_asg_name()) == (2, 2, 5)
    assert not read_stored_group(lab, cluster, "nodes")["spec"].keys() & {"taints", "additionalUserData"}
    assert "hunter22" not in str(lab.kube.list("namespaces/kube-system/configmaps"))


def test_rollback_restores_a_pinned_version_unless_the_record_is_stale(lab):
    cluster = lab.create_plain_cluster(Group(size=1, version="1"))
    assert_changed(lab, cluster, name="nodes", image=NEWER_IMAGE)
    assert lab.describe_group("nodes")["LaunchTemplate"]["Version"] == "2"

    assert_converges(lab, cluster, name="nodes", state="rolled_back")
    assert lab.describe_group("nodes")["LaunchTemplate"]["Version"] == "1"

    assert_changed(lab, cluster, name="nodes", machine_type="m5.large", env=NO_KUBERNETES)
    assert "changed in another way" in assert_rejected(lab, cluster, name="nodes", state="rolled_back")


@pytest.mark.changes("MaxSize")
def test_autoscaler_addon_follows_resizes_creations_and_deletions(lab):
    cluster = lab.create_kops_cluster(Group(size=1), spec={"clusterAutoscaler": {"enabled": True}})
    command = ["./cluster-autoscaler", f"--nodes=1:1:{cluster.get_asg_name()}", "--v=4"]
    container = {"name": "cluster-autoscaler", "image": "autoscaler", "command": command}
    lab.workloads.create_deployment(
        "cluster-autoscaler", 0, namespace="kube-system", pod_spec={"containers": [container]}
    )

    def read_arguments():
        return lab.kube.get(AUTOSCALER_PATH)["spec"]["template"]["spec"]["containers"][0]["command"][1:]

    assert "autoscaler add-on keeps its old bounds" in str(
        assert_changed(lab, cluster, name="nodes", max_size=5, env=NO_KUBERNETES)["warnings"]
    )
    result = assert_changed(lab, cluster, name="nodes", max_size=5)
    assert f"bounds of {cluster.get_asg_name()}: 1:1 -> 1:5" in result["diff"]["prepared"]
    assert_converges(lab, cluster, name="batch", machine_type="c5.large", min_size=0, max_size=3)
    assert read_arguments() == [
        f"--nodes=0:3:{cluster.get_asg_name('batch')}",
        f"--nodes=1:5:{cluster.get_asg_name()}",
        "--v=4",
    ]
    assert_changed(lab, cluster, name="batch", state="absent")
    assert read_arguments() == [f"--nodes=1:5:{cluster.get_asg_name()}", "--v=4"]


def test_deletion_blocked_by_a_pdb_requires_terminate_on_failed_drain(lab):
    cluster = lab.create_plain_cluster(Group("obsolete", 1))
    lab.workloads.create_deployment("unevictable", 1, max_unavailable=0)
    options = {"name": "obsolete", "state": "absent", "allow_pending_pods": True, "drain_timeout": 1}

    assert "unevictable" in assert_rejected(lab, cluster, **options)
    lab.observer.allow_violations("undrained", "disruption", "outage")
    assert_changed(lab, cluster, terminate_on_failed_drain=True, **options)
    lab.wait_until_idle()

    assert not lab.describe_group("obsolete")


def test_prune_does_not_count_a_new_group_as_capacity_for_pods(lab):
    cluster = lab.create_kops_cluster(Group(size=1))
    lab.workloads.create_deployment("web", 1)

    assert "Create renamed first" in assert_rejected(
        lab, cluster, definition=build_manifest("renamed"), prune=True, roll={}
    )


def test_roll_plan_repeats_no_read(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1))

    assert assert_changed(lab, cluster, check=True, name="nodes", machine_type="m5.large", roll={})["replaced"]

    # Every new connection verifies the cluster's identity by reading Service default/kubernetes.
    identity_query = {"fieldSelector": "metadata.name=kubernetes"}
    reads = [(call.action, str(call.params)) for call in lab.calls.all if call.params.get("query") != identity_query]
    assert [read for read in reads if reads.count(read) > 1] == []
