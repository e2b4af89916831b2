"""`distjax sweep`: checks every run, says what it will take, and starts what is not finished."""

import collections
import dataclasses
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distjax.config.errors import ConfigError, RunError
from distjax.config.folders import SWEEP_MARK
from distjax.config.parts import BUILT_IN, is_own
from distjax.config.values import get
from distjax.runs import archive, claim, set_aside
from distjax.runs.lock import lock
from distjax.runs.record import record_code
from distjax.runs.run import Run
from distjax.runtime.display import count, gigabytes, score
from distjax.sweeps import local, probe, slurm
from distjax.sweeps.file import SweepFile, read_sweep
from distjax.sweeps.tasks import Entry, entries, tasks


def sweep(
    file: str | os.PathLike,
    out: str | os.PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    dry_run: bool = False,
    status: bool = False,
    here: bool = False,
    jobs: int | None = None,
    restart: bool = False,
    allow_code_change: bool = False,
    say: Callable[[str], None] = print,
) -> list[Run]:
    """Runs or submits a sweep file's unfinished runs, and returns all its runs.

    Args:
        settings: Replace the file's own, in every run.
        dry_run: Check everything and say what would be done.
        status: Only show each run's state.
        here: Run on this machine although the file has a `[slurm]` table.
        jobs: How many processes may run at once.
        restart: Set aside the runs that cannot be resumed, and start those over.
        allow_code_change: Take the user's changed parts or environments for the same experiment.
    """
    content, out = read_sweep(Path(file), settings or {}), Path(out).expanduser().absolute()
    if not (out / SWEEP_MARK).exists():
        claim.check_is_empty(out, SWEEP_MARK + archive.UNFINISHED)
    runs = entries(content, out)
    queued = _queued_jobs(runs)
    to_train = (
        () if status else {e.label for e in runs if e.refusal or not claim.says_finished(e.job)}
    )
    traced = _trace([entry for entry in runs if _has_own_parts(entry) or entry.label in to_train])
    runs = [_with_code_checked(entry, traced, allow_code_change, restart) for entry in runs]
    for note in dict.fromkeys(note for entry in runs for note in entry.job.notes):
        say(note)
    if status or dry_run:
        say(_table(runs, queued))
    if not status:
        if not restart:
            _raise_refusals(runs)
        if todo := [entry for entry in _todo(runs, queued) if _kind(entry) in traced]:
            say(_disk_needed(todo, traced, content, out))
    if not (status or dry_run):
        on_slurm = content.slurm is not None and not here
        if on_slurm and _todo(runs, queued):
            slurm.check_available()
        with lock(out, "another sweep is running"):
            archive.write_json(out / SWEEP_MARK, {"file": str(file)})
            queued = _queued_jobs(runs)  # another sweep may have ended since they were read
            runs = [_made_ready(entry, content, queued, allow_code_change) for entry in runs]
            todo = _todo(runs, queued)
            if on_slurm and todo:
                options = (content.slurm or {}) | ({"jobs": jobs} if jobs else {})
                ids = ", ".join(slurm.submit(list(tasks(todo, content)), options, out))
                say(f"submitted {len(todo)} runs as Slurm job {ids}; --status shows them")
            else:
                _run_here(todo, runs, content, jobs, queued, say)
    return [Run(entry.job.run) for entry in runs]


def _queued_jobs(runs: list[Entry]) -> frozenset[str]:
    submitted = any(entry.note("slurm").exists() for entry in runs)
    return slurm.queued_jobs() if submitted else frozenset()


def _todo(runs: list[Entry], queued: frozenset[str]) -> list[Entry]:
    return [e for e in runs if e.state(queued) in ("waiting", "stopped", "failed", "refused")]


def _has_own_parts(entry: Entry) -> bool:
    return any(is_own(get(entry.job.config, path)) for path in BUILT_IN)


def _kind(entry: Entry) -> Any:
    """Equal for Atari runs that differ in nothing but the game and the seed."""
    job = entry.job
    is_atari = job.config.environment.backend != "gymnasium"
    spec = dataclasses.replace(job.spec, num_actions=0) if is_atari else job.spec
    return entry.variant.name, spec, job.config.head, job.config.network


def _trace(runs: list[Entry]) -> dict[Any, probe.Traced]:
    """The step of each kind of run, on its game with the most actions."""
    widest = {_kind(e): e.job.config for e in sorted(runs, key=lambda e: e.job.spec.num_actions)}
    answers = probe.trace_agents(list(widest.values())) if widest else []
    return dict(zip(widest, answers, strict=True))


def _with_code_checked(
    entry: Entry, traced: dict[Any, probe.Traced], allow_code_change: bool, restart: bool
) -> Entry:
    parts = traced[_kind(entry)].fingerprints if _has_own_parts(entry) else {}
    job = entry.job._replace(fingerprints=entry.job.fingerprints | parts)
    try:
        if job.run.exists() and not entry.refusal:
            if not allow_code_change:
                job = job._replace(notes=(*job.notes, *claim.check_same_code(job)))
            if restart and entry.state() == "failed":
                claim.resumable(job.run)
    except claim.Occupied as refusal:
        return entry._replace(job=job, refusal=str(refusal))
    return entry._replace(job=job)


def _raise_refusals(runs: list[Entry]) -> None:
    if refusals := [entry.refusal for entry in runs if entry.refusal]:
        others = f" ({len(refusals) - 1} more are refused; --status lists them)"
        raise ConfigError(refusals[0] + others * (len(refusals) > 1))


def _made_ready(
    entry: Entry, content: SweepFile, queued: frozenset[str], allow_code_change: bool
) -> Entry:
    """Makes the changes to a run's folder that the user has asked for."""
    run, state = entry.job.run, entry.state(queued)
    if state == "refused":
        with lock(run.path):
            set_aside.whole_run(run)
    elif allow_code_change and state != "running" and run.exists():
        with lock(run.path):
            record_code(entry.job)
    if content.drop_replay and state == "finished":
        run.drop_replay()
    return entry._replace(refusal=None)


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


def _disk_needed(
    todo: list[Entry], traced: dict[Any, probe.Traced], content: SweepFile, out: Path
) -> str:
    learners, replays = 0.0, []
    for entry in todo:
        config, (learner, replay, _) = entry.job.config, traced[_kind(entry)]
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
        frames = f"{count(entry.job.run.progress().frames)}/{count(entry.job.config.frames)}"
        lines.append(f"{entry.label:{width}}  {state:8}  {frames:>13}  {_remark(entry, state)}")
    totals = ", ".join(f"{n} {state}" for state, n in collections.Counter(states).items())
    return "\n".join([*lines, totals])


def _remark(entry: Entry, state: str) -> str:
    if state == "failed":
        return entry.note("failed").read_text(encoding="utf-8")
    try:
        means = [row["mean"] for row in entry.job.run.evaluations() if row.get("mean") is not None]
    except ConfigError as error:
        return entry.refusal or str(error)
    return entry.refusal or (score(means[-1]) if means else "-")
