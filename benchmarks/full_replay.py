"""Memory and time with a million real frames: `python -m benchmarks.full_replay`.

Rainbow plays Seaquest at random until its replay is full and then trains, through `distjax.train`.
A second process resumes the run, trains on, and saves again.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import distjax
from benchmarks.non_crossing import in_pairs
from distjax.experience import sum_tree
from distjax.timing.bench import warm_driver
from distjax.training import loop, recorder
from distjax.training.drivers.host import HostDriver
from distjax.training.steps.base import LoopStep

SETTINGS = {"env": "Seaquest", "eval.period": 0, "eval.final_episodes": 1}
TRAINED_STEPS = 2000


def fill_at_random(driver: HostDriver, steps: int) -> None:
    """The warm-up without its network passes, which would take most of the time."""
    learner, rng = driver.learner, np.random.default_rng(0)

    def write_and_guess(arrival: distjax.Arrival) -> np.ndarray:
        learner.run(LoopStep.write, arrival)
        return rng.integers(learner.spec.num_actions, size=driver.stream.count, dtype=np.int32)

    with mock.patch.object(learner, "act", write_and_guess):
        while driver.steps < steps:
            driver.advance()


def launch(out: str, capacity: int, steps: int) -> str:
    """One process's share of the run."""
    seconds: dict[str, float] = {}

    def timed(owner: Any, name: str) -> Any:
        original = getattr(owner, name)

        def wrapper(*args: Any) -> None:
            started = time.perf_counter()
            original(*args)
            seconds[name] = time.perf_counter() - started

        return mock.patch.object(owner, name, wrapper)

    def fill_then_train(self: loop.Loop, train: Any = loop.Loop._train) -> None:
        fill_at_random(self.driver, capacity)
        train(self)

    settings = {"replay.capacity": capacity, "replay.warmup": capacity, "checkpoint.seconds": 1e9}
    config = distjax.configure("rainbow", SETTINGS | settings, frames=4 * steps, out=out)
    with (
        mock.patch.object(loop.Loop, "_train", fill_then_train),
        timed(recorder.Recorder, "_save_arrays"),
        timed(recorder.Recorder, "open"),
    ):
        run = distjax.train(config, quiet=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    disk = sum(path.stat().st_size for path in run.checkpoints()[-1].path.rglob("*"))
    return (
        f"opened in {seconds['open']:.1f} s, saved {disk / 1e6:.0f} MB in "
        f"{seconds['_save_arrays']:.1f} s, peak memory {peak / 1e9:.2f} GB"
    )


def step_cost(capacity: int) -> str:
    """The learner's step on a ring whose every slot is written, and on a small one, in pairs."""

    def write_everywhere(state: Any) -> Any:
        slots = jnp.arange(state.rewards.size)
        tree = sum_tree.assign(state.priorities.tree, slots, jnp.ones(len(slots)))
        ring = state.ring._replace(frames=state.ring.frames + 1)
        return state._replace(ring=ring, priorities=state.priorities._replace(tree=tree))

    large, small = (
        distjax.configure("rainbow", SETTINGS | {"replay.capacity": n}) for n in (capacity, 2000)
    )
    with warm_driver(large) as (full, _), warm_driver(small) as (other, _):
        state = full.learner.state
        replay = jax.jit(write_everywhere, donate_argnums=0)(state.replay)
        full.learner.state = state.with_replay(replay)
        return in_pairs(other, full)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=1_000_000)
    capacity, spawn = parser.parse_args().capacity, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as pool:
        print(f"an update, small and full: {pool.submit(step_cost, capacity).result()}", flush=True)
    with tempfile.TemporaryDirectory() as out:
        for label, steps in {"first launch": TRAINED_STEPS, "resumed": 2 * TRAINED_STEPS}.items():
            with ProcessPoolExecutor(1, spawn) as pool:
                result = pool.submit(launch, out, capacity, capacity + steps).result()
            print(f"{label}: {result}", flush=True)


if __name__ == "__main__":
    main()
