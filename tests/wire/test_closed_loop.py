"""The load that a server sees, over real sockets."""

import asyncio
import gc
import itertools
import resource
import select
import signal
import time

import psutil
import pytest

import tokendyno
from support.command import start, strict_json, wait_until
from support.mock_server import CLOSE, DONE, answer, text
from support.records import codes
from tokendyno.core.samples import Request
from tokendyno.wire.closed_loop import ClosedLoop
from tokendyno.wire.endpoints.completions import CompletionsEndpoint
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.kernel_timestamps import kernel_timestamps_available
from tokendyno.wire.loop import Rules, Stop
from tokendyno.wire.route import find_route, parse_url
from tokendyno.wire.streams import Replica, Streams
from tokendyno.workload.synthetic import Synthetic


def send(server, count, on_tick=lambda _: None, concurrency=1, duration_s=None, timeout_s=5):
    route = find_route(parse_url(server.url), None, None, None, {})
    body = b'{"prompt": "a", "max_tokens": 2}'
    requests = itertools.repeat(Request(b"%d\r\n\r\n%s" % (len(body), body), 1, 2), count)
    replicas = [Replica(route, CompletionsEndpoint("m", streamed=True))]
    return ClosedLoop(replicas, requests, Rules(timeout_s=timeout_s), concurrency, duration_s).run(on_tick)


@pytest.mark.parametrize("concurrency", [1, 2, 64])
def test_the_server_sees_exactly_that_many_in_flight(serve, bench, concurrency):
    server = serve(lambda call: answer(call, first_s=0.3 if concurrency > 2 else 0.03))
    point = bench(server, concurrency=concurrency, requests=None).points[0]
    assert server.most_in_flight == concurrency
    assert point.completed == len(server.calls) == max(8, 3 * concurrency)
    assert len({call.port for call in server.calls}) == concurrency  # kept alive


def test_a_slot_is_refilled_at_once_and_not_in_waves(serve, bench):
    server = serve(lambda call: answer(call, first_s=0.1 if call.number else 1.0))
    bench(server, concurrency=2, requests=3)
    assert 0.1 < server.calls[2].arrived - server.calls[0].arrived < 0.6


def test_a_duration_stops_sending_and_then_drains(serve, bench):
    server = serve(lambda call: answer(call, first_s=0.4))
    point = bench(server, concurrency=2, requests=None, duration="0.6s").points[0]
    assert (point.completed, point.failed) == (4, 0)
    assert point.duration_s > 0.8


def test_instant_refusals_do_not_become_a_flood(serve):
    server = serve(lambda _: [CLOSE])
    outcome = send(server, 10_000, duration_s=0.5)
    assert 2 <= len(outcome.samples) == len(server.calls) <= 12


def test_a_closed_pooled_connection_is_replaced_and_counted(serve, bench):
    server = serve(close_after_stream=True)
    point = bench(server, requests=10).points[0]
    assert (point.completed, point.failed, len(server.calls)) == (10, 0, 10)
    assert point.reconnects >= 1


def test_a_request_that_is_dropped_without_a_byte_keeps_the_time_that_it_lost(serve, bench):
    point = bench(serve(lambda call: [0.4, CLOSE] if call.number == 1 else answer(call)), requests=2).points[0]
    assert point.reconnects == 1
    assert point.ttft_ms.p99 > 400


def test_a_server_that_hangs_is_not_waited_for_request_after_request(serve, monkeypatch):
    monkeypatch.setattr("tokendyno.wire.loop._HUNG_AFTER_NS", 10**8)
    outcome = send(serve(lambda _: [60]), 100, concurrency=2, timeout_s=0.2)
    assert outcome.stop == Stop.LOST_SERVER
    assert len(outcome.samples) <= 3
    once = send(serve(lambda call: [60] if call.number == 1 else answer(call)), 4, timeout_s=0.3)
    assert (once.stop, len(once.samples)) == (None, 4)


def test_a_last_wave_that_is_nearly_empty_is_pointed_out(serve, bench):
    server = serve(lambda call: answer(call, first_s=0.1))
    assert "long_drain" in codes(bench(server, concurrency=7, requests=8))
    enough = bench(server, concurrency=7, requests=None, min_requests=28)
    assert enough.points[0].completed == 28
    assert "long_drain" not in codes(enough)


@pytest.mark.parametrize(("broken", "before_close"), [(0, []), (1, [text("a")])])
def test_a_request_is_not_sent_again_on_a_new_connection_or_after_a_byte(serve, bench, broken, before_close):
    server = serve(lambda call: [*before_close, CLOSE] if call.number == broken else answer(call))
    point = bench(server).points[0]
    assert (point.completed, point.errors[0].reason, len(server.calls)) == (3, "stream cut", 4)


@pytest.mark.parametrize(
    ("forever", "reason", "message"),
    [
        ([60], "timed out", "silent for 0.3 s"),
        ([0.05, b": ping\n\n"], "timed out", "only keep-alives for 0.9 s"),
        ([text("a") * 50, 0.001], "over the size limit", "1,032 events"),
        ([b"data: " + b"x" * 65536], "over the size limit", "4,194,304 bytes"),
    ],
)
def test_a_stream_that_never_ends_fails_alone(serve, bench, forever, reason, message):
    endless = itertools.chain([text("a")], itertools.islice(itertools.cycle(forever), 5000))
    point = bench(serve(lambda call: endless if call.number == 3 else answer(call)), requests=10, timeout=0.3).points[0]
    assert (point.completed, point.failed, point.errors[0].reason) == (9, 1, reason)
    assert message in point.errors[0].message


def test_the_timeout_is_idle_time_and_not_the_whole_request(serve, bench):
    assert bench(serve(lambda call: answer(call, 0.2, 0.2)), requests=1, timeout=0.5).points[0].completed == 1


def test_a_body_held_open_after_done_is_a_success(serve, bench):
    point = bench(serve(lambda _: [text("a"), DONE, 60]), requests=1, timeout=30).points[0]
    assert point.completed == 1
    assert point.duration_s < 10


@pytest.mark.skipif(not kernel_timestamps_available(), reason="needs kernel receive times")
def test_a_busy_client_does_not_bend_the_time_of_a_token(serve, monkeypatch):
    def ttft_ms_while_busy():
        server = serve(lambda _: [0.2, text("a"), 0.7, DONE])
        pauses = iter([0.6])
        return send(server, 1, lambda _: time.sleep(next(pauses, 0))).samples[0].ttft_ms

    assert 200 <= ttft_ms_while_busy() < 450
    monkeypatch.setenv("TOKENDYNO_KERNEL_TIMESTAMPS", "0")
    assert ttft_ms_while_busy() > 600


def test_it_works_without_epoll_or_kernel_times_as_on_macos(serve, bench, monkeypatch):
    monkeypatch.delattr(select, "epoll", raising=False)
    monkeypatch.setenv("TOKENDYNO_KERNEL_TIMESTAMPS", "0")
    point = bench(serve(), concurrency=2, profile="900000x4").points[0]
    assert point.completed == 4
    assert point.client.kernel_timestamps is False
    assert point.ttft_ms.mean >= 30


def test_the_wall_clock_may_step_during_a_point(serve, monkeypatch):
    monkeypatch.setenv("TOKENDYNO_KERNEL_TIMESTAMPS", "0")  # so that stamps follow the clock that the test moves
    true_time_ns = time.time_ns

    def step_back(tally):
        if tally.events:
            monkeypatch.setattr(time, "time_ns", lambda: true_time_ns() - 3600 * 10**9)

    outcome = send(serve(lambda call: answer(call, 0.1, 0.3)), 1, step_back)
    assert outcome.client.clock_steps == 1
    assert outcome.samples[0].token_ms.tolist() == pytest.approx([180, 480], abs=85)


@pytest.mark.skipif(not kernel_timestamps_available(), reason="every read has the time at which it was made")
def test_first_tokens_keep_their_own_time_when_a_turn_outlasts_the_gap(serve, monkeypatch):
    monkeypatch.setattr("tokendyno.wire.streams._A_SLICE", 2)
    monkeypatch.setattr(Exchange, "feed", lambda *arguments, real=Exchange.feed: time.sleep(0.02) or real(*arguments))

    def script(call):
        """Forty streams make a turn last 0.8 s. Beside them, first tokens come at all of its moments."""
        late = call.number - 39
        return answer(call, 3 + late / 8, 0.4) if late > 0 else answer(call, 0, 0.1, tokens=45)

    pairs = [
        each.token_ms
        for each in send(serve(script), 46, concurrency=46, timeout_s=30).samples
        if len(each.token_ms) == 2
    ]
    assert [second > first for first, second in pairs] == [True] * 6


def test_a_starved_client_blames_itself(serve):
    server = serve(lambda call: answer(call, gap_s=0.01))
    flags = "--profile 40x100 --concurrency 4 --requests 4 --warmup 0 --tokenizer none --json"
    with start("bench", server.url, *flags.split()) as client:
        wait_until(lambda: server.calls)
        for _ in range(3):
            time.sleep(0.1)
            client.send_signal(signal.SIGSTOP)
            time.sleep(0.25)
            client.send_signal(signal.SIGCONT)
        sweep = strict_json(client.communicate()[0])["sweeps"][0]
    assert "client_bound" in {finding["code"] for finding in sweep["findings"]}
    (point,) = sweep["points"]
    assert point["completed"] == 4
    assert point["client_bound"] or point["itl_ms"]["p99"] is None  # with kernel timestamps, only the gaps are wrong


@pytest.mark.judges_the_client
def test_a_server_that_batches_events_is_not_the_clients_fault(serve, bench):
    """With enough requests that one real stall of this process is under 5% of the stream."""
    server = serve(lambda _: [0.05, text(" a") * 4, 0.05, text(" a") * 4, DONE])
    sweep = bench(server, profile="40x8", requests=32)
    (point,) = sweep.points
    assert not point.client_bound
    assert point.client.stretched_gaps < 16  # of 64 reads with several events
    assert point.client.stretched_gaps or "client_bound" not in codes(sweep)  # a real stall is rightly named


def test_long_prompts_are_all_built_before_the_first_is_sent(serve, bench, monkeypatch):
    """Building one between two sends would show up as latency."""
    steps = []

    def record(owner, method, step):
        original = getattr(owner, method)

        def recording(*arguments):
            steps.append(step)
            return original(*arguments)

        monkeypatch.setattr(owner, method, recording)

    record(Synthetic, "render", "build")
    record(Streams, "start", "send")
    bench(serve(), profile="50000x4", concurrency=2, requests=8)
    assert steps == ["build"] * 8 + ["send"] * 8


@pytest.fixture
def few_open_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 150, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_low_open_file_limit_is_raised(serve, bench, few_open_files):
    """The client and the mock server each hold a file for each stream."""
    assert bench(serve(), concurrency=100, requests=100).points[0].completed == 100


def test_a_hard_open_file_limit_that_is_too_low_is_refused_before_the_run(serve, bench, monkeypatch):
    real = resource.getrlimit
    monkeypatch.setattr(
        resource, "getrlimit", lambda kind: (256, 256) if kind == resource.RLIMIT_NOFILE else real(kind)
    )
    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    server = serve()
    with pytest.raises(tokendyno.InputError, match="ulimit"):
        bench(server, concurrency=500, requests=500)
    assert server.calls == []


def test_it_runs_inside_an_event_loop_and_leaves_the_collector_on(serve):
    async def notebook_cell():
        return tokendyno.bench(serve().url, profile="40x4", concurrency=[2])

    assert asyncio.run(notebook_cell()).sweeps[0].points[0].completed == 8
    assert gc.isenabled()
