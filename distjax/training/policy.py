"""`distjax.load`: a run's weights as a policy."""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from distjax.agents.build import make_model
from distjax.config.build import checked
from distjax.config.errors import ConfigError
from distjax.config.parts import is_own
from distjax.config.settings import LOAD_SETTINGS, Config
from distjax.config.spec import Spec
from distjax.config.values import flag, flatten, get, parse, replace
from distjax.envs import describe
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk
from distjax.training.archive import Archive, numbered
from distjax.training.evaluation import Evaluation, Evaluator
from distjax.training.run import Run
from distjax.training.storage import load_tree


class Policy:
    """Trained weights. Each method takes a batch, and is deterministic unless given a key.

    Attributes:
        params: The weights, as a tree of arrays.
        frames: How long they were trained.
    """

    def __init__(
        self, config: Config, spec: Spec, params: Params, frames: int, may_import_env: bool = False
    ) -> None:
        self.config, self.spec, self.params, self.frames = config, spec, params, frames
        self.model = make_model(config, spec)
        self._may_import_env = may_import_env
        self._act = jax.jit(self.model.act, static_argnames=("epsilon", "noisy"))
        self._distribution = jax.jit(self._neutral_distribution)

    def act(self, observations: ArrayLike, key: Array | None = None) -> Int[Array, " batch"]:
        """Greedy actions under the risk measure. A key adds the noise and ε of evaluation."""
        settings, batch = self.config.eval, self._batch(observations)
        actions = self._act(self.params, batch, key, epsilon=settings.epsilon, noisy=settings.noise)
        return actions + self.spec.first_action if self.spec.first_action else actions

    def distribution(self, observations: ArrayLike, key: Array | None = None) -> Distribution:
        """Each action's return: locations and weights, both `[batch, actions, atoms]`."""
        return self._distribution(self.params, self._batch(observations), key)

    def q_values(
        self, observations: ArrayLike, key: Array | None = None
    ) -> Float[Array, "batch actions"]:
        """The means of `distribution`."""
        return self.distribution(observations, key).mean()

    def evaluate(self, episodes: int = 30, seed: int = 0) -> Evaluation:
        """Plays whole episodes, as the run's own evaluations do."""
        episodes, seed = parse("eval.episodes", episodes), parse("seed", seed)
        return Evaluator(self.model, self.playing_config())(self.params, episodes, seed)

    def playing_config(self) -> Config:
        """The settings, with an environment that is allowed, opens here and fits the weights."""
        config = self.config
        _check_permission(config, "env", self._may_import_env)
        description = describe(config.env, config.environment)
        if description.spec != self.spec:
            raise ConfigError(f"the weights are for {self.spec}, not {description.spec}")
        return dataclasses.replace(config, env=description.env, environment=description.settings)

    def _neutral_distribution(
        self, params: Params, observations: Array, key: Array | None
    ) -> Distribution:
        model = dataclasses.replace(self.model, risk=Risk.parse("neutral"))
        tau_key, noise_key = (None, None) if key is None else jax.random.split(key)
        features = model.features(params, observations)
        raw, _ = model.outputs(
            params, features, "policy", tau_key, noise_key=noise_key, own_noise=True
        )
        return model.head.distribution(raw)

    def _batch(self, observations: ArrayLike) -> Array:
        batch, shape = jnp.asarray(observations), self.spec.observation_shape
        if self.spec.stack > 1 and batch.shape[1:] == (*shape[1:], shape[0]):
            batch = jnp.moveaxis(batch, -1, 1)
        if batch.ndim == 0 or batch.shape[1:] != shape:
            wanted = ", ".join(map(str, ("batch", *shape)))
            raise ValueError(f"observations must have shape [{wanted}], not {list(batch.shape)}")
        return batch


def load(
    run: str | os.PathLike,
    settings: Mapping[str, Any] | None = None,
    /,
    *,
    weights: str | int = "final",
    allow_import: bool = False,
    **more: Any,
) -> Policy:
    """The policy in a run folder, on any device, without its replay.

    Args:
        run: The folder.
        settings: Any of `LOAD_SETTINGS`, given as to `configure`: a risk measure, or the user's
            own torso, head or environment.
        weights: `final` (the newest, in an unfinished run), `best`, or a snapshot's frames.
        allow_import: Import the user's own parts that the folder names. That runs their code.
    """
    run, given = Run(run), flatten(settings or {}) | flatten(more)
    for path in given.keys() - set(LOAD_SETTINGS):
        raise ConfigError(f"{flag(path)} is fixed by training, and cannot change on loading")
    config = checked(
        replace(run.config, {"policy.dltv": 0, "policy.dltv_in_target": False} | given)
    )
    for path in ("network.torso", "head.kind"):
        _check_permission(config, path, allow_import or path in given)
    archive, part, frames = _find_weights(run, weights)
    policy = Policy(config, run.spec, None, frames, allow_import or "env" in given)
    shapes = jax.eval_shape(policy.model.init, jax.random.PRNGKey(0))
    policy.params = jax.device_put(load_tree(archive.path / part, shapes))
    return policy


def _check_permission(config: Config, path: str, allowed: bool) -> None:
    if is_own(get(config, path)) and not allowed:
        raise ConfigError(
            f"this run uses {get(config, path)!r}, and a folder's code is never imported unasked: "
            f"pass it as {flag(path)}, or add --allow-import (allow_import=True in Python)"
        )


def _find_weights(run: Run, which: str | int) -> tuple[Archive, str, int]:
    if which not in ("final", "best"):
        return _find_snapshot(run, which)
    part, frames = ("best", "best_frames") if which == "best" else ("weights", "frames")
    for checkpoint in reversed(run.checkpoints()):
        if checkpoint.is_whole(part):
            if checkpoint.path != numbered(run.path / "checkpoints")[-1]:
                message = f"the newest weights are damaged; using those in {checkpoint.path}"
                warnings.warn(message, stacklevel=3)
            return checkpoint, part, checkpoint.facts[frames]
    raise ConfigError(f"{run.path} has no {which} weights: none is saved yet, or all are damaged")


def _find_snapshot(run: Run, which: str | int) -> tuple[Archive, str, int]:
    try:
        frames = parse("eval.period", which)  # any count of frames
    except ConfigError:
        raise ConfigError(f"--weights takes final, best or a frame count, not {which!r}") from None
    # A snapshot is taken at the first vector step at or past the count that was asked for.
    late = run.config.environment.count * run.config.frames_per_step
    for snapshot in run.snapshots():
        if 0 <= snapshot.facts["frames"] - frames < late and snapshot.is_whole("weights"):
            return snapshot, "weights", snapshot.facts["frames"]
    kept = ", ".join(str(snapshot.facts["frames"]) for snapshot in run.snapshots()) or "none"
    raise ConfigError(f"{run.path} has no whole snapshot at {frames} frames; it has {kept}")
