"""Measures boots and drains from consecutive decisions."""

from collections import deque
from collections.abc import Set as AbstractSet
from statistics import fmean

from ..model.decision import Decision
from ..model.pace import Pace
from ..model.waits import WaitReason

_SAMPLE_COUNT = 20


class PaceTracker:
    def __init__(self) -> None:
        self._boots, self._drains = _Timer(), _Timer()

    def record_decision(self, decision: Decision, now: float) -> None:
        booting_ids = {wait.key.subject for wait in decision.waits if wait.key.reason is WaitReason.STARTUP}
        self._boots.record_active_ids(booting_ids, now)
        self._drains.record_active_ids(decision.drain_slot_ids, now)

    def get_pace(self, now: float) -> Pace | None:
        """Return None until a boot and a drain have finished."""
        if not (self._boots.durations and self._drains.durations):
            return None
        # The shortest boots finish first, and a resumed run sees only the end of some, so running ones count too.
        boot_seconds = max(fmean(self._boots.durations), fmean(self._boots.list_ages(now) or [0]))
        return Pace(boot_seconds, fmean(self._drains.durations), self._drains.list_ages(now))


class _Timer:
    def __init__(self) -> None:
        self._start_times: dict[str, float] = {}
        self.durations: deque[float] = deque(maxlen=_SAMPLE_COUNT)

    def record_active_ids(self, instance_ids: AbstractSet[str], now: float) -> None:
        self.durations.extend(
            now - started_at
            for instance_id, started_at in self._start_times.items()
            if instance_id not in instance_ids and now > started_at
        )
        self._start_times = {instance_id: self._start_times.get(instance_id, now) for instance_id in instance_ids}

    def list_ages(self, now: float) -> list[float]:
        return [now - started_at for started_at in self._start_times.values()]
