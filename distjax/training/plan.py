"""From a configuration to the runs that it stands for, with every default resolved. No JAX."""

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

from distjax.config.build import checked, normalised, with_head_sizes, with_image_defaults
from distjax.config.checks import check_effect, check_mix
from distjax.config.errors import ConfigError
from distjax.config.folders import SWEEP_MARK, seed_folders
from distjax.config.games import find_game
from distjax.config.settings import MAX_COUNT, NO_ENV, Config
from distjax.config.spec import Spec
from distjax.config.values import (
    SETTINGS,
    chosen,
    flag,
    from_json,
    get,
    replace,
    shown,
    to_json,
    with_chosen,
)
from distjax.envs import Description, canonical_name, describe
from distjax.experience.datasets import open_dataset
from distjax.runs import resuming
from distjax.runs.record import Job
from distjax.runs.run import Run

_PER_LAUNCH = {path for path, rules in SETTINGS.items() if rules.per_launch}
# These values leave the choice to distjax, and a run keeps the one that was made for it.
_AUTOMATIC = {
    "horizon": None,
    "name": None,
    "environment.backend": "auto",
    "environment.masks": "auto",
}


class Resolved(NamedTuple):
    """Settings with nothing left open, and their environment."""

    config: Config
    spec: Spec
    description: Description


def resolve(config: Config) -> Resolved:
    """Fills in what depends on the environment: its back end, its cap, the defaults for images."""
    config = with_head_sizes(checked(config))
    description = (
        _describe_data(config) if config.data else describe(config.env, config.environment)
    )
    config = with_image_defaults(config, description.spec)
    config = dataclasses.replace(
        config,
        env=description.env,
        environment=dataclasses.replace(description.settings, count=config.environment.count),
        horizon=config.horizon or config.frames,
        name=config.name or config.recipe,
    )
    check_mix(config)
    most = MAX_COUNT * config.environment.count * config.frames_per_step
    if config.frames > most:
        raise ConfigError(f"--frames can be at most {most:,} with this --environment.count")
    return Resolved(config, description.spec, description)


def _describe_data(config: Config) -> Description:
    """The environment to evaluate in, which must fit the data, or else that of the data alone."""
    data, name = open_dataset(str(config.data)), f"--data {config.data}"
    if data.rows < 2:
        raise ConfigError(f"{name} holds no transition")
    if data.clipped_rewards and not config.environment.clip_rewards:
        raise ConfigError(f"{name} has only clipped rewards: set --environment.clip-rewards true")
    if config.env == NO_ENV:
        return Description(NO_ENV, config.environment, data.spec, None, data.observation_space)
    as_stored: Any = {
        "masks": "on" if data.spec.masked else "off",
        "flatten": all(part.kind != "image" for part in data.spec.inputs),
        "stack": data.spec.stack,
    }
    settings = config.environment
    settings = settings if find_game(config.env) else dataclasses.replace(settings, **as_stored)
    found = describe(config.env, settings)
    if found.spec != data.spec:
        raise ConfigError(f"{name} has {data.spec}, and --env {found.env} has {found.spec}")
    return found


def seed_configs(config: Config) -> list[Config]:
    """One configuration for each seed, each with its own folder."""
    folders = seed_folders(config := normalised(config))
    parent = folders[config.seed].parent
    if config.seeds > 1 and not any(Run(path).exists() for path in parent.glob("seed-*")):
        resuming.check_is_empty(parent, *(path.name for path in parent.glob("seed-[0-9]*")))
    return [replace(config, {"seed": x, "seeds": 1, "out": out}) for x, out in folders.items()]


def plan(config: Config, restart: bool = False) -> Job:
    """Checks one seed's settings against its folder, which `restart` takes to be empty.

    It writes nothing. The fingerprints of the user's parts need JAX, and are left to the caller.
    """
    assert config.out is not None
    run, given = Run(config.out), chosen(config)
    given -= {path for path, value in _AUTOMATIC.items() if get(config, path) == value}
    # A copy of `Run.config` holds values for these that were meant for its own launch only.
    config = replace(config, dict.fromkeys({"horizon", "checkpoint.stall_seconds"} - given))
    if config.data and run.path.resolve() == Path(config.data):
        raise ConfigError(f"--out {run.path} holds the --data: choose another folder")
    if not run.exists():
        resuming.check_is_empty(run.path)
    if restart or not run.exists():
        if not restart and (sibling := _sibling(config, given, run)):
            config, notes = _with_folders_defaults(config, given, sibling)
            return _job(config, run, given, notes)
        job = _job(config, run, given)
        # In a `Config` built by hand every setting counts as given, so check only changed ones.
        check_effect(job.config, _altered(job.config, Config(), given))
        return job
    earlier = run.config
    if config.recipe != earlier.recipe:
        raise resuming.another_run(run, [f"the recipe was {earlier.recipe}, now {config.recipe}"])
    if _env_name(config) != earlier.env:
        raise resuming.another_run(run, [f"--env was {earlier.env}, now {config.env}"])
    config, notes = _with_folders_defaults(config, given, run)
    given |= chosen(earlier) & _AUTOMATIC.keys()
    job = _job(config, run, given, notes)._replace(first_horizon=run.record["first_horizon"])
    resuming.check_same_settings(job)
    check_effect(job.config, _altered(job.config, run.config, given & {"checkpoint.snapshots"}))
    resuming.check_intact(run)
    return job


def _job(config: Config, run: Run, given: set[str], notes: tuple[str, ...] = ()) -> Job:
    config, spec, found = resolve(config)
    fingerprints = {"env": found.fingerprint} if found.fingerprint else {}
    if config.data:
        fingerprints["data"] = open_dataset(config.data).fingerprint
    return Job(
        config,
        spec,
        run,
        frozenset(given - _PER_LAUNCH),
        fingerprints,
        found.observation_space,
        notes + ((found.note,) if found.note else ()),
        found.is_own,
    )


def _env_name(config: Config) -> str:
    return NO_ENV if config.env == NO_ENV else canonical_name(config.env, config.environment)


def _altered(config: Config, other: Config, paths: set[str]) -> list[str]:
    return [path for path in paths if get(config, path) != get(other, path)]


def _sibling(config: Config, given: set[str], run: Run) -> Run | None:
    """A run that the same command has begun: another seed, or in a sweep another Atari game."""
    if not re.fullmatch(r"seed-\d+", run.path.name):
        return None
    asked = from_json(to_json(replace(config, {"env": _env_name(config)})))
    folders, is_atari = run.path.parent.glob("seed-*"), find_game(asked.env)
    if is_atari and (run.path.parent.parent.parent / SWEEP_MARK).exists():
        folders = run.path.parent.parent.glob("*/seed-*")
    for other in map(Run, folders):
        with contextlib.suppress(ConfigError):
            paths = (given | chosen(other.config)) - {"env", "seed", "frames"}
            same_kind = other.config.env == asked.env or (is_atari and find_game(other.config.env))
            compared = {"recipe", *(paths - _PER_LAUNCH)}
            if same_kind and not _altered(asked, other.config, compared):
                return other
    return None


def _with_folders_defaults(
    config: Config, given: set[str], run: Run
) -> tuple[Config, tuple[str, ...]]:
    """Takes from the folder the settings that neither the first launch nor this one gave.

    A setting that only the earlier command chose has today's default. Leaving out a flag thus asks
    for another experiment, and does not bring back the result that the flag gave.
    """
    earlier = run.config
    kept: dict[str, Any] = {
        path: get(earlier, path)
        for path in SETTINGS
        if path not in (*given, *_PER_LAUNCH, "seed", "env")
        and (path in _AUTOMATIC or path not in chosen(earlier))
    }
    if (
        "horizon" not in given | chosen(earlier)
        and kept.get("frames", config.frames) != earlier.frames
    ):
        kept["horizon"] = None  # the schedules stretch with the run
    today = with_image_defaults(with_head_sizes(config), run.spec)
    outdated = [
        f"{flag(path)} {shown(earlier, path)}"
        for path, value in kept.items()
        if get(today, path) not in (value, None) and path not in _AUTOMATIC
    ]
    note = (
        f"{run.path} keeps settings that are not today's defaults ({', '.join(outdated)}); "
        + resuming.START_OVER
    )
    return with_chosen(replace(config, kept), SETTINGS), (note,) * bool(outdated)
