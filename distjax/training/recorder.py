"""Everything that one run writes to its folder while it trains."""

import collections
import contextlib
import copy
import dataclasses
import errno
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distjax.config.errors import RunError
from distjax.networks.network import Params
from distjax.runs import archive, set_aside
from distjax.runs.archive import Archive
from distjax.runs.logs import Logs
from distjax.runs.record import Job, write_record
from distjax.runs.run import Progress, Row, Run
from distjax.runs.storage import load_tree, save_tree
from distjax.runtime import hosts
from distjax.runtime.checkpoint import Heartbeat, restore_ring, restore_state, save_ring, save_state
from distjax.training.callbacks import Callback, Event, asks_to_stop
from distjax.training.evaluation.evaluator import Evaluation
from distjax.training.evaluation.scoreboard import Episode, mean_by_name
from distjax.training.learner import Learner

CHECKPOINTS_KEPT = 2
RECENT_EPISODES = 20
INFO = "info/"


class CannotSave(RunError):
    """The disk did not take a row, a checkpoint or a snapshot."""


class Candidate(NamedTuple):
    """Weights that are to be evaluated, and their moment in the run."""

    weights: Params
    frames: int
    seconds: float
    final: bool


class Recorder:
    """Records run number `member` of a learner. Every host has one; only rank 0 writes logs.

    Attributes:
        told_to_stop: By the user's callback.
    """

    def __init__(
        self,
        job: Job,
        learner: Learner,
        member: int,
        heartbeat: Heartbeat,
        callback: Callback | None = None,
    ) -> None:
        self.job, self.learner, self.member, self._heartbeat = job, learner, member, heartbeat
        self.progress, self._callback, self.told_to_stop = Progress(), callback, False
        self.episodes: list[Row] = []
        self._recent_scores: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._best: Params | None = None
        self._logs: Logs | None = None
        self._checkpoints = job.run.path / "checkpoints"
        self._snapshots = job.run.path / "snapshots"
        self._serial = 0
        self._newest: Archive | None = None
        self._saved_progress = Progress()

    @property
    def label(self) -> str:
        config = self.job.config
        return f"{config.name} {config.env} seed {config.seed}"

    @property
    def recent_score(self) -> float | None:
        return statistics.fmean(self._recent_scores) if self._recent_scores else None

    def open(self, checkpoint: Archive | None) -> Path | None:
        """Takes the learner and then the folder back to a checkpoint, or to the start.

        Returns where the folder's later contents went, if it had any.
        """
        if checkpoint is not None:
            self.progress = Progress(**checkpoint.metadata)
            restore_state(checkpoint.path, self.learner, self.member, self.progress.clock)
            restore_ring(checkpoint.path, self.learner, self.member, self.job.spec, self._heartbeat)
            self._newest, self._saved_progress = checkpoint, Progress(**checkpoint.metadata)
            self._serial = int(checkpoint.path.name)
            if self.progress.best_frames is not None:
                best = checkpoint.path / self.progress.best_part
                self._best = load_tree(best, self.learner.weights(self.member))
        hosts.barrier()
        if not hosts.is_lead():
            return None
        write_record(self.job, saved=checkpoint is not None)
        folder = set_aside.after_checkpoint(self.job.run, self._serial, self.progress)
        self._logs = Logs(self.job.run.path, self.progress.log_sizes)
        return folder

    def close(self) -> None:
        if self._logs:
            self._logs.close()

    def log(self, row: Row) -> None:
        """Writes a row of metrics, and every host's episodes since the last one."""
        episodes = [episode for part in hosts.gather(self.episodes) for episode in part]
        episodes.sort(key=lambda episode: episode["frames"])
        self.episodes = []
        self._recent_scores.extend(episode["score"] for episode in episodes)
        infos = ({k: x for k, x in game.items() if k.startswith(INFO)} for game in episodes)
        row = row | {"score": self.recent_score} | mean_by_name(infos)
        if self._logs:
            curves = {f"train/{name}": value for name, value in row.items() if name != "frames"}
            with _writing(self.job.run.path):
                self._logs.append("episodes", episodes)
                self._logs.append("metrics", [row])
                self._logs.plot(row["frames"], curves)
            self._tell("metrics", row)

    def add_episode(self, frames: int, episode: Episode) -> None:
        """Keeps a training game for the next row."""
        row = {"frames": frames, "score": episode.score, "length": episode.length}
        self.episodes.append(row | {INFO + name: x for name, x in episode.info.items()})

    def candidate(self, final: bool) -> Candidate:
        """This moment's weights."""
        weights = self.learner.weights(self.member)
        return Candidate(weights, self.progress.frames, self.progress.seconds, final)

    def log_evaluation(self, evaluation: Evaluation, candidate: Candidate) -> None:
        """Writes an evaluation, and remembers the weights if it is the best so far."""
        weights, frames, seconds, final = candidate
        progress, mean = self.progress, evaluation.mean
        progress.evaluated, progress.finished = frames, final
        progress.reached = mean if final and self.has_reached(evaluation) else None
        if math.isfinite(mean) and (progress.best_mean is None or mean >= progress.best_mean):
            progress.best_frames, progress.best_mean, self._best = frames, mean, weights
        if self._logs:
            row = {"frames": frames, "run_seconds": round(seconds, 3), "mean": mean, "final": final}
            row |= {
                name: getattr(evaluation, name)
                for name in ("scores", "lengths", "capped", "seconds")
            }
            info = {INFO + name: x for name, x in evaluation.info.items()}
            with _writing(self.job.run.path):
                self._logs.append("evaluations", [row | info])
                self._logs.plot(
                    frames, {f"eval/{k}": x for k, x in ({"score": mean} | info).items()}
                )
            self._tell("evaluation", row | info)

    def has_reached(self, evaluation: Evaluation) -> bool:
        """Whether it is as good as `--stop.score` asks."""
        goal = self.job.config.stop.score
        return goal is not None and evaluation.mean >= goal

    def _tell(self, kind: Any, row: Row) -> None:
        if callback := self._callback:
            self._callback = None  # if it raises, the rows that saving logs do not call it again
            event = Event(kind, copy.deepcopy(row), Run(self.job.run), self.job.config.seed)
            self.told_to_stop |= asks_to_stop(callback, event)
            self._callback = callback

    def snapshot(self) -> None:
        """Keeps the weights for good, with some states from the replay to probe them on."""
        self.progress.snapshot = frames = self.progress.frames
        probes = self.learner.probes(self.member)
        path = self._snapshots / f"{frames:012}"
        with self._draft(path) as draft:
            save_tree(draft / "weights", self.learner.weights(self.member))
            if hosts.is_lead():
                if len(probes):
                    np.save(draft / "probes.npy", probes)
                archive.commit(path, {"frames": frames})

    def checkpoint(self) -> None:
        """Saves this moment, and deletes all but the checkpoint before it.

        If its arrays are saved already, as after an evaluation, only the manifest is written.
        """
        progress, saved = self.progress, self._saved_progress
        if self._logs:
            progress.log_sizes = self._logs.sizes()
        has_best = progress.best_frames in (saved.best_frames, progress.frames)
        if progress.clock != saved.clock or not has_best:
            self._save_arrays()
        elif self._newest is not None and hosts.is_lead():
            with _writing(self._newest.path):
                self._newest.write_metadata(dataclasses.asdict(progress))
        self._saved_progress = dataclasses.replace(progress)

    def _save_arrays(self) -> None:
        path = self._checkpoints / f"{self._serial + 1:06}"
        with self._draft(path) as draft:
            save_state(draft, self.learner, self.member)
            if not self.job.config.data:  # those frames are read from the data set again
                clock = self.progress.clock
                save_ring(draft, self.learner, self.member, self.job.spec, clock, self._heartbeat)
            if self._best is not None and self.progress.best_part == "best":
                save_tree(draft / "best", self._best)
            if hosts.is_lead():
                self._newest = archive.commit(path, dataclasses.asdict(self.progress))
        self._serial += 1
        if hosts.is_lead():
            if self._serial == 1:
                write_record(self.job, saved=True)
            for old in archive.numbered(self._checkpoints)[:-CHECKPOINTS_KEPT]:
                archive.remove(old)

    @contextlib.contextmanager
    def _draft(self, path: Path) -> Iterator[Path]:
        try:
            with _writing(path):
                yield archive.draft_of(path)
        except CannotSave:
            archive.remove_drafts(path.parent)
            raise
        hosts.barrier()


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "no space left on the disk" if error.errno == errno.ENOSPC else str(error)[:200]
        raise CannotSave(
            f"cannot save {path}: {cause}; the same command resumes from the last checkpoint"
        ) from error
