"""Runs a client on one core against `metronome` on another."""

import ctypes
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import httpx
import psutil

TOKENDYNO = str(Path(sys.executable).with_name("tokendyno"))
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER: a helper process that outlives its parent still counts


class Run(NamedTuple):
    cpu_s: float  # children included
    peak_mb: float
    output: bytes
    truth: dict[str, Any]
    first_request_s: float


@contextmanager
def metronome(program: Path, ttft_ms: float = 50, gap_ms: float = 10, pem: Path | None = None) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["taskset", "-c", SERVER_CORE, program, port, ttft_ms, gap_ms, *([pem] if pem else [])]
    with subprocess.Popen(list(map(str, command))) as server:
        try:
            for _ in range(100):
                with suppress(httpx.ConnectError):
                    truth(port, "https" if pem else "http")
                    break
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def truth(port: int, scheme: str = "http") -> dict[str, Any]:
    answer: dict[str, Any] = httpx.get(f"{scheme}://127.0.0.1:{port}/truth", trust_env=False, verify=False).json()
    return answer


def run_client(command: list[Any], port: int, scheme: str = "http", many_processes: bool = False) -> Run:
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors, tempfile.TemporaryDirectory() as home:
        started_s, pinned = time.monotonic(), ["taskset", "-c", str(CLIENT_CORE), *map(str, command)]
        process = subprocess.Popen(pinned, stdout=output, stderr=errors, cwd=home, start_new_session=True)
        sizes_mb = [0.0]
        if many_processes:
            threading.Thread(target=_watch_memory, args=(process.pid, sizes_mb), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        cpu_s = usage.ru_utime + usage.ru_stime
        with suppress(ChildProcessError):
            while True:
                cpu_s += sum(os.wait4(-process.pid, 0)[2][:2])
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command[0]} failed:\n{(output.read() + errors.read()).decode()[-3000:]}")
        seen = truth(port, scheme)
        return Run(
            cpu_s, max(usage.ru_maxrss * 1024 / 1e6, *sizes_mb), output.read(), seen, seen["first_s"] - started_s
        )


def _watch_memory(pid: int, sizes_mb: list[float]) -> None:
    """Of all its processes together, with shared pages counted once."""
    os.sched_setaffinity(0, [SERVER_CORE])
    while psutil.pid_exists(pid):
        with suppress(psutil.Error):
            family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
            sizes_mb.append(sum(each.memory_full_info().pss for each in family) / 1e6)
        time.sleep(2)


def microseconds_a_token(short: Run, long: Run) -> float:
    """The difference leaves out start-up."""
    return float((long.cpu_s - short.cpu_s) * 1e6 / (long.truth["tokens"] - short.truth["tokens"]))


def compiled(name: str, folder: Path, tls: bool = False) -> Path:
    program, flags = folder / (name + "-tls" * tls), ["-DTLS", "-lssl", "-lcrypto"] * tls
    subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name(f"{name}.c"), *flags], check=True)
    return program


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
