import socket

import pytest

from support.read_loops import bare_reader
from tokendyno.wire import compiled
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.poller import READ

_LONGEST_READ = 65536


@pytest.fixture(scope="module")
def fed_through_the_read_loop():
    """Where a run would use the compiled loop, that loop sees first what a test feeds to an exchange."""
    if not compiled.can_read([]):
        yield
        return

    def feed(exchange, data, stamp, in_python=Exchange.feed):
        if not exchange._template or not 0 < len(data) <= _LONGEST_READ:
            return in_python(exchange, data, stamp)
        server.sendall(data)
        earlier = len(exchange.stamps)
        reading = {client.fileno(): (None, exchange)}
        reader = bare_reader(reading)
        _, _, missed, _ = reader.read_ready([(client.fileno(), READ)])
        reader.release(client.fileno())
        exchange.stamps[earlier:] = stamp * ((len(exchange.stamps) - earlier) // len(stamp))  # the test's own time
        return in_python(exchange, missed[0][1], stamp) if missed else None

    server, client = socket.socketpair()
    with server, client, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Exchange, "feed", feed)
        yield
