"""Writing a run's `config.json`."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
from typing import Any, NamedTuple

from distjax.config.folders import CONFIG
from distjax.config.settings import Config
from distjax.config.spec import Spec
from distjax.config.values import to_json
from distjax.runs.archive import write_json
from distjax.runs.run import FORMAT_VERSION, Run

_PACKAGES = (
    "distjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "gymnasium",
    "ale-py", "envpool",
)  # fmt: skip


class Job(NamedTuple):
    """One seed's run, with every setting resolved.

    Attributes:
        chosen: The settings that the user gave.
        fingerprints: Of the environment and of the user's own parts, by setting.
        own_env: The environment is the user's own.
        first_horizon: That of the first launch, if this is a later one.
        notes: What the user must be told before trusting its results.
    """

    config: Config
    spec: Spec
    run: Run
    chosen: frozenset[str] = frozenset()
    fingerprints: dict[str, str] = {}  # noqa: RUF012
    observation_space: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()
    own_env: bool = False
    first_horizon: int | None = None


@functools.cache
def versions() -> dict[str, str]:
    """Of Python and of the packages that a run depends on."""
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def write_record(job: Job, saved: bool) -> None:
    """`saved` says that the run has had a checkpoint, so that its loss will be noticed."""
    about = {
        "chosen": sorted(job.chosen),
        "fingerprints": job.fingerprints,
        "first_horizon": job.first_horizon or job.config.horizon,
        "saved": saved,
        "spec": dataclasses.asdict(job.spec),
        "observation_space": job.observation_space,
        "versions": versions(),
    }
    record = {"format_version": FORMAT_VERSION} | to_json(job.config) | about
    write_json(job.run.path / CONFIG, record)


def amend_record(run: Run, **fields: Any) -> None:
    """Changes these entries, and keeps the rest."""
    write_json(run.path / CONFIG, Run(run).record | {"format_version": FORMAT_VERSION} | fields)


def record_code(job: Job) -> None:
    """Takes the job's parts and environment to be those of the run in its folder."""
    amend_record(job.run, fingerprints=job.fingerprints, versions=versions())
