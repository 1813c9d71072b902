"""Holds a point against an SLO."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tokendyno.core.results import LimitCheck, Point
from tokendyno.core.samples import Latencies
from tokendyno.core.slo import Limit, Slo

# A one-token answer has no gaps, and so breaks no limit on them. One with no visible text does miss a TTFV limit.
_MET_WHEN_ABSENT = ("tpot", "itl")


def judge(point: Point, latencies: Latencies, slo: Slo) -> Point:
    sent = max(1, point.completed + point.failed)
    good = np.ones(point.completed, dtype=bool)
    checks = []
    for limit in slo.limits:
        if limit.statistic:
            checks.append(_check_statistic(point, limit, limit.statistic))
        else:
            within = _within(latencies, limit)
            good &= within
            share = int(within.sum()) / sent
            checks.append(LimitCheck(str(limit), share >= slo.attainment, share_within=share))
    good_requests = int(good.sum())
    has_goodput = point.duration_s > 0 and any(not limit.statistic for limit in slo.limits)
    return replace(
        point,
        goodput_rps=good_requests / point.duration_s if has_goodput else None,
        slo_met=good_requests / sent >= slo.attainment and all(check.met for check in checks),
        slo_checks=tuple(checks),
    )


def _within(latencies: Latencies, limit: Limit) -> NDArray[np.bool_]:
    values = latencies[limit.metric]
    return (values <= limit.ms) | (np.isnan(values) & (limit.metric in _MET_WHEN_ABSENT))


def _check_statistic(point: Point, limit: Limit, statistic: str) -> LimitCheck:
    value = getattr(point.latency(limit.metric), statistic)
    met = limit.metric in _MET_WHEN_ABSENT and point.completed > 0 if value is None else value <= limit.ms
    return LimitCheck(str(limit), met, value_ms=value)
