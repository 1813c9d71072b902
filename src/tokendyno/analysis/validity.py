"""Findings on how far the figures of a sweep can be trusted."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial

from tokendyno.analysis.capacity import backlog_s
from tokendyno.analysis.images import text_input_tokens, uncounted_images
from tokendyno.analysis.levels import points_by_load
from tokendyno.analysis.prefix_cache import cache_off, cache_thrashing, hits_above_ideal
from tokendyno.analysis.withholding import SHOW_REASONING
from tokendyno.core.findings import Code, Finding
from tokendyno.core.load import Load
from tokendyno.core.quantities import format_number, format_seconds
from tokendyno.core.results import LOST_SERVER, OWN_TOOL, Point, Sessions, Sweep
from tokendyno.core.samples import Fault
from tokendyno.core.setup import number_fact

_LENGTH_TOLERANCE = 0.02
_CUT_PROMPT_SHARE = 0.8
_CACHED_TOLERANCE = 0.05
_FULL_ENOUGH = 0.8  # three requests a stream keep 5/6 of them in flight, even through one queue
_LIKELY_TEMPLATE_TOKENS = 64
_OVERLOAD_LAG_MS = 1000
_STEADY_AFTER_REQUESTS = 3  # arrivals must last this many times as long as a request
_REPEAT_SPREAD = 1.2
_LENGTH_SPREAD = 1.2
_CHANCE_CACHED_TOKENS = 2  # random prompts may share a first word
_HIDDEN_SHARE = 0.1  # of the output
_FEWEST_HIDDEN = 3  # tokens a request
_MOST_ANSWERS_BEGAN = 0.9
_FROM_CAUTIONS = (Code.BUFFERED, Code.TPOT_UNKNOWN, Code.COUNT_MISMATCH)
_ALSO_AT = re.compile(r" \(also at ((?:[^()]|\(cap \d+\))+)\)")

Evidence = Callable[[Point, Sweep], str | None]


def validity_findings(sweep: Sweep) -> Iterator[Finding]:
    for point in sweep.points:
        where = f"At {point.load}" + (f" (repeat {point.repeat})" if point.repeat > 1 else "")
        if point.client_bound:
            message = (
                f"{where} the client was the limit: {point.client_bound_reason}. The point is left out of peaks and "
                "verdicts. Give the client more --workers, each with an idle core, and measure it again with "
                f"{'study --retry-failed' if sweep.launch else '--resume'}."
            )
            yield point.load.finding(Code.CLIENT_BOUND, message)
        for caution in point.cautions:
            if caution.code == Code.CLIENT_BOUND:  # which figures it affects differs from point to point
                yield point.load.finding(caution.code, f"{where}, {caution.message}")
        if point.incomplete_reason:
            message = (
                f"{where} the point is incomplete: {point.incomplete_reason}. It is left out of peaks and verdicts."
            )
            if sweep.origin != "imported":
                message += f" {'study --retry-failed' if sweep.launch else '--resume'} measures it again."
            yield point.load.finding(Code.INCOMPLETE, message)
    yield from _crash(sweep)
    yield from _inconsistent_repeats(sweep)
    yield from _inconsistent_lengths(sweep)
    rules: list[tuple[Code, Evidence]] = [
        *((code, partial(_caution, code)) for code in _FROM_CAUTIONS),
        (Code.HIDDEN_REASONING, _hidden_reasoning),
        (Code.LENGTH_MISMATCH, _input_mismatch),
        (Code.LENGTH_MISMATCH, lambda point, _: uncounted_images(point)),
        (Code.LENGTH_MISMATCH, _output_mismatch),
        (Code.CACHE_HITS, _cache_hits),
        (Code.CACHE_OFF, cache_off),
        (Code.CACHE_THRASHING, cache_thrashing),
        (Code.OVERLOAD, _overload),
        (Code.LOW_ACCURACY, _low_accuracy),
        (Code.RATE_LIMITED, _rate_limited),
        (Code.FEW_SAMPLES, _few_samples),
        (Code.FEW_SAMPLES, _few_answers_began),
        (Code.LONG_DRAIN, _long_drain),
        (Code.LONG_DRAIN, _few_live_sessions),
        (Code.LONG_DRAIN, _one_end_of_sessions),
        (Code.LONG_DRAIN, _short_arrivals),
    ]
    for code, rule in rules:
        yield from _once_for_sweep(code, rule, sweep)


def _crash(sweep: Sweep) -> Iterator[Finding]:
    """It has no level, since it bears on them all."""
    lost_at = [point.load for point in sweep.points if point.incomplete_reason == LOST_SERVER]
    crash = sweep.crash or (f"at {lost_at[0]}, it stopped answering" if lost_at else None)
    if crash:
        message = f"The server failed: {crash.rstrip('.')}. Find the cause before you rely on its other levels."
        yield Finding(code=Code.CRASHED, message=message)


def _inconsistent_repeats(sweep: Sweep) -> Iterator[Finding]:
    """Repeats whose throughput disagrees, at the highest such level, where configurations differ most."""
    for load, runs in reversed(points_by_load(sweep.points).items()):
        throughputs = [point.throughput for point in runs if point.throughput and not point.ended_early]
        if throughputs and max(throughputs) > _REPEAT_SPREAD * min(throughputs):
            yield load.finding(
                Code.UNLIKE_REPEATS,
                f"At {load}, the repeats range from {format_number(min(throughputs))} to "
                f"{format_number(max(throughputs))} tok/s. If they are different configurations, tell them apart with "
                "--facts or --name-pattern.",
            )
            return


def _inconsistent_lengths(sweep: Sweep) -> Iterator[Finding]:
    """Each level may send another part of a trace or a dataset."""
    points = [point for point in sweep.points if point.completed and point.trusted and not point.ended_early]
    varied = sweep.has_agents or {"trace", "dataset"} & sweep.workload.details.keys()
    if sweep.tool != OWN_TOOL or not varied or len(points) < 2:
        return
    fix = "Give each more sessions, with --duration." if sweep.has_agents else "Give each the same large --requests."
    for side in ("input", "output"):
        means = {point.load: (getattr(point, f"{side}_tokens_total") or 0) / (point.completed or 1) for point in points}
        shortest = min(means, key=means.__getitem__)
        longest = max(means, key=means.__getitem__)
        if means[longest] > _LENGTH_SPREAD * means[shortest]:
            others = ", ".join(load.short for load in means if load != shortest)
            yield shortest.finding(
                Code.LENGTH_MISMATCH,
                f"Lengths vary by level (also at {others}). "
                f"At {shortest} requests had {means[shortest]:,.0f} {side} tokens on average, and at {longest} "
                f"{means[longest]:,.0f}, so the levels differ in more than load. {fix}",
            )
            return


def _once_for_sweep(code: Code, rule: Evidence, sweep: Sweep) -> Iterator[Finding]:
    """These tend to hold at every level, so the first gives the evidence and the others are only named."""
    points = list(sweep.points)
    if sweep.settings.get("find_max"):
        points.sort(key=lambda point: point.load.order)
    found = []
    for point in points:
        if not point.completed and code not in (Code.RATE_LIMITED, Code.OVERLOAD):
            continue
        if text := rule(point, sweep):
            found.append((point.load, text))
    if found:
        first, evidence = found[0]
        others = sorted({load for load, _ in found} - {first}, key=lambda load: load.order)
        also = f" (also at {', '.join(load.short for load in others)})" if others else ""
        yield first.finding(code, f"At {first}{also}, {evidence}")


def levels_of_finding(finding: Finding) -> list[str]:
    """The finding's own level, and the others that `_once_for_sweep` names in its message."""
    also = _ALSO_AT.search(finding.message)
    others = also[1].split(", ") if also else []
    return [Load.of(finding).short, *others]


def _seen_and_asked(point: Point, sweep: Sweep, side: str) -> tuple[float, float] | None:
    """The mean lengths of the input or the output, if they differ."""
    total = text_input_tokens(point) if side == "input" else point.output_tokens_total
    if total is None or not point.completed:
        return None
    asked_total = getattr(point, f"asked_{side}_tokens_total")
    fixed = getattr(sweep.workload, f"{side}_tokens") if sweep.workload.lengths == "fixed" else None
    asked = asked_total / point.completed if asked_total else fixed
    if not asked:
        return None
    seen = total / point.completed
    return None if abs(seen - asked) <= _LENGTH_TOLERANCE * asked else (seen, asked)


def _overload(point: Point, _: Sweep) -> str | None:
    if point.queue_growth_rps:
        where = "under the cap, or in the server" if point.concurrency else "in the server"
        return (
            f"the queue {where} kept growing, by about {format_number(point.queue_growth_rps)} requests a second. "
            "Its latencies would rise with the length of the run. Lower the rate."
        )
    if (waited_s := backlog_s(point)) is not None:
        return (
            f"the server needed about {format_seconds(waited_s)} after the last arrival to work off its queue. "
            "Its latencies would rise with the length of the run. Lower the rate."
        )
    if point.open_loop or not point.rate or (point.lag_ms.mean or 0) < _OVERLOAD_LAG_MS:
        return None
    return (
        f"requests left {(point.lag_ms.mean or 0) / 1000:.1f} s late on average, so the rate was not held, and the "
        "latencies leave that wait out. Lower the rate."
    )


def _low_accuracy(point: Point, _: Sweep) -> str | None:
    if not (quality := point.quality) or not quality.missed:
        return None
    figures = quality.scores | {"tokens_per_sample": quality.tokens_per_sample or 0}
    missed = " and ".join(
        f"{name} is {figures[name]:.4g}, against {quality.reference[name]:.4g}" for name in quality.missed
    )
    return (
        f"{missed}. A score must reach {100 * (quality.target or 0):g}% of its reference, and the length stay within "
        "10%. Do not quote the speed without this."
    )


def _rate_limited(point: Point, _: Sweep) -> str | None:
    if not point.rate_limited:
        return None
    return (
        f"{point.rate_limited} of {(point.completed or 0) + (point.failed or 0)} requests were refused with a 429, "
        "so the figures show a quota, and not the server's speed. Lower the load, or have the quota raised."
    )


def _caution(code: Code, point: Point, _: Sweep) -> str | None:
    return next((caution.message for caution in point.cautions if caution.code == code), None)


def _hidden_reasoning(point: Point, sweep: Sweep) -> str | None:
    output = point.output_tokens_total
    hidden = point.hidden_tokens_total
    if point.text_tokens_total is None or not output:
        return None
    if hidden is None and 2 * point.text_tokens_total < output:  # its stream was not checked
        return (
            f"only {point.text_tokens_total / output:.0%} of the billed tokens arrived as text, so TTFT includes "
            f"thinking that was hidden, and TPOT is too low. {SHOW_REASONING}"
        )
    if hidden and hidden >= max(_HIDDEN_SHARE * output, _FEWEST_HIDDEN * (point.completed or 0)):
        return (
            f"{hidden / output:.0%} of the billed tokens were made before the first text and never sent, so TTFT "
            f"includes thinking that was hidden. TPOT leaves those tokens out. {SHOW_REASONING}"
        )
    return _caution(Code.HIDDEN_REASONING, point, sweep)


def _input_mismatch(point: Point, sweep: Sweep) -> str | None:
    if not (lengths := _seen_and_asked(point, sweep, "input")):
        return None
    seen, asked = lengths
    context = number_fact(sweep.setup, "context_length")
    if seen < _CUT_PROMPT_SHARE * asked or (context and seen <= context < asked):
        fix = "It seems to cut prompts short: raise its context size, or use a shorter --profile."
    else:
        fix = "Give the model's own tokenizer with --tokenizer."
    beside = " beside its images" if point.images_total else ""
    return f"the server counted {seen:,.1f} input tokens a request{beside}, where {asked:,.0f} were asked. {fix}"


def _output_mismatch(point: Point, sweep: Sweep) -> str | None:
    if not (lengths := _seen_and_asked(point, sweep, "output")):
        return None
    seen, asked = lengths
    context = number_fact(sweep.setup, "context_length")
    if seen > asked:
        cause = "does not keep to max_tokens"
    elif context and seen + (point.input_tokens_total or 0) / (point.completed or 1) >= 0.99 * context:
        cause = f"stops at its context of {context:,.0f} tokens"
    else:
        cause = "does not force the length (ignore_eos)"
    return (
        f"answers had {seen:,.1f} tokens, where {asked:,.0f} were asked: the server {cause}. The figures count what "
        "arrived; compare them only with runs of like length."
    )


def _cache_hits(point: Point, sweep: Sweep) -> str | None:
    if sweep.has_agents:
        return hits_above_ideal(point)
    if point.cached_tokens_total is None or not (point.input_tokens_total and point.completed and sweep.workload.cold):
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


def _long_drain(point: Point, sweep: Sweep) -> str | None:
    idle_by_design = point.open_loop or point.ended_early or "think_time" in sweep.workload.details
    if idle_by_design or point.sessions or not (point.trusted and point.mean_in_flight and point.concurrency):
        return None
    if point.mean_in_flight >= _FULL_ENOUGH * point.concurrency:
        return None
    stalled = any(failure.reason == Fault.TIMEOUT for failure in point.errors)
    cause = "a stalled stream. Lower --timeout" if stalled else "its last requests. Send three or more a stream"
    return (
        f"only {point.mean_in_flight:.1f} requests were in flight on average, so throughput may be too low, and a dip "
        f"or plateau there false. The point waited for {cause}."
    )


def _few_live_sessions(point: Point, _: Sweep) -> str | None:
    """A session is live during its pauses too."""
    if point.open_loop or point.ended_early or not (point.trusted and point.sessions and point.concurrency):
        return None
    if point.sessions.mean_live >= _FULL_ENOUGH * point.concurrency:
        return None
    return (
        f"only {point.sessions.mean_live:.1f} sessions were live on average, so throughput and latencies may be too "
        "low. The point waited for its last sessions or requests. Use a long --duration, and no --requests."
    )


def _one_end_of_sessions(point: Point, _: Sweep) -> str | None:
    position = point.sessions.mean_position if point.sessions else None
    if position is None or Sessions.is_even(position) or point.ended_early or not point.trusted:
        return None
    end, prompts = ("starts", "shorter") if position < 0.5 else ("ends", "longer")
    return (
        f"the point saw mostly the {end} of its sessions: the mean request was {position:.0%} of the way through. "
        f"Prompts are {prompts} there, and the figures of whole sessions are unknown. Use a longer --duration."
    )


def _short_arrivals(point: Point, _: Sweep) -> str | None:
    if not (point.trusted and point.rate and point.sent_rps and point.e2e_ms.mean):
        return None
    arrivals_s = ((point.completed or 0) + (point.failed or 0)) / point.sent_rps
    request_s = point.e2e_ms.mean / 1000
    noun = "requests"
    if sessions := point.sessions:
        arrivals_s = (sessions.finished + sessions.failed + sessions.cut_off) / point.sent_rps
        request_s = sessions.mean_duration_s or request_s
        noun = "sessions"
    if arrivals_s >= _STEADY_AFTER_REQUESTS * request_s or point.ended_early or point.queue_growth_rps:
        return None
    return (
        f"{noun} arrived for only {format_seconds(arrivals_s)}, and each took {format_seconds(request_s)}. The load "
        "did not settle, so throughput and latencies are too low, and an overload may not show. "
        f"Use --duration {format_seconds(math.ceil(10 * request_s))} or more."
    )


def _few_answers_began(point: Point, _: Sweep) -> str | None:
    if not point.ttfv_requests or point.ttfv_requests >= _MOST_ANSWERS_BEGAN * (point.completed or 0):
        return None
    return (
        f"only {point.ttfv_requests:,} of {point.completed:,} requests got to their answer, so TTFV rests on the "
        "quickest thinkers alone and is too low. Allow more output tokens."
    )


def _few_samples(point: Point, sweep: Sweep) -> str | None:
    if not sweep.slo or point.loadgen or (point.ended_early and not point.slo_met):
        return None
    share = sweep.slo.tail_share
    needed = sweep.slo.fewest_requests
    if (point.completed or 0) >= needed:
        return None
    by_default = sweep.tool == OWN_TOOL and not any(map(sweep.settings.get, ("requests", "duration", "trace")))
    fix = f"Use --min-requests {needed}." if by_default else f"Measure {needed} or more."
    if sweep.has_agents:  # --requests counts sessions
        fix = f"Measure {needed} or more, with a longer --duration or more sessions."
    return f"{point.completed} requests are too few to show that {100 * share:g}% meet the SLO. {fix}"
