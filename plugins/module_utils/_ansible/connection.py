"""Connection options, with the same names as in amazon.aws and kubernetes.core."""

import os
from collections.abc import Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.parameters import env_fallback

from .._aws.client import AwsSettings
from .._common.progress import Progress
from .._common.redaction import REDACTED, is_file_content
from .._kubernetes.kubeconfig import KubeSettings
from .._session import Session


def _declare_env_option(option_type: str, *variables: str, **attributes: Any) -> dict[str, Any]:
    return {"type": option_type, "fallback": (env_fallback, list(variables)), **attributes}


AWS_OPTIONS: dict[str, Any] = {
    "region": _declare_env_option("str", "AWS_REGION", "AWS_DEFAULT_REGION", aliases=["aws_region"]),
    "profile": _declare_env_option("str", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", aliases=["aws_profile"]),
    "access_key": {"type": "str", "no_log": True, "aliases": ["aws_access_key_id", "aws_access_key"]},
    "secret_key": {"type": "str", "no_log": True, "aliases": ["aws_secret_access_key", "aws_secret_key"]},
    "session_token": {"type": "str", "no_log": True, "aliases": ["aws_session_token"]},
    "endpoint_url": _declare_env_option("str", "AWS_URL", aliases=["aws_endpoint_url"]),
    "validate_certs": {"type": "bool", "default": True},
    "aws_ca_bundle": {"type": "path"},
}

KUBERNETES_OPTIONS: dict[str, Any] = {
    "kubeconfig": _declare_env_option("str", "K8S_AUTH_KUBECONFIG"),
    "context": _declare_env_option("str", "K8S_AUTH_CONTEXT"),
}

STATE_STORE_OPTION: dict[str, Any] = {"state_store": _declare_env_option("str", "KOPS_STATE_STORE")}

CLUSTER_OPTIONS: dict[str, Any] = {"cluster": {"type": "str", "required": True}, **AWS_OPTIONS, **KUBERNETES_OPTIONS}


class ConnectionModule(AnsibleModule):
    """Discards a kubeconfig given as content before Ansible copies the parameters to syslog and to `invocation`."""

    def _load_params(self) -> None:
        super()._load_params()
        kubeconfig = self.params.get("kubeconfig", os.environ.get("K8S_AUTH_KUBECONFIG"))
        if kubeconfig and is_file_content(kubeconfig):
            self.params["kubeconfig"] = REDACTED


def open_session(params: Mapping[str, Any], progress: Progress) -> Session:
    aws = AwsSettings(**{name: params[name] for name in AWS_OPTIONS if params[name] not in (None, "")})
    kube = KubeSettings(**{name: params[name] for name in KUBERNETES_OPTIONS if params.get(name)})
    session = Session(aws, kube, progress)
    names = ("region", "profile", "kubeconfig", "context", "state_store")
    # An AWX job's kubeconfig is a temporary file, which only the environment names.
    variables = {name: params[name] for name in names if params.get(name)}
    if variables.get("kubeconfig") == os.environ.get("K8S_AUTH_KUBECONFIG"):
        variables.pop("kubeconfig", None)
    session.connection_variables = variables
    return session
