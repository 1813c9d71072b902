"""What follows from a comparison: the side to keep for each model, and whether a gate passes."""

from collections.abc import Iterator, Sequence

from tokendyno.analysis.curve import FAILURE_LIMIT
from tokendyno.core.comparison import LevelChange, ModelChoice, Pair, Verdict
from tokendyno.core.findings import Code
from tokendyno.core.results import Unread
from tokendyno.core.setup import Fact, fact_text, model_name


def choices(pairs: Sequence[Pair], vary: Sequence[str]) -> Iterator[ModelChoice]:
    by_model: dict[Fact, list[Pair]] = {}
    for pair in pairs:
        by_model.setdefault(pair.model, []).append(pair)
    for model, own in by_model.items():
        changes = {_deciding_change(pair) for pair in own} - {None}
        sides = {"AB"[percent > 0] for percent in changes if percent}
        span = " to ".join(
            dict.fromkeys(f"{p:+.1f}%" for p in sorted(filter(None, changes))[:: max(1, len(changes) - 1)])
        )
        if len(sides) != 1:
            reason = f"it depends on the workload or setup ({span})" if sides else "no detectable change at the peak"
            yield ModelChoice(model, None, reason if any(p.peak_change_pct is not None for p in own) else "no peak")
            continue
        better = sides.pop()
        setting = [
            f"{key} {fact_text(own[0].differences[key][better == 'B'])}" for key in vary if key in own[0].differences
        ]
        doubts = [
            doubt
            for doubt, applies in [
                ("per GPU", any("gpus" in pair.differences and pair.peak_per_gpu_change_pct for pair in own)),
                ("noise unknown", any(pair.peak_verdict == Verdict.NOISE_UNKNOWN for pair in own)),
                ("confounded", any(found.code == Code.CONFOUNDED for pair in own for found in pair.findings)),
            ]
            if applies
        ]
        reason = f"B's peak is {span}" + (f" ({', '.join(doubts)})" if doubts else "")
        yield ModelChoice(model, better, f"{', '.join(setting)}: {reason}" if setting else reason)


def _deciding_change(pair: Pair) -> float | None:
    if "gpus" in pair.differences and pair.peak_per_gpu_change_pct is not None:
        return pair.peak_per_gpu_change_pct
    return None if pair.peak_verdict == Verdict.NO_CHANGE else pair.peak_change_pct or None


def regressions(pairs: Sequence[Pair], damaged: Sequence[Unread], limit_pct: float) -> Iterator[str]:
    """A gate that could not look fails too."""
    yield from (f"{unread.file} could not be read" for unread in damaged)
    if not pairs:
        yield "no sweep of A pairs with one of B"
    for pair in pairs:
        found = [text for point in pair.points for text in _level_regressions(point, limit_pct)]
        if _fell(pair.peak_change_pct, pair.peak_verdict, limit_pct):
            found.append(f"the peak is {pair.peak_change_pct:+.1f}%")
        if all(point.change_pct is None for point in pair.points) and pair.peak_change_pct is None:
            found.append("no throughput could be compared")
        yield from (f"{model_name({'model': pair.model})}, {pair.workload.name}: {text}" for text in found)


def _level_regressions(point: LevelChange, limit_pct: float) -> Iterator[str]:
    if _fell(point.change_pct, point.verdict, limit_pct):
        yield f"throughput at {point.load} is {point.change_pct:+.1f}%"
    if point.failed_share[1] > FAILURE_LIMIT >= point.failed_share[0]:
        yield f"{point.failed_share[1]:.0%} of requests fail at {point.load}"
    for name, latency in [("TTFT", point.mean_ttft_ms), ("TPOT", point.mean_tpot_ms)]:
        # At a fixed rate throughput cannot move, so there latency decides even from single runs.
        counts = latency.verdict == Verdict.WORSE or (point.rate and latency.verdict == Verdict.NOISE_UNKNOWN)
        if counts and (latency.change_pct or 0) > limit_pct:
            yield f"mean {name} at {point.load} is {latency.change_pct:+.1f}%"


def _fell(percent: float | None, verdict: Verdict, limit_pct: float) -> bool:
    return percent is not None and percent < -limit_pct and verdict != Verdict.NO_CHANGE
