"""A network with its head: everything that can be asked of a set of weights."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from distjax.agents.exploration.epsilon import with_random_actions
from distjax.agents.heads.base import Head, Role
from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import TERMS, WeightedTerm, init_terms
from distjax.networks.network import Network, Params
from distjax.ops.risk import Risk


@pytree("head")
@dataclass(frozen=True)
class Model:
    """Pure functions of weights. Without a key there is no noise, and IQN's τ are midpoints."""

    network: Network
    head: Head
    risk: Risk

    def init(self, key: Array, terms: Sequence[WeightedTerm] | None = None) -> Params:
        """Fresh weights, with the parameters of these terms: by default, of the head's own."""
        spec = self.network.spec
        observations = jnp.zeros((1, *spec.observation_shape), spec.dtype)
        taus = self.head.taus(None, 1, "prediction", self.risk)
        params = self.network.init(key, observations, taus)["params"]
        features = jnp.zeros_like(jax.eval_shape(self.features, params, observations))
        owned = init_terms(self.head.terms() if terms is None else terms, key, features, spec)
        return params | ({TERMS: owned} if owned else {})

    def features(self, params: Params, observations: Array) -> Float[Array, "batch features"]:
        """The torso's output, ψ(s)."""
        return self._apply(params, "features", observations)

    def streams(
        self,
        params: Params,
        features: Array,
        taus: Array | None,
        noise_key: Array | None = None,
        own_noise: bool = False,
    ) -> Float[Array, "batch actions outputs"]:
        """The layers after the torso. The batch shares one draw of noise, unless `own_noise`."""
        noise = None
        if noise_key is not None:
            noise = self.network.draw_noise(params, noise_key, features.shape[:own_noise])
        return self._apply(params, "streams", features, taus, noise)

    def outputs(
        self,
        params: Params,
        features: Array,
        role: Role,
        key: Array | None = None,
        *,
        noise_key: Array | None = None,
        own_noise: bool = False,
    ) -> tuple[Float[Array, "batch actions outputs"], Array | None]:
        """The head's raw outputs, and their τ, which `key` draws."""
        streams = functools.partial(
            self.streams, params, features, noise_key=noise_key, own_noise=own_noise
        )
        return self.head.forward(params, features, streams, key, role, self.risk)

    def acting_pass(
        self, params: Params, observations: Array, key: Array | None, noisy: bool = True
    ) -> tuple[Array, Array, Any]:
        """Features, raw outputs, and a key to explore with.

        Each example has noise of its own, or all the environments would explore alike.
        """
        tau_key, noise_key, explore_key = (None,) * 3 if key is None else jax.random.split(key, 3)
        features, noise_key = self.features(params, observations), noise_key if noisy else None
        raw, _ = self.outputs(
            params, features, "policy", tau_key, noise_key=noise_key, own_noise=True
        )
        return features, raw, explore_key

    def act(
        self,
        params: Params,
        observations: Array,
        key: Array | None = None,
        *,
        epsilon: ArrayLike | None = None,
        noisy: bool = True,
    ) -> Int[Array, " batch"]:
        """Greedy actions, or with a key ε-greedy ones, as in an evaluation."""
        _, raw, explore_key = self.acting_pass(params, observations, key, noisy)
        actions = self.head.value(raw, self.risk).argmax(axis=-1)
        if epsilon is None or key is None:
            return actions
        draws = jax.random.uniform(explore_key, (2, len(raw)))
        return with_random_actions(actions, raw.shape[1], epsilon, draws)

    def _apply(self, params: Params, method: str, *args: Any) -> Array:
        return cast(Array, self.network.apply({"params": params}, *args, method=method))
