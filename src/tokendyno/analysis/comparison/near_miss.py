"""Whether a level misses its SLO by so little that another run of the same server might meet it."""

from tokendyno.analysis.capacity import is_overloaded
from tokendyno.core.load import Load
from tokendyno.core.results import LimitCheck, Point, Sweep
from tokendyno.core.slo import PERCENTS, Limit, Slo


def misses_narrowly(sweep: Sweep, load: Load, margin: float) -> bool:
    """It does if one of its runs meets the SLO, or comes within `margin` of each limit, in time or in requests."""
    level = sweep.level(*load)
    if not (sweep.slo and level and level.sustainable) or level.slo_met is not False:
        return False
    runs = [point for point in sweep.points if point.load == load and point.trusted]
    return any(run.slo_met or _comes_near(run, sweep.slo, margin) for run in runs)


def _comes_near(run: Point, slo: Slo, margin: float) -> bool:
    if is_overloaded(run) or 1 - run.failed_share < slo.attainment - margin:
        return False
    limits = {str(limit): limit for limit in slo.limits}
    missed = [check for check in run.slo_checks if check.met is False]
    return bool(run.slo_checks) and all(_is_near(check, limits[check.limit], run, slo, margin) for check in missed)


def _is_near(check: LimitCheck, limit: Limit, run: Point, slo: Slo, margin: float) -> bool:
    if check.share_within is None:
        return check.value_ms is not None and check.value_ms <= (1 + margin) * limit.ms
    percentile = next((each for each in PERCENTS if each >= round(100 * slo.attainment, 6)), PERCENTS[-1])
    value_ms = getattr(run.judged_latency(limit.metric), f"p{percentile}")
    nearly_in_time = value_ms is not None and value_ms <= (1 + margin) * limit.ms
    return nearly_in_time or check.share_within >= slo.attainment - margin
