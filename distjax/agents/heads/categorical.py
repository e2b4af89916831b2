"""C51's head (Bellemare et al. 2017): learnt weights on a fixed support."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from distjax.agents.heads.base import Head, Loss, Prediction
from distjax.agents.numbers import pytree
from distjax.ops.categorical import categorical_kl, categorical_loss, categorical_projection
from distjax.ops.distribution import Distribution


@pytree("v_min", "v_max")
@dataclass(frozen=True)
class CategoricalHead(Head):
    """Cross-entropy with the projected target, and the KL divergence as the priority.

    An end of the support that is None follows the returns.
    """

    atoms: int = 51
    v_min: Any = -10.0
    v_max: Any = 10.0
    loss_degree = 0

    @property
    def outputs(self) -> int:
        return self.atoms

    @property
    def support(self) -> Any:
        if self.v_min is None or self.v_max is None:  # until `scaled` gives the ends
            return np.linspace(-1, 1, self.atoms, dtype=np.float32)
        if isinstance(self.v_min, jax.Array) or isinstance(self.v_max, jax.Array):
            return jnp.linspace(self.v_min, self.v_max, self.atoms)
        return np.linspace(self.v_min, self.v_max, self.atoms, dtype=np.float32)

    def scaled(self, scale: Any, low: Array, high: Array) -> "CategoricalHead":
        least = (high - low) / 100  # between a given end and returns that all lie beyond it
        if self.v_max is not None:
            high, low = self.v_max, jnp.minimum(low, self.v_max - least - abs(self.v_max) / 100)
        elif self.v_min is not None:
            high = jnp.maximum(high, self.v_min + least + abs(self.v_min) / 100)
        return replace(self, v_min=low if self.v_min is None else self.v_min, v_max=high)

    def distribution(self, raw: Array) -> Distribution:
        return Distribution(jnp.broadcast_to(self.support, raw.shape), jax.nn.softmax(raw))

    def loss(self, prediction: Prediction, target: Distribution) -> Loss:
        projected = categorical_projection(*target.normalised(), self.support)
        weights = prediction.distribution.weights
        return Loss(
            categorical_loss(prediction.raw, projected),
            {"edge_mass": weights[:, 0] + weights[:, -1]},
            priorities=categorical_kl(prediction.raw, projected),
        )
