"""IQN's hidden layer, computed only for live features: those not zero throughout the batch.

After a ReLU, many features are zero in every example, and ψ ⊙ φ(τ) is then zero at every τ. Their
part of the embedding and of the layer's product is left out, in the gradient too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from distjax.ops.kernels.loops import Chunks, list_true, make_kernel
from distjax.ops.kernels.rows import look_up

# Features in a chunk. Smaller chunks waste less padding, but each one rewrites all the outputs.
CHUNK = 224


class _Columns(NamedTuple):
    """The arrays that have a column for each feature."""

    features: Float[Array, "batch features"]
    # Its last row is the bias, which multiplies a 1 appended to the basis.
    embedding: Float[Array, "size features"]
    weight: Float[Array, "outputs features"]


def project_live_features(
    features: Float[Array, "batch features"],
    basis: Float[Array, "batch n size"],
    embedding: Float[Array, "features size"],
    bias: Float[Array, " features"],
    weight: Float[Array, "outputs features"],
) -> Float[Array, "batch n outputs"]:
    """`weight @ (features ⊙ ReLU(embedding @ basis + bias))`, in float32.

    The features must come from a ReLU: one that is zero throughout the batch gets no gradient.
    """
    basis = jnp.pad(basis, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    return _project(None, (features, basis), (jnp.vstack([embedding.T, bias]), weight))


def _embed(chunk: _Columns, basis: Array) -> tuple[Float[Array, "batch n chunk"], Array]:
    """φ(τ), and ψ ⊙ φ(τ) with a row for each τ of each example."""
    phi = jax.nn.relu(basis.reshape(-1, basis.shape[-1]) @ chunk.embedding)
    phi = phi.reshape(*basis.shape[:2], -1)
    return phi, (phi * chunk.features[:, None]).reshape(-1, phi.shape[-1])


def _forward(_: None, batch: Any, weights: Any) -> tuple[Array, Any]:
    features, basis = batch
    live = _LiveFeatures(_Columns(features, *weights))

    def add(start: Array, y: Array) -> Array:
        chunk = live.at(start)
        return y + jnp.inner(_embed(chunk, basis)[1], chunk.weight)

    y = jnp.zeros((basis.shape[0] * basis.shape[1], len(live.columns.weight)), jnp.float32)
    return live.chunks.fold(add, y).reshape(*basis.shape[:2], -1), batch


def _backward(_: None, weights: Any, batch: Any, dy: Array) -> Any:
    features, basis = batch
    live = _LiveFeatures(_Columns(features, *weights))
    dy = dy.reshape(-1, dy.shape[-1])
    dy_transposed = jax.lax.optimization_barrier(dy.T)
    basis_transposed = jax.lax.optimization_barrier(basis.reshape(len(dy), -1).T)

    def add(start: Array, sums: Any) -> Any:
        listed, dbasis = sums
        chunk = live.at(start)
        phi, x = _embed(chunk, basis)
        dx = (dy @ chunk.weight).reshape(phi.shape)
        dz = jnp.where(phi > 0, dx * chunk.features[:, None], 0).reshape(x.shape)
        found = _Columns((dx * phi).sum(axis=1), basis_transposed @ dz, dy_transposed @ x)
        listed = jax.tree.map(lambda x, new: live.chunks.put(start, x, new, axis=1), listed, found)
        return listed, dbasis + jnp.inner(dz, chunk.embedding).reshape(basis.shape)

    width = len(live.chunks.entries)
    empty = jax.tree.map(lambda x: jnp.zeros((len(x), width), x.dtype), live.columns)
    listed, dbasis = live.chunks.fold(add, (empty, jnp.zeros_like(basis)))
    dfeatures, *dweights = map(live.put_back, listed)
    return (dfeatures, dbasis), tuple(dweights)


_project = make_kernel(_forward, _backward)


class _LiveFeatures:
    """Lists the live features, and fetches their columns a chunk at a time."""

    def __init__(self, columns: _Columns) -> None:
        self.columns, self.is_live = columns, (columns.features != 0).any(axis=0)
        listed, total, self.places = list_true(self.is_live)
        self.chunks = Chunks(listed, total, CHUNK)

    def at(self, start: Array) -> _Columns:
        """A chunk's columns. Past the end of the list, the features are zero."""
        chosen = _Columns(*(_take_columns(x, self.chunks.at(start)) for x in self.columns))
        listed = start + jnp.arange(self.chunks.size, dtype=jnp.int32) < self.chunks.total
        return chosen._replace(features=jnp.where(listed[None], chosen.features, 0))

    def put_back(self, listed: Array) -> Array:
        """Puts the live features' columns back in their places, with zeros for the others."""
        return jnp.where(self.is_live[None], _take_columns(listed, jnp.maximum(self.places, 0)), 0)


def _take_columns(x: Array, index: Array) -> Array:
    # Gathers single numbers. To gather columns, XLA would transpose the whole array.
    starts = jnp.arange(len(x), dtype=jnp.int32)[:, None] * x.shape[1]
    return jax.lax.optimization_barrier(look_up(x.reshape(-1), starts + index[None]))
