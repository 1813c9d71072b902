"""Runs a client on one core against `metronome` on another."""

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

TOKENDYNO = str(Path(sys.executable).with_name("tokendyno"))
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]


class Run(NamedTuple):
    cpu_s: float  # children included
    peak_mb: float
    output: bytes
    truth: dict[str, Any]


@contextmanager
def metronome(program: Path, ttft_ms: float = 50, gap_ms: float = 10) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["taskset", "-c", SERVER_CORE, program, port, ttft_ms, gap_ms]
    with subprocess.Popen(list(map(str, command))) as server:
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


def compiled(name: str, folder: Path) -> Path:
    subprocess.run(["cc", "-O2", "-o", folder / name, Path(__file__).with_name(f"{name}.c")], check=True)
    return folder / name


def print_spread(title: str, rounds: list[dict[str, float]]) -> None:
    print(title.ljust(44), f"{'median':>9} {'min':>9} {'max':>9}")
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        print(name.ljust(44), *(f"{value:9.3f}" for value in (median(values), min(values), max(values))))


def start_up_seconds(command: list[str]) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    return median(once() for _ in range(9))
