"""`predict`: a fit and its predicted sweeps, for each deployment in some results."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import asdict, replace

from tokendyno.analysis.objectives import judge
from tokendyno.analysis.sweeps import analyse
from tokendyno.core.errors import InputError
from tokendyno.core.predictions import FitSummary, NextPoint, Outlook, Residual
from tokendyno.core.quantities import Profile
from tokendyno.core.results import Results, Sweep, Workload
from tokendyno.core.setup import facts_in_words
from tokendyno.planning.curves import Curve
from tokendyno.planning.deployments import Deployment, deployments_of
from tokendyno.planning.forecaster import Variant
from tokendyno.planning.hardware import Hardware
from tokendyno.planning.load_model import Loads
from tokendyno.planning.what_ifs import WhatIfs, facts_of, gpus_of, why_impossible

_LARGE_RESIDUAL_PCT = 20
_MOST_DEFAULT_PROFILES = 6


def predict_results(
    results: Results, profiles: Sequence[Profile], levels: Sequence[int], hardware: Hardware, what_ifs: WhatIfs
) -> Results:
    sweeps: list[Sweep] = []
    fits: list[FitSummary] = []
    refusals: list[str] = []
    for deployment in deployments_of(results.sweeps, hardware):
        if deployment.shortage:
            refusals.append(deployment.shortage)
            continue
        own = []
        if broken := [level for level in levels if level >= deployment.collapses_at]:
            refusals.append(
                f"{deployment.name} collapsed at concurrency {deployment.collapses_at}, so there is no figure for "
                f"{', '.join(map(str, broken))}. Find the cause in the server's log, and measure it again."
            )
        measured = list(dict.fromkeys(each.profile for each in deployment.observations))
        for variant in what_ifs.variants(deployment):
            for profile in profiles or sorted(measured[:_MOST_DEFAULT_PROFILES]):
                if why := why_impossible(variant, deployment, sum(profile)):
                    changed = facts_in_words(facts_of(variant, deployment))
                    refusals.append(f"{deployment.name}, {profile}{changed and ' with ' + changed}: {why}.")
                    continue
                wanted = sorted(levels) or _usual_levels(deployment, variant, profile)
                if sound := [level for level in wanted if level < deployment.collapses_at]:
                    own.append(_sweep(deployment, variant, profile, sound, len(fits)))
        sweeps += own
        fits += [_summary(deployment, own)] if own else []
    if not sweeps:
        raise InputError(" ".join(refusals[:3]))
    return Results(tuple(sweeps), fits=tuple(fits), unpredicted=tuple(refusals), damaged=results.damaged)


def _usual_levels(deployment: Deployment, variant: Variant, profile: Profile) -> list[int]:
    """Doubling to twice the highest measured, or until the workers are full."""
    full = float(deployment.forecaster.serving(variant).most_running(Loads(1, *profile)))
    highest = int(min(2 * max(each.concurrency for each in deployment.observations), full))
    highest = highest * variant.pools[1] + variant.pools[0] if variant.pools else highest
    return [*(2**power for power in range(math.ceil(math.log2(highest)))), highest]


def _sweep(deployment: Deployment, variant: Variant, profile: Profile, levels: Sequence[int], fit: int) -> Sweep:
    curve, first, what_if = (
        Curve(deployment, variant, profile, levels),
        deployment.sweeps[0],
        facts_of(variant, deployment),
    )
    serving = curve.forecast.serving
    most = float(serving.most_running(curve.loads)[0])
    outlook = Outlook(
        fit=fit,
        what_if=what_if,
        most_requests=int(most) if math.isfinite(most) else None,
        longest_stall_ms=0 if variant.pools else float(serving.slowest_chunk_ms(profile.input_tokens)),
    )
    sweep = Sweep(
        origin="predicted",
        source=deployment.source,
        setup=deployment.setup | what_if | {"gpus": gpus_of(variant, deployment)},
        engine_settings=first.engine_settings,
        workload=Workload(input_tokens=profile.input_tokens, output_tokens=profile.output_tokens),
        slo=first.slo,
        points=tuple(judge(point, None, first.slo) if first.slo else point for point in curve.points()),
        notes=tuple(_cautions(deployment, variant, profile, levels[-1], outlook)),
        outlook=outlook,
    )
    return replace(analyse(sweep), findings=())


def _cautions(
    deployment: Deployment, variant: Variant, profile: Profile, level: int, outlook: Outlook
) -> Iterator[str]:
    most_tokens = max(each.concurrency * sum(each.profile) for each in deployment.observations)
    unbounded = math.isinf(deployment.forecaster.fit.serving.kv_tokens)
    if unbounded and (level * sum(profile) > most_tokens or (variant.tp or math.inf) < (deployment.tp or 0)):
        yield (
            "The size of the KV cache is unknown, so it is taken to hold every request. "
            "Give --model-config and --gpu, or --set kv_tokens=N."
        )
    if not deployment.placement and "tp" in outlook.what_if:
        yield "Without --model-config, the change with TP is a rough one, and the weights may not fit."
    context = deployment.placement and deployment.placement.model.context_length
    if context and sum(profile) > context:
        yield f"A request is longer than the {context:,} tokens of context in the model's config."
    if outlook.what_if.keys() - {"tp"}:
        yield "Other GPUs, pools, chunks and MTP are worked out from the model alone, and their intervals are untested."


def _summary(deployment: Deployment, sweeps: Sequence[Sweep]) -> FitSummary:
    fit = deployment.forecaster.fit
    residuals = [
        Residual(profile=str(each.profile), concurrency=each.concurrency, tpot_pct=float(tpot), ttft_pct=float(ttft))
        for each, tpot, ttft in zip(deployment.fitted, *100 * np.expm1(fit.residuals), strict=True)
    ]
    notes = deployment.notes
    if slow := [f"{each.profile} at {each.concurrency}" for each in residuals if each.tpot_pct > _LARGE_RESIDUAL_PCT]:
        notes.append(
            f"TPOT is over {_LARGE_RESIDUAL_PCT}% above what the GPUs' steps explain at {', '.join(slow)}. The limit "
            "there may be the server's front end or the client, and predictions near it are the least sure."
        )
    scheduling = {name: getattr(fit.serving, name) for name in ("waves", "stall", "kv_tokens", "request_limit")}
    parameters = asdict(fit.serving.steps) | scheduling
    return FitSummary(
        setup=deployment.setup,
        source=deployment.source,
        priors="model and GPU" if deployment.placement else "points",
        parameters={name: float(value) if math.isfinite(value) else None for name, value in parameters.items()},
        residuals=tuple(residuals),
        measure_next=_least_sure(sweeps),
        notes=tuple(notes),
    )


def _least_sure(sweeps: Sequence[Sweep]) -> NextPoint | None:
    candidates = [
        NextPoint(
            profile=sweep.workload.name,
            concurrency=point.concurrency,
            what_if=sweep.outlook.what_if,
            uncertainty_pct=100 * (point.prediction.output_tps[1] / point.output_tps - 1),
        )
        for sweep in sweeps
        for point in sweep.points
        if sweep.outlook and point.prediction and point.concurrency and point.output_tps
    ]
    return max(candidates, key=lambda each: each.uncertainty_pct, default=None)
