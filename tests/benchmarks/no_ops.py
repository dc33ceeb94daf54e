"""Runs that change nothing, compared with the same runs with amazon.aws."""

from functools import partial

from tests.lab import IMAGE, ZONES, Group

from .measure import measure_medians, measure_playbook, write_playbook

GROUP_SIZE, INSTANCE_TYPE = 3, "t3.medium"


def build_manifest(name):
    spec = {"role": "Node", "image": IMAGE, "machineType": INSTANCE_TYPE, "minSize": GROUP_SIZE, "maxSize": GROUP_SIZE}
    return {
        "apiVersion": "kops.k8s.io/v1alpha2",
        "kind": "InstanceGroup",
        "metadata": {"name": name},
        "spec": spec | {"subnets": list(ZONES)},
    }


def build_peer_tasks(lab, cluster, name):
    """The template task must name every field, or it makes a new version each time."""
    data = lab.get_launch_data(name)
    template = {
        "name": name,
        "image_id": IMAGE,
        "instance_type": INSTANCE_TYPE,
        "key_name": data["KeyName"],
        "user_data": data["UserData"],
        "security_group_ids": data["SecurityGroupIds"],
        "block_device_mappings": [{"device_name": "/dev/sda1", "ebs": {"volume_size": 40, "volume_type": "gp3"}}],
    }
    group = {
        "name": name,
        "min_size": GROUP_SIZE,
        "max_size": GROUP_SIZE,
        "launch_template": {"launch_template_name": name, "version": "$Latest"},
        "vpc_zone_identifier": list(cluster.subnets.values()),
    }
    return [("amazon.aws.ec2_launch_template", template), ("amazon.aws.autoscaling_group", group)]


def benchmark_no_op(count, lab, options):
    names = [f"nodes-{number}" for number in range(count)]
    # With no instance profile, which amazon.aws would look up in IAM.
    plain = lab.create_plain_cluster(*(Group(name, GROUP_SIZE, data={"IamInstanceProfile": None}) for name in names))
    kops = lab.create_kops_cluster(*(Group(name, GROUP_SIZE) for name in names))
    arguments = {"definition": list(map(build_manifest, names))}
    if count == 1:
        arguments = {"name": names[0], "image": IMAGE, "machine_type": INSTANCE_TYPE, "subnets": ZONES}
        arguments |= {"min_size": GROUP_SIZE, "max_size": GROUP_SIZE}
    plays = {"an empty play": write_playbook(lab)}
    if options.peer:
        tasks = [task for name in names for task in build_peer_tasks(lab, plain, name)]
        plays["amazon.aws, template and group"] = write_playbook(lab, *tasks)
        plays["amazon.aws, group alone"] = write_playbook(lab, *tasks[1::2])
    for label, cluster in (("plain", plain), ("kops", kops)):
        task = ("nodeops.aws.instance_group", {"cluster": cluster.name, **arguments})
        plays[f"instance_group, {label}"] = write_playbook(lab, task)
    for path in plays.values():  # Each tool's first run may normalize the groups.
        measure_playbook(lab, options, path)
    for label, metrics in zip(plays, measure_medians(lab, options, plays.values()), strict=True):
        yield f"{label} {metrics}"


BENCHMARKS = {"no-op": partial(benchmark_no_op, 1), "no-op-20": partial(benchmark_no_op, 20)}
