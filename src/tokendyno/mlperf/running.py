"""`mlperf run`: LoadGen's scenarios against an endpoint, saved as a normal run folder."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace as changed
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokendyno.analysis.metrics import latencies
from tokendyno.analysis.objectives import Misses, judge
from tokendyno.analysis.search import next_load
from tokendyno.client.point_spec import PointSpec
from tokendyno.client.send_plan import SendPlan
from tokendyno.config.load import for_loadgen
from tokendyno.config.parsing import Options
from tokendyno.config.settings import Settings, parse_settings, resumed_settings
from tokendyno.core.errors import CannotWrite, InputError, Interrupted, RunError
from tokendyno.core.load import Load
from tokendyno.core.mlperf_limits import LEAST_DURATION_S
from tokendyno.core.progress import Progress, Status
from tokendyno.core.quantities import parse_amount, parse_seconds, split_list
from tokendyno.core.results import LOST_SERVER, LOST_WORKER, Point, Results
from tokendyno.core.slo import optional_slo
from tokendyno.formats.loading import load_folder
from tokendyno.formats.run_file import RUN_FILE, StoredSweep, read_run
from tokendyno.formats.run_folder import RunFolder
from tokendyno.mlperf.generator import LoadgenGenerator
from tokendyno.mlperf.loadgen import LoadgenTest
from tokendyno.mlperf.scenarios import FEWEST_TO_PASS, SERVED, Scenario, plan_scenario
from tokendyno.output.report import write_run_report
from tokendyno.runner.control import RunControl
from tokendyno.runner.point import INTERRUPTED, measure_point
from tokendyno.runner.run import Prepared, continued_run, new_run, new_sweep
from tokendyno.wire.loop import Tally
from tokendyno.workload.source import SessionSource

_OFFLINE_CAP = 256
_PILOT_WAVES = 2
_PILOT, _TEST = 3, 4  # in the key of their prompts, which so differ from each other and from the warm-up's
_OFFLINE_TRIES = 3
_MAX_SEARCH_RUNS = 12
_FIRST_SHARE = 0.8  # of the saturated rate, where a search begins
_OWN_OPTIONS = ("scenario", "benchmark", "slo", "rate", "duration", "requests")


class _Tests(NamedTuple):
    scenarios: list[Scenario]
    rates: Sequence[float] | None


def run_loadgen(
    arguments: Mapping[str, Any], out: Path | None, report: bool, progress: Progress, resume: bool = False
) -> Results:
    """`arguments` are those of `bench`, and `scenario` and `benchmark`."""
    path = (_resume if resume else _start)(Options(arguments).given, out, progress)
    results = load_folder(path)
    if report:
        write_run_report(results, progress)
    if invalid := [each.scenario for each in results.loadgen if not each.valid]:
        raise RunError(f"There is no valid {' or '.join(invalid)} run. The runs are saved in {path}.", results)
    return results


def _parse_tests(arguments: Mapping[str, Any]) -> _Tests:
    options = Options(arguments)
    given = options.given
    rates = options.listed("rate", parse_amount)
    duration_s = parse_seconds(given.get("duration", LEAST_DURATION_S), "--duration")
    plan = partial(plan_scenario, benchmark=given.get("benchmark"), own=optional_slo(given.get("slo"), None))
    names = split_list(given.get("scenario", "offline,server"))
    scenarios = list(
        dict.fromkeys(plan(name, duration_s=duration_s, queries=options.whole("requests")) for name in names)
    )
    served = [each for each in scenarios if each.name in SERVED]
    for flag, what in [("rate", "target"), ("slo", "limit")]:
        if given.get(flag) and not served:
            raise InputError(
                f"--{flag} is the {what} of Server or Interactive. Add one to --scenario, or leave it out."
            )
    if not rates and any(each.queries < FEWEST_TO_PASS for each in served):
        raise InputError(f"--requests: LoadGen calls no run of under {FEWEST_TO_PASS} queries valid. Give that many.")
    if not find_spec("mlperf_loadgen"):
        raise InputError("LoadGen is an extra. Install it: pip install '.[loadgen]'")
    return _Tests(scenarios, rates)


def _of_bench(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _OWN_OPTIONS}


def _for_loadgen(settings: Settings) -> Settings:
    return changed(settings, load=for_loadgen(settings.load))


def _start(given: Mapping[str, Any], out: Path | None, progress: Progress) -> Path:
    tests = _parse_tests(given)
    with new_run(_for_loadgen(parse_settings(_of_bench(given))), out, progress, RunControl()) as prepared:
        if len(prepared.sources) > 1 or not prepared.context.settings.workload.streamed:
            raise InputError("mlperf run takes one --profile or a --dataset, on the chat or the completions endpoint.")
        if isinstance(prepared.sources[0], SessionSource):
            raise InputError("LoadGen sends single requests, and this dataset has conversations. Use tokendyno bench.")
        prepared.run.settings |= {name: given.get(name) for name in _OWN_OPTIONS}
        prepared.run.settings["scenario"] = [scenario.name for scenario in tests.scenarios]
        prepared.run.sweeps = []  # each scenario adds its own
        _measure(prepared, tests, progress)
        return prepared.folder.path


def _resume(given: Mapping[str, Any], path: Path | None, progress: Progress) -> Path:
    if not path or not (path / RUN_FILE).is_file():
        raise InputError(f"--resume needs a run folder{f', and {path} is none' if path else ''}. Give it with --out.")
    with closing(RunFolder(path)) as folder:
        run = read_run(path / RUN_FILE)
        if not run.is_of_loadgen:
            raise InputError(f"{path} is no run of LoadGen. Continue it with: tokendyno bench --resume")
        stored = {name: run.settings.get(name) for name in _OWN_OPTIONS}
        tests = _parse_tests(stored)
        for name in given.keys() & _OWN_OPTIONS:
            if _parse_tests(stored | {name: given[name]}) != tests:
                raise InputError(
                    f"--resume: the run has another --{name}. Leave it out, or start a new run with another --out."
                )
        settings = _for_loadgen(resumed_settings(_of_bench(run.settings), _of_bench(given)))
        if run.finished:
            progress.say(f"The run in {path} had already finished.")
            return path
        folder.save_killed_point(run, list(map(str, settings.urls)))
        run.resumes += 1
        with continued_run(settings, run, folder, progress, RunControl()) as prepared:
            _measure(prepared, tests, progress)
    return path


def _measure(prepared: Prepared, tests: _Tests, progress: Progress) -> None:
    path = prepared.folder.path
    resume = f"What was measured is saved. To go on: tokendyno mlperf run --resume {shlex.quote(str(path))}"
    progress.say(f"Saving to {path}")
    try:
        _Runner(prepared, progress).run_all(*tests)
    except KeyboardInterrupt:
        raise Interrupted(f"Interrupted. {resume}", load_folder(path)) from None
    except RunError as error:
        raise RunError(f"{error} {resume}", load_folder(path)) from None


def _finished(sweep: StoredSweep) -> list[Point]:
    return [stored.summary for stored in sweep.points if not stored.summary.cut_short]


class _Runner:
    """Each scenario goes on from the runs that its sweep has, so a resume repeats only the one that was cut short."""

    def __init__(self, prepared: Prepared, progress: Progress) -> None:
        self._context, sources, self._run, self._folder = prepared
        (self._source,) = sources
        self._progress = progress
        caps = self._context.settings.load.concurrency
        self._cap = min(caps[0] if caps else _OFFLINE_CAP, self._context.client.most_streams)
        self._offline_rps: float | None = None
        numbers = (logs.name.partition("-")[0] for logs in self._folder.path.glob("loadgen/*"))
        self._runs = max((int(number) for number in numbers if number.isdecimal()), default=0)

    def run_all(self, scenarios: Sequence[Scenario], rates: Sequence[float] | None) -> None:
        for number, scenario in enumerate(scenarios):
            if number == len(self._run.sweeps):
                self._run.sweeps.append(self._new_sweep(scenario))
            self._folder.save(self._run)
            sweep = self._run.sweeps[number]
            if scenario.name == "Offline":
                self._offline(scenario, sweep)
            elif scenario.name == "SingleStream":
                self._single_stream(scenario, sweep)
            elif rates:
                for rate in rates[len(_finished(sweep)) :]:
                    self._test(scenario, sweep, Load(None, rate), rate)
            else:
                self._search(scenario, sweep)
        self._run.finished = True
        self._folder.save(self._run)

    def _new_sweep(self, scenario: Scenario) -> StoredSweep:
        sweep = new_sweep(self._source, self._context)
        details = sweep.workload.details | {"scenario": scenario.name}
        sweep.workload = replace(sweep.workload, details=details, label=f"{sweep.workload.name} {scenario.name}")
        sweep.slo = scenario.slo
        return sweep

    def _key(self, purpose: int) -> list[int]:
        return [self._runs, 0, self._run.resumes, purpose]

    def _pilot_rps(self, streams: int) -> float:
        """LoadGen must be told the rate ahead, to know how many samples to draw."""
        self._progress.say(f"Estimating the rate, at concurrency {streams}")
        spec = PointSpec.closed(streams, _PILOT_WAVES * streams)
        plan = SendPlan(self._source, spec, self._key(_PILOT), warming_up=True, full_length=True)
        samples = self._context.client.send(plan)[0].samples
        completed = sum(not sample.error for sample in samples)
        if not completed:
            raise RunError(f"Every request failed at concurrency {streams}: {samples[0].error}. Read the server's log.")
        return completed / max(sample.end_s for sample in samples)

    def _single_stream(self, scenario: Scenario, sweep: StoredSweep) -> None:
        if not _finished(sweep):
            self._test(scenario, sweep, Load(1), 4 * self._pilot_rps(1))  # too low a guess runs out of queries

    def _offline(self, scenario: Scenario, sweep: StoredSweep) -> None:
        """A run that ends too soon is repeated with the rate that it reached."""
        points = _finished(sweep)
        rate = points[-1].request_rps if points else None
        while len(points) < _OFFLINE_TRIES:
            if points and (points[-1].failed or (points[-1].duration_s or 0) >= scenario.duration_s):
                break
            rate = rate or self._pilot_rps(self._cap)
            points.append(self._test(scenario, sweep, Load(self._cap), 1.1 * rate))
            rate = points[-1].request_rps or rate
        self._offline_rps = rate

    def _search(self, scenario: Scenario, sweep: StoredSweep) -> None:
        assert scenario.slo
        if sweep.points:  # its first rate came from the saturated one
            rate = sweep.points[0].summary.rate
            saturated_rps = self._offline_rps or (rate or 0) / _FIRST_SHARE
        else:
            saturated_rps = self._offline_rps or self._pilot_rps(self._cap)
            rate = float(f"{_FIRST_SHARE * saturated_rps:.3g}")
        stored_rates = [stored.summary.rate for stored in sweep.points]
        finished = _finished(sweep)
        points: list[Point] = []
        while rate and len(points) < _MAX_SEARCH_RUNS:
            if finished:
                point = finished.pop(0)
            else:
                point = self._test(scenario, sweep, Load(None, rate), rate, may_end_early=True)
            points.append(point)
            if "tpot" in point.unknown_metrics and not point.ended_early:
                sweep.stop_reason = "TPOT is unknown, so no rate can be valid"
                return
            if len(points) < len(stored_rates):
                rate = stored_rates[len(points)]
                continue
            # LoadGen has judged what it saw, the client's lateness and a growing queue included.
            judged = [replace(each, client_bound=False, queue_growth_rps=None) for each in points]
            highest = max(1.1 * saturated_rps, 1.1 * max(each.rate or 0 for each in points))
            rate = next_load(judged, "rate", scenario.slo, 1, (0.001, highest)) if point.completed else None
        sweep.stop_reason = f"{len(points)} runs did not narrow the rate to 5%" if rate else None

    def _test(
        self, scenario: Scenario, sweep: StoredSweep, at: Load, rate: float, may_end_early: bool = False
    ) -> Point:
        context = self._context
        rows = self._source.rows
        self._runs += 1
        logs = f"loadgen/{self._runs:02}-{scenario.name}"
        label = scenario.name
        if at.rate:
            logs += f"-{at.rate:g}"
            label += f" at {at.short}"
        try:
            (self._folder.path / logs).mkdir(parents=True)
        except OSError as error:
            raise CannotWrite(f"Cannot write to {self._folder.path}: {error.strerror}. Make room there.") from None
        settings = scenario.loadgen_settings(rate, context.client.factory.seed, whole_passes=bool(rows))
        planned = max(scenario.queries, round(rate * scenario.duration_s), rows or 0)
        slo_unreachable = Misses(scenario.slo, planned).slo_unreachable if may_end_early and scenario.slo else None

        cap = at.concurrency or context.client.most_streams
        spec = PointSpec(at, rows, arrivals_s=0 if at.rate else None)
        plan = SendPlan(self._source, spec, self._key(_TEST), pattern=1)
        test = LoadgenTest(settings, self._folder.path / logs, rows, cap)
        generator = LoadgenGenerator(test, slo_unreachable, context.client.workers_for(plan))

        def on_tick(tally: Tally, _: bool) -> None:
            share = min(1, tally.elapsed_s / scenario.duration_s, (tally.completed + tally.failed) / scenario.queries)
            self._progress.update(Status(label=label, completed=tally.completed, failed=tally.failed, share_done=share))

        repeat = 1 + sum(point.load == at for point in _finished(sweep))
        journal = self._folder.journal(self._run, sweep, at, repeat)
        point, samples = measure_point(context, plan, repeat, self._progress, on_tick, journal, generator)
        if point.incomplete_reason == INTERRUPTED and not samples:
            raise KeyboardInterrupt
        data = "your own data" if rows else "random prompts"
        verdict = scenario.verdict(point, self._folder.path, logs, data)
        if scenario.slo:
            point = judge(point, latencies(samples), scenario.slo)
        point = replace(point, loadgen=verdict, slo_met=verdict.valid if scenario.slo else None)
        if not samples and point.incomplete_reason != LOST_WORKER:
            raise RunError(f"{label}: LoadGen sent nothing. Read {self._folder.path / logs}.")
        if samples:
            sweep.rows_sent += len(samples)
            self._run.tokens_spent = context.client.budget.spent
            self._folder.add_point(self._run, sweep, point, samples, list(map(str, context.settings.urls)))
        validity = "VALID" if verdict.valid else "INVALID: " + "; ".join(verdict.reasons)
        self._progress.say(f"{label}: {validity}")
        if point.incomplete_reason == INTERRUPTED:
            raise KeyboardInterrupt
        if point.incomplete_reason == LOST_SERVER:
            raise RunError(f"{label}: {LOST_SERVER}. Read its log, and start it again.")
        if point.incomplete_reason == LOST_WORKER:
            raise RunError(f"{label}: {LOST_WORKER}. Check the hosts and their memory.")
        return point
