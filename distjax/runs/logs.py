"""A run's JSON-lines logs and TensorBoard events, which can be cut back to a checkpoint."""

import contextlib
import json
import math
import os
import statistics
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from distjax.runs.archive import sync
from distjax.runs.run import FROM_STARTS, LOGS, Row, Run

EVENTS = "events.out.tfevents"


class Logs:
    """Opening them cuts each file to its size in `sizes`, so no row repeats after a resume."""

    def __init__(self, folder: Path, sizes: dict[str, int]) -> None:
        self._folder = folder.absolute()
        for path in self._files():
            if path.name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[path.name]:
                os.truncate(path, sizes[path.name])
        for log in LOGS:
            (self._folder / f"{log}.jsonl").touch()
        # SummaryWriter writes in a thread, which would hide a full disk and make `sizes` inexact.
        self._events = RecordWriter(str(self._folder / f"{EVENTS}.{time.time_ns()}.distjax"))
        self._write_event(Event(file_version="brain.Event:2"))

    def append(self, log: str, rows: list[Row]) -> None:
        """Adds rows to one of the JSON-lines logs."""
        text = "".join(json.dumps(_finite(row)) + "\n" for row in rows)
        path = self._folder / f"{log}.jsonl"
        size = path.stat().st_size
        try:
            with path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError:
            os.truncate(path, size)  # a partial row would corrupt the next one
            raise

    def plot(self, frames: int, scalars: dict[str, Any]) -> None:
        """Adds points to TensorBoard's curves."""
        values = [Summary.Value(tag=k, simple_value=v) for k, v in scalars.items() if v is not None]
        self._write_event(Event(step=frames, summary=Summary(value=values)))

    def sizes(self) -> dict[str, int]:
        """Waits until the files are on the disk, and returns the size of each."""
        for path in self._files():
            sync(path)
        return {path.name: path.stat().st_size for path in self._files()}

    def close(self) -> None:
        with contextlib.suppress(OSError):  # each event was flushed, so nothing is lost here
            self._events.close()

    def _write_event(self, event: Any) -> None:
        event.wall_time = time.time()
        self._events.write(event.SerializeToString())
        self._events.flush()

    def _files(self) -> list[Path]:
        logs = (self._folder / f"{log}.jsonl" for log in LOGS)
        return [path for path in logs if path.exists()] + list(self._folder.glob(f"{EVENTS}.*"))


def log_from_starts(run: Run, digest: str, frames: int, scores: list[float]) -> None:
    """Keeps an evaluation from a file of starts, apart from those of training."""
    seconds = max((row["seconds"] for row in run.metrics() if row["frames"] <= frames), default=0)
    row = {"frames": frames, "run_seconds": seconds, "starts": digest}
    row |= {"mean": statistics.fmean(scores), "scores": scores}
    with (run.path / f"{FROM_STARTS}.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(_finite(row)) + "\n")


def _finite(value: Any) -> Any:
    """Replaces NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
