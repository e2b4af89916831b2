"""The one training loop, for a pack of runs that share a learner."""

import contextlib
import itertools
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from distjax.config.errors import RunError
from distjax.config.games import find_game
from distjax.config.settings import NO_ENV
from distjax.envs import CannotOpen
from distjax.runs.archive import Archive
from distjax.runs.record import Job
from distjax.runs.run import Run
from distjax.runtime import hosts
from distjax.runtime.display import Display
from distjax.runtime.signals import Guard, Interrupted
from distjax.training.callbacks import Callback
from distjax.training.drivers import open_driver
from distjax.training.drivers.base import Driver
from distjax.training.drivers.offline import load_dataset
from distjax.training.evaluation.examiner import Abandoned, Examiner
from distjax.training.learner import Learner
from distjax.training.recorder import CannotSave, Recorder
from distjax.training.warm_start import warm_start

LOG_SECONDS = 3.0
SHORTEST_CHECKPOINT_SECONDS = 30.0
SAVING_SHARE = 0.01
STEPS_BETWEEN_HOST_VOTES = 16


class Diverged(RunError):
    """Some runs of a pack met a loss that is not finite. All were saved first."""

    def __init__(self, message: str, runs: Sequence[Run] = ()) -> None:
        super().__init__(message)
        self.runs = runs


class Loop:
    """Steps the driver, and evaluates, logs and saves between vector steps."""

    driver: Driver

    def __init__(
        self,
        jobs: Sequence[Job],
        learner: Learner,
        guard: Guard,
        display: Display,
        callback: Callback | None = None,
    ) -> None:
        self.learner, self.guard, self.display, self.config = (
            learner,
            guard,
            display,
            jobs[0].config,
        )
        self.seeds = [job.config.seed for job in jobs]
        self.recorders = [
            Recorder(job, learner, i, guard.heartbeat, callback) for i, job in enumerate(jobs)
        ]
        self.examiner = Examiner(self.recorders, learner, guard, display)
        self._environments = contextlib.ExitStack()

    def run(self, checkpoints: Sequence[Archive | None]) -> None:
        """Trains from these checkpoints, which are all at one step, until a run ends or a signal.

        If one run of several is stopped early, the others are saved and left unfinished.
        """
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.guard.unwatch)
            self.guard.heartbeat()
            self.learner.start(self.seeds)
            if self.config.init and checkpoints[0] is None and (note := warm_start(self.learner)):
                self.display.warn(note)
            if self.config.data:
                load_dataset(self.learner, self.guard.heartbeat)
            for recorder, checkpoint in zip(self.recorders, checkpoints, strict=True):
                cleanup.callback(recorder.close)
                if folder := recorder.open(checkpoint):
                    self.display.say(f"what had been written since is now in {folder}")
            cleanup.enter_context(self._environments)
            cleanup.callback(self.examiner.close)
            self._open_driver(self.recorders[0].progress.clock)
            self._logged = self._saved = time.monotonic()
            self._save_seconds = 0.0
            cleanup.enter_context(self.guard.on_stall(self._save_if_environment_hangs))
            try:
                self._train()
            except Abandoned:
                self._save_and_stop(self.guard.stop)
            except (Interrupted, Diverged, CannotSave):
                raise
            except (Exception, SystemExit) as error:
                self._save_after(error)
                raise

    def ended_runs(self) -> set[Path]:
        """Those that need no more training in this launch."""
        config, runs = self.config, set()
        for recorder in self.recorders:
            progress = recorder.progress
            is_done = progress.frames >= config.frames or progress.has_reached(config.stop.score)
            if progress.finished and (is_done or recorder.told_to_stop):
                runs.add(recorder.job.run.path)
        return runs

    def _open_driver(self, clock: int) -> None:
        self.driver = self._environments.enter_context(open_driver(self.learner, self.seeds, clock))

    def _train(self) -> None:
        envs_per_run, next_event = self.config.environment.count // self.config.devices.hosts, 0
        while self.driver.frames < self.config.frames:
            if self.driver.frames >= next_event:
                next_event = self._snapshot_and_evaluate(final=False)
                if any(x.progress.has_reached(self.config.stop.score) for x in self.recorders):
                    return self._checkpoint()
            for frames, episode in self.driver.advance(min(next_event, self.config.frames)):
                self.recorders[episode.env // envs_per_run].add_episode(frames, episode)
            if self._log_save_or_stop():
                return self._end_early()
        self._snapshot_and_evaluate(final=True)
        return None

    def _end_early(self) -> None:
        """Gives the runs that the callback has stopped their final evaluation."""
        self._checkpoint()
        self.examiner.collect(wait=True)
        flags = [recorder.told_to_stop for recorder in self.recorders]
        stopped = list(itertools.compress(self.recorders, hosts.gather(flags)[0]))
        if self.config.env != NO_ENV:
            self._save_and_evaluate(stopped, final=True)
        for recorder in stopped:
            recorder.progress.finished = recorder.told_to_stop = True
            recorder.checkpoint()

    def _log_save_or_stop(self) -> bool:
        """Returns whether the callback has stopped a run."""
        self.guard.heartbeat()
        self.examiner.collect(wait=False)
        now = time.monotonic()
        period = self.config.checkpoint.seconds or max(
            SHORTEST_CHECKPOINT_SECONDS, self._save_seconds / SAVING_SHARE
        )
        # A run that resumed from a save in mid-evaluation would not have the weights to repeat it.
        save_is_due = now - self._saved >= period and not self.examiner.is_playing
        log_is_due = now - self._logged >= LOG_SECONDS
        votes: tuple[Any, ...] = (
            self.driver.failure is not None,
            self.guard.stop,
            save_is_due,
            log_is_due,
        )
        votes += (any(recorder.told_to_stop for recorder in self.recorders),)
        if self.config.devices.hosts > 1:
            is_last = self.driver.frames >= self.config.frames
            if self.driver.clock % STEPS_BETWEEN_HOST_VOTES and not is_last:
                return False
            self.learner.wait()
            votes = tuple(map(max, *hosts.gather(votes)))
        failed, stop, save, log, ended = votes
        if failed and not stop:  # a signal to the whole job also ends the environments' workers
            self.examiner.collect(wait=True)
            self._checkpoint()
            raise self.driver.failure or RunError("an environment failed on another host")
        if stop:
            self._save_and_stop(stop)
        elif save:
            self._checkpoint()
        elif log:
            self._log()
        return ended

    def _log(self) -> None:
        """Writes a row if there were steps since the last, and stops a run that has diverged."""
        driver, frames = self.driver, self.driver.frames
        new_frames = frames - self.recorders[0].progress.frames
        if not new_frames:
            return
        rows = self.learner.take_metrics()
        elapsed = self._count_seconds()
        failed, new_steps = [], new_frames // self.config.frames_per_step
        # Before the first update the rate is far too high to estimate the time left from.
        steady = self.learner.schedule.updates(driver.steps - new_steps) > 0
        phase = "" if steady else "learning" if driver.updates else "warming up"
        for recorder, metrics in zip(self.recorders, rows, strict=True):
            progress, rate = recorder.progress, new_frames / elapsed
            progress.clock, progress.frames, progress.finished = driver.clock, frames, False
            progress.reached = None
            if metrics.pop("dropped"):
                failed.append(recorder)
            row = {
                "frames": frames,
                "updates": driver.updates,
                "seconds": round(progress.seconds, 3),
                "frames_per_second": round(rate, 1),
            }
            recorder.log(row | {name: x for name, x in metrics.items() if name not in row})
        for recorder in self.recorders:
            label, score = recorder.label, recorder.recent_score
            self.display.progress(label, frames, self.config.frames, rate, score, phase)
        if failed:
            self._stop_diverged(failed)

    def _count_seconds(self) -> float:
        """Adds the seconds since the last call to each run's total, and returns them."""
        elapsed, self._logged = time.monotonic() - self._logged, time.monotonic()
        for recorder in self.recorders:
            recorder.progress.seconds += elapsed
        return elapsed

    def _snapshot_and_evaluate(self, final: bool) -> int:
        """Does what is due at this frame count, and returns the next count at which any is."""
        self._log()
        self.examiner.collect(wait=True)
        frames, snapshots = self.driver.frames, self.config.checkpoint.snapshots
        for recorder in self.recorders:
            if any(recorder.progress.snapshot < at <= frames for at in snapshots):
                recorder.snapshot()
        if due := self.examiner.due(frames, final):
            self._save_and_evaluate(due, final)
        elif final and self.config.env == NO_ENV:
            for recorder in self.recorders:
                recorder.progress.finished = True
                recorder.checkpoint()
        period = self.config.eval.period or self.config.frames
        return min([frames - frames % period + period, *(at for at in snapshots if at > frames)])

    def _save_and_evaluate(self, due: list[Recorder], final: bool) -> None:
        # A save comes first, in case the user's environment fails in the evaluation. Atari does
        # not fail there, and its replay is large, so it is saved only if that costs little.
        is_cheap = self._save_seconds <= SAVING_SHARE * (time.monotonic() - self._saved)
        saves = final or find_game(self.config.env) is None or all(hosts.gather(is_cheap))
        if saves:
            self._checkpoint()
        if final:
            self._environments.close()
        try:
            self.examiner.evaluate(due, final)
        except CannotOpen:
            if final:
                raise
            # A simulator that opens only once: training's games are cut, as on resuming.
            self._environments.close()
            self.examiner.evaluate(due, final)
            self._open_driver(self.driver.clock)
        self._count_seconds()
        if saves and not self.examiner.is_playing:
            for recorder in self.recorders:
                recorder.checkpoint()

    def _checkpoint(self) -> None:
        self._log()
        started = time.monotonic()
        for recorder in self.recorders:
            recorder.checkpoint()
        self._saved = time.monotonic()
        self._save_seconds = self._saved - started

    def _save_and_stop(self, signal_number: int) -> None:
        self._checkpoint()
        raise Interrupted(
            f"stopped and saved at {self.driver.frames:,} frames; the same command resumes",
            signal_number or signal.SIGTERM,
        )

    def _save_after(self, error: BaseException) -> None:
        """Tries to save, and notes on the error how far the saved run has come."""
        if self.config.devices.hosts == 1:  # the others cannot be told to join a save
            with contextlib.suppress(Exception):
                self._checkpoint()
        if frames := self.recorders[0].job.run.progress().frames:
            error.add_note(f"the run is saved at {frames:,} frames, and the same command resumes")

    def _save_if_environment_hangs(self) -> None:
        if self.config.devices.hosts == 1 and self.driver.freeze():
            self._checkpoint()

    def _stop_diverged(self, failed: list[Recorder]) -> None:
        for recorder in self.recorders:
            # Bad updates were dropped, so only a faulty optimiser can have spoilt the weights.
            weights = jax.tree.leaves(self.learner.weights(recorder.member))
            if all(np.isfinite(leaf).all() for leaf in weights):
                recorder.checkpoint()
        runs = [recorder.job.run for recorder in failed]
        kept = ", ".join(str(run.path) for run in runs if run.checkpoints())
        raise Diverged(
            f"the loss or its gradient turned non-finite by frame {self.driver.frames:,}; "
            + (f"the last good weights are in {kept}" if kept else "no good weights were saved"),
            runs,
        )
