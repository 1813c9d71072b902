"""Which system is best. `rank`, a study's ending, the summary and the report all show this ranking."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from tokendyno.analysis.conditions import Condition, condition_for
from tokendyno.analysis.cost import NO_GPU_COUNT, usd_per_mtok
from tokendyno.analysis.groups import Group, check_facts, groups_by, single_groups, varied_axes
from tokendyno.analysis.pooling import Pool, pool_runs
from tokendyno.analysis.rivals import Rivals, rivals_among
from tokendyno.core.findings import Code
from tokendyno.core.model_names import precision_of
from tokendyno.core.prices import GpuPrices
from tokendyno.core.rank_row import RankRow
from tokendyno.core.ranking import Ranking
from tokendyno.core.results import Level, Peak, Results, Sweep, notes_on_given_files
from tokendyno.core.setup import model_name, number_fact

TOO_CLOSE_PCT = 1.0  # between single runs


class Entry(NamedTuple):
    """A sweep at the level that meets the condition."""

    sweep: Sweep
    point: Peak
    divisor: float  # its GPU count, or 1 where no rival has one

    @property
    def score(self) -> float:
        return self.point.throughput / self.divisor

    @property
    def level(self) -> Level:
        level = self.sweep.level(*self.point.load)
        assert level
        return level


def rank_results(
    results: Results,
    by: Sequence[str] = (),
    user_tps: float | None = None,
    prices: GpuPrices | None = None,
    by_e2e: bool = False,
) -> Ranking:
    """Without `user_tps`, rivals that share an SLO are ranked under it, and others at their peaks."""
    check_facts(by, results.sweeps)
    axes = varied_axes(results.configurations)
    rows: list[RankRow] = []
    notes: list[str] = []
    for number, rivals in enumerate(rivals_among(results.sweeps), start=1):
        condition = condition_for(rivals.sweeps, user_tps, by_e2e)
        groups = groups_by(rivals.sweeps, by) if by else single_groups(rivals.sweeps, axes)
        pools = [_nights_as_repeats(group, [*by, *axes]) for group in groups]
        groups = [group._replace(sweeps=[pool.sweep for pool in own]) for group, own in zip(groups, pools, strict=True)]
        table = _table(number, rivals, groups, condition, prices)
        notes += [pool.note for own in pools for pool in own if pool.note]
        rows += table
        notes += _notes(rivals, condition, table)
        notes += _notes_on_the_client(rivals, condition)
    if prices:
        notes += prices.notes([sweep.setup for sweep in results.sweeps])
        notes.append(f"Costs assume that each system serves its load {prices.utilization:.0%} of the time.")
    notes += notes_on_given_files(results.passed_over)
    return Ranking(
        rows=tuple(rows),
        notes=tuple(dict.fromkeys([*notes, *(note for sweep in results.sweeps for note in sweep.notes)])),
        failed=tuple(each for each in results.configurations if each.failures or each.status != "ok"),
        damaged=results.damaged,
    )


def _nights_as_repeats(group: Group, settings: Sequence[str]) -> list[Pool]:
    """Otherwise the luckiest night would stand for the group."""
    pools = []
    for pool in pool_runs(group.sweeps, settings) if len(group.sweeps) > 1 else [Pool(group.sweeps[0], group.sweeps)]:
        pools += [pool] if pool.varying_tags else [Pool(sweep, [sweep]) for sweep in pool.members]
    return pools


def _table(
    number: int, rivals: Rivals, groups: Sequence[Group], condition: Condition, prices: GpuPrices | None
) -> list[RankRow]:
    per_gpu = any(gpu_count(sweep) for sweep in rivals.sweeps)
    ranked: list[tuple[Entry, Group, list[Entry]]] = []
    unranked = []
    for group in groups:
        entries = list(_entries(group, condition, per_gpu))
        if entries:
            ranked.append((max(entries, key=lambda entry: entry.score), group, entries))
        else:
            row = _row(number, rivals, group, group.sweeps[0], condition)
            unranked.append(replace(row, reason=_why_unranked(group, condition)))
    ranked.sort(key=lambda each: (-each[0].score, each[1].label))
    rows = []
    for place, (entry, group, entries) in enumerate(ranked, start=1):
        row = _row(number, rivals, group, entry.sweep, condition)
        row = _at_its_point(row, place, entry, first=ranked[0][0])
        if prices:
            row = _priced(row, entry, entries, prices)
        rows.append(row)
    return rows + unranked


def gpu_count(sweep: Sweep) -> float | None:
    return number_fact(sweep.setup, "gpus")


def _entries(group: Group, condition: Condition, per_gpu: bool) -> Iterator[Entry]:
    for sweep in group.sweeps:
        point = condition.best_point(sweep)
        divisor = gpu_count(sweep) if per_gpu else 1
        if point and divisor:
            yield Entry(sweep, point, divisor)


def _why_unranked(group: Group, condition: Condition) -> str:
    if any(condition.best_point(sweep) for sweep in group.sweeps):
        return NO_GPU_COUNT
    return condition.why_unmet(group.sweeps)


def _row(number: int, rivals: Rivals, group: Group, sweep: Sweep, condition: Condition) -> RankRow:
    return RankRow(
        model=rivals.model,
        workload=rivals.workload,
        group=group.facts,
        label=group.label,
        table=number,
        basis=condition.basis,
        by_e2e=condition.by_e2e,
        condition=str(condition),
        setup=sweep.setup,
        precision=precision_of(sweep.setup),
        origin=sweep.origin,
        source=sweep.source,
        sweeps=len(group.sweeps),
    )


def _at_its_point(row: RankRow, place: int, entry: Entry, first: Entry) -> RankRow:
    behind_pct = 100 * (1 - entry.score / first.score)
    return replace(
        row,
        **entry.point.load._asdict(),
        rank=place,
        output_tps=entry.point.output_tps,
        output_tps_per_gpu=entry.point.output_tps_per_gpu,
        input_tps=entry.point.input_tps,
        user_tps=entry.point.user_tps,
        e2e_user_tps=entry.level.e2e_user_tps.mean,
        repeats=entry.level.repeats,
        behind_pct=behind_pct,
        tied_with_first=place > 1 and not clearly_leads(_scores_of_runs(first), _scores_of_runs(entry)),
        warnings=entry.point.warnings,
    )


def clearly_leads(runs: Sequence[float], others: Sequence[float]) -> bool:
    """Whether these runs are ahead by more than a tie: every one of them, and by enough on average."""
    return (
        bool(runs and others) and min(runs) > max(others) and 100 * (1 - fmean(others) / fmean(runs)) >= TOO_CLOSE_PCT
    )


def _scores_of_runs(entry: Entry) -> list[float]:
    runs = [point for point in entry.sweep.points if point.load == entry.point.load and point.trusted]
    return [point.throughput / entry.divisor for point in runs if point.throughput is not None]


def _priced(row: RankRow, best: Entry, entries: Sequence[Entry], prices: GpuPrices) -> RankRow:
    """Where a group has several kinds of GPU, its fastest entry need not be its cheapest."""
    costs = [(usd, entry) for entry in entries if (usd := _cost(entry, prices))]
    if not costs:
        return row
    lowest_usd, cheapest = min(costs, key=lambda pair: pair[0])
    usd = _cost(best, prices)
    return replace(
        row,
        gpu_hour_usd=prices.of(row.setup) if usd else None,
        usd_per_mtok_out=usd,
        lowest_usd_per_mtok_out=lowest_usd,
        cheapest_gpu=cheapest.sweep.setup.get("gpu"),
    )


def _cost(entry: Entry, prices: GpuPrices) -> float | None:
    gpus = gpu_count(entry.sweep)
    gpu_hour_usd = prices.of(entry.sweep.setup)
    if not (gpus and gpu_hour_usd and entry.point.output_tps):
        return None
    return usd_per_mtok(entry.point.output_tps, gpus, gpu_hour_usd, prices.utilization)


def _notes(rivals: Rivals, condition: Condition, rows: Sequence[RankRow]) -> Iterator[str]:
    if condition.note:
        yield condition.note
    checkpoints = sorted({model_name(sweep.setup.get("model")) for sweep in rivals.sweeps}, key=str.lower)
    if len(checkpoints) > 1:
        yield f"These rank together as {rivals.model}: {', '.join(checkpoints)}."
    uncounted = sum(not gpu_count(sweep) for sweep in rivals.sweeps)
    if uncounted == len(rivals.sweeps):
        yield "Where no GPU count is known, total throughput is ranked, and there is no cost. Give --set gpus=N."
    elif uncounted and any(row.sweeps > 1 for row in rows):
        yield f"Sweeps of {rivals.model} without a GPU count are left out of their groups. Give it with --facts."
    if any(row.tied_with_first and row.rate and row.rate == rows[0].rate for row in rows):
        yield "Groups at one rate have the same throughput. To tell them apart, measure with --find-max rate."
    if len({sweep.tool for sweep in rivals.sweeps}) > 1:
        yield f"The results for {rivals.model} come from several tools, whose prompts and timing differ."


def _notes_on_the_client(rivals: Rivals, condition: Condition) -> Iterator[str]:
    """A row shows only the warnings of the level that is ranked."""
    for sweep in rivals.sweeps if condition.slo else ():
        ranked_tps = sweep.best_under_slo.throughput if sweep.best_under_slo else 0
        for level in sweep.levels:
            if Code.CLIENT_BOUND in level.warnings and not level.slo_met and (level.throughput or 0) > ranked_tps:
                yield (
                    f"The client may be why {level.load} is not ranked for a sweep of {rivals.model}, although it is "
                    "faster. See its client_bound warning."
                )
