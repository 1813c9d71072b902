"""The public functions that measure a server."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from tokendyno.api.paths import optional_path, user_path
from tokendyno.config.options import OPTIONS, BenchOptions, Option, PathLike
from tokendyno.config.parsing import whole_number
from tokendyno.core.errors import InputError, RunError
from tokendyno.core.progress import Progress
from tokendyno.core.quantities import Amount, parse_seconds
from tokendyno.core.results import Results

if TYPE_CHECKING:
    from tokendyno.core.tuning import Tuning
    from tokendyno.studies.detach.summary import Detached
    from tokendyno.studies.preview import Preview
    from tokendyno.tuning.plan import TuningPreview

_MLPERF_OPTIONS = [option for option in OPTIONS if option.flag.in_mlperf]


def bench(
    url: str | Iterable[str] | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    report: bool = True,
    progress: bool = False,
    **options: Unpack[BenchOptions],
) -> Results:
    """Sweeps a server and writes a run folder. The arguments are the flags of `tokendyno bench`; None is the default.

    It blocks, and uses no asyncio, so it works inside a running event loop. Raises InputError for a bad setting, and
    RunError, with what was measured in its `results`, for a run that failed.
    """
    _refuse_unknown("bench", options, OPTIONS)
    from tokendyno.runner.run import resume_run, start_run

    run = resume_run if resume else start_run
    folder = None if out is None else user_path(out)
    with progress_listener(progress) as listener:
        try:
            results = run({"url": url, **options}, folder, listener)
        except RunError as error:
            if report and error.results:
                _write_report(error.results, listener)
            raise
        if report:
            _write_report(results, listener)
        return results


def _write_report(results: Results, listener: Progress) -> None:
    from tokendyno.output.report import write_run_report  # only now, when the run has freed its memory

    write_run_report(results, listener)


@overload
def study(
    file: PathLike,
    *,
    dry_run: Literal[False] = False,
    retry_failed: bool = False,
    max_gpus: int | None = None,
    detach: Literal[False] = False,
    cancel: Literal[False] = False,
    progress: bool = False,
) -> Results: ...
@overload
def study(
    file: PathLike,
    *,
    dry_run: Literal[True],
    retry_failed: bool = False,
    max_gpus: int | None = None,
    detach: bool = False,
    cancel: bool = False,
    progress: bool = False,
) -> "Preview": ...
@overload
def study(
    file: PathLike,
    *,
    dry_run: Literal[False] = False,
    retry_failed: bool = False,
    max_gpus: int | None = None,
    detach: bool = False,
    cancel: bool = False,
    progress: bool = False,
) -> "Results | Detached": ...
def study(
    file: PathLike,
    *,
    dry_run: bool = False,
    retry_failed: bool = False,
    max_gpus: int | None = None,
    detach: bool = False,
    cancel: bool = False,
    progress: bool = False,
) -> "Results | Preview | Detached":
    """Starts, measures and stops every server of a study file. Calling it again with the same file resumes.

    With `dry_run` it starts nothing, and returns the commands and the number of points. With `max_gpus`, which
    overrides the file's, configurations run side by side on up to that many GPUs. With `detach` it hands the study
    to its site and returns its state. A later call picks it up, or ends it with `cancel`.
    """
    max_gpus = None if max_gpus is None else whole_number(max_gpus, "--max-gpus")
    if cancel and (dry_run or detach or retry_failed or max_gpus):
        raise InputError("--cancel only ends a detached study. Give it without the other flags.")
    from tokendyno.studies.detach import handing_over, picking_up
    from tokendyno.studies.preview import preview_of

    path = user_path(file)
    if dry_run:
        return handing_over.preview_detached(path, max_gpus) if detach else preview_of(path, max_gpus)
    with progress_listener(progress) as listener:
        if cancel:
            return picking_up.cancel_study(path, listener)
        run = handing_over.detach_study if detach else picking_up.pick_up_or_run
        return run(path, retry_failed, listener, max_gpus)


@overload
def tune(
    file: PathLike,
    *,
    trials: int | None = None,
    budget: str | float | None = None,
    dry_run: Literal[False] = False,
    retry_failed: bool = False,
    progress: bool = False,
) -> "Tuning": ...
@overload
def tune(
    file: PathLike,
    *,
    trials: int | None = None,
    budget: str | float | None = None,
    dry_run: Literal[True],
    retry_failed: bool = False,
    progress: bool = False,
) -> "TuningPreview": ...
def tune(
    file: PathLike,
    *,
    trials: int | None = None,
    budget: str | float | None = None,
    dry_run: bool = False,
    retry_failed: bool = False,
    progress: bool = False,
) -> "Tuning | TuningPreview":
    """Searches a study file's matrix for the most output tok/s per GPU under its SLO, and confirms the winner.

    Calling it again with the same file resumes. With `dry_run` it starts nothing, and returns what it would search.
    """
    from tokendyno.tuning.plan import plan_tuning, preview_of

    most_trials = None if trials is None else whole_number(trials, "--trials")
    budget_s = None if budget is None else parse_seconds(budget, "--budget")
    plan = plan_tuning(user_path(file), most_trials, budget_s, read_env=not dry_run)
    if dry_run:
        return preview_of(plan)
    try:
        import optuna  # noqa: F401
    except ImportError:
        raise InputError("`tune` needs Optuna. Install it with: pip install 'tokendyno[tune]'") from None
    from tokendyno.tuning.run import run_tuning

    with progress_listener(progress) as listener:
        return run_tuning(plan, retry_failed, listener)


def mlperf_run(
    url: str | None,
    *,
    scenario: str | Iterable[str] | None = None,
    benchmark: str | None = None,
    slo: str | None = None,
    rate: Amount | Iterable[Amount] | None = None,
    duration: float | str | None = None,
    requests: int | None = None,
    concurrency: int | None = None,
    profile: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    report: bool = True,
    progress: bool = False,
    **options: Any,
) -> Results:
    """Drives a server with MLPerf's LoadGen. The arguments are the flags of `tokendyno mlperf run`.

    The verdicts are in `loadgen`. If a scenario has no valid run, it raises RunError, with the runs in its `results`.
    With `resume`, `url` may be None for the run's own.
    """
    _refuse_unknown("mlperf_run", options, _MLPERF_OPTIONS)
    from tokendyno.mlperf.running import run_loadgen

    if concurrency is not None:
        concurrency = whole_number(concurrency, "--concurrency")  # one limit, and not a list of levels as for bench
    if isinstance(rate, Iterable) and not isinstance(rate, str):
        rate = list(rate)  # it is stored as JSON
    arguments = {
        "url": url,
        "scenario": scenario,
        "benchmark": benchmark,
        "slo": slo,
        "profile": profile,
        "rate": rate,
        "duration": duration,
        "requests": requests,
        "concurrency": concurrency,
        **options,
    }
    given = {name: value for name, value in arguments.items() if value is not None}
    with progress_listener(progress) as listener:
        return run_loadgen(given, optional_path(out), report, listener, resume)


def progress_listener(show: bool) -> closing[Progress]:
    from tokendyno.report.progress import StderrProgress

    return closing(StderrProgress() if show else Progress())


def _refuse_unknown(function_name: str, given: Mapping[str, Any], known: Sequence[Option]) -> None:
    unknown = given.keys() - {option.name for option in known}
    if unknown:
        raise TypeError(f"{function_name}() got an unexpected keyword argument '{min(unknown)}'")


def _add_options_to_signature(function: Callable[..., Results], options: Sequence[Option]) -> None:
    """Replaces `**options` in the signature, so that help() and a notebook's completion show each option by name."""
    signature = inspect.signature(function)
    url, *own, _ = signature.parameters.values()
    added = [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option.hint)
        for option in options
    ]
    function.__signature__ = signature.replace(parameters=[url, *added, *own])  # type: ignore[attr-defined]


_add_options_to_signature(bench, OPTIONS)
_add_options_to_signature(mlperf_run, _MLPERF_OPTIONS)
