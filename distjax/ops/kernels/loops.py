"""Work whose amount depends on the batch, made to support `grad`, `vmap` and several devices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Int

# Floats in the widest vector. Products are faster if their sides are multiples of it.
LANES = 16


def list_true(mask: Bool[Array, " n"]) -> tuple[Int[Array, " n"], Int[Array, ""], Int[Array, " n"]]:
    """Returns the indices of true entries (padded with zeros), their count, and each one's rank."""
    places = jnp.cumsum(mask, dtype=jnp.int32) - 1
    indices = jnp.arange(len(mask), dtype=jnp.int32)
    listed = jnp.zeros_like(indices).at[jnp.where(mask, places, len(mask))]
    return listed.set(indices, mode="drop"), places[-1] + 1, places


class Chunks:
    """The first `total` entries of a list, in chunks of one size. The last may run past `total`."""

    def __init__(self, entries: Int[Array, " most"], total: Int[Array, ""], size: int) -> None:
        # Of the sizes near the one asked for, take the one that pads a full list least.
        vectors = math.ceil(min(size, len(entries)) / LANES) or 1
        sizes = [LANES * n for n in range(vectors - vectors // 4, vectors + vectors // 4 + 1)]
        self.size, self.total = min(sizes, key=lambda size: -len(entries) % size), total
        self.entries = jnp.pad(entries, (0, -len(entries) % self.size))

    def fold(self, step: Callable[[Array, Any], Any], state: Any) -> Any:
        """Calls `step(start, state)` for each chunk."""
        count = jax.lax.div(self.total + self.size - 1, jnp.int32(self.size))
        return jax.lax.fori_loop(0, count, lambda i, state: step(i * self.size, state), state)

    def put(self, start: Array, table: Array, rows: Array, axis: int = 0) -> Array:
        """Writes a chunk of a table that has a row, or a column, for each entry."""
        return jax.lax.dynamic_update_slice_in_dim(
            table, rows, start, axis, allow_negative_indices=False
        )

    def at(self, start: Array, table: Array | None = None) -> Array:
        """A chunk of the entries, or of a table with a row for each."""
        table = self.entries if table is None else table
        return jax.lax.dynamic_slice_in_dim(table, start, self.size, allow_negative_indices=False)


def make_kernel(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Array]:
    """Makes a function of `(static, batch, weights)` from its forward and backward passes.

    The backward pass is written by hand, since JAX cannot reverse a loop of unknown length and
    would save the intermediates of every branch of a switch. Under `vmap` the batches are computed
    one after another. If a batch is split over devices, each works on its own share.

    Args:
        forward: From `(static, batch, weights)` to the output and what the gradient needs saved.
        backward: From `(static, weights, saved, doutput)` to the gradients of `batch` and
            `weights`.
    """
    # With `jit`, the several forward passes of an update are traced only once.
    forward = jax.jit(forward, static_argnums=0)

    def run_and_save(static: Any, batch: Any, weights: Any) -> Any:
        output, saved = sequential_vmap(functools.partial(forward, static))(batch, weights)
        return output, (weights, saved)

    def gradient(static: Any, kept: Any, doutput: Array) -> Any:
        return sequential_vmap(functools.partial(backward, static))(*kept, doutput)

    run = jax.custom_vjp(lambda *arguments: run_and_save(*arguments)[0], nondiff_argnums=(0,))
    run.defvjp(run_and_save, gradient)

    def on_each_device(static: Any, batch: Any, weights: Any) -> Array:
        examples, function = jax.tree.leaves(batch)[0], functools.partial(run, static)
        mesh = jax.typeof(examples).sharding.mesh
        if mesh.size <= 1 or mesh.manual_axes or len(examples) % mesh.size:
            return function(batch, weights)
        split, replicated = PartitionSpec(mesh.axis_names), PartitionSpec()
        return jax.shard_map(
            function, mesh=mesh, in_specs=(split, replicated), out_specs=split, check_vma=False
        )(batch, weights)

    return on_each_device
