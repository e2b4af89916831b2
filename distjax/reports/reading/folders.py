"""Reads distjax's run folders."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from distjax.config.errors import ConfigError
from distjax.config.settings import Config
from distjax.config.values import SETTINGS, get
from distjax.reports.curve import Curve, Series, plain_name, split_environment
from distjax.reports.notes import Notes, listed
from distjax.runs.run import Row, Run

_DRAWN_METRICS = re.compile(r"score|crossing_rate|sigma/\w+", re.ASCII)
POINTS_PER_METRIC = 200


def read_runs(
    paths: list[Path], notes: Notes, starts: Collection[str] | None = None
) -> list[Curve]:
    """A run that cannot be read is left out, with a note. `starts` are digests of such files."""
    curves = []
    for path in paths:
        try:
            curves.append(_read_run(Run(path), notes, starts))
        except (ValueError, KeyError, TypeError) as error:
            cause = error if isinstance(error, ConfigError) else f"{path} is damaged ({error!r})"
            notes.append(f"Left out: {cause}.")
    return curves


def _read_run(run: Run, notes: Notes, starts: Collection[str] | None) -> Curve:
    run.check_logs()
    config, rows, protocol = run.config, run.evaluations(), str(run.config.environment.protocol)
    if starts is not None:
        found = {x["frames"]: x for x in run.evaluations_from_starts() if x["starts"] in starts}
        rows, protocol = [found[frames] for frames in sorted(found)], f"{protocol}, human starts"
        if not rows:
            raise ConfigError(
                f"`distjax eval --starts` has not scored {run.path} from these starts"
            )
    if lost := [row["frames"] for row in rows if row["mean"] is None]:
        notes.append(f"Left out: {run.path} has no finite score at {listed(lost)} frames.")
    rows = [row for row in rows if row["mean"] is not None]
    points = [(_scheduled_frames(r, config), r["run_seconds"] / 3600, r["mean"]) for r in rows]
    if points and run.progress().has_reached(config.stop.score) and points[-1][0] < config.frames:
        notes.append(f"{run.path} reached its --stop.score early, and keeps that score to its end.")
        points.append((config.frames, *points[-1][1:]))
    settings = {path: get(config, path) for path, rules in SETTINGS.items() if not rules.incidental}
    # Each game has data of its own, which do not make its agent another.
    settings["data"] = config.data and config.data.replace(config.env, "*")
    settings["init"] = config.init and re.sub(
        r"seed-?\d+", "seed*", config.init.replace(config.env, "*")
    )
    # Extending a run moves its horizon, but it is still a seed of the same agent.
    settings["horizon"] = run.record["first_horizon"]
    module, game = split_environment(plain_name(config.env))
    return Curve(
        plain_name(config.name or config.recipe),
        game,
        str(config.seed),
        str(run.path),
        Series(*np.array(points, float).reshape(-1, 3).T),
        {"recipe": config.recipe, "protocol": protocol} | settings,
        finished=bool(rows) and max(rows[-1]["frames"], points[-1][0]) >= config.frames,
        metrics=_metrics(run.metrics()),
        fingerprints=run.record["fingerprints"],
        module=module,
    )


def _scheduled_frames(evaluation: Row, config: Config) -> int:
    """The frames at which an evaluation was due. It happens up to one stride later."""
    frames = evaluation["frames"]
    step = config.stride * config.environment.count * config.frames_per_step
    for due in (config.frames, frames - frames % (config.eval.period or config.frames)):
        if 0 <= frames - due < step:
            return due
    return frames


def _metrics(rows: list[Row]) -> dict[str, Series]:
    metrics = {}
    for name in filter(_DRAWN_METRICS.fullmatch, rows[-1] if rows else ()):
        known = [row for row in rows if row.get(name) is not None]
        points = np.array([(row["frames"], row["seconds"] / 3600, row[name]) for row in known])
        if known:
            bins = np.array_split(points, min(len(points), POINTS_PER_METRIC))
            metrics[name] = Series(*np.transpose([part.mean(axis=0) for part in bins]))
    return metrics
