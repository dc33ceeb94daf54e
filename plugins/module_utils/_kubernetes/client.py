"""A JSON client on the official client's credentials and connection pool, whose typed API is slow to import."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

lazy from urllib3 import Timeout
lazy from urllib3.exceptions import HTTPError

from .._common.errors import NodeopsError, UnavailableError
from .._common.json_types import Json
from .cluster_identity import IDENTITY_PATH, ClusterIdentity
from .credentials import Credentials
from .kubeconfig import KubeSettings
from .transport import Transport

_WATCH_SECONDS = 45
_VERBS = {"GET": "get, list and watch", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


class KubernetesError(NodeopsError):
    """The API server rejected the request, so nothing was written.

    `status` is the HTTP status code. The other attributes come from the Status object: `reason` is its `message`, for
    display only; `status_reason` is its `reason`; `cause_reasons` has the `reason` of each item of `details.causes`.
    """

    def __init__(
        self, message: str, status: int, reason: str = "", status_reason: str = "", cause_reasons: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.status_reason = status_reason
        self.cause_reasons = tuple(cause_reasons)


class _UnauthorizedError(Exception):
    """HTTP 401, to a request or to the identity check of its connection."""


class KubernetesClient:
    def __init__(
        self,
        settings: KubeSettings,
        identity: ClusterIdentity,
        before_write: Callable[[], None],
        check_cancelled: Callable[[], None],
        get_outage_advice: Callable[[], str],
    ) -> None:
        self.identity = identity
        self._get_outage_advice = get_outage_advice
        self._before_write = before_write
        self._credentials = Credentials(settings, self._verify_connection, check_cancelled)
        self.host = self._credentials.server

    def get(self, path: str, **query: Any) -> Json:
        return self._request("GET", path, query=query)

    def get_text(self, path: str) -> str:
        with self._translate_connection_errors():
            return str(self._send("GET", path, None, None).data.decode())

    def find(self, path: str) -> Json | None:
        with ignore_statuses(404):
            return self.get(path)
        return None

    def probe_path(self, path: str, timeout_seconds: float) -> None:
        """Read one item of the list at `path`. Raises UnavailableError if a read takes `timeout_seconds`."""
        with self._translate_connection_errors():
            json.loads(self._send("GET", path, {"limit": 1}, None, timeout_seconds).data)

    def create_probe_transport(self) -> Transport:
        """For health probes only. It skips the identity check, which fails on a server whose etcd is down."""
        return Transport(self._credentials.get_transport().context, None)

    def list_pages(self, path: str, **query: Any) -> Iterator[Json]:
        """Yield a list in pages, which limits memory use."""
        page = self.get(path, limit=500, **query)
        yield page
        while token := page["metadata"].get("continue"):
            page = self.get(path, limit=500, **query, **{"continue": token})
            yield page

    def list_items(self, path: str, **query: Any) -> Iterator[Json]:
        return (item for page in self.list_pages(path, **query) for item in page["items"])

    def watch(self, path: str, version: str, **selectors: str) -> Iterator[Json]:
        """Connect, and return an iterator over the events after resourceVersion `version`."""
        query = {"watch": 1, "resourceVersion": version, "allowWatchBookmarks": 1, "timeoutSeconds": _WATCH_SECONDS}
        response = self._send("GET", path, query | selectors, None, read_timeout=_WATCH_SECONDS + 5)
        try:
            self.verify_identity()
        except NodeopsError:
            response.close()
            raise
        return self._read_events(response)

    def write(self, method: str, path: str, body: Json | None = None, *, guarded: bool = True) -> Json:
        """POST, PUT, DELETE, or PATCH as a JSON merge patch. Only Leases and access reviews are not `guarded`."""
        if guarded:
            self._before_write()
        return self._request(method, path, body=body)

    def verify_identity(self) -> None:
        """Each new connection is verified anyway. An HTTP proxy, though, can change backends under an open one."""
        self.identity.verify(self.host, self.get(IDENTITY_PATH))

    def _verify_connection(self, status: int, body: bytes) -> None:
        if status == 401:
            raise _UnauthorizedError
        if status >= 300:
            error = self._convert_http_error("GET", IDENTITY_PATH.partition("?")[0], status, body)
            # An API server returns 403 until it has loaded its RBAC rules.
            raise UnavailableError(str(error)) if self.identity.is_known else error
        self.identity.verify(self.host, json.loads(body))

    def _request(self, method: str, path: str, query: Json | None = None, body: Json | None = None) -> Json:
        with self._translate_connection_errors():
            return dict(json.loads(self._send(method, path, query, body).data))

    def _read_events(self, response: Any) -> Iterator[Json]:
        with self._translate_connection_errors():
            yield from map(json.loads, response)

    def _send(self, method: str, path: str, query: Json | None, body: Json | None, read_timeout: float = 20) -> Any:
        def send_request(transport: Transport) -> Any:
            self.identity.raise_if_changed()
            content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
            response = transport.request(
                method,
                f"{self.host}{path}?{urlencode(query)}" if query else self.host + path,
                body=None if body is None else json.dumps(body),
                headers={"Content-Type": content_type, "User-Agent": "nodeops.aws"},
                timeout=Timeout(connect=3, read=read_timeout),
            )
            if response.status == 401:
                response.drain_conn()
                raise _UnauthorizedError
            if response.status >= 300:
                raise self._convert_http_error(method, path, response.status, response.data)
            return response

        self.identity.raise_if_changed()
        with self._translate_connection_errors():
            transport = self._credentials.get_transport()
            with suppress(_UnauthorizedError):
                return send_request(transport)
            with suppress(_UnauthorizedError):
                return send_request(self._credentials.get_transport(rejected=transport))
        raise KubernetesError(f"The Kubernetes API at {self.host} rejected the credentials. Renew them.", 401)

    def _convert_http_error(self, method: str, path: str, status: int, body: bytes) -> NodeopsError:
        reason, status_reason, cause_reasons = _parse_status(status, body)
        if status == 403:
            advice = f"Allow {_VERBS[method]} on it in this user's ClusterRole"
            message = f"Kubernetes denied {method} {path}: {reason}. {advice}."
        elif (status == 429 or status >= 500) and not path.endswith("/eviction"):
            message = f"The Kubernetes API at {self.host} failed {method} {path}: {reason}. Run again."
            return UnavailableError(message + self._get_outage_advice())
        else:
            message = f"Kubernetes refused {method} {path}: {reason}. Run again."
        return KubernetesError(message, status, reason, status_reason, cause_reasons)

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (HTTPError, OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise UnavailableError(
                f"The Kubernetes API at {self.host} did not answer: {error}. Check the kubeconfig and the network."
                f"{self._get_outage_advice()}"
            ) from error


def _parse_status(status: int, body: bytes) -> tuple[str, str, list[str]]:
    """Return the message, the reason and the cause reasons of a Status object. A proxy may send any other body."""
    try:
        content = json.loads(body)
        causes = (content.get("details") or {}).get("causes") or ()
        message = content.get("message", f"HTTP {status}").rstrip(".")
        return message, content.get("reason", ""), [cause["reason"] for cause in causes if "reason" in cause]
    except ValueError, AttributeError, TypeError:
        return f"HTTP {status}", "", []


@contextmanager
def ignore_statuses(*statuses: int) -> Iterator[None]:
    try:
        yield
    except KubernetesError as error:
        if error.status not in statuses:
            raise
