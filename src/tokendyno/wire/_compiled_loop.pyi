from collections import Counter
from typing import TypeAlias

from tokendyno.wire.connection import Connection
from tokendyno.wire.exchange import Exchange

# The bytes that were read; the wall time of the first; the socket, bytes and stamp of each read that fits no template;
# and the socket and readiness of each that was not read.
Reads: TypeAlias = tuple[int, int, list[tuple[int, bytes, bytes]], list[tuple[int, int]]]

class Reader:
    """Holds each stream that it reads. Meanwhile the reply lacks the newest events, and must be left alone.

    A stream whose read it hands back, or that it leaves unread, is no longer held.
    """

    def __init__(
        self,
        *,
        epoll_fd: int,
        first_tokens_fd: int,
        reading: dict[int, tuple[Connection, Exchange]],
        known_texts: dict[bytes, str],
        bytes_by_delay: Counter[int],
        step_ns: int,
        poll_ns: int,
        worth_a_wake: int,
        a_slice: int,
        bucket_bits: int,
    ) -> None: ...
    def read_ready(self, ready: list[tuple[int, int]], /) -> Reads:
        """Reads those of the ready sockets whose replies have a template, and keeps the events that fit it."""

    def run_turns(
        self, looked_ns: int, until_ns: int, timer_ns: int, wall_offset_ns: int, nap_ns: int, /
    ) -> tuple[int, int, int, int, int, int, Reads, list[tuple[int, int]]]:
        """Polls and reads until a turn needs Python or is late, `until_ns` has come, or `timer_ns` is near.

        The caller finishes the last turn. It gets the number of earlier reads, and `looked_ns` as of the poll before
        the last. Of the last poll, it gets the monotonic times of its start and end, the wall time of its end, the
        number of ready sockets, the reads, and the sockets that it has not come to, whose streams are still held. It
        stops early in a long turn if something is more urgent, and does not begin after a step of the clock.
        """

    def release(self, fd: int, /) -> None:
        """Adds the events that it holds of this socket to their reply."""
