"""Aggregates of human-normalised scores, with the stratified bootstrap of Agarwal et al. (2021)."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from distjax.config.games import ATARI_5

RESAMPLES = 2000
# The bootstrap holds about this many resampled scores at once.
SCORES_PER_BATCH = 2**20
# Aitchison et al. (2022).
ATARI_5_WEIGHTS = dict(zip(ATARI_5, (0.3820, 0.0679, 0.3108, 0.1241, 0.0805), strict=True))


class Scores(NamedTuple):
    """One agent's scores `[..., runs]`, ordered by game, and the number of seeds of each game."""

    runs: np.ndarray
    seeds: Mapping[str, int]

    @classmethod
    def of(cls, by_game: Mapping[str, np.ndarray]) -> "Scores":
        """Joins each game's scores, `[..., seeds]`."""
        seeds = {game: scores.shape[-1] for game, scores in by_game.items()}
        return cls(np.concatenate(list(by_game.values()), axis=-1), seeds)

    def by_game(self) -> dict[str, np.ndarray]:
        ends = np.cumsum(list(self.seeds.values()))[:-1]
        return dict(zip(self.seeds, np.split(self.runs, ends, axis=-1), strict=True))

    def game_means(self) -> np.ndarray:
        """The mean over seeds, `[..., games]`."""
        return np.stack([scores.mean(axis=-1) for scores in self.by_game().values()], axis=-1)

    def draws(self, rng: np.random.Generator, times: int) -> np.ndarray:
        """`[times, runs]` indices of runs: each game's seeds, drawn with replacement."""
        counts = np.array(list(self.seeds.values()))
        firsts, sizes = (np.repeat(x, counts) for x in (np.cumsum(counts) - counts, counts))
        return firsts + rng.integers(sizes, size=(times, len(sizes)))

    def resampled(self, draws: np.ndarray) -> "Scores":
        """The runs that were drawn, `[..., times, runs]`."""
        return Scores(self.runs[..., draws], self.seeds)


class Estimate(NamedTuple):
    """A statistic, and the ends of its 95% interval if it has one."""

    value: np.ndarray
    interval: np.ndarray | None = None


def estimate(
    statistic: Callable[..., np.ndarray], *agents: Scores, times: int = RESAMPLES
) -> Estimate:
    """A statistic with its percentile bootstrap interval, which needs two seeds on every game."""
    if any(1 in scores.seeds.values() for scores in agents):
        return Estimate(statistic(*agents))
    rng = np.random.default_rng(0)
    draws = [scores.draws(rng, times) for scores in agents]
    size = max(1, SCORES_PER_BATCH // sum(scores.runs.size for scores in agents))
    batches = []
    for start in range(0, times, size):
        pairs = zip(agents, draws, strict=True)
        batches.append(statistic(*(x.resampled(drawn[start : start + size]) for x, drawn in pairs)))
    samples = np.concatenate(batches, axis=-1)
    return Estimate(statistic(*agents), np.percentile(samples, [2.5, 97.5], axis=-1))


def mean_over_seeds(scores: np.ndarray) -> Estimate:
    """The mean of one environment's scores `[..., seeds]`, with its interval."""
    return estimate(mean, Scores.of({"": scores}))


def mean(scores: Scores) -> np.ndarray:
    """The mean over games of the mean over seeds."""
    return scores.game_means().mean(axis=-1)


def median(scores: Scores) -> np.ndarray:
    """The median over games of the mean over seeds."""
    return np.median(scores.game_means(), axis=-1)


def human_gap(scores: Scores) -> np.ndarray:
    """The mean over games of 1 - clip(score, 0, 1)."""
    return 1 - scores.game_means().clip(0, 1).mean(axis=-1)


def games_above(scores: Scores, level: float | np.ndarray) -> np.ndarray:
    """How many games have a mean over seeds above `level`, by more than rounding."""
    return (scores.game_means() > level + 1e-9).sum(axis=-1)


def iqm(scores: Scores) -> np.ndarray:
    """The interquartile mean: of all runs without the lowest and the highest quarter."""
    runs = scores.runs.shape[-1]
    return np.sort(scores.runs)[..., runs // 4 : runs - runs // 4].mean(axis=-1)


def optimality_gap(scores: Scores) -> np.ndarray:
    """The mean over all runs of 1 - min(score, 1)."""
    return 1 - np.minimum(scores.runs, 1).mean(axis=-1)


def profile(scores: Scores, levels: np.ndarray) -> np.ndarray:
    """The share of all runs above each level, `[levels, ...]`."""
    return np.stack([(scores.runs > level).mean(axis=-1) for level in levels])


def probability_of_improvement(scores: Scores, baseline: Scores) -> np.ndarray:
    """The chance that a run beats one of the baseline's on a random game; a tie counts half."""
    pairs = zip(scores.by_game().values(), baseline.by_game().values(), strict=True)
    leads = [(_wins(x, y) - _wins(y, x)) / (x.shape[-1] * y.shape[-1]) for x, y in pairs]
    return (1 + np.mean(leads, axis=0)) / 2


def _wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Counts the pairs of runs in which ours is higher. Sorting avoids building every pair."""
    # Among equal scores ours stay first, so a tie is no win.
    order = np.argsort(np.concatenate([ours, theirs], axis=-1), axis=-1, kind="stable")
    is_theirs = order >= ours.shape[-1]
    return np.sum(np.cumsum(is_theirs, axis=-1), axis=-1, where=~is_theirs)


def atari_5(scores: Scores) -> np.ndarray:
    """The median over 57 games, as five of them predict it. The regression is on percentages."""
    by_game = scores.by_game()
    exponent = sum(
        weight * np.log10(1 + np.maximum(0, 100 * by_game[game].mean(axis=-1)))
        for game, weight in ATARI_5_WEIGHTS.items()
    )
    return np.asarray((10**exponent - 1) / 100)
