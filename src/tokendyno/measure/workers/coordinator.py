"""Runs one batch on several workers as if on one: a common start, one schedule, and every sample in one list."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from msgspec.structs import replace as changed

from tokendyno.core.results import ClientLoad, Worker
from tokendyno.core.samples import Request, Sample
from tokendyno.measure.workers.crew import Crew, Member
from tokendyno.measure.workers.dealer import Dealer, Hand
from tokendyno.measure.workers.link import Lost, wait_for
from tokendyno.measure.workers.messages import Done, Halt, Job, Ready, Report, Start
from tokendyno.measure.workers.shared_cap import lags_under_one_cap
from tokendyno.wire.budget import Budget
from tokendyno.wire.loop import Outcome, Stop, Tally

_TICK_S, _LEAD_NS = 0.05, 10_000_000
_SILENT_S = 30  # a worker reports twenty times a second
_LAST_WORDS_S = 2  # after Ctrl-C
_GRAVEST_FIRST = (Stop.INTERRUPTED, Stop.LOST_WORKER, Stop.LOST_SERVER, Stop.OUT_OF_TIME, Stop.HOPELESS)
_UNKNOWN_LOAD = ClientLoad(
    kernel_timestamps=False, cpu_share=0, read_delay_p50_ms=0, read_delay_p95_ms=0, read_delay_max_ms=0
)


@dataclass(eq=False)
class _Seat:
    member: Member
    hand: Hand
    heard_s: float = 0
    requests: int = 0
    events: int = 0
    unanswered_ms: list[float] = field(default_factory=list)
    client: ClientLoad | None = None


class Coordinator:
    def __init__(self, crew: Crew, size: int, job: Job, requests: Iterator[Request]) -> None:
        self._crew, self._job, self._dealer = crew, job, Dealer(requests, job.open_loop, job.cap)
        slots = _shares(max(job.streams, size), size)
        self._seats = [
            _Seat(member, Hand(member.link, own)) for member, own in zip(crew.members(size), slots, strict=True)
        ]
        self._working = list(self._seats)
        self._samples: list[Sample] = []
        self._send_lags_ms: list[float] = []
        self._stops: set[Stop] = set()
        self._origin_s, self._failed = time.monotonic(), 0

    def run(self, on_tick: Callable[[Tally], None]) -> Outcome:
        try:
            self._start()
            self._drive(on_tick)
        except KeyboardInterrupt:
            self._halt(Stop.INTERRUPTED)
            until_s = time.monotonic() + _LAST_WORDS_S
            with suppress(Exception):  # the interrupt may have cut a message in two
                while self._working and time.monotonic() < until_s:
                    self._listen()
        except Lost:
            self._stops.add(Stop.LOST_WORKER)
        finally:
            if self._working or Stop.LOST_WORKER in self._stops:
                self._crew.dismiss()
        self._samples.sort(key=lambda sample: sample.start_s)
        stop = next((stop for stop in _GRAVEST_FIRST if stop in self._stops), None)
        cap = self._job.cap
        lags_ms = lags_under_one_cap(self._samples, cap) if cap and self._samples else self._send_lags_ms
        return Outcome(self._samples, self._client_load(), stop, lags_ms)

    def _start(self) -> None:
        job, size = self._job, len(self._seats)
        self._dealer.deal([seat.hand for seat in self._seats], None)
        replicas = [each._replace(route=replace(each.route, tls=None)) for each in job.replicas]
        for index, (seat, cap) in enumerate(zip(self._seats, _shares(job.cap or 0, size), strict=True)):
            deadline_s = job.rules.deadline_s and job.rules.deadline_s + seat.member.offset.monotonic_ns / 1e9
            rules = replace(job.rules, deadline_s=deadline_s, budget=Budget(), hopeless=None, store=None)
            turn = index % len(replicas)  # or each worker's first request would go to one replica
            seat.member.link.send(
                job._replace(
                    replicas=replicas, first_replica=turn, rules=rules, streams=seat.hand.slots, cap=cap or None
                )
            )
        for seat in self._seats:
            while not isinstance(seat.member.link.next(_SILENT_S), Ready):
                pass
        origin_ns = time.monotonic_ns() + _LEAD_NS + 4 * sum(seat.member.offset.round_trip_ns for seat in self._seats)
        self._origin_s = origin_ns / 1e9
        for seat in self._seats:
            seat.member.link.send(Start(origin_ns + seat.member.offset.monotonic_ns))
            seat.heard_s = self._origin_s

    def _drive(self, on_tick: Callable[[Tally], None]) -> None:
        hopeless, tick_s = self._job.rules.hopeless, 0.0
        while self._working:
            if not self._stops:
                self._dealer.deal([seat.hand for seat in self._working], max(0, time.monotonic() - self._origin_s))
            self._listen()
            if (elapsed_s := time.monotonic() - self._origin_s) >= tick_s:
                tick_s, events = elapsed_s + _TICK_S, sum(seat.events for seat in self._seats)
                on_tick(Tally(elapsed_s, len(self._samples) - self._failed, self._failed, events))
                waits_ms = [ms for seat in self._working for ms in seat.unanswered_ms]
                if hopeless and not self._stops and hopeless(self._samples, waits_ms):
                    self._halt(Stop.HOPELESS)

    def _listen(self) -> None:
        wait_for([seat.member.link for seat in self._working], _TICK_S)
        for seat in list(self._working):
            try:
                seat.member.link.flush()
                messages = seat.member.link.received()
                if not messages and time.monotonic() > seat.heard_s + _SILENT_S:
                    raise Lost
            except Lost:
                self._working.remove(seat)
                self._halt(Stop.LOST_WORKER)
                continue
            while messages:
                self._take(seat, messages.popleft())

    def _take(self, seat: _Seat, message: Report | Done | Ready) -> None:
        seat.heard_s = time.monotonic()
        if isinstance(message, Ready):
            return
        if message.stop and message.stop != Stop.INTERRUPTED and message.stop not in self._stops:
            self._halt(message.stop)
        if isinstance(message, Done):
            seat.client = message.client
            self._working.remove(seat)
            return
        self._dealer.note(seat.hand, message)
        seat.requests, seat.events, seat.unanswered_ms = (
            seat.requests + len(message.samples),
            message.events,
            message.unanswered_ms,
        )
        self._job.rules.budget.spent += message.tokens_spent
        self._samples += message.samples
        self._send_lags_ms += message.send_lags_ms
        for sample in message.samples:
            self._failed += bool(sample.error)
            if store := self._job.rules.store:
                store(sample)

    def _halt(self, why: Stop) -> None:
        """After the loss of a worker the point is void, so the others need not drain."""
        self._stops.add(why)
        for seat in self._working:
            seat.member.link.send(Halt(Stop.INTERRUPTED if why == Stop.LOST_WORKER else why))

    def _client_load(self) -> ClientLoad:
        """That of the hardest pressed worker: one is enough to bend the point."""
        loads = [seat.client for seat in self._seats if seat.client] or [_UNKNOWN_LOAD]
        worst = {
            name: max(getattr(load, name) for load in loads)
            for name in ClientLoad.__struct_fields__
            if name.startswith(("cpu", "read", "clock"))
        }
        workers = tuple(
            Worker(
                host=seat.member.host,
                requests=seat.requests,
                cpu_share=seat.client.cpu_share if seat.client else None,
                clock_offset_ms=seat.member.offset.wall_ns / 1e6,
                clock_error_ms=seat.member.offset.round_trip_ns / 2e6,
            )
            for seat in self._seats
        )
        return changed(
            loads[0], **worst, kernel_timestamps=all(load.kernel_timestamps for load in loads), workers=workers
        )


def _shares(total: int, parts: int) -> Sequence[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]
