"""FQF (Yang et al. 2019): IQN's quantile function, at levels that are learnt for each state.

A softmax gives N widths that add up to 1, and their running sum gives the fractions τ₀ = 0 to
τ_N = 1. Atom i has width i as its weight, and lies at F⁻¹(τ̂ᵢ), the middle of its interval.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array

from distjax.agents.heads.base import Role
from distjax.agents.heads.implicit import embedding_of
from distjax.agents.heads.quantile import QuantileHead
from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import TERMS, Term, TermInputs, WeightedTerm
from distjax.config.spec import Spec
from distjax.networks.embedding import TauEmbedding
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk
from distjax.ops.td import take_action


def _widths(layer: Params, features: Array) -> Array:
    """They leave the torso alone."""
    return jax.nn.softmax(jnp.inner(stop_gradient(features), layer["weight"]) + layer["bias"][None])


@pytree("rate")
@dataclass(frozen=True)
class FractionLoss(Term):
    """Moves the fractions down ∂W₁/∂τᵢ = 2 F⁻¹(τᵢ) - F⁻¹(τ̂ᵢ) - F⁻¹(τ̂ᵢ₋₁), for the action taken."""

    atoms: int
    rate: float

    @property
    def optimizer(self) -> Any:  # type: ignore[override]
        return optax.rmsprop(self.rate, 0.95, 1e-5, eps_in_sqrt=False)

    def init(self, key: Array, features: Array, spec: Spec) -> Params:
        """Equal widths."""
        weight = jnp.zeros((self.atoms, features.shape[-1]))
        return {"weight": weight, "bias": jnp.zeros(self.atoms)}

    def loss(self, inputs: TermInputs) -> tuple[Array, dict[str, Array]]:
        widths = _widths(inputs.own_params, inputs.features)
        taus = jnp.cumsum(widths, axis=-1)[:, :-1]
        frozen = stop_gradient((inputs.params, inputs.features, taus))
        at_taus = take_action(inputs.model.streams(*frozen, inputs.noise_key), inputs.batch.action)
        at_taus *= inputs.return_scale
        at_middles = inputs.prediction.distribution.locations
        slopes = stop_gradient(2 * at_taus - at_middles[:, 1:] - at_middles[:, :-1])
        # W₁ itself is not known: this is 0, and has its gradient.
        surrogate = (slopes * (taus - stop_gradient(taus))).sum(axis=-1)
        return surrogate, {"fraction_entropy": jax.scipy.special.entr(widths).sum(axis=-1)}


@pytree("kappa", "fraction_rate")
@dataclass(frozen=True)
class FQFHead(QuantileHead):
    """Its raw outputs for an action are N quantiles and then their N widths."""

    atoms: int = 32
    fraction_rate: float = 2.5e-9
    tau_embedding: Any = None
    outputs = 1
    draws_taus = False

    @classmethod
    def from_settings(cls, **settings: Any) -> "FQFHead":
        return cls(**embedding_of(**settings))

    def embedding(self) -> nn.Module:
        return self.tau_embedding or TauEmbedding(parent=None)

    def terms(self) -> tuple[WeightedTerm, ...]:
        return (WeightedTerm("fractions", FractionLoss(self.atoms, self.fraction_rate)),)

    def forward(
        self,
        params: Params,
        features: Array,
        streams: Callable[[Array | None], Array],
        key: Array | None,
        role: Role,
        risk: Risk,
    ) -> tuple[Array, Array]:
        widths = stop_gradient(_widths(params[TERMS]["fractions"], features))
        middles = jnp.cumsum(widths, axis=-1) - widths / 2
        quantiles = streams(middles)
        widths = jnp.broadcast_to(widths[:, None], quantiles.shape)
        return jnp.concatenate([quantiles, widths], axis=-1), middles

    def distribution(self, raw: Array) -> Distribution:
        return Distribution(*jnp.split(raw, 2, axis=-1))
