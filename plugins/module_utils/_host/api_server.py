"""The readiness of a host's local API server, and whether it shares the cluster's keys. Runs on Python 3.9."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from ansible.module_utils.urls import open_url

from .._common.errors import PreconditionError
from .._common.waiting import Pending
from .host import ControlPlaneHost
from .static_pods import StaticPod

_REJECTION_TIMEOUT_SECONDS = 30
_CLIENT_CERTIFICATE_FLAGS = {"client_cert": "kubelet-client-certificate", "client_key": "kubelet-client-key"}
_REJECTION_CAUSES = {
    "service_account": "rejects a service account token that the cluster issued. Check the files of "
    "--service-account-key-file, and --service-account-issuer and --api-audiences",
    "secret": "cannot read a Secret that the cluster wrote. Check the file of --encryption-provider-config",
}


def get_api_server_url(server: StaticPod) -> str:
    address = server.get_flag("bind-address") or "0.0.0.0"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    port = server.get_flag("secure-port") or ""
    return f"https://{f'[{host}]' if ':' in host else host}:{port if port.isdigit() else 6443}"


def probe_api_server(host: ControlPlaneHost, server: StaticPod) -> Pending | None:
    """Only 200 counts. A server that refuses anonymous requests gets its own client certificate for kubelets."""
    status, pending = _request_readiness(server)
    certificate = {
        option: str(host.resolve_path(server.resolve_host_path(path) or path))
        for option, flag in _CLIENT_CERTIFICATE_FLAGS.items()
        if (path := server.get_flag(flag))
    }
    return _request_readiness(server, **certificate)[1] if status in (401, 403) and certificate else pending


class TokenProbe:
    """Requests /readyz with the tokens that the controller obtained from the cluster.

    The token `secret` is bound to a Secret, so an API server accepts it only if it can read that Secret.
    """

    def __init__(self, server: StaticPod, tokens: Mapping[str, str]) -> None:
        self._server, self._tokens = server, tokens
        self._first_rejected_at: float | None = None

    def probe_readiness(self) -> Pending | None:
        """Raises PreconditionError if a token is rejected for good."""
        is_ready = _request_readiness(self._server)[0] == 200
        for kind, cause in _REJECTION_CAUSES.items():
            status, pending = _request_readiness(
                self._server, headers={"Authorization": f"Bearer {self._tokens[kind]}"}
            )
            if status == 401:
                # A starting server may reject valid tokens, and one that refuses anonymous requests hides its state.
                self._first_rejected_at = self._first_rejected_at or time.monotonic()
                if is_ready or time.monotonic() - self._first_rejected_at > _REJECTION_TIMEOUT_SECONDS:
                    raise PreconditionError(
                        f"This host's API server {cause}. Correct the user data, terminate this instance, and run "
                        "again."
                    )
            if pending:
                return pending
        return None


def _request_readiness(server: StaticPod, **options: Any) -> tuple[int | None, Pending | None]:
    """The certificate need not name this address: the request stays on the host, and its tokens permit nothing."""
    url, status = f"{get_api_server_url(server)}/readyz", None
    try:
        with open_url(
            url, validate_certs=False, use_proxy=False, use_netrc=False, follow_redirects="none", **options
        ) as response:
            status, cause = response.status, f"HTTP {response.status}"
    except HTTPError as error:
        failed_checks = re.findall(r"\[-\](\S+)", error.read().decode(errors="replace"))
        status, cause = error.code, ", ".join([f"HTTP {error.code}", *failed_checks])
    except (OSError, HTTPException) as error:
        cause = str(error)
    return status, None if status == 200 else Pending(f"this host's API server to be ready ({url}: {cause})")
