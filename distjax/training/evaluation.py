"""Plays whole episodes with fixed weights."""

import contextlib
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from distjax.agents.model import Model
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.envs import env_seeds, open_stream
from distjax.networks.network import Params
from distjax.replay import frames

# Episodes play side by side, and the network's batch shrinks through these sizes as they end,
# so that one game that runs to the cap does not cost as much as thirty.
BATCH_SIZES = (1, 4, 12, 32)
WIDTH = BATCH_SIZES[-1]


class Evaluation(NamedTuple):
    """Each episode's unclipped score and steps, how many met the cap, and the time taken."""

    scores: list[float]
    lengths: list[int]
    capped: int
    seconds: float

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)


def observe(
    spec: Spec, ring: frames.FrameRing, shown: Array, envs: Array | None = None, *, seed: Any
) -> tuple[frames.FrameRing, Array, Array]:
    """Adds a frame to each episode. Gives the stacks of `envs`, and the key to act on them with."""
    ring = frames.push(ring, shown, jax.numpy.zeros(len(shown), bool))
    key = jax.random.fold_in(jax.random.PRNGKey(seed), ring.clock)
    return ring, frames.newest(ring, spec, envs), key


class Evaluator:
    """Every episode has its own emulator and seed and is played to its end, short or long."""

    def __init__(self, model: Model, config: Config) -> None:
        self._model, self._config, self._spec = model, config, model.network.spec
        self._act = jax.jit(self._write_and_act, donate_argnums=0)

    def __call__(
        self,
        params: Params,
        episodes: int,
        seed: int,
        index: int = 0,
        on_step: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        """Evaluation number `index` of `seed`. `on_step` may raise to abandon it."""
        started = time.monotonic()
        seeds = env_seeds(seed, "eval", index, episodes)
        games = []
        for start in range(0, episodes, WIDTH):
            games += self._play(params, seeds[start : start + WIDTH], on_step)
        scores, lengths, capped = map(list, zip(*games, strict=True))
        return Evaluation(scores, lengths, sum(capped), time.monotonic() - started)

    def _play(
        self, params: Params, seeds: list[int], on_step: Callable[[], None]
    ) -> list[tuple[float, int, bool]]:
        config, spec = self._config, self._spec
        sizes = BATCH_SIZES if spec.kind == "image" else (WIDTH,)
        ring = frames.empty_ring(spec, spec.stack, WIDTH)
        shown = np.zeros((WIDTH, *spec.shape), spec.dtype)
        scores, lengths, capped = [0.0] * len(seeds), [0] * len(seeds), [False] * len(seeds)
        with contextlib.ExitStack() as cleanup:
            playing = {
                env: cleanup.enter_context(open_stream(config.env, config.environment, [seed]))
                for env, seed in enumerate(seeds)
            }
            for env, stream in playing.items():
                shown[env] = stream.reset().frame[0]
            while playing:
                on_step()
                size = next(size for size in sizes if size >= len(playing))
                envs = np.resize(np.array(list(playing), np.int32), size)
                ring, actions = self._act(ring, params, shown, envs, np.uint32(seeds[0]))
                for stream, action in zip(playing.values(), np.asarray(actions), strict=False):
                    stream.send(action[None])
                for env, stream in list(playing.items()):
                    step = stream.recv()
                    shown[env] = step.frame[0]
                    scores[env] += float(step.reward[0])
                    lengths[env] += 1
                    if step.terminated[0] or step.truncated[0]:
                        capped[env] = bool(step.truncated[0])
                        del playing[env]
        return list(zip(scores, lengths, capped, strict=True))

    def _write_and_act(
        self, ring: frames.FrameRing, params: Params, shown: Array, envs: Array, seed: Array
    ) -> tuple[frames.FrameRing, Array]:
        ring, observations, key = observe(self._spec, ring, shown, envs, seed=seed)
        settings = self._config.eval
        return ring, self._model.act(
            params, observations, key, epsilon=settings.epsilon or None, noisy=settings.noise
        )
