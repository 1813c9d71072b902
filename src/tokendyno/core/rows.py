"""Sweeps as one flat table: a row for each point."""

from collections.abc import Sequence
from typing import Any

from tokendyno.core.results import Load, Point, Stats, Sweep
from tokendyno.core.setup import Fact, fact_text, number_fact
from tokendyno.core.slo import METRICS

COUNT_COLUMNS = ("concurrency", "completed", "failed", "input_tokens_total", "output_tokens_total")
RATE_COLUMNS = ("rate", "duration_s", "output_tps", "steady_output_tps", "request_rps", "user_tps", "goodput_rps")
LATENCY_COLUMNS = {
    f"{statistic}_{metric}_ms": (metric, statistic) for metric in METRICS for statistic in Stats.__struct_fields__
}
_TYPES = {
    **{"sweep": int, "origin": str, "tool": str, "input_tokens": int, "output_tokens": int, "repeat": int},
    **dict.fromkeys(COUNT_COLUMNS, int),
    **dict.fromkeys([*RATE_COLUMNS, "output_tps_per_gpu", *LATENCY_COLUMNS], float),
    **{"slo_met": bool, "client_bound": bool, "incomplete_reason": str, "findings": str},
}
FIXED_COLUMNS = frozenset(_TYPES)


def rows_of(sweeps: Sequence[Sweep]) -> list[dict[str, Fact]]:
    """All rows have the same keys. What a point lacks is None."""
    facts = dict.fromkeys(key for sweep in sweeps for key in sweep.setup if key not in _TYPES)
    return [
        {"sweep": number, "origin": sweep.origin, "tool": sweep.tool}
        | {key: sweep.setup.get(key) for key in facts}
        | _figures(sweep, point)
        for number, sweep in enumerate(sweeps, 1)
        for point in sweep.points
    ]


def _figures(sweep: Sweep, point: Point) -> dict[str, Fact]:
    gpus = number_fact(sweep.setup, "gpus")
    codes = [found.code.value for found in sweep.findings if Load.of(found) == point.load]
    return {
        "input_tokens": sweep.workload.input_tokens,
        "output_tokens": sweep.workload.output_tokens,
        **{name: getattr(point, name) for name in ("concurrency", "rate", "repeat", *COUNT_COLUMNS, *RATE_COLUMNS)},
        "output_tps_per_gpu": point.output_tps / gpus if gpus and point.output_tps is not None else None,
        **{name: getattr(point.latency(metric), statistic) for name, (metric, statistic) in LATENCY_COLUMNS.items()},
        **{name: getattr(point, name) for name in ("slo_met", "client_bound", "incomplete_reason")},
        "findings": " ".join(dict.fromkeys(codes)) or None,
    }


def arrow_table(sweeps: Sequence[Sweep]) -> Any:
    import pyarrow as pa

    arrow_types = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
    rows, columns = rows_of(sweeps), {}
    for name in rows[0] if rows else _TYPES:
        values = [row[name] for row in rows]
        kinds = {type(value) for value in values if value is not None}
        kind = _TYPES.get(name) or (kinds.pop() if len(kinds) == 1 else float if kinds == {int, float} else str)
        if kind is str:  # a fact may be a number in one sweep and a text in another
            values = [value if value is None else fact_text(value) for value in values]
        columns[name] = pa.array(values, arrow_types[kind])
    return pa.table(columns)
