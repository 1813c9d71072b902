"""tokendyno beside floor.c, vLLM's Rust client, AIPerf and GuideLLM, each on one core. Linux, two idle cores.

python benchmarks/peers.py SCRATCH [--streams 64,256,1024] [--rounds 3] [--clients tokendyno,vllm-rs]
python benchmarks/peers.py SCRATCH --against URL --model NAME      # do the clients agree on a real server?

The peers are installed into SCRATCH, about 7 GB. One core is less than AIPerf and GuideLLM are built for.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from harness import Run, compiled, metronome, microseconds_a_token, print_spread, run_client
from peer_clients import CLIENTS, Task, install

from tokendyno.writing.chart_library import chart_library

INPUT_TOKENS, OUTPUT_TOKENS = 1024, 256
FLOOR, CPU = "floor.c", "CPU, us/token"


def measure(name: str, folder: Path, port: int, streams: int) -> dict[str, float]:
    client = CLIENTS.get(name)
    waves = (
        max(2, 512 // streams) if client and client.many_processes else max(4, 1536 // streams // (1 + (streams < 128)))
    )

    def run(requests: int) -> tuple[Run, dict[str, float]]:
        if not client:
            return run_client([folder / "floor", port, streams, requests, OUTPUT_TOKENS], port), {}
        with tempfile.TemporaryDirectory() as out:
            task = Task(
                f"http://127.0.0.1:{port}", "metronome", streams, requests, INPUT_TOKENS, OUTPUT_TOKENS, Path(out)
            )
            done = run_client(client.command(folder, task), port, many_processes=client.many_processes)
            own = client.read(Path(out))
        errors = own.ttft_ms - done.truth["mean_ttft_ms"], own.tpot_ms - done.truth["mean_tpot_ms"]
        return done, dict(zip(["mean TTFT error, ms", "mean TPOT error, ms"], errors, strict=True))

    (short, _), (long, errors) = run(streams), run(waves * streams)
    held = {"tok/s that the server sent": long.truth["tokens"] / long.truth["seconds"]}
    own = {"peak memory, MB": long.peak_mb, "seconds to the first request": long.first_request_s} if client else {}
    return {CPU: microseconds_a_token(short, long)} | errors | held | own


def beside_each_other(names: list[str], folder: Path, levels: list[int], rounds: int) -> None:
    compiled("floor", folder)
    with metronome(compiled("metronome", folder)) as port:
        for streams in levels:
            found: dict[str, list[dict[str, float]]] = {name: [] for name in [FLOOR, *names]}
            for index in range(rounds):
                for name in list(found)[:: -1 if index % 2 else 1]:
                    found[name].append(measure(name, folder, port, streams))
                for name in names:
                    own, floor = found[name][-1], found[FLOOR][-1]
                    own["CPU, times the floor"] = own[CPU] / floor[CPU]
                    own["tok/s, % of the floor's"] = (
                        100 * own["tok/s that the server sent"] / floor["tok/s that the server sent"]
                    )
                    if "vllm-rs" in names:
                        own["CPU, times the Rust client"] = own[CPU] / found["vllm-rs"][-1][CPU]
            for name, figures in found.items():
                print_spread(f"{name}, {streams} streams, {rounds} rounds", figures)
                print(flush=True)


def agreement(names: list[str], folder: Path, url: str, model: str, rounds: int) -> None:
    found: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for index in range(rounds):
        for name in names[:: -1 if index % 2 else 1]:
            with tempfile.TemporaryDirectory() as out:
                task = Task(url, model, 1, 8, 256, 64, Path(out))
                subprocess.run(list(map(str, CLIENTS[name].command(folder, task))), check=True, capture_output=True)
                found[name].append(CLIENTS[name].read(Path(out))._asdict())
    for name, figures in found.items():
        print_spread(f"{name}, {rounds} rounds", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--streams", default="64,256,1024")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clients", default=",".join(CLIENTS))
    parser.add_argument("--against")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    folder, names = arguments.scratch.absolute(), arguments.clients.split(",")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        install(name, folder)
    chart_library()  # bundled once on a machine, which would otherwise fall into the first short run
    if arguments.against:
        agreement(names, folder, arguments.against, arguments.model, arguments.rounds)
    else:
        beside_each_other(names, folder, list(map(int, arguments.streams.split(","))), arguments.rounds)


if __name__ == "__main__":
    main()
