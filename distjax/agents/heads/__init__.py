"""The value heads, one to a file."""

from distjax.agents.heads.base import Head, Loss, Prediction
from distjax.agents.heads.categorical import CategoricalHead
from distjax.agents.heads.implicit import ImplicitHead
from distjax.agents.heads.non_crossing import NonCrossingHead
from distjax.agents.heads.quantile import QuantileHead
from distjax.agents.heads.scalar import ScalarHead

__all__ = [
    "CategoricalHead",
    "Head",
    "ImplicitHead",
    "Loss",
    "NonCrossingHead",
    "Prediction",
    "QuantileHead",
    "ScalarHead",
]
