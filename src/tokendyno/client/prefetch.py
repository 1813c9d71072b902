"""Requests, built and serialised ahead of the timed loop."""

import math
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokendyno.core.samples import Request

_MOST_BYTES_AHEAD = 64 << 20
_BYTES_BESIDE_PAYLOAD = 200
LONGEST_HEAD_START_S = 12  # the GPUs stand idle meanwhile
_AHEAD_WITHOUT_END = 256
_SPARE_SESSIONS = 8


@contextmanager
def prefetch(requests: Iterator[Request], endless: bool, streams: int, turns: int = 1) -> Iterator[Iterator[Request]]:
    """Where they are too many to hold, or have no end, a thread builds one more for each that is taken."""
    ready: queue.Queue[Request | Exception | None] = queue.Queue()
    size, until_s, ahead = 0, time.monotonic() + LONGEST_HEAD_START_S, []
    for request in requests:
        ahead.append(request)
        size += turns * len(request.payload) + _BYTES_BESIDE_PAYLOAD
        enough = size > _MOST_BYTES_AHEAD or len(ahead) >= _most_ahead(request, endless, streams)
        if (enough and len(ahead) >= streams) or time.monotonic() > until_s:
            break
    else:
        ahead.reverse()
        yield (ahead.pop() for _ in range(len(ahead)))  # which frees each as it goes
        return
    ready.queue.extend(ahead)
    ready.maxsize = max(len(ahead), streams) + 1
    if ahead[0].session:  # the first wave is not replaced, since sessions last long
        ready.maxsize = max(len(ahead) - streams, _SPARE_SESSIONS)
    ahead.clear()
    stopped = threading.Event()

    def produce() -> None:
        try:
            for request in requests:
                ready.put(request)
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


def _most_ahead(request: Request, endless: bool, streams: int) -> float:
    if request.session:
        return 2 * streams + _SPARE_SESSIONS  # one for each slot, and one to follow it
    return max(3 * streams, _AHEAD_WITHOUT_END) if endless else math.inf
