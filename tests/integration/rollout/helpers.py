"""Setup, runs and assertions that the tests of `asg_rolling_update` and its engine share."""

import json

from tests.lab import NEWER_IMAGE, Group
from tests.lab.aws import load_balancers

CONFIG_MAPS = "namespaces/kube-system/configmaps"
LEASES = "namespaces/kube-system/leases"
EVICT = "create pods/eviction"
TERMINATE = "TerminateInstanceInAutoScalingGroup"
UPDATE_GROUP = "UpdateAutoScalingGroup"
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
ONE_ZONE = ZONES[:1]


def publish_newer_template(lab, *asg_names, **launch_data):
    """Create a newer launch template version for each group, as another tool would."""
    for asg_name in asg_names:
        lab.get_client("ec2").create_launch_template_version(
            LaunchTemplateName=asg_name,
            SourceVersion="$Latest",
            LaunchTemplateData=launch_data or {"ImageId": NEWER_IMAGE},
        )


def create_outdated_cluster(lab, size=3, *, replicas=3, data=None, **group_options):
    """Create a plain cluster with the outdated group `nodes`, and a Deployment `web` with a PodDisruptionBudget."""
    cluster = lab.create_plain_cluster(Group("nodes", size, **group_options))
    if replicas:
        lab.workloads.create_deployment("web", replicas)
    publish_newer_template(lab, "nodes", **(data or {}))
    return cluster


def create_service_load_balancer(lab, registration_delay=0, **service_spec):
    """Create the Service `web` and its classic load balancer, as the cloud controller manager does."""
    service = {"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}], **service_spec}}
    created_spec, elb = lab.kube.create("namespaces/default/services", service)["spec"], lab.get_client("elb")
    listener = {"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": created_spec["ports"][0]["nodePort"]}
    elb.create_load_balancer(LoadBalancerName="web", Listeners=[listener])
    if port := created_spec.get("healthCheckNodePort"):
        check = {"Interval": 10, "Timeout": 5, "UnhealthyThreshold": 2, "HealthyThreshold": 2}
        elb.configure_health_check(LoadBalancerName="web", HealthCheck={"Target": f"HTTP:{port}/healthz", **check})
    load_balancers.register_instance(lab.cloud, ["web"], [instance.id for instance in lab.list_instances()])
    lab.cloud.on_launch.append(
        lambda instance: lab.cloud.clock.call_later(
            registration_delay, load_balancers.register_instance, lab.cloud, ["web"], [instance.id]
        )
    )


def attach_target_group(lab, cluster):
    """Attach a new target group to the group `nodes`, and return its ARN."""
    response = lab.get_client("elbv2").create_target_group(Name="web", Protocol="TCP", Port=80, VpcId=cluster.vpc)
    arn = response["TargetGroups"][0]["TargetGroupArn"]
    lab.get_client("autoscaling").attach_load_balancer_target_groups(
        AutoScalingGroupName="nodes", TargetGroupARNs=[arn]
    )
    return arn


def add_unregistered_instances(lab, asg_name, count):
    """Grow the group to `count` instances. No new one registers a Node."""
    lab.kubelets.is_registration_blocked = lambda instance: instance.group.name == asg_name
    lab.get_client("autoscaling").update_auto_scaling_group(
        AutoScalingGroupName=asg_name, MinSize=0, MaxSize=count, DesiredCapacity=count
    )
    lab.wait_until(
        lambda: [instance.lifecycle for instance in lab.list_instances(asg_name)] == ["InService"] * count,
        "the launches",
    )


def run_rollout(lab, cluster, *, check=False, env=None, **options):
    return lab.run_module(
        "asg_rolling_update", {"cluster": cluster.name, **options}, check=check, diff=True, env=env, timeout=90
    )


def start_rollout(lab, cluster, *, env=None, **options):
    return lab.start_module("asg_rolling_update", {"cluster": cluster.name, **options}, env=env)


def change_group(lab, cluster, *, check=False, env=None, **options):
    return lab.run_module("instance_group", {"cluster": cluster.name, **options}, check=check, env=env)


def assert_success(result):
    assert not result["failed"], result.get("msg")
    return result


def assert_rollout_succeeds(lab, cluster, **options):
    return assert_success(run_rollout(lab, cluster, **options))


def assert_rollout_rejected(lab, cluster, **options):
    """Assert that the preview and the run fail with the same blockers and no write. Return the run's message."""
    with lab.observer.assert_no_writes():
        preview, result = run_rollout(lab, cluster, check=True, **options), run_rollout(lab, cluster, **options)
    assert preview["failed"] and result["failed"], result
    assert preview["blockers"] == result["blockers"]
    return result["msg"]


def hook_nth_call(lab, action, callback, *, nth=1, after=True):
    """Run `callback(call)` at the product's nth `action` request. Return the live list of those requests."""
    matching_calls = []

    def count_call(call):
        if call.action == action:
            matching_calls.append(call)
            if len(matching_calls) == nth:
                callback(call)

    (lab.calls.add_after_hook if after else lab.calls.add_before_hook)(count_call)
    return matching_calls


def kill_at_call(lab, run, action, **hook_options):
    """Send SIGKILL to `run` at an `action` request, and wait for it to exit."""
    hook_nth_call(lab, action, lambda _: run.kill(), **hook_options)
    assert run.wait().killed, run.output


def get_instance_ids(lab, *asg_names):
    return {instance.id for instance in lab.list_instances(*asg_names)}


def are_all_instances_updated(lab, *asg_names):
    return {instance.image for instance in lab.list_instances(*asg_names)} == {NEWER_IMAGE}


def get_pod_node_name(lab, app):
    return next(pod["spec"]["nodeName"] for pod in lab.kube.list("pods", labelSelector=f"app={app}"))


def get_suspended_processes(lab, asg_name="nodes"):
    return {process["ProcessName"] for process in lab.describe_group(asg_name)["SuspendedProcesses"]}


def list_cordoned_nodes(lab):
    return [node["metadata"]["name"] for node in lab.list_nodes() if node["spec"].get("unschedulable")]


def count_healthy_targets(lab, load_balancer="web"):
    return list(load_balancers.get_target_health(lab.cloud, load_balancer).values()).count("healthy")


def list_leases(lab):
    return [lease for lease in lab.kube.list(LEASES) if "nodeops" in lease["metadata"]["name"]]


def patch_lease(lab, patch):
    [lease] = list_leases(lab)
    lab.kube.patch(f"{LEASES}/{lease['metadata']['name']}", patch)


def read_record(lab, kind):
    """Return the ConfigMap name and the content of the only record of this kind."""
    [config_map] = lab.kube.list(CONFIG_MAPS, labelSelector=f"nodeops.aws/record={kind}")
    return config_map["metadata"]["name"], json.loads(config_map["data"]["record"])
