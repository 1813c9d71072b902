"""Findings from the shape of throughput against concurrency."""

from collections.abc import Iterator, Sequence

from tokendyno.core.findings import Code, Finding
from tokendyno.core.quantities import format_number
from tokendyno.core.results import Level

MARGIN = 0.05  # a smaller change in throughput counts as none
FAILURE_LIMIT = 0.05
_DIP = 0.25


def curve_findings(levels: Sequence[Level]) -> list[Finding]:
    """`levels` are lowest first. Of an untrusted one, only the failures count."""
    failing = [finding for level in levels if not level.trusted for finding in _collapses([level], [])]
    return _trusted_findings([level for level in levels if level.trusted]) + failing


def _trusted_findings(levels: Sequence[Level]) -> list[Finding]:
    if not levels:
        return []
    oscillation, dips = _oscillation(levels)
    collapses = list(_collapses(levels, dips))
    collapsed = {finding.concurrency for finding in collapses}
    sound = [level for level in levels if level.concurrency not in collapsed]
    peak = max(levels, key=lambda level: level.throughput)
    return [
        *_saturation(sound, peak),
        *(_peak_at_edge(levels, peak) if peak in sound else []),
        *_decline([level for level in sound if level not in dips], peak),
        *oscillation,
        *collapses,
    ]


def _saturation(sound: Sequence[Level], peak: Level) -> Iterator[Finding]:
    level = next((level for level in sound if level.throughput >= (1 - MARGIN) * peak.throughput), None)
    if level and level is not sound[-1]:
        yield _finding(
            Code.SATURATION,
            level,
            f"Throughput saturates at concurrency {level.concurrency}: {_tps(level)} is within 5% of the peak. "
            "More streams add latency and little else.",
        )


def _peak_at_edge(levels: Sequence[Level], peak: Level) -> Iterator[Finding]:
    if len(levels) > 1 and peak is levels[-1] and peak.throughput > (1 + MARGIN) * levels[-2].throughput:
        yield _finding(
            Code.PEAK_AT_EDGE,
            peak,
            f"Throughput was still rising at concurrency {peak.concurrency}, from {_tps(levels[-2])} to {_tps(peak)}, "
            f"so the peak is a lower bound. Measure {2 * peak.concurrency} too.",
        )


def _decline(steady: Sequence[Level], peak: Level) -> Iterator[Finding]:
    for level in steady:
        if level.concurrency > peak.concurrency and level.throughput < (1 - MARGIN) * peak.throughput:
            yield _finding(
                Code.DECLINE,
                level,
                f"Past the peak, throughput falls {1 - level.throughput / peak.throughput:.0%} to {_tps(level)} at "
                f"concurrency {level.concurrency}. Keep the load at or below {peak.concurrency}.",
            )
            return


def _oscillation(levels: Sequence[Level]) -> tuple[list[Finding], list[Level]]:
    """Also gives the levels that belong to it: later dips of like depth do, though no recovery was measured."""
    for index, dip in enumerate(levels[1:], 1):
        best = max(levels[:index], key=lambda level: level.throughput)
        floor = (1 - _DIP) * best.throughput
        needed = max(floor, (1 + _DIP) * dip.throughput)
        recovery = next((level for level in levels[index + 1 :] if level.throughput >= needed), None)
        if dip.throughput < floor and recovery:
            deepest = min(level.throughput for level in levels[index : levels.index(recovery)])
            message = (
                f"Throughput falls from {_tps(best)} to {_tps(dip)} at concurrency {dip.concurrency}, and is back "
                f"at {_tps(recovery)} at {recovery.concurrency}. Repeat these levels, and look at the engine's "
                "batch sizes and preemptions."
            )
            dips = [level for level in levels[index:] if deepest / 2 <= level.throughput < floor]
            return [_finding(Code.OSCILLATION, dip, message)], dips
    return [], []


def _collapses(levels: Sequence[Level], dips: Sequence[Level]) -> Iterator[Finding]:
    for index, level in enumerate(levels):
        best = max(levels[: index + 1], key=lambda level: level.throughput)
        if level.failed_share > FAILURE_LIMIT:
            evidence = f"{level.failed} of {level.completed + level.failed} requests failed"
        elif level.throughput < best.throughput / 2 and level not in dips:
            evidence = f"throughput fell to {_tps(level)}, from {_tps(best)} at {best.concurrency}"
        else:
            continue
        message = f"At concurrency {level.concurrency}, {evidence}. Read the server's log before running at this load."
        yield _finding(Code.COLLAPSE, level, message)


def _finding(code: Code, level: Level, message: str) -> Finding:
    return Finding(code=code, concurrency=level.concurrency, message=message)


def _tps(level: Level) -> str:
    return f"{format_number(level.throughput)} tok/s"
