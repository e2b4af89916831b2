"""The Bellman target: which action is bootstrapped from, and by which network."""

from dataclasses import dataclass

import jax
from jax.typing import ArrayLike
from jaxtyping import Array

from distjax.agents.batch import Batch
from distjax.agents.model import Model
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.td import bellman_target, take_action


@dataclass(frozen=True)
class GreedyTarget:
    """r + γⁿ Z(s′, a*) of the target network. With `double` the online network picks a*."""

    double: bool = False

    def __call__(
        self,
        model: Model,
        params: Params,
        target_params: Params,
        batch: Batch,
        key: Array,
        bonus: ArrayLike | None = None,
    ) -> Distribution:
        tau_key, noise_key, choice_tau_key, choice_noise_key = jax.random.split(key, 4)
        features = model.features(target_params, batch.next_observation)
        raw, _ = model.outputs(target_params, features, "target", tau_key, noise_key=noise_key)
        if self.double:
            features = model.features(params, batch.next_observation)
            choices, _ = model.outputs(
                params, features, "policy", choice_tau_key, noise_key=choice_noise_key
            )
        elif model.network.embedding is not None:
            choices, _ = model.outputs(
                target_params, features, "policy", choice_tau_key, noise_key=noise_key
            )
        else:
            choices = raw
        best = take_action(raw, model.greedy(choices, bonus))
        return bellman_target(batch.reward, batch.discount, model.head.distribution(best))
