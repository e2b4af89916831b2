"""Scores and times of the defaults outside Atari: `python -m benchmarks.control [ENV...]`.

A time is the whole `distjax train` command's, with an empty compilation cache. The score comes from
further episodes of the final weights. Other flags are passed on to `distjax train`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import distjax

INVENTORY = "experiments.inventory:Inventory"
TASKS = ("Acrobot-v1", "MountainCar-v0", "LunarLander-v3", "CartPole-v1", "Taxi", INVENTORY)
EPISODES = {"Taxi": 1000, INVENTORY: 4000}


def timed(command: Sequence[object]) -> float:
    """The seconds that a Python command takes, with nothing cached from an earlier one."""
    with tempfile.TemporaryDirectory() as cache:
        started, variables = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache}
        subprocess.run(list(map(str, command)), env=variables, check=True, stdout=subprocess.PIPE)
        return time.perf_counter() - started


def train(recipe: str, env: str, seed: int, flags: Sequence[str] = ()) -> tuple[float, ...]:
    """The seconds of a run, the mean of its scores, and the mean of their worst quarter."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "distjax", "train", recipe, "--env", env, "--out", out]
        seconds = timed([*command, "--seed", seed, *flags])
        result = distjax.load(out, allow_import=True).evaluate(EPISODES.get(env, 200))
    return seconds, result.mean, result.tail(0.25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("envs", nargs="*", default=TASKS)
    parser.add_argument("--recipe", default="quick")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args, flags = parser.parse_known_args()
    for env in args.envs:
        runs = [train(args.recipe, env, seed, flags) for seed in args.seeds]
        print(env)
        for name, *values in zip(("seconds", "mean", "worst quarter"), *runs, strict=True):
            each = " ".join(f"{x:.5g}" for x in values)
            print(f"  {name:14} median {statistics.median(values):<9.5g} of {each}", flush=True)


if __name__ == "__main__":
    main()
