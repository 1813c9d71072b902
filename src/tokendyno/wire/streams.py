"""Many requests in flight on one thread. The loop only writes prepared bytes, reads, stamps and appends."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tokendyno.core.results import ClientLoad
from tokendyno.core.samples import Fault
from tokendyno.wire import compiled
from tokendyno.wire.agenda import Agenda
from tokendyno.wire.clock import STEP_NS, stamp_to_ns, wall_offset_ns
from tokendyno.wire.connection import Connection
from tokendyno.wire.connection_pool import ConnectionPool
from tokendyno.wire.endpoints.base import Endpoint
from tokendyno.wire.exchange import STALE_WITHIN_NS, Exchange
from tokendyno.wire.first_tokens import FirstTokens
from tokendyno.wire.kernel_timestamps import kernel_timestamps_available
from tokendyno.wire.poller import READ, WRITE, new_poller
from tokendyno.wire.route import Route
from tokendyno.wire.template import TEXTS

if compiled.is_built():
    from tokendyno.wire import _compiled_loop

_POLL_S, _POLL_NS = 0.005, 5_000_000  # short, so that a late return shows that this process was held up
_SPIN_NS = 1_000_000  # before a timer
_CONNECT_TIMEOUT_NS = 30_000_000_000
_PROMPT_CLOSE_NS = 25_000_000
_MOST_WATCH_GROUPS, _TIMEOUT_A_GROUP_S = 10, 5  # one group is watched at each tick
_LONGEST_NAP_S, _NAP_SHARE = 0.0005, 0.05  # of the gap between one stream's events
_FEWEST_A_NAP, _WORTH_A_WAKE = 2, 32  # events
_A_SLICE = 64  # reads, which take under a millisecond
_DELAY_BUCKET_BITS = 14  # 16 microseconds


class Replica(NamedTuple):
    route: Route
    endpoint: Endpoint


class Streams:
    """Reading comes first, and then the agenda. Each finished exchange goes to `on_end`, as a chore."""

    def __init__(
        self, replicas: Sequence[Replica], agenda: Agenda, timeout_s: float, on_end: Callable[[Exchange], None]
    ) -> None:
        routes = [replica.route for replica in replicas]
        self._agenda = agenda
        self._timeout_ns = int(timeout_s * 1e9)
        self._on_end = on_end
        self._kernel_timestamps = kernel_timestamps_available()
        self._poller = new_poller()
        self._pool = ConnectionPool(routes, self._poller, self._kernel_timestamps, self._send, self._fail_to_connect)
        self._first_tokens = FirstTokens()
        self._heads = [replica.route.request_head(replica.endpoint) for replica in replicas]
        self._reading: dict[int, tuple[Connection, Exchange]] = {}
        self._listeners: dict[int, Callable[[], None]] = {}
        self._bytes_by_delay: Counter[int] = Counter()
        self._clock_steps = self._reads = self._late_reads = 0
        self._nap_s, self._counted_ns = 0.0, time.monotonic_ns()
        self.spun_ns = 0  # waiting, though it shows as CPU time
        self._woke_ns = time.monotonic_ns()
        self._looked_ns = self._woke_ns  # the last poll saw what had arrived by then
        self._wall_offset_ns = wall_offset_ns()
        self._watch_groups = max(1, int(min(_MOST_WATCH_GROUPS, timeout_s / _TIMEOUT_A_GROUP_S)))
        self._watched_group = 0
        self.events_so_far = 0  # of each stream, as of its last watch
        self._awaiting_body_end: set[int] = set()  # their last event has come
        self._reader = self._new_reader() if compiled.can_read(routes) else None

    def _new_reader(self) -> "_compiled_loop.Reader":
        return _compiled_loop.Reader(
            epoll_fd=self._poller.fileno(),
            first_tokens_fd=self._first_tokens.fileno(),
            reading=self._reading,
            known_texts=TEXTS,
            bytes_by_delay=self._bytes_by_delay,
            step_ns=STEP_NS,
            poll_ns=_POLL_NS,
            worth_a_wake=_WORTH_A_WAKE,
            a_slice=_A_SLICE,
            bucket_bits=_DELAY_BUCKET_BITS,
        )

    @property
    def busy(self) -> bool:
        return bool(self._reading or self._pool.has_waiting_requests or self._agenda.chores or self._agenda.timers)

    @property
    def listening(self) -> bool:
        return bool(self._listeners)

    def unanswered_ms(self) -> list[float]:
        """For each request that has no token yet, the time since it was due."""
        now_ns = time.monotonic_ns()
        return [(now_ns - exchange.due_ns) / 1e6 for _, exchange in self._reading.values() if not exchange.answer]

    def open_ahead(self, count: int, until_ns: int) -> None:
        """Opens connections before the clock starts. Failures are left for the requests to meet and record."""
        for index in range(count):
            self._pool.connect(index % len(self._heads))
        while self._pool.is_opening and time.monotonic_ns() < until_ns:
            self.run_until(0)
        self._pool.drop_unopened()
        self.restart_clock()

    def restart_clock(self) -> None:
        """What came before is no delay of a read."""
        self._bytes_by_delay.clear()
        self._late_reads = 0
        self._woke_ns = self._looked_ns = time.monotonic_ns()

    def listen(self, fd: int, on_readable: Callable[[], None] | None) -> None:
        """To something other than a server, until this is called with None."""
        if on_readable:
            self._listeners[fd] = on_readable
            self._poller.register(fd, READ)
        elif self._listeners.pop(fd, None):
            self._poller.unregister(fd)

    def start(self, exchange: Exchange) -> None:
        exchange.lag_ns = max(0, time.monotonic_ns() - exchange.due_ns)
        self._pool.take(exchange)

    def run_until(self, until_ns: int, even_if_idle: bool = False) -> None:
        """Serves the sockets for at least one turn, and until that time or the end of the last request."""
        reading, agenda = self._reading, self._agenda
        while True:
            if self._reader and reading and not agenda.chores and agenda.next_timer_ns - time.monotonic_ns() > _SPIN_NS:
                reads = self._compiled_turns(self._reader, until_ns)
            else:
                reads = self._turn()
            self._between_reads(reads)
            if self._woke_ns >= until_ns or not (reading or even_if_idle or self.busy):
                return

    def _turn(self) -> int:
        """Polls once, and reads. Returns the number of sockets that were ready."""
        poll, began_ns = self._poller.poll, time.monotonic_ns()
        if self._agenda.chores:
            ready = poll(0)
        elif self._agenda.timers:
            ready = self._poll_until_timer()
        else:
            ready = poll(_POLL_S) or poll(0)  # after SIGSTOP, a poll that has timed out returns nothing without looking
        woke_ns, wall_ns = time.monotonic_ns(), time.time_ns()
        self._follow_clock(woke_ns, wall_ns)
        size, oldest_ns = (self._read if len(ready) <= _A_SLICE else self._read_crowd)(ready, woke_ns)
        self._count_delay(len(ready), size, wall_ns - oldest_ns, began_ns, woke_ns)
        return len(ready)

    def _compiled_turns(self, reader: "_compiled_loop.Reader", until_ns: int) -> int:
        """Stays in the compiled loop while every event fits its template, and then finishes the last turn."""
        nap_ns = 0 if self._agenda.timers else int(self._nap_s * 1e9)
        earlier_reads, self._looked_ns, began_ns, woke_ns, wall_ns, ready, reads, unserved = reader.run_turns(
            self._looked_ns, until_ns, self._agenda.next_timer_ns, self._wall_offset_ns, nap_ns
        )
        self._reads += earlier_reads
        self._follow_clock(woke_ns, wall_ns)
        size, oldest_ns = self._read_the_rest(reads, woke_ns)
        if unserved:
            self._agenda.do_what_is_due()
            more, first_ns = self._read_crowd(unserved, woke_ns)
            oldest_ns = oldest_ns if size else first_ns
            size += more
        self._count_delay(ready, size, wall_ns - oldest_ns, began_ns, woke_ns)
        return ready

    def _count_delay(self, reads: int, size: int, age_ns: int, began_ns: int, woke_ns: int) -> None:
        """Of a turn whose poll lasted from `began_ns` to `woke_ns`."""
        if size:
            # A stamp is only as old as the last bytes of its read, so time away from the sockets counts too.
            away_ns = woke_ns - self._looked_ns - _POLL_NS
            reading_ns = time.monotonic_ns() - woke_ns  # a pause may also fall between the poll and a read
            delay_ns = max(age_ns, away_ns, reading_ns)
            self._bytes_by_delay[delay_ns >> _DELAY_BUCKET_BITS] += size
            if delay_ns > _POLL_NS:
                self._late_reads += reads
        self._woke_ns = woke_ns
        self._looked_ns = min(woke_ns, began_ns + _POLL_NS)  # a pause may have come after the poll looked

    def _read(self, ready: list[tuple[int, int]], polled_ns: int) -> tuple[int, int]:
        """The bytes that were read, and the wall time of the first."""
        if self._reader:
            return self._read_the_rest(self._reader.read_ready(ready), polled_ns)
        return self._read_in_python(ready, polled_ns)

    def _read_the_rest(self, reads: "_compiled_loop.Reads", polled_ns: int) -> tuple[int, int]:
        """Sees to what the compiled loop has handed back."""
        size, oldest_ns, missed, unread = reads
        for fd, data, stamp in missed:
            connection, exchange = self._reading[fd]
            connection.stamp = stamp
            if data:
                exchange.feed(data, stamp)
                if exchange.ended:
                    self._end(connection, exchange)
                elif exchange.done:
                    self._awaiting_body_end.add(fd)
            else:
                self._closed_by_server(connection, exchange)
        more, first_ns = self._read_in_python(unread, polled_ns)
        if more and (not size or first_ns < oldest_ns):
            oldest_ns = first_ns
        return size + more, oldest_ns

    def _read_in_python(self, ready: list[tuple[int, int]], polled_ns: int) -> tuple[int, int]:
        reading, size, oldest = self._reading, 0, b""
        for fd, mask in ready:
            stream = reading.get(fd)
            if stream is None:
                if fd in self._listeners:
                    self._listeners[fd]()
                else:
                    self._pool.serve(fd, polled_ns)
                continue
            connection, exchange = stream
            if mask & WRITE and connection.flush():
                self._poller.modify(fd, READ)
            data = connection.receive()
            if data:
                exchange.feed(data, connection.stamp)
                size += len(data)
                oldest = oldest or connection.stamp
                if exchange.ended:
                    self._end(connection, exchange)
                elif exchange.done:
                    self._awaiting_body_end.add(fd)
            elif data is not None:
                self._closed_by_server(connection, exchange)
        return size, stamp_to_ns(oldest) if size else 0

    def _read_crowd(self, ready: list[tuple[int, int]], polled_ns: int) -> tuple[int, int]:
        """First tokens and refills cannot wait for the end of so long a turn."""
        size = oldest_ns = 0
        for first in range(0, len(ready), _A_SLICE):
            if first:
                self._agenda.do_what_is_due()
            size += self._read(urgent := self._first_tokens.ready(), polled_ns)[0]
            self._forget_answered(fd for fd, _ in urgent)
            more, first_ns = self._read(ready[first : first + _A_SLICE], polled_ns)
            size += more
            if more and not oldest_ns:
                oldest_ns = first_ns
        return (size, oldest_ns) if oldest_ns else (0, 0)

    def _forget_answered(self, fds: Iterable[int]) -> None:
        for fd in [fd for fd in fds if fd in self._reading and self._reading[fd][1].answer]:
            self._first_tokens.forget(fd)

    def _poll_until_timer(self) -> list[tuple[int, int]]:
        """It spins through the last millisecond: a poll waits whole ones, and an idle core can be slow to wake."""
        poll, due_ns = self._poller.poll, self._agenda.next_timer_ns
        if (left_ns := due_ns - (began_ns := time.monotonic_ns())) > _SPIN_NS:
            return poll(min(_POLL_S, (left_ns // 1_000_000 - 0.5) / 1000)) or poll(0)
        while not (ready := poll(0)) and time.monotonic_ns() < due_ns:
            pass
        self.spun_ns += time.monotonic_ns() - began_ns
        return ready

    def _between_reads(self, reads: int) -> None:
        self._reads += reads
        if self._agenda.timers or self._agenda.chores:
            self._agenda.do_what_is_due()
        elif self._nap_s and reads < _WORTH_A_WAKE:
            time.sleep(self._nap_s)

    def _choose_nap(self, now_ns: int) -> None:
        """Waking for each event costs more than reading it. With the kernel's stamps, events can wait a little."""
        span_s, reads = (now_ns - self._counted_ns) / 1e9, self._reads
        self._counted_ns, self._reads = now_ns, 0
        nap_s = min(_LONGEST_NAP_S, _NAP_SHARE * span_s * len(self._reading) / max(1, reads))
        self._nap_s = nap_s if self._kernel_timestamps and nap_s * reads > _FEWEST_A_NAP * span_s else 0

    def end_stalled(self) -> None:
        now_ns = time.monotonic_ns()
        self._choose_nap(now_ns)
        self._forget_answered(self._first_tokens.awaited)
        self._watch()
        self._pool.give_up_if_started_before(now_ns - min(self._timeout_ns, _CONNECT_TIMEOUT_NS))

    def _watch(self) -> None:
        """A group at a time: watching a stream costs as much as reading several events, and timeouts can wait."""
        groups = self._watch_groups
        group = self._watched_group = (self._watched_group + 1) % groups
        fds = self._awaiting_body_end.union([fd for fd in self._reading if fd % groups == group])
        self._update_replies(fds)
        for connection, exchange in [self._reading[fd] for fd in fds]:
            self.events_so_far += exchange.count_new_events()
            exchange.watch(self._woke_ns, self._timeout_ns)  # as of the last read, in case this process was held up
            if exchange.ended:
                self._end(connection, exchange, on_arrival=False)

    def _update_replies(self, fds: Iterable[int]) -> None:
        if self._reader:
            for fd in fds:
                self._reader.release(fd)

    def client_load(self, cpu_share: float) -> ClientLoad:
        buckets = sorted(self._bytes_by_delay) or [0]
        cumulative = np.cumsum([self._bytes_by_delay[bucket] for bucket in buckets])
        ranks = np.searchsorted(cumulative, np.array([0.5, 0.95, 1]) * cumulative[-1])
        p50, p95, longest = (round((buckets[rank] << _DELAY_BUCKET_BITS) / 1e6, 2) for rank in ranks)
        return ClientLoad(
            kernel_timestamps=self._kernel_timestamps,
            read_loop="compiled" if self._reader else "python",
            cpu_share=cpu_share,
            read_delay_p50_ms=p50,
            read_delay_p95_ms=p95,
            read_delay_max_ms=longest,
            stretched_gaps=self._late_reads,
            clock_steps=self._clock_steps,
        )

    def close(self) -> None:
        self._update_replies(self._reading)
        self._reading.clear()  # the garbage collector cannot see the compiled loop's reference to it
        self._pool.close()
        self._poller.close()
        self._first_tokens.close()

    def _send(self, connection: Connection, exchange: Exchange) -> None:
        self._reading[connection.fd] = connection, exchange
        if len(self._pool) > _A_SLICE:
            self._first_tokens.expect(connection.fd)
        exchange.connect_ns = None if connection.served else connection.connect_ns
        sealed = connection.seal(self._heads[connection.replica] + exchange.request.payload)
        if not exchange.clock_running:
            exchange.sent_ns = time.monotonic_ns()
        if not connection.send(sealed):
            self._poller.modify(connection.fd, READ | WRITE)

    def _closed_by_server(self, connection: Connection, exchange: Exchange) -> None:
        waited_ns = time.monotonic_ns() - exchange.sent_ns
        if connection.served and waited_ns < STALE_WITHIN_NS and not exchange.received:
            # After more than a few round trips the server may have dropped the request, so that time counts.
            exchange.clock_running = waited_ns > _PROMPT_CLOSE_NS + 3 * (connection.connect_ns or 0)
            del self._reading[connection.fd]
            self._first_tokens.forget(connection.fd)
            self._pool.drop(connection.fd)
            exchange.reconnects += 1
            self._pool.connect(exchange.replica, exchange)
        else:
            exchange.connection_closed()
            self._end(connection, exchange)

    def _end(self, connection: Connection, exchange: Exchange, on_arrival: bool = True) -> None:
        del self._reading[connection.fd]
        self._first_tokens.forget(connection.fd)
        self._awaiting_body_end.discard(connection.fd)
        self.events_so_far += exchange.count_new_events()
        if exchange.keep_alive and not connection.sending:
            connection.served += 1
            self._pool.put_back(connection)
        else:
            self._pool.drop(connection.fd)
        now_ns, arrived_ns = time.monotonic_ns(), stamp_to_ns(connection.stamp) - self._wall_offset_ns
        self._report(exchange, arrived_ns if on_arrival and exchange.sent_ns < arrived_ns < now_ns else now_ns)

    def _report(self, exchange: Exchange, ended_ns: int) -> None:
        exchange.ended_ns, exchange.wall_offset_ns = ended_ns, self._wall_offset_ns
        self._agenda.later(partial(self._on_end, exchange))

    def _fail_to_connect(self, exchange: Exchange, message: str) -> None:
        exchange.fail(Fault.CONNECT, message)
        exchange.sent_ns = time.monotonic_ns()
        self._report(exchange, exchange.sent_ns)

    def _follow_clock(self, woke_ns: int, wall_ns: int) -> None:
        if -STEP_NS < wall_ns - woke_ns - self._wall_offset_ns < STEP_NS:
            return
        step_ns = wall_offset_ns() - self._wall_offset_ns
        if abs(step_ns) >= STEP_NS // 2:
            self._wall_offset_ns += step_ns
            self._clock_steps += 1
            self._update_replies(self._reading)
            for _, exchange in self._reading.values():
                exchange.follow_clock_step(step_ns)
