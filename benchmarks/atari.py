"""Frames/s of distjax beside the plain baseline: `python -m benchmarks.atari [RECIPE...]`.

Each contender has a process of its own, so that neither's settings reach the other. They take
turns, after their warm-ups, and each turn ends with the device idle.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from distjax import configure

RECIPES = ("rainbow", "qr-dqn", "nc-qr-dqn", "dqn", "c51", "iqn")
GAMES = ("Pong", "Seaquest")
HEADER = f"{'':34}{'baseline':>10}{'distjax':>10}  ratio (lowest to highest)  updates/1k frames"
Case = tuple[str, dict[str, Any]]
Turn = Callable[[float], tuple[float, float]]


@contextlib.contextmanager
def distjax_turns(case: Case) -> Iterator[Turn]:
    from distjax.training.runtime import use_compilation_cache
    from distjax.training.timing import run_for, warm_pipeline

    use_compilation_cache()
    with warm_pipeline(configure(*case)) as (pipeline, _):
        yield functools.partial(run_for, pipeline)


@contextlib.contextmanager
def baseline_turns(case: Case) -> Iterator[Turn]:
    from benchmarks.baseline import Baseline
    from distjax.training.runtime import use_compilation_cache

    use_compilation_cache()
    baseline = Baseline(configure(*case))
    with baseline.stream:
        yield baseline.run_for


def _serve(pipe: Any) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with contextlib.suppress(EOFError):
        while True:
            contender, case = pipe.recv()
            with contender(case) as turn:
                turn(0.3)
                pipe.send("ready")
                while seconds := pipe.recv():
                    pipe.send(turn(seconds))
            del turn


class Arena:
    """Processes that stay alive from one comparison to the next."""

    def __init__(self, size: int = 2) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipes = []
        for _ in range(size):
            ours, theirs = context.Pipe()
            context.Process(target=_serve, args=(theirs,), daemon=True).start()
            theirs.close()
            self.pipes.append(ours)

    def compare(self, entrants: list[tuple[Any, Case]], rounds: int, seconds: float) -> np.ndarray:
        """`[rounds, entrants, 2]`: frames/s and updates/s."""
        pipes = self.pipes[: len(entrants)]
        for pipe, entrant in zip(pipes, entrants, strict=True):
            pipe.send(entrant)
        for pipe in pipes:
            pipe.recv()
        rates = np.zeros((rounds, len(pipes), 2))
        for turn, index in np.ndindex(rounds, len(pipes)):
            pipes[index].send(seconds)
            rates[turn, index] = pipes[index].recv()
        for pipe in pipes:
            pipe.send(None)
        return rates

    def against_baseline(self, label: str, case: Case, rounds: int, seconds: float) -> str:
        """A row of the table."""
        rates = self.compare([(baseline_turns, case), (distjax_turns, case)], rounds, seconds)
        return row(label, rates)


def row(label: str, rates: np.ndarray) -> str:
    """Medians over the rounds, and the ratio within each round."""
    theirs, ours = np.median(rates[..., 0], axis=0)
    ratios = rates[:, 1, 0] / rates[:, 0, 0]
    counted = 1000 * rates[..., 1].sum(axis=0) / rates[..., 0].sum(axis=0)
    return (
        f"{label:34}{theirs:10,.0f}{ours:10,.0f}  {np.median(ratios):.2f}× "
        f"({ratios.min():.2f} to {ratios.max():.2f})       {counted[0]:.1f} and {counted[1]:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--games", nargs="+", default=GAMES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each turn")
    parser.add_argument(
        "--cases", nargs="+", default=[""], metavar="A=X,B=Y", help="settings; a row for each"
    )
    args, arena = parser.parse_args(), Arena()
    print(HEADER)
    for recipe in args.recipes:
        for game in args.games:
            for text in args.cases:
                settings = dict(pair.split("=") for pair in text.split(",") if pair)
                case = recipe, settings | {"env": game}
                label = f"{recipe} {game} {text}"
                print(arena.against_baseline(label, case, args.rounds, args.seconds), flush=True)


if __name__ == "__main__":
    main()
