"""Takes a run through its profiles, repeats and levels, and saves each point as it ends."""

import time
from collections.abc import Iterator

from tokendyno.core.errors import RunError
from tokendyno.core.progress import Progress, Status
from tokendyno.core.quantities import Profile, format_number, format_seconds
from tokendyno.core.results import Point
from tokendyno.formats.run_file import Run, StoredSweep
from tokendyno.formats.run_folder import RunFolder
from tokendyno.measure.advice import advice
from tokendyno.measure.ladder import why_stop
from tokendyno.measure.pace import Pace
from tokendyno.measure.point import LOST_SERVER, OUT_OF_TIME, measure_point
from tokendyno.measure.target import Target
from tokendyno.wire.closed_loop import Tally


class _OutOfTime(Exception):
    pass


class Sweeper:
    def __init__(self, target: Target, run: Run, folder: RunFolder, most_streams: int, progress: Progress) -> None:
        self._target, self._settings = target, target.settings
        self._run, self._folder = run, folder
        self._most_streams = most_streams
        self._progress = progress
        self._pace = Pace(self._settings)

    def sweep_all(self) -> None:
        """Raises RunError if the server is lost, or if a profile had no success."""
        problems = []
        try:
            for sweep in self._run.sweeps:
                sweep.stop_reason = None
                problems += self._sweep(sweep)
            self._run.finished = not problems
        except _OutOfTime:
            for unfinished in self._run.sweeps[self._run.sweeps.index(sweep) :]:
                unfinished.stop_reason = OUT_OF_TIME
            if not any(stored.summary.completed for stored in self._run.sweeps[0].points):
                problems.append("--max-time ran out before any request had finished. Allow more time.")
        finally:
            self._folder.save(self._run)
        if problems:
            raise RunError(" ".join(problems))

    def _sweep(self, sweep: StoredSweep) -> list[str]:
        for repeat in range(1, self._settings.repeats + 1):
            for concurrency in self._levels(sweep, repeat):
                point = _finished(sweep, concurrency, repeat) or self._measure(sweep, concurrency, repeat)
                if point.errors and not any(stored.summary.completed for stored in sweep.points):
                    sweep.stop_reason, commonest = "every request failed", point.errors[0]
                    return [
                        f"Every request of {sweep.profile} failed: {'; '.join(map(str, point.errors))}. "
                        + advice(commonest.reason, commonest.message)
                    ]
        return []

    def _levels(self, sweep: StoredSweep, repeat: int) -> Iterator[int]:
        """Each repeat is a whole pass over the levels of the first, so that drift shows in the intervals."""
        if self._settings.concurrency or repeat > 1:
            yield from self._settings.concurrency or sorted(_first_pass(sweep))
            return
        concurrency = 1
        while not sweep.stop_reason:
            yield concurrency
            so_far = [point for level, point in sorted(_first_pass(sweep).items()) if level <= concurrency]
            sweep.stop_reason = why_stop(so_far, self._settings.requests, self._most_streams)
            concurrency *= 2

    def _measure(self, sweep: StoredSweep, concurrency: int, repeat: int) -> Point:
        profile, deadline_s, repeats = sweep.profile, self._target.deadline_s, self._settings.repeats
        at = (profile, concurrency)
        if deadline_s and time.monotonic() + self._pace.seconds_for([at]) > deadline_s:
            raise _OutOfTime
        label = f"{profile} at {concurrency}" + (f", repeat {repeat}/{repeats}" if repeats > 1 else "")
        later = self._points_after(sweep, concurrency, repeat)

        def on_tick(tally: Tally, warming_up: bool) -> None:
            if warming_up:
                self._progress.update(Status(label=f"{label}, warm-up", completed=tally.completed, failed=tally.failed))
            else:
                self._progress.update(self._pace.status(label, at, tally, later))

        point, samples = measure_point(self._target, *at, repeat, self._run.resumes, self._progress, on_tick)
        if samples:
            self._folder.add_point(self._run, sweep, point, samples)
            self._pace.learn(profile, concurrency, point.duration_s or 0)
            self._progress.say(f"{label}: {_outline(point)}{self._time_left(later)}")
        if point.incomplete_reason == LOST_SERVER:
            sweep.stop_reason = f"{LOST_SERVER} at concurrency {concurrency}"
            cause = "; ".join(map(str, point.errors))
            raise RunError(f"{label}: {LOST_SERVER}, with {cause}. Read its log, and start it again.")
        if point.incomplete_reason:
            raise _OutOfTime
        return point

    def _points_after(self, current: StoredSweep, concurrency: int, repeat: int) -> list[tuple[Profile, int]]:
        """While doubling, the sweep is taken to end at this level."""
        reached = max([concurrency, *_first_pass(current)])
        levels = self._settings.concurrency or [2**power for power in range(reached.bit_length())]
        return [
            (sweep.profile, level)
            for sweep in self._run.sweeps[self._run.sweeps.index(current) :]
            for turn in range(1, self._settings.repeats + 1)
            for level in levels
            if not _finished(sweep, level, turn) and (sweep, level, turn) != (current, concurrency, repeat)
        ]

    def _time_left(self, later: list[tuple[Profile, int]]) -> str:
        seconds = self._pace.seconds_for(later)
        return f"; about {format_seconds(round(seconds))} or more left" if seconds >= 1 else ""


def _first_pass(sweep: StoredSweep) -> dict[int, Point]:
    return {stored.summary.concurrency or 0: stored.summary for stored in sweep.points if stored.summary.repeat == 1}


def _finished(sweep: StoredSweep, concurrency: int, repeat: int) -> Point | None:
    for stored in sweep.points:
        point = stored.summary
        if (point.concurrency, point.repeat) == (concurrency, repeat):
            return point if point.completed and not point.incomplete_reason else None
    return None


def _outline(point: Point) -> str:
    parts = [f"{format_number(point.output_tps or 0)} tok/s"]
    parts += [
        f"{metric.upper()} {format_number(mean)} ms"
        for metric in ("ttft", "tpot")
        if (mean := point.latency(metric).mean) is not None
    ]
    parts += [f"{point.failed} failed"] if point.failed else []
    parts += ["client-bound"] if point.client_bound else []
    return f"{', '.join(parts)} in {format_seconds(point.duration_s or 0)}"
