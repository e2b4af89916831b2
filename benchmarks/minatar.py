"""Scores and times on gymnax's MinAtar: `python -m benchmarks.minatar RECIPE [GAME...]`.

The training score is the mean of the last 128 games, with their exploration. Times count from the
launch of `distjax train`, with an empty compilation cache. Other flags are passed on to it.
"""

import argparse
import sys
import tempfile
import time

import numpy as np

import distjax
from benchmarks.control import timed

# purejaxql's training scores at the end of a run of 2M steps. The last game was not tuned on.
PEER = {"Breakout": 18.7, "Asterix": 40.8, "Freeway": 55.2, "SpaceInvaders": np.nan}
RECENT = 128


def train(recipe: str, game: str, seed: int, flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "distjax", "train", recipe, "--out", out, "--seed", seed]
        launched = time.time()
        seconds = timed([*command, "--env", f"gymnax::{game}-MinAtar", *flags])
        run = distjax.Run(out)
        games, final = run.episodes(), run.evaluations()[-1]["mean"]
        # A run's own clock starts when it opens its logs, and that moment is in one's name.
        setup = int(next(run.path.glob("events.out.*")).name.split(".")[3]) / 1e9 - launched
        clock = np.transpose([(0, 0)] + [(row["frames"], row["seconds"]) for row in run.metrics()])
    scores = np.convolve([row["score"] for row in games], np.ones(RECENT) / RECENT, "valid")
    line = f"{game:14}{seed:5}{scores[-1]:10.1f}{final:12.1f}{seconds:9.0f}"
    if (scores >= PEER[game]).any():
        frames = games[RECENT - 1 + (scores >= PEER[game]).argmax()]["frames"]
        line += f"{setup + np.interp(frames, *clock):9.0f}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("recipe")
    parser.add_argument("games", nargs="*", default=list(PEER))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args, flags = parser.parse_known_args()
    print(f"{'seed':>19}{'training':>10}{'evaluation':>12}{'seconds':>9}  to the peer's score")
    for game in args.games:
        for seed in args.seeds:
            print(train(args.recipe, game, seed, flags), flush=True)


if __name__ == "__main__":
    main()
