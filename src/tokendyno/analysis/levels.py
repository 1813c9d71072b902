"""Joins the repeats of each level. The run, not the request, is the unit: requests of one run are not independent."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from tokendyno.core.results import Estimate, Level, Point


def levels_of(points: Sequence[Point], gpus: float | None) -> tuple[Level, ...]:
    return tuple(
        _level([point for point in points if point.concurrency == concurrency], gpus)
        for concurrency in sorted({point.concurrency for point in points})
    )


def estimate(values: Iterable[float | None]) -> Estimate:
    """Student's t interval."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Estimate(*known)
    from scipy.special import stdtrit

    mean = fmean(known)
    half_width = float(stdtrit(len(known) - 1, 0.975)) * stdev(known) / math.sqrt(len(known))
    return Estimate(mean, mean - half_width, mean + half_width)


def _level(repeats: list[Point], gpus: float | None) -> Level:
    points = [point for point in repeats if point.trusted] or repeats
    output_tps = estimate(point.output_tps for point in points)
    verdicts = [point.slo_met for point in points]
    return Level(
        concurrency=points[0].concurrency,
        repeats=len(points),
        trusted=points[0].trusted,
        completed=sum(point.completed for point in points),
        failed=sum(point.failed for point in points),
        slo_met=None if None in verdicts or not points[0].trusted else all(verdicts),
        output_tps=output_tps,
        output_tps_per_gpu=output_tps.mean / gpus if gpus and output_tps.mean is not None else None,
        request_rps=estimate(point.request_rps for point in points),
        user_tps=estimate(point.user_tps for point in points),
        goodput_rps=estimate(point.goodput_rps for point in points),
        mean_ttft_ms=estimate(point.ttft_ms.mean for point in points),
        p99_ttft_ms=estimate(point.ttft_ms.p99 for point in points),
        mean_ttfv_ms=estimate(point.ttfv_ms.mean for point in points),
        mean_tpot_ms=estimate(point.tpot_ms.mean for point in points),
        p99_tpot_ms=estimate(point.tpot_ms.p99 for point in points),
        p99_itl_ms=estimate(point.itl_ms.p99 for point in points),
        mean_e2e_ms=estimate(point.e2e_ms.mean for point in points),
    )
