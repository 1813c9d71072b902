"""Whether the client's own delays distorted a point, judged against the figures and limits that they could change."""

from msgspec.structs import replace

from tokendyno.analysis import client_pauses
from tokendyno.analysis.client_delays import TOLERANCE, distorts, is_beyond_jitter, lesser_caution
from tokendyno.analysis.late_first_tokens import check_ttft_percentiles, mean_ttft_error_ms
from tokendyno.analysis.metrics import latencies, latencies_from_write
from tokendyno.analysis.objectives import judge
from tokendyno.analysis.samples.columns import Samples
from tokendyno.analysis.samples.store import AnySamples, as_columns
from tokendyno.analysis.withholding import with_caution, withhold
from tokendyno.core.results import ClientLoad, Point, Stats
from tokendyno.core.samples import FROM_ARRIVAL
from tokendyno.core.slo import Slo

_BUSY_CPU_SHARE = 0.9
_SHORTEST_CPU_WINDOW_S = 0.25
_HARMLESS_LAG_MS = 2.0  # within an ordinary scheduler's jitter
_HARMLESS_ARRIVAL_SHIFT_MS = 25.0  # about one step of an engine, so its batches stay as they would have been


def check_client(point: Point, samples: AnySamples, slo: Slo | None) -> Point:
    """Marks the point if its throughput, TTFT or verdict is wrong. A lesser effect gets a warning."""
    client = point.client
    completed = as_columns(samples).completed
    if not client or not completed:
        return point
    if client.kernel_timestamps:  # then a late read keeps its true time, unless it holds several events
        client = replace(client, stretched_gaps=min(client.stretched_gaps, completed.stored.gaps.zeros))
        point = replace(point, client=client)
    if point.open_loop:
        reason = _late_arrivals(point, client.send_lag_ms or Stats(), completed, slo)
    else:
        reason = _late_refills(point)
    if reason := reason or _late_reads(point, client, completed, slo):
        # A queue that builds up in the client says nothing about the server.
        growth_rps = None if point.concurrency else point.queue_growth_rps
        return replace(point, client_bound=True, client_bound_reason=reason, queue_growth_rps=growth_rps)
    point = _with_lesser_effects(point, client, completed)
    point = _with_some_late_arrivals(point, client, slo)
    point = client_pauses.check_percentiles(point, completed.stored.gaps)
    return client_pauses.check_limits(point, latencies(completed), slo) if slo else point


def _with_lesser_effects(point: Point, client: ClientLoad, completed: Samples) -> Point:
    """Adds a warning for client delays that leave the point's throughput and its verdict as they are."""
    effects = []
    error_ms = mean_ttft_error_ms(point, client, completed)
    if distorts(error_ms, _first_ms(point)):
        effects.append(f"TTFT may be {error_ms:.0f} ms too high, which is small against the SLO")
    else:
        point = check_ttft_percentiles(point, client, completed)
    loses_itl = _gaps_are_distorted(point, client, completed)
    if loses_itl:
        effects.append("ITL is unknown")
    if not effects:
        return point
    cause = f"the client read 5% of the stream {client.read_delay_p95_ms:.0f} ms or more after it arrived"
    caution = lesser_caution(f"{cause}, so {', and '.join(effects)}")
    return withhold(point, ("itl",) if loses_itl else (), caution)


def _with_some_late_arrivals(point: Point, client: ClientLoad, slo: Slo | None) -> Point:
    """They change no figure from the write, but a limit that is given later counts them."""
    lag_ms = (client.send_lag_ms or Stats()).p99 or 0
    if lag_ms <= max(_HARMLESS_ARRIVAL_SHIFT_MS, TOLERANCE * max(_first_ms(point), _tightest_limit_ms(slo))):
        return point
    effect = "A limit on TTFT or E2E counts that wait, and may be missed for that reason alone"
    cause = f"the client sent 1% of the requests {lag_ms:.0f} ms or more late"
    return with_caution(point, lesser_caution(f"{cause}. {effect}"))


def _first_ms(point: Point) -> float:
    return point.ttft_ms.p50 or point.e2e_ms.p50 or 0


def _tightest_limit_ms(slo: Slo | None) -> float:
    """The lowest limit that a late send or a late first read counts against. Zero if there is none."""
    return min((limit.ms for limit in slo.limits if limit.metric in FROM_ARRIVAL), default=0) if slo else 0


def _late_refills(point: Point) -> str | None:
    """In a closed loop, a slot stands empty until it is refilled, and that lowers throughput."""
    lag_ms = point.lag_ms.mean or 0
    e2e_ms = point.e2e_ms.mean
    if e2e_ms and lag_ms > max(_HARMLESS_LAG_MS, TOLERANCE * e2e_ms):
        return f"it sent requests {lag_ms:.1f} ms late on average, against a latency of {e2e_ms:.0f} ms"
    return None


def _late_arrivals(point: Point, lag: Stats, completed: Samples, slo: Slo | None) -> str | None:
    """In an open loop, TTFT and TPOT run from the write, so lateness matters if it changes the load or a verdict."""
    mean_ms = lag.mean or 0
    p99_ms = lag.p99 or 0
    if p99_ms <= _HARMLESS_LAG_MS:
        return None
    limit_ms = _tightest_limit_ms(slo)
    shifts_arrivals = mean_ms > max(_HARMLESS_ARRIVAL_SHIFT_MS, TOLERANCE * max(point.e2e_ms.mean or 0, limit_ms))
    lowers_rate = mean_ms > max(_HARMLESS_LAG_MS, TOLERANCE / 2 * 1000 * (point.duration_s or 0))
    if (shifts_arrivals or lowers_rate) and mean_ms > _HARMLESS_LAG_MS:
        return f"it sent requests {mean_ms:.1f} ms late on average"
    if slo and p99_ms > TOLERANCE * limit_ms > 0 and _lag_decides(point, completed, slo, p99_ms):
        return f"it sent 1% of the requests {p99_ms:.0f} ms or more late, and the SLO is missed only because of that"
    return None


def _lag_decides(point: Point, completed: Samples, slo: Slo, lag_p99_ms: float) -> bool:
    if point.concurrency and (point.wait_ms.p99 or 0) > 2 * lag_p99_ms:
        return False  # most of the wait was under the cap, and is part of the load
    if judge(point, latencies(completed), slo).slo_met is not False:
        return False
    sent_on_time = replace(point, wait_ms=Stats())
    return bool(judge(sent_on_time, latencies_from_write(completed), slo).slo_met)


def _late_reads(point: Point, client: ClientLoad, completed: Samples, slo: Slo | None) -> str | None:
    delay_ms = client.read_delay_p95_ms
    is_saturated = client.cpu_share > _BUSY_CPU_SHARE and (point.duration_s or 0) > _SHORTEST_CPU_WINDOW_S
    # So far behind, the sockets may fill up and slow the server down.
    if is_saturated and distorts(delay_ms, point.e2e_ms.mean or 0):
        return f"it used {client.cpu_share:.0%} of a core"
    decided_ms = max(_first_ms(point), _tightest_limit_ms(slo))
    if distorts(mean_ttft_error_ms(point, client, completed), decided_ms):
        return f"it read 5% of the stream {delay_ms:.0f} ms or more after it arrived"
    return None


def _gaps_are_distorted(point: Point, client: ClientLoad, completed: Samples) -> bool:
    """Servers send events together too, so with kernel timestamps the reads must be both late and shared."""
    delay_ms = client.read_delay_p95_ms
    if point.itl_ms.mean is None or not is_beyond_jitter(delay_ms) or delay_ms <= point.itl_ms.mean / 2:
        return False
    shared = completed.stored.gaps.zeros
    return not client.kernel_timestamps or shared > TOLERANCE * (completed.total("events") or 0)
