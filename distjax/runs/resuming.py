"""Checks whether a job may resume the run in its folder, and from which checkpoint. Only reads."""

from pathlib import Path

from distjax.config.errors import ConfigError
from distjax.config.folders import CONFIG
from distjax.config.parts import BUILT_IN, base_name, is_own, split_terms
from distjax.config.settings import Config
from distjax.config.values import SETTINGS, chosen, flag, from_json, get, shown, to_json
from distjax.runs import archive
from distjax.runs.archive import Archive
from distjax.runs.lock import LEASE, LOCK
from distjax.runs.record import Job
from distjax.runs.run import SET_ASIDE, Run

START_OVER = "--restart (restart=True) sets it aside and starts over"


class Occupied(ConfigError):
    """The folder holds a run that this job cannot go on with."""


def another_run(run: Run, differences: list[str]) -> Occupied:
    """The refusal of a folder whose run has other settings."""
    return Occupied(
        f"{run.path} holds another run ({'; '.join(differences)}): repeat its settings to resume "
        f"it, or choose another --out; {START_OVER}"
    )


def check_same_settings(job: Job) -> None:
    """Refuses to resume with a change that would affect learning, or the meaning of a score."""
    run, given = job.run, from_json(to_json(job.config))
    earlier, progress = run.config, run.progress()
    changed = {path for path in SETTINGS if get(given, path) != get(earlier, path)}
    known = changed & run.record["fingerprints"].keys()
    changed -= {path for path in known if _may_be_renamed(path, earlier, given)}
    if "frames" in changed and "horizon" not in chosen(earlier):
        changed.discard("horizon")
    refused = [path for path in SETTINGS if path in changed and not SETTINGS[path].resume]
    step = earlier.stride * earlier.environment.count * earlier.frames_per_step
    if "frames" in changed and given.frames <= progress.frames - step:
        refused.append("frames")
    differences = [f"{flag(p)} was {shown(earlier, p)}, now {shown(given, p)}" for p in refused]
    if earlier.data and job.fingerprints.get("data") != run.record["fingerprints"]["data"]:
        differences.append(f"it learnt from other data than are in {given.data} now")
    if job.spec != run.spec:
        differences.append(f"the environment's spaces changed: it had {run.spec}, now {job.spec}")
    if differences:
        raise another_run(run, differences)
    if says_finished(job):
        for path in (path for path in changed if not SETTINGS[path].incidental):
            raise Occupied(
                f"{run.path} is finished, and was scored with {flag(path)} {get(earlier, path)}: "
                f"`distjax eval` scores its weights in other ways; {START_OVER}"
            )


def _may_be_renamed(path: str, earlier: Config, given: Config) -> bool:
    """Data may move, and a part may be given by name or as an object: their fingerprints decide.

    The same name with other arguments is another setting.
    """
    if path not in BUILT_IN:
        return path == "data" and given.data is not None
    was, now = ([base_name(x) for x in split_terms(shown(c, path))] for c in (earlier, given))
    return is_own(get(given, path)) and (was != now or "<" in str(now))


def check_same_code(job: Job) -> list[str]:
    """Refuses changed parts or a changed environment. Returns a note of what cannot be compared."""
    earlier, names = job.run.record["fingerprints"], from_json(to_json(job.config))
    changed = [path for path, now in job.fingerprints.items() if earlier.get(path, now) != now]
    if changed:
        parts = " and ".join(f"{flag(path)} {shown(names, path)}" for path in changed)
        raise Occupied(
            f"{job.run.path} holds another run (the code or arguments of {parts} have changed, or "
            f"the libraries under them): choose another --out; {START_OVER}; if it is still the "
            "same experiment, --allow-code-change (allow_code_change=True) goes on with it"
        )
    own = [path for path in job.fingerprints if path != "env" or job.own_env]
    unknown = " and ".join(flag(path) for path in own if path not in earlier)
    doubt = (
        f"{job.run.path} has no record of its code, so its {unknown} cannot be compared with "
        f"today's, and is taken to be the same; if it is not, {START_OVER}"
    )
    return [doubt] if unknown else []


def check_intact(run: Run) -> None:
    """Refuses a run that has lost its checkpoints, or rows of its logs."""
    folder = run.path / "checkpoints"
    is_dangling = folder.is_symlink() and not folder.exists()
    if is_dangling or (run.record["saved"] and not archive.numbered(folder)):
        state = f"is a link to {folder.readlink()}, which is missing" if is_dangling else "is gone"
        raise Occupied(
            f"{run.path} holds the logs of a run, but {folder} {state}: put it back to go on, or "
            f"choose another --out; {START_OVER}"
        )
    try:
        run.check_logs()
    except ConfigError as error:
        advice = f"put it back to go on, or choose another --out; {START_OVER}"
        raise Occupied(f"{error}; {advice}") from None


def says_finished(job: Job) -> bool:
    """Whether the newest checkpoint says that all of the job is done. Its files are not read."""
    progress = job.run.progress()
    has_reached = progress.has_reached(job.config.stop.score)
    return progress.finished and (progress.frames >= job.config.frames or has_reached)


def is_finished(job: Job) -> bool:
    """Whether the folder already holds all that the job asks for, undamaged."""
    return says_finished(job) and job.run.checkpoints()[-1].is_intact()


def resumable(run: Run) -> list[Archive]:
    """The undamaged checkpoints, oldest first. Refuses to start over where there were some."""
    intact = [checkpoint for checkpoint in run.checkpoints() if checkpoint.is_intact()]
    if intact and not intact[-1].has("replay"):
        raise Occupied(
            f"{run.path} cannot go on, because its replay was dropped; its weights still load, "
            f"and {START_OVER}"
        )
    if not intact and archive.numbered(run.path / "checkpoints"):
        raise Occupied(
            f"every checkpoint in {run.path} is damaged: restore one from a backup, or choose "
            f"another --out; {START_OVER}"
        )
    return [checkpoint for checkpoint in intact if checkpoint.has("replay")]


def check_is_empty(folder: Path, *allowed: str) -> None:
    """Refuses an `--out` with anything in it but these names and what a launch leaves."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ConfigError(f"--out {folder}: {nearest} is a file")
    harmless = (LOCK, LEASE, SET_ASIDE, CONFIG + archive.UNFINISHED, ".DS_Store", *allowed)
    for entry in sorted(folder.glob("*")):
        if entry.name not in harmless:
            raise ConfigError(
                f"--out {folder} holds something else ({entry.name}): choose a new or empty folder"
            )
