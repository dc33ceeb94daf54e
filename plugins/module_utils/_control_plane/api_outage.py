"""etcd-manager adds a voter before it starts it. From one member to two, the API is down until that voter runs."""

from collections.abc import Callable

from .._common.errors import UnavailableError
from .._common.waiting import Pending, wait_until
from .._session import Session
from .request import MigrationRequest
from .state import ControlPlaneState


def retry_during_join_outage[Result](
    session: Session, request: MigrationRequest, operation: Callable[[], Result]
) -> Result:
    """Retry `operation` if a joining node may explain an UnavailableError. Any other outage is raised at once."""
    try:
        return operation()
    except UnavailableError:
        nodes = ControlPlaneState(session, request).existing_nodes
        joining_node = next((node for node in nodes if node.is_joining), None)
        if joining_node is None:
            raise
    api_url = session.kube.host  # Raises for an invalid kubeconfig, which a retry cannot correct.
    condition = f"{api_url} to respond, as etcd may need the member on {joining_node.name} to start first"

    def retry_operation() -> Result | Pending:
        try:
            return operation()
        except UnavailableError as error:
            return Pending(f"{condition} ({error})")

    session.progress.report_event("waiting", f"waiting for {condition}")
    return wait_until(retry_operation, session.progress, request.ready_timeout)
