"""Deciding whether, and from where, a configuration may train in a folder."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from distjax.config.errors import ConfigError
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import SETTINGS, flag, from_json, get, replace, to_json
from distjax.training import archive
from distjax.training.archive import Archive
from distjax.training.run import CONFIG, FORMAT_VERSION, Run

LOCK = ".lock"
# Settings that learning does not depend on, and that may therefore change when a run resumes.
_FREE = re.compile(
    r"frames|seeds|out|name|eval\..*|checkpoint\..*|devices\.(vmap|hosts|rank|coordinator)"
)
_PACKAGES = (
    "distjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "gymnasium",
    "ale-py", "envpool",
)  # fmt: skip


def folder_name(text: str) -> str:
    """A user's label as one plain component of a path."""
    return re.sub(r"[^\w.=+-]+", "_", text).lstrip(".") or "_"


def seed_configs(config: Config) -> list[Config]:
    """One configuration for each seed, each with its own folder."""
    label = folder_name(f"{config.name or config.recipe}-{config.env}")
    if config.seeds == 1:
        return [replace(config, {"out": config.out or f"runs/{label}-seed{config.seed}"})]
    parent = Path(config.out or f"runs/{label}").expanduser()
    check_holds_only(parent, r"seed-\d+")
    return [
        replace(config, {"seed": seed, "seeds": 1, "out": parent / f"seed-{seed}"})
        for seed in range(config.seed, config.seed + config.seeds)
    ]


def earlier_config(run: Run) -> Config | None:
    """The settings of the run in a folder, None if it is free, and an error if it is neither."""
    if (run.path / CONFIG).exists():
        return run.config
    check_holds_only(run.path, re.escape(CONFIG + archive.UNFINISHED))
    return None


def check_same_run(config: Config, spec: Spec, run: Run) -> None:
    """Refuses to resume with a change that would affect learning."""
    given = from_json(to_json(config))
    changed = [
        path
        for path in SETTINGS
        if get(given, path) != get(run.config, path) and not _FREE.fullmatch(path)
    ]
    if given.frames < run.config.frames:
        changed.append("frames")
    differences = [f"{flag(p)} was {get(run.config, p)}, now {get(given, p)}" for p in changed]
    if given.recipe != run.config.recipe:
        differences = [f"the recipe was {run.config.recipe}, now {given.recipe}"]
    elif given.env != run.config.env:
        differences = [f"--env was {run.config.env}, now {given.env}"]
    elif spec != run.spec:
        differences.append(f"the environment was {run.spec}, now {spec}")
    if differences:
        raise ConfigError(
            f"{run.path} holds another run ({'; '.join(differences)}): "
            "repeat its settings to resume it, or choose another --out"
        )


def is_finished(config: Config, run: Run) -> bool:
    """Whether the folder already holds all that `config` asks for, undamaged."""
    progress = run.progress()
    enough = progress.finished and progress.frames >= config.frames
    return enough and run.checkpoints()[-1].is_whole()


def resumable(run: Run) -> list[Archive]:
    """The whole checkpoints, oldest first. Refuses to start over where there were some."""
    whole = [checkpoint for checkpoint in run.checkpoints() if checkpoint.is_whole()]
    if whole and not whole[-1].has("replay"):
        raise ConfigError(f"{run.path} cannot go on, because its replay was dropped")
    if not whole and archive.numbered(run.path / "checkpoints"):
        raise ConfigError(
            f"every checkpoint in {run.path} is damaged: restore one from a backup, "
            "or delete its checkpoints folder to start again"
        )
    return [checkpoint for checkpoint in whole if checkpoint.has("replay")]


@contextlib.contextmanager
def lock(run: Run) -> Iterator[None]:
    """Holds the folder for this process. The system lets go of it however the process ends."""
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        held = _hold(run, wait=0.5)  # `is_locked` holds it for an instant
    except filelock.Timeout:
        raise ConfigError(f"another process is training in {run.path}") from None
    with held:
        yield


def is_locked(run: Run) -> bool:
    """Whether a process is training in the folder."""
    try:
        with _hold(run, wait=0) if (run.path / LOCK).exists() else contextlib.nullcontext():
            return False
    except filelock.Timeout:
        return True


def _hold(run: Run, wait: float) -> contextlib.AbstractContextManager:
    return filelock.FileLock(run.path / LOCK).acquire(timeout=wait)


def write_record(config: Config, spec: Spec, run: Run) -> None:
    """Writes `config.json`."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    about = {"spec": dataclasses.asdict(spec), "versions": versions}
    record = {"format_version": FORMAT_VERSION} | to_json(config) | about
    archive.write_json(run.path / CONFIG, record)


def check_holds_only(folder: Path, allowed: str) -> None:
    """Refuses an `--out` with anything in it whose name does not match `allowed`."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ConfigError(f"--out {folder}: {nearest} is a file")
    for entry in sorted(folder.glob("*")):
        if entry.name not in (LOCK, ".DS_Store") and not re.fullmatch(allowed, entry.name):
            raise ConfigError(
                f"--out {folder} holds something else ({entry.name}): choose a new or empty folder"
            )
