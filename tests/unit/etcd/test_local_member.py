"""A failed quorum read makes a member unhealthy, unless an election explains it."""

from unittest.mock import Mock

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import UnavailableError
from ansible_collections.nodeops.aws.plugins.module_utils._etcd.observe import observe_local_member

TIMEOUT = UnavailableError("timed out")


@pytest.mark.parametrize(
    ("leader", "reads", "is_healthy"),
    [({"leader": "2"}, [TIMEOUT, {}], True), ({"leader": "2"}, [TIMEOUT, TIMEOUT], False), ({}, [TIMEOUT], False)],
)
def test_read_is_repeated_once_if_the_member_has_a_leader(leader, reads, is_healthy):
    status = {"header": {"cluster_id": "1", "member_id": "1"}, "version": "3.5.0", **leader}
    handlers = {"maintenance/status": lambda: status, "cluster/member/list": lambda: {"members": []}}
    handlers["kv/range"] = Mock(side_effect=reads)
    member = observe_local_member(Mock(call=lambda _, path, **__: handlers[path]()), "https://a:2379")
    assert (member["problem"] is None, handlers["kv/range"].call_count) == (is_healthy, len(reads))
