"""The client's own delays, judged against what they could change."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import tokendyno
from support import records
from support.mock_server import DONE, text
from support.records import sample
from support.replay import ending, made_at, one_event_each, sample_of
from tokendyno.analysis.client_health import check_client
from tokendyno.analysis.metrics import stats, summarise
from tokendyno.analysis.token_times import account_for_tokens
from tokendyno.core.findings import Code
from tokendyno.core.load import Load
from tokendyno.core.results import Caution, ClientLoad
from tokendyno.core.slo import parse_slo

pytestmark = pytest.mark.judges_the_client

HEALTHY = ClientLoad(
    kernel_timestamps=True, cpu_share=0.3, read_delay_p50_ms=0.1, read_delay_p95_ms=0.2, read_delay_max_ms=40
)
EVEN = one_event_each(1, 100) + ending()
MERGED_LATER = one_event_each(1, 1) + [(made_at(n), text(" word") * 3) for n in range(4, 101, 3)] + ending()
MERGED_FIRST = [(made_at(4), text(" word") * 4), *one_event_each(5, 100), *ending()]


def checked(samples, load, slo=None, **client):
    point = replace(summarise(samples, load), client=replace(HEALTHY, **client))
    return check_client(point, samples, slo and parse_slo(slo, 0.99))


def closed_loop(stream, lag_ms=0, slo=None, **client):
    samples = [replace(sample_of(stream, 100), lag_ms=lag_ms)]
    account_for_tokens(samples, lambda _: None)
    return checked(samples, Load(1), slo, **client)


def open_loop(lags_ms, ttft_ms, slo=None, rate=20, cap=None):
    samples = [
        sample(ttft_ms, ttft_ms + 2, start_s=index / rate + lag_ms / 1000, wait_ms=lag_ms, lag_ms=lag_ms)
        for index, lag_ms in enumerate(lags_ms)
    ]
    return checked(samples, Load(cap, rate), slo, send_lag_ms=stats(np.array(lags_ms, dtype=float)))


@pytest.mark.parametrize(
    ("stream", "conditions"),
    [
        (EVEN, {}),
        (MERGED_LATER, {}),  # the server batches
        (EVEN, {"read_delay_p95_ms": 60}),  # late, but the kernel kept the times
        (EVEN, {"cpu_share": 0.97}),
        (EVEN, {"lag_ms": 100}),  # just under 5% of E2E, which is 2,080 ms
        (EVEN, {"read_delay_p95_ms": 4.9, "kernel_timestamps": False}),
    ],
)
def test_delays_that_change_nothing(stream, conditions):
    point = closed_loop(stream, **conditions)
    assert not point.client_bound
    assert point.cautions == ()


@pytest.mark.parametrize(
    ("stream", "conditions", "reason"),
    [
        (EVEN, {"lag_ms": 108}, "108.0 ms late"),
        (EVEN, {"read_delay_p95_ms": 5.5, "kernel_timestamps": False}, "6 ms or more"),
        (MERGED_FIRST, {"read_delay_p95_ms": 60}, "60 ms or more"),
        (MERGED_FIRST, {"read_delay_p95_ms": 60, "slo": "ttft<1s"}, "60 ms or more"),
        (EVEN, {"cpu_share": 0.97, "read_delay_p95_ms": 110}, "97% of a core"),
    ],
)
def test_delays_that_change_throughput_or_ttft(stream, conditions, reason):
    assert reason in closed_loop(stream, **conditions).client_bound_reason


def test_a_ttft_error_that_is_small_against_the_limit_is_named_and_the_point_counts():
    point = closed_loop(MERGED_FIRST, read_delay_p95_ms=60, slo="ttft<2s")
    assert point.trusted
    assert "TTFT may be 60 ms too high" in point.cautions[0].message


def test_late_reads_that_only_merge_later_events_cost_the_point_its_itl_alone():
    point = closed_loop(MERGED_LATER, read_delay_p95_ms=60)
    assert point.trusted
    assert point.tpot_ms.mean == pytest.approx(20)
    assert point.itl_ms.p99 is None
    assert [caution.code for caution in point.cautions] == ["client_bound"]


@pytest.mark.parametrize(
    ("lag_ms", "ttft_ms", "slo", "bound"),
    [
        (2.7, 4, None, False),
        (2.7, 40, "p99:ttft<2s", False),
        (24, 4, None, False),
        (26, 4, None, True),
        (95, 40, "p99:ttft<2s", False),
        (105, 40, "p99:ttft<2s", True),
        (8, 45, "p99:ttft<50ms", True),  # the lag alone breaks the limit
        (8, 55, "p99:ttft<50ms", False),  # the server breaks it anyway
        (8, 40, "p99:ttft<50ms", False),
    ],
)
def test_late_arrivals_are_judged_against_the_limit(lag_ms, ttft_ms, slo, bound):
    assert open_loop([lag_ms] * 200, ttft_ms, slo).client_bound is bound


@pytest.mark.parametrize(("lag_ms", "slo", "warned"), [(170, None, True), (20, None, False), (170, "ttft<5s", False)])
def test_a_few_late_arrivals_are_named_since_a_limit_may_be_given_later(lag_ms, slo, warned):
    point = open_loop([0] * 196 + [lag_ms] * 4, ttft_ms=40, slo=slo)
    assert point.trusted
    assert ["170 ms or more late" in caution.message for caution in point.cautions] == [True] * warned


@pytest.mark.parametrize(
    ("slow_stream", "stretched_gaps", "warned"),
    [(MERGED_FIRST, 1, True), (MERGED_FIRST, 0, False), ([(ms + 60, data) for ms, data in MERGED_LATER], 1, False)],
    ids=["the client merged them", "the server sent them together", "the first token kept its time"],
)
def test_a_pause_that_may_have_raised_the_highest_ttfts_is_named(slow_stream, stretched_gaps, warned):
    """One request in twenty has a TTFT of 160 ms, and the others have 100."""
    samples = [sample_of(stream, 100) for stream in [EVEN] * 19 + [slow_stream]]
    account_for_tokens(samples, lambda _: None)
    point = checked(samples, Load(4), read_delay_max_ms=60, stretched_gaps=stretched_gaps)
    assert point.trusted
    assert ["p99 TTFT from as little as 100 ms" in caution.message for caution in point.cautions] == [True] * warned


def test_every_effect_of_the_client_is_named_at_its_own_level():
    both = (Caution(Code.CLIENT_BOUND, "on ITL."), Caution(Code.CLIENT_BOUND, "on TTFT."))
    found = records.sweep([records.point(1, 100, cautions=both[:1]), records.point(2, 200, cautions=both)]).findings
    assert [finding.message for finding in found if finding.code == Code.CLIENT_BOUND] == [
        "At concurrency 1, on ITL.",
        "At concurrency 2, on ITL.",
        "At concurrency 2, on TTFT.",
    ]


@pytest.mark.parametrize("cap", [None, 500])
def test_a_client_that_falls_behind_is_not_a_queue_in_the_server(cap):
    point = open_loop([10.0 * index for index in range(200)], ttft_ms=4, cap=cap)
    assert point.client_bound
    assert point.queue_growth_rps is None


def paused(every, pause_ms, slo=None, stalls=(), **client):
    """Four answers of 1000 events that are 10 ms apart. Those that arrive during a pause get the time of the last."""
    times_ms = 10.0 * np.arange(1, 1001)
    for event, stall_ms in stalls:
        times_ms[event:] += stall_ms
    merged = pause_ms // 10
    firsts = range(every // 2, 1000 - merged, every)
    for first in firsts:
        times_ms[first : first + merged] = times_ms[first + merged - 1]
    client = {"read_delay_max_ms": pause_ms - 4, "stretched_gaps": 4 * len(firsts)} | client
    return checked([sample(*times_ms)] * 4, Load(4), slo, **client)


@pytest.mark.parametrize(
    ("point", "effect"),
    [
        ({"every": 75, "pause_ms": 30}, "26 ms, which may have raised p99 ITL"),  # 1.3% of the gaps are 30 ms
        ({"every": 75, "pause_ms": 30, "stretched_gaps": 0}, None),  # so the server sent them together
        ({"every": 125, "pause_ms": 30}, None),  # 0.8% are
        ({"every": 1000, "pause_ms": 10, "stretched_gaps": 80, "stalls": [(n, 30) for n in range(9, 999, 50)]}, None),
        ({"every": 1000, "pause_ms": 200}, None),
        ({"every": 1000, "pause_ms": 200, "slo": "itl<50ms"}, "may be why requests missed"),
        ({"every": 1000, "pause_ms": 200, "slo": "itl<250ms"}, None),
        ({"every": 1000, "pause_ms": 200, "slo": "itl<50ms,ttft<1ms"}, None),
        ({"every": 1000, "pause_ms": 200, "slo": "itl<50ms", "stalls": [(9, 400)]}, None),  # the server missed it too
    ],
)
def test_short_pauses_make_itl_unknown_only_if_they_may_decide_it(point, effect):
    found = paused(**point)
    assert not found.client_bound
    assert found.unknown_metrics == (("itl",) if effect else ())
    assert [effect in caution.message for caution in found.cautions] == ([True] if effect else [])


@pytest.mark.parametrize("late_first", [True, False])
def test_a_stretched_gap_may_be_that_of_the_request_that_missed_no_other_limit(late_first):
    times_ms = 10.0 * np.arange(1, 1001)
    times_ms[500:510] = times_ms[509]
    prompt, late = sample(*times_ms), sample(*times_ms + 900)
    samples = [late, prompt] if late_first else [prompt, late]
    found = checked(samples, Load(2), "itl<50ms,ttft<500ms", read_delay_max_ms=96, stretched_gaps=1)
    assert "goodput may be as high as 0.0917 req/s" in found.cautions[0].message  # one request in 10.9 s


def test_a_limit_that_is_missed_even_without_the_pauses_stays_missed():
    found = paused(every=1000, pause_ms=30, slo="itl<5ms", stretched_gaps=1)
    assert found.unknown_metrics == ()


@pytest.mark.parametrize(("stretched_gaps", "slo_met"), [(0, False), (1, None)])
def test_a_limit_that_is_given_later_is_held_against_the_pauses_too(serve, monkeypatch, stretched_gaps, slo_met):
    monkeypatch.setattr("tokendyno.runner.point.check_client", lambda point, *_: point)  # other tests share the core
    server = serve(lambda _: [text(" a"), 0.02, text(" a"), 0.2, text(" a"), 0.02, text(" a"), DONE])
    options = {"profile": "40x4", "concurrency": 1, "requests": 1, "warmup": 0, "tokenizer": "none", "report": False}
    tokendyno.bench(server.url, out="run", **options)
    run = json.loads(Path("run/run.json").read_text())
    client = run["sweeps"][0]["points"][0]["summary"]["client"]
    client |= {"stretched_gaps": stretched_gaps, "read_delay_max_ms": 900}
    Path("run/run.json").write_text(json.dumps(run))
    assert tokendyno.load("run", slo="itl<100ms").sweeps[0].points[0].slo_met is slo_met
