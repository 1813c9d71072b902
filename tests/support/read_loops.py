"""Seeded streams of every API, and a real connection over which either read loop gets them in chosen reads."""

import bisect
import itertools
import json
import os
import select
import socket
import time
from contextlib import closing, contextmanager
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import numpy as np

from support.mock_server import DONE, STREAM_HEAD, chunk, delta, event, usage
from tokendyno.core.samples import Request
from tokendyno.wire.agenda import Agenda
from tokendyno.wire.clock import TIMESPEC, stamps_to_ns
from tokendyno.wire.endpoints import ENDPOINT_TYPES
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.route import find_route, parse_url
from tokendyno.wire.streams import Replica, Streams
from tokendyno.wire.template import TEXTS as TEXTS_SEEN

TEXTS = [" the", " of", "a", "7", '"', "\\", "\n", "é", "你好", "😀", "\0", '"}}]}\n\n', "\r\n0\r\n", " long" * 500]
_WEIGHTS = [8, 8, *[1] * (len(TEXTS) - 3), 0.3]


def _named(kind, **fields):
    return f"event: {kind}\n".encode() + event(type=kind, **fields)


def _block(**fields):
    return _named("content_block_delta", index=0, **fields)


_MESSAGE_END = [_named("message_delta", delta={"stop_reason": "max_tokens"}, usage={}), _named("message_stop")]
_RESPONSE_END = [_named("response.completed", response={"status": "completed"})]
# The API; an event of thought, and one of the answer, from its text and its number; and the last events.
DIALECTS = [
    ("chat", lambda text, _: delta(reasoning=text), lambda text, _: delta(content=text), [usage(9, 3), DONE]),
    ("completions", None, lambda text, _: event(choices=[{"text": text}]), [DONE]),
    (
        "responses",
        lambda text, number: _named("response.reasoning_text.delta", delta=text, sequence_number=number),
        lambda text, number: _named("response.output_text.delta", sequence_number=number, delta=text),
        _RESPONSE_END,
    ),
    (
        "messages",
        lambda text, _: _block(delta={"type": "thinking_delta", "thinking": text}),
        lambda text, _: _block(delta={"type": "text_delta", "text": text}),
        _MESSAGE_END,
    ),
    (
        "messages",
        None,
        lambda text, number: _block(delta={"type": "text_delta", "text": text}, usage={"output_tokens": number}),
        _MESSAGE_END,
    ),
]


class Stream(NamedTuple):
    api: str
    events: list[bytes]
    reasoning: str
    answer: str


def random_stream(random):
    api, of_thought, of_answer, last_events = random.choice(DIALECTS)
    thoughts = random.choices(TEXTS, _WEIGHTS, k=random.choice([0, 12]) if of_thought else 0)
    words = random.choices(TEXTS, _WEIGHTS, k=random.randint(1, 30))
    numbers = itertools.count(95)
    events = [of_thought(text, next(numbers)) for text in thoughts] + [of_answer(text, next(numbers)) for text in words]
    if random.random() < 0.5:  # as UTF-8, and not as escapes
        for text in ("é", "你好", "😀"):
            events = [each.replace(json.dumps(text).encode(), f'"{text}"'.encode()) for each in events]
    if random.random() < 0.3:
        events.insert(random.randrange(len(events)), b": ping\n\n")
    return Stream(api, events + last_events, "".join(thoughts), "".join(words))


def random_reads(random, events, damage=lambda _, data: data):
    """Mostly whole chunks, one or several to a read, and some cuts anywhere, such as inside a character."""
    chunks = [STREAM_HEAD, *(damage(random, chunk(damage(random, each))) for each in events), chunk(b"")]
    wire, share = b"".join(chunks), random.choice([1, 1, 0.6, 0.3])
    cuts = {end for end in itertools.accumulate(map(len, chunks)) if random.random() < share}
    cuts |= {random.randrange(len(wire)) for _ in range(random.choice([0, 0, 2, 10]))}
    inside_characters = [at for at, byte in enumerate(wire) if 0x80 <= byte < 0xC0]
    cuts |= set(random.choices(inside_characters)) if inside_characters and random.random() < 0.3 else set()
    return [wire[start:end] for start, end in itertools.pairwise(sorted(cuts | {0, len(wire)}))]


def damaged(random, data):
    """Now and then, some bytes are dropped, changed or repeated. The edges, which hold the framing, get most."""
    if random.random() > 0.04:
        return data
    at = random.choice([random.randrange(len(data) + 1), random.randrange(5), max(0, len(data) - random.randrange(8))])
    new = random.choice([b"", b"0", b"f", b"F", b"ffffffffffffffffff", b"\r", b"\n", b'"', b"\\", b"\xff", data[:at]])
    return data[:at] + new + data[at + random.choice([0, 1, 1, 2, len(data)]) :]


def bare_reader(reading, **settings):
    """The compiled loop without `Streams` around it."""
    from tokendyno.wire._compiled_loop import Reader

    unused = dict.fromkeys(["epoll_fd", "first_tokens_fd", "poll_ns", "worth_a_wake", "a_slice", "bucket_bits"], 0)
    return Reader(reading=reading, known_texts=TEXTS_SEEN, bytes_by_delay={}, step_ns=2**62, **unused | settings)


class Link(NamedTuple):
    streams: Streams
    exchange: Exchange
    server: socket.socket

    def send(self, data):
        """Returns once the bytes have arrived."""
        self.server.sendall(data)
        assert select.select(list(self.streams._reading), [], [], 10)[0]


@contextmanager
def linked(loop, api="chat"):
    """One request in flight to a socket that the caller writes to."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        patch.dict(os.environ, TOKENDYNO_COMPILED_LOOP=str(int(loop == "compiled"))),
    ):
        route = find_route(parse_url(f"http://127.0.0.1:{listener.getsockname()[1]}"), None, None, None, {})
        listener.accept()[0].close()  # finding the route has tried the address
        endpoint = ENDPOINT_TYPES[api]("m", streamed=True)
        with closing(Streams([Replica(route, endpoint)], Agenda(), 60, lambda _: None)) as streams:
            assert streams.client_load(0).read_loop == loop
            streams.open_ahead(1, time.monotonic_ns() + 10**10)
            exchange = Exchange(Request(b"0\r\n\r\n", 10, 100), endpoint, due_ns=0)
            streams.start(exchange)
            with listener.accept()[0] as server:
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server.recv(4096)
                yield Link(streams, exchange, server)


def sample_from(loop, api, reads):
    """The sample as a dict, with the number of its read as each event's time, and the bytes that were counted."""
    sent_ns = []
    with linked(loop, api) as link:
        exchange = link.exchange
        for number, data in enumerate(reads):
            if exchange.ended:
                break
            sent_ns.append(time.time_ns())
            link.send(data)
            if number % 3 == 2:  # with a chore waiting, Python polls and the compiled loop only reads
                link.streams._agenda.later(lambda: None)
            link.streams.run_until(0)
            if number % 7 == 6:  # as a watch does, between any two reads
                link.streams._update_replies(link.streams._reading)
        sent_ns.append(time.time_ns())
        link.server.close()
        while not exchange.ended:
            link.streams.run_until(0)
    for stamps in (exchange.stamps, exchange.blank_stamps, exchange.finish_stamp):
        numbers = [bisect.bisect(sent_ns, time_ns) for time_ns in stamps_to_ns(stamps).tolist()]
        stamps[:] = b"".join(TIMESPEC.pack(0, number * 10**6) for number in numbers)
    exchange.sent_ns = exchange.ended_ns = exchange.wall_offset_ns = exchange.lag_ns = exchange.connect_ns = 0
    sample = msgspec.to_builtins(exchange.to_sample(0, False), enc_hook=np.ndarray.tolist)
    return sample | {"received": exchange.received, "counted": link.streams._bytes_by_delay.total()}
