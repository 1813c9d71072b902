"""Sends what LoadGen issues through our own wire layer, and reports first tokens and completions to it."""

import itertools
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from tokendyno.core.samples import Request, Sample
from tokendyno.mlperf.loadgen import Issue, Loadgen, LoadgenTest
from tokendyno.mlperf.loadgen_process import FIRST_TOKEN
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.loop import Loop, Outcome, Rules, Stop, Tally
from tokendyno.wire.streams import Replica


class _LoadgenExchange(Exchange):
    __slots__ = ("end_reported", "first_token_reported", "report", "sample_id")

    sample_id: int
    report: Callable[[int, int], None]
    first_token_reported: bool
    end_reported: bool

    def feed(self, data: bytes, stamp: bytes) -> None:
        Exchange.feed(self, data, stamp)
        if self.answer and not self.first_token_reported:
            self.first_token_reported = True
            self.report(self.sample_id, FIRST_TOKEN)
        if self.ended and not self.error:
            self.report_end()

    def report_end(self) -> None:
        """LoadGen has no call for a failure, and would wait for ever. It counts zero tokens as an error."""
        if self.end_reported:
            return
        self.end_reported = True
        if not self.first_token_reported:
            self.report(self.sample_id, FIRST_TOKEN)
        tokens = (self.usage and self.usage.completion_tokens) or len(self.answer)
        self.report(self.sample_id, 0 if self.error else tokens)


class IssuedLoop(Loop):
    """Sends the samples that LoadGen has issued, with at most `cap` in flight."""

    def __init__(
        self, replicas: Sequence[Replica], requests: Iterator[Request], rules: Rules, streams: int, test: LoadgenTest
    ) -> None:
        super().__init__(replicas, requests, rules, streams)
        self._test = test
        self._free_slots = test.cap
        self._issued: deque[Issue] = deque()
        self._sample_id = 0

    @abstractmethod
    def _request_at(self, index: int) -> Request | None:
        """For an index in LoadGen's library. None if it is not built yet."""

    @abstractmethod
    def _report(self, sample_id: int, tokens: int) -> None: ...

    def _send_next(self) -> None:
        if not (self._issued and self._free_slots) or self._stop:
            return
        if request := self._request_at(self._issued[0][1]):
            self._sample_id, _, issued_ns = self._issued.popleft()
            self._free_slots -= 1
            self._send_lags_ms.append((time.monotonic_ns() - issued_ns) / 1e6)
            self._admit(request, issued_ns)
            if self._issued and self._free_slots:
                self._agenda.later(self._send_next)

    def _exchange(self, request: Request, due_ns: int, replica: int) -> Exchange:
        exchange = _LoadgenExchange(request, self._endpoints[replica], due_ns, replica)
        exchange.sample_id = self._sample_id
        exchange.report = self._report
        exchange.first_token_reported = exchange.end_reported = False
        return exchange

    def _on_slot_free(self, exchange: Exchange) -> None:
        assert isinstance(exchange, _LoadgenExchange)
        exchange.report_end()
        self._free_slots += 1
        self._send_next()

    def _to_sample(self, exchange: Exchange) -> Sample:
        sample = super()._to_sample(exchange)
        if self._test.settings["scenario"] == "Server":
            sample.wait_ms = exchange.wait_ms
        elif self._test.settings["scenario"] == "Offline":
            sample.lag_ms = 0.0  # all samples are issued at once, so their wait is no lateness
        return sample


class LoadgenLoop(IssuedLoop):
    """LoadGen and the load, from this one process."""

    def __init__(
        self, replicas: Sequence[Replica], requests: Iterator[Request], rules: Rules, streams: int, test: LoadgenTest
    ) -> None:
        super().__init__(replicas, requests, rules, streams, test)
        self._library = list(itertools.islice(requests, test.rows)) if test.rows else None
        self._loadgen = Loadgen(test)

    def run(self, on_tick: Callable[[Tally], None] = lambda _: None) -> Outcome:
        with closing(self._loadgen):
            return super().run(on_tick)

    @property
    def _awaits_requests(self) -> bool:
        return self._streams.listening or not self._loadgen.started

    def _tick(self, now_ns: int) -> None:
        if not self._loadgen.started:
            self._loadgen.start()
            self._streams.listen(self._loadgen.fileno(), self._receive)

    def _receive(self) -> None:
        issued = self._loadgen.issued()
        if issued is None:
            self._streams.listen(self._loadgen.fileno(), None)
        self._issued += issued or ()
        self._send_next()

    def _request_at(self, index: int) -> Request | None:
        return self._library[index] if self._library else next(self._requests)

    def _report(self, sample_id: int, tokens: int) -> None:
        self._loadgen.reply(sample_id, tokens)

    def _stop_sending(self, why: Stop) -> None:
        super()._stop_sending(why)
        self._streams.listen(self._loadgen.fileno(), None)
        self._loadgen.kill()
