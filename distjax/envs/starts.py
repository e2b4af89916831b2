"""Human starts (Nair et al. 2015): games that begin where a recorded prefix of actions ends."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from distjax.config.errors import ConfigError
from distjax.config.games import find_game
from distjax.config.settings import MAX_COUNT, Config, EnvironmentSettings
from distjax.config.spec import Spec
from distjax.config.values import replace
from distjax.envs.catalogue import open_stream
from distjax.envs.stream import Stream, VectorStep

MAX_BYTES = 100_000_000
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]


class Start(msgspec.Struct, forbid_unknown_fields=True):
    """An environment's seed, the actions played from there, and the `checksum` of their frame."""

    seed: Count
    actions: list[Count]
    checksum: int | None = None


class Starts(msgspec.Struct, forbid_unknown_fields=True):
    """A file of starts. A seed gives the same game only under the same protocol."""

    env: str
    protocol: Literal["classic", "sticky"]
    starts: Annotated[list[Start], msgspec.Meta(min_length=1)]

    @classmethod
    def read(cls, file: str | os.PathLike) -> "Starts":
        path = Path(file).expanduser()
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES:,} bytes, too large for a file of starts")
        try:
            return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=cls)
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
        except msgspec.DecodeError as error:
            raise ConfigError(
                f"{path} is no file of starts from `distjax record`: {error}"
            ) from None

    def suited(self, config: Config) -> Config:
        """The settings under which these starts replay, if they are for this run's game."""
        ours = config.env, config.environment.protocol
        if (self.env, self.protocol) != ours:
            raise ConfigError(
                f"these starts are for --env {self.env} --environment.protocol {self.protocol}, "
                "and the weights play {} under {}".format(*ours)
            )
        return for_starts(config)

    @property
    def digest(self) -> str:
        """Equal for files that start the same games."""
        games = [(start.seed, start.actions) for start in self.starts]
        return f"{zlib.crc32(msgspec.json.encode([self.env, self.protocol, games])):08x}"


def for_starts(config: Config) -> Config:
    """Atari's two back ends begin a seed's game differently, so starts always use ale-py."""
    return replace(
        config,
        {"environment.backend": "ale"} if find_game(config.env) else {"environment.workers": 0},
    )


def checksum(frame: np.ndarray) -> int | None:
    """None for floats, whose last bits differ between machines."""
    return zlib.crc32(frame.tobytes()) if frame.ndim > 1 and frame.dtype == np.uint8 else None


class StartsStream(Stream):
    """One environment, each of whose episodes begins at the next start.

    A prefix counts towards the step limit, and not towards the score. Where frames are stacked, an
    episode shows the prefix's last few steps, whose actions are not the agent's, and pay nothing.
    """

    def __init__(
        self, env: str, settings: EnvironmentSettings, spec: Spec, starts: Iterator[Start]
    ) -> None:
        super().__init__(spec, 1)
        self._env, self._settings, self._starts = env, settings, starts
        self._inner: Stream | None = None
        self._ended, self._action = True, 0

    def _reset(self) -> VectorStep:
        self._close(stepping=False)
        self._start, self._played, self._ended = next(self._starts), 0, False
        if max(self._start.actions, default=0) >= self.spec.num_actions:
            raise ConfigError(
                f"a start has an action above {self._env}'s {self.spec.num_actions - 1}"
            )
        self._inner = open_stream(self._env, self._settings, [self._start.seed])
        step = self._checked(self._inner.reset())
        while self._played < len(self._start.actions) - (self.spec.stack - 1):
            step = self._step()
        return step._replace(first=np.ones(1, bool))

    def _send(self, actions: list[int]) -> None:
        self._action = actions[0]

    def _recv(self) -> VectorStep:
        return self._reset() if self._ended else self._step()

    def _step(self) -> VectorStep:
        assert self._inner is not None
        recorded = self._start.actions[self._played : self._played + 1]
        self._inner.send(recorded or [self._action])
        step, self._played = self._inner.recv(), self._played + 1
        self._ended, self.final_infos = (
            step.terminated[0] | step.truncated[0],
            self._inner.final_infos,
        )
        return self._checked(step)._replace(reward=np.zeros(1, np.float32)) if recorded else step

    def _checked(self, step: VectorStep) -> VectorStep:
        start = self._start
        is_last = self._played == len(start.actions) and start.checksum is not None
        if self._ended or (is_last and checksum(step.frame[0]) != start.checksum):
            outcome = "ends the game" if self._ended else "leads to another frame than was recorded"
            raise ConfigError(
                f"step {self._played:,} of the start with seed {start.seed} {outcome}: the step "
                f"limit is too low, or {self._env} is not as it was then"
            )
        return step

    def _close(self, stepping: bool) -> None:
        if self._inner is not None:
            self._inner.close()
