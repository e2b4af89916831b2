"""Moves a run's files to `set-aside/N` when they are in the way, so that none is deleted."""

from pathlib import Path

from distjax.config.folders import CONFIG
from distjax.runs import archive
from distjax.runs.logs import EVENTS
from distjax.runs.run import FROM_STARTS, LOGS, SET_ASIDE, Progress, Run


def entire_run(run: Run) -> Path | None:
    """Moves the whole run aside, and returns where to; None if there was nothing to move."""
    # config.json moves last, so that after an interruption the folder is still known as a run.
    logs = (f"{log}.jsonl" for log in (*LOGS, FROM_STARTS))
    names = "checkpoints", "snapshots", *logs, f"{EVENTS}.*", CONFIG
    entries = [entry for name in names for entry in run.path.iterdir() if entry.match(name)]
    return _move(run, entries) if entries else None


def after_checkpoint(run: Run, serial: int, progress: Progress) -> Path | None:
    """Moves aside the checkpoints and snapshots after number `serial`, and copies later rows."""
    later = []
    for parent, last in (("checkpoints", serial), ("snapshots", progress.snapshot)):
        archive.remove_drafts(run.path / parent)
        later += [path for path in archive.numbered(run.path / parent) if int(path.name) > last]
    rows = {}
    for path in (run.path / f"{log}.jsonl" for log in LOGS):
        if path.exists() and path.stat().st_size > (size := progress.log_sizes.get(path.name, 0)):
            rows[path.name] = path.read_bytes()[size:]
    if not (later or rows):
        return None
    folder = _move(run, later)
    for name, text in rows.items():
        (folder / name).write_bytes(text)
    return folder


def _move(run: Run, entries: list[Path]) -> Path:
    earlier = archive.numbered(run.path / SET_ASIDE)
    folder = run.path / SET_ASIDE / str(int(earlier[-1].name) + 1 if earlier else 1)
    folder.mkdir(parents=True)
    for entry in entries:
        place = folder / entry.relative_to(run.path)
        place.parent.mkdir(exist_ok=True)
        if entry.is_symlink():  # a relative link would point elsewhere from its new place
            place.symlink_to(entry.resolve())
            entry.unlink()
        else:
            entry.rename(place)
    return folder
