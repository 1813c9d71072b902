"""Sweeps on standard output: a table and a few sentences for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from tokendyno.core.quantities import format_number
from tokendyno.core.results import Estimate, Level, Sweep
from tokendyno.report import sentences
from tokendyno.report.text import printable


class _Column(NamedTuple):
    header: str
    cell: Callable[[Level], str]
    dropped_at: int = 0  # on a narrow terminal the highest goes first; 0 never does


def _mean(estimate: Estimate) -> str:
    return "" if estimate.mean is None else format_number(estimate.mean)


def _with_interval(estimate: Estimate) -> str:
    if not estimate.mean or estimate.ci95_high is None:
        return _mean(estimate)
    return f"{_mean(estimate)}±{format_number(estimate.ci95_high - estimate.mean)}"


_COLUMNS = [
    _Column("conc.", lambda level: f"{level.concurrency}{'' if level.trusted else '*'}"),
    _Column("done", lambda level: str(level.completed), 3),
    _Column("failed", lambda level: str(level.failed or "")),
    _Column("output\ntok/s", lambda level: _with_interval(level.output_tps)),
    _Column("tok/s\n/GPU", lambda level: _mean(Estimate(level.output_tps_per_gpu)), 4),
    _Column("tok/s\n/user", lambda level: _mean(level.user_tps), 1),
    _Column("req/s", lambda level: _mean(level.request_rps), 7),
    _Column("TTFT\nmean", lambda level: _with_interval(level.mean_ttft_ms)),
    _Column("TTFV\nmean", lambda level: _mean(level.mean_ttfv_ms)),
    _Column("TTFT\np99", lambda level: _mean(level.p99_ttft_ms), 2),
    _Column("TPOT\nmean", lambda level: _with_interval(level.mean_tpot_ms)),
    _Column("TPOT\np99", lambda level: _mean(level.p99_tpot_ms), 6),
    _Column("ITL\np99", lambda level: _mean(level.p99_itl_ms), 5),
    _Column("E2E\nmean", lambda level: _mean(level.mean_e2e_ms), 8),
    _Column("goodput\nreq/s", lambda level: _mean(level.goodput_rps), 1),
    _Column("SLO", lambda level: {True: "met", False: "missed", None: ""}[level.slo_met]),
]


def print_sweeps(sweeps: Sequence[Sweep]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str, style: str | None = None) -> None:
        console.print(printable(text), style=style, soft_wrap=not console.is_terminal)

    for sweep in sweeps:
        console.print()
        say(sentences.title(sweep), "bold")
        for line in sentences.conditions(sweep):
            say(line, "dim")
        if len({sweep.source for sweep in sweeps}) > 1:
            say(f"from {sweep.source}", "dim")
        if sweep.levels:
            console.print()
            console.print(_table(sweep.levels, console.width if console.is_terminal else None), crop=False)
            say(_legend(sweep.levels), "dim")
        console.print()
        for line in sentences.conclusions(sweep):
            say(line)
        for line in sentences.warnings(sweep):
            say(f"Warning: {line}", "yellow")
        for line in sentences.notes(sweep):
            say(f"Note: {line}")


def _table(levels: Sequence[Level], most_width: int | None) -> Table:
    cells = {column: [column.cell(level) for level in levels] for column in _COLUMNS}
    widths = {column: max(map(len, column.header.split() + texts)) for column, texts in cells.items() if any(texts)}

    def width() -> int:
        return sum(widths.values()) + 2 * (len(widths) - 1)

    while most_width and width() > most_width and (least := max(widths, key=lambda c: c.dropped_at)).dropped_at:
        del widths[least]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False, width=width())
    for column in widths:
        table.add_column(column.header, justify="right", no_wrap=True, vertical="bottom")
    for row in zip(*(cells[column] for column in widths), strict=True):
        table.add_row(*row)
    return table


def _legend(levels: Sequence[Level]) -> str:
    legend = "Times in ms. TTFV: time to the first visible answer text."
    if any(level.repeats > 1 for level in levels):
        legend += f" Means of {max(level.repeats for level in levels)} runs, ± a 95% confidence interval."
    if not all(level.trusted for level in levels):
        legend += " * left out of peaks and verdicts."
    return legend
