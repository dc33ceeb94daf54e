"""Compares the shipped permissions with the source. Every other integration test runs under them."""

import ast
import functools
import json

import botocore.session
import pytest
import yaml
from botocore import xform_name

from tests.integration.group_calls import assert_changed
from tests.integration.test_launch_config import run_launch_config
from tests.lab import IMAGE, NEWER_IMAGE, Group, permissions
from tests.lab.aws.iam_accesses import DEPENDENT_READS, get_iam_action
from tests.lab.aws.iam_policy import Access, is_allowed
from tests.lab.binaries import CHECKOUT

SERVICES = ("autoscaling", "cloudwatch", "ec2", "elb", "elbv2", "iam", "s3", "ssm", "service-quotas", "sts")
# AWS checks these for other calls, though nothing calls them.
IMPLICIT_ACTIONS = {"iam:PassRole", "ssm:GetParameters"}.union(*DEPENDENT_READS.values())
MAX_POLICY_LENGTH = 6144  # IAM's quota for a managed policy, without whitespace


@functools.cache
def get_operations(service):
    return {xform_name(name): name for name in botocore.session.Session().get_service_model(service).operation_names}


def find_actions(source):
    """Yield an action for each string that is an operation of the preceding service name, or of any in the file."""
    tree = ast.parse(source)
    strings = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    texts = [node.value for node in sorted(strings, key=lambda node: (node.lineno, node.col_offset))]
    for previous_text, text in zip(["", *texts], texts, strict=False):
        for service in [previous_text] if previous_text in SERVICES else set(SERVICES) & set(texts):
            if text in get_operations(service):
                yield get_iam_action(service, get_operations(service)[text])


def find_product_actions():
    return {action for path in CHECKOUT.glob("plugins/**/*.py") for action in find_actions(path.read_text())}


def list_backup_actions():
    statements = json.loads(permissions.read_policy_file("iam-backup.json"))["Statement"]
    return {action for statement in statements for action in statement["Action"]}


def is_read(action):
    return action.partition(":")[2].startswith(("Describe", "Get", "List"))


def test_the_full_and_backup_policies_allow_what_the_source_calls_and_no_more():
    assert permissions.list_allowed_actions("full") | list_backup_actions() == find_product_actions() | IMPLICIT_ACTIONS


def test_the_preview_policy_allows_the_reads_of_the_source_and_no_more():
    dependencies = (actions for call, actions in DEPENDENT_READS.items() if is_read(get_iam_action(*call)))
    assert permissions.list_allowed_actions("preview") | set(filter(is_read, list_backup_actions())) == set(
        filter(is_read, find_product_actions())
    ).union(*dependencies)


def test_the_full_policy_fits_in_a_managed_policy_with_long_names():
    document = {"Version": "2012-10-17", "Statement": permissions.load_statements("full", "c" * 50, "b" * 50)}
    assert len(json.dumps(document, separators=(",", ":"))) <= MAX_POLICY_LENGTH


@pytest.mark.parametrize("variant", permissions.POLICY_VARIANTS)
@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("prod/config", True),
        ("prod/manifests/etcd/main-control-plane-us-east-1b.yaml", True),
        ("prod/backups/etcd/main/control/etcd-cluster-spec", True),
        ("prod/backups/etcd/main/2026-01-01T00:00:00Z-000001/etcd.backup.gz", False),
        ("prod/pki/private/kubernetes-ca/keyset.yaml", False),
        ("prod/secrets/dockerconfig", False),
        ("staging/instancegroup/nodes", False),
    ],
)
def test_no_policy_reaches_keys_backups_or_another_cluster(variant, key, expected):
    statements = permissions.load_statements(variant, "prod", "state")
    assert is_allowed(statements, Access("s3:GetObject", f"arn:aws:s3:::state/{key}")) is expected


def test_only_launches_launch_configurations_and_targets_are_writable_without_the_cluster_tag():
    """The request carries the tag, so this also shows that it cannot be added to an existing resource."""
    statements = permissions.load_statements("full", "prod")
    context = {"aws:ResourceTag/kubernetes.io/cluster/staging": "", "aws:RequestTag/kubernetes.io/cluster/prod": ""}
    writes = (action for action in permissions.list_allowed_actions("full") if not is_read(action))
    assert {action for action in writes if is_allowed(statements, Access(action, "arn:aws:other", context))} == {
        "autoscaling:CreateAutoScalingGroup",
        "autoscaling:CreateLaunchConfiguration",
        "autoscaling:DeleteLaunchConfiguration",
        "ec2:CreateLaunchTemplate",
        "ec2:CreateVolume",
        "ec2:RunInstances",
        "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
        "elasticloadbalancing:DeregisterTargets",
        "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
        "elasticloadbalancing:RegisterTargets",
    }


@pytest.mark.parametrize(
    ("role", "service", "expected"),
    [
        ("nodes.prod", "ec2", True),
        ("nodes.prod", "lambda", False),
        ("nodes.staging", "ec2", False),
        ("aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling_ebs", "autoscaling", True),
        ("administrator", "autoscaling", False),
    ],
)
def test_only_node_roles_and_service_linked_roles_can_be_passed(role, service, expected):
    access = Access("iam:PassRole", f"arn:aws:iam::1:role/{role}", {"iam:PassedToService": f"{service}.amazonaws.com"})
    assert is_allowed(permissions.load_statements("full", "prod"), access) is expected


def test_the_preview_role_is_the_read_only_subset():
    reads = {grant for grant in permissions.list_grants("full") if grant.split()[0] in ("get", "list", "watch")}
    assert permissions.list_grants("preview") == reads | {"create selfsubjectaccessreviews"}


def test_no_role_reads_secrets_or_deletes_pods():
    grants = permissions.list_grants("full")
    sensitive_grants = {grant for grant in grants if {"secrets", "*"} & set(grant.split()) or grant == "delete pods"}
    assert sensitive_grants == {"create secrets", "delete secrets"}


def test_secrets_are_written_only_in_kube_public_and_only_the_probe_is_deleted():
    rules = [
        (role["metadata"].get("namespace"), rule["verbs"], rule.get("resourceNames"))
        for role in yaml.safe_load_all(permissions.read_policy_file("rbac-full.yaml"))
        for rule in role.get("rules", ())
        if "secrets" in rule["resources"]
    ]
    assert rules == [("kube-public", ["create"], None), ("kube-public", ["delete"], ["nodeops-admission-probe"])]


def test_a_new_template_gets_the_cluster_tag_and_an_untagged_one_is_denied(aws_lab):
    aws_lab.create_plain_cluster(Group("nodes", 0))
    assert not run_launch_config(aws_lab, name="own", asg="nodes")["failed"]
    assert not run_launch_config(aws_lab, name="own", image=NEWER_IMAGE)["failed"]
    aws_lab.get_client("ec2").create_launch_template(LaunchTemplateName="other", LaunchTemplateData={"ImageId": IMAGE})

    result = run_launch_config(aws_lab, name="other", image=NEWER_IMAGE)

    assert "only on a resource with the tag kubernetes.io/cluster/NAME" in result["msg"]
    assert "launch-template/" in aws_lab.permissions.denials.pop()


def test_load_balancers_of_both_kinds_are_attached_and_detached(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group("nodes", 0))
    created = aws_lab.get_client("elbv2").create_target_group(Name="web", Port=80, Protocol="TCP", VpcId=cluster.vpc)
    arn = created["TargetGroups"][0]["TargetGroupArn"]
    listener = {"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": 80}
    aws_lab.get_client("elb").create_load_balancer(LoadBalancerName="web", Listeners=[listener])
    for entries, expected in [([{"target_group_arn": arn}, {"load_balancer_name": "web"}], [arn, "web"]), ([], [])]:
        assert_changed(aws_lab, cluster, name="nodes", external_load_balancers=entries)
        group = aws_lab.describe_group("nodes")
        assert group["TargetGroupARNs"] + group["LoadBalancerNames"] == expected


def test_a_denied_aws_call_names_the_missing_permission(aws_lab):
    cluster = aws_lab.create_plain_cluster(Group("nodes", 1))
    arguments = {"cluster": cluster.name, "names": ["nodes"], "max_size": 2}

    result = aws_lab.run_module("instance_group", arguments, env={"AWS_ACCESS_KEY_ID": permissions.PREVIEW_KEY})

    assert "Allow autoscaling:UpdateAutoScalingGroup" in result["msg"]
    assert "autoscaling:UpdateAutoScalingGroup" in aws_lab.permissions.denials.pop()


def test_the_preview_role_cannot_roll_and_the_error_names_the_permission(lab):
    cluster = lab.create_plain_cluster(Group("nodes", 1))
    kubeconfig = lab.permissions.create_preview_env()["K8S_AUTH_KUBECONFIG"]

    result = lab.run_module(
        "asg_rolling_update", {"cluster": cluster.name, "replace_all": True, "kubeconfig": kubeconfig}
    )

    assert 'cannot create resource "leases"' in result["msg"]
    assert 'cannot create resource "leases"' in lab.permissions.denials.pop()
    assert [call for call in lab.calls.writes if not call.error] == []
