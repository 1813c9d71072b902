"""Requests, built and serialised ahead of the timed loop."""

import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tokendyno.core.samples import Request

_MOST_BYTES_AHEAD = 64 << 20
_MOST_REQUESTS_AHEAD = 4096
_LEAST_REQUESTS_AHEAD = 256


@contextmanager
def supply(build: Callable[[int], Request], count: int | None, concurrency: int) -> Iterator[Iterator[Request]]:
    """Where they are too many to hold, or have no end, a thread builds one more for each that is taken."""
    indexes = iter(range(count)) if count else itertools.count()
    wanted = max(3 * concurrency, _MOST_REQUESTS_AHEAD if count else _LEAST_REQUESTS_AHEAD)
    ready: queue.Queue[Request | Exception | None] = queue.Queue()
    size = 0
    for index in indexes:
        ready.put(request := build(index))
        size += len(request.payload)
        if index + 1 >= wanted or (size > _MOST_BYTES_AHEAD and index + 1 >= concurrency):
            break
    ready.maxsize = ready.qsize() + 1
    stopped = threading.Event()

    def produce() -> None:
        try:
            for index in indexes:
                ready.put(build(index))
                if stopped.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    def take() -> Iterator[Request]:
        while item := ready.get():
            if isinstance(item, Exception):
                raise item
            yield item

    threading.Thread(target=produce, daemon=True).start()
    try:
        yield take()
    finally:
        stopped.set()
        with suppress(queue.Empty):  # which also frees a producer that waits for room
            while True:
                ready.get_nowait()
