"""Load from several processes."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas
import psutil
import pytest

import tokendyno
from support.command import COMMAND, run, wait_until
from support.mock_server import DONE, answer, delta, text, usage
from support.records import codes, sample
from support.tokenizers import word_tokenizer
from tokendyno.analysis.samples.store import as_columns
from tokendyno.client.workers.hosts import ThisHost
from tokendyno.client.workers.pool import WorkerPool
from tokendyno.workload.jpeg import random_jpeg


def most_in_flight(rows):
    edges = sorted([(s, 1) for s in rows.start_s] + [(s, -1) for s in rows.end_s])
    return max(np.cumsum([step for _, step in edges]))


def short_answer(_):
    return [text(" word"), delta("length") + usage(400, 1) + DONE]


def write_inputs():
    Path("one.jpg").write_bytes(random_jpeg(16, 16, np.random.default_rng(0)))
    talk = [{"role": role, "content": "So what? " * 3} for role in ("user", "assistant") * 2]
    rows = [
        {"messages": [{"role": "system", "content": f"Row {n}."}, *talk[: 2 + n % 2 * 2]], "image": "one.jpg"}
        for n in range(7)
    ]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    times = [{"timestamp": 10 * n, "input_length": 40 + n, "output_length": 2, "hash_ids": [n % 3]} for n in range(30)]
    Path("trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in times))


LENGTHS = {"profile": "20..60x2..6"}


@pytest.mark.parametrize(
    "workload",
    [
        {**LENGTHS, "concurrency": 5, "images": 1, "image_size": "32x32"},
        {**LENGTHS, "rate": 300},
        {**LENGTHS, "concurrency": 4, "turns": "1..3", "think_time": "1ms..5ms"},
        {"dataset": "rows.jsonl", "concurrency": 4, "turns": 2, "think_time": "1ms..5ms"},
        {"dataset": "rows.jsonl", "concurrency": 4, "replay": True},
        {"trace": "trace.jsonl"},
    ],
    ids=lambda workload: ",".join(workload),
)
def test_the_same_seed_gives_the_same_requests_at_any_worker_count(serve, bench, monkeypatch, workload):
    monkeypatch.setattr("tokendyno.client.workers.dispatcher._LEAST_AHEAD", 2)  # so that they come in several blocks
    write_inputs()
    sent, pauses = [], []
    for workers in (1, 2):
        server = serve(short_answer)
        (point,) = bench(server, **workload, requests=30, seed=7, workers=workers).points
        sent.append(sorted(str(call.body) for call in server.calls))
        rows = pandas.read_parquet(point.file)
        pauses.append(sorted(zip(rows.conversation.fillna(0), rows.pause_s.fillna(0), strict=True)))
        assert ((rows.turn.fillna(1) == 1).sum(), len(point.client.workers)) == (30, workers * (workers > 1))
    assert (sent[0], pauses[0]) == (sent[1], pauses[1])


@pytest.mark.parametrize("on_server", [False, True], ids=["a local one", "the server's"])
def test_workers_force_the_lengths_that_the_tokenizer_counts(serve, simulate, bench, on_server):
    talks = [
        [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "notwithstanding " * n + "so"}]
        for n in range(4)
    ]
    Path("rows.jsonl").write_text("".join(json.dumps({"messages": talk}) + "\n" for talk in talks))
    server, tokenizer = (simulate(), None) if on_server else (serve(), word_tokenizer(Path("words")))
    alone, shared = (
        bench(server, dataset="rows.jsonl", concurrency=2, tokenizer=tokenizer, workers=workers) for workers in (1, 2)
    )
    lengths = [sorted(pandas.read_parquet(sweep.points[0].file).output_tokens) for sweep in (alone, shared)]
    assert lengths == [[1, 2, 3, 4]] * 2  # without a tokenizer, each long word would be four


def test_a_request_that_a_worker_cannot_build_ends_the_run_with_the_cause(serve, bench):
    def lose_the_image(call):
        Path("one.jpg").unlink(missing_ok=True)
        return short_answer(call)

    write_inputs()
    with pytest.raises(tokendyno.InputError, match=r"there is no image file .*one\.jpg"):
        bench(serve(lose_the_image), dataset="rows.jsonl", concurrency=2, requests=2000, workers=2)


def test_workers_share_one_limit_and_their_percentiles_are_those_of_all_samples(serve, bench):
    server = serve(lambda call: answer(call, 0.01 + 0.01 * (call.number % 7), 0.002))
    (point,) = bench(server, concurrency=7, requests=70, workers=3).points
    rows = pandas.read_parquet(point.file)
    assert (len(rows), most_in_flight(rows), sum(worker.requests for worker in point.client.workers)) == (70, 7, 70)
    assert point.ttft_ms.p90 == pytest.approx(np.percentile(rows.ttft_ms, 90))
    assert point.itl_ms.p99 == pytest.approx(np.percentile(np.concatenate(list(map(np.diff, rows.token_ms))), 99))


def test_a_worker_that_is_held_up_gives_its_requests_to_the_other(serve, bench):
    server = serve(lambda call: answer(call, 2 if call.number == 1 else 0.01, 0))
    (point,) = bench(server, concurrency=2, requests=20, workers=2).points
    assert sorted(worker.requests for worker in point.client.workers) == [1, 19]


def test_the_tokens_that_workers_spend_are_counted(serve, bench):
    (point,) = bench(serve(), concurrency=4, requests=20, workers=2, out="run").points
    spent = json.loads(Path("run/run.json").read_text())["tokens_spent"]
    assert spent == point.input_tokens_total + point.output_tokens_total


@pytest.mark.parametrize("requests", [12, 60], ids=["all handed out at the start", "in several blocks"])
def test_a_budget_of_tokens_is_used_up_by_whichever_worker_can_and_never_exceeded(serve, bench, monkeypatch, requests):
    monkeypatch.setattr("tokendyno.client.workers.dispatcher._LEAST_AHEAD", 4)
    server = serve(lambda call: answer(call, 0.7 if call.number == 1 else 0, 0))
    limit = 44 * (requests - 2)
    (point,) = bench(server, concurrency=2, requests=requests, workers=2, max_tokens_total=limit, out="run").points
    spent = sum(call.prompt_tokens + call.max_tokens for call in server.calls)
    # Two requests are charged at most 40 + 4 and 64 for an unknown template, until the server has counted them.
    assert limit - 2 * 108 < spent <= limit
    assert (point.ended_early, point.completed) == ("max_tokens_total", len(server.calls))
    assert json.loads(Path("run/run.json").read_text())["tokens_spent"] == spent


def test_an_arrival_takes_the_free_slot_of_any_worker(serve, bench):
    server = serve(lambda call: answer(call, 1.5 if call.number == 1 else 0.01, 0))
    (point,) = bench(server, rate=10, arrivals="constant", concurrency=2, requests=8, workers=2).points
    rows = pandas.read_parquet(point.file)
    assert rows.start_s.max() < rows.end_s.max() - 0.3  # with a slot each, three would wait for the slow answer
    assert most_in_flight(rows) == 2


def test_a_full_cap_is_never_exceeded_and_admits_arrivals_in_their_order(serve, bench):
    server = serve(lambda call: answer(call, 0.02 + 0.04 * (call.number % 3), 0))
    (point,) = bench(server, rate=500, arrivals="constant", concurrency=4, requests=40, workers=3).points
    rows = pandas.read_parquet(point.file)
    starts_s = rows.start_s[np.argsort(rows.start_s - rows.wait_ms / 1000)].to_numpy()
    assert (len(rows), most_in_flight(rows)) == (40, 4)
    assert (starts_s[4:] >= np.sort(rows.end_s)[:-4]).all()  # the nth begins when n - 4 have ended


def test_a_wait_under_a_full_cap_is_not_the_clients(serve, bench):
    server = serve(lambda call: answer(call, 0.5, 0))
    (point,) = bench(server, rate=100, arrivals="constant", concurrency=2, requests=6, workers=2).points
    assert pandas.read_parquet(point.file).wait_ms.max() > 800
    assert point.client.send_lag_ms.mean < 150


def test_workers_keep_one_schedule(serve, bench):
    (point,) = bench(serve(), rate=20, arrivals="constant", requests=60, workers=2).points
    rows = pandas.read_parquet(point.file)
    assert sorted(rows.start_s - rows.wait_ms / 1000) == pytest.approx(np.arange(60) / 20, abs=1e-6)


def test_a_duration_a_deadline_and_a_search_all_stop_the_workers(serve, bench):
    (point,) = bench(serve(), concurrency=2, requests=None, duration=0.5, workers=2).points
    assert point.completed > 4
    assert point.incomplete_reason is None
    stalling = serve(lambda call: answer(call, 0 if call.number < 3 else 60, 0))
    assert "incomplete" in codes(bench(stalling, concurrency=2, max_time=4, workers=2))
    slow = bench(
        serve(lambda call: answer(call, 0.05, 0)),
        find_max="concurrency",
        concurrency=2,
        slo="ttft<10ms",
        requests=400,
        workers=2,
    )
    assert slow.points[0].ended_early == "missed_slo"


def started(server, *flags):
    command = [*COMMAND, "bench", server.url, "--workers=2", "--concurrency=2", "--profile=40x4", "--requests=60"]
    client = subprocess.Popen(
        [*command, "--warmup=0", "--tokenizer=none", "--no-report", "--out=run", *flags],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    )
    wait_until(lambda: len(server.calls) >= 12)
    return client, psutil.Process(client.pid).children()


def test_a_lost_worker_marks_the_point_incomplete_and_a_resume_runs_it_again(serve):
    server = serve(lambda call: answer(call, 0.05, 0))
    client, workers = started(server)
    workers[0].kill()
    assert "a worker or its host was lost" in client.communicate()[1]
    assert client.returncode == 1
    (sweep,) = tokendyno.load("run").sweeps
    assert "incomplete" in codes(sweep)
    assert sum(worker.requests for worker in sweep.points[0].client.workers) == sweep.points[0].completed
    assert run("bench", "--resume", "run", "--no-report").returncode == 0
    assert [point.completed for point in tokendyno.load("run").sweeps[0].points] == [60]


def test_a_worker_that_is_interrupted_alone_counts_as_lost(serve):
    client, workers = started(serve(lambda call: answer(call, 0.05, 0)))
    workers[0].send_signal(signal.SIGINT)
    try:
        assert "a worker or its host was lost" in client.communicate(timeout=15)[1]
    finally:
        client.kill()
    assert "incomplete" in codes(tokendyno.load("run").sweeps[0])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_client(serve, ending):
    client, workers = started(serve(lambda call: answer(call, 0.05, 0)))
    os.kill(client.pid, ending)
    assert "Traceback" not in client.communicate(timeout=10)[1]  # the workers hold its stderr too
    psutil.wait_procs(workers, timeout=1)
    assert (len(workers), [each for each in workers if each.is_running() and each.status() != "zombie"]) == (2, [])


def test_the_number_of_workers_follows_the_load_within_the_cores():
    host = ThisHost(shared_with_server=False)
    host.most = 15
    crew = WorkerPool(host, None, remote=False)
    size = crew.size_for
    assert [size(256, None, 1024), size(2048, None, 1024), size(None, 200, 1000), size(10**5, None, 1)] == [1, 8, 8, 15]
    crew.learn(as_columns([sample(*range(2, 1002, 2))]))  # 500 tok/s a stream
    assert size(256, None, 1024) == 6
    asked = WorkerPool(host, 3, remote=False).size_for
    assert [asked(3, None, 32, balanced=2), asked(32, None, 32, balanced=2), asked(3, None, 32)] == [1, 2, 3]
