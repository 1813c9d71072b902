"""Keeps a fixed number of requests in flight, refilling each slot the moment that it frees."""

from collections.abc import Iterator, Sequence
from functools import partial

from tokendyno.core.samples import Request
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.loop import NEVER, Loop, Rules
from tokendyno.wire.streams import Replica


class ClosedLoop(Loop):
    def __init__(
        self,
        replicas: Sequence[Replica],
        requests: Iterator[Request],
        rules: Rules,
        concurrency: int,
        duration_s: float | None = None,
    ) -> None:
        """After `duration_s` it stops sending, and drains."""
        super().__init__(replicas, requests, rules, concurrency)
        self._duration_s = duration_s
        self._resting = concurrency

    @property
    def _busy(self) -> bool:
        return super()._busy or self._resting > 0

    def _tick(self, now_ns: int) -> None:
        if self._duration_s and self._send_until_ns == NEVER:
            self._send_until_ns = now_ns + int(self._duration_s * 1e9)
        resting, self._resting = self._resting, 0
        for _ in range(resting):
            self._agenda.later(partial(self._refill, now_ns))

    def _on_slot_free(self, exchange: Exchange) -> None:
        if exchange.error and self._duration_s:
            self._resting += 1  # until the next tick: with no count to end it, instant refusals would become a flood
        else:
            self._refill(exchange.ended_ns)

    def _refill(self, due_ns: int) -> None:
        if self._may_send_at(due_ns) and (request := next(self._requests, None)):
            self._admit(request, due_ns)
