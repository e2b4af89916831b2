"""Everything that one run writes to its folder while it trains."""

import collections
import contextlib
import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from distjax.config.errors import RunError
from distjax.networks.network import Params
from distjax.training import archive, hosts
from distjax.training.archive import Archive
from distjax.training.checkpoint import restore_state, save_state
from distjax.training.claim import write_record
from distjax.training.engine import Engine
from distjax.training.evaluation import Evaluation
from distjax.training.logs import Logs
from distjax.training.plan import Job
from distjax.training.run import Progress, Row
from distjax.training.storage import load_tree, save_tree

CHECKPOINTS_KEPT = 2
RECENT_EPISODES = 20


class Recorder:
    """The run at place `member` of an engine. Every host has one; only the lead's has logs."""

    def __init__(self, job: Job, engine: Engine, member: int, on_step: Callable[[], None]) -> None:
        self.job, self.engine, self.member, self._on_step = job, engine, member, on_step
        self.progress = Progress()
        self.episodes: list[Row] = []
        self._recent_scores: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._best: Params | None = None
        self._logs: Logs | None = None
        self._checkpoints = job.run.path / "checkpoints"
        self._snapshots = job.run.path / "snapshots"
        self._serial = 0

    @property
    def recent_score(self) -> float | None:
        return statistics.fmean(self._recent_scores) if self._recent_scores else None

    def open(self, checkpoint: Archive | None) -> None:
        """Takes the engine and then the folder back to a checkpoint, or to the start."""
        if checkpoint is not None:
            restore_state(checkpoint.path, self.engine, self.member, self._on_step)
            self.progress = dataclasses.replace(Progress(**checkpoint.facts), finished=False)
            self._serial = int(checkpoint.path.name)
            if checkpoint.has("best"):
                self._best = load_tree(checkpoint.path / "best", self.engine.shapes.train.params)
        hosts.barrier()
        if hosts.is_lead():
            write_record(self.job.config, self.job.spec, self.job.run)
            _remove_after(self._checkpoints, self._serial)
            _remove_after(self._snapshots, self.progress.snapshot)
            self._logs = Logs(self.job.run.path, self.progress.log_sizes)

    def close(self) -> None:
        if self._logs:
            self._logs.close()

    def log(self, row: Row) -> None:
        """Writes a row of metrics, and every host's episodes since the last one."""
        episodes = [episode for part in hosts.gather(self.episodes) for episode in part]
        episodes.sort(key=lambda episode: episode["frames"])
        self.episodes = []
        self._recent_scores.extend(episode["score"] for episode in episodes)
        row = row | {"score": self.recent_score}
        if self._logs:
            self._logs.append("episodes", episodes)
            self._logs.append("metrics", [row])
            curves = {f"train/{name}": value for name, value in row.items() if name != "frames"}
            self._logs.plot(row["frames"], curves)

    def log_evaluation(self, evaluation: Evaluation, weights: Params, final: bool) -> None:
        """Writes an evaluation, and remembers the weights if it is the best so far."""
        progress, mean = self.progress, evaluation.mean
        progress.evaluated, progress.finished = progress.frames, final
        if math.isfinite(mean) and (progress.best_mean is None or mean >= progress.best_mean):
            progress.best_frames, progress.best_mean, self._best = progress.frames, mean, weights
        if self._logs:
            row = {"frames": progress.frames, "run_seconds": round(progress.seconds, 3)}
            self._logs.append(
                "evaluations", [row | {"mean": mean, "final": final} | evaluation._asdict()]
            )
            self._logs.plot(progress.frames, {"eval/score": mean})

    def snapshot(self) -> None:
        """Keeps the weights for good, with some states from the replay to probe them on."""
        self.progress.snapshot = frames = self.progress.frames
        probes = self._draw_probes()
        with self._archive(self._snapshots / f"{frames:012}", {"frames": frames}) as draft:
            save_tree(draft / "weights", self.engine.weights(self.member))
            if len(probes) and hosts.is_lead():
                np.save(draft / "probes.npy", probes)

    def checkpoint(self) -> None:
        """Saves this moment, and deletes all but the checkpoint before it."""
        if self._logs:
            self.progress.log_sizes = self._logs.sizes()
        self._serial += 1
        path = self._checkpoints / f"{self._serial:06}"
        with self._archive(path, dataclasses.asdict(self.progress)) as draft:
            save_state(draft, self.engine, self.member, self._on_step)
            if self._best is not None:
                save_tree(draft / "best", self._best)
        if hosts.is_lead():
            for old in archive.numbered(self._checkpoints)[:-CHECKPOINTS_KEPT]:
                archive.remove(old)

    def _draw_probes(self) -> np.ndarray:
        engine, config = self.engine, self.job.config
        shards = config.devices.count
        size = math.ceil(config.checkpoint.probes / shards) * shards

        def draw(state: Any) -> Any:
            return engine.step.replay.sample(state, jax.random.PRNGKey(0), size)

        lifted = jax.jit(engine.placement.lift(draw), out_shardings=engine.placement.whole)
        sample, index = (
            jax.device_get(lifted(engine.state.replay)),
            engine.placement.index(self.member),
        )
        return sample.batch.observation[index][sample.probabilities[index] > 0]

    @contextlib.contextmanager
    def _archive(self, path: Path, facts: dict[str, Any]) -> Iterator[Path]:
        try:
            yield archive.draft_of(path)
            if hosts.is_lead():
                archive.seal(path, facts)
        except (OSError, ValueError) as error:  # Orbax reports a full disk as a ValueError
            archive.remove_drafts(path.parent)
            full = "No space left" in str(error)
            cause = "no space left on the disk" if full else str(error).partition("\n")[0][:200]
            raise RunError(
                f"cannot save {path}: {cause}; the same command resumes from the last checkpoint"
            ) from error
        hosts.barrier()


def _remove_after(parent: Path, number: int) -> None:
    archive.remove_drafts(parent)
    for path in archive.numbered(parent):
        if int(path.name) > number:
            archive.remove(path)
