"""Estimates the time left from the pace so far."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tokendyno.core.progress import Status
from tokendyno.measure.stages import Stage
from tokendyno.wire.loop import Tally

_ENOUGH_TO_EXTRAPOLATE = 0.02


class Work(NamedTuple):
    stage: Stage
    output_tokens: int | None  # of a request, where that is known
    turns: int


class Pace:
    """An open loop takes as long as its arrivals.

    A closed one takes its tokens a stream, times the seconds that a token took at the nearest level measured.
    """

    def __init__(self) -> None:
        self._seconds_a_token: dict[int, float] = {}

    def learn(self, work: Work, seconds: float) -> None:
        if work.stage.arrivals_s is None:
            self._seconds_a_token[work.stage.load.concurrency or 1] = seconds / _tokens_a_stream(work)

    def seconds_for(self, points: Iterable[Work]) -> float:
        """Errs low: zero for a level below all that have been measured."""
        return sum(map(self._seconds, points))

    def _seconds(self, work: Work) -> float:
        stage = work.stage
        if stage.arrivals_s is not None:
            return stage.arrivals_s
        nearest = max((level for level in self._seconds_a_token if level <= (stage.load.concurrency or 1)), default=0)
        by_count = self._seconds_a_token.get(nearest, 0) * _tokens_a_stream(work) if stage.requests else math.inf
        return min(stage.duration_s or math.inf, by_count)

    def status(self, label: str, work: Work, tally: Tally, later: list[Work]) -> Status:
        stage = work.stage
        by_requests = max(tally.completed, tally.events / (work.output_tokens or math.inf)) + tally.failed
        done = by_requests / (stage.requests * work.turns) if stage.requests else 0
        done = min(1.0, max(done, tally.elapsed_s / stage.duration_s if stage.duration_s else 0))
        point_left_s = run_left_s = None
        if stage.arrivals_s and tally.elapsed_s < stage.arrivals_s:
            point_left_s = stage.arrivals_s - tally.elapsed_s
        elif done > _ENOUGH_TO_EXTRAPOLATE:
            point_left_s = tally.elapsed_s * (1 - done) / done
            self.learn(work, tally.elapsed_s / done)
        if point_left_s is not None:
            run_left_s = point_left_s + self.seconds_for(later)
        return Status(
            label=label,
            share_done=done,
            completed=tally.completed,
            failed=tally.failed,
            point_left_s=point_left_s,
            run_left_s=run_left_s,
        )


def _tokens_a_stream(work: Work) -> int:
    waves = math.ceil((work.stage.requests or 1) / (work.stage.load.concurrency or 1))
    return waves * work.turns * (work.output_tokens or 1)
