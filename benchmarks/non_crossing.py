"""NC-QR-DQN's learner step against QR-DQN's, call by call: `python -m benchmarks.non_crossing`."""

import time

import numpy as np

from benchmarks.atari import GAMES
from distjax import configure
from distjax.runtime.cache import use_compilation_cache
from distjax.timing.bench import warm_driver
from distjax.training.drivers.host import HostDriver
from distjax.training.steps.base import LoopStep

UPDATES, ROUNDS = 4, 50


def milliseconds(driver: HostDriver) -> float:
    started = time.perf_counter()
    driver.learner.run(LoopStep.learn, count=UPDATES)
    driver.learner.wait()
    return (time.perf_counter() - started) * 1e3 / UPDATES


def in_pairs(first: HostDriver, second: HostDriver) -> str:
    """Two learners' steps, timed in turn so that the machine's moods reach both."""
    times = np.array([[milliseconds(first), milliseconds(second)] for _ in range(ROUNDS)])
    (before, after), ratio = np.median(times, axis=0), np.median(times[:, 1] / times[:, 0])
    return f"{before:.1f} ms and {after:.1f} ms; median of the pairs {ratio - 1:+.1%}"


def main() -> None:
    use_compilation_cache()
    for game in GAMES:
        with (
            warm_driver(configure("qr-dqn", env=game)) as (plain, _),
            warm_driver(configure("nc-qr-dqn", env=game)) as (ordered, _),
        ):
            print(f"{game}: {in_pairs(plain, ordered)}")


if __name__ == "__main__":
    main()
