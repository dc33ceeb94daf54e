import itertools
from types import SimpleNamespace

from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.actions import TerminateInstance
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.decision import Decision
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.request import RolloutOptions
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.spec import RolloutSpec
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.model.waits import Wait, WaitKey, WaitReason
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.reporter import Reporter


def test_long_wait_is_repeated_within_30_seconds_but_not_at_every_tick():
    now, reported = 0, []
    progress = SimpleNamespace(report_event=lambda event, message, **_: reported.append((now, message)))
    reporter = Reporter(progress, RolloutSpec(RolloutOptions(), {}), {"i-1", "i-2"}, clock=lambda: now)

    while now < 300:
        reporter.report_decision(
            None, Decision(waits=[Wait(WaitKey(WaitReason.STARTUP, "i-3"), "new instance i-3 to join the cluster")])
        )
        now += 1

    times = [0, *(timestamp for timestamp, _ in reported), now]
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 30
    assert len(reported) < 30
    assert {message for _, message in reported} == {"0/2 replaced: waiting for new instance i-3 to join the cluster"}


def test_estimate_is_omitted_once_the_next_termination_is_overdue():
    now, messages = 0, {}
    progress = SimpleNamespace(report_event=lambda event, message, **_: messages.update({now: message}))
    reporter = Reporter(progress, RolloutSpec(RolloutOptions(), {}), {"i-1", "i-2", "i-3"}, clock=lambda: now)
    now, instance = 100, SimpleNamespace(id="i-1", zone="us-east-1a")
    reporter.report_action(
        TerminateInstance("nodes", instance, None, decrement=True, reason="image", is_scale_in=False)
    )

    for now in (150, 260, 900):  # noqa: B007
        reporter.report_decision(None, Decision(waits=[Wait(WaitKey(WaitReason.DRAIN, "i-2"), "a drain")]))

    assert messages[150] == "1/3 replaced, about 2 min left: waiting for a drain"
    assert messages[260] == messages[900] == "1/3 replaced: waiting for a drain"
