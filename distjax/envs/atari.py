"""The Atari protocols, on envpool and on ale-py."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distjax.config.games import rom_name
from distjax.config.settings import MAX_COUNT, EnvironmentSettings
from distjax.config.spec import Spec
from distjax.envs.stream import Stream, VectorStep
from distjax.machine import usable_cores

SIDE = 84
SCREEN = (210, 160, 3)
FRAME_SKIP = 4
STACK = 4


@dataclass(frozen=True)
class AtariProtocol:
    """The settings in which the `classic` and `sticky` protocols differ."""

    repeat_probability: float
    max_noops: int
    reports_lives: bool


PROTOCOLS = {
    "classic": AtariProtocol(repeat_probability=0.0, max_noops=30, reports_lives=True),
    # 1 makes the start fixed on both back ends; envpool crashes on 0.
    "sticky": AtariProtocol(repeat_probability=0.25, max_noops=1, reports_lives=False),
}


class Outcome(NamedTuple):
    """What the emulators report of a step."""

    stacks: np.ndarray
    reward: np.ndarray
    game_over: np.ndarray
    lives: np.ndarray


class AtariStream(Stream):
    """Works out where episodes and lives end, in one place so that the back ends agree."""

    def __init__(self, pool: Any, count: int, rules: AtariProtocol, max_steps: int) -> None:
        num_actions = int(pool.single_action_space.n)
        spec = Spec((SIDE, SIDE), num_actions, "image", "uint8", stack=STACK, scale=1 / 255)
        super().__init__(spec, count)
        self._pool, self._reset_options = pool, dict[str, Any]()
        self._reports_lives = rules.reports_lives
        self._max_steps = max_steps
        self._steps = np.zeros(count, np.int64)
        self._lives = np.zeros(count, np.int32)
        self._ended = np.zeros(count, bool)
        self._truncated = np.zeros(count, bool)

    @abstractmethod
    def _outcome(self) -> Outcome:
        """Waits for the emulators. Those whose episodes had ended have started new ones."""

    def _reset(self) -> VectorStep:
        stacks, info = self._pool.reset(**self._reset_options)
        self._reset_options = {}
        self._ended[:] = True
        nothing = np.zeros(self.count, bool)
        return self._step(Outcome(stacks, nothing, nothing, info["lives"]))

    def _send(self, actions: list[int]) -> None:
        self._start_step(np.where(self._ended, 0, actions).astype(np.int32))

    def _start_step(self, actions: np.ndarray) -> None:
        self._pool.send(actions)

    def _recv(self) -> VectorStep:
        return self._step(self._outcome())

    def _step(self, outcome: Outcome) -> VectorStep:
        first, playing = self._ended & ~self._idle, ~self._ended
        self._steps = (self._steps + 1) * playing
        reward = outcome.reward.astype(np.float32)
        reward[self._ended] = 0
        terminated = outcome.game_over & playing
        self._truncated = (self._steps >= self._max_steps) & ~terminated
        life_lost = (outcome.lives < self._lives) & playing & ~terminated & self._reports_lives
        self._lives = outcome.lives.copy()
        self._ended = terminated | self._truncated | self._idle
        frame = outcome.stacks[:, -1].copy()
        return VectorStep(frame, reward, first, terminated, self._truncated.copy(), life_lost)

    def _close(self, stepping: bool) -> None:
        if stepping:
            self._pool.recv()
        # Both libraries stop their threads only when the object is freed.
        self._pool = None


class EnvpoolStream(AtariStream):
    """Atari on envpool."""

    def __init__(
        self, game: str, rules: AtariProtocol, max_steps: int, seeds: Sequence[int]
    ) -> None:
        import envpool

        pool = envpool.make_gymnasium(
            f"{game}-v5",
            **_common_options(rules, len(seeds)),
            seed=list(seeds),
            max_episode_steps=max_steps,
            frame_skip=FRAME_SKIP,
            img_height=SIDE,
            img_width=SIDE,
            gray_scale=True,
            use_inter_area_resize=True,
            zero_discount_on_life_loss=False,
            reward_clip=False,
        )
        super().__init__(pool, len(seeds), rules, max_steps)

    def _start_step(self, actions: np.ndarray) -> None:
        busy = np.flatnonzero(~self._idle).astype(np.int32)
        self._pool.send(actions[busy], busy)

    def _outcome(self) -> Outcome:
        stacks, reward, _, _, info = self._pool.recv()
        # Not envpool's own flag, which reports a game over at the step limit as a truncation.
        outcome = Outcome(stacks, reward, info["terminated"] != 0, info["lives"])
        if len(reward) == self.count:
            return outcome
        # An idle emulator gets the row of a busy one, which `_step` ignores.
        rows = np.cumsum(~self._idle) - 1
        return Outcome(*(column[rows] for column in outcome))


class AleStream(AtariStream):
    """Atari on ale-py's vector environment. With `colour`, frames are the console's own screen."""

    def __init__(
        self,
        game: str,
        rules: AtariProtocol,
        max_steps: int,
        seeds: Sequence[int],
        colour: bool = False,
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        pool = AtariVectorEnv(
            rom_name(game),
            **_common_options(rules, len(seeds)),
            # Its limit counts frames, not steps, so it is off and `_outcome` applies ours.
            max_num_frames_per_episode=MAX_COUNT,
            frameskip=FRAME_SKIP,
            img_height=SCREEN[0] if colour else SIDE,
            img_width=SCREEN[1] if colour else SIDE,
            grayscale=not colour,
            maxpool=True,
            life_loss_info=False,
            reward_clipping=False,
            autoreset_mode="NextStep",
        )
        super().__init__(pool, len(seeds), rules, max_steps)
        self._reset_options = {"seed": np.array(seeds)}  # for the first reset only

    def action_names(self) -> list[str]:
        return [action.name for action in self._pool.ale.get_action_set()]

    def _outcome(self) -> Outcome:
        stacks, reward, game_over, _, info = self._pool.recv()
        if self._truncated.any():
            stacks, info = self._pool.reset(options={"reset_mask": self._truncated})
        return Outcome(stacks, reward, game_over, info["lives"])


def _common_options(rules: AtariProtocol, count: int) -> dict[str, Any]:
    """The options that both libraries spell alike."""
    return {
        "num_envs": count,
        "num_threads": min(count, usable_cores()),
        "repeat_action_probability": rules.repeat_probability,
        "noop_max": rules.max_noops,
        "stack_num": 1,
        "full_action_space": False,
        "use_fire_reset": False,
        "episodic_life": False,
    }


def open_atari(game: str, settings: EnvironmentSettings, seeds: Sequence[int]) -> AtariStream:
    """One of the 57 games on the back end that `settings` names."""
    assert settings.max_steps is not None
    backend = EnvpoolStream if settings.backend == "envpool" else AleStream
    return backend(game, PROTOCOLS[settings.protocol], settings.max_steps, seeds)
