"""A Lease is taken over at once only from a local process that has exited."""

import os
import subprocess
from unittest.mock import Mock

from ansible_collections.nodeops.aws.plugins.module_utils._control_plane import lease_renewer
from ansible_collections.nodeops.aws.plugins.module_utils._kubernetes import lease


def test_process_counts_as_exited_before_its_parent_reaps_it():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        description = lease.describe_process(process.pid)
        assert not lease.has_local_process_exited(description)
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert lease.has_local_process_exited(description)
    assert lease.has_local_process_exited(description)
    assert not lease.has_local_process_exited(f"another-host {process.pid}")


def test_renewal_ends_when_the_playbook_is_killed_but_not_reaped():
    def kill_playbook():
        assert guard.call_count == 1
        playbook.kill()
        os.waitid(os.P_PID, playbook.pid, os.WEXITED | os.WNOWAIT)

    guard = Mock(side_effect=kill_playbook)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as playbook:
        lease_renewer._wait_for_exit_or_lease_loss(Mock(write_guards=[guard]), playbook.pid)
    guard.assert_called_once()
