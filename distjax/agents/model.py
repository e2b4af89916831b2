"""A network with its head: everything that can be asked of a set of weights."""

from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from distjax.agents.heads.base import Head, Role
from distjax.networks.network import Network, Params
from distjax.ops.quantile import left_truncated_variance
from distjax.ops.risk import Risk


@dataclass(frozen=True)
class Model:
    """Pure functions of weights. Without a key there is no noise, and IQN's τ are midpoints."""

    network: Network
    head: Head
    risk: Risk

    def init(self, key: Array) -> Params:
        """Fresh weights."""
        spec = self.network.spec
        observations = jnp.zeros((1, *spec.observation_shape), spec.dtype)
        taus = self.head.taus(None, 1, "prediction", self.risk)
        return self.network.init(key, observations, taus)["params"]

    def features(self, params: Params, observations: Array) -> Float[Array, "batch features"]:
        """ψ(s)."""
        return self._apply(params, "features", observations)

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
        """Raw outputs and their τ. `key` draws τ; the batch shares the noise unless told not to."""
        taus = self.head.taus(key, len(features), role, self.risk)
        noise = None
        if noise_key is not None:
            noise = self.network.draw_noise(params, noise_key, features.shape[:own_noise])
        return self._apply(params, "streams", features, taus, noise), taus

    def greedy(
        self, raw: Float[Array, "batch actions outputs"], bonus: ArrayLike | None = None
    ) -> Int[Array, " batch"]:
        """argmax of Q(s, a) + c_t √σ₊², with DLTV's c_t as `bonus` (Zhou et al., equation 25)."""
        values = self.head.value(raw, self.risk)
        if bonus is not None:
            values += bonus * self.upper_deviation(raw)
        return values.argmax(axis=-1)

    def upper_deviation(self, raw: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
        """√σ₊²."""
        return jnp.sqrt(left_truncated_variance(*self.head.distribution(raw)))

    def act(
        self,
        params: Params,
        observations: Array,
        key: Array | None = None,
        *,
        epsilon: ArrayLike | None = None,
        bonus: ArrayLike | None = None,
        noisy: bool = True,
        dice: Float[Array, "2 batch"] | None = None,
    ) -> Int[Array, " batch"]:
        """ε-greedy actions. Each example has its own noise, or all would explore alike.

        `dice` are the uniform draws of whether and how to explore, if `key` is not to make them.
        """
        features = self.features(params, observations)
        if key is None:
            return self.greedy(self.outputs(params, features, "policy")[0], bonus)
        tau_key, noise_key, explore_key = jax.random.split(key, 3)
        raw, _ = self.outputs(
            params, features, "policy", tau_key, noise_key=noise_key if noisy else None,
            own_noise=True,
        )  # fmt: skip
        actions = self.greedy(raw, bonus)
        if epsilon is None:
            return actions
        whether, which = jax.random.uniform(explore_key, (2, len(raw))) if dice is None else dice
        return jnp.where(whether < epsilon, (which * raw.shape[1]).astype(actions.dtype), actions)

    def _apply(self, params: Params, method: str, *args: Any) -> Array:
        return cast(Array, self.network.apply({"params": params}, *args, method=method))
