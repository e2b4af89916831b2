"""A table, and its forms as CSV and LaTeX. In both, a user's names stay text."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}",
}  # fmt: skip
_GREEK = "alpha beta gamma delta epsilon eta theta kappa lambda mu pi rho sigma tau omega"
_LATEX |= {
    char: rf"$\{name}$" for char, name in zip("αβγδεηθκλμπρστω", _GREEK.split(), strict=True)
}


class Number(NamedTuple):
    """A cell that is rounded for people, and whole in a CSV file."""

    value: float
    show: Callable[[float], str]
    interval: list[float] | None = None

    @property
    def text(self) -> str:
        return self.show(self.value) if math.isfinite(self.value) else "never"

    @property
    def interval_text(self) -> str:
        return "({}, {})".format(*map(self.show, self.interval)) if self.interval else ""


Cell = str | Number | None


class Table(NamedTuple):
    """`name` is that of its files."""

    name: str
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]]


def as_text(cell: Cell) -> str:
    """A cell for people, with its interval."""
    if isinstance(cell, Number):
        return f"{cell.text} {cell.interval_text}".strip()
    return cell or "-"


def as_csv(table: Table) -> str:
    """An interval takes two more columns."""
    columns: list[list[str | None]] = []
    for title, *cells in zip(table.columns, *table.rows, strict=True):
        columns.append([_inert(title), *(_csv_cell(cell) for cell in cells)])
        intervals = [cell.interval if isinstance(cell, Number) else None for cell in cells]
        for end, word in enumerate(("low", "high") if any(intervals) else ()):
            ends = (_digits(interval[end]) if interval else None for interval in intervals)
            columns.append([_inert(f"{title} {word}"), *ends])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def as_latex(table: Table) -> str:
    """A `tabular` that needs no package."""
    cells: list[Sequence[Cell]] = [table.columns, *table.rows]
    header, *rows = (
        " & ".join(as_text(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in cells
    )
    begin = r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}"
    comment = f"% {table.title}. {table.caption}"
    lines = [comment, begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _csv_cell(cell: Cell) -> str | None:
    if isinstance(cell, Number):
        return _digits(cell.value) if math.isfinite(cell.value) else cell.text
    return cell and _inert(cell)


def _digits(value: float) -> str:
    return f"{value:.12g}"


def _inert(text: str) -> str:
    """A spreadsheet runs what starts with = + - or @, and may split cells at a semicolon."""
    return re.sub(r"(^|;\s*)(?=[\"=+\-@])", r"\1'", text)
