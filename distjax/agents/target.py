"""The Bellman target: which actions are bootstrapped from, and by which network."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from distjax.agents.batch import Batch
from distjax.agents.episode_cvar import next_thresholds
from distjax.agents.exploration.dltv import DLTV
from distjax.agents.model import Choices, Model
from distjax.agents.numbers import pytree
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.munchausen import munchausen_target
from distjax.ops.td import Step, bellman_target, take_action

# Finite, so that an action which is never taken adds 0 to the entropy, and not NaN.
ILLEGAL = -1e20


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
        following = _State(batch.next_observation, None)
        if batch.threshold is not None:
            thresholds = next_thresholds(batch.threshold, batch.reward, batch.discount)
            following = following._replace(thresholds=thresholds)
        raw, choices = _target_pass(model, target_params, following, keys)
        if self.double:
            choices = _policy_pass(model, params, following, *keys[2:])
        values = choices.values
        if self.optimism is not None:
            values += self.optimism.bonus(choices.distributions, steps)
        best = take_action(raw, values.argmax(axis=-1))
        distribution = model.scaled_head(target_params).distribution(best)
        return bellman_target(batch.reward, batch.discount, distribution)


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
        raw, choices = _target_pass(model, target_params, _State(batch.next_observation), keys)
        now = _policy_pass(model, target_params, _State(batch.observation), *keys[3:])
        # τ and the clipping are meant for returns of about 1.
        scale = model.return_scale(params)
        locations, weights = model.scaled_head(target_params).distribution(raw)
        locations, weights = munchausen_target(
            jnp.maximum(now.values / scale, ILLEGAL),
            Step(batch.action, batch.reward / scale, batch.discount),
            Distribution(locations / scale, weights),
            selector=jnp.maximum(choices.values / scale, ILLEGAL),
            alpha=self.alpha,
            temperature=self.temperature,
        )
        return Distribution(scale * locations, weights)


class _State(NamedTuple):
    observations: Array
    thresholds: Array | None = None


def _target_pass(model: Model, params: Params, state: _State, keys: Array) -> tuple[Array, Choices]:
    """Outputs to bootstrap from, and values to choose by: IQN draws other τ for those."""
    features = model.features(params, *state)
    raw = to_choose_by = model.outputs(params, features, "target", keys[0], noise_key=keys[1])[0]
    if model.head.draws_taus:
        to_choose_by, _ = model.outputs(params, features, "policy", keys[2], noise_key=keys[1])
    return raw, model.rate(params, features, to_choose_by, *state)


def _policy_pass(
    model: Model, params: Params, state: _State, tau_key: Array, noise_key: Array
) -> Choices:
    features = model.features(params, *state)
    raw, _ = model.outputs(params, features, "policy", tau_key, noise_key=noise_key)
    return model.rate(params, features, raw, *state)
