"""What page/verdicts.js needs to judge a sweep by the reader's limits. All else about a verdict is settled here."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from tokendyno.analysis.capacity import is_overloaded
from tokendyno.analysis.client_delays import TOLERANCE, most_stretch_ms
from tokendyno.analysis.cost import input_output_ratio
from tokendyno.analysis.curve import FAILURE_LIMIT
from tokendyno.analysis.levels import points_by_load
from tokendyno.analysis.objectives import unknown_metrics
from tokendyno.analysis.operating_point import levels_with_user_speed, warnings_at
from tokendyno.analysis.search import max_load
from tokendyno.core.load import Load
from tokendyno.core.results import OWN_TOOL, ClientLoad, Peak, Point, Sweep
from tokendyno.core.samples import request_count
from tokendyno.core.setup import number_fact
from tokendyno.core.slo import METRICS
from tokendyno.report.article.requests import Requests
from tokendyno.report.article.sections import findings_of_slo

Data = dict[str, Any]


def verdict_data(sweep: Sweep, requests: Requests) -> Data:
    """Levels are named by their index. The page reads a field that is left out as unknown, or as false."""
    of_slo = findings_of_slo(sweep)
    lasting = [found for found in sweep.findings if found not in of_slo]
    on_frontier = {level.load for level in levels_with_user_speed(sweep)}
    counted = points_by_load(sweep.points)
    searchable = _searchable_loads(sweep)
    levels = []
    for level in sweep.levels:
        own_runs = [point for point in sweep.points if point.load == level.load]
        throughputs = [point.throughput for point in own_runs if point.trusted and point.throughput is not None]
        data = {
            "load": str(level.load),
            "short": level.load.short,
            "rate": level.rate,
            "throughput": level.throughput,
            "tps": level.output_tps.mean,
            "userTps": level.user_tps.mean,
            "slowestRun": min(throughputs, default=None),
            "fastestRun": max(throughputs, default=None),
            "inputsPerOutput": input_output_ratio(sweep, level.load) if sweep.workload.profile else None,
            "cachedShare": level.cached_share.mean,
            "trusted": level.trusted,
            "usable": level.usable,
            "sustainable": level.sustainable,
            "failing": level.failed_share > FAILURE_LIMIT,
            "onFrontier": level.load in on_frontier,
            "searchable": level.load in searchable,
            "lastingWarnings": warnings_at(level.load, lasting),
            "runs": [_run(point, sweep, counted[level.load], requests) for point in own_runs],
        }
        # These hold under the sweep's own SLO.
        own = {"met": level.slo_met, "goodput": level.goodput_rps.mean, "warnings": level.warnings}
        levels.append(_without_gaps(data) | own)
    return {
        "gpus": number_fact(sweep.setup, "gpus"),
        "slo": msgspec.to_builtins(sweep.slo),
        "isSearch": bool(sweep.settings.get("find_max")),
        "levels": levels,
        "peakAt": _index(sweep, sweep.peak),
        "underSloAt": _index(sweep, sweep.best_under_slo),
        "lastingWarnings": list(dict.fromkeys(found.code.value for found in lasting if found.code.is_warning)),
    }


def _index(sweep: Sweep, point: Peak | None) -> int | None:
    return [level.load for level in sweep.levels].index(point.load) if point else None


def _searchable_loads(sweep: Sweep) -> set[Load]:
    """The levels that a search could end at under limits loose enough."""
    if not (sweep.max_load and sweep.slo):
        return set()
    by = sweep.max_load.by
    all_met = [replace(point, slo_met=True) for point in sweep.points]
    highest = max_load(all_met, by, sweep.slo).holds_at or 0
    whole = [point for point in sweep.points if point.trusted and not point.cut_short]
    return {point.load for point in whole if 0 < (getattr(point, by) or 0) <= highest}


def _run(point: Point, sweep: Sweep, counted: Sequence[Point], requests: Requests) -> Data:
    """One point, as analysis.objectives.judge sees it."""
    latencies = requests.latencies(point)
    stats = {metric: _without_gaps(msgspec.structs.asdict(point.judged_latency(metric))) for metric in METRICS}
    goodput_is_recorded = not sweep.slo or (sweep.tool != OWN_TOOL and not latencies)
    run = {
        "counts": any(point is other for other in counted),
        "completed": point.completed,
        "failed": point.failed or 0,
        "durationS": point.duration_s,
        "overloaded": is_overloaded(point),
        "cutShort": point.cut_short,
        "endedEarly": bool(point.ended_early),
        "byLoadgen": bool(point.loadgen),
        "unknown": unknown_metrics(point, latencies) if latencies else None,
        "pauses": _pauses(point.client),
        "recordedGoodput": point.goodput_rps if goodput_is_recorded else None,
        "stats": {metric: figures for metric, figures in stats.items() if figures},
        "requestCount": request_count(latencies) if latencies else None,
        "requests": requests.packed(point),
    }
    return _without_gaps(run)


def _pauses(client: ClientLoad | None) -> Data | None:
    if not (client and client.stretched_gaps):
        return None
    return {"stretchedGaps": client.stretched_gaps, "mostStretchMs": most_stretch_ms(client), "tolerance": TOLERANCE}


def _without_gaps(data: Data) -> Data:
    return {name: value for name, value in data.items() if value is not None and value is not False}
