"""Keeps a fixed number of requests in flight, refilling each slot the moment that it frees."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tokendyno.core.results import ClientLoad
from tokendyno.core.samples import Fault, Request, Sample
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.route import Route
from tokendyno.wire.streams import Streams

_TICK_NS = 50_000_000
_OPEN_AHEAD_NS = 3_000_000_000
_HUNG_AFTER_NS = 60_000_000_000
_UNANSWERED = (Fault.CONNECT, Fault.TIMEOUT)
_NEVER = 2**63


class Tally(NamedTuple):
    elapsed_s: float
    completed: int
    failed: int
    events: int


@dataclass(frozen=True)
class Load:
    concurrency: int
    timeout_s: float
    duration_s: float | None = None  # stop sending, then drain
    deadline_s: float | None = None  # on the monotonic clock: abandon what is in flight
    starts_thinking: bool = False  # the chat template opens a think block
    keep_text: bool = False


class Outcome(NamedTuple):
    samples: list[Sample]
    client: ClientLoad
    out_of_time: bool
    lost_server: bool


def run_closed_loop(
    route: Route, requests: Iterator[Request], load: Load, on_tick: Callable[[Tally], None] = lambda _: None
) -> Outcome:
    loop = _ClosedLoop(route, requests, load)
    collecting = gc.isenabled()
    gc.disable()
    try:
        return loop.run(on_tick)
    finally:
        loop.streams.close()
        if collecting:
            gc.enable()


class _ClosedLoop:
    def __init__(self, route: Route, requests: Iterator[Request], load: Load) -> None:
        self.streams = Streams(route, load.timeout_s, self._on_end)
        self._requests = requests
        self._load = load
        self._samples: list[Sample] = []
        self._origin_ns = 0
        self._send_until_ns = _NEVER
        self._resting = 0
        self._failed = self._events = self._unanswered_in_a_row = 0
        self._lost_server = False

    def run(self, on_tick: Callable[[Tally], None]) -> Outcome:
        streams, load = self.streams, self._load
        deadline_ns = _NEVER if load.deadline_s is None else int(load.deadline_s * 1e9)
        streams.open_ahead(load.concurrency, min(deadline_ns, time.monotonic_ns() + _OPEN_AHEAD_NS))
        self._origin_ns = now_ns = time.monotonic_ns()
        cpu_ns = time.thread_time_ns()
        if load.duration_s:
            self._send_until_ns = now_ns + int(load.duration_s * 1e9)
        self._resting = load.concurrency
        while (streams.busy or self._resting) and now_ns < deadline_ns:
            resting, self._resting = self._resting, 0
            for _ in range(resting):
                streams.later(partial(self._refill, now_ns))
            streams.run_until(now_ns + _TICK_NS, even_if_idle=load.duration_s is not None)
            streams.end_stalled()
            now_ns = time.monotonic_ns()
            completed, events = len(self._samples) - self._failed, self._events + streams.events_in_flight
            on_tick(Tally((now_ns - self._origin_ns) / 1e9, completed, self._failed, events))
        cpu_share = (time.thread_time_ns() - cpu_ns) / max(1, time.monotonic_ns() - self._origin_ns)
        self._samples.sort(key=lambda sample: sample.start_s)
        return Outcome(self._samples, streams.client_load(cpu_share), streams.busy, self._lost_server)

    def _refill(self, due_ns: int) -> None:
        if due_ns < self._send_until_ns and not self._lost_server and (request := next(self._requests, None)):
            self.streams.start(request, due_ns)

    def _watch_for_loss(self, exchange: Exchange) -> None:
        """Stops sending once every slot has been refused, or has waited long for nothing."""
        self._unanswered_in_a_row = self._unanswered_in_a_row + 1 if exchange.error in _UNANSWERED else 0
        if exchange.error == Fault.CONNECT:
            self._lost_server |= self._unanswered_in_a_row > self._load.concurrency + 2
        elif self._unanswered_in_a_row >= max(2, self._load.concurrency):  # one stall is only a failure
            self._lost_server |= exchange.ended_ns - exchange.sent_ns > _HUNG_AFTER_NS

    def _on_end(self, exchange: Exchange) -> None:
        self._watch_for_loss(exchange)
        if exchange.error and self._load.duration_s:
            self._resting += 1  # until the next tick: with no count to end it, instant refusals would become a flood
        else:
            self._refill(exchange.ended_ns)
        self.streams.later(partial(self._record, exchange))  # after the other slots that wait for a refill

    def _record(self, exchange: Exchange) -> None:
        load = self._load
        sample = exchange.to_sample(self._origin_ns, load.starts_thinking)
        # Text is needed only to count tokens, where the server did not or where few events carried many.
        if not load.keep_text and sample.output_tokens and 2 * len(sample.token_ms) > sample.output_tokens:
            sample.answer = sample.reasoning = None
        self._samples.append(sample)
        self._failed += bool(sample.error)
        self._events += len(sample.token_ms)
