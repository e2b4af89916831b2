"""A sweep's runs, their state on disk, and the processes that train them."""

import itertools
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from distjax.config import ConfigError
from distjax.config.build import unchecked
from distjax.config.folders import folder_name
from distjax.config.values import flag, replace
from distjax.runs import claim
from distjax.runs.lock import is_locked
from distjax.runs.record import Job
from distjax.runs.run import Run
from distjax.runtime.signals import STALLED_EXIT_CODE
from distjax.sweeps.file import SweepFile, Variant
from distjax.training.plan import plan

LOG_FOLDER = "logs"
# Nobody watches a sweep, so a run that hangs is ended.
STALL_SECONDS, TRIES_AFTER_A_STALL = 1800, 2


class Entry(NamedTuple):
    """One run of a sweep.

    Attributes:
        label: Its folder, from the sweep's.
        refusal: Why the run in that folder cannot be resumed, if it cannot.
    """

    variant: Variant
    job: Job
    label: str
    refusal: str | None = None

    def note(self, kind: str) -> Path:
        """The file that holds this run's `failed` message, its `slurm` job or its `log`."""
        return self.job.run.path.parents[2] / LOG_FOLDER / f"{self.label}.{kind}"

    def state(self, queued: frozenset[str] = frozenset()) -> str:
        """running, refused, finished, queued, failed, stopped or waiting."""
        progress, job_id = self.job.run.progress(), self.note("slurm")
        if is_locked(self.job.run.path):
            return "running"
        if self.refusal:
            return "refused"
        if claim.says_finished(self.job):
            return "finished"
        if job_id.exists() and job_id.read_text() in queued:
            return "queued"
        if self.note("failed").exists():
            return "failed"
        return "stopped" if progress.frames else "waiting"


def entries(sweep: SweepFile, out: Path) -> list[Entry]:
    """Every run, with its settings checked against its environment and its folder."""
    found: dict[str, Entry] = {}
    for variant, game, seed in itertools.product(sweep.variants, sweep.games, sweep.seeds):
        try:
            entry = _entry(variant, game, seed, out)
        except ConfigError as error:
            error.args = (f"{variant.name} on {game}: {error}",)
            raise
        if found.setdefault(entry.label.lower(), entry).variant != variant:
            raise ConfigError(f"two variants would share {entry.label}: give each a name")
    return list(found.values())


def _entry(variant: Variant, game: str, seed: int, out: Path) -> Entry:
    config = unchecked(variant.recipe, variant.settings | {"env": game, "name": variant.name})
    place = config.env + "-sticky" * (config.environment.protocol == "sticky")
    label = f"{folder_name(variant.name)}/{folder_name(place)}/seed-{seed}"
    config = replace(config, {"seed": seed, "out": out / label})
    try:
        return Entry(variant, plan(config), label)
    except claim.Occupied as refusal:
        return Entry(variant, plan(config, restart=True), label, str(refusal))


@dataclass(frozen=True)
class Task:
    """One `distjax train` process, for consecutive seeds of one variant on one game."""

    entries: tuple[Entry, ...]
    drop_replay: bool

    def command(self) -> list[str]:
        variant, job, *_ = self.entries[0]
        config, seeds = job.config, len(self.entries)
        settings = {"checkpoint.stall_seconds": STALL_SECONDS} | variant.settings
        settings |= {
            "name": variant.name,
            "env": config.env,
            "environment.protocol": config.environment.protocol,
            "seed": config.seed,
            "seeds": seeds,
            "out": job.run.path if seeds == 1 else job.run.path.parent,
        }
        flags = [
            f"{flag(path)}={' '.join(map(str, value)) if isinstance(value, list) else value}"
            for path, value in settings.items()
        ]
        return [sys.executable, "-m", "distjax", "train", variant.recipe, *flags]

    def start(self, environment: Mapping[str, str] | None = None) -> subprocess.Popen:
        """Starts it in its own process group, so that only its parent tells it to stop."""
        log = self.entries[0].note("log")
        log.parent.mkdir(parents=True, exist_ok=True)
        for entry in self.entries:
            entry.note("failed").unlink(missing_ok=True)
        with log.open("ab") as output:
            return subprocess.Popen(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )

    def finish(self, exit_code: int) -> None:
        """Records how the process ended."""
        log = self.entries[0].note("log")
        lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines() or [""]
        cause = f"killed by signal {-exit_code}" if exit_code < 0 else lines[-1]
        cause = "it stopped making progress" if exit_code == STALLED_EXIT_CODE else cause
        for entry in self.entries:
            if entry.state() == "finished":
                if self.drop_replay:
                    Run(entry.job.run).drop_replay()
            elif not was_stopped(exit_code):
                message = f"{re.sub('^distjax: ', '', cause)} (see {log})"
                entry.note("failed").write_text(message, encoding="utf-8")


def deserves_another_try(exit_code: int, tries: int) -> bool:
    """A stall is the machine's doing more often than the run's."""
    return exit_code == STALLED_EXIT_CODE and tries <= TRIES_AFTER_A_STALL


def was_stopped(exit_code: int) -> bool:
    """Whether a process ended because it was asked to."""
    return exit_code in (-signal.SIGTERM, 128 + signal.SIGTERM, 128 + signal.SIGINT)


def tasks(todo: list[Entry], sweep: SweepFile) -> Iterator[Task]:
    """Packs neighbouring seeds into processes."""
    pack: list[Entry] = []
    for entry in todo:
        follows = pack and (pack[-1].job.run.path.parent, pack[-1].job.config.seed + 1) == (
            entry.job.run.path.parent,
            entry.job.config.seed,
        )
        if pack and (len(pack) == sweep.pack or not follows):
            yield Task(tuple(pack), sweep.drop_replay)
            pack = []
        pack.append(entry)
    if pack:
        yield Task(tuple(pack), sweep.drop_replay)
