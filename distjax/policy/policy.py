"""`distjax.load`: a run's weights as a policy."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from distjax.agents.build import make_model
from distjax.agents.fingerprint import part_fingerprints
from distjax.agents.objectives.base import TERMS
from distjax.config.build import checked
from distjax.config.errors import ConfigError
from distjax.config.parts import is_own
from distjax.config.settings import NO_ENV, Config
from distjax.config.spec import Spec
from distjax.config.values import SETTINGS, flag, flatten, get, parse, replace
from distjax.envs import describe
from distjax.envs.gym.observations import Encoder, NotInSpace
from distjax.envs.gym.spaces import space_from_json, widest_space
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.ops.risk import Risk
from distjax.runs.archive import Archive, numbered
from distjax.runs.run import Progress, Run
from distjax.runs.storage import load_tree
from distjax.training.evaluation.evaluator import Evaluation, Evaluator

_ACTING_PARTS = ("network.torso", "head.kind")
_NO_EXPLORATION = {"policy": {"explorer": "epsilon-greedy", "dltv": 0, "dltv_in_target": False}}


class Policy:
    """Trained weights. Each method is deterministic unless given a key.

    Observations are a list of the environment's own, or a batch from its vector environment.

    Attributes:
        params: The weights, as a tree of arrays.
        frames: How long they were trained.
    """

    def __init__(
        self,
        config: Config,
        spec: Spec,
        params: Params,
        frames: int,
        may_import_env: bool = False,
        observation_space: dict[str, Any] | None = None,
    ) -> None:
        self.config, self.spec, self.params, self.frames = config, spec, params, frames
        self.model = make_model(config, spec)
        self._may_import_env, self._observation_space = may_import_env, observation_space
        self._any_frames = self._own_observations = Encoder(widest_space(spec), spec)
        if observation_space is not None:
            self._own_observations = Encoder(space_from_json(observation_space), spec)
        self._act = jax.jit(self.model.act, static_argnames=("epsilon", "noisy"))
        self._distribution = jax.jit(self._neutral_distribution)

    def __reduce__(self) -> tuple[Any, ...]:
        weights = self.config, self.spec, jax.device_get(self.params), self.frames
        return _unpickle, (*weights, self._may_import_env, self._observation_space)

    def act(self, observations: Any, key: Array | None = None) -> Any:
        """Greedy actions under the risk measure, in NumPy, as `env.step` takes them.

        A key adds the noise and ε of evaluation.
        """
        settings, batch = self.config.eval, self._batch(observations)
        actions = self._act(self.params, batch, key, epsilon=settings.epsilon, noisy=settings.noise)
        if not isinstance(actions, jax.core.Tracer):
            actions = np.asarray(actions, np.int64)
        return actions + self.spec.first_action

    def distribution(self, observations: Any, key: Array | None = None) -> Distribution:
        """Each action's return: locations and weights, both `[batch, actions, atoms]`."""
        return self._distribution(self.params, self._batch(observations), key)

    def q_values(
        self, observations: Any, key: Array | None = None
    ) -> Float[Array, "batch actions"]:
        """The means of `distribution`."""
        return self.distribution(observations, key).mean()

    def evaluate(self, episodes: int = 30, seed: int = 0) -> Evaluation:
        """Plays whole episodes, as the run's own evaluations do."""
        episodes, seed = parse("eval.episodes", episodes), parse("seed", seed)
        return Evaluator(self.model, self.playing_config())([self.params], [seed], episodes)[0]

    def playing_config(self) -> Config:
        """The settings, with an environment that is allowed, opens here and fits the weights."""
        config = self.config
        if config.env == NO_ENV:
            raise ConfigError("this run had no environment: give one to play in, as --env")
        _check_permission(config, "env", self._may_import_env)
        description = describe(config.env, config.environment)
        if not description.spec.fits(self.spec):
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

    def _batch(self, observations: Any) -> Any:
        """The frames that the network takes. Values that are being traced cannot be checked."""
        shape, encoder = self.spec.observation_shape, self._own_observations
        frames = None if encoder.is_batched_by_part(observations) else _as_array(observations)
        if frames is not None:
            if self.spec.stack > 1 and frames.shape[1:] == (*shape[1:], shape[0]):
                observations = frames = frames.transpose(0, 3, 1, 2)
            is_frames = frames.ndim > 0 and frames.shape[1:] == shape
            if is_frames and isinstance(frames, jax.core.Tracer):
                return frames
            if is_frames and encoder.space.shape != shape:
                encoder = self._any_frames  # they are flattened already, as a run's probes are
            if not is_frames and (frames.ndim == 0 or encoder.space.shape == shape):
                wanted = ", ".join(map(str, ("batch", *shape)))
                raise ValueError(
                    f"observations must have shape [{wanted}], not {list(frames.shape)}"
                )
        try:
            return encoder.batch(observations)
        except NotInSpace as error:
            raise ValueError(f"at place {error.index} of the batch is {error}") from None


def _as_array(observations: Any) -> Any:
    """The observations as one array of numbers, or None if they have parts of other shapes."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(observations)):
        return jax.numpy.asarray(observations)
    with contextlib.suppress(ValueError):
        if (array := np.asarray(observations)).dtype != object:
            return array
    return None


def _unpickle(config: Config, spec: Spec, params: Params, *others: Any) -> Policy:
    return Policy(config, spec, jax.device_put(params), *others)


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
        settings: Those that may change on loading, given as to `configure`: a risk measure, or
            the user's own torso, head or environment.
        weights: `final` (the newest, in an unfinished run), `best`, or a snapshot's frames.
        allow_import: Import the user's own parts that the folder names. That runs their code.
    """
    run, given = Run(run), flatten(settings or {}) | flatten(more)
    for path in (path for path in given if not SETTINGS[path].load):
        raise ConfigError(f"{flag(path)} is fixed by training, and cannot change on loading")
    config = checked(replace(run.config, _NO_EXPLORATION | given))
    for path in _ACTING_PARTS:
        _check_permission(config, path, allow_import or path in given)
    archive, part, frames = _find_weights(run, weights)
    may_import_env = allow_import or "env" in given
    space = _observation_space(run, config, given, may_import_env)
    policy = Policy(config, run.spec, None, frames, may_import_env, space)
    shapes = jax.eval_shape(policy.model.init, jax.random.PRNGKey(0))
    policy.params = jax.device_put(load_tree(archive.path / part, shapes, f"{TERMS}."))
    _warn_of_changed_parts(run, config)
    return policy


def _observation_space(run: Run, config: Config, given: Mapping[str, Any], may_import: bool) -> Any:
    """The run's own. A folder of format 1 has none, and then the environment is asked."""
    space = run.record["observation_space"]
    if (space is None or "env" in given) and config.environment.backend == "gymnasium":
        with contextlib.suppress(ConfigError):
            _check_permission(config, "env", may_import)
            found = describe(config.env, config.environment)
            return found.observation_space if found.spec == run.spec else space
    return space


def _warn_of_changed_parts(run: Run, config: Config) -> None:
    parts = {path: get(config, path) for path in _ACTING_PARTS}
    trained = {path: x for path, x in run.record["fingerprints"].items() if path in parts}
    for path, now in part_fingerprints(replace(run.config, parts), run.spec, trained).items():
        if now != trained[path]:
            message = f"{flag(path)} cannot be shown to compute what {run.path} was trained with"
            warnings.warn(message, stacklevel=3)


def _check_permission(config: Config, path: str, allowed: bool) -> None:
    if is_own(get(config, path)) and not allowed:
        raise ConfigError(
            f"this run uses {get(config, path)!r}, and a folder's code is never imported unasked: "
            f"pass it as {flag(path)}, or add --allow-import (allow_import=True in Python)"
        )


def _find_weights(run: Run, which: str | int) -> tuple[Archive, str, int]:
    if which not in ("final", "best"):
        return _find_snapshot(run, which)
    for checkpoint in reversed(run.checkpoints()):
        progress = Progress(**checkpoint.metadata)
        best = progress.best_part, progress.best_frames
        part, frames = best if which == "best" else ("weights", progress.frames)
        if frames is not None and checkpoint.is_intact(part):
            if checkpoint.path != numbered(run.path / "checkpoints")[-1]:
                message = f"the newest weights are damaged; using those in {checkpoint.path}"
                warnings.warn(message, stacklevel=3)
            return checkpoint, part, frames
    raise ConfigError(f"{run.path} has no {which} weights: none is saved yet, or all are damaged")


def _find_snapshot(run: Run, which: str | int) -> tuple[Archive, str, int]:
    try:
        frames = parse("eval.period", which)  # any count of frames
    except ConfigError:
        raise ConfigError(f"--weights takes final, best or a frame count, not {which!r}") from None
    # A snapshot is taken at the first vector step at or past the count that was asked for.
    late = run.config.environment.count * run.config.frames_per_step
    for snapshot in run.snapshots():
        if 0 <= snapshot.metadata["frames"] - frames < late and snapshot.is_intact("weights"):
            return snapshot, "weights", snapshot.metadata["frames"]
    kept = ", ".join(str(snapshot.metadata["frames"]) for snapshot in run.snapshots()) or "none"
    raise ConfigError(f"{run.path} has no intact snapshot at {frames} frames; it has {kept}")
