"""The published measurements that the planner is held against, as groups of one deployment each."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tokendyno
from tokendyno.planning.architecture import Architecture
from tokendyno.planning.families import architecture_of
from tokendyno.planning.gpus import GpuTable
from tokendyno.planning.memory import Placement
from tokendyno.planning.model_config import load_architecture

# The config that gives each model's shape, where it goes by another name.
_CONFIGS = {
    "R1": "deepseek-ai--DeepSeek-R1",
    "DeepSeek-V3": "deepseek-ai--DeepSeek-R1",
    "GLM-5": "zai-org--GLM-5",
    "K2.5": "moonshotai--Kimi-K2.5",
    "MiniMax": "MiniMaxAI--MiniMax-M2.5",
    "397B": "Qwen--Qwen3.5-397B-A17B",
    "gpt-oss": "openai--gpt-oss-120b",
    "3.1-70B": "meta-llama--Meta-Llama-3.1-70B",
    "3.1-8B": "meta-llama--Meta-Llama-3.1-8B",
}
_QWEN3 = {"num_attention_heads": 64, "head_dim": 128, "vocab_size": 151936}
_SHAPES = {
    "Qwen3-32B": {"model_type": "qwen3", "num_hidden_layers": 64, "hidden_size": 5120, "num_key_value_heads": 8}
    | {"intermediate_size": 25600},
    "Qwen3-235B": {"model_type": "qwen3_moe", "num_hidden_layers": 94, "hidden_size": 4096, "num_key_value_heads": 4}
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536},
}


class Row(NamedTuple):
    concurrency: int
    input_tokens: int
    output_tokens: int
    output_tps: float
    tpot_ms: float
    ttft_ms: float
    p99_tpot_ms: float | None = None
    p99_ttft_ms: float | None = None

    @property
    def lengths(self) -> tuple[int, int]:
        return self.input_tokens, self.output_tokens


class Group(NamedTuple):
    family: tuple[str, ...]  # all that it is known by, but for its TP
    placement: Placement
    equal_lengths: bool
    rows: list[Row]


def _architecture(data: Path, model: str) -> Architecture:
    for name, shape in _SHAPES.items():
        if name in model:
            return architecture_of(name, _QWEN3 | shape)
    return load_architecture(str(data / "models" / next(v for key, v in _CONFIGS.items() if key in model)))


def _row_of(point: Any, workload: Any) -> Row:
    means, tails = (point.tpot_ms.mean, point.ttft_ms.mean), (point.tpot_ms.p99, point.ttft_ms.p99)
    return Row(point.concurrency, workload.input_tokens, workload.output_tokens, point.output_tps, *means, *tails)


def b300(data: Path) -> Iterator[Group]:
    sweeps = tokendyno.load(data / "b300/results_595/sglang").sweeps
    for model in dict.fromkeys(str(sweep.setup["model"]) for sweep in sweeps):
        own = (sweep for sweep in sweeps if sweep.setup["model"] == model)
        rows = [_row_of(point, sweep.workload) for sweep in own for point in sweep.points]
        kv_dtype, gpu = "bf16" if "MiniMax" in model else "fp8", GpuTable().named("B300", "")
        placement = Placement(model=_architecture(data, model), gpu=gpu, precision="nvfp4", kv_dtype=kv_dtype, tp=8)
        yield Group((model,), placement, True, rows)


def silicon(data: Path) -> Iterator[Group]:
    """Single pools of up to eight GPUs without DP attention. A group that mostly copies a larger one is left out."""
    groups: dict[tuple[tuple[str, ...], int], list[Row]] = {}
    with (data / "silicon/silicon_sample.csv").open() as file:
        for row in csv.DictReader(file):
            streams = re.search(r"silicon_concurrency=(\d+)", row["silicon_data_source"])
            if row["mode"] != "agg" or not streams or float(row["batch_size"]) != int(streams[1]):
                continue
            if int(row["tp_size"]) <= 8 and int(row["attention_dp_size"] or 1) <= 1:
                names = [row[key] for key in ("system", "model_path", "precision", "backend", "backend_version")]
                family = (*names, row["silicon_data_source"].split(";")[0], str(int(row["moe_ep_size"]) > 1))
                c, inputs, outputs = int(streams[1]), int(row["isl"]), int(row["osl"])
                tpot, ttft = float(row["silicon_tpot_ms"]), float(row["silicon_ttft_ms"])
                measured = Row(c, inputs, outputs, 1000 * c * outputs / (ttft + (outputs - 1) * tpot), tpot, ttft)
                groups.setdefault((family, int(row["tp_size"])), []).append(measured)
    seen: list[set[tuple[float, float]]] = []
    for (family, tp), rows in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0][0][5])):
        values = {(round(row.ttft_ms, 2), round(row.tpot_ms, 2)) for row in rows}
        if len(rows) < 5 or len({row[:3] for row in rows}) < len(rows):
            continue
        if any(len(values & other) > len(values) / 2 for other in seen):
            continue
        seen.append(values)
        model = _architecture(data, family[1])
        four_bits = "mxfp4" if model.precision == "mxfp4" else "nvfp4"
        precision = {"fp4": four_bits, "": "fp8" if "FP8" in family[1] else model.precision}.get(family[2], family[2])
        kv_dtype, gpu = "bf16" if precision == "bf16" else "fp8", GpuTable().named(family[0], "")
        yield Group(family, Placement(model=model, gpu=gpu, precision=precision, kv_dtype=kv_dtype, tp=tp), False, rows)
