"""Runs an exec credential plugin. The official client sets no timeout, and ignores the plugin's failures."""

import base64
import json
import math
import os
from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from typing import Any

from .._common.errors import UnavailableError
from .._common.processes import ProcessError, run_credential_helper
from .._common.redaction import redact_output
from .kubeconfig import Context

_MAX_STDERR_LENGTH = 400


def run_exec_plugin(context: Context, check_cancelled: Callable[[], None]) -> tuple[dict[str, str], float]:
    """Return the credentials as keys of a kubeconfig's user entry, and their expiry as a Unix time."""
    try:
        plugin = context.user["exec"]
        command = [str(plugin["command"]), *map(str, plugin.get("args") or ())]
        variables = {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
        environment = os.environ | variables | {"KUBERNETES_EXEC_INFO": _build_exec_info(context)}
    except AttributeError, KeyError, TypeError:
        raise UnavailableError(
            f"The exec entry of {context.source} is malformed. Give it command and apiVersion, and give each item of "
            "env a name and a value."
        ) from None
    try:
        output = _run_process(command, environment, context.directory, check_cancelled)
        return _parse_credential(output, plugin["apiVersion"])
    except ProcessError as failure:
        # The arguments are omitted, because some plugins take a secret there.
        raise UnavailableError(
            f"The exec credential plugin {command[0]} of {context.source} {failure}. Check it with: "
            f"kubectl --context {context.name} get nodes"
        ) from None


def _build_exec_info(context: Context) -> str:
    plugin = context.user["exec"]
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        extensions = {item["name"]: item["extension"] for item in context.cluster.get("extensions") or ()}
        spec["cluster"] = context.cluster | {"config": extensions.get("client.authentication.k8s.io/exec")}
    return json.dumps({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}, default=str)


def _run_process(
    command: list[str], environment: dict[str, str], directory: str | None, check_cancelled: Callable[[], None]
) -> bytes:
    process = run_credential_helper(command, check_cancelled, environment, directory)
    if process.returncode:
        arguments = dict(argument.partition("=")[::2] for argument in command) | dict(pairwise(command))
        options = {name: value for name, value in arguments.items() if name.startswith("--")}
        stderr = redact_output(process.stderr.decode(errors="replace"), environment | options)
        reason = " ".join(stderr.split()).rstrip(".")
        raise ProcessError(f"exited with status {process.returncode}: {reason[-_MAX_STDERR_LENGTH:] or 'no stderr'}")
    return process.stdout


def _parse_credential(output: bytes, api_version: str) -> tuple[dict[str, str], float]:
    try:
        credential = json.loads(output)
        status = credential["status"]
        timestamp = status.get("expirationTimestamp")
        expiry = datetime.fromisoformat(timestamp).timestamp() if timestamp else math.inf
        user = {"token": status["token"].strip()} if status.get("token") else {}
        if status.get("clientCertificateData"):
            user["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode()).decode()
            user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode()).decode()
    except AttributeError, KeyError, TypeError, ValueError:
        raise ProcessError("printed no valid ExecCredential") from None
    if credential.get("apiVersion") != api_version:
        raise ProcessError(f"printed an ExecCredential whose apiVersion is not {api_version}")
    if not any(user.values()):
        raise ProcessError("printed neither a token nor a client certificate")
    return user, expiry
