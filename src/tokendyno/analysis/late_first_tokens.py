"""By how much late reads may have raised TTFT."""

import numpy as np

from tokendyno.analysis.client_delays import distorts, held_up, lesser_caution, most_stretch_ms
from tokendyno.analysis.metrics import stats
from tokendyno.analysis.samples.columns import Samples
from tokendyno.analysis.withholding import with_caution
from tokendyno.core.quantities import format_number
from tokendyno.core.results import ClientLoad, Point
from tokendyno.core.samples import Floats
from tokendyno.core.slo import PERCENTS


def mean_ttft_error_ms(point: Point, client: ClientLoad, completed: Samples) -> float:
    return float(_errors_ms(point, client, completed, client.read_delay_p95_ms).mean())


def check_ttft_percentiles(point: Point, client: ClientLoad, completed: Samples) -> Point:
    """A pause that is too rare to move the mean may still have made the highest TTFTs."""
    if not client.stretched_gaps or point.ttft_ms.p99 is None:
        return point
    errors_ms = _errors_ms(point, client, completed, most_stretch_ms(client))
    lowest_ms = completed["ttft_ms"].copy()
    doubtful = np.flatnonzero((errors_ms > 0) & (lowest_ms > 0))
    highest = doubtful[np.argsort(lowest_ms[doubtful])[-client.stretched_gaps :]]
    lowest_ms[highest] = np.maximum(0, lowest_ms[highest] - errors_ms[highest])
    at_best = stats(lowest_ms)
    for name in (f"p{percent}" for percent in reversed(PERCENTS)):
        best_ms, measured_ms = getattr(at_best, name), getattr(point.ttft_ms, name)
        if distorts(measured_ms - best_ms, measured_ms):
            effect = (
                f"which may have raised {name} TTFT from as little as {format_number(best_ms)} ms. "
                "A limit on TTFT may be missed for that reason alone"
            )
            return with_caution(point, lesser_caution(f"{held_up(client)}, {effect}"))
    return point


def _errors_ms(point: Point, client: ClientLoad, completed: Samples, delay_ms: float) -> Floats:
    """With kernel timestamps, a first token that is read late keeps its true time, unless later ones joined it."""
    if not client.kernel_timestamps:
        return np.full(len(completed), delay_ms)
    pace_ms = np.zeros(len(completed)) if "tpot" in point.unknown_metrics else completed.or_zero("tpot_ms")
    pace_ms[pace_ms == 0] = delay_ms
    joined = completed["first_events"] - 1
    joined[np.isnan(joined)] = 0
    errors_ms = np.multiply(joined, pace_ms, out=joined)
    return np.minimum(errors_ms, delay_ms, out=errors_ms)
