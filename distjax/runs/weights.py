"""Finds the weights that a run folder holds."""

import warnings
from pathlib import Path

from distjax.config.errors import ConfigError
from distjax.config.values import parse
from distjax.runs.archive import numbered
from distjax.runs.run import Progress, Run


def find_weights(run: Run, which: str | int) -> tuple[Path, int]:
    """The folder of the `final` weights, the `best` or a snapshot's, and their frames."""
    if which not in ("final", "best"):
        return _find_snapshot(run, which)
    for checkpoint in reversed(run.checkpoints()):
        progress = Progress(**checkpoint.metadata)
        best = progress.best_part, progress.best_frames
        part, frames = best if which == "best" else ("weights", progress.frames)
        if frames is not None and checkpoint.is_intact(part):
            if checkpoint.path != numbered(run.path / "checkpoints")[-1]:
                message = f"the newest weights are damaged; using those in {checkpoint.path}"
                warnings.warn(message, stacklevel=3)
            return checkpoint.path / part, frames
    raise ConfigError(f"{run.path} has no {which} weights: none is saved yet, or all are damaged")


def _find_snapshot(run: Run, which: str | int) -> tuple[Path, int]:
    try:
        frames = parse("eval.period", which)  # any count of frames
    except ConfigError:
        raise ConfigError(f"--weights takes final, best or a frame count, not {which!r}") from None
    # A snapshot is taken at the first vector step at or past the count that was asked for.
    late = run.config.environment.count * run.config.frames_per_step
    for snapshot in run.snapshots():
        if 0 <= snapshot.metadata["frames"] - frames < late and snapshot.is_intact("weights"):
            return snapshot.path / "weights", snapshot.metadata["frames"]
    kept = ", ".join(str(snapshot.metadata["frames"]) for snapshot in run.snapshots()) or "none"
    raise ConfigError(f"{run.path} has no intact snapshot at {frames} frames; it has {kept}")
