"""A3C's head (Mnih et al. 2016): a softmax policy, and the value of the state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from distjax.agents.heads.base import Head, Loss, Prediction, Role
from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import Term, TermInputs, WeightedTerm
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk
from distjax.ops.td import take_action


@pytree("entropy")
@dataclass(frozen=True)
class PolicyGradient(Term):
    """-log π(a|s) (G - V(s)) - β H(π(·|s)), over the legal actions, with `entropy` as β."""

    entropy: float

    def loss(self, inputs: TermInputs) -> tuple[Array, dict[str, Array]]:
        logits, scale = inputs.raw[..., 0], inputs.return_scale
        if inputs.mask is not None:
            logits = jnp.where(inputs.mask, logits, jnp.finfo(logits.dtype).min / 2)
        log_policy = jax.nn.log_softmax(logits)
        entropy = -(jnp.exp(log_policy) * log_policy).sum(axis=-1)
        error = inputs.target.mean() - inputs.prediction.distribution.mean()
        taken = take_action(log_policy[..., None], inputs.batch.action)[:, 0]
        loss = -taken * jax.lax.stop_gradient(error) / scale - self.entropy * entropy
        return loss * scale**2, {"entropy": entropy}  # in the units of the critic's loss


@pytree("entropy", "scale")
@dataclass(frozen=True)
class ActorCriticHead(Head):
    """An action's raw outputs are its logit and V(s). Its distribution is one atom, at V(s)."""

    entropy: float = 0.01
    scale: Any = 1.0
    outputs = 2
    loss_degree = 2
    is_policy = True

    def terms(self) -> tuple[WeightedTerm, ...]:
        return (WeightedTerm("policy", PolicyGradient(self.entropy)),)

    def forward(
        self,
        params: Params,
        features: Array,
        streams: Callable[[Array | None], Array],
        key: Array | None,
        role: Role,
        risk: Risk,
    ) -> tuple[Array, None]:
        logits, values = jnp.unstack(streams(None), axis=-1)
        # Still one linear output. With dueling streams, it is the value stream's alone.
        value = jnp.broadcast_to(values.mean(axis=-1, keepdims=True), logits.shape)
        return jnp.stack([logits, value], axis=-1), None

    def scaled(self, scale: Any, low: Array, high: Array) -> "ActorCriticHead":
        return replace(self, scale=scale)

    def distribution(self, raw: Array) -> Distribution:
        return Distribution.uniform(self.scale * raw[..., 1:])

    def value(self, raw: Array, risk: Risk) -> Array:
        return raw[..., 0]

    def loss(self, prediction: Prediction, target: Distribution) -> Loss:
        return Loss((target.mean() - prediction.distribution.mean()) ** 2 / 2)
