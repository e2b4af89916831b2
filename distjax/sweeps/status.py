"""The table of a sweep's runs."""

import collections

from distjax.config.errors import ConfigError
from distjax.runtime.display import count, score
from distjax.sweeps.tasks import Entry


def status_table(runs: list[Entry]) -> str:
    """Each run's state, frames, and last score or error; then the number of runs in each state."""
    width = max(len(entry.label) for entry in runs)
    lines = [f"{'run':{width}}  {'state':8}  {'frames':>13}  last evaluation"]
    states = [entry.state() for entry in runs]
    for entry, state in zip(runs, states, strict=True):
        frames = f"{count(entry.job.run.progress().frames)}/{count(entry.job.config.frames)}"
        lines.append(f"{entry.label:{width}}  {state:8}  {frames:>13}  {_outcome(entry, state)}")
    totals = ", ".join(f"{n} {state}" for state, n in collections.Counter(states).items())
    return "\n".join([*lines, totals])


def _outcome(entry: Entry, state: str) -> str:
    if state == "failed":
        return entry.file("failed").read_text(encoding="utf-8")
    try:
        means = [row["mean"] for row in entry.job.run.evaluations() if row.get("mean") is not None]
    except ConfigError as error:
        return entry.refusal or str(error)
    return entry.refusal or (score(means[-1]) if means else "-")
