"""Other load generators: how each is installed, run at its best, and read."""

import json
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from harness import TOKENDYNO

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
VERSIONS = {"vllm": "0.35.0", "aiperf": "0.13.0", "guidellm": "0.8.1"}


class Task(NamedTuple):
    url: str
    model: str
    streams: int
    requests: int
    input_tokens: int
    output_tokens: int
    out: Path


class Figures(NamedTuple):
    ttft_ms: float
    tpot_ms: float
    output_tps: float


class Client(NamedTuple):
    command: Callable[[Path, Task], list[Any]]  # from the folder that the peers are installed in
    read: Callable[[Path], Figures]
    many_processes: bool = False


def install(name: str, folder: Path) -> None:
    """Of vLLM only the Rust binary is needed, and none of its dependencies."""
    if name == "vllm-rs" and not (folder / name).exists():
        pin = f"vllm=={VERSIONS['vllm']}"
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, pin], check=True)
        with zipfile.ZipFile(next(folder.glob("vllm-*.whl"))) as wheel:
            (folder / name).write_bytes(wheel.read("vllm/vllm-rs"))
        (folder / name).chmod(0o755)
    elif name in VERSIONS and not (folder / name / "bin" / name).exists():
        uv, pin = Path(sys.executable).with_name("uv"), f"{name}=={VERSIONS[name]}"
        subprocess.run([uv, "venv", "-q", "--clear", folder / name], check=True)
        subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", folder / name, pin], check=True)


def _ours(_: Path, task: Task) -> list[Any]:
    flags = (
        f"--profile {task.input_tokens}x{task.output_tokens} --concurrency {task.streams} --requests {task.requests}"
    )
    flags += f" --tokenizer {TOKENIZER} --workers 1 --warmup 0 --no-proxy"
    return [TOKENDYNO, "bench", task.url, *flags.split(), "--out", task.out]


def _read_ours(out: Path) -> Figures:
    point = json.loads((out / "run.json").read_text())["sweeps"][0]["points"][0]["summary"]
    return Figures(point["ttft_ms"]["mean"], point["tpot_ms"]["mean"], point["output_tps"])


def _rust(folder: Path, task: Task) -> list[Any]:
    flags = f"--backend openai-chat --base-url {task.url} --tokenizer {TOKENIZER} --ignore-eos --disable-tqdm"
    flags += f" --random-input-len {task.input_tokens} --random-output-len {task.output_tokens} --no-steady-state"
    flags += (
        f" --max-concurrency {task.streams} --num-prompts {task.requests} --save-result --result-filename result.json"
    )
    return [folder / "vllm-rs", "bench", "serve", *flags.split(), "--model", task.model, "--result-dir", task.out]


def _read_rust(out: Path) -> Figures:
    result = json.loads((out / "result.json").read_text())
    return Figures(result["mean_ttft_ms"], result["mean_tpot_ms"], result["output_throughput"])


def _aiperf(folder: Path, task: Task) -> list[Any]:
    flags = f"--url {task.url} --endpoint-type chat --streaming --tokenizer {TOKENIZER} --use-server-token-count"
    flags += f" --isl {task.input_tokens} --osl {task.output_tokens} --concurrency {task.streams}"
    flags += f" --request-count {task.requests} --workers-max 1 --record-processors 1 --ui-type none"
    flags += " --export-level summary --no-gpu-telemetry --no-server-metrics --extra-inputs ignore_eos:true"
    return [folder / "aiperf/bin/aiperf", "profile", *flags.split(), "--model", task.model, "--artifact-dir", task.out]


def _read_aiperf(out: Path) -> Figures:
    result = json.loads((out / "profile_export_aiperf.json").read_text())
    return Figures(
        *(result[key]["avg"] for key in ("time_to_first_token", "inter_token_latency", "output_token_throughput"))
    )


def _guidellm(folder: Path, task: Task) -> list[Any]:
    options = {
        "backend": f"kind=openai_http,target={task.url},model={task.model}",
        "profile": f"kind=concurrent,streams={task.streams}",
        "constraint": f"kind=max_requests,count={task.requests}",
        "tokenizer": f"kind=huggingface_auto,model={TOKENIZER}",
        "data": f"kind=synthetic_text,prompt_tokens={task.input_tokens},output_tokens={task.output_tokens}",
        "output": f"kind=json,path={task.out / 'result.json'}",
    }
    one_worker = ["env", "GUIDELLM__MAX_WORKER_PROCESSES=1", "GUIDELLM__MAX_CONCURRENCY=4096"]
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    return [*one_worker, folder / "guidellm/bin/guidellm", "run", *flags, "--disable-console"]


def _read_guidellm(out: Path) -> Figures:
    metrics = json.loads((out / "result.json").read_text())["benchmarks"][0]["metrics"]
    keys = "time_to_first_token_ms", "inter_token_latency_ms", "output_tokens_per_second"
    return Figures(*(metrics[key]["successful"]["mean"] for key in keys))


CLIENTS = {
    "tokendyno": Client(_ours, _read_ours),
    "vllm-rs": Client(_rust, _read_rust),
    "aiperf": Client(_aiperf, _read_aiperf, many_processes=True),
    "guidellm": Client(_guidellm, _read_guidellm, many_processes=True),
}
