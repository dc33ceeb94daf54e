"""The probe's request timeout, against an API server that accepts connections but responds late."""

import threading

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import UnavailableError

from tests.integration.connections.helpers import NODES


@pytest.mark.parametrize("is_connected", [False, True], ids=["identity check", "request"])
def test_probe_times_out_before_a_late_response(api, is_connected):
    kube, probe_ended = api.create_session().kube, threading.Event()
    if is_connected:
        kube.probe_path(NODES, 5)

    def respond_late(*args):
        probe_ended.wait(10)  # Shorter than the default timeouts, so that with those the probe would succeed.
        return api.cluster.handle_request(*args)

    api.server.request_callback = respond_late
    with pytest.raises(UnavailableError, match="timed out"):
        kube.probe_path(NODES, 0.2)
    probe_ended.set()
