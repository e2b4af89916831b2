"""Finds the results in the paths that the user gave, and hands each to its reader."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from distjax.config.errors import ConfigError
from distjax.reports.curve import Curve
from distjax.reports.notes import Notes
from distjax.reports.reading import monitor
from distjax.reports.reading.folders import read_runs
from distjax.reports.reading.spreadsheet import Spellings, read_csv
from distjax.runs.run import SET_ASIDE, Run


def read_paths(
    paths: Iterable[Path], notes: Notes, starts: Collection[str] | None = None
) -> list[Curve]:
    """The curves of all runs, monitor files and CSV files in `paths`."""
    curves: list[Curve] = []
    monitor_files: list[Path] = []
    spellings: Spellings = {}
    for path in {path.resolve(): path for path in paths}.values():
        if not path.exists():
            raise ConfigError(f"there is no file or folder {path}")
        if path.is_dir():
            runs, files = _search(path)
            curves += read_runs(runs, notes, starts)
            monitor_files += files
        elif path.is_file() and monitor.is_monitor_file(path):
            monitor_files.append(path)
        else:
            curves += read_csv(path, notes, spellings)
    return curves + monitor.read_monitors(monitor_files, notes)


def _search(folder: Path) -> tuple[list[Path], list[Path]]:
    """The run folders and the monitor files at any depth. A link back up is followed once."""
    runs, monitor_files, seen = [], [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in seen
        seen.add(real)
        is_run = Run(parent).exists()
        children[:] = sorted(set(children) - {SET_ASIDE}) if is_new and not is_run else []
        if is_new and is_run:
            runs.append(Path(parent))
        elif is_new:
            # macOS leaves a hidden ._name beside each file in an archive.
            found = (n for n in sorted(names) if n.lower().endswith(monitor.SUFFIX))
            monitor_files += [Path(parent, name) for name in found if not name.startswith("._")]
    if not runs and not monitor_files:
        raise ConfigError(f"there is no run in {folder}; a CSV file must be named itself")
    return runs, monitor_files
