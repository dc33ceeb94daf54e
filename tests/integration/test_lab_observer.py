"""The observer detects each kind of violation, and reports none for a correct rollout."""

import pytest

from tests.lab import ZONES, Group
from tests.lab.kube.client import KubernetesError, is_workload


class Operator:
    """Performs the steps of a rollout with the product's credentials."""

    def __init__(self, lab):
        self.lab, self.kube, self.aws = lab, lab.api.kube, lab.get_client("autoscaling", as_product=True)
        lab.create_plain_cluster(Group("nodes", 2, min_size=1, zones=ZONES[:1]))
        lab.workloads.create_daemon_set("agent", wait=False)
        lab.workloads.create_deployment("web", 4)
        self.first, self.second = lab.list_instances()

    def update_group(self, **sizes):
        self.aws.update_auto_scaling_group(AutoScalingGroupName="nodes", **sizes)
        self.lab.wait_until_idle()

    def patch_node_spec(self, instance, **spec):
        self.kube.patch(f"nodes/{instance.node_name}", {"spec": spec})

    def list_pod_names(self, instance):
        pods = self.lab.kube.list("pods", fieldSelector=f"spec.nodeName={instance.node_name}")
        return [pod["metadata"]["name"] for pod in pods if is_workload(pod)]

    def drain_node(self, instance):
        def evict_pods():
            for name in (names := self.list_pod_names(instance)):
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
                try:
                    self.kube.create(f"namespaces/default/pods/{name}/eviction", eviction)
                except KubernetesError as error:
                    assert error.status in (404, 429)
            return not names

        self.patch_node_spec(instance, unschedulable=True)
        self.lab.wait_until(evict_pods, "the drain")

    def terminate_instance(self, instance, decrement=False):
        self.aws.terminate_instance_in_auto_scaling_group(
            InstanceId=instance.id, ShouldDecrementDesiredCapacity=decrement
        )
        self.lab.wait_until_idle()

    def assert_violations(self, *kinds):
        """Assert that exactly these kinds were recorded and that they fail `check`, then allow them."""
        observer = self.lab.observer
        assert {kind for kind, _ in observer.list_violations()} == set(kinds)
        with pytest.raises(AssertionError, match=kinds[0]):
            observer.check()
        observer.allow_violations(*kinds)


@pytest.fixture
def operator(lab):
    lab.timings.boot = 0.1
    return Operator(lab)


def test_correct_rollout_has_no_violation(lab, operator):
    lab.observer.expect_limits(max_surge=1)
    operator.update_group(MaxSize=3, DesiredCapacity=3)
    operator.patch_node_spec(operator.second, taints=[{"key": "old", "effect": "PreferNoSchedule"}])
    operator.drain_node(operator.first)
    operator.terminate_instance(operator.first)
    operator.drain_node(operator.second)
    operator.terminate_instance(operator.second, decrement=True)
    operator.update_group(MaxSize=2)
    assert lab.observer.list_violations() == []
    assert (lab.observer.moves, lab.observer.moved_twice) == ({"web": 4}, [])
    assert "Most instances: 3 (2 at the start)\nFewest Ready, schedulable nodes: 2" in lab.observer.format_summary()


def test_terminating_an_undrained_instance(operator):
    operator.terminate_instance(operator.first)
    operator.assert_violations("undrained", "disruption")


def test_scale_in_by_aws_terminates_an_undrained_instance(lab, operator):
    lab.observer.allow_changes("DesiredCapacity")
    operator.update_group(DesiredCapacity=1)
    operator.assert_violations("undrained", "disruption")


def test_injected_failure_is_not_attributed_to_the_product(lab, operator):
    lab.observer.expect_limits()
    lab.failures.reclaim_instance(operator.first)
    lab.wait_until_idle()
    assert operator.first.state == "terminated"
    assert len(lab.list_nodes()) == 2
    assert lab.observer.list_violations() == []


def test_exceeding_max_surge(lab, operator):
    lab.observer.expect_limits(max_surge=1)
    operator.update_group(MaxSize=4, DesiredCapacity=4)
    operator.assert_violations("surge", "sizes")


def test_default_surge_limit_applies_without_a_declaration(operator):
    operator.update_group(MaxSize=4, DesiredCapacity=4)
    assert {kind for kind, _ in operator.lab.observer.list_violations()} == {"sizes"}
    operator.update_group(MaxSize=5, DesiredCapacity=5)
    operator.assert_violations("surge", "sizes")


@pytest.mark.changes("MaxSize", "DesiredCapacity")
def test_declared_growth_is_not_surge(lab, operator):
    operator.update_group(MaxSize=4, DesiredCapacity=4)
    assert lab.observer.list_violations() == []
    operator.aws.suspend_processes(AutoScalingGroupName="nodes", ScalingProcesses=["AZRebalance"])
    operator.update_group(MaxSize=9, DesiredCapacity=9)
    operator.assert_violations("surge", "leftovers")


@pytest.mark.changes("MaxSize")
def test_waiver_covers_only_the_named_setting(lab, operator):
    operator.update_group(MinSize=0, MaxSize=3)
    assert lab.observer.list_violations() == [("sizes", "nodes has MinSize off by -1")]
    operator.assert_violations("sizes")


def test_draining_before_the_replacement_is_ready(lab, operator):
    lab.observer.expect_limits(max_surge=1)
    operator.drain_node(operator.first)
    operator.patch_node_spec(operator.first, unschedulable=None)
    operator.assert_violations("unavailable")


def test_pods_that_move_twice_are_counted(lab, operator):
    operator.drain_node(operator.first)
    operator.patch_node_spec(operator.first, unschedulable=None)
    operator.drain_node(operator.second)
    operator.patch_node_spec(operator.second, unschedulable=None)
    lab.wait_until_idle()
    assert (lab.observer.moves["web"], len(lab.observer.moved_twice)) == (6, 2)


def test_deleting_pods_violates_their_disruption_budget(lab, operator):
    lab.timings.pod_start = 0.5
    for name in operator.list_pod_names(operator.first):
        operator.kube.delete(f"namespaces/default/pods/{name}")
    lab.wait_until_idle()
    operator.assert_violations("deleted", "disruption")


def test_surging_or_losing_too_much_of_the_control_plane(lab):
    lab.create_plain_cluster(Group("control-plane", 3, max_size=4, role="control-plane"))
    lab.get_client("autoscaling", as_product=True).set_desired_capacity(
        AutoScalingGroupName="control-plane", DesiredCapacity=4
    )
    for instance in lab.list_instances("control-plane")[:2]:
        lab.api.kube.patch(f"nodes/{instance.node_name}", {"spec": {"unschedulable": True}})
    lab.wait_until_idle()
    assert {"surge", "unavailable"} <= {kind for kind, _ in lab.observer.list_violations()}
    lab.observer.allow_violations("surge", "unavailable", "leftovers")


def test_a_write_during_a_preview(lab, operator, tmp_path):
    lab.permissions.allow("ssm:PutParameter")
    script = "import boto3; boto3.client('ssm').put_parameter(Name='x', Value='y')"
    playbook = tmp_path / "write-in-check-mode.yml"
    playbook.write_text(f"""
        - hosts: localhost
          gather_facts: false
          tasks:
            - command: python -c "{script}"
              check_mode: false
    """)
    run = lab.run_playbook(playbook, check=True)
    assert (run.rc, run.stats["changed"]) == (0, 1), run.output
    operator.assert_violations("preview")


def test_a_second_run_that_writes(lab, operator):
    with lab.observer.assert_no_writes():
        operator.aws.describe_auto_scaling_groups()
        operator.kube.list("nodes")
    with pytest.raises(AssertionError, match="UpdateAutoScalingGroup nodes"), lab.observer.assert_no_writes():
        operator.update_group(MaxSize=2)


def test_a_change_to_a_field_that_was_not_named(lab, operator):
    with lab.observer.assert_only_changes("DefaultCooldown"):
        operator.update_group(DefaultCooldown=10)
    with (
        pytest.raises(AssertionError, match="HealthCheckGracePeriod"),
        lab.observer.assert_only_changes("DefaultCooldown"),
    ):
        operator.update_group(DefaultCooldown=20, HealthCheckGracePeriod=5)


def test_every_unreverted_change_is_reported(lab, operator):
    group, node = {"AutoScalingGroupName": "nodes"}, operator.first.node_name
    lab.get_client("autoscaling").suspend_processes(**group, ScalingProcesses=["ScheduledActions"])
    operator.update_group(MaxSize=5)
    operator.aws.resume_processes(**group)
    operator.aws.suspend_processes(**group, ScalingProcesses=["AZRebalance"])
    operator.aws.set_instance_protection(**group, InstanceIds=[operator.first.id], ProtectedFromScaleIn=True)
    operator.patch_node_spec(operator.first, unschedulable=True, taints=[{"key": "old", "effect": "PreferNoSchedule"}])
    labels = {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}
    operator.kube.patch(f"nodes/{node}", {"metadata": {"annotations": {"note": "x"}, "labels": labels}})
    for resource, name in (("configmaps", "roll"), ("configmaps", "rollback"), ("leases", "lock")):
        operator.kube.create(f"namespaces/kube-system/{resource}", {"metadata": {"name": f"nodeops-{name}-nodes"}})
    lab.kube.patch(f"nodes/{operator.second.node_name}", {"spec": {"unschedulable": True}})

    assert sorted(message.partition(" is ")[0] for _, message in lab.observer.list_violations()) == [
        "configmaps/nodeops-roll-nodes",
        f"{node}: annotation note",
        f"{node}: cordon",
        f"{node}: label node.kubernetes.io/exclude-from-external-load-balancers",
        f"{node}: taint old:PreferNoSchedule",
        "leases/nodeops-lock-nodes",
        "nodes has MaxSize off by +3",
        f"nodes: protected {operator.first.id}",
        "nodes: suspended AZRebalance",
        "nodes: suspended ScheduledActions",
    ]
    operator.assert_violations("leftovers", "sizes")


def test_terminating_before_a_volume_has_detached(lab, operator):
    lab.timings.detach = 5  # Longer than the rest of the drain takes under CPU load.
    lab.workloads.create_stateful_set("db", 1, zones=ZONES[:1])
    [attachment] = lab.kube.list("volumeattachments")
    attached_instance = lab.get_instance(attachment["spec"]["nodeName"])
    operator.drain_node(attached_instance)
    operator.terminate_instance(attached_instance)
    operator.assert_violations("attached")
    [attachment] = lab.kube.list("volumeattachments")
    assert attachment["spec"]["nodeName"] == lab.kube.get("namespaces/default/pods/db-0")["spec"]["nodeName"]


@pytest.mark.parametrize(("replicas", "expected"), [(1, "0 Ready pods, and needs 1"), (3, "1 Ready pods, and needs 2")])
def test_evicting_a_workload_without_a_budget_at_once_is_an_outage(lab, operator, replicas, expected):
    lab.workloads.create_deployment("api", replicas, max_unavailable=None)
    lab.timings.pod_start = 0.5
    for pod in lab.kube.list("pods", labelSelector="app=api"):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        operator.kube.create(f"namespaces/default/pods/{name}/eviction", eviction)
    lab.wait_until_idle()
    assert ("outage", f"api fell to {expected}") in lab.observer.list_violations()
    operator.assert_violations("outage")


def test_leaving_a_pod_released_or_editing_its_deployment(lab, operator):
    pod = lab.kube.list("pods", labelSelector="app=web")[0]["metadata"]
    release = {
        "labels": {"pod-template-hash": None},
        "annotations": {"nodeops.aws/surge": pod["labels"]["pod-template-hash"]},
    }
    operator.kube.patch(f"namespaces/default/pods/{pod['name']}", {"metadata": release})
    operator.kube.patch("namespaces/default/deployments/web", {"spec": {"replicas": 5}})
    lab.wait_until_idle()
    operator.assert_violations("leftovers", "edited")
