"""Makes a point's latencies unknown. It needs no samples, so reading summaries does not load NumPy."""

from msgspec.structs import replace

from tokendyno.core.findings import Code
from tokendyno.core.results import Caution, LimitCheck, Point, Stats

_IMPOSSIBLE_TPOT_MS = 0.05  # 20,000 tokens a second for one user
SHOW_REASONING = "Have the server stream its reasoning, or start it without a reasoning parser."
UNBUFFER = "Measure the engine directly, or turn buffering off in the proxy (in nginx, proxy_buffering off)."


def check_summary(point: Point) -> Point:
    """For another tool's point, or one of an older release: only its summary can be checked."""
    if point.hidden_tokens_total is not None or point.unknown_metrics or point.tpot_ms.mean is None:
        return point
    tokens_per_answer = (point.output_tokens_total or 0) / (point.completed or 1)
    if tokens_per_answer > 2 and point.tpot_ms.mean < _IMPOSSIBLE_TPOT_MS and (point.ttft_ms.mean or 0) > 1:
        message = (
            f"a TPOT of {point.tpot_ms.mean:.2g} ms means that each answer arrived all at once, so a proxy or gateway "
            f"held the stream back. TPOT and ITL are unknown, and TTFT includes the hold. {UNBUFFER}"
        )
        return withhold(point, ("tpot", "itl"), Caution(Code.BUFFERED, message))
    return point


def with_caution(point: Point, caution: Caution) -> Point:
    return replace(point, cautions=(*point.cautions, caution))


def withhold(point: Point, metrics: tuple[str, ...], caution: Caution) -> Point:
    """Makes these latencies unknown in the point, and in any verdict that it already has."""
    unknown = tuple(dict.fromkeys([*point.unknown_metrics, *metrics]))
    blank = {f"{metric}_ms": Stats() for metric in metrics}
    blank_in_parts = {name: stats for name, stats in blank.items() if name != "itl_ms"}
    point = replace(
        with_caution(point, caution),
        **blank,
        e2e_from_arrival_ms=Stats() if "e2e" in metrics else point.e2e_from_arrival_ms,
        user_tps=None if "tpot" in metrics else point.user_tps,
        parts=tuple(replace(part, **blank_in_parts) for part in point.parts),
        unknown_metrics=unknown,
    )
    void = [check for check in point.slo_checks if any(f"{metric}<" in check.limit for metric in metrics)]
    if not void:
        return point
    checks = tuple(LimitCheck(check.limit, None) if check in void else check for check in point.slo_checks)
    missed = any(check.met is False for check in checks)
    return replace(point, slo_checks=checks, slo_met=False if missed else None, goodput_rps=None)
