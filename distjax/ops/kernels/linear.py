"""The matrix product of the dense layers."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

LARGE_WEIGHT = 1 << 17


def linear(
    x: Float[Array, "*batch inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "*batch outputs"]:
    """`weight @ x` for each example, in the precision of `x`."""
    weight = weight.astype(x.dtype)
    if weight.size < max(LARGE_WEIGHT, 2 * x.size):
        return jnp.inner(x, weight)
    return jax.lax.platform_dependent(x, weight, cpu=_weight_on_the_left, default=jnp.inner)


@jax.custom_jvp
def _weight_on_the_left(x: Array, weight: Array) -> Array:
    # A CPU repacks the right operand for each product, so that should be the smaller one.
    # Without the barriers XLA folds the transposes away and swaps the operands back.
    columns = jax.lax.optimization_barrier(x.reshape(-1, x.shape[-1]).T)
    return jax.lax.optimization_barrier(weight @ columns).T.reshape(*x.shape[:-1], -1)


@_weight_on_the_left.defjvp
def _weight_on_the_left_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The gradients are faster in the plain form, which reads the weight along its rows.
    (x, weight), (dx, dweight) = primals, tangents
    return _weight_on_the_left(x, weight), jnp.inner(dx, weight) + jnp.inner(x, dweight)
