"""BackgroundWriter detects write stalls and lost keys."""

import signal
import time
from contextlib import closing

from tests.lab.etcd import BackgroundWriter, EtcdCluster


def test_writer_detects_a_trailing_stall_and_lost_keys(tmp_path):
    with closing(EtcdCluster(tmp_path, ["a"], tls=True)) as cluster:
        [member] = cluster.initial_members
        with BackgroundWriter(member.client) as writer:
            member.process.signal(signal.SIGSTOP)
            time.sleep(2.5)
        member.process.signal(signal.SIGCONT)
        assert writer.longest_stall > 2
        assert not writer.find_lost_keys(member.wait_until_ready().client)
        assert (
            writer.find_lost_keys(cluster.allocate_member("empty").start().wait_until_ready().client)
            == writer.acknowledged
        )
