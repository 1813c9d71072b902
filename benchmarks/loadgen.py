"""What the bridge to LoadGen adds to TTFT, against a server that keeps exact time; and the time of `mlperf pairs`.

python benchmarks/loadgen.py [--rounds 3]
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from harness import TOKENDYNO, compiled, metronome, print_spread, run_client, start_up_seconds

RATE, SECONDS = 100, 10


def one_round(folder: Path, port: int) -> dict[str, float]:
    common = [f"http://127.0.0.1:{port}", f"--rate={RATE}", f"--duration={SECONDS}", "--profile=128x16"]
    common += ["--warmup=0", "--tokenizer=none", "--no-proxy", "--no-report", "--json", "--out"]
    own = run_client([TOKENDYNO, "bench", *common, tempfile.mkdtemp(dir=folder)], port)
    own_ms = json.loads(own.output)["sweeps"][0]["points"][0]["ttft_from_arrival_ms"]["mean"]
    out = tempfile.mkdtemp(dir=folder)
    run = run_client([TOKENDYNO, "mlperf", "run", "--scenario=server", "--benchmark=llama3.1-8b", *common, out], port)
    log = next(Path(out).rglob("mlperf_log_summary.txt")).read_text()
    mean_ms = int(re.findall(r"Mean First Token latency \(ns\) *: (\d+)", log)[0]) / 1e6
    return {
        "LoadGen's mean TTFT over the server's, ms": mean_ms - run.truth["mean_ttft_ms"],
        "bench's, from the arrival, ms": own_ms - own.truth["mean_ttft_ms"],
        "LoadGen's mean TTFT, times the server's": mean_ms / run.truth["mean_ttft_ms"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch, metronome(compiled("metronome", Path(scratch))) as port:
        print_spread(
            f"Server at {RATE} req/s, {rounds} rounds", [one_round(Path(scratch), port) for _ in range(rounds)]
        )
    if data := os.environ.get("TOKENDYNO_REFERENCE_DATA"):
        summary = f"{data}/mlperf/v6.1/summary.csv"
        bare = start_up_seconds([sys.executable, "-c", f"import csv; list(csv.reader(open({summary!r})))"])
        ours = start_up_seconds([TOKENDYNO, "mlperf", "pairs", summary])
        print(f"mlperf pairs on v6.1: {ours:.2f} s, {ours / bare:.1f} times an interpreter that only reads the CSV")


if __name__ == "__main__":
    main()
