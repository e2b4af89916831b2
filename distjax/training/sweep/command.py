"""`distjax sweep`: checks every run, says what it will take, and starts what is not finished."""

import collections
import dataclasses
import json
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distjax.config.errors import RunError
from distjax.training import archive, claim
from distjax.training.display import count, gigabytes
from distjax.training.run import Run
from distjax.training.sweep import local, own_code, probe, slurm
from distjax.training.sweep.file import SweepFile, read_sweep
from distjax.training.sweep.tasks import Entry, entries, tasks

RECORD = "sweep.json"


def sweep(
    file: str | os.PathLike,
    out: str | os.PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    dry_run: bool = False,
    status: bool = False,
    here: bool = False,
    jobs: int | None = None,
    say: Callable[[str], None] = print,
) -> list[Run]:
    """Runs or submits a sweep file's unfinished runs, and returns all its runs.

    Args:
        settings: Replace the file's own, in every run.
        dry_run: Check everything and say what would be done.
        status: Only show each run's state.
        here: Run on this machine although the file has a `[slurm]` table.
        jobs: How many processes may run at once.
    """
    content, out = read_sweep(Path(file), settings or {}), Path(out).expanduser().absolute()
    if not (out / RECORD).exists():
        claim.check_holds_only(out, RECORD + archive.UNFINISHED)
    runs = entries(content, out)
    submitted = any(entry.note("slurm").exists() for entry in runs)
    queued = slurm.queued_jobs() if submitted else frozenset()
    todo = [entry for entry in runs if entry.state(queued) in ("waiting", "stopped", "failed")]
    code = _note_changed_code(runs, out, say)
    if status or dry_run:
        say(_table(runs, queued))
    if todo and not status:
        say(_disk_needed(todo, content, out))
    if not (status or dry_run):
        if content.slurm is not None and not here and todo:
            slurm.check_available()
        out.mkdir(parents=True, exist_ok=True)
        archive.write_json(out / RECORD, {"own_code": code})
        for entry in runs if content.drop_replay else ():
            if entry.state() == "finished":
                entry.job.run.drop_replay()
        if content.slurm is None or here or not todo:
            _run_here(todo, runs, content, jobs, queued, say)
        else:
            options = content.slurm | ({"jobs": jobs} if jobs else {})
            arrays = slurm.submit(list(tasks(todo, content)), options, out)
            say(f"submitted {len(todo)} runs as Slurm job {', '.join(arrays)}; --status shows them")
    return [Run(entry.job.run) for entry in runs]


def _run_here(
    todo: list[Entry],
    runs: list[Entry],
    content: SweepFile,
    jobs: int | None,
    queued: frozenset[str],
    say: Callable[[str], None],
) -> None:
    if todo:
        local.run_here(list(tasks(todo, content)), jobs, say)
    say(_table(runs, queued))
    if failed := [entry.label for entry in todo if entry.state() != "finished"]:
        raise RunError(f"{len(failed)} of {len(runs)} runs did not finish: {', '.join(failed)}")


def _note_changed_code(runs: list[Entry], out: Path, say: Callable[[str], None]) -> dict[str, str]:
    """Says which of the user's modules have changed, and returns their hashes as first seen."""
    now = own_code.fingerprints(entry.job.config for entry in runs)
    first = json.loads((out / RECORD).read_bytes())["own_code"] if (out / RECORD).exists() else {}
    for module in now:
        if first.get(module, now[module]) != now[module]:
            say(f"{module} has changed since this sweep began: earlier runs used other code")
    return now | first


def _disk_needed(todo: list[Entry], content: SweepFile, out: Path) -> str:
    """Also the last check: the step of each kind of run is traced, in a child process."""

    def kind(entry: Entry) -> Any:
        spec = dataclasses.replace(entry.job.spec, num_actions=0)
        return entry.variant.name, spec, entry.job.config.head

    # The game with most actions stands for those that differ in nothing else.
    widest = {kind(e): e.job.config for e in sorted(todo, key=lambda e: e.job.spec.num_actions)}
    sizes = dict(zip(widest, probe.state_sizes(list(widest.values())), strict=True))
    learners, replays = 0.0, []
    for entry in todo:
        config, (learner, replay) = entry.job.config, sizes[kind(entry)]
        filled = min(1, config.frames / config.frames_per_step / config.replay.capacity)
        learners += learner * (2.5 + len(config.checkpoint.snapshots) / 4)
        replays.append(2 * replay * filled)
    # While it saves, a process holds a third checkpoint.
    saving = max(replays) / 2
    free = shutil.disk_usage(next(p for p in (out, *out.parents) if p.exists())).free
    replay_need = f"{gigabytes(sum(replays))} for replays, {gigabytes(saving)} more during a save"
    if content.drop_replay:
        replay_need = f"{gigabytes(max(replays) + saving)} for the replays of each unfinished run"
    return (
        f"{len(todo)} runs to do. Disk, before compression: {gigabytes(learners)} for weights and "
        f"{replay_need}; {gigabytes(free)} is free"
    )


def _table(runs: list[Entry], queued: frozenset[str]) -> str:
    width = max(len(entry.label) for entry in runs)
    lines = [f"{'run':{width}}  {'state':8}  {'frames':>13}  last evaluation"]
    states = [entry.state(queued) for entry in runs]
    for entry, state in zip(runs, states, strict=True):
        run = entry.job.run
        frames = f"{count(run.progress().frames)}/{count(entry.job.config.frames)}"
        means = [row["mean"] for row in run.evaluations() if row["mean"] is not None]
        remark = f"{means[-1]:.1f}" if means else "-"
        if state == "failed":
            remark = entry.note("failed").read_text(encoding="utf-8")
        lines.append(f"{entry.label:{width}}  {state:8}  {frames:>13}  {remark}")
    totals = ", ".join(f"{n} {state}" for state, n in collections.Counter(states).items())
    return "\n".join([*lines, totals])
