"""`vllm bench serve`, and the benchmark_serving.py before it."""

import re
from pathlib import Path
from typing import Any

from tokendyno.core.results import Workload
from tokendyno.core.setup import Setup, fact_key, typed_fact
from tokendyno.formats.fields import number, settings_from, text
from tokendyno.formats.piece import Piece, imported
from tokendyno.formats.readers.bench_serving import endpoint_of, read_point

# Any other text at the top level came from --metadata or --label.
_NOT_FACTS = frozenset(
    [
        *("backend", "endpoint_type", "model_id", "tokenizer_id", "burstiness", "origin", "exported_from"),
        *("request_rate", "max_concurrency", "concurrency", "conc", "rate", "qps"),
    ]
)
_FIGURE = re.compile(
    r"^(duration|completed|failed|rtfx|best_of|total_\w+|max_output_tokens_per_s|max_concurrent_requests)$"
    r"|(throughput|goodput):?$|_(ttft|tpot|itl|e2el)_ms$"
)
_SETTING = re.compile(r"^(gpus|[tpde]p|active_params_b|driver)$|_size$")  # scripts add these as numbers


def matches(document: dict[str, Any]) -> bool:
    figures = ("output_throughput", "mean_ttft_ms", "median_ttft_ms")
    return any(key in document for key in figures) and ("model_id" in document or "backend" in document)


def read(document: dict[str, Any], file: Path) -> list[Piece]:
    point, latencies = read_point(document)
    metadata = {
        fact_key(key): typed_fact(fact_key(key), str(value))
        for key, value in document.items()
        if (isinstance(value, str) or (isinstance(value, int | float) and _SETTING.search(key)))
        and key not in _NOT_FACTS
        and not _FIGURE.search(key)
    }
    # `backend` names only the API: "vllm" is used against SGLang too. So the engine stays unknown.
    setup = settings_from(metadata) | {"model": text(document, "model_id", "model")}
    burstiness = number(document, "burstiness")
    details: Setup = {"burstiness": burstiness} if point.rate and "burstiness" in document and burstiness != 1 else {}
    workload = Workload(lengths="observed", endpoint=endpoint_of(document), details=details)
    piece = imported("vllm", file, setup, workload, point, latencies=lambda: latencies)
    piece.exported_from = text(document, "exported_from")
    return [piece.with_origin(document.get("origin"))]
