"""Whether short pauses of the client decide a point's longest gaps.

Events that arrive during a pause share a read, and all get the time of the last. So a pause that touches too little of
the stream to show in the p95 read delay still stretches one gap of every request in flight.
"""

from collections import ChainMap
from typing import TYPE_CHECKING

from tokendyno.analysis.client_delays import TOLERANCE, distorts, held_up, lesser_caution, most_stretch_ms
from tokendyno.analysis.objectives import judge, requests_within, unknown_metrics
from tokendyno.analysis.withholding import with_caution, withhold
from tokendyno.core.results import ClientLoad, Point
from tokendyno.core.samples import Latencies
from tokendyno.core.slo import PERCENTS, Slo

if TYPE_CHECKING:
    from tokendyno.analysis.gaps import GapTotals


def check_percentiles(point: Point, gaps: "GapTotals") -> Point:
    """Makes ITL unknown if a percentile might be much lower without the stretched gaps."""
    client = point.client
    if not (client and client.stretched_gaps):
        return point
    for percent in PERCENTS:
        if measured_ms := getattr(point.itl_ms, f"p{percent}"):
            rank = int((gaps.count - 1) * percent / 100) - client.stretched_gaps
            lowest_ms = max(gaps.at_least(max(0, rank)), measured_ms - most_stretch_ms(client))
            if distorts(measured_ms - lowest_ms, measured_ms):
                return _without_itl(point, client, f"may have raised p{percent} ITL")
    return point


def check_limits(point: Point, latencies: Latencies | None, slo: Slo) -> Point:
    """Under a limit on each longest gap, stretched gaps might decide the verdict, or only lower the goodput."""
    client = point.client
    if not (client and client.stretched_gaps and latencies):
        return point
    unknown = unknown_metrics(point, latencies)
    limits = [limit for limit in slo.limits if not limit.statistic and limit.metric not in unknown]
    itl_limits_ms = [limit.ms for limit in limits if limit.metric == "itl"]
    if not itl_limits_ms or any(limit.metric not in latencies for limit in limits):
        return point
    limit_ms = min(itl_limits_ms)
    longest_ms = latencies["itl"].copy()
    doubtful = (longest_ms > limit_ms) & (longest_ms <= limit_ms + most_stretch_ms(client))
    for limit in limits:
        if limit.metric != "itl":
            doubtful &= requests_within(latencies, limit)
    (doubtful_rows,) = doubtful.nonzero()
    longest_ms[doubtful_rows[: client.stretched_gaps]] = limit_ms
    measured = judge(point, latencies, slo)
    at_best = judge(point, ChainMap({"itl": longest_ms}, latencies), slo)  # type: ignore[arg-type]  # it is only read
    if at_best.slo_met != measured.slo_met:
        return _without_itl(point, client, "may be why requests missed the limit on ITL")
    most_rps = at_best.goodput_rps or 0
    if most_rps - (measured.goodput_rps or 0) <= TOLERANCE * most_rps:
        return point
    caution = lesser_caution(f"{held_up(client)}, so under {slo} the goodput may be as high as {most_rps:.3g} req/s")
    return point if caution in point.cautions else with_caution(point, caution)


def _without_itl(point: Point, client: ClientLoad, effect: str) -> Point:
    return withhold(point, ("itl",), lesser_caution(f"{held_up(client)}, which {effect}, so ITL is unknown"))
