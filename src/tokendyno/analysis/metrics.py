"""From the samples of one point to its figures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tokendyno.analysis.levels import total
from tokendyno.core.results import Failures, Point, Stats
from tokendyno.core.samples import LATENCY_COLUMNS, Floats, Latencies, Sample, floats


def summarise(samples: Sequence[Sample], concurrency: int) -> Point:
    """Failed requests count in `failed` and in the duration, and in nothing else."""
    completed = [sample for sample in samples if not sample.error]
    duration_s = max(s.end_s for s in samples) - min(s.start_s for s in samples) if samples else 0.0
    output_tokens = total(sample.output_tokens for sample in completed) or 0
    by_metric = latencies(samples)
    tpot = stats(by_metric["tpot"])
    return Point(
        concurrency=concurrency,
        completed=len(completed),
        failed=len(samples) - len(completed),
        duration_s=duration_s,
        input_tokens_total=total(sample.input_tokens for sample in completed) or 0,
        output_tokens_total=output_tokens,
        output_tps=output_tokens / duration_s if completed else 0.0,
        steady_output_tps=_steady_output_tps(completed, last_write_s=max((s.start_s for s in samples), default=0)),
        request_rps=len(completed) / duration_s if completed else 0.0,
        mean_in_flight=sum(s.end_s - s.start_s for s in samples) / duration_s if duration_s else None,
        user_tps=1000 / tpot.mean if tpot.mean else None,
        ttft_ms=stats(by_metric["ttft"]),
        ttfv_ms=stats(by_metric["ttfv"]),
        tpot_ms=tpot,
        itl_ms=stats(np.concatenate([np.empty(0), *(np.diff(sample.token_ms) for sample in completed)])),
        e2e_ms=stats(by_metric["e2e"]),
        lag_ms=stats(floats(sample.lag_ms for sample in samples)),
        connect_ms=stats(floats(sample.connect_ms for sample in samples)),
        tokens_from="+".join(sorted({sample.tokens_from for sample in completed if sample.tokens_from})) or None,
        text_tokens_total=total(sample.text_tokens for sample in completed),
        cached_tokens_total=total(sample.cached_tokens for sample in completed),
        reasoning_tokens_total=total(sample.reasoning_tokens for sample in completed),
        errors=failures(samples),
        reconnects=sum(sample.reconnects for sample in samples),
    )


def latencies(samples: Sequence[Sample]) -> Latencies:
    completed = [sample for sample in samples if not sample.error]
    return {metric: floats(getattr(s, column) for s in completed) for metric, column in LATENCY_COLUMNS.items()}


def stats(values: Floats) -> Stats:
    values = values[~np.isnan(values)]
    if not len(values):
        return Stats()
    mean, std = float(values.mean()), float(values.std())
    return Stats(mean, std, *np.percentile(values, [50, 90, 95, 99], overwrite_input=True).tolist())


def failures(samples: Sequence[Sample]) -> tuple[Failures, ...]:
    first_messages = {sample.error: sample.error_message for sample in reversed(samples)}
    counts = Counter(sample.error for sample in samples if sample.error)
    return tuple(Failures(reason, count, first_messages[reason]) for reason, count in counts.most_common())


def tokens_between(sample: Sample, from_s: float, to_s: float) -> float:
    """Spreads a request's tokens evenly over its events."""
    times_s = sample.start_s + sample.token_ms / 1000
    before, until = np.searchsorted(times_s, [from_s, to_s], side="right")
    return float((sample.output_tokens or 0) * (until - before) / len(times_s))


def _steady_output_tps(completed: Sequence[Sample], last_write_s: float) -> float | None:
    """From the first refill of a slot to the last: equal requests move in waves, and this spans whole ones."""
    if not completed:
        return None
    from_s = min(sample.end_s for sample in completed)
    if last_write_s - from_s < min(sample.end_s - sample.start_s for sample in completed) / 2:
        return None
    return sum(tokens_between(sample, from_s, last_write_s) for sample in completed) / (last_write_s - from_s)
