"""A run folder, for reading. Needs no JAX, and imports nothing that the folder names."""

import dataclasses
import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from distjax.config.errors import ConfigError, RunError
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import from_json
from distjax.training.archive import Archive, archives

FORMAT_VERSION = 1
CONFIG = "config.json"
LOGS = ("metrics", "episodes", "evaluations")
_NOT_SETTINGS = ("format_version", "spec", "versions")

Row = dict[str, Any]


@dataclasses.dataclass
class Progress:
    """What a checkpoint records beside its arrays.

    Attributes:
        clock: Vector steps taken.
        evaluated: Frames at the last evaluation.
        snapshot: Frames at the last snapshot.
        finished: The final evaluation is done.
        log_sizes: Bytes in each log at this moment.
    """

    clock: int = 0
    frames: int = 0
    seconds: float = 0.0
    evaluated: int = 0
    snapshot: int = -1
    best_frames: int | None = None
    best_mean: float | None = None
    finished: bool = False
    log_sizes: dict[str, int] = dataclasses.field(default_factory=dict)


class Run(os.PathLike):
    """The settings, logs and checkpoints of one run, finished or not."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @cached_property
    def record(self) -> Row:
        """The content of `config.json`."""
        try:
            record = json.loads((self.path / CONFIG).read_bytes())
            version = record["format_version"]
        except (FileNotFoundError, NotADirectoryError):
            inside = next(self.path.glob(f"*/{CONFIG}"), None)
            hint = f"; one inside it is {inside.parent}" if inside else f": it has no {CONFIG}"
            raise ConfigError(f"{self.path} is not a run folder{hint}") from None
        except (ValueError, KeyError, TypeError):
            raise ConfigError(f"{self.path / CONFIG} is not the record of a distjax run") from None
        if version != FORMAT_VERSION:
            raise ConfigError(
                f"{self.path} has format version {version}, and this distjax reads up to "
                f"{FORMAT_VERSION}: upgrade distjax"
            )
        return record

    @cached_property
    def config(self) -> Config:
        """Every resolved setting. The user's own parts are names."""
        return from_json({k: v for k, v in self.record.items() if k not in _NOT_SETTINGS})

    @cached_property
    def spec(self) -> Spec:
        """The environment's observations and actions."""
        fields: Row = {
            k: tuple(v) if isinstance(v, list) else v for k, v in self.record["spec"].items()
        }
        return Spec(**fields)

    def metrics(self) -> list[Row]:
        """The rows of `metrics.jsonl`."""
        return self._rows("metrics")

    def episodes(self) -> list[Row]:
        """The rows of `episodes.jsonl`."""
        return self._rows("episodes")

    def evaluations(self) -> list[Row]:
        """The rows of `evaluations.jsonl`."""
        return self._rows("evaluations")

    def checkpoints(self) -> list[Archive]:
        """Oldest first."""
        return archives(self.path / "checkpoints")

    def snapshots(self) -> list[Archive]:
        """Oldest first."""
        return archives(self.path / "snapshots")

    def progress(self) -> Progress:
        """At the newest checkpoint."""
        checkpoints = self.checkpoints()
        return Progress(**checkpoints[-1].facts) if checkpoints else Progress()

    def drop_replay(self) -> None:
        """Frees the disk of a finished run's replay. It can then be loaded, but not extended."""
        if not self.progress().finished:
            raise RunError(f"{self.path} is not finished, and needs its replay to resume")
        checkpoints = self.checkpoints()
        if checkpoints[-1].has("replay") and not checkpoints[-1].is_whole():
            raise RunError(
                f"{checkpoints[-1].path} is damaged: `distjax train` needs the replay to mend it"
            )
        for checkpoint in checkpoints:
            checkpoint.drop("replay")

    def _rows(self, log: str) -> list[Row]:
        path = self.path / f"{log}.jsonl"
        # What follows the last newline is a row still being written.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]
