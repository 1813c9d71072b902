"""From paths to analysed sweeps, whatever tool wrote them."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tokendyno.analysis.client_pauses import check_limits
from tokendyno.analysis.loadgen import loadgen_outcomes
from tokendyno.analysis.objectives import judge
from tokendyno.analysis.selection import select
from tokendyno.analysis.sweeps import analyse
from tokendyno.analysis.withholding import check_summary
from tokendyno.core.configuration import Configuration
from tokendyno.core.errors import InputError
from tokendyno.core.quantities import parse_profile
from tokendyno.core.results import OWN_TOOL, Results, Sweep, Unread
from tokendyno.core.setup import Facts, Setup, fact_text, is_volatile, number_fact
from tokendyno.core.slo import Slo
from tokendyno.formats.console.saved_too import without_printed_copies
from tokendyno.formats.files import read_file
from tokendyno.formats.grouping import join
from tokendyno.formats.partial_sweep import Damaged, PartialSweep
from tokendyno.formats.passed_over import EXPORT, PRINTED_COPY, SOURCE_CODE, SkippedFiles, is_source_code
from tokendyno.formats.path_facts import PathFacts
from tokendyno.formats.readers.notes import UNKNOWN_LOAD_NOTE
from tokendyno.formats.readers.same_run import without_lesser_files
from tokendyno.formats.request_finder import RequestFinder
from tokendyno.formats.stamps import keep_tags
from tokendyno.formats.study_file import STUDY_FILE, TICKET, Study, read_study_file
from tokendyno.formats.study_results import configurations_by_folder, with_crashes, with_ranking, with_stability
from tokendyno.formats.tables.joining import join_split_tables, join_tables_of_one_file
from tokendyno.formats.tables.mapping import ColumnMapping
from tokendyno.formats.tables.points import NO_LOAD_NOTE, ONE_GPU_NOTE
from tokendyno.formats.walking import each_file_once

_LOAD_FACTS = {"concurrency": "concurrency", "conc": "concurrency", "rate": "rate"}
_LENGTH_FACTS = {"input_tokens": "input_tokens", "isl": "input_tokens"}
_LENGTH_FACTS |= {"output_tokens": "output_tokens", "osl": "output_tokens"}
_SAME_LOAD_NOTE = (
    "Several results of one file get the given load, and so count as repeats. "
    "If their loads or systems differ, put each in a file of its own."
)


def load_results(
    paths: Sequence[Path], slo: Slo | None, facts: Setup, path_facts: PathFacts, where: Facts, columns: ColumnMapping
) -> Results:
    partials: list[PartialSweep] = []
    skipped = SkippedFiles(paths)
    damaged = []
    named = set(paths)
    by_folder: dict[Path, Configuration] = {}
    for file in without_lesser_files(list(each_file_once(paths))):
        if is_source_code(file) and file not in named:
            skipped.add(file, SOURCE_CODE)
            continue
        try:
            if study := _study_in(file):
                by_folder |= configurations_by_folder(file, study.configurations)
                continue
            read = read_file(file, columns)
            found = [partial for partial in read if file in named or not _repeats_its_source(partial, paths)]
            if not found:
                skipped.add(file, EXPORT if read else None)
        except Damaged as error:
            found = list(error.sound)
            damaged.append(Unread(str(file), str(error)))
        given = path_facts.of(str(file)) | facts if found else {}
        for partial in found:
            keep_tags(partial, given)
            partial.sweep = replace(partial.sweep, points=tuple(map(check_summary, partial.sweep.points)))
            partial.sweep = _with_facts(partial, given, for_all_files=facts)
            if slo:
                partial.sweep = _judged(partial, slo)
            partial.latencies = ()
        partials += found
    printed = {partial.sweep.source or "" for partial in partials if partial.is_printed}
    partials = without_printed_copies(partials)
    for source in sorted(printed - {partial.sweep.source for partial in partials}):
        skipped.add(Path(source), PRINTED_COPY)
    studies = dict.fromkeys(folder.parent for folder in by_folder)
    detached = tuple(str(folder) for folder in studies if (folder / TICKET).is_file())
    if by_folder and not partials:
        return Results(damaged=tuple(damaged), configurations=tuple(by_folder.values()), detached=detached)
    if not partials:
        raise InputError(skipped.why_nothing(damaged))
    path_facts.check_used(example=partials[0].sweep.source or "")
    joined = with_crashes(join_split_tables(join_tables_of_one_file(list(join(partials)))), by_folder)
    configurations = with_stability(by_folder, joined)
    if unused := columns.notes():
        joined = [replace(sweep, notes=(*sweep.notes, *unused)) for sweep in joined]
    sweeps = tuple(map(analyse, select(joined, where)))
    tables = {id(partial.table): partial.table for partial in partials if partial.table}
    results = Results(sweeps, None, len(skipped), tuple(damaged), configurations, tuple(loadgen_outcomes(sweeps)))
    results = replace(results, passed_over=skipped.described(), tables=tuple(tables.values()), detached=detached)
    return with_ranking(results)


def load_folder(path: Path) -> Results:
    """A run's or a study's folder, as it is stored."""
    return replace(load_results([path], None, {}, PathFacts((), None), (), ColumnMapping()), folder=str(path))


def _study_in(file: Path) -> Study | None:
    try:
        return read_study_file(file) if file.name == STUDY_FILE else None
    except InputError as error:
        raise Damaged(str(error).removeprefix(f"{file} ")) from None


def _repeats_its_source(partial: PartialSweep, paths: Sequence[Path]) -> bool:
    """An export that lies beside its results would count them twice."""
    if not partial.exported_from or not os.path.exists(partial.exported_from):  # noqa: PTH110
        return False
    source = Path(partial.exported_from).resolve()
    return any(source.is_relative_to(path.resolve()) for path in paths)


def _with_facts(partial: PartialSweep, given: Setup, for_all_files: Collection[str] = ()) -> Sweep:
    """A given fact wins over a recorded one, with a note. Lengths and loads go where they belong."""
    sweep = partial.sweep
    # A date or a seed in each file's name would put each level in a sweep of its own.
    ignored = [key for key in given if is_volatile(key) and key not in for_all_files and not partial.whole]
    if ignored:
        given = {key: value for key, value in given.items() if key not in ignored}
        note = f"Not a setting, since it may vary within one sweep: {', '.join(ignored)}. Only `history` reads a time."
        sweep = replace(sweep, notes=(*sweep.notes, note))
    if ONE_GPU_NOTE in sweep.notes and (gpus := number_fact(given, "gpus")):
        sweep = _on_gpus(sweep, gpus)
    overruled = {
        key: value for key, value in sweep.setup.items() if value is not None and given.get(key, value) != value
    }
    if overruled:
        # Two configurations stay apart even when a given fact makes their setups equal.
        partial.apart = (partial.apart, frozenset(overruled.items()))
        recorded = ", ".join(f"{key}={fact_text(value)}" for key, value in overruled.items())
        sweep = replace(sweep, notes=(*sweep.notes, f"Given facts take the place of the recorded {recorded}."))
    setup = sweep.setup | given
    lengths: dict[str, Any] = {}
    if "profile" in setup and ("profile" in given or not partial.whole):
        try:
            lengths = parse_profile(str(setup["profile"]))._asdict()
            del setup["profile"]
        except InputError:
            if "profile" in given:
                raise
    lengths |= {name: round(n) for key, name in _LENGTH_FACTS.items() if (n := number_fact(setup, key))}
    load: dict[str, Any] = {name: n for key, name in _LOAD_FACTS.items() if (n := number_fact(setup, key))}
    if lengths:
        workload = replace(sweep.workload, **lengths)
        roughly = workload.lengths == "observed" and workload.profile
        sweep = replace(sweep, workload=replace(workload, lengths="nominal") if roughly else workload)
    if load:
        load["unknown_load"] = None
        notes = [note for note in sweep.notes if note not in (NO_LOAD_NOTE, UNKNOWN_LOAD_NOTE)]
        if any((point.unknown_load or 0) > 1 for point in sweep.points):
            notes.append(_SAME_LOAD_NOTE)
        sweep = replace(sweep, notes=tuple(notes))
    points = tuple(point if point.concurrency or point.rate else replace(point, **load) for point in sweep.points)
    kept = {key: value for key, value in setup.items() if key not in _LENGTH_FACTS and key not in _LOAD_FACTS}
    return replace(sweep, setup=kept, points=points)


def _on_gpus(sweep: Sweep, gpus: float) -> Sweep:
    """For a table that gave its throughput per GPU, and not how many there were."""
    points = tuple(replace(point, output_tps=point.output_tps and point.output_tps * gpus) for point in sweep.points)
    notes = tuple(note for note in sweep.notes if note != ONE_GPU_NOTE)
    return replace(sweep, setup=sweep.setup | {"gpus": None}, points=points, notes=notes)


def _judged(partial: PartialSweep, slo: Slo) -> Sweep:
    sweep = partial.sweep
    finder = RequestFinder()
    points = []
    notes = []
    for point, read in zip(sweep.points, partial.latencies, strict=True):
        if sweep.slo and sweep.slo != slo:
            point = replace(point, goodput_rps=None)  # it was for other limits
        latencies = None
        if read:
            latencies = read()
        elif partial.exported_from:
            latencies = finder.latencies_of(point)
        judged = judge(check_limits(point, latencies, slo), latencies, slo)
        points.append(judged)
        if any(check.share_within is not None for check in judged.slo_checks):
            continue
        if any(not limit.statistic for limit in slo.limits) and (not latencies or sweep.tool != OWN_TOOL):
            notes.append("The files hold summaries only, so each limit for a request is compared with the p99.")
        if judged.goodput_rps is not None and not sweep.slo:
            notes.append("Goodput is as the files record it, under the limits that they were measured with.")
    return replace(sweep, slo=slo, points=tuple(points), notes=tuple(dict.fromkeys([*sweep.notes, *notes])))
