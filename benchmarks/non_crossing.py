"""NC-QR-DQN's learner step against QR-DQN's, call by call: `python -m benchmarks.non_crossing`."""

import time

import numpy as np

from benchmarks.atari import GAMES
from distjax import configure
from distjax.runtime.cache import use_compilation_cache
from distjax.timing.bench import warm_pipeline
from distjax.training.drivers.host import Pipeline

UPDATES, ROUNDS = 4, 50


def milliseconds(pipeline: Pipeline) -> float:
    started = time.perf_counter()
    pipeline.engine.learn(UPDATES)
    pipeline.engine.wait()
    return (time.perf_counter() - started) * 1e3 / UPDATES


def in_pairs(first: Pipeline, second: Pipeline) -> str:
    """Two learners' steps, timed in turn so that the machine's moods reach both."""
    times = np.array([[milliseconds(first), milliseconds(second)] for _ in range(ROUNDS)])
    (before, after), ratio = np.median(times, axis=0), np.median(times[:, 1] / times[:, 0])
    return f"{before:.1f} ms and {after:.1f} ms; median of the pairs {ratio - 1:+.1%}"


def main() -> None:
    use_compilation_cache()
    for game in GAMES:
        with (
            warm_pipeline(configure("qr-dqn", env=game)) as (plain, _),
            warm_pipeline(configure("nc-qr-dqn", env=game)) as (ordered, _),
        ):
            print(f"{game}: {in_pairs(plain, ordered)}")


if __name__ == "__main__":
    main()
