"""A ServiceAccount and a Secret, with which a new API server proves that it has the cluster's keys.

The ServiceAccount has no permissions and the Secret no secret content. An API server accepts a token that is bound to
a Secret only if it can read that Secret, so the probe needs no permission to read Secrets.
"""

from collections.abc import Iterator

from .._common.json_types import Json
from .._kubernetes.client import KubernetesClient, ignore_statuses
from .._kubernetes.resources import is_access_allowed

_NAME = "nodeops-admission-probe"
_NAMESPACE = "kube-public"
_PATH = f"/api/v1/namespaces/{_NAMESPACE}"
_TOKEN_LIFETIME_SECONDS = 86400
_ACCESSES = (
    {"verb": "create", "resource": "serviceaccounts"},
    {"verb": "create", "resource": "secrets"},
    {"verb": "create", "resource": "serviceaccounts", "subresource": "token", "name": _NAME},
    {"verb": "delete", "resource": "serviceaccounts", "name": _NAME},
    {"verb": "delete", "resource": "secrets", "name": _NAME},
)


def find_permission_errors(kube: KubernetesClient) -> Iterator[str]:
    denied = [
        f"{access['verb']} {access['resource']}/{access.get('subresource', '')}".rstrip("/")
        for access in _ACCESSES
        if not is_access_allowed(kube, access | {"namespace": _NAMESPACE})
    ]
    if denied:
        yield (
            f"This user may not {', '.join(denied)} in {_NAMESPACE}, which the check of a new API server needs. Apply "
            "permissions/rbac-full.yaml again."
        )


def issue_tokens(kube: KubernetesClient) -> dict[str, str]:
    """Only admitted API servers get traffic, so one of those issues the tokens and writes the Secret."""
    for resource, fields in (("serviceaccounts", {}), ("secrets", {"stringData": {"probe": "readable"}})):
        with ignore_statuses(409):
            kube.write("POST", f"{_PATH}/{resource}", {"metadata": {"name": _NAME}, **fields})
    secret_reference = {"apiVersion": "v1", "kind": "Secret", "name": _NAME}
    return {
        "service_account": _request_token(kube, {}),
        "secret": _request_token(kube, {"boundObjectRef": secret_reference}),
    }


def delete_probe(kube: KubernetesClient) -> None:
    """This also revokes the tokens."""
    for resource in ("secrets", "serviceaccounts"):
        with ignore_statuses(404):
            kube.write("DELETE", f"{_PATH}/{resource}/{_NAME}")


def _request_token(kube: KubernetesClient, spec: Json) -> str:
    body = {"spec": {"expirationSeconds": _TOKEN_LIFETIME_SECONDS, **spec}}
    return str(kube.write("POST", f"{_PATH}/serviceaccounts/{_NAME}/token", body)["status"]["token"])
