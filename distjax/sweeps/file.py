"""Reading a sweep file into variants, games, seeds and options."""

import itertools
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from distjax.config.build import unchecked
from distjax.config.environment import Kwargs
from distjax.config.errors import ConfigError, unknown
from distjax.config.games import games_named
from distjax.config.settings import REPLAYS, ROLLOUTS
from distjax.config.values import KWARGS, SETTINGS, flatten, merged, parse, truth

MAX_RUNS = 100_000
MAX_BYTES = 1 << 20
_SYNONYMS = {
    "recipe": "recipes", "game": "games", "env": "games", "envs": "games", "variant": "variants",
}  # fmt: skip
_KEYS = "recipes", "games", "seed", "seeds", "settings", "variants", "pack", "drop_replay", "slurm"
_SLURM_KEYS = "partition", "account", "gpus", "cpus", "memory_gb", "time", "setup", "jobs", "extra"


class Variant(NamedTuple):
    """An agent: its label, its recipe, and one value for each changed setting."""

    name: str
    recipe: str
    settings: dict[str, Any]


class SweepFile(NamedTuple):
    """Every variant runs on every game with every seed, `pack` seeds to a process."""

    variants: list[Variant]
    games: list[str]  # empty if each variant's data gives its environment
    seeds: list[int]
    pack: int | None
    drop_replay: bool
    slurm: dict[str, Any] | None


def read_sweep(path: Path, overrides: Mapping[str, Any]) -> SweepFile:
    """Reads a TOML file. `overrides` are settings that replace the file's own in every variant."""
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES:,} bytes, too large for a sweep file")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return _sweep(tomllib.loads(text), dict(overrides))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        # A curly quote or a no-break space is hard to see, so its line is shown with escapes.
        odd = re.search(r"^[^#\n]*[^\w\x00-\x7f].*", text, re.MULTILINE)
        where = f"; check {odd[0][:80]!a}" if odd else ""
        hint = 'it needs plain spaces, and straight quotes around names and counts such as "10M"'
        raise ConfigError(f"{path} is not TOML: {error}{where}; {hint}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _sweep(document: dict[str, Any], overrides: dict[str, Any]) -> SweepFile:
    top, shared = _keys_and_settings(document, _KEYS)
    if "env" in overrides:
        top["games"] = overrides.pop("env")
    if "seed" in top and "seeds" in top:
        raise ConfigError("give seed or seeds, not both")
    seeds = _seeds(overrides.pop("seeds", top.get("seeds", _as_list(top.get("seed", 0)))))
    games = [game for name in _names(top.get("games", ())) for game in games_named(name)]
    tables = [{"recipes": top["recipes"]}] if "recipes" in top else []
    tables += [_table("variants", table) for table in _as_list(top.get("variants", []))]
    variants: list[Variant] = []
    for table in tables:
        room = MAX_RUNS // ((len(games) or 1) * (len(seeds) or 1)) - len(variants)
        variants += _variants(table, shared, _settings(overrides), room)
    offline = all(variant.settings.get("data") for variant in variants)
    if not (variants and (games or offline) and seeds):
        missing = "recipes" if not variants else "seeds" if games or offline else "games"
        raise ConfigError(f'no {missing}: write, say, recipes = ["dqn"], games = "Pong", seeds = 3')
    common = {
        path for path, x in (shared | _settings(overrides)).items() if not isinstance(x, list)
    }
    return SweepFile(
        _with_their_own_kinds(variants, common),
        games,
        seeds,
        _integer("pack", top["pack"], least=1) if "pack" in top else None,
        truth("drop_replay", top.get("drop_replay", False)),
        _slurm(_table("slurm", top["slurm"])) if "slurm" in top else None,
    )


def _variants(
    table: dict[str, Any], shared: dict[str, Any], overrides: dict[str, Any], room: int
) -> list[Variant]:
    """One for each recipe and each combination of the settings that are lists."""
    top, own = _keys_and_settings(table, ("recipes", "settings"))
    recipes = _names(top.get("recipes", ()))
    if not recipes:
        raise ConfigError("every variant needs a recipe")
    settings = merged(merged(shared, own), overrides)
    if isinstance(settings.get(KWARGS), Mapping):  # each argument can be swept
        settings |= {f"{KWARGS}.{name}": x for name, x in settings.pop(KWARGS).items()}
    label = settings.pop("name", None)
    if isinstance(sums := settings.get("objective.terms"), list):
        settings["objective.terms"] = [" + ".join(map(str, _as_list(terms))) for terms in sums]
    grid = {path: values for path, values in settings.items() if isinstance(values, list)}
    grid.pop("checkpoint.snapshots", None)  # its one value is a list
    for path in (path for path, values in grid.items() if not values):
        raise ConfigError(f"{path} is an empty list")
    if len(recipes) * math.prod(map(len, grid.values())) > room:
        raise ConfigError(f"a sweep may have at most {MAX_RUNS:,} runs")
    variants = []
    for recipe, *values in itertools.product(recipes, *grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        words = [recipe.lower()] if label is None or len(recipes) > 1 else []
        words += [] if label is None else [str(label)]
        words += [_label(path, value) for path, value in chosen.items()]
        variants.append(Variant(" ".join(words), recipe, flatten(settings | chosen)))
    return variants


def _with_their_own_kinds(variants: list[Variant], common: set[str]) -> list[Variant]:
    """If some have a replay and others rollouts, a common setting goes only to those it fits."""

    def has_rollouts(variant: Variant) -> bool:
        own = {path: x for path, x in variant.settings.items() if path == "rollout.steps"}
        return bool(unchecked(variant.recipe, own).rollout.steps)

    needs = {True: REPLAYS, False: ROLLOUTS[0]}
    unfit = {kind: {x for x in common if need in SETTINGS[x].needs} for kind, need in needs.items()}
    if not any(unfit.values()) or len(set(kinds := list(map(has_rollouts, variants)))) < 2:
        return variants
    return [
        variant._replace(
            settings={k: x for k, x in variant.settings.items() if k not in unfit[kind]}
        )
        for variant, kind in zip(variants, kinds, strict=True)
    ]


def _label(path: str, value: Any) -> str:
    """A swept value in a variant's name: lower case, except for calls, terms and paths."""
    if path.startswith(KWARGS):
        return f"{path}={Kwargs.parse(value) if path == KWARGS else value}"
    if isinstance(value, list):
        value = ",".join(map(str, value))
    keeps_case = "(" in str(value) or path in ("objective.terms", "data", "init")
    return f"{path}={value if keeps_case else str(value).lower()}"


def _keys_and_settings(table: dict[str, Any], keys: Iterable[str]) -> tuple[dict, dict]:
    """The table's values for `keys`, and its settings, whether in `[settings]` or beside it."""
    own, rest = {}, {}
    groups = {path.partition(".")[0] for path in SETTINGS}
    for typed, value in table.items():
        key = _canonical_key(typed)
        if key in own:
            raise ConfigError(f"{key} is given twice")
        if key in keys:
            own[key] = value
        elif key in _KEYS or key.partition(".")[0] in groups:
            rest[typed] = value
        else:
            raise unknown("key", typed, [*keys, *SETTINGS])
    return own, merged(_settings(rest), _settings(_table("settings", own.get("settings", {}))))


def _canonical_key(typed: str) -> str:
    key = typed.strip().lower().replace("-", "_")
    return _SYNONYMS.get(key, key)


def _settings(table: Mapping[str, Any]) -> dict[str, Any]:
    for key in table:
        if _canonical_key(key) in _KEYS:
            raise ConfigError(f"{key} belongs at the top of the file, before any [table]")
    settings = flatten(table)
    if "out" in settings:
        raise ConfigError("out is not for the file: the sweep's --out holds all its runs")
    return settings


def _slurm(table: dict[str, Any]) -> dict[str, Any]:
    options = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key in options.keys() - set(_SLURM_KEYS):
        raise unknown("[slurm] key", key, _SLURM_KEYS)
    for key in options.keys() & {"gpus", "cpus", "memory_gb", "jobs"}:
        options[key] = _integer(key, options[key], least=0 if key == "gpus" else 1)
    options["setup"] = [str(line) for line in _as_list(options.get("setup", []))]
    options["extra"] = _table("slurm.extra", options.get("extra", {}))
    return options | {"time": _minutes(options.get("time", "24h"))}


def _minutes(limit: Any) -> int:
    """Minutes, `12h`, `2d`, `HH:MM:SS` or `D-HH:MM:SS`."""
    text = str(limit).strip().lower()
    if match := re.fullmatch(r"([1-9]\d*) ?(m|min|h|d|)", text):
        return int(match[1]) * {"h": 60, "d": 1440}.get(match[2], 1)
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return days * 1440 + hours * 60 + minutes + bool(seconds)
    raise ConfigError(f'[slurm] time takes minutes, "12h", "2d" or "1-12:00:00", not {limit!r}')


def _seeds(given: Any) -> list[int]:
    """The seeds, from a list of them or from their number."""
    if isinstance(given, list) or "," in str(given):
        return sorted({parse("seed", seed) for seed in _names(given)})
    return list(range(parse("seeds", given)))


def _names(given: Any) -> list[str]:
    words = (word.strip() for item in _as_list(given) for word in str(item).split(","))
    return list(dict.fromkeys(filter(None, words)))


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _table(key: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ConfigError(f"{key} must be a table, not {given!r}")
    return given


def _integer(key: str, given: Any, least: int) -> int:
    if not str(given).isdecimal() or int(given) < least:
        raise ConfigError(f"{key} takes a whole number from {least}, not {given!r}")
    return int(given)
