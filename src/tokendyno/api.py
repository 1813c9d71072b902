"""The public functions. Each waits for its imports until it is called."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tokendyno.core.comparison import Comparison
from tokendyno.core.costs import Costs
from tokendyno.core.prices import Amount, parse_prices
from tokendyno.core.progress import Progress
from tokendyno.core.quantities import parse_amount, parse_percent, split_list
from tokendyno.core.results import Results, Sweep
from tokendyno.core.setup import Facts, fact_key, parse_facts
from tokendyno.core.slo import optional_slo

PathLike = str | os.PathLike[str]
Source = Results | Sweep | Iterable[Sweep] | PathLike


def bench(
    url: str | None = None,
    *,
    model: str | None = None,
    endpoint: str | None = None,
    profile: str | Iterable[str] | None = None,
    concurrency: int | str | Iterable[int | str] | None = None,
    requests: int | None = None,
    min_requests: int | None = None,
    duration: float | str | None = None,
    warmup: int | None = None,
    repeats: int | None = None,
    slo: str | None = None,
    attainment: float | str | None = None,
    tokenizer: PathLike | None = None,
    seed: int | None = None,
    shared_prefix: int | None = None,
    facts: Facts | None = None,
    timeout: float | str | None = None,
    max_time: float | str | None = None,
    workers: int | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | Iterable[str] | None = None,
    extra_body: Mapping[str, Any] | str | None = None,
    ca_cert: PathLike | None = None,
    insecure: bool | None = None,
    no_proxy: bool | None = None,
    save_text: bool | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = False,
) -> Results:
    """Sweeps a server and writes a run folder. The arguments are the flags of `tokendyno bench`; None is the default.

    It blocks, and uses no asyncio, so it works inside a running event loop. Raises InputError for a bad setting, and
    RunError, with what was measured in its `results`, for a run that failed.
    """
    options = {name: value for name, value in locals().items() if name not in ("out", "resume", "progress")}
    from tokendyno.measure.bench import resume_run, start_run
    from tokendyno.report.progress import StderrProgress

    with closing(StderrProgress() if progress else Progress()) as listener:
        return (resume_run if resume else start_run)(options, None if out is None else _path(out), listener)


def load(
    *paths: PathLike,
    slo: str | None = None,
    attainment: float | str | None = None,
    facts: Facts = (),
    facts_file: PathLike | None = None,
    name_pattern: str | Iterable[str] = (),
    where: Facts = (),
) -> Results:
    """Reads run folders and other tools' result files, and searches folders for both."""
    from tokendyno.formats.loading import load_results
    from tokendyno.formats.path_facts import PathFacts

    patterns = [name_pattern] if isinstance(name_pattern, str) else name_pattern
    path_facts = PathFacts(patterns, None if facts_file is None else _path(facts_file))
    return load_results(list(map(_path, paths)), optional_slo(slo, attainment), parse_facts(facts), path_facts, where)


def compare(
    a: Source,
    b: Source,
    *,
    vary: str | Iterable[str] = (),
    at_user_tps: Amount | Iterable[Amount] = (),
    fail_on_regression: Amount | None = None,
) -> Comparison:
    """What changed from `a` to `b`. With `fail_on_regression="5%"`, `regressions` lists what fails the gate."""
    from tokendyno.analysis.compare import compare_results

    speeds = [parse_amount(speed, "--at-user-tps") for speed in split_list(at_user_tps)]
    limit_pct = None if fail_on_regression is None else parse_percent(fail_on_regression, "--fail-on-regression")
    sides = _results(a), _results(b)
    return compare_results(*sides, [fact_key(key) for key in split_list(vary)], speeds, limit_pct)


def cost(
    results: Source,
    *,
    gpu_hour: Amount | Iterable[Amount] | None = None,
    price_out: Amount | None = None,
    price_in: Amount | None = None,
    utilization: Amount = 1.0,
    under_slo: bool = False,
    fleet_gpus: int | None = None,
    gpu_price: Amount | None = None,
    years: Amount | None = None,
    watts: Amount | None = None,
    kwh: Amount | None = None,
    pue: Amount | None = None,
) -> Costs:
    """Prices each sweep at its peak or, with `under_slo`, at its best level under the SLO that it was loaded with."""
    from tokendyno.analysis.cost import price_results

    owned = {"--gpu-price": gpu_price, "--years": years, "--watts": watts, "--kwh": kwh, "--pue": pue}
    prices = parse_prices(gpu_hour, utilization, price_out, price_in, fleet_gpus, owned)
    return price_results(_results(results), prices, under_slo)


def export(results: Source, out: PathLike, *, format: str | None = None) -> None:
    """Writes csv, parquet, markdown or vllm. Without `format`, the ending of `out` decides."""
    from tokendyno.exporting import export_results

    export_results(_results(results), _path(out), format)


def _results(source: Source) -> Results:
    if isinstance(source, Results):
        return source
    if isinstance(source, str | os.PathLike):
        return load(source)
    return Results((source,) if isinstance(source, Sweep) else tuple(source))


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path.expanduser raises for an unknown user
