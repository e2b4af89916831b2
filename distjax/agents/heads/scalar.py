"""DQN's head (Mnih et al. 2015): one atom, at the mean."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from distjax.agents.heads.base import Head, Loss, Prediction
from distjax.agents.numbers import pytree
from distjax.ops.distribution import Distribution
from distjax.ops.huber import huber_loss


@pytree("kappa")
@dataclass(frozen=True)
class ScalarHead(Head):
    """The Huber loss of the TD error δ, or δ² / 2 if κ is None, with |δ| as the priority."""

    kappa: float | None = 1.0
    outputs = 1

    @property
    def loss_degree(self) -> int:  # type: ignore[override]
        return 2 if self.kappa is None else 1

    def distribution(self, raw: Array) -> Distribution:
        return Distribution.uniform(raw)

    def loss(self, prediction: Prediction, target: Distribution) -> Loss:
        error = target.mean() - prediction.distribution.mean()
        loss = error**2 / 2 if self.kappa is None else huber_loss(error, self.kappa)
        return Loss(loss, priorities=jnp.abs(error))
