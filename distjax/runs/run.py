"""A run folder, for reading. Needs no JAX, and imports nothing that the folder names."""

import dataclasses
import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from distjax.config.errors import ConfigError, RunError
from distjax.config.folders import CONFIG
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import from_json, own_parts, replace, with_chosen
from distjax.runs.archive import Archive, archives

FORMAT_VERSION = 3
LOGS = ("metrics", "episodes", "evaluations")
FROM_STARTS = "from-starts"
SET_ASIDE = "set-aside"
_NOT_SETTINGS = (
    "format_version", "spec", "versions", "chosen", "fingerprints", "observation_space", "saved",
    "first_horizon",
)  # fmt: skip

Row = dict[str, Any]


@dataclasses.dataclass
class Progress:
    """What a checkpoint records beside its arrays.

    Attributes:
        clock: Vector steps taken.
        evaluated: Frames at the last evaluation.
        snapshot: Frames at the last snapshot.
        finished: The final evaluation is done.
        reached: That evaluation's mean, if the run ended there for its `--stop.score`.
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
    reached: float | None = None
    log_sizes: dict[str, int] = dataclasses.field(default_factory=dict)

    def has_reached(self, score: float | None) -> bool:
        """Whether the run has ended with this `--stop.score`, or better."""
        return score is not None and self.reached is not None and self.reached >= score

    @property
    def best_part(self) -> str:
        """The part of the checkpoint that holds the weights of the best evaluation."""
        return "weights" if self.best_frames == self.frames else "best"


class Run(os.PathLike):
    """The settings, logs and checkpoints of one run, finished or not."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def exists(self) -> bool:
        """Whether the folder holds a run, sound or not. Other programs write `config.json` too."""
        record = self.path / CONFIG
        if not record.is_file():
            return False
        has_logs = all((self.path / f"{log}.jsonl").exists() for log in LOGS)
        return has_logs or all(key in record.read_bytes() for key in (b'"format_v', b'"recipe"'))

    @cached_property
    def record(self) -> Row:
        """The content of `config.json`, in today's format."""
        try:
            record = json.loads((self.path / CONFIG).read_bytes())
            version = record["format_version"]
        except (FileNotFoundError, NotADirectoryError):
            inside = next(self.path.glob(f"*/{CONFIG}"), None)
            hint = f"; one inside it is {inside.parent}" if inside else f": it has no {CONFIG}"
            raise ConfigError(f"{self.path} is not a run folder{hint}") from None
        except (ValueError, KeyError, TypeError):
            raise ConfigError(f"{self.path / CONFIG} is not the record of a distjax run") from None
        if version == 1:
            return self._from_format_1(record)
        if version not in (2, FORMAT_VERSION):  # format 3 only adds to format 2
            raise ConfigError(
                f"{self.path} has format version {version}, and this distjax reads up to "
                f"{FORMAT_VERSION}: upgrade distjax"
            )
        return record

    @cached_property
    def config(self) -> Config:
        """Every resolved setting. The user's own parts are names, and `out` is this folder."""
        config = replace(_settings(self.record), {"out": self.path})
        # Own parts count as chosen, so that resuming never imports one that only the folder names.
        return with_chosen(config, {"out", *self.record["chosen"], *own_parts(config)})

    @cached_property
    def spec(self) -> Spec:
        """The environment's observations and actions."""
        return Spec.from_json(self.record["spec"])

    def metrics(self) -> list[Row]:
        """The rows of `metrics.jsonl`."""
        return self._rows("metrics")

    def episodes(self) -> list[Row]:
        """The rows of `episodes.jsonl`."""
        return self._rows("episodes")

    def evaluations(self) -> list[Row]:
        """The rows of `evaluations.jsonl`."""
        return self._rows("evaluations")

    def evaluations_from_starts(self) -> list[Row]:
        """The rows of `from-starts.jsonl`, which `distjax eval --starts` writes."""
        return self._rows(FROM_STARTS)

    def checkpoints(self) -> list[Archive]:
        """Oldest first. One whose replay was deleted by hand is like one that was dropped."""
        return [
            checkpoint if (checkpoint.path / "replay").exists() else checkpoint.without("replay")
            for checkpoint in archives(self.path / "checkpoints")
        ]

    def snapshots(self) -> list[Archive]:
        """Oldest first."""
        return archives(self.path / "snapshots")

    def progress(self) -> Progress:
        """At the newest checkpoint."""
        checkpoints = self.checkpoints()
        return Progress(**checkpoints[-1].metadata) if checkpoints else Progress()

    def check_logs(self) -> None:
        """Refuses logs that have lost rows since the newest checkpoint counted their bytes."""
        sizes = self.progress().log_sizes
        for path in (self.path / f"{log}.jsonl" for log in LOGS):
            if (size := sizes.get(path.name)) and not _has_row_end_at(path, size):
                raise ConfigError(
                    f"{path} was cut short or edited: its checkpoint counts {size:,} bytes"
                )

    def drop_replay(self) -> None:
        """Frees the disk of a finished run's replay. It can then be loaded, but not extended."""
        if not self.progress().finished:
            raise RunError(f"{self.path} is not finished, and needs its replay to resume")
        checkpoints = self.checkpoints()
        if checkpoints[-1].has("replay") and not checkpoints[-1].is_intact():
            raise RunError(
                f"{checkpoints[-1].path} is damaged: `distjax train` needs the replay to mend it"
            )
        for checkpoint in checkpoints:
            checkpoint.drop("replay")

    def _rows(self, log: str) -> list[Row]:
        path = self.path / f"{log}.jsonl"
        # What follows the last newline is a row still being written.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        rows: list[Row] = []
        for number, line in enumerate(lines, 1):
            try:
                rows.append(json.loads(line))
                rows[-1]["frames"]
            except (ValueError, KeyError, TypeError):
                raise ConfigError(f"line {number} of {path} is damaged") from None
        return rows

    def _from_format_1(self, record: Row) -> Row:
        """Format 1 does not say what the user chose, what their code was, or whether it saved."""
        config = _settings(record)
        chosen = ["env", "seed", "environment.protocol"]
        chosen += ["horizon"] * ((config.horizon or 0) > config.frames)
        # Its first save was due after this many seconds, or at its end.
        seconds = config.checkpoint.seconds or 30
        try:
            saved = any(row["final"] for row in self.evaluations()) or any(
                row["seconds"] >= seconds for row in self.metrics()
            )
        except (ConfigError, KeyError):
            saved = True
        return record | {
            "chosen": chosen,
            "fingerprints": {},
            "observation_space": None,
            "first_horizon": config.horizon,
            "saved": saved,
        }


def _settings(record: Row) -> Config:
    return from_json({key: value for key, value in record.items() if key not in _NOT_SETTINGS})


def _has_row_end_at(path: Path, size: int) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        file.seek(size - 1)
        return file.read(1) == b"\n"
