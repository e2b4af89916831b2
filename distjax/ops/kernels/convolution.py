"""The convolution of the torsos.

Inside a loop, XLA's CPU back end runs the usual gradients of a convolution some fifty times
slower than outside one. So there the tangent is written in two other forms, whose transposes are
a plain convolution and a matrix product.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float


def convolve(
    x: Float[Array, "batch height width channels"],
    kernel: Float[Array, "rows columns channels outputs"],
    stride: int,
) -> Float[Array, "batch _ _ outputs"]:
    """An unpadded convolution."""
    return jax.lax.platform_dependent(
        x,
        kernel,
        cpu=lambda x, kernel: _on_cpu(x, kernel, stride),
        default=lambda x, kernel: _native(x, kernel, stride),
    )


def _native(
    x: Array, kernel: Array, stride: int, layout: tuple[str, str, str] = ("NHWC", "HWIO", "NHWC")
) -> Array:
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", None, None, layout)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    return _native(x, kernel, stride)


@functools.partial(_on_cpu.defjvp, symbolic_zeros=True)
def _on_cpu_jvp(stride: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, kernel), (dx, dkernel) = primals, tangents
    y = _on_cpu(x, kernel, stride)
    dy = jnp.zeros_like(y)
    if not isinstance(dx, SymbolicZero):
        dy += _as_product(dx, kernel, stride)
    if not isinstance(dkernel, SymbolicZero):
        dy += _with_batch_last(x, dkernel, stride)
    return y, dy


def _with_batch_last(x: Array, kernel: Array, stride: int) -> Array:
    """The layout in which the kernel's gradient is an NHWC convolution."""
    height, width = (n - (n - k) % stride for n, k in zip(x.shape[1:3], kernel.shape, strict=False))
    x, kernel = x[:, :height, :width].transpose(3, 1, 2, 0), kernel.transpose(2, 0, 1, 3)
    return _native(x, kernel, stride, ("CHWN", "IHWO", "HWNC")).transpose(2, 0, 1, 3)


def _as_product(x: Array, kernel: Array, stride: int) -> Array:
    """Patches times a matrix, so that the input's gradient is a matrix product too."""
    height, width = (
        (n - k) // stride + 1 for n, k in zip(x.shape[1:3], kernel.shape, strict=False)
    )
    rows, columns = (-(-k // stride) for k in kernel.shape[:2])
    x = _blocks_to_channels(x, height + rows - 1, width + columns - 1, stride)
    kernel = _blocks_to_channels(kernel.transpose(3, 0, 1, 2), rows, columns, stride)
    shifts = [x[:, i : i + height, j : j + width] for i in range(rows) for j in range(columns)]
    patches = jnp.concatenate(shifts, axis=-1).reshape(len(x) * height * width, -1)
    matrix = kernel.transpose(1, 2, 3, 0).reshape(-1, len(kernel))
    return (patches @ matrix).reshape(len(x), height, width, -1)


def _blocks_to_channels(x: Array, rows: int, columns: int, side: int) -> Array:
    """Crops or pads images to `rows` × `columns` square blocks, and makes each block a pixel."""
    x = x[:, : rows * side, : columns * side]
    x = jnp.pad(
        x, ((0, 0), (0, rows * side - x.shape[1]), (0, columns * side - x.shape[2]), (0, 0))
    )
    x = x.reshape(len(x), rows, side, columns, side, -1).swapaxes(2, 3)
    return x.reshape(len(x), rows, columns, -1)
