"""Small files in other tools' formats, and the published ones."""

import json
import os
from pathlib import Path

import pytest

REFERENCE = Path(os.environ.get("TOKENDYNO_REFERENCE_DATA", "unset")).absolute()
needs_reference = pytest.mark.skipif(
    "TOKENDYNO_REFERENCE_DATA" not in os.environ, reason="TOKENDYNO_REFERENCE_DATA is not set"
)


def write(path, *documents):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


def serving(concurrency, output_tps, lengths, completed):
    return {
        "request_rate": float("inf"),
        "max_concurrency": concurrency,
        "duration": completed * lengths[1] / output_tps if completed else 1,
        "completed": completed,
        "total_input_tokens": round(completed * lengths[0]),
        "total_output_tokens": round(completed * lengths[1]),
        "output_throughput": output_tps,
        "mean_ttft_ms": 100.0,
        "median_ttft_ms": 90.0,
        "p99_ttft_ms": 100.0 * concurrency,
        "mean_tpot_ms": 1000 * concurrency / output_tps if output_tps else 0.0,
    }


def vllm(concurrency, output_tps, lengths=(1024, 512), completed=200, **more):
    own = {
        "date": f"2026010{concurrency % 9}-101010",
        "backend": "openai-chat",
        "model_id": "org/m",
        "num_prompts": 200,
    }
    return own | serving(concurrency, output_tps, lengths, completed) | {"request_rate": "inf"} | more


def sglang(concurrency, output_tps, server=None, **more):
    own = {"backend": "sglang-oai-chat", "dataset_name": "random", "random_input_len": 1024, "random_output_len": 512}
    noise = {"random_seed": round(output_tps * 7), "port": 30000 + concurrency, "internal_states": [{"x": output_tps}]}
    info = {"model_path": "org/m", "tp_size": 4, "reasoning_parser": None, "page_size": 64} | noise | (server or {})
    return (
        own
        | serving(concurrency, output_tps, (1024, 512), 200)
        | {"random_range_ratio": 1.0, "server_info": info}
        | more
    )


def write_sweep(folder, throughputs, make=sglang, **more):
    """Levels 1, 2, 4 and so on. A list in place of a throughput gives repeats."""
    for power, runs in enumerate(throughputs):
        for number, output_tps in enumerate(runs if isinstance(runs, list) else [runs]):
            write(f"{folder}/c{2**power}-{number}.json", make(2**power, output_tps, **more))
    return str(folder)
