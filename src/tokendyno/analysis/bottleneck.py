"""What the server's own gauges say about why it stopped scaling."""

import math
from collections.abc import Sequence

from tokendyno.core.findings import Code, Finding
from tokendyno.core.results import Point

_FEWEST_READINGS = 3
_STANDING_QUEUE_SHARE = 0.4
_FULL_KV = 0.9
_THROTTLED_SHARE = 0.2


def bottleneck_findings(points: Sequence[Point], request_limit: float | None) -> list[Finding]:
    """Each cause once, at the lowest level that shows it."""
    found: dict[Code, Finding] = {}
    for point in sorted(points, key=lambda point: point.load.order):
        if point.trusted:
            for finding in filter(None, [_preempted(point) or _bottleneck(point, request_limit), _throttled(point)]):
                found.setdefault(finding.code, finding)
    return list(found.values())


def _preempted(point: Point) -> Finding | None:
    if not (point.server and point.server.preemptions):
        return None
    return point.load.finding(
        Code.KV_FULL,
        f"At {point.load} the KV cache ran out, and preemptions came to {point.server.preemptions:,}: each "
        "is a prefill done twice. More memory, an FP8 cache or more GPUs would admit more.",
    )


def _throttled(point: Point) -> Finding | None:
    if not point.gpu or (point.gpu.throttled_share or 0) < _THROTTLED_SHARE:
        return None
    capped = point.gpu.throttle_reasons == ("power cap",)
    return point.load.finding(
        Code.THROTTLED,
        f"At {point.load} a GPU was held back at {point.gpu.throttled_share:.0%} of the readings, by "
        f"{' and '.join(point.gpu.throttle_reasons)}. "
        + ("The figures hold for this power limit." if capped else "Check its cooling and power supply."),
    )


def _bottleneck(point: Point, request_limit: float | None) -> Finding | None:
    server = point.server
    if not server or server.readings < _FEWEST_READINGS or server.queued_share < _STANDING_QUEUE_SHARE:
        return None
    running, kv_use = server.running_max, server.kv_use_max or 0.0
    at_limit = running >= request_limit if request_limit else (server.running_at_max_share or 0) >= 0.5
    held_back = 0 < running < (point.concurrency or math.inf)
    if held_back and (kv_use >= _FULL_KV or kv_use * (1 + 1 / running) > 1):  # no room for one more
        code = Code.KV_FULL
        cause = f"the KV cache was {kv_use:.0%} full. More memory, an FP8 cache or more GPUs would admit more."
    elif held_back and at_limit:
        code = Code.REQUEST_LIMIT
        cause = (
            f"it never ran more than {server.running_max:g}. Raise its limit (--max-num-seqs, "
            "--max-running-requests or --parallel)."
        )
    else:
        code = Code.PREFILL_QUEUE
        cause = "it had room for them, so they waited for prefill. Shorter prompts or more prefill capacity would help."
    waiting = server.waiting_median or 0
    message = f"At {point.load} the server's queue held about {waiting:.0f}, and {cause}"
    return point.load.finding(code, message)
