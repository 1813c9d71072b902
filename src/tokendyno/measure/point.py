"""Measures one point: warm-up, the timed requests, and their figures."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from tokendyno.analysis.client_health import client_bound_reason
from tokendyno.analysis.metrics import failures, latencies, summarise
from tokendyno.analysis.objectives import judge
from tokendyno.core.progress import Progress
from tokendyno.core.quantities import Profile
from tokendyno.core.results import Point
from tokendyno.core.samples import Fault, Sample
from tokendyno.measure.server_gauges import server_load
from tokendyno.measure.target import Batch, Target
from tokendyno.wire.closed_loop import Outcome, Tally

OUT_OF_TIME = "--max-time ran out"
LOST_SERVER = "the server stopped answering"


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def measure_point(
    target: Target,
    profile: Profile,
    concurrency: int,
    repeat: int,
    resumes: int,
    progress: Progress,
    on_tick: Callable[[Tally, bool], None],
) -> tuple[Point, list[Sample]]:
    """`on_tick` also hears whether this is the warm-up."""
    settings = target.settings
    key = [concurrency, repeat, resumes]  # a resumed point must not send what its first try left in the cache
    warmup = (concurrency if settings.warmup is None else settings.warmup) - target.checks_sent
    target.checks_sent = 0  # the check was part of the first warm-up
    if warmup > 0:
        batch = Batch(profile, min(concurrency, warmup), warmup, key, warming_up=True)
        for failure in failures(target.send(batch, lambda tally: on_tick(tally, True))[0].samples):
            progress.say(f"In the warm-up: {failure}")

    started_at = timestamp()
    batch = Batch(profile, concurrency, settings.requests_at(concurrency), key, settings.duration_s)
    outcome, gauges = target.send(batch, lambda tally: on_tick(tally, False))
    point = summarise(outcome.samples, concurrency)
    bound = client_bound_reason(point, outcome.client, outcome.samples)
    point = replace(
        point,
        repeat=repeat,
        started_at=started_at,
        client=outcome.client,
        server=server_load(gauges),
        client_bound=bound is not None,
        client_bound_reason=bound,
        incomplete_reason=_incomplete_reason(outcome, point, target, batch),
    )
    if point.completed:
        target.profiles_answered.add(profile)
    return judge(point, latencies(outcome.samples), settings.slo) if settings.slo else point, outcome.samples


def _incomplete_reason(outcome: Outcome, point: Point, target: Target, batch: Batch) -> str | None:
    if outcome.out_of_time:
        return OUT_OF_TIME
    if outcome.lost_server or (point.failed and not target.route.is_reachable()):
        return LOST_SERVER
    if point.completed or batch.profile not in target.profiles_answered:
        return None
    # Nothing succeeded. Was that this level's load, or is the engine gone behind its open port?
    if target.settings.warmup == 0:
        return LOST_SERVER if all(failure.reason == Fault.TIMEOUT for failure in point.errors) else None
    lone = target.send(Batch(batch.profile, 1, 1, [*batch.key, 1], warming_up=True))[0].samples
    return LOST_SERVER if lone and lone[0].error and lone[0].status != 429 else None
