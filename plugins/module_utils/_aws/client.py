"""A botocore wrapper with retries, pagination, write guards and errors that name the operation."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

lazy from botocore import exceptions
lazy from botocore.config import Config
lazy from botocore.parsers import ResponseParserError
lazy from botocore.session import Session as BotocoreSession

from .._common.errors import NodeopsError, PreconditionError, UnavailableError, require_library
from .._common.redaction import is_header_safe, redact_output
from .credential_process import limit_credential_process
from .response_parsing import configure_parsing

_PARALLEL_READS = 8
_READ_PREFIXES = ("Describe", "Get", "List", "Head")
_THROTTLING_CODES = {
    "TooManyRequestsException",
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "SlowDown",
    "ResourceContention",
}
_ACCESS_DENIED_CODES = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403"}
_INVALID_CREDENTIAL_CODES = {
    "AuthFailure",
    "ExpiredToken",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "IncompleteSignature",
}
_IAM_PREFIXES = {"elb": "elasticloadbalancing", "elbv2": "elasticloadbalancing", "service-quotas": "servicequotas"}
_IAM_ACTIONS = {
    "ListObjectsV2": "ListBucket",
    "HeadObject": "GetObject",
    "GetBucketEncryption": "GetEncryptionConfiguration",
    **dict.fromkeys(("CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"), "PutObject"),
}
_TEMPLATE_ACTIONS = {
    "ec2:CreateLaunchTemplateVersion",
    "ec2:CreateTags",
    "ec2:DeleteLaunchTemplate",
    "ec2:DeleteLaunchTemplateVersions",
    "ec2:DeleteTags",
    "ec2:ModifyLaunchTemplate",
}
"""A cluster is found by its groups' tags, so its launch templates may lack the tag."""
_CREDENTIAL_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN")
_SUBJECT_PARAMETERS = ("AutoScalingGroupName", "InstanceId", "LaunchTemplateName", "LaunchTemplateId", "Key", "Name")
LAUNCH_PERMISSION_ADVICE = (
    "Allow this identity ec2:RunInstances, iam:PassRole on the role of the instance profile, ec2:CreateTags if the "
    "template has tags, and ssm:GetParameters if its image is an SSM parameter. Check also that no service control "
    "policy denies the launch, and that the image is shared with this account."
)


class AwsError(NodeopsError):
    """AWS rejected the request, so nothing was written."""

    def __init__(self, message: str, code: str, reason: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        """AWS's error code and message."""

    @property
    def is_access_denied(self) -> bool:
        return self.code in _ACCESS_DENIED_CODES


class ThrottledError(UnavailableError):
    """AWS throttled the request, so nothing was written."""


@dataclass(frozen=True)
class AwsSettings:
    region: str | None = None
    profile: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    endpoint_url: str | None = None
    validate_certs: bool = True
    aws_ca_bundle: str | None = None


class AwsClient:
    def __init__(
        self, settings: AwsSettings, before_write: Callable[[], None], check_cancelled: Callable[[], None]
    ) -> None:
        require_library("botocore")
        _validate_credentials(settings)
        self._settings = settings
        self._before_write = before_write
        self._clients: dict[tuple[str, bool], Any] = {}
        self._clients_lock = threading.Lock()
        self._session = BotocoreSession(profile=settings.profile)
        if settings.access_key and settings.secret_key:
            self._session.set_credentials(settings.access_key, settings.secret_key, settings.session_token)
        with _translate_errors("AWS", "connect", {}):
            self.region: str = settings.region or self._session.get_config_variable("region")
        if not self.region:
            raise NodeopsError("No AWS region is set. Give the region option, or set AWS_REGION.")
        with _translate_errors("AWS", "connect", {}):
            limit_credential_process(self._session, self.region, check_cancelled)

    def call(self, service: str, operation: str, /, **params: Any) -> dict[str, Any]:
        with _translate_errors(service, operation, params):
            return dict(getattr(self._get_client(service, retries=True), operation)(**params))

    def call_once(self, service: str, operation: str, /, **params: Any) -> dict[str, Any]:
        """Call without retries, for a write that is not idempotent."""
        with _translate_errors(service, operation, params):
            return dict(getattr(self._get_client(service, retries=False), operation)(**params))

    def search(self, service: str, operation: str, expression: str, /, **params: Any) -> list[Any]:
        """Return the matches of the JMESPath `expression` on all pages."""
        with _translate_errors(service, operation, params):
            pages = self._get_client(service, retries=True).get_paginator(operation).paginate(**params)
            return [item for item in pages.search(expression) if item is not None]

    def stream(self, service: str, operation: str, chunk_size: int, /, **params: Any) -> Iterator[bytes]:
        """Yield the chunks of the response's Body."""
        with _translate_errors(service, operation, params):
            yield from self.call(service, operation, **params)["Body"].iter_chunks(chunk_size)

    def _get_client(self, service: str, *, retries: bool) -> Any:
        with self._clients_lock:
            if (service, retries) not in self._clients:
                configure_parsing(self._session, service)
                client = self._session.create_client(
                    service,
                    region_name=self.region,
                    endpoint_url=self._settings.endpoint_url,
                    verify=self._settings.aws_ca_bundle if self._settings.validate_certs else False,
                    config=Config(
                        retries={"mode": "standard", "total_max_attempts": 7 if retries else 1},
                        connect_timeout=5,
                        read_timeout=30,
                        user_agent_extra="nodeops.aws",
                    ),
                )
                # Fired for each attempt, so a retry cannot outlive a cancellation or the loss of a Lease.
                client.meta.events.register_first("request-created", self._guard_write)
                self._clients[service, retries] = client
            return self._clients[service, retries]

    def _guard_write(self, operation_name: str, request: Any, **_: Any) -> None:
        is_dry_run = isinstance(request.data, dict) and request.data.get("DryRun") == "true"
        if not (is_dry_run or operation_name.startswith(_READ_PREFIXES)):
            self._before_write()


def map_in_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        return list(pool.map(function, items))


def parse_tags(tags: Iterable[dict[str, Any]] | None) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in tags or ()}


def _validate_credentials(settings: AwsSettings) -> None:
    """Checks the options or the environment variables, whichever botocore will use."""
    values: dict[str, str | None] = {}
    if settings.access_key and settings.secret_key:
        values = {name: getattr(settings, name) for name in ("access_key", "secret_key", "session_token")}
    elif not settings.profile:
        values = {name: os.environ.get(name) for name in _CREDENTIAL_VARIABLES}
    if errors := [
        f"{name} contains a line break or another character that is not printable ASCII. Remove it and run again."
        for name, value in values.items()
        if value and not is_header_safe(value)
    ]:
        raise PreconditionError(*errors)


@contextmanager
def _translate_errors(service: str, operation: str, params: dict[str, Any]) -> Iterator[None]:
    subject = next((f" for {params[name]}" for name in _SUBJECT_PARAMETERS if name in params), "")
    request_name = f"{service} {operation}{subject}"
    try:
        yield
    except exceptions.ClientError as error:
        raise _convert_client_error(service, request_name, error) from error
    except exceptions.NoCredentialsError as error:
        raise NodeopsError(
            "No AWS credentials were found. Give the profile option, or set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        ) from error
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        if isinstance(error.kwargs.get("error"), ValueError):  # Its message quotes the rejected HTTP header.
            raise NodeopsError(
                f"Cannot send {request_name}: an HTTP header is invalid. Check the access key and the session token "
                "of the AWS profile or credential_process for a line break."
            ) from None
        raise UnavailableError(
            f"AWS did not answer {request_name}: {error}. Check the region and the network."
        ) from error
    except ResponseParserError:  # Its message quotes the body, which may have user data.
        raise UnavailableError(
            f"The response to {request_name} is not valid for AWS. Check endpoint_url and any proxy, and run again."
        ) from None
    except exceptions.CredentialRetrievalError as error:
        cause = redact_output(str(error), os.environ).rstrip(". \n")
        raise NodeopsError(f"Cannot run {request_name}: {cause}. Check the AWS profile.") from None
    except exceptions.ParamValidationError as error:
        # The report quotes the values, and one of them may be user data.
        descriptions = "; ".join(line.split(", value:")[0] for line in error.kwargs["report"].splitlines())
        raise NodeopsError(f"Cannot send {request_name}: {descriptions}. Correct that value.") from error
    except (exceptions.BotoCoreError, ValueError) as error:
        raise NodeopsError(f"Cannot run {request_name}: {error}. Check the AWS connection options.") from error


def _convert_client_error(service: str, request_name: str, error: Any) -> NodeopsError:
    code = error.response.get("Error", {}).get("Code", "")
    reason = f"{code}: {error.response.get('Error', {}).get('Message', '')}".rstrip(". ")
    if code in _INVALID_CREDENTIAL_CODES:
        # The other lines of a signature error quote the request's headers, including the session token.
        reason = redact_output(reason.splitlines()[0], os.environ).rstrip(". ")
    if code in _THROTTLING_CODES:
        return ThrottledError(f"AWS throttled {request_name}. Run again in a moment.")
    if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
        return UnavailableError(f"AWS failed {request_name} ({reason}). Run again in a moment.")
    if code in _ACCESS_DENIED_CODES and "not authorized to use launch template" in reason:
        # Auto Scaling allowed the call itself, and then failed a RunInstances dry run with the caller's identity.
        return AwsError(f"AWS denied {request_name} ({reason}). {LAUNCH_PERMISSION_ADVICE}", code, reason)
    if code in _ACCESS_DENIED_CODES:
        action = f"{_IAM_PREFIXES.get(service, service)}:{_IAM_ACTIONS.get(error.operation_name, error.operation_name)}"
        advice = f"Allow {action} in this identity's IAM policy."
        if action in _TEMPLATE_ACTIONS:
            advice += " permissions/iam-full.json allows it only on a resource with the tag kubernetes.io/cluster/NAME."
        return AwsError(f"AWS denied {request_name} ({reason}). {advice}", code, reason)
    if code in _INVALID_CREDENTIAL_CODES:
        return AwsError(
            f"AWS rejected the credentials on {request_name} ({reason}). Renew them and run again.", code, reason
        )
    return AwsError(f"AWS refused {request_name} ({reason}). Correct that and run again.", code, reason)
