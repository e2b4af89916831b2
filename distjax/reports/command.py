"""`distjax.report`: reads, compares, and writes the page."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from distjax.config.errors import ConfigError, require_extra
from distjax.config.values import parse
from distjax.reports.comparison import Comparison, compare
from distjax.reports.curve import Curve
from distjax.reports.folders import read_folder
from distjax.reports.output import PAGE, write_report
from distjax.reports.spreadsheet import Spellings, read_csv
from distjax.reports.summary import Summary, summarise
from distjax.reports.table import Table, as_csv, as_latex, as_text
from distjax.reports.tables import aggregates, all_tables, raw_scores

FEW_GAMES = 10
Place = str | os.PathLike


def report(
    paths: Place | Iterable[Place],
    out: Place | None = None,
    *,
    frames: int | str | None = None,
    games: str | Sequence[str] = (),
    agents: str | Sequence[str] = (),
    baseline: str | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Summary:
    """Compares runs, sweeps and CSV files, and returns what `--json` prints.

    Args:
        out: The folder for the page, the tables and the figures; without it none is made.
        frames: The cut-off, or `own` for each agent's own budget; default: the shortest budget.
        games: Games and sets of games to keep; default: all.
        agents: Agents to keep; default: all.
        baseline: The agent that the others are set against; default: `dqn`, or else the first.
        say: Gets the main table, and the notes of what was left out.
    """
    if out is not None:
        require_extra("report", "matplotlib")
    cut: Any = "own" if str(frames).lower() == "own" else frames
    if cut not in (None, "own"):
        cut = parse("frames", cut)
    notes: list[str] = []
    curves = _read(_many(paths), notes)
    comparison = compare(curves, notes, cut, _many(games), _many(agents), baseline)
    summary = summarise(comparison)
    if comparison.ranked:
        say(_plain(aggregates(summary, "final")))
    if comparison.scored and (len(comparison.games) <= FEW_GAMES or not comparison.ranked):
        say(_plain(raw_scores(comparison, summary, "final")))
    for note in notes:
        say(f"- {note}")
    if out is not None:
        write_report(Path(out).expanduser(), _files(comparison, summary), summary)
        say(f"wrote {Path(out) / PAGE}")
    return summary


def _many(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _read(paths: list[Place], notes: list[str]) -> list[Curve]:
    curves: list[Curve] = []
    spellings: Spellings = {}
    for path in {Path(p).expanduser().resolve(): Path(p).expanduser() for p in paths}.values():
        if not path.exists():
            raise ConfigError(f"there is no file or folder {path}")
        curves += read_folder(path, notes) if path.is_dir() else read_csv(path, notes, spellings)
    return curves


def _files(comparison: Comparison, summary: Summary) -> dict[str, bytes]:
    from distjax.reports.figures import all_figures
    from distjax.reports.page import as_html

    tables, pictures = list(all_tables(comparison, summary)), all_figures(comparison, summary)
    headline = (
        f"Agents: {len(comparison.agents)}. Runs: {len(comparison.curves)}. "
        f"Games: {len(comparison.games)}, of which the aggregates cover {len(comparison.shared)}. "
        f"Baseline: {comparison.baseline}."
    )
    files = {PAGE: as_html(headline, comparison.notes, tables, pictures).encode()}
    for table in tables:
        files[f"tables/{table.name}.csv"] = as_csv(table).encode()
        files[f"tables/{table.name}.tex"] = as_latex(table).encode()
    for picture in pictures:
        files[f"figures/{picture.name}.png"] = picture.png
        files[f"figures/{picture.name}.pdf"] = picture.pdf
    return files


def _plain(table: Table) -> str:
    rows = [[getattr(cell, "text", as_text(cell)) for cell in row] for row in table.rows]
    widths = [max(map(len, column)) for column in zip(table.columns, *rows, strict=True)]
    lines = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in (table.columns, *rows)
    )
    return "\n".join(
        [f"{table.title}. {table.caption.removesuffix('; 95% intervals.')}", *lines, ""]
    )
