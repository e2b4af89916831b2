"""Knows each of the user's own parts by what it computes: a hash of its traced program."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from distjax.agents.build import make_agent, make_model
from distjax.agents.heads.base import Prediction
from distjax.agents.model import Model
from distjax.config.checks import blame_own_parts
from distjax.config.games import find_game
from distjax.config.parts import BUILT_IN, is_own, load_part
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import get
from distjax.networks.torsos import encode
from distjax.ops.td import take_action

# A part is one part on every Atari game, so it is traced with the console's full set of actions.
ATARI_ACTIONS = 18
_KEY = jax.ShapeDtypeStruct((2,), np.uint32)


def part_fingerprints(
    config: Config, spec: Spec, paths: Iterable[str] = BUILT_IN
) -> dict[str, str]:
    """By setting. Constants and gradients count, and comments and the part's name do not."""
    own = [path for path in paths if is_own(get(config, path))]
    if not own:
        return {}
    if find_game(config.env):
        spec = dataclasses.replace(spec, num_actions=ATARI_ACTIONS)
    with blame_own_parts(config):
        parts = _Parts(config, make_model(config, spec))
        traces = {
            "network.torso": parts.torso,
            "head.kind": parts.head,
            "head.loss": lambda: parts.loss(load_part(config.head.loss)),
            "optimizer.kind": parts.optimizer,
        }
        return {path: hashlib.sha256(traces[path]()).hexdigest()[:16] for path in own}


class _Parts:
    """Each part is traced alone, so that a change in distjax's own code leaves it as it was."""

    def __init__(self, config: Config, model: Model) -> None:
        self.config, self.model = config, model
        self.spec = spec = model.network.spec
        shape = (config.replay.batch, *spec.observation_shape)
        self.observations = jax.ShapeDtypeStruct(shape, spec.dtype)
        self.params = jax.eval_shape(model.init, _KEY)
        self.features = jax.eval_shape(model.features, self.params, self.observations)

    def torso(self) -> bytes:
        network = self.model.network
        inputs = jax.eval_shape(
            lambda x: encode(x, network.spec, network.settings.precision), self.observations
        )
        return _module_program(network.torso, inputs)

    def head(self) -> bytes:
        head, risk, size = self.model.head, self.model.risk, self.config.replay.batch
        raw, taus = self._outputs("policy")
        roles: Any = "prediction", "target", "policy"
        programs = [
            _program(_with_gradient(head.distribution), raw),
            _program(lambda raw: head.value(raw, risk), raw),
            _program(lambda key: [head.taus(key, size, role, risk) for role in roles], _KEY),
        ]
        if (embedding := head.embedding()) is not None:
            programs.append(_module_program(embedding, self.features, taus))
        if self.config.head.loss is None:
            programs.append(self.loss(head.loss))
        return b"".join(programs)

    def loss(self, loss: Callable[..., Any]) -> bytes:
        def predict(raw: Any, taus: Any) -> Prediction:
            raw = take_action(raw, jnp.zeros(len(raw), int))
            return Prediction(raw, self.model.head.distribution(raw), taus)

        def without_metrics(prediction: Prediction, target: Any) -> Any:
            result = loss(prediction, target)
            return (result[0], *result[2:]) if isinstance(result, tuple) else (result,)

        prediction, target = (
            jax.eval_shape(predict, *self._outputs(role)) for role in ("prediction", "target")
        )
        return _program(_with_gradient(without_metrics), prediction, target.distribution)

    def optimizer(self) -> bytes:
        rule, params = make_agent(self.config, self.spec).optimizer.rule, self.params
        state = jax.eval_shape(rule.init, params)
        return _program(rule.init, params) + _program(rule.update, params, state, params)

    def _outputs(self, role: Any) -> Any:
        return jax.eval_shape(
            lambda params, x: self.model.outputs(params, x, role), self.params, self.features
        )


def _module_program(module: Any, *inputs: Any) -> bytes:
    variables = jax.eval_shape(module.init, _KEY, *inputs)
    forward = _with_gradient(module.apply)
    return _program(module.init, _KEY, *inputs) + _program(forward, variables, *inputs)


def _with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Also the gradient by the first argument, in which a `stop_gradient` shows."""

    def both(first: Any, *others: Any) -> Any:
        outputs, backward = jax.vjp(lambda x: function(x, *others), first)
        return outputs, backward(outputs)

    return both


def _program(function: Callable[..., Any], *shapes: Any) -> bytes:
    """StableHLO, and the constants that it may have been given as arguments."""
    leaves, structure = jax.tree.flatten(shapes)

    def part(*flat: Any) -> list[Any]:
        return jax.tree.leaves(function(*jax.tree.unflatten(structure, flat)))

    traced = jax.jit(part, keep_unused=True).trace(*leaves)
    constants = (x for x in traced.jaxpr.consts if isinstance(x.dtype, np.dtype))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return text.encode() + b"".join(np.asarray(x).tobytes() for x in constants)
