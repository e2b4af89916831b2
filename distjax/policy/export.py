"""`distjax.export`: a run's policy as an ONNX model."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from distjax.agents.build import make_model
from distjax.config.errors import ConfigError, one_line, require_extra
from distjax.config.spec import Spec
from distjax.config.values import replace
from distjax.envs.gym.masks import KEY
from distjax.envs.gym.spaces import VECTOR, group_leaves, is_composite, leaf_spaces
from distjax.networks.inputs import Unpacked
from distjax.policy.policy import Policy, load
from distjax.policy.portable import portable
from distjax.runs.archive import draft_of

OPSET = 21
OUTPUTS = ("action", "q_values", "locations", "weights")


def export(
    run: str | os.PathLike,
    out: str | os.PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    weights: str | int = "final",
    allow_import: bool = False,
) -> Path:
    """Writes a model that acts as the loaded policy does without a key, for any batch size.

    The other arguments are those of `load`.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise ConfigError(f"--out must be a file that ends in .onnx, not {out}")
    require_extra("onnx", "jax2onnx")
    policy = load(run, settings, weights=weights, allow_import=allow_import)
    model = _convert(_Graph(policy))
    for key, value in {"env": policy.config.env, "risk": policy.config.policy.risk}.items():
        model.metadata_props.add(key=key, value=value)
    out.parent.mkdir(parents=True, exist_ok=True)
    draft_of(out).write_bytes(model.SerializeToString())
    return draft_of(out).replace(out)


class _Graph:
    """The policy as a function of one example's arrays, each of which has a name.

    Attributes:
        inputs: Their shapes and types.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, self._spec = policy, policy.spec
        config = replace(policy.config, {"network.precision": "float32"})
        self._model = make_model(config, spec := policy.spec)
        self._leaves = {
            f"observation.{path}".rstrip("."): leaf
            for path, leaf in leaf_spaces(policy.observation_space).items()
        }
        stack = (spec.stack,) * (spec.stack > 1)
        self.inputs = {
            name: (stack + leaf.shape, _input_type(leaf)) for name, leaf in self._leaves.items()
        }
        if spec.masked and f"observation.{KEY}" not in self.inputs:
            size = sum(size for _, size in spec.action_ranges) or spec.num_actions
            self.inputs["mask"] = (size,), bool
        self.outputs = list(OUTPUTS)
        if self._model.episode_eta is not None:
            self.inputs |= dict.fromkeys(("previous_threshold", "reward"), ((), np.float32))
            self.outputs.append("threshold")

    def __call__(self, *arrays: Array) -> list[Array]:
        model, params = self._model, self._policy.params
        given = {name: x[None] for name, x in zip(self.inputs, arrays, strict=True)}
        observations, thresholds = Unpacked(self._parts(given), self._mask(given)), None
        if model.episode_eta is not None:
            later = self._policy.next_threshold(given["previous_threshold"], given["reward"])
            first = model.first_thresholds(params, observations)
            thresholds = jnp.where(jnp.isnan(given["previous_threshold"]), first, later)
        actions = self._spec.env_action(
            model.act(params, observations, None, thresholds), jnp.stack
        )
        returns = model.neutral().choices(params, observations, None, thresholds).distributions
        return [x[0] for x in (actions, returns.mean(), *returns, thresholds) if x is not None]

    def _parts(self, given: dict[str, Array]) -> tuple[Array, ...]:
        """What `Encoder` makes of an observation."""
        space, leaves, parts = self._policy.observation_space, list(self._leaves.items()), []
        groups = group_leaves(space, all(part.kind != "image" for part in self._spec.inputs))
        for part, (name, places) in zip(self._spec.inputs, groups.items(), strict=True):
            own = [(given[leaves[place][0]], leaves[place][1]) for place in places]
            if name == VECTOR and (is_composite(space) or isinstance(space, spaces.MultiDiscrete)):
                x = jnp.concatenate([_flattened(*leaf, part) for leaf in own], axis=-1)
            else:
                x = own[0][0]
            parts.append(x.reshape(1, *part.observation_shape))
        return tuple(parts)

    def _mask(self, given: dict[str, Array]) -> Array | None:
        spec, sizes = self._spec, [size for _, size in self._spec.action_ranges]
        if not spec.masked:
            return None
        mask = (
            given["mask"]
            if "mask" in given
            else given[f"observation.{KEY}"].reshape(spec.stack, -1)[-1:]
        )
        mask = mask.astype(jnp.float32)
        if sizes and mask.size == sum(sizes):  # legal if its choice in each dimension is
            each = dataclasses.replace(spec, action_ranges=tuple((0, size) for size in sizes))
            chosen = (
                each.env_action(np.arange(spec.num_actions), np.stack) + np.cumsum(sizes) - sizes
            )
            return mask @ np.eye(sum(sizes), dtype=np.float32)[chosen].sum(axis=1).T >= len(sizes)
        return mask > 0


def _input_type(leaf: Any) -> Any:
    """The space's own, but with floats as float32."""
    return np.float32 if np.dtype(leaf.dtype).kind == "f" else leaf.dtype


def _flattened(x: Array, leaf: Any, part: Spec) -> Array:
    x = x.reshape(part.stack, -1)
    if isinstance(leaf, spaces.Box | spaces.MultiBinary):
        return x.astype(jnp.float32)
    sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()
    ranges = enumerate(zip(np.ravel(leaf.start).tolist(), sizes, strict=True))
    return jnp.concatenate([jax.nn.one_hot(x[:, i] - first, n) for i, (first, n) in ranges], -1)


def _convert(graph: _Graph) -> Any:
    # JAX has no 64-bit integers, and ONNX Runtime few operations on small ones.
    traced_as = {
        name: jax.ShapeDtypeStruct(shape, np.int32 if np.dtype(kind).kind in "biu" else kind)
        for name, (shape, kind) in graph.inputs.items()
    }
    function = jax.vmap(portable(graph, list(traced_as.values())))
    with _without_warnings():
        from jax2onnx import to_onnx

        batches = [jax.ShapeDtypeStruct(("batch", *x.shape), x.dtype) for x in traced_as.values()]
        try:
            model = to_onnx(function, batches, model_name="distjax", opset=OPSET)
        except Exception as error:
            raise ConfigError(f"this agent cannot be written as ONNX: {one_line(error)}") from error
    return _with_interface(model, graph)


def _with_interface(model: Any, graph: _Graph) -> Any:
    """Gives the inputs and outputs their names and their types."""
    import onnx
    from onnx.helper import make_node, make_tensor_value_info, np_dtype_to_tensor_dtype

    before, inputs = [], []
    for old, (name, (shape, kind)) in zip(model.graph.input, graph.inputs.items(), strict=True):
        own_type = np_dtype_to_tensor_dtype(np.dtype(kind))
        inputs.append(make_tensor_value_info(name, own_type, ["batch", *shape]))
        before.append(make_node("Cast", [name], [old.name], to=old.type.tensor_type.elem_type))
    after, outputs = [], []
    for old, name in zip(model.graph.output, graph.outputs, strict=True):
        own_type = onnx.TensorProto.INT64 if name == "action" else onnx.TensorProto.FLOAT
        shape = [size.dim_value for size in old.type.tensor_type.shape.dim[1:]]
        outputs.append(make_tensor_value_info(name, own_type, ["batch", *shape]))
        after.append(make_node("Cast", [old.name], [name], to=own_type))
    nodes = [*before, *model.graph.node, *after]
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "distjax", inputs, outputs, model.graph.initializer)
    )
    return model


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """jax2onnx logs a traceback for each library that it supports and cannot import."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
