"""How long `show` takes, start-up included, beside a script that only parses the same JSON.

python benchmarks/reading.py [FOLDER]      # by default, b300 under TOKENDYNO_REFERENCE_DATA
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

TOKENDYNO = str(Path(sys.executable).with_name("tokendyno"))
ONLY_PARSE = (
    "import json, pathlib, sys\nfor file in pathlib.Path(sys.argv[1]).rglob('*.json'): json.loads(file.read_bytes())"
)


def measure(command: list[str], runs: int) -> tuple[float, float]:
    """The median of wall seconds, and peak megabytes."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds.append(time.perf_counter() - started)
        if status:
            sys.exit(f"{command[0]} failed")
    return median(seconds), usage.ru_maxrss * 1024 / 1e6


def report(name: str, folder: Path, runs: int) -> None:
    ours, megabytes = measure([TOKENDYNO, "show", str(folder)], runs)
    bare, _ = measure([sys.executable, "-c", ONLY_PARSE, str(folder)], runs)
    files = sum(1 for _ in folder.rglob("*.json"))
    print(f"{name:>10} {files:7,} files {ours:6.2f} s {ours / bare:5.1f} times parsing alone {megabytes:5.0f} MB")


def write_sweeps(folder: Path, first: int, end: int) -> None:
    """Ten levels a sweep, each file with 400 server settings, as SGLang writes them."""
    for number in range(first, end):
        sweep, level = divmod(number, 10)
        server = {f"setting_{index}": index for index in range(400)} | {"model_path": f"model-{sweep}", "tp_size": 8}
        latencies = {f"{s}_{m}_ms": 10.0 + level for s in ("mean", "median", "p99") for m in ("ttft", "tpot", "itl")}
        result = {"backend": "sglang", "request_rate": float("inf"), "max_concurrency": 2**level, **latencies}
        result |= {"random_input_len": 1024, "random_output_len": 1024, "completed": 40, "duration": 400 / (level + 1)}
        result |= {"total_output_tokens": 40960, "server_info": server}
        (folder / str(sweep)).mkdir(exist_ok=True)
        (folder / str(sweep) / f"{level}.json").write_text(json.dumps(result))


def reference_folders() -> list[Path]:
    reference = os.environ.get("TOKENDYNO_REFERENCE_DATA")
    return [Path(name) for name in sys.argv[1:] or ([f"{reference}/b300"] if reference else [])]


def main() -> None:
    for folder in reference_folders():
        report(folder.name, folder, runs=7)
    with tempfile.TemporaryDirectory() as scratch:
        for first, end in [(0, 1000), (1000, 5000), (5000, 10_000)]:
            write_sweeps(Path(scratch), first, end)
            report("made up", Path(scratch), runs=3)


if __name__ == "__main__":
    main()
