"""A connection pool for one set of credentials. Each connection is verified before it carries a request."""

import ssl
from collections.abc import Callable
from contextvars import ContextVar
from http.client import HTTPException
from typing import Any

lazy from kubernetes.client.configuration import Configuration
lazy from kubernetes.client.rest import RESTClientObject
lazy from kubernetes.config import load_kube_config_from_dict
lazy from urllib3.exceptions import ProtocolError
lazy from urllib3.util import parse_url

from .._common.errors import UnavailableError, require_library
from .._common.redaction import is_header_safe
from .cluster_identity import IDENTITY_PATH
from .kubeconfig import Context

type ConnectionVerifier = Callable[[int, bytes], None]
"""Takes the status and the body of the response to IDENTITY_PATH, and raises to reject the connection."""

_IDENTITY_TIMEOUT_SECONDS = 20
_read_timeout_seconds = ContextVar[float]("read_timeout_seconds")
"""Of the request in progress. urllib3 passes it to a connection only after the identity check."""


class Transport:
    def __init__(self, context: Context, verify_connection: ConnectionVerifier | None) -> None:
        self.context = context
        require_library("kubernetes")
        # The libraries' messages quote the values that they reject.
        try:
            configuration = _load_configuration(context)
            self._headers = {
                header["key"]: header["value"].strip() for header in configuration.auth_settings().values()
            }
            ssl_context = _create_ssl_context(configuration)
            # urllib3 would load these into the shared SSL context for each connection, which is not thread-safe.
            configuration.ssl_ca_cert = configuration.cert_file = configuration.key_file = None
            self._manager = RESTClientObject(configuration).pool_manager
            self._manager.connection_pool_kw["ssl_context"] = ssl_context
            pool: Any = self._manager.connection_from_url(configuration.host)
            identity_url = (parse_url(configuration.host).path or "") + IDENTITY_PATH
        except Exception as error:
            raise UnavailableError(
                f"Cannot load the connection settings from {context.source} ({type(error).__name__}). Check the server "
                "URL, the CA, the client certificate and its unencrypted key, and the auth-provider."
            ) from None
        if not all(map(is_header_safe, self._headers.values())):
            raise UnavailableError(
                f"The bearer token from {context.source} contains a line break or another character that is not "
                "printable ASCII. Remove it and run again."
            )
        if verify_connection:
            pool.ConnectionCls = _add_verification(
                pool.ConnectionCls, configuration.host, identity_url, verify_connection
            )

    def close_connections(self) -> None:
        """Only for a transport without verification, which the next pool would lack."""
        self._manager.clear()

    def request(self, method: str, url: str, *, body: str | None, headers: dict[str, str], timeout: Any) -> Any:
        headers = headers | self._headers
        with _read_timeout_seconds.set(timeout.read_timeout):
            return self._manager.request(
                method, url, body=body, headers=headers, timeout=timeout, retries=False, preload_content=False
            )


def _load_configuration(context: Context) -> Any:
    user = context.user | ({"token": str(context.user["token"]).strip()} if "token" in context.user else {})
    kubeconfig = {
        "clusters": [{"name": "run", "cluster": {key: value for key, value in context.cluster.items() if value}}],
        "users": [{"name": "run", "user": user}],
        "contexts": [{"name": "run", "context": {"cluster": "run", "user": "run"}}],
    }
    configuration = Configuration()
    load_kube_config_from_dict(kubeconfig, "run", configuration, persist_config=False)
    configuration.connection_pool_maxsize = 16
    return configuration


def _create_ssl_context(configuration: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Older cluster CAs have no key identifier. The chain and the host name are verified without this flag too.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.hostname_checks_common_name = False
    context.check_hostname = configuration.verify_ssl  # urllib3 sets verify_mode.
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    return context


def _add_verification(connection_class: Any, server: str, identity_url: str, verify: ConnectionVerifier) -> type:
    """urllib3 reconnects silently, so only the connection itself can check what a write is about to reach."""

    class VerifiedConnection(connection_class):  # type: ignore[misc]
        _verified_socket = None

        def request(self, method: str, url: str, body: Any = None, headers: Any = None, **options: Any) -> None:
            if self.sock is None or self.sock is not self._verified_socket:
                try:
                    # A forwarding proxy takes absolute URLs.
                    target = identity_url if url.startswith("/") else server + IDENTITY_PATH
                    super().request("GET", target, headers=headers)
                    self.timeout = min(_IDENTITY_TIMEOUT_SECONDS, _read_timeout_seconds.get())
                    response = self.getresponse()
                except (OSError, HTTPException) as error:  # urllib3 ignores some of these in `request`.
                    raise ProtocolError(str(error)) from error
                verify(response.status, response.data)
                self._verified_socket = self.sock
            super().request(method, url, body, headers, **options)

    return VerifiedConnection
