"""What a head is: a map from raw outputs to a discrete distribution, and a loss on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float

from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk

if TYPE_CHECKING:
    from distjax.agents.objectives.base import WeightedTerm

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
    """Subclasses set `outputs` and write `distribution` and `loss`; the rest has defaults.

    Attributes:
        loss_degree: In units that are c times smaller, the loss is c to this power times larger.
        is_policy: `value` gives the logits of a policy, and not returns.
    """

    loss_degree: ClassVar[int] = 1
    is_policy: ClassVar[bool] = False

    @classmethod
    def from_settings(cls, **settings: Any) -> "Head":
        """A built-in head, from the settings that its schema lists."""
        return cls(**settings)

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

    def scaled(self, scale: Any, low: Array, high: Array) -> "Head":
        """This head for returns from `low` to `high`, where an output of 1 stands for `scale`."""
        return ScaledHead(self, scale)

    def embedding(self) -> nn.Module | None:
        """The module that joins τ to the features, for a head whose network takes τ."""
        return None

    def taus(self, key: Array | None, batch: int, role: Role, risk: Risk) -> Array | None:
        """The `[batch, N]` quantile levels of one pass; fixed ones if there is no key."""
        return None

    @property
    def draws_taus(self) -> bool:
        """Whether τ depend on the role, so that choosing a target's action needs its own pass."""
        return self.embedding() is not None

    def terms(self) -> "tuple[WeightedTerm, ...]":
        """Terms that join the objective with this head. `forward` may read their parameters."""
        return ()

    def forward(
        self,
        params: Params,
        features: Array,
        streams: Callable[[Array | None], Array],
        key: Array | None,
        role: Role,
        risk: Risk,
    ) -> tuple[Array, Array | None]:
        """Raw outputs and their τ. `streams` runs the layers after the torso at some τ."""
        taus = self.taus(key, len(features), role, risk)
        return streams(taus), taus


class ScaledHead(Head):
    """A head whose locations are multiplied by `scale`. Its loss is taken on those."""

    def __init__(self, inner: Head, scale: Any) -> None:
        self.inner, self.scale = inner, scale

    @property
    def outputs(self) -> int:
        return self.inner.outputs

    def distribution(self, raw: Array) -> Distribution:
        locations, weights = self.inner.distribution(raw)
        return Distribution(self.scale * locations, weights)

    def loss(self, prediction: Prediction, target: Distribution) -> Loss:
        return self.inner.loss(prediction, target)

    def value(self, raw: Array, risk: Risk) -> Array:
        return self.scale * self.inner.value(raw, risk)
