"""IQN's head (Dabney et al. 2018): the quantile function, at sampled levels."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from distjax.agents.heads.base import Role
from distjax.agents.heads.quantile import QuantileHead
from distjax.agents.numbers import pytree
from distjax.networks.embedding import TauEmbedding
from distjax.ops.quantile import quantile_midpoints
from distjax.ops.risk import Risk


def embedding_of(
    embedding: Any, embedding_size: int, activation: Any, merge: Any, **others: Any
) -> dict[str, Any]:
    """A head's settings, with the four that describe τ's embedding turned into that module."""
    module = TauEmbedding(embedding, embedding_size, activation, merge, parent=None)
    return others | {"tau_embedding": module}


@pytree("kappa")
@dataclass(frozen=True)
class ImplicitHead(QuantileHead):
    """Quantile regression at N (`atoms`) levels against N′; acting averages over K."""

    atoms: int = 64
    target_samples: int = 64
    policy_samples: int = 32
    tau_embedding: Any = None
    outputs = 1

    @classmethod
    def from_settings(cls, **settings: Any) -> "ImplicitHead":
        return cls(settings.pop("samples"), **embedding_of(**settings))

    def embedding(self) -> nn.Module:
        return self.tau_embedding or TauEmbedding(parent=None)

    def taus(self, key: Array | None, batch: int, role: Role, risk: Risk) -> Array:
        count = {
            "prediction": self.atoms,
            "target": self.target_samples,
            "policy": self.policy_samples,
        }[role]
        if key is None:
            taus = jnp.broadcast_to(quantile_midpoints(count), (batch, count))
        else:
            # In order, since the crossing rate and DLTV go by index.
            taus = jnp.sort(jax.random.uniform(key, (batch, count)))
        return risk.distort(taus) if role == "policy" else taus

    def value(self, raw: Array, risk: Risk) -> Array:
        """The plain mean: the risk measure has already moved the τ."""
        return raw.mean(axis=-1)
