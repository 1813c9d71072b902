"""The rows that the charts draw. Each names its series, by which the page filters."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from tokendyno.analysis.cost import usd_per_mtok
from tokendyno.analysis.curve import FAILURE_LIMIT
from tokendyno.analysis.levels import points_by_load
from tokendyno.core.comparison import Comparison, Pair
from tokendyno.core.findings import Code
from tokendyno.core.results import AtLoad, Load, Point
from tokendyno.core.setup import number_fact
from tokendyno.core.slo import Slo
from tokendyno.report.article.series import Series

Row = dict[str, Any]

_MARKED = (Code.SATURATION, Code.COLLAPSE, Code.OSCILLATION, Code.CLIENT_BOUND, Code.INCOMPLETE)


def level_rows(series: Series, gpu_hour_usd: float | None, utilization: float) -> Iterator[Row]:
    sweep, runs = series.sweep, points_by_load(series.sweep.points)
    gpus = number_fact(sweep.setup, "gpus")
    for order, level in enumerate(sweep.levels):
        marks = [found.code for found in sweep.findings if Load.of(found) == level.load]
        mark = ", ".join(code.replace("_", " ") for code in _MARKED if code in marks) or None
        usd = None
        if gpus and gpu_hour_usd and level.trusted and level.throughput:
            usd = usd_per_mtok(level.throughput, gpus, gpu_hour_usd, utilization)
        yield {
            "series": series.name,
            "order": order,
            **load_fields(level),
            "trusted": level.trusted,
            "failing": level.failed_share > FAILURE_LIMIT,
            "mark": mark,
            "calm" if mark == Code.SATURATION else "alarm": mark,  # a crowded chart labels only the second
            "gpus": gpus,
            "tps": level.output_tps.mean,
            "tps_low": level.output_tps.ci95_low and max(0, level.output_tps.ci95_low),
            "tps_high": level.output_tps.ci95_high,
            "per_gpu": level.output_tps_per_gpu if level.trusted else None,
            "user_tps": level.user_tps.mean,
            "request_rps": level.request_rps.mean,
            "goodput": level.goodput_rps.mean,
            "slo_met": level.slo_met,
            "usd": usd,
            **{
                key: value
                for metric in ("ttft", "ttfv", "tpot", "itl")
                for key, value in _band(runs[level.load], metric)
            },
        }


def load_fields(level: AtLoad) -> Row:
    """A level with a rate lies on the rate axis alone, whatever its cap."""
    return {"load": str(level.load), "concurrency": None if level.rate else level.concurrency, "rate": level.rate}


def _band(runs: Sequence[Point], metric: str) -> Iterator[tuple[str, float | None]]:
    def over_runs(statistic: str) -> float | None:
        values = [value for point in runs if (value := getattr(point.latency(metric), statistic)) is not None]
        return fmean(values) if values else None

    figures = {statistic: over_runs(statistic) for statistic in ("mean", "p50", "p90", "p99")}
    yield from ((f"{metric}_{statistic}", value) for statistic, value in figures.items())
    yield metric, figures["p50"] or figures["mean"] or figures["p99"]  # a log axis has no place for zero


def limit_rows(slo: Slo | None) -> list[Row]:
    return [{"metric": limit.metric, "ms": limit.ms, "label": f"SLO {limit}"} for limit in (slo.limits if slo else ())]


def partner_of(pair: Pair, series: Sequence[Series]) -> Series | None:
    """The series of side B."""
    own = [each for each in series if (each.sweep.source, each.sweep.setup) == (pair.sources[1], pair.setups[1])]
    return next((each for each in own if each.sweep.workload.has_lengths_of(pair.workload)), own[0] if own else None)


def change_rows(comparison: Comparison, series: Sequence[Series]) -> Iterator[Row]:
    for pair in comparison.pairs:
        partner = partner_of(pair, series)
        for point in pair.points:
            low, high = point.interval_pct or (None, None)
            if partner and point.change_pct is not None:
                figures = {"change": point.change_pct, "low": low, "high": high, "verdict": point.verdict.value}
                yield {"series": partner.name, **load_fields(point), **figures}
