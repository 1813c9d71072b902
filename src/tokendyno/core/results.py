"""Points and sweeps. Field names are JSON keys and part of the run folder: add, with a default, but never rename."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tokendyno.core.configuration import Configuration
from tokendyno.core.display import Displayable, counted, quoted
from tokendyno.core.findings import Code, Finding
from tokendyno.core.load import AtLoad, Load
from tokendyno.core.predictions import FitSummary, Outlook, Prediction
from tokendyno.core.quantities import format_number
from tokendyno.core.rank_row import RankRow
from tokendyno.core.samples import FROM_ARRIVAL, Fault
from tokendyno.core.setup import Origin as Origin
from tokendyno.core.setup import Setup
from tokendyno.core.slo import Slo
from tokendyno.core.telemetry import GpuLoad, ServerLoad
from tokendyno.core.telemetry import Timeline as Timeline  # older pickles name it here
from tokendyno.core.workload import Workload

OWN_TOOL = "tokendyno"
LOST_SERVER = "the server stopped answering"  # stored as an `incomplete_reason`
UNFINISHED = "The run has not finished."  # begins a note
LOST_WORKER = "a worker or its host was lost"
_OUTAGE_FAULTS = (Fault.CONNECT, Fault.CUT, Fault.TIMEOUT, Fault.STREAM_ERROR)
_OUTAGE_SHARE = 0.01  # as many failures as an SLO allows by default
SEVERAL_AN_EVENT = 1.05  # tokens; a few characters of two tokens give a little over one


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

    @property
    def may_pass(self) -> bool:
        """Whether an outage can be the cause. A refused request would be refused again."""
        return self.reason in _OUTAGE_FAULTS or self.reason.startswith("HTTP 5")

    def __str__(self) -> str:
        return f"{self.count} x {self.reason}" + (f" ({self.message})" if self.message else "")


class Worker(Struct, frozen=True, kw_only=True):
    host: str | None  # None for the one that coordinates
    requests: int
    cpu_share: float | None  # None if it was lost
    clock_offset_ms: float  # its wall clock, less the coordinator's
    clock_error_ms: float  # the most by which that, and so its start, may be off
    read_loop: str | None = None  # "compiled" or "python"; None if it was lost


class ClientLoad(Struct, frozen=True, kw_only=True):
    """How hard the client itself worked during a point."""

    kernel_timestamps: bool
    cpu_share: float
    read_delay_p50_ms: float
    read_delay_p95_ms: float
    read_delay_max_ms: float
    stretched_gaps: int = 0  # at most so many gaps between events look too long, because they were read over 5 ms late
    clock_steps: int = 0
    read_loop: str | None = None  # "compiled" if every worker used that loop, and otherwise "python"
    send_lag_ms: Stats | None = None  # in an open loop: the client's own lateness, without waits under a cap
    workers: tuple[Worker, ...] = ()  # where other processes sent the load; the figures above are then the worst one's


class Quality(Struct, frozen=True, kw_only=True):
    """How good a point's answers were. Scores run from 0 to 100, and a failed request scores as an empty answer."""

    samples: int
    scores: dict[str, float]
    standard_errors: dict[str, float]  # where a score is a mean over the samples
    tokens_per_sample: float | None
    reference: dict[str, float] = {}
    target: float | None = None  # the share of each reference score that must be reached
    missed: tuple[str, ...] = ()


class LoadgenVerdict(Struct, frozen=True, kw_only=True):
    """The verdict on a point that MLPerf's LoadGen drove. It is never an official result."""

    scenario: str
    valid: bool  # LoadGen says VALID, it logged no error, and no request failed
    reasons: tuple[str, ...]  # why not
    tokens_per_s: float | None
    samples_per_s: float | None
    p99_ttft_ms: float | None
    p99_tpot_ms: float | None
    p90_e2e_ms: float | None
    labels: tuple[str, ...]  # how the run differs from an official one
    logs: str  # their folder, inside the run folder


class LoadgenOutcome(LoadgenVerdict, frozen=True, kw_only=True):
    """The verdict on one scenario: its best valid run, or else its last."""

    rate: float | None
    invalid_at: float | None  # the next rate that was tried
    ratio_pct: float | None  # of Offline, where both are valid
    cautions: tuple[str, ...] = ()


class LimitCheck(Struct, frozen=True):
    limit: str
    met: bool | None  # None where the file lacks the figure
    share_within: float | None = None  # for a limit on each request
    value_ms: float | None = None  # for a limit on a statistic, or the p99 where there are only summaries


class Caution(Struct, frozen=True):
    """What the requests of a point showed about its figures. It becomes a finding."""

    code: Code
    message: str


class Part(Struct, frozen=True, kw_only=True):
    """The figures of some of a point's requests. Rates are over the point's duration, or over the window."""

    by: Literal["class", "model", "agent", "turn", "url", "window"]
    name: str
    from_s: float | None = None  # these three for a window, which holds the requests that arrived in it
    to_s: float | None = None
    arrival_rps: float | None = None
    completed: int
    failed: int
    output_tps: float
    request_rps: float
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    cached_share: float | None
    ttft_ms: Stats  # in an open loop, this and E2E run from the scheduled arrival
    tpot_ms: Stats
    e2e_ms: Stats


class Sessions(Struct, frozen=True, kw_only=True):
    """The figures of a point's whole sessions or conversations."""

    agents: bool  # they follow a script, and not the server's answers
    finished: int  # these three add up to all that sent a request
    failed: int
    cut_off: int
    entered_midway: int
    mean_requests: float  # of a whole session
    mean_live: float
    waiting_share: float  # of their time, that with a request in flight
    mean_position: float | None  # of the requests in their sessions, from 0 to 1
    per_hour: float | None  # these three are unknown where the point saw mostly one end of the sessions
    mean_duration_s: float | None
    mean_waiting_s: float | None
    p50_duration_s: float | None  # these two are unknown where a session was cut off
    p90_duration_s: float | None

    @staticmethod
    def is_even(mean_position: float) -> bool:
        """Whether requests at this mean position stand for whole sessions, whose prompts grow."""
        return 0.35 <= mean_position <= 0.75


def _failed_share(completed: int | None, failed: int | None) -> float:
    return (failed or 0) / max(1, (completed or 0) + (failed or 0))


class Point(Displayable, AtLoad, frozen=True, kw_only=True):
    """One run at one level of load. Another tool's file may lack any figure."""

    repeat: int = 1
    started_at: str | None = None
    time_problem: str | None = None  # why the time that another tool's file gives cannot be read
    tags: dict[str, str] | None = None  # its commit, image and the like, and a date that was given as a fact
    completed: int | None = None
    failed: int | None = None
    duration_s: float | None = None
    input_tokens_total: int | None = None
    output_tokens_total: int | None = None
    output_tps: float | None = None
    steady_output_tps: float | None = None
    request_rps: float | None = None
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
    file: str | None = None  # that it was imported from, or that holds its requests
    input_tps: float | None = None
    tokens_per_event: float | None = None
    asked_input_tokens_total: int | None = None
    asked_output_tokens_total: int | None = None
    rate_limited: int = 0  # of the failed, those refused with a 429
    sent_rps: float | None = None  # from here to `queue_growth_rps`, only in an open loop
    wait_ms: Stats = Stats()
    ttft_from_arrival_ms: Stats = Stats()
    ttfv_from_arrival_ms: Stats = Stats()
    e2e_from_arrival_ms: Stats = Stats()
    queue_growth_rps: float | None = None  # None unless the queue kept growing
    ended_early: Literal["missed_slo", "max_tokens_total"] | None = None  # what it had sent is all there
    audio_s_total: float | None = None
    real_time_factor: float | None = None  # the mean of E2E over the clip's length
    rtfx: float | None = None  # seconds of audio a second
    images_total: int | None = None
    images_per_s: float | None = None
    image_tokens_total: int | None = None  # part of the input's
    image_tokens_from: Literal["usage", "derived"] | None = None  # derived: the input less the text's known length
    parts: tuple[Part, ...] = ()
    gpu: GpuLoad | None = None
    cache_flushed: bool = False
    quality: Quality | None = None
    loadgen: LoadgenVerdict | None = None
    kv_tokens: int | None = None  # that the cache held after this start of the server, where it says so
    prediction: Prediction | None = None
    unknown_metrics: tuple[str, ...] = ()  # latencies that could not be measured; `cautions` say why
    cautions: tuple[Caution, ...] = ()
    hidden_tokens_total: int | None = None  # known to have been made before the first text, and never sent
    ttfv_requests: int | None = None  # those whose answer began, and so have a TTFV
    e2e_user_tps: float | None = None  # 1 / p90(E2E / output tokens)
    sessions: Sessions | None = None
    ideal_cached_share: float | None = None  # of the input, what a prefix cache without limit would serve
    cache_block_tokens: int | None = None  # as the counts of cached tokens show it
    cached_share: float | None = None  # these four are worked out when the point is loaded
    cached_share_from: Literal["usage", "metrics"] | None = None
    cached_input_tps: float | None = None
    uncached_input_tps: float | None = None

    @property
    def throughput(self) -> float | None:
        """Output tok/s, or input tok/s where nothing is generated."""
        return self.output_tps or self.input_tps or self.output_tps

    @property
    def cut_short(self) -> bool:
        """Whether something other than its own result ended the point, so that a resume measures it again."""
        return self.incomplete_reason is not None or self.ended_early == "max_tokens_total"

    @property
    def had_outage(self) -> bool:
        """Whether requests failed in a way that may have passed by another try."""
        by_outage = sum(failure.count for failure in self.errors if failure.may_pass)
        return by_outage > _OUTAGE_SHARE * (self.completed or 0)

    @property
    def open_loop(self) -> bool:
        return self.wait_ms.mean is not None

    @property
    def trusted(self) -> bool:
        """Whether the point may count towards peaks and verdicts."""
        return not self.client_bound and self.incomplete_reason is None

    @property
    def failed_share(self) -> float:
        return _failed_share(self.completed, self.failed)

    def latency(self, metric: str) -> Stats:
        stats: Stats = getattr(self, f"{metric}_ms")
        return stats

    def judged_latency(self, metric: str) -> Stats:
        """The latency as an SLO counts it: in an open loop, with the wait to be sent."""
        return self.latency(f"{metric}_from_arrival" if self.open_loop and metric in FROM_ARRIVAL else metric)

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` with one row, of the point's figures."""
        from tokendyno.core.rows import point_table

        return point_table(self)

    def requests(self) -> Any:
        """A `pyarrow.Table` with a row for each request, read from `file`. Raises InputError if that holds none."""
        from tokendyno.output.requests import request_table

        return request_table(self)

    def _summary(self) -> list[str]:
        parts = [str(self.load)]
        if self.prediction:
            parts.append("predicted")
        if self.throughput is not None:
            parts.append(_speed(self.throughput, generated=bool(self.output_tps) or not self.throughput))
        if self.completed is not None:
            parts.append(f"{self.completed:,} completed")
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if self.client_bound:
            parts.append("client_bound")
        if self.incomplete_reason:
            parts.append("incomplete")
        parts.extend(dict.fromkeys(caution.code.value for caution in self.cautions))
        return parts


class Estimate(Struct, frozen=True):
    """The mean over the repeats of a level, and its 95% confidence interval where there are two or more."""

    mean: float | None = None
    ci95_low: float | None = None
    ci95_high: float | None = None


class Level(AtLoad, frozen=True, kw_only=True):
    """All repeats at one level of load."""

    repeats: int
    trusted: bool
    completed: int | None
    failed: int | None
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
    rate_limited: int = 0
    input_tps: Estimate = Estimate()
    p99_e2e_ms: Estimate = Estimate()
    p99_wait_ms: Estimate = Estimate()
    p99_ttft_from_arrival_ms: Estimate = Estimate()
    tokens_per_event: Estimate = Estimate()
    cached_share: Estimate = Estimate()
    real_time_factor: Estimate = Estimate()
    rtfx: Estimate = Estimate()
    images_per_s: Estimate = Estimate()
    sustainable: bool = True  # False for a rate at which the queue grows, or would grow in a longer run
    usable: bool = True  # whether it may be advised, if it meets the condition that is asked
    warnings: tuple[str, ...] = ()  # the codes of the findings that bear on its figures
    e2e_user_tps: Estimate = Estimate()
    ideal_cached_share: Estimate = Estimate()
    cached_input_tps: Estimate = Estimate()
    uncached_input_tps: Estimate = Estimate()
    sessions_per_hour: Estimate = Estimate()
    mean_session_s: Estimate = Estimate()
    mean_session_waiting_s: Estimate = Estimate()
    session_waiting_share: Estimate = Estimate()

    @property
    def throughput(self) -> float:
        """Output tok/s, or input tok/s where nothing is generated."""
        return self.output_tps.mean or self.input_tps.mean or 0.0

    @property
    def speed(self) -> str:
        return _speed(self.throughput, generated=bool(self.output_tps.mean) or not self.throughput)

    @property
    def failed_share(self) -> float:
        return _failed_share(self.completed, self.failed)


class Peak(AtLoad, frozen=True, kw_only=True):
    output_tps: float
    output_tps_per_gpu: float | None
    output_tps_per_active_b: float | None
    input_tps: float | None = None
    user_tps: float | None = None
    warnings: tuple[str, ...] = ()  # those of its level

    @property
    def throughput(self) -> float:
        return self.output_tps or self.input_tps or 0.0

    @property
    def speed(self) -> str:
        return _speed(self.throughput, generated=bool(self.output_tps))


def _speed(tps: float, generated: bool) -> str:
    return f"{format_number(tps)} {'' if generated else 'input '}tok/s"


class MaxLoad(Struct, frozen=True, kw_only=True):
    """What a search found."""

    by: str  # rate or concurrency
    holds_at: float | None  # the highest load that met the SLO each time it ran
    misses_at: float | None  # the next one measured above it
    binding: tuple[str, ...]  # what gave way there, the worst first: limits, "failures", "overload", "client"...
    confirmed: bool  # `holds_at` met the SLO in a second run too
    points: int
    capacity_rps: float | None  # what the server kept up when it was overloaded
    holds_at_per_gpu: float | None = None


class BestGoodput(AtLoad, frozen=True, kw_only=True):
    goodput_rps: float
    goodput_rps_per_gpu: float | None


class Sweep(Displayable, Struct, frozen=True, kw_only=True):
    """The points that share a setup and a workload, and what follows from them."""

    origin: Origin
    tool: str = OWN_TOOL
    source: str | None = None
    setup: Setup
    engine_settings: Setup = {}  # beyond the setup: all else that the file records of the engine
    workload: Workload
    settings: dict[str, Any] = {}  # of our own run: the arguments of `bench` that repeat it
    launch: tuple[str, ...] = ()  # of a study: the commands that started the server, without secrets
    slo: Slo | None = None
    points: tuple[Point, ...]
    stop_reason: str | None = None
    notes: tuple[str, ...] = ()
    levels: tuple[Level, ...] = ()
    peak: Peak | None = None
    best_goodput: BestGoodput | None = None
    best_under_slo: Peak | None = None
    max_load: MaxLoad | None = None
    findings: tuple[Finding, ...] = ()
    outlook: Outlook | None = None
    replaced_points: tuple[Point, ...] = ()  # earlier tries, which a resume measured again; no verdict uses them
    capacity_rps: float | None = None  # what the server kept up at the lowest rate that overloaded it
    crash: str | None = None  # of a study: how its server failed, under this workload or another

    @property
    def operating_point(self) -> Peak | None:
        """The best level under the sweep's SLO, or its peak if it has no SLO."""
        return self.best_under_slo if self.slo else self.peak

    @property
    def has_agents(self) -> bool:
        """Whether its concurrency counts live agent sessions, and not streams."""
        return any(point.sessions and point.sessions.agents for point in self.points)

    @property
    def load_in_focus(self) -> Load:
        """The level to run at, else the peak, else the highest."""
        return (self.best_under_slo or self.peak or self.levels[-1]).load

    def level(
        self, concurrency: int | None = None, rate: float | None = None, unknown_load: int | None = None
    ) -> Level | None:
        return next((level for level in self.levels if level.load == (concurrency, rate, unknown_load)), None)

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` with a row for each point."""
        return Results((self,)).to_arrow()

    def _summary(self) -> list[str]:
        parts = [quoted(self.setup.get("model") or "unknown model"), quoted(self.workload.name), self.origin]
        parts.append(counted(len(self.points), "point"))
        if self.peak:
            parts.append(f"peak {self.peak.speed} at {self.peak.load}")
        warnings = dict.fromkeys(finding.code.value for finding in self.findings if finding.code.is_warning)
        if warnings:
            parts.append(f"warnings: {' '.join(warnings)}")
        return parts


class Unread(Struct, frozen=True):
    file: str
    reason: str


class ColumnReading(Struct, frozen=True):
    header: str
    read_as: str | None  # a key of a flat row, "setting" or "time"; None where the column is left out
    unit: str | None = None  # of a latency, as its header or `--column` gives it


class TableReading(Struct, frozen=True):
    """How the columns of a hand-made table were read."""

    file: str
    sheet: str | None
    line: int  # of the header
    columns: tuple[ColumnReading, ...]


class PassedOver(Struct, frozen=True):
    """A file that is no result."""

    file: str
    kind: str  # what it seems to be
    advice: str | None = None  # for a file that was given by name: what it lacks, and what takes it


def notes_on_given_files(passed_over: Iterable[PassedOver]) -> list[str]:
    """For those that were given by name, since the user expects them to count."""
    return [f"{each.file} is skipped. It seems to be {each.kind}. {each.advice}" for each in passed_over if each.advice]


def as_strict_json(value: Struct | dict[str, Any]) -> dict[str, Any]:
    """Lists, dictionaries and scalars, with None for NaN and Infinity."""
    plain: dict[str, Any] = json.loads(json.dumps(msgspec.to_builtins(value)), parse_constant=lambda _: None)
    return plain


class Printable(Struct, frozen=True):
    """The whole answer of a command."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return as_strict_json(self)


class Results(Displayable, Printable, frozen=True):
    sweeps: tuple[Sweep, ...] = ()
    folder: str | None = None  # the run folder that `bench` wrote
    skipped: int = 0  # files that are not results
    damaged: tuple[Unread, ...] = ()
    configurations: tuple[Configuration, ...] = ()  # of studies
    loadgen: tuple[LoadgenOutcome, ...] = ()  # of `mlperf run`
    fits: tuple[FitSummary, ...] = ()  # these two of `predict`
    unpredicted: tuple[str, ...] = ()
    ranking: tuple[RankRow, ...] = ()  # of studies: the rows of `rank`
    tables: tuple[TableReading, ...] = ()
    passed_over: tuple[PassedOver, ...] = ()  # the first of the skipped files
    detached: tuple[str, ...] = ()  # the folders of studies that were detached and are not picked up yet

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` with a row for each point."""
        from tokendyno.core.rows import sweeps_table

        return sweeps_table(self.sweeps)

    def _summary(self) -> list[str]:
        points = sum(len(sweep.points) for sweep in self.sweeps)
        parts = [counted(len(self.sweeps), "sweep"), counted(points, "point")]
        parts.extend(sorted({sweep.origin for sweep in self.sweeps}))
        warnings = sum(finding.code.is_warning for sweep in self.sweeps for finding in sweep.findings)
        if warnings:
            parts.append(counted(warnings, "warning"))
        if self.configurations:
            parts.append(counted(len(self.configurations), "configuration"))
        if self.damaged:
            parts.append(counted(len(self.damaged), "damaged file"))
        if self.folder:
            parts.append(f"in {self.folder!r}")
        return parts
