"""Gathers the sweeps of each deployment, and the points of them that a fit may use."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from tokendyno.analysis.curve import FAILURE_LIMIT
from tokendyno.analysis.levels import points_by_load
from tokendyno.analysis.sweeps import common_source
from tokendyno.core.errors import InputError
from tokendyno.core.findings import Code
from tokendyno.core.quantities import Profile
from tokendyno.core.results import Load, Point, Sweep, near
from tokendyno.core.setup import model_name, number_fact
from tokendyno.core.slo import STATISTICS
from tokendyno.planning.forecaster import Forecaster, Limits
from tokendyno.planning.hardware import Hardware
from tokendyno.planning.load_model import Loads, figures, output_tps
from tokendyno.planning.memory import GIB, Placement
from tokendyno.planning.priors import Measured
from tokendyno.planning.step_model import Numbers

FEWEST_POINTS, _MOST_POINTS = 3, 120
_SET_FOR_A_PROFILE = ("context_length", "max_req_input_len")
_FOLLOW_THE_TP = {"tp", "gpus", "ep", "layout", "mem_fraction_static", "kv_tokens", "max_total_tokens"}
_OF_A_PREFILL_POOL = ("gpus_prefill", "num_prefill_gpu", "prefill_workers")
_METRICS = ("tpot", "ttft")


class Observation(NamedTuple):
    """All repeats of one level."""

    concurrency: int
    profile: Profile
    equal_lengths: bool
    rounds: float
    output_tps: float | None
    latencies: dict[tuple[str, str], float]  # by metric and statistic


class Deployment:
    def __init__(self, sweeps: Sequence[Sweep], hardware: Hardware) -> None:
        self.sweeps, self.setup, self.source = sweeps, sweeps[0].setup, common_source(sweeps)
        self.name = f"{model_name(self.setup.get('model'))} in {self.source}"
        self.gpus = number_fact(self.setup, "gpus")
        self.tp = math.ceil(number_fact(self.setup, "tp") or self.gpus or 0) or None
        self.has_pools = any(number_fact(self.setup, key) for key in _OF_A_PREFILL_POOL)
        self._left_out: dict[str, list[str]] = {}
        self.collapses_at = math.inf
        self.observations = [each for sweep in sweeps for each in self._observe(sweep)]
        self.hardware = hardware

    @property
    def notes(self) -> list[str]:
        notes = [f"Left out of the fit, since {why}: {', '.join(where)}." for why, where in self._left_out.items()]
        notes += ["It was measured with separate pools, and is fitted as one."] * self.has_pools
        if any(sweep.origin == "simulated" for sweep in self.sweeps):
            notes.append("The fit rests on simulated points, so it says nothing of a real server.")
        return notes

    @property
    def shortage(self) -> str | None:
        """Why it cannot be fitted."""
        levels = {each.concurrency for each in self.observations}
        if len(self.observations) >= FEWEST_POINTS and len(levels) > 1:
            return None
        return " ".join(
            [
                f"{self.name} has too few usable points to fit: {len(self.observations)}, at {len(levels)} "
                f"level{'s' * (len(levels) != 1)}. Measure at least {FEWEST_POINTS}, as with --concurrency 1,16,128.",
                *self.notes,
            ]
        )

    def _observe(self, sweep: Sweep) -> Iterator[Observation]:
        collapsed = {Load.of(found) for found in sweep.findings if found.code == Code.COLLAPSE}
        for load, runs in points_by_load(sweep.points).items():
            profile, latencies = _lengths(sweep, runs[0]), dict(_latencies(runs))
            broke = load in collapsed or any(point.failed_share > FAILURE_LIMIT for point in runs)
            if broke and load.concurrency and not load.rate and not runs[0].client_bound:
                self.collapses_at = min(self.collapses_at, load.concurrency)
            reasons = {
                "the client was the limit": runs[0].client_bound,
                "it collapsed": broke,
                "it is incomplete": not runs[0].trusted,
                "it has no fixed concurrency": load.rate or not load.concurrency,
                "it had fewer requests than streams": (runs[0].completed or math.inf) < (load.concurrency or 0),
                "its lengths are unknown (--set profile=1k1k)": not profile or profile.output_tokens < 2,
                "it lacks a mean TTFT or TPOT": any((metric, "mean") not in latencies for metric in _METRICS),
                "its TTFT holds hidden reasoning": any(f.code == Code.HIDDEN_REASONING for f in sweep.findings),
            }
            if why := next((why for why, holds in reasons.items() if holds), None):
                self._left_out.setdefault(why, []).append(f"{sweep.workload.name} at {load.short}")
            elif load.concurrency and profile:
                rates = [point.output_tps for point in runs if point.output_tps]
                equal = sweep.workload.lengths == "fixed" and not sweep.workload.label
                yield Observation(
                    load.concurrency,
                    profile,
                    equal,
                    (runs[0].completed or math.inf) / load.concurrency,
                    fmean(rates) if rates else None,
                    latencies,
                )

    @cached_property
    def fitted(self) -> list[Observation]:
        return self.observations[:: math.ceil(len(self.observations) / _MOST_POINTS)]

    @cached_property
    def placement(self) -> Placement | None:
        if not self.hardware.model:
            return None
        if not (gpu := self.hardware.gpu_of(self.setup)):
            raise InputError(f"--model-config needs the GPU that {self.name} ran on. Give it with --gpu.")
        if not self.tp:
            raise InputError(f"--model-config needs the TP size of {self.name}. Give it with --set tp=N.")
        placement = self.hardware.placement(gpu, self.setup, self.tp)
        if placement.free_bytes <= 0:
            raise InputError(
                f"{placement.model.name} in {placement.precision} takes {placement.weight_bytes / GIB:,.0f} GiB of "
                f"each {gpu.name} at TP {self.tp}, so {self.name} cannot have run so. "
                "Check --model-config, --gpu and --precision."
            )
        return placement

    @cached_property
    def forecaster(self) -> Forecaster:
        loads = Loads(*np.array([(each.concurrency, *each.profile) for each in self.fitted], dtype=float).T)
        means = (np.array([each.latencies[metric, "mean"] for each in self.fitted]) for metric in _METRICS)
        busiest = max(self.fitted, key=lambda each: each.concurrency)
        measured = Measured(
            loads, next(means), next(means), all(each.equal_lengths for each in self.fitted), busiest.rounds
        )
        kv_tokens = number_fact(self.setup, "kv_tokens") or number_fact(self.setup, "max_total_tokens")
        limits = Limits(kv_tokens, number_fact(self.setup, "max_running_requests"))
        return Forecaster(measured, self.tp, self.placement, limits)

    @cached_property
    def throughput_share(self) -> float:
        """Of what the latencies imply. A run's ramp and drain, or lengths below the nominal ones, take the rest."""
        measured = self.forecaster.fit.measured
        in_flight = figures(self.forecaster.fit.serving, measured.loads).in_flight
        implied = output_tps(in_flight, measured.loads.output_tokens, measured.tpot_ms, measured.ttft_ms)
        shares = [each.output_tps / tps for each, tps in zip(self.fitted, implied, strict=True) if each.output_tps]
        return float(np.clip(median(shares), 0.5, 1.1)) if shares else 1.0

    def over_mean(self, metric: str, statistic: str, loads: Loads) -> Numbers | None:
        """A percentile over the mean, as it was at the nearest measured points."""
        known = [each for each in self.fitted if (metric, statistic) in each.latencies]
        if not known:
            return None
        ratios = np.log([each.latencies[metric, statistic] / each.latencies[metric, "mean"] for each in known])
        apart = np.log(loads)[:, :, None] - np.log([(each.concurrency, *each.profile) for each in known]).T[:, None, :]
        weights = 1 / (0.01 + apart[0] ** 2 + (apart[1] ** 2 + apart[2] ** 2) / 2) ** 2
        return np.exp(weights @ ratios / weights.sum(1))

    def differs_only_in_tp(self, other: "Deployment") -> bool:
        differing = {key for key in self.setup | other.setup if self.setup.get(key) != other.setup.get(key)}
        return differing <= _FOLLOW_THE_TP

    def gpus_at(self, tp: int | None) -> float | None:
        return self.gpus * tp / self.tp if self.gpus and tp and self.tp else tp or self.gpus


def _lengths(sweep: Sweep, point: Point) -> Profile | None:
    """As counted, unless they are nominal: those are predicted by their nominal lengths too."""
    if (
        sweep.workload.lengths != "nominal"
        and point.completed
        and point.input_tokens_total
        and point.output_tokens_total
    ):
        counted = Profile(
            *(max(1, round(total / point.completed)) for total in (point.input_tokens_total, point.output_tokens_total))
        )
        asked = sweep.workload.profile
        return asked if asked and all(map(near, asked, counted)) else counted
    return sweep.workload.profile


def _latencies(runs: Sequence[Point]) -> Iterator[tuple[tuple[str, str], float]]:
    for metric in _METRICS:
        for statistic in STATISTICS:
            values = [getattr(point.latency(metric), statistic) for point in runs]
            if all(value and 1e-4 < value < 1e10 for value in values):
                yield (metric, statistic), fmean(values)


def deployments_of(sweeps: Sequence[Sweep], hardware: Hardware) -> list[Deployment]:
    groups: dict[object, list[Sweep]] = {}
    for sweep in sweeps:
        if sweep.origin != "predicted" and sweep.points:
            facts = {k: v for k, v in (sweep.engine_settings | sweep.setup).items() if k not in _SET_FOR_A_PROFILE}
            cache = sweep.workload.cold, sweep.workload.shared_prefix_tokens
            groups.setdefault((frozenset(facts.items()), sweep.origin, sweep.tool, cache), []).append(sweep)
    if not groups:
        raise InputError("The results hold no measured point, so there is nothing to fit.")
    models = sorted({model_name(members[0].setup.get("model")) for members in groups.values()})
    if hardware.model and len(models) > 1:
        raise InputError(
            f"--model-config is of one model, and the results have {', '.join(models)}. Choose with --where model=NAME."
        )
    return [Deployment(members, hardware) for members in groups.values()]
