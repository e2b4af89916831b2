"""C51's head (Bellemare et al. 2017): learnt weights on a fixed support."""

from dataclasses import dataclass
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
    """Cross-entropy with the projected target, and the KL divergence as the priority."""

    atoms: int = 51
    v_min: float = -10.0
    v_max: float = 10.0

    @property
    def outputs(self) -> int:
        return self.atoms

    @property
    def support(self) -> Any:
        if isinstance(self.v_min, jax.Array):
            return jnp.linspace(self.v_min, self.v_max, self.atoms)
        return np.linspace(self.v_min, self.v_max, self.atoms, dtype=np.float32)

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
