"""What tracing the agents tells a sweep before it starts: changed code, and the disk needed."""

import dataclasses
import shutil
from collections.abc import Hashable
from pathlib import Path

from distjax.config.games import find_game
from distjax.config.values import own_parts
from distjax.runs import resuming
from distjax.runtime.display import gigabytes
from distjax.sweeps import probe
from distjax.sweeps.tasks import Entry

Traces = dict[Hashable, probe.Traced]


def trace(runs: list[Entry], will_train: bool) -> Traces:
    """Traces each agent that will train or has the user's parts, on its game with most actions."""
    needed = [
        e
        for e in runs
        if own_parts(e.job.config)
        or (will_train and (e.refusal or not resuming.says_finished(e.job)))
    ]
    needed.sort(key=lambda entry: entry.job.spec.num_actions)
    configs = {_agent_key(entry): entry.job.config for entry in needed}
    answers = probe.trace_agents(list(configs.values())) if configs else []
    return dict(zip(configs, answers, strict=True))


def check_code(entry: Entry, traced: Traces, allow_code_change: bool, restart: bool) -> Entry:
    """Adds the fingerprints of the user's parts, and a refusal if the run cannot be resumed."""
    parts = traced[_agent_key(entry)].fingerprints if own_parts(entry.job.config) else {}
    job = entry.job._replace(fingerprints=entry.job.fingerprints | parts)
    try:
        if job.run.exists() and not entry.refusal:
            if not allow_code_change:
                job = job._replace(notes=(*job.notes, *resuming.check_same_code(job)))
            if restart and entry._replace(queued=False).state() == "failed":
                resuming.resumable(job.run)
    except resuming.Occupied as refusal:
        return entry._replace(job=job, refusal=str(refusal))
    return entry._replace(job=job)


def disk_needed(todo: list[Entry], traced: Traces, drop_replay: bool, out: Path) -> str | None:
    """A line on the disk space that these runs will take; None if there are none."""
    weights, replays = 0.0, []
    for entry in todo:
        if sizes := traced.get(_agent_key(entry)):
            config = entry.job.config
            steps = 0 if config.data else config.frames / config.frames_per_step
            filled = 1 if config.rollout.steps else min(1, steps / config.replay.capacity)
            weights += sizes.learner_bytes * (2.5 + len(config.checkpoint.snapshots) / 4)
            replays.append(2 * sizes.replay_bytes * filled)
    if not replays:
        return None
    saving = max(replays) / 2  # a run keeps two checkpoints, and a third while it saves
    free = shutil.disk_usage(next(p for p in (out, *out.parents) if p.exists())).free
    replay_need = f"{gigabytes(sum(replays))} for replays, {gigabytes(saving)} more during a save"
    if drop_replay:
        replay_need = f"{gigabytes(max(replays) + saving)} for the replays of each unfinished run"
    return (
        f"{len(replays)} runs to do. Disk, before compression: {gigabytes(weights)} for weights "
        f"and {replay_need}; {gigabytes(free)} is free"
    )


def _agent_key(entry: Entry) -> Hashable:
    """Equal for runs that can share a trace: they differ only in the seed or the Atari game."""
    job = entry.job
    is_atari = find_game(job.config.env) is not None
    spec = dataclasses.replace(job.spec, num_actions=0) if is_atari else job.spec
    return entry.variant.name, spec, job.config.head, job.config.network
