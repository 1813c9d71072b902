"""Many streams at once through a read loop, from a seeded server that is written to in turn with the loop."""

import os
import random
import socket
import time
from contextlib import closing, suppress
from unittest.mock import patch

from support.mock_server import DONE, STREAM_HEAD, chunk, text
from tokendyno.core.samples import Request
from tokendyno.wire.agenda import Agenda
from tokendyno.wire.endpoints import ENDPOINT_TYPES
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.route import find_route, parse_url
from tokendyno.wire.streams import Replica, Streams


class _Server:
    """Each request is its number. `sent` has the texts that were sent for it."""

    def __init__(self, listener, own):
        self._listener = listener
        self._random = own
        self._answering = {}  # by connection, a request's number or None
        self.sent = {}

    def step(self):
        with suppress(BlockingIOError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._answering[connection] = None
        share = self._random.choice([0.2, 1])
        for connection, number in list(self._answering.items()):
            if number is None:
                self._begin(connection)
            elif self._random.random() < share:
                self._go_on(connection, self.sent[number])

    def _begin(self, connection):
        with suppress(BlockingIOError):
            number = self._answering[connection] = int(connection.recv(4096, socket.MSG_DONTWAIT)[-6:])
            self.sent[number] = []
            connection.sendall(STREAM_HEAD)

    def _go_on(self, connection, sent):
        draw = self._random.random()
        if draw < 0.01:
            connection.close()
            del self._answering[connection]
        elif draw < 0.03 and sent:
            connection.sendall(chunk(DONE) + chunk(b""))
            self._answering[connection] = None
        else:
            sent.append(f"{self._random.randrange(3000):>{self._random.choice([5, 15, 16])}}")
            connection.sendall(chunk(text(sent[-1])))

    def close(self):
        for connection in self._answering:
            connection.close()


def answers_read_and_sent(loop, seed, at_once=150, requests=300):
    """Connections are reused and cut, the clock steps, and watches and chores come between any two turns."""
    own = random.Random(seed)
    endpoint = ENDPOINT_TYPES["chat"]("m", streamed=True)
    exchanges = [Exchange(Request(b"%06d" % number, 10, 100), endpoint, due_ns=0) for number in range(requests)]
    unsent = exchanges[::-1]

    def send_next(_=None):
        if unsent:
            unsent[-1].due_ns = time.monotonic_ns()
            streams.start(unsent.pop())

    with (
        socket.create_server(("127.0.0.1", 0), backlog=requests) as listener,
        patch.dict(os.environ, TOKENDYNO_COMPILED_LOOP=str(int(loop == "compiled"))),
    ):
        route = find_route(parse_url(f"http://127.0.0.1:{listener.getsockname()[1]}"), None, None, None, {})
        listener.accept()[0].close()  # finding the route has tried the address
        listener.setblocking(False)
        streams = Streams([Replica(route, endpoint)], agenda := Agenda(), 600, send_next)
        with closing(_Server(listener, own)) as server, closing(streams):
            for _ in range(at_once):
                send_next()
            while streams.busy:
                server.step()
                if own.random() < 0.1:
                    streams._wall_offset_ns -= 10**10
                if own.random() < 0.3:
                    agenda.later(lambda: None)
                streams.run_until(0)
                streams.end_stalled()
    assert streams.events_so_far == sum(map(len, server.sent.values()))
    return [exchange.answer for exchange in exchanges], [server.sent[number] for number in range(requests)]
