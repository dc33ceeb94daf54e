"""etcd_member and etcd_info against real etcd."""

import base64
import json
import signal
import stat
import urllib.error
import urllib.request
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.integration.etcd_modules import call_module, change_member, get_member_options, read_roles, spawn_module
from tests.lab.addresses import allocate_port
from tests.lab.calls import Disconnect
from tests.lab.control_plane_hosts.load_balancer import LoadBalancer
from tests.lab.etcd import BackgroundWriter, EtcdCluster
from tests.lab.http_server import Server
from tests.lab.processes import wait_until


def get_error(options, module="etcd_member", run=call_module, **overrides):
    result = run(module, options, **({"wait_timeout": 10} if module == "etcd_member" else {}) | overrides)
    assert result["failed"], result
    return result["msg"]


def start_as_learner(options, member, **overrides):
    added = change_member(options, **get_member_options(member), state="learner", **overrides)
    member.start(added["initial_cluster"], added["initial_cluster_state"])
    return added


@pytest.fixture
def start_cluster(tmp_path):
    with ExitStack() as stack:

        def start(names, **settings):
            cluster = EtcdCluster(tmp_path / str(allocate_port()), names, **settings)
            stack.callback(cluster.close)
            return cluster, *cluster.initial_members

        yield start


@pytest.fixture
def start_proxy():
    """A proxy for a member. `rewrite_reply(path, status, body)` returns the reply, or None to disconnect."""
    errors = []
    with ExitStack() as stack:

        def start(member, rewrite_reply):
            def forward_request(request):
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                try:
                    response = opener.open(member.client_url + request.path, request.body or None)
                except urllib.error.HTTPError as error:
                    response = error
                if not (reply := rewrite_reply(request.path, response.status, response.read())):
                    raise Disconnect
                request.send_reply(reply[0], {}, reply[1])

            server = Server(forward_request, errors)
            stack.callback(server.stop)
            return {"endpoints": [server.url]}

        yield start
    assert not errors


@pytest.mark.extended
def test_one_to_three_and_back_over_tls_loses_no_write(start_cluster):
    cluster, a = start_cluster("a", tls=True)
    b, c = cluster.allocate_member("b"), cluster.allocate_member("c")
    with BackgroundWriter(a.client) as scale_up_writer:
        for member in (b, c):
            start_as_learner(cluster.build_options(), member)
            result = change_member(cluster.build_options(), **get_member_options(member))
    assert (result["voters"], result["healthy_voters"], result["quorum"]) == (3, 3, 2)
    assert read_roles(c) == {"a": "voter", "b": "voter", "c": "voter"}
    assert not change_member(cluster.build_options(), **get_member_options(c), state="present")["changed"]

    assert cluster.wait_for_leader() is a
    with BackgroundWriter(c.client) as scale_down_writer:
        assert change_member(cluster.build_options(a), name="a", state="absent")["steps"] == [
            "move leadership to b",
            "remove a",
        ]
        assert change_member(cluster.build_options(b), name="b", state="absent")["steps"] == [
            "move leadership to c",
            "remove b",
        ]
    assert read_roles(c) == {"c": "voter"}
    assert not scale_up_writer.find_lost_keys(c.client) and not scale_down_writer.find_lost_keys(c.client)
    assert not change_member(cluster.build_options(c), name="a", state="absent")["changed"]
    assert "last voter" in get_error(cluster.build_options(c), name="c", state="absent", run=spawn_module)


def test_preview_shows_membership_and_quorum_and_writes_nothing(start_cluster, tmp_path):
    cluster, a = start_cluster("a")
    b = cluster.allocate_member("b")
    index = a.client.get_status()["raftIndex"]
    preview = change_member(
        cluster.build_options(), **get_member_options(b), snapshot=str(tmp_path / "s.db"), check=True, run=spawn_module
    )
    assert preview["changed"]
    assert preview["diff"] == {
        "before": f"a: voter, leader, {a.peer_url}\nquorum: 1 of 1 voters, 1 healthy\n",
        "after": f"a: voter, leader, {a.peer_url}\nb: voter, {b.peer_url}\nquorum: 2 of 2 voters, 2 healthy\n",
    }
    assert a.client.get_status()["raftIndex"] == index
    assert not (tmp_path / "s.db").exists()


def test_unreachable_learner_is_not_promoted_and_can_be_removed(start_cluster):
    cluster, a = start_cluster("a")
    unreachable_options = get_member_options(cluster.allocate_member("b"))
    assert "has never started" in get_error(
        cluster.build_options(), **unreachable_options, state="voter", wait_timeout=1
    )
    assert read_roles(a) == {"a": "voter", "": "learner"}
    a.client.put("still-writable")
    assert "already has the learner" in get_error(
        cluster.build_options(), **get_member_options(cluster.allocate_member("b"))
    )
    change_member(cluster.build_options(), peer_urls=unreachable_options["peer_urls"], state="absent")
    assert read_roles(a) == {"a": "voter"}


def test_stale_peer_url_of_the_only_member_is_rejected_until_updated(start_cluster):
    cluster, a = start_cluster("a")
    stale, b = a.peer_url, cluster.allocate_member("b")
    a.kill()
    a.peer_url = f"http://127.0.0.1:{allocate_port()}"
    a.start().wait_until_ready()
    assert f"registered peer URL {stale}" in get_error(cluster.build_options(), **get_member_options(b))
    assert read_roles(a) == {"a": "voter"}
    change_member(cluster.build_options(), **get_member_options(a))
    assert a.client.list_members()[0]["peerURLs"] == [a.peer_url]
    start_as_learner(cluster.build_options(), b, wait_timeout=0)  # An accepted step needs no wait.
    assert change_member(cluster.build_options(), **get_member_options(b))["healthy_voters"] == 2


def test_endpoints_in_different_clusters_are_rejected(start_cluster):
    cluster, a = start_cluster("a")
    foreign_member = cluster.allocate_member("b").start().wait_until_ready()
    assert "different etcd clusters" in get_error(cluster.build_options(a, foreign_member), "etcd_info")
    assert "different etcd clusters" in get_error(
        cluster.build_options(a, foreign_member), **get_member_options(foreign_member)
    )
    assert read_roles(a) == {"a": "voter"}


def test_interrupted_join_resumes_from_the_unstarted_member(start_cluster):
    cluster, a = start_cluster("a")
    b = cluster.allocate_member("b")
    a.client.call("cluster/member/add", peerURLs=[b.peer_url], isLearner=True)
    added = start_as_learner(cluster.build_options(), b)
    assert not added["changed"]
    assert added["initial_cluster"] == f"a={a.peer_url},b={b.peer_url}"
    change_member(cluster.build_options(), **get_member_options(b))
    assert read_roles(a) == {"a": "voter", "b": "voter"}


def test_promotion_waits_for_lag_and_tolerates_a_lost_response(start_cluster, start_proxy):
    cluster, a = start_cluster("a")
    b = cluster.allocate_member("b")
    start_as_learner(cluster.build_options(), b)
    wait_until(lambda: "b" in read_roles(a) and b.client.get_status())

    def advance_raft_index(path, status, body):
        reply = json.loads(body)
        return status, json.dumps(reply | {"raftIndex": "5000"} if path.endswith("status") else reply).encode()

    assert "entries behind the leader" in get_error(
        start_proxy(a, advance_raft_index), **get_member_options(b), wait_timeout=1
    )
    assert read_roles(a)["b"] == "learner"

    dropped = []

    def drop_promotion_reply(path, status, body):
        return dropped.append(path) if path.endswith("promote") and status == 200 else (status, body)

    assert change_member(start_proxy(a, drop_promotion_reply), **get_member_options(b))["changed"]
    assert len(dropped) == 1
    assert read_roles(a)["b"] == "voter"


def test_partitioned_learner_in_an_idle_cluster_is_not_promoted(start_cluster):
    [cluster] = start_cluster("")
    a, b = cluster.allocate_member("a"), cluster.allocate_member("b")
    with ExitStack() as peer_proxies:
        for member in (a, b):
            port = allocate_port()
            member.flags["listen-peer-urls"] = f"http://127.0.0.1:{port}"
            peer_proxies.callback(
                LoadBalancer(urlsplit(member.peer_url).port, lambda port=port: [("127.0.0.1", port)]).stop
            )
        start_as_learner(cluster.build_options(a.start().wait_until_ready()), b)
        wait_until(lambda: "b" in read_roles(a) and b.client.get_status())
    assert "does not receive new entries" in get_error(
        cluster.build_options(a), **get_member_options(b), wait_timeout=2
    )
    assert read_roles(a)["b"] == "learner"
    a.client.put("still-writable")


def test_unhealthy_leader_transfers_leadership_and_is_removed(start_cluster, start_proxy):
    cluster, *members = start_cluster("abc")
    leader = cluster.wait_for_leader()
    proxy_options = start_proxy(leader, lambda path, status, body: None if path.endswith("range") else (status, body))
    assert change_member(proxy_options, name=leader.name, state="absent", wait_timeout=15)["steps"][0].startswith(
        "move leadership"
    )
    assert set(read_roles(cluster.wait_for_leader())) == {member.name for member in members if member is not leader}


def test_full_database_is_not_mistaken_for_lost_members(start_cluster):
    cluster, a = start_cluster("a")
    a.client.call("maintenance/alarm", action="ACTIVATE", alarm="NOSPACE", memberID=a.client.list_members()[0]["ID"])
    message = get_error(cluster.build_options(), **get_member_options(cluster.allocate_member("b")))
    assert "NOSPACE" in message and "alarm disarm" in message and "restore" not in message


def test_only_healthy_voters_count_towards_quorum(start_cluster):
    cluster, *members = start_cluster("abc")
    leader = cluster.wait_for_leader()
    paused, other = (member for member in members if member is not leader)
    paused.process.signal(signal.SIGSTOP)
    options = cluster.build_options(leader)
    info = call_module("etcd_info", options)
    assert (info["voters"], info["healthy_voters"], info["margin"]) == (3, 2, 0)
    assert "would leave 1 healthy voters of 2" in get_error(options, name=other.name, state="absent", check=True)
    assert "would leave 1 healthy voters of 2" in get_error(options, name=other.name, state="absent")
    assert "while a voter is down" in get_error(options, **get_member_options(cluster.allocate_member("d")))

    other.kill()
    assert call_module("etcd_info", options)["margin"] < 0
    assert "needs 2 for any change" in get_error(options, name=paused.name, state="absent")
    assert len(read_roles(leader)) == 3


def test_removing_dead_members_restores_failure_tolerance(start_cluster):
    cluster, *members = start_cluster("abcde")
    leader = cluster.wait_for_leader()
    *_, first_terminated, second_terminated = (member for member in members if member is not leader)
    first_terminated.kill()
    second_terminated.kill()
    assert call_module("etcd_info", cluster.build_options())["margin"] == 0
    change_member(cluster.build_options(), name=first_terminated.name, state="absent")
    assert change_member(cluster.build_options(), name=second_terminated.name, state="absent")["margin"] == 1
    leader.kill()
    cluster.wait_for_leader().wait_until_ready().client.put("after-one-more-loss")


def test_member_that_lost_its_data_is_replaced(start_cluster):
    cluster, *members = start_cluster("abc")
    leader = cluster.wait_for_leader()
    leader.client.put("/kept/key")
    lost = next(member for member in members if member is not leader)
    lost.kill()
    lost.data = lost.data.with_suffix(".empty")
    options = cluster.build_options(leader)
    assert "set replace=true" in get_error(options, **get_member_options(lost), wait_timeout=0)

    added = change_member(options, name=lost.name, state="learner", replace=True)
    assert added["steps"] == [f"remove {lost.name}", f"add {lost.peer_url} as a learner"]
    assert not change_member(options, **get_member_options(lost), state="learner", replace=True)["changed"]
    lost.start(added["initial_cluster"], "existing")
    wait_until(lambda: all(member["healthy"] for member in call_module("etcd_info", options)["members"]))
    assert call_module("etcd_info", options)["margin"] == 0  # A healthy learner does not count.
    assert change_member(options, **get_member_options(lost))["healthy_voters"] == 3
    assert lost.client.list_keys("/kept/") == {"/kept/key"}
    assert not change_member(options, **get_member_options(lost), replace=True)["changed"]


def test_last_member_restarts_after_the_leader_of_two_is_removed(start_cluster):
    cluster, *members = start_cluster("ab")
    leader = cluster.wait_for_leader()
    survivor = next(member for member in members if member is not leader)
    change_member(cluster.build_options(leader), name=leader.name, state="absent")
    survivor.kill()
    leader.kill()
    survivor.start().wait_until_ready().client.put("alone")
    assert read_roles(survivor) == {survivor.name: "voter"}


def test_user_authentication(start_cluster):
    cluster, a = start_cluster("a", tls=True)
    a.client.call("auth/user/add", name="root", password="s3cret-word")
    a.client.call("auth/role/add", name="root")
    a.client.call("auth/user/grant", user="root", role="root")
    a.client.call("auth/user/add", name="server", password="the gateway's certificate names this user")
    a.client.call("auth/user/grant", user="server", role="root")
    a.client.call("auth/enable")
    user = {"username": "root", "password": "s3cret-word", "request_timeout": 5}
    assert "common name" in get_error(cluster.build_options() | user, "etcd_info")

    cert, key = cluster.authority.issue_certificate(cluster.directory / "nameless", None)
    options = cluster.build_options() | user | {"client_cert": str(cert), "client_key": str(key)}
    assert "authentication failed" in get_error(options, "etcd_info", password="wrong-word")
    b = cluster.allocate_member("b")
    assert "root-role user" in get_error(options, **get_member_options(b), username=None, password=None)
    start_as_learner(options, b, snapshot=str(cluster.directory / "s.db"))
    result = change_member(options, **get_member_options(b))
    assert result["healthy_voters"] == 2


def test_snapshot_is_private_verified_and_restorable(start_cluster, start_proxy, tmp_path):
    cluster, a = start_cluster("a")
    keys = {f"/saved/{number}-{'x' * 2000}" for number in range(50)}
    for key in keys:
        a.client.put(key)
    path = tmp_path / "snapshots" / "etcd.db"
    learner_options = {**get_member_options(cluster.allocate_member("b")), "state": "learner", "snapshot": str(path)}
    assert "not a writable directory" in get_error(cluster.build_options(), **learner_options)
    path.parent.mkdir()
    path.write_text("older")

    def truncate_stream(lines):
        return lines[:-1]

    def corrupt_stream(lines):
        return [json.dumps({"result": {"blob": base64.b64encode(bytes(32768)).decode()}}).encode() + b"\n", *lines[1:]]

    for transform in (truncate_stream, corrupt_stream):

        def rewrite_reply(url, status, body, transform=transform):
            return status, b"".join(transform(body.splitlines(keepends=True))) if url.endswith("snapshot") else body

        assert "does not match its digest" in get_error(start_proxy(a, rewrite_reply), **learner_options)
        assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("etcd.db", "older")]
        assert read_roles(a) == {"a": "voter"}

    assert change_member(cluster.build_options(), **learner_options)["snapshot"]["size"] == path.stat().st_size
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert cluster.restore(path).client.list_keys("/saved/") == keys


def test_etcd_without_learners_is_rejected(start_cluster, start_proxy):
    cluster, a = start_cluster("a")

    def emulate_etcd_3_3(path, status, body):
        return (200, b'{"etcdserver":"3.3.25"}') if path == "/version" else (404, b"404 page not found\n")

    assert "3.3.25, which has no learners" in get_error(
        start_proxy(a, emulate_etcd_3_3), **get_member_options(cluster.allocate_member("b"))
    )


def test_bad_connection_options_name_the_cause(start_cluster, tmp_path):
    cluster, a = start_cluster("a", tls=True)
    options = cluster.build_options()
    foreign_options = start_cluster("z", tls=True)[0].build_options()
    for overrides, cause in [
        ({"endpoints": [a.client_url.removeprefix("https://")]}, "not scheme://host:port"),
        ({"ca_cert": str(tmp_path / "missing")}, "cannot be read"),
        ({"ca_cert": options["client_key"]}, "contains no PEM certificate"),
        ({"client_key": foreign_options["client_key"]}, "matching pair"),
        ({"ca_cert": foreign_options["ca_cert"]}, "CERTIFICATE_VERIFY_FAILED"),
        ({"client_cert": None, "client_key": None}, "No etcd endpoint answers"),
        ({"endpoints": [a.peer_url]}, "not its peer URL"),
    ]:
        assert cause in get_error(options | overrides, "etcd_info")
    assert spawn_module("etcd_info", options, endpoints=[f" {a.client_url}/ "])["healthy_voters"] == 1
