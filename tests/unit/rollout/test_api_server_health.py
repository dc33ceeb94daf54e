"""The etcd checks of the API servers behind one address, and the gates that use them."""

import itertools
import json
from types import SimpleNamespace

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes import api_servers
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes.model import Node
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.gates.control_plane import (
    ControlPlaneComponentsGate,
    QuorumGate,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.snapshot import (
    ApiServerHealth,
    ClusterSnapshot,
)
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.workloads import Workloads

from tests.unit.rollout.builders import build_instance

HEALTHY = {"10.0.0.1": (), "10.0.0.2": (), "10.0.0.3": ()}
EVENTS_DOWN = ("a read of events",)


class LoadBalancer:
    """Sends each connection to the next backend. `failures` has a response or an error by address and path."""

    def __init__(self, addresses, failures):
        self._addresses, self._failures, self._backend = itertools.cycle(addresses), failures, None
        self.connection_count = 0

    def request(self, method, url, **_):
        if self._backend is None:
            self._backend, self.connection_count = next(self._addresses), self.connection_count + 1
        path = url.removeprefix("https://api").partition("?")[0]
        body = json.dumps({"serverAddressByClientCIDRs": [{"serverAddress": f"{self._backend}:443"}]})
        reply = self._failures.get((self._backend, path), (200, body))
        if isinstance(reply, Exception):
            raise reply
        return SimpleNamespace(status=reply[0], data=reply[1].encode())

    def close_connections(self):
        self._backend = None


@pytest.mark.parametrize(
    ("path", "reply", "expected"),
    [
        ("/readyz", (500, "[+]ping ok\n[-]etcd failed: reason withheld\n"), ("the check etcd",)),
        ("/readyz", (500, "[+]etcd ok\n[-]etcd-override-0 failed\n"), ("the check etcd-override-0",)),
        ("/readyz", (500, "[+]etcd ok\n[-]shutdown failed\n"), ()),
        ("/api/v1/events", TimeoutError(), EVENTS_DOWN),
        ("/api/v1/events", (504, "{}"), EVENTS_DOWN),
        ("/api/v1/events", (429, "{}"), ()),
    ],
)
def test_failure_is_attributed_to_the_server_that_answered(path, reply, expected):
    balancer = LoadBalancer(["10.0.0.1", "10.0.0.1", "10.0.0.3", "10.0.0.2"], {("10.0.0.2", path): reply})
    kube = SimpleNamespace(host="https://api", create_probe_transport=lambda: balancer)
    assert api_servers.probe_api_servers(kube, 3) == HEALTHY | {"10.0.0.2": expected}
    assert balancer.connection_count == 4


def test_lease_that_lags_behind_the_others_marks_its_host():
    leases = [
        {"metadata": {"labels": {"kubernetes.io/hostname": name}}, "spec": {"renewTime": f"2027-01-07T10:{time}.0Z"}}
        for name, time in (("a", "00:00"), ("a", "05:00"), ("b", "04:30"), ("c", "03:00"))
    ]
    assert api_servers.find_stalled_hostnames(leases) == {"c"}


def build_snapshot(failures, stalled_hostnames=()):
    labels = {"node-role.kubernetes.io/control-plane": ""}
    nodes = {
        f"i-{number}": Node(
            f"n{number}.internal", f"i-{number}", labels=labels, addresses=frozenset([f"10.0.0.{number}"])
        )
        for number in (1, 2, 3)
    }
    health = ApiServerHealth(failures, frozenset(stalled_hostnames))
    return ClusterSnapshot(0, {}, {}, Workloads(nodes=nodes), api_servers=health)


@pytest.mark.parametrize(
    ("snapshot", "replaceable_ids", "advice"),
    [
        (build_snapshot(HEALTHY), ["i-1", "i-2", "i-3"], None),
        (build_snapshot(HEALTHY | {"10.0.0.2": EVENTS_DOWN}), ["i-2"], "n2.internal fails a read of events"),
        (build_snapshot({"10.0.0.1": ()}, ["n3"]), ["i-3"], "n3.internal fails the renewal of its Lease"),
        (build_snapshot(HEALTHY, ["n3", "terminated"]), ["i-1", "i-2", "i-3"], None),
        (build_snapshot({"api.example.com": EVENTS_DOWN}), [], "api.example.com fails a read of events"),
        (build_snapshot({}), [], "No API server"),
    ],
)
def test_ready_nodes_do_not_prove_etcd_healthy(snapshot, replaceable_ids, advice):
    gate = QuorumGate(SimpleNamespace(voter_count=3, options=SimpleNamespace(allow_api_downtime=False)))
    blockers = {name: gate.check(snapshot, build_instance(name)) for name in snapshot.workloads.nodes}
    assert [name for name, blocker in blockers.items() if not blocker] == replaceable_ids
    assert all(advice in blocker.advice for blocker in filter(None, blockers.values()))


def test_replacement_is_unavailable_until_its_etcd_members_answer():
    snapshot, gate = build_snapshot(HEALTHY | {"10.0.0.2": EVENTS_DOWN}), ControlPlaneComponentsGate(False)
    assert gate.check(snapshot, build_instance("i-1")) is None
    assert "a read of events" in gate.check(snapshot, build_instance("i-2")).condition
