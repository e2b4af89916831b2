"""`distjax.record`: plays games, and cuts them off at random moments."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from distjax.config.build import configure
from distjax.config.errors import ConfigError, require_extra
from distjax.config.values import parse
from distjax.envs import env_seeds
from distjax.envs.starts import Start, Starts, for_starts
from distjax.policy.policy import load
from distjax.starts.players import Game, played_by, played_on_keyboard
from distjax.training.plan import resolve

MOST_STARTS, MOST_GAMES = 10_000, 10


def record(
    run: str | os.PathLike | None,
    out: str | os.PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    count: int = 100,
    seed: int = 0,
    weights: str | int = "final",
    allow_import: bool = False,
) -> int:
    """Writes a file of `count` starts, or fewer if fewer steps were played, and returns how many.

    A run plays up to ten games. With None, you play `settings["env"]` on the keyboard until you
    press Escape. The other arguments are those of `load`.
    """
    out, seed = Path(out).expanduser(), parse("seed", seed)
    if not 1 <= count <= MOST_STARTS:
        raise ConfigError(f"--count takes a whole number from 1 to {MOST_STARTS:,}, not {count}")
    if out.exists():  # scores from the old starts could not be repeated
        raise ConfigError(f"--out {out} exists: choose another name, or delete it first")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):  # found out before anyone plays
        raise ConfigError(f"--out {out}: its folder cannot be written to")
    seeds = env_seeds(seed, "eval", 0, MOST_STARTS)
    if run is not None:
        policy = load(run, settings, weights=weights, allow_import=allow_import)
        config = for_starts(policy.playing_config())
        games = [played_by(policy, config, x) for x in seeds[: min(count, MOST_GAMES)]]
    elif "env" in (settings or {}):
        require_extra("report", "pygame")
        config = for_starts(resolve(configure("dqn", settings)).config)
        games = played_on_keyboard(config, seeds)
    else:
        raise ConfigError("give a RUN to play, or an --env to play on the keyboard")
    starts = Starts(config.env, config.environment.protocol, _cut(games, count, seed))
    out.write_bytes(msgspec.json.encode(starts) + b"\n")
    return len(starts.starts)


def _cut(games: list[Game], count: int, seed: int) -> list[Start]:
    """Every moment at which the player had to act is equally likely."""
    moments = [(game, step) for game in games for step in range(len(game.actions))]
    if not moments:
        raise ConfigError("no step was played, so nothing is written")
    drawn = np.random.default_rng(seed).permutation(len(moments))[:count]
    chosen = (moments[index] for index in drawn)
    return [Start(game.seed, game.actions[:step], game.checksums[step]) for game, step in chosen]
