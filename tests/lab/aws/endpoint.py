"""AWS's wire protocols: moto parses each request, the lab's services handle it."""

import contextlib
import functools
import inspect
import json
import re
from datetime import datetime
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from botocore import xform_name
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.utils import get_service_model

from ..calls import ApiError, Call
from ..http_server import Server
from . import store
from .autoscaling import AutoScaling
from .cloud import Cloud
from .cloudwatch import CloudWatch
from .ec2 import Ec2, Ssm, Sts
from .load_balancers import ClassicLoadBalancers, TargetGroups
from .quotas import ServiceQuotas
from .responses import REGION
from .scaler import Scaler
from .stale_reads import StaleReads

TEST_KEY = "LABTESTER"  # calls signed with any other key are the product's
_JSON_SERVICE_MODELS = {"ssm": "ssm", "servicequotas": "service-quotas", "monitoring": "cloudwatch"}  # by signing name
_TARGET_PARAMETERS = (
    "AutoScalingGroupName",
    "InstanceId",
    "LaunchTemplateName",
    "LaunchTemplateId",
    "LaunchConfigurationName",
)


def _create_services(cloud, scaler):
    return {
        "autoscaling": AutoScaling(cloud, scaler),
        "ec2": Ec2(cloud, scaler),
        "elbv2": TargetGroups(cloud),
        "elb": ClassicLoadBalancers(cloud),
        "cloudwatch": CloudWatch(cloud),
        "ssm": Ssm(cloud),
        "servicequotas": ServiceQuotas(cloud),
        "sts": Sts(),
    }


class Endpoint:
    """`watch(call, by_product)` gives a context manager, entered around each call's effect."""

    def __init__(self, cloud, calls, errors):
        self.cloud, self._calls = cloud, calls
        self.scaler, self.store = Scaler(cloud), store.Store()
        self.services = _create_services(cloud, self.scaler)
        self._stale_reads = StaleReads(cloud)
        self.watch = lambda call, by_product: contextlib.nullcontext()
        self.authorize_call = lambda call, key: None
        empty = Cloud(cloud.clock, cloud.timings, cloud.network)
        self._other_regions = _create_services(empty, Scaler(empty))
        self.server = Server(self._handle_request, errors)
        for service in ("ec2", "autoscaling"):
            get_service_model(service)

    def _handle_request(self, request):
        scope = re.search(r"Credential=([^/]*)/\d+/([^/]*)/([^/]*)/", request.headers.get("Authorization", ""))
        key, region, service = scope.groups() if scope else ("", REGION, "s3")
        by_product = key != TEST_KEY
        if service == "s3":
            call = store.parse_call(request)
            protocol, execute = "s3", functools.partial(self._serve_s3, request, call)
        else:
            call, operation = _parse_request(service, request)
            services = self.services if region == REGION else self._other_regions
            protocol = operation.service_model.resolved_protocol
            execute = functools.partial(self._serve_request, services, call, operation, by_product)

        def authorize_and_execute():
            self.authorize_call(call, key)
            return execute()

        try:
            request.send_reply(*(self._calls.perform(call, authorize_and_execute) if by_product else execute()))
        except ApiError as error:
            request.send_reply(error.status, {}, _serialize_error(protocol, error).encode())

    def _serve_s3(self, request, call):
        reply = self.store.serve(request)
        call.error = str(reply[0]) if reply[0] >= 400 else None
        return reply

    def _serve_request(self, services, call, operation, by_product):
        method = getattr(services.get(call.service), xform_name(call.action), None)
        if method is None:
            raise NotImplementedError(f"The lab does not implement {call.service} {call.action}.")
        params = dict(call.params)
        if params.pop("DryRun", False):
            inspect.signature(method).bind(**params)
            if validate_request := getattr(services[call.service], f"dry_run_{method.__name__}", None):
                with self.cloud.lock:
                    validate_request(**params)
            raise ApiError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
        with self.cloud.lock, self.watch(call, by_product):
            if by_product and services is self.services and call.service in ("autoscaling", "ec2"):
                method = self._apply_read_lag(call, method)
            return 200, {}, _serialize_response(operation, method(**params) or {}).encode()

    def _apply_read_lag(self, call, method):
        """Return the method that serves `call`."""
        if call.write:
            self._stale_reads.check_references(call)
            self._stale_reads.record_write()
        elif view := self._stale_reads.find_view():
            return getattr(_create_services(view, self.scaler)[call.service], method.__name__)
        return method


def _parse_request(service, request):
    if service in _JSON_SERVICE_MODELS:
        action, params = request.headers["X-Amz-Target"].partition(".")[2], json.loads(request.body)
        operation = get_service_model(_JSON_SERVICE_MODELS[service]).operation_model(action)
        service = "cloudwatch" if service == "monitoring" else service
    else:
        values = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        if service == "elasticloadbalancing":
            service = "elb" if values["Version"] == "2012-06-01" else "elbv2"
        action, model = values["Action"], get_service_model(service)
        operation = model.operation_model(action)
        params = PROTOCOL_PARSERS[model.protocol](operation).parse({"values": values})
    write = not action.startswith(("Describe", "Get", "List")) and not params.get("DryRun")
    return Call(
        service, action, params, write, next((params[k] for k in _TARGET_PARAMETERS if k in params), "")
    ), operation


def _serialize_response(operation, result):
    """moto's serializer guesses at attribute names, which is too slow for a thousand instances."""
    protocol, shape, name = operation.service_model.resolved_protocol, operation.output_shape, operation.name
    if protocol == "json":
        return json.dumps(result)
    body = _serialize_shape(shape, result) if shape else ""
    if protocol == "query":
        body = f"<{name}Result>{body}</{name}Result>"
    return f"<{name}Response>{body}</{name}Response>"


def _serialize_shape(shape, value):
    if shape.type_name == "structure":
        members = shape.members
        return "".join(_serialize_element(members[k], k, v) for k, v in value.items() if v is not None and k in members)
    if shape.type_name == "list":
        return "".join(_serialize_element(shape.member, "member", item) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, datetime) else escape(str(value))


def _serialize_element(shape, default_name, value):
    name = shape.serialization.get("name", default_name)
    return f"<{name}>{_serialize_shape(shape, value)}</{name}>"


def _serialize_error(protocol, error):
    if protocol == "json":
        return json.dumps({"__type": error.code, "message": error.message})
    body = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    wrappers = {
        "s3": "{}",
        "ec2": "<Response><Errors>{}</Errors></Response>",
        "query": "<ErrorResponse>{}</ErrorResponse>",
    }
    return wrappers[protocol].format(body)
