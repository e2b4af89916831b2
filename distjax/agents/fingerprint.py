"""A hash of what each of the user's own parts computes, from its traced program."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from distjax.agents.batch import Batch
from distjax.agents.build import make_agent, make_model
from distjax.agents.exploration.base import ExplorerInputs, checked_choice
from distjax.agents.heads.base import Head, Prediction
from distjax.agents.model import Model
from distjax.agents.objectives.base import TERMS, TermInputs, WeightedTerm, as_loss
from distjax.config.checks import blame_own_parts
from distjax.config.games import find_game
from distjax.config.parts import BUILT_IN, is_own, load_part
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import get
from distjax.networks.inputs import encode, unpack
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
            "objective.terms": parts.terms,
            "optimizer.kind": parts.optimizer,
            "policy.explorer": parts.explorer,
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
        spec, precision = network.spec, network.settings.precision
        inputs = jax.eval_shape(
            lambda x: encode(unpack(x, spec).parts[0], spec.inputs[0], precision), self.observations
        )
        return _module_program(network.torso, inputs)

    def head(self) -> bytes:
        head, risk, size = self.model.head, self.model.risk, self.config.replay.batch
        raw, taus = self._outputs("policy")
        roles: Any = "prediction", "target", "policy"
        programs = [
            traced_program(_with_gradient(head.distribution), raw),
            traced_program(lambda raw: head.value(raw, risk), raw),
            traced_program(lambda key: [head.taus(key, size, role, risk) for role in roles], _KEY),
        ]
        if (embedding := head.embedding()) is not None:
            programs.append(_module_program(embedding, self.features, taus))
        if type(head).forward is not Head.forward:
            forward = functools.partial(self.model.outputs, role="prediction")
            programs.append(traced_program(_with_gradient(forward), self.params, self.features))
        programs += [self._term(term) for term in head.terms()]
        if self.config.head.loss is None:
            programs.append(self.loss(head.loss))
        return b"".join(programs)

    def loss(self, loss: Callable[..., Any]) -> bytes:
        def without_metrics(prediction: Prediction, target: Any) -> Any:
            result = loss(prediction, target)
            return (result[0], *result[2:]) if isinstance(result, tuple) else (result,)

        prediction, target = self._prediction("prediction"), self._prediction("target")
        return traced_program(_with_gradient(without_metrics), prediction, target.distribution)

    def optimizer(self) -> bytes:
        return _optimizer_program(make_agent(self.config, self.spec).optimizer.kind, self.params)

    def terms(self) -> bytes:
        terms = make_agent(self.config, self.spec).terms[-len(self.config.objective.terms) :]
        return b"".join(map(self._term, terms))

    def explorer(self) -> bytes:
        agent: Any = make_agent(self.config, self.spec)
        explorer, (raw, _) = agent.explorer.otherwise, self._outputs("policy")
        distributions = jax.eval_shape(self.model.head.distribution, raw)
        values, first = np.zeros(raw.shape[:2], np.float32), np.zeros(len(raw), bool)
        seen: Any = distributions, values, self.observations, self.features, first
        mask: Any = values > 0 if self.spec.masked else None
        inputs = ExplorerInputs._make([*seen, np.float32(0), _KEY, mask])

        def init(key: Any) -> Any:
            return explorer.init(key, len(raw), self.spec)

        choose = functools.partial(checked_choice, explorer)
        return traced_program(init, _KEY) + traced_program(
            choose, inputs, jax.eval_shape(init, _KEY)
        )

    def _term(self, part: WeightedTerm) -> bytes:
        def loss(learnt: Any, target_params: Any, batch: Batch, *others: Any) -> Any:
            params, features, raw = learnt
            inputs = TermInputs(self.model, params, target_params, batch, features, raw, *others)
            inputs = dataclasses.replace(inputs, own_params=params.get(TERMS, {}).get(part.name))
            return as_loss(part.term.loss(inputs), len(raw), f"the term {part.name}", True).values

        terms = list({x.name: x for x in (*self.model.head.terms(), part)}.values())
        params = jax.eval_shape(functools.partial(self.model.init, terms=terms), _KEY)
        (raw, taus), images = self._outputs("prediction"), self.observations
        action, number = np.zeros(len(raw), np.int32), np.zeros(len(raw), np.float32)
        batch = Batch._make([images, action, number, number, images, number, None])
        others = taus, self._prediction("target").distribution, _KEY, _KEY, np.float32(0)
        programs = [
            repr(part.weight).encode(),
            traced_program(
                lambda key, x: part.term.init(key, x[:1], self.spec), _KEY, self.features
            ),
            traced_program(
                _with_gradient(loss), (params, self.features, raw), params, batch, *others
            ),
        ]
        if part.term.optimizer and part.name in params.get(TERMS, ()):
            programs.append(_optimizer_program(part.term.optimizer, params[TERMS][part.name]))
        return b"".join(programs)

    def _prediction(self, role: Any) -> Prediction:
        def predict(raw: Any, taus: Any) -> Prediction:
            raw = take_action(raw, jnp.zeros(len(raw), int))
            return Prediction(raw, self.model.head.distribution(raw), taus)

        return jax.eval_shape(predict, *self._outputs(role))

    def _outputs(self, role: Any) -> Any:
        return jax.eval_shape(
            lambda params, x: self.model.outputs(params, x, role), self.params, self.features
        )


def _optimizer_program(rule: Any, params: Any) -> bytes:
    state = jax.eval_shape(rule.init, params)
    return traced_program(rule.init, params) + traced_program(rule.update, params, state, params)


def _module_program(module: Any, *inputs: Any) -> bytes:
    variables = jax.eval_shape(module.init, _KEY, *inputs)
    forward = _with_gradient(module.apply)
    return traced_program(module.init, _KEY, *inputs) + traced_program(forward, variables, *inputs)


def _with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Also the gradient by the first argument, in which a `stop_gradient` shows."""

    def both(first: Any, *others: Any) -> Any:
        outputs, backward = jax.vjp(lambda x: function(x, *others), first)
        return outputs, backward(outputs)

    return both


def traced_program(function: Callable[..., Any], *shapes: Any) -> bytes:
    """StableHLO, and the constants that it may have been given as arguments."""
    leaves, structure = jax.tree.flatten(shapes)

    def part(*flat: Any) -> list[Any]:
        return jax.tree.leaves(function(*jax.tree.unflatten(structure, flat)))

    traced = jax.jit(part, keep_unused=True).trace(*leaves)
    constants = (x for x in traced.jaxpr.consts if isinstance(x.dtype, np.dtype))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return text.encode() + b"".join(np.asarray(x).tobytes() for x in constants)
