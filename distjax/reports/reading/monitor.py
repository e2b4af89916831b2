"""Reads Stable-Baselines3's monitor files: a `#{json}` line, then a row for each episode."""

import csv
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distjax.config.errors import ConfigError
from distjax.config.games import ATARI_57
from distjax.reports.curve import Curve, Series, plain_name, split_environment
from distjax.reports.notes import Notes, listed

SUFFIX = "monitor.csv"
UNNAMED = "unnamed environment"
# The windows of Stable-Baselines3's `ep_rew_mean`, and of a distjax run's training score.
EPISODES_IN_A_SCORE, EPISODES_IN_A_TRAINING_SCORE = 100, 20
MAX_POINTS = 1000
# dqn_1, dqn-seed1, seed-1 or 1. RL Zoo's --uuid adds a last part.
_NUMBERED = re.compile(r"(.*?)(?:^|[-_ ])(?:(?:seed|run)[-_= ]?)?(\d+(?:_[-\da-f]{36})?)", re.I)
_GYMNASIUM_ID = re.compile(r".+-v\d+")


class MonitorFile(NamedTuple):
    """`episodes` has a row for each: its return, its length, and the seconds since `start`."""

    env: str | None
    start: float
    episodes: np.ndarray


def is_monitor_file(path: Path) -> bool:
    """By its name, or by its first line if it was renamed."""
    if path.name.lower().endswith(SUFFIX):
        return True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return re.match(r'# ?\{.*"t_start"', file.readline(1000)) is not None


def read_monitors(paths: Iterable[Path], notes: Notes) -> list[Curve]:
    """The files of one folder are one run. One that cannot be read is left out, with a note."""
    folders = defaultdict(list)
    for path in {path.resolve(): path for path in paths}.values():
        folders[path.parent.resolve()].append(path)
    curves = []
    for folder, files in folders.items():
        try:
            curves.append(_read_run(folder, files, notes))
        except ConfigError as error:
            notes.append(f"Left out: {error}.")
    if curves:
        notes.append(
            f"The scores of {listed(curve.agent for curve in curves)} are not evaluations: each "
            f"is the mean of the last {EPISODES_IN_A_SCORE} training episodes in the monitor "
            "files, which include exploration and lag behind the policy."
        )
    if unnamed := [curve.source for curve in curves if curve.game == UNNAMED]:
        notes.append(
            f"The monitor files of {listed(unnamed)} name no environment: set env_id in their "
            "first line, or keep them in a folder such as dqn/Name-v0_1."
        )
    return curves


def _read_run(folder: Path, paths: list[Path], notes: Notes) -> Curve:
    files = [_read_file(path) for path in paths]
    if len(envs := sorted({file.env for file in files if file.env})) > 1:
        raise ConfigError(f"{folder} mixes {listed(envs)}: give each run a folder of its own")
    if not any(len(file.episodes) for file in files):
        raise ConfigError(f"no episode has ended yet in {listed(paths)}")
    if len(paths) > 1 and not all(path.name.split(".")[0].isdecimal() for path in paths):
        notes.append(
            f"{listed(path.name for path in paths)} in {folder} are taken to be one run's "
            "parallel environments. If they are not, give each a folder of its own."
        )
    source, env, seed = _names(folder, envs[0] if envs else None)
    start = min(file.start for file in files)
    episodes = np.concatenate(
        [file.episodes + np.array([0, 0, file.start - start]) for file in files]
    )
    returns, lengths, seconds = episodes[np.argsort(episodes[:, 2], kind="stable")].T
    game = split_environment(env)[1]
    lengths = lengths * (_frame_skip(env) if game in ATARI_57 else 1)
    each_episode = Series(np.cumsum(lengths), seconds / 3600, returns)
    return Curve(
        f"{plain_name(source.name)} (SB3)",
        game,
        seed,
        str(source),
        _moving_mean(each_episode, EPISODES_IN_A_SCORE),
        {"protocol": None},
        origin="SB3",
        metrics={"score": _moving_mean(each_episode, EPISODES_IN_A_TRAINING_SCORE)},
        unlogged_frames=len(files) * lengths.max(),
    )


def _names(folder: Path, env: str | None) -> tuple[Path, str, str]:
    """A path whose last part is the agent's name, the environment, and the seed."""
    seed = None
    for place in (folder, *folder.parents):
        name = place.name
        if seed is None and (numbered := _NUMBERED.fullmatch(name)):
            name, seed = numbered.groups()
        if _GYMNASIUM_ID.fullmatch(name) and env is None:
            env = plain_name(name).replace("ALE-", "ALE/")  # as RL Zoo spells it in a path
        elif name and name not in (env, env and env.replace("/", "-")):
            break
    return place.parent / (name or "monitor"), env or UNNAMED, seed or "0"


def _frame_skip(atari_id: str) -> int:
    """The monitor sits inside the Atari wrappers, so it counts the emulator's own steps."""
    if "NoFrameskip" in atari_id:
        return 1
    return 3 if re.search(r"(?<!Deterministic)-v[04]$", atari_id) else 4  # 3 is the mean of 2 to 4


def _moving_mean(episodes: Series, window: int) -> Series:
    """The mean of the last `window` values, at up to `MAX_POINTS` episodes including the last."""
    frames, hours, values = episodes
    assert hours is not None
    kept = np.unique(np.linspace(0, len(values) - 1, MAX_POINTS).round().astype(int))
    means = [values[max(0, last + 1 - window) : last + 1].mean() for last in kept]
    return Series(frames[kept], hours[kept], np.array(means))


def _read_file(path: Path) -> MonitorFile:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not text.strip():
            raise ConfigError("the file is empty")
        first, *lines = text.split("\n")
        return MonitorFile(*_header(first), _episodes(lines))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text") from None
    except (ConfigError, csv.Error, OSError) as error:
        raise ConfigError(f"{path}: {error}") from None


def _header(line: str) -> tuple[str | None, float]:
    try:
        header = json.loads(line.strip().removeprefix("#").rstrip(","))
        start, env = float(header["t_start"]), plain_name(str(header.get("env_id")))
    except (ValueError, KeyError, TypeError):
        raise ConfigError(
            'line 1 must be #{"t_start": ..., "env_id": ...}, as Stable-Baselines3 wrote it'
        ) from None
    # An environment that is not registered has the id null, or "None" in newer versions.
    return None if env in ("", "None") else env, start


def _episodes(lines: list[str]) -> np.ndarray:
    reader = csv.reader(lines, skipinitialspace=True)
    rows = (row for row in reader if "".join(row).strip())
    titles = [title.strip().lower() for title in next(rows, [])]
    if not {"r", "l", "t"} <= set(titles):
        raise ConfigError("line 2 must name the columns r,l,t, with commas between them")
    columns, episodes = [titles.index(title) for title in "rlt"], []
    for row in rows:
        try:
            score, length, seconds = (float(row[column]) for column in columns)
            is_sound = math.isfinite(score + seconds) and length >= 1 and length.is_integer()
        except (ValueError, IndexError):
            is_sound = False
        if is_sound and not any(row[len(titles) :]):
            episodes.append((score, length, seconds))
        elif reader.line_num < len(lines):  # a last line with no newline is still being written
            raise ConfigError(
                f"line {reader.line_num + 1} is not a finite return, a length and a time: "
                f"{','.join(row)[:60]!r}"
            )
    table = np.array(episodes).reshape(-1, 3)
    # A resumed run appends to the file, with a clock that starts again from zero.
    clock = table[:, 2]
    clock[1:] += np.cumsum(np.where(np.diff(clock) < 0, clock[:-1], 0))
    return table
