"""Findings on how far the figures of a sweep can be trusted."""

import math
from collections.abc import Callable, Iterator

from tokendyno.analysis.levels import points_by_load
from tokendyno.core.findings import Code, Finding
from tokendyno.core.quantities import format_number
from tokendyno.core.results import OWN_TOOL, Point, Sweep
from tokendyno.core.samples import Fault

_LENGTH_TOLERANCE = 0.02
_CACHED_TOLERANCE = 0.05
_FULL_ENOUGH = 0.8  # three requests a stream keep 5/6 of them in flight, even through one queue
_LIKELY_TEMPLATE_TOKENS = 64
_OVERLOAD_LAG_MS = 1000
_UNLIKE_REPEATS = 1.2
_CHANCE_CACHED_TOKENS = 2  # random prompts may share a first word

Evidence = Callable[[Point, Sweep], str | None]


def validity_findings(sweep: Sweep) -> Iterator[Finding]:
    for point in sweep.points:
        where = f"At {point.load}" + (f" (repeat {point.repeat})" if point.repeat > 1 else "")
        if point.client_bound:
            message = (
                f"{where} the client was the limit: {point.client_bound_reason}. The point is left out of peaks and "
                "verdicts. Give the client an idle core, or a faster one."
            )
            yield point.load.finding(Code.CLIENT_BOUND, message)
        if point.incomplete_reason:
            message = (
                f"{where} the point is incomplete: {point.incomplete_reason}. It is left out of peaks and verdicts. "
                "--resume measures it again."
            )
            yield point.load.finding(Code.INCOMPLETE, message)
    yield from _unlike_repeats(sweep)
    rules: list[tuple[Code, Evidence]] = [
        (Code.HIDDEN_REASONING, _hidden_reasoning),
        (Code.LENGTH_MISMATCH, _input_mismatch),
        (Code.LENGTH_MISMATCH, _output_mismatch),
        (Code.CACHE_HITS, _cache_hits),
        (Code.OVERLOAD, _overload),
        (Code.FEW_SAMPLES, _few_samples),
        (Code.LONG_DRAIN, _long_drain),
    ]
    for code, rule in rules:
        yield from _once_for_sweep(code, rule, sweep)


def _unlike_repeats(sweep: Sweep) -> Iterator[Finding]:
    """At the highest such level, where configurations differ most."""
    for load, runs in reversed(points_by_load(sweep.points).items()):
        throughputs = [point.output_tps for point in runs if point.output_tps]
        if throughputs and max(throughputs) > _UNLIKE_REPEATS * min(throughputs):
            yield load.finding(
                Code.UNLIKE_REPEATS,
                f"At {load}, the repeats range from {format_number(min(throughputs))} to "
                f"{format_number(max(throughputs))} tok/s. If they are different configurations, tell them apart with "
                "--facts or --name-pattern.",
            )
            return


def _once_for_sweep(code: Code, rule: Evidence, sweep: Sweep) -> Iterator[Finding]:
    """These tend to hold at every level, so the first gives the evidence and the others are only named."""
    found = [(point.load, text) for point in sweep.points if point.completed and (text := rule(point, sweep))]
    if found:
        first, evidence = found[0]
        others = sorted({load for load, _ in found} - {first}, key=lambda load: load.order)
        also = f" (also at {', '.join(load.short for load in others)})" if others else ""
        yield first.finding(code, f"At {first}{also}, {evidence}")


def _mean_unless_as_asked(total: int | None, asked: int | None, point: Point, sweep: Sweep) -> float | None:
    if sweep.workload.lengths != "fixed" or total is None or not asked or not point.completed:
        return None
    return None if abs(total / point.completed - asked) <= _LENGTH_TOLERANCE * asked else total / point.completed


def _overload(point: Point, _: Sweep) -> str | None:
    if not point.rate or (point.lag_ms.mean or 0) < _OVERLOAD_LAG_MS:
        return None
    return (
        f"requests left {(point.lag_ms.mean or 0) / 1000:.1f} s late on average, so the rate was not held, and the "
        "latencies leave that wait out. Lower the rate."
    )


def _hidden_reasoning(point: Point, _: Sweep) -> str | None:
    if point.text_tokens_total is None or not point.output_tokens_total:
        return None
    if 2 * point.text_tokens_total >= point.output_tokens_total:
        return None
    return (
        f"only {point.text_tokens_total / point.output_tokens_total:.0%} of the billed tokens arrived as text, so TTFT "
        "includes thinking that was hidden, and TPOT is too low. Have the server stream its reasoning, or start it "
        "without a reasoning parser."
    )


def _input_mismatch(point: Point, sweep: Sweep) -> str | None:
    asked = sweep.workload.input_tokens
    if (seen := _mean_unless_as_asked(point.input_tokens_total, asked, point, sweep)) is None:
        return None
    return (
        f"the server counted {seen:,.1f} input tokens a request, where {asked:,} were asked. "
        "Give the model's own tokenizer with --tokenizer."
    )


def _output_mismatch(point: Point, sweep: Sweep) -> str | None:
    asked = sweep.workload.output_tokens
    if not asked or (seen := _mean_unless_as_asked(point.output_tokens_total, asked, point, sweep)) is None:
        return None
    cause = "does not force the length (ignore_eos)" if seen < asked else "does not keep to max_tokens"
    return (
        f"answers had {seen:,.1f} tokens, where {asked:,} were asked: the server {cause}. The figures count what "
        "arrived; compare them only with runs of like length."
    )


def _cache_hits(point: Point, sweep: Sweep) -> str | None:
    if point.cached_tokens_total is None or not point.input_tokens_total or not point.completed:
        return None
    template = sweep.workload.template_tokens
    if template is None:
        template = min(_LIKELY_TEMPLATE_TOKENS, point.input_tokens_total // point.completed // 2)
    shared = template + sweep.workload.shared_prefix_tokens
    unexpected = point.cached_tokens_total - (shared + _CHANCE_CACHED_TOKENS) * point.completed
    if unexpected <= max(0, _CACHED_TOLERANCE * (point.input_tokens_total - shared * point.completed)):
        return None
    return (
        f"a prefix cache served {point.cached_tokens_total / point.input_tokens_total:.0%} of the input of a workload "
        "meant to be cold, so TTFT is too low. Flush the server's cache, or use a seed that it has not seen."
    )


def _long_drain(point: Point, _: Sweep) -> str | None:
    if not (point.trusted and point.mean_in_flight and point.concurrency):
        return None
    if point.mean_in_flight >= _FULL_ENOUGH * point.concurrency:
        return None
    stalled = any(failure.reason == Fault.TIMEOUT for failure in point.errors)
    cause = "a stalled stream. Lower --timeout" if stalled else "its last requests. Send three or more a stream"
    return (
        f"only {point.mean_in_flight:.1f} requests were in flight on average, so throughput may be too low, and a dip "
        f"or plateau there false. The point waited for {cause}."
    )


def _few_samples(point: Point, sweep: Sweep) -> str | None:
    if not sweep.slo:
        return None
    shares = [
        int(limit.statistic[1:]) / 100 if limit.statistic else sweep.slo.attainment
        for limit in sweep.slo.limits
        if limit.statistic != "mean"
    ]
    share = max((share for share in shares if share < 1), default=0)
    needed = math.ceil(round(1 / (1 - share), 6))  # so that at least one request lies beyond the percentile
    if (point.completed or 0) >= needed:
        return None
    return f"{point.completed} requests are too few to show that {100 * share:g}% meet the SLO. " + (
        f"Use --min-requests {needed}." if sweep.tool == OWN_TOOL else f"Measure {needed} or more."
    )
