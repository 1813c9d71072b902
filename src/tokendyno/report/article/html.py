"""The report as one page that needs no network."""

import base64
import hashlib
import json
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined

from tokendyno._version import __version__
from tokendyno.core.results import as_strict_json
from tokendyno.core.slo import STATISTICS
from tokendyno.report.article import controls
from tokendyno.report.article.content import Article
from tokendyno.report.article.over_time import MOST_EPISODES_ANSWERED, NEWEST_ONLY
from tokendyno.report.article.page_data import page_data
from tokendyno.report.article.selection import MOST_LINES
from tokendyno.report.article.tables import follows_what_if, with_unit
from tokendyno.report.document import Table
from tokendyno.report.ranking_view import table_blocks

_PAGE = files(__package__) / "page"
_TEMPLATES = ("report.html", "parts.html", "controls.html")
# These touch no element, so a test can run them on any data.
PURE_SCRIPTS = ("verdicts.js", "words.js", "selection.js", "answer.js", "frontier.js", "plots.js")
_SCRIPTS = (*PURE_SCRIPTS, "form.js", "tables.js", "sections.js", "ranking.js", "tooltip.js", "charts.js", "main.js")
_LIBRARY_CREDIT = b"/* Vega, Vega-Lite, Vega-Embed: BSD-3-Clause, University of Washington. D3: ISC, Mike Bostock. */\n"


def page_file(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def to_html(article: Article, chart_library: Callable[[], bytes]) -> bytes:
    loader = DictLoader({name: page_file(name) for name in _TEMPLATES})
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests |= {"table": lambda block: isinstance(block, Table), "of_what_if": follows_what_if}
    environment.filters["with_unit"] = with_unit
    environment.globals["zip"] = zip
    filters = controls.filters_of(article)
    data = None
    scripts = [page_file("tables.js").encode() + b"\nenableTables();"]
    if article.series:
        data = _embeddable(page_data(article, filters))
        # Last, since it may still be bundling.
        library = _LIBRARY_CREDIT + chart_library().replace(b"</script", b"<\\/script")
        scripts = [library, "\n".join(map(page_file, _SCRIPTS)).encode()]
    page = environment.get_template("report.html").render(
        article=article,
        version=__version__,
        style=page_file("report.css") + page_file("explorer.css"),
        script_hashes=" ".join(map(_hash_source, scripts)),
        data=data,
        stamp=article.stamp(each.id for each in article.series),
        ranking_blocks=[block for ranking in article.rankings for block in table_blocks(ranking.rows)],
        filters=filters,
        speed_field=controls.speed_field(article),
        limit_fields=list(controls.limit_fields(article)),
        price_fields=list(controls.price_fields(article)),
        gpu_price_fields=list(controls.gpu_price_fields(article)),
        statistics=STATISTICS,
        most_episodes=MOST_EPISODES_ANSWERED,
        newest_only=NEWEST_ONLY,
        crowded=len(article.series) > MOST_LINES,
    )
    return _with_scripts(page.encode(errors="replace"), scripts)


def _with_scripts(page: bytes, scripts: list[bytes]) -> bytes:
    """They go in as bytes, since a template would copy the library's megabyte many times."""
    body, end_tag, rest = page.rpartition(b"</body>")
    elements = [part for script in scripts for part in (b'<script type="module">', script, b"</script>\n")]
    return b"".join([body, *elements, end_tag, rest])


def _embeddable(data: dict[str, Any]) -> str:
    """JSON in which no name or message can end the script element."""
    text = json.dumps(as_strict_json(data), separators=(",", ":"))
    for character in "<>&":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text


def _hash_source(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
