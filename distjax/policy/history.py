"""How the distributions of fixed states changed through a run (Zhou et al., figures 1 and 3)."""

import os
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from distjax.config.errors import ConfigError
from distjax.ops.quantile import crossing_rate, left_truncated_variance
from distjax.policy.policy import load
from distjax.runs.run import Run


class History(NamedTuple):
    """T moments (each snapshot, then the final weights), S states, A actions and N atoms.

    Attributes:
        frames: `[T]`.
        observations: `[S, ...]`.
        locations: `[T, S, A, N]`; for a quantile head, the quantile curves.
        weights: `[T, S, A, N]`.
        upper_variance: DLTV's σ₊², `[T, S, A]`.
        crossing_rate: `[T]`.
        actions: The greedy ones, `[T, S]`.
        agreement: The share of those that equal the final ones, `[T]`.
    """

    frames: np.ndarray
    observations: np.ndarray
    locations: np.ndarray
    weights: np.ndarray
    upper_variance: np.ndarray
    crossing_rate: np.ndarray
    actions: np.ndarray
    agreement: np.ndarray


def follow(
    run: str | os.PathLike,
    observations: ArrayLike | None = None,
    *,
    mask: Any = None,
    **options: Any,
) -> History:
    """Asks each snapshot about the same states: by default the probes saved with the last one.

    `mask` is that of `Policy.act`, and `options` are those of `load`.
    """
    snapshots = Run(run).snapshots()
    if observations is None:
        probed = [snapshot for snapshot in snapshots if snapshot.is_intact("probes")]
        if not probed:
            raise ConfigError(f"{Run(run).path} has no probes: train with --checkpoint.snapshots")
        observations = np.load(probed[-1].path / "probes.npy")
    policy = load(run, **options)
    moments = {policy.frames: policy.params}
    for frames in {snapshot.metadata["frames"] for snapshot in snapshots} - set(moments):
        moments[frames] = load(run, **options | {"weights": frames}).params
    answers = []
    for frames in sorted(moments):
        # One policy takes each set of weights in turn, so that it compiles once.
        policy.params = moments[frames]
        has_threshold = policy.model.episode_eta is not None
        threshold = policy.first_threshold(observations, mask=mask) if has_threshold else None
        returns = policy.distribution(observations, threshold=threshold)
        answers.append((*returns, policy.act(observations, mask=mask, threshold=threshold)))
    locations, weights, actions = map(np.stack, zip(*answers, strict=True))
    return History(
        np.array(sorted(moments)),
        np.asarray(observations),
        locations,
        weights,
        np.asarray(left_truncated_variance(locations, weights)),
        np.asarray(crossing_rate(locations)).mean(axis=(1, 2)),
        actions,
        (actions == actions[-1]).reshape(*actions.shape[:2], -1).all(axis=-1).mean(axis=1),
    )
