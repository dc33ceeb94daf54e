"""The reader of etcd's write-ahead log and the editor of its database, on files that real etcd wrote and then opens."""

import base64
from contextlib import closing, suppress
from urllib.error import HTTPError

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.compaction_marker import mark_compacted
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.connection import EtcdConnection
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.gateway import EtcdGateway
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.snapshot import save_member_snapshot
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.write_ahead_log import parse_segment, read_log_state

from tests.lab import wait_until
from tests.lab.etcd import EtcdCluster

REVISION = 5 * 10**9


@pytest.fixture
def cluster(tmp_path):
    with closing(EtcdCluster(tmp_path, ["a"])) as cluster:
        for number in range(20):
            cluster.initial_members[0].client.put(f"key-{number}")
        yield cluster


def test_log_has_the_ids_and_the_commit_index_of_a_stopped_member(cluster):
    [member] = cluster.initial_members
    status = member.client.get_status()
    member.client.put("last")  # etcd writes a commit index with the next entry.
    member.kill()
    state, header = read_log_state(member.data), status["header"]
    assert (state.member_id, state.cluster_id) == (int(header["member_id"]), int(header["cluster_id"]))
    assert state.commit_index - int(status["raftIndex"]) in (0, 1)

    content = next(member.data.glob("member/wal/*.wal")).read_bytes().rstrip(b"\0")
    indexes = [state.commit_index for size in range(len(content)) if (state := parse_segment(content[:size]))]
    assert indexes == sorted(indexes) and len(set(indexes)) > 20
    assert parse_segment(b"\x10" + bytes(7) + b"\xff" * 64) is None and read_log_state(member.data / "none") is None


def test_log_shows_whether_a_member_was_promoted(cluster):
    [voter], learner = cluster.initial_members, cluster.allocate_member("b")
    member_id = voter.client.call("cluster/member/add", peerURLs=[learner.peer_url], isLearner=True)["member"]["ID"]
    learner.start(f"a={voter.peer_url},b={learner.peer_url}", "existing")
    wait_until(learner.client.get_status, "the learner")
    assert [read_log_state(member.data).lacks_promotion for member in (voter, learner)] == [False, True]

    def try_promotion():
        with suppress(HTTPError):  # etcd rejects it until the learner has caught up.
            return voter.client.call("cluster/member/promote", ID=member_id)

    wait_until(try_promotion, "the promotion")
    learner.wait_until_ready().client.put("last")
    assert not read_log_state(learner.data).lacks_promotion


@pytest.mark.parametrize("is_compacted", [False, True])
def test_restored_member_starts_at_the_marked_revision(cluster, tmp_path, is_compacted):
    [source] = cluster.initial_members
    if is_compacted:
        source.client.call("kv/compaction", revision=10, physical=True)
    gateway = EtcdGateway(EtcdConnection.from_options(cluster.build_options()))
    save_member_snapshot(gateway, source.client_url, "a", str(tmp_path / "snapshot"))
    member = cluster.restore(tmp_path / "snapshot", lambda data: mark_compacted(data / "member/snap/db", REVISION))
    member.client.put("key-new")
    member.kill()
    member.start().wait_until_ready()
    assert int(member.client.get_status()["header"]["revision"]) == REVISION + 1
    assert len(member.client.list_keys("key-")) == 21
    with pytest.raises(HTTPError) as raised:
        member.client.call("kv/range", key=base64.b64encode(b"key-1").decode(), revision=21)
    assert b"has been compacted" in raised.value.read()


def test_another_file_is_not_edited(tmp_path):
    (path := tmp_path / "db").write_bytes(b"x" * 8192)
    with pytest.raises(NodeopsError, match="is not a bbolt database"):
        mark_compacted(path, REVISION)
    assert path.read_bytes() == b"x" * 8192
