"""Normalisations: a layer norm with its ReLU, and the spectral norm."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-6  # Flax's
SQUARINGS = 10


def centred(x: Array) -> Array:
    """x less the mean of its last axis. Centring a layer's weights and bias centres its outputs.

    >>> centred(jnp.array([1.0, 3.0])).tolist()
    [-1.0, 1.0]
    """
    return x - x.mean(axis=-1, keepdims=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def norm_relu(
    z: Float[Array, "_ _"], scale: Float[Array, " n"], offset: Float[Array, " n"], axis: int
) -> Float[Array, "_ _"]:
    """relu(z / rms(z) · scale + offset) along an axis: a layer norm, if z is centred along it.

    Its gradient makes fewer passes over memory than the one that JAX would derive.

    >>> norm_relu(jnp.array([[-30.0, 30.0]]), jnp.ones(2), jnp.zeros(2), 1).round(3).tolist()
    [[0.0, 1.0]]
    """
    return _forward(z, scale, offset, axis)[0]


def _forward(z: Array, scale: Array, offset: Array, axis: int) -> tuple[Array, Any]:
    scale, offset = (jnp.expand_dims(x, 1 - axis) for x in (scale, offset))
    # The barriers store one number for each position, which XLA would recompute for each channel.
    gain = jax.lax.optimization_barrier(jax.lax.rsqrt(_mean(z * z, axis) + EPSILON))
    y = jax.nn.relu(z * gain * scale + offset)
    return y, (z, gain, scale, y)


def _backward(axis: int, saved: Any, dy: Array) -> tuple[Array, Array, Array]:
    z, gain, scale, y = saved
    dy = jax.lax.optimization_barrier(jnp.where(y > 0, dy, 0))
    along_z = jax.lax.optimization_barrier(_mean(dy * scale * z, axis) * gain**3)
    return dy * scale * gain - z * along_z, (dy * z * gain).sum(1 - axis), dy.sum(1 - axis)


def _mean(x: Array, axis: int) -> Array:
    if axis == 0:  # a few long rows are fastest added one by one
        return functools.reduce(jnp.add, jnp.split(x, len(x))) / len(x)
    return x.mean(axis=1, keepdims=True)


norm_relu.defvjp(_forward, _backward)


def spectral_norm(matrix: Float[Array, "rows columns"]) -> Float[Array, ""]:
    """The largest singular value, to about 0.1%, for normalising weights (Miyato et al. 2018).

    The usual power iteration takes one step per update and keeps a vector as state. Squaring the
    Gram matrix ten times equals a thousand such steps, needs no state, and costs little.

    >>> round(float(spectral_norm(jnp.array([[3.0, 0.0], [0.0, -4.0]]))), 3)
    4.0
    """
    gram = jnp.matmul(matrix.T, matrix, precision="highest")
    projector = jax.lax.stop_gradient(gram)
    for _ in range(SQUARINGS):
        projector /= jnp.trace(projector)
        projector = jnp.matmul(projector, projector, precision="highest")
    return jnp.sqrt(jnp.sum(projector * gram) / jnp.trace(projector))
