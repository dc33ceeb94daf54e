"""The argument spec of `launch_config`, and its conversion to a request."""

from collections.abc import Mapping
from typing import Any

from .._common.errors import PreconditionError
from .._launch_templates.data import TEMPLATE_DATA_FIELDS
from .._launch_templates.request import LaunchRequest
from .._manifests.parsers import build_list_parser, parse_text
from .._manifests.schema import SPEC_FIELDS, parse_security_group_id
from .connection import AWS_OPTIONS
from .field_options import TEMPLATE_OPTIONS, declare_options, parse_field_options, parse_secret_bytes

LAUNCH_OPTIONS: dict[str, Any] = {
    **AWS_OPTIONS,
    **TEMPLATE_OPTIONS,
    # Unused, but the action group passes these to all of its modules.
    **declare_options("str", "cluster kubeconfig context state_store"),
    **declare_options("str", "asg key_name", no_log=False),
    "name": {"type": "str", "required": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "kind": {"type": "str", "choices": ["launch_template", "launch_configuration"], "default": "launch_template"},
    "keep_versions": {"type": "int"},
    "image": {"type": "str", "aliases": ["image_id"]},
    "instance_type": {"type": "str", "aliases": ["machine_type"]},
    "security_groups": {"type": "list", "elements": "str"},
    "instance_profile": {"type": "str", "aliases": ["iam_instance_profile"]},
    "max_price": {"type": "str", "aliases": ["spot_price"]},
}
_FIELD_PARSERS = {
    name: parser for name, parser in SPEC_FIELDS.items() if name in TEMPLATE_DATA_FIELDS - {"machineType", "iam"}
} | {
    "instanceType": SPEC_FIELDS["machineType"],
    "instanceProfile": parse_text,
    "keyName": parse_text,
    "securityGroups": build_list_parser(parse_security_group_id),
    "userData": parse_secret_bytes,
}


def parse_launch_request(params: Mapping[str, Any]) -> LaunchRequest:
    errors: list[str] = []
    fields = parse_field_options(params, _FIELD_PARSERS, errors)
    if "instanceType" in fields:
        fields["machineType"] = fields.pop("instanceType")
    if "instanceProfile" in fields:
        fields["iam"] = {"profile": fields.pop("instanceProfile")}
    if fields.get("instanceMetadata", {}) is None:
        fields["instanceMetadata"] = dict.fromkeys(("httpTokens", "httpPutResponseHopLimit"))
    if params["keep_versions"] is not None and params["keep_versions"] < 1:
        errors.append(f"keep_versions is {params['keep_versions']}. Give 1 or more.")
    if errors:
        raise PreconditionError(*errors)
    is_launch_configuration, is_absent = params["kind"] == "launch_configuration", params["state"] == "absent"
    return LaunchRequest(
        params["name"].strip(),
        fields,
        params["asg"] or None,
        params["keep_versions"],
        is_launch_configuration,
        is_absent,
    )
