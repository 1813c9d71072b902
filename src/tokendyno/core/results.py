"""Points and sweeps. Field names are JSON keys and part of the run folder: add, with a default, but never rename."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from tokendyno.core.findings import Finding
from tokendyno.core.quantities import Profile
from tokendyno.core.setup import Setup
from tokendyno.core.slo import Slo

Origin = Literal["measured", "imported", "simulated", "predicted"]


class Stats(Struct, frozen=True):
    mean: float | None = None
    std: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None


class Failures(Struct, frozen=True):
    reason: str
    count: int
    message: str | None = None  # of the first

    def __str__(self) -> str:
        return f"{self.count} x {self.reason}" + (f" ({self.message})" if self.message else "")


class ClientLoad(Struct, frozen=True, kw_only=True):
    """How hard the client itself worked during a point."""

    kernel_timestamps: bool
    cpu_share: float
    read_delay_p50_ms: float
    read_delay_p95_ms: float
    read_delay_max_ms: float
    clock_steps: int = 0


class ServerLoad(Struct, frozen=True, kw_only=True):
    """The server's own gauges during a point."""

    readings: int
    running_max: float
    queued_share: float  # of the readings, those at which requests waited; the rest is over these alone
    waiting_median: float | None = None
    running_at_max_share: float | None = None
    kv_use_max: float | None = None


class LimitCheck(Struct, frozen=True):
    limit: str
    met: bool
    share_within: float | None = None  # for a limit on each request
    value_ms: float | None = None  # for a limit on a statistic


class Point(Struct, frozen=True, kw_only=True):
    """One run at one level of load."""

    concurrency: int
    rate: float | None = None
    repeat: int = 1
    started_at: str | None = None
    completed: int
    failed: int
    duration_s: float
    input_tokens_total: int
    output_tokens_total: int
    output_tps: float
    steady_output_tps: float | None = None
    request_rps: float
    mean_in_flight: float | None = None
    user_tps: float | None = None
    goodput_rps: float | None = None
    ttft_ms: Stats = Stats()
    ttfv_ms: Stats = Stats()
    tpot_ms: Stats = Stats()
    itl_ms: Stats = Stats()
    e2e_ms: Stats = Stats()
    lag_ms: Stats = Stats()
    connect_ms: Stats = Stats()
    slo_met: bool | None = None
    slo_checks: tuple[LimitCheck, ...] = ()
    tokens_from: str | None = None
    text_tokens_total: int | None = None
    cached_tokens_total: int | None = None
    reasoning_tokens_total: int | None = None
    errors: tuple[Failures, ...] = ()
    reconnects: int = 0
    client: ClientLoad | None = None
    server: ServerLoad | None = None
    client_bound: bool = False
    client_bound_reason: str | None = None
    incomplete_reason: str | None = None

    @property
    def trusted(self) -> bool:
        """Whether the point may count towards peaks and verdicts."""
        return not self.client_bound and self.incomplete_reason is None

    def latency(self, metric: str) -> Stats:
        stats: Stats = getattr(self, f"{metric}_ms")
        return stats


class Estimate(Struct, frozen=True):
    """The mean over the repeats of a level, and its 95% confidence interval where there are two or more."""

    mean: float | None = None
    ci95_low: float | None = None
    ci95_high: float | None = None


class Level(Struct, frozen=True, kw_only=True):
    """All repeats at one level of load."""

    concurrency: int
    repeats: int
    trusted: bool
    completed: int
    failed: int
    slo_met: bool | None
    output_tps: Estimate
    output_tps_per_gpu: float | None
    request_rps: Estimate
    user_tps: Estimate
    goodput_rps: Estimate
    mean_ttft_ms: Estimate
    p99_ttft_ms: Estimate
    mean_ttfv_ms: Estimate
    mean_tpot_ms: Estimate
    p99_tpot_ms: Estimate
    p99_itl_ms: Estimate
    mean_e2e_ms: Estimate

    @property
    def throughput(self) -> float:
        return self.output_tps.mean or 0.0

    @property
    def failed_share(self) -> float:
        return self.failed / max(1, self.completed + self.failed)


class Peak(Struct, frozen=True):
    concurrency: int
    output_tps: float
    output_tps_per_gpu: float | None
    output_tps_per_active_b: float | None


class BestGoodput(Struct, frozen=True):
    concurrency: int
    goodput_rps: float


class Workload(Struct, frozen=True, kw_only=True):
    input_tokens: int
    output_tokens: int
    endpoint: str | None = None
    template_tokens: int | None = None  # the part of the input that the server adds
    shared_prefix_tokens: int = 0
    tokenizer: str | None = None

    @property
    def profile(self) -> Profile:
        return Profile(self.input_tokens, self.output_tokens)


class Sweep(Struct, frozen=True, kw_only=True):
    """The points that share a setup and a workload, and what follows from them."""

    origin: Origin
    source: str | None = None
    setup: Setup
    workload: Workload
    slo: Slo | None = None
    points: tuple[Point, ...]
    stop_reason: str | None = None
    notes: tuple[str, ...] = ()
    levels: tuple[Level, ...] = ()
    peak: Peak | None = None
    best_goodput: BestGoodput | None = None
    best_under_slo: Peak | None = None
    findings: tuple[Finding, ...] = ()


class Results(Struct, frozen=True):
    sweeps: tuple[Sweep, ...] = ()
    folder: str | None = None  # the run folder that `bench` wrote

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain
