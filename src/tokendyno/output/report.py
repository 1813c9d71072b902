"""The report as files."""

from pathlib import Path

from tokendyno.core.errors import InputError, TokendynoError
from tokendyno.core.memory import release_freed
from tokendyno.core.prices import GpuPrices
from tokendyno.core.progress import Progress
from tokendyno.core.results import Results
from tokendyno.formats.request_finder import RequestFinder
from tokendyno.formats.run_file import REPORT_FILE
from tokendyno.output.chart_library import chart_library
from tokendyno.output.saving import save
from tokendyno.report.article.content import compose
from tokendyno.report.article.html import to_html
from tokendyno.report.article.inputs import Pricing, ReportInput
from tokendyno.report.article.markdown import to_markdown_article
from tokendyno.report.article.static import draw_figures

_FIGURE_KINDS = ("svg", "png")


def write_article(report_input: ReportInput, out: Path, figure_kind: str) -> list[Path]:
    kind = out.suffix.lower().removeprefix(".")
    if kind not in ("html", "htm", "md", *_FIGURE_KINDS):
        raise InputError(f"--out: {out} must end in .html, .md, .svg or .png.")
    if figure_kind not in _FIGURE_KINDS:
        raise InputError(f"--figures: '{figure_kind}' is neither svg nor png.")
    if not _has_something_to_report(report_input.results):
        raise InputError("The results hold no finished point, so there is nothing to report.")
    article = compose(report_input, RequestFinder().latencies_of)
    if kind.startswith("htm"):
        files = {out: to_html(article, chart_library)}
    else:
        ending = figure_kind if kind == "md" else kind
        figures = {out.with_name(f"{out.stem}-{f.name}.{ending}"): f for f in draw_figures(article, ending)}
        if kind == "md":
            files = {out: to_markdown_article(article, {path.name: f for path, f in figures.items()}).encode()}
        elif figures:
            against_load = [path for path, figure in figures.items() if figure.chart.section == "charts"]
            first_path = [*against_load, *figures][0]
            files = {out: figures.pop(first_path).content}
        else:
            raise InputError("These results give no chart. Write a .html or .md report to see what is missing.")
        files |= {path: figure.content for path, figure in figures.items()}
    for path, content in files.items():
        save(content, path, report_input.results)
    return list(files)


def write_run_report(results: Results, progress: Progress, gpu_hour_usd: float | None = None) -> None:
    """The run is saved by now, and a report that cannot be written does not make it a failure."""
    if results.folder and _has_something_to_report(results):
        release_freed()  # what writing the last point took
        try:
            report_input = ReportInput(results, pricing=Pricing(GpuPrices(gpu_hour_usd, {})))
            (path,) = write_article(report_input, Path(results.folder, REPORT_FILE), "svg")
            progress.say(f"Report: {path}")
        except TokendynoError as error:
            progress.say(f"No report was written: {error}")


def _has_something_to_report(results: Results) -> bool:
    """A study in which every configuration failed has its failures."""
    return bool(results.configurations) or any(sweep.points for sweep in results.sweeps)
