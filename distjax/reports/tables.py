"""The tables of a report."""

import math
from collections.abc import Callable, Iterator

from distjax.reports.comparison import Comparison, Which
from distjax.reports.curve import ATARI, Axis, grouped
from distjax.reports.human import RANDOM_AND_HUMAN
from distjax.reports.summary import WHICH, Summary, improvement, time_to_baseline
from distjax.reports.table import Cell, Number, Table
from distjax.runtime.display import count

MEANING = {
    "final": "Each run's last evaluation.",
    "best": "Each run's best evaluation, as in the papers' tables. Picking the best flatters.",
}
percent, fraction, whole = "{:,.1%}".format, "{:.3f}".format, "{:.0f}".format


def raw(score: float) -> str:
    return f"{score:,.1f}" if abs(score) >= 10 else f"{score:.3g}"


def all_tables(comparison: Comparison, summary: Summary) -> Iterator[Table]:
    """Those that have rows, in the page's order."""
    tables = [_compared(comparison)]
    for which in WHICH:
        tables += [aggregates(summary, which), _statistics(summary, which)]
    tables += [raw_scores(comparison, summary, which) for which in WHICH]
    if comparison.rivals:
        tables += [_improvement(comparison), *(_time(comparison, x) for x in ("frames", "hours"))]
    return (table for table in tables if any(any(row[1:]) for row in table.rows))


def aggregates(summary: Summary, which: Which) -> Table:
    """The papers' table."""
    columns = {
        "mean": ("Mean", percent),
        "median": ("Median", percent),
        "above_human": ("Above human", whole),
        "above_baseline": (f"Above {summary['baseline']}", whole),
        "human_gap": ("Human gap", fraction),
    }
    caption = (
        f"{MEANING[which]} Human-normalised scores, averaged over seeds, on "
        f"{len(summary['games'])} of the 57 games; 95% intervals."
    )
    title = f"{which.title()} scores"
    return Table(which, title, caption, *_by_agent(summary[which], columns))


def raw_scores(comparison: Comparison, summary: Summary, which: Which) -> Table:
    """Every game that any agent has, with a human score or not."""
    by_agent = summary["raw"][which]
    references = ["Random", "Human"] if RANDOM_AND_HUMAN.keys() & set(comparison.games) else []
    rows: list[list[Cell]] = []
    for game in comparison.games:
        known = RANDOM_AND_HUMAN.get(game, [None] * len(references))
        scores = [*known, *(own.get(game) for own in by_agent.values())]
        rows.append([game, *(_number(score, raw) for score in scores)])
    title, caption = f"{which.title()} raw scores", f"{MEANING[which]} Means over seeds."
    return Table(f"{which}-raw", title, caption, ["Game", *references, *by_agent], rows)


def _compared(comparison: Comparison) -> Table:
    rows: list[list[Cell]] = []
    curves = [curve for runs in comparison.scored.values() for curve in runs]
    places = grouped(curves, lambda curve: (curve.agent, curve.family))
    for (agent, family), runs in places.items():
        seeds = [len(own) for own in grouped(runs, lambda curve: curve.game).values()]
        rows.append(
            [
                agent,
                f"{len(seeds)} Atari" if family == ATARI else family,
                (runs[0].protocol or "not stated") if family == ATARI else "its own",
                _span(min(seeds), max(seeds)),
                _span(min(run.end for run in runs), max(run.end for run in runs)),
                runs[0].settings.get("recipe", "from a CSV file"),
            ]
        )
    columns = ["Agent", "Games", "Protocol", "Seeds", "Frames", "Recipe"]
    return Table("compared", "Runs", "Those that the tables count.", columns, rows)


def _statistics(summary: Summary, which: Which) -> Table:
    columns = {
        "iqm": ("IQM", percent),
        "optimality_gap": ("Optimality gap", fraction),
        "probability_of_improvement": (f"P(above {summary['baseline']})", fraction),
        "atari_5": ("Atari-5", percent),
    }
    caption = (
        f"{MEANING[which]} Over all runs, with 95% intervals from a bootstrap stratified by game. "
        "Atari-5, where its games were played, estimates the median over all 57."
    )
    title = f"{which.title()} scores over all runs"
    return Table(f"{which}-statistics", title, caption, *_by_agent(summary[which], columns))


def _improvement(comparison: Comparison) -> Table:
    gains = {agent: improvement(comparison, agent) for agent in comparison.rivals}
    games = list(gains[comparison.rivals[0]])
    caption = "(agent - random) / (baseline - random) - 1, by final scores (Zhou et al., eq. 26)."
    if absent := [game for game in comparison.shared if game not in games]:
        caption += f" Left out, as the baseline is no better than random: {', '.join(absent)}."
    rows: list[list[Cell]] = [
        [game, *(Number(own[game], "{:+,.0%}".format) for own in gains.values())] for game in games
    ]
    title = f"Improvement over {comparison.baseline}"
    return Table("improvement", title, caption, ["Game", *gains], rows)


def _time(comparison: Comparison, axis: Axis) -> Table:
    agents, show = [comparison.baseline, *comparison.rivals], count if axis == "frames" else raw
    rows: list[list[Cell]] = [
        [game, *(_number(time_to_baseline(comparison, a, game, axis), show) for a in agents)]
        for game in comparison.shared
    ]
    title = f"{axis.title()} to the final score of {comparison.baseline}"
    caption = "When the mean over seeds first has it (Zhou et al., figure 5b)."
    return Table(f"{axis}-to-baseline", title, caption, ["Game", *agents], rows)


def _by_agent(
    results: Summary, columns: dict[str, tuple[str, Callable[..., str]]]
) -> tuple[list[str], list[list[Cell]]]:
    columns = {key: columns[key] for key in columns if any(key in own for own in results.values())}
    rows: list[list[Cell]] = []
    for agent, own in results.items():
        cells = [
            Number(own[key], show, own["intervals"].get(key)) if key in own else None
            for key, (_, show) in columns.items()
        ]
        rows.append([agent, _span(*own["frames"]), *cells])
    return ["Agent", "Frames", *(title for title, _ in columns.values())], rows


def _number(value: float | None, show: Callable[[float], str]) -> Number | None:
    return None if value is None or math.isnan(value) else Number(value, show)


def _span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(map(count, (low, high))))
