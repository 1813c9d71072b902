"""What a folder's LoadGen runs come to."""

from collections.abc import Sequence

from msgspec.structs import asdict

from tokendyno.core.results import LoadgenOutcome, LoadgenVerdict, Point, Sweep


def loadgen_outcomes(sweeps: Sequence[Sweep]) -> list[LoadgenOutcome]:
    best = [(sweep, point, point.loadgen) for sweep in sweeps if (point := _best(sweep)) and point.loadgen]
    offline = {sweep.source: found for sweep, _, found in best if found.scenario == "Offline" and found.valid}
    outcomes = []
    for sweep, point, verdict in best:
        base = offline.get(sweep.source) if verdict.valid and point.rate else None
        higher = [each.rate for each in sweep.points if each.rate and each.rate > (point.rate or 0)]
        ratio_pct = _ratio(verdict, base) if base else None
        outcomes.append(
            LoadgenOutcome(
                **asdict(verdict), rate=point.rate, invalid_at=min(higher, default=None), ratio_pct=ratio_pct
            )
        )
    return outcomes


def _best(sweep: Sweep) -> Point | None:
    valid = [point for point in sweep.points if point.loadgen and point.loadgen.valid]
    return max(valid, key=lambda point: point.rate or 0) if valid else sweep.points[-1] if sweep.points else None


def _ratio(served: LoadgenVerdict, offline: LoadgenVerdict) -> float | None:
    for ours, theirs in [(served.tokens_per_s, offline.tokens_per_s), (served.samples_per_s, offline.samples_per_s)]:
        if ours and theirs:
            return 100 * ours / theirs
    return None
