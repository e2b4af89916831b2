"""The Bellman target: which actions are bootstrapped from, and by which network."""

from dataclasses import dataclass

import jax
from jax.typing import ArrayLike
from jaxtyping import Array

from distjax.agents.batch import Batch
from distjax.agents.exploration.dltv import DLTV
from distjax.agents.model import Model
from distjax.agents.numbers import pytree
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.munchausen import munchausen_target
from distjax.ops.td import Step, bellman_target, take_action


@pytree("optimism")
@dataclass(frozen=True)
class GreedyTarget:
    """r + γⁿ Z(s′, a*) of the target network.

    Attributes:
        double: The online network picks a*.
        optimism: Its bonus helps to pick a*, and adds nothing to the value.
    """

    double: bool = False
    optimism: DLTV | None = None

    def __call__(
        self,
        model: Model,
        params: Params,
        target_params: Params,
        batch: Batch,
        key: Array,
        steps: ArrayLike = 0,
    ) -> Distribution:
        keys = jax.random.split(key, 4)
        raw, choices = _target_outputs(model, target_params, batch.next_observation, keys)
        if self.double:
            choices = _policy_outputs(model, params, batch.next_observation, *keys[2:])
        values = model.head.value(choices, model.risk)
        if self.optimism is not None:
            values += self.optimism.bonus(model.head.distribution(choices), steps)
        best = take_action(raw, values.argmax(axis=-1))
        return bellman_target(batch.reward, batch.discount, model.head.distribution(best))


@pytree("alpha", "temperature")
@dataclass(frozen=True)
class MunchausenTarget:
    """`munchausen_target` of the target network. Of n steps, only the first gets the bonus."""

    alpha: float
    temperature: float

    def __call__(
        self,
        model: Model,
        params: Params,
        target_params: Params,
        batch: Batch,
        key: Array,
        steps: ArrayLike = 0,
    ) -> Distribution:
        keys = jax.random.split(key, 5)
        raw, choices = _target_outputs(model, target_params, batch.next_observation, keys)
        now = _policy_outputs(model, target_params, batch.observation, *keys[3:])
        return munchausen_target(
            model.head.value(now, model.risk),
            Step(batch.action, batch.reward, batch.discount),
            model.head.distribution(raw),
            selector=model.head.value(choices, model.risk),
            alpha=self.alpha,
            temperature=self.temperature,
        )


def _target_outputs(
    model: Model, params: Params, observations: Array, keys: Array
) -> tuple[Array, Array]:
    """Outputs to bootstrap from, and outputs to choose by: IQN draws other τ for those."""
    features = model.features(params, observations)
    raw, _ = model.outputs(params, features, "target", keys[0], noise_key=keys[1])
    if not model.head.draws_taus:
        return raw, raw
    return raw, model.outputs(params, features, "policy", keys[2], noise_key=keys[1])[0]


def _policy_outputs(
    model: Model, params: Params, observations: Array, tau_key: Array, noise_key: Array
) -> Array:
    features = model.features(params, observations)
    return model.outputs(params, features, "policy", tau_key, noise_key=noise_key)[0]
