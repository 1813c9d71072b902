"""Runs one point on several workers as if on one: a common start, one schedule, and every sample in one store."""

import selectors
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace as changed

from tokendyno.analysis.objectives import Ended
from tokendyno.analysis.samples.batch import samples_in
from tokendyno.analysis.samples.store import SampleStore
from tokendyno.client.request_writer import Draw
from tokendyno.client.workers.dispatcher import Dispatcher
from tokendyno.client.workers.link import WorkerLost, wait_for
from tokendyno.client.workers.messages import (
    Done,
    Failed,
    Halt,
    Ready,
    Report,
    ShortOfTokens,
    SlotsFreed,
    Spending,
    StartAt,
    WorkerJob,
)
from tokendyno.client.workers.peer import Peer, shares
from tokendyno.client.workers.pool import WORKER_GONE, WorkerPool
from tokendyno.client.workers.shared_budget import SharedBudget
from tokendyno.client.workers.shared_cap import SharedCap
from tokendyno.core.errors import RunError
from tokendyno.core.results import ClientLoad, Worker
from tokendyno.core.samples import Sample
from tokendyno.server.token_counter import TokenCounter
from tokendyno.wire.loop import Outcome, Stop, Tally

_TICK_S, _LEAD_NS = 0.05, 10_000_000
_REPORTS_A_SECOND, _RAREST_REPORT_S = 200, 1.0  # from all workers together; from each one
_SILENT_S = 30
_READY_WITHIN_S = 600  # a worker loads the tokenizer, builds its first requests and opens its connections
_FINAL_REPORT_TIMEOUT_S = 2  # after Ctrl-C
_STOPS_BY_PRIORITY = (
    Stop.INTERRUPTED,
    Stop.LOST_WORKER,
    Stop.LOST_SERVER,
    Stop.OUT_OF_TIME,
    Stop.OUT_OF_TOKENS,
    Stop.SLO_UNREACHABLE,
)
_UNKNOWN_LOAD = ClientLoad(
    kernel_timestamps=False, cpu_share=0, read_delay_p50_ms=0, read_delay_p95_ms=0, read_delay_max_ms=0
)


class SharedPoint(NamedTuple):
    job: WorkerJob  # for the whole load
    draws: Iterator[Draw]
    dispatcher_type: type[Dispatcher]
    of_sessions: bool
    token_counter: TokenCounter
    needs_tokenizer: bool
    store: SampleStore | None  # None in a warm-up


class Coordinator:
    def __init__(self, pool: WorkerPool, size: int, point: SharedPoint) -> None:
        self._pool, self._point, job = pool, point, point.job
        self._backlogged: set[Peer] = set()
        self._workers = [
            Peer(process, slots, self._backlogged.add)
            for process, slots in zip(pool.workers(size), shares(max(job.streams, size), size), strict=True)
        ]
        self._working = set(self._workers)
        self._cap = SharedCap(job.cap, self._workers) if job.cap else None
        self._budget = SharedBudget(job.rules.budget, self._workers)
        draws = self._cap.watching(point.draws) if self._cap else point.draws
        self._dispatcher = point.dispatcher_type(draws, self._workers, point.of_sessions)
        self._selector = selectors.DefaultSelector()
        self._awaiting_room: set[Peer] = set()  # in their sockets
        self._samples: list[Sample] = []
        self._to_judge: list[Ended] = []
        self._send_lags_ms = array("d")
        self._stops: set[Stop] = set()
        self._origin_s = time.monotonic()

    def prepare(self) -> None:
        """Returns when every worker has built its first requests and opened its connections."""
        point = self._point
        try:
            self._pool.share(point.token_counter, point.needs_tokenizer, [worker.process for worker in self._workers])
            self._dispatcher.start()
            for index, worker in enumerate(self._workers):
                worker.send(self._job_of(index))
            self._wait_until_ready()
        except BaseException as error:
            self._pool.stop()
            self._selector.close()
            if isinstance(error, WorkerLost):
                raise RunError(WORKER_GONE) from None
            raise

    def run(self, on_tick: Callable[[Tally], None]) -> Outcome:
        try:
            self._start()
            self._drive(on_tick)
        except KeyboardInterrupt:
            self._halt(Stop.INTERRUPTED)
            until_s = time.monotonic() + _FINAL_REPORT_TIMEOUT_S
            with suppress(Exception):  # the interrupt may have cut a message in two
                while self._working and time.monotonic() < until_s:
                    self._listen(_TICK_S)
        finally:
            self._selector.close()
            self._budget.settle()
            if self._working or Stop.LOST_WORKER in self._stops:
                self._pool.stop()
        self._samples.sort(key=lambda sample: sample.start_s)
        stop = next((stop for stop in _STOPS_BY_PRIORITY if stop in self._stops), None)
        return Outcome(self._samples, self._client_load(), stop, self._send_lags_ms)

    def _job_of(self, index: int) -> WorkerJob:
        job, worker, size = self._point.job, self._workers[index], len(self._workers)
        deadline_s = job.rules.deadline_s and job.rules.deadline_s + worker.process.offset.monotonic_ns / 1e9
        budget = self._budget.first_budget(worker)
        return job._replace(
            rules=replace(job.rules, deadline_s=deadline_s, budget=budget, slo_unreachable=None, store=None),
            streams=worker.slots,
            cap=job.cap and shares(job.cap, size)[index],
            first_replica=index % len(job.replicas),  # or each worker's first request would go to one replica
            report_every_s=min(_RAREST_REPORT_S, size / _REPORTS_A_SECOND),
            is_judged=job.rules.slo_unreachable is not None,
        )

    def _wait_until_ready(self) -> None:
        links = [worker.process.link for worker in self._workers]
        while links:
            if not (usable := wait_for(links, _READY_WITHIN_S)):
                raise WorkerLost
            for link in usable:
                link.flush()
                if messages := link.received():
                    message: Ready | Failed = messages.popleft()
                    if isinstance(message, Failed):
                        raise message.error
                    links.remove(link)

    def _start(self) -> None:
        round_trips_ns = sum(worker.process.offset.round_trip_ns for worker in self._workers)
        origin_ns = time.monotonic_ns() + _LEAD_NS + 4 * round_trips_ns
        self._origin_s = origin_ns / 1e9
        for worker in self._workers:
            self._selector.register(worker.process.link, selectors.EVENT_READ, partial(self._serve, worker))
            worker.last_message_s = self._origin_s
        for worker in self._workers:
            worker.send(StartAt(origin_ns + worker.process.offset.monotonic_ns))

    def _drive(self, on_tick: Callable[[Tally], None]) -> None:
        tick_due_s = 0.0
        while self._working:
            elapsed_s = max(0, time.monotonic() - self._origin_s)
            if elapsed_s >= tick_due_s:
                tick_due_s = elapsed_s + _TICK_S
                self._tick(elapsed_s, on_tick)
            has_more_to_do = not self._stops and self._dispatcher.dispatch(elapsed_s)
            self._listen(0 if has_more_to_do else tick_due_s - elapsed_s)
            if self._cap:
                self._cap.pass_on()
            if not self._stops and not self._budget.divide():
                self._halt(Stop.OUT_OF_TOKENS)

    def _tick(self, elapsed_s: float, on_tick: Callable[[Tally], None]) -> None:
        ended = failed = events = 0
        for worker in self._workers:
            ended += worker.report.ended
            failed += worker.report.failed
            events += worker.report.events
        on_tick(Tally(elapsed_s, ended - failed, failed, events))
        if (slo_unreachable := self._point.job.rules.slo_unreachable) and not self._stops:
            waits_ms = [ms for worker in self._working for ms in worker.report.unanswered_ms]
            if slo_unreachable(self._to_judge, waits_ms):  # type: ignore[arg-type]  # it reads only what `Ended` has
                self._halt(Stop.SLO_UNREACHABLE)
        self._to_judge.clear()
        silent_since_s = time.monotonic() - _SILENT_S
        for worker in [worker for worker in self._working if worker.last_message_s < silent_since_s]:
            self._serve(worker)  # it may be this process that was held up
            if worker in self._working and worker.last_message_s < silent_since_s:
                self._lose(worker)

    def _listen(self, timeout_s: float) -> None:
        if self._backlogged:
            for worker in (self._backlogged & self._working) - self._awaiting_room:
                self._awaiting_room.add(worker)
                self._watch(worker, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._backlogged.clear()
        for key, _ in self._selector.select(timeout_s if self._working else 0):
            key.data()

    def _watch(self, worker: Peer, events: int) -> None:
        self._selector.modify(worker.process.link, events, partial(self._serve, worker))

    def _serve(self, worker: Peer) -> None:
        link = worker.process.link
        if worker in self._awaiting_room:
            link.flush()
            if not link.sending:
                self._awaiting_room.remove(worker)
                self._watch(worker, selectors.EVENT_READ)
        try:
            messages = link.received()
        except WorkerLost:
            self._lose(worker)
            return
        while messages:
            worker.last_message_s = time.monotonic()
            self._take(worker, messages.popleft())

    def _take(self, worker: Peer, message: object) -> None:
        match message:
            case Report():
                self._take_report(worker, message)
                self._follow(message.stop)
            case SlotsFreed(after_ns) if self._cap:
                self._cap.free(after_ns)
            case ShortOfTokens():
                self._budget.ask_workers()
            case Spending():
                self._budget.note(worker, message)
            case Done(client, stop):
                worker.client = client
                self._remove(worker)
                self._follow(stop)
            case Failed(error):
                raise error

    def _take_report(self, worker: Peer, report: Report) -> None:
        if self._point.store:
            for batch in report.batches:
                self._point.store.add(batch)
        worker.delivered += len(report.samples) + sum(map(samples_in, report.batches))
        self._samples += report.samples
        self._send_lags_ms.frombytes(report.send_lags_ms)
        self._to_judge += report.to_judge
        self._dispatcher.note(worker, report)
        worker.report = report._replace(batches=()) if report.batches else report

    def _follow(self, stop: Stop | None) -> None:
        """What stops one worker stops all."""
        if stop == Stop.INTERRUPTED and stop not in self._stops:
            stop = Stop.LOST_WORKER  # the signal reached only that worker, and its requests will never be sent
        if stop and stop not in self._stops:
            self._halt(stop)

    def _lose(self, worker: Peer) -> None:
        self._remove(worker)
        self._halt(Stop.LOST_WORKER)

    def _remove(self, worker: Peer) -> None:
        self._working.remove(worker)
        self._selector.unregister(worker.process.link)

    def _halt(self, why: Stop) -> None:
        """After the loss of a worker the point is void, so the others need not drain."""
        self._stops.add(why)
        for worker in self._working:
            worker.send(Halt(Stop.INTERRUPTED if why == Stop.LOST_WORKER else why))

    def _client_load(self) -> ClientLoad:
        """The load of the busiest worker, since one is enough to distort the point."""
        loads = [worker.client for worker in self._workers if worker.client] or [_UNKNOWN_LOAD]
        worst = {
            name: max(getattr(load, name) for load in loads)
            for name in ClientLoad.__struct_fields__
            if name.startswith(("cpu", "read_delay", "clock"))
        }
        worst["stretched_gaps"] = sum(load.stretched_gaps for load in loads)
        if any(load.read_loop == "python" for load in loads):
            worst["read_loop"] = "python"
        workers = tuple(
            Worker(
                host=worker.process.host,
                requests=worker.delivered,
                cpu_share=worker.client.cpu_share if worker.client else None,
                clock_offset_ms=worker.process.offset.wall_ns / 1e6,
                clock_error_ms=worker.process.offset.round_trip_ns / 2e6,
                read_loop=worker.client.read_loop if worker.client else None,
            )
            for worker in self._workers
        )
        return changed(
            loads[0], **worst, kernel_timestamps=all(load.kernel_timestamps for load in loads), workers=workers
        )
