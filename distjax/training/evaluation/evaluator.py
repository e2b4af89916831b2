"""Plays whole episodes with fixed weights."""

import contextlib
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from distjax.agents.model import Model
from distjax.agents.numbers import Skeleton, split_numbers
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import own_parts
from distjax.envs import CannotOpen, Stream, VectorStep, env_seeds, open_stream
from distjax.experience import frames
from distjax.networks.network import Params
from distjax.training.evaluation.scoreboard import Scoreboard

# Episodes play side by side, and the network's batch shrinks through these sizes as they end,
# so that one game that runs to the cap does not cost as much as thirty.
BATCH_SIZES = (1, 4, 8, 16, 32)
WIDTH = BATCH_SIZES[-1]
# An episode's score, its length, and whether it met the cap.
Game = tuple[float, int, bool]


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
    """Plays with a pool of environments, each of which owes a fixed number of whole episodes.

    Counting the first episodes to end would favour the short ones. Atari's pool is in two halves,
    so that the emulators of one work while the network acts for the other.
    """

    def __init__(self, model: Model, config: Config) -> None:
        self._config, self._spec = config, model.network.spec
        numbers, skeleton = split_numbers((model, config.eval.epsilon or None))
        # The code of a user's own part may have changed since it was last compiled.
        compile_acting = _acting if own_parts(config) else _shared_acting
        self._act = functools.partial(compile_acting(skeleton, config.eval.noise), numbers)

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
        games: list[Any] = [[None] * episodes for _ in weights]
        with contextlib.ExitStack() as cleanup:
            players: list[Iterator[None]] = []
            while not players:
                pool_seeds = np.array([env_seeds(seed, "eval", index, width) for seed in seeds])
                in_halves = self._config.environment.backend != "gymnasium" and width > 1
                try:
                    for places in np.array_split(np.arange(width), 1 + in_halves):
                        streams = self._open(pool_seeds[:, places].ravel().tolist(), cleanup)
                        key_seeds = pool_seeds[:, places[0]].astype(np.uint32)
                        players.append(
                            self._play(weights, key_seeds, streams, places, width, games)
                        )
                except CannotOpen as error:  # a simulator may limit how many are open
                    if (width := error.opened // len(seeds)) == 0:
                        raise
            for _ in itertools.zip_longest(*players):
                on_step()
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
        key_seeds: np.ndarray,
        streams: list[Stream],
        places: np.ndarray,
        width: int,
        games: list[list[Game]],
    ) -> Iterator[None]:
        """Fills in each run's `games`, and yields whenever the environments are at work.

        The environment at place j of a run's `width` plays its episodes j, j + width, and so on.
        """
        spec, runs, count = self._spec, len(weights), len(places)
        sizes = BATCH_SIZES if spec.kind == "image" else (WIDTH,)
        rows = next(size for size in sizes if size >= count)
        rings = [frames.empty_ring(spec, spec.stack, rows) for _ in weights]
        shown = np.zeros((runs, rows, *spec.shape), spec.dtype)
        first, actions = np.zeros((runs, rows), bool), np.zeros((runs, count), np.int32)
        episode = np.tile(places, (runs, 1))
        scoreboard, steps = Scoreboard(runs * count), [stream.reset() for stream in streams]
        while True:
            step = _joined(steps)
            for env, score, length in scoreboard.add(step):
                run, place = divmod(env, count)
                games[run][episode[run, place]] = score, length, bool(step.truncated[env])
                episode[run, place] += width
            idle = episode >= len(games[0])
            if idle.all():
                return
            shown[:, :count] = step.frame.reshape(runs, count, *spec.shape)
            first[:, :count] = step.first.reshape(runs, count)
            chosen = {}
            for run in np.flatnonzero(~idle.all(axis=1)).tolist():
                playing = np.flatnonzero(~idle[run]).astype(np.int32)
                envs = np.resize(playing, next(size for size in sizes if size >= len(playing)))
                arrival = shown[run], first[run], envs
                rings[run], picked = self._act(rings[run], weights[run], arrival, key_seeds[run])
                chosen[run] = playing, picked
            for run, (playing, picked) in chosen.items():
                actions[run, playing] = np.asarray(picked)[: len(playing)]
            busy = _send(streams, actions, idle)
            yield
            # A stream whose environments are all idle shows nothing new.
            steps = [
                stream.recv() if is_busy else VectorStep(old.frame, *map(np.zeros_like, old[1:]))
                for stream, old, is_busy in zip(streams, steps, busy, strict=True)
            ]


def _acting(skeleton: Skeleton, noisy: bool) -> Callable[..., tuple[frames.FrameRing, Array]]:
    """Adds a frame to each episode, and picks the actions of those that are still playing."""

    def act(
        numbers: Array, ring: frames.FrameRing, params: Params, arrival: Any, seed: Array
    ) -> tuple[frames.FrameRing, Array]:
        model, epsilon = skeleton.fill(numbers)
        ring, observations, key = observe(model.network.spec, ring, *arrival, seed=seed)
        return ring, model.act(params, observations, key, epsilon=epsilon, noisy=noisy)

    return jax.jit(act, donate_argnums=1)


_shared_acting = functools.lru_cache(_acting)


def _send(streams: list[Stream], actions: np.ndarray, idle: np.ndarray) -> np.ndarray:
    """Starts a step of each stream that has an environment still playing, and says which."""
    actions, idle = (x.reshape(len(streams), -1) for x in (actions, idle))
    busy = ~idle.all(axis=1)
    for index in np.flatnonzero(busy):
        streams[index].send(actions[index], idle[index])
    return busy


def _joined(steps: list[VectorStep]) -> VectorStep:
    return (
        steps[0] if len(steps) == 1 else VectorStep(*map(np.concatenate, zip(*steps, strict=True)))
    )
