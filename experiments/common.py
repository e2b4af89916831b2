"""What the small studies share: their command line, their runs and their intervals."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

import distjax

# The papers' agent in a small size, without the aids that the defaults outside Atari add.
PLAIN = {
    "environment.count": 16,
    "network.hidden": 64,
    "network.normalise_observations": False,
    "network.normalise_returns": False,
    "head.kappa": 1,
    "target.n": 1,
    "target.period": 192,
    "optimizer.learning_rate": 2e-3,
    "replay.batch": 64,
    "replay.steps_per_update": 4,
    "policy.hold": 1,
    "policy.random_warmup": False,
}


def study_parser(description: str | None, seeds: int) -> argparse.ArgumentParser:
    def at_least_two(text: str) -> int:
        if int(text) < 2:
            raise argparse.ArgumentTypeError("an interval needs at least 2 seeds")
        return int(text)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("results"), help="for runs and figures")
    parser.add_argument("--seeds", type=at_least_two, default=seeds)
    return parser


def train_seeds(recipe: str, settings: dict[str, Any], seeds: int, out: Path) -> list[distjax.Run]:
    """These networks are so small that vmapping the seeds pays on a CPU too."""
    settings = {"devices.vmap": True, "eval.period": 0, "eval.final_episodes": 1} | PLAIN | settings
    return distjax.train(distjax.configure(recipe, settings, seeds=seeds, out=out), quiet=True)


def interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over seeds and the half-width of its 95% Student interval."""
    return samples.mean(axis=0), stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples, axis=0)


def describe(samples: np.ndarray) -> str:
    return "{:.3g} ± {:.2g}".format(*interval(samples))


def higher(names: tuple[str, str], first: np.ndarray, second: np.ndarray) -> str:
    """Which of two agents is higher, by the interval of their difference seed by seed."""
    lead, margin = interval(first - second)
    verdict = "no clear difference" if abs(lead) <= margin else f"{names[int(lead < 0)]} is higher"
    return f"{names[0]} {describe(first)}, {names[1]} {describe(second)}: {verdict}"


def plot_interval(axes: Axes, x: np.ndarray, samples: np.ndarray, label: str) -> None:
    mean, margin = interval(samples)
    (line,) = axes.plot(x, mean, label=label)
    axes.fill_between(x, mean - margin, mean + margin, color=line.get_color(), alpha=0.2, lw=0)
