"""The tables of a report."""

from collections.abc import Callable, Mapping

from distjax.reports.comparing.comparison import FINAL_AND_BEST, Comparison, Which
from distjax.reports.comparing.human import RANDOM_AND_HUMAN
from distjax.reports.comparing.summary import Summary, improvements, times_to_baseline
from distjax.reports.curve import ATARI, Axis, grouped
from distjax.reports.showing.formats import Cell, ReportTable
from distjax.runtime.display import count

MEANING = {
    "final": "Each run's last evaluation.",
    "best": "Each run's best evaluation, as in the papers' tables. Picking the best flatters.",
}
FILE_KINDS = {"CSV": "from a CSV file", "SB3": "from monitor files"}
percent, fraction = "{:,.1%}".format, "{:.3f}".format
Show = Callable[..., str]


def all_tables(comparison: Comparison, summary: Summary) -> list[ReportTable]:
    """The tables that hold any result, in the page's order."""
    tables = [_runs(comparison)]
    for which in FINAL_AND_BEST:
        tables += [aggregates(summary, which), _statistics(summary, which)]
    tables += [raw_scores(comparison, summary, which) for which in FINAL_AND_BEST]
    if comparison.rivals:
        tables += [
            _improvement(comparison),
            _time(comparison, "frames"),
            _time(comparison, "hours"),
        ]
    return [t for t in tables if any(cell.value is not None for row in t.rows for cell in row[1:])]


def aggregates(summary: Summary, which: Which) -> ReportTable:
    """The table that Atari papers print: statistics over games."""
    columns: dict[str, tuple[str, Show]] = {
        "mean": ("Mean", percent),
        "median": ("Median", percent),
        "above_human": ("Above human", str),
        "above_baseline": (f"Above {summary['baseline']}", str),
        "human_gap": ("Human gap", fraction),
    }
    caption = (
        f"{MEANING[which]} Human-normalised scores, averaged over seeds, on "
        f"{len(summary['games'])} of the 57 games; 95% intervals."
    )
    title = f"{which.title()} scores"
    return ReportTable(which, title, caption, *_by_agent(summary[which], columns))


def raw_scores(comparison: Comparison, summary: Summary, which: Which) -> ReportTable:
    """A row for every game that any agent played, with a human score or not."""
    by_agent, intervals = summary["raw"][which], summary["raw_intervals"][which]
    references = ["Random", "Human"] if RANDOM_AND_HUMAN.keys() & set(comparison.games) else []
    rows = []
    for game in comparison.games:
        known = RANDOM_AND_HUMAN.get(game, [None] * len(references))
        cells = [Cell(by_agent[a].get(game), _rounded, intervals[a].get(game)) for a in by_agent]
        rows.append([Cell(game), *(Cell(score, _rounded) for score in known), *cells])
    title, caption = f"{which.title()} raw scores", f"{MEANING[which]} Means over seeds."
    if any(intervals.values()):
        caption += " Outside Atari, with 95% intervals."
    return ReportTable(f"{which}-raw", title, caption, ["Game", *references, *by_agent], rows)


def _runs(comparison: Comparison) -> ReportTable:
    rows = []
    for (agent, suite), runs in grouped(comparison.runs, lambda c: (c.agent, c.suite)).items():
        seeds = [len(own) for own in grouped(runs, lambda curve: curve.game).values()]
        games = f"{len(seeds)} Atari" if suite == ATARI else suite
        protocol = (runs[0].protocol or "not stated") if suite == ATARI else "its own"
        recipe = FILE_KINDS.get(runs[0].origin) or runs[0].settings["recipe"]
        texts = agent, games, protocol, _span(seeds), _span([run.end for run in runs]), recipe
        rows.append([Cell(text) for text in texts])
    length = "Frames" if any(run.suite == ATARI for run in comparison.runs) else "Steps"
    columns = ["Agent", "Games", "Protocol", "Seeds", length, "Recipe"]
    return ReportTable("compared", "Runs", "The runs that the tables count.", columns, rows)


def _statistics(summary: Summary, which: Which) -> ReportTable:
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
    return ReportTable(f"{which}-statistics", title, caption, *_by_agent(summary[which], columns))


def _improvement(comparison: Comparison) -> ReportTable:
    gains = improvements(comparison)
    games = list(gains[comparison.rivals[0]])
    caption = "(agent - random) / (baseline - random) - 1, by final scores (Zhou et al., eq. 26)."
    if absent := [game for game in comparison.shared_games if game not in games]:
        caption += f" Left out, as the baseline is no better than random: {', '.join(absent)}."
    title = f"Improvement over {comparison.baseline}"
    return ReportTable("improvement", title, caption, *_by_game(games, gains, "{:+,.0%}".format))


def _time(comparison: Comparison, axis: Axis) -> ReportTable:
    times, show = times_to_baseline(comparison, axis), count if axis == "frames" else _rounded
    title = f"{axis.title()} to the final score of {comparison.baseline}"
    caption = "When the mean over seeds first reaches it (Zhou et al., figure 5b)."
    columns, rows = _by_game(comparison.shared_games, times, show)
    return ReportTable(f"{axis}-to-baseline", title, caption, columns, rows)


def _by_agent(results: Summary, columns: Mapping[str, tuple[str, Show]]) -> tuple[list, list]:
    """Column titles, and a row for each agent. A statistic that no agent has gets no column."""
    keys = [key for key in columns if any(key in own for own in results.values())]
    rows = []
    for agent, own in results.items():
        cells = [Cell(own.get(key), columns[key][1], own["intervals"].get(key)) for key in keys]
        rows.append([Cell(agent), Cell(_span(own["frames"])), *cells])
    return ["Agent", "Frames", *(columns[key][0] for key in keys)], rows


def _by_game(games: list[str], results: Summary, show: Show) -> tuple[list, list]:
    """Column titles, and a row for each game with each agent's result."""
    rows = [[Cell(g), *(Cell(own.get(g), show) for own in results.values())] for g in games]
    return ["Game", *results], rows


def _rounded(score: float) -> str:
    return f"{score:,.1f}" if abs(score) >= 10 else f"{score:.3g}"


def _span(counts: list) -> str:
    """`3 to 5`, or `5` if both ends read the same."""
    return " to ".join(dict.fromkeys([count(min(counts)), count(max(counts))]))
