"""IQN's embedding of τ, and its merge with a state's features (Dabney et al. 2018)."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from distjax.networks.layers import Dense


class TauEmbedding(nn.Module):
    """φ(τ) = ReLU(Σᵢ cos(π i τ) wᵢ + b) and ψ ⊙ φ, or one of the paper's variants."""

    kind: Literal["cosine", "linear", "mlp"] = "cosine"
    size: int = 64
    activation: Literal["relu", "sigmoid"] = "relu"
    merge: Literal["product", "residual", "concatenate"] = "product"

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch features"], taus: Float[Array, "batch n"]
    ) -> Float[Array, "batch n merged"]:
        basis = taus[..., None]
        if self.kind == "cosine":
            basis = jnp.cos(jnp.pi * jnp.arange(self.size, dtype=taus.dtype)[None, None] * basis)
        elif self.kind == "mlp":
            basis = nn.relu(Dense(self.size, name="hidden")(basis))
        phi = Dense(features.shape[-1], name="output")(basis.astype(features.dtype))
        phi = nn.relu(phi) if self.activation == "relu" else nn.sigmoid(phi)
        psi = jnp.broadcast_to(features[:, None], phi.shape)
        if self.merge == "concatenate":
            return jnp.concatenate([psi, phi], axis=-1)
        return psi * (1 + phi) if self.merge == "residual" else psi * phi
