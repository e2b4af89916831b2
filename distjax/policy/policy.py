"""`distjax.load`: a run's weights as a policy."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from distjax.agents.build import make_model
from distjax.agents.episode_cvar import next_thresholds
from distjax.agents.fingerprint import part_fingerprints
from distjax.agents.objectives.base import TERMS
from distjax.config.build import checked
from distjax.config.errors import ConfigError
from distjax.config.games import find_game
from distjax.config.parts import is_own
from distjax.config.settings import NO_ENV, Config
from distjax.config.spec import Spec
from distjax.config.values import KWARGS, SETTINGS, flag, flatten, get, merged, parse, replace
from distjax.envs import describe
from distjax.envs.gym.spaces import space_from_json, widest_space
from distjax.envs.starts import Starts
from distjax.networks.network import Params
from distjax.ops.distribution import Distribution
from distjax.policy.inputs import Reader
from distjax.runs.run import Run
from distjax.runs.storage import load_tree
from distjax.runs.weights import find_weights
from distjax.training.evaluation.evaluator import Evaluation, Evaluator

_ACTING_PARTS = ("network.torso", "head.kind")
_NO_EXPLORATION = {"policy": {"explorer": "epsilon-greedy", "dltv": 0, "dltv_in_target": False}}


class Policy:
    """Trained weights. Each method is deterministic unless given a key.

    Observations are a list of the environment's own, or a batch from its vector environment.
    Under `episode-cvar`, each also needs its episode's `threshold`.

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
        self._read = Reader(spec, observation_space)
        self._act = jax.jit(self.model.act, static_argnames=("epsilon", "noisy"))
        self._choices = jax.jit(self.model.neutral().choices)
        self._first_thresholds = jax.jit(self.model.first_thresholds)

    @property
    def observation_space(self) -> Any:
        """Of one frame, as far as the agent sees it."""
        if self._observation_space is None:
            return widest_space(dataclasses.replace(self.spec, stack=1))
        return space_from_json(self._observation_space)

    def __reduce__(self) -> tuple[Any, ...]:
        weights = self.config, self.spec, jax.device_get(self.params), self.frames
        return _unpickle, (*weights, self._may_import_env, self._observation_space)

    def act(
        self,
        observations: Any,
        key: Array | None = None,
        *,
        mask: Any = None,
        threshold: Any = None,
    ) -> Any:
        """Greedy actions under the risk measure, in NumPy, as `env.step` takes them.

        A key adds the noise and ε of evaluation. A run that had masks needs a `mask` for each
        observation, unless those carry their own.
        """
        settings, batch = self.config.eval, self._read(observations, mask, self.spec.masked)
        if threshold is None and self.model.episode_eta is not None:
            raise ValueError(
                f"{self.config.policy.risk} acts on a threshold: pass threshold=, from "
                "first_threshold() when an episode starts and from next_threshold() after each step"
            )
        arguments = self.params, batch, key, self._thresholds(threshold, batch)
        actions = self._act(*arguments, epsilon=settings.epsilon, noisy=settings.noise)
        if isinstance(actions, jax.core.Tracer):
            return self.spec.env_action(actions, jnp.stack)
        return self.spec.env_action(np.asarray(actions, np.int64), np.stack)

    def first_threshold(self, observations: Any, *, mask: Any = None) -> Float[Array, " batch"]:
        """Under `episode-cvar`, the return that episodes which start here should not fall below."""
        if self.model.episode_eta is None:
            raise ValueError("only --policy.risk episode-cvar has a threshold")
        return self._first_thresholds(self.params, self._read(observations, mask, self.spec.masked))

    def next_threshold(self, threshold: Any, reward: Any) -> Float[Array, " batch"]:
        """What is left of it after a step's reward: (threshold - reward) / γ."""
        reward = jnp.asarray(reward, jnp.float32)
        reward = reward.clip(-1, 1) if self.config.environment.clip_rewards else reward
        return next_thresholds(jnp.asarray(threshold), reward, self.config.target.gamma)

    def distribution(
        self, observations: Any, key: Array | None = None, *, threshold: Any = None
    ) -> Distribution:
        """Each action's return: locations and weights, both `[batch, actions, atoms]`."""
        batch = self._read(observations)
        return self._choices(
            self.params, batch, key, self._thresholds(threshold, batch)
        ).distributions

    def q_values(
        self, observations: Any, key: Array | None = None, *, threshold: Any = None
    ) -> Float[Array, "batch actions"]:
        """The means of `distribution`. Those of illegal actions were never learnt."""
        return self.distribution(observations, key, threshold=threshold).mean()

    def evaluate(
        self,
        episodes: int | None = None,
        seed: int = 0,
        calibrate: bool = False,
        starts: str | os.PathLike | None = None,
    ) -> Evaluation:
        """Plays whole episodes, as the run's evaluations do: by default 30, or one for each start.

        `calibrate` also compares each step's predicted quantiles with the return that followed.
        `starts` is a file from `distjax record`, and only the score after a start counts.
        """
        config, recorded = self.playing_config(), []
        if starts is not None:
            config, recorded = (file := Starts.read(starts)).suited(config), file.starts
        episodes = parse("eval.episodes", (len(recorded) or 30) if episodes is None else episodes)
        evaluator = Evaluator(self.model, config, calibrate, recorded)
        return evaluator([self.params], [parse("seed", seed)], episodes)[0]

    def playing_config(self) -> Config:
        """The settings, with an environment that is allowed, opens here and fits the weights."""
        config = self.config
        if config.env == NO_ENV:
            raise ConfigError("this run had no environment: give one to play in, as --env")
        _check_permission(config, "env", self._may_import_env)
        description = describe(config.env, config.environment)
        if description.spec != self.spec:
            raise ConfigError(
                f"the weights are for {self.spec}; {config.env} has {description.spec}"
            )
        return dataclasses.replace(config, env=description.env, environment=description.settings)

    def _thresholds(self, threshold: Any, batch: Any) -> Array | None:
        if threshold is None:
            return None
        if self.model.episode_eta is None:
            raise ValueError("only --policy.risk episode-cvar has a threshold")
        count = len(jax.tree.leaves(batch)[0])
        return jnp.broadcast_to(jnp.asarray(threshold, jnp.float32), (count,))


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
    run, given = Run(run), merged(flatten(settings or {}), flatten(more))
    for path in (path for path in given if not SETTINGS[path].load):
        raise ConfigError(f"{flag(path)} is fixed by training, and cannot change on loading")
    # Workers suit a machine. Arguments suit one environment, and those given join them.
    kept = (
        {} if "env" in given and given["env"] != run.config.env else run.config.environment.kwargs
    )
    inherited: dict[str, Any] = {"environment.workers": None, KWARGS: kept, **_NO_EXPLORATION}
    if given.get("env", run.config.env) != run.config.env and not find_game(run.config.env):
        inherited["environment.backend"] = "auto"  # as from a JAX environment to Gymnasium's twin
    config = checked(replace(run.config, merged(inherited, given)))
    for path in _ACTING_PARTS:
        _check_permission(config, path, allow_import or path in given)
    folder, frames = find_weights(run, weights)
    may_import_env = allow_import or "env" in given
    space = _observation_space(run, config, given, may_import_env)
    policy = Policy(config, run.spec, None, frames, may_import_env, space)
    shapes = jax.eval_shape(policy.model.init, jax.random.PRNGKey(0))
    policy.params = jax.device_put(load_tree(folder, shapes, f"{TERMS}."))
    _warn_of_changed_parts(run, config)
    return policy


def _observation_space(run: Run, config: Config, given: Mapping[str, Any], may_import: bool) -> Any:
    """The run's own. A folder of format 1 has none, and then the environment is asked."""
    space = run.record["observation_space"]
    if (space is None or "env" in given) and find_game(config.env) is None:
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
