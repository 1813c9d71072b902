"""Works out everything that follows from a sweep's points."""

from collections.abc import Sequence

from msgspec.structs import replace

from tokendyno.analysis.bottleneck import bottleneck_findings
from tokendyno.analysis.curve import curve_findings
from tokendyno.analysis.levels import levels_of
from tokendyno.analysis.validity import validity_findings
from tokendyno.core.results import BestGoodput, Level, Peak, Sweep
from tokendyno.core.setup import Setup, number_fact


def analyse(sweep: Sweep) -> Sweep:
    levels = levels_of(sweep.points, number_fact(sweep.setup, "gpus"))
    trusted = [level for level in levels if level.trusted]
    goodputs = [BestGoodput(level.concurrency, level.goodput_rps.mean) for level in trusted if level.goodput_rps.mean]
    bottlenecks = bottleneck_findings(sweep.points, number_fact(sweep.setup, "max_running_requests"))
    return replace(
        sweep,
        levels=levels,
        peak=_fastest(trusted, sweep.setup),
        best_goodput=max(goodputs, key=lambda best: best.goodput_rps, default=None),
        best_under_slo=_fastest([level for level in trusted if level.slo_met], sweep.setup),
        findings=(*curve_findings(levels), *bottlenecks, *validity_findings(sweep)),
    )


def _fastest(levels: Sequence[Level], setup: Setup) -> Peak | None:
    best = max(levels, key=lambda level: level.throughput, default=None)
    if not best or not best.throughput:
        return None
    active_params_b = number_fact(setup, "active_params_b")
    per_active_b = best.throughput / active_params_b if active_params_b else None
    return Peak(best.concurrency, best.throughput, best.output_tps_per_gpu, per_active_b)
