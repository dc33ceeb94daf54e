"""Converts launch configurations to and from launch template data, so that one editor handles both."""

from collections.abc import Mapping
from typing import Any

from .._aws.model import LaunchSource
from .._common.json_types import Json
from .data import apply_fields, get_user_data, read_fields, strip_read_only_fields

_SHARED_KEYS = ("ImageId", "InstanceType", "KeyName", "KernelId", "UserData", "EbsOptimized", "MetadataOptions")
_TEMPLATE_KEYS_BY_CONFIGURATION_KEY = {"RamdiskId": "RamDiskId", "InstanceMonitoring": "Monitoring"} | {
    name: name for name in _SHARED_KEYS
}
TEMPLATE_ONLY_FIELDS = (
    "rootVolumeEncryptionKey",
    "cpuCredits",
    "spotDurationInMinutes",
    "instanceInterruptionBehavior",
)


def get_template_data(source: LaunchSource) -> Json:
    """Return `source` as launch template data, which is empty if the source has been deleted."""
    return (
        convert_to_template_data(source.data or {})
        if source.launch_configuration
        else strip_read_only_fields(source.data or {})
    )


def convert_to_template_data(configuration: Mapping[str, Any]) -> Json:
    data = {
        template_key: configuration[configuration_key]
        for configuration_key, template_key in _TEMPLATE_KEYS_BY_CONFIGURATION_KEY.items()
        if configuration.get(configuration_key) not in (None, "", {})
    }
    disks = [
        {"DeviceName": disk["DeviceName"], "NoDevice": ""} if disk.get("NoDevice") else _omit_key(disk, "NoDevice")
        for disk in configuration.get("BlockDeviceMappings", ())
    ]
    profile = configuration.get("IamInstanceProfile")
    fields = {
        "iam": profile and {"profile": profile},
        "securityGroups": configuration.get("SecurityGroups"),
        "associatePublicIp": configuration.get("AssociatePublicIpAddress"),
        "tenancy": configuration.get("PlacementTenancy") or None,
        "maxPrice": configuration.get("SpotPrice") or None,
    }
    return apply_fields(data | {"BlockDeviceMappings": disks}, fields)


def convert_to_launch_configuration(data: Mapping[str, Any]) -> Json:
    """Return the parameters for CreateLaunchConfiguration. botocore base64-encodes the user data."""
    fields = read_fields(data)
    request = {
        configuration_key: data.get(template_key)
        for configuration_key, template_key in _TEMPLATE_KEYS_BY_CONFIGURATION_KEY.items()
    } | {
        "UserData": get_user_data(data),
        "BlockDeviceMappings": [
            disk | {"NoDevice": True} if "NoDevice" in disk else disk for disk in data.get("BlockDeviceMappings", ())
        ],
        "IamInstanceProfile": fields.get("iam", {}).get("profile"),
        "SecurityGroups": fields.get("securityGroups"),
        "AssociatePublicIpAddress": fields.get("associatePublicIp"),
        "PlacementTenancy": fields.get("tenancy"),
        "SpotPrice": fields.get("maxPrice"),
    }
    return {name: value for name, value in request.items() if value not in (None, "", b"", [])}


def _omit_key(raw: Mapping[str, Any], key: str) -> Json:
    return {name: value for name, value in raw.items() if name != key}
