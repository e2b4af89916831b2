"""The numbers of a report, which its tables, figures and JSON all draw on."""

from typing import Any

import numpy as np

from distjax.reports import estimators
from distjax.reports.comparison import Comparison, Which
from distjax.reports.curve import Axis, aligned
from distjax.reports.estimators import Scores, estimate
from distjax.reports.human import normalised

Summary = dict[str, Any]
WHICH: tuple[Which, ...] = ("final", "best")


def summarise(comparison: Comparison) -> Summary:
    """What `--json` prints."""
    summary: Summary = {
        which: {agent: _aggregates(comparison, agent, which) for agent in comparison.ranked}
        for which in WHICH
    }
    summary["raw"] = {which: {agent: {} for agent, _ in comparison.scored} for which in WHICH}
    for which, by_agent in summary["raw"].items():
        for agent, game in comparison.scored:
            by_agent[agent][game] = float(comparison.scores(agent, game, which).mean())
    about = {"baseline": comparison.baseline, "games": comparison.shared}
    return summary | about | {"notes": comparison.notes}


def human_normalised(comparison: Comparison, agent: str, which: Which) -> Scores:
    """An agent's runs on the shared games."""
    return Scores.of(
        {
            game: normalised(game, comparison.scores(agent, game, which))
            for game in comparison.shared
        }
    )


def through_training(
    comparison: Comparison, agent: str, axis: Axis
) -> tuple[np.ndarray, Scores] | None:
    """The same at each of T moments that all its runs span: `[T]` and `[T, runs]`."""
    curves = comparison.shared_curves(agent)
    series = [c.scores._replace(values=normalised(c.game, c.scores.values)) for c in curves]
    if (found := aligned(series, axis)) is None:
        return None
    seeds = {game: len(comparison.scored[agent, game]) for game in comparison.shared}
    return found[0], Scores(found[1], seeds)


def improvement(comparison: Comparison, agent: str) -> dict[str, float]:
    """(agent - random) / (baseline - random) - 1 (Zhou et al., equation 26), by final scores.

    It has no meaning where the baseline is no better than random, so those games are absent.
    """
    ours, theirs = (
        human_normalised(comparison, one, "final").game_means()
        for one in (agent, comparison.baseline)
    )
    games = zip(comparison.shared, ours, theirs, strict=True)
    return {game: float(x / y - 1) for game, x, y in games if y > 0}


def time_to_baseline(comparison: Comparison, agent: str, game: str, axis: Axis) -> float:
    """When the mean over seeds first has the baseline's final score (Zhou et al., figure 5b).

    Infinite if it never does, and NaN if that is unknown.
    """
    series = [curve.scores for curve in comparison.scored[agent, game]]
    if any(getattr(one, axis) is None for one in series):
        return np.nan
    frames, values = aligned(series, "frames", points=10_000) or ([], np.zeros((0, 1)))
    # The seeds' last evaluations may lie a little apart, and past the span that they share.
    frames = np.append(frames, max(one.frames[-1] for one in series))
    means = np.append(values.mean(axis=-1), comparison.scores(agent, game, "final").mean())
    goal = comparison.scores(comparison.baseline, game, "final").mean()
    reached = frames[(means >= goal) | np.isclose(means, goal, rtol=1e-9)]
    if not len(reached):
        return np.inf
    return float(np.mean([np.interp(reached[0], one.frames, getattr(one, axis)) for one in series]))


def _aggregates(comparison: Comparison, agent: str, which: Which) -> Summary:
    scores, curves = human_normalised(comparison, agent, which), comparison.shared_curves(agent)
    statistics = [
        estimators.mean, estimators.median, estimators.iqm, estimators.human_gap,
        estimators.optimality_gap,
    ]  # fmt: skip
    if estimators.ATARI_5_WEIGHTS.keys() <= scores.seeds.keys():
        statistics.append(estimators.atari_5)
    estimates = {statistic.__name__: estimate(statistic, scores) for statistic in statistics}
    row: Summary = {"above_human": int(estimators.games_above(scores, 1))}
    if comparison.baseline in comparison.ranked:
        baseline = human_normalised(comparison, comparison.baseline, which)
        row["above_baseline"] = int(estimators.games_above(scores, baseline.game_means()))
        if agent != comparison.baseline:
            chance = estimate(estimators.probability_of_improvement, scores, baseline)
            estimates["probability_of_improvement"] = chance
    intervals = {k: e.interval.tolist() for k, e in estimates.items() if e.interval is not None}
    ends = [int(curve.end) for curve in curves]
    about = {"games": len(scores.seeds), "runs": len(curves), "frames": [min(ends), max(ends)]}
    values = {name: float(found.value) for name, found in estimates.items()}
    return values | row | about | {"protocol": curves[0].protocol, "intervals": intervals}
