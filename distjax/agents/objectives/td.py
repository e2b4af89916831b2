"""The temporal-difference term, which every agent has, and which sets the priorities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distjax.agents.heads.base import Loss
from distjax.agents.numbers import pytree
from distjax.agents.objectives.base import Term, TermInputs, as_loss


@pytree()
@dataclass(frozen=True)
class TemporalDifference(Term):
    """The head's loss between prediction and Bellman target, or the user's in its place."""

    own_loss: Callable[..., Any] | None = None

    def loss(self, inputs: TermInputs) -> Loss:
        loss = self.own_loss or inputs.head.loss
        return as_loss(loss(inputs.prediction, inputs.target), len(inputs.raw), "a loss")
