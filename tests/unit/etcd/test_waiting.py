"""wait_until, with an injected clock."""

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._common.errors import NodeopsError, UnavailableError
from ansible_collections.nodeops.aws.plugins.module_utils._common.waiting import Pending, wait_until


class FakeProgress:
    def __init__(self):
        self.now, self.messages = 0.0, []

    def sleep(self, seconds):
        self.now += seconds

    def report_event(self, event, message):
        self.messages.append(message)


def wait_for_results(progress, results, timeout, **options):
    remaining = iter(results)

    def probe():
        if isinstance(result := next(remaining), Exception):
            raise result
        return result

    return wait_until(probe, progress, timeout, interval=10, clock=lambda: progress.now, **options)


def test_condition_is_reported_when_it_changes_and_after_20_seconds():
    progress = FakeProgress()
    assert wait_for_results(progress, [UnavailableError("reset"), *[Pending("a")] * 4, 0], 900) == 0
    assert progress.messages == ["waiting for a response (reset)", "waiting for a", "waiting for a"]


def test_timeout_names_the_parameter_and_the_last_condition():
    with pytest.raises(NodeopsError, match=r"Timed out \(wait_timeout=15\) waiting for c\."):
        wait_for_results(FakeProgress(), map(Pending, "abcd"), 15, parameter="wait_timeout")


def test_immediate_retry_has_no_delay_and_no_timeout():
    progress = FakeProgress()
    assert wait_for_results(progress, [Pending("a"), Pending("b", retry_immediately=True), "done"], 0) == "done"
    assert progress.now == 10
