"""A point as `vllm bench serve` saves and prints it."""

import math
import re
from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokendyno.core.errors import InputError
from tokendyno.core.quantities import split_list
from tokendyno.core.results import Sweep
from tokendyno.core.samples import Floats, floats
from tokendyno.core.secrets import HIDDEN, is_secret
from tokendyno.formats.requests_file import read_requests

_HEADINGS = {
    "ttft": "Time to First Token",
    "tpot": "Time per Output Token (excl. 1st token)",
    "itl": "Inter-token Latency",
    "e2el": "End-to-end Latency",
}
_TOTALS = {
    "completed": "Successful requests:",
    "failed": "Failed requests:",
    "max_concurrency": "Maximum request concurrency:",
    "request_rate": "Request rate configured (RPS):",
    "duration": "Benchmark duration (s):",
    "total_input_tokens": "Total input tokens:",
    "total_output_tokens": "Total generated tokens:",
    "request_throughput": "Request throughput (req/s):",
    "request_goodput": "Request goodput (req/s):",
    "output_throughput": "Output token throughput (tok/s):",
    "max_output_tokens_per_s": "Peak output token throughput (tok/s):",
    "max_concurrent_requests": "Peak concurrent requests:",
    "total_token_throughput": "Total token throughput (tok/s):",
}

Result = dict[str, Any]


class Wanted(NamedTuple):
    """What the flags ask of the output. It is read before the run, so that a mistake costs nothing."""

    metrics: list[str]
    percentiles: list[float]
    limits_ms: dict[str, float]
    metadata: dict[str, str]

    @classmethod
    def by(cls, flags: Namespace) -> "Wanted":
        metrics, percentiles = split_list(flags.percentile_metrics), split_list(flags.metric_percentiles)
        if not set(metrics) <= _HEADINGS.keys():
            raise InputError(f"--percentile-metrics takes {', '.join(_HEADINGS)}, joined by commas.")
        if not all(re.fullmatch(r"100(\.0*)?|\d?\d(\.\d*)?", text) for text in percentiles):
            raise InputError("--metric-percentiles takes numbers from 0 to 100, as in 50,90,99.")
        if not all(re.fullmatch(r"(ttft|tpot|e2el):\d+\.?\d*", limit) for limit in flags.goodput):
            raise InputError("--goodput takes ttft, tpot or e2el with a limit in ms, as in ttft:500 tpot:50.")
        if not all("=" in item for item in flags.metadata):
            raise InputError("--metadata takes KEY=VALUE pairs, as in tp=8.")
        pairs = ((part.strip() for part in item.split("=", 1)) for item in flags.metadata)
        return cls(
            [metric for metric in _HEADINGS if metric in metrics],
            [float(text) for text in percentiles],
            {limit[:4]: float(limit[5:]) for limit in flags.goodput},
            {key: HIDDEN if is_secret(key, value) else value for key, value in pairs},
        )


def result_of(sweep: Sweep, flags: Namespace, wanted: Wanted) -> Result:
    point = sweep.points[0]
    requests = read_requests(Path(point.file or ""))
    done = [request for request in requests if not request["error"]]
    values = {
        **{theirs: floats(r[f"{theirs.removesuffix('l')}_ms"] for r in done) for theirs in ("ttft", "tpot", "e2el")},
        "itl": np.concatenate([np.empty(0), *(np.diff(request["token_ms"]) for request in done)]),
    }
    duration_s, model = point.duration_s or 0, flags.model or sweep.setup["model"]
    too_slow = np.any([values[metric] > ms for metric, ms in wanted.limits_ms.items()], axis=0)
    result = {
        "date": f"{datetime.now():%Y%m%d-%H%M%S}",
        **dict.fromkeys(["endpoint_type", "backend"], flags.backend),
        "label": flags.label,
        "model_id": model,
        "tokenizer_id": flags.tokenizer or model,
        "num_prompts": flags.num_prompts,
        **({"origin": sweep.origin} if sweep.origin != "measured" else {}),
        **wanted.metadata,
        "request_rate": flags.request_rate if flags.request_rate < math.inf else "inf",
        "burstiness": flags.burstiness if flags.burstiness < math.inf else "inf",
        "max_concurrency": flags.max_concurrency,
        "duration": duration_s,
        "completed": point.completed,
        "failed": point.failed,
        "total_input_tokens": point.input_tokens_total,
        "total_output_tokens": point.output_tokens_total,
        "request_throughput": point.request_rps,
        "request_goodput": int(np.sum(~too_slow)) / duration_s if wanted.limits_ms else None,
        "output_throughput": point.output_tps,
        "total_token_throughput": (point.input_tps or 0) + (point.output_tps or 0),
        **(_each_request(requests) if flags.save_detailed else {}),
        **_peaks(done),
        "rtfx": 0.0,
    }
    return result | {key: ms for metric in wanted.metrics for key, ms in _statistics(metric, values[metric], wanted)}


def _statistics(metric: str, values: Floats, wanted: Wanted) -> Iterator[tuple[str, float]]:
    """Zero where there are no values, as vLLM has it."""
    known = values[~np.isnan(values)]
    known = known if len(known) else np.zeros(1)
    figures = {"mean": known.mean(), "median": np.median(known), "std": known.std()}
    figures |= {f"p{share:g}": np.percentile(known, share) for share in wanted.percentiles}
    return ((f"{name}_{metric}_ms", float(value)) for name, value in figures.items())


def _each_request(requests: list[dict[str, Any]]) -> Result:
    return {
        "input_lens": [request["input_tokens"] for request in requests],
        "output_lens": [request["output_tokens"] or 0 for request in requests],
        "ttfts": [(request["ttft_ms"] or 0) / 1000 for request in requests],
        "itls": [(np.diff(request["token_ms"]) / 1000).tolist() for request in requests],
        "start_times": [request["start_s"] for request in requests],
        "generated_texts": [request["answer"] or "" for request in requests],
        "errors": [": ".join(filter(None, [request["error"], request["error_message"]])) for request in requests],
    }


def _peaks(done: list[dict[str, Any]]) -> Result:
    starts, ends = (np.sort(floats(request[name] for request in done)) for name in ("start_s", "end_s"))
    by_second = np.zeros(int(ends[-1] - starts[0]) + 2)
    for request in done:
        seconds = (request["start_s"] - starts[0] + request["token_ms"] / 1000).astype(int)
        np.add.at(by_second, seconds, request["output_tokens"] / len(seconds))
    in_flight = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, "right")
    # A run of under a second fills none, and the peak is never below the mean.
    peak = max(by_second.max(), by_second.sum() / (ends[-1] - starts[0]))
    return {"max_output_tokens_per_s": float(peak), "max_concurrent_requests": int(in_flight.max())}


def console_block(result: Result, wanted: Wanted) -> Iterator[str]:
    def line(label: str, value: float) -> str:
        return f"{label:<40} {value:<10}" if isinstance(value, int) else f"{label:<40} {value:<10.2f}"

    yield " Serving Benchmark Result ".center(50, "=")
    figures = result | {"max_concurrent_requests": float(result["max_concurrent_requests"])}
    yield from (line(label, figures[key]) for key, label in _TOTALS.items() if figures[key] not in (None, "inf"))
    for metric in wanted.metrics:
        yield f"{_HEADINGS[metric]:-^50}"
        for name in ("mean", "median", *(f"p{share:g}" for share in wanted.percentiles)):
            yield line(f"{name.capitalize()} {metric.upper()} (ms):", result[f"{name}_{metric}_ms"])
    yield "=" * 50


def file_name(result: Result) -> str:
    cap = f"-concurrency{result['max_concurrency']}" if result["max_concurrency"] else ""
    model = str(result["model_id"]).rstrip("/").rpartition("/")[2]
    return f"{result['label'] or result['backend']}-{result['request_rate']}qps{cap}-{model}-{result['date']}.json"
