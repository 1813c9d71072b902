"""The closed and the open loop in a worker: they take their draws, slots and tokens from the coordinator."""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from tokendyno.analysis.objectives import Ended
from tokendyno.analysis.samples.maker import BatchMaker
from tokendyno.client.request_writer import Draw
from tokendyno.client.workers.link import Link, WorkerLost
from tokendyno.client.workers.messages import (
    Draws,
    Halt,
    NoMore,
    Ready,
    Recall,
    Report,
    ShortOfTokens,
    SlotsFreed,
    Spending,
    StartAt,
    StopSpending,
    TokenLimit,
    WorkerJob,
)
from tokendyno.client.workers.request_queue import RequestQueue
from tokendyno.core.samples import Request, Sample
from tokendyno.wire.closed_loop import ClosedLoop
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.loop import Loop, Outcome, Stop, Tally
from tokendyno.wire.open_loop import OpenLoop

_SEND_AGAIN_NS = 2_000_000  # when the socket to the coordinator was full
_SLOT_NOTICE_S = 0.3  # freed slots are announced so long before any arrival could lack one


class WorkerLoop(Loop):
    def run_for(self, link: Link, queue: RequestQueue, job: WorkerJob) -> Outcome:
        self._link, self._queue, self._job = link, queue, job
        self._in_turn = itertools.islice(self._in_turn, job.first_replica, None)
        self._rules = replace(self._rules, store=self._keep)
        self._batches: list[bytes] = []
        self._maker = BatchMaker(job.batch_rules, self._batches.append) if job.batch_rules else None
        self._to_judge: list[Ended] = []
        self._no_more = self._is_sending = False
        self._without_tokens: deque[tuple[Request, int, int]] = deque()
        self._idle_since_ns: deque[int] = deque()  # of the slots of a closed loop that have no request
        self._reported = Report()
        self._report_due_s = 0.0
        outcome = self.run(self._on_tick)
        if self._maker:
            self._maker.flush()
        self._send_report()
        return outcome

    def _on_built(self) -> None:
        """A request that was missed is ready."""
        raise NotImplementedError

    @property
    def _awaits_requests(self) -> bool:
        if self._stop or time.monotonic_ns() >= self._send_until_ns:
            return False
        return bool(not self._no_more or self._queue.waiting or self._without_tokens)

    def _start_ns(self) -> int:
        self._link.send(Ready())
        if not isinstance(start := self._link.next(), StartAt):
            raise WorkerLost
        time.sleep(max(0, start.at_ns - time.monotonic_ns()) / 1e9)
        self._streams.listen(self._link.fileno(), self._receive)
        self._streams.listen(self._queue.fileno(), self._on_signal)
        self._agenda.later(self._receive)  # what came along with the start
        self._streams.restart_clock()
        return start.at_ns

    def _on_signal(self) -> None:
        self._queue.clear_signal()
        self._on_built()

    def _receive(self) -> None:
        messages = self._link.received()
        while messages:
            self._take(messages.popleft())

    def _take(self, message: object) -> None:
        budget = self._rules.budget
        match message:
            case Draws(draws):
                self._queue.add(draws)
            case NoMore():
                self._no_more = True
            case StopSpending():
                budget.limit = budget.spent
                self._tell(Spending(budget.spent, sum(request.most_tokens for request, _, _ in self._without_tokens)))
            case TokenLimit(tokens):
                budget.limit = tokens
                waiting, self._without_tokens = self._without_tokens, deque()
                for request, due_ns, replica in waiting:
                    self._send(request, due_ns, replica)
            case Halt(Stop.INTERRUPTED):
                raise KeyboardInterrupt
            case Halt(why):
                self._stop_sending(why)

    def _send(self, request: Request, due_ns: int, replica: int) -> None:
        """Other workers may have tokens left, so only the coordinator can tell that the budget has run out."""
        if self._stop:
            return
        if not self._without_tokens and self._rules.budget.charge(request):
            self._streams.start(self._exchange(request, due_ns, replica))
            return
        if not self._without_tokens:
            self._tell(ShortOfTokens())
        self._without_tokens.append((request, due_ns, replica))

    def _keep(self, sample: Sample) -> None:
        if self._job.is_judged:
            self._to_judge.append(Ended.of(sample))
        if self._maker:
            self._maker.add(sample)
        else:
            self._samples.append(sample)

    def _on_tick(self, _: Tally) -> None:
        if self._queue.error:
            raise self._queue.error
        if self._maker:
            self._maker.tick()
        if self._batches or self._stop != self._reported.stop or time.monotonic() >= self._report_due_s:
            self._send_report()
        self._report_if_running_low()
        self._link.flush()

    def _report_if_running_low(self) -> None:
        """When half of its draws have gone since the last report, and so also when the last one has."""
        if self._queue.taken - self._reported.taken >= max(1, self._queue.waiting):
            self._send_report()

    def _send_report(self, returned: list[Draw] | None = None) -> None:
        self._reported = Report(
            ended=self._ended,
            failed=self._failed,
            events=self._streams.events_so_far,
            taken=self._queue.taken,
            idle_slots=len(self._idle_since_ns),
            tokens_spent=self._rules.budget.spent,
            stop=self._stop,
            batches=self._batches,
            samples=self._samples,
            send_lags_ms=bytes(self._send_lags_ms),
            to_judge=self._to_judge,
            unanswered_ms=self._streams.unanswered_ms() if self._job.is_judged else (),
            returned=returned,
        )
        self._tell(self._reported)
        del self._batches[:], self._samples[:], self._send_lags_ms[:], self._to_judge[:]
        self._report_due_s = time.monotonic() + self._job.report_every_s

    def _tell(self, message: object) -> None:
        self._link.send(message)
        if not self._is_sending:
            self._go_on_sending()

    def _go_on_sending(self) -> None:
        self._link.flush()
        self._is_sending = self._link.sending and not self._stop
        if self._is_sending:
            self._agenda.at(time.monotonic_ns() + _SEND_AGAIN_NS, self._go_on_sending)


class WorkerClosedLoop(WorkerLoop, ClosedLoop):
    @classmethod
    def of(cls, job: WorkerJob, requests: Iterator[Request]) -> Self:
        return cls(job.replicas, requests, job.rules, job.streams, job.duration_s)

    def _refill(self, due_ns: int) -> None:
        if not self._may_send_at(due_ns):
            return
        if request := next(self._queue, None):
            self._admit(request, due_ns)
            self._report_if_running_low()
            return
        self._idle_since_ns.append(due_ns)
        if not (self._no_more or self._queue.waiting or self._reported.idle_slots):
            self._send_report()

    def _on_built(self) -> None:
        """The wait for a request counts as the client's lateness."""
        if not (self._idle_since_ns and self._may_send_at(self._idle_since_ns[0])):
            return
        if request := next(self._queue, None):
            self._admit(request, self._idle_since_ns.popleft())
            self._report_if_running_low()
            self._agenda.later(self._on_built)

    def _take(self, message: object) -> None:
        match message:
            case Recall(count):
                spare = self._queue.waiting - len(self._idle_since_ns)
                self._send_report(returned=self._queue.give_back(min(count, spare)))
            case Draws(draws, recalled=True):
                # No new request was left, so the wait until now is part of the drain.
                self._idle_since_ns = deque(time.monotonic_ns() for _ in self._idle_since_ns)
                self._queue.add(draws)
            case _:
                super()._take(message)


class WorkerOpenLoop(WorkerLoop, OpenLoop):
    """Under a cap, a slot that it frees goes to the next arrival, whichever worker has that."""

    def __init__(self, job: WorkerJob, requests: Iterator[Request]) -> None:
        super().__init__(job.replicas, requests, job.rules, job.streams, job.cap, job.most_streams, job.duration_s)
        self._freed_after_ns: list[int] = []
        self._full_at_s = 0.0

    @classmethod
    def of(cls, job: WorkerJob, requests: Iterator[Request]) -> Self:
        return cls(job, requests)

    @property
    def _awaits_requests(self) -> bool:
        awaits_slot = self._next is not None and not self._free_since_ns and self._may_send_at(time.monotonic_ns())
        return awaits_slot or super()._awaits_requests

    def _on_built(self) -> None:
        self._next = self._next or next(self._requests, None)
        self._schedule()

    def _on_slot_free(self, exchange: Exchange) -> None:
        if not self._capped:
            super()._on_slot_free(exchange)
            return
        self._freed_after_ns.append(exchange.ended_ns - self._origin_ns)
        if len(self._freed_after_ns) == 1:
            self._agenda.later(self._announce_slots_if_needed)  # along with others that end in this turn

    def _tick(self, now_ns: int) -> None:
        super()._tick(now_ns)
        self._announce_slots_if_needed()

    def _send_report(self, returned: list[Draw] | None = None) -> None:
        self._announce_slots()
        super()._send_report(returned)

    def _announce_slots_if_needed(self) -> None:
        if (time.monotonic_ns() - self._origin_ns) / 1e9 > self._full_at_s - _SLOT_NOTICE_S:
            self._announce_slots()

    def _announce_slots(self) -> None:
        if self._freed_after_ns:
            self._tell(SlotsFreed(self._freed_after_ns))
            self._freed_after_ns = []

    def _take(self, message: object) -> None:
        if not isinstance(message, SlotsFreed):
            super()._take(message)
            return
        self._full_at_s = message.full_at_s
        self._free_since_ns += [self._origin_ns + after_ns for after_ns in message.after_ns]
        self._schedule()
