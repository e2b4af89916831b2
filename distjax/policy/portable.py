"""Rewrites a traced function in the few plain operations that a converter to ONNX knows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from distjax.config.errors import ConfigError

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_HINTS = ("optimization_barrier", "stop_gradient", "copy")


def portable(function: Callable[..., Any], shapes: Sequence[Any]) -> Callable[..., list[Any]]:
    """`function` of arrays with these shapes, without calls, loops or a CPU's own kernels.

    What depends only on the weights is computed here, once.
    """
    traced = jax.make_jaxpr(function)(*shapes)
    steps = jax.make_jaxpr(lambda *inputs: _evaluate(traced, inputs))(*shapes)
    return lambda *inputs: _evaluate(steps, inputs)


def _evaluate(closed: Any, inputs: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        outputs = _apply(equation.primitive, equation.params, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(primitive: Any, params: dict[str, Any], inputs: list[Any]) -> Sequence[Any]:
    name = primitive.name
    if name in _CALLS:
        return _evaluate(params[_CALLS[name]], inputs)
    if name in _HINTS:
        return inputs
    if name == "platform_index":
        return [np.int32(0)]
    if name == "cond" and params.get("branches_platforms"):
        return _evaluate(params["branches"][params["branches_platforms"].index(None)], inputs[1:])
    if name == "scan" and _reads_no_sequence(params["jaxpr"], inputs):
        return _scan(*inputs, **params)
    if any(isinstance(x, jax.core.Tracer) for x in inputs):
        if name in _REWRITES:
            return _REWRITES[name](*inputs, **params)
        outputs = primitive.bind(*inputs, **params)
    else:
        with jax.ensure_compile_time_eval():
            outputs = jax.tree.map(np.asarray, primitive.bind(*inputs, **params))
    return outputs if primitive.multiple_results else [outputs]


def _pad(x: Any, value: Any, padding_config: Any) -> list[Any]:
    if any(min(before, after) < 0 or between for before, after, between in padding_config):
        return [jax.lax.pad(x, value, padding_config)]
    for axis, (before, after, _) in enumerate(padding_config):
        edges = (
            np.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value) for n in (before, after)
        )
        pieces = next(edges), x, next(edges)
        x = jnp.concatenate([piece for piece in pieces if piece.size], axis)
    return [x]


def _max_pool(
    x: Any, window_dimensions: Any, window_strides: Any, padding: Any, **dilations: Any
) -> list[Any]:
    if any(set(factors) != {1} for factors in dilations.values()):
        raise ConfigError("this agent cannot be written as ONNX: it has a dilated max-pool")
    (x,) = _pad(x, np.array(-np.inf, x.dtype), [(*edges, 0) for edges in padding])
    for axis, (size, stride) in enumerate(zip(window_dimensions, window_strides, strict=True)):
        span = x.shape[axis] - size + 1
        shifted = [jax.lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(size)]
        x = functools.reduce(jax.lax.max, shifted)
    return [x]


def _reads_no_sequence(body: Any, inputs: list[Any]) -> bool:
    """Whether a scan only repeats its body on what it carries, as a bisection does."""
    shapes = [x.shape for x in body.in_avals]
    carried = [x.shape for x in body.out_avals]
    return list(map(np.shape, inputs)) == shapes and shapes[-len(carried) :] == carried


def _scan(*inputs: Any, jaxpr: Any, length: int, **_: Any) -> list[Any]:
    fixed = len(inputs) - len(jaxpr.out_avals)
    constants, carried = inputs[:fixed], list(inputs[fixed:])
    for _step in range(length):
        carried = _evaluate(jaxpr, [*constants, *carried])
    return carried


# jax2onnx lacks these operations, or has them only for a fixed batch size.
_REWRITES: dict[str, Callable[..., list[Any]]] = {
    "pad": _pad,
    "reduce_window_max": _max_pool,
    "stack": lambda *xs, axis: [jnp.concatenate([jnp.expand_dims(x, axis) for x in xs], axis)],
    "rem": lambda x, y: [x - y * (x / y).astype(jnp.int32)],
    "unstack": lambda x, axis: [
        jax.lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])
    ],
}
