"""A sweep in plain words."""

import math
from collections.abc import Iterator

from tokendyno.core.findings import DESCRIPTIVE
from tokendyno.core.quantities import format_number
from tokendyno.core.results import Level, Peak, Point, Sweep

_IN_TITLE = ("model", "engine", "engine_version")


def title(sweep: Sweep) -> str:
    model, engine, version = (sweep.setup.get(name) for name in _IN_TITLE)
    where = f" on {engine}{f' {version}' if version else ''}" if engine and engine != model else ""
    return f"{sweep.workload.profile}: {model or 'unknown model'}{where} ({sweep.origin})"


def conditions(sweep: Sweep) -> Iterator[str]:
    workload = sweep.workload
    parts = [f"the server's template is {workload.template_tokens}"] if workload.template_tokens else []
    parts += [f"{workload.shared_prefix_tokens} shared"] if workload.shared_prefix_tokens else []
    line = f"{workload.input_tokens:,} tokens in{f' ({_and(parts)})' if parts else ''}, {workload.output_tokens:,} out"
    line += f"; {workload.endpoint} endpoint" if workload.endpoint else ""
    line += f"; tokenizer: {workload.tokenizer}" if workload.tokenizer else ""
    if sources := sorted({point.tokens_from for point in sweep.points if point.tokens_from}):
        line += f"; counts from {_and(sources)}"
    yield line
    if facts := [f"{key}={value}" for key, value in sweep.setup.items() if key not in _IN_TITLE and value is not None]:
        yield " ".join(facts)


def conclusions(sweep: Sweep) -> Iterator[str]:
    if sweep.peak:
        yield _peak(sweep, sweep.peak)
    elif sweep.points:
        yield "There is no peak, since no point gave figures that can be trusted."
    else:
        yield "No point has finished."
    yield from (finding.message for finding in sweep.findings if finding.code in DESCRIPTIVE)
    if sweep.peak:
        yield from _under_slo(sweep)
    if sweep.stop_reason:
        yield f"The sweep stopped because {sweep.stop_reason}."


def warnings(sweep: Sweep) -> Iterator[str]:
    for point in sweep.points:
        if point.errors:
            yield f"Failed at concurrency {point.concurrency}: {'; '.join(map(str, point.errors))}."
    yield from (f"{found.code}: {found.message}" for found in sweep.findings if found.code not in DESCRIPTIVE)


def notes(sweep: Sweep) -> Iterator[str]:
    yield from sweep.notes
    if any("estimate" in (point.tokens_from or "") for point in sweep.points):
        yield "The server sent no usage, so output tokens are estimated from events and words. Give --tokenizer."
    if reconnects := sum(point.reconnects for point in sweep.points):
        yield f"Sent again on a new connection, since the server closed the kept one without a reply: {reconnects}."


def _peak(sweep: Sweep, peak: Peak) -> str:
    shares = [
        f"{format_number(value)} {unit}"
        for value, unit in [(peak.output_tps_per_gpu, "per GPU"), (peak.output_tps_per_active_b, "per active billion")]
        if value
    ]
    kind = "Peak" if sweep.origin == "measured" else f"Peak ({sweep.origin})"
    return (
        f"{kind}: {format_number(peak.output_tps)} tok/s at concurrency {peak.concurrency}"
        f"{f' ({_and(shares)})' if shares else ''}{_per_user(_level_at(sweep, peak.concurrency))}."
    )


def _under_slo(sweep: Sweep) -> Iterator[str]:
    if not sweep.slo:
        yield "No SLO was given. To find the best level under one, add --slo 'ttft<2s,tpot<50ms', to `show` too."
        return
    if best := sweep.best_under_slo:
        yield (
            f"Best level under the SLO ({sweep.slo}): concurrency {best.concurrency}, with "
            f"{format_number(best.output_tps)} tok/s{_per_user(_level_at(sweep, best.concurrency))}."
        )
    else:
        yield f"No level meets the SLO ({sweep.slo})."
    above = best.concurrency if best else 0
    missing = [point for point in sweep.points if point.trusted and not point.slo_met and point.concurrency > above]
    if point := min(missing, key=lambda point: point.concurrency, default=None):
        yield f"At concurrency {point.concurrency}, {_misses(point, sweep.slo.attainment)}."
    if goodput := sweep.best_goodput:
        yield f"Goodput is highest at concurrency {goodput.concurrency}: {format_number(goodput.goodput_rps)} req/s."


def _misses(point: Point, attainment: float) -> str:
    missed = [
        f"{check.limit} holds for {math.floor(1000 * check.share_within) / 10:g}% of requests"
        if check.share_within is not None
        else f"{check.limit} is missed" + (f" with {format_number(check.value_ms)} ms" if check.value_ms else "")
        for check in point.slo_checks
        if not check.met
    ]
    return _and(missed) or f"under {100 * attainment:g}% of requests succeed and meet all limits together"


def _level_at(sweep: Sweep, concurrency: int) -> Level:
    return next(level for level in sweep.levels if level.concurrency == concurrency)


def _per_user(level: Level) -> str:
    return f", where each user sees {format_number(level.user_tps.mean)} tok/s" if level.user_tps.mean else ""


def _and(parts: list[str]) -> str:
    return " and ".join(parts)
