"""Where a configuration's runs and its data are kept."""

import json
import os
import re
from pathlib import Path
from typing import Any

from distjax.config.environment import short_name
from distjax.config.errors import ConfigError
from distjax.config.games import find_game
from distjax.config.parts import is_own
from distjax.config.settings import NO_ENV, Config

MINARI_METADATA = "metadata.json"
CONFIG = "config.json"
# Marks a folder as a sweep's, whose runs are in VARIANT/GAME/seed-N.
SWEEP_MARK = "sweep.json"
_SIZES_AND_UNITS = "hidden", "normalise_observations", "normalise_returns"


def folder_name(text: str) -> str:
    """A user's label as one plain component of a path."""
    return re.sub(r"[^\w.=+-]+", "_", text).lstrip(".") or "_"


def seed_folders(config: Config) -> dict[int, Path]:
    """The run folder of each seed."""
    label = folder_name(f"{config.name or config.recipe}-{short_name(config.env)}")
    label += "-offline" if config.data else ""  # or it could be the folder that holds the data
    if config.seeds == 1:
        return {config.seed: Path(config.out or f"runs/{label}-seed{config.seed}").expanduser()}
    parent = Path(config.out or f"runs/{label}").expanduser()
    seeds = range(config.seed, config.seed + config.seeds)
    return {seed: parent / f"seed-{seed}" for seed in seeds}


def has_begun(config: Config) -> bool:
    """Whether any of its runs has been launched before."""
    return any((folder / CONFIG).exists() for folder in seed_folders(config).values())


def find_data(name: str) -> Path:
    """The run folder, or the `data` folder of a Minari data set, given by its path or its id."""
    path = Path(name).expanduser()
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for folder in (path, path / "data", minari_root / name / "data"):
        if (folder / MINARI_METADATA).is_file() or (folder / CONFIG).is_file():
            return folder.resolve()
    inside = next(path.glob(f"*/{CONFIG}"), None)
    hint = f"one run inside it is {inside.parent}" if inside else "distjax downloads none"
    raise ConfigError(f"--data {name} is no run folder and no local Minari data set; {hint}")


def data_defaults(folder: Path, env: str | None) -> dict[str, Any]:
    """The settings that data bring: the environment that they came from, and its rules.

    `env` is the one that the user gave. Data may only name one that needs no code of the user's.
    """
    try:
        found = _from_run(folder) if (folder / CONFIG).is_file() else _from_minari(folder)
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"--data {folder} is damaged ({error!r})") from None
    if env is not None and not (find_game(found["env"]) and find_game(str(env))):
        found.pop("environment.protocol", None)
    if env is not None and env != found["env"]:
        found.pop("environment.kwargs", None)
    return found | ({"env": NO_ENV} if is_own(found["env"]) else {})


def init_defaults(folder: Path) -> dict[str, Any]:
    """The settings that give a network the sizes and the units of the weights in this run."""
    try:
        record = json.loads((folder / CONFIG).read_bytes())
        groups = {"network": _SIZES_AND_UNITS, "environment": ("stack", "flatten")}
        return {
            f"{group}.{name}": record[group].get(name, getattr(getattr(Config, group), name))
            for group, names in groups.items()
            for name in names
        }
    except (OSError, ValueError, KeyError, TypeError):
        return {}  # a run that has begun no longer needs the folder, and a new one is refused


def _from_run(folder: Path) -> dict[str, Any]:
    record = json.loads((folder / CONFIG).read_bytes())
    names = {"protocol", "clip_rewards", "max_steps", "kwargs", "keep_normalisers"}
    settings = {f"environment.{k}": x for k, x in record["environment"].items() if k in names}
    return {"env": record["env"]} | settings


def _from_minari(folder: Path) -> dict[str, Any]:
    metadata = json.loads((folder / MINARI_METADATA).read_bytes())
    entry = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    is_gymnasiums = str(entry.get("entry_point")).startswith("gymnasium.envs.")
    if not is_gymnasiums or entry["additional_wrappers"] or not _has_usual_arguments(entry):
        return {"env": NO_ENV}
    return {"env": entry["id"], "environment.max_steps": entry["max_episode_steps"]}


def _has_usual_arguments(entry: dict[str, Any]) -> bool:
    """Whether the environment's id alone gives the one that the data came from."""
    from gymnasium import registry

    arguments = {name: x for name, x in entry["kwargs"].items() if name != "render_mode"}
    return entry["id"] in registry and arguments == registry[entry["id"]].kwargs
