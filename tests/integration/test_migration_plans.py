"""The migration's writes and precondition errors in AWS and the state store, with instances that run no etcd."""

import base64
import itertools
import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.integration.test_kops_parity import assert_matches_recording, parse_tags
from tests.lab import ZONES, Disconnect, Group, recordings, wait_until
from tests.lab.control_plane_hosts import etcd_manager

PLAYBOOK = "migrate_to_multi_master"
FIRST_GROUP = "control-plane-us-east-1a"
SIZES = ("MinSize", "MaxSize", "DesiredCapacity")


def create_etcd_manager_cluster(lab, writes_event=True, **settings):
    cluster = lab.create_kops_cluster(Group("nodes", 1, zones=ZONES[:1]), **settings)
    etcd_manager.simulate_joins(lab, cluster, writes_event)
    return cluster


def create_single_node_cluster(lab, balancer_zones=ZONES, **group_settings):
    cluster = lab.create_plain_cluster(Group("master", 1, zones=ZONES[:1], role="control-plane", **group_settings))
    if balancer_zones:
        subnets = [cluster.subnets[zone] for zone in balancer_zones]
        listeners = [{"Protocol": "TCP", "LoadBalancerPort": 443, "InstancePort": 443}]
        lab.get_client("elb").create_load_balancer(LoadBalancerName="api", Listeners=listeners, Subnets=subnets)
        lab.get_client("autoscaling").attach_load_balancers(AutoScalingGroupName="master", LoadBalancerNames=["api"])
    return cluster


def build_etcd_facts(provisioner, voters=1, errors=()):
    etcd = {
        "name": "main",
        "voters": voters,
        "members": [{}] * voters,
        "orphaned_members": [],
        "initial_cluster": "a=https://a:2380",
    }
    return {"provisioner": provisioner, "etcd": [etcd], "errors": list(errors)}


def run_plan(lab, cluster, **options):
    with lab.observer.assert_no_writes():
        return lab.run_module("control_plane", {"cluster": cluster.name, "zones": ZONES, **options})


def wait_until_unlocked(lab):
    """The process that holds the lock exits shortly after the module."""
    wait_until(lambda: "nodeops-lock" not in str(lab.kube.list("namespaces/kube-system/leases")))


def is_node_ready(lab, instance):
    [node] = lab.list_nodes(instance.group.name)
    return any((entry["type"], entry["status"]) == ("Ready", "True") for entry in node["status"]["conditions"])


def assert_rejected(result, *reasons):
    assert result["failed"], result
    assert len(result["blockers"]) == len(reasons), result["msg"]
    assert all(reason in result["msg"] for reason in reasons), result["msg"]


def normalize_volumes(volumes):
    fields = ("AvailabilityZone", "Size", "VolumeType", "Iops", "Throughput", "Encrypted", "KmsKeyId")
    return sorted(
        (sorted(parse_tags(volume["Tags"]).items()), *(volume[field] for field in fields)) for volume in volumes
    )


def run_step(lab, cluster, step, **options):
    result = lab.run_module("control_plane", {"cluster": cluster.name, "zones": ZONES, "step": step, **options})
    wait_until_unlocked(lab)
    return result


def migrate_with_modules(lab, cluster, _):
    assert run_step(lab, cluster, "prepare")["changed"]
    for group_name in (f"control-plane-{zone}" for zone in ZONES[1:]):
        instance_id = run_step(lab, cluster, "launch", group=group_name)["instance"]
        assert run_step(lab, cluster, "admit", group=group_name, instance=instance_id)["changed"]
    return json.dumps(run_step(lab, cluster, "finish")["warnings"])


def migrate_with_playbook(lab, cluster, variables):
    run = lab.run_playbook(PLAYBOOK, {"cluster": cluster.name, "zones": ",".join(ZONES), **variables})
    assert run.rc == 0, run.output
    return " ".join(run.output.split())


@pytest.mark.extended_variants
@pytest.mark.changes(*SIZES)
@pytest.mark.parametrize(
    ("series", "step", "migrate", "variables"),
    [
        ("public-calico", 12, migrate_with_modules, {}),
        # The groups that kops was given in this series processes the first one's label.
        ("private-vpc-cni", 6, migrate_with_playbook, {"node_labels": {"kops.k8s.io/instancegroup": FIRST_GROUP}}),
    ],
)
def test_migration_produces_the_state_that_kops_recorded(lab, series, step, migrate, variables):
    cluster = lab.load_recording(series, step - 1)
    recorded = json.loads((recordings.get_step_directory(series, step) / "aws.json").read_text())
    for group in recorded["AutoScalingGroups"]:  # moto had erased a node group's policy, and kops put it back
        if policy := group.get("MixedInstancesPolicy"):
            policy["LaunchTemplate"]["LaunchTemplateSpecification"].pop("LaunchTemplateName", None)
            lab.get_client("autoscaling").update_auto_scaling_group(
                AutoScalingGroupName=group["AutoScalingGroupName"], MixedInstancesPolicy=policy
            )
    lab.wait_until_idle()
    etcd_manager.simulate_joins(lab, cluster)
    output = migrate(lab, cluster, variables)
    assert f"{FIRST_GROUP} ({lab.list_instances(cluster.get_asg_name(FIRST_GROUP))[0].id}) is outdated" in output

    bucket, prefix = cluster.config_base.removeprefix("s3://").split("/")
    for key in lab.store.read_files(cluster.config_base):
        if "-000001/" in key or key.endswith("-created"):  # etcd-manager's own files, which kops does not write
            lab.get_client("s3").delete_object(Bucket=bucket, Key=f"{prefix}/{key}")
    assert_matches_recording(lab, cluster, series, step)
    assert normalize_volumes(lab.get_client("ec2").describe_volumes()["Volumes"]) == normalize_volumes(
        recorded["Volumes"]
    )

    targets = [call.target for call in lab.calls.writes if call.service == "autoscaling" or call.service == "s3"]
    assert targets[-1] == f"{cluster.name}/igconfig/control-plane/{FIRST_GROUP}/nodeupconfig.yaml"
    lab.wait_until_idle()
    result = run_plan(lab, cluster)
    assert not result["failed"], result["msg"]
    assert not result["changed"] and "Set control_plane_hosts" in result["summary"]

    [instance] = lab.list_instances(f"control-plane-us-east-1c.masters.{cluster.name}")
    lab.failures.stop_kubelet(instance)
    wait_until(lambda: not is_node_ready(lab, instance), timeout=20)
    assert f"control-plane-us-east-1c ({instance.id}) is not a Ready Node" in run_plan(lab, cluster)["msg"]


@pytest.mark.changes(*SIZES)
def test_join_timeout_fails_the_run_and_the_lock_blocks_other_runs(lab):
    cluster = create_etcd_manager_cluster(lab, writes_event=False)
    before = lab.get_launch_data(cluster.get_asg_name(FIRST_GROUP))
    run = lab.start_playbook(PLAYBOOK, {"cluster": cluster.name, "zones": ZONES, "ready_timeout": 6})
    run.wait_for_output("waiting for an Event")
    assert_rejected(lab.run_module("control_plane", {"cluster": cluster.name, "zones": ZONES}), f"(pid {run.pid},")
    assert run.wait().rc != 0
    for expected_text in (
        f"Joined: {FIRST_GROUP}.",
        "not confirmed",
        "Not launched: control-plane-us-east-1c",
        "Do not lower",
    ):
        assert expected_text in run.output
    assert lab.describe_group(f"control-plane-us-east-1b.masters.{cluster.name}")["TargetGroupARNs"] == []
    assert etcd_manager.read_member_count(lab, cluster, "main") == 3, "a node with a volume may be a member"
    assert lab.get_launch_data(cluster.get_asg_name(FIRST_GROUP)) == before


@pytest.mark.changes(*SIZES)
def test_unavailable_api_is_retried_only_while_a_node_joins(lab):
    cluster = create_etcd_manager_cluster(lab)
    options = {"cluster": cluster.name, "zones": ZONES, "group": "control-plane-us-east-1b"}
    drops_left = []

    def run_next_step(step):
        result = lab.run_module("control_plane", {**options, "step": step})
        assert result["changed"], result
        options["instance"] = result.get("instance")
        wait_until_unlocked(lab)

    def drop_requests(action, times, add_hook=lab.calls.add_before_hook):
        drops_left[:] = [action] * times

        def drop_request(call):
            if call.action == action and action in drops_left:
                drops_left.pop()
                raise Disconnect

        add_hook(drop_request)

    drop_requests("list nodes", 1)
    assert "did not answer" in run_plan(lab, cluster)["msg"]
    run_next_step("prepare")
    run_next_step("launch")

    drop_requests("list nodes", 3)
    assert run_plan(lab, cluster)["pending"][0] == options["group"] and not drops_left
    drop_requests("list nodes", 9)
    assert f"the member on {options['group']}" in run_plan(lab, cluster, ready_timeout=0)["msg"]
    drop_requests("create leases", 1, lab.calls.add_after_hook)
    run_next_step("admit")
    assert not drops_left


def test_no_write_follows_the_loss_of_the_lock(lab):
    cluster = create_etcd_manager_cluster(lab)
    leases = "namespaces/kube-system/leases"

    def replace_lease_holder(call):
        if call.action == "patch leases":
            lab.kube.patch(f"{leases}/{call.params['name']}", {"spec": {"holderIdentity": "another run"}})

    lab.calls.add_before_hook(replace_lease_holder)
    result = lab.run_module("control_plane", {"cluster": cluster.name, "zones": ZONES, "step": "prepare"})
    assert "lost its lock" in result["msg"]
    assert {call.service for call in lab.calls.writes} == {"kubernetes"}
    lab.observer.allow_violations("leftovers")


def test_five_nodes_are_planned_in_dependency_order(lab):
    zones = [f"us-east-1{letter}" for letter in "abcdf"]
    result = run_plan(lab, create_etcd_manager_cluster(lab, zones=zones), zones=zones)
    assert not result["failed"], result["msg"]
    assert result["provisioner"] == "etcd-manager"
    assert result["pending"] == [f"control-plane-{zone}" for zone in zones[1:]]
    assert [entry["group"] for entry in result["outdated"]] == [FIRST_GROUP]
    order = [
        "write manifests",
        "create group",
        "list the etcd members",
        "member count for events to 5",
        "launch control-plane",
    ]
    indexes = [[index for index, step in enumerate(result["steps"]) if text in step] for text in order]
    assert all(earlier[-1] < later[0] for earlier, later in itertools.pairwise(indexes))
    assert FIRST_GROUP in result["steps"][-1]


def test_kops_precondition_errors_are_reported_together(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1, zones=ZONES[:1]), zones=ZONES[:2])
    etcd_manager.write_backups(lab, cluster, datetime.now(UTC) - timedelta(hours=2))
    stale = [f"backups/etcd/{name} is from" for name in etcd_manager.CLUSTERS]
    assert_rejected(run_plan(lab, cluster), "no subnet for us-east-1c", "has no subnet in us-east-1c", *stale)
    assert_rejected(run_plan(lab, cluster, zones=ZONES[:2], max_backup_age=9000), "odd number")
    assert_rejected(run_plan(lab, cluster, zones=[*ZONES[:2], ZONES[1]], max_backup_age=9000), "allow_shared_zone")


def test_volume_of_an_earlier_member_is_not_reused(lab):
    cluster = create_etcd_manager_cluster(lab)
    old = {f"kubernetes.io/cluster/{cluster.name}": "owned", "k8s.io/etcd/main": "b/a,b,c"}
    specifications = [{"ResourceType": "volume", "Tags": [{"Key": key, "Value": old[key]} for key in old]}]
    lab.get_client("ec2").create_volume(AvailabilityZone=ZONES[1], Size=20, TagSpecifications=specifications)
    assert_rejected(run_plan(lab, cluster), "left from an earlier member b")


def test_plain_cluster_precondition_errors(lab):
    cluster = create_single_node_cluster(lab, balancer_zones=())
    assert_rejected(run_plan(lab, cluster, api_is_routed=True), "Set control_plane_hosts")
    assert_rejected(run_plan(lab, cluster, inventory_group="msters"), "no group msters")
    assert_rejected(
        run_plan(lab, cluster, etcd_facts=build_etcd_facts("static-pods", errors=["too old"])),
        "no load balancer",
        "too old",
    )
    assert_rejected(
        run_plan(lab, cluster, etcd_facts=build_etcd_facts("static-pods", voters=2), api_is_routed=True),
        "remove a stale one",
    )
    result = run_plan(lab, cluster, etcd_facts=build_etcd_facts("static-pods"), api_is_routed=True)
    assert result["pending"] == ["master-us-east-1b", "master-us-east-1c"]


def run_static_pods_step(lab, cluster, step, group=None, instance=None):
    return run_step(lab, cluster, step, etcd_facts=build_etcd_facts("static-pods"), group=group, instance=instance)


def launch_second_node(lab):
    cluster = create_single_node_cluster(lab)
    assert run_static_pods_step(lab, cluster, "prepare")["changed"]
    return cluster, run_static_pods_step(lab, cluster, "launch", "master-us-east-1b")["instance"]


def replace_instance(lab, name):
    [old] = lab.list_instances(name)
    lab.failures.reclaim_instance(old)
    wait_until(lambda: [entry["InstanceId"] != old.id for entry in lab.describe_group(name)["Instances"]] == [True])


@pytest.mark.changes(*SIZES, "AddToLoadBalancer", "suspended")
def test_pin_is_kept_and_a_joining_node_precedes_a_replaced_one(lab):
    cluster, instance = launch_second_node(lab)
    assert run_static_pods_step(lab, cluster, "admit", "master-us-east-1b", instance)["changed"]

    options = {"cluster": cluster.name, "name": "master"}
    with lab.observer.assert_no_writes():
        result = lab.run_module("instance_group", {**options, "suspend_processes": ["HealthCheck"]})
    assert_rejected(result, "resuming AddToLoadBalancer")
    processes = ["AZRebalance", "AddToLoadBalancer"]
    assert lab.run_module("instance_group", {**options, "suspend_processes": processes})["changed"]

    def list_pending_groups():
        return run_plan(lab, cluster, etcd_facts=build_etcd_facts("static-pods", voters=2))["pending"]

    instance = run_static_pods_step(lab, cluster, "launch", "master-us-east-1c")["instance"]
    replace_instance(lab, "master-us-east-1b")
    assert list_pending_groups() == ["master-us-east-1c", "master-us-east-1b"]
    assert run_static_pods_step(lab, cluster, "admit", "master-us-east-1c", instance)["changed"]
    time.sleep(1)  # EC2 gives launch times in whole seconds.
    replace_instance(lab, "master")
    assert list_pending_groups() == ["master-us-east-1b", "master"]
    replace_instance(lab, "master-us-east-1c")
    assert (
        "still has the instance that joined"
        in run_plan(lab, cluster, etcd_facts=build_etcd_facts("static-pods"))["msg"]
    )


@pytest.mark.changes(*SIZES, "AddToLoadBalancer")
def test_replacement_of_an_instance_that_just_joined_is_not_admitted(lab):
    (cluster, instance), name = launch_second_node(lab), "master-us-east-1b"
    replace_instance(lab, name)
    assert "no longer has instance" in run_static_pods_step(lab, cluster, "admit", name, instance).get("msg", "")
    assert lab.describe_group(name)["LoadBalancerNames"] == []


def test_playbook_rejects_an_unknown_inventory_group(lab):
    variables = {"cluster": create_single_node_cluster(lab).name, "zones": ZONES, "control_plane_hosts": "msters"}
    run = lab.run_playbook(PLAYBOOK, variables, check=True)
    assert run.rc != 0 and "no group msters" in run.output, run.output


def test_kubeadm_needs_a_shared_endpoint_and_install_only_user_data(lab):
    cluster = create_single_node_cluster(lab, user_data="#!/bin/sh\nkubeadm init --config /etc/kubeadm.yaml\n")
    options = {"etcd_facts": build_etcd_facts("kubeadm")}
    assert_rejected(
        run_plan(lab, cluster, **options), "no controlPlaneEndpoint", "would run kubeadm init or kubeadm join"
    )

    options["user_data"] = "#!/bin/sh\napt-get install kubeadm\n"
    settings = yaml.safe_dump({"controlPlaneEndpoint": f"{lab.list_instances('master')[0].ip}:6443"})
    config = {"metadata": {"name": "kubeadm-config"}, "data": {"ClusterConfiguration": settings}}
    lab.kube.create("namespaces/kube-system/configmaps", config)
    result = run_plan(lab, cluster, **options)
    assert_rejected(result, "the first node's own address")
    # The controller removes this list, and masks its values in the invocation that the lab requests.
    assert options["user_data"].strip() in map(str.strip, result.pop("_ansible_new_secrets"))
    del result["invocation"]
    assert "apt-get" not in json.dumps(result)


def test_clients_that_name_the_first_node_are_refused(lab):
    cluster = lab.create_plain_cluster(
        Group("master", 1, zones=ZONES[:1], role="control-plane"), Group("nodes", 1, zones=ZONES[:1])
    )
    address = f"{lab.list_instances('master')[0].ip}:6443"
    for namespace, name in (("kube-public", "cluster-info"), ("kube-system", "kube-proxy")):
        data = {"kubeconfig": f"clusters:\n- cluster:\n    server: https://{address}\n"}
        lab.kube.create(f"namespaces/{namespace}/configmaps", {"metadata": {"name": name}, "data": data})
    user_data = base64.b64encode(f"#!/bin/sh\nkubeadm join {address}\n".encode()).decode()
    client, template = lab.get_client("ec2"), lab.describe_group("nodes")["LaunchTemplate"]["LaunchTemplateId"]
    client.create_launch_template_version(
        LaunchTemplateId=template, SourceVersion="1", LaunchTemplateData={"UserData": user_data}
    )
    lab.get_client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName="nodes", LaunchTemplate={"LaunchTemplateId": template, "Version": "$Latest"}
    )
    result = run_plan(lab, cluster, etcd_facts=build_etcd_facts("static-pods"), api_is_routed=True)
    assert_rejected(
        result, "kube-public/cluster-info names", "kube-system/kube-proxy names", "user data of nodes names"
    )
    assert "kubelets of nodes could not be asked" in json.dumps(result["warnings"])


@pytest.mark.changes(*SIZES)
def test_member_count_is_lowered_again_if_no_member_joined(lab):
    cluster = lab.create_kops_cluster(Group("nodes", 1, zones=ZONES[:1]))
    etcd_manager.write_backups(lab, cluster)
    lab.kubelets.is_registration_blocked = lambda instance: True
    options = {"cluster": cluster.name, "zones": ZONES, "group": "control-plane-us-east-1b"}
    options["playbook"] = {"pid": os.getpid(), "run": "one-run"}

    def read_member_counts():
        return [etcd_manager.read_member_count(lab, cluster, name) for name in etcd_manager.CLUSTERS]

    for step in ("prepare", "launch"):
        assert lab.run_module("control_plane", options | {"step": step})["changed"]
    assert read_member_counts() == [3, 3]
    assert "member count was set back to 1" in lab.run_module("control_plane", options | {"step": "stop"})["msg"]
    assert read_member_counts() == [1, 1]
    assert lab.get_sizes(f"control-plane-us-east-1b.masters.{cluster.name}") == (0, 0, 0)
    wait_until_unlocked(lab)


def test_migration_is_refused_if_the_image_is_deregistered(lab):
    cluster = create_etcd_manager_cluster(lab)
    lab.get_client("ec2").deregister_image(ImageId=lab.get_launch_data(cluster.get_asg_name(FIRST_GROUP))["ImageId"])

    assert_rejected(run_plan(lab, cluster), "is gone")
