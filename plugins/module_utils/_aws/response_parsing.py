"""Shortens botocore's parsing of large responses, which is otherwise a quarter of a large preview's CPU time."""

from datetime import datetime
from typing import Any

lazy from botocore.utils import parse_timestamp

INSTANCE_FIELDS = (
    "ImageId",
    "InstanceId",
    "InstanceLifecycle",
    "InstanceType",
    "LaunchTime",
    "PrivateDnsName",
    "PrivateIpAddress",
    "PublicDnsName",
    "PublicIpAddress",
    "State",
    "Tags",
)
"""DescribeInstances returns only these to the collection. Add a field here before you read it."""


def configure_parsing(session: Any, service: str) -> None:
    """Call this before `session` creates a client of `service`."""
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_timestamp)
    if service == "ec2":
        shape = session.get_service_data(service)["shapes"]["Instance"]
        shape["members"] = {name: shape["members"][name] for name in INSTANCE_FIELDS}


def _parse_timestamp(value: Any) -> datetime:
    """XML has ISO 8601 in UTC. Headers and JSON have other formats."""
    return datetime.fromisoformat(value) if str(value).endswith("Z") else parse_timestamp(value)
