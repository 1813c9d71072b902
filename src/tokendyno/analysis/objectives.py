"""Checks a point against an SLO."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from tokendyno.analysis.capacity import is_overloaded
from tokendyno.core.results import LimitCheck, Part, Point
from tokendyno.core.samples import FROM_ARRIVAL, LATENCY_COLUMNS, Latencies, Sample, request_count
from tokendyno.core.slo import Limit, Slo

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A one-token answer has no gaps, and so breaks no limit on them. One with no visible text does miss a TTFV limit.
_MET_WHEN_ABSENT = ("tpot", "itl")
_CLEAR_MISS_SHARE = 0.1
_FEWEST_CLEAR_MISSES = 4


def judge(point: Point, latencies: Latencies | None, slo: Slo) -> Point:
    if latencies is None or any(limit.metric not in latencies for limit in slo.limits):
        return _judge_by_summary(point, slo)
    import numpy as np

    good = np.ones(request_count(latencies), dtype=bool)
    sent = max(1, len(good) + (point.failed or 0))
    checks = []
    unknown = unknown_metrics(point, latencies)
    for limit in slo.limits:
        if limit.metric in unknown:
            checks.append(LimitCheck(str(limit), None))
        elif limit.statistic:
            checks.append(_check_statistic(point, limit, limit.statistic))
        else:
            within = requests_within(latencies, limit)
            good &= within
            share = int(within.sum()) / sent
            checks.append(LimitCheck(str(limit), share >= slo.attainment, share_within=share))
    good_requests = int(good.sum())
    per_request = [limit for limit in slo.limits if not limit.statistic]
    has_goodput = per_request and not any(limit.metric in unknown for limit in per_request)
    verdicts = [good_requests / sent >= slo.attainment, *(check.met for check in checks), _keeps_up(point)]
    return replace(
        point,
        goodput_rps=good_requests / point.duration_s if has_goodput and point.duration_s else None,
        slo_met=_all_met(verdicts),
        slo_checks=tuple(checks),
    )


def requests_within(latencies: Latencies, limit: Limit) -> "NDArray[np.bool_]":
    import numpy as np

    values = latencies[limit.metric]
    return (values <= limit.ms) | (np.isnan(values) & (limit.metric in _MET_WHEN_ABSENT))


def unknown_metrics(point: Point, latencies: Latencies | None) -> list[str]:
    """Also those that no request has although the answers had several tokens, as in a file that was saved so."""
    import numpy as np

    unknown = list(point.unknown_metrics)
    if latencies and point.completed and (point.output_tokens_total or 0) >= 2 * point.completed:
        unknown += [name for name in _MET_WHEN_ABSENT if name in latencies and np.isnan(latencies[name]).all()]
    return unknown


def _all_met(verdicts: Sequence[bool | None]) -> bool | None:
    """One miss decides. Otherwise one unknown leaves the whole unknown."""
    if False in verdicts:
        return False
    return None if None in verdicts else True


def _judge_by_summary(point: Point, slo: Slo) -> Point:
    """The p99 stands in for each request. Goodput cannot be derived, so a recorded one stays as it is."""
    checks = []
    for limit in slo.limits:
        value = getattr(point.judged_latency(limit.metric), limit.statistic or "p99")
        checks.append(LimitCheck(str(limit), None if value is None else value <= limit.ms, value_ms=value))
    enough_succeeded = 1 - point.failed_share >= slo.attainment and point.completed != 0
    verdicts = [enough_succeeded, *(check.met for check in checks), _keeps_up(point)]
    return replace(point, slo_met=_all_met(verdicts), slo_checks=tuple(checks))


def limits_missed_in(part: Part, slo: Slo) -> list[str]:
    """A part has only summaries, so the p99 stands in for each request."""
    missed = []
    if part.completed < slo.attainment * (part.completed + part.failed):
        missed.append("failed requests")
    for limit in slo.limits:
        stats = getattr(part, f"{limit.metric}_ms", None)
        value_ms = getattr(stats, limit.statistic or "p99", None)
        if value_ms is not None and value_ms > limit.ms:
            missed.append(str(limit))
    return missed


def _keeps_up(point: Point) -> bool:
    """A queue that keeps growing would break any limit in a longer run."""
    return not is_overloaded(point)


def _check_statistic(point: Point, limit: Limit, statistic: str) -> LimitCheck:
    value = getattr(point.judged_latency(limit.metric), statistic)
    if value is None:
        return LimitCheck(str(limit), limit.metric in _MET_WHEN_ABSENT and bool(point.completed), value_ms=None)
    return LimitCheck(str(limit), value <= limit.ms, value_ms=value)


class Ended(NamedTuple):
    """All that `Misses` reads of a sample, for a worker to send."""

    error: str | None
    wait_ms: float | None
    ttft_ms: float | None
    ttfv_ms: float | None
    tpot_ms: float | None
    max_itl_ms: float | None
    e2e_ms: float | None

    @classmethod
    def of(cls, sample: Sample) -> "Ended":
        return cls._make(getattr(sample, name) for name in cls._fields)


class Misses:
    """Counts a running point's misses, to tell when it has failed beyond doubt.

    It waits for a tenth of the requests to miss: a point that misses narrowly tells a search the most.
    """

    def __init__(self, slo: Slo, planned: float) -> None:
        self._slo = slo
        self.expect(planned)
        self._counts = [0] * len(self._limits)
        self._failed = 0

    def expect(self, planned: float) -> None:
        """How many requests the whole point will send."""
        slo = self._slo
        # A percentile of ITL is over gaps, and a mean can be made up for, so the requests' count decides neither.
        self._limits = [
            (limit, max(planned * (1 - share) + 1, planned * _CLEAR_MISS_SHARE, _FEWEST_CLEAR_MISSES))
            for limit in slo.limits
            if (share := slo.share_for(limit)) and not (limit.metric == "itl" and limit.statistic)
        ]
        self._most_failed = max(planned * (1 - slo.attainment), planned * _CLEAR_MISS_SHARE, _FEWEST_CLEAR_MISSES)

    def note(self, ended: Sequence[Sample | Ended]) -> None:
        for sample in ended:
            if sample.error:
                self._failed += 1
            for index, (limit, _) in enumerate(self._limits):
                latency_ms = getattr(sample, LATENCY_COLUMNS[limit.metric]) or 0
                if limit.metric in FROM_ARRIVAL:
                    latency_ms += sample.wait_ms or 0
                if latency_ms > limit.ms:
                    self._counts[index] += 1

    def slo_unreachable(self, ended: Sequence[Sample | Ended], unanswered_ms: Sequence[float]) -> bool:
        """From the samples since the last call, and how long each request that still has no token has waited."""
        self.note(ended)
        if self._failed > self._most_failed:
            return True
        for (limit, most), misses in zip(self._limits, self._counts, strict=True):
            if limit.metric in FROM_ARRIVAL:
                misses += sum(ms > limit.ms for ms in unanswered_ms)
            if misses > most:
                return True
        return False
