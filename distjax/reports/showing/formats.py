"""A table, and how it is written for a terminal or a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Callable
from typing import NamedTuple


class Cell(NamedTuple):
    """Text, a number that `show` rounds for reading, or None where there is no result."""

    value: str | float | None
    show: Callable[..., str] = str
    interval: list[float] | None = None

    @property
    def text(self) -> str:
        if self.value is None:
            return "-"
        return "never" if self.value == math.inf else self.show(self.value)

    @property
    def interval_text(self) -> str:
        return "({}, {})".format(*map(self.show, self.interval)) if self.interval else ""

    def __str__(self) -> str:
        return f"{self.text} {self.interval_text}".strip()


class ReportTable(NamedTuple):
    """`name` is the stem of the table's files."""

    name: str
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]]


def as_text(table: ReportTable, intervals: bool) -> str:
    """Aligned columns for a terminal, where intervals may make a table too wide."""
    rows = [table.columns, *([str(c) if intervals else c.text for c in row] for row in table.rows)]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, others)]) for name, *rest in rows)
    caption = table.caption if intervals else table.caption.removesuffix("; 95% intervals.")
    return "\n".join([f"{table.title}. {caption}", *lines, ""])


def as_csv(table: ReportTable) -> str:
    """Numbers keep 12 digits, and a column with intervals is followed by `low` and `high`."""
    columns = []
    for title, *cells in zip(table.columns, *table.rows, strict=True):
        columns.append([title, *(cell.value for cell in cells)])
        if any(cell.interval for cell in cells):
            lows, highs = zip(*(cell.interval or (None, None) for cell in cells), strict=True)
            columns += [[f"{title} low", *lows], [f"{title} high", *highs]]
    text = io.StringIO()
    rows = (map(_csv_field, row) for row in zip(*columns, strict=True))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _csv_field(value: str | float | None) -> str:
    if isinstance(value, str):
        # A spreadsheet runs text that starts with = + - or @, and may split cells at a semicolon.
        return re.sub(r"(^|;\s*)(?=[\"=+\-@])", r"\1'", value)
    return "" if value is None else Cell(value, "{:.12g}".format).text
