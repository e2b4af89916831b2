"""IQN's embedding of τ, and its merge with a state's features (Dabney et al. 2018)."""

from collections.abc import Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from distjax.networks.layers import Dense
from distjax.ops.kernels.live_features import project_live_features
from distjax.ops.noise import add_bias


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
            basis = self._cosines(taus)
        elif self.kind == "mlp":
            basis = nn.relu(Dense(self.size, name="hidden")(basis))
        phi = Dense(features.shape[-1], name="output")(basis.astype(features.dtype))
        phi = nn.relu(phi) if self.activation == "relu" else nn.sigmoid(phi)
        psi = jnp.broadcast_to(features[:, None], phi.shape)
        if self.merge == "concatenate":
            return jnp.concatenate([psi, phi], axis=-1)
        return psi * (1 + phi) if self.merge == "residual" else psi * phi

    @property
    def is_standard(self) -> bool:
        """Whether this is the form that the paper settles on."""
        return (self.kind, self.activation, self.merge) == ("cosine", "relu", "product")

    @nn.nowrap
    def through_layers(self, features: Array, taus: Array, layers: Sequence[Any]) -> list[Array]:
        """Applies the standard embedding, then each `Dense` layer in `layers` to its result.

        `layers` holds their parameters. A CPU skips the features that are zero throughout the
        batch, so the features must come from a ReLU.
        """

        def plain(params: Any, layers: Any, features: Array, taus: Array) -> Any:
            x = self.clone(parent=None).apply({"params": params}, features, taus)
            return [Dense(len(p["bias"]), parent=None).apply({"params": p}, x) for p in layers]

        def skipping(params: Any, layers: Any, features: Array, taus: Array) -> Any:
            embedding = params["output"]["weight"], params["output"]["bias"]
            weight = jnp.concatenate([layer["weight"] for layer in layers])
            y = project_live_features(features, self._cosines(taus), *embedding, weight)
            ys = jnp.split(y, len(layers), axis=-1)
            return [add_bias(y, layer["bias"]) for y, layer in zip(ys, layers, strict=True)]

        return jax.lax.platform_dependent(
            self.variables["params"], layers, features, taus, cpu=skipping, default=plain
        )

    @nn.nowrap
    def _cosines(self, taus: Array) -> Float[Array, "batch n size"]:
        multiples = jnp.arange(self.size, dtype=taus.dtype)[None, None]
        return jnp.cos(jnp.pi * multiples * taus[..., None])
