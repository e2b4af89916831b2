"""What a head is: a map from raw outputs to a discrete distribution, and a loss on it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float

from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk

Role = Literal["prediction", "target", "policy"]


class Prediction(NamedTuple):
    """The online network's answer for the actions that were taken.

    Attributes:
        raw: Before the head's transform: logits, for a categorical head.
        distribution: After it.
        taus: The quantile level of each location, where the head has any.
    """

    raw: Float[Array, "batch outputs"]
    distribution: Distribution
    taus: Array | None


class Loss(NamedTuple):
    """The loss of each example, metrics to log, and priorities if they are not the losses."""

    values: Float[Array, " batch"]
    metrics: Mapping[str, Array] = MappingProxyType({})
    priorities: Float[Array, " batch"] | None = None


class Head(ABC):
    """Subclasses set `outputs` and write `distribution` and `loss`; the rest has defaults."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """Raw outputs for each action."""

    @abstractmethod
    def distribution(self, raw: Float[Array, "*batch outputs"]) -> Distribution:
        """The return distribution that raw outputs stand for."""

    @abstractmethod
    def loss(self, prediction: Prediction, target: Distribution) -> Loss:
        """How far each prediction is from its Bellman target, which carries no gradient."""

    def value(self, raw: Float[Array, "*batch outputs"], risk: Risk) -> Float[Array, "*batch"]:
        """What acting maximises: the mean, or its distortion by a risk measure."""
        return risk.value(self.distribution(raw))

    def embedding(self) -> nn.Module | None:
        """The module that joins τ to the features, for a head whose network takes τ."""
        return None

    def taus(self, key: Array | None, batch: int, role: Role, risk: Risk) -> Array | None:
        """The `[batch, N]` quantile levels of one pass; fixed ones if there is no key."""
        return None
