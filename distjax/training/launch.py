"""`distjax.train`: checks the runs against their folders, locks those, and trains."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import jax

from distjax.agents.fingerprint import part_fingerprints
from distjax.config.errors import ConfigError, RunError
from distjax.config.games import find_game
from distjax.config.settings import Config
from distjax.config.values import chosen, replace
from distjax.envs import CannotOpen
from distjax.machine import usable_cores
from distjax.runs import resuming, set_aside
from distjax.runs.archive import Archive, numbered
from distjax.runs.lock import lock
from distjax.runs.record import Job, amend_record, record_code
from distjax.runs.run import Run
from distjax.runtime import hosts
from distjax.runtime.allocator import keep_freed_memory
from distjax.runtime.cache import use_compilation_cache
from distjax.runtime.display import Display, gigabytes
from distjax.runtime.memory import plain_when_out_of_memory
from distjax.runtime.placement import wants_vmap
from distjax.runtime.signals import Guard
from distjax.training.callbacks import Callback
from distjax.training.cautions import cautions
from distjax.training.loop import Diverged, Loop
from distjax.training.packs import Pack, Packer
from distjax.training.plan import plan, seed_configs
from distjax.training.warm_start import check_warm_start


def train(
    config: Config | Sequence[Config],
    *,
    callback: Callback | None = None,
    quiet: bool = False,
    restart: bool = False,
    allow_code_change: bool = False,
) -> Any:
    """Trains, or resumes, or leaves a finished run as it is.

    Args:
        config: One, or a list. Runs that differ only in numbers, such as the step size, can be
            vmapped together as seeds are.
        callback: Called with an `Event` for each logged row and evaluation. It can stop the run.
        quiet: Print nothing. What bears on the results then comes as Python warnings.
        restart: Move the folder's run to `set-aside/N` inside it, and start over.
        allow_code_change: Take the user's changed parts or environment for the same experiment.

    Returns the `Run`, or a list of them for several seeds or configurations. Raises `ConfigError`
    before any long work, `Interrupted` once a signal has saved the run, an environment's own error
    once the run is saved, and otherwise `RunError`.
    """
    if not (callback is None or callable(callback)):
        raise ConfigError(f"callback must be a function of one distjax.Event, not {callback!r}")
    is_one_run = isinstance(config, Config) and config.seeds == 1
    configs = [config] if isinstance(config, Config) else list(config)
    if len({one.devices for one in configs}) != 1:
        raise ConfigError("train takes one configuration or more, with the same devices settings")
    keep_freed_memory()
    config = configs[0]
    hosts.connect(config.devices)
    if config.devices.coordinator == "auto":
        configs = [replace(one, {"devices.rank": jax.process_index()}) for one in configs]
    watched = "checkpoint.stall_seconds" in chosen(config)
    with Guard(config.checkpoint.stall_seconds if watched else None) as guard:
        use_compilation_cache()
        launch = _Launch(
            guard, Display(quiet, hosts.is_lead()), restart, allow_code_change, callback
        )
        jobs = [launch.plan(member) for one in configs for member in seed_configs(one)]
        if len({job.run.path.resolve() for job in jobs}) < len(jobs):
            raise ConfigError("two of these runs would share a folder: give each an out or a name")
        for note in (note for job in jobs for note in job.notes):
            launch.display.warn(note)
        unfinished = []
        for job in jobs:
            if not restart and resuming.is_finished(job):
                launch.leave_finished(job)
            else:
                unfinished.append(job)
        try:
            with plain_when_out_of_memory():
                launch.train(unfinished)
        except Exception as error:
            if restart and (isinstance(error, RunError) or hasattr(error, "__notes__")):
                error.add_note("to resume, leave out --restart")
            raise
    runs = [Run(job.run) for job in jobs]
    return runs[0] if is_one_run else runs


class _Launch:
    def __init__(
        self,
        guard: Guard,
        display: Display,
        restart: bool,
        allow_code_change: bool,
        callback: Callback | None,
    ) -> None:
        self.guard, self.display, self.callback = guard, display, callback
        self._ended: set[Path] = set()
        self.restart, self.allow_code_change = restart, allow_code_change

    def plan(self, config: Config) -> Job:
        job = plan(config, self.restart)
        job = job._replace(fingerprints=job.fingerprints | part_fingerprints(job.config, job.spec))
        self.guard.heartbeat()
        if job.run.exists() and not (self.restart or self.allow_code_change):
            job = job._replace(notes=(*job.notes, *resuming.check_same_code(job)))
        return job

    def leave_finished(self, job: Job) -> None:
        """Trains nothing. Updates the record if the run was planned longer, or has new code."""
        self.display.say(f"{job.run.path} is finished; a larger --frames extends it")
        was_longer = job.run.config.frames > job.config.frames
        if hosts.is_lead() and (self.allow_code_change or was_longer):
            with lock(job.run.path):
                amend_record(job.run, frames=job.config.frames, horizon=job.config.horizon)
                if self.allow_code_change:
                    record_code(job)

    def train(self, jobs: list[Job]) -> None:
        """Seeds are independent: when one stops or diverges, the others resume without it."""
        failures = []
        while jobs:
            try:
                self._train(jobs)
            except Diverged as error:
                failures.append(str(error))
                self._ended |= {run.path for run in error.runs}
            except CannotOpen:
                if len(jobs) == 1 or not wants_vmap(jobs[0].config.devices):
                    raise
                # The simulator has too few copies for all seeds at once, so they take turns.
                in_turn = {"devices.vmap": False}
                jobs = [job._replace(config=replace(job.config, in_turn)) for job in jobs]
            self.guard.another_failed = self.restart = False
            jobs = [job for job in jobs if job.run.path not in self._ended]
        if failures:
            raise RunError("; ".join(failures))

    def _train(self, jobs: list[Job]) -> None:
        packer = Packer(jobs)
        for job in jobs:
            if job.config.init and (self.restart or not job.run.checkpoints()):
                check_warm_start(job.config, job.spec)
        hosts.barrier()
        with contextlib.ExitStack() as held:
            for job in jobs if hosts.is_lead() else ():
                held.enter_context(lock(job.run.path))
            for job in jobs if hosts.is_lead() else ():
                self._prepare_folder(job._replace(run=Run(job.run)))
            hosts.barrier()
            queues = packer.queues(jobs, self.guard.heartbeat)
            self._announce(jobs, packer, queues)
            self.guard.catch_signals()
            self.guard.unwatch()
            held.enter_context(self.display)
            self._run_side_by_side(queues)

    def _prepare_folder(self, job: Job) -> None:
        if self.restart:
            if folder := set_aside.entire_run(job.run):
                self.display.say(f"the earlier run is now in {folder}")
        elif job.run.exists():  # another process may have come and gone since the plan was made
            resuming.check_same_settings(job)
            if not self.allow_code_change:
                resuming.check_same_code(job)

    def _run_side_by_side(self, queues: list[list[Pack]]) -> None:
        """One thread for each queue. When one fails, the others save and stop."""

        def run(queue: list[Pack]) -> None:
            for starts, learner in queue:
                for job, checkpoint in starts:
                    self.display.say(_starting_from(job, checkpoint))
                jobs, checkpoints = zip(*starts, strict=True)
                loop = Loop(jobs, learner, self.guard, self.display, self.callback)
                try:
                    loop.run(checkpoints)
                finally:
                    self._ended |= loop.ended_runs()
                    learner.release()

        if len(queues) == 1:
            return run(queues[0])
        with ThreadPoolExecutor(len(queues)) as pool:
            for future in as_completed([pool.submit(run, queue) for queue in queues]):
                if future.exception():
                    self.guard.another_failed = True
                    future.result()

    def _announce(self, jobs: list[Job], packer: Packer, queues: list[list[Pack]]) -> None:
        config, device = jobs[0].config, queues[0][0].learner.placement.device
        protocol = config.environment.protocol if find_game(config.env) else "the environment's own"
        at_once = min(len(jobs), packer.at_once * len(queues))
        turns = f", {at_once} of {len(jobs)} seeds at a time" if at_once < len(jobs) else ""
        store = "rollout" if config.rollout.steps else "replay"
        source = f" from {config.data}" if config.data else ""
        self.display.say(
            f"{config.name} on {config.env}{source}: "
            f"device {config.devices.count} × {device.device_kind}, "
            f"back end {config.environment.backend}, protocol {protocol}, memory "
            f"{gigabytes(packer.budget.replay)} for the {store} of {gigabytes(packer.budget.free)} "
            f"free, CPU cores {usable_cores()}{turns}"
        )
        for job in jobs:
            for caution in cautions(job.config, job.chosen):
                self.display.warn(caution)


def _starting_from(job: Job, checkpoint: Archive | None) -> str:
    if checkpoint is None:
        return f"writing to {job.run.path}"
    newest = numbered(job.run.path / "checkpoints")[-1]
    passed_over = "" if newest == checkpoint.path else f"; {newest} is damaged or out of step"
    return f"resuming {job.run.path} at {checkpoint.metadata['frames']:,} frames{passed_over}"
