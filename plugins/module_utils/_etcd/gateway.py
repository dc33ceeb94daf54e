"""etcd's JSON gateway: requests, authentication tokens and error classification."""

from __future__ import annotations

import json
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from ansible.module_utils.urls import Request

from .._common.errors import NodeopsError, UnavailableError
from .connection import EtcdConnection
from .model import find_version_error

_ACCESS_DENIED_MESSAGES = ("permission denied", "user name", "authentication failed", "invalid auth token")
_TOKEN_REQUIRED_MESSAGES = ("user name is empty", "invalid auth token", "revision of auth store is old")
# Authentication needs quorum, and most releases serve these paths without it, so they are tried without a token first.
_UNAUTHENTICATED_PATHS = ("maintenance/status", "cluster/member/list")


class EtcdResponseError(NodeopsError):
    """An error response. `server_message` is etcd's own text, the only way in which etcd distinguishes some errors."""

    def __init__(self, message: str, server_message: str) -> None:
        super().__init__(message)
        self.server_message = server_message


class EtcdAccessDeniedError(EtcdResponseError):
    """etcd rejected the credentials. A retry cannot succeed."""


class EtcdUnavailableError(EtcdResponseError, UnavailableError):
    """etcd rejected the request for another reason. A retry may succeed."""


class EtcdGateway:
    def __init__(self, connection: EtcdConnection) -> None:
        self.connection = connection
        self._tokens: dict[str, str] = {}

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        """Shared by all requests, because loading the certificates costs more CPU than a request."""
        return self.connection.create_ssl_context()

    def call(self, url: str, path: str, **body: Any) -> dict[str, Any]:
        """POST to /v3/`path` on one member. Any failure but an access denial raises UnavailableError."""
        with _translate_connection_errors(url), self._post_authenticated(url, path, body) as response:
            reply: dict[str, Any] = json.load(response)
            return reply

    def stream(self, url: str, path: str) -> Iterator[dict[str, Any]]:
        with _translate_connection_errors(url), self._post_authenticated(url, path, {}) as response:
            for line in response:
                message = json.loads(line)
                if "result" not in message:
                    raise _convert_error_response(url, line.decode(errors="replace"))
                yield message["result"]

    def _post_authenticated(self, url: str, path: str, body: dict[str, Any]) -> Any:
        if self.connection.username and path not in _UNAUTHENTICATED_PATHS and url not in self._tokens:
            self._fetch_token(url)
        try:
            return self._post_json(url, path, body)
        except EtcdResponseError as error:
            needs_token = any(text in error.server_message for text in _TOKEN_REQUIRED_MESSAGES)
            if not (self.connection.username and needs_token):
                raise
        self._fetch_token(url)
        return self._post_json(url, path, body)

    def _fetch_token(self, url: str) -> None:
        """Tokens are valid cluster-wide, so a learner, which issues none, is sent another member's."""
        self._tokens.pop(url, None)
        user = {"name": self.connection.username, "password": self.connection.password}
        try:
            with self._post_json(url, "auth/authenticate", user) as response:
                self._tokens[url] = json.load(response)["token"]
        except EtcdUnavailableError as error:
            if "authentication is not enabled" in error.server_message:
                self._tokens[url] = ""
            elif "not supported for learner" in error.server_message and self._tokens:
                self._tokens[url] = list(self._tokens.values())[-1]
            else:
                raise

    def _post_json(self, url: str, path: str, body: dict[str, Any]) -> Any:
        try:
            return self._send_request(url, f"/v3/{path}", json.dumps(body))
        except HTTPError as error:
            text = error.read().decode(errors="replace")
            if error.code == 404 and "etcdserver" not in text:
                raise self._build_missing_gateway_error(url) from error
            raise _convert_error_response(url, text) from error

    def _send_request(self, url: str, path: str, data: str | None) -> Any:
        token = self._tokens.get(url)
        return Request().open(
            "GET" if data is None else "POST",
            url + path,
            data=data,
            # Without Accept, etcd takes the name in its gateway's own certificate for the user's.
            headers={"Accept": "application/json", **({"Authorization": token} if token else {})},
            context=self._ssl_context,
            timeout=self.connection.request_timeout,
            follow_redirects="none",
            use_proxy=False,
            use_netrc=False,
        )

    def _build_missing_gateway_error(self, url: str) -> NodeopsError:
        try:
            with self._send_request(url, "/version", None) as response:
                version = json.load(response)["etcdserver"]
        except (OSError, ValueError, KeyError):
            return UnavailableError(f"{url} does not respond like etcd's client port")
        return NodeopsError(
            find_version_error(url, version)
            or f"etcd {version} at {url} has no JSON gateway there. Set endpoints to its client URL, not its peer "
            "URL, and start it with --enable-grpc-gateway (enable-grpc-gateway: true in a configuration file)."
        )


def is_listening(url: str, timeout: float) -> bool:
    """Whether anything accepts connections at the URL. Peer ports require a certificate that clients lack."""
    parts = urlsplit(url)
    try:
        socket.create_connection((parts.hostname, parts.port or 0), timeout).close()
    except OSError:
        return False
    return True


@contextmanager
def _translate_connection_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, ValueError) as error:
        raise UnavailableError(f"{url}: {getattr(error, 'reason', None) or error}") from error


def _convert_error_response(url: str, text: str) -> EtcdResponseError:
    try:
        reply = json.loads(text)
        text = reply.get("message") or reply["error"]["message"]
    except (ValueError, KeyError, TypeError, AttributeError):
        text = text.strip()[:300]
    if "CommonName" in text:
        return EtcdAccessDeniedError(
            f"etcd at {url} has user authentication enabled, so its gateway rejects a client certificate with a "
            "common name. Set client_cert to a certificate without one, and set username and password.",
            text,
        )
    if any(denial in text for denial in _ACCESS_DENIED_MESSAGES):
        return EtcdAccessDeniedError(
            f"etcd at {url} denied the request ({text}). Set username and password to a root-role user.", text
        )
    hint = " (the gateway connects with etcd's server certificate, which needs the clientAuth usage)"
    return EtcdUnavailableError(f"{url}: {text}{hint if text.endswith('connection closed') else ''}", text)
