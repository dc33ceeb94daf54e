"""Renews a run's Kubernetes credentials. The context, the server and the CA stay as they were at the start."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from .._common.errors import UnavailableError
from .exec_plugin import run_exec_plugin
from .kubeconfig import KubeSettings, read_context
from .transport import ConnectionVerifier, Transport

_BINDING_KEYS = ("server", "certificate-authority-data")


class Credentials:
    def __init__(
        self, settings: KubeSettings, verify_connection: ConnectionVerifier, check_cancelled: Callable[[], None]
    ) -> None:
        self._context = read_context(settings)
        self._settings = replace(settings, context=self._context.name)
        self._verify_connection = verify_connection
        self._lock = threading.Lock()
        self._last_failure = -math.inf, ""
        self.server: str = self._context.cluster["server"].rstrip("/")
        self._transport, self._expiry = self._authenticate(check_cancelled)

    def get_transport(self, rejected: Transport | None = None) -> Transport:
        """Renews the credentials if they have expired, or if `rejected`, which got a 401, still has them."""
        requested_at = time.monotonic()
        with self._lock:
            if rejected is self._transport or time.time() >= self._expiry:
                failed_at, message = self._last_failure
                if failed_at > requested_at:  # The threads that waited for the lock share one plugin timeout.
                    raise UnavailableError(message)
                self._renew_credentials()
            return self._transport

    def _renew_credentials(self) -> None:
        # If the context is gone or names another cluster, the previous user entry stays: its plugin may still work.
        with suppress(UnavailableError):
            current = read_context(self._settings)
            if all(current.cluster.get(key) == self._context.cluster.get(key) for key in _BINDING_KEYS):
                self._context = replace(current, cluster=self._context.cluster)
        try:
            # Not cancellable, because a cancelled run needs credentials to clean up.
            self._transport, self._expiry = self._authenticate(lambda: None)
        except UnavailableError as error:
            self._last_failure = time.monotonic(), str(error)
            raise

    def _authenticate(self, check_cancelled: Callable[[], None]) -> tuple[Transport, float]:
        context, expiry = self._context, math.inf
        user = {key: value for key, value in context.user.items() if value and key != "exec"}
        if context.user.get("exec") and "token" not in user:
            issued, expiry = run_exec_plugin(context, check_cancelled)
            user |= issued
            source = f"the exec credential plugin {context.user['exec']['command']} of {context.source}"
            context = replace(context, source=source)
        return Transport(replace(context, user=user), self._verify_connection), expiry
