"""Binds a run to the first cluster that answers at the API server's address."""

import threading
from typing import Any

from .._common.errors import NodeopsError, UnavailableError

# Every API server creates this Service. Unlike namespace kube-system, it is readable with the RBAC rules for a roll.
IDENTITY_PATH = "/api/v1/namespaces/default/services?fieldSelector=metadata.name%3Dkubernetes"


class LeaseLostError(NodeopsError):
    """The run may make no further write, not even to undo its changes."""


class ClusterChangedError(LeaseLostError):
    """Another cluster answers at the address, so the Leases and the journal are unreachable."""


class ClusterIdentity:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._uid: str | None = None
        self._mismatch_message: str | None = None

    @property
    def is_known(self) -> bool:
        return self._uid is not None

    def verify(self, server: str, service_list: Any) -> None:
        """`service_list` is the response to IDENTITY_PATH. A mismatch is permanent."""
        match service_list:
            case {"items": [{"metadata": {"uid": str(uid)}}]}:
                with self._lock:
                    self._uid = self._uid or uid
                    if uid != self._uid:
                        self._mismatch_message = (
                            f"The Kubernetes API at {server} belongs to another cluster than at the start of this run: "
                            f"the UID of Service default/kubernetes changed from {self._uid} to {uid}. The run stopped "
                            "with no further write. Point that address at the original cluster, and run again."
                        )
                self.raise_if_changed()
            case _:
                raise UnavailableError(
                    f"The Kubernetes API at {server} has no Service default/kubernetes, whose UID identifies the "
                    "cluster. Run again when the API server has created it."
                )

    def raise_if_changed(self) -> None:
        if self._mismatch_message:
            raise ClusterChangedError(self._mismatch_message)
