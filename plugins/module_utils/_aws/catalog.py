"""Cached lookups of a region's images, instance types, subnets, key pairs and security groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import batched
from typing import Any

from .._common.errors import PreconditionError, format_suggestions
from .client import AwsClient, AwsError, map_in_parallel, parse_tags
from .inventory import SSM_ALIAS

# The image owner aliases that kops accepts.
_OWNER_IDS = {
    **dict.fromkeys(("amazon", "amazon.com"), "137112412989"),
    **dict.fromkeys(("debian", "debian11"), "136693071363"),
    **dict.fromkeys(("redhat", "redhat.com"), "309956199498"),
    **dict.fromkeys(("rocky", "rockylinux"), "792107900819"),
    "flatcar": "075585003325",
    "ubuntu": "099720109477",
}


@dataclass(frozen=True)
class Image:
    id: str
    architecture: str
    root_device: str
    root_size: int
    name: str
    owner_id: str = ""
    created_at: datetime | None = None


@dataclass(frozen=True)
class InstanceType:
    name: str
    architectures: frozenset[str]
    has_gpu: bool
    local_disk_count: int
    cpu_count: int
    memory_mib: int
    gpu_count: int
    interface_count: int = 1
    addresses_per_interface: int = 1


@dataclass(frozen=True)
class Subnet:
    id: str
    name: str
    zone: str
    vpc: str
    public: bool
    tags: dict[str, str]
    free_address_count: int | None = None
    """Of IPv4 addresses. None for a subnet that has only IPv6."""


class Catalog:
    def __init__(self, aws: AwsClient) -> None:
        self._aws = aws
        self._images: dict[str, Image | None] = {}
        self._types: dict[str, InstanceType | None] = {}
        self._zones: dict[str, set[str]] = {}
        self._security_groups: dict[str, dict[str, str]] = {}

    def find_image(self, name: str) -> Image | None:
        if name not in self._images:
            # EC2 also lists an image that is pending, has failed or was deregistered a moment ago.
            available = (raw for raw in self._describe_images(name) if raw["State"] == "available")
            newest = max(available, key=lambda raw: raw.get("CreationDate", ""), default=None)
            self._images[name] = image = _parse_image(newest) if newest else None
            if image:
                self._images[image.id] = image
        return self._images[name]

    def find_images(self, image_ids: Iterable[str]) -> dict[str, Image]:
        """Return the images by id, without those that are deregistered, disabled or no longer shared."""
        image_ids = set(image_ids)
        for batch in batched(sorted(image_ids - self._images.keys()), 200, strict=False):
            # A filter, because one unknown id in ImageIds fails the whole call.
            query = {"Filters": [{"Name": "image-id", "Values": batch}], "IncludeDeprecated": True}
            descriptions = self._aws.call("ec2", "describe_images", **query).get("Images", ())
            self._images |= {raw["ImageId"]: _parse_image(raw) for raw in descriptions if raw["State"] == "available"}
        return {image_id: image for image_id in image_ids if (image := self._images.get(image_id))}

    def read_parameters(self, names: Iterable[str]) -> dict[str, str]:
        """Return the values of the SSM parameters that exist, by name and by ARN, with any :VERSION or :LABEL."""

        def get_parameters(batch: Sequence[str]) -> Any:
            return self._aws.call("ssm", "get_parameters", Names=batch).get("Parameters", ())

        pages = map_in_parallel(get_parameters, batched(sorted(set(names)), 10, strict=False))
        return {
            raw[key] + raw.get("Selector", ""): raw["Value"]
            for page in pages
            for raw in page
            for key in ("Name", "ARN")
            if key in raw
        }

    def get_image(self, name: str) -> Image:
        if image := self.find_image(name):
            return image
        raise PreconditionError(
            f"Image {name} was not found in {self._aws.region}, or its state is not available. Give an image id, "
            "ssm:PARAMETER or OWNER/NAME that this account may launch."
        )

    def find_instance_type(self, name: str) -> InstanceType | None:
        if name not in self._types:
            response = self._call_ignoring_not_found("ec2", "describe_instance_types", InstanceTypes=[name])
            descriptions = response.get("InstanceTypes")
            self._types[name] = _parse_instance_type(descriptions[0]) if descriptions else None
        return self._types[name]

    def format_unknown_type_error(self, name: str) -> str:
        offered_types = self._aws.search(
            "ec2", "describe_instance_type_offerings", "InstanceTypeOfferings[].InstanceType"
        )
        return f"There is no instance type {name} in {self._aws.region}. {format_suggestions(name, offered_types)}"

    def get_offered_zones(self, types: Iterable[str]) -> dict[str, set[str]]:
        for batch in batched(sorted(set(types) - self._zones.keys()), 100, strict=False):
            self._zones.update((name, set()) for name in batch)
            for offering in self._aws.search(
                "ec2",
                "describe_instance_type_offerings",
                "InstanceTypeOfferings[]",
                LocationType="availability-zone",
                Filters=[{"Name": "instance-type", "Values": batch}],
            ):
                self._zones[offering["InstanceType"]].add(offering["Location"])
        return self._zones

    @cached_property
    def subnets(self) -> dict[str, Subnet]:
        return {raw["SubnetId"]: _parse_subnet(raw) for raw in self._aws.search("ec2", "describe_subnets", "Subnets[]")}

    @cached_property
    def key_pairs(self) -> list[str]:
        return [raw["KeyName"] for raw in self._aws.call("ec2", "describe_key_pairs").get("KeyPairs", ())]

    def get_security_groups(self, vpc: str | None) -> dict[str, str]:
        """Return security group names by id, in `vpc` or, if it is None, in all VPCs."""
        if (vpc or "") not in self._security_groups:
            filters = {"Filters": [{"Name": "vpc-id", "Values": [vpc]}]} if vpc else {}
            descriptions = self._aws.search("ec2", "describe_security_groups", "SecurityGroups[]", **filters)
            self._security_groups[vpc or ""] = {raw["GroupId"]: raw["GroupName"] for raw in descriptions}
        return self._security_groups[vpc or ""]

    def has_load_balancer(self, name: str) -> bool:
        """`name` is the ARN of a target group, or the name of a classic load balancer."""
        if name.startswith("arn:"):
            return bool(self._call_ignoring_not_found("elbv2", "describe_target_groups", TargetGroupArns=[name]))
        return bool(self._call_ignoring_not_found("elb", "describe_load_balancers", LoadBalancerNames=[name]))

    def _describe_images(self, name: str) -> list[dict[str, Any]]:
        if name.startswith(("ssm:", SSM_ALIAS)):
            response = self._call_ignoring_not_found("ssm", "get_parameter", Name=name.partition("ssm:")[2])
            name = response.get("Parameter", {}).get("Value", "")
            if not name.startswith("ami-"):
                return []
        if name.startswith("ami-"):
            return list(self._call_ignoring_not_found("ec2", "describe_images", ImageIds=[name]).get("Images", ()))
        owner, pattern = name.split("/", 1) if "/" in name else ("self", name)
        query = {"Owners": [_OWNER_IDS.get(owner, owner)], "Filters": [{"Name": "name", "Values": [pattern]}]}
        # A search omits other owners' deprecated images, which can still be launched. They match only if no other does.
        for include_deprecated in (False, True):
            response = self._call_ignoring_not_found(
                "ec2", "describe_images", **query, IncludeDeprecated=include_deprecated
            )
            if images := response.get("Images"):
                return list(images)
        return []

    def _call_ignoring_not_found(self, service: str, operation: str, **params: Any) -> dict[str, Any]:
        try:
            return self._aws.call(service, operation, **params)
        except AwsError as error:
            if (
                error.code.startswith(("InvalidAMIID", "InvalidInstanceType", "InvalidUserID"))
                or "NotFound" in error.code
            ):
                return {}
            raise


def _parse_image(raw: dict[str, Any]) -> Image:
    root_device = raw.get("RootDeviceName", "")
    sizes = {
        disk["DeviceName"]: disk.get("Ebs", {}).get("VolumeSize", 0) for disk in raw.get("BlockDeviceMappings", ())
    }
    return Image(
        raw["ImageId"],
        raw["Architecture"],
        root_device,
        sizes.get(root_device, 0),
        raw.get("Name", ""),
        raw.get("OwnerId", ""),
        datetime.fromisoformat(raw["CreationDate"]) if raw.get("CreationDate") else None,
    )


def _parse_instance_type(raw: dict[str, Any]) -> InstanceType:
    return InstanceType(
        name=raw["InstanceType"],
        architectures=frozenset(raw["ProcessorInfo"]["SupportedArchitectures"]),
        has_gpu="GpuInfo" in raw,
        local_disk_count=sum(disk["Count"] for disk in raw.get("InstanceStorageInfo", {}).get("Disks", ())),
        cpu_count=raw["VCpuInfo"]["DefaultVCpus"],
        memory_mib=raw["MemoryInfo"]["SizeInMiB"],
        gpu_count=sum(gpu["Count"] for gpu in raw.get("GpuInfo", {}).get("Gpus", ())),
        interface_count=raw["NetworkInfo"]["MaximumNetworkInterfaces"],
        addresses_per_interface=raw["NetworkInfo"]["Ipv4AddressesPerInterface"],
    )


def _parse_subnet(raw: dict[str, Any]) -> Subnet:
    tags, public = parse_tags(raw.get("Tags")), raw.get("MapPublicIpOnLaunch", False)
    free_count = None if raw.get("Ipv6Native") else raw.get("AvailableIpAddressCount")
    return Subnet(
        raw["SubnetId"], tags.get("Name", ""), raw["AvailabilityZone"], raw["VpcId"], public, tags, free_count
    )
