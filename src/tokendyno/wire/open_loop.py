"""Sends each request when it is due, whatever the server is doing."""

import time
from collections import deque
from collections.abc import Iterator, Sequence

from tokendyno.core.samples import Request, Sample
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.loop import Loop, Rules
from tokendyno.wire.streams import Replica


class OpenLoop(Loop):
    def __init__(
        self,
        replicas: Sequence[Replica],
        requests: Iterator[Request],
        rules: Rules,
        streams: int,
        cap: int | None,
        most_streams: int,
        duration_s: float | None = None,
    ) -> None:
        """A wait under the user's `cap` is part of the load. One under `most_streams` is the client's own lateness.

        After `duration_s` it sends nothing more, even for sessions that have begun, and drains.
        """
        super().__init__(replicas, requests, rules, streams)
        self._duration_s = duration_s
        self._capped = cap is not None
        self._free_since_ns = deque([0] * (cap or most_streams))  # a time for each free slot
        self._next = next(requests, None)
        self._blocked = True  # no timer is set for the next request

    @property
    def _busy(self) -> bool:
        return super()._busy or (self._next is not None and self._may_send_at(time.monotonic_ns()))

    def _tick(self, now_ns: int) -> None:
        if self._duration_s:
            self._send_until_ns = self._origin_ns + int(self._duration_s * 1e9)
        self._schedule()

    def _on_slot_free(self, exchange: Exchange) -> None:
        self._free_since_ns.append(exchange.ended_ns if self._capped else 0)
        self._schedule()

    def _schedule(self) -> None:
        if not (self._blocked and self._next and self._free_since_ns):
            return
        due_ns = self._origin_ns + int(self._next.due_s * 1e9)
        if self._may_send_at(max(due_ns, self._free_since_ns[0])):
            self._blocked = False
            self._agenda.at(due_ns, self._arrive)

    def _arrive(self) -> None:
        assert self._next
        due_ns = self._origin_ns + int(self._next.due_s * 1e9)
        self._send_lags_ms.append((time.monotonic_ns() - max(due_ns, self._free_since_ns.popleft())) / 1e6)
        self._admit(self._next, due_ns)
        self._next, self._blocked = next(self._requests, None), True
        self._schedule()

    def _to_sample(self, exchange: Exchange) -> Sample:
        sample = super()._to_sample(exchange)
        sample.wait_ms = exchange.wait_ms
        if (sample.tags.turn or 1) > 1:
            self._send_lags_ms.append(sample.lag_ms)
        return sample
