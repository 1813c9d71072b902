"""Whether the client, and not the server, set a point's figures."""

from collections.abc import Sequence

import numpy as np

from tokendyno.core.results import ClientLoad, Point
from tokendyno.core.samples import Sample

_BUSY_CPU_SHARE = 0.9
_SHORTEST_CPU_WINDOW_S = 0.25
_BEND = 0.05
_HARMLESS_LAG_MS = 2.0  # these two are within an ordinary scheduler's jitter
_HARMLESS_DELAY_MS = 5.0


def client_bound_reason(point: Point, client: ClientLoad, samples: Sequence[Sample]) -> str | None:
    first_ms = point.ttft_ms.p50 or point.e2e_ms.p50
    if first_ms is None or point.e2e_ms.mean is None:
        return None
    if client.cpu_share > _BUSY_CPU_SHARE and (point.duration_s or 0) > _SHORTEST_CPU_WINDOW_S:
        return f"it used {client.cpu_share:.0%} of a core"
    # A late refill leaves a slot empty for part of a request. A late arrival counts against its first token.
    lag, against_ms = (client.send_lag_ms, first_ms) if client.send_lag_ms else (point.lag_ms, point.e2e_ms.mean)
    if (lag.mean or 0.0) > max(_HARMLESS_LAG_MS, _BEND * against_ms):
        return f"it sent requests {lag.mean:.1f} ms late on average, against a latency of {against_ms:.0f} ms"
    delay_ms = client.read_delay_p95_ms
    if client.kernel_timestamps:
        # A late read keeps its true time, unless a later event joined it. Servers batch too, so both must hold.
        bent = delay_ms > max(_HARMLESS_DELAY_MS, (point.tpot_ms.p50 or 0.0) / 2) and _merged_share(samples) > _BEND
    else:
        bent = delay_ms > max(_HARMLESS_DELAY_MS, _BEND * first_ms)
    return f"it read 5% of the stream {delay_ms:.0f} ms or more after it arrived" if bent else None


def _merged_share(samples: Sequence[Sample]) -> float:
    merged = sum(int(np.count_nonzero(sample.gaps_ms == 0)) for sample in samples)
    return merged / sum(len(sample.token_ms) for sample in samples)
