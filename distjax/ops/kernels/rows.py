"""Reading and adding to rows of a table, in the forms that XLA's CPU back end vectorises.

No index is checked. Rows have the shape `[n, 1, width]`, which XLA uses internally. The barriers
stop it from fusing a reshape into the gather or scatter, which would then move single numbers.
"""

import jax
from jaxtyping import Array, Float, Int, Shaped


def look_up(vector: Shaped[Array, " n"], index: Int[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    """`vector[index]`."""
    return vector.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take_rows(
    table: Shaped[Array, "rows width"], index: Int[Array, "*shape"]
) -> Shaped[Array, "*shape width"]:
    """`table[index]`."""
    axes = jax.lax.GatherDimensionNumbers((1, 2), (), (0,))
    row = 1, table.shape[1]
    rows = jax.lax.gather(table, index.reshape(-1, 1), axes, row, mode="promise_in_bounds")
    return jax.lax.optimization_barrier(rows).reshape(*index.shape, -1)


def add_rows(
    table: Float[Array, "rows width"], index: Int[Array, "*shape"], rows: Float[Array, "..."]
) -> Float[Array, "rows width"]:
    """`table.at[index].add(rows)`."""
    axes = jax.lax.ScatterDimensionNumbers((1, 2), (), (0,))
    rows = jax.lax.optimization_barrier(rows.reshape(index.size, 1, -1))
    return jax.lax.scatter_add(table, index.reshape(-1, 1), rows, axes, mode="promise_in_bounds")
