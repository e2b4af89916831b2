"""A sweep's runs, their state on disk, and the processes that train them."""

import collections
import hashlib
import itertools
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

from distjax.config import Config, ConfigError
from distjax.config.build import unchecked
from distjax.config.folders import folder_name
from distjax.config.values import TYPES, flag, replace, shown
from distjax.runs import resuming
from distjax.runs.lock import is_locked
from distjax.runs.record import Job
from distjax.runs.run import Run
from distjax.runtime.signals import STALLED_EXIT_CODE
from distjax.sweeps import ERROR_FILE_VARIABLE
from distjax.sweeps.file import SweepFile, Variant
from distjax.training.plan import plan

LOG_FOLDER = "logs"
MAX_NAME_BYTES = 255
COMPILED_PACK = 32
# Nobody watches a sweep, so a run that hangs is ended. The machine is usually to blame, so it is
# then tried again.
STALL_SECONDS, RETRIES_AFTER_A_STALL = 1800, 2


class Entry(NamedTuple):
    """One run of a sweep."""

    variant: Variant
    game: str | None  # None if the environment comes from the variant's data
    job: Job
    label: str  # its folder, relative to the sweep's
    refusal: str | None = None  # why the run in that folder cannot be resumed
    queued: bool = False  # on Slurm

    def file(self, suffix: str) -> Path:
        """Its output (`log`), Slurm job id (`slurm`), or cause of failure (`error`, `failed`)."""
        return self.job.run.path.parents[2] / LOG_FOLDER / f"{self.label}.{suffix}"

    def state(self) -> str:
        """running, refused, finished, queued, failed, stopped or waiting."""
        if is_locked(self.job.run.path):
            return "running"
        if self.refusal:
            return "refused"
        if resuming.says_finished(self.job):
            return "finished"
        if self.queued:
            return "queued"
        if self.file("failed").exists():
            return "failed"
        return "stopped" if self.job.run.progress().frames else "waiting"


def entries(sweep: SweepFile, out: Path) -> list[Entry]:
    """Every run, with its settings checked against its environment and its folder."""
    names = {variant.name for variant in sweep.variants}
    uses = collections.Counter(folder_name(name).lower() for name in names)
    folders = {x: _variant_folder(x, uses[folder_name(x).lower()] > 1, out) for x in names}
    found: dict[str, Entry] = {}
    games: list[str | None] = [*sweep.games] or [None]
    for variant, game, seed in itertools.product(sweep.variants, games, sweep.seeds):
        try:
            entry = _entry(variant, game, seed, out / folders[variant.name])
        except ConfigError as error:
            error.args = (f"{variant.name} on {game or variant.settings['data']}: {error}",)
            raise
        if found.setdefault(entry.label.lower(), entry).variant != variant:
            raise ConfigError(f"two variants would share {entry.label}: give each a name")
    return list(found.values())


def _variant_folder(name: str, clashes: bool, out: Path) -> str:
    """The name as a folder, with a hash if it is too long or another variant's would be the same.

    A variant that has begun keeps its folder when others are added to the file or taken from it.
    """
    plain, digest = folder_name(name), hashlib.sha256(name.encode()).hexdigest()[:8]
    hashed = f"{plain.encode()[: MAX_NAME_BYTES - 9].decode(errors='ignore')}-{digest}"
    if len(plain.encode()) > MAX_NAME_BYTES or (out / hashed).exists():
        return hashed
    begun = (run for run in map(Run, (out / plain).glob("*/seed-*")) if run.exists())
    return hashed if clashes and all(run.config.name != name for run in begun) else plain


def _entry(variant: Variant, game: str | None, seed: int, folder: Path) -> Entry:
    given = variant.settings | {"name": variant.name} | ({"env": game} if game else {})
    config = unchecked(variant.recipe, given)
    place = config.env + "-sticky" * (config.environment.protocol == "sticky")
    label = f"{folder.name}/{folder_name(place)}/seed-{seed}"
    config = replace(config, {"seed": seed, "out": folder.parent / label})
    try:
        return Entry(variant, game, plan(config), label)
    except resuming.Occupied as refusal:
        return Entry(variant, game, plan(config, restart=True), label, str(refusal))


@dataclass
class Task:
    """One `distjax train` process, for runs on one game that can share a compilation."""

    entries: list[Entry]
    drop_replay: bool

    def command(self) -> list[str]:
        first, *others = map(_arguments, _consecutive_seeds(self.entries, len(self.entries)))
        also = [f"--also={json.dumps(arguments)}" for arguments in others]
        return [sys.executable, "-m", "distjax", "train", *first, *also]

    def start(self, variables: Mapping[str, str]) -> subprocess.Popen:
        """Starts it in its own process group, so that only its parent tells it to stop."""
        log, error = self.entries[0].file("log"), self.entries[0].file("error")
        log.parent.mkdir(parents=True, exist_ok=True)
        for stale in (error, *(entry.file("failed") for entry in self.entries)):
            stale.unlink(missing_ok=True)
        with log.open("ab") as output:
            return subprocess.Popen(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **variables, ERROR_FILE_VARIABLE: str(error)},
                start_new_session=True,
            )

    def finish(self, exit_code: int) -> None:
        """Records why each unfinished run failed, unless the process was asked to stop."""
        log, error = self.entries[0].file("log"), self.entries[0].file("error")
        cause = error.read_text(encoding="utf-8", errors="replace") if error.exists() else ""
        error.unlink(missing_ok=True)
        if exit_code < 0:
            cause = f"killed by signal {-exit_code}"
        elif exit_code == STALLED_EXIT_CODE:
            cause = "it stopped making progress"
        message = f"{cause or f'it exited with status {exit_code}'} (see {log})"
        for entry in self.entries:
            if entry.state() == "finished":
                if self.drop_replay:
                    Run(entry.job.run).drop_replay()  # read afresh, now that it has trained
            elif not was_stopped(exit_code):
                entry.file("failed").write_text(message, encoding="utf-8")


def should_retry(exit_code: int, tries: int) -> bool:
    """Whether a process stalled, and has retries left."""
    return exit_code == STALLED_EXIT_CODE and tries <= RETRIES_AFTER_A_STALL


def was_stopped(exit_code: int) -> bool:
    """Whether a process ended because it was asked to."""
    return exit_code in (-signal.SIGTERM, 128 + signal.SIGTERM, 128 + signal.SIGINT)


def tasks(todo: list[Entry], sweep: SweepFile) -> list[Task]:
    """Groups runs, up to `sweep.pack` to a process.

    They are consecutive seeds of one variant and game. In a JAX environment they may also differ in
    their numbers, and are packed even unasked, since a run can be shorter than its compilation.
    """
    alike: dict[Any, list[Entry]] = {}
    for entry in todo:
        is_compiled = entry.job.config.environment.backend == "jax"
        alike.setdefault(_without_numbers(entry.job.config) if is_compiled else None, []).append(
            entry
        )
    groups = _consecutive_seeds(alike.pop(None, []), sweep.pack or 1)
    size = sweep.pack or COMPILED_PACK
    groups += [x[i : i + size] for x in alike.values() for i in range(0, len(x), size)]
    return [Task(group, sweep.drop_replay) for group in groups]


def _without_numbers(config: Config) -> str:
    paths = (path for path, kind in TYPES.items() if float not in (kind, *get_args(kind)))
    words = [shown(config, path) for path in paths if path not in ("seed", "out", "name")]
    return " ".join([config.recipe, *words])


def _consecutive_seeds(runs: list[Entry], most: int) -> list[list[Entry]]:
    groups: list[list[Entry]] = []
    next_seed = None
    for entry in runs:
        if entry.job.run.path != next_seed or len(groups[-1]) == most:
            groups.append([])
        groups[-1].append(entry)
        next_seed = entry.job.run.path.with_name(f"seed-{entry.job.config.seed + 1}")
    return groups


def _arguments(runs: list[Entry]) -> list[str]:
    """Those of `distjax train`, for consecutive seeds of one variant and game."""
    variant, game, job, *_ = runs[0]
    config, seeds = job.config, len(runs)
    settings = {"checkpoint.stall_seconds": STALL_SECONDS} | variant.settings
    if game:
        settings |= {"env": config.env, "environment.protocol": config.environment.protocol}
    out = job.run.path if seeds == 1 else job.run.path.parent
    settings |= {"name": variant.name, "seed": config.seed, "seeds": seeds, "out": out}
    flags = [
        f"{flag(path)}={' '.join(map(str, value)) if isinstance(value, list) else value}"
        for path, value in settings.items()
    ]
    return [variant.recipe, *flags]
