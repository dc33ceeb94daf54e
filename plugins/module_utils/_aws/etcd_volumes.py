"""The tagged EBS volumes that assign etcd members to the control-plane nodes of a kops cluster."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .client import AwsClient, parse_tags
from .model import CLUSTER_TAG_PREFIX

_ETCD_TAG_PREFIX = "k8s.io/etcd/"
_PERFORMANCE_KEYS_BY_TYPE = {"gp3": ("Iops", "Throughput"), "io1": ("Iops",), "io2": ("Iops",)}


@dataclass(frozen=True)
class EtcdVolume:
    id: str
    etcd_cluster: str
    member: str
    members: tuple[str, ...]
    zone: str
    attached_instance_ids: tuple[str, ...]
    raw: Mapping[str, Any] = field(repr=False, compare=False)


def read_volumes(aws: AwsClient, cluster: str) -> list[EtcdVolume]:
    filters = [{"Name": "tag-key", "Values": [CLUSTER_TAG_PREFIX + cluster]}]
    return [
        EtcdVolume(
            raw["VolumeId"],
            key.removeprefix(_ETCD_TAG_PREFIX),
            value.partition("/")[0],
            tuple(value.partition("/")[2].split(",")),
            raw["AvailabilityZone"],
            tuple(attachment["InstanceId"] for attachment in raw["Attachments"]),
            raw,
        )
        for raw in aws.search("ec2", "describe_volumes", "Volumes[]", Filters=filters)
        for key, value in parse_tags(raw.get("Tags")).items()
        if key.startswith(_ETCD_TAG_PREFIX) and raw["State"] not in ("deleting", "deleted")
    ]


def update_membership_tag(aws: AwsClient, volume: EtcdVolume, members: Sequence[str]) -> None:
    tag = {"Key": _ETCD_TAG_PREFIX + volume.etcd_cluster, "Value": _format_membership_tag(volume.member, members)}
    aws.call("ec2", "create_tags", Resources=[volume.id], Tags=[tag])


def create_volume_like(
    aws: AwsClient, source: EtcdVolume, name: str, member: str, members: Sequence[str], zone: str, request_id: str
) -> None:
    """Create an empty volume with the settings of `source`. The call is idempotent for `name` and `request_id`."""
    tags = {key: value for key, value in parse_tags(source.raw["Tags"]).items() if not key.startswith("aws:")}
    tags |= {"Name": name, _ETCD_TAG_PREFIX + source.etcd_cluster: _format_membership_tag(member, members)}
    copied_keys = (
        "Size",
        "VolumeType",
        "Encrypted",
        "KmsKeyId",
        *_PERFORMANCE_KEYS_BY_TYPE.get(source.raw["VolumeType"], ()),
    )
    aws.call(
        "ec2",
        "create_volume",
        AvailabilityZone=zone,
        ClientToken=hashlib.sha256(f"{name} {request_id}".encode()).hexdigest(),
        TagSpecifications=[{"ResourceType": "volume", "Tags": [{"Key": key, "Value": tags[key]} for key in tags]}],
        **{key: source.raw[key] for key in copied_keys if key in source.raw},
    )


def _format_membership_tag(member: str, members: Sequence[str]) -> str:
    return f"{member}/{','.join(sorted(members))}"
