"""What IAM checks for each call, from the Service Authorization Reference and the "API permissions" pages."""

from ..calls import ApiError
from .iam_policy import Access
from .responses import ACCOUNT, REGION, format_arn, parse_tags

_PREFIXES = {"elb": "elasticloadbalancing", "elbv2": "elasticloadbalancing", "service-quotas": "servicequotas"}
_ACTIONS = {
    "ListObjectsV2": "ListBucket",
    "HeadObject": "GetObject",
    "DeleteObjects": "DeleteObject",
    "GetBucketEncryption": "GetEncryptionConfiguration",
    # The lab records the start and the end of a multipart upload as PostObject.
    **dict.fromkeys(("CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload", "PostObject"), "PutObject"),
}
_READ_PREFIXES = ("Describe", "Get", "List")
DEPENDENT_READS = {
    ("autoscaling", "CreateLaunchConfiguration"): (
        "ec2:DescribeImages",
        "ec2:DescribeInstanceAttribute",
        "ec2:DescribeInstances",
        "ec2:DescribeKeyPairs",
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeSpotInstanceRequests",
        "ec2:DescribeVpcClassicLink",
    ),
    ("elb", "DeregisterInstancesFromLoadBalancer"): ("ec2:DescribeClassicLinkInstances", "ec2:DescribeInstances"),
    ("elb", "DescribeInstanceHealth"): ("ec2:DescribeClassicLinkInstances", "ec2:DescribeInstances"),
    ("elb", "DescribeLoadBalancers"): ("ec2:DescribeSecurityGroups",),
    ("elb", "RegisterInstancesWithLoadBalancer"): (
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeClassicLinkInstances",
        "ec2:DescribeInstances",
        "ec2:DescribeVpcClassicLink",
    ),
    ("elbv2", "RegisterTargets"): (
        "ec2:DescribeInstances",
        "ec2:DescribeInternetGateways",
        "ec2:DescribeSubnets",
        "ec2:DescribeVpcs",
    ),
}


def get_iam_action(service, operation):
    return f"{_PREFIXES.get(service, service)}:{_ACTIONS.get(operation, operation)}"


def list_accesses(cloud, call):
    """A resource that does not exist is omitted, so that the service reports it."""
    action, params = get_iam_action(call.service, call.action), call.params
    yield from map(Access, DEPENDENT_READS.get((call.service, call.action), ()))
    match call.service:
        case "s3":
            key = "" if action in ("s3:ListBucket", "s3:GetEncryptionConfiguration") else f"/{params['Key']}"
            yield Access(action, f"arn:aws:s3:::{params['Bucket']}{key}")
        case "ssm":
            yield from (Access(action, _format_parameter_arn(name)) for name in params.get("Names") or [params["Name"]])
        case "iam" if "InstanceProfileName" in params:
            yield Access(action, _format_iam_arn(f"instance-profile/{params['InstanceProfileName']}"))
        case "iam":
            yield Access(action, params.get("PolicySourceArn") or _format_iam_arn(f"role/{params['RoleName']}"))
        case "sts":
            pass  # GetCallerIdentity needs no permission.
        case _ if call.action.startswith(_READ_PREFIXES):
            yield Access(action)
        case "autoscaling":
            yield from _list_auto_scaling_accesses(cloud, action, params)
        case "ec2":
            yield from _list_ec2_accesses(cloud, action, params)
        case _:
            classic_arn = format_arn("elasticloadbalancing", f"loadbalancer/{params.get('LoadBalancerName')}")
            yield Access(action, params.get("TargetGroupArn", classic_arn))


def list_template_accesses(cloud, call):
    """Auto Scaling tries each launch template that a call names, in a dry run with the caller's identity."""
    if call.service != "autoscaling":
        return
    mixed = call.params.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    references = (entry.get("LaunchTemplateSpecification") for entry in (mixed, *mixed.get("Overrides", ())))
    for reference in filter(None, (call.params.get("LaunchTemplate"), *references)):
        try:
            data = cloud.get_version(reference)["LaunchTemplateData"]
        except ApiError:
            continue
        yield from _list_launch_accesses(data)


def _list_auto_scaling_accesses(cloud, action, params):
    for role in filter(None, _list_auto_scaling_roles(params)):
        yield Access("iam:PassRole", role, {"iam:PassedToService": "autoscaling.amazonaws.com"})
    if action.endswith("LaunchConfiguration"):
        name = params["LaunchConfigurationName"]
        yield Access(action, format_arn("autoscaling", f"launchConfiguration:id:launchConfigurationName/{name}"))
        yield from _list_profile_accesses(params.get("IamInstanceProfile"))
    elif action == "autoscaling:CreateAutoScalingGroup":
        context = _build_tag_context("RequestTag", parse_tags(params.get("Tags", ())))
        yield Access(action, _format_group_arn(params["AutoScalingGroupName"]), context)
    else:
        instance = cloud.instances.get(params.get("InstanceId"))
        names = {params.get("AutoScalingGroupName"), instance and instance.group and instance.group.name}
        for name in (names | {tag["ResourceId"] for tag in params.get("Tags", ())}) & cloud.groups.keys():
            yield Access(
                action, _format_group_arn(name), _build_tag_context("ResourceTag", cloud.groups[name].tag_values)
            )


def _list_auto_scaling_roles(params):
    """The default service-linked role needs no permission."""
    if not params.get("ServiceLinkedRoleARN", "").endswith("/AWSServiceRoleForAutoScaling"):
        yield params.get("ServiceLinkedRoleARN")
    yield from (hook.get("RoleARN") for hook in (params, *params.get("LifecycleHookSpecificationList", ())))


def _list_ec2_accesses(cloud, action, params):
    yield from _list_image_accesses(params.get("LaunchTemplateData", {}))
    if action == "ec2:RunInstances":
        yield from _list_launch_accesses(params)
    elif resource_type := {"ec2:CreateLaunchTemplate": "launch-template", "ec2:CreateVolume": "volume"}.get(action):
        yield from _list_creation_accesses(action, resource_type, params)
    else:
        template_ids = [
            key
            for key, template in cloud.templates.items()
            if params.get("LaunchTemplateName") == template.fields["LaunchTemplateName"]
        ]
        ids = [*params.get("Resources", ()), *params.get("InstanceIds", ()), params.get("LaunchTemplateId")]
        if not any(ids) and "LaunchTemplateName" not in params:
            raise NotImplementedError(f"The lab does not know the resources of {action}.")
        for resource_id in filter(None, ids + template_ids):
            if resource := _find_ec2_resource(cloud, resource_id):
                arn = format_arn("ec2", f"{resource[0]}/{resource_id}")
                yield Access(action, arn, _build_tag_context("ResourceTag", resource[1]))


def _find_ec2_resource(cloud, resource_id):
    """Return its type and its tags."""
    if resource_id in cloud.instances:
        return "instance", cloud.instances[resource_id].tags
    if resource_id in cloud.templates:
        return "launch-template", parse_tags(cloud.templates[resource_id].fields.get("Tags", ()))
    tables = {"volume": cloud.volumes, "subnet": cloud.subnets, "security-group": cloud.security_groups}
    matches = ((kind, table[resource_id]) for kind, table in tables.items() if resource_id in table)
    return next(((kind, parse_tags(resource.get("Tags", ()))) for kind, resource in matches), None)


def _list_creation_accesses(action, resource_type, params):
    """Tags that are given at creation need ec2:CreateTags too."""
    tags_by_type = {entry["ResourceType"]: parse_tags(entry["Tags"]) for entry in params.get("TagSpecifications", ())}
    context = _build_tag_context("RequestTag", tags_by_type.get(resource_type, {}))
    yield Access(action, format_arn("ec2", f"{resource_type}/*"), context)
    for kind, tags in tags_by_type.items():
        context = _build_tag_context("RequestTag", tags) | {"ec2:CreateAction": action.partition(":")[2]}
        yield Access("ec2:CreateTags", format_arn("ec2", f"{kind}/*"), context)


def _list_launch_accesses(data):
    yield from _list_creation_accesses("ec2:RunInstances", "instance", data)
    for kind in ("launch-template", "network-interface", "security-group", "subnet", "volume"):
        yield Access("ec2:RunInstances", format_arn("ec2", f"{kind}/*"))
    yield Access("ec2:RunInstances", f"arn:aws:ec2:{REGION}::image/*")
    yield from _list_image_accesses(data)
    profile = data.get("IamInstanceProfile", {})
    yield from _list_profile_accesses(profile.get("Arn") or profile.get("Name"))


def _list_image_accesses(data):
    if (image := data.get("ImageId", "")).startswith("resolve:ssm:"):
        yield Access("ssm:GetParameters", _format_parameter_arn(image.removeprefix("resolve:ssm:")))


def _list_profile_accesses(profile):
    """In the lab, an instance profile holds the role of the same name."""
    if profile:
        role = _format_iam_arn(f"role/{profile.rpartition('/')[2]}")
        yield Access("iam:PassRole", role, {"iam:PassedToService": "ec2.amazonaws.com"})


def _build_tag_context(kind, tags):
    return {f"aws:{kind}/{key}": value for key, value in tags.items()}


def _format_group_arn(name):
    return format_arn("autoscaling", f"autoScalingGroup:id:autoScalingGroupName/{name}")


def _format_iam_arn(resource):
    return f"arn:aws:iam::{ACCOUNT}:{resource}"


def _format_parameter_arn(name):
    """A public parameter belongs to no account."""
    account = "" if name.startswith("/aws/service/") else ACCOUNT
    return f"arn:aws:ssm:{REGION}:{account}:parameter/{name.removeprefix('/')}"
