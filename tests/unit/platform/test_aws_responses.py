"""How AwsClient parses responses."""

import os
from contextlib import contextmanager
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._aws.client import AwsClient, AwsSettings
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import UnavailableError

from tests.lab.http_server import Server


@contextmanager
def open_client(status, body, headers=frozendict()):
    server = Server(lambda request: request.send_reply(status, headers, body), [])
    settings = AwsSettings("us-east-1", access_key="dummy", secret_key="dummy", endpoint_url=server.url)
    try:
        with patch.dict(os.environ, AWS_EC2_METADATA_DISABLED="true"):
            yield AwsClient(settings, lambda: None, lambda: None)
    finally:
        server.stop()


@pytest.mark.parametrize("status", [200, 403])
def test_unparsable_response_leaves_the_outcome_unknown_and_is_not_quoted(status):
    with open_client(status, b"Blocked: secret") as aws, pytest.raises(UnavailableError, match="not valid") as raised:
        aws.call_once("autoscaling", "describe_auto_scaling_groups")
    assert "secret" not in str(raised.value)


def test_instances_have_only_the_fields_that_the_collection_reads():
    body = (
        b"<DescribeInstancesResponse><reservationSet><item><instancesSet><item><instanceId>i-1</instanceId>"
        b"<launchTime>2027-01-07T10:00:00.123Z</launchTime><keyName>unused</keyName>"
        b"</item></instancesSet></item></reservationSet></DescribeInstancesResponse>"
    )
    with open_client(200, body) as aws:
        [instance] = aws.search("ec2", "describe_instances", "Reservations[].Instances[]")
    assert instance == {"InstanceId": "i-1", "LaunchTime": datetime(2027, 1, 7, 10, 0, 0, 123000, UTC)}


def test_timestamp_in_a_header_is_parsed():
    with open_client(200, b"", {"Last-Modified": "Thu, 07 Jan 2027 10:00:00 GMT"}) as aws:
        response = aws.call("s3", "head_object", Bucket="bucket", Key="key")
    assert response["LastModified"] == datetime(2027, 1, 7, 10, tzinfo=UTC)
