"""The search for the highest load that meets an SLO: where it stands, and which load to try next.

Both follow from the points alone, so a resumed search goes on where it was.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from tokendyno.analysis.capacity import Capacity, capacity_of
from tokendyno.analysis.levels import points_by_load
from tokendyno.core.results import LOST_SERVER, MaxLoad, Point
from tokendyno.core.samples import FROM_ARRIVAL
from tokendyno.core.slo import PERCENTS, Limit, Slo

PRECISION = 1.05  # the search ends when the load that misses is within this factor of the one that holds
_STEP = 1.044  # a little less, so that rounding cannot leave the bracket too wide
_UNDER_CAPACITY = 0.96  # the highest rate worth trying, as a share of a capacity that is known to a few percent
_DEFAULT_JUMP = 4.0
_LONGEST_JUMP = 8.0
_LATE = 7  # points
_STEEP = 1.3  # times the limit; if a line keeps failing to find such an edge, halving does
_NARROWEST_SHARE = 0.15  # a guess keeps this share of a wide bracket on each side, so that a bad model costs little


class Tried(NamedTuple):
    load: float
    runs: list[Point]

    @property
    def holds(self) -> bool:
        return all(run.trusted and run.slo_met for run in self.runs)

    @property
    def worst(self) -> Point:
        return min(self.runs, key=lambda run: bool(run.trusted and run.slo_met))


class Bracket(NamedTuple):
    below: list[Tried]  # all hold; ascending
    above: list[Tried]  # the first misses, or is a rate that cannot be sustained
    capacity: Capacity | None


def _lost(point: Point) -> bool:
    return point.incomplete_reason == LOST_SERVER


def _bracket(points: Sequence[Point], by: str) -> Bracket:
    complete = [point for point in points if getattr(point, by) and (not point.cut_short or _lost(point))]
    lost = {point.load: [point] for point in complete if _lost(point)}  # even where another run held
    tried = sorted(Tried(getattr(load, by), runs) for load, runs in (points_by_load(complete) | lost).items())
    capacity = capacity_of(points, points[0].concurrency) if by == "rate" and points else None
    below = list(takewhile(lambda each: each.holds and not (capacity and capacity.exceeded_by(each.load)), tried))
    return Bracket(below, tried[len(below) :], capacity)


def max_load(points: Sequence[Point], by: str, slo: Slo) -> MaxLoad:
    below, above, capacity = _bracket(points, by)
    return MaxLoad(
        by=by,
        holds_at=below[-1].load if below else None,
        misses_at=above[0].load if above else None,
        binding=_binding(above[0].worst, slo) if above else (),
        confirmed=bool(below) and len(below[-1].runs) > 1,
        points=len(points),
        capacity_rps=capacity.rps if capacity else None,
    )


def _binding(point: Point, slo: Slo) -> tuple[str, ...]:
    if not point.trusted:
        return ("server lost" if _lost(point) else "client",)
    if cannot_be_judged(point):
        return ("unknown",)
    if point.slo_met:
        return ("overload",)  # it held only because it was short
    ratios = {str(limit): _slo_ratio(point, limit, slo) or 0 for limit in slo.limits}
    failing = 1 - point.failed_share < slo.attainment
    # A failed request misses every limit, which does not make those limits the cause.
    missed = [c.limit for c in point.slo_checks if c.met is False and (not failing or ratios.get(c.limit, 0) > 1)]
    found = ["failures"] if failing else []
    found += sorted(missed, key=lambda limit: -ratios.get(limit, 0))
    if point.queue_growth_rps:
        found.append("overload")
    return tuple(found) or tuple(ratios)  # no limit alone, but all together


def _slo_ratio(point: Point, limit: Limit, slo: Slo) -> float | None:
    """The latency that the limit tests, as a multiple of the limit."""
    nearest = min(PERCENTS, key=lambda percent: abs(percent - 100 * slo.attainment))
    value: float | None = getattr(point.judged_latency(limit.metric), limit.statistic or f"p{nearest}")
    return value and value / limit.ms


def next_load(points: Sequence[Point], by: str, slo: Slo, passes: int, bounds: tuple[float, float]) -> float | None:
    """None when the answer has held `passes` times, or when the search has reached one of its bounds."""
    last = points[-1]
    client_bound_tries = sum(point.load == last.load and point.client_bound for point in points)
    if last.client_bound and client_bound_tries == 1:
        return float(getattr(last, by))  # it may have been a brief stall
    if cannot_be_judged(last):
        return None
    below, above, capacity = _bracket(points, by)
    capacity_rps = capacity.rps if capacity else None
    if not below:
        guess = _rounded(max(bounds[0], _downwards(above, by, slo, capacity_rps)), by)
        return guess if guess < above[0].load and not _too_slow_when_alone(above[0].worst, by) else None
    low = below[-1].load
    if not above and _sent_all_at_once(below[-1].worst):
        guess = low
    elif not above:
        guess = _rounded(min(bounds[1], _upwards(below, by, slo)), by)
    elif capacity_rps and capacity_rps <= PRECISION * low:
        guess = low
    elif not _narrow_enough(below, above, by, slo, len(points)):
        streak = next((back for back, point in enumerate(reversed(points)) if point.slo_met != last.slo_met), 1)
        guess = _rounded(_between(below, above, by, slo, streak), by)
        if capacity_rps:
            guess = min(guess, _rounded(capacity_rps * _UNDER_CAPACITY, by))
        if by == "concurrency":
            guess = min(max(guess, low + 1), above[0].load - 1)
    else:
        guess = low
    if guess > low:
        return guess
    often_client_bound = sum(getattr(point, by) == low and point.client_bound for point in points) > 1
    return guess if len(below[-1].runs) < passes and not often_client_bound else None


def cannot_be_judged(point: Point) -> bool:
    """Whether the point misses no limit, but lacks a figure that the SLO tests."""
    return point.trusted and point.slo_met is None


def _narrow_enough(below: Sequence[Tried], above: Sequence[Tried], by: str, slo: Slo, points: int) -> bool:
    """Late in a search, a bracket of twice the width will do if the latencies put the edge in its lower part."""
    low, high = below[-1].load, above[0].load
    if points >= _LATE and PRECISION * low < high <= PRECISION**2 * low and not above[0].worst.queue_growth_rps:
        return (_crossing(below[-1], above[0], by, slo) or high) <= _STEP * low
    return high <= PRECISION * low


def _rounded(load: float, by: str) -> float:
    return float(f"{load:.3g}") if by == "rate" else max(1, round(load))


def _too_slow_when_alone(point: Point, by: str) -> bool:
    return by == "rate" and (point.mean_in_flight or 1) < 0.15 and not point.failed


def _sent_all_at_once(point: Point) -> bool:
    """Whether most requests were in flight together, so that a higher rate would be the same load."""
    return bool(point.rate) and (point.mean_in_flight or 0) > 0.8 * (point.completed or 0)


def _crossing(a: Tried, b: Tried, by: str, slo: Slo) -> float | None:
    """The lowest load at which a line through two levels reaches a limit.

    Latency grows in step with the streams in a batch. By Little's law its inverse then falls in step with the rate.
    """
    crossings = []
    for limit in slo.limits:
        near = _slo_ratio(a.worst, limit, slo)
        far = _slo_ratio(b.worst, limit, slo)
        if near and far and far > near:
            if by == "rate":
                near = 1 / near
                far = 1 / far
            crossings.append(a.load + (b.load - a.load) * (1 - near) / (far - near))
    return min(crossings, default=None)


def _batch_slo_ratio(point: Point, slo: Slo) -> float:
    """The highest ratio among limits that exclude queueing, since queue time depends on how long the point ran."""
    limits = [limit for limit in slo.limits if limit.metric not in FROM_ARRIVAL]
    return max([1, *(_slo_ratio(point, limit, slo) or 0 for limit in limits)])


def _highest_slo_ratio(point: Point, slo: Slo) -> float:
    return max(_slo_ratio(point, limit, slo) or 0 for limit in slo.limits) or 1


def _smallest_step(by: str) -> int:
    """Concurrency moves by whole streams, and a rate by any amount."""
    return 1 if by == "concurrency" else 0


def _upwards(below: Sequence[Tried], by: str, slo: Slo) -> float:
    low = below[-1].load
    crossing = _crossing(below[-2], below[-1], by, slo) if len(below) > 1 else None
    # Aim past the edge, since a miss closes the bracket.
    least = low * _least_jump(len(below))
    guess = crossing * _STEP if crossing else low * min(_DEFAULT_JUMP, 1.2 / _highest_slo_ratio(below[-1].worst, slo))
    guess = min(max(guess, least), low * _LONGEST_JUMP)
    return max(guess, low + _smallest_step(by))


def _downwards(above: Sequence[Tried], by: str, slo: Slo, capacity_rps: float | None) -> float:
    high = above[0].load
    point = above[0].worst
    if _lost(point) or not point.completed:  # its latencies say nothing
        guess = high / 2
    elif capacity_rps and capacity_rps < high:
        guess = capacity_rps / min(_DEFAULT_JUMP, _batch_slo_ratio(point, slo) ** 0.5) / _STEP**2
    else:
        guess = high / min(_DEFAULT_JUMP, _highest_slo_ratio(point, slo) ** 0.8 * _STEP**2)
    return min(guess, high / _least_jump(len(above)), high - _smallest_step(by))


def _least_jump(tries: int) -> float:
    """The smallest factor by which the load moves. It grows with each try that fails to bracket the limit."""
    return float(min(_DEFAULT_JUMP, 1 + 0.1 * 2 ** (tries - 1)))


def _between(below: Sequence[Tried], above: Sequence[Tried], by: str, slo: Slo, streak: int) -> float:
    """`streak` counts the last points that fell on one side."""
    low, high = below[-1].load, above[0].load
    middle = math.sqrt(low * high)
    if high <= low * _STEP**2:
        return middle
    if len(above[0].runs) > 1 and any(run.slo_met for run in above[0].runs):
        return high / _STEP  # it held once, so the edge is there
    if _lost(above[0].worst):
        return middle
    guess = _edge(below, above, by, slo) or (high if above[0].worst.queue_growth_rps else middle)
    steep = streak > (1 if _highest_slo_ratio(above[0].worst, slo) > _STEEP else 2)
    margin = max(_STEP, (high / low) ** (0.5 if steep else _NARROWEST_SHARE))
    return min(max(guess, low * margin), high / margin)


def _edge(below: Sequence[Tried], above: Sequence[Tried], by: str, slo: Slo) -> float | None:
    """Where the line through the two levels nearest to the limits meets them, or else the line across the bracket."""
    nearest = sorted([*below, *above], key=lambda tried: abs(math.log(_highest_slo_ratio(tried.worst, slo))))[:2]
    guesses = (_crossing(*pair, by, slo) for pair in [(min(nearest), max(nearest)), (below[-1], above[0])])
    return next((guess for guess in guesses if guess and below[-1].load <= guess <= above[0].load), None)
