"""What the closed and the open loop share: conversations and sessions, replicas, samples, and reasons to stop."""

import gc
import itertools
import sys
import time
from abc import ABC, abstractmethod
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from tokendyno.core.results import ClientLoad
from tokendyno.core.samples import Fault, Request, Sample
from tokendyno.core.secrets import scrub
from tokendyno.wire.agenda import Agenda
from tokendyno.wire.budget import Budget
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.live_sessions import LiveSessions
from tokendyno.wire.streams import Replica, Streams
from tokendyno.wire.whole_exchange import WholeExchange

_LONGEST_MESSAGE = 400
_TICK_NS = 50_000_000
_RECORDED_TOGETHER = 8  # each is then quicker, since the code stays in the core's cache
_OPEN_AHEAD_NS = 3_000_000_000
_HUNG_AFTER_NS = 60_000_000_000
_UNANSWERED = (Fault.CONNECT, Fault.TIMEOUT)
_SWITCH_INTERVAL_S = 0.0002  # Python's 5 ms would let another thread hold up a send for as long
NEVER = 2**63


class Tally(NamedTuple):
    elapsed_s: float
    completed: int
    failed: int
    events: int


class Stop(Enum):
    """Why a loop ended before its last request."""

    OUT_OF_TIME = auto()
    OUT_OF_TOKENS = auto()
    LOST_SERVER = auto()
    LOST_WORKER = auto()
    SLO_UNREACHABLE = auto()
    INTERRUPTED = auto()


@dataclass(frozen=True, kw_only=True)
class Rules:
    timeout_s: float
    deadline_s: float | None = None  # on the monotonic clock: abandon what is in flight
    starts_thinking: bool = False  # the chat template opens a think block
    keep_text: bool = False
    secrets: Sequence[str] = field(default=(), repr=False)  # taken out of error messages
    least_busy: bool = False  # how a replica is chosen, if not in turn
    budget: Budget = field(default_factory=Budget)
    # Is given the samples that ended since its last call.
    slo_unreachable: Callable[[Sequence[Sample], Sequence[float]], bool] | None = None
    store: Callable[[Sample], None] | None = None  # takes each sample as it ends, and the outcome then has none


class Outcome(NamedTuple):
    samples: list[Sample]
    client: ClientLoad
    stop: Stop | None
    send_lags_ms: Sequence[float]  # of an open loop


class Loop(ABC):
    """A user holds a slot from the first request of a conversation or session to the last answer, on one replica."""

    def __init__(self, replicas: Sequence[Replica], requests: Iterator[Request], rules: Rules, streams: int) -> None:
        """`streams` connections are opened ahead."""
        self._agenda = Agenda()
        self._streams = Streams(replicas, self._agenda, rules.timeout_s, self._on_end)
        self._sessions = LiveSessions(self._agenda, self._send, self._may_send_at)
        self._endpoints = [replica.endpoint for replica in replicas]
        self._requests, self._rules, self._width = requests, rules, streams
        self._samples: list[Sample] = []
        self._unrecorded: deque[Exchange] = deque()
        self._unjudged: list[Sample] = []
        self._send_lags_ms = array("d")
        self._origin_ns, self._send_until_ns = 0, NEVER
        self._users = [0] * len(replicas)
        self._in_turn: Iterator[int] = itertools.cycle(range(len(replicas)))
        self._ended = self._failed = 0
        self._unanswered_in_a_row = [0] * len(replicas)
        self._stop: Stop | None = None
        scrub("", rules.secrets)  # compiles its patterns before the clock starts

    @abstractmethod
    def _tick(self, now_ns: int) -> None:
        """Called when the clock starts, and then every 50 ms."""

    @abstractmethod
    def _on_slot_free(self, exchange: Exchange) -> None: ...

    @property
    def _busy(self) -> bool:
        return self._streams.busy or self._awaits_requests

    @property
    def _awaits_requests(self) -> bool:
        """From another process."""
        return False

    def _start_ns(self) -> int:
        """Called once the connections are open."""
        return time.monotonic_ns()

    def run(self, on_tick: Callable[[Tally], None] = lambda _: None) -> Outcome:
        collecting, interval_s = gc.isenabled(), sys.getswitchinterval()
        gc.disable()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        try:
            return self._run(on_tick)
        finally:
            self._streams.close()
            self._sessions.close()
            sys.setswitchinterval(interval_s)
            if collecting:
                gc.enable()

    def _run(self, on_tick: Callable[[Tally], None]) -> Outcome:
        streams, rules = self._streams, self._rules
        deadline_ns = NEVER if rules.deadline_s is None else int(rules.deadline_s * 1e9)
        streams.open_ahead(self._width, min(deadline_ns, time.monotonic_ns() + _OPEN_AHEAD_NS))
        self._origin_ns = self._start_ns()
        cpu_ns = time.thread_time_ns()
        try:
            self._drive(deadline_ns, on_tick)
        except KeyboardInterrupt:
            self._stop = Stop.INTERRUPTED
        busy_ns = max(0, time.thread_time_ns() - cpu_ns - streams.spun_ns)
        cpu_share = busy_ns / max(1, time.monotonic_ns() - self._origin_ns)
        for exchange in self._unrecorded:
            self._record(exchange)
        self._samples.sort(key=lambda sample: sample.start_s)
        cut_off = (streams.busy or self._awaits_requests) and self._stop not in (Stop.LOST_SERVER, Stop.INTERRUPTED)
        stop = Stop.OUT_OF_TIME if cut_off else self._stop
        return Outcome(self._samples, streams.client_load(cpu_share), stop, self._send_lags_ms)

    def _drive(self, deadline_ns: int, on_tick: Callable[[Tally], None]) -> None:
        streams, slo_unreachable, now_ns = self._streams, self._rules.slo_unreachable, self._origin_ns
        while self._busy and now_ns < deadline_ns:
            self._tick(now_ns)
            self._record_later()
            streams.run_until(now_ns + _TICK_NS, even_if_idle=self._send_until_ns != NEVER or self._awaits_requests)
            streams.end_stalled()
            now_ns = time.monotonic_ns()
            completed = self._ended - self._failed
            on_tick(Tally((now_ns - self._origin_ns) / 1e9, completed, self._failed, streams.events_so_far))
            if slo_unreachable and not self._stop and slo_unreachable(self._unjudged, streams.unanswered_ms()):
                self._stop_sending(Stop.SLO_UNREACHABLE)
            self._unjudged.clear()

    def _stop_sending(self, why: Stop) -> None:
        self._stop = why if why == Stop.LOST_SERVER else self._stop or why
        self._agenda.cancel_timers()

    def _admit(self, request: Request, due_ns: int) -> None:
        replica = next(self._in_turn)
        if self._rules.least_busy and self._users[replica] > (fewest := min(self._users)):
            replica = self._users.index(fewest)
        if request.session and request.session.replica is not None:
            replica = request.session.replica
        self._users[replica] += 1
        if request.session:
            self._sessions.begin(request, due_ns, replica)
        else:
            self._send(request, due_ns, replica)

    def _may_send_at(self, due_ns: int) -> bool:
        return due_ns < self._send_until_ns and not self._stop

    def _send(self, request: Request, due_ns: int, replica: int) -> None:
        if self._rules.budget.charge(request):
            self._streams.start(self._exchange(request, due_ns, replica))
        else:
            self._stop_sending(Stop.OUT_OF_TOKENS)

    def _exchange(self, request: Request, due_ns: int, replica: int) -> Exchange:
        kind = Exchange if request.streamed else WholeExchange
        return kind(request, self._endpoints[replica], due_ns, replica)

    def _on_end(self, exchange: Exchange) -> None:
        self._rules.budget.settle(exchange)
        self._watch_for_loss(exchange)
        if not self._go_on_talking(exchange):
            self._users[exchange.replica] -= 1
            self._on_slot_free(exchange)
        self._unrecorded.append(exchange)
        if len(self._unrecorded) >= _RECORDED_TOGETHER:
            self._record_later()

    def _record_later(self) -> None:
        """After the other slots that wait for a refill."""
        while self._unrecorded:
            self._agenda.later(partial(self._record, self._unrecorded.popleft()))

    def _go_on_talking(self, exchange: Exchange) -> bool:
        if exchange in self._sessions:
            return self._sessions.go_on(exchange)
        if exchange.error or self._stop or not (next_turn := exchange.request.next_turn):
            return False
        request = next_turn("".join(exchange.answer), exchange.tool_calls)
        if (due_ns := exchange.ended_ns + int(request.due_s * 1e9)) < self._send_until_ns:
            self._agenda.at(due_ns, partial(self._send, request, due_ns, exchange.replica))
        return True

    def _watch_for_loss(self, exchange: Exchange) -> None:
        """Stops sending once every stream to a replica has been refused, or has waited long for nothing."""
        in_a_row = self._unanswered_in_a_row[exchange.replica] + 1 if exchange.error in _UNANSWERED else 0
        self._unanswered_in_a_row[exchange.replica] = in_a_row
        if exchange.error == Fault.CONNECT:
            lost = in_a_row > self._width + 2
        else:  # one stall is only a failure
            lost = in_a_row >= max(2, self._width) and exchange.ended_ns - exchange.sent_ns > _HUNG_AFTER_NS
        if lost:
            self._stop_sending(Stop.LOST_SERVER)

    def _to_sample(self, exchange: Exchange) -> Sample:
        return exchange.to_sample(self._origin_ns, self._rules.starts_thinking)

    def _record(self, exchange: Exchange) -> None:
        sample = self._to_sample(exchange)
        if not (self._rules.keep_text or sample.needs_counting):
            sample.answer = sample.reasoning = None
        if sample.error_message:
            sample.error_message = scrub(sample.error_message, self._rules.secrets)[:_LONGEST_MESSAGE]
        self._ended += 1
        self._failed += bool(sample.error)
        if self._rules.slo_unreachable:
            self._unjudged.append(sample)
        (self._rules.store or self._samples.append)(sample)
