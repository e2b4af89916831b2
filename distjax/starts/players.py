"""Who plays the games that starts are cut from: a run's weights, or you."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from distjax.config.errors import ConfigError
from distjax.config.settings import Config
from distjax.envs import VectorStep
from distjax.envs.screen import Screen, open_screen
from distjax.envs.starts import checksum
from distjax.policy.policy import Policy
from distjax.training.evaluation.actor import Memory, Seen, make_actor

JOYSTICK = {"UP": "K_UP", "DOWN": "K_DOWN", "RIGHT": "K_RIGHT", "LEFT": "K_LEFT", "FIRE": "K_SPACE"}


class Game(NamedTuple):
    """Its seed, its actions, and the checksum of the frame before each."""

    seed: int
    actions: list[int]
    checksums: list[int | None]


def _play(config: Config, seed: int, choose: Callable[[Screen, VectorStep], int | None]) -> Game:
    """To the game's end, or until `choose` gives None."""
    game = Game(seed, [], [])
    with open_screen(config.env, config.environment, seed) as screen:
        step = screen.reset()
        while (
            not (step.terminated | step.truncated)[0]
            and (action := choose(screen, step)) is not None
        ):
            game.actions.append(action)
            game.checksums.append(checksum(step.frame[0]))
            step = screen.step(action)
    return game


def played_by(policy: Policy, config: Config, seed: int) -> Game:
    """One game, played as in an evaluation."""
    act, memory = make_actor(policy.model, config), Memory.empty(policy.spec, 1)

    def choose(screen: Screen, step: VectorStep) -> int:
        nonlocal memory
        reward = step.reward.clip(-1, 1) if config.environment.clip_rewards else step.reward
        seen = Seen(step.frame, step.first, reward, np.zeros(1, np.int32))
        memory, decision = act(memory, policy.params, seen, np.uint32(seed))
        return int(decision.actions[0])

    return _play(config, seed, choose)


def played_on_keyboard(config: Config, seeds: Iterable[int]) -> list[Game]:
    """One game after another, until Escape, Ctrl-C or the window's closing."""
    import pygame

    keyboard, games = _Keyboard(pygame), []
    try:
        for seed in seeds:
            games.append(_play(config, seed, keyboard.choose))
            if keyboard.has_quit:
                break
    finally:
        pygame.display.quit()
    return games


class _Keyboard:
    """The arrows and the space bar are Atari's joystick. Elsewhere the digits are the actions."""

    def __init__(self, pygame: Any) -> None:
        self._pygame, self._clock, self.has_quit = pygame, pygame.time.Clock(), False
        self._held: set[int] = set()

    def choose(self, screen: Screen, step: VectorStep) -> int | None:
        pygame = self._pygame
        try:
            self._show(screen.picture())
            self._clock.tick(screen.steps_per_second)
        except KeyboardInterrupt:
            self.has_quit = True
        events = pygame.event.get()
        pressed = self._held | {event.key for event in events if event.type == pygame.KEYDOWN}
        for event in events:  # a tap between two steps counts for one
            if event.type in (pygame.KEYDOWN, pygame.KEYUP):
                (self._held.add if event.type == pygame.KEYDOWN else self._held.discard)(event.key)
        self.has_quit |= pygame.K_ESCAPE in pressed or any(x.type == pygame.QUIT for x in events)
        return None if self.has_quit else self._action(pressed, screen.action_names)

    def _action(self, pressed: set[int], names: list[str]) -> int:
        if "NOOP" not in names:
            digits = (key - self._pygame.K_0 for key in sorted(pressed))
            return next((digit for digit in digits if 0 <= digit < min(10, len(names))), 0)
        moves = {move for move, key in JOYSTICK.items() if getattr(self._pygame, key) in pressed}
        # The action with the most of those moves and no other: a game may lack some combinations.
        parts = [{move for move in JOYSTICK if move in name} for name in names]
        return int(np.argmax([len(own) if own <= moves else -1 for own in parts]))

    def _show(self, picture: np.ndarray | None) -> None:
        pygame = self._pygame
        if picture is None:
            raise ConfigError("this environment draws no picture to play by: record a RUN's play")
        try:
            if pygame.display.get_surface() is None:
                pygame.display.init()
                if pygame.display.get_driver() == "offscreen":
                    raise pygame.error("there is no display")
                pygame.display.set_mode(picture.shape[1::-1], pygame.SCALED | pygame.RESIZABLE)
                pygame.display.set_caption("Arrows and space, or digits; Escape ends and saves")
        except pygame.error as error:
            raise ConfigError(f"cannot open a window to play in: {error}") from None
        pygame.surfarray.blit_array(pygame.display.get_surface(), picture.swapaxes(0, 1))
        pygame.display.flip()
