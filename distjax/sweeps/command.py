"""`distjax sweep`: checks every run, then starts those that are not finished."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distjax.config.errors import ConfigError, RunError
from distjax.config.folders import SWEEP_MARK
from distjax.runs import archive, resuming, set_aside
from distjax.runs.lock import lock
from distjax.runs.record import record_code
from distjax.runs.run import Run
from distjax.sweeps import local, slurm
from distjax.sweeps.checks import check_code, disk_needed, trace
from distjax.sweeps.file import read_sweep
from distjax.sweeps.status import status_table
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
        allow_code_change: Resume runs even if the user's own parts or environments have changed.
    """
    content, out = read_sweep(Path(file), settings or {}), Path(out).expanduser().absolute()
    if not (out / SWEEP_MARK).exists():
        resuming.check_is_empty(out, SWEEP_MARK + archive.UNFINISHED)
    runs = slurm.mark_queued(entries(content, out))
    results = [Run(entry.job.run) for entry in runs]

    traced = trace(runs, will_train=not status)
    runs = [check_code(entry, traced, allow_code_change, restart) for entry in runs]
    for note in dict.fromkeys(note for entry in runs for note in entry.job.notes):
        say(note)
    if status or dry_run:
        say(status_table(runs))
    if status:
        return results

    if not restart:
        _raise_refusals(runs)
    if estimate := disk_needed(_to_do(runs), traced, content.drop_replay, out):
        say(estimate)
    if dry_run:
        return results

    cluster = None if here else content.slurm
    if cluster and _to_do(runs):
        slurm.check_available()
    with lock(out, "another sweep is running"):
        archive.write_json(out / SWEEP_MARK, {"file": str(file)})
        runs = slurm.mark_queued(runs)  # another sweep may have submitted some in the meantime
        runs = [_prepare_folder(entry, content.drop_replay, allow_code_change) for entry in runs]
        todo = _to_do(runs)
        if cluster and todo:
            ids = slurm.submit(
                tasks(todo, content), cluster | ({"jobs": jobs} if jobs else {}), out
            )
            say(f"submitted {len(todo)} runs as Slurm job {', '.join(ids)}; --status shows them")
            return results
        if todo:
            local.run_here(tasks(todo, content), jobs, say)
        say(status_table(runs))
        if failed := [entry.label for entry in todo if entry.state() != "finished"]:
            raise RunError(f"{len(failed)} of {len(runs)} runs did not finish: {', '.join(failed)}")
    return results


def _to_do(runs: list[Entry]) -> list[Entry]:
    return [entry for entry in runs if entry.state() not in ("finished", "running", "queued")]


def _raise_refusals(runs: list[Entry]) -> None:
    if refusals := [entry.refusal for entry in runs if entry.refusal]:
        others = f" ({len(refusals) - 1} more are refused; --status lists them)"
        raise ConfigError(refusals[0] + others * (len(refusals) > 1))


def _prepare_folder(entry: Entry, drop_replay: bool, allow_code_change: bool) -> Entry:
    """Applies `--restart`, `--allow-code-change` and `drop_replay` to a run's folder."""
    run, state = entry.job.run, entry.state()
    if state == "refused":
        with lock(run.path):
            set_aside.entire_run(run)
    elif allow_code_change and state != "running" and run.exists():
        with lock(run.path):
            record_code(entry.job)
    if drop_replay and state == "finished":
        run.drop_replay()
    return entry._replace(refusal=None)
