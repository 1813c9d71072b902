"""The open loop's exactness, and the client under long contexts, against a server that keeps exact time.

python benchmarks/traffic.py [--rate 2000] [--rounds 3] [--tokenizer none]
"""

import argparse
import json
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from harness import TOKENDYNO, Run, compiled, metronome, print_spread, run_client

SECONDS = 10


def bench(folder: Path, port: int, flags: str) -> tuple[Run, dict[str, Any]]:
    common = ["--warmup=0", "--no-proxy", "--no-report", "--json", "--out", tempfile.mkdtemp(dir=folder)]
    run = run_client([TOKENDYNO, "bench", f"http://127.0.0.1:{port}", *flags.split(), *common], port)
    return run, json.loads(run.output)["sweeps"][0]["points"][0]


def bare_sleep_p99_ms(rate: float) -> float:
    """The baseline: how late a loop wakes on this machine that keeps the same kind of schedule and sends nothing."""
    due = time.monotonic() + np.cumsum(np.random.default_rng(0).exponential(1 / rate, round(rate * SECONDS)))
    late = []
    for moment in due.tolist():
        time.sleep(max(0, moment - time.monotonic()))
        late.append(time.monotonic() - moment)
    return float(1000 * np.percentile(late, 99))


def open_loop(folder: Path, port: int, rate: float) -> dict[str, float]:
    run, point = bench(folder, port, f"--rate {rate} --duration {SECONDS} --profile 32x4 --tokenizer none")
    # The server's clock runs from the first arrival to the last token, which is one request longer than the arrivals.
    seen_rps = (run.truth["requests"] - 1) / (run.truth["seconds"] - point["e2e_ms"]["p50"] / 1000)
    baseline_ms = bare_sleep_p99_ms(rate)
    return {
        "rate that the server saw, % of the asked": 100 * seen_rps / rate,
        "p50 send lag, ms": point["lag_ms"]["p50"],
        "p99 send lag, ms": point["lag_ms"]["p99"],
        "p99 lateness of a bare sleep, ms": baseline_ms,
        "p99 send lag, times the bare sleep's": point["lag_ms"]["p99"] / baseline_ms,
        "mean TTFT error, ms": point["ttft_ms"]["mean"] - run.truth["mean_ttft_ms"],
        "CPU, % of a core": 100 * point["client"]["cpu_share"],
        "failed requests": point["failed"],
        "points marked client_bound": point["client_bound"],
    }


def long_context(folder: Path, port: int, tokenizer: str) -> dict[str, float]:
    started, first_s = time.monotonic(), []

    def watch_for_the_first_request() -> None:
        with httpx.Client(trust_env=False) as client:
            while not client.get(f"http://127.0.0.1:{port}/truth").json()["peak_streams"]:
                time.sleep(0.1)
        first_s.append(time.monotonic() - started)

    threading.Thread(target=watch_for_the_first_request, daemon=True).start()
    run, point = bench(folder, port, f"--concurrency 256 --profile 128000x8000 --tokenizer {tokenizer}")
    return {
        "seconds to the first request": first_s[0],
        "peak memory, MB": run.peak_mb,
        "completed requests": point["completed"],
        "mean TPOT error, ms": point["tpot_ms"]["mean"] - run.truth["mean_tpot_ms"],
        "points marked client_bound": point["client_bound"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokenizer", default="none")
    parser.add_argument("--only", choices=["open-loop", "long-context"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with metronome(compiled("metronome", folder)) as port:
            if arguments.only != "long-context":
                rounds = [open_loop(folder, port, arguments.rate) for _ in range(arguments.rounds)]
                print_spread(f"{arguments.rate:g} req/s of 32x4, Poisson, {arguments.rounds} rounds", rounds)
            if arguments.only != "open-loop":
                print_spread("128000x8000 at 256 streams, once", [long_context(folder, port, arguments.tokenizer)])


if __name__ == "__main__":
    main()
