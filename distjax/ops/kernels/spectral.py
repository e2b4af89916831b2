"""The spectral norm, for normalising a layer's weights (Miyato et al. 2018)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

SQUARINGS = 10


def spectral_norm(matrix: Float[Array, "rows columns"]) -> Float[Array, ""]:
    """The largest singular value, to about 0.1%.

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
