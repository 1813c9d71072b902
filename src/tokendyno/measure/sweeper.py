"""Takes a run through its workloads, repeats and levels, and saves each point as it ends."""

import time
from collections.abc import Sequence

from tokendyno.core.errors import RunError
from tokendyno.core.progress import Progress, Status
from tokendyno.core.quantities import format_number, format_seconds
from tokendyno.core.results import Load, Point
from tokendyno.formats.run_file import Run, StoredSweep
from tokendyno.formats.run_folder import RunFolder
from tokendyno.measure.advice import advice
from tokendyno.measure.itinerary import Itinerary
from tokendyno.measure.pace import Pace, Work
from tokendyno.measure.point import LOST_SERVER, OUT_OF_TIME, OUT_OF_TOKENS, measure_point
from tokendyno.measure.stages import Stage
from tokendyno.measure.target import Batch, Target
from tokendyno.wire.loop import Tally
from tokendyno.workload.source import Source


class _RanOut(Exception):
    """Of time or of tokens, as its text says."""


class Sweeper:
    def __init__(
        self, target: Target, sources: Sequence[Source], run: Run, folder: RunFolder, progress: Progress
    ) -> None:
        self._target, self._settings = target, target.settings
        self._run, self._folder = run, folder
        self._itineraries = [Itinerary(target, *pair) for pair in zip(sources, run.sweeps, strict=True)]
        self._progress = progress
        self._pace = Pace()

    def sweep_all(self) -> None:
        """Raises RunError if the server is lost, or if a workload had no success."""
        problems = []
        try:
            for itinerary in self._itineraries:
                itinerary.sweep.stop_reason = None
                problems += self._sweep(itinerary)
            self._run.finished = not problems
        except _RanOut as reason:
            for unfinished in self._itineraries[self._itineraries.index(itinerary) :]:
                unfinished.sweep.stop_reason = str(reason)
            if not any(stored.summary.completed for stored in self._run.sweeps[0].points):
                problems.append(f"{reason} before any request had finished. Allow more.")
        finally:
            self._run.tokens_spent = self._target.budget.spent
            self._folder.save(self._run)
        if problems:
            raise RunError(" ".join(problems))

    def _sweep(self, itinerary: Itinerary) -> list[str]:
        sweep = itinerary.sweep
        for stage, repeat in itinerary:
            point = _finished(sweep, stage.load, repeat) or self._measure(itinerary, stage, repeat)
            if point.errors and not any(stored.summary.completed for stored in sweep.points):
                sweep.stop_reason, commonest = "every request failed", point.errors[0]
                return [
                    f"Every request of {sweep.workload.name} failed: {'; '.join(map(str, point.errors))}. "
                    + advice(commonest.reason, commonest.message)
                ]
        return []

    def _measure(self, itinerary: Itinerary, stage: Stage, repeat: int) -> Point:
        sweep, deadline_s, work = itinerary.sweep, self._target.deadline_s, self._work(itinerary, stage)
        # A first point is begun in any case: what it gives until it is cut is better than nothing.
        if (
            deadline_s
            and time.monotonic() + self._pace.seconds_for([work] if self._run.sweeps[0].points else []) > deadline_s
        ):
            raise _RanOut(OUT_OF_TIME)
        label, later = self._label(sweep, stage, repeat), self._points_after(itinerary, stage, repeat)

        def on_tick(tally: Tally, warming_up: bool) -> None:
            if warming_up:
                self._progress.update(Status(label=f"{label}, warm-up", completed=tally.completed, failed=tally.failed))
            else:
                self._progress.update(self._pace.status(label, work, tally, later))

        batch = self._batch(itinerary, stage, repeat)
        point, samples = measure_point(self._target, batch, repeat, self._progress, on_tick)
        if samples:
            sweep.rows_sent += sum((sample.tags.turn or 1) == 1 for sample in samples)
            self._run.tokens_spent = self._target.budget.spent
            self._folder.add_point(self._run, sweep, point, samples, list(map(str, self._settings.urls)))
            self._pace.learn(work, point.duration_s or 0)
            self._progress.say(f"{label}: {_outline(point)}{self._time_left(later)}")
        if point.incomplete_reason == LOST_SERVER:
            sweep.stop_reason = f"{LOST_SERVER} at {stage.load}"
            raise RunError(f"{label}: {self._loss(point)}. Read its log, and start it again.")
        if point.incomplete_reason or point.ended_early == OUT_OF_TOKENS:
            raise _RanOut(point.incomplete_reason or OUT_OF_TOKENS)
        return point

    def _batch(self, itinerary: Itinerary, stage: Stage, repeat: int) -> Batch:
        cap, rate = stage.load
        # A resumed point must not send what its first try left in the cache.
        key = [cap or 0, repeat, self._run.resumes, *([round(rate * 1e9)] if rate else [])]
        pattern = 1 if self._settings.pacing.find_max else repeat  # a search needs levels that differ in load alone
        return Batch(itinerary.source, stage, key, pattern, itinerary.sweep.rows_sent)

    def _work(self, itinerary: Itinerary, stage: Stage) -> Work:
        return Work(stage, itinerary.sweep.workload.output_tokens, self._settings.content.turns or 1)

    def _label(self, sweep: StoredSweep, stage: Stage, repeat: int) -> str:
        repeats, label = self._settings.repeats, f"{sweep.workload.name} at {stage.load.short}"
        if self._settings.pacing.find_max:
            return label + (", again" if repeat > 1 else "")
        return label + (f", repeat {repeat}/{repeats}" if repeats > 1 else "")

    def _loss(self, point: Point) -> str:
        lost = [str(route.url) for route in self._target.routes if self._target.routes[1:] and not route.is_reachable()]
        where = f" at {', '.join(lost)}" if lost else ""
        return f"{LOST_SERVER}{where}, with {'; '.join(map(str, point.errors))}"

    def _points_after(self, current: Itinerary, stage: Stage, repeat: int) -> list[Work]:
        reached = max(each.concurrency or 1 for each in [stage.load, *(p.summary.load for p in current.sweep.points)])
        return [
            self._work(itinerary, other)
            for itinerary in self._itineraries[self._itineraries.index(current) :]
            for other, turn in itinerary.foreseen(reached)
            if not _finished(itinerary.sweep, other.load, turn) and (itinerary, other, turn) != (current, stage, repeat)
        ]

    def _time_left(self, later: list[Work]) -> str:
        seconds = self._pace.seconds_for(later)
        return f"; about {format_seconds(round(seconds))} or more left" if seconds >= 1 else ""


def _finished(sweep: StoredSweep, load: Load, repeat: int) -> Point | None:
    point = sweep.point_at(load, repeat)
    cut = point and (point.incomplete_reason or point.ended_early == OUT_OF_TOKENS)
    return point if point and point.completed and not cut else None


def _outline(point: Point) -> str:
    parts = [f"{format_number(point.throughput or 0)} {'input ' * (point.output_tps != point.throughput)}tok/s"]
    parts += [
        f"{metric.upper()} {format_number(mean)} ms"
        for metric in (("ttft", "tpot") if point.ttft_ms.mean else ("e2e",))
        if (mean := point.latency(metric).mean) is not None
    ]
    parts += [f"{point.failed} failed"] if point.failed else []
    parts += ["client-bound"] if point.client_bound else []
    verdict = "" if point.slo_met is None else "; SLO met" if point.slo_met else "; SLO missed"
    return f"{', '.join(parts)} in {format_seconds(point.duration_s or 0)}{verdict}" + ", ended early" * bool(
        point.ended_early
    )
