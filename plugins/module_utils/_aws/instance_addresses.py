"""The addresses and DNS names of an EC2 instance."""

from .client import AwsClient

_FIELDS_BY_ADDRESS_TYPE = {
    "private_ip": "PrivateIpAddress",
    "public_ip": "PublicIpAddress",
    "instance_id": "InstanceId",
    "private_name": "PrivateDnsName",
    "public_name": "PublicDnsName",
}


def read_instance_addresses(aws: AwsClient, instance_id: str) -> dict[str, str]:
    """Return the addresses by type, without those that EC2 has not assigned yet."""
    filters = [{"Name": "instance-id", "Values": [instance_id]}]
    return {
        address_type: raw[field]
        for raw in aws.search("ec2", "describe_instances", "Reservations[].Instances[]", Filters=filters)
        for address_type, field in _FIELDS_BY_ADDRESS_TYPE.items()
        if raw.get(field)
    }


def is_instance_terminated(aws: AwsClient, instance_id: str) -> bool:
    """EC2 stops listing an instance about an hour after its termination."""
    filters = [{"Name": "instance-id", "Values": [instance_id]}]
    states = aws.search("ec2", "describe_instances", "Reservations[].Instances[].State.Name", Filters=filters)
    return all(state == "terminated" for state in states)
