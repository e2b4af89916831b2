"""Conservative Q-learning (Kumar et al. 2020), for learning from fixed data."""

from dataclasses import dataclass

import jax
from jaxtyping import Array

from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import Term, TermInputs


@pytree()
@dataclass(frozen=True)
class CQL(Term):
    """α [logsumexp Q(s, ·) - Q(s, a)], over the legal actions, with α as the weight.

    It lowers the values of actions that the data do not take, whose errors nothing else corrects.
    """

    weight: float = 1.0

    def loss(self, inputs: TermInputs) -> Array:
        scale = inputs.return_scale
        soft_maximum = jax.nn.logsumexp(inputs.q_values / scale, axis=-1, where=inputs.mask)
        gap = soft_maximum - inputs.prediction.distribution.mean() / scale
        return gap * scale**inputs.model.head.loss_degree  # in the units of the head's loss
