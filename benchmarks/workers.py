"""Steps/s of training, with and without worker processes: `python -m benchmarks.workers`."""

import time
from typing import Any

import gymnasium
import numpy as np

from benchmarks.atari import Arena, distjax_turns

MILLISECONDS = (5, 1)


class Busy(gymnasium.Wrapper):
    """CartPole, whose every step also computes for this long."""

    def __init__(self, milliseconds: float) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.seconds = milliseconds / 1e3

    def step(self, action: int) -> Any:
        end = time.thread_time() + self.seconds
        while time.thread_time() < end:
            pass
        return super().step(action)


def main() -> None:
    arena = Arena()
    for milliseconds in MILLISECONDS:
        slow = {"env": "benchmarks.workers:Busy", "environment.kwargs.milliseconds": milliseconds}
        cases = [("quick", slow | {"environment.workers": count}) for count in (0, None)]
        rates = arena.compare([(distjax_turns, case) for case in cases], 3, 1.5)[..., 0]
        alone, shared = np.median(rates, axis=0)
        print(f"{milliseconds} ms a step: {alone:.0f} and {shared:.0f}, {shared / alone:.2f}×")


if __name__ == "__main__":
    main()
