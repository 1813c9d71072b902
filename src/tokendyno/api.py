"""The public functions. Each waits for its imports until it is called."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tokendyno.core.progress import Progress
from tokendyno.core.results import Results
from tokendyno.core.setup import Facts, parse_facts
from tokendyno.core.slo import optional_slo

PathLike = str | os.PathLike[str]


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


def load(*paths: PathLike, slo: str | None = None, attainment: float | str | None = None, facts: Facts = ()) -> Results:
    """Reads run folders, or folders that hold some. `slo` and `facts` take the place of a run's own."""
    from tokendyno.formats.run_folder import find_run_folders, read_sweeps

    objective = optional_slo(slo, attainment)
    known = parse_facts(facts)
    folders = {folder.resolve(): folder for path in paths for folder in find_run_folders(_path(path))}
    return Results(tuple(sweep for folder in folders.values() for sweep in read_sweeps(folder, objective, known)))


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path.expanduser raises for an unknown user
