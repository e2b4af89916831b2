"""QR-DQN's head (Dabney et al. 2017): learnt locations of equal weight."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from distjax.agents.heads.base import Head, Loss, Prediction, Role
from distjax.agents.numbers import pytree
from distjax.ops.distribution import Distribution
from distjax.ops.huber import quantile_huber_loss
from distjax.ops.quantile import crossing_rate, quantile_midpoints
from distjax.ops.risk import Risk


@pytree("kappa")
@dataclass(frozen=True)
class QuantileHead(Head):
    """Quantile regression at the midpoints τ̂ᵢ = (i + ½) / N."""

    atoms: int = 200
    kappa: float = 1.0

    @property
    def outputs(self) -> int:
        return self.atoms

    def distribution(self, raw: Array) -> Distribution:
        return Distribution.uniform(raw)

    def taus(self, key: Array | None, batch: int, role: Role, risk: Risk) -> Array:
        return jnp.broadcast_to(quantile_midpoints(self.atoms), (batch, self.atoms))

    def loss(self, prediction: Prediction, target: Distribution) -> Loss:
        quantiles, taus = prediction.distribution.locations, prediction.taus
        assert taus is not None
        losses = quantile_huber_loss(quantiles, taus, target.locations, self.kappa, target.weights)
        return Loss(losses, {"crossing_rate": crossing_rate(quantiles)})
