"""Time the quantile-Huber loss and the categorical projection beside rlax's.

Run as `python -m benchmarks.losses`. Both sides are compiled, get the same arrays, must agree on
the result, and take turns so that a busy machine slows them alike.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import rlax
from jax import Array

from distjax.ops.categorical import categorical_projection
from distjax.ops.huber import quantile_huber_loss
from distjax.ops.quantile import quantile_midpoints

QUANTILE_SIZES = [(8, 11), (32, 8), (32, 64), (32, 200), (128, 200), (512, 200), (8, 1000)]
PROJECTION_SIZES = [(8, 11), (32, 11), (32, 51), (512, 51), (32, 1000)]
SCANNED_UPDATES = 8
ROUNDS = 7


class Case(NamedTuple):
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    arguments: tuple[Array, ...]


def with_gradient(loss: Callable[..., Array]) -> Callable[..., Any]:
    return jax.value_and_grad(lambda *arguments: loss(*arguments).mean())


def scanned(loss: Callable[..., Array]) -> Callable[..., Any]:
    """Gradient steps inside one `lax.scan`, as a learner takes them."""

    def descend(quantiles: Array, taus: Array, targets: Array) -> tuple[Array, Array]:
        def step(quantiles: Array, _: None) -> tuple[Array, Array]:
            value, gradient = with_gradient(loss)(quantiles, taus, targets)
            return quantiles - gradient, value

        return jax.lax.scan(step, quantiles, length=SCANNED_UPDATES)

    return descend


def repeated(project: Callable[..., Array]) -> Callable[..., Any]:
    """Projections inside one `lax.scan`, so that the cost of a call hides neither kernel."""

    def sweep(atoms: Array, probs: Array, support: Array) -> Array:
        shifts = jnp.linspace(0, 1, SCANNED_UPDATES)
        return jax.lax.map(lambda shift: project(atoms + shift, probs, support), shifts)

    return sweep


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    rlax_loss = jax.vmap(lambda *x: rlax.quantile_regression_loss(*x, 1.0), (0, None, 0))
    for batch, n in QUANTILE_SIZES:
        quantiles, targets = jnp.asarray(rng.normal(size=(2, batch, n)), jnp.float32)
        arguments = quantiles, quantile_midpoints(n), targets
        name = f"quantile-Huber with gradient, {batch}×{n}"
        yield Case(name, with_gradient(quantile_huber_loss), with_gradient(rlax_loss), arguments)
        if (batch, n) == (32, 200):
            name = f"  {SCANNED_UPDATES} of them in a scan"
            yield Case(name, scanned(quantile_huber_loss), scanned(rlax_loss), arguments)
    rlax_projection = jax.vmap(rlax.categorical_l2_project, (0, 0, None))
    for batch, n in PROJECTION_SIZES:
        support = np.linspace(-10, 10, n)
        atoms = rng.normal(size=(batch, 1)) + 0.99 * support
        probs = rng.dirichlet(np.ones(n), batch)
        arguments = jnp.float32(atoms), jnp.float32(probs), jnp.float32(support)
        name = f"categorical projection, {batch}×{n}"
        yield Case(name, categorical_projection, rlax_projection, arguments)
        if (batch, n) == (32, 51):
            name = f"  {SCANNED_UPDATES} of them in a scan"
            yield Case(name, repeated(categorical_projection), repeated(rlax_projection), arguments)


def median_seconds(case: Case, budget: float) -> list[float]:
    """The median time of one synchronised call: ours, then rlax's."""
    functions = jax.jit(case.ours), jax.jit(case.theirs)
    results = [jax.tree.leaves(function(*case.arguments)) for function in functions]
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, err_msg=case.name)
    samples: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for function, seconds in zip(functions, samples, strict=True):
            deadline = time.perf_counter() + budget / (2 * ROUNDS)
            while (start := time.perf_counter()) < deadline:
                jax.block_until_ready(function(*case.arguments))
                seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.7, help="time to spend on each row")
    budget = parser.parse_args().seconds
    if budget < 0.01:
        parser.error("--seconds must be at least 0.01")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, float32, median of one call")
    print(f"{'batch×atoms':<42}{'distjax µs':>12}{'rlax µs':>12}{'speed-up':>10}")
    for case in cases():
        ours, theirs = median_seconds(case, budget)
        print(f"{case.name:<42}{ours * 1e6:>12,.0f}{theirs * 1e6:>12,.0f}{theirs / ours:>9.1f}×")


if __name__ == "__main__":
    main()
