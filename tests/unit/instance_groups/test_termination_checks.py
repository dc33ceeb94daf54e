"""Changes after which Auto Scaling would terminate undrained instances are rejected."""

from datetime import timedelta

from tests.integration.group_calls import (
    assert_changed,
    assert_converges,
    assert_rejected,
    suspend_processes,
)
from tests.lab import Group


def test_replace_unhealthy_is_not_resumed_while_an_instance_is_unhealthy(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=1))
    suspend_processes(aws_lab, "nodes", "ReplaceUnhealthy")
    [instance] = aws_lab.list_instances("nodes")
    instance.healthy = False

    assert instance.id in assert_rejected(aws_lab, cluster, name="nodes", unset=["suspend_processes"])


def test_max_instance_lifetime_below_the_age_of_an_instance_is_rejected(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=2))
    expired, recent = aws_lab.list_instances("nodes")
    expired.launched_at -= timedelta(days=3)

    message = assert_rejected(aws_lab, cluster, name="nodes", max_instance_lifetime="48h")

    assert (expired.id in message, recent.id in message) == (True, False)
    assert_changed(aws_lab, cluster, name="nodes", max_instance_lifetime="96h")


def test_weights_that_put_running_instances_above_capacity_are_rejected(aws_lab):
    policy = {"LaunchTemplate": {"Overrides": [{"InstanceType": "m5.xlarge"}]}}
    cluster = aws_lab.create_plain_cluster(Group(size=2, asg={"MixedInstancesPolicy": policy}))
    options = {"name": "nodes", "machine_types": ["m5.xlarge", "m5.2xlarge"]}

    message = assert_rejected(
        aws_lab, cluster, mixed_instances_policy={"weights": {"m5.xlarge": 4, "m5.2xlarge": 8}}, **options
    )

    assert "would count as 8" in message
    assert_changed(aws_lab, cluster, mixed_instances_policy={"weights": {"m5.xlarge": 1, "m5.2xlarge": 2}}, **options)


def test_load_balancer_attachment_requires_suspended_elb_health_checks(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=1, asg={"HealthCheckType": "ELB"}))
    created = aws_lab.get_client("elbv2").create_target_group(Name="web", Port=80, Protocol="HTTP", VpcId=cluster.vpc)
    arn = created["TargetGroups"][0]["TargetGroupArn"]

    assert "Suspend HealthCheck" in assert_rejected(
        aws_lab, cluster, name="nodes", external_load_balancers=[{"target_group_arn": arn}]
    )
    suspend_processes(aws_lab, "nodes", "HealthCheck")
    unknown = [{"target_group_arn": f"{arn}0"}, {"load_balancer_name": "gone"}]
    assert (
        assert_rejected(aws_lab, cluster, name="nodes", external_load_balancers=unknown).count(
            "There is no load balancer"
        )
        == 2
    )
    assert_converges(aws_lab, cluster, name="nodes", external_load_balancers=[{"target_group_arn": arn}])
    assert aws_lab.describe_group("nodes")["HealthCheckType"] == "ELB"


def test_mixed_policy_requires_a_roll_while_spot_instances_remain(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group(size=1, data={"InstanceMarketOptions": {"MarketType": "spot"}}))
    assert_changed(aws_lab, cluster, name="nodes", unset=["max_price"])

    assert "Set roll" in assert_rejected(aws_lab, cluster, name="nodes", machine_types=["t3.medium", "t3a.medium"])
