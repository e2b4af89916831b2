"""Where a configuration's runs are kept."""

import re
from pathlib import Path

from distjax.config.settings import Config

CONFIG = "config.json"
# Marks a folder as a sweep's, whose runs are in VARIANT/GAME/seed-N.
SWEEP_MARK = "sweep.json"


def folder_name(text: str) -> str:
    """A user's label as one plain component of a path."""
    return re.sub(r"[^\w.=+-]+", "_", text).lstrip(".") or "_"


def seed_folders(config: Config) -> dict[int, Path]:
    """The run folder of each seed."""
    label = folder_name(f"{config.name or config.recipe}-{config.env}")
    if config.seeds == 1:
        return {config.seed: Path(config.out or f"runs/{label}-seed{config.seed}").expanduser()}
    parent = Path(config.out or f"runs/{label}").expanduser()
    seeds = range(config.seed, config.seed + config.seeds)
    return {seed: parent / f"seed-{seed}" for seed in seeds}


def has_begun(config: Config) -> bool:
    """Whether any of its runs has been launched before."""
    return any((folder / CONFIG).exists() for folder in seed_folders(config).values())
