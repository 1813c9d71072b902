"""What a chart is: its words, the rows that it needs, and its layers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokendyno.report.article.datasets import Row
from tokendyno.report.article.specs import Spec

Datasets = Mapping[str, Sequence[Row]]


class Chart(NamedTuple):
    name: str
    title: str
    caption: str
    data: str
    needs: list[str]  # it has something to draw if a row of its data has all of these
    wants: str  # what would supply it
    layers: list[Spec]
    follows_what_if: bool = False
    one_series: bool = False
    at_one_level: bool = False
    left_out: bool = False

    def rows(self, datasets: Datasets) -> list[Row]:
        rows = [] if self.left_out else datasets[self.data]
        return [row for row in rows if all(row.get(field) is not None for field in self.needs)]


def values_of(rows: Sequence[Row], *fields: str) -> list[float]:
    return [row[field] for row in rows for field in fields if row.get(field)]
