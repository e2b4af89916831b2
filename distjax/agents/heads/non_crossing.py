"""NC-QR-DQN's head (Zhou et al. 2020): quantiles that are ordered by construction."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from distjax.agents.heads.base import Loss, Prediction
from distjax.agents.heads.quantile import QuantileHead
from distjax.agents.numbers import pytree
from distjax.ops.distribution import Distribution
from distjax.ops.quantile import non_crossing_quantiles
from distjax.ops.risk import Risk

# α passes through a ReLU, and one that starts below zero would never recover.
INITIAL_SCALE = 1.0


@pytree("kappa")
@dataclass(frozen=True)
class NonCrossingHead(QuantileHead):
    """N logits, a scale α and an offset β for each action (equations 18 and 19)."""

    @property
    def outputs(self) -> int:
        return self.atoms + 2

    def distribution(self, raw: Array) -> Distribution:
        return Distribution.uniform(non_crossing_quantiles(*_split(raw)))

    def value(self, raw: Array, risk: Risk) -> Array:
        if not risk.is_neutral:
            return super().value(raw, risk)
        # The mean needs no cumulative sum: step j lifts N - j of the N quantiles.
        logits, scale, offset = _split(raw)
        shares = np.float32([np.linspace(1, 0, self.atoms, endpoint=False), np.ones(self.atoms)])
        steps = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
        lifted, total = jnp.inner(shares, steps, precision="highest")
        return jax.nn.relu(scale) * lifted / total + offset

    def loss(self, prediction: Prediction, target: Distribution) -> Loss:
        loss = super().loss(prediction, target)
        _, scale, _ = _split(prediction.raw)
        return loss._replace(metrics={**loss.metrics, "dead_scale": scale <= 0})


def _split(raw: Array) -> tuple[Array, Array, Array]:
    return raw[..., :-2], raw[..., -2] + INITIAL_SCALE, raw[..., -1]
