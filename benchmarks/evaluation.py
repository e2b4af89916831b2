"""An Atari run's evaluation beside its emulators alone: `python -m benchmarks.evaluation RUN`.

Both rates are steps/s over all episodes. The emulators alone are one pool, already open, that
takes random actions. The evaluation is timed whole, with its opening and its last few games.
"""

import argparse
import time

import numpy as np

import distjax
from distjax.envs import open_stream
from distjax.runtime.allocator import keep_freed_memory
from distjax.runtime.cache import use_compilation_cache

EMULATED_STEPS = 500


def emulator_rate(config: distjax.Config, count: int) -> float:
    with open_stream(config.env, config.environment, range(1, count + 1)) as stream:
        stream.reset()
        shape = EMULATED_STEPS, count
        actions = np.random.default_rng(0).integers(stream.spec.num_actions, size=shape)
        started = time.perf_counter()
        for row in actions:
            stream.send(row)
            stream.recv()
        return actions.size / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    keep_freed_memory()
    use_compilation_cache()
    policy = distjax.load(arguments.run)
    for seed in range(arguments.rounds):
        alone = emulator_rate(policy.config, arguments.episodes)
        result = policy.evaluate(arguments.episodes, seed)
        rate = sum(result.lengths) / result.seconds
        print(
            f"emulators {alone:,.0f}, evaluation {rate:,.0f} steps/s: {rate / alone:.0%} "
            f"({result.seconds:.1f} s, mean score {result.mean:.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
