"""Holds a point against an SLO."""

from msgspec.structs import replace

from tokendyno.core.results import LimitCheck, Point
from tokendyno.core.samples import Latencies
from tokendyno.core.slo import Limit, Slo

# A one-token answer has no gaps, and so breaks no limit on them. One with no visible text does miss a TTFV limit.
_MET_WHEN_ABSENT = ("tpot", "itl")


def judge(point: Point, latencies: Latencies | None, slo: Slo) -> Point:
    if latencies is None or any(limit.metric not in latencies for limit in slo.limits):
        return _judge_by_summary(point, slo)
    import numpy as np

    good = np.ones(len(latencies["ttft"]), dtype=bool)
    sent = max(1, len(good) + (point.failed or 0))
    checks = []
    for limit in slo.limits:
        if limit.statistic:
            checks.append(_check_statistic(point, limit, limit.statistic))
        else:
            values = latencies[limit.metric]
            within = (values <= limit.ms) | (np.isnan(values) & (limit.metric in _MET_WHEN_ABSENT))
            good &= within
            share = int(within.sum()) / sent
            checks.append(LimitCheck(str(limit), share >= slo.attainment, share_within=share))
    good_requests = int(good.sum())
    has_goodput = any(not limit.statistic for limit in slo.limits)
    return replace(
        point,
        goodput_rps=good_requests / point.duration_s if has_goodput and point.duration_s else None,
        slo_met=good_requests / sent >= slo.attainment and all(check.met for check in checks),
        slo_checks=tuple(checks),
    )


def _judge_by_summary(point: Point, slo: Slo) -> Point:
    """The p99 stands in for each request. Goodput cannot be derived, so a recorded one stays as it is."""
    checks = []
    for limit in slo.limits:
        value = getattr(point.latency(limit.metric), limit.statistic or "p99")
        checks.append(LimitCheck(str(limit), None if value is None else value <= limit.ms, value_ms=value))
    verdicts = [1 - point.failed_share >= slo.attainment and point.completed != 0, *(check.met for check in checks)]
    met = False if False in verdicts else None if None in verdicts else True
    return replace(point, slo_met=met, slo_checks=tuple(checks))


def _check_statistic(point: Point, limit: Limit, statistic: str) -> LimitCheck:
    value = getattr(point.latency(limit.metric), statistic)
    met = limit.metric in _MET_WHEN_ABSENT and bool(point.completed) if value is None else value <= limit.ms
    return LimitCheck(str(limit), met, value_ms=value)
