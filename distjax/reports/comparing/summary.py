"""The numbers of a report, which its tables, figures and JSON all draw on."""

from typing import Any

import numpy as np

from distjax.reports.comparing import estimators
from distjax.reports.comparing.comparison import FINAL_AND_BEST, Comparison, Which
from distjax.reports.comparing.estimators import Scores, estimate, mean_over_seeds
from distjax.reports.comparing.human import normalised
from distjax.reports.curve import ATARI, Axis, aligned

Summary = dict[str, Any]


def summarise(comparison: Comparison) -> Summary:
    """What `--json` prints."""
    summary: Summary = {key: {} for key in ("final", "best", "raw", "raw_intervals", "raw_seeds")}
    for which in FINAL_AND_BEST:
        summary[which] = {a: _aggregates(comparison, a, which) for a in comparison.ranked}
        summary["raw"][which], summary["raw_intervals"][which] = _raw_scores(comparison, which)
    for (agent, game), runs in comparison.scored.items():
        summary["raw_seeds"].setdefault(agent, {})[game] = len(runs)
    about = {"baseline": comparison.baseline, "games": comparison.shared_games}
    return summary | about | {"notes": list(comparison.notes)}


def human_normalised(comparison: Comparison, agent: str, which: Which = "final") -> Scores:
    """An agent's human-normalised scores on the shared games."""
    games = comparison.shared_games
    return Scores.of({g: normalised(g, comparison.scores(agent, g, which)) for g in games})


def learning_curves(comparison: Comparison, axis: Axis) -> dict[str, tuple[np.ndarray, Scores]]:
    """By agent: T times that all its runs cover, and their human-normalised scores `[T, runs]`."""
    curves = {}
    for agent in comparison.ranked:
        runs = comparison.shared_runs(agent)
        series = [c.scores._replace(values=normalised(c.game, c.scores.values)) for c in runs]
        if found := aligned(series, axis):
            curves[agent] = found[0], Scores(found[1], comparison.seed_counts(agent))
    return curves


def improvements(comparison: Comparison) -> dict[str, dict[str, float]]:
    """By agent and game: (agent - random) / (baseline - random) - 1 (Zhou et al., equation 26).

    The ratio means nothing where the baseline is no better than random, so those games are absent.
    """
    means = {agent: human_normalised(comparison, agent).game_means() for agent in comparison.ranked}
    baseline = means.pop(comparison.baseline)
    games = [(i, game) for i, game in enumerate(comparison.shared_games) if baseline[i] > 0]
    return {a: {game: float(means[a][i] / baseline[i] - 1) for i, game in games} for a in means}


def times_to_baseline(comparison: Comparison, axis: Axis) -> dict[str, dict[str, float]]:
    """By agent and game: when the mean over seeds first reaches the baseline's final score.

    The time is infinite if it never does, and absent if the runs have no such axis.
    """
    return {
        agent: {
            game: _time_to_baseline(comparison, agent, game, axis)
            for game in comparison.shared_games
            if all(curve.scores.has(axis) for curve in comparison.scored[agent, game])
        }
        for agent in (comparison.baseline, *comparison.rivals)
    }


def _time_to_baseline(comparison: Comparison, agent: str, game: str, axis: Axis) -> float:
    series = [curve.scores for curve in comparison.scored[agent, game]]
    frames, values = aligned(series, "frames", points=10_000) or ([], np.zeros((0, 1)))
    # The seeds' last evaluations may lie a little apart, and past the span that they share.
    frames = np.append(frames, max(one.frames[-1] for one in series))
    means = np.append(values.mean(axis=-1), comparison.scores(agent, game, "final").mean())
    goal = comparison.scores(comparison.baseline, game, "final").mean()
    reached = frames[(means >= goal) | np.isclose(means, goal, rtol=1e-9)]
    if not len(reached):
        return np.inf
    return float(np.mean([np.interp(reached[0], one.frames, getattr(one, axis)) for one in series]))


def _raw_scores(comparison: Comparison, which: Which) -> tuple[Summary, Summary]:
    """By agent and game: the mean over seeds, and outside Atari its interval."""
    means: Summary = {agent: {} for agent, _ in comparison.scored}
    intervals: Summary = {agent: {} for agent in means}
    for (agent, game), runs in comparison.scored.items():
        scores = comparison.scores(agent, game, which)
        means[agent][game] = float(scores.mean())
        if runs[0].suite != ATARI and (ends := mean_over_seeds(scores).interval) is not None:
            intervals[agent][game] = ends.tolist()
    return means, intervals


def _aggregates(comparison: Comparison, agent: str, which: Which) -> Summary:
    scores, curves = human_normalised(comparison, agent, which), comparison.shared_runs(agent)
    keys = ["mean", "median", "iqm", "human_gap", "optimality_gap"]
    if estimators.ATARI_5_WEIGHTS.keys() <= scores.seeds.keys():
        keys.append("atari_5")
    estimates = {key: estimate(getattr(estimators, key), scores) for key in keys}
    counts = {"above_human": int(estimators.games_above(scores, 1))}
    if comparison.baseline in comparison.ranked:
        baseline = human_normalised(comparison, comparison.baseline, which)
        counts["above_baseline"] = int(estimators.games_above(scores, baseline.game_means()))
        if agent != comparison.baseline:
            chance = estimate(estimators.probability_of_improvement, scores, baseline)
            estimates["probability_of_improvement"] = chance
    intervals = {k: e.interval.tolist() for k, e in estimates.items() if e.interval is not None}
    ends = [int(curve.end) for curve in curves]
    about = {"games": len(scores.seeds), "runs": len(curves), "frames": [min(ends), max(ends)]}
    values = {key: float(found.value) for key, found in estimates.items()}
    return values | counts | about | {"protocol": curves[0].protocol, "intervals": intervals}
