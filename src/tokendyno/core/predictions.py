"""What `predict` adds to results. Field names are JSON keys."""

from msgspec import Struct

from tokendyno.core.setup import Setup

Interval = tuple[float, float]


class Prediction(Struct, frozen=True, kw_only=True):
    """Of one predicted point. Each interval is meant to hold 90% of measurements of the mean."""

    output_tps: Interval
    tpot_ms: Interval
    ttft_ms: Interval
    batch: float  # requests that run at once on a worker
    time_shares: dict[str, float]  # of a request's time: fixed, weights, kv_reads, compute, prefill and queue
    limit: str  # the largest of them
    extrapolates: tuple[str, ...]  # in what it lies outside the measurements


class Outlook(Struct, frozen=True, kw_only=True):
    """Of one predicted sweep."""

    fit: int  # its place in `fits`
    what_if: Setup  # how it differs from the measured deployment
    most_requests: int | None  # that a worker holds at these lengths
    longest_stall_ms: float  # that one prefill holds up those that decode


class Residual(Struct, frozen=True, kw_only=True):
    """How far a measured mean lies above the fitted model."""

    profile: str
    concurrency: int
    tpot_pct: float
    ttft_pct: float


class NextPoint(Struct, frozen=True, kw_only=True):
    profile: str
    concurrency: int
    what_if: Setup
    uncertainty_pct: float  # of its throughput


class FitSummary(Struct, frozen=True, kw_only=True):
    setup: Setup
    source: str
    priors: str  # "points", or "model and GPU"
    parameters: dict[str, float | None]
    residuals: tuple[Residual, ...]
    measure_next: NextPoint | None
    notes: tuple[str, ...]
