"""Estimates the time left from the pace so far."""

import math
from collections.abc import Iterable

from tokendyno.core.progress import Status
from tokendyno.core.quantities import Profile
from tokendyno.measure.settings import Settings
from tokendyno.wire.closed_loop import Tally

_ENOUGH_TO_EXTRAPOLATE = 0.02


class Pace:
    """A point takes its tokens a stream, times the seconds that a token took at the nearest level measured."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seconds_a_token: dict[int, float] = {}

    def learn(self, profile: Profile, concurrency: int, seconds: float) -> None:
        self._seconds_a_token[concurrency] = seconds / self._tokens_a_stream(profile, concurrency)

    def seconds_for(self, points: Iterable[tuple[Profile, int]]) -> float:
        """Errs low: zero for a level below all that have been measured."""
        total, duration_s = 0.0, self._settings.duration_s or math.inf
        for profile, concurrency in points:
            nearest = max((level for level in self._seconds_a_token if level <= concurrency), default=0)
            by_count = self._seconds_a_token.get(nearest, 0) * self._tokens_a_stream(profile, concurrency)
            total += min(duration_s, by_count) if self._settings.requests_at(concurrency) else duration_s
        return total

    def status(self, label: str, at: tuple[Profile, int], tally: Tally, later: list[tuple[Profile, int]]) -> Status:
        (profile, concurrency), duration_s = at, self._settings.duration_s
        requests = self._settings.requests_at(concurrency) or math.inf
        by_requests = max(tally.completed, tally.events / profile.output_tokens) + tally.failed
        done = min(1.0, max(by_requests / requests, tally.elapsed_s / duration_s if duration_s else 0))
        point_left_s = run_left_s = None
        if done > _ENOUGH_TO_EXTRAPOLATE:
            point_left_s = tally.elapsed_s * (1 - done) / done
            self.learn(profile, concurrency, tally.elapsed_s / done)
            run_left_s = point_left_s + self.seconds_for(later)
        return Status(
            label=label,
            share_done=done,
            completed=tally.completed,
            failed=tally.failed,
            point_left_s=point_left_s,
            run_left_s=run_left_s,
        )

    def _tokens_a_stream(self, profile: Profile, concurrency: int) -> int:
        return math.ceil((self._settings.requests_at(concurrency) or 1) / concurrency) * profile.output_tokens
