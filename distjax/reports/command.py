"""`distjax.report`: reads, compares, and writes the page."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from distjax.config.errors import ConfigError, require_extra
from distjax.config.values import parse
from distjax.envs.starts import Starts
from distjax.reports.comparing.comparison import compare
from distjax.reports.comparing.summary import Summary, summarise
from distjax.reports.notes import Notes
from distjax.reports.reading.paths import read_paths
from distjax.reports.showing.formats import as_text
from distjax.reports.showing.tables import aggregates, raw_scores

FEW_GAMES = 10
AnyPath = str | os.PathLike


def report(
    paths: AnyPath | Iterable[AnyPath],
    out: AnyPath | None = None,
    *,
    frames: int | str | None = None,
    games: str | Sequence[str] = (),
    agents: str | Sequence[str] = (),
    baseline: str | None = None,
    starts: AnyPath | Iterable[AnyPath] = (),
    say: Callable[[str], None] = lambda line: None,
) -> Summary:
    """Compares runs, sweeps, CSV files and monitor files, and returns what `--json` prints.

    Args:
        out: The folder for the page, the tables and the figures; without it none is made.
        frames: The cut-off, or `own` for each agent's own budget; default: the shortest budget.
        games: Games and sets of games to keep; default: all.
        agents: Agents to keep; default: all.
        baseline: The agent that the others are compared with; default: `dqn`, or else the first.
        starts: Files of starts, one for each game. Runs then have their scores from those alone.
        say: Is called with the main tables, and with each note on what was left out.
    """
    if out is not None:
        require_extra("report", "matplotlib", "jinja2")
    cut: Any = frames
    if frames is not None:
        cut = "own" if str(frames).lower() == "own" else parse("frames", frames)
    notes = Notes()
    curves = read_paths(
        (Path(path).expanduser() for path in _as_list(paths)), notes, _digests(starts, notes)
    )
    comparison = compare(curves, notes, cut, _as_list(games), _as_list(agents), baseline)
    summary = summarise(comparison)
    if comparison.ranked:
        say(as_text(aggregates(summary, "final"), intervals=False))
    if comparison.scored and (len(comparison.games) <= FEW_GAMES or not comparison.ranked):
        say(as_text(raw_scores(comparison, summary, "final"), intervals=True))
    for note in notes:
        say(f"- {note}")
    if out is not None:
        from distjax.reports.showing.output import PAGE, write_report  # needs the extra

        write_report(Path(out).expanduser(), comparison, summary)
        say(f"wrote {Path(out) / PAGE}")
    return summary


def _digests(files: Any, notes: Notes) -> set[str] | None:
    if not (starts := [Starts.read(file) for file in _as_list(files)]):
        return None
    digests = {one.digest for one in starts}
    if len({(one.env, one.protocol) for one in starts}) < len(digests):
        raise ConfigError("--starts takes one file for each game: scores from two do not compare")
    notes.append(
        "Runs are scored from recorded starts. These are not the papers' own, which are not "
        "public, and the human and random scores are those from no-op starts."
    )
    return digests


def _as_list(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)
