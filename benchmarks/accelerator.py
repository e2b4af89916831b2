"""Checks a GPU against the CPU and times it beside the baseline, in one table.

Run as `python -m benchmarks.accelerator`. It needs no network and no envpool, and leaves out what
it cannot start within `--minutes`. It exits non-zero if a check fails or is left out.
"""

import argparse
import dataclasses
import functools
import os
import sys
import time
from collections.abc import Callable

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders' processes share the card

import jax
import numpy as np
import optax

import distjax
from benchmarks.atari import HEADER, RECIPES, Arena, distjax_turns
from distjax.ops.kernels.compiler import compiler_options
from distjax.training.learner import Learner
from distjax.training.plan import resolve

PONG = {"env": "Pong", "environment.backend": "ale"}
CHECKED = ("rainbow", "nc-qr-dqn-dltv", "iqn", "dqn")
# "exact" forbids the TF32 products that a GPU takes for float32 by default, and in training.
TOLERANCES = {"exact": 0.01, "float32": 0.1, "bfloat16": 0.15}
TUNINGS = {
    "32 environments": {"environment.count": 32},
    "64 environments": {"environment.count": 64},
    "bfloat16": {"network.precision": "bfloat16"},
    "5 seeds, full replays": {"seeds": 5},
}
ENVS, STEPS = 4, 12


def gradient(recipe: str, precision: str, device: jax.Device) -> np.ndarray:
    """Of one update on a replay of random frames, which is filled and drawn from on `device`."""
    settings = PONG | {
        "network.precision": precision.replace("exact", "float32"),
        "optimizer.kind": optax.sgd(1.0),
    }
    config, spec, _ = resolve(distjax.configure(recipe, settings))
    replay = distjax.Replay(spec, 64, ENVS, config.target.n, priority=config.replay.priority)
    step = dataclasses.replace(Learner(config, spec).step, replay=replay, envs=ENVS)
    rng, shape = np.random.default_rng(0), (STEPS, ENVS)
    arrivals = distjax.Arrival(
        rng.integers(256, size=(*shape, *spec.shape), dtype=np.uint8),
        rng.integers(spec.num_actions, size=shape, dtype=np.int32),
        rng.random(shape, np.float32),
        *(rng.random((2, *shape)) < 0.1),
    )

    @functools.partial(jax.jit, compiler_options=compiler_options(device.platform))
    def run(arrivals: distjax.Arrival) -> jax.Array:
        state, _ = jax.lax.scan(step.write, step.init(np.uint32(0)), arrivals)
        updated = step.update(state, state.keys.learn)
        change = optax.tree.sub(state.train.params, updated.train.params)
        return jax.numpy.concatenate([leaf.ravel() for leaf in jax.tree.leaves(change)])

    with jax.default_matmul_precision("highest" if precision == "exact" else None):
        return np.asarray(run(jax.device_put(arrivals, device)))


def check(recipe: str, precision: str) -> str:
    expected = gradient(recipe, "exact", jax.devices("cpu")[0])
    actual = gradient(recipe, precision, jax.devices()[0])
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    verdict = "ok" if error < TOLERANCES[precision] else "FAILED"
    return f"{f'{recipe} {precision}':34}gradient differs from the CPU's by {error:.1e}: {verdict}"


def alone(arena: Arena, label: str, settings: dict) -> str:
    rates = arena.compare([(distjax_turns, ("rainbow", PONG | settings))], 3, 1.5)
    return f"{'rainbow, ' + label:34}{'':10}{np.median(rates[..., 0]):10,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=6.5)
    deadline, arena = time.monotonic() + 60 * parser.parse_args().minutes, Arena()
    rows: dict[str, Callable[[], str]] = {}
    for recipe, precision in [
        *((name, "exact") for name in CHECKED),
        ("rainbow", "float32"),
        ("rainbow", "bfloat16"),
    ]:
        rows[f"check {recipe} {precision}"] = functools.partial(check, recipe, precision)
    timings = {
        name: functools.partial(arena.against_baseline, name, (name, PONG), 3, 1.0)
        for name in RECIPES
    }
    rows["rainbow"] = timings["rainbow"]
    rows |= {label: functools.partial(alone, arena, label, x) for label, x in TUNINGS.items()}
    print(
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}; frames/s"
    )
    print(HEADER)
    failed = False
    for label, measure in (rows | timings).items():
        line = measure() if time.monotonic() < deadline else f"{label:34}left out: no time"
        failed |= label.startswith("check") and not line.endswith("ok")
        print(line, flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
