"""From the samples of one point to its figures."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from tokendyno.analysis.images import with_images
from tokendyno.analysis.overload import queue_growth_rps
from tokendyno.analysis.prefix_cache import block_tokens
from tokendyno.analysis.samples.columns import Samples
from tokendyno.analysis.samples.store import AnySamples, as_columns
from tokendyno.analysis.sessions import FullLoad, has_sessions, session_figures
from tokendyno.core.load import Load
from tokendyno.core.results import Failures, Point, Stats
from tokendyno.core.samples import FROM_ARRIVAL, LATENCY_COLUMNS, Floats, Latencies, LatenciesOnDemand, as_judged
from tokendyno.core.slo import PERCENTS


def summarise(samples: AnySamples, load: Load, steady: bool = True, full_for_s: float | None = None) -> Point:
    """Failed requests count in `failed` and in the duration, and in nothing else. A ramp or trace is not `steady`.

    `full_for_s` is for how long a closed loop kept every slot filled, where that time ended it.
    """
    samples = as_columns(samples)
    completed = samples.completed
    last_end_s = float(samples["end_s"].max()) if samples else 0.0
    duration_s = last_end_s - float(samples["start_s"].min()) if samples else 0.0
    full = FullLoad(load.concurrency, full_for_s) if full_for_s and load.concurrency and has_sessions(samples) else None
    if full:  # all sessions may be in a pause at its start or its end
        duration_s = max(full.seconds, last_end_s)
    output_tokens = completed.total("output_tokens") or 0
    input_tokens = completed.total("input_tokens") or 0
    tpot = stats(completed["tpot_ms"])
    reusable_tokens = _total_if_all_known(completed, "reusable_tokens")
    point = Point(
        concurrency=load.concurrency,
        rate=load.rate,
        completed=len(completed),
        failed=len(samples) - len(completed),
        duration_s=duration_s,
        input_tokens_total=input_tokens,
        output_tokens_total=output_tokens,
        output_tps=output_tokens / duration_s if completed else 0.0,
        steady_output_tps=_steady_output_tps(completed, float(samples["start_s"].max())) if completed else None,
        request_rps=len(completed) / duration_s if completed else 0.0,
        mean_in_flight=float(_seconds_taken(samples).sum()) / duration_s if duration_s else None,
        user_tps=1000 / tpot.mean if tpot.mean else None,
        ttft_ms=stats(completed["ttft_ms"]),
        ttfv_ms=stats(completed["ttfv_ms"]),
        tpot_ms=tpot,
        itl_ms=samples.stored.gaps.stats(completed.token_times_as_stored()),
        e2e_ms=stats(completed["e2e_ms"]),
        lag_ms=stats(samples["lag_ms"]),
        connect_ms=stats(samples["connect_ms"]),
        tokens_from="+".join(sorted(completed.labels("tokens_from"))) or None,
        text_tokens_total=completed.total("text_tokens"),
        cached_tokens_total=completed.total("cached_tokens"),
        reasoning_tokens_total=completed.total("reasoning_tokens"),
        hidden_tokens_total=completed.total("hidden_tokens"),
        ttfv_requests=int(completed.has("ttfv_ms").sum()),
        errors=failures(samples),
        reconnects=samples.total("reconnects") or 0,
        input_tps=input_tokens / duration_s if input_tokens else None,
        tokens_per_event=_tokens_per_event(completed),
        asked_input_tokens_total=_total_if_all_known(completed, "asked_input_tokens"),
        asked_output_tokens_total=_total_if_all_known(completed, "asked_output_tokens"),
        rate_limited=int((samples["status"] == 429).sum()),
        e2e_user_tps=e2e_user_tps(completed["e2e_ms"], completed["output_tokens"]),
        sessions=session_figures(samples, duration_s, full),
        cache_block_tokens=block_tokens(map(int, np.unique(completed.or_zero("cached_tokens")))),
    )
    if reusable_tokens is not None and input_tokens:
        point = replace(point, ideal_cached_share=min(1.0, reusable_tokens / input_tokens))
    point = with_images(point, completed)
    if samples.first().has("wait_ms").any():
        point = _with_arrivals(point, samples, steady)
    if audio_s := float(completed.or_zero("audio_s").sum()):
        factors = completed["e2e_ms"] / 1000 / completed["audio_s"]
        point = replace(point, audio_s_total=audio_s, rtfx=audio_s / duration_s, real_time_factor=stats(factors).mean)
    return point


def _with_arrivals(point: Point, samples: Samples, steady: bool) -> Point:
    first_turns = samples.first_turns()
    judged = latencies(samples)
    span_s = float(np.ptp(first_turns["start_s"])) if first_turns else 0.0
    from_arrival: dict[str, Any] = {f"{m}_from_arrival_ms": stats(judged[m]) for m in FROM_ARRIVAL if m in judged}
    return replace(
        point,
        sent_rps=(len(first_turns) - 1) / span_s if span_s else None,
        wait_ms=stats(samples["wait_ms"]),
        queue_growth_rps=queue_growth_rps(first_turns, steady, capped=bool(point.concurrency)),
        **from_arrival,
    )


def e2e_user_tps(e2e_ms: Floats, output_tokens: Floats) -> float | None:
    """InferenceX's measure of speed. Nine requests in ten are at least this fast, with their wait for a first token."""
    ms_a_token = np.divide(e2e_ms, output_tokens, out=np.full(len(e2e_ms), np.nan), where=output_tokens > 0)
    del e2e_ms, output_tokens  # they may be large
    p90_ms = stats(ms_a_token).p90
    return 1000 / p90_ms if p90_ms else None


def latencies(samples: AnySamples) -> Latencies:
    """The completed requests' latencies as an SLO counts them, with any wait before the request was sent."""
    return as_judged(as_columns(samples).completed.__getitem__)


def latencies_from_write(completed: Samples) -> Latencies:
    return LatenciesOnDemand(LATENCY_COLUMNS, lambda metric: completed[LATENCY_COLUMNS[metric]])


def _total_if_all_known(samples: Samples, name: str) -> int | None:
    return samples.total(name) if samples.has(name).all() else None


def _seconds_taken(samples: Samples) -> Floats:
    return samples["end_s"] - samples["start_s"]


def _tokens_per_event(completed: Samples) -> float | None:
    """The mean number of tokens in a streamed event. Unknown where the count came from the events."""
    counted = completed.where((completed["streamed"] == 1) & ~completed.is_labelled("tokens_from", "estimate"))
    has_text_count = counted["text_tokens"] > 0
    tokens = counted.where(has_text_count).total("text_tokens") or 0
    tokens += counted.where(~has_text_count).total("output_tokens") or 0
    return tokens / (counted.total("events") or 1) if tokens else None


def stats(values: Floats) -> Stats:
    values = values[~np.isnan(values)]
    if not len(values):
        return Stats()
    mean, std = float(values.mean()), float(values.std())
    return Stats(mean, std, *np.percentile(values, PERCENTS, overwrite_input=True).tolist())


def failures(samples: AnySamples) -> tuple[Failures, ...]:
    """The commonest reason first, each with its first message."""
    samples = as_columns(samples)
    found = []
    for reason in samples.labels("error"):
        failed = samples.where(samples.is_labelled("error", reason))
        found.append(Failures(reason, len(failed), next(failed.each_text()).error_message))
    return tuple(sorted(found, key=lambda each: -each.count))


def tokens_between(completed: Samples, from_s: float, to_s: float) -> float:
    """Spreads each request's tokens evenly over its events."""
    is_inside = completed["start_s"] > from_s
    is_inside &= completed["last_event_ms"] / 1000 + completed["start_s"] <= to_s
    tokens = float(completed.where(is_inside).total("output_tokens") or 0)
    for block in completed.where(~is_inside).blocks_of_events():
        times_ms, ends = block.token_times()
        events = np.diff(ends, prepend=0)
        times_s = np.repeat(block["start_s"], events) + times_ms / 1000
        outside = np.flatnonzero((times_s <= from_s) | (times_s > to_s))
        events_outside = np.diff(np.searchsorted(outside, ends), prepend=0)
        tokens += float((block.or_zero("output_tokens") * (events - events_outside) / events).sum())
    return tokens


def _steady_output_tps(completed: Samples, last_write_s: float) -> float | None:
    """From the first refill of a slot to the last: equal requests move in waves, and this spans whole ones."""
    from_s = float(completed["end_s"].min())
    if last_write_s - from_s < _seconds_taken(completed).min() / 2:
        return None
    return tokens_between(completed, from_s, last_write_s) / (last_write_s - from_s)
