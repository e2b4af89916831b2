"""Whether the predicted quantiles match the discounted returns that followed."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from distjax.ops.distances import quantile_projection
from distjax.ops.distribution import Distribution
from distjax.ops.td import take_action

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)  # the midpoints of five equal shares
# A step is left out if the end of its episode was cut off, and weighs more than this.
LARGEST_UNSEEN_SHARE = 0.05


class Calibration(NamedTuple):
    """Over the steps of some episodes, for the actions that were taken.

    Attributes:
        below: For each of the `levels`, the share of returns at or below that predicted quantile.
            It equals the level if the predictions are right and the returns have no ties.
        predicted_mean: To compare with `return_mean`, the mean of the returns that followed.
    """

    levels: list[float]
    below: list[float]
    predicted_mean: float
    return_mean: float
    steps: int


class Trace(NamedTuple):
    """One episode: each step's `prediction`, its reward as it is learnt, and if it was terminal."""

    predictions: list[np.ndarray]
    rewards: list[float]
    terminals: list[bool]


def prediction(returns: Distribution, actions: Array) -> Float[Array, "batch _"]:
    """The quantiles at `LEVELS` of the actions taken, and then their means."""
    taken = Distribution(*(take_action(x, actions) for x in returns))
    quantiles = quantile_projection(taken.locations, len(LEVELS), taken.weights)
    return jnp.concatenate([quantiles, taken.mean()[:, None]], axis=-1)


def calibrate(traces: Sequence[Trace], gamma: float) -> Calibration | None:
    """None if every episode was cut off too early to show a return."""
    predicted, returns = [], []
    for trace in traces:
        # After a truncation, the last prediction stands in for what was not played.
        following, unseen = float(trace.predictions[-1][-1]), 1.0
        for row, reward, terminal in reversed(list(zip(*trace, strict=True))):
            discount = 0 if terminal else gamma
            following, unseen = reward + discount * following, discount * unseen
            if unseen <= LARGEST_UNSEEN_SHARE:
                predicted.append(row)
                returns.append(following)
    if not returns:
        return None
    *quantiles, means = np.transpose(predicted)
    below = (np.float32(returns) <= np.array(quantiles)).mean(axis=-1)
    return Calibration(
        list(LEVELS), below.tolist(), float(means.mean()), float(np.mean(returns)), len(returns)
    )
