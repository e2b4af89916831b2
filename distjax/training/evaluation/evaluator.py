"""Plays whole episodes with fixed weights."""

import contextlib
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from distjax.agents.model import Model
from distjax.config.games import find_game
from distjax.config.settings import Config
from distjax.envs import CannotOpen, Stream, VectorStep, env_seeds, open_stream
from distjax.envs.jax.registry import open_world
from distjax.envs.jax.world import World
from distjax.envs.starts import Start, StartsStream
from distjax.envs.stream import joined
from distjax.networks.network import Params
from distjax.training.evaluation import compiled
from distjax.training.evaluation.actor import Memory, Seen, make_actor
from distjax.training.evaluation.calibration import Calibration, Trace, calibrate, prediction
from distjax.training.evaluation.scoreboard import Scoreboard, mean_by_name

# Episodes play side by side, and the network's batch shrinks through these sizes as they end,
# so that one game that runs to the cap does not cost as much as thirty.
BATCH_SIZES = (1, 4, 8, 16, 32)
WIDTH = BATCH_SIZES[-1]


class Evaluation(NamedTuple):
    """Each episode's unclipped score and steps, how many met the cap, and the time taken.

    Attributes:
        info: The mean of each number in the episodes' last `info`.
        calibration: Only if it was asked for, and there are returns to show it.
    """

    scores: list[float]
    lengths: list[int]
    capped: int
    seconds: float
    info: dict[str, float] = {}  # noqa: RUF012
    calibration: Calibration | None = None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    def tail(self, share: float) -> float:
        """The mean of the worst `share` of the scores: their CVaR."""
        if not 0 < share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {share}")
        weights = np.clip(share * len(self.scores) - np.arange(len(self.scores)), 0, 1)
        return float(np.average(sorted(self.scores), weights=weights))


@dataclass
class _Game:
    score: float = 0.0
    length: int = 0
    capped: bool = False
    info: dict[str, float] = field(default_factory=dict)
    trace: Trace = field(default_factory=lambda: Trace([], [], []))


class Evaluator:
    """Plays with a pool of environments, each of which owes a fixed number of whole episodes.

    Counting the first episodes to end would favour the short ones. Atari's pool is in two halves,
    so that the emulators of one work while the network acts for the other.
    """

    def __init__(
        self, model: Model, config: Config, calibrates: bool = False, starts: Sequence[Start] = ()
    ) -> None:
        """With `starts`, episode i of the one run begins at start i, over and over."""
        self._starts = starts
        self._config, self._spec, self._calibrates = config, model.network.spec, calibrates
        self._act = make_actor(model, config, prediction if calibrates else None)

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
        if self._config.environment.backend == "jax" and not (self._calibrates or self._starts):
            runs = zip(weights, seeds, strict=True)
            return [self._compiled(*run, episodes, index, on_step) for run in runs]
        started, width = time.monotonic(), min(episodes, width)
        games = [[_Game() for _ in range(episodes)] for _ in weights]
        with contextlib.ExitStack() as cleanup:
            players: list[Iterator[None]] = []
            while not players:
                pool_seeds = np.array([env_seeds(seed, "eval", index, width) for seed in seeds])
                in_halves = find_game(self._config.env) is not None and width > 1
                try:
                    for places in np.array_split(np.arange(width), 1 + in_halves):
                        own = pool_seeds[:, places].ravel().tolist()
                        streams = self._open(own, places, width, cleanup)
                        key_seeds = pool_seeds[:, places[0]].astype(np.uint32)
                        players.append(
                            self._play(weights, key_seeds, streams, places, width, games)
                        )
                except CannotOpen as error:  # a simulator may limit how many are open
                    if (width := error.opened // len(seeds)) == 0:
                        raise
            for _ in itertools.zip_longest(*players):
                on_step()
        return [self._summary(own, time.monotonic() - started) for own in games]

    @functools.cached_property
    def _world(self) -> World:
        return open_world(self._config.env, self._config.environment)

    def _compiled(
        self, weights: Params, seed: int, episodes: int, index: int, on_step: Callable[[], None]
    ) -> Evaluation:
        """The pool is always `WIDTH` wide, so that one program serves any number of episodes."""
        started, games, owed = time.monotonic(), dict[int, _Game](), list(range(WIDTH))
        calls = compiled.play(
            self._world, self._act, weights, env_seeds(seed, "eval", index, WIDTH)
        )
        while len(games) < episodes:
            for place, score, length, capped in next(calls):
                if owed[place] < episodes:
                    games[owed[place]] = _Game(score, length, capped)
                    owed[place] += WIDTH
            on_step()
        return self._summary([games[i] for i in range(episodes)], time.monotonic() - started)

    def _summary(self, games: list[_Game], seconds: float) -> Evaluation:
        traces, gamma = [game.trace for game in games], self._config.target.gamma
        return Evaluation(
            [game.score for game in games],
            [game.length for game in games],
            sum(game.capped for game in games),
            seconds,
            mean_by_name(game.info for game in games),
            calibrate(traces, gamma) if self._calibrates else None,
        )

    def _open(
        self, seeds: list[int], places: np.ndarray, width: int, cleanup: contextlib.ExitStack
    ) -> list[Stream]:
        env, settings = self._config.env, self._config.environment
        if self._starts:
            turns = (
                itertools.islice(itertools.cycle(self._starts), i, None, width)
                for i in places.tolist()
            )
            return [
                cleanup.enter_context(StartsStream(env, settings, self._spec, x)) for x in turns
            ]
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
        games: list[list[_Game]],
    ) -> Iterator[None]:
        """Fills in each run's `games`, and yields whenever the environments are at work.

        The environment at place j of a run's `width` plays its episodes j, j + width, and so on.
        """
        spec, runs, count = self._spec, len(weights), len(places)
        sizes = BATCH_SIZES if spec.kind == "image" else (WIDTH,)
        rows = next(size for size in sizes if size >= count)
        memories = [Memory.empty(spec, rows) for _ in weights]
        shown = np.zeros((runs, rows, *spec.shape), spec.dtype)
        first, rewards = np.zeros((runs, rows), bool), np.zeros((runs, rows), np.float32)
        actions, episode = np.zeros((runs, count), np.int32), np.tile(places, (runs, 1))
        scoreboard, steps = Scoreboard(runs * count), [stream.reset() for stream in streams]
        decisions: dict[int, Any] = {}
        while True:
            step = joined(steps)
            reward = (
                step.reward.clip(-1, 1) if self._config.environment.clip_rewards else step.reward
            )
            for run, (playing, decision) in decisions.items() if self._calibrates else ():
                for place, predicted in zip(playing, np.asarray(decision.summary), strict=False):
                    if not step.first[env := run * count + place]:
                        trace = games[run][episode[run, place]].trace
                        trace.predictions.append(predicted)
                        trace.rewards.append(float(reward[env]))
                        trace.terminals.append(step.terminated[env] or step.life_lost[env])
            infos = {
                i + env: x for i, one in enumerate(streams) for env, x in one.final_infos.items()
            }
            for env, score, length, info in scoreboard.add(step, infos):
                run, place = divmod(env, count)
                game = games[run][episode[run, place]]
                game.score, game.length, game.info = score, length, info
                game.capped = bool(step.truncated[env])
                episode[run, place] += width
            idle = episode >= len(games[0])
            if idle.all():
                return
            shown[:, :count] = step.frame.reshape(runs, count, *spec.shape)
            first[:, :count] = step.first.reshape(runs, count)
            rewards[:, :count], decisions = reward.reshape(runs, count), {}
            for run in np.flatnonzero(~idle.all(axis=1)).tolist():
                playing = np.flatnonzero(~idle[run]).astype(np.int32)
                envs = np.resize(playing, next(size for size in sizes if size >= len(playing)))
                seen = Seen(shown[run], first[run], rewards[run], envs)
                memories[run], decision = self._act(
                    memories[run], weights[run], seen, key_seeds[run]
                )
                decisions[run] = playing, decision
            for run, (playing, decision) in decisions.items():
                actions[run, playing] = np.asarray(decision.actions)[: len(playing)]
            busy = _send(streams, actions, idle)
            yield
            # A stream whose environments are all idle shows nothing new.
            steps = [
                stream.recv() if is_busy else VectorStep(old.frame, *map(np.zeros_like, old[1:]))
                for stream, old, is_busy in zip(streams, steps, busy, strict=True)
            ]


def _send(streams: list[Stream], actions: np.ndarray, idle: np.ndarray) -> np.ndarray:
    """Starts a step of each stream that has an environment still playing, and says which."""
    actions, idle = (x.reshape(len(streams), -1) for x in (actions, idle))
    busy = ~idle.all(axis=1)
    for index in np.flatnonzero(busy):
        streams[index].send(actions[index], idle[index])
    return busy
