"""Injects a failure after the writes that a run turns out to make."""

import contextlib
import math
import re
import time

from tests.integration.control_plane_failures.write_keys import WriteKeys
from tests.lab import Disconnect

_RUN_TIMEOUT_SECONDS = 900
_MAX_KEY_COUNT = 1000


class WriteSelector:
    """Selects each write that no earlier run has made, if `predicate(number, key)` holds, up to `max_count` times."""

    def __init__(self, predicate=lambda number, key: True, max_count=math.inf):
        self.seen_keys, self.selected_keys = set(), []
        self._predicate, self._max_count = predicate, max_count

    @property
    def is_exhausted(self):
        return len(self.selected_keys) >= self._max_count

    def select_write(self, key):
        if key in self.seen_keys:
            return False
        self.seen_keys.add(key)
        assert len(self.seen_keys) < _MAX_KEY_COUNT, f"Every run makes a new write, such as {key}."
        if self.is_exhausted or not self._predicate(len(self.seen_keys), key):
            return False
        self.selected_keys.append(key)
        print(f"Failure {len(self.selected_keys)}, after {key}", flush=True)
        return True


@contextlib.contextmanager
def _watch_writes(lab, on_write):
    """Call `on_write(key)` after each write of the latest run, before that run learns the outcome."""
    keys, run_count = WriteKeys(lab), len(lab.runs)

    def handle_call(call):
        is_running = len(lab.runs) > run_count and lab.runs[-1].running  # The lease renewer outlives a killed run.
        if call.write and is_running and (key := keys.compute_key(call)):
            on_write(key)

    lab.control_plane_hosts.record_host_writes()
    lab.calls.add_after_hook(handle_call)
    try:
        yield
    finally:
        lab.calls.remove(handle_call)


def run_with_kills(lab, start_run, selector):
    """Kill the run after each selected write and start it again, until one exits by itself. Return that run.

    Every rerun resumes from the previous kill, so a sweep takes one run for each write, on one cluster.
    """

    def kill_if_selected(key):
        if selector.select_write(key):
            lab.runs[-1].kill()
            raise Disconnect

    while True:
        with _watch_writes(lab, kill_if_selected):
            run = start_run().wait(_RUN_TIMEOUT_SECONDS)
        if not run.killed:
            return run
        time.sleep(0.5)  # The lease renewer needs time to detect the playbook's exit.


def run_with_host_loss(lab, start_run, selector, zone, lose_host):
    """Call `lose_host` with the host in `zone`, after the first selected write at which there is one.

    Return the finished run, and whether a host was lost.
    """
    lost_hosts = []

    def lose_host_if_selected(key):
        hosts = [host for host in lab.control_plane_hosts.list_running_hosts() if host.instance.zone == zone]
        if hosts and not lost_hosts and selector.select_write(key):
            lost_hosts.append(hosts[0])
            lose_host(hosts[0])

    with _watch_writes(lab, lose_host_if_selected):
        run = start_run().wait(_RUN_TIMEOUT_SECONDS)
    assert_no_crash(run)
    return run, bool(lost_hosts)


def assert_no_crash(run):
    """A run that fails must give a reason, instead of a traceback or the error of a template, and run its rescue."""
    assert not run.stats["unreachable"], run.output
    assert not re.search(r"Traceback|sequence was empty|' is undefined|has no attribute", run.output), run.output
