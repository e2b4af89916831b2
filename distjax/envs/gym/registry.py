"""Finds a name in Gymnasium's registry, or says what is wrong with it."""

import re

import gymnasium
from gymnasium.envs.registration import EnvSpec

from distjax.config.errors import ConfigError, unknown
from distjax.config.games import ATARI_57, find_game, spelt_title
from distjax.config.parts import import_module


def find_entry(name: str) -> tuple[str, EnvSpec]:
    """The canonical form of `Name-v0` or `module:Name-v0`, and its entry in the registry.

    Letter case is free, and a name without a version means the newest.
    """
    module, colon, wanted = name.strip().rpartition(":")
    if colon:
        import_module(module)
    # ale-py registers its games when it is imported; those entries follow no Atari protocol.
    entries = {key: entry for key, entry in gymnasium.registry.items() if not _is_raw_atari(entry)}
    matches = [
        entry
        for key, entry in entries.items()
        if wanted.lower() in (key.lower(), _without_version(key).lower())
    ]
    if not matches:
        raise _refusal(name, wanted, list(entries))
    entry = entries.get(wanted) or max(matches, key=lambda match: match.version or 0)
    return module + colon + entry.id, entry


def _is_raw_atari(entry: EnvSpec) -> bool:
    return str(entry.entry_point).startswith("ale_py.") and not entry.additional_wrappers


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
