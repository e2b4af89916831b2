"""The one training loop, for a pack of runs that share an engine."""

import contextlib
import signal
import time
from collections.abc import Sequence

import jax
import numpy as np

from distjax.config.errors import RunError
from distjax.training import hosts
from distjax.training.archive import Archive
from distjax.training.display import Display, count
from distjax.training.engine import Engine
from distjax.training.episodes import Scoreboard
from distjax.training.evaluation import Evaluator
from distjax.training.guards import Guard, Interrupted
from distjax.training.pipeline import Pipeline, open_training_stream
from distjax.training.plan import Job
from distjax.training.recorder import Recorder
from distjax.training.run import Run

LOG_SECONDS = 3.0
SHORTEST_CHECKPOINT_SECONDS = 30.0
SAVING_SHARE = 0.01
STEPS_BETWEEN_HOST_VOTES = 16


class Diverged(RunError):
    """Some runs of a pack met a loss that is not finite. All were saved first."""

    def __init__(self, message: str, runs: Sequence[Run] = ()) -> None:
        super().__init__(message)
        self.runs = runs


class _Abandoned(Exception):
    """A signal came during an evaluation."""


class Loop:
    """Steps the pipeline, and does what falls due by the frame count or by the wall clock."""

    def __init__(self, jobs: Sequence[Job], engine: Engine, guard: Guard, display: Display) -> None:
        self.engine, self.guard, self.display, self.config = engine, guard, display, jobs[0].config
        self.recorders = [Recorder(job, engine, i, guard.beat) for i, job in enumerate(jobs)]
        self.evaluator = Evaluator(engine.step.agent.model, self.config)

    def run(self, checkpoints: Sequence[Archive | None]) -> None:
        """Trains from these checkpoints, all of one moment, to the end or to a signal."""
        seeds = [recorder.job.config.seed for recorder in self.recorders]
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.guard.rest)
            self.guard.beat()
            self.engine.start(seeds)
            for recorder, checkpoint in zip(self.recorders, checkpoints, strict=True):
                cleanup.callback(recorder.close)
                recorder.open(checkpoint)
            start = self.recorders[0].progress
            stream = cleanup.enter_context(open_training_stream(self.config, seeds, start.clock))
            self.pipeline = Pipeline(self.engine, stream, start.clock)
            self._logged = self._saved = time.monotonic()
            self._save_seconds = 0.0
            try:
                self._train()
            except _Abandoned:
                self._save_and_stop(self.guard.stop)

    def _train(self) -> None:
        pipeline, config = self.pipeline, self.config
        scoreboard = Scoreboard(pipeline.stream.count)
        envs_per_run = pipeline.stream.count // len(self.recorders)
        next_event = 0
        while pipeline.frames < config.frames:
            if pipeline.frames >= next_event:
                next_event = self._snapshot_and_evaluate(final=False)
            for env, score, length in scoreboard.add(pipeline.advance()):
                row = {"frames": pipeline.frames, "score": score, "length": length}
                self.recorders[env // envs_per_run].episodes.append(row)
            self._mind_the_clock()
        self._snapshot_and_evaluate(final=True)
        self._checkpoint()

    def _mind_the_clock(self) -> None:
        self.guard.beat()
        now = time.monotonic()
        period = self.config.checkpoint.seconds or max(
            SHORTEST_CHECKPOINT_SECONDS, self._save_seconds / SAVING_SHARE
        )
        votes = self.guard.stop, now - self._saved >= period, now - self._logged >= LOG_SECONDS
        if self.config.devices.hosts > 1:
            if self.pipeline.clock % STEPS_BETWEEN_HOST_VOTES:
                return
            self.engine.wait()
            votes = tuple(map(max, *hosts.gather(votes)))
        stop, save, log = votes
        if stop:
            self._save_and_stop(stop)
        elif save:
            self._log()
            self._checkpoint()
        elif log:
            self._log()

    def _log(self) -> None:
        """Writes a row if there were steps since the last, and stops a run that has diverged."""
        pipeline, frames = self.pipeline, self.pipeline.frames
        new_frames = frames - self.recorders[0].progress.frames
        if not new_frames:
            return
        rows = self.engine.take_metrics()
        elapsed = self._tick()
        failed, new_steps = [], new_frames // self.config.frames_per_step
        for recorder, metrics in zip(self.recorders, rows, strict=True):
            progress, rate = recorder.progress, new_frames / elapsed
            progress.clock, progress.frames = pipeline.clock, frames
            if metrics.pop("dropped"):
                failed.append(recorder)
            row = {
                "frames": frames,
                "updates": pipeline.updates,
                "seconds": round(progress.seconds, 3),
                "frames_per_second": round(rate, 1),
            }
            recorder.log(row | {name: x for name, x in metrics.items() if name not in row})
            label, score = _label(recorder), recorder.recent_score
            warming = not pipeline.schedule.updates(pipeline.steps - new_steps)
            self.display.progress(label, frames, self.config.frames, rate, score, warming)
        if failed:
            self._stop_diverged(failed)

    def _tick(self) -> float:
        """Adds the time since the last tick to each run's own."""
        elapsed, self._logged = time.monotonic() - self._logged, time.monotonic()
        for recorder in self.recorders:
            recorder.progress.seconds += elapsed
        return elapsed

    def _snapshot_and_evaluate(self, final: bool) -> int:
        """Does what is due at this frame count, and returns the next count at which any is."""
        self._log()
        frames, snapshots = self.pipeline.frames, self.config.checkpoint.snapshots
        period = self.config.eval.period or self.config.frames
        for recorder in self.recorders:
            if any(recorder.progress.snapshot < at <= frames for at in snapshots):
                recorder.snapshot()
        due = [
            r for r in self.recorders if final or r.progress.evaluated < frames - frames % period
        ]
        # All are played before any is logged, so that an interrupt leaves the runs in step.
        weights = [self.engine.weights(recorder.member) for recorder in due]
        episodes = self.config.eval.final_episodes if final else self.config.eval.episodes
        device, results = self.engine.placement.devices[0], []
        with contextlib.suppress(_Abandoned):
            for recorder, params in zip(due, weights, strict=True):
                params, seed = jax.device_put(params, device), recorder.job.config.seed
                results.append(self.evaluator(params, episodes, seed, frames, self._check_signal))
        if any(hosts.gather(len(results) < len(due))):
            raise _Abandoned
        for recorder, params, result in zip(due, weights, results, strict=True):
            recorder.log_evaluation(result, params, final)
            self.display.say(
                f"{_label(recorder)}  {'final ' * final}evaluation at {count(frames)} frames: "
                f"mean {result.mean:.1f} over {episodes} episodes "
                f"({result.capped} met the cap, {result.seconds:.0f} s)"
            )
        self._tick()
        return min([frames - frames % period + period, *(at for at in snapshots if at > frames)])

    def _check_signal(self) -> None:
        self.guard.beat()
        if self.guard.stop:
            raise _Abandoned

    def _checkpoint(self) -> None:
        started = time.monotonic()
        for recorder in self.recorders:
            recorder.checkpoint()
        self._saved = time.monotonic()
        self._save_seconds = self._saved - started

    def _save_and_stop(self, signal_number: int) -> None:
        self._log()
        self._checkpoint()
        raise Interrupted(
            f"stopped and saved at {self.pipeline.frames:,} frames; the same command resumes",
            signal_number or signal.SIGTERM,
        )

    def _stop_diverged(self, failed: list[Recorder]) -> None:
        for recorder in self.recorders:
            # Bad updates were dropped, so only a faulty optimiser can have spoilt the weights.
            weights = jax.tree.leaves(self.engine.weights(recorder.member))
            if all(np.isfinite(leaf).all() for leaf in weights):
                recorder.checkpoint()
        runs = [recorder.job.run for recorder in failed]
        kept = ", ".join(str(run.path) for run in runs if run.checkpoints())
        raise Diverged(
            f"the loss or its gradient turned non-finite by frame {self.pipeline.frames:,}; "
            + (f"the last good weights are in {kept}" if kept else "no good weights were saved"),
            runs,
        )


def _label(recorder: Recorder) -> str:
    config = recorder.job.config
    return f"{config.name} {config.env} seed {config.seed}"
