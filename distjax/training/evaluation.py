"""Plays whole episodes with fixed weights."""

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from distjax.agents.model import Model
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.envs import CannotOpen, Step, Stream, env_seeds, open_stream
from distjax.networks.network import Params
from distjax.replay import frames
from distjax.training.episodes import Scoreboard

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
    spec: Spec,
    ring: frames.FrameRing,
    shown: Array,
    first: Array,
    envs: Array | None = None,
    *,
    seed: Any,
) -> tuple[frames.FrameRing, Array, Array]:
    """Adds a frame to each episode. Gives the stacks of `envs`, and the key to act on them with."""
    ring = frames.push(ring, shown, first)
    key = jax.random.fold_in(jax.random.PRNGKey(seed), ring.clock)
    return ring, frames.newest(ring, spec, envs), key


class Evaluator:
    """Plays with one pool of environments, each of which owes a fixed number of whole episodes.

    Counting the first episodes to end would favour the short ones.
    """

    def __init__(self, model: Model, config: Config) -> None:
        self._model, self._config, self._spec = model, config, model.network.spec
        self._act = jax.jit(self._write_and_act, donate_argnums=0)

    def __call__(
        self,
        weights: Sequence[Params],
        seeds: Sequence[int],
        episodes: int,
        index: int = 0,
        on_step: Callable[[], None] = lambda: None,
        width: int = WIDTH,
    ) -> list[Evaluation]:
        """Evaluation number `index` of each run, in up to `width` environments for each.

        `on_step` may raise to abandon it.
        """
        started, width = time.monotonic(), min(episodes, width)
        with contextlib.ExitStack() as cleanup:
            while True:
                pool_seeds = [env_seeds(seed, "eval", index, width) for seed in seeds]
                try:
                    streams = self._open([x for own in pool_seeds for x in own], cleanup)
                    break
                except CannotOpen as error:  # a simulator may limit how many are open
                    if (width := error.opened // len(seeds)) == 0:
                        raise
            games = self._play(weights, [own[0] for own in pool_seeds], streams, episodes, on_step)
        seconds = time.monotonic() - started
        columns = (map(list, zip(*own, strict=True)) for own in games)
        return [Evaluation(s, lengths, sum(capped), seconds) for s, lengths, capped in columns]

    def _open(self, seeds: list[int], cleanup: contextlib.ExitStack) -> list[Stream]:
        env, settings = self._config.env, self._config.environment
        # ale-py's pool cannot leave an emulator idle, so there each has a pool of its own.
        groups = [[seed] for seed in seeds] if settings.backend == "ale" else [seeds]
        return [cleanup.enter_context(open_stream(env, settings, group)) for group in groups]

    def _play(
        self,
        weights: Sequence[Params],
        key_seeds: list[int],
        streams: list[Stream],
        episodes: int,
        on_step: Callable[[], None],
    ) -> list[list[tuple[float, int, bool]]]:
        """Each run's episodes: the score, the length, and whether it met the cap."""
        spec, count = self._spec, sum(stream.count for stream in streams)
        runs, width = len(weights), count // len(weights)
        sizes = BATCH_SIZES if spec.kind == "image" else (WIDTH,)
        rings = [frames.empty_ring(spec, spec.stack, WIDTH) for _ in weights]
        shown = np.zeros((runs, WIDTH, *spec.shape), spec.dtype)
        first, actions = np.zeros((runs, WIDTH), bool), np.zeros((runs, width), np.int32)
        # Environment j of a run plays its episodes j, j + width, j + 2 width, ...
        episode = np.tile(np.arange(width), (runs, 1))
        games: list[Any] = [[None] * episodes for _ in weights]
        scoreboard, steps = Scoreboard(count), [stream.reset() for stream in streams]
        while True:
            step = _joined(steps)
            for env, score, length in scoreboard.add(step):
                run, place = divmod(env, width)
                games[run][episode[run, place]] = score, length, bool(step.truncated[env])
                episode[run, place] += width
            idle = episode >= episodes
            if idle.all():
                return games
            on_step()
            shown[:, :width] = step.frame.reshape(runs, width, *spec.shape)
            first[:, :width] = step.first.reshape(runs, width)
            chosen = {}
            for run in np.flatnonzero(~idle.all(axis=1)).tolist():
                playing = np.flatnonzero(~idle[run]).astype(np.int32)
                envs = np.resize(playing, next(size for size in sizes if size >= len(playing)))
                arrival, seed = (shown[run], first[run], envs), np.uint32(key_seeds[run])
                rings[run], picked = self._act(rings[run], weights[run], arrival, seed)
                chosen[run] = playing, picked
            for run, (playing, picked) in chosen.items():
                actions[run, playing] = np.asarray(picked)[: len(playing)]
            steps = _advance(streams, steps, actions, idle)

    def _write_and_act(
        self, ring: frames.FrameRing, params: Params, arrival: tuple[Array, ...], seed: Array
    ) -> tuple[frames.FrameRing, Array]:
        ring, observations, key = observe(self._spec, ring, *arrival, seed=seed)
        settings = self._config.eval
        return ring, self._model.act(
            params, observations, key, epsilon=settings.epsilon or None, noisy=settings.noise
        )


def _advance(
    streams: list[Stream], steps: list[Step], actions: np.ndarray, idle: np.ndarray
) -> list[Step]:
    """The next step of each stream. One whose environments are all idle shows nothing new."""
    actions, idle = (x.reshape(len(streams), -1) for x in (actions, idle))
    busy = ~idle.all(axis=1)
    for index in np.flatnonzero(busy):
        streams[index].send(actions[index], idle[index])
    return [
        stream.recv() if is_busy else Step(step.frame, *map(np.zeros_like, step[1:]))
        for stream, step, is_busy in zip(streams, steps, busy, strict=True)
    ]


def _joined(steps: list[Step]) -> Step:
    return steps[0] if len(steps) == 1 else Step(*map(np.concatenate, zip(*steps, strict=True)))
