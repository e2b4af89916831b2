"""Finds the entry from which an environment is made, or says what is wrong with its name."""

import importlib
import importlib.util
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from distjax.config.environment import EnvObject, is_instance
from distjax.config.errors import ConfigError, unknown
from distjax.config.games import ATARI_57, find_game, spelt_title
from distjax.config.parts import import_module
from distjax.envs.gym.making import UNREGISTERED, Copies

# Suites that are imported unasked, by how their ids begin. Any other needs `module:Name-v0`.
SUITES = {"minigrid-": "minigrid", "babyai-": "minigrid", "minatar/": "minatar"}


def find_entry(name: str, kwargs: Mapping[str, Any] | None = None) -> tuple[str, EnvSpec]:
    """The canonical form of a name, and its entry with these arguments added.

    A name is `Name-v0`, `module:Name-v0` or `module:factory`, or carries its object.
    """
    name, entry = _find(name)
    kwargs = dict(kwargs or {})
    limit = kwargs.pop("max_episode_steps", entry.max_episode_steps)
    if kwargs and isinstance(entry.entry_point, Copies):
        raise ConfigError(f"{name} is made already, so it takes no --environment.kwargs")
    return name, replace(entry, kwargs=entry.kwargs | kwargs, max_episode_steps=limit)


def _find(name: str) -> tuple[str, EnvSpec]:
    if isinstance(name, EnvObject):
        return name, _entry_of(name.source)
    if name.startswith("<"):
        raise ConfigError(f"{name} was given as an object and cannot be imported: pass it again")
    module, colon, wanted = name.strip().rpartition(":")
    source = getattr(import_module(module), wanted, None) if colon else None
    _register_suite(wanted)
    entry = _registered(wanted)
    if callable(source) or is_instance(source):
        is_registered = entry and entry.entry_point in (source, f"{module}:{wanted}")
        if not is_registered:
            return name.strip(), _entry_of(source)
    if entry is None:
        raise _refusal(name, wanted, list(_entries()))
    return module + colon + entry.id, entry


def _entry_of(source: Any) -> EnvSpec:
    return EnvSpec(UNREGISTERED, Copies(source) if is_instance(source) else source)


def _register_suite(wanted: str) -> None:
    for start, package in SUITES.items():
        if wanted.lower().startswith(start) and _registered(wanted) is None:
            if importlib.util.find_spec(package) is None:
                raise ConfigError(f"{wanted} needs its package: pip install {package}")
            importlib.import_module(package)
            if package == "minatar" and "MinAtar/Breakout-v1" not in gymnasium.registry:
                importlib.import_module("minatar.gym").register_envs()


def _entries() -> dict[str, EnvSpec]:
    return {key: entry for key, entry in gymnasium.registry.items() if not _is_raw_atari(entry)}


def _registered(wanted: str) -> EnvSpec | None:
    """Letter case is free, and a name without a version means the newest."""
    entries = _entries()
    matches = [
        entry
        for key, entry in entries.items()
        if wanted.lower() in (key.lower(), _without_version(key).lower())
    ]
    return entries.get(wanted) or max(matches, key=lambda x: x.version or 0, default=None)


def _is_raw_atari(entry: EnvSpec) -> bool:
    """ale-py registers its games when it is imported, and those entries follow no protocol."""
    if not str(entry.entry_point).startswith("ale_py.") or entry.additional_wrappers:
        return False
    game = str(entry.kwargs.get("game")).replace("_", "")
    is_ales_own = spelt_title(entry.id).removesuffix("ram") == game
    return is_ales_own or entry.kwargs.get("obs_type") != "ram"


def _without_version(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


def _refusal(name: str, wanted: str, registered: list[str]) -> ConfigError:
    stem = _without_version(wanted).lower()
    if versions := [key for key in registered if _without_version(key).lower() == stem]:
        return unknown("environment", wanted, versions)
    if game := find_game(wanted):
        return ConfigError(f"{name} would run without an Atari protocol; name it {game[0]}")

    from ale_py.roms import get_all_rom_ids

    titles = {rom.replace("_", "") for rom in get_all_rom_ids()}
    title = spelt_title(wanted)
    if title.endswith("ram") and title.removesuffix("ram") in titles:
        return ConfigError(f"{name} observes the console's RAM; Atari is played from pixels only")
    if title in titles and find_game(title) is None:
        return ConfigError(f"{name} is an Atari game, but not one of the 57 that are supported")
    if wanted in gymnasium.registry:
        return ConfigError(f"{name} would run without an Atari protocol; name one of the 57 games")
    # Affixes such as NoFrameskip-v4 would hide the near match with a game's name.
    if re.search(r"^ale/|noframeskip|deterministic", wanted.lower()):
        return unknown("Atari game", title, ATARI_57)
    return unknown("environment", wanted, [*ATARI_57, *registered])
