"""The migration through ansible-playbook, on control-plane hosts that run real etcd members and API servers."""

import re
import stat

import pytest
import yaml

from tests.integration.control_plane_failures.injection import WriteSelector, run_with_kills
from tests.integration.control_plane_helpers import (
    assert_migrated,
    assert_voters,
    format_host_state,
    get_group_user_data,
    get_own_tags,
    list_host_items,
    list_running_hosts,
    list_target_ids,
    replace_host,
    run_migration,
    start_hosts_lab,
    start_migration,
    write_in_background,
)
from tests.integration.etcd_modules import call_module
from tests.lab import ZONES, wait_until
from tests.lab.control_plane_hosts import INSTALL_ONLY_USER_DATA


def assert_survives_loss_of_first_host(lab, writers):
    def list_uids(list_items):
        return {item["metadata"]["uid"] for kind in ("configmaps", "events", "nodes") for item in list_items(kind)}

    before = list_uids(lab.kube.list)
    lab.control_plane_hosts.first_host.power_off()
    wait_until(lambda: not lab.control_plane_hosts.first_host.etcd["main"].get_status())
    for host in lab.control_plane_hosts.hosts[1:]:
        for name, writer in writers.items():
            wait_until(host.etcd[name].is_serving)
            assert not writer.find_lost_keys(host.etcd[name])
        assert before <= list_uids(lambda kind, host=host: list_host_items(lab, host, kind))
    lab.control_plane.wait_for_api()
    lab.kube.create("namespaces/default/configmaps", {"metadata": {"name": "through-the-load-balancer"}})


def assert_replacement_joins_only_in_the_next_run(lab, writers):
    new = replace_host(lab, lab.control_plane_hosts.first_host)
    assert len(list_target_ids(lab)) == 2 and new.instance.id not in list_target_ids(lab)
    options = {"cluster": lab.cluster.name}
    assert "master-us-east-1a: has not joined etcd" in lab.run_module("instance_group_info", options)["table"]
    roll = lab.run_module(
        "asg_rolling_update", {**options, "instance_groups": ["master-us-east-1b"], "replace_all": True}
    )
    assert "would not join etcd by itself" in roll["msg"]

    run = run_migration(lab)
    assert f"remove the voter at https://{lab.control_plane_hosts.first_host.ip}:2380 from etcd main" in run.output
    assert_voters(lab, 3)
    assert list_target_ids(lab) == {host.instance.id for host in list_running_hosts(lab)}
    assert not any(writer.find_lost_keys(new.etcd[name]) for name, writer in writers.items())
    assert "joined" not in lab.run_module("instance_group_info", options)["table"]


def plan_with_modules(lab, **options):
    """Run the role's read-only steps without ansible-playbook."""
    hosts = list_running_hosts(lab)
    results = [call_module("control_plane_host", {"step": "inspect", "root": str(host.root)}) for host in hosts]
    options["reports"] = {host.instance.id: result for host, result in zip(hosts, results, strict=True)}
    facts = call_module("control_plane_host", {"step": "etcd_facts", "root": str(hosts[0].root)})["etcd_facts"]
    with lab.observer.assert_no_writes():
        return lab.run_module(
            "control_plane", {"cluster": lab.cluster.name, "zones": ZONES, "etcd_facts": facts} | options
        )


def assert_dead_member_is_reported(lab, etcd_name, pod_name, **options):
    host = lab.control_plane_hosts.hosts[-1]
    member_id = host.etcd[etcd_name].get_status()["header"]["member_id"]
    [name] = [member["name"] for member in host.etcd[etcd_name].list_members() if member["ID"] == member_id]
    lab.control_plane_hosts.is_pulling_image = lambda other, pod: (other, pod) == (host, pod_name)
    host.pods.kill(pod_name)
    wait_until(lab.control_plane_hosts.first_host.etcd[etcd_name].is_serving)
    result = plan_with_modules(lab, **options)
    assert result["failed"], result
    assert f"({host.instance.id}) does not answer" in result["msg"] and f" {name} " in result["msg"], result["msg"]
    lab.control_plane_hosts.is_pulling_image = lambda other, pod: False
    wait_until(host.etcd[etcd_name].is_serving)


def run_migration_with_kills(lab, selector, **variables):
    """Rerun until success, and return the number of kills."""
    run = run_with_kills(lab, lambda: start_migration(lab, **variables), selector)
    assert run.rc == 0, run.output
    return len(selector.selected_keys)


def run_migration_with_one_kill(lab, substring, **variables):
    """Kill the first run after the first write whose key contains `substring`, and run again."""
    assert run_migration_with_kills(lab, WriteSelector(lambda _, key: substring in key, max_count=1), **variables) == 1


@pytest.mark.extended
def test_static_pods_grow_to_three_despite_a_boot_failure_and_a_kill():
    with start_hosts_lab("static-pods") as lab:
        first, before = lab.control_plane_hosts.first_host, format_host_state(lab)
        with lab.observer.assert_no_writes():
            preview = run_migration(lab, check=True)
        assert format_host_state(lab) == before and not first.resolve_path("/var/lib/nodeops").exists()
        for step in ("etcd is run as static pods", "snapshot", "learner", "archive", "promote", "load balancer"):
            assert step in preview.output
        assert all(f"master-{zone}" in preview.output for zone in ZONES[1:])

        with write_in_background(lab) as writers:
            lab.control_plane_hosts.can_boot = lambda instance: instance.zone != ZONES[2]
            stopped = start_migration(lab, ready_timeout=10).wait()
            assert stopped.rc != 0 and "Joined: master-us-east-1a. Launched, but not confirmed" in stopped.output
            assert "a connection to master-us-east-1c: " in stopped.output
            assert "etcd main has 1 of 1 members healthy" in stopped.output
            assert [len(first.etcd[name].list_members()) for name in writers] == [1, 1]
            assert not lab.kube.list("namespaces/kube-public/secrets")
            status = lab.run_module("instance_group_info", {"cluster": lab.cluster.name})
            assert "master-us-east-1b: has not joined etcd" in status["table"]
            lab.kube.create("namespaces/default/configmaps", {"metadata": {"name": "still-serving"}})
            assert not lab.observer.list_violations()

            lab.control_plane_hosts.can_boot = lambda instance: True
            run_migration_with_one_kill(lab, "member.before-join")
        assert_migrated(lab)
        assert max(writer.longest_stall for writer in writers.values()) <= 2
        actions = [call.action for call in lab.calls.writes]
        assert actions.count("CreateAutoScalingGroup") == 2
        assert "CreateAutoScalingGroup" not in actions[actions.index("UpdateAutoScalingGroup") :]
        snapshots = {
            (path.name.split("-")[1], stat.S_IMODE(path.stat().st_mode)) for path in first.root.glob("var/**/*.db")
        }
        assert snapshots == {("main", 0o600), ("events", 0o600)}
        for host in lab.control_plane_hosts.hosts[1:]:
            assert len(list(host.root.glob("mnt/*/data/member.before-join-1/wal"))) == 2
        assert all(host.resolve_path("/python.used").exists() for host in lab.control_plane_hosts.hosts)

        before = format_host_state(lab)
        plan = plan_with_modules(lab)
        assert not plan["changed"] and "nothing to do" in plan["summary"], plan
        assert format_host_state(lab) == before
        assert_dead_member_is_reported(lab, "events", "etcd-server-events.yaml")
        assert_survives_loss_of_first_host(lab, writers)


def remove_identity_and_pin(lab):
    """Version 0.1.0 recorded no identity, and pinned the first group only as it admitted the second node."""
    client = lab.get_client("autoscaling")
    for name in list(lab.cloud.groups):
        for tag in get_own_tags(lab, name):
            if tag["Key"] in ("nodeops.aws/identity", "nodeops.aws/member"):
                client.delete_tags(Tags=[tag])
        client.resume_processes(AutoScalingGroupName=name, ScalingProcesses=["AddToLoadBalancer"])


def restore_launch_data(lab, group_name, data):
    """Version 0.1.0 left kubeadm init in the first group's user data."""
    template = {"LaunchTemplateId": lab.describe_group(group_name)["LaunchTemplate"]["LaunchTemplateId"]}
    lab.get_client("ec2").create_launch_template_version(LaunchTemplateData=data, **template)
    lab.get_client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName=group_name, LaunchTemplate=template | {"Version": "$Latest"}
    )


def kill_once_second_member_votes(lab, **variables):
    def count_voters(name):
        return sum("isLearner" not in member for member in lab.control_plane_hosts.first_host.etcd[name].list_members())

    run = start_migration(lab, **variables)
    wait_until(lambda: all(count_voters(name) == 2 for name in lab.control_plane_hosts.clusters), timeout=180)
    run.kill()


def recover_as_documented(lab, survivor):
    for manifest in survivor.manifests.glob("etcd*.yaml"):
        original = manifest.read_bytes()
        pod = yaml.safe_load(original)
        pod["spec"]["containers"][0]["command"].append("--force-new-cluster=true")
        survivor.install(pod)
        client = survivor.etcd["events" if "events" in manifest.name else "main"]
        wait_until(client.is_serving, timeout=60)
        survivor.write_manifest(manifest.stem, original)
    for manifest in survivor.root.glob("etc/kubernetes/manifests.before-join/kube-apiserver.yaml"):
        manifest.rename(survivor.manifests / manifest.name)
    survivor.restart_kubelet()
    name, client = survivor.instance.group.name, lab.get_client("autoscaling")
    client.attach_load_balancers(AutoScalingGroupName=name, LoadBalancerNames=["api"])
    client.delete_tags(Tags=[tag for tag in get_own_tags(lab, name) if tag["Key"] == "nodeops.aws/joining"])
    wait_until(
        lambda: survivor.request_api("/readyz") and survivor.instance.id in lab.control_plane_hosts.registered,
        timeout=90,
    )


@pytest.mark.parametrize(
    ("provisioner", "has_identity", "migrates_after_recovery"),
    [
        ("static-pods", False, False),
        ("static-pods", False, True),
        ("static-pods", True, True),
        ("kubeadm", False, False),
    ],
)
@pytest.mark.exhaustive
def test_empty_replacement_of_the_first_node_is_never_the_source(provisioner, has_identity, migrates_after_recovery):
    with start_hosts_lab(provisioner) as lab:
        template_data = lab.get_launch_data("master-us-east-1a")
        kill_once_second_member_votes(lab, **{"user_data": INSTALL_ONLY_USER_DATA} if provisioner == "kubeadm" else {})
        if provisioner == "kubeadm":
            restore_launch_data(lab, "master-us-east-1a", template_data)
        if not has_identity:
            remove_identity_and_pin(lab)
        [survivor] = (host for host in list_running_hosts(lab) if host.instance.zone == ZONES[1])
        replacement = replace_host(lab, lab.control_plane_hosts.first_host)
        wait_until(lambda: replacement.request_api("/api/v1/namespaces/kube-system"), timeout=90)
        provider_id = f"aws:///{replacement.instance.zone}/{replacement.instance.id}"
        node = {"metadata": {"name": replacement.instance.node_name}, "spec": {"providerID": provider_id}}
        node["status"] = {"capacity": {"cpu": "2"}, "allocatable": {"cpu": "2"}}
        assert replacement.request_api("/api/v1/nodes", node)  # Its kubelet registers with the empty cluster.
        assert (replacement.instance.id in list_target_ids(lab)) != has_identity
        data_directories = sorted(survivor.root.glob("mnt/*/data/member*"))

        run = start_migration(lab).wait(300)
        assert sorted(survivor.root.glob("mnt/*/data/member*")) == data_directories, "the data was archived"
        assert run.rc != 0, run.output
        assert f"data is on master-us-east-1b ({survivor.instance.id}) in /mnt/etcd-main/data" in run.output
        assert not list_target_ids(lab)

        recover_as_documented(lab, survivor)
        if migrates_after_recovery:
            run_migration(lab)
            assert_voters(lab, 3)
            assert list_target_ids(lab) == {host.instance.id for host in list_running_hosts(lab)}
        else:
            assert list_target_ids(lab) == {survivor.instance.id}
            lab.observer.allow_violations("leftovers")  # The killed run's lock.
        for host in list_running_hosts(lab):
            if host.instance.id in list_target_ids(lab):
                items = yaml.safe_load(host.request_api("/api/v1/namespaces/default/configmaps"))["items"]
                assert sum(item["metadata"]["name"].startswith("before-") for item in items) == 20


@pytest.mark.exhaustive
def test_etcd_manager_gives_two_nodes_in_one_zone_their_own_volumes():
    zones = [ZONES[0], ZONES[1], ZONES[1]]
    with start_hosts_lab("etcd-manager", zones=ZONES[:2]) as lab:
        with write_in_background(lab) as writers:
            run_migration_with_one_kill(lab, "CreateVolume", zones=zones, allow_shared_zone=True)
        assert_voters(lab, 3)
        volume_tags = {}
        for volume in lab.cloud.volumes.values():
            [attachment] = volume["Attachments"]
            group = lab.cloud.instances[attachment["InstanceId"]].tags["kops.k8s.io/instancegroup"]
            volume_tags.setdefault(group, []).extend(
                tag["Value"] for tag in volume["Tags"] if "k8s.io/etcd/" in tag["Key"]
            )
        assert volume_tags == {
            "control-plane-us-east-1a": ["a/a,b,b-2"] * 2,
            "control-plane-us-east-1b": ["b/a,b,b-2"] * 2,
            "control-plane-us-east-1b-2": ["b-2/a,b,b-2"] * 2,
        }
        assert not any(get_own_tags(lab, name) for name in lab.cloud.groups)
        assert_dead_member_is_reported(lab, "events", "events", zones=zones, allow_shared_zone=True)
        assert_survives_loss_of_first_host(lab, writers)

        members = lab.control_plane_hosts.hosts[1].etcd["main"].list_members()
        replacement = replace_host(lab, lab.control_plane_hosts.first_host)
        wait_until(replacement.etcd["main"].is_serving)
        assert replacement.etcd["main"].list_members() == members, "the member's name and data outlive its instance"
        assert not writers["main"].find_lost_keys(replacement.etcd["main"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("hosts", ["control_plane", ""])
def test_run_waits_while_etcd_waits_for_its_second_voter(hosts):
    with start_hosts_lab("etcd-manager") as lab:
        first = lab.control_plane_hosts.first_host
        lab.control_plane_hosts.is_pulling_image = lambda host, pod: host is not first
        killed = start_migration(lab, control_plane_hosts=hosts)
        wait_until(lambda: len(first.etcd["main"].list_members()) == 2, timeout=120)
        killed.kill()
        run = start_migration(lab, control_plane_hosts=hosts)
        run.wait_for_output("waiting for", 90)
        lab.control_plane_hosts.is_pulling_image = lambda host, pod: False
        assert run.wait(300).rc == 0, run.output
        assert_voters(lab, 3)


@pytest.mark.exhaustive
def test_kubeadm_joins_one_host_at_a_time_and_resumes_a_killed_join():
    with start_hosts_lab("kubeadm") as lab:
        with write_in_background(lab) as writers:
            run_migration_with_one_kill(lab, "added the learner", user_data=INSTALL_ONLY_USER_DATA)
        assert_migrated(lab)
        assert writers["main"].longest_stall <= 2
        assert get_group_user_data(lab, "master-us-east-1a") == INSTALL_ONLY_USER_DATA
        for host in lab.control_plane_hosts.hosts[1:]:
            assert "--cloud-provider=external" in host.resolve_path("/var/lib/kubelet/kubeadm-flags.env").read_text()
            assert not host.resolve_path("/etc/kubernetes/nodeops-join").exists()
        assert lab.control_plane_hosts.hosts[2].instance.user_data.decode().strip() == INSTALL_ONLY_USER_DATA.strip()
        kubeadm_output = "".join(path.read_text() for path in lab.directory.glob("hosts/*/kubeadm.log"))
        keys = re.findall(r"^[0-9a-f]{64}$", kubeadm_output, re.MULTILINE)
        tokens = re.findall(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b", kubeadm_output)
        assert keys and tokens and "install-packages" not in lab.runs[-1].output
        assert not any(secret in run.output for secret in keys + tokens for run in lab.runs)
        assert_dead_member_is_reported(lab, "main", "etcd.yaml")
        assert_survives_loss_of_first_host(lab, writers)


@pytest.mark.exhaustive
@pytest.mark.parametrize("provisioner", ["static-pods", "etcd-manager", "kubeadm"])
def test_migration_resumes_after_a_kill_at_every_step(provisioner):
    with start_hosts_lab(provisioner) as lab:
        with write_in_background(lab) as writers:
            assert run_migration_with_kills(lab, WriteSelector()) >= 12
        assert_voters(lab, 3)
        with lab.observer.assert_no_writes():
            assert run_migration(lab).stats["changed"] == 0
        assert_survives_loss_of_first_host(lab, writers)


@pytest.mark.exhaustive
@pytest.mark.parametrize("provisioner", ["static-pods", "kubeadm"])
def test_nodes_replaced_during_and_after_the_migration_are_joined(provisioner):
    with start_hosts_lab(provisioner) as lab:
        first = lab.control_plane_hosts.first_host
        with write_in_background(lab) as writers:
            lab.control_plane_hosts.is_pulling_image = lambda host, pod: host is not first
            killed = start_migration(lab, ready_timeout=8)
            wait_until(
                lambda: all(len(first.etcd[name].list_members()) == 2 for name in lab.control_plane_hosts.clusters),
                timeout=120,
            )
            killed.wait()
            replace_host(lab, next(host for host in list_running_hosts(lab) if host.instance.zone == ZONES[1]))
            lab.control_plane_hosts.is_pulling_image = lambda host, pod: False
            with lab.observer.assert_no_writes():
                assert "remove the learner at" in run_migration(lab, check=True).output
            run_migration(lab)
        assert_voters(lab, 3)
        assert_replacement_joins_only_in_the_next_run(lab, writers)

        replace_host(lab, list_running_hosts(lab)[0])
        assert run_migration_with_kills(lab, WriteSelector()) >= 4
        assert_voters(lab, 3)
        assert list_target_ids(lab) == {host.instance.id for host in list_running_hosts(lab)}
        with lab.observer.assert_no_writes():
            assert run_migration(lab).stats["changed"] == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("provisioner", ["static-pods", "etcd-manager"])
def test_migration_to_five_nodes(provisioner):
    zones = [f"us-east-1{letter}" for letter in "abcdf"]
    with start_hosts_lab(provisioner, zones=zones) as lab:
        with write_in_background(lab) as writers:
            run_migration(lab, zones=zones)
        assert_voters(lab, 5)
        assert_survives_loss_of_first_host(lab, writers)


@pytest.mark.exhaustive
def test_kops_with_static_pods_gets_members_and_volumes_but_no_member_count():
    with start_hosts_lab("static-pods", kops=True) as lab:
        with write_in_background(lab) as writers:
            run_migration(lab)
        assert_voters(lab, 3)
        config = yaml.safe_load(lab.store.get(f"{lab.cluster.config_base}/config"))
        assert [len(etcd["etcdMembers"]) for etcd in config["spec"]["etcdClusters"]] == [3, 3]
        assert len(lab.cloud.volumes) == 6
        assert not any("backups/" in call.target for call in lab.calls.writes if call.service == "s3")
        assert_survives_loss_of_first_host(lab, writers)
