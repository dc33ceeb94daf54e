"""A cluster as kops creates it: a state store, and the AWS resources that kops renders from it."""

import json

from ..aws import catalog
from ..aws.autoscaling_extras import METRICS
from ..aws.lifecycle import TERMINATING
from ..aws.responses import format_arn, format_tags
from ..kube.bootstrap import LABEL_TAG
from . import kops_files
from .model import add_group, add_security_group, add_subnet, add_template, encode_base64

# role: stored name, security group, instance profile, root volume size, role tags
_ROLES = {
    "node": ("Node", "nodes", "nodes", 128, ["node"]),
    "control-plane": ("Master", "masters", "masters", 64, ["control-plane", "master"]),
    "bastion": ("Bastion", "bastion", "bastions", 32, ["bastion"]),
}
_ROLE_LABELS = {
    "node": ["node-role.kubernetes.io/node"],
    "control-plane": [
        "node-role.kubernetes.io/control-plane",
        "kops.k8s.io/kops-controller-pki",
        "node.kubernetes.io/exclude-from-external-load-balancers",
    ],
    "bastion": [],
}
_DISTRIBUTION = {
    "onDemandBase": "OnDemandBaseCapacity",
    "onDemandAboveBase": "OnDemandPercentageAboveBaseCapacity",
    "onDemandAllocationStrategy": "OnDemandAllocationStrategy",
    "spotAllocationStrategy": "SpotAllocationStrategy",
    "spotInstancePools": "SpotInstancePools",
}
_RENDERED_FIELDS = {
    "additionalUserData",
    "capacityRebalance",
    "compressUserData",
    "externalLoadBalancers",
    "instanceProtection",
    "kubelet",
    "maxPrice",
    "mixedInstancesPolicy",
    "rootVolumeSize",
    "suspendProcesses",
    # These change nothing in AWS.
    "autoscale",
    "autoscalePriority",
    "manager",
    "rollingUpdate",
}


class KopsClusterBuilder:
    def __init__(self, aws, cluster, groups, zones, extra_spec):
        self._aws, self._cloud, self._cluster, self._groups = aws, aws.cloud, cluster, groups
        self._control_planes = [group for group in groups if group.role == "control-plane"]
        self._ownership_tags = {"KubernetesCluster": cluster.name, f"kubernetes.io/cluster/{cluster.name}": "owned"}
        subnets = [
            add_subnet(self._cloud, cluster, zone, self._format_resource_name(zone) | {"SubnetType": "Public"})
            for zone in zones
        ]
        self._input = kops_files.build_cluster_spec(cluster, subnets, self._control_planes) | extra_spec
        self._spec = kops_files.build_completed_spec(self._input)
        handler = self._spec["nodeTerminationHandler"]
        self._queue_mode = handler["enabled"] and handler.get("enableSQSTerminationDraining", True)
        self._security_groups = {
            name: add_security_group(aws, cluster, f"{name}.{cluster.name}", self._format_resource_name(name))
            for name in sorted({"nodes"} | {_ROLES[group.role][1] for group in groups})
        }

    def _format_resource_name(self, prefix):
        return self._ownership_tags | {"Name": f"{prefix}.{self._cluster.name}"}

    def _put_file(self, key, content):
        self._aws.store.put(f"{self._cluster.config_base}/{key}", content)

    def build(self):
        self._put_file("config", kops_files.build_manifest("Cluster", self._cluster.name, self._input))
        self._put_file("cluster-completed.spec", kops_files.build_manifest("Cluster", self._cluster.name, self._spec))
        self._put_file("kops-version.txt", kops_files.VERSION)
        self._api_target_group = self._create_api_load_balancer()
        for name in kops_files.ETCD_CLUSTERS:
            self._create_etcd_volumes(name)
        for group in self._groups:
            self._create_group(group)

    def _create_api_load_balancer(self):
        name, cluster = self._cluster.name.replace(".", "-")[:27], self._cluster
        identity = format_arn(
            "elasticloadbalancing", f"loadbalancer/net/api-{name}/{self._cloud.generate_id('lb')[4:]}"
        )
        self._cloud.load_balancers[identity] = {
            "LoadBalancerArn": identity,
            "LoadBalancerName": f"api-{name}",
            "DNSName": f"api-{name}.elb.invalid",
            "Type": "network",
            "VpcId": cluster.vpc,
            "State": {"Code": "active"},
            "AvailabilityZones": [{"ZoneName": zone, "SubnetId": subnet} for zone, subnet in cluster.subnets.items()],
        }
        created = self._aws.services["elbv2"].create_target_group(
            f"tcp-{name}", Port=443, Protocol="TCP", VpcId=cluster.vpc, LoadBalancerArns=[identity]
        )
        return created["TargetGroups"][0]["TargetGroupArn"]

    def _create_etcd_volumes(self, name):
        members = sorted(group.zones[0][-1] for group in self._control_planes)
        control = f"backups/etcd/{name}/control"
        self._put_file(
            f"{control}/etcd-cluster-spec", json.dumps({"memberCount": len(members), "etcdVersion": "3.5.21"}, indent=2)
        )
        self._put_file(f"{control}/etcd-cluster-created", "{}")
        for group in self._control_planes:
            member = group.zones[0][-1]
            self._put_file(
                f"manifests/etcd/{name}-{group.name}.yaml", kops_files.build_etcd_manifest(self._cluster, name)
            )
            tags = self._spec.get("cloudLabels", {}) | self._format_resource_name(f"{member}.etcd-{name}")
            tags |= {"k8s.io/role/control-plane": "1", "k8s.io/role/master": "1"}
            tags[f"k8s.io/etcd/{name}"] = f"{member}/{','.join(members)}"
            disk = {"Size": 20, "VolumeType": "gp3", "Iops": 3000, "Throughput": 125, "Encrypted": True}
            specifications = [{"ResourceType": "volume", "Tags": format_tags(tags)}]
            self._aws.services["ec2"].create_volume(specifications, AvailabilityZone=group.zones[0], **disk)

    def _create_group(self, group):
        cluster, spec = self._cluster, _build_group_spec(group)
        prefix = f"{group.name}.masters" if group.role == "control-plane" else group.name
        name = f"{prefix}.{cluster.name}"
        labels = dict.fromkeys(_ROLE_LABELS[group.role], "") | spec["nodeLabels"]
        tags = self._format_resource_name(prefix) | self._build_tags(group, labels)
        taints = list(group.taints)
        if group.role == "control-plane" and not taints:
            taints = ["node-role.kubernetes.io/control-plane=:NoSchedule"]
        config = kops_files.build_node_config(cluster, self._spec, group, spec, labels, taints, self._control_planes)
        stored = kops_files.build_manifest("InstanceGroup", group.name, spec, {"kops.k8s.io/cluster": cluster.name})
        self._put_file(f"instancegroup/{group.name}", stored)
        if group.role != "bastion":
            self._put_file(f"igconfig/{group.role}/{group.name}/nodeupconfig.yaml", config)
        data = self._build_template_data(group, spec, tags, kops_files.build_user_data(cluster, group, spec, config))
        source = self._build_launch_source(group, spec, name, data, tags)
        scaling_group = add_group(self._aws, cluster, group, name, tags, source, **self._build_settings(group, spec))
        scaling_group.metrics.update(METRICS)
        scaling_group.suspended.update(spec.get("suspendProcesses", []))

    def _build_tags(self, group, labels):
        tags = self._spec.get("cloudLabels", {}) | group.tags | {"kops.k8s.io/instancegroup": group.name}
        tags |= {f"k8s.io/role/{role}": "1" for role in _ROLES[group.role][4]}
        tags |= {LABEL_TAG + key: value for key, value in labels.items()}
        for key, has_value, value in (taint.partition("=") for taint in group.taints):
            if has_value:
                tags[f"k8s.io/cluster-autoscaler/node-template/taint/{key}"] = value
        return tags | ({"aws-node-termination-handler/managed": ""} if self._queue_mode else {})

    def _build_template_data(self, group, spec, tags, user_data):
        _, security_group, profile, size, _ = _ROLES[group.role]
        image = self._cloud.images[group.image]
        root = {"DeleteOnTermination": True, "Encrypted": True, "Iops": 3000, "Throughput": 125, "VolumeType": "gp3"}
        disks = [
            {"DeviceName": image["RootDeviceName"], "Ebs": root | {"VolumeSize": spec.get("rootVolumeSize", size)}}
        ]
        storage = catalog.load_instance_types()[group.machine_type].get("InstanceStorageInfo", {"Disks": []})
        for index in range(sum(disk["Count"] for disk in storage["Disks"])):
            disks.append({"DeviceName": f"/dev/sd{chr(ord('c') + index)}", "VirtualName": f"ephemeral{index}"})
        interface = {"AssociatePublicIpAddress": True, "DeleteOnTermination": True, "DeviceIndex": 0}
        data = {
            "BlockDeviceMappings": disks,
            "DisableApiTermination": False,
            "IamInstanceProfile": {"Name": f"{profile}.{self._cluster.name}"},
            "ImageId": group.image,
            "InstanceType": group.machine_type,
            "KeyName": f"kubernetes.{self._cluster.name}",
            "MetadataOptions": {"HttpProtocolIpv6": "disabled", "HttpPutResponseHopLimit": 1, "HttpTokens": "required"},
            "Monitoring": {"Enabled": False},
            "NetworkInterfaces": [
                interface | {"Groups": [self._security_groups[security_group]], "Ipv6AddressCount": 0}
            ],
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": format_tags(tags)}
                for kind in ("instance", "volume", "network-interface")
            ],
        }
        if user_data:
            data["UserData"] = encode_base64(user_data)
        if "maxPrice" in spec and "mixedInstancesPolicy" not in spec:
            data["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": {"MaxPrice": spec["maxPrice"]}}
        return data

    def _build_launch_source(self, group, spec, name, data, tags):
        if group.launch_configuration:
            source = {"LaunchConfigurationName": f"{name}-20260101000000"}
            request = {
                key: data[key] for key in ("ImageId", "InstanceType", "KeyName", "UserData", "BlockDeviceMappings")
            }
            request |= {"SecurityGroups": data["NetworkInterfaces"][0]["Groups"], "AssociatePublicIpAddress": True}
            request |= {
                "IamInstanceProfile": data["IamInstanceProfile"]["Name"],
                "InstanceMonitoring": data["Monitoring"],
            }
            self._aws.services["autoscaling"].create_launch_configuration(**source, **request | group.data)
            return source
        template = {
            "LaunchTemplateId": add_template(self._aws, name, data | group.data, tags),
            "Version": group.version,
        }
        if not (mixed := spec.get("mixedInstancesPolicy")):
            return {"LaunchTemplate": template}
        distribution = {_DISTRIBUTION[key]: value for key, value in mixed.items() if key != "instances"}
        overrides = [{"InstanceType": instance_type} for instance_type in mixed.get("instances", [])]
        return {
            "MixedInstancesPolicy": {
                "LaunchTemplate": {"LaunchTemplateSpecification": template, "Overrides": overrides},
                "InstancesDistribution": distribution | {"SpotMaxPrice": spec.get("maxPrice", "")},
            }
        }

    def _build_settings(self, group, spec):
        external = spec.get("externalLoadBalancers", [])
        api_target_groups = [self._api_target_group] if group.role == "control-plane" else []
        hook = {"LifecycleHookName": f"{group.name}-NTHLifecycleHook", "LifecycleTransition": TERMINATING}
        hook |= {"HeartbeatTimeout": 300, "DefaultResult": "CONTINUE"}
        return {
            "CapacityRebalance": spec.get("capacityRebalance", False),
            "NewInstancesProtectedFromScaleIn": spec.get("instanceProtection", False),
            "TargetGroupARNs": api_target_groups
            + [entry["targetGroupArn"] for entry in external if "targetGroupArn" in entry],
            "LoadBalancerNames": [entry["loadBalancerName"] for entry in external if "loadBalancerName" in entry],
            "LifecycleHookSpecificationList": [hook] if self._queue_mode else [],
        }


def _build_group_spec(group):
    if unknown := group.spec.keys() - _RENDERED_FIELDS:
        raise ValueError(
            f"The lab does not render {sorted(unknown)}. Use Group's own fields, or {sorted(_RENDERED_FIELDS)}."
        )
    spec = {
        "image": group.image,
        "machineType": group.machine_type,
        "minSize": group.bounds[0],
        "maxSize": group.bounds[1],
        "nodeLabels": {"kops.k8s.io/instancegroup": group.name, **group.labels},
        "role": _ROLES[group.role][0],
        "subnets": list(group.zones),
    }
    optional = {"taints": list(group.taints), "cloudLabels": group.tags}
    return spec | {key: value for key, value in optional.items() if value} | group.spec
