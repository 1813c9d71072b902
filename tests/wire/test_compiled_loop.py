"""The compiled read loop gives what the Python one gives."""

import gc
import random
import select
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import weakref
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.many_streams import answers_read_and_sent
from support.mock_server import DONE, STREAM_HEAD, chunk, text
from support.read_loops import bare_reader, linked, random_reads, random_stream, sample_from
from support.result_files import REFERENCE, needs_reference
from tokendyno.core.samples import Request
from tokendyno.wire import compiled
from tokendyno.wire.clock import stamps_to_ns
from tokendyno.wire.endpoints import ENDPOINT_TYPES
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.kernel_timestamps import kernel_timestamps_available
from tokendyno.wire.route import find_route, parse_url

pytestmark = pytest.mark.skipif(
    not (kernel_timestamps_available() and shutil.which("cc")), reason="needs kernel receive times and a C compiler"
)
on_both = pytest.mark.parametrize("loop", ["compiled", "python"])
WORD = chunk(text(" a"))
MS = 10**6


@pytest.fixture
def fed_in_python(monkeypatch):
    reads = []
    feed = Exchange.feed
    monkeypatch.setattr(Exchange, "feed", lambda self, data, stamp: reads.append(data) or feed(self, data, stamp))
    return reads


def learn_template(link):
    link.send(STREAM_HEAD + WORD)
    link.streams.run_until(0)
    link.streams.restart_clock()


def send_in_turn(link, *steps):
    """From another thread, while the loop runs. A number is a pause in seconds, and a function is called."""

    def send():
        for step in steps:
            step() if callable(step) else link.server.sendall(step) if isinstance(step, bytes) else time.sleep(step)

    thread = threading.Thread(target=send)
    thread.start()
    return thread


def test_both_loops_give_the_same_sample_for_any_split_of_any_stream(fed_in_python):
    in_python = {"compiled": 0, "python": 0}
    for seed in range(150):
        own = random.Random(seed)
        stream = random_stream(own)
        reads, samples = random_reads(own, stream.events), {}
        for loop in in_python:
            fed_in_python.clear()
            samples[loop] = sample_from(loop, stream.api, reads)
            in_python[loop] += len(fed_in_python)
        ours = samples["compiled"]
        assert ours == samples["python"], seed
        assert (ours["error"], ours["reasoning"], ours["answer"]) == (None, stream.reasoning, stream.answer), seed
        assert ours["counted"] == ours["received"] == sum(map(len, reads))
    assert in_python["compiled"] < 0.6 * in_python["python"]


@needs_reference
def test_both_loops_give_the_same_sample_for_what_the_engines_sent():
    files = sorted(REFERENCE.glob("captures/*/*_stream.txt"))
    assert files
    for seed, file in enumerate(files * 3):
        own, api = random.Random(seed), file.name.partition("_")[0]
        api = api if api in ("completions", "responses", "messages") else "chat"
        body = file.read_bytes().partition(b"\n")[2]
        # The captures are short, so events are repeated for the templates to come into use.
        events = [each + b"\n\n" for each in body.split(b"\n\n") if each.strip() for _ in range(own.randint(1, 5))]
        reads = random_reads(own, events)
        assert sample_from("compiled", api, reads) == sample_from("python", api, reads), (file, seed)


@pytest.mark.parametrize(
    "odd",
    [
        b"0" + WORD,
        WORD.replace(b"\r\n", b";x\r\n", 1),
        WORD.replace(b"\r\n", b"\r\r", 1),
        WORD.replace(b"choices", b"choicez"),
        WORD[:-1] + b"x",
        WORD + WORD[:-1],
        WORD + chunk(text("")),
        WORD.replace(b" a", b'"a'),
        chunk(text(" aX")).replace(b"X", b"\0"),
    ],
)
def test_a_read_that_nearly_fits_goes_whole_to_python(odd, fed_in_python):
    with linked("compiled") as link:
        learn_template(link)
        for data in (WORD, WORD * 3, odd):
            link.send(data)
            link.streams.run_until(0)
    assert fed_in_python[1:] == [odd]


@on_both
def test_each_of_many_streams_gets_its_own_events(loop):
    read, sent = answers_read_and_sent(loop, seed=0)
    assert read == sent
    assert sum(map(len, sent)) > 5000


@pytest.mark.parametrize(("urgent", "unserved"), [(None, 0), ("first token", 6), ("timer", 6), ("odd event", 4)])
def test_a_long_turn_stops_between_its_slices_for_what_is_urgent(urgent, unserved):
    with ExitStack() as stack:
        poller, first_tokens = stack.enter_context(select.epoll()), stack.enter_context(select.epoll())
        reading = {}
        for number in range(6):
            server, client = map(stack.enter_context, socket.socketpair())
            exchange = Exchange(Request(b"", 10, 100), ENDPOINT_TYPES["chat"]("m", streamed=True), due_ns=0)
            exchange.feed(STREAM_HEAD + WORD, bytes(16))
            reading[client.fileno()] = None, exchange
            server.sendall(chunk(DONE) if (urgent, number) == ("odd event", 0) else WORD)
            poller.register(client, select.EPOLLIN)
        if urgent == "first token":
            first_tokens.register(client, select.EPOLLIN)
        reader = bare_reader(reading, epoll_fd=poller.fileno(), first_tokens_fd=first_tokens.fileno(), a_slice=2)
        *_, ready, _, left = reader.run_turns(0, 0, 0 if urgent == "timer" else 2**62, 0, 0)
    assert (ready, [fd for fd, _ in left]) == (6, list(reading)[6 - unserved :])


@on_both
def test_an_event_that_is_read_late_keeps_its_time_and_counts_as_a_delay(loop):
    with linked(loop) as link:
        learn_template(link)
        before_ns = time.time_ns()
        link.send(WORD)
        after_ns = time.time_ns()
        time.sleep(0.05)
        link.streams.restart_clock()  # so that only the stamp shows the delay
        link.streams.run_until(time.monotonic_ns() + 100 * MS)
        longest_ms = (time.time_ns() - before_ns) / MS
    assert before_ns <= stamps_to_ns(link.exchange.stamps)[1] <= after_ns
    assert 49.9 <= link.streams.client_load(0).read_delay_p50_ms <= longest_ms


@on_both
def test_time_away_from_the_sockets_is_a_delay_even_if_the_last_bytes_are_fresh(loop):
    with linked(loop) as link:
        learn_template(link)
        link.send(WORD)
        time.sleep(0.1)
        link.send(WORD)
        link.streams.run_until(time.monotonic_ns() + 50 * MS)
    assert len(link.exchange.answer) == 3
    assert link.streams.client_load(0).read_delay_p50_ms >= 94.9  # a poll may last 5 ms
    assert link.streams.client_load(0).stretched_gaps == 1


@on_both
def test_a_pause_between_the_poll_and_the_end_of_the_reads_is_a_delay(loop, monkeypatch):
    monkeypatch.setattr("tokendyno.wire.template._decode_text", lambda _: time.sleep(0.1) or " slow")
    with linked(loop) as link:
        learn_template(link)
        link.send(chunk(text(f" which the {loop} loop has never seen")))
        link.streams.restart_clock()
        link.streams.run_until(time.monotonic_ns() + 200 * MS)  # the polls after the pause find nothing
    assert link.exchange.answer == [" a", " slow"]
    assert link.streams.client_load(0).read_delay_max_ms >= 99.9
    assert link.streams.client_load(0).stretched_gaps == 1


@on_both
def test_a_pause_just_after_a_poll_is_a_delay_of_the_sockets_that_the_poll_did_not_name(loop, monkeypatch):
    def pause(*_):
        link.send(WORD)
        time.sleep(0.1)
        link.send(WORD)

    def poll_and_pause(timeout_s):
        ready = poller.poll(timeout_s)
        if not timeout_s:
            link.streams._poller = poller
            pause()
        return ready

    with linked(loop) as link, ExitStack() as stack:
        learn_template(link)
        if loop == "python":
            poller, link.streams._poller = link.streams._poller, SimpleNamespace(poll=poll_and_pause)
        else:  # the compiled loop runs signal handlers just after its poll
            stack.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, pause))
            stack.callback(send_in_turn(link, 0.05, lambda: signal.raise_signal(signal.SIGUSR1)).join)
        while not link.streams._bytes_by_delay:
            link.streams.run_until(time.monotonic_ns() + 300 * MS)
    assert link.streams.client_load(0).read_delay_max_ms >= 89.9  # each of the two polls may last 5 ms
    assert link.streams.client_load(0).stretched_gaps == 1


@on_both
def test_waiting_for_a_slow_server_is_no_delay(loop):
    with linked(loop) as link:
        learn_template(link)
        thread = send_in_turn(link, 0.4, WORD, 0.01, WORD)
        while link.streams._bytes_by_delay.total() < 2 * len(WORD):
            link.streams.run_until(time.monotonic_ns() + 500 * MS)
        thread.join()
    assert link.streams.client_load(0).read_delay_max_ms < 300
    assert len(link.exchange.answer) == 3


@on_both
def test_a_timer_does_not_wait_for_the_end_of_the_reading(loop, monkeypatch):
    monkeypatch.setattr("tokendyno.wire.streams.STEP_NS", 10**10)  # on a busy core, noise would also end the reading
    fired_ns = []
    with linked(loop) as link:
        learn_template(link)
        due_ns = time.monotonic_ns() + 30 * MS
        link.streams._agenda.at(due_ns, lambda: fired_ns.append(time.monotonic_ns()) or link.server.close())
        link.streams.run_until(due_ns + 3000 * MS)
    assert 0 <= fired_ns[0] - due_ns < 1000 * MS
    assert link.exchange.error == "stream cut"


@on_both
def test_a_step_of_the_wall_clock_is_seen_between_two_events(loop):
    with linked(loop) as link:
        learn_template(link)
        first_ns = stamps_to_ns(link.exchange.stamps)[0]
        link.send(WORD)  # which the compiled loop still holds at the step
        link.streams.run_until(0)
        link.streams._wall_offset_ns -= 3600_000 * MS  # as if the clock had been an hour behind until now
        link.send(WORD)
        link.streams.run_until(time.monotonic_ns() + 50 * MS)
    moved_ns = stamps_to_ns(link.exchange.stamps) - first_ns
    assert link.streams.client_load(0).clock_steps == 1
    assert moved_ns.tolist() == pytest.approx([3600_000 * MS, 3600_000 * MS, 0], abs=5000 * MS)


@on_both
def test_a_watch_sees_every_event_that_was_read(loop):
    with linked(loop) as link:
        learn_template(link)
        link.streams._timeout_ns, link.streams._watch_groups = 50 * MS, 1
        for _ in range(4):
            time.sleep(0.06)
            link.send(WORD * 70)
            link.streams.run_until(0)
            link.streams.end_stalled()
        assert (link.exchange.error, link.streams.events_so_far) == (None, 281)
        time.sleep(0.06)
        link.streams.run_until(0)
        link.streams.end_stalled()
    assert link.exchange.message == "silent for 0.05 s after 281 events with text"


@on_both
@pytest.mark.parametrize(("events", "error"), [(1224, None), (1225, "over the size limit")])
def test_the_limit_on_events_holds_for_a_stream_that_ends_between_two_watches(loop, events, error):
    with linked(loop) as link:  # which asks for 100 tokens
        learn_template(link)
        link.server.sendall(WORD * (events - 1) + chunk(DONE) + chunk(b""))
        while not link.exchange.ended:
            link.streams.run_until(0)
    assert link.exchange.error == error


@on_both
def test_under_a_long_timeout_every_stream_is_watched_within_ten_ticks(loop):
    with linked(loop) as link:
        learn_template(link)
        link.send(WORD)
        link.streams.run_until(0)
        for _ in range(10):
            link.streams.end_stalled()
        assert link.streams.events_so_far == 2


@on_both
def test_a_body_that_is_held_open_does_not_wait_for_the_next_watch(loop):
    with linked(loop) as link:
        learn_template(link)
        link.streams._watch_groups = 10**6  # so that its turn never comes
        link.send(chunk(DONE))
        for pause_s in (0, 0.25):
            time.sleep(pause_s)
            link.streams.run_until(0)
            link.streams.end_stalled()
    assert (link.exchange.ended, link.exchange.error) == (True, None)


@on_both
def test_a_reply_gets_nothing_of_the_one_before_it_on_its_connection(loop):
    with linked(loop) as link:
        second = Exchange(link.exchange.request, link.exchange._endpoint, due_ns=0)
        for data in (STREAM_HEAD + WORD, WORD, chunk(DONE) + chunk(b"")):
            link.send(data)
            link.streams.run_until(0)
        link.streams.start(second)
        for data in (STREAM_HEAD + chunk(text("b")), chunk(text("c"))):
            link.send(data)
            link.streams.run_until(0)
    assert (link.exchange.answer, second.answer) == ([" a", " a"], ["b", "c"])


@on_both
def test_an_interrupt_ends_the_wait(loop):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with linked(loop) as link:
        learn_template(link)
        until_ns = time.monotonic_ns() + 5000 * MS
        with pytest.raises(KeyboardInterrupt):
            send_in_turn(link, 0.05, lambda: signal.raise_signal(signal.SIGUSR1))
            link.streams.run_until(until_ns)
    signal.signal(signal.SIGUSR1, previous)
    assert time.monotonic_ns() < until_ns


def test_the_compiled_loop_keeps_no_reference():
    def counts():
        for data in (WORD, WORD * 2, chunk(b": ping\n\n"), chunk(text("x" * 100))) * 200:
            link.send(data)
            link.streams.run_until(0)
        link.streams._update_replies(link.streams._reading)
        link.exchange.answer[1:] = []
        link.streams.restart_clock()
        return sys.getallocatedblocks() + sum(map(sys.getrefcount, shared))

    with linked("compiled") as link:
        learn_template(link)
        shared = [link.exchange, link.exchange._template, link.exchange.answer, link.exchange.stamps]
        before = counts()
        assert counts() - before < 100


@on_both
def test_a_reply_that_refers_back_to_its_loop_does_not_keep_that_in_memory(loop):
    with linked(loop) as link:
        learn_template(link)
        link.send(WORD)
        link.streams.run_until(0)
        link.exchange.tool_calls.append(link.streams)  # as LoadGen's replies do
        streams = weakref.ref(link.streams)
    del link
    gc.collect()
    assert streams() is None


@pytest.mark.parametrize(("setting", "loop"), [("1", "compiled"), ("0", "python")])
def test_a_run_records_its_loop_and_that_of_each_worker(serve, bench, monkeypatch, setting, loop):
    monkeypatch.setenv("TOKENDYNO_COMPILED_LOOP", setting)
    client = bench(serve(), concurrency=2, workers=2).points[0].client
    assert [client.read_loop, *(worker.read_loop for worker in client.workers)] == [loop] * 3


def test_tls_takes_the_python_loop(serve, monkeypatch):
    monkeypatch.delenv("TOKENDYNO_COMPILED_LOOP", raising=False)
    plain = find_route(parse_url(serve().url), None, None, None, {})
    assert compiled.can_read([plain])
    assert not compiled.can_read([plain, replace(plain, tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))])


def test_an_install_without_the_compiled_loop_measures_with_the_python_one(serve):
    script = """
import sys, tokendyno
sys.modules["tokendyno.wire._compiled_loop"] = None
options = dict(profile="40x4", concurrency=1, requests=2, warmup=0, tokenizer="none", report=False, out="run")
point = tokendyno.bench(sys.argv[1], **options).sweeps[0].points[0]
print(point.completed, point.client.read_loop)
"""
    assert subprocess.check_output([sys.executable, "-c", script, serve().url], text=True) == "2 python\n"
