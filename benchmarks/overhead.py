"""The client's own cost and error, beside floor.c, against a server that keeps exact time. Linux, two idle cores.

python benchmarks/overhead.py [--streams 256] [--rounds 3] [--tokenizer none]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import httpx

from tokendyno.writing.chart_library import chart_library

INPUT_TOKENS, OUTPUT_TOKENS = 1024, 256
SHORT_WAVES, LONG_WAVES = 1, 8
TOKENDYNO = str(Path(sys.executable).with_name("tokendyno"))
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]


class Run(NamedTuple):
    cpu_s: float  # children included
    peak_mb: float
    output: bytes
    truth: dict[str, Any]


@contextmanager
def metronome(program: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen(["taskset", "-c", str(SERVER_CORE), program, str(port), "50", "10"]) as server:
        try:
            for _ in range(100):
                with suppress(httpx.ConnectError):
                    truth(port)
                    break
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def truth(port: int) -> dict[str, Any]:
    answer: dict[str, Any] = httpx.get(f"http://127.0.0.1:{port}/truth", trust_env=False).json()
    return answer


def run_client(command: list[Any], port: int) -> Run:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            ["taskset", "-c", str(CLIENT_CORE), *map(str, command)], stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command[0]} failed:\n{errors.read().decode()}")
        return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output.read(), truth(port))


def microseconds_a_token(short: Run, long: Run) -> float:
    """The difference leaves out start-up."""
    return float((long.cpu_s - short.cpu_s) * 1e6 / (long.truth["tokens"] - short.truth["tokens"]))


def one_round(folder: Path, port: int, streams: int, tokenizer: str, floor_first: bool) -> dict[str, float]:
    def floor(waves: int) -> Run:
        return run_client([folder / "floor", port, streams, waves * streams, OUTPUT_TOKENS], port)

    def tokendyno(waves: int) -> Run:
        flags = f"--profile {INPUT_TOKENS}x{OUTPUT_TOKENS} --concurrency {streams} --requests {waves * streams}"
        flags += " --warmup 0 --no-proxy --json"
        out = tempfile.mkdtemp(dir=folder)
        url = f"http://127.0.0.1:{port}"
        return run_client([TOKENDYNO, "bench", url, *flags.split(), "--tokenizer", tokenizer, "--out", out], port)

    order = [floor, tokendyno] if floor_first else [tokendyno, floor]
    runs = {client: (client(SHORT_WAVES), client(LONG_WAVES)) for client in order}
    ours, bare = runs[tokendyno][1], runs[floor][1]
    point = json.loads(ours.output)["sweeps"][0]["points"][0]
    return {
        "floor.c, CPU us/token": microseconds_a_token(*runs[floor]),
        "tokendyno, CPU us/token": microseconds_a_token(*runs[tokendyno]),
        "CPU, times the floor": microseconds_a_token(*runs[tokendyno]) / microseconds_a_token(*runs[floor]),
        "mean TTFT error, ms": point["ttft_ms"]["mean"] - ours.truth["mean_ttft_ms"],
        "mean TPOT error, ms": point["tpot_ms"]["mean"] - ours.truth["mean_tpot_ms"],
        "output tok/s": point["output_tps"],
        "tok/s, % of the floor's": 100 * point["output_tps"] / (bare.truth["tokens"] / bare.truth["seconds"]),
        "peak memory, MB": ours.peak_mb,
        "points marked client_bound": point["client_bound"],
    }


def start_up_seconds(command: list[str]) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    return median(once() for _ in range(9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokenizer", default="none")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in ("metronome", "floor"):
            subprocess.run(["cc", "-O2", "-o", folder / name, Path(__file__).with_name(f"{name}.c")], check=True)
        chart_library()  # bundled once on a machine, which would otherwise fall into the first short run
        with metronome(folder / "metronome") as port:
            rounds = [
                one_round(folder, port, arguments.streams, arguments.tokenizer, floor_first=index % 2 == 0)
                for index in range(arguments.rounds)
            ]
    print(f"{arguments.streams} streams, {arguments.rounds} rounds".ljust(28), f"{'median':>10}{'min':>10}{'max':>10}")
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        print(name.ljust(28), *(f"{value:9.3f}" for value in (median(values), min(values), max(values))), sep=" ")
    ours, bare = start_up_seconds([TOKENDYNO, "--help"]), start_up_seconds([sys.executable, "-c", "pass"])
    print(f"tokendyno --help: {ours:.3f} s, {ours / bare:.1f} times a bare interpreter")


if __name__ == "__main__":
    main()
