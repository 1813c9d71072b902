"""MLPerf's real LoadGen, against the simulator and scripted servers."""

import json
import shutil
import signal
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pandas
import pytest

import tokendyno
from support.command import run, start, strict_json, wait_until
from support.mock_server import CLOSE, Raw, answer, delta, text
from tokendyno.core.progress import Progress
from tokendyno.mlperf.running import run_loadgen

pytest.importorskip("mlperf_loadgen")


def loadgen(server, resume=False, **options):
    common = {"url": getattr(server, "url", server), "duration": 1, "tokenizer": "none"}
    common |= {} if "dataset" in options else {"profile": "40x8"}
    try:
        return run_loadgen(common | options, Path("run"), False, Progress(), resume)
    except tokendyno.RunError as error:
        return error.results


def test_offline_and_server_are_valid_and_the_search_finds_the_highest_rate(simulate):
    flags = [
        "--benchmark",
        "llama3.1-8b",
        "--profile",
        "40x16",
        "--duration",
        "2s",
        "--concurrency",
        "8",
        "--out",
        "run",
        "--json",
    ]
    done = run("mlperf", "run", simulate("--max-batch=2", "--speed=10"), *flags)
    results = strict_json(done.stdout)
    offline, server = results["loadgen"]
    assert done.returncode == 0
    assert offline["valid"] is True
    assert server["valid"] is True
    assert server["ratio_pct"] == pytest.approx(100 * server["tokens_per_s"] / offline["tokens_per_s"])
    assert server["invalid_at"] <= 1.11 * server["rate"]
    log = Path("run", server["logs"], "mlperf_log_summary.txt").read_text()
    assert all(
        line in log for line in ("Result is : VALID", "ttft_latency (ns): 2000000000", "tpot_latency (ns): 100000000")
    )
    assert offline["tokens_per_s"] == pytest.approx(results["sweeps"][0]["points"][-1]["output_tps"], rel=0.05)
    assert server["labels"] == [
        "shortened (2s and not 600s, under the 13,368 samples of llama3.1-8b)",
        "random prompts",
    ]
    (_, pair) = tokendyno.compare("run", shutil.copytree("run", "copy")).pairs
    assert pair.peaks[0].rate <= server["rate"]  # any valid run of the plateau
    assert "A: LoadGen's Server run is VALID" in pair.notes[-2]
    assert "no official MLPerf result" in Path("run/report.html").read_text()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_missed_limit_is_invalid_and_loadgen_sees_the_first_token(serve, workers):
    server = serve(lambda call: answer(call, 0.1, 0.02))
    results = loadgen(server, scenario="server", rate=50, requests=30, slo="ttft<80ms", workers=workers)
    (outcome,) = results.loadgen
    assert outcome.valid is False
    assert "a latency limit was missed" in outcome.reasons
    assert 100 < outcome.p99_ttft_ms < 230
    assert "Result is : INVALID" in Path("run", outcome.logs, "mlperf_log_summary.txt").read_text()


@pytest.mark.parametrize("fault", [[text("a"), CLOSE], [CLOSE], [60]], ids=["cut", "closed", "stalled"])
def test_a_failed_request_makes_the_run_invalid_and_does_not_hang_it(serve, fault):
    server = serve(lambda call: fault if call.number in (20, 21) else answer(call, 0.01, 0))
    (outcome,) = loadgen(server, scenario="singlestream", timeout=0.3).loadgen
    assert outcome.valid is False
    assert "requests failed" in outcome.reasons[0]
    assert outcome.tokens_per_s is None


def test_an_answer_that_ends_with_its_connection_is_reported(serve):
    reply = Raw(b"HTTP/1.1 200 OK\r\n\r\n" + text("a") + text("b") + delta("length"))
    (outcome,) = loadgen(serve(lambda _: [reply, CLOSE]), scenario="offline", duration=0.05, concurrency=2).loadgen
    assert outcome.tokens_per_s > 0


@pytest.mark.parametrize("data", [{}, {"dataset": "rows.jsonl"}], ids=["random", "dataset"])
def test_workers_share_offlines_cap_and_loadgen_counts_what_they_sent(serve, data):
    Path("rows.jsonl").write_text("".join(json.dumps({"prompt": f"row {n}"}) + "\n" for n in range(7)))
    server = serve(lambda call: answer(call, 0.03, 0, tokens=8))
    results = loadgen(server, scenario="offline", concurrency=5, workers=3, **data)
    point = results.sweeps[0].points[-1]
    rows = pandas.read_parquet(point.file)
    assert results.loadgen[0].valid is True
    assert results.loadgen[0].tokens_per_s == pytest.approx(point.output_tps, rel=0.1)
    assert [worker.requests > 0 for worker in point.client.workers] == [True] * 3
    assert max(((rows.start_s <= moment) & (moment < rows.end_s)).sum() for moment in rows.start_s) == 5
    times_sent = Counter(call.prompt for call in server.calls[-len(rows) :])
    assert sorted(times_sent.values()) == ([len(rows) // 7] * 7 if data else [1] * len(rows))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_resume_keeps_the_finished_tests_and_repeats_the_one_that_was_cut_short(serve, ending):
    server = serve(lambda call: answer(call, 0.01, 0))
    flags = "--scenario offline,server --rate 400,100 --slo e2e<5s --duration 0.3 --requests 460 --concurrency 4"
    client = start("mlperf", "run", server.url, *flags.split(), "--profile=40x4", "--workers=2", "--out=run")
    wait_until(lambda: any(Path("run/loadgen").glob("*-Server-100/loadgen_output.log")), 120)
    calls = len(server.calls)
    wait_until(lambda: len(server.calls) > calls + 20, 60)
    client.send_signal(ending)
    client.communicate()
    offline, served = tokendyno.load("run").sweeps
    assert "another --rate" in run("mlperf", "run", "--resume", "run", "--rate=7").stderr

    calls = len(server.calls)
    assert run("mlperf", "run", "--resume", "run", "--no-report").returncode == 0
    results = tokendyno.load("run")
    at_400, at_100 = sorted(results.sweeps[1].points, key=lambda point: -point.rate)
    assert (results.sweeps[0].points, at_400 in served.points) == (offline.points, True)
    assert (at_100.loadgen.valid, at_100.repeat) == (True, 1)
    assert at_100.completed <= len(server.calls) - calls < at_100.completed + 10  # and the check and the warm-up
    assert len({call.prompt for call in server.calls}) == len(server.calls)
    measured = sum(point.completed for sweep in results.sweeps for point in sweep.points)
    assert json.loads(Path("run/run.json").read_text())["tokens_spent"] >= 44 * measured


def test_a_resumed_search_goes_on_from_the_rates_that_it_has_tried(serve, monkeypatch):
    server = serve(lambda call: answer(call, 0.02, 0))
    options = {"scenario": "server", "slo": "ttft<10ms", "concurrency": 4}
    monkeypatch.setattr("tokendyno.mlperf.running._MAX_SEARCH_RUNS", 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tokendyno.mlperf.running.next_load", Mock(side_effect=KeyboardInterrupt))
        loadgen(server, **options)
    (first,) = tokendyno.load("run").sweeps[0].points
    points = loadgen(server, resume=True, **options).sweeps[0].points
    assert (len(points), first in points, min(point.rate for point in points) < first.rate) == (2, True, True)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_lost_server_ends_the_run(serve, workers):
    def die(call):
        if call.number > 3:
            server.stop()
        yield from answer(call)

    server = serve(die)
    (outcome,) = loadgen(server, scenario="server", rate=50, slo="e2e<1s", duration=600, workers=workers).loadgen
    assert "LoadGen was stopped, since the server stopped answering" in outcome.reasons


def test_a_dataset_is_sent_in_whole_passes_and_scored(serve):
    Path("sums.jsonl").write_text(
        "".join(json.dumps({"prompt": f"{n}", "reference": "word word" if n else "no"}) + "\n" for n in range(5))
    )
    server = serve(lambda call: answer(call, 0.01, 0, tokens=2))
    results = loadgen(
        server, scenario="singlestream", dataset="sums.jsonl", score="exact_match", duration=0.1, requests=70, warmup=0
    )
    point = results.sweeps[0].points[0]
    assert results.loadgen[0].valid is True
    assert point.quality.scores == {"exact_match": 80}
    assert point.quality.samples == 5
    (passes,) = set(Counter(call.prompt for call in server.calls[2:]).values())
    assert passes >= 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Server needs latency limits"),
        ({"benchmark": "deepseek"}, "Did you mean 'deepseek-r1'"),
        ({"benchmark": "gptj", "scenario": "interactive"}, "no Interactive limits"),
        ({"slo": "mean:ttft<1s"}, "LoadGen tests the p99"),
        ({"scenario": "offline", "rate": 5}, "target of Server"),
        ({"scenario": "offline", "slo": "ttft<1s"}, "limit of Server"),
        ({"slo": "ttft<1s", "requests": 100}, "under 459 queries"),
    ],
)
def test_a_bad_option_is_refused_before_any_load(serve, options, message):
    with pytest.raises(tokendyno.InputError, match=message):
        loadgen(server := serve(), **options)
    assert server.calls == []
